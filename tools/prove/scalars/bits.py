"""Elements as the machine holds them: IEEE floats, bit-vectors and truth values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import z3

from saturant.graph.dtypes import FLOATS, SIGNED, DType, Scalar
from saturant.graph.ops.elementwise import FUNCTIONS

_NEAREST, _NEGATION = z3.RNE(), z3.Z3_OP_FPA_NEG
_FLOAT_SORTS = {DType.f32: z3.Float32(), DType.f64: z3.Float64()}

#: The functions that are defined by another, with its operands exchanged.
_MIRRORS = {"Greater": "Less", "GreaterOrEqual": "LessOrEqual"}
#: The transcendental functions of which more is known than their special values, and where each
#: gives a number.
DOMAINS = {
    **dict.fromkeys(("Exp", "Expm1", "Erf", "Sinh", "Cosh", "Tanh"), (-math.inf, math.inf)),
    **dict.fromkeys(("Sin", "Cos", "Tan", "Atan"), (-math.inf, math.inf)),
    "Log": (0, math.inf),
    "Log1p": (-1, math.inf),
    "Asin": (-1, 1),
    "Acos": (-1, 1),
}
_EVEN = ("Cos", "Cosh")
#: The exponents for which a power is known to be a product.
SMALL_POWERS = range(9)

_BOOLS: dict[str, Callable[..., Any]] = {
    "Not": z3.Not,
    "And": z3.And,
    "Or": z3.Or,
    "Xor": z3.Xor,
    "Equal": operator.eq,
}


def _unless_zero(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: z3.If(b == 0, b, function(a, b))


def _floor_quotient(a: Any, b: Any) -> Any:
    return z3.If(z3.And(z3.SRem(a, b) != 0, (a < 0) != (b < 0)), a / b - 1, a / b)


_INTEGERS: dict[str, Callable[..., Any]] = {
    "Neg": operator.neg,
    "BitwiseNot": operator.invert,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Equal": operator.eq,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "ShiftLeft": operator.lshift,
}
_SIGNED: dict[str, Callable[..., Any]] = _INTEGERS | {
    "Abs": lambda a: z3.If(a < 0, -a, a),
    "Sign": lambda a: z3.If(a < 0, -1, z3.If(a == 0, a, 1)),
    "Div": _unless_zero(operator.truediv),
    "FloorDiv": _unless_zero(_floor_quotient),
    "Mod": _unless_zero(operator.mod),
    "Fmod": _unless_zero(z3.SRem),
    "Max": lambda a, b: z3.If(a < b, b, a),
    "Min": lambda a, b: z3.If(a < b, a, b),
    "Less": operator.lt,
    "Before": operator.lt,
    "LessOrEqual": operator.le,
    "ShiftRight": operator.rshift,
}
_UNSIGNED: dict[str, Callable[..., Any]] = _INTEGERS | {
    "Abs": lambda a: a,
    "Sign": lambda a: z3.If(a == 0, a, 1),
    "Div": _unless_zero(z3.UDiv),
    "FloorDiv": _unless_zero(z3.UDiv),
    "Mod": _unless_zero(z3.URem),
    "Fmod": _unless_zero(z3.URem),
    "Max": lambda a, b: z3.If(z3.ULT(a, b), b, a),
    "Min": lambda a, b: z3.If(z3.ULT(a, b), a, b),
    "Less": z3.ULT,
    "LessOrEqual": z3.ULE,
    "ShiftRight": z3.LShR,
}


def _sign(a: Any) -> Any:
    zero, one = z3.FPVal(0, a.sort()), z3.FPVal(1, a.sort())
    return z3.If(z3.fpIsNaN(a), a, z3.If(a < zero, -one, z3.If(a > zero, one, zero)))


def _commuted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Order the operands of a commutative function: the solver takes minutes to see through it."""
    return lambda *pair: function(_NEAREST, *sorted(pair, key=lambda x: x.get_id()))


def _is_one(x: Any) -> bool:
    return bool(z3.is_fp_value(x) and x.eq(z3.FPVal(1, x.sort())))


def _product(a: Any, b: Any) -> Any:
    """Signs and factors of 1 are taken out, since the solver would multiply bit by bit."""
    for x, y in ((a, b), (b, a)):
        if z3.is_app_of(x, _NEGATION) or (z3.is_fp_value(x) and x.isNegative()):
            return z3.fpNeg(_product(z3.simplify(z3.fpNeg(x)), y))
        if _is_one(x):
            return y
    if a.eq(b) and z3.is_app_of(a, z3.Z3_OP_FPA_ABS):
        a = b = a.arg(0)
    return _commuted(z3.fpMul)(a, b)


