"""Turns what export assumed about the inputs' sizes into checks on each call.

The operators' rules for shapes ask whether a size is 0 or 1, to spare themselves cases. The
translations hold at those sizes, so a guard that is known to be only theirs is left out.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Container, Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any

import torch
from torch.utils import _pytree as pytree

from saturant.frontends.torch import formulas, scalars
from saturant.frontends.torch.dimensions import given_name
from saturant.frontends.torch.export import Exported
from saturant.frontends.torch.scalars import Fact
from saturant.frontends.torch.walk import ENDLESS, Walk
from saturant.graph.errors import ModelError
from saturant.graph.graph import Check
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Size, Symbol, as_atom, symbol, symbols_of

#: The comparisons with a constant that say no more than that a size is at least 2.
_ASSUMED = {
    ast.GtE: (1, 2),
    ast.Gt: (0, 1),
    ast.NotEq: (0, 1),
}
_MIRRORED = {ast.LtE: ast.GtE, ast.Lt: ast.Gt, ast.NotEq: ast.NotEq}
_ARGUMENT = re.compile(r"L(?:\[[^]]*\]|\.(?!size\()\w+)+")


def _names(program: Any, inputs: Mapping[str, Any], parameters: Sequence[str]) -> dict[str, Size]:
    """Each way in which a guard may spell an int among the inputs, or an axis of one."""
    args, kwargs = (spec.children() for spec in program.call_spec.in_spec.children())
    paths = {f"L['flat_args'][{at}]": name for at, name in enumerate(inputs)}
    unread = iter(inputs)
    for parameter, spec in zip(parameters, (*args, *kwargs), strict=True):
        stem, _, number = parameter.rpartition("_")
        roots = [f"L[{parameter!r}]", f"L['kwargs'][{parameter!r}]", f"L[{stem!r}][{number}]"]
        own = list(islice(unread, spec.num_leaves))
        with suppress(Exception):  # A class may raise anything at names in place of tensors.
            for path, name in pytree.tree_leaves_with_path(spec.unflatten(own)):
                paths |= {root + pytree.keystr(path): name for root in roots}
    # Such a class gives no keys, and nor does a stand-in. But an input is named after its path.
    for path in _ARGUMENT.findall("\n".join(getattr(program, "_guards_code", ()))):
        name = "_".join(re.findall(r"\w+", path)[1:]).lower()
        if name in inputs:
            paths.setdefault(path, name)
    names: dict[str, Size] = {}
    for path, name in paths.items():
        if isinstance(x := inputs[name], scalars.Number | int):
            names[path] = scalars.size_of(x)
        names |= {f"{path}.size()[{at}]": n for at, n in enumerate(getattr(x, "shape", ()))}
    return names


def _is_assumed(tree: ast.expr, fact: Fact | None) -> bool:
    """Whether a guard says only that sizes are neither 0 nor 1."""
    if fact is not None:
        raised: dict[Atom, Size] = {Symbol(x): symbol(x) + 2 for x in symbols_of(fact.gap)}
        if ar.at_most(ar.substitute(fact.gap, raised), 0):
            return True
    if any(isinstance(part, ast.Mod) for part in ast.walk(tree)):
        return False
    match tree:
        case ast.Compare(_, [op], [ast.Constant(int(bound))]):
            return bound in _ASSUMED.get(type(op), ()) or (
                bound >= ENDLESS and not isinstance(op, ast.Eq)
            )
        case ast.Compare(ast.Constant(int(bound)), [op], [_]):
            return bound in _ASSUMED.get(_MIRRORED.get(type(op), ast.Eq), ())
    return False


def _result_sizes(program: Any, symbols: Mapping[str, Size]) -> set[Size | None]:
    """The axes and the numbers of elements of a program's tensors."""
    values = pytree.tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    sizes = (n for x in values if isinstance(x, torch.Tensor) for n in (*x.shape, x.numel()))
    return {formulas.known_size(n, symbols) for n in {str(n): n for n in sizes}.values()}


