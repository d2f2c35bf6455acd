"""Looks for signs of a branch on 0 or 1 in a program that was exported elsewhere.

Export keeps no record of such a branch. What it does keep is the line of each `forward` that made
a node, and any statistic that has no value at such a size, which is what most such branches avoid.
"""

from __future__ import annotations

import ast
import linecache
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from traceback import FrameSummary
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import SymExprPrinter, free_unbacked_symbols
from torch.utils import _pytree as pytree

from saturant.frontends.torch import formulas
from saturant.frontends.torch.export import Exported
from saturant.frontends.torch.retracing import environment_of
from saturant.frontends.torch.shape_env import TORCH, Branch
from saturant.frontends.torch.walk import live_nodes, operator_name

_FRAME = re.compile(r'File "(.*)", line (\d+), in \w+\n +(.*)')
_SIZE = re.compile(
    r".*\.(?:shape\[(-?\d+)\]|size\((?:dim=)?(-?\d+)\)|size\(\)\[(-?\d+)\]|numel\(\))"
)
#: How many elements each needs for a result.
_STATISTICS = {"mean": 1, "std": 2, "std_mean": 2, "var": 2, "var_mean": 2}
#: The rank of their results, or the number of them, changes at a size of 0 or 1.
_SHAPING = frozenset({"aten::chunk", "aten::split", "aten::squeeze", "aten::squeeze_"})


def _text(size: Any) -> str | None:
    """A size that varies with the inputs' shapes alone."""
    is_known = isinstance(size, torch.SymInt) and not free_unbacked_symbols(size)
    return SymExprPrinter().doprint(size.node.expr) if is_known else None


def _statistics(graph: Any) -> Iterator[Branch]:
    for node in sorted(live_nodes(graph)):
        if least := _STATISTICS.get(operator_name(node).removeprefix("aten::")):
            given = node.normalized_arguments(None, normalize_to_only_use_kwargs=True).kwargs
            is_biased = given.get("correction") == 0 or given.get("unbiased") is False
            results = pytree.tree_leaves(node.meta["val"])[0].numel()
            if count := _text(node.args[0].meta["val"].numel()):
                needed = f"{1 if is_biased else least} * max({_text(results) or results}, 0)"
                formula = f"max({count}, 0) >= {needed}"
                yield Branch(f"{node.name}, which would have too few elements", formula)


def unused_shapes(graph: Any) -> Iterator[Branch]:
    """Code may have read just the rank of a result, or counted the parts. No converter sees it."""
    live = live_nodes(graph)
    for node in graph.nodes:
        if operator_name(node) in _SHAPING and node not in live:
            for size in filter(None, map(_text, node.args[0].meta["val"].shape)):
                yield Branch(f"{node.name}, whose shape may have been read", f"{size} >= 2")


def _functions(path: str) -> list[ast.FunctionDef]:
    with suppress(SyntaxError, ValueError, RecursionError):
        trees = ast.walk(ast.parse("".join(linecache.getlines(path))))
        return [tree for tree in trees if isinstance(tree, ast.FunctionDef)]
    return []


def _with_callees(function: ast.FunctionDef, others: list[ast.FunctionDef]) -> ast.Module:
    """With the functions and methods of its file that it calls, of which export keeps no line."""
    found = [function]
    for tree in found:
        called = {ast.unparse(x.func) for x in ast.walk(tree) if isinstance(x, ast.Call)}
        found += [x for x in others if called & {x.name, f"self.{x.name}"} and x not in found]
    return ast.Module([*found], [])


def _tensors_by_code(graph: Any) -> dict[tuple[str, ast.AST], set[Any]]:
    """The nodes that each piece of code was given or made.

    It is a whole function if its file is here and unchanged, and otherwise the line that was kept.
    """
    functions = cache(_functions)
    whole = cache(lambda path, tree: _with_callees(tree, functions(path)))

    @cache
    def code(path: str, number: int, line: str) -> tuple[str, ast.AST]:
        is_source = path in linecache.cache or (path.endswith(".py") and os.path.isfile(path))
        if is_source and linecache.getline(path, number).strip() == line.strip():
            for tree in reversed(functions(path)):
                if tree.lineno <= number <= (tree.end_lineno or 0):
                    return f"{os.path.basename(path)}:{tree.lineno}", whole(path, tree)
        with suppress(SyntaxError, ValueError, RecursionError):
            return f"{os.path.basename(path)}:{number}", ast.parse(line)
        return "", ast.Pass()

    stacks: dict[Any, list[tuple[str, ast.AST]]] = {}
    found: dict[tuple[str, ast.AST], set[Any]] = defaultdict(set)
    for node in graph.nodes:
        frames = _FRAME.findall(node.meta.get("stack_trace") or "")
        stack = stacks[node] = [code(a, int(b), c) for a, b, c in frames if TORCH not in a]
        for place in stack:
            found[place].update(x for x in node.all_input_nodes if place not in stacks[x])
        for place in stack[-1:]:
            found[place].update((node, *node.all_input_nodes))
    return found


