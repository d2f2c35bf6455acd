"""Cuts a kernel's parallel axes into blocks.

Tiles are expressions in the kernel's sizes, so one routine suits small and large calls alike.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from saturant.graph.sizes.arithmetic import content
from saturant.graph.sizes.expr import Axis, Size, product, total
from saturant.graph.target import Target
from saturant.lowering.ir import ACCESS_COST, BlockSpan, Read, call, cost
from saturant.lowering.kernels import strides
from saturant.lowering.kernels.axes import Variables
from saturant.lowering.kernels.nest import Dot, Fold, LoopNest, Node

#: The least work that repays handing a block to another thread, in additions.
_GRAIN = 1 << 17
#: The same for a contraction, in multiply-adds.
_CONTRACTION_GRAIN = 1 << 17
#: Blocks for each thread, so that one that starts late or runs slowly delays the rest little.
_BLOCKS_PER_THREAD = 8
#: The same for a contraction that reads its operands in place, and for one that prepares them.
_FREE_BLOCKS, _COSTLY_BLOCKS = 32, 2
#: Elements that a block of several phases covers, so that later ones find them in cache.
_CACHED_ELEMENTS = 1 << 12
#: The most that a block of rows covers, since Ctrl-C is noticed only between blocks.
_MOST_ELEMENTS = 1 << 28
#: A tile of a contiguous axis is a multiple of this, and so of any vector.
_RUN = 64
#: The side of a transposition's tile.
_SQUARE = 64
#: The most running totals of a reduction across rows.
_TOTALS = 2048
#: The most and the fewest register tiles in a block's rows, where there are that many.
_MOST_STRIPS, _FEWEST_STRIPS = 24, 4
#: What `cost="measured"` tries in place of the most.
OTHER_STRIPS = (8, 96)
#: The part of the second cache that whole rows of products may fill.
_ROWS_SHARE = 4
#: Blocks for each thread, where a block is a run of such rows.
_RUNS_PER_THREAD = 8
#: The fewest panels in a block that prepares an operand.
_FEWEST_PANELS = 4
#: The most panels in a register tile.
_MOST_PANELS = 4
#: With fewer panels than this, one such tile more or less unbalances two or four threads.
_NARROW = 64


_div, _min, _max = (partial(call, function) for function in ("div", "min", "max"))


def ceildiv(a: Size, b: Size) -> Size:
    """`a / b` rounded up, as a single factor."""
    return 1 if a == b and isinstance(a, int) and a else _div(a + b - 1, b)


def round_up(size: Size, unit: int) -> Size:
    """The least multiple of `unit` that is at least `size`."""
    return ceildiv(size, unit) * unit


def _clamp(size: Size, low: Size, high: Size) -> Size:
    """`size` within the limits; `low` prevails."""
    return low if low == high else _max(_min(size, high), low)


def _share(extent: Size, parts: Size, unit: int) -> Size:
    """The tile, a positive multiple of `unit`, that cuts `extent` into at most `parts`."""
    return _max(ceildiv(extent, parts * unit), 1) * unit


def _extent(axes: Sequence[Axis]) -> Size:
    return product(axis.extent for axis in axes)


@dataclass(frozen=True)
class Grid:
    """The blocks of a kernel."""

    spans: tuple[BlockSpan, ...]
    blocks: Size
    across: Axis | None
    """The parallel axis along which a kernel with reductions is contiguous, if there is one."""


def tile(
    nest: LoopNest, target: Target, threads: int, variables: Variables, strips: int = 0
) -> Grid:
    """Chooses the order of the parallel axes and the tile of each. `strips` is a `Kernel`'s."""
    folds = [step for step in nest.steps if isinstance(step, Fold)]
    across = None
    run: Size = 1
    if nest.dots:
        tiles, run = _contraction_tiles(nest, target, threads, strips or _MOST_STRIPS)
    elif folds or nest.columns:
        inner = [*nest.columns, *(axis for fold in folds for axis in fold.over)]
        if nest.rows:
            best = strides.fastest([*nest.rows, *inner], [*nest.reads, nest.store.address])
            across = best if best in nest.rows else None
        tiles = _row_tiles(nest, folds, across, threads)
    else:
        tiles = _map_tiles(nest, threads)
    spans = tuple(_span(axis, size, variables) for axis, size in tiles.items())
    if run != 1 and spans[-1].block.extent != 1:
        spans = (*spans[:-1], replace(spans[-1], run=run))
    counts = [span.blocks for span in spans]
    return Grid(spans, product([*counts, *(_min(x.extent, 1) for x in nest.columns)]), across)


def _span(axis: Axis, size: Size, variables: Variables) -> BlockSpan:
    if isinstance(size, int) and isinstance(axis.extent, int):
        size = min(size, axis.extent)
    return BlockSpan(axis, variables.new(ceildiv(axis.extent, size)), size)


