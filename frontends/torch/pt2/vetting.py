"""Refuses whatever in a serialised program PyTorch would run as code.

It pastes names into Python source, has sympy evaluate formulas, and looks targets up anywhere under
`torch`.
"""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from saturant.frontends.torch import scalars
from saturant.frontends.torch.walk import HIGHER_ORDER
from saturant.graph.ops.base import require

#: The keys whose text becomes a variable, and those whose text becomes a path of attributes.
_NAMES = frozenset({"as_name", "name", "user_input_name"})
_PATHS = frozenset({"buffer_name", "custom_obj_name", "parameter_name", "tensor_constant_name"})
#: Of a node's metadata, what is read as text alone.
_METADATA = ("nn_module_stack", "stack_trace", "torch_fn")
_SYMPY = re.compile(
    r"Abs|Add|And|Ceil(Div|ToInt)|CleanDiv|Eq|Equality|ExprCondPair|Float(Pow|TrueDiv)|FloorDiv"
    r"|FloorToInt|(Strict)?(Greater|Less)Than|Identity|IntTrueDiv|Integer|[LR]Shift|Max|Min|Mod"
    r"|IsNonOverlappingAndDenseIndicator|ModularIndexing|Mul|Ne|Not|Or|Piecewise|Pow(ByNatural)?"
    r"|PythonMod|Rational|Round(Decimal|ToInt)|ToFloat|TruncTo(Float|Int)|Unequality|Where|ceiling"
    r"|floor|(Bitwise|OpaqueUnary)Fn_\w+"
)
_SYMBOL = re.compile(r"(s|u|zf|zuf)\d+|true|false|oo|int_oo|nan")
#: Operators that reach files, the network or Python's objects.
_OUTSIDE = re.compile(r"aten\.from_file\.|(_?c10d\w*|debugprims|export|symm_mem)\.")


def entries(record: Any) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """Each key at any depth, with its value and the object that holds it."""
    if isinstance(record, dict):
        for key, value in list(record.items()):
            yield key, value, record
            yield from entries(record[key])
    elif isinstance(record, list):
        for part in record:
            yield from entries(part)


def require_name(name: Any) -> None:
    is_name = isinstance(name, str) and (name.isidentifier() or not name)
    require(is_name, f"{name!r} is not a name")


def require_path(path: str) -> None:
    is_plain = path.isprintable() and not re.search(r'["\\]|(^|\.)__\w+__($|\.)', path)
    require(is_plain, f"{path!r} is not the name of a tensor")


def _is_formula(tree: ast.expr) -> bool:
    """Sympy evaluates any text that one of its functions is given."""
    match tree:
        case ast.Constant(int() | float()):
            return True
        case ast.Name(name):
            return bool(_SYMBOL.fullmatch(name))
        case ast.UnaryOp(_, operand):
            return _is_formula(operand)
        case ast.BinOp(left, _, right) | ast.Compare(left, _, [right]):
            return _is_formula(left) and _is_formula(right)
        case ast.Call(ast.Name("Symbol" | "Float"), [ast.Constant(str(text))], keywords):
            is_plain = re.fullmatch(r"[A-Za-z]\w*|-?[\d.]+(e[-+]?\d+)?", text)
            return bool(is_plain) and all(x.arg and _is_formula(x.value) for x in keywords)
        case ast.Call(ast.Name(name), parts, []):
            return bool(_SYMPY.fullmatch(name)) and all(map(_is_formula, parts))
    return False


def vet_text(record: Mapping[str, Any]) -> None:
    """Check the names and formulas of a program, and drop the metadata that it does not need."""
    for key, value, holder in entries(record):
        if isinstance(value, dict) and key != "metadata":
            continue  # The key is itself a tensor's name.
        if key in _NAMES and value is not None:
            require_name(value)
        elif key in ("as_int", "max_val", "min_val"):
            require(isinstance(value, int | None), f"{value!r} is not an integer")
        elif key in _PATHS:
            require_path(value)
        elif key == "expr_str":
            is_plain = _is_formula(ast.parse(value, mode="eval").body)
            require(is_plain, f"{value!r} is not a formula of sizes")
        elif key == "metadata" and ("target" in holder or "graph" in holder):
            holder[key] = {kind: value[kind] for kind in _METADATA if kind in value}


def _is_operator(target: str) -> bool:
    if found := re.fullmatch(r"(?:_operator|math|torch)\.(\w+)", target):
        return found[1] in ("getitem", *scalars.ON_TENSORS)
    name = target.removeprefix("torch.ops.")
    if name.startswith("higher_order."):
        return name.removeprefix("higher_order.") in HIGHER_ORDER
    if name == target or not re.fullmatch(r"\w+\.\w+\.\w+", name) or _OUTSIDE.match(name):
        return False
    found = operator.attrgetter(name)(torch.ops)
    # TorchScript's own functions, such as `save`, are not the dispatcher's.
    return isinstance(found, torch._ops.OpOverload) and torch._C._dispatch_has_kernel(found.name())


def vet_operators(record: Mapping[str, Any]) -> None:
    """Check that a program calls only operators on tensors and sizes, which are registered."""
    for key, value, _ in entries(record):
        if key in ("as_operator", "target") and not isinstance(value, dict):
            require(_is_operator(value), f"the operator {value!r} is not supported")
