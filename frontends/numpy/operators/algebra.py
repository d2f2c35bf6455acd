"""NumPy's products, and its elementwise functions that are not ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturant.frontends.common import functions, products
from saturant.frontends.numpy.operators.sequences import nonzero
from saturant.frontends.numpy.operators.ufuncs import UFUNCS, through_integers
from saturant.frontends.numpy.values import TraceScope, dtype_of, ints_of, result_type
from saturant.graph.dtypes import ANY_FLOATS
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops.base import require


def _contract(x: Tensor, y: Tensor, x_axes: Any, y_axes: Any) -> Tensor:
    axes = ints_of(x_axes), ints_of(y_axes)
    return through_integers(lambda a, b: products.tensordot(a, b, *axes), x, y)


def _dot(scope: TraceScope, a: Any, b: Any) -> Tensor:
    x, y = scope.promote(a, b)
    if min(x.rank, y.rank) == 0:
        return UFUNCS["multiply"](x, y)
    return UFUNCS["matmul"](x, y) if y.rank <= 2 else _contract(x, y, -1, -2)


def _inner(scope: TraceScope, a: Any, b: Any) -> Tensor:
    x, y = scope.promote(a, b)
    return _contract(x, y, -1, -1) if min(x.rank, y.rank) else UFUNCS["multiply"](x, y)


def _outer(scope: TraceScope, a: Any, b: Any) -> Tensor:
    x, y = scope.promote(a, b)
    return UFUNCS["multiply"](layout.reshape(x, [-1, 1]), layout.flat(y))


def _tensordot(scope: TraceScope, a: Any, b: Any, axes: Any = 2) -> Tensor:
    x, y = scope.promote(a, b)
    x_axes, y_axes = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    return _contract(x, y, x_axes, y_axes)


def _einsum(
    scope: TraceScope, subscripts: Any, *operands: Any, dtype: Any = None, optimize: Any = False
) -> Tensor:
    require(isinstance(subscripts, str), "give the subscripts as a string")
    tensors = scope.promote(*operands, dtype=dtype, casting="safe")
    return through_integers(lambda *xs: products.einsum(subscripts, xs), *tensors)


def _where(scope: TraceScope, condition: Any, x: Any = None, y: Any = None) -> Any:
    if x is None and y is None:
        return nonzero(scope, condition)
    require(x is not None and y is not None, "give both x and y, or neither")
    dtype = result_type(x, y)
    return where(scope.tensor(condition, bool), scope.tensor(x, dtype), scope.tensor(y, dtype))


def _clip(
    scope: TraceScope,
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Tensor:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if dtype_of(a).kind in "iu":
        limits = np.iinfo(dtype_of(a))
        low = None if type(low) is int and low <= limits.min else low
        high = None if type(high) is int and high >= limits.max else high
    dtype = result_type(np.zeros((), dtype_of(a)), *(x for x in (low, high) if x is not None))
    bounds = (None if x is None else scope.tensor(x, dtype) for x in (low, high))
    return functions.clip(scope.tensor(a, dtype), *bounds)


def _round(scope: TraceScope, a: Any, decimals: int = 0) -> Tensor:
    x = scope.tensor(a)
    if x.dtype not in ANY_FLOATS:
        require(decimals >= 0 and dtype_of(a).kind != "b", "convert the array to floats first")
    return functions.rounded("Round", x, decimals)


def _nan_to_num(
    scope: TraceScope, x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Tensor:
    values, dtype = scope.tensor(x), dtype_of(x)
    if values.dtype not in ANY_FLOATS:
        return values
    high = scope.tensor(np.finfo(dtype).max if posinf is None else posinf, dtype)
    low = scope.tensor(np.finfo(dtype).min if neginf is None else neginf, dtype)
    finite = where(values.apply("IsInf"), where(values > 0, high, low), values)
    return where(values.apply("IsNaN"), scope.tensor(nan, dtype), finite)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.around: _round,
    np.clip: _clip,
    np.dot: _dot,
    np.einsum: _einsum,
    np.inner: _inner,
    np.nan_to_num: _nan_to_num,
    np.outer: _outer,
    np.round: _round,
    np.tensordot: _tensordot,
    np.where: _where,
}
