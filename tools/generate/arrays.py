"""Hypothesis strategies for dtypes, shapes and arrays."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np
from hypothesis import strategies as st

from saturant.graph.dtypes import ALL, FLOATS, INTEGERS, SIGNED, Array, DType
from saturant.graph.sizes.expr import Shape, Size

#: Mostly small. The others lie on both sides of a vector and of a register tile.
SIZES = (1, *(2, 3, 4, 5) * 3, 1, 1, 6, 6, 7, 7, 8, 8, 9, 12, 13, 16, 17, 24, 31, 33, 48, 64, 70, 0)

_BY_FREQUENCY = (*[DType.f32] * 9, DType.f64, DType.f64, DType.i32, DType.i64, *DType)


def dtypes(among: Collection[DType] = ALL) -> st.SearchStrategy[DType]:
    """Element types. f32 is the commonest, and the one that they shrink to."""
    return st.sampled_from([dtype for dtype in _BY_FREQUENCY if dtype in among])


@st.composite
def shapes(
    draw: st.DrawFn, min_rank: int = 0, max_rank: int = 5, max_elements: int = 5000
) -> tuple[int, ...]:
    """Static shapes, with sizes from 0 to 70."""
    ranks = [*range(min_rank, max_rank + 1)]
    rank = draw(st.sampled_from(ranks + [rank for rank in ranks if rank in (2, 3)] * 2))
    shape: list[int] = []
    for _ in range(rank):
        room = max_elements // math.prod(size or 1 for size in shape)
        shape.insert(0, draw(st.sampled_from([size for size in SIZES if size <= room])))
    return tuple(shape)


def with_size(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def special_values(dtype: DType) -> Array:
    """The elements on which functions most often go wrong."""
    if dtype in FLOATS:
        real = np.finfo(dtype.numpy)
        common = [math.nan, math.inf, -math.inf, -0.0, 0.0]
        return np.array([*common, *common, 1, -1, real.smallest_subnormal, real.min], dtype.numpy)
    if dtype in INTEGERS:
        whole = np.iinfo(dtype.numpy)
        ends = [0, whole.min, whole.max, whole.min + 1, whole.max - 1, whole.bits]
        return np.array(ends + [-1] * (dtype in SIGNED), dtype.numpy)
    return np.array([False, True])


def _ordinary(dtype: DType, count: int, seed: int, salt: int) -> Array:
    """Moderate elements. Seed 0 counts up; other even seeds give floats with many ties."""
    rng = np.random.default_rng([seed, salt])
    if dtype is DType.bool:
        return np.asarray(rng.random(count) < 0.5)
    if seed == 0:
        return ((np.arange(count) + salt) % 7 + 1).astype(dtype.numpy)
    if dtype in INTEGERS:
        return rng.integers(-9 * (dtype in SIGNED), 10, count).astype(dtype.numpy)
    values = rng.standard_normal(count) if seed % 2 else rng.integers(-12, 13, count) / 4
    return values.astype(dtype.numpy)


@st.composite
def tensors(
    draw: st.DrawFn, dtype: DType, shape: tuple[int, ...], special: bool = False, *, salt: int = 0
) -> Array:
    """Arrays of moderate values. With `special`, some or many are `special_values`.

    Draws often coincide, and equal operands would hide a swap. Another `salt` keeps them apart.
    """
    count, seed = math.prod(shape), draw(st.integers(0, 255))
    values = _ordinary(dtype, count, seed, salt)
    if special:
        rng = np.random.default_rng([seed, salt, 1])
        wanted = draw(st.sampled_from([0, 1, 2, 3, 8, count // 2]))
        places = rng.permutation(count)[:wanted]
        values[places] = rng.choice(special_values(dtype), len(places))
    return values.reshape(shape)
