"""What the helpers of the rule language say of shapes of any rank.

Proofs trust that the real helpers answer as these do, which the tests check at small ranks. Each
takes the `Logic` and the helper's arguments. It returns its answer, or a guard's condition, and
assumes what holds wherever the real one answers at all. It may say less than the real one.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import z3

from saturant.graph.ops.windows import MAX_SPATIAL_AXES
from saturant.graph.types import Contraction
from saturant.tools.prove.pattern import Hidden
from saturant.tools.prove.tensors import jagged, maps
from saturant.tools.prove.tensors.attributes import (
    GROUPS,
    LEAST_RANK,
    UNIT,
    AxisList,
    Subscripts,
    SymbolicContraction,
    fits,
    summed_letter,
)
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.maps import SymbolicMap
from saturant.tools.prove.tensors.operations import X
from saturant.tools.prove.tensors.vectors import (
    Vector,
    all_of,
    any_of,
    below,
    either,
    equals,
    greater_of,
    implies,
    lesser_of,
    negation,
    plain,
    quotient,
)


def _without_logic(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *args: function(*args)


def _of_shape(make: Callable[..., SymbolicMap], logic: Logic, x: X, *args: Any) -> SymbolicMap:
    return make(logic, x.shape, *args)


_PLAIN: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": quotient,
    "%": lambda a, b: a - quotient(a, b) * b,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    **dict.fromkeys(("min", "at-most-of"), lesser_of),
    **dict.fromkeys(("max", "at-least-of"), greater_of),
    "abs": lambda a: greater_of(a, -a),
    "shape": lambda x: x.shape,
    "rank": lambda x: x.shape.length,
    "dims": Vector.of,
    "domain": lambda map: map.domain,
    "has-axis": lambda axes, axis: axes.has(axis),
    "is-depthwise": lambda w: all_of(w.shape.length >= 2, w.shape(w.shape.mirror(1)) == 1),
    "is-plain": lambda x: equals(x.encoding, 0),
    "swapped": lambda c: SymbolicContraction(c.rank, c.summed, c.rhs, c.lhs),
    "step": jagged.SymbolicStep,
    "step-length": lambda step: step.length,
    "step-index": lambda step: step.place,
    "row-length": lambda: jagged.LENGTH,
    "row-parameter": lambda: jagged.PARAMETER,
    "row-position": lambda: jagged.POSITION,
}

SPECIFICATIONS: dict[str, Callable[..., Any]] = {
    **{name: _without_logic(function) for name, function in _PLAIN.items()},
    **{f"{name.lower()}-map": partial(_of_shape, make) for name, make in maps.NAMED.items()},
    "identity-map": partial(_of_shape, maps.identity),
}

#: The guards whose failure says something too. One on sizes also fails where it is only unproven.
DECISIVE = ("has-axis", "is-plain")
#: The helpers that are no more than arithmetic or a look at a type, and go without saying.
EVIDENT = frozenset(_PLAIN) | {"!=", "dim", "elements", "axes", "nth", "length", "with-dim"}


def _specifies(function: Callable[..., Any]) -> Callable[..., Any]:
    SPECIFICATIONS[function.__name__.strip("_").replace("_", "-")] = function
    return function


def _differ(logic: Logic, a: Any, b: Any) -> Any:
    if isinstance(a, Vector):
        return negation(logic.equal(a, b))
    if not all(isinstance(x, int | z3.ArithRef) for x in (a, b)):
        raise Hidden
    return a != b


SPECIFICATIONS["!="] = _differ


def _counted_back(logic: Logic, items: Vector, position: Any) -> Any:
    logic.assume(-items.length <= position, position < items.length)
    return items(plain(either(position < 0, -1 - position, items.length - 1 - position)))


def _items(list: Any) -> Vector:
    if not isinstance(list, AxisList | Vector):
        raise Hidden
    return list.items if isinstance(list, AxisList) else list


@_specifies
def _nth(logic: Logic, list: Any, position: Any) -> Any:
    return _counted_back(logic, _items(list), position)


@_specifies
def _length(logic: Logic, list: Any) -> Any:
    return _items(list).length


@_specifies
def _dim(logic: Logic, x: X, axis: Any) -> Any:
    return _counted_back(logic, x.shape, axis)


@_specifies
def _with_dim(logic: Logic, x: X, axis: Any, size: Any) -> Vector:
    logic.assume(below(axis, x.shape.length))
    return x.shape.replaced(x.shape.mirror(axis), size)


@_specifies
def _rows_like(logic: Logic, like: X, x: X) -> Vector:
    logic.assume(like.shape.length >= 1, x.shape.length >= 1)
    return like.shape.replaced(0, x.shape(0))


@_specifies
def _column_shape(logic: Logic, vector: X, rank: Any) -> Vector:
    ones = Vector.filled(greater_of(rank, 1), 1)
    return ones.replaced(ones.mirror(0), logic.count(vector.shape))


@_specifies
def _elements(logic: Logic, x: X) -> Any:
    return logic.count(x.shape, False)


@_specifies
def _elements_along(logic: Logic, x: X, axes: AxisList) -> Any:
    if axes.ordered is None:
        return logic.count(x.shape.masked(axes.places(x.shape), 1), False)
    if (listed := axes.ordered.numbers) is None:
        raise Hidden
    logic.assume(*(below(axis, x.shape.length) for axis in listed))
    return logic.count(Vector.of(*(x.shape(x.shape.mirror(axis)) for axis in listed)))


@_specifies
def _is_empty(logic: Logic, x: X) -> Any:
    return all_of(negation(logic.has_elements(x.shape)), equals(x.encoding, 0))


@_specifies
def _axes(logic: Logic, *numbers: Any) -> AxisList:
    return AxisList.of(logic, Vector.of(*numbers))


@_specifies
def _only_axis(logic: Logic, axis: Any) -> AxisList:
    logic.assume(axis >= 0)
    return AxisList.of(logic, Vector.of(axis))


def _axes_from(first: int, logic: Logic, x: X) -> AxisList:
    return AxisList.at_places(logic, x.shape, lambda k: k < x.shape.length - first)


for _first, _name in enumerate(("all-axes", "inner-axes", "spatial-axes")):
    SPECIFICATIONS[_name] = partial(_axes_from, _first)


@_specifies
def _joined_axes(logic: Logic, first: AxisList, second: AxisList) -> AxisList:
    return AxisList(
        lambda axis: any_of(first.has(axis), second.has(axis)),
        lambda rank: all_of(first.within(rank), second.within(rank)),
    )


@_specifies
def _other_axes(logic: Logic, axes: AxisList, axis: Any) -> AxisList:
    return AxisList(lambda own: all_of(axes.has(own), own != axis), axes.within)


@_specifies
def _longest_axis(logic: Logic, x: X, axes: AxisList) -> Any:
    axis = logic.number()
    logic.assume(axes.has(axis), below(axis, x.shape.length))
    return axis


@_specifies
def _matrix_transpose(logic: Logic, x: X) -> AxisList:
    logic.assume(x.shape.length >= 2)
    swap = Vector(x.shape.length, lambda k: either(k < 2, 1 - k, k))
    return AxisList.of(logic, Vector(swap.length, lambda k: swap.mirror(swap(k))), swap)


@_specifies
def _axes_before_transpose(logic: Logic, axes: AxisList, order: AxisList) -> AxisList:
    items = order.items
    map = maps.transpose(logic, items, order)
    _only_if(logic, *map.conditions, axes.within(items.length))
    return AxisList.at_places(logic, items, map.locate(Vector(items.length, axes.places(items))))


def _only_if(logic: Logic, *conditions: Any) -> None:
    """Say nothing of a helper whose arguments are not shown to be those that it is meant for."""
    if not logic.holds(all_of(*conditions), matters=False):
        raise Hidden


@_specifies
def _axis_before_broadcast(logic: Logic, axis: Any, x: X, shape: Vector) -> Any:
    _only_if(logic, axis >= 0)
    k = shape.mirror(axis)
    logic.assume(below(k, x.shape.length), x.shape(k) == shape(k))
    return x.shape.mirror(k)


@_specifies
def _is_repeated_along(logic: Logic, axes: AxisList, x: X, shape: Vector) -> Any:
    """The real one compares sizes by their forms, which decides only where x can be broadcast."""
    _only_if(logic, *maps.broadcast(logic, x.shape, shape).conditions)
    chosen = axes.places(shape)
    return logic.every(x.shape.length, lambda k: implies(chosen(k), x.shape(k) == 1))


@_specifies
def _axis_before_reshape(logic: Logic, axis: Any, x: X, shape: Vector) -> Any:
    def around(own: Vector, k: Any) -> list[Any]:
        parts = own.part(k + 1, own.length - k - 1), own.part(0, k)
        return [own(k), *(logic.count(part, False) for part in parts)]

    logic.assume(below(axis, shape.length))
    k, new = logic.place(x.shape.length), shape.mirror(axis)
    logic.assume(*map(equals, around(x.shape, k), around(shape, new)))
    return x.shape.mirror(k)


@_specifies
def _matmul_contraction(logic: Logic, lhs: X, rhs: X) -> SymbolicContraction:
    logic.assume(lhs.shape.length >= 2, rhs.shape.length >= 2)
    return SymbolicContraction.matmul(lhs.shape, rhs.shape)


@_specifies
def _is_matmul(logic: Logic, c: SymbolicContraction, lhs: X, rhs: X) -> Any:
    own = _matmul_contraction(logic, lhs, rhs)
    letters = (logic.equal(a.letters, b.letters) for a, b in ((c.lhs, own.lhs), (c.rhs, own.rhs)))
    return all_of(equals(c.rank, own.rank), equals(c.summed, 1), *letters)


@_specifies
def _conv_contraction(logic: Logic, x: X, groups: Any) -> SymbolicContraction:
    """The summed axes are numbered as the weights' are."""
    if equals(groups, 1) is not True:
        raise Hidden
    n = plain(x.shape.length - 2)
    _only_if(logic, n >= 0, n <= MAX_SPATIAL_AXES)

    def patch(k: Any) -> Any:
        outer = either(k <= 2 * n, k - n - 1, n + 1)
        return either(k <= n, summed_letter(either(k == 0, n, k - 1)), outer)

    def in_patch(letter: Any) -> Any:
        summed = either(summed_letter(letter) == n, 0, summed_letter(letter) + 1)
        kept = either(letter == n, -1, either(letter < n, letter + n + 1, 2 * n + 1))
        return either(letter < 0, summed, kept)

    def in_filter(letter: Any) -> Any:
        return either(letter < 0, summed_letter(letter), either(letter == n, n + 1, -1))

    filters = Subscripts(
        Vector(x.shape.length, lambda k: either(k <= n, summed_letter(k), n)), in_filter
    )
    patches = Subscripts(Vector(plain(2 * n + 2), patch), in_patch)
    return SymbolicContraction(x.shape.length, plain(n + 1), patches, filters)


