"""Normalisations that are more than a `LayerNorm` or a `Softmax` over some axes."""

from __future__ import annotations

from typing import ClassVar

from saturant.graph.definitions.base import Defined
from saturant.graph.definitions.windows import pooled
from saturant.graph.dtypes import Scalar
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops.base import require
from saturant.graph.ops.core import Reduce
from saturant.graph.ops.named import LayerNorm
from saturant.graph.ops.windows import Window
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product


@dataclass(frozen=True)
class BatchNorm(Defined):
    """(x - mean) / sqrt(variance + epsilon) * scale + bias, with vectors along axis 1.

    The form "centred" subtracts first. "folded" takes the mean into the bias, which saves a step
    but loses digits if the mean is large.
    """

    form: str
    epsilon: Scalar
    operands = ("x", "scale", "bias", "mean", "variance")
    choices: ClassVar = {"form": ("centred", "folded")}

    def define(self, x: Tensor, *vectors: Tensor) -> Tensor:
        require(all(v.rank == 1 for v in vectors), "takes a vector for each statistic")
        shape = (*(x.shape[1:2] or (1,)), *(1,) * (x.rank - 2))
        scale, bias, mean, variance = (v.reshape(shape) for v in vectors)
        factor = scale / (variance + self.epsilon.value).apply("Sqrt")
        if self.form == "folded":
            return x * factor + (bias - mean * factor)
        return (x - mean) * factor + bias


@dataclass(frozen=True)
class GroupNorm(Defined):
    """`LayerNorm` over each of so many groups of channels, with their spatial axes."""

    groups: Size
    epsilon: Scalar
    kind = "reduce"

    def define(self, x: Tensor) -> Tensor:
        groups = self.groups
        fits = x.rank >= 2 and not ar.at_most(groups, 0)
        require(fits, "takes a channel axis and at least one group")
        batch, channels, *spatial = x.shape
        is_uneven = ar.at_most(1, ar.mod(channels, groups))
        require(not is_uneven, f"{groups} groups do not divide {channels} channels")
        grouped = x.reshape((batch, groups, ar.floordiv(channels, groups), *spatial))
        return grouped.then(LayerNorm(tuple(range(2, grouped.rank)), self.epsilon)).reshape(x.shape)


@dataclass(frozen=True)
class LRN(Defined):
    """x / (bias + alpha * the mean square of so many channels around its own) ^ beta."""

    size: int
    alpha: Scalar
    beta: Scalar
    bias: Scalar
    kind = "reduce"

    def define(self, x: Tensor) -> Tensor:
        require(x.rank >= 2 and self.size >= 1, "takes a channel axis, and a size of at least 1")
        squares = (x * x).reshape((x.shape[0], 1, x.shape[1], product(x.shape[2:])))
        reach = ((self.size - 1) // 2, 0), (self.size // 2, 0)
        total = pooled("Add", squares, Window((self.size, 1), (1, 1), (1, 1)), *reach)
        base = total.reshape(x.shape) * (self.alpha.value / self.size) + self.bias.value
        return x / base.apply("Pow", self.beta.value)


@dataclass(frozen=True)
class PreciseLogSoftmax(Defined):
    """A `LogSoftmax`, which it matches too, that keeps the digits of a result near 0.

    The greatest term of the sum is 1 and would swamp the others, so it is added apart.
    """

    axes: tuple[int, ...]
    kind = "reduce"

    def define(self, x: Tensor) -> Tensor:
        shifted, total = x - x.then(Reduce("Max", self.axes)), Reduce("Add", self.axes)
        is_peak = shifted.apply("Equal", 0)
        rest = where(is_peak, 0, shifted.apply("Exp")).then(total)
        return shifted - (rest + (is_peak.cast(x.dtype).then(total) - 1)).apply("Log1p")
