"""Floats without rounding: real numbers, with NaN, two infinities and two zeros."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import z3

from saturant.graph.dtypes import FLOATS, SIGNED, DType, Scalar
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.tools.prove.scalars.bits import DOMAINS, SMALL_POWERS, Bits, sort_of

_ODD = ("Expm1", "Log1p", "Erf", "Tanh", "Sinh", "Sin", "Tan", "Asin", "Atan")
"""The functions that keep the sign of a zero."""
_INCREASING = ("Exp", "Erf", "Atan")


class Real(NamedTuple):
    """`value` counts only if it is finite, and `negative` is the sign bit of all but NaN."""

    nan: Any
    infinite: Any
    negative: Any
    value: Any

    @property
    def finite(self) -> Any:
        return z3.Not(z3.Or(self.nan, self.infinite))

    @property
    def zero(self) -> Any:
        return z3.And(self.finite, self.value == 0)


def _real(nan: Any, infinite: Any, negative: Any, value: Any) -> Real:
    """NaN overrides an infinity, and `negative` is only for an infinity or a zero."""
    sign = z3.If(z3.Or(infinite, value == 0), negative, value < 0)
    return Real(z3.Or(nan), z3.And(infinite, z3.Not(nan)), sign, value)


def _neg(a: Real) -> Real:
    return a._replace(negative=z3.Not(a.negative), value=-a.value)


def _abs(a: Real) -> Real:
    return a._replace(negative=z3.BoolVal(False), value=z3.If(a.value < 0, -a.value, a.value))


def _add(a: Real, b: Real) -> Real:
    nan = z3.Or(a.nan, b.nan, z3.And(a.infinite, b.infinite, a.negative != b.negative))
    zeros = z3.And(a.negative, b.negative)
    sign = z3.If(a.infinite, a.negative, z3.If(b.infinite, b.negative, zeros))
    return _real(nan, z3.Or(a.infinite, b.infinite), sign, a.value + b.value)


def _mul(a: Real, b: Real) -> Real:
    nan = z3.Or(a.nan, b.nan, z3.And(a.infinite, b.zero), z3.And(a.zero, b.infinite))
    infinite = z3.And(z3.Or(a.infinite, b.infinite), z3.Not(nan))
    return Real(nan, infinite, a.negative != b.negative, a.value * b.value)


def _reciprocal(a: Real) -> Real:
    return Real(a.nan, a.zero, a.negative, z3.If(z3.Or(a.infinite, a.value == 0), 0, 1 / a.value))


def _less(a: Real, b: Real) -> Any:
    least = z3.And(a.negative, z3.Not(z3.And(b.infinite, b.negative)))
    ordered = z3.If(a.infinite, least, z3.If(b.infinite, z3.Not(b.negative), a.value < b.value))
    return z3.And(z3.Not(a.nan), z3.Not(b.nan), ordered)


def _at_most(a: Real, b: Real) -> Any:
    return z3.Not(z3.Or(a.nan, b.nan, _less(b, a)))


def _floor(x: Any) -> Any:
    return z3.ToReal(z3.ToInt(x))


def _nearest(x: Any) -> Any:
    up = z3.ToInt(x + 0.5)
    return z3.ToReal(z3.If(z3.And(z3.ToReal(up) == x + 0.5, up % 2 == 1), up - 1, up))


def _whole(rounding: Callable[[Any], Any]) -> Callable[[Real], Real]:
    return lambda a: a._replace(value=rounding(a.value))


_ALGEBRAIC: dict[str, Callable[..., Any]] = {
    "Neg": _neg,
    "Abs": _abs,
    "Sign": lambda a: _real(
        a.nan, False, False, z3.If(a.zero, z3.RealVal(0), z3.If(a.negative, z3.RealVal(-1), 1))
    ),
    "Floor": _whole(_floor),
    "Ceil": _whole(lambda x: -_floor(-x)),
    "Trunc": _whole(lambda x: z3.If(x < 0, -_floor(-x), _floor(x))),
    "Round": _whole(_nearest),
    "IsNaN": lambda a: a.nan,
    "IsInf": lambda a: a.infinite,
    "Add": _add,
    "Sub": lambda a, b: _add(a, _neg(b)),
    "Mul": _mul,
    "Div": lambda a, b: _mul(a, _reciprocal(b)),
    "Equal": lambda a, b: z3.And(_at_most(a, b), _at_most(b, a)),
    "Less": _less,
    "LessOrEqual": _at_most,
}

#: Functions of x in terms of e^x.
_BY_EXPONENTIAL: dict[str, Callable[[Any], Any]] = {
    "Expm1": lambda e: e - 1,
    "Sinh": lambda e: (e - 1 / e) / 2,
    "Cosh": lambda e: (e + 1 / e) / 2,
    "Tanh": lambda e: (e * e - 1) / (e * e + 1),
}


class Reals(Bits):
    """As `Bits`, but for floats. A transcendental function is known by laws at its points."""

    def __init__(self, precision: DType = DType.f64) -> None:
        super().__init__()
        self._precision = precision
        """That of the result. A cast to less is no mere rounding of it."""
        self._points: defaultdict[str, list[tuple[Any, Any]]] = defaultdict(list)

    def variable(self, name: str, dtype: DType) -> Any:
        if dtype not in FLOATS:
            return super().variable(name, dtype)
        flags = (z3.Bool(f"{name}.{flag}") for flag in Real._fields[:3])
        nan, infinite, negative = flags
        return _real(nan, infinite, negative, z3.Real(name))

    def constant(self, scalar: Scalar) -> Any:
        if scalar.dtype not in FLOATS:
            return super().constant(scalar)
        x = scalar.value
        flags = map(z3.BoolVal, (math.isnan(x), math.isinf(x), math.copysign(1, x) < 0))
        nan, infinite, negative = flags
        return Real(nan, infinite, negative, z3.RealVal(Fraction(x if math.isfinite(x) else 0)))

    def decode(self, model: Any, element: Any, dtype: DType) -> Scalar:
        if dtype not in FLOATS:
            return super().decode(model, element, dtype)
        nan, infinite, negative = (z3.is_true(model.eval(flag, True)) for flag in element[:3])
        value = model.eval(element.value, True)
        exact = (value.approx(30) if z3.is_algebraic_value(value) else value).as_fraction()
        size = math.nan if nan else math.inf if infinite else float(min(abs(exact), 1 << 1023))
        return Scalar.of(-size if negative else size, dtype)

    def select(self, condition: Any, a: Any, b: Any) -> Any:
        if not isinstance(a, Real):
            return super().select(condition, a, b)
        return Real(*(z3.If(condition, x, y) for x, y in zip(a, b, strict=True)))

    def same(self, a: Any, b: Any) -> Any:
        if not isinstance(a, Real):
            return a == b
        signs = z3.Or(a.nan, a.negative == b.negative)
        return z3.And(self.agree(a, b), a.nan == b.nan, signs)

    def level(self, a: Any, b: Any) -> Any:
        return z3.Or(self.same(a, b), z3.And(a.zero, b.zero)) if isinstance(a, Real) else a == b

    def agree(self, a: Any, b: Any) -> Any:
        if not isinstance(a, Real):
            return a == b
        return z3.And(a.finite == b.finite, z3.Implies(a.finite, a.value == b.value))

    def _key(self, element: Any) -> Any:
        return z3.Function("key", *(x.sort() for x in element), z3.BoolSort())(*element)

    def _float(self, function: str, dtype: DType, *args: Any) -> Any:
        if function in _ALGEBRAIC:
            return _ALGEBRAIC[function](*args)
        if function == "Sqrt":
            return self._root(*args)
        if function == "Pow":
            return self._power(dtype, *args)
        if function in DOMAINS:
            return self._transcendental(function, dtype, *args)
        sort = z3.BoolSort() if FUNCTIONS[function].predicate else None
        return self._opaque(function, *args, sort=sort)

    def _opaque(self, name: str, *args: Real, sort: Any = None) -> Any:
        """An uninterpreted function, whose result is a `Real` unless it has this sort."""
        parts = [x for a in args for x in (*a[:3], z3.If(a.finite, a.value, 0))]

        def part(suffix: str, result: Any) -> Any:
            return z3.Function(name + suffix, *(x.sort() for x in parts), result)(*parts)

        if sort is not None:
            return part("", sort)
        nan, infinite, negative = (part(flag, z3.BoolSort()) for flag in Real._fields[:3])
        return _real(nan, infinite, negative, part("", z3.RealSort()))

    def _root(self, a: Real) -> Real:
        root = z3.FreshReal()
        self.facts.append(z3.And(root >= 0, root * root == z3.If(a.value < 0, 0, a.value)))
        return _real(z3.Or(a.nan, z3.And(a.negative, z3.Not(a.zero))), a.infinite, a.negative, root)

    def _power(self, dtype: DType, a: Real, b: Real) -> Any:
        exponent = z3.simplify(z3.If(b.finite, b.value, z3.FreshReal()))
        if not z3.is_rational_value(exponent):
            return self._opaque("Pow", a, b)
        size = abs(exponent.as_fraction())
        if size == Fraction(1, 2):
            # Unlike a square root, a power takes -inf to inf, and -0 to +0.
            result = self._root(self.select(z3.Or(a.infinite, a.zero), _abs(a), a))
        elif size in SMALL_POWERS:
            result = self.number(1, dtype)
            for _ in range(int(size)):
                result = _mul(result, a)
        else:
            return self._opaque("Pow", a, b)
        return _reciprocal(result) if exponent.as_fraction() < 0 else result

    def _transcendental(self, function: str, dtype: DType, a: Real) -> Any:
        low, high = DOMAINS[function]
        defined = z3.And(
            _at_most(self.number(low, dtype), a), _at_most(a, self.number(high, dtype))
        )
        sign = a.negative if function in _ODD else False
        result = _real(z3.Not(defined), False, sign, self._value(function, a.value))
        for end in (-math.inf, math.inf, *[low] * function.startswith("Log")):
            with np.errstate(all="ignore"):
                limit = self.number(FUNCTIONS[function].meaning(np.array([end], float))[0], dtype)
            result = self.select(_ALGEBRAIC["Equal"](a, self.number(end, dtype)), limit, result)
        return result

    def _value(self, function: str, x: Any) -> Any:
        """The function at a real number. Outside its domain it is any number."""
        if function in _BY_EXPONENTIAL:
            return _BY_EXPONENTIAL[function](self._value("Exp", x))
        if function == "Log1p":
            return self._value("Log", 1 + x)
        y = z3.FreshReal()
        if function == "Log":
            self._note_point("Exp", y, z3.If(x > 0, x, 1))
        else:
            self._note_point(function, x, y)
        return y

    def _note_point(self, function: str, x: Any, y: Any) -> None:
        """Record that `function(x) == y`, with the laws that relate it to the earlier points."""
        points = self._points[function]
        if not points and function != "Acos":
            points.append((z3.RealVal(0), z3.RealVal(int(function in ("Exp", "Cos")))))
        for u, v in points:
            self.facts.append(z3.Implies(x == u, y == v))
            if function in _INCREASING:
                self.facts.append(z3.And((x < u) == (y < v), (x > u) == (y > v)))
            if function in (*_ODD, "Cos"):
                self.facts.append(z3.Implies(x == -u, y == (v if function == "Cos" else -v)))
        points.append((x, y))
        if function in ("Erf", "Sin", "Cos"):
            self.facts.append(z3.And(y >= -1, y <= 1))
        if function == "Exp":
            self.facts.append(y > 0)
            pairs = itertools.combinations_with_replacement(points[1:], 2)
            for (p, q), r in itertools.product(pairs, points):
                if any(point is points[-1] for point in (p, q, r)):
                    self.facts.append((p[0] + q[0] == r[0]) == (p[1] * q[1] == r[1]))

    def _cast_float(self, x: Any, source: DType, dtype: DType) -> Any:
        if source not in FLOATS:
            return _real(False, False, False, z3.ToReal(z3.BV2Int(x, source in SIGNED)))
        if dtype in FLOATS and dtype.bytes >= min(source.bytes, self._precision.bytes):
            return x
        return self._opaque(f"Cast.{dtype}", x, sort=None if dtype in FLOATS else sort_of(dtype))