@_specifies
def _patch_map(
    logic: Logic, x: X, w: X, strides: AxisList, dilations: AxisList, groups: Any
) -> SymbolicMap:
    if equals(groups, 1) is not True:
        raise Hidden
    n = strides.items.length
    sliding = maps.Sliding(logic, x.shape, w.shape.part(0, n), strides.items, dilations.items)
    logic.assume(*sliding.conditions, equals(w.shape.length, x.shape.length))

    def locate(index: Vector) -> Vector:
        spatial = sliding.locate(index.part(n + 1, n), index.part(1, n))
        return Vector.of(index(plain(2 * n + 1)), index(0)).before(spatial)

    windows = Vector.of(x.shape(plain(n + 1))).before(sliding.counts)
    domain = windows.before(sliding.sizes).before(Vector.of(w.shape(n)))
    return SymbolicMap(logic, domain, x.shape, locate, None, [w.shape(n) <= x.shape(n)])


@_specifies
def _size_map(logic: Logic, size: Any, shape: Vector) -> SymbolicMap:
    return SymbolicMap(logic, shape, Vector.of(size + 1), lambda _: Vector.of(size))


@_specifies
def _place_map(logic: Logic, x: X) -> SymbolicMap:
    logic.assume(x.shape.length >= 1)
    return SymbolicMap(logic, x.shape, Vector.of(x.shape(0)), lambda index: Vector.of(index(0)))


