"""Elementwise functions that the core builds from others, or that depend on the dtype."""

from __future__ import annotations

import math

import numpy as np

from saturant.graph.dtypes import ANY_FLOATS, DType
from saturant.graph.notation.tensor import Operand, Tensor, where
from saturant.graph.ops import core, named

_ON_BOOLS = {"Add": "Or", "Max": "Or", "Mul": "And", "Min": "And"}
_ON_BOOLS |= {f"Bitwise{name}": name for name in ("And", "Or", "Xor", "Not")}


def on(dtype: DType, function: str) -> str:
    """The function, or on bools what it means in logic."""
    return _ON_BOOLS.get(function, function) if dtype is DType.bool else function


def combine(function: str, x: Tensor, *others: Tensor) -> Tensor:
    return x.apply(on(x.dtype, function), *others)


def ignoring_nan(function: str, a: Tensor, b: Tensor) -> Tensor:
    """The `Max` or `Min`, or the operand that is a number where the other is NaN."""
    both = combine(function, a, b)
    if a.dtype not in ANY_FLOATS:
        return both
    return where(a.apply("IsNaN"), b, where(b.apply("IsNaN"), a, both))


def clip(x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    """Within the bounds that are given. The upper one wins where they cross."""
    if low is None or high is None or x.dtype is DType.bool:
        x = x if low is None else combine("Max", x, x.like(low))
        return x if high is None else combine("Min", x, x.like(high))
    return x.apply(named.Clip(), low, high)


def logarithm(x: Tensor, base: int) -> Tensor:
    """Whole at each power of the base, which a quotient of natural logarithms is not."""
    most = int(1022 / math.log2(base))

    def quotient(x: Tensor) -> Tensor:
        return x.apply("Log") * (1 / math.log(base))

    if x.dtype is DType.f32:
        return quotient(x.cast(DType.f64)).cast(x.dtype)
    powers = [base ** max(n, 0) / base ** max(-n, 0) for n in range(-most, most + 1)]
    table = Tensor(x.builder, x.builder.constant(np.array(powers)))
    whole = clip(quotient(x).apply("Round").cast(DType.i64), -most, most)
    return whole.cast(x.dtype) + quotient(x / table.then(core.Gather(0), whole + most))


def rounded(function: str, x: Tensor, decimals: int = 0) -> Tensor:
    """The `Round`, `Floor`, `Ceil` or `Trunc` to so many decimals. Integers stay as they are."""
    if x.dtype not in ANY_FLOATS:
        return x
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return (x * scale).apply(function) / scale
    return (x / scale).apply(function) * scale if decimals else x.apply(function)


def logical(function: str, *operands: Tensor) -> Tensor:
    """The `And`, `Or`, `Xor` or `Not` of whether the operands are other than 0."""
    return combine(function, *(x.cast(DType.bool) for x in operands))
