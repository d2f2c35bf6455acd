"""Converters that fold or scan axes."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from saturant.frontends.common import fold, functions
from saturant.frontends.torch.call import (
    AtenCall,
    Converter,
    at_least_1d,
    dims_of,
    dtype_of,
    each,
    static,
)
from saturant.frontends.torch.operators.elementwise import power
from saturant.graph.definitions.functions import LogAddExp
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import jagged


def _folding(function: Callable[[Tensor, fold.Axes], Tensor]) -> Converter:
    """A fold in the result's dtype."""

    def convert(
        call: AtenCall, x: Tensor, dims: Any = None, keep: bool = False, **_: Any
    ) -> Tensor:
        axes = dims_of(x, dims)
        return fold.drop(function(call.rounded(x), axes), axes, keep)

    return convert


def _truth(function: str) -> Converter:
    def convert(call: AtenCall, x: Tensor, dims: Any = None, keep: bool = False) -> Tensor:
        axes = () if dims == [] else dims_of(x, dims)
        return fold.collapse(function, x.cast(DType.bool), axes, keep)

    return convert


def _position(function: str, call: AtenCall, x: Tensor, dim: int | None, keep: bool) -> Tensor:
    if dim is None or not x.rank:
        found = fold.arg_extreme(function, layout.flat(x), 0)
        return found.reshape((1,) * (x.rank if keep else 0))
    return fold.drop(fold.arg_extreme(function, x, x.axis(dim)), (x.axis(dim),), keep)


def _running(function: str, call: AtenCall, x: Tensor, dim: int) -> list[Tensor]:
    """The extreme so far, and the last position that holds it."""
    wide = at_least_1d(x)
    axis = wide.axis(dim)
    peaks = wide.then(jagged.Scan(functions.on(x.dtype, function), axis))
    found = wide.apply("Equal", peaks)
    found = found | wide.apply("IsNaN") if x.dtype in FLOATS else found
    positions = where(found, iota(call.builder, wide.shape[axis], wide.rank - 1 - axis), 0)
    return [y.reshape(x.shape) for y in (peaks, positions.then(jagged.Scan("Max", axis)))]


def _extremes(function: str) -> dict[str, Converter]:
    name, value = function.lower(), _folding(partial(fold.extreme, function))
    position = partial(_position, function)
    return {
        **each(f"{name}.default a{name}", value),
        f"arg{name}": position,
        f"cum{name}": partial(_running, function),
        f"{name}.dim": lambda *args: [value(*args), position(*args)],
    }


def _precise(call: AtenCall, x: Tensor) -> Tensor:
    """In the dtype in which PyTorch carries a running result: f64 for f32, and f32 for halves."""
    return x.cast(DType.f64) if dtype_of(call.traced_dtype) is DType.f32 else x


def _scan(function: str) -> Converter:
    def convert(call: AtenCall, x: Tensor, dim: int, **_: Any) -> Tensor:
        wide = _precise(call, at_least_1d(call.rounded(x)))
        return wide.then(jagged.Scan(function, wide.axis(dim))).reshape(x.shape)

    return convert


def _by_pairs(x: Tensor, length: int) -> Tensor:
    """The running `LogAddExp` along the first axis, from that of its pairs."""
    if length < 2:
        return x
    half = (length + 1) // 2
    pairs = layout.pad_constant(x, 0, (0, length % 2), (0, -math.inf))
    first, second = layout.unstack(pairs.reshape((half, 2, *x.shape[1:])), 1, 2)
    odd = _by_pairs(first.apply(LogAddExp(), second), half)
    even = first.apply(LogAddExp(), layout.pad_or_crop(odd, 0, (1, -1), -math.inf))
    return layout.slice_axis(layout.merge(layout.stack([even, odd], 1), 0, 2), 0, 0, length)


def _logcumsumexp(call: AtenCall, x: Tensor, dim: int) -> Tensor:
    """No one shift suits every prefix, so it is no plain scan."""
    y = layout.move_axes(_precise(call, at_least_1d(x)), [dim], [0])
    return layout.move_axes(_by_pairs(y, static(y.shape[0])), [0], [dim]).reshape(x.shape)


def _spread(
    call: AtenCall, x: Tensor, *args: Any, correction: Any = None, keepdim: bool = False
) -> Any:
    """The variance and the mean, by any of the overloads."""
    dims = None
    if len(args) == 3:
        dims, correction, keepdim = args
    elif args and isinstance(args[0], bool):
        correction = args[0]
    elif args:
        dims = args[0]
    axes, x = dims_of(x, dims), _precise(call, x)
    mean = fold.mean(x, axes)
    if dtype_of(call.traced_dtype) is DType.f64:  # So that the mean of equal elements is exact.
        mean += where(mean.apply("IsInf"), 0, fold.mean(x - mean, axes))
    lost = call.tensor(1 if correction is None else correction, x.dtype)
    freedom = (x.like(fold.count(x, axes)) - lost).apply("Max", 0)
    variance = fold.sum_squares(x - mean, axes) / freedom
    return [fold.drop(y, axes, keepdim) for y in (variance, mean)]


def _deviation(*args: Any, **keywords: Any) -> list[Tensor]:
    variance, mean = _spread(*args, **keywords)
    return [variance.apply("Sqrt"), mean]


def norm(
    call: AtenCall, x: Tensor, p: Any, dims: Any = None, keep: bool = False, **_: Any
) -> Tensor:
    x, axes = call.tensor(x), dims_of(x, dims)
    return fold.drop(fold.norm(x, axes, 2 if p is None else p, power), axes, keep)


_sum = _folding(partial(fold.reduce, "Add"))

CONVERTERS: dict[str, Converter] = {
    **_extremes("Max"),
    **_extremes("Min"),
    **each("linalg_vector_norm norm", norm),
    "all": _truth("And"),
    "any": _truth("Or"),
    "count_nonzero": lambda call, x, dims: _sum(call, x.cast(DType.bool), dims),
    "cumprod": _scan("Mul"),
    "cumsum": _scan("Add"),
    "logcumsumexp": _logcumsumexp,
    "logsumexp": _folding(fold.log_sum_exp),
    "mean": _folding(fold.mean),
    "prod": _folding(partial(fold.reduce, "Mul")),
    "std": lambda *args, **keywords: _deviation(*args, **keywords)[0],
    "std_mean": _deviation,
    "sum": _sum,
    "var": lambda *args, **keywords: _spread(*args, **keywords)[0],
    "var_mean": _spread,
}