def _is_about(tree: ast.expr, sizes: Container[Size | None], names: Mapping[str, Size]) -> bool:
    """Whether a guard is on one of these sizes, and not on an input's axis as it is given."""
    match tree:
        case ast.Compare(ast.BinOp() | ast.Call() as size, _, [ast.Constant()]):
            with suppress(formulas.BadFormula):
                return formulas.size(size, names) in sizes
            return None in sizes
    return False


def _read(text: str, names: Mapping[str, Size]) -> tuple[ast.expr, Fact | None]:
    """A condition's tree, and the condition itself if it is one on sizes alone."""
    tree = formulas.parse(text)
    with suppress(formulas.BadFormula):
        return tree, formulas.fact(tree, names)
    return tree, None


def _require(walk: Walk, tree: ast.expr, fact: Fact | None, names: Mapping[str, Size]) -> None:
    walk.require(fact or scalars.fact_of(formulas.number(walk.builder, tree, names)))


def _follows(size: Size, lower: int, assumed: Sequence[Fact]) -> bool:
    """Whether a size's lower bound is due to the assumption, made of it or of one that follows."""
    atom = as_atom(size)
    below: dict[Atom, Size] = {atom: lower - 1} if isinstance(atom, Symbol) else {}
    return any(ar.at_most(1, ar.substitute(fact.gap, below)) for fact in assumed)


def _require_ranges(walk: Walk, exported: Exported, assumed: Sequence[Fact]) -> None:
    """Export starts a range at 2 of its own accord, unless a `Dim` gives it."""
    builder, program = walk.builder, exported.program
    builder.source = "export's range of sizes"
    values = (node.meta.get("val") for node in program.graph.find_nodes(op="placeholder"))
    axes = (n for x in values for n in getattr(x, "shape", ()) if not isinstance(n, int))
    named = {n.node.expr for n in axes if given_name(n)}
    for formula, bounds in program.range_constraints.items():
        size = walk.symbols.get(str(formula))
        if size is None or symbols_of(size) & scalars.read_counts(builder).keys():
            continue
        lower = int(bounds.lower) if bounds.lower.is_Integer else 0
        is_declared = not exported.is_watched and (lower == 1 or formula in named)
        if is_declared or (lower > 2 and not _follows(size, lower, assumed)):
            builder.require_at_most(lower, size)
        if bounds.upper.is_Integer and bounds.upper < ENDLESS:
            walk.limits[size] = int(bounds.upper)
            builder.require_at_most(size, walk.limits[size])


def require_guards(
    walk: Walk,
    exported: Exported,
    doubtful: Collection[str],
    inputs: Mapping[str, Any],
    parameters: Sequence[str],
) -> list[Check]:
    """Check the guards and the ranges of a program. The `doubtful` guards may be its own code's,
    but for those on the size of a result, which the operators leave in any program.

    Returns the branches on the shapes of the inputs, for the caller to check.
    """
    builder, assumed, branches = walk.builder, list[Fact](), list[Check]()
    names = _names(exported.program, inputs, parameters) | walk.symbols
    counts = set(scalars.read_counts(builder))
    results = cache(lambda: _result_sizes(exported.program, walk.symbols))
    try:
        for text in getattr(exported.program, "_guards_code", ()):
            builder.source = f"export's guard {text}"
            if ".stride()" in text or ".storage_offset()" in text:
                continue
            tree, fact = _read(text, names)
            if not _is_assumed(tree, fact) or (
                text in doubtful and not _is_about(tree, results(), names)
            ):
                _require(walk, tree, fact, names)
            elif fact is not None:
                assumed.append(fact)
        for builder.source, text in exported.branches:
            tree, fact = _read(text, names)
            if fact is None or symbols_of(fact.left, fact.right) & counts:
                _require(walk, tree, fact, names)
            elif not ar.at_most(fact.gap, 0):
                branches.append(Check(*fact, builder.source))
    except formulas.BadFormula:
        raise ModelError(
            f"export assumed {text}, which a call cannot check; export the module with those "
            "sizes fixed"
        ) from None
    except ModelError as error:
        raise ModelError(f"{builder.source}: {error}") from None
    _require_ranges(walk, exported, assumed)
    return branches
