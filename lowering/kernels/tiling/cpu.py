"""Cuts a kernel's parallel axes into blocks for a CPU."""

from __future__ import annotations

from collections.abc import Sequence

from saturant.graph.sizes.arithmetic import content
from saturant.graph.sizes.expr import Axis, Size, total
from saturant.graph.target import CACHED_ELEMENTS, FEWEST_STRIPS, MOST_STRIPS, ROWS_SHARE, Target
from saturant.lowering.ir import ACCESS_COST, Read, cost
from saturant.lowering.kernels import strides
from saturant.lowering.kernels.axes import Variables
from saturant.lowering.kernels.nest import Dot, LoopNest, Node
from saturant.lowering.kernels.tiling.common import (
    MOST_STREAMS,
    Grid,
    across_of,
    ceildiv,
    div,
    extent_of,
    fill,
    grid,
    map_limits,
    maximum,
    minimum,
    round_up,
    row_length,
    share,
)

#: The least work that repays handing a block to another thread, in additions.
_GRAIN = 1 << 17
#: The same for a contraction, in multiply-adds.
_CONTRACTION_GRAIN = 1 << 17
#: Blocks for each thread, so that one that starts late or runs slowly delays the rest little.
_BLOCKS_PER_THREAD = 8
#: The same for a contraction that reads its operands in place, and for one that prepares them.
_FREE_BLOCKS, _COSTLY_BLOCKS = 32, 2
#: The same for a map that hands values on through scratch.
_STAGED_ELEMENTS = 1 << 14
#: A block that transposes a result has rows enough to fill whole lines, and a map's are this long.
_TURNED_ROWS, _TURNED_RUN = 32, 1024
#: The most that a block of rows covers, since Ctrl-C is noticed only between blocks.
_MOST_ELEMENTS = 1 << 28
#: A tile of a contiguous axis is a multiple of this, and so of any vector.
_RUN = 64
#: The side of a transposition's tile.
_SQUARE = 64
#: The most running totals of a reduction across rows.
_TOTALS = 2048
#: What `cost="measured"` tries in place of `MOST_STRIPS`.
OTHER_STRIPS = (8, 96)
#: Blocks for each thread, where a block is a run of such rows.
_RUNS_PER_THREAD = 8
#: The fewest panels in a block that prepares an operand.
_FEWEST_PANELS = 4
#: The most panels in a register tile.
_MOST_PANELS = 4
#: With fewer panels than this, one such tile more or less unbalances two or four threads.
_NARROW = 64


