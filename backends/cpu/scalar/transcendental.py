"""Exponentials, logarithms and their relatives as branch-free polynomials."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from saturant.backends.cpu.scalar import avx512, coefficients
from saturant.backends.cpu.scalar.floats import library
from saturant.backends.cpu.scalar.values import Value, outlined
from saturant.graph.dtypes import DType, Scalar

#: log(2) in two parts. The first is short, so its product with any exponent is exact.
_LN2 = {
    DType.f32: (22713 / 2**15, 1.4286068203094173e-06),
    DType.f64: (2977044472 / 2**32, -4.2009150726810846e-11),
}

#: Pi in two parts of f64, likewise, for f32 angles up to the limit.
_PI = (421657428 / 2**27, 1.984187159361081e-09)
_ANGLE_LIMIT = 2.0**23

#: From here on the function rounds to 1.
_ERF_LIMIT = {DType.f32: 4.0, DType.f64: 6.0}
_TANH_LIMIT = 20.0
#: Beyond this either way, an f32 exponential rounds to 0 or overflows.
_EXP_RANGE = 104.0


def _fraction_bits(x: Value) -> int:
    return int(np.finfo(x.dtype.numpy).nmant)


def _bias(x: Value) -> int:
    return int(np.finfo(x.dtype.numpy).maxexp) - 1


def _polynomial(x: Value, table: Mapping[DType, Sequence[float]], *lowest: float) -> Value:
    """The table's polynomial by Horner's rule, after the coefficients `lowest`."""
    *lower, highest = *lowest, *table[x.dtype]
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = total.multiply_add(x, coefficient)
    return total


def _power_of_two(exponent: Value, like: Value) -> Value:
    """The float whose exponent field is the low bits of `exponent`. A field of 0 gives 0."""
    return (exponent << _fraction_bits(like)).view(like.dtype)


def _split(x: Value, offset: int, *, precise: bool = True) -> tuple[Value, Value]:
    """`x = n log(2) + r` for the nearest whole n: an integer that ends in `n + offset`, and r."""
    # A sum of this size has no bits for a fraction, so adding rounds.
    shifter = 1.5 * 2 ** _fraction_bits(x) + offset
    shifted = x.multiply_add(1 / math.log(2), shifter)
    n, r = shifted - shifter, x
    for part in _LN2[x.dtype] if precise else (math.log(2),):
        r = n.multiply_add(-part, r)
    return shifted.view(DType[f"u{x.width}"]), r


def _split_wide(x: Value) -> tuple[Value, Value, Value]:
    """`exp(x) = a b exp(r)`: two powers of two reach the denormals and infinity, as one cannot."""
    exponents, r = _split(x, 2 * _bias(x))
    half = exponents >> 1
    return _power_of_two(half, x), _power_of_two(exponents - half, x), r


def _small_expm1(r: Value) -> Value:
    return _polynomial(r, coefficients.EXPM1).multiply_add(r * r, r)


def exp(x: Value) -> Value:
    if avx512.applies(x):
        shifted, r = _split(x.at_most(_EXP_RANGE), 0)
        power = shifted.view(x.dtype) - 1.5 * 2 ** _fraction_bits(x)
        scaled = avx512.scale(_polynomial(r, coefficients.EXPM1, 1, 1), power)
        return scaled.where(x < -_EXP_RANGE, 0)
    # At the lower limit both factors are exactly 0, so a masked input makes no slow denormal.
    limit = 2 * _bias(x) * math.log(2)
    a, b, r = _split_wide(x.at_least(-limit).at_most(limit))
    return _polynomial(r, coefficients.EXPM1, 1, 1) * a * b


def expm1(x: Value) -> Value:
    limit = (_bias(x) + 2) * math.log(2)
    a, b, r = _split_wide(x.at_least(-limit).at_most(limit))
    reciprocal = ((2 * _bias(x) << _fraction_bits(x)) - b.bits).view(x.dtype)
    return (_small_expm1(r).multiply_add(a, a - reciprocal) * b).intrinsic("copysign", x)


def _moderate_expm1(x: Value, *, precise: bool = True) -> Value:
    """`exp(x) - 1`, where `exp(x)` is far from the ends of the dtype's range."""
    exponent, r = _split(x, _bias(x), precise=precise)
    scale = _power_of_two(exponent, x)
    return _small_expm1(r).multiply_add(scale, scale - 1)


