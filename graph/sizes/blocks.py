"""The sizes of a product's blocks. Lowering cuts by these formulas, and the costs foresee that.

They are expressions in a kernel's sizes, and give numbers for numbers.
"""

from __future__ import annotations

import heapq
import itertools
from functools import lru_cache, partial
from typing import NamedTuple, cast

from saturant.graph.dtypes import DType
from saturant.graph.sizes.arithmetic import content
from saturant.graph.sizes.expr import CALLS, Size, SizeCall
from saturant.graph.target import FEWEST_STRIPS, MOST_STRIPS, Target

#: The rows and columns that a GPU's tile may have, the largest first.
GPU_TILES = ((128, 64), (64, 64), (32, 64), (16, 64), (16, 32))
#: The same where a block holds whole rows of its products, as attention does.
GPU_ROW_TILES = ((32, 64), (16, 64))

#: The least multiply-adds that repay handing a block to another thread.
PRODUCT_GRAIN = 1 << 17
#: With up to so many rows, a product may read its right operand where it lies, and pack none of it.
FEW_ROWS = 16
#: The most columns in a block of such a product with a large matrix.
FEW_ROWS_WIDTH = 2048
#: Blocks for each thread, where they read their operands in place and where they prepare them.
_FREE_BLOCKS, _COSTLY_BLOCKS = 32, 2
#: The same where a block is a run of tiles of whole rows.
_RUNS_PER_THREAD = 8
#: The part of the second cache that whole rows of products may fill.
_ROWS_SHARE = 4
#: The fewest panels in a block that prepares an operand.
_FEWEST_PANELS = 4
#: The most panels in a register tile.
_MOST_PANELS = 4
#: With fewer panels than this, one such tile more or less unbalances two or four threads.
_NARROW = 64
#: With fewer blocks than this for each thread, one more or less leaves a thread idle for long.
_UNEVEN = 8
#: What a block spends on its right operand, in rows: to read it in panels, and to pack it first.
_READING_ROWS, _PACKING_ROWS = 3, 12
#: What it spends to pack its left operand, in panels.
_PACKING_PANELS = 0.25
#: The share of the time that a finer cut must save.
_WORTH_CUTTING = 0.04
#: The most register tiles in the rows of a stream's block, and in all workers' blocks together.
_MOST_STREAM_STRIPS, _ALL_STREAM_STRIPS = 16, 64


def call(function: str, a: Size, b: Size) -> Size:
    """One of `CALLS` on sizes that are not negative. It is left whole, to become one argument."""
    if isinstance(a, int) and isinstance(b, int):
        return int(CALLS[function](a, b))
    return a if function == "div" and b == 1 else SizeCall(function, a, b, True).expr


div, minimum, maximum = (partial(call, function) for function in ("div", "min", "max"))


def ceildiv(a: Size, b: Size) -> Size:
    """`a / b` rounded up, as a single factor."""
    return 1 if a == b and isinstance(a, int) and a else div(a + b - 1, b)


def round_up(size: Size, unit: int) -> Size:
    """The least multiple of `unit` that is at least `size`."""
    return ceildiv(size, unit) * unit


def share(extent: Size, parts: Size, unit: int) -> Size:
    """The tile, a positive multiple of `unit`, that cuts `extent` into at most `parts`."""
    return maximum(ceildiv(extent, parts * unit), 1) * unit


def _clamp(size: Size, low: Size, high: Size) -> Size:
    """`size` within the limits; `low` prevails."""
    return low if low == high else maximum(minimum(size, high), low)


