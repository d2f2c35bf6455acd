"""NumPy's functions that are written in its other functions, and so run on traced values.

Each first takes `array`, which is `np.asarray` but that it always gives a traced array.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from saturant.frontends.numpy.values import (
    TraceScope,
    dtype_of,
    python_type,
    result_type,
    size_of,
    translates,
)
from saturant.graph.notation import layout
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size


class Lift(Protocol):
    """Makes traced values."""

    scope: TraceScope

    def __call__(self, x: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
        """`np.asarray`."""

    def size(self, size: Size) -> Any:
        """An int, or a stand-in for one."""

    def number(self, x: Any) -> Any:
        """The Python number that a traced scalar holds."""


def _array(
    array: Lift,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    ndmin: int = 0,
) -> Any:
    x = array(object, dtype, order, copy=copy)
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


def _asarray(array: Lift, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return array(a, dtype, order, copy=copy)


def _packed(order: str, array: Lift, a: Any, dtype: Any = None) -> Any:
    return _array(array, a, dtype, copy=None, order=order, ndmin=1)


def _astype(array: Lift, x: Any, dtype: Any, *, copy: bool = True, order: Any = "K") -> Any:
    result = array(x, np.dtype(dtype), order, copy=copy or None)
    return result[()] if x.is_scalar else result


def _atleast_3d(array: Lift, a: Any) -> Any:
    x = array(a)
    return x if x.ndim > 2 else np.atleast_2d(x)[..., None]


def _cut(axis: int, array: Lift, ary: Any, indices_or_sections: Any) -> Any:
    return np.split(ary, indices_or_sections, 0 if (axis, ary.ndim) == (1, 1) else axis)


def _rot90(array: Lift, m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Any:
    first, second = axes
    require(first % m.ndim != second % m.ndim, "the axes must differ")
    for _ in range(k % 4):
        m = np.swapaxes(np.flip(m, second), first, second)
    return m[...]


def _rollaxis(array: Lift, a: Any, axis: int, start: int = 0) -> Any:
    axis, start = a.form.axis(axis), start + a.ndim * (start < 0)
    return np.moveaxis(a, axis, start - (axis < start))


def _broadcast_arrays(array: Lift, *args: Any) -> tuple[Any, ...]:
    xs = [array(x) for x in args]
    shapes = [tuple(map(size_of, x.shape)) for x in xs]
    common = array.scope.builder.common_shape(shapes)
    shape = [array.size(size) for size in common]
    return tuple(
        x if s == common else np.broadcast_to(x, shape) for x, s in zip(xs, shapes, strict=True)
    )


def _meshgrid(
    array: Lift, *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    require(indexing in ("xy", "ij"), "indexing must be 'xy' or 'ij'")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = tuple(
        array(x).reshape([-1 if at == axis else 1 for at in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    )
    grids = grids if sparse else _broadcast_arrays(array, *grids)
    return tuple(x.copy() for x in grids) if copy else grids


def _eye(
    array: Lift, N: Any, M: Any = None, k: int = 0, dtype: Any = float, order: Any = "C"
) -> Any:
    sizes = N, N if M is None else M
    layout.checked_shape(array.scope.builder, [size_of(n) for n in sizes])
    rows, columns = (np.arange(n, like=array(0)) for n in sizes)
    return array(rows[:, None] + k == columns, dtype, order)


def _tri(array: Lift, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return np.tril(np.broadcast_to(array(1, dtype), (N, N if M is None else M)), k)


def _triangle_indices(keep: Any, array: Lift, n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(keep(np.broadcast_to(array(True), (n, n if m is None else m)), k))


def _diag_indices(array: Lift, n: Any, ndim: int = 2) -> Any:
    return (np.arange(n, like=array(0)),) * ndim


def _indices_from(indices: Callable[..., Any], array: Lift, arr: Any, k: Any = 0) -> Any:
    require(arr.ndim == 2, "the array must be a matrix")
    return indices(array, arr.shape[0], k, arr.shape[1])


def _diag_indices_from(array: Lift, arr: Any) -> Any:
    require(arr.ndim >= 2, "the array needs two axes or more")
    for size in arr.shape:
        array.scope.builder.require_equal(size_of(size), size_of(arr.shape[0]))
    return _diag_indices(array, arr.shape[0], arr.ndim)


def _indices(array: Lift, dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    layout.checked_shape(array.scope.builder, [size_of(n) for n in dimensions])
    ranges = (np.arange(n, dtype=dtype, like=array(0)) for n in dimensions)
    grids = _meshgrid(array, *ranges, sparse=sparse, indexing="ij")
    return grids if sparse else np.stack(grids)


def _ix(array: Lift, *args: Any) -> Any:
    vectors = [array(x) for x in args]
    require(all(x.ndim == 1 for x in vectors), "it takes vectors")
    indices = (np.flatnonzero(x) if x.dtype.kind == "b" else x for x in vectors)
    return _meshgrid(array, *indices, copy=False, sparse=True, indexing="ij")


def _diag(array: Lift, v: Any, k: int = 0) -> Any:
    require(v.ndim in (1, 2), "the array must be a vector or a matrix")
    if v.ndim == 2:
        return np.diagonal(v, k)
    row = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(_eye(array, row.shape[0], k=k, dtype=bool), row, np.zeros((), v.dtype))


def _select(array: Lift, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    require(len(condlist) == len(choicelist) > 0, "each condition needs one choice")
    dtype = result_type(default, *choicelist)
    result = array(default, dtype)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        require(dtype_of(condition).kind == "b", "a condition must be bool")
        result = np.where(condition, array(choice, dtype), result)
    return result


def linspace(
    array: Lift, start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None
) -> Any:
    translates(np.ndim(start) == np.ndim(stop) == 0, "its ends must be numbers")
    translates(dtype is None or np.dtype(dtype).kind == "f", "dtype must be a float")
    layout.checked_shape(array.scope.builder, [size_of(num)])
    floats = result_type(start, stop, 1.0)
    first, last = array(start, floats), array(stop, floats)
    places = np.arange(num, like=first)
    step = (last - first) / np.maximum(array(num - endpoint, floats), 1)
    points = places.astype(floats) * step + first
    return array(np.where((places > 0) & (places == num - endpoint), last, points), dtype)


def _isclose(
    array: Lift, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False
) -> Any:
    x = a if python_type(a) else array(a)
    y = b + 0.0 if python_type(b) else array(b, result_type(b, 1.0))
    close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return close | np.isnan(x) & np.isnan(y) if equal_nan else close


def _allclose(array: Lift, *args: Any, **kwargs: Any) -> Any:
    return array.number(np.all(_isclose(array, *args, **kwargs)))


def _array_equal(array: Lift, a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = array(a1), array(a2)
    if x.ndim != y.ndim or any((m != n) is True for m, n in zip(x.shape, y.shape, strict=True)):
        return False
    same = (x == y) | np.isnan(x) & np.isnan(y) if equal_nan else x == y
    return array.number(np.all(same))


def _sliding(is_convolution: bool, array: Lift, a: Any, v: Any, mode: str | None = None) -> Any:
    """`np.convolve` or `np.correlate`: a stretch of all the overlaps of two vectors."""
    mode = mode or ("full" if is_convolution else "valid")
    require(mode in ("full", "same", "valid"), "mode must be 'full', 'same' or 'valid'")
    dtype = np.result_type(dtype_of(a), dtype_of(v))
    x, y = (np.atleast_1d(array(z, dtype)) for z in (a, v))
    require(x.ndim == y.ndim == 1, "it takes vectors")
    y = y if is_convolution else y[::-1]
    n, m = size_of(x.shape[0]), size_of(y.shape[0])
    for size in (n, m):
        require(size != 0, "a vector is empty")
        array.scope.builder.require_at_most(1, size)
    short = ar.minimum(n, m)
    dropped = {"full": 0, "same": short - 1, "valid": 2 * (short - 1)}[mode]
    is_mirrored = 0 if is_convolution else layout.is_negative(n - m)
    before = ar.floordiv(dropped + is_mirrored * (mode == "same"), 2)
    if ar.at_most(n + 1, m) or (isinstance(n, int) and not isinstance(m, int)):
        x, y, m = y, x, n
    widths = [array.size(m - 1 - cut) for cut in (before, dropped - before)]
    windows = sliding_window_view(np.pad(x, widths), y.shape[0])
    return np.sum(windows.T * y[::-1, None], 0, dtype)


def _interp(array: Lift, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    at, xs, ys = (array(z, float) for z in (x, xp, fp))
    require(xs.ndim == ys.ndim == 1, "xp and fp must be vectors")
    array.scope.builder.require_equal(size_of(xs.shape[0]), size_of(ys.shape[0]))
    xs_next, ys_next = (np.concatenate([z[1:], z[-1, None]]) for z in (xs, ys))
    piece = np.maximum(np.searchsorted(xs, at, "right") - 1, 0)
    x0, y0, x1, y1 = xs[piece], ys[piece], xs_next[piece], ys_next[piece]
    slope = ((ys_next - ys) / (xs_next - xs))[piece]
    y = slope * (at - x0) + y0
    # An infinite end makes that NaN, which it may not be from the other end.
    other = slope * (at - x1) + y1
    is_level = np.isnan(other) & (y0 == y1) & ~(np.isnan(at) & (xs.shape[0] > 1))
    y = np.where(at == x0, y0, np.where(np.isnan(y), np.where(is_level, y0, other), y))
    y = np.where(at < xs[0], ys[0] if left is None else array(left, float), y)
    return np.where(at > xs[-1], ys[-1] if right is None else array(right, float), y)[()]


FORMULAS: dict[Any, Callable[..., Any]] = {
    np.allclose: _allclose,
    np.array: _array,
    np.array_equal: _array_equal,
    np.asanyarray: _asarray,
    np.asarray: _asarray,
    np.ascontiguousarray: partial(_packed, "C"),
    np.asfortranarray: partial(_packed, "F"),
    np.astype: _astype,
    np.atleast_3d: _atleast_3d,
    np.broadcast_arrays: _broadcast_arrays,
    np.convolve: partial(_sliding, True),
    np.copy: lambda array, a, order="K": array(a, None, order, copy=True),
    np.correlate: partial(_sliding, False),
    np.diag: _diag,
    np.diag_indices: _diag_indices,
    np.diag_indices_from: _diag_indices_from,
    np.dsplit: partial(_cut, 2),
    np.dstack: lambda array, tup: np.concatenate([_atleast_3d(array, x) for x in tup], 2),
    np.eye: _eye,
    np.hsplit: partial(_cut, 1),
    np.identity: lambda array, n, dtype=None: _eye(array, n, dtype=dtype or float),
    np.imag: lambda array, val: np.broadcast_to(np.zeros_like(val), np.shape(val))[()],
    np.indices: _indices,
    np.interp: _interp,
    np.isclose: _isclose,
    np.ix_: _ix,
    np.linalg.diagonal: lambda array, x, *, offset=0: np.diagonal(x, offset, -2, -1),
    np.linalg.matmul: lambda array, x1, x2: np.matmul(x1, x2),
    np.linalg.matrix_transpose: lambda array, x: x.mT,
    np.linalg.outer: lambda array, x1, x2: np.outer(x1, x2),
    np.linspace: linspace,
    np.meshgrid: _meshgrid,
    np.real: lambda array, val: val,
    np.rollaxis: _rollaxis,
    np.rot90: _rot90,
    np.select: _select,
    np.tri: _tri,
    np.tril_indices: partial(_triangle_indices, np.tril),
    np.tril_indices_from: partial(_indices_from, partial(_triangle_indices, np.tril)),
    np.triu_indices: partial(_triangle_indices, np.triu),
    np.triu_indices_from: partial(_indices_from, partial(_triangle_indices, np.triu)),
    np.vdot: lambda array, a, b: np.dot(array(a).ravel(), array(b).ravel()),
    np.vsplit: partial(_cut, 0),
}
if hasattr(np, "unstack"):
    FORMULAS[np.unstack] = lambda array, x, *, axis=0: tuple(np.moveaxis(x, axis, 0))
