"""The work of a node in the kernel e-graph: a value costs the iterations that compute it."""

from __future__ import annotations

import math
from functools import cache, lru_cache, partial
from typing import Any

from saturant.engine import loops, segments
from saturant.engine.costs import scratch
from saturant.engine.costs.accesses import (
    GATHERED,
    address,
    is_contiguous,
    last_of,
    lone_updates,
    read_cost,
    run_of,
)
from saturant.engine.costs.candidate import Candidate, Operand, name_of
from saturant.engine.costs.growth import Growth
from saturant.engine.costs.nests import JAGGED, KernelLoops
from saturant.engine.costs.operands import (
    FOLDED_EFFICIENCY,
    Blocks,
    Feed,
    ProductLoops,
    blocks_of,
    busy_workers,
    has_strides,
    product_loops,
)
from saturant.engine.costs.streams import LongAxis, Role, along_axis, hoarding, stream_blocks
from saturant.graph.dtypes import DType
from saturant.graph.ops import core, jagged, lines
from saturant.graph.ops.base import Op, Symbols
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.ops.narrow import CODES, TABLE_ENTRIES, widening
from saturant.graph.plan import Frame
from saturant.graph.sizes import expr
from saturant.graph.sizes.blocks import FEW_ROWS, PRODUCT_GRAIN, is_large
from saturant.graph.sizes.expr import Size
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.target import RUN, Target
from saturant.graph.types import Encoding, TensorType

#: An epilogue shares its cycles with the products around it.
_OUTSIDE_EPILOGUE = 0.8
#: The wait for each weight that is packed from beyond the core, as scattered elements. A panel's
#: rows are short, and so are no stream to the processor.
_FAR_PACKING = 0.6
#: A matrix with a shorter side, as attention's keys and values have, gains nothing by being read
#: where it lies: starting and finishing its sums takes as long as packing would.
_WIDE_SIDE = 256
#: Single elements cost so many times as much in a tensor that is far too large for the core's
#: caches, where each is a miss.
_FAR_ELEMENTS = 2
#: A function of so many additions is a call of the C library for each element. The call itself
#: takes so many cycles.
_LIBRARY_FLOPS, _CALL_OVERHEAD = 300, 16
#: The cycles that it takes to finish one row of a reduction, as scattered elements.
_ROW_OVERHEAD = 10
#: The same for a loop over one row of a column, whose end is seldom predicted.
_SWEEP_OVERHEAD = 30
#: The same to place one row of a step that needs no loop of its own.
_STEP_OVERHEAD = 3
_IN_ROWS = (*segments.COLUMNS, *segments.FOLDS)
_SWEEPS = (jagged.Fit, *segments.SWEEPS)


@lru_cache(1 << 10)
def _lies_ready(at: IndexMap, type: TensorType, feed: Feed) -> bool:
    """Whether a product's tiles read an operand where it is in memory, and make no copy."""
    product = feed.product
    if not feed.is_operand or feed.is_right:
        return feed.is_operand and product.is_packed
    runs = (is_contiguous(address(at, type.encoding), axis) for axis in product.k)
    return has_strides(at, product.k) and (at.axes.isdisjoint(product.k) or any(runs))


@lru_cache(1 << 10)
def _packing_cost(at: IndexMap, encoding: Encoding | None, feed: Feed) -> float:
    """What an element costs to load on its way into a panel, where 1 is moving it alone."""
    _, m, n, k = feed.product[:4]
    along, others = (n, k) if feed.is_right else (k, m)
    position = address(at, encoding)
    if not feed.is_right and run_of(position, m) != m:
        others = frozenset()  # The rows are one loop, which has no stride then.
    return read_cost(position, last_of(along), others) if along else 0.0


def _is_shuffled(at: IndexMap, type: TensorType) -> bool:
    """Whether it is a lookup among so few elements that a product holds them in a register."""
    is_short = type.rank == 1 and type.elements in range(TABLE_ENTRIES + 1)
    return is_short and type.dtype in (CODES.right, DType.f32) and loops.is_gathered(at)


