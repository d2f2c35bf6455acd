"""Holds each call to the example's side of a branch, unless the other side is the same program.

Libraries ask whether a size is 0 or 1 to choose among equal ways. So the module is exported again
at such a size, and if both exports then translate to one graph, that size is served.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeAlias

import torch
from torch.utils import _pytree as pytree

from saturant.frontends.torch.export import Exported, export
from saturant.frontends.torch.loader import ProgramTranslation, TranslatedProgram
from saturant.frontends.torch.scalars import Fact
from saturant.graph.builder import Builder
from saturant.graph.errors import ModelError
from saturant.graph.graph import Check
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import (
    Shape,
    Size,
    Symbol,
    as_atom,
    evaluate,
    symbol,
    symbols_of,
    total,
)

#: How often a module is exported again: enough for each mix of 0 and 1 in two sizes.
MAX_EXPORTS = 8

Pins: TypeAlias = Mapping[str, int]


def _gap(check: Check) -> Size:
    return Fact(check.left, check.right, check.equal).gap


def _at(size: Size, pins: Pins) -> Size:
    return ar.substitute(size, {Symbol(name): value for name, value in pins.items()})


def _doubts(branches: Sequence[Check], typical: Pins) -> Iterator[Pins]:
    """Each size with the value, 1 or 0, at which a branch goes another way than it does at 2."""
    for value in (1, 0):
        for gap in map(_gap, branches):
            if isinstance(gap, int):
                yield {}
            for name in sorted(symbols_of(gap)):
                small, usual = (_at(gap, {**typical, name: n}) for n in (value, 2))
                if small != 0 and usual == 0:
                    yield {name: value}


def _possible(pins: Pins, checks: Sequence[Check], typical: Pins) -> Pins | None:
    """The pins and any sizes that the checks tie to them, or None if no call has those."""
    values = {typical[name]: value for name, value in pins.items()}
    peers = {x: values[n] for x, n in typical.items() if n in values and x not in pins}
    gaps = [gap for gap in map(_gap, checks) if symbols_of(gap) <= typical.keys()]
    for more in ({}, *({name: value} for name, value in peers.items()), peers):
        if all(evaluate(gap, {**typical, **pins, **more}) == 0 for gap in gaps):
            return {**pins, **more}
    return None


def _exported_at(module: Any, first: Exported, shapes: Sequence[Shape], typical: Pins) -> Exported:
    """The module on examples of these shapes, whose symbols are dynamic."""
    unread, dynamic = iter(shapes), torch.export.ShapesCollection()

    def example(x: Any) -> Any:
        shape = next(unread)
        fresh = x.new_empty([_at(size, typical) for size in shape])
        axes = (at for at, size in enumerate(shape) if not isinstance(size, int))
        dynamic[fresh] = dict.fromkeys(axes, torch.export.Dim.AUTO)
        return fresh

    args, kwargs = pytree.tree_map_only(torch.Tensor, example, first.program.example_inputs)
    sizes = dynamic.dynamic_shapes(module, args, kwargs)
    return export(module, args, kwargs, sizes, oblivious=True)


def _compared(
    first: ProgramTranslation, second: ProgramTranslation, shapes: Mapping[str, Shape]
) -> tuple[Sequence[Check], Sequence[Check]] | None:
    """If they are one program at these shapes, the second's own checks, and its branches."""
    axes = {f"{name}_dim{at}": n for name, shape in shapes.items() for at, n in enumerate(shape)}
    builder = Builder()
    a, b = first.run(builder, {}, axes), second.run(builder, {}, axes)
    parts = [(x.graph.nodes, x.graph.outputs, x.graph.asserts, x.calling.result) for x in (a, b)]
    if parts[0] != parts[1] or repr(a.calling.outputs) != repr(b.calling.outputs):
        return None
    checks = [check for check in b.graph.checks if check not in a.graph.checks]
    known = symbols_of(*axes.values())
    return (checks, b.branches) if all(symbols_of(_gap(x)) <= known for x in checks) else None


def alike(
    module: Any,
    exported: Exported,
    loaded: TranslatedProgram,
    ops: Mapping[str, Callable[..., Any]],
) -> list[Size]:
    """Where a branch goes another way to the same graph, each as a size that is 0 just there."""
    graph = loaded.graph
    types = {port.name: graph.nodes[port.node].type for port in graph.inputs}
    shapes = {name: types[name].shape for name in loaded.examples}
    typical = {
        atom.name: max(example, 1) if isinstance(example, int) else 2
        for name, shape in shapes.items()
        for size, example in zip(shape, loaded.examples[name].shape, strict=True)
        if isinstance(atom := as_atom(size), Symbol)
    }
    waiting, tried, found = [*_doubts(loaded.branches, typical)], list[Pins](), list[Size]()
    first = ProgramTranslation(exported, ops, is_outline=True) if waiting else None
    while first and waiting and len(tried) < MAX_EXPORTS:
        pins = _possible(waiting.pop(0), graph.checks, typical)
        if pins is None or pins in tried:
            continue
        tried.append(pins)
        small = {name: tuple(_at(n, pins) for n in shape) for name, shape in shapes.items()}
        try:
            again = _exported_at(module, exported, list(small.values()), typical)
            same = _compared(first, ProgramTranslation(again, ops, is_outline=True), small)
        except Exception:  # The module may raise anything at such a size, which is then refused.
            continue
        if same is not None:
            checks, branches = same
            there = (Fact(symbol(name), value, True).gap for name, value in pins.items())
            found.append(total([*there, *map(_gap, (*checks, *branches))]))
            waiting += ({**pins, **more} for more in _doubts(branches, typical))
    return found


def checked(loaded: TranslatedProgram, exempt: Sequence[Size]) -> TranslatedProgram:
    """With a check of each branch, which a call passes too where one of the `exempt` sizes is 0."""
    checks = list(loaded.graph.checks)
    for branch in loaded.branches:
        gap = reduce(ar.minimum, exempt, _gap(branch))
        if ar.at_most(1, gap):
            raise ModelError(f"{branch.source} goes another way at the sizes that are fixed")
        if gap != 0:
            checks.append(Check(gap, 0, False, branch.source) if exempt else branch)
    return replace(loaded, graph=replace(loaded.graph, checks=(*checks,)), branches=())
