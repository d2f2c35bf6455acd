"""Operations as authors write them. A rule in `rules/core/` expands each into the core.

They have a NumPy meaning of their own, against which the expansion is tested.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from saturant.graph.dtypes import FLOATS, NUMBERS, Array, DType, Scalar
from saturant.graph.ops.base import Op, Symbols, Unchanging, require, require_axes, require_dtype
from saturant.graph.ops.core import Contract, Reduce
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, evaluate, evaluate_shape, format_shape, product
from saturant.graph.types import LETTERS, Contraction, TensorType


class Named(Op):
    core: ClassVar[bool] = False


@dataclass(frozen=True)
class Reshape(Named):
    """The same elements in row-major order, in another shape."""

    shape: Shape
    kind = "view"

    def infer(self, x: TensorType) -> TensorType:
        have, want = x.elements, product(self.shape)
        # Symbolic counts that differ in form are equal by one of the graph's checks.
        differ = have != want and isinstance(have, int) and isinstance(want, int)
        require(not differ, f"the shape {format_shape(self.shape)} holds another element count")
        return replace(x, shape=self.shape)

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return x.reshape(evaluate_shape(self.shape, symbols))


@dataclass(frozen=True)
class Transpose(Named):
    """Axis i of the result is axis order[i] of x."""

    order: tuple[int, ...]
    kind = "view"

    def infer(self, x: TensorType) -> TensorType:
        require(sorted(self.order) == list(range(x.rank)), f"{list(self.order)} is no axis order")
        return replace(x, shape=tuple(x.shape[axis] for axis in self.order))

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return x.transpose(self.order)


@dataclass(frozen=True)
class Slice(Named):
    """Along an axis, `extent` elements from `start`, `step` apart."""

    axis: int
    start: Size
    step: int
    extent: Size
    kind = "view"

    def infer(self, x: TensorType) -> TensorType:
        require_axes(x, [self.axis])
        require(self.step != 0, "the step is 0")
        if ar.at_most(1, self.extent):
            for end in (self.start, self.start + (self.extent - 1) * self.step):
                outside = ar.at_most(end, -1) or ar.at_most(x.shape[self.axis], end)
                require(not outside, f"position {end} is outside axis {self.axis}")
        return replace(x, shape=(*x.shape[: self.axis], self.extent, *x.shape[self.axis + 1 :]))

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        before = (slice(None),) * self.axis
        strided = x[*before, evaluate(self.start, symbols) :: self.step]
        return strided[*before, : evaluate(self.extent, symbols)]


@dataclass(frozen=True)
class Broadcast(Named):
    """Repeats x along new leading axes and its axes of size 1."""

    shape: Shape
    kind = "view"

    def infer(self, x: TensorType) -> TensorType:
        trailing = zip(reversed(x.shape), reversed(self.shape), strict=False)
        fits = x.rank <= len(self.shape) and all(have in (1, want) for have, want in trailing)
        require(fits, f"cannot broadcast to {format_shape(self.shape)}")
        return replace(x, shape=self.shape)

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return np.broadcast_to(x, evaluate_shape(self.shape, symbols))


@dataclass(frozen=True)
class Coarse(Named, Unchanging):
    """The same weights, whose products may round their other operand to 8 bits by blocks."""

    kind = "view"


def matmul_contraction(a: Shape, b: Shape) -> Contraction:
    """The contraction that `MatMul` stands for."""
    rank = max(len(a), len(b))
    batch = LETTERS.replace("k", "").replace("m", "").replace("n", "")[: rank - 2]

    def letters(own: Shape, other: Shape) -> str:
        others = ((1,) * rank + other)[-len(own) : -2]
        pairs = zip(batch[rank - len(own) :], own[:-2], others, strict=True)
        return "".join("1" if size == 1 and facing != 1 else c for c, size, facing in pairs)

    return Contraction(letters(a, b) + "mk", letters(b, a) + "kn", batch + "mn")


@dataclass(frozen=True)
class MatMul(Named):
    """The matrix product of the last two axes. Leading axes broadcast as in NumPy."""

    operands = ("lhs", "rhs")
    kind = "contract"

    def infer(self, a: TensorType, b: TensorType) -> TensorType:
        require(min(a.rank, b.rank) >= 2, "takes operands of rank 2 or more")
        return Contract(matmul_contraction(a.shape, b.shape)).infer(a, b)

    def evaluate(self, symbols: Symbols, lhs: Array, rhs: Array) -> Any:
        return np.matmul(lhs, rhs)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * operands[0].shape[-1] * 2


def _mean(x: Array, axes: tuple[int, ...]) -> Any:
    return x.sum(axes, keepdims=True) / x.dtype.type(math.prod(x.shape[axis] for axis in axes))


@dataclass(frozen=True)
class _Statistic(Named):
    axes: tuple[int, ...]
    kind = "reduce"

    def infer(self, x: TensorType) -> TensorType:
        require_dtype(x, FLOATS)
        return Reduce("Add", self.axes).infer(x)


class ReduceMean(_Statistic):
    """The mean over axes, which stay with size 1."""

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return _mean(x, self.axes)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return operands[0].elements


class ReduceLogSumExp(_Statistic):
    """log(sum(exp(x))) over axes, which stay with size 1. No exponential overflows."""

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        peak = x.max(self.axes, keepdims=True, initial=-np.inf)
        shift = np.where(np.isinf(peak), 0, peak)
        return np.log(np.exp(x - shift).sum(self.axes, keepdims=True)) + shift

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return operands[0].elements * 18


@dataclass(frozen=True)
class Composite(Named):
    """An activation or a norm. Its operands and its result have one type."""

    dtypes: ClassVar[frozenset[DType]] = FLOATS
    work: ClassVar[int]
    """The additions for each element, in its cheapest expansion."""
    approximate: ClassVar[bool] = True
    """Whether frameworks differ in its last digits."""
    continuous: ClassVar[bool] = False
    """Whether its result never jumps. If it may, its operands are computed as they are written."""
    meaning: ClassVar[Callable[..., Any]]

    def infer(self, *operands: TensorType) -> TensorType:
        require(len(set(operands)) == 1, "the shapes or the dtypes differ")
        require_dtype(operands[0], self.dtypes)
        return operands[0]

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        return self.meaning(*operands)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * self.work


class Relu(Composite):
    """The greater of x and 0."""

    dtypes, work, approximate = NUMBERS, 2, False
    continuous = True

    def meaning(self, x: Array) -> Any:
        return np.maximum(x, 0)


class Clip(Composite):
    """x, kept between two bounds. The upper one wins where they cross."""

    operands, dtypes, work, approximate = ("x", "low", "high"), NUMBERS, 4, False
    continuous = True

    def meaning(self, x: Array, low: Array, high: Array) -> Any:
        return np.minimum(np.maximum(x, low), high)


class LeakyRelu(Composite):
    """x where it is positive, and otherwise x * slope."""

    operands, dtypes, work, approximate = ("x", "slope"), NUMBERS, 3, False
    continuous = True

    def meaning(self, x: Array, slope: Array) -> Any:
        return np.where(x > 0, x, x * slope)


class HardSigmoid(Composite):
    """x * slope + offset, kept between 0 and 1."""

    operands, work, approximate = ("x", "slope", "offset"), 6, False
    continuous = True

    def meaning(self, x: Array, slope: Array, offset: Array) -> Any:
        return np.minimum(np.maximum(x * slope + offset, 0), 1)


class HardSwish(Composite):
    """x times x / 6 + 1/2, which is kept between 0 and 1."""

    work, approximate, continuous = 7, False, True

    def meaning(self, x: Array) -> Any:
        return x * np.minimum(np.maximum(x * (1 / 6) + 0.5, 0), 1)


class Softsign(Composite):
    """x / (|x| + 1)."""

    work, approximate, continuous = 10, False, True

    def meaning(self, x: Array) -> Any:
        return x / (np.abs(x) + 1)


class Elu(Composite):
    """x where it is positive, and otherwise (exp(x * rate) - 1) * alpha."""

    operands, work, continuous = ("x", "alpha", "rate"), 26, True

    def meaning(self, x: Array, alpha: Array, rate: Array) -> Any:
        return np.where(x > 0, x, np.expm1(x * rate) * alpha)


class Sigmoid(Composite):
    """1 / (1 + exp(-x))."""

    work, continuous = 23, True

    def meaning(self, x: Array) -> Any:
        return 1 / (1 + np.exp(-x))


class Silu(Composite):
    """x * sigmoid(x)."""

    work, continuous = 24, True

    def meaning(self, x: Array) -> Any:
        return x * Sigmoid().meaning(x)


class Softplus(Composite):
    """log(1 + exp(x)), without overflow."""

    work, continuous = 55, True

    def meaning(self, x: Array) -> Any:
        return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


class Mish(Composite):
    """x * tanh(softplus(x))."""

    work, continuous = 80, True

    def meaning(self, x: Array) -> Any:
        return x * np.tanh(Softplus().meaning(x))


class Gelu(Composite):
    """x/2 * (1 + erf(x / sqrt(2)))."""

    work, continuous = 27, True

    def meaning(self, x: Array) -> Any:
        return (x * 0.5) * (FUNCTIONS["Erf"].meaning(np.asarray(x * math.sqrt(0.5))) + 1)


class GeluTanh(Composite):
    """x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 x^3))), with a sigmoid that cancels less."""

    work, continuous = 29, True

    def meaning(self, x: Array) -> Any:
        return x * Sigmoid().meaning((x + x * x * x * 0.044715) * math.sqrt(8 / math.pi))


@dataclass(frozen=True)
class _Normaliser(Composite):
    axes: tuple[int, ...]
    kind, continuous = "reduce", True

    def infer(self, *operands: TensorType) -> TensorType:
        require_axes(operands[0], self.axes)
        return super().infer(*operands)

    def _below_peak(self, x: Array) -> Any:
        return x - x.max(self.axes, keepdims=True, initial=-np.inf)


class Softmax(_Normaliser):
    """exp(x - max) divided by its sum, over axes."""

    work = 18

    def meaning(self, x: Array) -> Any:
        weights = np.exp(self._below_peak(x))
        return weights / weights.sum(self.axes, keepdims=True)


class LogSoftmax(_Normaliser):
    """The logarithm of `Softmax`."""

    work = 18

    def meaning(self, x: Array) -> Any:
        shifted = self._below_peak(x)
        return shifted - np.log(np.exp(shifted).sum(self.axes, keepdims=True))


@dataclass(frozen=True)
class _Norm(_Normaliser):
    epsilon: Scalar

    def infer(self, *operands: TensorType) -> TensorType:
        require(self.epsilon.dtype is operands[0].dtype, "epsilon has another dtype")
        return super().infer(*operands)

    def _deviation(self, x: Array) -> Any:
        return np.sqrt(_mean(x * x, self.axes) + self.epsilon.array)


class LayerNorm(_Norm):
    """(x - mean) / sqrt(variance + epsilon) over axes, without scale or shift."""

    work = 5

    def meaning(self, x: Array) -> Any:
        centred = x - _mean(x.astype(np.float64), self.axes).astype(x.dtype)
        return centred / self._deviation(centred)


class RmsNorm(_Norm):
    """x / sqrt(mean(x^2) + epsilon) over axes, without scale."""

    work = 3

    def meaning(self, x: Array) -> Any:
        return x * (1 / self._deviation(x))
