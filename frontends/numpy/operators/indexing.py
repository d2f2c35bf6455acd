"""NumPy's subscripts, and the functions that index by arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, cast

import numpy as np

from saturant.frontends.common import columns, gathers
from saturant.frontends.numpy.values import (
    NumpyValue,
    TraceScope,
    dtype_of,
    first_traced,
    is_datum,
    signed,
    size_of,
)
from saturant.graph.dtypes import INTEGERS
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops import core, named
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size

_POINTWISE = (core.Cast, core.Elementwise, named.Broadcast, named.Clip, named.Sigmoid)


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
    result = layout.move_axes(columns.compress(front, mask), [0], [axis])
    x.builder.notes[compress, result.node] = x, mask.node, result.rank - axis
    return result


def uncompressed(x: Tensor, mask: Tensor, depth: int, count: Size) -> Tensor | None:
    """A tensor of which x is the flagged part, if x is an elementwise function of such parts.

    The axis of the `count` flagged elements is the one at `depth` from the back.
    """
    builder = x.builder

    @cache
    def whole(at: int) -> Tensor | None:
        node, y = builder.nodes[at], Tensor(builder, at)
        if y.rank < depth:
            return y
        if y.shape[-depth] == 1:
            return layout.unsqueeze(y, range(y.rank - depth, y.rank - depth + mask.rank - 1))
        if y.shape[-depth] != count:
            return None
        source, *how = builder.notes.get((compress, at), (None,))
        if how == [mask.node, depth]:
            return cast(Tensor, source)
        if isinstance(node.op, core.Splat):
            return Tensor(builder, builder.add(core.Splat(node.op.value, ())))
        if not isinstance(node.op, _POINTWISE):
            return None
        operands = [y for y in map(whole, node.inputs) if y is not None]
        if len(operands) < len(node.inputs):
            return None
        first, *rest = operands
        return first if isinstance(node.op, named.Broadcast) else first.apply(node.op, *rest)

    with suppress(RecursionError):
        return whole(x.node)
    return None


def _indices(scope: TraceScope, entry: Any) -> Tensor:
    empty = isinstance(entry, list | tuple) and np.size(entry) == 0
    indices = scope.tensor(entry, np.int64 if empty else None)
    require(indices.dtype in INTEGERS, f"an index must be an integer, not {indices.dtype.value}")
    return indices


def _end(end: Any, size: Size, step: int, typical: Size) -> Size | None:
    """One end of a slice. One from data is first brought within the axis."""
    if not is_datum(end):
        return None if end is None else size_of(end)
    at, is_backward = signed(end), int(step < 0)
    inside = where(at < 0, at + size, at).apply("Min", size - is_backward) + is_backward
    count = at.builder.count(inside.apply("Max", 0).node, typical)
    # Only a position from the back can lie before the first element.
    return ar.minimum(count, size) - is_backward * (size + 1)


def _slice(x: Tensor, axis: int, entry: slice) -> Tensor:
    step, size = 1 if entry.step is None else operator.index(entry.step), x.shape[axis]
    low, high = ar.floordiv(size, 4), ar.ceildiv(3 * size, 4)
    start = _end(entry.start, size, step, low if step > 0 else high)
    stop = _end(entry.stop, size, step, high if step > 0 else low)
    y = layout.slice_axis(x, axis, start, stop, step)
    if step > 0 and is_datum(entry.start) and is_datum(entry.stop):
        return layout.bounded(y, axis, signed(entry.start), signed(entry.stop))
    return y


def copies(entries: tuple[Any, ...]) -> bool:
    """Whether NumPy's result has memory of its own."""
    scalars = (x for x in entries if isinstance(x, NumpyValue) and x.is_scalar)
    return sum(map(_is_array, entries)) > sum(map(_is_array, scalars))


class Selection(NamedTuple):
    """A subscript in two parts: a view, and what arrays then pick from its axes at `axis`."""

    view: Tensor
    axis: int = 0
    arrays: Sequence[Any] = ()
    """Tensors of indices that broadcast, or else one mask as the function has it."""

    @property
    def mask(self) -> Any:
        return next((x for x in self.arrays if not isinstance(x, Tensor)), None)

    def indices(self, scope: TraceScope) -> Sequence[Tensor]:
        return self.arrays if self.mask is None else _flagged(scope, self.mask)

    def read(self, scope: TraceScope) -> Tensor:
        if not self.arrays:
            return self.view
        if isinstance(self.mask, NumpyValue):
            return compress(self.view, self.axis, scope.tensor(self.mask))
        return gathers.gather(self.view, self.axis, self.indices(scope))


def _joined(scope: TraceScope, entry: Any) -> Any:
    """A list that holds traced values as one."""
    is_list = isinstance(entry, list | tuple) and first_traced(entry) is not None
    return NumpyValue(scope, scope.tensor(entry)) if is_list else entry


def select(scope: TraceScope, x: Tensor, entries: tuple[Any, ...]) -> Selection:
    """What `x[entries]` means."""
    entries = tuple(_joined(scope, entry) for entry in entries)
    used = sum(map(_axes_used, entries))
    # The axes of the arrays go first, unless all arrays and integers stand side by side.
    places = [at for at, entry in enumerate(entries) if _is_position(entry) or _is_array(entry)]
    is_together = not places or places[-1] - places[0] < len(places)
    is_lone = is_together and sum(map(_is_array, entries)) == 1
    require(used <= x.rank, f"{used} indices are too many for rank {x.rank}")
    require(sum(entry is ... for entry in entries) <= 1, "an index has at most one ellipsis")
    axis, skipped = 0, x.rank - used
    arrays: dict[int, Any] = {}
    for entry in entries:
        if _is_position(entry):
            x = layout.select(x, axis, size_of(entry))
            continue
        if _is_mask(entry):
            for at, size in enumerate(scope.tensor(entry).shape, axis):
                x = x.resize(at, x.builder.require_equal(x.shape[at], size))
            arrays.update({axis: entry} if is_lone else enumerate(_flagged(scope, entry), axis))
            axis += np.ndim(entry)
            continue
        if entry is None:
            x = layout.unsqueeze(x, [axis])
        elif isinstance(entry, slice):
            x = _slice(x, axis, entry)
        elif entry is not ...:
            arrays[axis] = _indices(scope, entry)
        axis += skipped if entry is ... else 1
    if not arrays:
        return Selection(x)
    first = min(arrays) if is_together else 0
    x = layout.move_axes(x, list(arrays), range(first, first + len(arrays)))
    return Selection(x, first, list(arrays.values()))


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
