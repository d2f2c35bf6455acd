"""NumPy's statistics that are formulas in its other functions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from saturant.frontends.common import sparse
from saturant.frontends.numpy.operators.formulas import Lift, linspace
from saturant.frontends.numpy.values import (
    NumpyValue,
    axes_of,
    dtype_of,
    first_traced,
    python_type,
    result_type,
    size_of,
    translates,
)
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar


def forbid(flags: Any, rule: str) -> None:
    """Have a call raise if a flag is set. If that is known now, refuse."""
    if isinstance(found := np.any(flags), NumpyValue):
        sparse.forbid(found.tensor, rule)
    else:
        require(not found, rule)


def _without_nan(a: Any, value: float) -> Any:
    return np.where(np.isnan(a), np.array(value, a.dtype), a) if a.dtype.kind == "f" else a


def _nan_total(
    fold: Any, array: Lift, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    return fold(_without_nan(array(a), fold == np.prod), axis, dtype, keepdims=keepdims)


def _nan_running(scan: Any, array: Lift, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return scan(_without_nan(array(a), scan == np.cumprod), axis, dtype)


def _nan_extreme(
    fold: Any, array: Lift, a: Any, axis: Any = None, *, keepdims: bool = False
) -> Any:
    x, is_greatest = array(a), fold in (np.max, np.argmax)
    found = fold(_without_nan(x, -np.inf if is_greatest else np.inf), axis, keepdims=keepdims)
    if x.dtype.kind != "f":
        return found
    is_blank = np.all(np.isnan(x), axis, keepdims=keepdims)
    if fold in (np.max, np.min):
        return np.where(is_blank, np.nan, found)[()]
    forbid(is_blank, "a slice must not be all NaN")
    return found


def _nanmean(
    array: Lift, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False
) -> Any:
    if (x := array(a)).dtype.kind != "f":
        return np.mean(x, axis, dtype, keepdims=keepdims)
    total = np.nansum(x, axis, dtype, keepdims=keepdims)
    return (total / np.sum(~np.isnan(x), axis, keepdims=keepdims)).astype(total.dtype)


def _nanvar(
    array: Lift,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
) -> Any:
    if (x := array(a)).dtype.kind != "f":
        return np.var(x, axis, dtype, ddof=ddof, keepdims=keepdims)
    centred = np.where(np.isnan(x), 0, x - np.nanmean(x, axis, dtype, keepdims=True))
    squares = np.sum(centred * centred, axis, dtype, keepdims=keepdims)
    freedom = np.sum(~np.isnan(x), axis, keepdims=keepdims) - ddof
    return np.where(freedom > 0, squares / freedom, np.nan).astype(squares.dtype)[()]


def _between(low: Any, high: Any, weight: Any) -> Any:
    """A point that is measured from the nearer end, and so is exact at both."""
    gap = high - low
    return np.where(weight >= 0.5, high - gap * (1 - weight), low + gap * weight)


#: For each method of a quantile, how it rounds the place, if it does.
_METHODS = {
    "higher": np.ceil,
    "linear": None,
    "lower": np.floor,
    "midpoint": None,
    "nearest": np.rint,
}


def _order_statistic(
    array: Lift, x: Any, q: Any, axis: Any, keepdims: bool, skips_nan: bool, method: str, dtype: Any
) -> Any:
    """The quantiles q of the sorted elements, with q's axes first."""
    axes = x.form.axes(axes_of(axis))
    kept = [x.shape[at] for at in range(x.ndim) if at not in axes]
    rows = np.moveaxis(x, axes, range(len(kept), x.ndim))
    count: Any = 1
    for at in axes:
        count = count * x.shape[at]
    rows, size = np.sort(rows.reshape(*kept, count)), size_of(count)
    if not ar.at_most(1, size) and (skips_nan or method == "median") and dtype.kind == "f":
        lack = np.broadcast_to(array(np.nan, dtype), (*kept, array.size(1 - ar.minimum(size, 1))))
        rows, count = np.concatenate([rows, lack], -1), array.size(ar.maximum(size, 1))
    else:
        require(size != 0, "an empty axis has no quantile")
        builder = array.scope.builder
        with sparse.blaming(builder, f"{builder.source}, where an empty axis has no quantile"):
            builder.require_at_most(1, size)
    if skips_nan := skips_nan and x.dtype.kind == "f":
        count = np.maximum(np.sum(~np.isnan(rows), -1, keepdims=True), 1)
    place = np.ravel(q) * (count - 1)

    def at_place(place: Any) -> Any:
        index = place.astype(np.int64)
        return (np.take_along_axis(rows, index, -1) if skips_nan else rows[..., index]).astype(
            dtype
        )

    if rounding := _METHODS.get(method):
        found = at_place(rounding(place))
    elif method == "median":
        low, high = at_place(np.floor(place)), at_place(np.ceil(place))
        found = np.where(np.floor(place) == place, low, (low + high) / 2)
    else:
        place = (np.floor(place) + np.ceil(place)) / 2 if method == "midpoint" else place
        low, high = at_place(np.floor(place)), at_place(np.minimum(np.floor(place) + 1, count - 1))
        found = _between(low, high, (place - np.floor(place)).astype(dtype))
    if x.dtype.kind == "f" and not skips_nan:
        found = np.where(np.isnan(rows[..., -1:]), np.nan, found)
    shape = [1 if at in axes else size for at, size in enumerate(x.shape)] if keepdims else kept
    return np.moveaxis(found, -1, 0).reshape((*np.shape(q), *shape))[()]


