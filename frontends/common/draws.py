"""Random tensors, in which each element is a function of a key and of its position.

So a draw is a map like any other, and gives the same wherever and however often it is computed.
A key is a u64 of rank 0, and no two draws may share one.
"""

from __future__ import annotations

import math

import numpy as np

from saturant.frontends.common import fold
from saturant.graph.dtypes import HALVES, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Operand, Tensor, iota
from saturant.graph.ops.jagged import Scan
from saturant.graph.sizes.expr import Shape, product


def derived(key: Tensor, number: Operand) -> Tensor:
    """One of the independent keys that stem from a key."""
    return key.like(number).apply("Threefry", key)


def _bits(key: Tensor, shape: Shape) -> Tensor:
    return derived(key, iota(key.builder, product(shape)).reshape(shape).cast(DType.u64))


def _working(dtype: DType) -> DType:
    return DType.f32 if dtype in HALVES else dtype


def _fraction(word: Tensor, dtype: DType) -> Tensor:
    """A word's top bits as one of the evenly spaced floats in [0, 1)."""
    digits, width = int(np.finfo(dtype.numpy).nmant) + 1, 8 * word.dtype.bytes
    return word.apply("ShiftRight", width - digits).cast(DType[f"i{width}"]).cast(dtype) / (
        1 << digits
    )


def unit(key: Tensor, shape: Shape, dtype: DType) -> Tensor:
    """Uniform in [0, 1), in f32 or f64."""
    bits = _bits(key, shape)
    return _fraction(bits.cast(DType.u32) if dtype is DType.f32 else bits, dtype)


def uniform(key: Tensor, shape: Shape, dtype: DType, low: float, high: float) -> Tensor:
    """In [low, high), though the sum may round up."""
    drawn = unit(key, shape, _working(dtype))
    ends = np.array([high, low]).astype(dtype.numpy)
    half = drawn * (high / 2 - low / 2)  # The whole width may overflow.
    return (half + low + half).apply("Min", float(np.nextafter(*ends))).cast(dtype)


def normal(key: Tensor, shape: Shape, dtype: DType, mean: float, deviation: float) -> Tensor:
    """By the transform of Box and Muller."""
    if dtype is DType.f64:
        far, turn = (unit(derived(key, part), shape, dtype) for part in range(2))
    else:
        bits = _bits(key, shape)
        words = (x.cast(DType.u32) for x in (bits, bits.apply("ShiftRight", 32)))
        far, turn = (_fraction(word, DType.f32) for word in words)
    radius = ((1 - far).apply("Log") * -2).apply("Sqrt")
    return (radius * (turn * math.tau).apply("Cos") * deviation + mean).cast(dtype)


def bernoulli(key: Tensor, chances: Tensor) -> Tensor:
    """True with each of these probabilities."""
    dtype = _working(chances.dtype)
    return unit(key, chances.shape, dtype) < chances.cast(dtype)


def categorical(key: Tensor, logits: Tensor, count: int) -> Tensor:
    """For each row of a matrix, so many columns, each as likely as the softmax says."""
    logits = logits.cast(DType.f64)
    weights = (logits - fold.extreme("Max", logits, (1,))).apply("Exp")
    totals = layout.unsqueeze(weights.then(Scan("Add", 1)), [1])
    points = unit(key, (logits.shape[0], count, 1), DType.f64) * layout.pick(totals, 2, -1)
    passed = layout.crop(totals, 2, 0, 1).apply("LessOrEqual", points)
    return fold.collapse("Add", passed.cast(DType.i64), (2,))
