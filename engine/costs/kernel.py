"""The work of a node in the kernel e-graph: a value costs the iterations that compute it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import Any

from saturant.engine import loops, segments
from saturant.engine.costs import scratch
from saturant.engine.costs.candidate import Candidate, Operand, name_of
from saturant.engine.costs.growth import Growth
from saturant.engine.costs.operands import (
    Blocks,
    Feed,
    ProductLoops,
    blocks_of,
    busy_workers,
    has_strides,
    product_loops,
)
from saturant.engine.costs.streams import (
    LongAxis,
    Role,
    StreamForm,
    along_axis,
    hoarding,
    stream_blocks,
)
from saturant.graph.ops import core, jagged
from saturant.graph.ops.base import Op, Symbols
from saturant.graph.plan import Frame
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Expr, Lookup, Place, Size, atoms_of, terms_of
from saturant.graph.sizes.maps import IndexMap, flatten, shape_axes
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.target import Target
from saturant.graph.types import Encoding, TensorType

#: An epilogue shares its cycles with the products around it.
_OUTSIDE_EPILOGUE = 0.8
#: The cycles that it takes to finish one row of a reduction, as scattered elements.
_ROW_OVERHEAD = 12
#: The same for a loop over one row of a column, whose end is seldom predicted.
_SWEEP_OVERHEAD = 30
#: The same to place one row of a step that needs no loop of its own.
_STEP_OVERHEAD = 3
#: The frames that loop over the rows of columns.
_JAGGED = (Frame.Segments, Frame.Folds)
_IN_ROWS = (*segments.COLUMNS, *segments.FOLDS)
_SWEEPS = (jagged.Select, jagged.Fit, *segments.FOLDS)


@dataclass(frozen=True)
class KernelLoops:
    """A kernel's loops."""

    frame: Frame
    store: IndexMap
    """From its loops to the tensor that it writes."""
    row_set: frozenset[Axis] = frozenset()
    encoding: Encoding | None = None
    """That of the tensor that it writes."""
    form: StreamForm = StreamForm.Whole

    @property
    def name(self) -> str:
        """That of its frame in the kernel e-graph."""
        return self.form or self.frame

    @cached_property
    def axes(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in shape_axes(self.store.domain) if axis.extent != 1)

    @cached_property
    def rows(self) -> tuple[Axis, ...]:
        return tuple(x for x in self.axes if self.frame != Frame.Rows or x in self.row_set)

    def around(self, variables: frozenset[Axis]) -> frozenset[Axis]:
        """The loops that enclose a value which depends on these variables."""
        if self.frame == Frame.Scans:
            return variables
        if self.frame in _JAGGED:
            return self._in_rows(variables)
        if self.frame == Frame.Flat:
            if variables & self.innermost:
                return variables.union(self.axes)
            depth = max((p + 1 for p, x in enumerate(self.axes) if x in variables), default=0)
            return variables.union(self.axes[:depth])
        is_operand = self.frame == Frame.Tiles and not variables <= set(self.axes)
        return variables if is_operand or not variables else variables.union(self.rows)

    def _in_rows(self, variables: frozenset[Axis]) -> frozenset[Axis]:
        """The innermost loop in a row counts the elements of all rows."""
        rows = {x for x in variables if x.number == segments.ROW}
        sweeps = sorted((x for x in variables if x.number > segments.ROW), key=lambda x: -x.number)
        if self.frame == Frame.Folds:
            vector = frozenset(x for x in variables if x.number < len(self.store.domain) - 1)
            return vector.union(sweeps[:1]) if sweeps else variables
        return frozenset(sweeps[:1]) or (variables - rows) or variables

    @cached_property
    def innermost(self) -> frozenset[Axis]:
        """The axis along which its stores are contiguous, or else its last."""
        if self.encoding is None:
            return frozenset(self.axes[-1:])
        along = [axis for axis in self.axes if _is_contiguous(self.store, self.encoding, axis)]
        return frozenset(along[-1:])

    def is_scattered(self, at: IndexMap, encoding: Encoding | None) -> bool:
        """Whether the innermost loop cannot move whole vectors of a tensor in this encoding."""
        if self.frame in _JAGGED:
            last = at.index[-1] if at.index else 0
            atoms = last.atoms if isinstance(last, Expr) else ()
            return any(isinstance(x, Lookup) and not isinstance(x, Place) for x in atoms)
        if len(at.source) == 1 and encoding is None and at.is_identity:
            return False
        inner = at.axes & self.innermost
        if self.frame == Frame.Rows:
            inner = at.axes - self.row_set | (inner if encoding else set()) or inner
        elif not at.axes <= set(self.axes):
            inner = at.axes
        return bool(inner) and not any(_is_contiguous(at, encoding, axis) for axis in inner)


@lru_cache(1 << 12)
def _is_contiguous(at: IndexMap, encoding: Encoding | None, axis: Axis) -> bool:
    """Whatever its tiles, an encoded tensor's columns lie side by side."""
    if encoding and not encoding.fits(at.source):
        return False  # A rule made a map for another tensor. Validation says so, if it is chosen.
    order = [x for group in encoding.groups for x in group] if encoding else range(len(at.index))
    address = flatten(tuple(at.index[x] for x in order), tuple(at.source[x] for x in order))
    users = [term for term in terms_of(address) if any(axis in atom.axes for atom in term[0])]
    if all(atoms == (axis,) for atoms, _ in users):
        return sum(stride for _, stride in users) in (1, -1)
    if any(isinstance(atom, Lookup) and axis in atom.axes for atom in atoms_of(address)):
        return False
    return ar.substitute(address, {axis: 1}) - ar.substitute(address, {axis: 0}) in (1, -1)