@_specifies
def _fixed_index(logic: Logic, map: SymbolicMap) -> Any:
    number = logic.number()
    map.laws.append(lambda _, found: found(0) == number)
    return number


@_specifies
def _compose(logic: Logic, outer: SymbolicMap, inner: SymbolicMap) -> SymbolicMap:
    logic.assume(logic.equal(outer.source, inner.domain))
    return maps.compose(outer, inner)


@_specifies
def _inverse(logic: Logic, map: SymbolicMap) -> SymbolicMap:
    inverse = maps.arbitrary(logic, map.domain, map.source)
    inverse.laws.append(lambda index, found: logic.equal(map(found), index))
    return inverse


@_specifies
def _is_identity(logic: Logic, map: SymbolicMap) -> Any:
    map.laws.append(logic.equal)
    return logic.equal(map.domain, map.source)


@_specifies
def _is_reshape(logic: Logic, map: SymbolicMap) -> Any:
    map.laws.append(lambda i, j: maps.same_position(logic, j, map.source, i, map.domain))
    return logic.count(map.domain) == logic.count(map.source)


def _ignoring(logic: Logic, map: SymbolicMap, keeps: Callable[[Any], Any]) -> None:
    """Record that a map depends on no places but those that are kept."""
    map.laws.append(lambda index, found: logic.equal(found, map.locate(index.masked(keeps, 0))))


