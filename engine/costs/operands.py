"""How a product's blocks take in its operands: what they copy, and what each of them repeats.

These are estimates of `lowering/kernels/tiling/`, which settles the blocks after extraction.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from saturant.engine import loops
from saturant.graph.dtypes import DType
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.target import FEWEST_STRIPS, MOST_STRIPS, ROWS_SHARE, Target
from saturant.graph.types import Contraction, TensorType

#: Blocks for each thread, where a block prepares an operand, and the fewest panels in one.
_BLOCKS_PER_THREAD, _FEWEST_PANELS = 2, 4
#: The least multiply-adds of a block.
_GRAIN = 1 << 17
#: Runs of blocks for each thread. The blocks of a run share one copy of a right operand.
_RUNS_PER_THREAD = 8
#: The width of a GPU's tile, its height, and its height where a block holds whole rows.
_GPU_WIDTH, _GPU_HEIGHT, _GPU_ROWS = 64, 128, 32


class ProductLoops(NamedTuple):
    """The loop variables of one product in a kernel."""

    batch: frozenset[Axis]
    m: frozenset[Axis]
    n: frozenset[Axis]
    k: frozenset[Axis]
    dtype: DType
    is_packed: bool
    """Whether its right operand lies in memory as panels."""

    @property
    def has_tiles(self) -> bool:
        """A product with a vector has none, and takes each term where it lies."""
        return bool(self.n) and (bool(self.m) or self.is_packed)


@lru_cache(1 << 10)
def product_loops(
    at: IndexMap, contraction: Contraction, left: TensorType, right: TensorType, dtype: DType
) -> ProductLoops | None:
    """The loops of a product at an element, if a kernel can have them."""
    if (groups := loops.result_groups(at, contraction)) is None:
        return None
    batch, m, n = map(frozenset, groups)
    k = frozenset(loops.summed_axes(at, contraction, left.shape).values())
    return ProductLoops(batch, m, n, k, dtype, _is_in_panels(right))


def _is_in_panels(type: TensorType) -> bool:
    return type.encoding is not None and type.encoding.role == "rhs"


class Feed(NamedTuple):
    """A value's place on the way into a product."""

    product: ProductLoops
    is_right: bool
    is_operand: bool
    """Whether it is the operand, views aside, and not something that this is computed from."""

    def through(self, source: TensorType) -> Feed:
        """That of a view's source. Weights that are computed, and not loaded, are in no panels."""
        if self.is_right and self.product.is_packed and not _is_in_panels(source):
            return self._replace(product=self.product._replace(is_packed=False))
        return self


class Blocks(NamedTuple):
    """How each matrix of a product's result is cut."""

    down: int
    """Blocks one above another, which each read the right operand."""
    along: int
    """Blocks side by side, which each pack the left operand."""
    right_copies: int
    """How often the right operand is packed, if it has to be."""


def blocks_of(
    sizes: tuple[int, int, int, int],
    product: ProductLoops,
    whole_rows: bool,
    target: Target,
    threads: int,
) -> Blocks:
    """The blocks for these sizes of batch, m, n and k, where the left operand is packed."""
    batch, m, n, k = (max(size, 1) for size in sizes)
    if target.gpu:
        down = _ceildiv(m, _GPU_ROWS if whole_rows else _GPU_HEIGHT)
        return Blocks(down, _ceildiv(n, _GPU_WIDTH), down)
    strips, panel = _ceildiv(m, target.tile_rows), target.panel(product.dtype)
    most = threads * _BLOCKS_PER_THREAD if threads > 1 else 1
    work = batch * strips * target.tile_rows * n * k
    parts = _ceildiv(min(max(work // _GRAIN, 1), most), batch)
    if whole_rows:
        row_bytes = (n + k) * product.dtype.bytes
        fitting = target.caches[1] // ROWS_SHARE // (row_bytes * target.tile_rows)
        needed = _ceildiv(strips, min(max(fitting, FEWEST_STRIPS), MOST_STRIPS))
        down = min(max(needed, parts), strips)
        run = max(needed // _ceildiv(threads * _RUNS_PER_THREAD, batch), 1)
        return Blocks(down, 1, _ceildiv(down, run))
    panels = _ceildiv(n, panel)
    tallest = MOST_STRIPS * (1 if product.is_packed else 2)
    down = max(_ceildiv(strips, tallest), _ceildiv(parts, _ceildiv(panels, _FEWEST_PANELS)))
    along = _ceildiv(parts, down)
    if not product.is_packed:
        fitting = 2 * target.caches[1] // (k * panel * product.dtype.bytes)
        along = max(along, _ceildiv(panels, max(fitting, _FEWEST_PANELS)))
    down = min(down, strips)
    return Blocks(down, min(along, panels), down)


def busy_workers(batch: int, m: int, down: int, target: Target, threads: int) -> float:
    """How many workers blocks of whole rows keep busy, on average, until the last one ends."""
    height = _ceildiv(_ceildiv(m, target.tile_rows), down) * target.tile_rows
    whole, rest = divmod(m, max(height, 1))
    rounds, ahead = divmod(batch * whole, threads)
    longest = max((rounds + bool(ahead)) * height, batch * m / threads, rounds * height + rest)
    return batch * m / max(longest, 1)


def has_strides(at: IndexMap, axes: frozenset[Axis]) -> bool:
    """Whether each of these loops moves each index by a fixed step."""
    return all(ar.stride(index, axis) is not None for index in at.index for axis in axes)


def _ceildiv(a: int, b: int) -> int:
    return -(-a // b)