def _median(
    skips_nan: bool,
    array: Lift,
    a: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    x = array(a)
    return _order_statistic(array, x, 0.5, axis, keepdims, skips_nan, "median", result_type(x, 1.0))


def _quantile(
    function: Any,
    array: Lift,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    translates(method in _METHODS, f"method={method!r} is not supported")
    x, whole = array(a), 100 if function in (np.percentile, np.nanpercentile) else 1
    # Releases differ in the dtype, so NumPy is asked.
    probe = kind(0) if (kind := python_type(q)) else np.zeros(1, dtype_of(q))
    dtype = np.asarray(function(np.zeros(2, x.dtype), probe, method=method)).dtype
    fractions = (np.asarray if first_traced(q) is None else array)(q, float) / whole
    forbid(~((fractions >= 0) & (fractions <= 1)), f"q must be between 0 and {whole}")
    skips_nan = function in (np.nanpercentile, np.nanquantile)
    return _order_statistic(array, x, fractions, axis, keepdims, skips_nan, method, dtype)


def _average(
    array: Lift,
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    x = array(a)
    if weights is None:
        mean = np.mean(x, axis, keepdims=keepdims)
        scale = np.sum(np.ones_like(x, mean.dtype), axis, keepdims=keepdims) if returned else None
        return (mean, scale) if returned else mean
    dtype = np.result_type(x.dtype, dtype_of(weights), *["f8"] * (x.dtype.kind in "biu"))
    w = array(weights, dtype)
    if w.ndim != x.ndim:
        axes = axes_of(axis) or []
        require(len(axes) == w.ndim, "the weights need the array's shape, or that of its `axis`")
        w = np.moveaxis(w[(..., *[None] * (x.ndim - w.ndim))], range(w.ndim), axes)
    for at in x.form.axes(axes_of(axis)):
        array.scope.builder.require_equal(size_of(x.shape[at]), size_of(w.shape[at]))
    scale = np.sum(w, axis, keepdims=keepdims)
    forbid(scale == 0, "the weights must not add up to 0")
    mean = np.sum(x * w, axis, keepdims=keepdims) / scale
    return (mean, np.broadcast_to(scale, mean.shape).copy()[()]) if returned else mean


def _cov(
    array: Lift,
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [array(x) for x in (m, y) if x is not None]
    require(all(x.ndim <= 2 for x in given), "an array has more than two axes")
    # Releases differ on whether one row is a variable, when the columns are.
    translates(
        rowvar or all(x.ndim < 2 or size_of(x.shape[0]) != 1 for x in given), "it has one row"
    )
    dtype = dtype or np.result_type(float, *map(dtype_of, given))
    x = np.concatenate([np.atleast_2d(x if rowvar else x.T).astype(dtype) for x in given])
    freedom = array(x.shape[1] - (int(not bias) if ddof is None else ddof), dtype)
    centred = x - x.mean(1, keepdims=True)
    c = centred @ centred.T / np.maximum(freedom, 0)
    return c.reshape(()) if size_of(c.shape[0]) == 1 else c


def _corrcoef(array: Lift, x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    if (c := _cov(array, x, y, rowvar, dtype=dtype)).ndim == 0:
        return c / c
    deviations = np.sqrt(np.diagonal(c))
    return np.clip(c / deviations[:, None] / deviations, -1, 1)


def _bin_edges(array: Lift, a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    translates(not isinstance(bins, str), f"bins={bins!r} is not supported")
    x = array(a, np.uint8 if dtype_of(a).kind == "b" else None)
    if first_traced([bins, range]) is None and (range is not None or np.ndim(bins)):
        return array(np.histogram_bin_edges(np.zeros(0, x.dtype), bins, range), copy=True)
    if type(bins) in (list, tuple) or np.ndim(bins):
        edges = array(bins, copy=True)
        require(edges.ndim == 1, "the bins must have one axis")
        forbid(edges[:-1] > edges[1:], "the bins must not fall")
        return edges
    array.scope.builder.require_at_most(1, size_of(bins))
    if range is None:
        # With no elements the range is from 0 to 1.
        some, most = array(x.size) > 0, np.iinfo(x.dtype).max if x.dtype.kind in "iu" else np.inf
        least = np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf
        low = np.where(some, x.min(initial=most), 0)
        range = low, np.where(some, x.max(initial=least), 1)
    low, high = (array(end, result_type(*range, 1.0)) for end in range)
    forbid(~(np.isfinite(low) & np.isfinite(high)) | (low > high), "the range must be finite")
    room = np.where(low == high, 0.5, 0).astype(low.dtype)
    return linspace(array, low - room, high + room, bins + 1, dtype=result_type(*range, x, 1.0))


def _even_bins(edges: Any, x: Any) -> Any:
    """The bin of each element among bins of one width. A quotient finds it, or its neighbour."""
    last = edges.shape[0] - 2
    quotient = (x - edges[0]) / (edges[-1] - edges[0]) * (last + 1)
    near = np.clip(quotient.astype(np.int32), 0, last)
    return np.clip(near - (x < edges[near]) + (x >= edges[1:][near]), 0, last)


def _histogram(
    array: Lift, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    edges, x = _bin_edges(array, a, bins, range), array(a).ravel()
    count = edges.shape[0] - 1
    # What lies below the first edge or above the last goes to a bin of its own.
    if type(bins) in (list, tuple) or np.ndim(bins):
        places = np.where(x == edges[-1], count, np.searchsorted(edges, x, "right"))
    else:
        places = np.where((x >= edges[0]) & (x <= edges[-1]), _even_bins(edges, x) + 1, 0)
    amounts = array(1) if weights is None else array(weights).ravel()
    require(weights is None or np.ndim(weights) == np.ndim(a), "the weights need the array's shape")
    wide = np.float64 if amounts.dtype.kind == "f" else np.int64
    totals = np.zeros_like(amounts, wide, shape=count + 2)
    np.add.at(totals, places, amounts.astype(wide))
    counts = totals[1:-1].astype(amounts.dtype)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


def _ptp(array: Lift, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


FORMULAS: dict[Any, Callable[..., Any]] = {
    np.average: _average,
    np.corrcoef: _corrcoef,
    np.cov: _cov,
    np.histogram: _histogram,
    np.histogram_bin_edges: _bin_edges,
    np.median: partial(_median, False),
    np.nanargmax: partial(_nan_extreme, np.argmax),
    np.nanargmin: partial(_nan_extreme, np.argmin),
    np.nancumprod: partial(_nan_running, np.cumprod),
    np.nancumsum: partial(_nan_running, np.cumsum),
    np.nanmax: partial(_nan_extreme, np.max),
    np.nanmean: _nanmean,
    np.nanmedian: partial(_median, True),
    np.nanmin: partial(_nan_extreme, np.min),
    np.nanprod: partial(_nan_total, np.prod),
    np.nanstd: lambda array, *args, **kwargs: np.sqrt(np.nanvar(*args, **kwargs)),
    np.nansum: partial(_nan_total, np.sum),
    np.nanvar: _nanvar,
    np.ptp: _ptp,
    **{
        function: partial(_quantile, function)
        for function in (np.nanpercentile, np.nanquantile, np.percentile, np.quantile)
    },
}