def erf(x: Value) -> Value:
    if avx512.applies(x):
        return avx512.erf(x)
    # One form serves the whole range: where the exponent loses accuracy, its exponential is tiny.
    a = abs(x).at_most(_ERF_LIMIT[x.dtype])
    exponent = _polynomial(a, coefficients.ERF).multiply_add(-a, -a)
    return _moderate_expm1(exponent, precise=False).intrinsic("copysign", x)


def tanh(x: Value) -> Value:
    below_one = _moderate_expm1(abs(x).at_most(_TANH_LIMIT) * -2, precise=False)
    return (below_one / (below_one + 2)).intrinsic("copysign", x)


def _log(x: Value, normal: Value, shift: Value | None, correction: Value | None) -> Value:
    """`log(x) + correction`, given the normal number `x / 2^shift`."""
    bits = _fraction_bits(x)
    # normal = 2^n (1 + f), with 1 + f within a factor of sqrt(2) of 1.
    exponent = (normal.bits - Scalar.of(math.sqrt(0.5), x.dtype).bits) >> bits
    f = (normal.bits - (exponent << bits)).view(x.dtype) - 1
    n = exponent.convert("trunc", DType.i32).convert("sitofp", x.dtype)
    n = n if shift is None else n + shift
    high, low = _LN2[x.dtype]
    small = n * low if correction is None else n.multiply_add(low, correction)
    # With s = f / (2 + f) the series starts with 2s = f - sf, whose large term is exact.
    s = f / (f + 2)
    square = s * s
    tail = _polynomial(square, coefficients.LOG).multiply_add(square, -f)
    result = n.multiply_add(high, tail.multiply_add(s, small) + f)
    return x.where(x < math.inf, result).where(x < 0, math.nan).where(x.equals(0), -math.inf)


def log(x: Value) -> Value:
    bits = _fraction_bits(x)
    denormal = x < float(np.finfo(x.dtype.numpy).smallest_normal)
    return _log(x, x.where(denormal, x * 2.0**bits), x.like(0).where(denormal, -bits), None)


def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = x - (rounded - 1)
    return _log(rounded, rounded, None, lost / rounded).intrinsic("copysign", x)


def _sine(x: Value, phase: float) -> Value:
    """`sin(x + phase * pi)` of an f32 angle below the limit."""
    wide, shifter = x.convert("fpext", DType.f64), 1.5 * 2**52
    shifted = wide.multiply_add(1 / math.pi, phase) + shifter
    half_turns, r = shifted - shifter - phase, wide
    for part in _PI:
        r = half_turns.multiply_add(-part, r)
    sine = _polynomial(r * r, coefficients.SIN, 1) * r
    return (sine.bits ^ (shifted.bits << 63)).view(DType.f64).convert("fptrunc", x.dtype)


def _wave(name: str, phase: float, angle: Value) -> Value:
    """The C library serves f64, and the rare f32 angle that needs more digits of pi."""

    def body(x: Value) -> Value:
        near, far = _sine(x, phase), abs(x) > _ANGLE_LIMIT
        with x.builder.if_then(far.any(), likely=False):
            x.builder.ret(near.where(far, library(name, x)).llvm)
        return near

    return outlined(name, body, angle) if angle.dtype is DType.f32 else library(name, angle)


def sin(x: Value) -> Value:
    return _wave("sin", 0, x)


def cos(x: Value) -> Value:
    return _wave("cos", 0.5, x)


def _angle(y: Value, x: Value) -> Value:
    """That of the point (x, y) of f32, from the one in the first eighth of the circle."""
    up, along = (abs(z).convert("fpext", DType.f64) for z in (y, x))
    is_steep = up > along
    ratio = up.where(is_steep, along) / along.where(is_steep, up)
    ratio = ratio.where(up.equals(along), up.like(1).where(up.equals(0), 0))
    angle = _polynomial(ratio * ratio, coefficients.ATAN, 1) * ratio
    angle = angle.where(is_steep, math.pi / 2 - angle)
    angle = angle.where(x.bits < 0, math.pi - angle)
    return angle.convert("fptrunc", y.dtype).intrinsic("copysign", y)


def atan(x: Value) -> Value:
    return _angle(x, x.like(1)) if x.dtype is DType.f32 else library("atan", x)


def atan2(y: Value, x: Value) -> Value:
    return _angle(y, x) if x.dtype is DType.f32 else library("atan2", y, x)
