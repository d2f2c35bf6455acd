"""The arithmetic that moves a running total from one estimate of an earlier total to the next.

None of it has to be right at infinities, or where digits would be lost. It only has to leave a
total that is not finite there, since the block then folds its rows again with no corrections.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from saturant.graph.dtypes import DType, Scalar
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.plan import Apply, Correction, Derivative
from saturant.graph.sizes.expr import Size
from saturant.lowering.ir import MULTIPLY_ADD, Const
from saturant.lowering.kernels.nest import Node

#: The most by which corrections may magnify a term, which may have underflowed when it was small.
_MOST_GROWTH = 2.0**30
#: The most by which a shifted total may once have been larger, and so have rounded more coarsely.
_MOST_CANCELLATION = 64.0


class Change(NamedTuple):
    """The steps that hold an estimate before and after it moved."""

    correction: Correction
    old: int
    new: int


class Formulas:
    """The steps of a nest as they are written. Each method gives the position of its result."""

    def __init__(self) -> None:
        self.steps: list[Node] = []

    def add(self, step: Node) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def dtype(self, value: int) -> DType:
        return self.steps[value].dtype

    def apply(self, function: str, *args: int) -> int:
        is_test = function in FUNCTIONS and FUNCTIONS[function].predicate
        return self.add(Apply(DType.bool if is_test else self.dtype(args[-1]), function, args))

    def cast(self, value: int, dtype: DType) -> int:
        return value if self.dtype(value) is dtype else self.add(Apply(dtype, "Cast", (value,)))

    def number(self, number: float, like: int) -> int:
        return self.add(Const(self.dtype(like), Scalar.of(number, self.dtype(like))))

    def choose(self, size: Size, positive: int, otherwise: int) -> int:
        """One of two values, by whether a size or an index is above 0."""
        if isinstance(size, int):
            return positive if size > 0 else otherwise
        zero, index = (self.add(Const(DType.i64, x)) for x in (0, size))
        return self.apply("Where", self.apply("Less", zero, index), positive, otherwise)

    def usable(self, estimate: int, divides: bool) -> int:
        """The nearest value that is finite and, if corrections `divides` by it, normal.

        The maximum of a row is -inf until a tile has an element that no mask hides. With the least
        float in its place, the exponentials so far are 0 and not NaN.
        """
        limits = np.finfo(self.dtype(estimate).numpy)
        low, high = (self.number(float(x), estimate) for x in (limits.min, limits.max))
        finite = self.apply("Min", self.apply("Max", estimate, low), high)
        if not divides:
            return finite
        tiny = self.number(float(limits.tiny), estimate)
        return self.apply(
            "Where", self.apply("Less", self.apply("Abs", finite), tiny), tiny, finite
        )

    def factor(self, changes: Iterable[Change], dtype: DType) -> int:
        """H(new) / H(old), where a term is proportional to H."""
        parts = []
        for correction, old, new in changes:
            if correction.rate:
                parts.append(self.apply("Exp", self._distance(old, new, correction.rate)))
            if correction.power:
                parts.append(self._ratio(old, new, correction.power))
        parts = parts or [self.add(Const(dtype, Scalar.of(1, dtype)))]
        return reduce(lambda a, b: self.apply("Mul", a, b), (self.cast(x, dtype) for x in parts))

    def offset(self, changes: Iterable[Change], dtype: DType) -> int:
        """H(new) - H(old), where a term is H plus something else."""
        parts = (self._distance(old, new, correction.shift) for correction, old, new in changes)
        return self.sum(self.cast(x, dtype) for x in parts)

    def taylor(self, derivative: Derivative, total: int, changes: Iterable[Change]) -> int:
        """What the sum of a derivative adds to a total, as the estimates move."""
        moves = {x.correction.estimate: x for x in changes}
        term = self.apply("Mul", total, self.number(derivative.weight, total))
        for _, old, new in (moves[x] for x in derivative.estimates):
            term = self.apply("Mul", term, self.cast(self._distance(old, new, 1), self.dtype(term)))
        return term

    def restarted(self, total: int, rest: int, change: Change) -> int:
        """A total, or `rest` if its estimate has moved."""
        stays = self.apply("Equal", change.old, change.new)
        return self.apply("Where", stays, total, self.cast(rest, self.dtype(total)))

    def extrapolated(self, total: int, seen: Size, extent: Size) -> int:
        """What a sum of so many terms would come to, if the others were like them."""
        sizes = (self.add(Const(DType.i64, x)) for x in (extent, seen))
        ratio = self.apply("Div", *(self.cast(x, DType.f64) for x in sizes))
        return self.apply("Mul", total, self.cast(ratio, self.dtype(total)))

    def sum(self, values: Iterable[int]) -> int:
        return reduce(lambda a, b: self.apply("Add", a, b), values)

    def _distance(self, old: int, new: int, slope: float) -> int:
        distance = self.apply("Sub", *((new, old) if slope > 0 else (old, new)))
        if abs(slope) == 1:
            return distance
        return self.apply("Mul", distance, self.number(abs(slope), distance))

    def _ratio(self, old: int, new: int, power: float) -> int:
        """An estimate that changes its sign is refused: roots and extremes do not follow that."""
        ratio = self.apply("Div", *((new, old) if power > 0 else (old, new)))
        ratio = self._refused(ratio, self.apply("Less", ratio, self.number(0, ratio)))
        if abs(power) == 1:
            return ratio
        if abs(power) == 2:
            return self.apply("Mul", ratio, ratio)
        return self.apply("Pow", ratio, self.number(abs(power), ratio))

    def _refused(self, value: int, condition: int) -> int:
        return self.apply("Where", condition, self.number(math.nan, value), value)

    def unless_magnifying(self, factor: int, growth: int) -> int:
        """A factor, or NaN if the growth that it brings some term to is too great."""
        return self._refused(factor, self.apply("Less", self.number(_MOST_GROWTH, growth), growth))

    def unless_cancelled(self, total: int, largest: int) -> int:
        """A total, or NaN if it is much smaller than the magnitude that it once had."""
        bound = self.apply("Mul", self.apply("Abs", total), self.number(_MOST_CANCELLATION, total))
        return self._refused(total, self.apply("Less", bound, largest))

    def scaled_and_folded(self, function: str, total: int, factor: int, part: int) -> int:
        if function == "Add":
            return self.apply(MULTIPLY_ADD, total, factor, part)
        return self.apply(function, self.apply("Mul", total, factor), part)

    def any_unusable(self, totals: Sequence[int], estimates: Sequence[tuple[int, bool]]) -> int:
        """Whether a total is not finite, or an estimate is not what `usable` makes of it."""
        sound = [
            *(self.apply("Less", self.apply("Abs", x), self.number(math.inf, x)) for x in totals),
            *(self.apply("Equal", x, self.usable(x, divides)) for x, divides in estimates),
        ]
        return self.apply("Not", reduce(lambda a, b: self.apply("And", a, b), sound))
