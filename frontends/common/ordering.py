"""Translations that sort, and those that a sort serves: distinct values and membership."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from saturant.frontends.common import columns, fold
from saturant.frontends.common.scanning import Tensors, scan
from saturant.frontends.common.scatters import scatter
from saturant.graph.dtypes import ANY_FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota
from saturant.graph.ops import core, jagged, lines
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product

#: Up to this many candidates, comparing with each is faster than searching among them.
_FEW = 16
_TAKE = core.Gather(0)


def sort(x: Tensor, axis: int, *, descending: bool = False) -> Tensor:
    """In order along an axis, with NaN as the greatest."""
    axis = x.axis(axis)
    return x.then(lines.Sorted(lines.ORDERS[descending], axis, x.shape[axis]))


def argsort(x: Tensor, axis: int, *, descending: bool = False) -> list[Tensor]:
    """The sorted elements, and their positions in x. Equal ones keep their order."""
    return topk(x, x.shape[x.axis(axis)], axis, largest=descending)


def topk(x: Tensor, k: Size, axis: int, *, largest: bool = True) -> list[Tensor]:
    """The k greatest or least elements in order, and their positions: the first among equals."""
    axis = x.axis(axis)
    layout.checked_shape(x.builder, layout.with_size(x.shape, axis, k))
    x.builder.require_at_most(k, x.shape[axis])
    order = x.then(lines.ArgSort(lines.ORDERS[largest], axis, k))
    positions = [iota(x.builder, size, x.rank - 1 - at) for at, size in enumerate(x.shape)]
    positions[axis] = order
    return [layout.gather_points(x, 0, positions), order]


def lexsort(rows: Tensor) -> Tensor:
    """The positions of a matrix's rows in order, by the first column in which two differ."""

    def advance(order: Tensors, key: Tensors, _: Tensors) -> tuple[list[Tensor], list[Tensor]]:
        return [order[0].then(_TAKE, argsort(key[0].then(_TAKE, order[0]), 0)[1])], []

    if rows.shape[1] == 1:
        return argsort(layout.flat(rows), 0)[1]
    keys = layout.flip(layout.transpose(rows), [0])
    return scan(advance, [iota(rows.builder, rows.shape[0])], [keys], [], 1)[0][0]


class Distinct(NamedTuple):
    values: Tensor
    first: Tensor
    """Where each value first occurs."""
    inverse: Tensor
    """For each element or slice, the position of its value. It has one axis."""
    counts: Tensor


def _starts(slices: Tensor, equal_nan: bool) -> Tensor:
    """Whether each slice along the first axis is the first of a run of equal ones."""
    length = slices.shape[0]
    before = layout.concat([layout.slice_axis(slices, 0, 0, 1), slices], 0)
    before = layout.slice_axis(before, 0, 0, length).resize(0, length)
    same = slices.apply("Equal", before)
    if equal_nan and slices.dtype in ANY_FLOATS:
        same |= slices.apply("IsNaN") & before.apply("IsNaN")
    if slices.rank > 1:
        same = fold.collapse("And", same, tuple(range(1, slices.rank)))
    return ~same | iota(slices.builder, length).apply("Equal", 0)


def unique(
    x: Tensor, axis: int | None = None, *, consecutive: bool = False, equal_nan: bool = True
) -> Tensor:
    """The distinct elements, or slices along an axis, in order; or else one of each run."""
    if consecutive or (axis is not None and x.rank > 1):
        return unique_all(x, axis, consecutive=consecutive, equal_nan=equal_nan).values
    ordered = sort(layout.flat(x), 0)
    return columns.compress(ordered, _starts(ordered, equal_nan))


def unique_all(
    x: Tensor, axis: int | None = None, *, consecutive: bool = False, equal_nan: bool = True
) -> Distinct:
    """`unique`, with where the values are."""
    slices = layout.flat(x) if axis is None else layout.move_axes(x, [axis], [0])
    places = iota(x.builder, length := slices.shape[0])
    order = places if consecutive else lexsort(layout.merge(slices, 1, slices.rank))
    starts = _starts(slices if consecutive else slices.then(_TAKE, order), equal_nan)
    offsets = columns.compress(places, starts)
    first, numbers = order.then(_TAKE, offsets), starts.cast(DType.i64).then(jagged.Scan("Add", 0))
    inverse = numbers - 1 if consecutive else scatter(places, 0, [order], numbers - 1)
    values = slices.then(_TAKE, first)
    values = values if axis is None else layout.move_axes(values, [0], [axis])
    return Distinct(values, first, inverse, columns.lengths_from_starts(offsets, length))


def isin(x: Tensor, candidates: Tensor) -> Tensor:
    """Whether each element equals any of the candidates, which have x's dtype."""
    builder, count = x.builder, product(candidates.shape)
    flat = candidates.reshape((count,))
    if x.dtype is DType.bool or ar.at_most(count, _FEW):
        equal = layout.unsqueeze(x, [-1]).apply("Equal", flat)
        return fold.collapse("Or", equal, (x.rank,))
    op = builder.nodes[candidates.node].op
    if isinstance(op, core.Constant):
        ordered = Tensor(builder, builder.constant(np.sort(builder.constants[op.digest], None)))
    else:
        ordered = sort(flat, 0)
    at = ordered.then(jagged.Search(0), x)
    table = ordered if isinstance(count, int) else layout.pad_constant(ordered, 0, (0, 1), (0, 0))
    nearest = table.then(core.Gather(0), at.apply("Min", table.shape[0] - 1))
    return nearest.apply("Equal", x) & (at < count)
