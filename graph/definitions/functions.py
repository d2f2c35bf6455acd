"""Functions whose formula chooses among cases, and the positions of extremes."""

from __future__ import annotations

import math
from typing import ClassVar

from saturant.graph.definitions.base import Defined
from saturant.graph.dtypes import ALL, FLOATS, DType
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops.base import require, require_axes
from saturant.graph.ops.core import Reduce
from saturant.graph.records import dataclass

#: Beyond this magnitude, x and sqrt(x^2 + 1) are the same float, and the square may overflow.
_LARGE = 2.0**28


@dataclass(frozen=True)
class Asinh(Defined):
    """The inverse hyperbolic sine."""

    def define(self, x: Tensor) -> Tensor:
        size, square = abs(x), x * x
        near = (size + square / ((square + 1).apply("Sqrt") + 1)).apply("Log1p")
        magnitude = where(size > _LARGE, size.apply("Log") + math.log(2), near)
        return where(x < 0, -magnitude, where(x > 0, magnitude, x))


@dataclass(frozen=True)
class Acosh(Defined):
    """The inverse hyperbolic cosine."""

    def define(self, x: Tensor) -> Tensor:
        near = ((x - 1) + (x - 1).apply("Sqrt") * (x + 1).apply("Sqrt")).apply("Log1p")
        return where(x > _LARGE, x.apply("Log") + math.log(2), near)


@dataclass(frozen=True)
class Atanh(Defined):
    """The inverse hyperbolic tangent."""

    def define(self, x: Tensor) -> Tensor:
        return (x.apply("Log1p") - (-x).apply("Log1p")) * 0.5


@dataclass(frozen=True)
class LogAddExp(Defined):
    """log(exp(a) + exp(b)), without overflow."""

    operands = ("a", "b")

    def define(self, a: Tensor, b: Tensor) -> Tensor:
        require(a.shape == b.shape, "the shapes differ")
        gap = where(a.apply("Equal", b), 0, abs(a - b))
        return a.apply("Max", b) + (-gap).apply("Exp").apply("Log1p")


@dataclass(frozen=True)
class _ArgExtreme(Defined):
    axis: int
    tie: str
    kind, dtypes = "reduce", ALL
    choices: ClassVar = {"tie": ("first", "last")}
    reducers: ClassVar[tuple[str, str]]
    """For numbers, and for bools."""

    def define(self, x: Tensor) -> Tensor:
        require_axes(x.builder.type(x.node), axes := (self.axis,))
        x.builder.require_at_most(1, size := x.shape[self.axis])
        found = x.apply("Equal", x.then(Reduce(self.reducers[x.dtype is DType.bool], axes)))
        if x.dtype in FLOATS:
            found |= x.apply("IsNaN")
        positions = iota(x.builder, size, x.rank - 1 - self.axis)
        if self.tie == "last":
            return where(found, positions, 0).then(Reduce("Max", axes))
        return where(found, positions, size - 1).then(Reduce("Min", axes))


class ArgMax(_ArgExtreme):
    """The "first" or "last" position of the greatest, along an axis that stays. NaN beats all."""

    reducers = "Max", "Or"


class ArgMin(_ArgExtreme):
    """Likewise of the least."""

    reducers = "Min", "And"
