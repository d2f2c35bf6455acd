"""Writes to the elements of an array: `x[key] = value`, `ufunc.at` and NumPy's functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturant.frontends.common import functions, scatters, updates
from saturant.frontends.numpy.operators import indexing
from saturant.frontends.numpy.operators.ufuncs import UFUNCS
from saturant.frontends.numpy.values import NumpyValue, TraceScope, dtype_of, python_type
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import core
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import product

#: The reducer with which each ufunc's `at` method scatters.
_COMBINERS: dict[Any, str] = {
    np.add: "Add",
    np.logical_and: "And",
    np.logical_or: "Or",
    np.maximum: "Max",
    np.minimum: "Min",
    np.multiply: "Mul",
    np.subtract: "Add",
}


def _fitted(value: Tensor, rank: int) -> Tensor:
    """Without the leading axes, of size 1, that it has beyond a rank."""
    return layout.squeeze(value, range(max(value.rank - rank, 0)))


def _scattered(
    scope: TraceScope, chosen: indexing.Selection, value: Tensor, function: str | None
) -> Tensor:
    x, axis = chosen.view, chosen.axis
    if chosen.mask is not None and function is None:
        mask = scope.tensor(chosen.mask)
        depth = x.rank - axis - mask.rank + 1
        value = _fitted(value, axis + depth)
        count = chosen.read(scope).shape[axis] if isinstance(chosen.mask, NumpyValue) else -1
        if (whole := indexing.uncompressed(value, mask, depth, count)) is not None:
            flags = layout.trailed(mask, depth - 1)
            return where(flags.broadcast(x.shape), whole.broadcast(x.shape), x)
    indices = chosen.indices(scope)
    rank = x.rank - len(indices) + max(index.rank for index in indices)
    return scatters.scatter(x, axis, indices, _fitted(value, rank), function)


def assign(
    scope: TraceScope, a: NumpyValue, key: Any, value: Any, function: str | None = None
) -> None:
    """`a[key] = value`, or with a reducer the combination of the two."""
    a = scope.local(a)
    chosen = indexing.select(scope, a.form, key if isinstance(key, tuple) else (key,))
    steps = updates.steps_between(a.form, chosen.view)
    assert steps is not None
    is_shared = isinstance(value, NumpyValue) and value.memory is a.memory and a.memory.writes
    if is_shared and value.steps == a.steps + steps and not (chosen.arrays or function):
        return  # `a[key] += b` ends by assigning the view to itself.
    new = scope.tensor(value, dtype_of(a))
    if chosen.arrays:
        new = _scattered(scope, chosen._replace(view=a.memory.read(a.steps + steps)), new, function)
    else:
        new = _fitted(new, chosen.view.rank).broadcast(chosen.view.shape)
        if function:
            new = functions.combine(function, a.memory.read(a.steps + steps), new)
    scope.write(a, new, steps)


def _require_cast(value: Any, a: NumpyValue, casting: Any) -> None:
    given, dtype = dtype_of(value), dtype_of(a)
    if kind := python_type(value):
        given = np.result_type(dtype, kind())
    require(np.can_cast(given, dtype, casting), f"{given} cannot be stored in place as {dtype}")


def at(scope: TraceScope, ufunc: np.ufunc, a: NumpyValue, key: Any, value: Any = None) -> None:
    """`ufunc.at`, in which an index that repeats counts each time."""
    require(ufunc in _COMBINERS, "its method 'at' is not supported")
    is_logical = _COMBINERS[ufunc] in ("And", "Or")
    require(not is_logical or dtype_of(a).kind == "b", "its method 'at' needs an array of bools")
    if not is_logical:
        _require_cast(value, a, "same_kind")
    if ufunc is np.subtract:
        value = NumpyValue(scope, UFUNCS["negative"](scope.tensor(value, dtype_of(a))))
    assign(scope, a, key, value, _COMBINERS[ufunc])


def store(
    scope: TraceScope, dst: NumpyValue, src: Any, casting: Any = "same_kind", where: Any = True
) -> None:
    """`np.copyto`, and what `out=` does with a result."""
    _require_cast(src, dst, casting)
    shape = scope.local(dst).form.shape
    new = _fitted(scope.tensor(src, dtype_of(dst)), len(shape)).broadcast(shape)
    if where is not True:
        require(dtype_of(where).kind == "b", "where= must be bool")
        new = scope.tensor(where).broadcast(shape).apply("Where", new, scope.tensor(dst))
    scope.write(dst, new)


def _cycled(scope: TraceScope, values: Any, a: NumpyValue, count: Any) -> Tensor:
    """So many of the values in a's dtype, of which the first follows the last."""
    given = layout.flat(scope.tensor(values, dtype_of(a)))
    if given.shape[0] in (1, count):
        return given.broadcast((count,))
    scope.builder.require_at_most(ar.minimum(count, 1), given.shape[0])
    positions = iota(scope.builder, count).apply("Mod", ar.maximum(given.shape[0], 1))
    return given.then(core.Gather(0), positions)


def _putmask(scope: TraceScope, a: NumpyValue, mask: Any, values: Any) -> None:
    x = scope.tensor(a)
    new = _cycled(scope, values, a, product(x.shape)).reshape(x.shape)
    scope.write(a, where(scope.tensor(mask, bool).reshape(x.shape), new, x))


def _put(scope: TraceScope, a: NumpyValue, ind: Any, v: Any) -> None:
    x, indices = scope.tensor(a), layout.flat(scope.tensor(ind))
    new = _cycled(scope, v, a, indices.shape[0])
    scope.write(a, scatters.scatter(layout.flat(x), 0, [indices], new).reshape(x.shape))


def _put_along_axis(
    scope: TraceScope, arr: NumpyValue, indices: Any, values: Any, axis: Any
) -> None:
    (x, axis), given = indexing.along(scope, arr, axis), scope.tensor(indices)
    require(x.rank == given.rank, f"the indices have rank {given.rank}, not {x.rank}")
    positions = [iota(x.builder, size, x.rank - 1 - at) for at, size in enumerate(x.shape)]
    positions[axis] = given
    new = scatters.scatter(x, 0, positions, scope.tensor(values, dtype_of(arr)))
    scope.write(arr, new.reshape(scope.local(arr).form.shape))


def _fill_diagonal(scope: TraceScope, a: NumpyValue, val: Any) -> None:
    x, new = scope.tensor(a), scope.tensor(val, dtype_of(a))
    require(x.rank == 2, "the array must be a matrix")
    if new.rank:
        new = _cycled(scope, val, a, ar.minimum(*x.shape))
    scope.write(a, updates.with_diagonal(x, new, 0, 0, 1))


#: The functions that write to their first argument, and return nothing.
WRITERS: dict[Any, Callable[..., None]] = {
    np.copyto: store,
    np.fill_diagonal: _fill_diagonal,
    np.put: _put,
    np.put_along_axis: _put_along_axis,
    np.putmask: _putmask,
}