def _axes(code: ast.AST) -> dict[str, int | None]:
    """By its text, the axis of each size that the code reads. None stands for all the elements."""
    axes: dict[str, int | None] = {}
    for tree in ast.walk(code):
        if isinstance(tree, ast.Call | ast.Subscript) and (
            found := _SIZE.fullmatch(ast.unparse(tree))
        ):
            axes[found[0]] = next((int(axis) for axis in found.groups() if axis), None)
    for tree in ast.walk(code):
        match tree:
            case ast.Assign([ast.Name(name)], value) if ast.unparse(value) in axes:
                axes[name] = axes[ast.unparse(value)]
            case ast.Assign([ast.Tuple(names)], value) if re.search(
                r"\.(shape|size\(\))(\[:\d\])?$", ast.unparse(value)
            ):
                axes |= {ast.unparse(name): axis for axis, name in enumerate(names)}
    return axes


def _questions(code: ast.AST, axes: Mapping[str, int | None]) -> Iterator[tuple[str, ast.expr]]:
    """Each size that the code tests, with the test. One that only raises gives no value."""
    errors = {
        part
        for tree in ast.walk(code)
        if isinstance(tree, ast.If) and isinstance(tree.body[0], ast.Raise) and not tree.orelse
        for part in ast.walk(tree)
    }
    for tree in (tree for tree in ast.walk(code) if tree not in errors):
        truths: list[ast.expr] = []
        match tree:
            case ast.Compare(left, _, [right]):
                yield from ((x, tree) for x in map(ast.unparse, (left, right)) if x in axes)
            case ast.Call(ast.Name("max" | "min"), [a, b]):
                test = ast.Compare(a, [ast.Lt() if isinstance(b, ast.Constant) else ast.Gt()], [b])
                yield from ((x, test) for x in map(ast.unparse, (a, b)) if x in axes)
            case (
                ast.If(x)
                | ast.IfExp(x)
                | ast.UnaryOp(ast.Not(), x)
                | ast.Call(ast.Name("bool"), [x])
            ):
                truths = [x]
            case ast.BoolOp(_, values):
                truths = values
        for x in truths:
            if ast.unparse(x) in axes:
                yield ast.unparse(x), ast.Compare(x, [ast.NotEq()], [ast.Constant(0)])


def _turns(size: str, test: ast.expr) -> list[int]:
    """Those of 0 and 1 at which a test goes another way than at 2."""
    with suppress(formulas.BadFormula):
        *small, usual = (formulas.fact(test, {size: n}).gap == 0 for n in (0, 1, 2))
        return [n for n, holds in enumerate(small) if holds != usual]
    return []


def _tests(graph: Any) -> Iterator[Branch]:
    """The code does not say which tensor a name is, so a test counts for all that it handled."""
    for (place, code), nodes in _tensors_by_code(graph).items():
        axes, values = _axes(code), [node.meta.get("val") for node in sorted(nodes)]
        for size, test in _questions(code, axes):
            axis, turns = axes[size], _turns(size, test)
            for x in values if turns else ():
                if isinstance(x, torch.Tensor) and (axis is None or -x.ndim <= axis < x.ndim):
                    text = _text(x.numel() if axis is None else x.shape[axis])
                    source = f"the branch on {size} that export dropped near {place}"
                    yield from (Branch(source, f"{text} != {n}") for n in turns if text)


def _recorded(program: Any) -> Iterator[Branch]:
    shape_env = environment_of(program)
    for guard in getattr(shape_env, "guards", ()):
        frame = guard.sloc.framework_loc
        if isinstance(frame, FrameSummary) and not frame.filename.startswith(TORCH):
            place = f"{os.path.basename(frame.filename)}:{frame.lineno}"
            if not free_unbacked_symbols(guard.expr):
                yield Branch.taken(place, shape_env.replace(guard.expr))


def of(program: Any) -> Exported:
    """An `ExportedProgram`, with the branches that it may have taken."""
    branches = dict.fromkeys(
        (*_recorded(program), *_tests(program.graph), *_statistics(program.graph))
    )
    return Exported(program, list(branches), False)