def _grain(nest: LoopNest) -> int:
    """The fewest elements that are worth a block."""
    return max(_GRAIN // (sum(map(cost, nest.steps)) + ACCESS_COST), _RUN)


def _fill(
    axes: Sequence[Axis], points: Size, least: Size, limits: dict[Axis, tuple[int, int | None]]
) -> dict[Axis, Size]:
    """Tiles of about `points` points, which is at least `least`, filled from the last axis.

    `limits` has, for some axes, a number that divides the tile and the greatest tile.
    """
    tiles: dict[Axis, Size] = {}
    inside: Size = 1
    for axis in reversed(axes):
        unit, most = limits.get(axis, (1, None))
        whole = axis.extent if most is None else _min(axis.extent, most)
        covered = inside * whole
        if isinstance(covered, int) and isinstance(least, int) and covered <= least:
            tiles[axis] = whole
        else:
            tiles[axis] = _share(_min(_div(points, inside), whole), 1, unit)
        inside = covered
    return {axis: tiles[axis] for axis in axes}


def _map_tiles(nest: LoopNest, threads: int) -> dict[Axis, Size]:
    axes = strides.loop_order(nest.rows, nest.reads, [nest.store.address])
    limits: dict[Axis, tuple[int, int | None]] = dict.fromkeys(axes[-1:], (_RUN, None))
    if axes and (other := strides.crosswise(axes, axes[-1], nest.reads)):
        limits = {axes[-1]: (_RUN, _SQUARE), other: (_RUN, None)}
    grain = _grain(nest)
    points = _max(ceildiv(_extent(axes), threads * _BLOCKS_PER_THREAD), grain)
    return _fill(axes, points, grain, limits)


def _row_tiles(
    nest: LoopNest, folds: list[Fold], across: Axis | None, threads: int
) -> dict[Axis, Size]:
    axes = strides.move_last(nest.rows, across)
    length: Size = 1
    for extent in dict.fromkeys([_extent(nest.columns), *(_extent(x.over) for x in folds)]):
        length = _max(length, extent)
    points = least = _div(max(_grain(nest), _CACHED_ELEMENTS), length)
    single, most = len(folds) == 1 and not nest.columns, _div(_MOST_ELEMENTS, length)
    if single:
        points = _max(points, _min(ceildiv(_extent(axes), threads * _BLOCKS_PER_THREAD), most))
    if across is None:
        return _fill(axes, points, least, {})
    if single:
        # Long runs stream from memory faster than many short ones.
        points = _max(points, _min(ceildiv(across.extent, threads), most))
    return _fill(axes, points, least, {across: (_RUN, _TOTALS)})


def _contraction_tiles(
    nest: LoopNest, target: Target, threads: int, most_strips: int
) -> tuple[dict[Axis, Size], Size]:
    """The tiles, and the `run` of the last."""
    batch, m, *parallel = nest.rows
    dots = nest.dots
    # A few rows take as long as a whole tile, since they wait for the right operand.
    matrix = round_up(m.extent, target.tile_rows) * total(
        _extent(dot.n) * _extent(dot.k) for dot in dots
    )
    left_in_place = all(_is_in_order(nest.steps[dot.args[0]], dot.k) for dot in dots)
    in_place = left_in_place and all(dot.packed for dot in dots)
    most = threads * (_FREE_BLOCKS if in_place else _COSTLY_BLOCKS) if threads > 1 else 1
    blocks = _clamp(_div(batch.extent * matrix, _CONTRACTION_GRAIN), 1, most)
    parts = ceildiv(blocks, _max(batch.extent, 1))
    tiles = {batch: _clamp(_div(_CONTRACTION_GRAIN, _max(matrix, 1)), 1, batch.extent)}
    if parallel:
        wanted = (_min(parts, threads * _COSTLY_BLOCKS), parts)
        axes, tallest = (m, parallel[0]), most_strips * target.tile_rows
        return tiles | _matrix_tiles(axes, dots[0], wanted, tallest, left_in_place, target), 1
    row_bytes = total(_extent(dot.n) * dot.dtype.bytes for dot in dots)
    fitting = _div(target.caches[1] // _ROWS_SHARE, _max(row_bytes * target.tile_rows, 1))
    strips = ceildiv(m.extent, target.tile_rows)
    needed = ceildiv(strips, _clamp(fitting, _FEWEST_STRIPS, most_strips))
    tiles[m] = _share(m.extent, _max(needed, parts), target.tile_rows)
    if all(dot.packed for dot in dots):
        return tiles, 1
    # Rows are few enough to stay in cache, and a run of such tiles shares one copy of an operand.
    runs = ceildiv(threads * _RUNS_PER_THREAD, _max(batch.extent, 1))
    return tiles, _max(_div(needed, runs), 1)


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
    return height, abreast, _div(height, _max(rows, 1))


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
    panels = _max(ceildiv(n.extent, panel), 1)
    tallest *= 1 if dot.packed else 2
    widest_cut = panels if left_in_place else ceildiv(panels, _FEWEST_PANELS)
    down = _max(ceildiv(m.extent, tallest), ceildiv(parts[0], widest_cut))
    along = ceildiv(parts[1], down)
    if not dot.packed:
        room = target.caches[1] // 2 if left_in_place else target.caches[1] * 2
        fitting = _div(room, _max(_extent(dot.k), 1) * panel * dot.dtype.bytes)
        along = _max(along, ceildiv(panels, _max(fitting, _FEWEST_PANELS)))
    _, abreast, applies = low_tile(m.extent, panels, target)
    group = applies * (abreast - 1) + 1
    width = _share(n.extent, along * group, panel) * group
    return {m: _share(m.extent, down, target.tile_rows), n: width}