def fitting_strips(row_bytes: Size, target: Target, most: int = MOST_STRIPS) -> Size:
    """The most register tiles, one above another, in a CPU's block that holds whole rows."""
    fitting = div(target.caches[1] // _ROWS_SHARE, maximum(row_bytes * target.tile_rows, 1))
    return _clamp(fitting, min(FEWEST_STRIPS, most), most)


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


def is_large(elements: Size, dtype: DType, target: Target) -> bool:
    """Whether a matrix is known to be so large that a few rows wait for it, and not for sums."""
    return isinstance(elements, int) and elements * dtype.bytes > 2 * target.caches[0]


class ProductCut(NamedTuple):
    """Cuts the products of one kernel on a CPU, which share a batch of matrices of `m` rows."""

    batch: Size
    m: Size
    row_work: Size
    """The multiply-adds for one row."""
    is_packed: bool
    """Whether every right operand lies in panels."""
    left_in_place: bool
    """Whether every left operand is read where it lies."""
    target: Target
    threads: int
    most_strips: int = MOST_STRIPS
    decodes: bool = False
    """Whether its tiles decode the right operand, and so take one panel at a time."""
    by_chunks: bool = False
    """Whether its tiles pack the right operand a chunk at a time, so that any width will do."""

    @property
    def _work(self) -> Size:
        """That of a matrix. A few rows wait for the right operand, and so take a tile's time."""
        return round_up(self.m, self.target.tile_rows) * self.row_work

    @property
    def _parts(self) -> Size:
        """The blocks that are wanted of each matrix."""
        is_free = self.left_in_place and (self.is_packed or self.by_chunks)
        each = _FREE_BLOCKS if is_free else _COSTLY_BLOCKS
        most = self.threads * each if self.threads > 1 else 1
        blocks = _clamp(div(self.batch * self._work, PRODUCT_GRAIN), 1, most)
        return ceildiv(blocks, maximum(self.batch, 1))

    @property
    def matrices(self) -> Size:
        """How many of the batch are in one block."""
        return _clamp(div(PRODUCT_GRAIN, maximum(self._work, 1)), 1, self.batch)

    def whole_rows(self, row_bytes: Size) -> tuple[Size, Size]:
        """The height of a tile of whole rows, and how many such tiles make a block.

        Rows are few enough to stay in cache, and a block's tiles share one copy of an operand.
        """
        strips = ceildiv(self.m, self.target.tile_rows)
        needed = ceildiv(strips, fitting_strips(row_bytes, self.target, self.most_strips))
        # Each block reads all the weights, so low ones are free only while those stay in cache.
        is_far = isinstance(self.row_work, int) and 4 * self.row_work > self.target.caches[1]
        parts = (self._replace(left_in_place=False) if is_far else self)._parts
        height = share(self.m, maximum(needed, parts), self.target.tile_rows)
        if self.is_packed:
            return height, 1
        runs = ceildiv(self.threads * _RUNS_PER_THREAD, maximum(self.batch, 1))
        return height, maximum(div(needed, runs), 1)

    def rectangle(self, n: Size, k: Size, dtype: DType) -> tuple[Size, Size]:
        """The height and width of a block of a single product.

        Tall blocks read each weight least often, so n is cut first. Blocks side by side each
        prepare the left operand, so where that takes work they are wide.
        """
        target, parts, panel = self.target, self._parts, self.target.panel(dtype)
        panels = maximum(ceildiv(n, panel), 1)
        tallest = self.most_strips * target.tile_rows * (1 if self.is_packed else 2)
        widest_cut = panels if self.left_in_place else ceildiv(panels, _FEWEST_PANELS)
        fewest = minimum(parts, self.threads * _COSTLY_BLOCKS)
        down = maximum(ceildiv(self.m, tallest), ceildiv(fewest, widest_cut))
        along = ceildiv(parts, down)
        is_few: Size = 0
        if self.by_chunks and is_large(n * k, dtype, target):
            # Few rows read a run of each row of the matrix, and long runs stream fastest.
            is_few = minimum(div(FEW_ROWS, maximum(self.m, 1)), 1)
            needed = ceildiv(n, FEW_ROWS_WIDTH)
            wide = maximum(minimum(round_up(needed, self.threads), parts), needed)
            down = maximum(down * (1 - is_few), 1)
            along = maximum(along * (1 - is_few), wide * is_few)
        elif not (self.is_packed or self.by_chunks):
            room = target.caches[1] // 2 if self.left_in_place else target.caches[1] * 2
            fitting = div(room, maximum(k, 1) * panel * dtype.bytes)
            along = maximum(along, ceildiv(panels, maximum(fitting, _FEWEST_PANELS)))
        _, abreast, applies = low_tile(self.m, panels, target)
        group = 1 if self.decodes or self.by_chunks else applies * (abreast - 1) + 1
        height, width = (
            share(self.m, down, target.tile_rows),
            share(n, along * group, panel) * group,
        )
        is_fixed = all(isinstance(x, int) for x in (self.batch, self.m, n, height, width))
        if group == 1 and is_fixed and is_few == 0:
            return _evened(self, n, height, width, panel)
        return height, width


@lru_cache(1 << 10)
def _evened(cut: ProductCut, n: int, height: int, width: int, panel: int) -> tuple[int, int]:
    """A block's height and width, or slightly less where the threads then finish sooner."""
    batch, m = cast(int, cut.batch), cast(int, cut.m)

    def sides(extent: int, tile: int) -> list[int]:
        return [min(tile, extent - start) for start in range(0, extent, tile)]

    def time(tile: tuple[int, int]) -> float:
        ends = [0.0] * cut.threads
        for _, rows, columns in itertools.product(range(batch), *map(sides, (m, n), tile)):
            rows += _READING_ROWS if cut.is_packed else _PACKING_ROWS
            spent = rows * (columns / panel + _PACKING_PANELS * (not cut.left_in_place))
            heapq.heapreplace(ends, ends[0] + spent)
        return max(ends)

    down, along = -(-m // height), -(-n // width)
    if not cut.threads < batch * down * along < _UNEVEN * cut.threads:
        return height, width
    heights = (cast(int, share(m, down + more, cut.target.tile_rows)) for more in range(3))
    best = min(itertools.product(heights, range(width, 0, -panel)[:3]), key=time)
    return best if time(best) < (1 - _WORTH_CUTTING) * time((height, width)) else (height, width)


def stream_height(
    target: Target, rows: Size, matrices: Size, threads: int, strips: int = 0
) -> Size:
    """The rows in a CPU's block of a stream with products, for so many matrices or pieces of them.

    Each block packs its own tiles of the right operands, so blocks are few and tall, and as many
    for each thread. None has more register tiles than `strips`, if that is given.
    """
    most = min(max(_ALL_STREAM_STRIPS // threads, FEWEST_STRIPS), strips or _MOST_STREAM_STRIPS)
    needed, wanted = ceildiv(rows, most * target.tile_rows), ceildiv(threads, maximum(matrices, 1))
    return share(rows, maximum(ceildiv(needed, wanted), 1) * wanted, target.tile_rows)
