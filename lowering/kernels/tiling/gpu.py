"""Cuts a kernel's parallel axes into blocks for a GPU.

A block is a fixed quantum of work, so a kernel has blocks in proportion to its cost, and a launch
can mix those of many kernels.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from saturant.graph.sizes.expr import Axis, Size, product
from saturant.graph.target import THREADS, WARP, Gpu
from saturant.lowering.kernels import strides
from saturant.lowering.kernels.axes import Variables
from saturant.lowering.kernels.nest import Fold, LoopNest
from saturant.lowering.kernels.tiling.cpu import (
    Grid,
    _div,
    _extent,
    _fill,
    _max,
    _min,
    _span,
    ceildiv,
)

#: The elements of a block: two vectors of four for each thread.
QUANTUM = 8 * THREADS
#: A tile of a contiguous axis is a multiple of the widest vector.
_RUN = 16
#: The rows and columns of a product's tile. The first that gives enough blocks is taken.
_TILES = ((128, 64), (64, 64), (32, 64), (16, 64), (16, 32))
#: The same where a block holds whole rows of its products, as attention does.
_ROW_TILES = ((32, 64), (16, 64))
#: The least side of a tile: the block's threads as a square.
SIDE = math.isqrt(THREADS)
_MOST_TILE_BYTES = 32 << 10

Example = Callable[[Size], int]


def tile(nest: LoopNest, gpu: Gpu, example: Example, variables: Variables) -> Grid:
    """Chooses the order of the parallel axes and the tile of each."""
    folds = [step for step in nest.steps if isinstance(step, Fold)]
    across = None
    if nest.dots:
        batch, m, *n = nest.rows
        height, width = _product_tile(nest, gpu, example)
        tiles: dict[Axis, Size] = {batch: 1, m: height, **dict.fromkeys(n, width)}
    elif folds or nest.columns:
        inner = [*nest.columns, *(axis for fold in folds for axis in fold.over)]
        if nest.rows:
            best = strides.fastest([*nest.rows, *inner], [*nest.reads, nest.store.address])
            across = best if best in nest.rows else None
        tiles = _row_tiles(nest, folds, across)
    else:
        tiles = _map_tiles(nest)
    spans = tuple(_span(axis, size, variables) for axis, size in tiles.items())
    counts = [span.block.extent for span in spans]
    return Grid(spans, product([*counts, *(_min(x.extent, 1) for x in nest.columns)]), across)


def _map_tiles(nest: LoopNest) -> dict[Axis, Size]:
    axes = strides.loop_order(nest.rows, nest.reads, [nest.store.address])
    if len(axes) == 1:
        return {axes[0]: QUANTUM}
    limits: dict[Axis, tuple[int, int | None]] = dict.fromkeys(axes[-1:], (_RUN, None))
    if axes and (other := strides.crosswise(axes, axes[-1], nest.reads)):
        limits = {axes[-1]: (_RUN, WARP), other: (_RUN, None)}
    return _fill(axes, QUANTUM, QUANTUM, limits)


def _row_tiles(nest: LoopNest, folds: list[Fold], across: Axis | None) -> dict[Axis, Size]:
    length: Size = 1
    for extent in dict.fromkeys([_extent(nest.columns), *(_extent(x.over) for x in folds)]):
        length = _max(length, extent)
    points = _div(QUANTUM, length)
    if across is None:
        return _fill(nest.rows, points, points, {})
    points = _max(points, WARP)
    return _fill(strides.move_last(nest.rows, across), points, points, {across: (WARP, None)})


def _product_tile(nest: LoopNest, gpu: Gpu, example: Example) -> tuple[int, int]:
    """The largest tile that leaves no multiprocessor idle at the example sizes."""
    batch, m, *n = nest.rows
    size = max(dot.dtype.bytes for dot in nest.dots)
    for height, width in _TILES if n else _ROW_TILES:
        across = ceildiv(n[0].extent, width) if n else 1
        blocks = example(batch.extent * ceildiv(m.extent, height) * across)
        is_used = 2 * example(m.extent) > height
        if blocks >= gpu.multiprocessors and is_used and height * width * size <= _MOST_TILE_BYTES:
            break
    return height, width


def sides(rows: Size, columns: Size) -> tuple[int, int]:
    """The height and width of the tile for a block's part of a product."""
    return _side(rows, _TILES[0][0]), _side(columns, _TILES[0][1])


def _side(extent: Size, most: int) -> int:
    while most > SIDE and isinstance(extent, int) and extent <= most // 2:
        most //= 2
    return most
