"""Helpers for work along the rows of a mask."""

from __future__ import annotations

from saturant.engine.language.helpers.registry import Axes, Tensor, helper
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, axes_of, symbols_of
from saturant.graph.sizes.maps import IndexMap, shape_index


@helper()
def only_axis(axis: int) -> Axes | None:
    """The list of one axis."""
    return (axis,) if axis >= 0 else None


@helper()
def all_axes(x: Tensor) -> Axes:
    """Every axis."""
    return tuple(range(x.rank))


@helper()
def repays_trimming(x: Tensor) -> Size:
    """1 at the sizes where the scores x have rows enough to repay a pass over the keys, else 0.

    A causal mask hides about half of rows * rows scores, however many keys a cache adds.
    """
    rows, keys = (1, *x.shape)[-2:]
    if symbols_of(keys) <= symbols_of(rows) or isinstance(rows, int):
        return 1
    return ar.minimum(ar.floordiv(rows * rows, 4 * keys + 1), 1)


@helper(cached=True)
def place_map(x: Tensor) -> IndexMap | None:
    """The map whose one index is each element's place along the last axis, for Index."""
    return IndexMap(x.shape, x.shape[-1:], shape_index(x.shape)[-1:]) if x.rank else None


@helper(cached=True)
def whole_rows_map(map: IndexMap) -> IndexMap | None:
    """The map between the folds along the last axis, of a view that keeps rows as they are."""
    if not map.domain or map.domain[-1:] != map.source[-1:]:
        return None
    place, outer = shape_index(map.domain)[-1], map.index[:-1]
    if map.index[-1] != place or axes_of(*outer) & axes_of(place):
        return None
    return IndexMap((*map.domain[:-1], 1), (*map.source[:-1], 1), (*outer, 0))
