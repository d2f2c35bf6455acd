"""Values on which an unstable formula loses its digits or leaves its range.

Sums of squares cancel where the operands share a large offset, `log(1 + x)` forgets a tiny x, and
an exponential overflows at a modest size. A stable formula takes all of those in its stride.
On the same values, and on neighbours, a function that rounds or saturates makes ties of operands
that differ, which moves an `ArgMax`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from saturant.engine.judging.filling import Filler, at_points, cycled, filled
from saturant.engine.judging.sides import Sides, is_pointwise
from saturant.engine.tolerance.estimates import Undefined, has_computed_step
from saturant.engine.tolerance.promises import MODERATE, Assignment
from saturant.graph.dtypes import FLOATS, Array, DType
from saturant.graph.ops.base import Symbols

#: The points of each kind for an elementwise rule.
_POINTS = 128


def _eps(dtype: DType) -> float:
    return float(np.finfo(dtype.numpy).eps) if dtype in FLOATS else 1


def _others(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """For the operands that are no floats."""
    return rng.integers(0, 2 if dtype is DType.bool else 4, count).astype(dtype.numpy)


def _offset(share: float, rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Values that agree in a share of their digits, as do all operands but for their signs."""
    if dtype not in FLOATS:
        return _others(rng, dtype, count)
    centre = rng.choice([1, 1, 1, -1]) * 1.3 * _eps(dtype) ** -share
    return np.asarray(centre + rng.standard_normal(count), dtype.numpy)


def _tiny(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Values that vanish beside 1."""
    if dtype not in FLOATS:
        return _others(rng, dtype, count)
    return (rng.uniform(0.1, 0.4, count) * _eps(dtype)).astype(dtype.numpy)


def _large(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Whole numbers whose exponentials just overflow, and whose squares are exact."""
    if dtype not in FLOATS:
        return _others(rng, dtype, count)
    least = math.ceil(math.log(np.finfo(dtype.numpy).max)) + 1
    return (least + rng.permutation(count) % 11).astype(dtype.numpy)


def _neighbours(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Two adjacent floats, with all their digits in use."""
    if dtype not in FLOATS:
        return _others(rng, dtype, count)
    least = dtype.numpy.type(rng.uniform(1.7, 2))
    return np.asarray(least + rng.integers(2, size=count) * _eps(dtype), dtype.numpy)


def _saturating(rng: np.random.Generator, dtype: DType, count: int) -> Array:
    """Values whose sigmoids are all 1, and whose exponentials are finite."""
    if dtype not in FLOATS:
        return _others(rng, dtype, count)
    return rng.uniform(40, 80, count).astype(dtype.numpy)


def _on_steps(
    numbers: Sequence[float], rng: np.random.Generator, dtype: DType, count: int
) -> Array:
    """Values that the numbers scale to halves, or a last digit off. Operands share half of them."""
    if dtype not in FLOATS:
        return _others(rng, dtype, count)
    scales = np.array([1, *(x for x in numbers if 1 / MODERATE < abs(x) < MODERATE)])
    same = np.random.default_rng(0)
    halves = same.integers(1, 256, count) / 2 * same.choice([*scales, *1 / scales], count)
    halves = np.where(rng.integers(2, size=count), halves, rng.permutation(halves))
    return np.asarray(halves * (1 + rng.integers(-1, 2, count) * _eps(dtype)), dtype.numpy)


def _whole(rng: np.random.Generator, dtype: DType) -> Array:
    """Those, small ones and powers of 2, of either sign. Their sums lose nothing."""
    large = _large(rng, dtype, 4 * _POINTS)
    if dtype not in FLOATS:
        return large
    others = _others(rng, dtype, len(large)), 2.0 ** rng.integers(20, size=len(large))
    chosen = np.choose(rng.integers(4, size=len(large)), [large, large, *others])
    return np.asarray(chosen * rng.choice([1, -1], len(large)), dtype.numpy)


#: By promise. Under `fast` a formula may cancel, but it may not overflow.
_FILLERS: Mapping[str, Sequence[Filler]] = {
    "exact": (),
    "rounding": (partial(_offset, 0.5), partial(_offset, 0.78), _tiny),
    "fast": (_large,),
}
#: For a step on computed floats, under any promise.
_TYING: Sequence[Filler] = (_saturating, _tiny, _neighbours)


def trials(
    match: Sides, roots: Sequence[int], promise: str, symbols: Symbols, rng: np.random.Generator
) -> Iterator[Assignment]:
    """Those on which a promise about some of a firing's tensors has a say."""
    dtypes = [match.nodes[at].type.dtype for at in match.leaves]
    if FLOATS.isdisjoint(dtypes):
        return
    is_float = match.nodes[roots[0]].type.dtype in FLOATS
    has_step = has_computed_step(match.nodes, roots[0])
    on_steps = partial(_on_steps, match.numbers)
    if not is_pointwise(match, *roots):
        tying: Sequence[Filler] = (*_TYING, on_steps) if has_step else ()
        for fill in (*_FILLERS[promise if is_float else "exact"], *tying):
            with suppress(Undefined):
                yield filled(match, cycled(fill), symbols, rng)
        return
    if has_step:
        yield at_points(match, [on_steps(rng, x, 16 * _POINTS) for x in dtypes], symbols, rng)
    if promise == "fast" and is_float:
        yield at_points(match, [_whole(rng, dtype) for dtype in dtypes], symbols, rng)
    else:
        yield at_points(match, _points(dtypes, match.numbers, rng), symbols, rng)


def _points(
    dtypes: Sequence[DType], numbers: Sequence[float], rng: np.random.Generator
) -> list[Array]:
    """For an elementwise rule: neighbours, values near its numbers, and any of modest size."""
    centres = np.array([1, 1.3, 70, 3000, *(x for x in numbers if x and math.isfinite(x))])
    centre, anywhere = rng.choice(centres, _POINTS), rng.standard_normal(_POINTS)

    def column(dtype: DType) -> Array:
        if dtype not in FLOATS:
            return _others(rng, dtype, 4 * _POINTS)
        neighbours = anywhere * (1 + rng.integers(2, size=_POINTS) * _eps(dtype))
        near = np.concatenate([centre, rng.choice(centres, _POINTS)])
        with np.errstate(over="ignore"):
            near *= 1 + rng.normal(0, _eps(dtype) ** rng.uniform(0.4, 1, len(near)))
            signed = np.concatenate([near, 2.0 ** rng.uniform(-20, 20, _POINTS)])
            signed *= rng.choice([1, 1, -1], len(signed))
            return np.concatenate([neighbours, signed]).astype(dtype.numpy)

    return list(map(column, dtypes))
