"""Reads the formulas that export writes about sizes. They are parsed, and never evaluated."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from functools import partial, reduce
from typing import Any

from saturant.frontends.torch import scalars
from saturant.frontends.torch.scalars import CONNECTIVES, ON_SIZES, RELATIONS, Fact
from saturant.graph.builder import Builder
from saturant.graph.sizes.expr import Size

_OPERATORS: Mapping[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.LtE: "le",
    ast.Lt: "lt",
    ast.GtE: "ge",
    ast.Gt: "gt",
    ast.And: "and_",
    ast.Or: "or_",
    ast.Not: "sym_not",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
}
_CALLS = {
    **dict.fromkeys(("Max", "max", "torch.sym_max"), "sym_max"),
    **dict.fromkeys(("Min", "min", "torch.sym_min"), "sym_min"),
    **dict.fromkeys(("Mod", "PythonMod"), "mod"),
    **dict.fromkeys(("Abs", "abs"), "abs"),
    **{f"math.{name}": name for name in ("ceil", "floor", "trunc")},
    **dict.fromkeys(("float", "torch.sym_float"), "sym_float"),
    **dict.fromkeys(("math.sqrt", "torch._sym_sqrt"), "sym_sqrt"),
    "round": "round",
}


class BadFormula(Exception):
    """A formula is not one of integers, or has a name without a value."""


def parse(text: str) -> ast.expr:
    try:
        return ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        raise BadFormula from None


def size(tree: ast.expr, names: Mapping[str, Size]) -> Size:
    """The size that a formula stands for, where `names` has the text of each of its variables."""
    match tree:
        case ast.Constant(int(value)):
            return value
        case ast.Name() | ast.Subscript() | ast.Call() if (text := ast.unparse(tree)) in names:
            return names[text]
        case ast.UnaryOp(op, operand):
            return _apply(_OPERATORS.get(type(op)), size(operand, names))
        case ast.BinOp(left, op, right):
            return _apply(_OPERATORS.get(type(op)), size(left, names), size(right, names))
        case ast.Call(function, [first, *others]):
            name, start = _CALLS.get(ast.unparse(function)), size(first, names)
            if name == "abs":
                return _apply(name, start)
            if others:
                return reduce(lambda a, b: _apply(name, a, size(b, names)), others, start)
    raise BadFormula


def _apply(name: str | None, *operands: Size) -> Size:
    result = ON_SIZES[name](*operands) if name is not None and name in ON_SIZES else None
    if result is None:
        raise BadFormula
    return result


def fact(tree: ast.expr, names: Mapping[str, Size]) -> Fact:
    """The condition that a formula states."""
    match tree:
        case ast.Constant(bool(value)):
            return scalars.fact_of(value)
        case ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return RELATIONS[_OPERATORS[type(op)]](size(left, names), size(right, names))
        case ast.BoolOp(op, values):
            return reduce(CONNECTIVES[_OPERATORS[type(op)]], (fact(x, names) for x in values))
        case ast.UnaryOp(ast.Not(), operand):
            return fact(operand, names).negated()
    raise BadFormula


def number(builder: Builder, tree: ast.expr, names: Mapping[str, Size]) -> Any:
    """What a call computes for a formula that may go by way of floats."""

    def apply(name: str | None, *parts: ast.expr) -> Any:
        values = [number(builder, part, names) for part in parts]
        if name is None or (name == "round" and len(parts) > 1):
            raise BadFormula
        if len(values) == 1:
            return scalars.compute(builder, name, *values)
        return reduce(partial(scalars.compute, builder, name), values)

    match tree:
        case ast.Constant(int(value) | float(value)):
            return value
        case ast.UnaryOp(op, operand):
            return apply(_OPERATORS.get(type(op)), operand)
        case ast.BinOp(left, op, right):
            return apply(_OPERATORS.get(type(op)), left, right)
        case ast.Compare(left, [relation], [right]):
            return apply(_OPERATORS.get(type(relation)), left, right)
        case ast.BoolOp(op, values):
            return apply(_OPERATORS[type(op)], *values)
        case ast.IfExp(test, body, other):
            parts = (number(builder, part, names) for part in (test, body, other))
            return scalars.compute(builder, "sym_ite", *parts)
        case ast.Call(function, [_, *_] as values):
            return apply(_CALLS.get(ast.unparse(function)), *values)
    return size(tree, names)


def expression(dimension: Any) -> Any:
    """A dimension of a traced tensor as an int, or else as sympy has it."""
    if isinstance(dimension, int):
        return dimension
    formula = dimension.node.expr
    return int(formula) if formula.is_Integer else formula


def known_size(dimension: Any, names: Mapping[str, Size]) -> Size | None:
    """A dimension of a traced tensor, if `names` has all of its symbols."""
    formula = expression(dimension)
    if isinstance(formula, int):
        return formula
    if formula.is_Symbol:
        return names.get(formula.name)
    try:
        return size(parse(str(formula)), names)
    except BadFormula:
        return None
