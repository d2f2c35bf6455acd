"""Pools, over the axes after a batch axis and a channel axis."""

from __future__ import annotations

import math
from typing import ClassVar

from saturant.graph.definitions.base import Defined
from saturant.graph.definitions.moves import padded
from saturant.graph.dtypes import NUMBERS
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops.base import require
from saturant.graph.ops.core import Gather, Reduce
from saturant.graph.ops.elementwise import neutral
from saturant.graph.ops.named import ReduceMean
from saturant.graph.ops.windows import Window
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size
from saturant.graph.types import TensorType


def pooled(function: str, x: Tensor, window: Window, before: Shape, after: Shape) -> Tensor:
    """Each window folded by a reducer, on which padding has no effect."""
    require(len(before) == len(after) == x.rank - 2, "takes two widths for each axis after two")
    windows = padded(x, before, after, neutral(function, x.dtype).value).then(window)
    axes = tuple(range(x.rank, windows.rank))
    return layout.squeeze(windows.then(Reduce(function, axes)), axes)


@dataclass(frozen=True)
class _Pool(Defined):
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: Shape
    after: Shape
    kind = "reduce"

    def _fold(self, function: str, x: Tensor) -> Tensor:
        window = Window(self.sizes, self.strides, self.dilations)
        return pooled(function, x, window, self.before, self.after)


class MaxPool(_Pool):
    """The greatest of each `Window`. Windows reach so far before and after each spatial axis."""

    dtypes = NUMBERS

    def define(self, x: Tensor) -> Tensor:
        return self._fold("Max", x)


class AveragePool(_Pool):
    """Likewise the mean, of the elements that lie in x. Padding that counts is a `Pad` of x."""

    def define(self, x: Tensor) -> Tensor:
        if all(n == 0 for n in self.before + self.after):
            return self._fold("Add", x) / math.prod(self.sizes)
        return self._fold("Add", x) / self._fold("Add", x.like(1).broadcast((1, 1, *x.shape[2:])))


@dataclass(frozen=True)
class LpPool(_Pool):
    """Likewise the Lp norm."""

    p: int

    def define(self, x: Tensor) -> Tensor:
        require(self.p > 0, "takes a positive 'p'")
        return self._fold("Add", abs(x).apply("Pow", self.p)).apply("Pow", 1 / self.p)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        """As for the usual p of 2, whose powers rules turn into a product and a root."""
        return operands[0].elements + result.elements * math.prod(self.sizes)


@dataclass(frozen=True)
class _AdaptivePool(Defined):
    counts: tuple[int, ...]
    kind = "reduce"
    function: ClassVar[str]

    def define(self, x: Tensor) -> Tensor:
        """Where the windows of an axis are all alike they are a new axis, and otherwise masks."""
        require(len(self.counts) == x.rank - 2, "takes a count for each axis after two")
        require(min(self.counts, default=0) >= 0, "a count is negative")
        is_mean = self.function == "Add"
        for axis, count in enumerate(self.counts, 2):
            size, inner = x.shape[axis], (axis + 1,)
            if (width := ar.exact_quotient(size, count)) is not None:
                parts = x.reshape((*x.shape[:axis], count, width, *x.shape[axis + 1 :]))
                folded = parts.then(ReduceMean(inner) if is_mean else Reduce("Max", inner))
            else:
                back, reach = x.rank - 1 - axis, ar.ceildiv(size, count) + 1
                window, at = iota(x.builder, count, back + 1), iota(x.builder, reach, back)
                start = window * size / count
                length = ((window + 1) * size + (count - 1)) / count - start
                positions = (start + at).apply("Min", size - 1).reshape((count, reach))
                parts = x.then(Gather(axis), positions)
                masked = where(at < length, parts, 0 if is_mean else -math.inf)
                folded = masked.then(Reduce(self.function, inner))
                folded = folded / length.cast(x.dtype) if is_mean else folded
            x = layout.squeeze(folded, inner)
        return x


class AdaptiveAveragePool(_AdaptivePool):
    """The means of so many windows along each spatial axis, which between them cover it."""

    function = "Add"


class AdaptiveMaxPool(_AdaptivePool):
    """Likewise the greatest."""

    function = "Max"
