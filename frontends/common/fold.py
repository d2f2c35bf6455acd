"""Translations that fold axes. The axes stay with size 1 until `drop` removes them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from saturant.frontends.common.functions import on
from saturant.graph.definitions.functions import ArgMax, ArgMin
from saturant.graph.dtypes import ANY_FLOATS, DType, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core, named
from saturant.graph.sizes.expr import Size, product

Axes: TypeAlias = tuple[int, ...]


def reduce(function: str, x: Tensor, axes: Axes) -> Tensor:
    return x.then(core.Reduce(on(x.dtype, function), axes)) if axes else x


def extreme(function: str, x: Tensor, axes: Axes) -> Tensor:
    """The `Max` or `Min`, where there is none of no elements."""
    for axis in axes:
        x.builder.require_at_most(1, x.shape[axis])
    return reduce(function, x, axes)


def drop(x: Tensor, axes: Axes, keep: bool = False) -> Tensor:
    """Without the folded axes, unless they are to be kept."""
    return x if keep else layout.squeeze(x, axes)


def collapse(function: str, x: Tensor, axes: Axes, keep: bool = False) -> Tensor:
    """`reduce`, and then `drop`."""
    return drop(reduce(function, x, axes), axes, keep)


def count(x: Tensor, axes: Axes) -> Size:
    """How many elements fold into each result."""
    return product(x.shape[axis] for axis in axes)


def mean(x: Tensor, axes: Axes) -> Tensor:
    """The mean, which for integers truncates."""
    if x.dtype in ANY_FLOATS and axes:
        return x.then(named.ReduceMean(axes))
    return reduce("Add", x, axes) / count(x, axes)


def variance(x: Tensor, axes: Axes) -> Tensor:
    centred = x - mean(x, axes)
    return mean(centred * centred, axes)


def normalise(
    kind: type[named.LayerNorm | named.RmsNorm], x: Tensor, axes: Axes, epsilon: float
) -> Tensor:
    return x.then(kind(axes, Scalar.of(epsilon, x.dtype)))


def statistics(x: Tensor, axes: Axes, epsilon: float) -> list[Tensor]:
    """The mean and the reciprocal of the deviation, which a layer norm can give as well."""
    return [mean(x, axes), 1 / (variance(x, axes) + epsilon).apply("Sqrt")]


def sum_squares(x: Tensor, axes: Axes) -> Tensor:
    return reduce("Add", x * x, axes)


def _pow(x: Tensor, exponent: float) -> Tensor:
    return x if exponent == 1 else x.apply("Pow", exponent)


def norm(x: Tensor, axes: Axes, p: float, power: Callable[..., Tensor] = _pow) -> Tensor:
    """The Lp norm, with a library's own way to take a `power`. That of integers truncates."""
    if p == 2:
        floats = x.dtype if x.dtype in ANY_FLOATS else DType.f64
        return sum_squares(x, axes).cast(floats).apply("Sqrt").cast(x.dtype)
    if p == 0:
        return reduce("Add", x.cast(DType.bool).cast(x.dtype), axes)
    if math.isinf(p):
        return extreme("Max" if p > 0 else "Min", abs(x), axes)
    return power(reduce("Add", power(abs(x), p), axes), 1 / p)


def log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    return x.then(named.ReduceLogSumExp(axes))


def arg_extreme(function: str, x: Tensor, axis: int, *, last: bool = False) -> Tensor:
    """The first or last position of the `Max` or `Min`. A NaN beats every number."""
    return x.then((ArgMax if function == "Max" else ArgMin)(axis, "last" if last else "first"))


def differences(x: Tensor, axis: int, times: int) -> Tensor:
    """Each element less the one before it, so many times over. Bools tell whether they differ."""
    for _ in range(times):
        later, earlier = layout.slice_axis(x, axis, 1, None), layout.slice_axis(x, axis, None, -1)
        x = later.apply("Xor" if x.dtype is DType.bool else "Sub", earlier)
    return x
