"""Products with packed weights, as the rules of `precision` leave them to the kernel rules."""

from __future__ import annotations

import numpy as np

from saturant.engine.language.helpers import blocks
from saturant.engine.language.model import Rule
from saturant.graph.dtypes import Array, DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core
from saturant.graph.ops.blocks import BlockReduce
from saturant.graph.sizes.expr import Shape
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import Contraction, Encoding
from saturant.tools.check.kernels.draft import Motif, SeededDraft

_BLOCK_WORDS = {"BlockReduce", "in-blocks", "cuts-blocks"}


def motif_for(rule: Rule) -> Motif | None:
    """What to draw for a rule about the blocks of a product, or about decoded weights."""
    names = {atom.symbol.name for atom in (*rule.query, *rule.actions) if not atom.negated}
    if names & _BLOCK_WORDS:
        return _product_by_blocks
    return _decoding_product if "decoded" in names else None


class _PackedWeights:
    """Codes and the parameters of their blocks, each in panels."""

    def __init__(self, d: SeededDraft) -> None:
        self._d, self._values = d, d.generator()
        self.shape = d.between(2, 3), d.choose([8, 16, 32]), d.choose([2, 5, 16, 19, 70])
        """The blocks, the terms of each, and the columns."""

    def _constant(self, values: Array) -> Tensor:
        return Tensor(self._d, self._d.constant(values))

    def codes(self, bits: int) -> Tensor:
        count, size, columns = self.shape
        codes = self._values.integers(1 << bits, size=(count * size, columns), dtype=np.uint8)
        encoding = Encoding("rhs", (), (0,), (1,), group=4, bits=bits)
        packed = self._constant(codes).then(core.SetEncoding(encoding))
        return packed.then(core.DecodedView(IndexMap.reshape(packed.shape, self.shape)))

    def bytes(self, has_table: bool) -> Tensor:
        """The codes, or what they pick from a table."""
        if not has_table:
            return self.codes(self._d.between(1, 8))
        bits = self._d.between(2, 4)
        table = self._constant(self._values.integers(256, size=1 << bits, dtype=np.uint8))
        return table.then(core.Gather(0), self.codes(bits))

    def scales(self, shape: Shape, block_axis: int) -> Tensor:
        """One for each block and column, at each element of a tensor."""
        dtype = self._d.choose([DType.f16, DType.bf16, DType.f32])
        scales = self._values.uniform(0.01, 0.1, self.shape[::2]).astype(dtype.numpy)
        encoding = Encoding("rhs", (), (0,), (1,), bits=8 * dtype.bytes)
        packed, index = self._constant(scales).then(core.SetEncoding(encoding)), shape_index(shape)
        places = IndexMap(shape, packed.shape, (index[block_axis], index[-1]))
        return packed.then(core.DecodedView(places)).cast(DType.f32)

    def decoded(self) -> Tensor:
        d = self._d
        if d.names("table") or d.chance(3):
            table = self._constant(self._values.standard_normal(16).astype(np.float32))
            return table.then(core.Gather(0), self.codes(4)) * self.scales(self.shape, 0)
        return (self.bytes(False).cast(DType.f32) - 8) * self.scales(self.shape, 0)

    def operand(self) -> Tensor:
        """A left operand, as [rows..., blocks, terms]."""
        d, (count, size, _) = self._d, self.shape
        rows = [d.extent() for _ in range(d.choose([1, 1, 1, 2]))]
        x = Tensor(d, d.variable(DType.f32, (*rows, count * size)))
        x = d.choose([x, -x, abs(x)])
        return x.then(core.View(IndexMap.reshape(x.shape, (*rows, count, size))))


def _decoding_product(d: SeededDraft, x: int) -> int:
    """A product in f32, whose right operand is computed from panels."""
    weights = _PackedWeights(d)
    left = weights.operand()
    rows = "ac"[: left.rank - 2]
    summed = core.Contract(Contraction(f"{rows}bk", "bkn", f"{rows}n"))
    return left.then(summed, weights.decoded()).node


def _rearranged(d: SeededDraft, y: Tensor) -> Tensor:
    """The result as it is, or in reverse, or both at once."""
    last = y.shape[-1]
    backward = y.then(core.View(IndexMap.slice(y.shape, y.rank - 1, last - 1, -1, last)))
    return d.choose([y, y, -backward, y - backward])


def _product_by_blocks(d: SeededDraft, x: int) -> int:
    """An operand is rounded by blocks, and multiplied by one matrix or by two."""
    weights = _PackedWeights(d)
    left = weights.operand()
    step = (abs(left).then(core.Reduce("Max", (left.rank - 1,))) * (1 / 127)).apply("Max", 1e-30)
    steps = (left * (1 / step)).apply("Round").cast(DType.i8)
    contraction = blocks.block_contraction(d.type(steps.node))
    assert contraction is not None

    def product() -> int:
        if d.chance(6):
            sums = steps.cast(DType.f32).then(core.Contract(contraction), weights.decoded())
        else:
            sums = steps.then(core.Contract(contraction), weights.bytes(d.chance(4)))
            sums = sums.cast(DType.f32)
            if d.chance(2):
                totals = steps.cast(DType.i32).then(core.Reduce("Add", (left.rank - 1,)))
                sums = sums + totals.cast(DType.f32) * -8
            sums = sums * weights.scales(sums.shape, -2)
        total = (sums * step).then(BlockReduce("Add", (left.rank - 2,)))
        return _rearranged(d, total.reshape((*total.shape[:-2], total.shape[-1]))).node

    d.outputs += [product() for _ in range(d.chance(4))]
    return product()
