"""Cuts a kernel's parallel axes into blocks for a GPU.

A block is a fixed quantum of work, so a kernel has blocks in proportion to its cost, and a launch
can mix those of many kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from saturant.graph.sizes import strides
from saturant.graph.sizes.blocks import GPU_ROW_TILES, GPU_TILES, ceildiv, div, maximum
from saturant.graph.sizes.expr import Axis, Size
from saturant.graph.target import THREADS, WARP, Gpu
from saturant.lowering.kernels.axes import Variables
from saturant.lowering.kernels.nest import LoopNest
from saturant.lowering.kernels.tiling.common import (
    Grid,
    across_of,
    fill,
    grid,
    map_limits,
    row_length,
)

#: The elements of a block: two vectors of four for each thread.
QUANTUM = 8 * THREADS
#: A tile of a contiguous axis is a multiple of the widest vector.
_RUN = 16
#: The least side of a tile: the block's threads as a square.
SIDE = math.isqrt(THREADS)
_MOST_TILE_BYTES = 32 << 10

Example = Callable[[Size], int]


def tile(nest: LoopNest, gpu: Gpu, example: Example, variables: Variables, strips: int = 0) -> Grid:
    """Chooses the order of the parallel axes and the tile of each. `strips` is a `Kernel`'s."""
    if nest.dots:
        batch, m, *n = nest.rows
        height, width = _product_tile(nest, gpu, example)
        height = min(height, SIDE << strips.bit_length() - 1) if strips else height
        tiles: dict[Axis, Size] = {batch: 1, m: height, **dict.fromkeys(n, width)}
    else:
        tiles = _row_tiles(nest) if nest.folds or nest.columns else _map_tiles(nest)
    return grid(nest, tiles, variables)


def _map_tiles(nest: LoopNest) -> dict[Axis, Size]:
    axes = strides.loop_order(nest.rows, nest.reads, [nest.store.address])
    if len(axes) == 1:
        return {axes[0]: QUANTUM}
    return fill(axes, QUANTUM, QUANTUM, map_limits(nest, axes, _RUN, WARP))


def _row_tiles(nest: LoopNest) -> dict[Axis, Size]:
    across, points = across_of(nest), div(QUANTUM, row_length(nest))
    if across is None:
        return fill(nest.rows, points, points, {})
    points = maximum(points, WARP)
    return fill(strides.move_last(nest.rows, across), points, points, {across: (WARP, None)})


def _product_tile(nest: LoopNest, gpu: Gpu, example: Example) -> tuple[int, int]:
    """The largest tile that leaves no multiprocessor idle at the example sizes."""
    batch, m, *n = nest.rows
    size = max(dot.dtype.bytes for dot in nest.dots)
    for height, width in GPU_TILES if n else GPU_ROW_TILES:
        across = ceildiv(n[0].extent, width) if n else 1
        blocks = example(batch.extent * ceildiv(m.extent, height) * across)
        is_used = 2 * example(m.extent) > height
        if blocks >= gpu.multiprocessors and is_used and height * width * size <= _MOST_TILE_BYTES:
            break
    return height, width


def sides(rows: Size, columns: Size) -> tuple[int, int]:
    """The height and width of the tile for a block's part of a product."""
    return _side(rows, GPU_TILES[0][0]), _side(columns, GPU_TILES[0][1])


def _side(extent: Size, most: int) -> int:
    while most > SIDE and isinstance(extent, int) and extent <= most // 2:
        most //= 2
    return most
