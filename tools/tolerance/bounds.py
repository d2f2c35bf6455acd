"""The range of correct results of an operation, given those of its operands.

Elementwise functions are evaluated at the corners of their operands' ranges, and sums and
products get the classical bound that holds in any order. The ranges allow for the rounding of
the reference as well as that of the program under test.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.ops import core, jagged, lists, mixes, named
from saturant.graph.ops.base import Op, Symbols
from saturant.tools.tolerance.columns import Fold, RowFold
from saturant.tools.tolerance.compare import Expected, rank


class Unpredictable(Exception):
    """Correct programs could give results too different to compare."""


#: Relative errors, in multiples of the dtype's epsilon.
_ROUNDING, _APPROXIMATION = 2, 8

_ROUNDED = frozenset({"Add", "Sub", "Mul", "Div", "Sqrt"})
_APPROXIMATED = frozenset(
    {"Exp", "Expm1", "Log", "Log1p", "Erf", "Pow", "Atan2"}
    | {"Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh"}
)

#: For functions that turn or jump away from zero: numbers the stretches on which they do not.
_STRETCHES: dict[str, Callable[..., Any]] = {
    "Equal": lambda a, b: 2 * (a < b) + (a > b),
    "Mod": np.floor_divide,
    "Fmod": np.floor_divide,
    "Pow": lambda a, b: np.where(a < 0, np.floor(b), 0),
    "Sin": lambda a: np.rint(a.astype(np.float64) / math.pi),
    "Tan": lambda a: np.rint(a.astype(np.float64) / math.pi),
    "Cos": lambda a: np.trunc(a.astype(np.float64) / math.pi),
}


def _require(condition: Any) -> None:
    if not np.all(condition):
        raise Unpredictable


def _finite(x: Array) -> Array:
    """The magnitudes in f64, with 0 for infinities and NaN."""
    return np.where(np.isfinite(x), np.abs(x), 0).astype(np.float64)


def radius(x: Expected) -> Array:
    """How far each element of a float tensor may be from the reference's."""
    return np.asarray(np.maximum(_finite(x.high - x.value), _finite(x.value - x.low)))


def _reach(x: Expected) -> Array:
    return np.asarray(_finite(x.value) + radius(x))


def _epsilon(x: Array) -> float:
    return float(np.finfo(x.dtype).eps)


def _hull(value: Array, samples: Sequence[Array]) -> Expected:
    """The range that holds the samples. They must agree on all but finite floats."""
    low = high = value
    free = np.isfinite(value) & (value.dtype.kind == "f")
    for sample in samples:
        same = (sample == value) | (np.isnan(sample) & np.isnan(value))
        _require(np.where(free, np.isfinite(sample), same))
        low = np.where(free & (rank(sample) < rank(low)), sample, low)
        high = np.where(free & (rank(sample) > rank(high)), sample, high)
    return Expected(value, low, high)


def _widen(x: Expected, error: Array) -> Expected:
    """`x` with room for an error, and for what an intermediate loses by leaving the range."""
    error = error + float(np.finfo(x.value.dtype).smallest_normal)
    ends = [np.asarray(end, x.value.dtype) for end in (x.low - error, x.high + error)]
    return _hull(x.value, ends)


def _either_zero(x: Expected) -> Expected:
    low, high = np.where(x.low == 0, -0.0, x.low), np.where(x.high == 0, 0.0, x.high)
    return Expected(x.value, low, high)


def _corners(x: Expected) -> list[Array]:
    if x.is_exact:
        return [x.value]
    return [x.low, x.high, np.where((x.low < 0) & (x.high > 0), 0, x.value)]


def _require_known_signs(factor: Expected, other: Expected) -> None:
    """An infinity times a number near zero could be anything."""
    if np.isinf(other.value).any():
        _require(np.isnan(factor.value) | (np.sign(factor.low) == np.sign(factor.high)))


def _sum(value: Array, terms: Array | int, size: Array, inherited: Array) -> Expected:
    """A sum in any order, given the sum of its terms' magnitudes and that of their errors."""
    _require(size < float(np.finfo(value.dtype).max) / 2)
    return _widen(Expected.exactly(value), inherited + (terms + 1) * _epsilon(value) * size)


