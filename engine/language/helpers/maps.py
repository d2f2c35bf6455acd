"""Helpers that make, compose and examine index maps."""

from __future__ import annotations

import zlib

from saturant.engine.language.helpers.registry import Axes, Tensor, helper
from saturant.graph.errors import ModelError
from saturant.graph.ops import named
from saturant.graph.ops.base import Op, infer
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, axes_of, symbols_of
from saturant.graph.sizes.maps import IndexMap, shape_axes, shape_index
from saturant.graph.types import TensorType


def _fits(op: Op, x: Tensor) -> bool:
    try:
        infer(op, [TensorType(x.dtype, x.shape)])
    except ModelError:
        return False
    return True


@helper(cached=True)
def identity_map(x: Tensor) -> IndexMap:
    """The map that reads x as it is."""
    return IndexMap.identity(x.shape)


@helper(cached=True)
def reshape_map(x: Tensor, shape: Shape) -> IndexMap | None:
    """The map of a Reshape of x."""
    return IndexMap.reshape(x.shape, shape) if _fits(named.Reshape(shape), x) else None


@helper(cached=True)
def transpose_map(x: Tensor, order: Axes) -> IndexMap | None:
    """The map of a Transpose of x."""
    return IndexMap.transpose(x.shape, order) if _fits(named.Transpose(order), x) else None


@helper(cached=True)
def slice_map(x: Tensor, axis: int, start: Size, step: int, extent: Size) -> IndexMap | None:
    """The map of a Slice of x."""
    fits = _fits(named.Slice(axis, start, step, extent), x)
    return IndexMap.slice(x.shape, axis, start, step, extent) if fits else None


@helper(cached=True)
def broadcast_map(x: Tensor, shape: Shape) -> IndexMap | None:
    """The map of a Broadcast of x."""
    return IndexMap.broadcast(x.shape, shape) if _fits(named.Broadcast(shape), x) else None


@helper()
def size_map(size: Size, shape: Shape) -> IndexMap:
    """The map whose one index is a size at every point of a shape, for Index."""
    return IndexMap(shape, (size + 1,), (size,))


@helper()
def range_map(count: int, step: int) -> IndexMap | None:
    """The map whose one index is 0, step, 2 step and so on, so many times, for Index."""
    if count < 1 or step < 1:
        return None
    return IndexMap((count,), (count * step,), (shape_index((count,))[0] * step,))


@helper()
def axis_map(x: Tensor, axis: int) -> IndexMap | None:
    """The map whose one index is each element's position along an axis of x, for Index."""
    if not 0 <= axis < x.rank:
        return None
    return IndexMap(x.shape, (x.shape[axis],), (shape_index(x.shape)[axis],))


@helper()
def run_start(map: IndexMap, axis: int, x: Tensor) -> Size | None:
    """Where a map's one index starts, if it counts up along an axis and stays inside that of x."""
    if len(map.index) != 1 or not 0 <= axis < x.rank == len(map.domain):
        return None
    start = map.index[0] - shape_index(map.domain)[axis]
    fits = ar.at_most(0, start) and ar.at_most(start + map.domain[axis], x.shape[axis])
    return start if fits and not axes_of(start) else None


@helper()
def fixed_index(map: IndexMap) -> int | None:
    """The one index of a map, where it is the same known number at every point."""
    return map.index[0] if len(map.index) == 1 and isinstance(map.index[0], int) else None


@helper(cached=True)
def compose(outer: IndexMap, inner: IndexMap) -> IndexMap | None:
    """The one map for (View outer (View inner x))."""
    return outer.then(inner)


@helper(cached=True)
def inverse(map: IndexMap) -> IndexMap | None:
    """The inverse of a map that only rearranges."""
    return map.inverse()


@helper(cached=True)
def axis_after_view(axis: int, map: IndexMap) -> int | None:
    """Where an axis of a view's source is in the view, if it is whole there and alone."""
    if not 0 <= axis < len(map.index):
        return None
    others = axes_of(*map.index[:axis], *map.index[axis + 1 :])
    for position, own in enumerate(shape_axes(map.domain)):
        if (own.expr, own.extent) == (map.index[axis], map.source[axis]) and own not in others:
            return position
    return None


@helper(cached=True)
def part_map(map: IndexMap, axis: int, extent: Size) -> IndexMap | None:
    """The same view of a source that has another extent along such an axis."""
    if (own := axis_after_view(axis, map)) is None:
        return None
    shape = (*map.domain[:own], extent, *map.domain[own + 1 :])
    source = (*map.source[:axis], extent, *map.source[axis + 1 :])
    return IndexMap(shape, source, map.at(shape_index(shape)))


@helper()
def domain(map: IndexMap) -> Shape:
    """The shape of a view through the map."""
    return map.domain


@helper(cached=True)
def is_identity(map: IndexMap) -> bool:
    """The map changes nothing."""
    return map.is_identity


@helper(cached=True)
def is_corner(map: IndexMap) -> bool:
    """The map reads each element at its own index, though its source may be larger."""
    return map.is_corner


@helper(cached=True)
def is_reshape(map: IndexMap) -> bool:
    """The map reads every element once, in order."""
    return map.is_reshape


@helper(cached=True)
def is_strided(map: IndexMap) -> bool:
    """Each axis moves through memory by a fixed stride."""
    return map.is_strided


@helper(cached=True)
def is_broadcast(map: IndexMap) -> bool:
    """The map ignores an axis, and so reads elements repeatedly."""
    return map.is_broadcast


@helper()
def is_static(map: IndexMap) -> bool:
    """Nothing in the map is symbolic."""
    return not symbols_of(*map.domain, *map.index)


@helper(cached=True)
def row_map(map: IndexMap) -> IndexMap | None:
    """The map of one row, where every row of a view is the same and nothing in it is symbolic."""
    row = IndexMap(map.domain[-1:], map.source, map.index)
    repeats = len(map.domain) > 1 and map.axes <= set(shape_axes(row.domain))
    return row if repeats and 0 not in map.domain and is_static(row) else None


@helper(cached=True)
def fingerprint(map: IndexMap) -> int:
    """A negative number that seldom is the same for two maps."""
    return -1 - zlib.crc32(repr(map).encode())
