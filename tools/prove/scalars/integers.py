"""Integers as whole numbers that wrap. The solver divides these far sooner than bit-vectors."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import z3

from saturant.graph.dtypes import INTEGERS, DType, Scalar
from saturant.tools.prove.pattern import Hidden
from saturant.tools.prove.scalars.bits import Bits

DIVISIONS = ("Div", "FloorDiv", "Mod", "Fmod")

_WRAPPING: dict[str, Callable[..., Any]] = {
    "Neg": operator.neg,
    "Abs": z3.Abs,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
}
_IN_RANGE: dict[str, Callable[..., Any]] = {
    "Max": lambda a, b: z3.If(a < b, b, a),
    "Min": lambda a, b: z3.If(a < b, a, b),
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
}


class Integers(Bits):
    """As `Bits`. Raises `Hidden` for a float, and for a function of an integer's bits."""

    def variable(self, name: str, dtype: DType) -> Any:
        if dtype is DType.bool:
            return super().variable(name, dtype)
        self.facts.append(self._fits(x := z3.Int(name), dtype))
        return x

    def constant(self, scalar: Scalar) -> Any:
        if scalar.dtype is DType.bool:
            return super().constant(scalar)
        if scalar.dtype not in INTEGERS:
            raise Hidden
        return z3.IntVal(int(scalar.value))

    def decode(self, model: Any, element: Any, dtype: DType) -> Scalar:
        if dtype is DType.bool:
            return super().decode(model, element, dtype)
        return Scalar.of(np.array(model.eval(element, True).as_long(), dtype.numpy), dtype)

    def apply(self, function: str | DType, dtype: DType, *args: Any) -> Any:
        if dtype is DType.bool or function in ("Where", DType.bool):
            return super().apply(function, dtype, *args)
        if isinstance(function, DType):
            return args[0] if function is dtype else self._wrapped(args[0], function)
        if function in _IN_RANGE:
            return _IN_RANGE[function](*args)
        if function in DIVISIONS:
            return self._divided(function, dtype, *args)
        if function not in _WRAPPING:
            raise Hidden
        return self._wrapped(_WRAPPING[function](*args), dtype)

    def _fits(self, x: Any, dtype: DType) -> Any:
        if dtype not in INTEGERS:
            raise Hidden
        limits = np.iinfo(dtype.numpy)
        return z3.And(limits.min <= x, x <= limits.max)

    def _wrapped(self, x: Any, dtype: DType) -> Any:
        fits, turns = self._fits(x, dtype), z3.Function(f"turns.{dtype}", x.sort(), x.sort())
        result = z3.If(fits, x, x - turns(x) * (1 << 8 * dtype.bytes))
        self.facts.append(self._fits(result, dtype))
        return result

    def _divided(self, function: str, dtype: DType, a: Any, b: Any) -> Any:
        quotient = z3.Function("truncated", *[z3.IntSort()] * 3)(a, b)
        rest = a - quotient * b
        signs = z3.If(a >= 0, z3.And(rest >= 0, rest <= a), z3.And(rest <= 0, rest >= a))
        sizes = z3.And(z3.Abs(rest) < z3.Abs(b), z3.Abs(quotient) <= z3.Abs(a))
        self.facts.append(z3.Or(b == 0, z3.And(signs, sizes)))
        if function in ("FloorDiv", "Mod"):
            is_high = z3.And(rest != 0, (a < 0) != (b < 0))
            quotient, rest = z3.If(is_high, quotient - 1, quotient), z3.If(is_high, rest + b, rest)
        result = self._wrapped(quotient, dtype) if function.endswith("Div") else rest
        return z3.If(b == 0, 0, result)
