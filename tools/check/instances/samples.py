"""The values on which both sides of a rule are compared."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache, partial

import numpy as np

from saturant.engine.judging.filling import Filler
from saturant.graph.dtypes import ANY_FLOATS, FLOATS, INTEGERS, SIGNED, Array, DType

#: The most combinations of values that an elementwise rule is tried on at once.
MAX_POINTS = 1 << 14

_RANDOM_POINTS = 192

#: The elements in one further set of operands, and how many sets are drawn at once.
SET_POINTS, _SETS = 64, 10


@cache
def grid(dtype: DType) -> Array:
    """Small, special, huge and tiny values, the simplest first."""
    if dtype in FLOATS:
        real = np.finfo(dtype.numpy)
        small = [1, 0, -1, 2, 3, 0.5, -2.5, 0.1, -0.0, -0.7]
        special = [math.inf, -math.inf, math.nan]
        large = [4 / real.eps, -4 / real.eps, 1 + real.eps, 100, math.sqrt(real.max) * 3]
        ends = [real.max, real.min, real.smallest_normal, real.smallest_subnormal, -1e-20, 3e9]
        return np.array([*small, *special, *large, *ends], dtype.numpy)
    if dtype in INTEGERS:
        whole = np.iinfo(dtype.numpy)
        values = [1, 0, -1, 2, 3, -2, 7, -7, 4, 5, 10, -8, whole.max, whole.min]
        values += [whole.max - 1, whole.min + 1, whole.bits - 1, whole.bits]
        values += [whole.max // 2 + 1, (1 << whole.bits // 2) + 1, whole.max // 3]
        return np.array([*dict.fromkeys(v for v in values if v >= whole.min)], dtype.numpy)
    return np.array([False, True])


def near(numbers: Iterable[float], dtype: DType, exactly: bool = False) -> Array:
    """The numbers and their neighbours, as far as the dtype holds them."""
    values = [n for n in numbers if math.isfinite(n)]
    if not exactly:
        values += [other for n in values for other in (n + 1, n - 1, -n, 2 * n)]
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            return np.array([float(n) for n in dict.fromkeys(values)], dtype.numpy)
    low, high = (
        (np.iinfo(dtype.numpy).min, np.iinfo(dtype.numpy).max) if dtype in INTEGERS else (0, 1)
    )
    return np.array([*dict.fromkeys(int(n) for n in values if low <= n <= high)], dtype.numpy)


def _small(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Values that add and multiply without rounding."""
    if dtype is DType.bool:
        return np.asarray(rng.random(count) < 0.5)
    signed = dtype in FLOATS or dtype in SIGNED
    return rng.integers(-9 * signed, 10, count).astype(dtype.numpy)


def _general(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Moderate floats that use all their digits, and integers of every magnitude."""
    if dtype in ANY_FLOATS:
        return (rng.standard_normal(count) * 2.0 ** rng.integers(-2, 3, count)).astype(dtype.numpy)
    if dtype is DType.bool:
        return np.asarray(rng.random(count) < rng.random())
    bits = np.frombuffer(rng.bytes(count * dtype.bytes), dtype.numpy)
    return np.asarray(bits >> rng.integers(0, 8 * dtype.bytes, count).astype(dtype.numpy))


def _positive(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Values inside the domain of every function."""
    if dtype in FLOATS:
        return rng.uniform(0.05, 1, count).astype(dtype.numpy)
    return rng.integers(1, 4, count).astype(dtype.numpy)


def _sprinkled(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Small values, and at most two special ones, so that one NaN does not hide the rest."""
    values = _small(rng, dtype, count)
    places = rng.permutation(count)[: rng.integers(3)]
    special = np.array([math.inf, -math.inf, math.nan, 0]) if dtype in FLOATS else grid(dtype)
    values[places] = rng.choice(special, len(places))
    return values


def _zeros(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Zeros of both signs, and values that cancel."""
    values = np.array([0, -0.0, 1, -1], dtype.numpy) if dtype in FLOATS else grid(dtype)[:3]
    return np.asarray(rng.choice(values, count))


def _special(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """A few values of the grid, repeated."""
    return np.asarray(rng.choice(rng.choice(grid(dtype), 3), count))


def beside(numbers: Sequence[float], rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Small values, of which about half give way to some numbers and their neighbours."""
    values, others = _small(rng, dtype, count), near(numbers, dtype)
    if not others.size:
        return values
    return np.where(rng.random(count) < 0.5, rng.choice(others, count), values)


def _full(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Values near the top of their range, whose sums grow as fast as they can."""
    if dtype in INTEGERS:
        return np.asarray(np.iinfo(dtype.numpy).max - rng.integers(0, 4, count, dtype.numpy))
    return np.asarray(rng.uniform(0.9, 1, count), dtype.numpy)


def _last_high(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Equal values but for a greater one at the end, which a fold that stops early misses."""
    values = np.full(count, dtype is not DType.bool, dtype.numpy)
    values[-1:] = 9
    return values


def _last_low(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Likewise with a lesser one."""
    values = np.ones(count, dtype.numpy)
    values[-1:] = 0
    return values


MODERATE: Sequence[Filler] = (_small, _general, _positive)
EXTREME: Sequence[Filler] = (_zeros, _sprinkled, _special)
#: For folds along long axes.
ADDING_UP: Sequence[Filler] = (_full, _last_high, _last_low)


def points(
    dtypes: Sequence[DType], numbers: Sequence[float], rng: np.random.Generator
) -> list[Array]:
    """Operands for an elementwise rule: the grid's combinations, simplest first, then random ones.

    Where there are more than `MAX_POINTS` combinations, the same sample of them is always taken.
    """
    axes = [grid(dtype) for dtype in dtypes]
    longer = [np.concatenate([grid(dtype), near(numbers, dtype)]) for dtype in dtypes]
    is_whole = math.prod(map(len, longer)) <= MAX_POINTS
    axes = longer if is_whole else axes
    places = _combinations(tuple(map(len, axes)))
    fillers: list[Filler] = [*MODERATE, *[partial(beside, numbers)] * (not is_whole)]
    return [
        np.concatenate([axis[at], *(fill(rng, dtype, _RANDOM_POINTS) for fill in fillers)])
        for axis, at, dtype in zip(axes, places, dtypes, strict=True)
    ]


def random_points(dtypes: Sequence[DType], rng: np.random.Generator) -> list[Array]:
    """More sets of operands for an elementwise rule, end to end."""
    kinds, count = rng.integers(len(MODERATE), size=len(dtypes)), _SETS * SET_POINTS
    return [MODERATE[k](rng, t, count) for k, t in zip(kinds, dtypes, strict=True)]


@cache
def _combinations(lengths: tuple[int, ...]) -> Array:
    if math.prod(lengths) <= MAX_POINTS:
        places = np.indices(lengths).reshape(len(lengths), math.prod(lengths))
    else:
        rng = np.random.default_rng(0)
        places = np.stack([rng.integers(0, length, MAX_POINTS) for length in lengths])
    return places[:, np.argsort(places.sum(0), kind="stable")]
