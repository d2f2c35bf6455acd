"""The converter of `segment_reduce`, whose segments are the rows of a column."""

from __future__ import annotations

import math
from typing import Any

from saturant.frontends.common import columns, fold, sparse
from saturant.frontends.torch.call import AtenCall, Converter, Declined
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops.jagged import Scan

_REDUCERS = {"sum": "Add", "mean": "Add", "prod": "Mul", "max": "Max", "min": "Min"}
_REDUCERS |= {"amax": "Max", "amin": "Min"}


def _segment_reduce(
    call: AtenCall,
    x: Tensor,
    mode: str,
    *,
    lengths: Tensor | None,
    offsets: Tensor | None,
    axis: int,
    unsafe: bool,
    initial: Any,
    **_: Any,
) -> Tensor:
    """What lies before the first segment and after the last is two more, which are dropped."""
    axis, function = x.axis(axis), _REDUCERS.get(mode)
    if function is None:
        raise Declined
    size = x.shape[axis]
    if offsets is not None:
        edges = layout.pad_constant(offsets.cast(DType.i64), axis, (1, 1), (0, size))
    else:
        assert lengths is not None
        ends = lengths.cast(DType.i64).then(Scan("Add", axis))
        edges = layout.pad_constant(ends, axis, (2, 1), (0, size))
    widths = fold.differences(edges, axis, 1)
    if offsets is None and not unsafe:
        sparse.forbid(layout.flat(layout.pick(widths, axis, -1) > 0), "lengths must cover the axis")
    column = columns.column_of(layout.merge(x, 0, axis + 1), layout.flat(widths))
    y = columns.pool(column, function).reshape((*widths.shape, *x.shape[axis + 1 :]))
    y = y if initial is None else y.apply(function, call.tensor(initial))
    if mode == "mean":
        counts = layout.trailed(widths, x.rank - 1 - axis)
        y = where(counts > 0, y / counts.cast(y.dtype), math.nan if initial is None else y)
    return layout.crop(y, axis, 1, 1)


CONVERTERS: dict[str, Converter] = {"segment_reduce": _segment_reduce}
