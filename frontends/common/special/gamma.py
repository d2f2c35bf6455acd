"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

from numpy.polynomial import Polynomial

from saturant.frontends.common.special.series import fitted, in_f64, polynomial
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor, where

#: The positive zero of digamma, as an f64 and the rest.
_ZERO = (1.4616321449683622, 9.549995429965697e-17)
#: How many terms of zeta's sum are added one by one, and how many correct the integral of the rest.
_TERMS = {DType.f32: 5, DType.f64: 9}


def _sine(r: Tensor, dtype: DType) -> Tensor:
    """sin(pi r) / pi, for r within a half of 0."""
    return r * fitted("sinc", r * r, dtype)


def _cotangent(x: Tensor, dtype: DType) -> Tensor:
    """pi cot(pi x)."""
    r = x - x.apply("Round")
    return _sine(0.5 - abs(r), dtype) * math.pi / _sine(r, dtype)


def _is_pole(x: Tensor) -> Tensor:
    return ~(x > 0) & x.apply("Floor").apply("Equal", x)


@in_f64
def lgamma(x: Tensor, dtype: DType) -> Tensor:
    """log|gamma(x)|. Its zeros at 1 and 2 are factors, and so keep their digits."""
    a = abs(x)
    is_small, log = a < 1, a.apply("Log")
    zeros = (a - 1) * where(is_small, a, a - 2)
    near = zeros * fitted("lgamma", where(is_small, a + 1, a), dtype) - where(is_small, log, 0)
    stirling = (a - 0.5) * (log - 1) + (math.log(math.tau) - 1) / 2
    positive = where(a < 3, near, stirling + fitted("lgamma_tail", 1 / (a * a), dtype) / a)
    r = abs(x - x.apply("Round"))
    reflected = -(_sine(r, dtype).apply("Log") + log + positive)
    return where(x < 0, where(r > 0, reflected, math.inf), positive)


@in_f64
def digamma(x: Tensor, dtype: DType) -> Tensor:
    """It is NaN at a negative integer, and at a zero the infinity of the other sign."""
    a = where(x < 0, 1 - x, x)
    shifted, inverse = where(a < 1, a + 1, a), 1 / a
    near = ((shifted - _ZERO[0]) - _ZERO[1]) * fitted("digamma", shifted, dtype)
    rest = inverse * (inverse * fitted("digamma_tail", inverse * inverse, dtype) + 0.5)
    positive = where(a < 3, near - where(a < 1, inverse, 0), a.apply("Log") - rest)
    return where(x < 0, where(_is_pole(x), math.nan, positive - _cotangent(x, dtype)), positive)


@cache
def _bernoulli(n: int) -> Fraction:
    """The Bernoulli number over n!."""
    earlier = (_bernoulli(k) / math.factorial(n + 1 - k) for k in range(n))
    return -sum(earlier, Fraction(0)) if n else Fraction(1)


def _falling(x: Tensor, s: Tensor | int) -> Tensor:
    """x to the power -s."""
    if isinstance(s, Tensor):
        return x.apply("Pow", -s)
    if s == 1:
        return 1 / x
    half = _falling(x, s // 2)
    return half * half * (1 / x) if s % 2 else half * half


def _euler_maclaurin(s: Tensor | int, q: Tensor, dtype: DType) -> Tensor:
    """Zeta for a positive q, which has the result's shape."""
    count, order = _TERMS[dtype], q.like(s)
    w = q + count
    square, total = 1 / (w * w), q.like(float(_bernoulli(2 * count)))
    for n in range(2 * count - 2, 0, -2):
        total = total * square * ((order + (n - 1)) * (order + n)) + float(_bernoulli(n))
    scale = _falling(w, s - 1)
    rest = scale * (1 / (order - 1) + 0.5 / w + total * square * order)
    rest = where(scale.apply("Equal", 0), 0, rest)
    return sum((_falling(q + k, s) for k in reversed(range(count))), rest)


@in_f64
def zeta(s: Tensor, dtype: DType, q: Tensor) -> Tensor:
    """The sum of (q + k)^-s over k from 0. A negative q needs a whole s."""
    q = q.cast(s.dtype).broadcast(s.builder.common_shape([s.shape, q.shape]))
    positive = _euler_maclaurin(s, where(q < 0, q - q.apply("Floor"), q), dtype)
    # The terms whose base is negative are the difference of two more sums.
    mirrored = _euler_maclaurin(s, q.apply("Ceil") - q, dtype) - _euler_maclaurin(s, 1 - q, dtype)
    sign = 1 - (s - (s * 0.5).apply("Floor") * 2) * 2
    negative = where(s.apply("Floor") < s, math.nan, positive + mirrored * sign)
    total = where(_is_pole(q), math.inf, where(q < 0, negative, positive))
    return where(s > 1, total, where(s.apply("Equal", 1), s.like(math.inf), math.nan))


@in_f64
def polygamma(x: Tensor, dtype: DType, n: int) -> Tensor:
    """The derivative of digamma of an order from 1 to 170."""
    # The sum of (x + k)^-(n + 1) over all integers k is a polynomial in the cotangent.
    whole, sign = Polynomial([0, 1]), (-1.0) ** (n + 1)
    for order in range(1, n + 1):
        whole = whole.deriv() * Polynomial([math.pi**2, 0, 1]) / order
    half = _euler_maclaurin(n + 1, where(x < 0, 1 - x, x), dtype)
    negative = polynomial(whole.coef.astype(float).tolist(), _cotangent(x, dtype)) - half * sign
    return where(_is_pole(x), math.inf, where(x < 0, negative, half)) * (sign * math.factorial(n))
