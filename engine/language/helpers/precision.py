"""Helpers for products of narrow operands, and for the scales that go with them."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from saturant.engine.language.helpers.contents import Contents
from saturant.engine.language.helpers.registry import Axes, Tensor, helper
from saturant.graph.dtypes import DType
from saturant.graph.ops.narrow import INT8, NARROW
from saturant.graph.sizes.expr import axes_of, product
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import Contraction, Encoding

#: The most products of two centred bytes that a 32-bit sum always holds.
_LONGEST_BYTE_SUM = 2**31 // 255**2


def _depth(contraction: Contraction, weights: Tensor) -> int:
    """The length of the sums, if that is fixed and the weights are one matrix, or else 0."""
    sizes = dict(zip(contraction.rhs, weights.shape, strict=True))
    depth, width = (product(sizes[c] for c in group) for group in (contraction.k, contraction.n))
    return 0 if contraction.batch or not isinstance(depth, int) or width in (0, 1) else depth


@helper()
def has_byte_sums(contraction: Contraction, weights: Tensor) -> bool:
    """The weights are one matrix, and 32 bits hold any sum of products of bytes along a column."""
    return 0 < _depth(contraction, weights) <= _LONGEST_BYTE_SUM


@helper()
def has_dot_products(contraction: Contraction, weights: Tensor, dtype: DType) -> bool:
    """The weights are one matrix whose columns fill whole words in the dtype, "bf16" or "i8"."""
    depth = _depth(contraction, weights)
    fits = dtype is DType.bf16 or depth <= _LONGEST_BYTE_SUM
    return dtype in NARROW and fits and depth > 0 and depth % NARROW[dtype].group == 0


@helper()
def dot_rhs_of(contraction: Contraction, weights: Tensor) -> Encoding | None:
    """The encoding of bf16 or i8 weights under which a contraction has 32-bit sums."""
    narrow = NARROW.get(weights.dtype)
    return replace(Encoding.rhs(contraction), group=narrow.group) if narrow else None


@helper()
def reduced_range(encoding: Encoding) -> Encoding | None:
    """The encoding of interleaved bytes, marked as of reduced range, unless it is so already."""
    applies = encoding.group == INT8.group and not (encoding.bits or encoding.is_reduced)
    return replace(encoding, is_reduced=True) if applies else None


@helper()
def greatest_pair(encoding: Encoding, weights: Contents) -> int:
    """The most that the magnitudes total in a column of rows 2i and 2i + 1 of encoded bytes."""
    sizes = np.abs(weights.array().astype(np.int16))
    rows = math.prod(sizes.shape[axis] for axis in encoding.rows)
    matrix = np.moveaxis(sizes, encoding.rows, range(len(encoding.rows))).reshape(rows, -1)
    matrix[: rows - 1 : 2] += matrix[1::2]
    return int(matrix[::2].max(initial=0))


@helper()
def widens_bytes(wide: Tensor, narrow: Tensor) -> bool:
    """The first is i32 or f32, and the second i8 or u8."""
    return wide.dtype in (DType.i32, DType.f32) and narrow.dtype in (DType.i8, DType.u8)


@helper()
def narrows(dtype: DType, x: Tensor) -> bool:
    """The dtype takes fewer bytes than x's."""
    return dtype.bytes < x.dtype.bytes


@helper()
def swapped(contraction: Contraction) -> Contraction:
    """The same contraction with its operands in the other order."""
    return Contraction(contraction.rhs, contraction.lhs, contraction.result)


@helper()
def summed_axes(contraction: Contraction) -> Axes:
    """The axes of its left operand that a contraction sums over."""
    return tuple(map(contraction.lhs.index, contraction.k))


@helper()
def inner_axes(x: Tensor) -> Axes:
    """Every axis but the first."""
    return tuple(range(1, x.rank))


@helper(cached=True)
def row_start_map(contraction: Contraction, lhs: Tensor, result: Tensor) -> IndexMap:
    """For each element of a contraction's result, the first of its left operand in the sum."""
    index = dict(zip(contraction.result, shape_index(result.shape), strict=True))
    return IndexMap(result.shape, lhs.shape, tuple(index.get(c, 0) for c in contraction.lhs))


@helper()
def ignores_axes(map: IndexMap, axes: Axes) -> bool:
    """The map reads the same element all along these axes."""
    index = shape_index(map.domain)
    return map.axes.isdisjoint(axes_of(*(index[axis] for axis in axes)))