_FLOATS: dict[str, Callable[..., Any]] = {
    "Neg": z3.fpNeg,
    "Abs": z3.fpAbs,
    "Sign": _sign,
    "Floor": lambda a: z3.fpRoundToIntegral(z3.RTN(), a),
    "Ceil": lambda a: z3.fpRoundToIntegral(z3.RTP(), a),
    "Trunc": lambda a: z3.fpRoundToIntegral(z3.RTZ(), a),
    "Round": lambda a: z3.fpRoundToIntegral(_NEAREST, a),
    "Sqrt": lambda a: z3.fpSqrt(_NEAREST, a),
    "IsNaN": z3.fpIsNaN,
    "IsInf": z3.fpIsInf,
    "Add": _commuted(z3.fpAdd),
    "Sub": lambda a, b: _commuted(z3.fpAdd)(a, z3.simplify(z3.fpNeg(b))),
    "Mul": _product,
    "Div": lambda a, b: a if _is_one(b) else z3.fpDiv(_NEAREST, a, b),
    "Equal": z3.fpEQ,
    "Less": z3.fpLT,
    "LessOrEqual": z3.fpLEQ,
}


def sort_of(dtype: DType) -> Any:
    if dtype in FLOATS:
        return _FLOAT_SORTS[dtype]
    return z3.BoolSort() if dtype is DType.bool else z3.BitVecSort(8 * dtype.bytes)


