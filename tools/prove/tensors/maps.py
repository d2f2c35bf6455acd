"""Index maps between shapes of any rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import z3

from saturant.graph.ops.windows import MAX_SPATIAL_AXES
from saturant.graph.sizes.maps import IndexMap
from saturant.tools.prove.tensors.attributes import AxisList
from saturant.tools.prove.tensors.elements import Undo
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.vectors import (
    Vector,
    all_of,
    any_of,
    below,
    either,
    equals,
    greater_of,
    implies,
    plain,
    quotient,
)

_TIMES, _OVER = (z3.Function(name, *[z3.IntSort()] * 3) for name in ("times", "over"))


@dataclass(eq=False)
class SymbolicMap:
    """For each index inside `domain`, one inside `source`, provided that `conditions` hold."""

    logic: Logic
    domain: Vector
    source: Vector
    locate: Callable[[Vector], Vector]
    undo: Undo | None = None
    conditions: list[Any] = field(default_factory=list)
    recipe: tuple[Any, ...] = ()
    """A constructor of `IndexMap` and its arguments after the source, if one makes this map."""
    laws: list[Callable[[Vector, Vector], Any]] = field(default_factory=list)
    """What guards say of each index and its image."""

    def __call__(self, index: Vector) -> Vector:
        found = self.locate(index)
        for law in self.laws:
            self.logic.assume(implies(self.logic.inside(index, self.domain), law(index, found)))
        return found


def arbitrary(logic: Logic, source: Vector, domain: Vector) -> SymbolicMap:
    """Any map at all."""
    image = logic.by_place(arity=2)

    def locate(index: Vector) -> Vector:
        found = Vector(source.length, partial(image, logic.key(image.name(), index)))
        logic.assume(implies(logic.inside(index, domain), logic.inside(found, source)))
        return found

    logic.assume(implies(logic.has_elements(domain), logic.has_elements(source)))
    return SymbolicMap(logic, domain, source, locate)


def identity(logic: Logic, source: Vector) -> SymbolicMap:
    return SymbolicMap(logic, source, source, lambda index: index, lambda index: index)


def same_position(logic: Logic, a: Vector, within: Vector, b: Vector, shape: Vector) -> Any:
    """What follows where two indices have one row-major position in shapes of one size."""

    def rows(x: Vector) -> Vector:
        return x.part(1, x.length - 1)

    same = logic.position(a, within) == logic.position(b, shape)
    if 0 in (x.length for x in (within, shape) if isinstance(x.length, int)):
        return same
    same_row = logic.position(rows(a), rows(within)) == logic.position(rows(b), rows(shape))
    keeps_rows = all_of(within.length >= 1, shape.length >= 1, equals(within(0), shape(0)))
    return all_of(same, implies(keeps_rows, all_of(same_row, a(0) == b(0))))


def reshape(logic: Logic, source: Vector, shape: Vector) -> SymbolicMap:
    fitting = all_of(logic.is_shape(shape), logic.count(source) == logic.count(shape))

    def between(old: Vector, new: Vector) -> Callable[[Vector], Vector]:
        def locate(index: Vector) -> Vector:
            found = logic.vector(new.length)
            law = all_of(logic.inside(found, new), same_position(logic, found, new, index, old))
            logic.assume(implies(all_of(fitting, logic.inside(index, old)), law))
            return found

        return locate

    there, back = between(shape, source), between(source, shape)
    return SymbolicMap(logic, shape, source, there, back, [fitting], (IndexMap.reshape, shape))


def transpose(logic: Logic, source: Vector, order: AxisList) -> SymbolicMap:
    rank, items = source.length, order.items
    old = Vector(rank, lambda k: source.mirror(items(k)))

    def search(place: Any) -> Any:
        found = 0
        for k in range(items.length):
            found = either(plain(old(k) == place), k, found)
        return found

    if order.inverse is None and items.numbers is None:
        order.inverse = logic.vector(rank)
    new = order.inverse or Vector(rank, search)
    count = items.length if items.numbers is not None else rank
    conditions = [
        equals(items.length, rank),
        logic.every(count, lambda k: all_of(below(old(k), rank), new(old(k)) == k)),
        logic.every(count, lambda k: all_of(below(new(k), rank), old(new(k)) == k)),
    ]
    return SymbolicMap(
        logic,
        Vector(count, lambda k: source(old(k))),
        source,
        lambda index: Vector(count, lambda k: index(new(k))),
        lambda index: Vector(count, lambda k: index(old(k))),
        conditions,
        (IndexMap.transpose, order),
    )


def slice_(
    logic: Logic, source: Vector, axis: Any, start: Any, step: Any, extent: Any
) -> SymbolicMap:
    at = source.mirror(axis)
    last = start + (extent - 1) * step
    ends = all_of(below(start, source(at)), below(last, source(at)))

    def locate(index: Vector) -> Vector:
        found = start + index(at) * step
        if not isinstance(step, int):  # The solver is slow to see this of a product.
            between = any_of(*(all_of(a <= found, found <= b) for a, b in pairs))
            logic.assume(implies(below(index(at), extent), between))
        return index.replaced(at, found)

    pairs = (start, last), (last, start)
    return SymbolicMap(
        logic,
        source.replaced(at, extent),
        source,
        locate,
        lambda index: index.replaced(at, quotient(index(at) - start, step)),
        [below(axis, source.length), step != 0, extent >= 0, any_of(extent == 0, ends)],
        (IndexMap.slice, axis, start, step, extent),
    )


def stretched(index: Vector, source: Vector) -> Vector:
    """The index into a shape that is broadcast."""
    return Vector(source.length, lambda k: either(source(k) == 1, 0, index(k)))


def broadcast(logic: Logic, source: Vector, shape: Vector) -> SymbolicMap:
    fitting = logic.every(
        source.length, lambda k: any_of(source(k) == 1, equals(source(k), shape(k)))
    )
    return SymbolicMap(
        logic,
        shape,
        source,
        lambda index: stretched(index, source),
        lambda index: Vector(shape.length, lambda k: either(k < source.length, index(k), 0)),
        [source.length <= shape.length, fitting, logic.is_shape(shape)],
        (IndexMap.broadcast, shape),
    )


def compose(outer: SymbolicMap, inner: SymbolicMap) -> SymbolicMap:
    first, second = inner.undo, outer.undo
    return SymbolicMap(
        outer.logic,
        outer.domain,
        inner.source,
        lambda index: inner(outer(index)),
        (lambda index: second(first(index))) if first and second else None,
        outer.conditions + inner.conditions,
    )


@dataclass(eq=False)
class Sliding:
    """Windows over the axes of a shape that come after the first two."""

    logic: Logic
    source: Vector
    sizes: Vector
    strides: Vector
    dilations: Vector

    @property
    def conditions(self) -> list[Any]:
        count, lists = self.sizes.length, (self.sizes, self.strides, self.dilations)
        return [
            equals(plain(self.source.length - 2), count),
            all_of(count >= 1, count <= MAX_SPATIAL_AXES),
            *(equals(x.length, count) for x in lists),
            self.logic.every(count, lambda k: all_of(*(x(k) >= 1 for x in lists))),
        ]

    @property
    def counts(self) -> Vector:
        """How many windows fit along each axis."""

        def count(k: Any) -> Any:
            room = self.source(k) - self._times(self.sizes(k) - 1, self.dilations(k)) - 1
            return greater_of(self._over(room, self.strides(k)) + 1, 0)

        return Vector(self.sizes.length, count)

    def locate(self, window: Vector, tap: Vector) -> Vector:
        """The spatial index of a place in a window."""
        count = self.sizes.length
        counts, times = self.counts, self._times
        found = Vector(
            count, lambda k: times(window(k), self.strides(k)) + times(tap(k), self.dilations(k))
        )

        def stays_inside(k: Any) -> Any:
            given = all_of(below(window(k), counts(k)), below(tap(k), self.sizes(k)))
            positive = all_of(self.strides(k) >= 1, self.dilations(k) >= 1)
            return implies(all_of(given, positive), below(found(k), self.source(k)))

        self.logic.assume(self.logic.every(count, stays_inside))
        return found

    def _times(self, a: Any, step: Any) -> Any:
        """Under a quantifier, a product of unknowns slows the solver down and seldom helps."""
        if isinstance(step, int) or self.logic.bound is not None:
            return a * step
        return either(any_of(step == 1, a == 0), a, _TIMES(a, step))

    def _over(self, a: Any, step: Any) -> Any:
        if isinstance(step, int):
            return quotient(a, step)
        return a / step if self.logic.bound is not None else either(step == 1, a, _OVER(a, step))


def window(
    logic: Logic, source: Vector, sizes: AxisList, strides: AxisList, dilations: AxisList
) -> SymbolicMap:
    sliding = Sliding(logic, source, sizes.items, strides.items, dilations.items)
    count = sizes.items.length

    def locate(index: Vector) -> Vector:
        return index.part(2 * count, 2).before(sliding.locate(index.part(count, count), index))

    domain = source.part(count, 2).before(sliding.counts).before(sizes.items)
    return SymbolicMap(logic, domain, source, locate, None, sliding.conditions)


#: The map of each named view, from its operand's shape and its attributes.
NAMED: dict[str, Callable[..., SymbolicMap]] = {
    "Transpose": transpose,
    "Broadcast": broadcast,
    "Slice": slice_,
    "Reshape": reshape,
    "Window": window,
}