@_specifies
def _ignores_axes(logic: Logic, map: SymbolicMap, axes: AxisList) -> Any:
    ignored = axes.places(map.domain)
    _ignoring(logic, map, lambda k: negation(ignored(k)))
    return True


def _along(logic: Logic, map: SymbolicMap, place: Any) -> SymbolicMap:
    """The map along one place, of one that depends on no other."""
    logic.assume(below(place, map.domain.length))
    _ignoring(logic, map, lambda k: k == place)
    origin = Vector.filled(map.domain.length, 0)
    return SymbolicMap(
        logic,
        Vector.of(map.domain(place)),
        map.source,
        lambda index: map.locate(origin.replaced(place, index(0))),
    )


@_specifies
def _row_map(logic: Logic, map: SymbolicMap) -> SymbolicMap:
    return _along(logic, map, 0)


@_specifies
def _channel_map(logic: Logic, map: SymbolicMap) -> SymbolicMap:
    return _along(logic, map, map.domain.mirror(1))


@_specifies
def _whole_rows_map(logic: Logic, map: SymbolicMap) -> SymbolicMap:
    logic.assume(map.domain.length >= 1, map.source.length >= 1, map.domain(0) == map.source(0))
    first = _kept_whole(logic, map, 0, 0)
    return SymbolicMap(logic, map.domain.replaced(0, 1), map.source.replaced(0, 1), first)


def _kept_whole(logic: Logic, map: SymbolicMap, old: Any, new: Any) -> Callable[[Vector], Vector]:
    """Record that a map takes one place to another as it is. Gives it for any extent there."""

    def locate(index: Vector) -> Vector:
        return map.locate(index.replaced(new, 0)).replaced(old, index(new))

    map.laws.append(lambda index, found: logic.equal(found, locate(index)))
    return locate


