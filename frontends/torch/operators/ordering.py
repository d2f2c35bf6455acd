"""Converters that sort and count."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from saturant.frontends.common import fold, gathers, ordering, scatters, sparse
from saturant.frontends.torch.call import AtenCall, Converter, Declined, at_least_1d
from saturant.frontends.torch.operators.creation import linspace
from saturant.frontends.torch.operators.indexing import bounded
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, scalar, where
from saturant.graph.ops.core import Gather
from saturant.graph.ops.jagged import Scan
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product


def _sort(call: AtenCall, x: Tensor, dim: int, descending: bool, **_: Any) -> list[Tensor]:
    if not call.uses(1):
        return [ordering.sort(at_least_1d(x), dim, descending=descending).reshape(x.shape)]
    return [
        y.reshape(x.shape) for y in ordering.argsort(at_least_1d(x), dim, descending=descending)
    ]


def _argsort(call: AtenCall, x: Tensor, dim: int, descending: bool, **_: Any) -> Tensor:
    return ordering.argsort(at_least_1d(x), dim, descending=descending)[1].reshape(x.shape)


def _topk(call: AtenCall, x: Tensor, k: Size, dim: int, largest: bool, _: bool) -> list[Tensor]:
    found = ordering.topk(at_least_1d(x), k, dim, largest=largest)
    return found if x.rank else [y.reshape(()) for y in found]


def _order_statistic(place: Callable[[Tensor], Tensor]) -> Converter:
    """An element of each line and its position. `place` picks it from the sorted last axis."""

    def convert(call: AtenCall, x: Tensor, dim: int | None = None, keep: bool = False) -> Any:
        if dim is None:
            ordered = ordering.sort(layout.flat(x), 0)
            at = place(ordered)
            if x.dtype in FLOATS:  # The median of nothing is NaN.
                ordered = layout.pad_constant(ordered, 0, (0, 1), (0, math.nan))
            return ordered.then(Gather(0), at).reshape(())
        lines = layout.move_axes(at_least_1d(x), [dim], [-1])
        call.builder.require_at_most(1, lines.shape[-1])
        ordered, positions = ordering.argsort(lines, -1)
        ordered = ordered if call.uses(1) else ordering.sort(lines, -1)
        found = (
            gathers.take_along_axis(y, place(ordered), y.rank - 1) for y in (ordered, positions)
        )
        shape = layout.with_size(x.shape, x.axis(dim), 1) if keep and x.rank else lines.shape[:-1]
        return [y.reshape(shape) for y in found]

    return convert


def _everywhere(ordered: Tensor, place: Size) -> Tensor:
    return layout.at_least(scalar(ordered.builder, place, DType.i64), ordered.rank)


def _middle(skips_nan: bool, ordered: Tensor) -> Tensor:
    """The lower of the two, or else the first NaN."""
    length = ordered.shape[-1]
    if ordered.dtype not in FLOATS:
        return _everywhere(ordered, ar.floordiv(length - 1, 2))
    numbers = fold.reduce("Add", (~ordered.apply("IsNaN")).cast(DType.i64), (ordered.rank - 1,))
    middle = (numbers - 1).apply("Max", 0) / 2
    return middle if skips_nan else where(numbers < length, numbers, middle)


def _commonest(ordered: Tensor) -> Tensor:
    """The end of the first of the longest runs."""
    axis, at = ordered.rank - 1, iota(ordered.builder, ordered.shape[-1])
    goes_on = ordered.apply("Equal", layout.pad_or_crop(ordered, axis, (1, -1), 0))
    return fold.arg_extreme("Max", at - where(goes_on, 0, at).then(Scan("Max", axis)), axis)


def _kthvalue(call: AtenCall, x: Tensor, k: Size, dim: int, keep: bool) -> Any:
    call.builder.require_at_most(1, k)
    return _order_statistic(partial(_everywhere, place=k - 1))(call, x, dim, keep)


def _span(call: AtenCall, x: Tensor, ends: Sequence[Any] | None) -> tuple[Tensor, Tensor, Tensor]:
    """A histogram's outer edges, by default the extremes of x, and 1 if they are equal."""
    if ends:
        first, last = map(call.tensor, ends)
    else:
        is_empty = scalar(call.builder, x.shape[0], DType.i64).apply("Equal", 0)
        first = where(is_empty, 0, fold.collapse("Min", x, (0,)))
        last = where(is_empty, 1, fold.collapse("Max", x, (0,)))
    is_fit = (first > -math.inf) & (last < math.inf) & ~(first > last)
    sparse.forbid(~is_fit, "the range must be finite")
    return first, last, first.apply("Equal", last).cast(x.dtype)


