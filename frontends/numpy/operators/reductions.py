"""NumPy's reductions and statistics."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from saturant.frontends.common import fold, functions
from saturant.frontends.numpy.operators.indexing import along
from saturant.frontends.numpy.operators.shaping import diagonal
from saturant.frontends.numpy.operators.ufuncs import rounded, widened
from saturant.frontends.numpy.values import NumpyValue, TraceScope, axes_of, dtype_of, translates
from saturant.graph.dtypes import ANY_FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar


def _floats(scope: TraceScope, a: Any, dtype: Any = None) -> Tensor:
    """`a` in the dtype in which NumPy takes its statistics."""
    x = scope.tensor(a, np.float64 if dtype is None and dtype_of(a).kind in "biu" else dtype)
    require(x.dtype in ANY_FLOATS, f"dtype={x.dtype.value} is not supported")
    return x


def _fold(function: str, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    return fold.collapse(function, x, x.axes(axes_of(axis)), keepdims)


def _total(
    function: str,
    scope: TraceScope,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
) -> Tensor:
    wide = np.zeros(0, dtype_of(a)).sum(dtype=dtype).dtype
    return _fold(function, scope.tensor(a, wide), axis, keepdims)


def _extreme(
    function: str,
    scope: TraceScope,
    a: Any,
    axis: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
) -> Tensor:
    x = scope.tensor(a)
    result = _fold(function, x, axis, keepdims)
    if initial is not None:
        return functions.combine(function, result, scope.tensor(initial, x.dtype.numpy))
    for at in x.axes(axes_of(axis)):
        require(x.shape[at] != 0, "an empty axis has no extreme; pass initial=")
        scope.builder.require_at_most(1, x.shape[at])
    return result


def _truth(
    function: str, scope: TraceScope, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Tensor:
    return _fold(function, scope.tensor(a, bool), axis, keepdims)


def _count_nonzero(
    scope: TraceScope, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Tensor:
    return _fold("Add", scope.tensor(a, bool).cast(DType.i64), axis, keepdims)


def _mean(
    scope: TraceScope, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Tensor:
    x = _floats(scope, a, dtype)
    axes = x.axes(axes_of(axis))
    return fold.drop(rounded(fold.mean(widened(x), axes), x.dtype), axes, keepdims)


def _spread(
    root: bool,
    scope: TraceScope,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: int = 0,
    keepdims: bool = False,
) -> Tensor:
    """The variance, or its root."""
    x = widened(given := _floats(scope, a, dtype))
    axes = x.axes(axes_of(axis))
    require(isinstance(ddof, int), "ddof must be a Python int")
    if ddof == 0:
        variance = fold.variance(x, axes)
    else:
        freedom = ar.maximum(fold.count(x, axes) - ddof, 0)
        variance = fold.sum_squares(x - fold.mean(x, axes), axes) / freedom
    spread = variance.apply("Sqrt") if root else variance
    return fold.drop(rounded(spread, given.dtype), axes, keepdims)


def _arg_extreme(
    function: str, scope: TraceScope, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Tensor:
    x, at = along(scope, a, axis)
    found = fold.arg_extreme(function, x, at)
    if axis is None and keepdims:
        return found.reshape((1,) * np.ndim(a))
    return fold.drop(found, (at,), keepdims)


def _norm(
    scope: TraceScope, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False
) -> Tensor:
    values = _floats(scope, x)
    axes = values.axes(axes_of(axis))
    require(not isinstance(ord, NumpyValue), "ord must be a constant")
    if ord is None or (ord == "fro" and len(axes) == 2):
        return fold.drop(fold.norm(values, axes, 2), axes, keepdims)
    translates(
        len(axes) == 1 and not isinstance(ord, str), f"ord={ord!r} is supported on vectors only"
    )
    if ord == math.inf:  # It is 0 for no elements.
        return fold.drop(fold.reduce("Max", abs(values), axes).apply("Max", 0), axes, keepdims)
    return fold.drop(fold.norm(values, axes, ord), axes, keepdims)


def _trace(scope: TraceScope, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return _total("Add", scope, NumpyValue(scope, diagonal(scope, a, offset, axis1, axis2)), -1)


def _diff(
    scope: TraceScope, a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> Tensor:
    require(n >= 1, "n must be 1 or more")
    x, axis = along(scope, a, axis)
    edge = layout.with_size(x.shape, axis, 1)
    parts = scope.promote(*(part for part in (prepend, a, append) if part is not None))
    x = layout.concat([part if part.rank else part.broadcast(edge) for part in parts], axis)
    return fold.differences(x, axis, n)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.all: partial(_truth, "And"),
    np.amax: partial(_extreme, "Max"),
    np.amin: partial(_extreme, "Min"),
    np.any: partial(_truth, "Or"),
    np.argmax: partial(_arg_extreme, "Max"),
    np.argmin: partial(_arg_extreme, "Min"),
    np.count_nonzero: _count_nonzero,
    np.diff: _diff,
    np.linalg.norm: _norm,
    np.max: partial(_extreme, "Max"),
    np.mean: _mean,
    np.min: partial(_extreme, "Min"),
    np.prod: partial(_total, "Mul"),
    np.std: partial(_spread, True),
    np.sum: partial(_total, "Add"),
    np.trace: _trace,
    np.var: partial(_spread, False),
}

#: The function that each ufunc's `reduce` method is.
UFUNC_REDUCTIONS: dict[Any, Callable[..., Any]] = {
    np.add: np.sum,
    np.logical_and: np.all,
    np.logical_or: np.any,
    np.maximum: np.max,
    np.minimum: np.min,
    np.multiply: np.prod,
}