@dataclass(frozen=True)
class Bounds:
    """Evaluates operations on ranges, for one binding of the symbols."""

    symbols: Symbols
    exact: bool
    """Whether arithmetic rounds as written. Otherwise rules may rearrange it."""

    def of(self, op: Op, operands: Sequence[Expected], *, fusable: bool = False) -> Expected:
        """The range of a result. `fusable` says that an operand may be an unrounded product."""
        if isinstance(op, jagged.Pool):
            op, operands = RowFold(op.function, operands[0].value), operands[1:]
        if op.lists or isinstance(op, lists.Pack):
            parts = zip(*((x.value, x.low, x.high) for x in operands), strict=True)
            return Expected(*(op.evaluate(self.symbols, *part) for part in parts))
        with np.errstate(all="ignore"):
            value = self._evaluate(op, [x.value for x in operands])
            if isinstance(op, core.Elementwise | core.Cast):
                return self._elementwise(op, value, operands, fusable)
            if isinstance(op, jagged.Search):
                ends = self._monotone(op, value, operands)
                _require(operands[0].is_exact and np.array_equal(ends.low, ends.high))
            if value.dtype.kind != "f":
                return Expected.exactly(value)
            if isinstance(op, Fold):
                return self._reduce(op, value, *operands)
            if isinstance(op, core.Contract | named.MatMul):
                return self._contract(op, value, *operands)
            if isinstance(op, mixes.Mix):
                (x,) = operands
                return _sum(value, 2 * op.terms, op.spread(_reach(x)), op.spread(radius(x)))
            if type(op) in _EXPANSIONS:
                relaxed = replace(self, exact=False)
                found = _EXPANSIONS[type(op)](op, _Range(relaxed, *operands)).range
                return _hull(value, [found.low, found.high])
            return self._monotone(op, value, operands)

    def _evaluate(self, op: Op, operands: Sequence[Array]) -> Array:
        return np.asarray(op.evaluate(self.symbols, *operands))

    def _monotone(self, op: Op, value: Array, operands: Sequence[Expected]) -> Expected:
        """An operation that only moves or chooses elements."""
        if all(x.is_exact for x in operands):
            return Expected.exactly(value)
        low = self._evaluate(op, [x.low for x in operands])
        return Expected(value, low, self._evaluate(op, [x.high for x in operands]))

    def _elementwise(
        self, op: Op, value: Array, operands: Sequence[Expected], fusable: bool
    ) -> Expected:
        result = Expected.exactly(value)
        if not all(x.is_exact for x in operands):
            corners = list(itertools.product(*map(_corners, operands)))
            result = _hull(value, [self._evaluate(op, corner) for corner in corners])
            if op.name in _STRETCHES:
                first, *others = (_STRETCHES[op.name](*corner) for corner in corners)
                _require([np.array_equal(first, other, equal_nan=True) for other in others])
        if value.dtype.kind != "f":
            return result
        if op.name in ("Max", "Min"):
            return _either_zero(result)
        if op.name in ("Add", "Sub") and (fusable or not self.exact):
            size = _reach(operands[0]) + _reach(operands[1])
            return _widen(result, _ROUNDING * _epsilon(value) * size)
        if op.name in _APPROXIMATED:
            return _widen(result, _APPROXIMATION * _epsilon(value) * _reach(result))
        narrowed = op.name == "Cast" and value.itemsize < operands[0].value.itemsize
        if (op.name in _ROUNDED or narrowed) and not self.exact:
            return _widen(result, _ROUNDING * _epsilon(value) * _reach(result))
        return result if self.exact else _either_zero(result)

    def _reduce(self, op: Fold, value: Array, x: Expected) -> Expected:
        def fold(values: Array) -> Array:
            return self._evaluate(op, [values])

        if op.function in ("Max", "Min"):
            return _either_zero(self._monotone(op, value, [x]))
        terms = self._evaluate(replace(op, function="Add"), [np.ones(x.value.shape)])
        if op.function == "Add":
            return _sum(value, terms, fold(_reach(x)), fold(radius(x)))
        _require_known_signs(x, x)
        # No partial product, in any order, may overflow or underflow.
        limit = math.sqrt(np.finfo(value.dtype).max)
        large = fold(np.maximum(_reach(x), 1))
        small = fold(np.where(_finite(x.value) == 0, 1, np.minimum(_finite(x.value), 1)))
        _require((large < limit) & (small > 1 / limit))
        size = fold(_reach(x))
        underflow = large * float(np.finfo(value.dtype).smallest_normal)
        return _sum(value, 2 * terms, size, size - fold(_finite(x.value)) + underflow)

    def _contract(self, op: Op, value: Array, a: Expected, b: Expected) -> Expected:
        def contract(left: Array, right: Array) -> Array:
            return self._evaluate(op, [left, right])

        _require_known_signs(a, b)
        _require_known_signs(b, a)
        terms = int(contract(np.ones(a.value.shape), np.ones(b.value.shape)).max(initial=0))
        inherited = contract(radius(a), _reach(b)) + contract(_reach(a), radius(b))
        return _sum(value, terms, contract(_reach(a), _reach(b)), inherited)


