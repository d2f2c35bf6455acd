"""Shapes, indices and index maps as z3 integers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import z3

from saturant.graph.sizes.maps import IndexMap

#: Extents or an index: Python integers and z3's.
Numbers: TypeAlias = tuple[Any, ...]
#: Takes a fact about the fresh variables or functions that an index is written in.
Note: TypeAlias = Callable[[Any], None]


def fresh(count: int) -> Numbers:
    return tuple(z3.FreshInt() for _ in range(count))


def equal(a: Numbers, b: Numbers) -> list[Any]:
    """Conditions, of which those that need no solver are Python's own."""
    return [x == y for x, y in zip(a, b, strict=True)] if len(a) == len(b) else [False]


def inside(index: Numbers, shape: Numbers) -> Any:
    return z3.And([z3.And(i >= 0, i < n) for i, n in zip(index, shape, strict=True)])


def flatten(index: Numbers, shape: Numbers) -> Any:
    return sum(i * math.prod(shape[axis + 1 :]) for axis, i in enumerate(index))


def function_of(name: str, index: Numbers, sort: Any) -> Any:
    """The value at `index` of the uninterpreted function with this name."""
    if not index:
        return z3.Const(name, sort)
    return z3.Function(name, *[z3.IntSort()] * len(index), sort)(*index)


@dataclass
class SymbolicMap:
    """An index map. `conditions` are those under which it is well-formed."""

    domain: Numbers
    source: Numbers
    locate: Callable[[Numbers, Note], Numbers]
    conditions: list[Any] = field(default_factory=list)
    recipe: tuple[Any, ...] = ()
    """A constructor of `IndexMap` and its arguments after the source, if one makes this map."""
    laws: list[Callable[[Numbers, Numbers], Any]] = field(default_factory=list)
    """What guards say of each point and its image."""

    def __call__(self, index: Numbers, note: Note) -> Numbers:
        found = self.locate(index, note)
        for law in self.laws:
            note(z3.Implies(inside(index, self.domain), law(index, found)))
        return found


def arbitrary(name: str, source: Numbers, domain: Numbers) -> SymbolicMap:
    """Any map at all."""

    def locate(index: Numbers, note: Note) -> Numbers:
        found = tuple(function_of(f"{name}.{k}", index, z3.IntSort()) for k in range(len(source)))
        note(z3.Implies(inside(index, domain), inside(found, source)))
        return found

    return SymbolicMap(domain, source, locate)


def identity(source: Numbers) -> SymbolicMap:
    return SymbolicMap(source, source, lambda index, note: index)


def reshape(source: Numbers, shape: Numbers) -> SymbolicMap:
    def locate(index: Numbers, note: Note) -> Numbers:
        found = fresh(len(source))
        same = flatten(found, source) == flatten(index, shape)
        note(z3.Implies(inside(index, shape), z3.And(inside(found, source), same)))
        return found

    conditions = [math.prod(source) == math.prod(shape), *(n >= 0 for n in shape)]
    return SymbolicMap(shape, source, locate, conditions, (IndexMap.reshape, shape))


def transpose(source: Numbers, order: Sequence[int]) -> SymbolicMap:
    if sorted(order) != list(range(len(source))):
        return _ill_formed(source)

    def locate(index: Numbers, note: Note) -> Numbers:
        return tuple(index[order.index(axis)] for axis in range(len(source)))

    return SymbolicMap(
        tuple(source[a] for a in order), source, locate, [], (IndexMap.transpose, order)
    )


def slice_(source: Numbers, axis: int, start: Any, step: int, extent: Any) -> SymbolicMap:
    if not 0 <= axis < len(source) or step == 0:
        return _ill_formed(source)

    def locate(index: Numbers, note: Note) -> Numbers:
        return replaced(index, axis, start + index[axis] * step)

    ends = inside((start, start + (extent - 1) * step), (source[axis],) * 2)
    conditions = [extent >= 0, z3.Or(extent == 0, ends)]
    recipe = (IndexMap.slice, axis, start, step, extent)
    return SymbolicMap(replaced(source, axis, extent), source, locate, conditions, recipe)


def broadcast(source: Numbers, shape: Numbers) -> SymbolicMap:
    added = len(shape) - len(source)
    if added < 0:
        return _ill_formed(source)

    def locate(index: Numbers, note: Note) -> Numbers:
        return tuple(z3.If(n == 1, 0, i) for n, i in zip(source, index[added:], strict=True))

    fits = [z3.Or(n == 1, n == m) for n, m in zip(source, shape[added:], strict=True)]
    conditions = [*fits, *(n >= 0 for n in shape)]
    return SymbolicMap(shape, source, locate, conditions, (IndexMap.broadcast, shape))


def compose(outer: SymbolicMap, inner: SymbolicMap) -> SymbolicMap:
    def locate(index: Numbers, note: Note) -> Numbers:
        return inner(outer(index, note), note)

    return SymbolicMap(outer.domain, inner.source, locate, equal(outer.source, inner.domain))


def replaced(numbers: Numbers, axis: int, number: Any) -> Numbers:
    return (*numbers[:axis], number, *numbers[axis + 1 :])


def _ill_formed(source: Numbers) -> SymbolicMap:
    return SymbolicMap(source, source, lambda index, note: index, [False])


#: The map of each named view, from its operand's shape and its attributes.
NAMED: dict[str, Callable[..., SymbolicMap]] = {
    "Transpose": transpose,
    "Broadcast": broadcast,
    "Slice": slice_,
    "Reshape": reshape,
}
