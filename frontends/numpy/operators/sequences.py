"""NumPy's functions that select, accumulate, search and sort. Some sizes depend on the data."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from saturant.frontends.common import columns, fold, functions, ordering, scatters, sparse
from saturant.frontends.numpy.operators.indexing import along, compress
from saturant.frontends.numpy.operators.ufuncs import UFUNCS
from saturant.frontends.numpy.values import NumpyValue, TraceScope, dtype_of, size_of
from saturant.graph.dtypes import ANY_FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops import core, elementwise, jagged
from saturant.graph.ops.base import require


def nonzero(scope: TraceScope, a: Any) -> tuple[Tensor, ...]:
    mask = scope.tensor(a, bool)
    require(mask.rank > 0, "the array needs an axis")
    return tuple(columns.nonzero(mask))


def _flatnonzero(scope: TraceScope, a: Any) -> Tensor:
    return columns.nonzero(layout.flat(scope.tensor(a, bool)))[0]


def _compress(scope: TraceScope, condition: Any, a: Any, axis: Any = None) -> Tensor:
    """A condition that is too short leaves out the rest."""
    (x, axis), mask = along(scope, a, axis), scope.tensor(condition, bool)
    require(mask.rank == 1, "the condition must have one axis")
    if mask.shape[0] != x.shape[axis] and not scope.is_loose(mask.shape[0]):
        scope.builder.require_at_most(mask.shape[0], x.shape[axis])
        x = layout.slice_axis(x, axis, None, mask.shape[0])
    return compress(x, axis, mask)


def _extract(scope: TraceScope, condition: Any, arr: Any) -> Tensor:
    return _compress(scope, NumpyValue(scope, layout.flat(scope.tensor(condition))), arr)


def _repeat(scope: TraceScope, a: Any, repeats: Any, axis: Any = None) -> Tensor:
    x, axis = along(scope, a, axis)
    if isinstance(repeats, NumpyValue) and repeats.expr is None:
        counts = scope.tensor(repeats)
        require(counts.dtype not in ANY_FLOATS and counts.rank <= 1, "repeats must be integers")
        if counts.dtype is DType.bool or counts.shape in ((), (1,)):
            counts = counts.cast(DType.i64).broadcast((x.shape[axis],))
        repeated = columns.repeat(layout.move_axes(x, [axis], [0]), columns.rows_of(counts))
        return layout.move_axes(repeated, [0], [axis])
    if np.ndim(repeats) == 0 or np.shape(repeats) == (1,):
        times = np.ravel(repeats)[0] if np.ndim(repeats) else repeats
        return layout.repeat(x, axis, size_of(times), whole=False)
    picks = scope.tensor(np.arange(len(repeats)).repeat(repeats))
    return x.resize(axis, len(repeats)).then(core.Gather(axis), picks)


def _scan(function: str, x: Tensor, axis: int) -> Tensor:
    return x.then(jagged.Scan(functions.on(x.dtype, function), axis))


def _running(
    function: str, scope: TraceScope, a: Any, axis: Any = None, dtype: Any = None
) -> Tensor:
    wide = np.zeros(0, dtype_of(a)).cumsum(dtype=dtype).dtype
    return _scan(function, *along(scope, NumpyValue(scope, scope.tensor(a, wide)), axis))


#: The function with which each ufunc's `accumulate` method folds.
ACCUMULATORS = {elementwise.FUNCTIONS[name].meaning: name for name in elementwise.REDUCERS}


def accumulate(
    ufunc: np.ufunc, scope: TraceScope, a: Any, axis: int = 0, dtype: Any = None
) -> Tensor:
    """`ufunc.accumulate`."""
    x = scope.tensor(a, ufunc.accumulate(np.zeros(0, dtype_of(a)), dtype=dtype).dtype)
    return _scan(ACCUMULATORS[ufunc], x, x.axis(axis))


def _searchsorted(
    scope: TraceScope, a: Any, v: Any, side: str = "left", sorter: Any = None
) -> Tensor:
    require(side in ("left", "right"), f"side must be 'left' or 'right', not {side!r}")
    bounds, x = scope.promote(a, v)
    if sorter is not None:
        order = scope.tensor(sorter).resize(0, bounds.shape[0])
        sparse.forbid(order < 0, "the sorter must not be negative")
        bounds = bounds.then(core.Gather(0), order)
    return sparse.bucketize(x, bounds, right=side == "right")


def drops(x: Tensor) -> Tensor:
    """For each element of a vector but the last, whether the next sorts before it."""
    later, earlier = layout.slice_axis(x, 0, 1, None), layout.slice_axis(x, 0, None, -1)
    is_nan = UFUNCS["isnan"]
    return UFUNCS["less"](later, earlier) | (is_nan(earlier) & ~is_nan(later))


def _digitize(scope: TraceScope, x: Any, bins: Any, right: bool = False) -> Tensor:
    if not isinstance(bins, NumpyValue):
        np.digitize([], bins)  # It refuses bins that are not monotonic.
        if len(bins) == 0 or bins[0] <= bins[-1]:
            return _searchsorted(scope, bins, x, "left" if right else "right")
    values, bounds = scope.promote(x, bins)
    require(bounds.rank == 1, "the bins must have one axis")
    descends = fold.collapse("Or", drops(bounds), (0,))
    ordered = where(descends, layout.flip(bounds, [0]), bounds)
    if isinstance(bins, NumpyValue):
        sparse.forbid(drops(ordered), "the bins must be monotonic")
    found = sparse.bucketize(values, ordered, right=not right)
    return where(descends, found.like(bounds.shape[0]) - found, found)


def _sort(
    scope: TraceScope, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Tensor:
    return ordering.sort(*along(scope, a, axis))


def _argsort(
    scope: TraceScope, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Tensor:
    return ordering.argsort(*along(scope, a, axis))[1]


def _unique(
    scope: TraceScope,
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Tensor | tuple[Tensor, ...]:
    x, wanted = scope.tensor(ar), (True, return_index, return_inverse, return_counts)
    axis = None if axis is None else x.axis(axis)
    equal_nan = equal_nan and (axis is None or x.rank == 1)
    if not any(wanted[1:]):
        return ordering.unique(x, axis, equal_nan=equal_nan)
    found = ordering.unique_all(x, axis, equal_nan=equal_nan)
    if axis is None:
        found = found._replace(inverse=found.inverse.reshape(x.shape))
    return tuple(part for part, is_wanted in zip(found, wanted, strict=True) if is_wanted)


def _bincount(scope: TraceScope, x: Any, weights: Any = None, minlength: Any = 0) -> Tensor:
    values = scope.tensor(x, np.int64 if dtype_of(x).kind == "b" else None)
    floats = None if weights is None else scope.tensor(weights, np.float64)
    return scatters.bincount(values, floats, size_of(minlength))


def _isin(
    scope: TraceScope,
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
) -> Tensor:
    dtypes = dtype_of(element), dtype_of(test_elements)
    if {x.kind for x in dtypes} == {"i", "u"} and np.result_type(*dtypes).kind == "f":
        # Floats would merge neighbours. Only what both dtypes hold can be in both arrays.
        x, candidates = scope.promote(element, test_elements, dtype=np.int64)
        found = ordering.isin(x, candidates) & ~(x < 0)
    else:
        found = ordering.isin(*scope.promote(element, test_elements))
    return ~found if invert else found


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.argsort: _argsort,
    np.argwhere: lambda scope, a: layout.stack(nonzero(scope, a), 1),
    np.bincount: _bincount,
    np.compress: _compress,
    np.cumprod: partial(_running, "Mul"),
    np.cumsum: partial(_running, "Add"),
    np.digitize: _digitize,
    np.extract: _extract,
    np.flatnonzero: _flatnonzero,
    np.isin: _isin,
    np.nonzero: nonzero,
    np.repeat: _repeat,
    np.searchsorted: _searchsorted,
    np.sort: _sort,
    np.unique: _unique,
}
