"""Helpers for mixes, and for the convolutions that are computed with them tile by tile."""

from __future__ import annotations

from saturant.engine.language.helpers.registry import Axes, Tensor, helper
from saturant.graph.ops import mixes
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import Contraction

_TAPS = 3


@helper(cached=True)
def can_unroll(at: IndexMap, axes: Axes) -> bool:
    """Unrolling a kernel's loops makes each row of a Mix along these axes a known number."""
    return all(axis < len(at.index) for axis in axes) and mixes.can_unroll(at.index, axes)


@helper()
def has_three_taps(weights: Tensor, dilations: Axes) -> bool:
    """The filters are f32 or f64, with 3 adjacent taps along each axis."""
    is_adjacent = set(dilations) == {1}
    return is_adjacent and set(weights.shape[2:]) == {_TAPS} and weights.dtype in mixes.DTYPES


@helper()
def common_stride(strides: Axes) -> int | None:
    """The stride, where every axis has the same."""
    return strides[0] if len(set(strides)) == 1 else None


def _tile_counts(result: Tensor, side: int) -> Shape:
    return tuple(ar.ceildiv(extent, side) for extent in result.shape[2:])


@helper(cached=True)
def tile_map(x: Tensor, result: Tensor, stride: int, side: int) -> IndexMap | None:
    """x as [places..., batch, tiles..., channels]: what each tile of a result reads, with 3 taps.

    A place past the end of x repeats the last. A tile may read as many places as a Mix takes.
    """
    rank, reach = x.rank - 2, (side - 1) * stride + _TAPS
    if min(rank, stride, side) < 1 or reach**rank > mixes.MAX_POINTS:
        return None
    shape = (*[reach] * rank, x.shape[0], *_tile_counts(result, side), x.shape[1])
    index = shape_index(shape)
    spatial = []
    for axis in range(rank):
        position = index[rank + 1 + axis] * side * stride + index[axis]
        is_whole = ar.mod(result.shape[2 + axis], side) == 0
        spatial.append(position if is_whole else ar.minimum(position, x.shape[2 + axis] - 1))
    return IndexMap(shape, x.shape, (index[rank], index[-1], *spatial))


@helper(cached=True)
def untile_map(result: Tensor, side: int) -> IndexMap | None:
    """A convolution's result, from [places..., batch, tiles..., filters]."""
    if result.rank < 3 or side < 1:
        return None
    batch, filter, *spatial = shape_index(result.shape)
    places = (ar.mod(position, side) for position in spatial)
    tiles = (ar.floordiv(position, side) for position in spatial)
    source = (*[side] * len(spatial), result.shape[0], *_tile_counts(result, side), result.shape[1])
    return IndexMap(result.shape, source, (*places, batch, *tiles, filter))


@helper()
def tile_contraction(x: Tensor) -> Contraction:
    """The contraction of `tile-map`'s channels with those of filters, at each place in a tile."""
    places, tiles = "rstuvw"[: x.rank - 2], "hijlpq"[: x.rank - 2]
    return Contraction(f"{places}b{tiles}c", f"fc{places}", f"{places}b{tiles}f")


@helper()
def place_axes(x: Tensor) -> Axes:
    """The axes within each tile, in `tile-map`'s view of x."""
    return tuple(range(x.rank - 2))


@helper()
def spatial_axes(x: Tensor) -> Axes:
    """The axes after the first two."""
    return tuple(range(2, x.rank))
