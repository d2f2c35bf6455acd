"""NumPy's subscripts, and the functions that index by arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from saturant.frontends.common import columns, gathers
from saturant.frontends.numpy.values import NumpyValue, TraceScope, dtype_of, size_of
from saturant.graph.dtypes import INTEGERS
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core
from saturant.graph.ops.base import require


def _is_position(entry: Any) -> bool:
    if isinstance(entry, NumpyValue):
        return entry.expr is not None
    return isinstance(entry, int | np.integer) and not isinstance(entry, bool)


def _is_array(entry: Any) -> bool:
    return not (entry is None or entry is ... or isinstance(entry, slice) or _is_position(entry))


def _is_mask(entry: Any) -> bool:
    return _is_array(entry) and dtype_of(entry).kind == "b"


def _axes_used(entry: Any) -> int:
    if not _is_mask(entry):
        return entry is not None and entry is not ...
    require(np.ndim(entry) > 0, "a mask needs an axis")
    return int(np.ndim(entry))


def _flagged(scope: TraceScope, mask: Any) -> list[Tensor]:
    """The indices that a mask stands for."""
    if isinstance(mask, NumpyValue):
        return columns.nonzero(scope.tensor(mask))
    return [scope.tensor(indices) for indices in np.nonzero(mask)]


def compress(x: Tensor, axis: int, mask: Tensor) -> Tensor:
    """With one axis, of the flagged elements, in place of those from `axis` that the mask spans."""
    front = layout.move_axes(x, range(axis, axis + mask.rank), range(mask.rank))
    return layout.move_axes(columns.compress(front, mask), [0], [axis])


def _indices(scope: TraceScope, entry: Any) -> Tensor:
    empty = isinstance(entry, list | tuple) and np.size(entry) == 0
    indices = scope.tensor(entry, np.int64 if empty else None)
    require(indices.dtype in INTEGERS, f"an index must be an integer, not {indices.dtype.value}")
    return indices


def _slice(x: Tensor, axis: int, entry: slice) -> Tensor:
    start, stop = (None if end is None else size_of(end) for end in (entry.start, entry.stop))
    step = 1 if entry.step is None else operator.index(entry.step)
    return layout.slice_axis(x, axis, start, stop, step)


def copies(entries: tuple[Any, ...]) -> bool:
    """Whether NumPy's result is sure to have memory of its own."""
    return any(_is_array(entry) and np.ndim(entry) > 0 for entry in entries)


def subscript(scope: TraceScope, x: Tensor, entries: tuple[Any, ...]) -> Tensor:
    """`x[entries]`."""
    used = sum(map(_axes_used, entries))
    # The axes of the arrays go first, unless all arrays and integers stand side by side.
    places = [at for at, entry in enumerate(entries) if _is_position(entry) or _is_array(entry)]
    require(used <= x.rank, f"{used} indices are too many for rank {x.rank}")
    require(sum(entry is ... for entry in entries) <= 1, "an index has at most one ellipsis")
    axis, skipped = 0, x.rank - used
    arrays: dict[int, Tensor] = {}
    for entry in entries:
        if _is_position(entry):
            x = layout.select(x, axis, size_of(entry))
            continue
        if _is_mask(entry):
            for at, size in enumerate(scope.tensor(entry).shape, axis):
                x = x.resize(at, x.builder.require_equal(x.shape[at], size))
            if len(places) > 1 or not isinstance(entry, NumpyValue):
                arrays.update(enumerate(_flagged(scope, entry), axis))
                axis += np.ndim(entry)
                continue
            x = compress(x, axis, scope.tensor(entry))
        elif entry is None:
            x = layout.unsqueeze(x, [axis])
        elif isinstance(entry, slice):
            x = _slice(x, axis, entry)
        elif entry is not ...:
            arrays[axis] = _indices(scope, entry)
        axis += skipped if entry is ... else 1
    if not arrays:
        return x
    first = min(arrays) if places[-1] - places[0] < len(places) else 0
    x = layout.move_axes(x, list(arrays), range(first, first + len(arrays)))
    return gathers.gather(x, first, list(arrays.values()))


def along(scope: TraceScope, a: Any, axis: Any) -> tuple[Tensor, int]:
    """An array and one of its axes. With no axis, the array is flattened."""
    x = scope.tensor(a)
    return (layout.flat(x), 0) if axis is None else (x, x.axis(operator.index(axis)))


def _take(scope: TraceScope, a: Any, indices: Any, axis: Any = None, mode: str = "raise") -> Tensor:
    (x, axis), positions = along(scope, a, axis), _indices(scope, indices)
    if mode != "raise":
        require(mode in ("clip", "wrap"), f"mode={mode!r} is not supported")
        inside = layout.PAD_MODES["edge" if mode == "clip" else "wrap"]
        positions = inside(scope.tensor(indices, np.int64), x.shape[axis])
    return x.then(core.Gather(axis), positions)


def _take_along_axis(scope: TraceScope, arr: Any, indices: Any, axis: Any = -1) -> Tensor:
    x, axis = along(scope, arr, axis)
    return gathers.take_along_axis(x, _indices(scope, indices), axis)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.take: _take,
    np.take_along_axis: _take_along_axis,
}
