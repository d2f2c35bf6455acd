"""The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import cache

from saturant.frontends.common import fold
from saturant.frontends.common.special.series import fitted, in_f64
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor, iota, where

#: The positive zero of digamma, as an f64 and the rest.
_ZERO = (1.4616321449683622, 9.549995429965697e-17)
#: How many terms of zeta's sum are added one by one, and how many correct the integral of the rest.
_TERMS = {DType.f32: 5, DType.f64: 9}


def _sine(r: Tensor, dtype: DType) -> Tensor:
    """sin(pi r) / pi, for r within a half of 0."""
    return r * fitted("sinc", r * r, dtype)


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
    r = x - x.apply("Round")
    cotangent = _sine(0.5 - abs(r), dtype) * math.pi / _sine(r, dtype)
    return where(x < 0, where(abs(r) > 0, positive - cotangent, math.nan), positive)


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
    first = _falling(iota(q.builder, count, q.rank).cast(q.dtype) + q, s)
    w = q + count
    square, total = 1 / (w * w), q.like(float(_bernoulli(2 * count)))
    for n in range(2 * count - 2, 0, -2):
        total = total * square * ((order + (n - 1)) * (order + n)) + float(_bernoulli(n))
    scale = _falling(w, s - 1)
    rest = scale * (1 / (order - 1) + 0.5 / w + total * square * order)
    return fold.collapse("Add", first, (0,)) + where(scale.apply("Equal", 0), 0, rest)


def _zeta(s: Tensor | int, q: Tensor, dtype: DType) -> Tensor:
    order, above, below = q.like(s), q - q.apply("Floor"), q.apply("Ceil") - q
    positive = _euler_maclaurin(s, where(q < 0, above, q), dtype)
    # The terms whose base is negative are the difference of two more sums.
    mirrored = _euler_maclaurin(s, below, dtype) - _euler_maclaurin(s, 1 - q, dtype)
    sign = 1 - (order - (order * 0.5).apply("Floor") * 2) * 2
    negative = where(order.apply("Floor") < order, math.nan, positive + mirrored * sign)
    is_pole = ~(q > 0) & q.apply("Floor").apply("Equal", q)
    total = where(is_pole, math.inf, where(q < 0, negative, positive))
    return where(order > 1, total, where(order.apply("Equal", 1), order.like(math.inf), math.nan))


@in_f64
def zeta(s: Tensor, dtype: DType, q: Tensor) -> Tensor:
    """The sum of (q + k)^-s over k from 0. A negative q needs a whole s."""
    return _zeta(s, q.cast(s.dtype).broadcast(s.builder.common_shape([s.shape, q.shape])), dtype)


@in_f64
def polygamma(x: Tensor, dtype: DType, n: int) -> Tensor:
    """The derivative of digamma of an order from 1 to 170."""
    return _zeta(n + 1, x, dtype) * ((-1.0) ** (n + 1) * math.factorial(n))
