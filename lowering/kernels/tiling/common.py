"""What the tilings of all targets share.

Tiles are expressions in the kernel's sizes, so one routine suits small and large calls alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from saturant.graph.records import dataclass
from saturant.graph.sizes import strides
from saturant.graph.sizes.blocks import ceildiv, div, maximum, minimum, share
from saturant.graph.sizes.expr import Axis, Size, product
from saturant.lowering.ir import BlockSpan
from saturant.lowering.kernels.axes import Variables
from saturant.lowering.kernels.nest import LoopNest

Limits = dict[Axis, tuple[int, int | None]]
"""For some axes, a number that divides the tile, and the greatest tile."""

#: The most tensors that one loop stores. More would evict each other's lines from the first cache.
MOST_STREAMS = 8


def extent_of(axes: Sequence[Axis]) -> Size:
    return product(axis.extent for axis in axes)


@dataclass(frozen=True)
class Grid:
    """The blocks of a kernel."""

    spans: tuple[BlockSpan, ...]
    blocks: Size
    across: Axis | None
    """The parallel axis along which a kernel with reductions is contiguous, if there is one."""


def grid(nest: LoopNest, tiles: dict[Axis, Size], variables: Variables, run: Size = 1) -> Grid:
    """The blocks that have these tiles. `run` is that of the last axis."""
    spans = tuple(_span(axis, size, variables) for axis, size in tiles.items())
    if run != 1 and spans[-1].block.extent != 1:
        spans = (*spans[:-1], replace(spans[-1], run=run))
    counts = [*(span.blocks for span in spans), *(minimum(x.extent, 1) for x in nest.required)]
    return Grid(spans, product(counts), across_of(nest))


def _span(axis: Axis, size: Size, variables: Variables) -> BlockSpan:
    if isinstance(size, int) and isinstance(axis.extent, int):
        size = min(size, axis.extent)
    return BlockSpan(axis, variables.new(ceildiv(axis.extent, size)), size)


def across_of(nest: LoopNest) -> Axis | None:
    """The `across` of a nest's grid."""
    if nest.dots or not (nest.rows and (nest.folds or nest.columns)):
        return None
    inner = [*nest.columns, *(axis for fold in nest.folds for axis in fold.over)]
    best = strides.fastest([*nest.rows, *inner], [*nest.reads, nest.store.address])
    return best if best in nest.rows else None


def row_length(nest: LoopNest) -> Size:
    """The most points that any loop has within one row."""
    length: Size = 1
    for extent in dict.fromkeys(map(extent_of, (nest.columns, *(x.over for x in nest.folds)))):
        length = maximum(length, extent)
    return length


def map_limits(nest: LoopNest, axes: Sequence[Axis], run: int, side: int) -> Limits:
    """A map's tiles are whole runs, and no more than `side` wide where it transposes."""
    turned = (store.address for store in nest.turned)
    if axes and (other := strides.crosswise(axes, axes[-1], [*nest.reads, *turned])):
        return {axes[-1]: (run, side), other: (run, None)}
    return dict.fromkeys(axes[-1:], (run, None))


def fill(axes: Sequence[Axis], points: Size, least: Size, limits: Limits) -> dict[Axis, Size]:
    """Tiles of about `points` points, which is at least `least`, filled from the last axis."""
    tiles: dict[Axis, Size] = {}
    inside: Size = 1
    for axis in reversed(axes):
        unit, most = limits.get(axis, (1, None))
        whole = axis.extent if most is None else minimum(axis.extent, most)
        covered = inside * whole
        if isinstance(covered, int) and isinstance(least, int) and covered <= least:
            tiles[axis] = whole
        else:
            tiles[axis] = share(minimum(div(points, inside), whole), 1, unit)
        inside = covered
    return {axis: tiles[axis] for axis in axes}