def _is_library_call(op: Op) -> bool:
    return isinstance(op, core.Elementwise) and FUNCTIONS[op.function].flops >= _LIBRARY_FLOPS


def _flops(op: Op, result: TensorType, *operands: TensorType) -> Size:
    """A concatenation that a kernel computes compares each element's place, and chooses."""
    return 2 * result.elements if isinstance(op, core.Concat) else op.flops(result, *operands)


class KernelWork:
    """Makes the candidates for one target at one set of sizes.

    `weight_bytes` are the whole program's, which pass through the caches in each call.
    """

    def __init__(
        self, target: Target, sizes: Symbols, threads: int, growth: Growth | None, weight_bytes: int
    ) -> None:
        larger = growth and KernelWork(target, growth.sizes, threads, None, weight_bytes)
        self.larger = (growth, larger) if growth and larger else None
        """The same at the sizes by which growth is judged."""
        self._target, self._threads, self._weight_bytes = target, threads, weight_bytes
        value = Valuation(sizes)
        self._size = cache(lambda size: max(value(size), 0))
        self._count = cache(lambda axes: math.prod(self._size(axis.extent) for axis in axes))
        self._operand = cache(lambda type: Operand.of(type, value))
        self._flops = cache(lambda op, *types: self._size(_flops(op, *types)))
        self._name = cache(lambda op, *types: name_of(op, list(types)))

    def launch(
        self, nest: KernelLoops, type: TensorType, offsets: TensorType | None = None
    ) -> Candidate:
        node = self._store(nest, nest.store, type, self._count(nest.axes), is_sole=True)
        rows = self._operand(offsets).elements if offsets else 0
        return node.but(launches=1, scattered=node.scattered + rows * _SWEEP_OVERHEAD)

    def start(self, nest: KernelLoops, like: TensorType) -> Candidate:
        """The launch of a kernel with several results, each of which is a `store`."""
        return self._node(nest, "store", "Start", (like,), launches=1)

    def store(self, nest: KernelLoops, at: IndexMap, type: TensorType) -> Candidate:
        return self._store(nest, at, type, self._count(at.axes), is_sole=False)

    def _store(
        self, nest: KernelLoops, at: IndexMap, type: TensorType, count: int, is_sole: bool
    ) -> Candidate:
        written, cost = count * type.dtype.bytes, nest.store_cost(at, type.encoding, is_sole)
        work = {"bytes_written": written, "scattered": self._scattered(nest, type, count, cost)}
        return self._node(nest, "store", "Store", (type,), **work)

    def load(
        self,
        nest: KernelLoops,
        at: IndexMap,
        type: TensorType,
        feed: Feed | None = None,
        is_weight: bool = False,
    ) -> Candidate:
        count = self._times(nest, at, feed)
        distinct = min(count, self._count(at.axes), self._operand(type).elements)
        read = round(distinct * type.element_bytes)
        distance = self._weight_bytes * is_weight
        make = partial(
            self._node, nest, "load", "Load", (type,), bytes_read=read, reuse_distance=distance
        )
        is_decoded = bool(type.encoding and type.encoding.bits) and not loops.is_gathered(at)
        if is_decoded and not (feed and feed.product.has_tiles):
            return make()
        if feed is None or not feed.product.has_tiles:
            return make(
                scattered=self._scattered(nest, type, count, nest.load_cost(at, type.encoding))
            )
        make = partial(make, bytes_reread=self._reread(nest, at, read, feed))
        is_fetched_ahead = is_weight and feed.is_right and read and not self._target.gpu
        flops = 2 * math.prod(map(self._count, feed.product[:4]))
        cover = flops / read if is_fetched_ahead else 0.0
        if is_decoded or _lies_ready(at, type, feed):
            return make(cover=cover)
        is_in_registers = feed.is_right and feed.product.is_packed and not self._target.gpu
        if is_in_registers and _is_shuffled(at, type):
            return make()
        if self._target.gpu:  # It stages a tile along whichever axis is contiguous.
            return make(scattered=count * nest.is_scattered(at, type.encoding))
        # Later copies find the operand in cache, where shuffles take no longer than the copy.
        cost = _packing_cost(at, type.encoding, feed)
        scattered = cost * (count if cost == GATHERED else distinct)
        if cost != GATHERED and self._by_chunks(nest, feed):
            make = partial(make, cover=cover)
            scattered *= not self._has_few_rows(feed.product)
        elif feed.is_right and distance > self._target.caches[1]:
            scattered += count * _FAR_PACKING
        return self._packed(make(scattered=round(scattered)), nest, at, feed)

    def _by_chunks(self, nest: KernelLoops, feed: Feed) -> bool:
        """Whether tiles take an operand from where it lies, and prefetch it as they go."""
        is_lone = nest.frame == Frame.Tiles and not self._target.gpu
        is_wide = min(map(self._count, (feed.product.n, feed.product.k))) >= _WIDE_SIDE
        return is_lone and is_wide and feed.is_right and feed.product.may_pack_chunks

    def _has_few_rows(self, product: ProductLoops) -> bool:
        """Whether such tiles give way to a pass through the operand that waits only for memory."""
        elements = expr.product(axis.extent for axis in product.n | product.k)
        is_few = self._count(product.m) <= FEW_ROWS
        return is_few and is_large(elements, product.dtype, self._target)

    def _scattered(self, nest: KernelLoops, type: TensorType, count: int, cost: float) -> int:
        """So many accesses to a tensor, at a cost for each in cache."""
        may_miss = cost >= GATHERED and nest.frame not in JAGGED and not self._target.gpu
        is_far = may_miss and self._operand(type).bytes > 2 * self._target.caches[1]
        return round(count * cost * (_FAR_ELEMENTS if is_far else 1))

    def _blocks(self, nest: KernelLoops, product: ProductLoops) -> Blocks:
        batch, m, n, k = map(self._count, product[:4])
        if nest.frame == Frame.Tiles:  # Its blocks are summed, and are no matrices of their own.
            summed = self._count(product.batch.difference(nest.axes))
            batch, k = batch // max(summed, 1), k * summed
        if nest.form and not self._target.gpu:
            down = stream_blocks(nest.form, batch, m, self._target, self._threads)
            return Blocks(down, 1, down)
        whole_rows = nest.frame == Frame.Rows
        return blocks_of((batch, m, n, k), product, whole_rows, self._target, self._threads)

    def _times(self, nest: KernelLoops, at: IndexMap, feed: Feed | None) -> int:
        """How often a kernel gets an element, at all its places."""
        if feed is None:
            return self._count(nest.around(at.axes))
        if not feed.product.has_tiles:
            batch, m, n, k = feed.product[:4]
            return self._count(at.axes.union(batch, m, n) if at.axes & k else at.axes)
        blocks = self._blocks(nest, feed.product)
        repeats = blocks.right_copies if feed.is_right else blocks.along
        return self._count(at.axes | feed.product.batch) * repeats

    def _packed(self, node: Candidate, nest: KernelLoops, at: IndexMap, feed: Feed) -> Candidate:
        """The node with its copy into panels. A GPU stages its tiles wherever they come from."""
        if not (feed.is_operand and feed.product.has_tiles) or self._target.gpu:
            return node
        is_low = self._count(feed.product.m) <= self._target.tile_rows and not nest.form
        if feed.is_right and feed.product.is_packed and is_low:  # It is decoded in registers.
            return node
        by_chunks, dtype = self._by_chunks(nest, feed), feed.product.dtype
        if by_chunks and self._has_few_rows(feed.product):
            return node
        total = self._times(nest, at, feed) * node.dtype.itemsize
        node = node.but(bytes_packed=total)
        down, along, _ = self._blocks(nest, feed.product)
        matrix = total // max(self._count(feed.product.batch) * down * along, 1)
        if by_chunks:
            matrix = min(
                matrix, self._target.chunk(dtype) * self._target.panel(dtype) * dtype.bytes
            )
        is_counted = nest.frame == Frame.Rows and (node.kind == "load" or not feed.is_right)
        return node if is_counted else scratch.Held(matrix, total).charged(node, self._target)

    def _reread(self, nest: KernelLoops, at: IndexMap, read: int, feed: Feed) -> int:
        blocks = self._blocks(nest, feed.product)
        if self._target.gpu:
            return read * ((blocks.down if feed.is_right else blocks.along) - 1)
        matrices = max(self._count(at.axes & feed.product.batch), 1)
        stays = read // matrices <= self._target.caches[1] // 2
        return 0 if stays or not feed.is_right else read * (blocks.down - 1)

    def flops(
        self,
        nest: KernelLoops,
        at: IndexMap,
        op: Op,
        type: TensorType,
        operands: tuple[TensorType, ...],
        feed: Feed | None = None,
    ) -> int:
        """The arithmetic of an operation, as often as the loops compute it."""
        if not (whole := self._flops(op, type, *operands)):
            return 0
        return whole * self._times(nest, at, feed) // max(self._operand(type).elements, 1)

    def compute(
        self,
        nest: KernelLoops,
        at: IndexMap,
        op: Op,
        type: TensorType,
        operands: tuple[TensorType, ...],
        feed: Feed | None = None,
    ) -> Candidate:
        scattered, efficiency = 0, 1.0
        parts: float = self._parts(nest)
        if isinstance(op, core.Contract) and nest.frame == Frame.Rows:
            parts = self._row_parts(nest, at, op, type, operands) or parts
        if isinstance(op, core.Contract):
            efficiency = self._tile_fill(at, op, type, operands)
        elif nest.across:
            is_scalar = nest.across not in at.axes
            fill = self._fill(1 if is_scalar else self._size(nest.across.extent), type)
            efficiency = _OUTSIDE_EPILOGUE * fill
        elif isinstance(op, core.Reduce) and nest.frame != Frame.Tiles:
            scattered = self._count(nest.around(at.axes)) * _ROW_OVERHEAD
        elif isinstance(op, jagged.Scan | jagged.Offsets):
            scattered = max(self._operand(type).elements, 1)
        elif isinstance(op, lines.Scatter):
            scattered = lone_updates(op, self._operand(operands[-1]))
        elif isinstance(op, _IN_ROWS):
            overhead = _SWEEP_OVERHEAD if isinstance(op, _SWEEPS) else _STEP_OVERHEAD
            scattered = self._operand(operands[0]).elements * overhead
        elif feed and nest.frame == Frame.Tiles:
            efficiency = _OUTSIDE_EPILOGUE
        elif nest.frame not in (*JAGGED, Frame.Tiles):
            inner = nest.innermost if nest.frame == Frame.Flat else set(nest.axes) - nest.row_set
            is_scalar = bool(inner) and at.axes <= set(nest.axes) - inner
            efficiency = _OUTSIDE_EPILOGUE / (self._target.lanes(type.dtype) if is_scalar else 1)
        if _is_library_call(op) and not self._target.gpu:
            scattered = self._times(nest, at, feed) * _CALL_OVERHEAD
        node = self._node(
            nest,
            op.kind,
            self._name(op, *operands) if isinstance(op, core.Contract) else op.name,
            (type, *operands),
            flops=self.flops(nest, at, op, type, operands, feed),
            scattered=scattered,
            efficiency=efficiency,
            parallelism=parts,
        )
        return self._packed(node, nest, at, feed) if feed else node

    def _fill(self, length: int, type: TensorType) -> float:
        """The share of their lanes that vectors use along a loop."""
        length = max(length, 1)
        return length / (length + -length % self._target.lanes(type.dtype))

    def _tile_fill(
        self, at: IndexMap, op: core.Contract, type: TensorType, operands: tuple[TensorType, ...]
    ) -> float:
        product = product_loops(at, op.contraction, operands[0], operands[1], type.dtype)
        if self._target.gpu and widening(operands[0].dtype, operands[1].dtype) == CODES:
            return FOLDED_EFFICIENCY
        has_tiles = product and product.has_tiles and not self._target.gpu
        return self._fill(self._count(product.n), type) if product and has_tiles else 1.0

    def with_scratch(
        self, node: Candidate, nest: KernelLoops, at: IndexMap, op: Op, is_shared: bool
    ) -> Candidate:
        """A computed value with the scratch that it needs. `is_shared`: it has several users."""
        if nest.frame != Frame.Rows or not node.flops:
            return node
        rows, inner = self._count(nest.rows), at.axes - nest.row_set
        length, width = self._count(inner), node.dtype.itemsize
        if not isinstance(op, core.Contract):
            is_kept = is_shared and inner and node.flops > scratch.WORTH_KEEPING * rows * length
            held = scratch.kept_rows(rows, length, width)
            return held.charged(node, self._target) if is_kept else node
        _, m, _ = loops.result_groups(at, op.contraction) or ((), (), ())
        held, height, right = scratch.Held(), self._count(m), node.operands[-1]
        if not at.axes <= set(nest.axes) or is_shared:
            held = scratch.product_rows(self._target, rows, height, length * width)
        if height > self._target.tile_rows and not (scratch.is_packed(node) or self._target.gpu):
            held = held.beside(scratch.Held(right.bytes // max(rows // height, 1), right.bytes))
        return held.charged(node, self._target)

    def _parts(self, nest: KernelLoops) -> int:
        """A CPU's workers share adjacent rows in whole runs, and only a large product's."""
        rows = self._count(nest.rows)
        if nest.across and not self._target.gpu:
            width = max(self._size(nest.across.extent), 1)
            return rows // width * -(-width // RUN)
        if nest.summed is None or self._target.gpu:
            return rows
        depth = self._count(nest.summed)
        runs = rows if RUN * depth > PRODUCT_GRAIN else -(-rows // RUN)
        return max(min(runs, rows * depth // PRODUCT_GRAIN), 1)

    def _row_parts(
        self,
        nest: KernelLoops,
        at: IndexMap,
        op: core.Contract,
        type: TensorType,
        operands: tuple[TensorType, ...],
    ) -> float:
        """The parallelism of a product in blocks of whole rows, if it has register tiles.

        Packed weights would allow fine blocks, so coarse ones are charged for idle workers too.
        """
        product = product_loops(at, op.contraction, operands[0], operands[1], type.dtype)
        if product is None or not product.has_tiles:
            return 0
        batch, m = self._count(product.batch), self._count(product.m)
        down = self._blocks(nest, product).down
        if product.is_packed and not self._target.gpu and batch * down > 1:
            return busy_workers(batch, m, down, self._target, self._threads)
        return batch * -(-m // self._target.tile_rows)

    def in_role(self, node: Candidate, role: Role) -> Candidate:
        """A node in a kernel that has a long axis."""
        return along_axis(node, role, self._target, self._threads, self._size)

    def hoarding(self, node: Candidate) -> Candidate:
        """A node whose rows a stream could keep in tiles."""
        return hoarding(node, self._target, self._threads)

    def pieces(self, axis: LongAxis) -> Size:
        return axis.pieces(self._target, self._threads)

    def _node(
        self, nest: KernelLoops, kind: str, name: str, types: tuple[TensorType, ...], **work: Any
    ) -> Candidate:
        result, *operands = map(self._operand, types)
        work.setdefault("parallelism", self._parts(nest))
        return Candidate("kernel", kind, name, tuple(operands), *result, **work)
