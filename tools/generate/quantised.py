"""Weights that a formula decodes from narrow constants, and products with them, from a seed."""

from __future__ import annotations

import random
from collections.abc import Sequence

import numpy as np

from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core, named
from saturant.graph.sizes.expr import Shape
from saturant.graph.sizes.maps import IndexMap
from saturant.graph.types import Contraction

_BLOCKS = (8, 16, 16, 32, 32, 32, 64, 128, 24, 12)
_SCALES = (DType.f16, DType.bf16, DType.f32)


class QuantisedDraft:
    """Draws one matrix of weights, with a row for each term of a sum."""

    def __init__(self, builder: Builder, rng: random.Random, columns: int) -> None:
        self._builder, self._rng = builder, rng
        self._values = np.random.default_rng(rng.getrandbits(32))
        self.block = rng.choice(_BLOCKS)
        """The rows that share a scale."""
        self._shape = rng.choice((1, 2, 2, 3)), rng.choice((1, 2)), self.block, columns
        """Groups of blocks, the blocks of each, their rows, and the columns."""
        self._order = rng.choice(((0, 1, 2, 3), (3, 0, 1, 2)))
        """How the constants hold those axes."""

    def weights(self) -> Tensor:
        """Codes and what is done to them. The first block or the last may be cut short."""
        rng = self._rng
        w = rng.choice((self._whole_numbers,) * 3 + (self._picks,) * 2 + (self._halves,))()
        for step in (self._shifted, self._scaled, self._varied, self._offset):
            w = step(w)
        w = _viewed(w, IndexMap.transpose(w.shape, tuple(map(self._order.index, range(4)))))
        groups, blocks, block, columns = self._shape
        rows = groups * blocks * block
        w = _viewed(w, IndexMap.reshape(w.shape, (rows, columns)))
        if rng.random() < 0.2:
            lost = rng.choice([n for n in (1, 4, 8, 16) if n <= rows // 2])
            w = _viewed(w, IndexMap.slice(w.shape, 0, rng.choice((0, 0, lost)), 1, rows - lost))
        return w

    def _stored(self, axes: Sequence[int] = range(4)) -> tuple[int, ...]:
        """The shape of a constant that varies along some axes."""
        return tuple(self._shape[at] if at in axes else 1 for at in self._order)

    def _constant(self, values: Array, dtype: DType) -> Tensor:
        return Tensor(self._builder, self._builder.constant(values.astype(dtype.numpy)))

    def _integers(self, low: int, high: int, dtype: DType, shape: tuple[int, ...]) -> Tensor:
        """From `low` up to `high`, with both ends among them."""
        values = self._values.integers(low, high, shape)
        values.flat[0], values.flat[-1] = high - 1, low
        return self._constant(values, dtype)

    def _floats(self, shape: tuple[int, ...], dtypes: Sequence[DType] = _SCALES) -> Tensor:
        """None is near 0, so each can divide."""
        values = self._values.uniform(0.25, 2, shape) * self._values.choice((-1, 1), shape)
        return self._constant(values, self._rng.choice(dtypes)).cast(DType.f32)

    def _codes(self, bits: int) -> Tensor:
        """Bytes of their own, or the low or the high bits of others."""
        if bits == 8 or self._rng.random() < 0.5:
            return self._integers(0, 1 << bits, DType.u8, self._stored())
        both = self._integers(0, 256, DType.u8, self._stored())
        parts = ("BitwiseAnd", (1 << bits) - 1), ("ShiftRight", 8 - bits)
        return both.apply(*self._rng.choice(parts))

    def _whole_numbers(self) -> Tensor:
        rng, bits = self._rng, self._rng.randint(1, 8)
        if rng.random() < 0.5:
            return self._codes(bits).cast(DType.f32)
        low = rng.choice((-(1 << bits - 1),) * 2 + (-300, 5))
        dtype = DType.i8 if low >= -128 and low + (1 << bits) <= 128 else DType.i16
        return self._integers(low, low + (1 << bits), dtype, self._stored()).cast(DType.f32)

    def _picks(self) -> Tensor:
        """What codes pick from a table, which may have entries to spare."""
        rng, bits = self._rng, self._rng.choice((1, 2, 3, 4, 4, 4, 5))
        entries = ((1 << bits) + rng.choice((0, 0, 0, 3)),)
        if rng.random() < 0.6:
            table = self._integers(-128, 128, DType.i8, entries)
        else:
            table = self._constant(self._values.standard_normal(entries), rng.choice(_SCALES))
        return table.then(core.Gather(0), self._codes(bits)).cast(DType.f32)

    def _halves(self) -> Tensor:
        return self._floats(self._stored(), _SCALES[:2])

    def _parameter(self) -> Tensor:
        """One for each block, or now and then for each column, or for all columns together."""
        rng = self._rng
        if rng.random() < 0.2:
            small = self._integers(1, 64, DType.u8, self._stored((0, 1, 3))).cast(DType.f32)
            return self._floats(self._stored((0, 3))) * small
        return self._floats(self._stored(rng.choice([(0, 1, 3)] * 5 + [(3,), (0, 1), (0, 1, 2)])))

    def _joined(self, function: str, w: Tensor, other: Tensor) -> Tensor:
        first, second = self._rng.sample((w, other), 2)
        return first.apply(function, second)

    def _shifted(self, w: Tensor) -> Tensor:
        """With no zero point, or one for all, or one for each block."""
        if (share := self._rng.random()) < 0.7:
            return w if share < 0.4 else w + self._rng.choice((-8, 3, -0.5))
        return w - self._integers(0, 16, DType.u8, self._stored((0, 1, 3))).cast(DType.f32)

    def _scaled(self, w: Tensor) -> Tensor:
        scale = self._parameter()
        return w / scale if self._rng.random() < 0.08 else self._joined("Mul", w, scale)

    def _varied(self, w: Tensor) -> Tensor:
        if (share := self._rng.random()) < 0.35:
            return w * 0.375 if share < 0.25 else self._rng.choice((abs, Tensor.__neg__))(w)
        return w

    def _offset(self, w: Tensor) -> Tensor:
        if self._rng.random() < 0.5:
            return w
        return self._joined(self._rng.choice(("Add", "Sub")), w, self._parameter())


def _viewed(x: Tensor, index_map: IndexMap) -> Tensor:
    return x if index_map.is_identity else x.then(core.View(index_map))


def transposed(w: Tensor) -> Tensor:
    return _viewed(w, IndexMap.transpose(w.shape, (1, 0)))


def product(rng: random.Random, x: Tensor, w: Tensor, is_coarse: bool) -> Tensor:
    """x w, with the weights on either side and either way round, and perhaps two summed axes."""
    rows, sums = "abc"[: x.rank - 1], "k"
    depth, columns = w.shape
    assert isinstance(depth, int)
    is_early = rng.random() < 0.5
    w = w.then(named.Coarse()) if is_coarse and is_early else w
    if depth % 4 == 0 and rng.random() < 0.15:
        parts: Shape = 4, depth // 4
        x, w, sums = x.reshape((*x.shape[:-1], *parts)), w.reshape((*parts, columns)), "jk"
    own = f"{sums}n"
    if w.rank == 2 and rng.random() < 0.5:
        w, own = transposed(w), "nk"
    w = w.then(named.Coarse()) if is_coarse and not is_early else w
    if rng.random() < 0.25:
        return w.then(core.Contract(Contraction(own, rows + sums, f"{rows}n")), x)
    return x.then(core.Contract(Contraction(rows + sums, own, f"{rows}n")), w)
