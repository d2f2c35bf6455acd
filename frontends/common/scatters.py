"""Translations that store by indices, through the one-axis `Scatter`."""

from __future__ import annotations

from collections.abc import Sequence

from saturant.frontends.common import columns, functions, gathers
from saturant.frontends.common.positions import formula_of
from saturant.graph.dtypes import INTEGERS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota
from saturant.graph.ops import core, lines
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, product
from saturant.graph.sizes.maps import IndexMap, flatten, shape_index


def scatter(
    x: Tensor,
    axis: int,
    indices: Sequence[Tensor],
    updates: Tensor,
    function: str | None = None,
    *,
    counts_back: bool = True,
) -> Tensor:
    """x with what `gathers.gather` would read replaced by updates, or combined by a reducer.

    The last of several updates stays. A negative index is out of range unless it `counts_back`.
    """
    stop = axis + len(indices)
    require(stop <= x.rank, f"{len(indices)} indices are too many for rank {x.rank}")
    require(all(index.dtype in INTEGERS for index in indices), "the indices are not integers")
    require(updates.dtype is x.dtype, f"cannot update {x.dtype.value} with {updates.dtype.value}")
    points = x.builder.common_shape([index.shape for index in indices])
    updates = updates.broadcast((*x.shape[:axis], *points, *x.shape[stop:]))
    if 0 in updates.shape:
        return x
    sizes = x.shape[axis:stop]
    require(0 not in sizes or not ar.at_most(1, product(points)), "an indexed axis is empty")
    indices = [index.broadcast(points) for index in indices]
    known = [_position(*pair, counts_back) for pair in zip(indices, sizes, strict=True)]
    before, after = _own_axes(known, sizes, points)
    rest = slice(len(before), len(sizes) - len(after))
    if not counts_back:
        indices = [index.cast(DType.i64).cast(DType.u64) for index in indices]
    index = _joined(indices[rest], known[rest], sizes[rest])

    order = [*before, *(at for at in range(len(points)) if at not in before + after), *after]
    first, last = axis + len(before), axis + len(points) - len(after)

    def in_lines(y: Tensor) -> Tensor:
        y = layout.move_axes(y, [axis + at for at in order], range(axis, axis + len(points)))
        return layout.merge(y, first, last)

    index = layout.trailed(index, x.rank - stop).broadcast(updates.shape)
    op = lines.Scatter(functions.on(x.dtype, function) if function else lines.REPLACE, first)
    base = layout.merge(x, first, stop - len(after))
    return base.then(op, in_lines(index), in_lines(updates)).reshape(x.shape)


def _position(index: Tensor, size: Size, counts_back: bool) -> Size | None:
    """An index as a formula that counts from the front, if it has one that is surely in range."""
    if (found := formula_of(index)) is None:
        return None
    candidates = (found, found + size) if counts_back else (found,)
    return next((x for x in candidates if ar.within(x, size)), None)


def _own_axes(
    known: Sequence[Size | None], sizes: Shape, points: Shape
) -> tuple[list[int], list[int]]:
    """For the first and the last indices that only count along an axis of the points, those axes.

    Updates that differ there never meet, and so lie in lines of their own. One index is left.
    """
    free = dict(enumerate(zip(shape_index(points), points, strict=True)))
    left, sides = list(zip(known, sizes, strict=True)), (list[int](), list[int]())
    for side, end in zip(sides, (0, -1), strict=True):
        while len(left) > 1 and left[end] in free.values():
            side.append(next(at for at, own in free.items() if own == left[end]))
            del free[side[-1]], left[end]
    return sides[0], sides[1][::-1]


def _joined(indices: Sequence[Tensor], known: Sequence[Size | None], sizes: Shape) -> Tensor:
    """One index for several axes. Each is checked by itself, unless it is the only one."""
    builder, points = indices[0].builder, indices[0].shape
    if list(known) == [None]:
        return indices[0]
    fixed = flatten(tuple(position or 0 for position in known), sizes)
    flat = Tensor(builder, builder.add(core.Index(IndexMap(points, (product(sizes),), (fixed,)))))
    for at in (at for at, position in enumerate(known) if position is None):
        flat += gathers.checked(indices[at], sizes[at]) * product(sizes[at + 1 :])
    return flat


def scatter_along_axis(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int,
    function: str | None = None,
    *,
    counts_back: bool = True,
) -> Tensor:
    """`scatter` where each index gives the position on one axis, and keeps its own on the rest."""
    require(x.rank == indices.rank, f"the indices have rank {indices.rank}, not {x.rank}")
    positions = [iota(x.builder, size, x.rank - 1 - at) for at, size in enumerate(indices.shape)]
    positions[x.axis(axis)] = indices
    return scatter(x, 0, positions, updates, function, counts_back=counts_back)


def bincount(x: Tensor, weights: Tensor | None = None, least: Size = 0) -> Tensor:
    """For each of 0, 1, ... max(x), its count as an i64, or the sum of its weights."""
    require(x.dtype in INTEGERS and x.rank == 1, "bincount takes a vector of integers")
    require(weights is None or weights.rank == 1, "the weights are not a vector")
    x.builder.require_at_most(0, least)
    wide = x.cast(DType.i64)
    length = (wide.then(core.Reduce("Max", (0,))) + 1).apply("Max", least)
    bins = columns.rows_of(length, typical=ar.maximum(least, x.shape[0])).total
    terms = wide.like(1) if weights is None else weights.resize(0, x.shape[0])
    return scatter(terms.like(0).broadcast((bins,)), 0, [x], terms, "Add", counts_back=False)
