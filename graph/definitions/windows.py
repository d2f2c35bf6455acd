"""Pools and transposed convolution, over the axes after a batch axis and a channel axis."""

from __future__ import annotations

import math
from dataclasses import dataclass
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
from saturant.graph.ops.windows import Conv, Window
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, product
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


@dataclass(frozen=True)
class ConvTranspose(Defined):
    """The adjoint of `Conv`, by [channels, filters / groups, sizes...].

    So many elements are cut from before and after each spatial axis; a negative width extends it.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    before: Shape
    after: Shape
    operands, kind, dtypes = ("x", "weights"), "contract", NUMBERS

    def define(self, x: Tensor, weights: Tensor) -> Tensor:
        lists = (self.strides, self.dilations, self.before, self.after, weights.shape[2:])
        fits = x.rank > 2 and {len(each) for each in lists} == {x.rank - 2}
        require(fits, "takes a size, stride, dilation and two widths for each axis after two")
        require(min(*self.strides, self.groups) >= 1, "strides and groups must be at least 1")
        (channels, filters, *sizes), groups = weights.shape, self.groups
        require(ar.mod(channels, groups) == 0, f"{groups} groups do not divide {channels} channels")
        grouped = weights.reshape((groups, ar.floordiv(channels, groups), filters, *sizes))
        swapped = layout.merge(layout.move_axes(grouped, [1], [2]), 0, 2)
        for axis, steps in enumerate(zip(*lists, strict=True), 2):
            x = _spread(x, axis, *steps)
        flipped = layout.flip(swapped, range(2, x.rank))
        plain = Conv((1,) * len(sizes), self.dilations, groups)
        return x.resize(1, flipped.shape[1] * groups).then(plain, flipped)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        """Without the products by the zeros that its definition puts between the elements."""
        return operands[0].elements * product(operands[1].shape[1:]) * 2


def _spread(
    x: Tensor, axis: int, stride: int, dilation: int, before: Size, after: Size, size: Size
) -> Tensor:
    """With zeros between and around the elements of an axis."""
    x.builder.require_at_most(1, x.shape[axis])
    halo = (size - 1) * dilation
    length = (x.shape[axis] - 1) * stride + 1 + 2 * halo - before - after
    if stride > 1:
        gaps = (0, stride - 1)
        spaced = layout.pad_constant(layout.unsqueeze(x, [axis + 1]), axis + 1, gaps, (0, 0))
        x = layout.merge(spaced, axis, axis + 2)
    first = halo - before
    return layout.pad_or_crop(x, axis, (first, length - first - x.shape[axis]), 0)
