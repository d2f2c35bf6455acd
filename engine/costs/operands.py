"""How a product's blocks take in its operands: what they copy, and what each of them repeats."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from saturant.engine import loops
from saturant.graph.dtypes import DType
from saturant.graph.graph import Graph
from saturant.graph.ops import core
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import GPU_ROW_TILES, GPU_TILES, ProductCut
from saturant.graph.sizes.expr import Axis, evaluate, evaluate_shape
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.target import Target
from saturant.graph.types import Contraction, Encoding, TensorType

#: What is left of a GPU's speed in a product of codes, which it sums with no tiles.
FOLDED_EFFICIENCY = 1 / 1024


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

    @property
    def may_pack_chunks(self) -> bool:
        """Whether a CPU's kernel of its tiles takes the right operand from where it lies."""
        return len(self.k) == 1 and not self.is_packed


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


def operand_types(graph: Graph) -> list[TensorType]:
    """Each tensor's type. Weights that a product decodes from panels count as lying in panels."""
    nodes, decoded = graph.nodes, set[int]()
    types = [node.type for node in nodes]
    for at, node in enumerate(nodes):
        match node.op:
            case core.DecodedView() if (own := types[node.inputs[0]].encoding) and own.bits:
                decoded.add(at)
            case core.Elementwise() | core.Cast() if not decoded.isdisjoint(node.inputs):
                decoded.add(at)
            case core.Gather() if node.inputs[1] in decoded:
                decoded.add(at)
            case core.Contract(c) if (right := node.inputs[1]) in decoded:
                types[right] = replace(types[right], encoding=Encoding.rhs(c))
    return types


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
        height, width = (GPU_ROW_TILES if whole_rows else GPU_TILES)[0]
        return Blocks(_ceildiv(m, height), _ceildiv(n, width), _ceildiv(m, height))
    cut = ProductCut(batch, m, n * k, product.is_packed, False, target, threads)
    if whole_rows:
        height, run = evaluate_shape(cut.whole_rows((n + k) * product.dtype.bytes), {})
        return Blocks(down := _ceildiv(m, height), 1, _ceildiv(down, run))
    cut = cut._replace(by_chunks=product.may_pack_chunks)
    height, width = evaluate_shape(cut.rectangle(n, k, product.dtype), {})
    down = copies = _ceildiv(m, height)
    if cut.by_chunks:  # Its blocks are tallest where they load the left operand, as most do.
        tallest, _ = cut._replace(left_in_place=True).rectangle(n, k, product.dtype)
        copies = _ceildiv(m, evaluate(tallest, {}))
    return Blocks(down, _ceildiv(n, width), copies)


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
