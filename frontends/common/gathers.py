"""Translations that index several axes by data, through the one-axis `Gather`."""

from __future__ import annotations

from collections.abc import Sequence

from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, axes_in, iota
from saturant.graph.ops import core
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size


def checked(indices: Tensor, extent: Size) -> Tensor:
    """Indices counted from the front. Reading them from a range refuses those outside it."""
    return iota(indices.builder, extent).then(core.Gather(0), indices)


def gather(x: Tensor, axis: int, indices: Sequence[Tensor]) -> Tensor:
    """Index consecutive axes from `axis` by indices that broadcast, each checked by itself."""
    if len(indices) == 1:
        return x.then(core.Gather(axis), *indices)
    sizes = x.shape[axis : axis + len(indices)]
    return layout.gather_points(x, axis, list(map(checked, indices, sizes)))


def take_along_axis(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """For each index, the element there along `axis`. The other axes broadcast."""
    require(x.rank == indices.rank, f"the indices have rank {indices.rank}, not {x.rank}")
    positions = [iota(x.builder, size, x.rank - 1 - at) for at, size in enumerate(x.shape)]
    positions[axis] = checked(indices, x.shape[axis])
    return layout.gather_points(x, 0, positions)


def diagonal(x: Tensor, first: int, second: int) -> Tensor:
    """The elements whose positions on two axes of one size agree, along a new last axis."""
    square = layout.move_axes(x, [first, second], [-2, -1]).resize(x.rank - 1, x.shape[first])
    return layout.gather_points(square, x.rank - 2, [iota(x.builder, x.shape[first])] * 2)


def diagonal_band(x: Tensor, offset: int, first: int, second: int) -> tuple[int, int, Size]:
    """Where a diagonal starts on each of its two axes, and its length."""
    row, column = max(-offset, 0), max(offset, 0)
    return row, column, ar.maximum(ar.minimum(x.shape[first] - row, x.shape[second] - column), 0)


def offset_diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    """The `diagonal` of any two axes, so far right of the main one."""
    first, second = axes_in(x.rank, [first, second])
    row, column, length = diagonal_band(x, offset, first, second)
    for axis, start in ((first, row), (second, column)):
        x = layout.slice_axis(x, axis, start, start + length).resize(axis, length)
    return diagonal(x, first, second)