class Bits:
    """Builds elements, and gathers what is known of the functions that it leaves uninterpreted."""

    def __init__(self) -> None:
        self.facts: list[Any] = []
        self.ties: dict[str, Any] = {}
        """For each Max or Min of floats, whether it takes its first operand of two zeros."""
        self._tied: list[Any] = []  # Keeps the operands alive, and so their ids their own.

    def variable(self, name: str, dtype: DType) -> Any:
        return z3.Const(name, sort_of(dtype))

    def constant(self, scalar: Scalar) -> Any:
        if scalar.dtype is DType.bool:
            return z3.BoolVal(bool(scalar.bits))
        bits = z3.BitVecVal(scalar.bits, 8 * scalar.dtype.bytes)
        if scalar.dtype not in FLOATS:
            return bits
        return z3.simplify(z3.fpBVToFP(bits, sort_of(scalar.dtype)))

    def number(self, value: float, dtype: DType) -> Any:
        return self.constant(Scalar.of(value, dtype))

    def decode(self, model: Any, element: Any, dtype: DType) -> Scalar:
        """The element's value in a model."""
        if dtype is DType.bool:
            return Scalar(dtype, int(z3.is_true(model.eval(element, True))))
        if dtype in FLOATS and z3.is_true(model.eval(z3.fpIsNaN(element), True)):
            return Scalar.of(math.nan, dtype)
        bits = z3.fpToIEEEBV(model.eval(element, True)) if dtype in FLOATS else element
        return Scalar(dtype, model.eval(bits, True).as_long())

    def select(self, condition: Any, a: Any, b: Any) -> Any:
        return z3.If(condition, a, b)

    def same(self, a: Any, b: Any) -> Any:
        """The same value and sign, or NaN twice."""
        return a == b

    def level(self, a: Any, b: Any) -> Any:
        """The same, where the sign of a zero may be let go."""
        return self.same(a, b)

    def agree(self, a: Any, b: Any) -> Any:
        """That a rule may replace one by the other."""
        return self.same(a, b)

    def apply(self, function: str | DType, dtype: DType, *args: Any) -> Any:
        """An elementwise function, or a cast, of operands the last of which has this dtype."""
        if isinstance(function, DType):
            return args[0] if function is dtype else self._cast(args[0], dtype, function)
        if function == "Where":
            return self.select(*args)
        if function in _MIRRORS:
            return self.apply(_MIRRORS[function], dtype, *reversed(args))
        if dtype in FLOATS:
            if function in ("Max", "Min"):
                return self._extreme(function, dtype, *args)
            return self._float(function, dtype, *args)
        if function == "Pow":
            return self._integer_power(dtype, *args)
        known = _BOOLS if dtype is DType.bool else _SIGNED if dtype in SIGNED else _UNSIGNED
        return known.get(function, partial(self._uninterpreted, function, dtype))(*args)

    def _float(self, function: str, dtype: DType, *args: Any) -> Any:
        if function in _FLOATS:
            return _FLOATS[function](*args)
        if function in _EVEN:
            args = (z3.fpAbs(args[0].arg(0) if z3.is_app_of(args[0], _NEGATION) else args[0]),)
        result = self._uninterpreted(function, dtype, *args)
        if len(args) == 1 and not FUNCTIONS[function].predicate:
            self._note_special_values(function, dtype, args[0], result)
        elif function == "Pow":
            one = self.number(1, dtype)
            self.facts.append(
                z3.Implies(z3.Or(z3.fpIsZero(args[1]), args[0] == one), result == one)
            )
            self.facts.append(z3.Implies(args[1] == one, result == args[0]))
            return self._known_power(dtype, args[0], args[1], result)
        return result

    def _known_power(self, dtype: DType, a: Any, b: Any, unknown: Any) -> Any:
        """`Pow` is defined to be a product, a quotient or a root for three exponents."""
        if b.eq(self.number(2, dtype)):
            return _product(a, a)
        if b.eq(self.number(-1, dtype)):
            return _FLOATS["Div"](self.number(1, dtype), a)
        if b.eq(self.number(0.5, dtype)):
            return z3.If(z3.Or(z3.fpIsInf(a), z3.fpIsZero(a)), z3.fpAbs(a), _FLOATS["Sqrt"](a))
        return unknown

    def _uninterpreted(self, function: str, dtype: DType, *args: Any) -> Any:
        result = z3.BoolSort() if FUNCTIONS[function].predicate else sort_of(dtype)
        return z3.Function(f"{function}.{dtype}", *(x.sort() for x in args), result)(*args)

    def _note_special_values(self, function: str, dtype: DType, x: Any, result: Any) -> None:
        """Where the result is NaN, and where it is a zero, a one or an infinity by definition."""
        points = np.array([0.0, -0.0, 1, -1, math.inf, -math.inf], dtype.numpy)
        with np.errstate(all="ignore"):
            values = FUNCTIONS[function].meaning(points)
        for point, value in zip(points, values, strict=True):
            if value in (0, 1, -1) or not np.isfinite(value):
                pair = self.number(point, dtype), self.number(value, dtype)
                self.facts.append(z3.Implies(x == pair[0], result == pair[1]))
        if function in DOMAINS:
            low, high = (self.number(end, dtype) for end in DOMAINS[function])
            defined = z3.And(low <= x, x <= high)
            self.facts.append(z3.Or(z3.fpIsInf(x), z3.fpIsNaN(result) != defined))

    def _extreme(self, function: str, dtype: DType, a: Any, b: Any) -> Any:
        self._tied += [z3.simplify(self._key(x)) for x in (a, b)]
        name = f"{function}.{self._tied[-2].get_id()}.{self._tied[-1].get_id()}"
        tie = self.ties.setdefault(name, z3.Bool(name))
        wins = self.apply("Greater" if function == "Max" else "Less", dtype, a, b)
        tied = z3.And(self.apply("Equal", dtype, a, b), tie)
        return self.select(z3.Or(self.apply("IsNaN", dtype, a), wins, tied), a, b)

    def _key(self, element: Any) -> Any:
        """One term that identifies a float."""
        return element

    def _integer_power(self, dtype: DType, a: Any, b: Any) -> Any:
        result, power = self._uninterpreted("Pow", dtype, a, b), self.number(1, dtype)
        for exponent in SMALL_POWERS:
            result, power = z3.If(b == exponent, power, result), power * a
        if dtype in SIGNED:
            result = z3.If(b == -1, z3.If(z3.Or(a == 1, a == -1), a, 0), result)
        return result

    def _cast(self, x: Any, source: DType, dtype: DType) -> Any:
        if source is DType.bool:
            return self.select(x, self.number(1, dtype), self.number(0, dtype))
        if dtype is DType.bool:
            return z3.Not(self.apply("Equal", source, x, self.number(0, source)))
        if source in FLOATS or dtype in FLOATS:
            return self._cast_float(x, source, dtype)
        added = 8 * (dtype.bytes - source.bytes)
        if added < 0:
            return z3.Extract(8 * dtype.bytes - 1, 0, x)
        return (z3.SignExt if source in SIGNED else z3.ZeroExt)(added, x)

    def _cast_float(self, x: Any, source: DType, dtype: DType) -> Any:
        if dtype in FLOATS:
            whole = z3.fpSignedToFP if source in SIGNED else z3.fpUnsignedToFP
            return (z3.fpFPToFP if source in FLOATS else whole)(_NEAREST, x, sort_of(dtype))
        limits = np.iinfo(dtype.numpy)
        result = (z3.fpToSBV if dtype in SIGNED else z3.fpToUBV)(z3.RTZ(), x, sort_of(dtype))
        result = z3.If(x <= self.number(float(limits.min), source), limits.min, result)
        result = z3.If(x >= self.number(float(limits.max + 1), source), limits.max, result)
        return z3.If(z3.fpIsNaN(x), 0, result)
