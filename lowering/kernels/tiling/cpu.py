"""Cuts a kernel's parallel axes into blocks for a CPU."""

from __future__ import annotations

from collections.abc import Sequence

from saturant.graph.sizes import strides
from saturant.graph.sizes.blocks import ProductCut, ceildiv, div, maximum, minimum
from saturant.graph.sizes.expr import Axis, Size, total
from saturant.graph.target import CACHED_ELEMENTS, MOST_STRIPS, RUN, Target
from saturant.lowering.ir import ACCESS_COST, Read, cost
from saturant.lowering.kernels.axes import Variables
from saturant.lowering.kernels.lookahead import lying_matrices
from saturant.lowering.kernels.nest import LoopNest, Node
from saturant.lowering.kernels.tiling.common import (
    MOST_STREAMS,
    Grid,
    across_of,
    extent_of,
    fill,
    grid,
    map_limits,
    row_length,
)

#: The least work that repays handing a block to another thread, in additions.
_GRAIN = 1 << 17
#: Blocks for each thread, so that one that starts late or runs slowly delays the rest little.
_BLOCKS_PER_THREAD = 8
#: The elements in a block of a map that hands values on through scratch.
_STAGED_ELEMENTS = 1 << 14
#: A block that transposes a result has rows enough to fill whole lines, and a map's are this long.
_TURNED_ROWS, _TURNED_RUN = 32, 1024
#: The most that a block of rows covers, since Ctrl-C is noticed only between blocks.
_MOST_ELEMENTS = 1 << 28
#: The side of a transposition's tile.
_SQUARE = 64
#: The most running totals of a reduction across rows.
_TOTALS = 2048
#: What `cost="measured"` tries in place of `MOST_STRIPS`.
OTHER_STRIPS = (8, 96)


def tile(
    nest: LoopNest, target: Target, threads: int, variables: Variables, strips: int = 0
) -> Grid:
    """Chooses the order of the parallel axes and the tile of each. `strips` is a `Kernel`'s."""
    if nest.dots:
        tiles, run = _contraction_tiles(nest, target, threads, strips or MOST_STRIPS)
        return grid(nest, tiles, variables, run)
    tiles = (_row_tiles if nest.folds or nest.columns else _map_tiles)(nest, threads)
    return grid(nest, tiles, variables)


def _grain(nest: LoopNest) -> int:
    """The fewest elements that are worth a block."""
    return max(_GRAIN // (sum(map(cost, nest.steps)) + ACCESS_COST * len(nest.stores)), RUN)


def _map_tiles(nest: LoopNest, threads: int) -> dict[Axis, Size]:
    axes = strides.loop_order(nest.rows, nest.reads, [nest.store.address])
    grain = _grain(nest)
    points = maximum(ceildiv(extent_of(axes), threads * _BLOCKS_PER_THREAD), grain)
    if nest.turned:
        points = _SQUARE * _TURNED_RUN
        return fill(axes, points, points, map_limits(nest, axes, RUN, _TURNED_RUN))
    if len(nest.stores) > MOST_STREAMS:
        points = grain = _STAGED_ELEMENTS
    return fill(axes, points, grain, map_limits(nest, axes, RUN, _SQUARE))


def _row_tiles(nest: LoopNest, threads: int) -> dict[Axis, Size]:
    across, length = across_of(nest), row_length(nest)
    axes = strides.move_last(nest.rows, across)
    points = least = div(max(_grain(nest), CACHED_ELEMENTS), length)
    single, most = len(nest.folds) == 1 and not nest.columns, div(_MOST_ELEMENTS, length)
    # Several results across the rows stream as their own kernels would: no pass fits a cache.
    single |= across is not None and len(nest.stores) > 1 and not nest.columns
    if single:
        even = ceildiv(extent_of(axes), threads * _BLOCKS_PER_THREAD)
        points = maximum(points, minimum(even, most))
    if across is None:
        return fill(axes, points, least, dict.fromkeys(nest.turned.values(), (_TURNED_ROWS, None)))
    if single:
        # Long runs stream from memory faster than many short ones.
        points = maximum(points, minimum(ceildiv(across.extent, threads), most))
    return fill(axes, points, least, {across: (RUN, _TOTALS)})


def _contraction_tiles(
    nest: LoopNest, target: Target, threads: int, most_strips: int
) -> tuple[dict[Axis, Size], Size]:
    """The tiles, and the `run` of the last."""
    batch, m, *parallel = nest.rows
    dots = nest.dots
    cut = ProductCut(
        batch.extent,
        m.extent,
        total(extent_of((*dot.n, *dot.blocks, *dot.k)) for dot in dots),
        all(dot.packed for dot in dots),
        all(_is_in_order(nest.steps[dot.args[0]], dot.k) for dot in dots),
        target,
        threads,
        most_strips,
        any(dot.decodes for dot in dots),
        bool(lying_matrices(nest, dots[0])),
    )
    if not parallel:
        height, run = cut.whole_rows(total(extent_of(dot.n) * dot.dtype.bytes for dot in dots))
        return {batch: cut.matrices, m: height}, run
    n, dot = parallel[0], dots[0]
    height, width = cut.rectangle(n.extent, extent_of(dot.k), dot.dtype)
    if nest.sparing and not (dot.packed or cut.by_chunks):
        width = target.panel(dot.dtype)
    return {batch: cut.matrices, m: height, n: width}, 1


def _is_in_order(left: Node, k: Sequence[Axis]) -> bool:
    """Whether a left operand is in memory with runs of k contiguous, and so is not copied."""
    if not isinstance(left, Read) or left.args:
        return False
    return not k or not strides.is_scattered(left.address, k[-1])
