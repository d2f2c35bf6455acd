"""A few sets of values that tell much, for a firing whose tensors are as large as a model's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from saturant.engine.judging.filling import Filler, cycled
from saturant.graph.dtypes import FLOATS, INTEGERS, UNSIGNED, Array, DType

#: How many combinations of edge values an elementwise firing is tried on.
_POINTS = 8192


def _edges(dtype: DType, numbers: Sequence[float]) -> Array:
    """The special values of a dtype, and those at and beside some numbers."""
    near = [x + step for x in (0, 2, *numbers) if math.isfinite(x) for step in (0, 1, -1)]
    if dtype in INTEGERS:
        whole = np.iinfo(dtype.numpy)
        found = [*near, -2, 7, -7, whole.bits, whole.max // 2 + 1, whole.max, whole.min]
        return np.array([int(x) for x in found if whole.min <= x <= whole.max], dtype.numpy)
    found = [*near, 0.5, -0.0, 100, -100, math.inf, -math.inf, math.nan]
    if dtype in FLOATS:
        real = np.finfo(dtype.numpy)
        found += [real.max, real.min, real.smallest_subnormal, 4 / real.eps, -4 / real.eps]
    with np.errstate(over="ignore"):
        return np.array(found).astype(dtype.numpy)


@cycled
def general(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Floats that use all their digits, and small integers."""
    if dtype in INTEGERS or dtype is DType.bool:
        low = 0 if dtype in UNSIGNED or dtype is DType.bool else -20
        return rng.integers(low, 2 if dtype is DType.bool else 21, count).astype(dtype.numpy)
    return (rng.standard_normal(count) * 2).astype(dtype.numpy)


@cycled
def full(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Values whose sums grow fast, and floats inside the domain of most functions."""
    if dtype in INTEGERS:
        top = np.iinfo(dtype.numpy).max
        return rng.integers(top // 2, top, count, dtype.numpy, endpoint=True)
    return rng.uniform(0.5, 1, count).astype(dtype.numpy)


def _lone(rest: int, last: int, rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Equal values but for the last, which a fold that stops early misses however long it is."""
    values = np.full(count, rest, dtype.numpy)
    values[-1:] = last
    return values


def _sprinkled(
    numbers: Sequence[float], rng: np.random.Generator, dtype: DType, count: int
) -> Array:
    """With at most two edge values, so that one NaN does not hide the rest."""
    values = general(rng, dtype, count)
    values[rng.integers(count or 1, size=min(count, 2))] = rng.choice(_edges(dtype, numbers))
    return values


def _few(pool: Sequence[float], rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Ties, zeros, and values that cancel."""
    edges = _edges(dtype, pool)
    return np.asarray(rng.choice(edges[np.abs(edges.astype(float)) < 2**20], count))


def fillers(numbers: Sequence[float]) -> list[Filler]:
    """The most telling come first. `numbers` are those in the firing."""
    lone = (partial(_lone, *pair) for pair in ((0, 9), (1, 0)))
    sprinkled = partial(_sprinkled, numbers)
    return [general, full, *lone, cycled(partial(_few, numbers)), *[sprinkled] * 4]


def points(
    dtypes: Sequence[DType], numbers: Sequence[float], rng: np.random.Generator
) -> list[Array]:
    """Operands for an elementwise firing: ordinary values, and then combinations of edge values."""

    def column(dtype: DType) -> Array:
        ordinary = (fill(rng, dtype, _POINTS // 16) for fill in (general, full))
        return np.concatenate([*ordinary, rng.choice(_edges(dtype, numbers), _POINTS)])

    return list(map(column, dtypes))
