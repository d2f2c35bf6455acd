"""The tails of the normal distribution, and their inverses."""

from __future__ import annotations

import math

from saturant.frontends.common.special.series import fitted, in_f64
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor, where

#: The exponential of a square beyond this one's is 0 or infinite in f64.
_LIMIT = 28.0


def _exp_of_square(a: Tensor, dtype: DType, sign: int) -> Tensor:
    """exp(sign a^2) for a >= 0. Rounding the square would cost as many digits as it has."""
    a = a.apply("Min", _LIMIT)
    if dtype is DType.f32:
        return (a * a * sign).apply("Exp")
    short = (a * 4096).apply("Floor") / 4096
    rest = ((a - short) * (a + short) * sign).apply("Expm1")
    return (short * short * sign).apply("Exp") * (rest + 1)


def _scaled_tail(a: Tensor, dtype: DType) -> Tensor:
    t = 4 / (a + 4)
    return t * fitted("erfcx", t, dtype)


@in_f64
def erfc(x: Tensor, dtype: DType) -> Tensor:
    """1 - erf(x)."""
    tail = _exp_of_square(abs(x), dtype, -1) * _scaled_tail(abs(x), dtype)
    return where(x < 0, 2 - tail, tail)


@in_f64
def erfcx(x: Tensor, dtype: DType) -> Tensor:
    """exp(x^2) erfc(x)."""
    tail = _scaled_tail(abs(x), dtype)
    return where(x < 0, _exp_of_square(abs(x), dtype, 1) * 2 - tail, tail)


def _inverse(y: Tensor, room: Tensor, dtype: DType, *, is_far: bool) -> Tensor:
    """erfinv(y), where `room` is 1 - y^2. If it `is_far`, that may be below the epsilon of f64."""
    w = -room.apply("Log")
    root = w.apply("Sqrt")
    tail = fitted("erfinv_tail", root, dtype)
    if is_far:
        tail = where(root < 6.25, tail, fitted("erfinv_far", root.apply("Log"), dtype))
    tail = where(w.apply("IsInf"), w, root * tail)
    return y * where(w < 6.25, fitted("erfinv", w, dtype), tail)


@in_f64
def erfinv(y: Tensor, dtype: DType) -> Tensor:
    return _inverse(y, (1 - y) * (y + 1), dtype, is_far=False)


@in_f64
def ndtri(p: Tensor, dtype: DType) -> Tensor:
    """The quantile of the standard normal distribution."""
    return _inverse(p * 2 - 1, p * (1 - p) * 4, dtype, is_far=True) * math.sqrt(2)
