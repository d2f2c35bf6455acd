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
    """The stride or the dilation, where every axis has the same."""
    return strides[0] if len(set(strides)) == 1 else None


@helper()
def common_taps(weights: Tensor) -> int | None:
    """The size of f32 or f64 filters, where every axis has the same."""
    sizes = set(weights.shape[2:])
    taps = sizes.pop() if len(sizes) == 1 and weights.dtype in mixes.DTYPES else None
    return taps if isinstance(taps, int) else None


@helper(cached=True)
def pair_matrix(which: str, taps: int) -> str | None:
    """For tiles of two results of 2 to 7 taps, the matrix "filters", "there" or "back"."""
    is_known = which in mixes.PairMatrices._fields and 2 <= taps <= mixes.MAX_PAIR_TAPS
    return getattr(mixes.pair_matrices(taps), which) if is_known else None


def _tile_counts(result: Tensor, side: int, dilation: int) -> Shape:
    return tuple(ar.ceildiv(extent, side * dilation) * dilation for extent in result.shape[2:])


def _tiles(
    x: Tensor, result: Tensor, stride: int, dilation: int, side: int, taps: range
) -> IndexMap | None:
    """A tile's results lie a dilation apart. Either that or the stride is 1."""
    rank, reach = x.rank - 2, (side - 1) * stride + len(taps)
    if min(rank, stride, dilation, side, len(taps)) < 1 or reach**rank > mixes.MAX_POINTS:
        return None
    shape = (*[reach] * rank, x.shape[0], *_tile_counts(result, side, dilation), x.shape[1])
    index = shape_index(shape)
    spatial = []
    for axis in range(rank):
        tile = index[rank + 1 + axis]
        start = tile + ar.floordiv(tile, dilation) * dilation * (side - 1)
        position = start * stride + (taps.start + index[axis]) * dilation
        is_whole = ar.mod(result.shape[2 + axis], side * dilation) == 0
        spatial.append(position if is_whole else ar.minimum(position, x.shape[2 + axis] - 1))
    return IndexMap(shape, x.shape, (index[rank], index[-1], *spatial))


def _untiled(result: Tensor, side: int, dilation: int) -> IndexMap | None:
    if result.rank < 3 or min(side, dilation) < 1:
        return None
    batch, filter, *spatial = shape_index(result.shape)
    places = (ar.mod(ar.floordiv(at, dilation), side) for at in spatial)
    tiles = (ar.floordiv(at, side * dilation) * dilation + ar.mod(at, dilation) for at in spatial)
    counts = _tile_counts(result, side, dilation)
    source = (*[side] * len(spatial), result.shape[0], *counts, result.shape[1])
    return IndexMap(result.shape, source, (*places, batch, *tiles, filter))


@helper(cached=True)
def tile_map(x: Tensor, result: Tensor, stride: int, side: int) -> IndexMap | None:
    """x as [places..., batch, tiles..., channels]: what each tile of a result reads, with 3 taps.

    A place past the end of x repeats the last. A tile may read as many places as a Mix takes.
    """
    return _tiles(x, result, stride, 1, side, range(_TAPS))


@helper(cached=True)
def untile_map(result: Tensor, side: int) -> IndexMap | None:
    """A convolution's result, from [places..., batch, tiles..., filters]."""
    return _untiled(result, side, 1)


@helper(cached=True)
def pair_map(x: Tensor, result: Tensor, dilation: int, first: int, taps: int) -> IndexMap | None:
    """As `tile-map`, for so many taps from a first one, and two results a dilation apart."""
    return _tiles(x, result, 1, dilation, 2, range(first, first + taps)) if first >= 0 else None


@helper(cached=True)
def unpair_map(result: Tensor, dilation: int) -> IndexMap | None:
    """As `untile-map`, for the tiles of `pair-map`."""
    return _untiled(result, 2, dilation)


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