def _clamp(size: Size, low: Size, high: Size) -> Size:
    """`size` within the limits; `low` prevails."""
    return low if low == high else maximum(minimum(size, high), low)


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
    return max(_GRAIN // (sum(map(cost, nest.steps)) + ACCESS_COST * len(nest.stores)), _RUN)


def _map_tiles(nest: LoopNest, threads: int) -> dict[Axis, Size]:
    axes = strides.loop_order(nest.rows, nest.reads, [nest.store.address])
    grain = _grain(nest)
    points = maximum(ceildiv(extent_of(axes), threads * _BLOCKS_PER_THREAD), grain)
    if nest.turned:
        points = _SQUARE * _TURNED_RUN
        return fill(axes, points, points, map_limits(nest, axes, _RUN, _TURNED_RUN))
    if len(nest.stores) > MOST_STREAMS:
        points = grain = _STAGED_ELEMENTS
    return fill(axes, points, grain, map_limits(nest, axes, _RUN, _SQUARE))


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
    return fill(axes, points, least, {across: (_RUN, _TOTALS)})


def _contraction_tiles(
    nest: LoopNest, target: Target, threads: int, most_strips: int
) -> tuple[dict[Axis, Size], Size]:
    """The tiles, and the `run` of the last."""
    batch, m, *parallel = nest.rows
    dots = nest.dots
    # A few rows take as long as a whole tile, since they wait for the right operand.
    matrix = round_up(m.extent, target.tile_rows) * total(
        extent_of(dot.n) * extent_of(dot.k) for dot in dots
    )
    left_in_place = all(_is_in_order(nest.steps[dot.args[0]], dot.k) for dot in dots)
    in_place = left_in_place and all(dot.packed for dot in dots)
    most = threads * (_FREE_BLOCKS if in_place else _COSTLY_BLOCKS) if threads > 1 else 1
    blocks = _clamp(div(batch.extent * matrix, _CONTRACTION_GRAIN), 1, most)
    parts = ceildiv(blocks, maximum(batch.extent, 1))
    tiles = {batch: _clamp(div(_CONTRACTION_GRAIN, maximum(matrix, 1)), 1, batch.extent)}
    if parallel:
        wanted = (minimum(parts, threads * _COSTLY_BLOCKS), parts)
        axes, tallest = (m, parallel[0]), most_strips * target.tile_rows
        tiles |= _matrix_tiles(axes, dots[0], wanted, tallest, left_in_place, target)
        if nest.sparing and not dots[0].packed:
            tiles[parallel[0]] = target.panel(dots[0].dtype)
        return tiles, 1
    row_bytes = total(extent_of(dot.n) * dot.dtype.bytes for dot in dots)
    fitting = div(target.caches[1] // ROWS_SHARE, maximum(row_bytes * target.tile_rows, 1))
    strips = ceildiv(m.extent, target.tile_rows)
    needed = ceildiv(strips, _clamp(fitting, min(FEWEST_STRIPS, most_strips), most_strips))
    tiles[m] = share(m.extent, maximum(needed, parts), target.tile_rows)
    if all(dot.packed for dot in dots):
        return tiles, 1
    # Rows are few enough to stay in cache, and a run of such tiles shares one copy of an operand.
    runs = ceildiv(threads * _RUNS_PER_THREAD, maximum(batch.extent, 1))
    return tiles, maximum(div(needed, runs), 1)


def low_tile(rows: Size, panels: Size, target: Target) -> tuple[int, int, Size]:
    """The height and panels of the register tile for very few rows, and 1 if it applies or else 0.

    Such a product waits for memory, which several streams read faster than one. A narrow matrix
    has so few such tiles that they must also share out evenly.
    """
    height = max(rows if isinstance(rows, int) else content(rows), 1)
    abreast = min(target.tile_rows // height, _MOST_PANELS)
    if abreast < 2 or not (height == 1 or isinstance(rows, int)):
        return height, 1, 0
    if isinstance(panels, int) and panels < _NARROW:
        idle = {x: -panels % (2 * x) + -panels % (4 * x) for x in range(abreast, 1, -1)}
        abreast = min(idle, key=idle.__getitem__)
    return height, abreast, div(height, maximum(rows, 1))


def _is_in_order(left: Node, k: Sequence[Axis]) -> bool:
    """Whether a left operand is in memory with runs of k contiguous, and so is not copied."""
    if not isinstance(left, Read) or left.args:
        return False
    return not k or not strides.is_scattered(left.address, k[-1])


def _matrix_tiles(
    axes: tuple[Axis, Axis],
    dot: Dot,
    parts: tuple[Size, Size],
    tallest: int,
    left_in_place: bool,
    target: Target,
) -> dict[Axis, Size]:
    """Tiles that cut one matrix into between `parts[0]` and `parts[1]` blocks, where they can.

    Tall blocks read each weight least often, so n is cut first. Blocks side by side each prepare
    the left operand, so where that takes work they are wide.
    """
    (m, n), panel = axes, target.panel(dot.dtype)
    panels = maximum(ceildiv(n.extent, panel), 1)
    tallest *= 1 if dot.packed else 2
    widest_cut = panels if left_in_place else ceildiv(panels, _FEWEST_PANELS)
    down = maximum(ceildiv(m.extent, tallest), ceildiv(parts[0], widest_cut))
    along = ceildiv(parts[1], down)
    if not dot.packed:
        room = target.caches[1] // 2 if left_in_place else target.caches[1] * 2
        fitting = div(room, maximum(extent_of(dot.k), 1) * panel * dot.dtype.bytes)
        along = maximum(along, ceildiv(panels, maximum(fitting, _FEWEST_PANELS)))
    _, abreast, applies = low_tile(m.extent, panels, target)
    group = applies * (abreast - 1) + 1
    width = share(n.extent, along * group, panel) * group
    return {m: share(m.extent, down, target.tile_rows), n: width}