def _binned(
    x: Tensor, ends: Sequence[Tensor], places: Tensor, bins: Size, weights: Tensor
) -> Tensor:
    """The last edge is in the last bin. What lies outside goes to one more, which is dropped."""
    is_inside = x.apply("GreaterOrEqual", ends[0]) & x.apply("LessOrEqual", ends[1])
    places = where(is_inside, places.apply("Min", bins - 1), bins)
    totals = scatters.scatter(weights.like(0).broadcast((bins + 1,)), 0, [places], weights, "Add")
    return layout.crop(totals, 0, 0, 1)


def _histc(call: AtenCall, x: Tensor, bins: Size, low: Any, high: Any) -> Tensor:
    if not all(isinstance(end, int | float) for end in (low, high)) or x.dtype not in FLOATS:
        raise Declined
    x = layout.flat(x)
    first, last, room = _span(call, x, None if low == high else (low, high))
    first, last = first - room, last + room
    places = ((x - first) * bins / (last - first)).cast(DType.i64)
    return _binned(x, (first, last), places, bins, places.like(1))


def _histogram(
    call: AtenCall, x: Tensor, edges: Any, *, weight: Any, density: bool, range: Any = None
) -> list[Tensor]:
    x = layout.flat(x)
    if not isinstance(edges, Tensor):
        first, last, room = _span(call, x, range)
        edges = linspace(call, first - room / 2, last + room / 2, edges + 1).cast(x.dtype)
    ends = [layout.select(edges, 0, at) for at in (0, -1)]
    places = sparse.bucketize(x, edges, right=True) - 1
    weights = places.like(1) if weight is None else layout.flat(weight)
    totals = _binned(x, ends, places, edges.shape[0] - 1, weights).cast(x.dtype)
    if density:
        totals = totals / fold.reduce("Add", totals, (0,)) / fold.differences(edges, 0, 1)
    return [totals, edges]


def _unique(call: AtenCall, x: Tensor, dim: int | None, *, consecutive: bool) -> list[Tensor]:
    axis = None if dim is None else x.axis(dim)
    most = product(x.shape) if axis is None else x.shape[axis]
    if not call.uses(1, 2):
        values = ordering.unique(x, axis, consecutive=consecutive, equal_nan=False)
        return [bounded(values, most, axis or 0)]
    found = ordering.unique_all(x, axis, consecutive=consecutive, equal_nan=False)
    inverse = found.inverse.reshape(x.shape) if axis is None else found.inverse
    return [found.values, inverse, bounded(found.counts, most)]


def _bincount(call: AtenCall, x: Tensor, weights: Tensor | None, least: Size) -> Tensor:
    return scatters.bincount(x, None if weights is None else call.tensor(weights), least)


CONVERTERS: dict[str, Converter] = {
    "_unique2": lambda call, x, *_: _unique(call, x, None, consecutive=False),
    "argsort": _argsort,
    "bincount": _bincount,
    "histc": _histc,
    "histogram": _histogram,
    "kthvalue": _kthvalue,
    "median": _order_statistic(partial(_middle, False)),
    "mode": _order_statistic(_commonest),
    "nanmedian": _order_statistic(partial(_middle, True)),
    "sort": _sort,
    "topk": _topk,
    "unique_consecutive": lambda call, x, *rest: _unique(call, x, rest[-1], consecutive=True),
    "unique_dim": lambda call, x, dim, *_: _unique(call, x, dim, consecutive=False),
}
