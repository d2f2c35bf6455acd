"""Sliding windows: convolution, and the view that pooling reduces. Neither pads its operand."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from saturant.graph.dtypes import NUMBERS, Array
from saturant.graph.ops.base import Symbols, require, require_dtype
from saturant.graph.ops.named import Named
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, evaluate_shape, product
from saturant.graph.types import TensorType

Steps = tuple[int, ...]

MAX_SPATIAL_AXES = 6


def window_counts(x: Shape, sizes: Shape, strides: Steps, dilations: Steps) -> Shape:
    """How many whole windows fit along each axis after the first two."""
    lengths = {len(x) - 2, len(sizes), len(strides), len(dilations)}
    require(len(lengths) == 1, "takes a size, stride and dilation for each axis after two")
    require(0 < len(sizes) <= MAX_SPATIAL_AXES, f"slides over 1 to {MAX_SPATIAL_AXES} axes")
    positive = all(ar.at_most(1, n) for n in (*sizes, *strides, *dilations))
    require(positive, "sizes, strides and dilations must be at least 1")
    return tuple(
        ar.maximum(ar.floordiv(extent - (size - 1) * dilation - 1, stride) + 1, 0)
        for extent, size, stride, dilation in zip(x[2:], sizes, strides, dilations, strict=True)
    )


def _windows(x: Array, sizes: tuple[int, ...], strides: Steps, dilations: Steps) -> Array:
    counts = evaluate_shape(window_counts(x.shape, sizes, strides, dilations), {})
    steps = [
        byte * n for ns in (strides, dilations) for byte, n in zip(x.strides[2:], ns, strict=True)
    ]
    shape = (*x.shape[:2], *counts, *sizes)
    return np.lib.stride_tricks.as_strided(x, shape, (*x.strides[:2], *steps), writeable=False)


@dataclass(frozen=True)
class Window(Named):
    """[batch, channels, spatial...] as [batch, channels, windows..., sizes...]."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    kind = "view"

    def infer(self, x: TensorType) -> TensorType:
        counts = window_counts(x.shape, self.sizes, self.strides, self.dilations)
        return replace(x, shape=(*x.shape[:2], *counts, *self.sizes))

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return _windows(x, self.sizes, self.strides, self.dilations)


@dataclass(frozen=True)
class Conv(Named):
    """Correlates [batch, channels, spatial...] with [filters, channels / groups, sizes...]."""

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    operands = ("x", "weights")
    kind = "contract"

    def infer(self, x: TensorType, weights: TensorType) -> TensorType:
        require(x.dtype is weights.dtype, "the dtypes differ")
        require_dtype(x, NUMBERS)
        counts = window_counts(x.shape, weights.shape[2:], self.strides, self.dilations)
        filters, channels = weights.shape[:2]
        require(self.groups > 0, "there must be at least one group")
        require(ar.mod(filters, self.groups) == 0, f"the filters do not make {self.groups} groups")
        require(x.shape[1] == channels * self.groups, f"takes {channels * self.groups} channels")
        return replace(x, shape=(x.shape[0], filters, *counts))

    def evaluate(self, symbols: Symbols, x: Array, weights: Array) -> Any:
        windows = _windows(x, weights.shape[2:], self.strides, self.dilations)
        points, depth = (len(x), *windows.shape[2 : x.ndim]), math.prod(weights.shape[1:])
        pairs = zip(np.split(windows, self.groups, 1), np.split(weights, self.groups), strict=True)
        # Not `tensordot`: for a single weight it takes 0 times an infinity for 0.
        parts = [
            np.moveaxis(group, 1, x.ndim - 1).reshape(math.prod(points), depth)
            @ filters.reshape(len(filters), depth).T
            for group, filters in pairs
        ]
        return np.moveaxis(np.concatenate(parts, -1).reshape(*points, len(weights)), -1, 1)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * product(operands[1].shape[1:]) * 2