@lru_cache(1 << 10)
def _lies_ready(at: IndexMap, type: TensorType, feed: Feed) -> bool:
    """Whether a product's tiles read an operand where it is in memory, and make no copy."""
    product = feed.product
    if not feed.is_operand or feed.is_right:
        return feed.is_operand and product.is_packed
    runs = (_is_contiguous(at, type.encoding, axis) for axis in product.k)
    return has_strides(at, product.k) and (at.axes.isdisjoint(product.k) or any(runs))


def _flops(op: Op, result: TensorType, *operands: TensorType) -> Size:
    """A concatenation that a kernel computes compares each element's place, and chooses."""
    return 2 * result.elements if isinstance(op, core.Concat) else op.flops(result, *operands)


class KernelWork:
    """Makes the candidates for one target at one set of sizes."""

    def __init__(
        self, target: Target, sizes: Symbols, threads: int = 1, growth: Growth | None = None
    ) -> None:
        self.larger = (growth, KernelWork(target, growth.sizes, threads)) if growth else None
        """The same at the sizes by which growth is judged."""
        self._target, self._threads = target, threads
        value = Valuation(sizes)
        self._size = cache(lambda size: max(value(size), 0))
        self._count = cache(lambda axes: math.prod(self._size(axis.extent) for axis in axes))
        self._operand = cache(lambda type: Operand.of(type, value))
        self._flops = cache(lambda op, *types: self._size(_flops(op, *types)))
        self._name = cache(lambda op, *types: name_of(op, list(types)))

    def launch(
        self, nest: KernelLoops, type: TensorType, offsets: TensorType | None = None
    ) -> Candidate:
        count = self._count(nest.axes)
        scattered = nest.is_scattered(nest.store, type.encoding)
        rows = self._operand(offsets).elements if offsets else 0
        return self._node(
            nest,
            "store",
            "Store",
            (type,),
            launches=1,
            bytes_written=count * type.dtype.bytes,
            scattered=count * scattered + rows * _SWEEP_OVERHEAD,
        )

    def start(self, nest: KernelLoops, like: TensorType) -> Candidate:
        """The launch of a kernel with several results, each of which is a `store`."""
        return self._node(nest, "store", "Start", (like,), launches=1)

    def store(self, nest: KernelLoops, at: IndexMap, type: TensorType) -> Candidate:
        count = self._count(at.axes)
        written, scattered = count * type.dtype.bytes, count * nest.is_scattered(at, type.encoding)
        return self._node(
            nest, "store", "Store", (type,), bytes_written=written, scattered=scattered
        )

    def load(
        self, nest: KernelLoops, at: IndexMap, type: TensorType, feed: Feed | None = None
    ) -> Candidate:
        count = self._times(nest, at, feed)
        distinct = min(count, self._count(at.axes), self._operand(type).elements)
        scattered = count * nest.is_scattered(at, type.encoding)
        read = distinct * type.dtype.bytes
        if feed is None or not feed.product.has_tiles:
            return self._node(nest, "load", "Load", (type,), bytes_read=read, scattered=scattered)
        is_ready = _lies_ready(at, type, feed)
        node = self._node(
            nest,
            "load",
            "Load",
            (type,),
            bytes_read=read,
            bytes_reread=self._reread(nest, at, read, feed),
            scattered=min(scattered, distinct) if is_ready else scattered,
        )
        return node if is_ready else self._packed(node, nest, at, feed)

    def _blocks(self, nest: KernelLoops, product: ProductLoops) -> Blocks:
        batch, m, n, k = map(self._count, product[:4])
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
        total = self._times(nest, at, feed) * node.dtype.itemsize
        node = replace(node, bytes_packed=total)
        down, along, _ = self._blocks(nest, feed.product)
        matrix = total // max(self._count(feed.product.batch) * down * along, 1)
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
        parts: float = self._count(nest.rows)
        if isinstance(op, core.Contract) and nest.frame == Frame.Rows:
            parts = self._row_parts(nest, at, op, type, operands) or parts
        if isinstance(op, core.Reduce):
            scattered = self._count(nest.around(at.axes)) * _ROW_OVERHEAD
        elif isinstance(op, jagged.Scan | jagged.Offsets):
            scattered = max(self._operand(type).elements, 1)
        elif isinstance(op, _IN_ROWS):
            overhead = _SWEEP_OVERHEAD if isinstance(op, _SWEEPS) else _STEP_OVERHEAD
            scattered = self._operand(operands[0]).elements * overhead
        elif feed and nest.frame == Frame.Tiles and not isinstance(op, core.Contract):
            efficiency = _OUTSIDE_EPILOGUE
        elif not (isinstance(op, core.Contract) or nest.frame in (*_JAGGED, Frame.Tiles)):
            inner = nest.innermost if nest.frame == Frame.Flat else set(nest.axes) - nest.row_set
            is_scalar = bool(inner) and at.axes <= set(nest.axes) - inner
            efficiency = _OUTSIDE_EPILOGUE / (self._target.lanes(type.dtype) if is_scalar else 1)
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
        return along_axis(node, role, self._target, self._size)

    def hoarding(self, node: Candidate) -> Candidate:
        """A node whose rows a stream could keep in tiles."""
        return hoarding(node, self._target, self._threads)

    def pieces(self, axis: LongAxis) -> Size:
        return axis.pieces(self._target)

    def _node(
        self, nest: KernelLoops, kind: str, name: str, types: tuple[TensorType, ...], **work: Any
    ) -> Candidate:
        result, *operands = map(self._operand, types)
        work.setdefault("parallelism", self._count(nest.rows))
        return Candidate("kernel", kind, name, tuple(operands), *result, **work)
