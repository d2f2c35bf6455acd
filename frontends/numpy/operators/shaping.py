"""NumPy's functions that make arrays or rearrange them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from saturant.frontends.common import gathers
from saturant.frontends.numpy.operators.indexing import along
from saturant.frontends.numpy.values import (
    TraceScope,
    axes_of,
    dtype_of,
    ints_of,
    sizes_of,
    translates,
)
from saturant.graph.definitions.moves import Trilu, pad, tile
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.layout import at_least
from saturant.graph.notation.tensor import Tensor, iota, scalar
from saturant.graph.ops import core
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, total
from saturant.graph.sizes.maps import IndexMap, shape_index


def _reshape(scope: TraceScope, a: Any, shape: Any, order: str = "C") -> Tensor:
    require(order in ("C", "F", None), f"order={order!r} is not supported")
    if order == "F":
        reverse = layout.transpose
        return reverse(layout.reshape(reverse(scope.tensor(a)), sizes_of(shape)[::-1]))
    return layout.reshape(scope.tensor(a), sizes_of(shape))


def _swapaxes(scope: TraceScope, a: Any, axis1: int, axis2: int) -> Tensor:
    x = scope.tensor(a)
    swapped = {x.axis(axis1): x.axis(axis2), x.axis(axis2): x.axis(axis1)}
    return layout.transpose(x, [swapped.get(axis, axis) for axis in range(x.rank)])


def _moveaxis(scope: TraceScope, a: Any, source: Any, destination: Any) -> Tensor:
    return layout.move_axes(scope.tensor(a), ints_of(source), ints_of(destination))


def _broadcast_to(scope: TraceScope, array: Any, shape: Any) -> Tensor:
    return scope.tensor(array).broadcast(layout.checked_shape(scope.builder, sizes_of(shape)))


def diagonal(scope: TraceScope, a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return gathers.offset_diagonal(scope.tensor(a), offset, axis1, axis2)


def _split(scope: TraceScope, ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, axis = along(scope, ary, axis)
    if isinstance(indices_or_sections, list | tuple) or np.ndim(indices_or_sections):
        ends = itertools.pairwise([None, *sizes_of(indices_or_sections), None])
        return [layout.slice_axis(x, axis, start, stop) for start, stop in ends]
    parts = operator.index(indices_or_sections)
    require(parts > 0, "it needs one section or more")
    return layout.split(x, axis, [ar.floordiv(x.shape[axis], parts)] * parts)


def _array_split(
    scope: TraceScope, ary: Any, indices_or_sections: Any, axis: int = 0
) -> list[Tensor]:
    if not isinstance(parts := indices_or_sections, int | np.integer) or parts <= 0:
        return _split(scope, ary, parts, axis)
    (x, axis), parts = along(scope, ary, axis), int(parts)
    sizes = [ar.ceildiv(x.shape[axis] - at, parts) for at in range(parts - 1)]
    return layout.split(x, axis, [*sizes, x.shape[axis] - total(sizes)])


def _concatenate(scope: TraceScope, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    parts = scope.promote(*arrays, dtype=dtype, casting="same_kind")
    if axis is None:
        return layout.concat([layout.flat(x) for x in parts], 0)
    return layout.concat(parts, parts[0].axis(axis))


def _stack(scope: TraceScope, arrays: Any, axis: int = 0, *, dtype: Any = None) -> Tensor:
    return layout.stack(scope.promote(*arrays, dtype=dtype, casting="same_kind"), axis)


def _hstack(scope: TraceScope, tup: Any) -> Tensor:
    parts = [at_least(x, 1) for x in scope.promote(*tup)]
    return layout.concat(parts, min(parts[0].rank - 1, 1))


def _vstack(scope: TraceScope, tup: Any) -> Tensor:
    return layout.concat([at_least(x, 2) for x in scope.promote(*tup)], 0)


def _column_stack(scope: TraceScope, tup: Any) -> Tensor:
    parts = scope.promote(*tup)
    return layout.concat([x if x.rank >= 2 else layout.reshape(x, [-1, 1]) for x in parts], 1)


def _roll(scope: TraceScope, a: Any, shift: Any, axis: Any = None) -> Tensor:
    x = scope.tensor(a)
    rolled = layout.flat(x) if axis is None else x
    axes, shifts = [0] if axis is None else ints_of(axis), sizes_of(shift)
    for at, amount in np.broadcast(np.array(axes, object), np.array(shifts, object)):
        size = rolled.shape[at := rolled.axis(at)]
        moved = ar.minimum(ar.mod(amount, size), size)
        rolled = layout.concat(layout.split(rolled, at, [size - moved, moved])[::-1], at)
        rolled = rolled.resize(at, size)
    return rolled.reshape(x.shape)


def _pairs(value: Any, rank: int) -> list[Any]:
    """A pair for each axis, from one value, one pair or a pair for each."""
    depth = 0
    probe = value
    while isinstance(probe, list | tuple) or np.ndim(probe):
        probe, depth = probe[0], depth + 1
    rows = [[value]] if depth == 0 else [list(value)] if depth == 1 else list(map(list, value))
    require(len(rows) in (1, rank) and all(len(row) in (1, 2) for row in rows), "bad padding")
    return [(row[0], row[-1]) for row in rows * (rank // len(rows))]


def _pad(
    scope: TraceScope,
    array: Any,
    pad_width: Any,
    mode: str = "constant",
    *,
    constant_values: Any = 0,
) -> Tensor:
    x = scope.tensor(array)
    translates(mode == "constant" or mode in layout.PAD_MODES, f"mode={mode!r} is not supported")
    widths = [tuple(sizes_of(pair)) for pair in _pairs(pad_width, x.rank)]
    layout.checked_shape(scope.builder, [n for pair in widths for n in pair])
    pairs = _pairs(constant_values if mode == "constant" else 0, x.rank)
    values = [scope.promote(*pair, dtype=x.dtype.numpy) for pair in pairs]
    if len({value.node for pair in values for value in pair}) == 1:
        before, after = zip(*widths, strict=True)
        return pad(x, before, after, values[0][0], mode)
    for axis, side in np.ndindex(x.rank, 2):  # A later axis's values fill the corners.
        none = (0,) * x.rank
        some = layout.with_size(none, axis, widths[axis][side])
        x = pad(x, none if side else some, some if side else none, values[axis][side])
    return x


def _triangle(upper: bool, scope: TraceScope, m: Any, k: Any = 0) -> Tensor:
    x = scope.tensor(m)
    require(dtype_of(k).kind in "biu", "k must be an integer")
    x = x.broadcast(x.shape * 2) if x.rank == 1 else x
    return x.then(Trilu("upper" if upper else "lower"), scope.tensor(k, np.int64))


def _full(scope: TraceScope, shape: Any, fill_value: Any, dtype: Any = None) -> Tensor:
    sizes = layout.checked_shape(scope.builder, sizes_of(shape))
    return scope.tensor(fill_value, dtype).broadcast(sizes)


def _full_like(
    scope: TraceScope,
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    *,
    shape: Any = None,
) -> Tensor:
    dtype = dtype_of(a) if dtype is None else dtype
    return _full(scope, np.shape(a) if shape is None else shape, fill_value, dtype)


def _filled(
    value: float, scope: TraceScope, shape: Any, dtype: Any = None, order: Any = "C"
) -> Tensor:
    return _full(scope, shape, value, dtype)


def _filled_like(
    value: int, scope: TraceScope, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Tensor:
    return _full_like(scope, a, value, dtype, shape=shape)


def _arange(
    scope: TraceScope, start: Any, stop: Any = None, step: int = 1, dtype: Any = None
) -> Tensor:
    bounds: list[Size] = sizes_of((0, start) if stop is None else (start, stop))
    step, target = operator.index(step), DType.of(np.int64 if dtype is None else dtype)
    positions = layout.steps(scope.builder, bounds[0], bounds[1], step)
    if target is DType.bool:
        scope.builder.require_at_most(positions.shape[0], 2)
    if target not in FLOATS or (bounds[0], step) == (0, 1):
        return positions.cast(target)
    # NumPy's step is the difference of the first two elements, once they are rounded.
    first, second = (scalar(scope.builder, bounds[0] + n, target) for n in (0, step))
    return first + iota(scope.builder, positions.shape[0]).cast(target) * (second - first)


def _windows(scope: TraceScope, x: Any, window_shape: Any, axis: Any = None) -> Tensor:
    """`sliding_window_view`."""
    view, sizes = scope.tensor(x), layout.checked_shape(scope.builder, sizes_of(window_shape))
    axes = [view.axis(at) for at in (range(view.rank) if axis is None else ints_of(axis))]
    require(len(axes) == len(sizes), "each axis needs one size of window")
    for at, size in zip(axes, sizes, strict=True):
        scope.builder.require_at_most(size, view.shape[at])
        shape = (*layout.with_size(view.shape, at, view.shape[at] - size + 1), size)
        *index, within = shape_index(shape)
        index[at] += within
        view = view.then(core.View(IndexMap(shape, view.shape, tuple(index))))
    return view


#: The functions whose results may share memory with their first argument.
VIEWS: dict[Any, Callable[..., Any]] = {
    np.array_split: _array_split,
    np.atleast_1d: lambda scope, a: at_least(scope.tensor(a), 1),
    np.atleast_2d: lambda scope, a: at_least(scope.tensor(a), 2),
    np.broadcast_to: _broadcast_to,
    np.diagonal: diagonal,
    np.expand_dims: lambda scope, a, axis: layout.unsqueeze(scope.tensor(a), ints_of(axis)),
    np.flip: lambda scope, m, axis=None: layout.flip(scope.tensor(m), axes_of(axis)),
    np.fliplr: lambda scope, m: layout.flip(scope.tensor(m), [1]),
    np.flipud: lambda scope, m: layout.flip(scope.tensor(m), [0]),
    np.lib.stride_tricks.sliding_window_view: _windows,
    np.matrix_transpose: lambda scope, x: _swapaxes(scope, x, -1, -2),
    np.moveaxis: _moveaxis,
    np.ravel: lambda scope, a, order="C": _reshape(scope, a, -1, order),
    np.reshape: _reshape,
    np.split: _split,
    np.squeeze: lambda scope, a, axis=None: layout.squeeze(scope.tensor(a), axes_of(axis)),
    np.swapaxes: _swapaxes,
    np.transpose: lambda scope, a, axes=None: layout.transpose(scope.tensor(a), axes_of(axes)),
}

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.append: lambda scope, arr, values, axis=None: _concatenate(scope, (arr, values), axis),
    np.arange: _arange,
    np.column_stack: _column_stack,
    np.concatenate: _concatenate,
    np.empty: partial(_filled, 0.0),
    np.empty_like: partial(_filled_like, 0),
    np.full: lambda scope, shape, fill_value, dtype=None, order="C": _full(
        scope, shape, fill_value, dtype
    ),
    np.full_like: _full_like,
    np.hstack: _hstack,
    np.ones: partial(_filled, 1.0),
    np.ones_like: partial(_filled_like, 1),
    np.pad: _pad,
    np.roll: _roll,
    np.stack: _stack,
    np.tile: lambda scope, a, reps: tile(scope.tensor(a), sizes_of(reps)),
    np.tril: partial(_triangle, False),
    np.triu: partial(_triangle, True),
    np.vstack: _vstack,
    np.zeros: partial(_filled, 0.0),
    np.zeros_like: partial(_filled_like, 0),
}