@dataclass(frozen=True)
class _Range:
    """A range with arithmetic, in which the named operations are written out."""

    bounds: Bounds
    range: Expected

    def apply(self, function: str, *others: _Range | float) -> _Range:
        value = self.range.value
        operands = [
            x.range if isinstance(x, _Range) else Expected.exactly(np.full_like(value, x))
            for x in others
        ]
        return _Range(
            self.bounds, self.bounds.of(core.Elementwise(function), [self.range, *operands])
        )

    def fold(self, function: str, axes: tuple[int, ...]) -> _Range:
        return _Range(self.bounds, self.bounds.of(core.Reduce(function, axes), [self.range]))

    def mean(self, axes: tuple[int, ...]) -> _Range:
        count = math.prod(self.range.value.shape[axis] for axis in axes)
        return self.fold("Add", axes).apply("Div", count)

    def __add__(self, other: _Range | float) -> _Range:
        return self.apply("Add", other)

    def __sub__(self, other: _Range | float) -> _Range:
        return self.apply("Sub", other)

    def __mul__(self, other: _Range | float) -> _Range:
        return self.apply("Mul", other)


def _softmax(op: named.Softmax, x: _Range) -> _Range:
    weights = (x - x.fold("Max", op.axes)).apply("Exp")
    return weights.apply("Div", weights.fold("Add", op.axes))


def _log_softmax(op: named.LogSoftmax, x: _Range) -> _Range:
    shifted = x - x.fold("Max", op.axes)
    return shifted - shifted.apply("Exp").fold("Add", op.axes).apply("Log")


def _layer_norm(op: named.LayerNorm, x: _Range) -> _Range:
    centred = x - x.mean(op.axes)
    variance = (centred * centred).mean(op.axes)
    return centred.apply("Div", (variance + op.epsilon.value).apply("Sqrt"))


def _sigmoid(op: named.Sigmoid, x: _Range) -> _Range:
    one = _Range(x.bounds, Expected.exactly(np.ones_like(x.range.value)))
    return one.apply("Div", x.apply("Neg").apply("Exp") + 1)


def _gelu_tanh(op: named.GeluTanh, x: _Range) -> _Range:
    return x * 0.5 * (((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)).apply("Tanh") + 1)


_EXPANSIONS: dict[type[Op], Callable[[Any, _Range], _Range]] = {
    named.ReduceMean: lambda op, x: x.mean(op.axes),
    named.Softmax: _softmax,
    named.LogSoftmax: _log_softmax,
    named.LayerNorm: _layer_norm,
    named.Relu: lambda op, x: x.apply("Max", 0),
    named.Sigmoid: _sigmoid,
    named.Gelu: lambda op, x: x * 0.5 * ((x * math.sqrt(0.5)).apply("Erf") + 1),
    named.GeluTanh: _gelu_tanh,
}
