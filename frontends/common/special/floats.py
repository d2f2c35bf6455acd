"""Functions that hang on how an f32 or an f64 is stored."""

from __future__ import annotations

import math

import numpy as np

from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops.core import BitCast


def _bits(x: Tensor) -> Tensor:
    return x.then(BitCast(f"i{8 * x.dtype.bytes}"))


def sign_bit(x: Tensor) -> Tensor:
    """Whether it is set, as for -0 and some NaNs."""
    return _bits(x) < 0


def copy_sign(x: Tensor, sign: Tensor) -> Tensor:
    return where(sign_bit(sign), -abs(x), abs(x))


def next_after(x: Tensor, goal: Tensor) -> Tensor:
    """The neighbour of x toward the goal."""
    bits, least = _bits(x), x.like(float(np.finfo(x.dtype.numpy).smallest_subnormal))
    moved = where((x < goal).apply("Equal", x > 0), bits + 1, bits - 1).then(BitCast(x.dtype.name))
    moved = where(x.apply("Equal", 0), copy_sign(least, goal), moved)
    return where((x < goal) | (x > goal), moved, where(x.apply("IsNaN"), x, goal))


def fraction_and_exponent(x: Tensor) -> list[Tensor]:
    """A magnitude from a half up to 1, and its power of two. 0, inf and NaN stay, with 0."""
    facts = np.finfo(x.dtype.numpy)
    width, half = int(facts.nmant), int(facts.maxexp) - 2
    is_tiny = abs(x) < float(facts.smallest_normal)
    bits = _bits(where(is_tiny, x * 2.0**width, x))
    power = bits.apply("ShiftRight", width).apply("BitwiseAnd", 2 * half + 3) - half
    fraction = (bits - power.apply("ShiftLeft", width)).then(BitCast(x.dtype.name))
    is_plain = (abs(x) > 0) & (abs(x) < math.inf)
    return [where(is_plain, fraction, x), where(is_plain, where(is_tiny, power - width, power), 0)]


def times_power_of_two(x: Tensor, power: Tensor) -> Tensor:
    """For an integer power. Three factors reach from the least f64 to the greatest."""
    left, y = power.cast(DType.i64).apply("Max", -3000).apply("Min", 3000), x.cast(DType.f64)
    for parts in (3, 2, 1):
        part = left / parts
        y, left = y * (part + 1023).apply("ShiftLeft", 52).then(BitCast("f64")), left - part
    return y.cast(x.dtype)


def hypot(a: Tensor, b: Tensor) -> Tensor:
    """The length of (a, b), though a square would overflow or vanish. Infinity beats NaN."""
    x, y = (abs(z).cast(DType.f64) for z in (a, b))
    if a.dtype is DType.f32:
        length = (x * x + y * y).apply("Sqrt").cast(a.dtype)
    else:
        long = x.apply("Max", y)
        ratio = where(long > 0, x.apply("Min", y) / long, 0)
        length = long * (ratio * ratio + 1).apply("Sqrt")
    return where(a.apply("IsInf") | b.apply("IsInf"), math.inf, length)
