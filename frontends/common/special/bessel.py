"""Bessel functions of the orders 0 and 1: a series near 0, and an asymptotic form beyond."""

from __future__ import annotations

import math

from saturant.frontends.common.special.series import fitted, in_f64
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor, where

#: Beyond this, I overflows in f64.
_LIMIT = 720.0


def _with_parity(x: Tensor, order: int, y: Tensor) -> Tensor:
    """A function of x, from that of its magnitude."""
    return where(x < 0, -y, y) if order else y


def _near_i(x: Tensor, dtype: DType, order: int) -> Tensor:
    series = fitted(f"i{order}", abs(x), dtype)
    return series * x if order else series


def _scaled_i(x: Tensor, dtype: DType, order: int) -> Tensor:
    far = fitted(f"i{order}_tail", 1 / abs(x), dtype) / abs(x).apply("Sqrt")
    return where(abs(x) < 8, _near_i(x, dtype, order), _with_parity(x, order, far))


@in_f64
def modified_first(x: Tensor, dtype: DType, order: int, is_scaled: bool) -> Tensor:
    """I, which is scaled by exp(-|x|)."""
    if is_scaled:
        return _scaled_i(x, dtype, order)
    x = x.apply("Max", -_LIMIT).apply("Min", _LIMIT)
    half = (abs(x) * 0.5).apply("Exp")  # The whole exponential overflows before the result does.
    return half * _scaled_i(x, dtype, order) * half


@in_f64
def modified_second(x: Tensor, dtype: DType, order: int, is_scaled: bool) -> Tensor:
    """K, which is scaled by exp(x)."""
    growth, regular = x.apply("Exp"), fitted(f"k{order}", x * x, dtype)
    singular = (x.apply("Log") - math.log(2)) * growth * _near_i(x, dtype, order)
    near = where(
        x.apply("Equal", 0), math.inf, regular / x + singular if order else regular - singular
    )
    far = fitted(f"k{order}_tail", 1 / x, dtype) / x.apply("Sqrt")
    if is_scaled:
        return where(x < 2, near * growth, far)
    return where(x < 2, near, far * (-x).apply("Exp"))


def _wave(a: Tensor, dtype: DType, order: int, quarters: int) -> Tensor:
    """J for a >= 8, or a quarter of a turn later, Y. The angle is never shifted, and so rounded."""
    sine, cosine = (a.cast(dtype).apply(name).cast(a.dtype) for name in ("Sin", "Cos"))
    along, across = cosine + sine, sine - cosine
    for _ in range(order + quarters):
        along, across = across, -along
    p, q = (fitted(f"{name}{order}", 1 / (a * a), dtype) for name in "pq")
    wave = (p * along - q / a * across) / (a.apply("Sqrt") * math.sqrt(math.pi))
    return where(a.apply("IsInf"), 0, wave)


def _near_j(x: Tensor, dtype: DType, order: int) -> Tensor:
    series = fitted(f"j{order}", x * x, dtype)
    return series * x if order else series


@in_f64
def first(x: Tensor, dtype: DType, order: int) -> Tensor:
    """J."""
    far = _with_parity(x, order, _wave(abs(x), dtype, order, 0))
    return where(abs(x) < 8, _near_j(x, dtype, order), far)


@in_f64
def second(x: Tensor, dtype: DType, order: int) -> Tensor:
    """Y."""
    regular = fitted(f"y{order}", x * x, dtype)
    singular = x.apply("Log") * _near_j(x, dtype, order) * (2 / math.pi)
    near = singular + (regular * x - (2 / math.pi) / x if order else regular)
    return where(x.apply("Equal", 0), -math.inf, where(x < 8, near, _wave(x, dtype, order, 1)))