def _place_after(logic: Logic, axis: Any, map: SymbolicMap) -> Any:
    new, old = logic.key(("after", map), Vector.of(axis)), map.source.mirror(axis)
    logic.assume(below(axis, map.source.length), below(new, map.domain.length))
    logic.assume(map.domain(new) == map.source(old))
    return new


@_specifies
def _axis_after_view(logic: Logic, axis: Any, map: SymbolicMap) -> Any:
    return map.domain.mirror(_place_after(logic, axis, map))


@_specifies
def _part_map(logic: Logic, map: SymbolicMap, axis: Any, extent: Any) -> SymbolicMap:
    old, new = map.source.mirror(axis), _place_after(logic, axis, map)
    shapes = map.domain.replaced(new, extent), map.source.replaced(old, extent)
    return SymbolicMap(logic, *shapes, _kept_whole(logic, map, old, new))


@_specifies
def _matrix_map(logic: Logic, c: SymbolicContraction, weights: X) -> SymbolicMap:
    _only_if(logic, equals(c.rhs.letters.length, weights.shape.length))
    return maps.arbitrary(logic, weights.shape, logic.shape(2))


@_specifies
def _lookup_contraction(logic: Logic, table: X) -> SymbolicContraction:
    logic.assume(equals(table.shape.length, 2))
    return SymbolicContraction.of(Contraction("k", "nk", "n"))


@_specifies
def _block_contraction(logic: Logic, x: X) -> SymbolicContraction:
    logic.assume(x.shape.length >= 2)
    letters = Vector(x.shape.length, lambda k: k).replaced(0, summed_letter(0))
    lhs = Subscripts(letters, lambda letter: either(letter < 0, 0, either(letter == 0, -1, letter)))
    rhs = SymbolicContraction.of(Contraction("bk", "bkn", "bn")).rhs
    return SymbolicContraction(x.shape.length, 1, lhs, rhs)


def _grouping(logic: Logic, rank: Any, groups: Callable[[Any], Any]) -> Any:
    """An encoding that groups at least these places of a tensor of a rank, and no axis beyond."""
    encoding = logic.number()
    grouped = logic.every(rank, lambda k: implies(groups(k), GROUPS(encoding, rank - 1 - k)))
    logic.assume(encoding != 0, LEAST_RANK(encoding) <= rank, grouped)
    return encoding


@_specifies
def _rhs_of(logic: Logic, c: SymbolicContraction) -> Any:
    return _grouping(logic, c.rhs.letters.length, lambda k: c.rhs.letters(k) != UNIT)


def _without_units(logic: Logic, x: X, rank: Any, groups: Callable[[Any], Any]) -> Any:
    def is_kept(k: Any) -> Any:
        return all_of(equals(rank, x.shape.length), groups(k), x.shape(k) != 1)

    return _grouping(logic, rank, is_kept)


@_specifies
def _lhs_of(logic: Logic, c: SymbolicContraction, x: X) -> Any:
    return _without_units(logic, x, c.lhs.letters.length, lambda k: c.lhs.letters(k) != UNIT)


@_specifies
def _result_of(logic: Logic, c: SymbolicContraction, x: X) -> Any:
    return _without_units(logic, x, c.rank, lambda _: True)


@_specifies
def _image_of(logic: Logic, x: X) -> Any:
    logic.assume(x.shape.length > 2)
    return _without_units(logic, x, x.shape.length, lambda _: True)


@_specifies
def _encoding(logic: Logic, x: X) -> Any:
    logic.assume(x.encoding != 0)
    return x.encoding


@_specifies
def _encoding_before(logic: Logic, map: SymbolicMap, encoding: Any) -> Any:
    before = logic.number()
    logic.assume(before != 0, fits(logic, encoding, map.domain), fits(logic, before, map.source))
    return before


SPECIFICATIONS["is-row-axis"] = SPECIFICATIONS["is-column-axis"] = _without_logic(GROUPS)
