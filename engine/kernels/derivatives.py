"""The sums that a stream carries beside one whose terms are a polynomial in some estimates.

They are the coefficients of its Taylor series, each of which the higher ones correct in turn.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple, Protocol

from saturant.graph.dtypes import DType, Scalar
from saturant.graph.plan import Accumulate, Apply, Carried, Derivative, Immediate, KernelOp

Order = tuple[int, ...]
"""The steps of the estimates by which something is differentiated, sorted and with repeats."""


class KernelSteps(Protocol):
    """The steps of a kernel as they are written."""

    steps: list[KernelOp]

    def append(self, step: KernelOp, is_own: bool = False) -> int: ...


class _Multiple(NamedTuple):
    """A number times a step, if there is one."""

    weight: float
    step: int | None = None


_Series = dict[Order, _Multiple]


class Taylor:
    """Expands steps about the estimates. `degrees` has each step's that are above 0."""

    def __init__(self, body: KernelSteps, degrees: Mapping[int, Counter[int]]) -> None:
        self._body = body
        self._series: dict[int, _Series] = {}
        for step in sorted(degrees):
            terms = {(step,): _Multiple(1)} if step in degrees[step] else self._of(step)
            own = {x: y for x, y in terms.items() if y.weight and Counter(x) <= degrees[step]}
            self._series[step] = own | {(): _Multiple(1, step)}

    def carried(self, own: Carried) -> Iterator[Carried]:
        """A sum, and then those of its derivatives. They have the same factors."""
        fold = self._body.steps[own.fold]
        assert isinstance(fold, Accumulate)
        series = self._known(fold.args[0])
        orders = sorted(series, key=lambda order: (len(order), order))
        sums = {series[()].step: own.fold}
        first: dict[int, Order] = {own.fold: ()}
        for order in orders:
            if (term := series[order].step) not in sums:
                step = replace(fold, args=(self._step(_Multiple(1, term), fold.dtype),))
                sums[term] = self._body.append(step, is_own=True)
                first[sums[term]] = order
        for position, low in first.items():
            derivatives = []
            for high in (x for x in orders if Counter(low) < Counter(x)):
                ways = math.prod(math.comb(high.count(x), low.count(x)) for x in set(low))
                weight = ways * series[high].weight / series[low].weight
                moved = tuple((Counter(high) - Counter(low)).elements())
                derivatives.append(Derivative(sums[series[high].step], moved, weight))
            yield Carried(position, own.corrections, tuple(derivatives))

    def _known(self, step: int) -> _Series:
        return self._series.get(step) or {(): _Multiple(1, step)}

    def _of(self, position: int) -> _Series:
        """The higher terms of a step's series, from its operands'."""
        step = self._body.steps[position]
        if not isinstance(step, Apply):
            return {}
        dtype, operands = step.dtype, [self._known(arg) for arg in step.args]
        terms: list[tuple[Order, _Multiple]] = []
        if step.function == "Mul":
            left, right = (x.items() for x in operands)
            pairs = ((a + b, x, y) for a, x in left for b, y in right if a + b)
            terms = [(tuple(sorted(order)), self._product(x, y, dtype)) for order, x, y in pairs]
        elif step.function == "Where":
            for order in sorted({*operands[1], *operands[2]} - {()}):
                arms = (self._step(x.get(order, _Multiple(0)), dtype) for x in operands[1:])
                terms.append((order, _Multiple(1, self._apply(step, step.args[0], *arms))))
        elif step.function in _SIGNS:
            for sign, series in zip(_SIGNS[step.function], operands, strict=True):
                terms += [(a, x._replace(weight=sign * x.weight)) for a, x in series.items() if a]
        else:  # A cast or a quotient is linear in its first operand.
            own = self._body.steps[step.args[0]].dtype
            for order, x in ((a, x) for a, x in operands[0].items() if a):
                value = self._apply(step, self._step(_Multiple(1, x.step), own), *step.args[1:])
                terms.append((order, _Multiple(x.weight, value)))
        found: _Series = {}
        for order, term in terms:
            found[order] = self._sum(found[order], term, dtype) if order in found else term
        return found

    def _apply(self, like: Apply, *args: int) -> int:
        return self._body.append(replace(like, args=args))

    def _step(self, x: _Multiple, dtype: DType) -> int:
        if x.step is not None and x.weight == 1:
            return x.step
        number = self._body.append(Immediate(dtype, Scalar.of(x.weight, dtype)))
        return (
            number if x.step is None else self._body.append(Apply(dtype, "Mul", (x.step, number)))
        )

    def _product(self, x: _Multiple, y: _Multiple, dtype: DType) -> _Multiple:
        if x.step is None or y.step is None:
            return _Multiple(x.weight * y.weight, y.step if x.step is None else x.step)
        step = Apply(dtype, "Mul", tuple(sorted((x.step, y.step))))
        return _Multiple(x.weight * y.weight, self._body.append(step))

    def _sum(self, x: _Multiple, y: _Multiple, dtype: DType) -> _Multiple:
        if x.step == y.step:
            return _Multiple(x.weight + y.weight, x.step)
        step = Apply(dtype, "Add", (self._step(x, dtype), self._step(y, dtype)))
        return _Multiple(1, self._body.append(step))


#: The sign that each operand has in a function's result.
_SIGNS = {"Neg": (-1,), "Add": (1, 1), "Sub": (1, -1)}
