"""When a kernel reads an operand only where it writes its result, so that the two can be one."""

from __future__ import annotations

from collections.abc import Collection

from saturant.graph.sizes.expr import Axis, Shape, axes_of
from saturant.graph.sizes.maps import flatten
from saturant.graph.types import TensorType


def reads_own_row(
    read: TensorType, at: Shape, written: TensorType, index: Shape, rows: Collection[Axis]
) -> bool:
    """Whether each row of a kernel loads, `at` one tensor, only bytes that it stores in another.

    `index` reaches all of that other. Where every loop is among the `rows`, a row is one element.
    """
    if (read.dtype.bytes, read.encoding) != (written.dtype.bytes, written.encoding):
        return False
    if read.shape != written.shape:
        is_reshaped = read.encoding is None and read.elements == written.elements
        return is_reshaped and flatten(at, read.shape) == flatten(index, written.shape)
    # The two may differ only on axes of the tensor that each row stores from end to end.
    pairs = list(zip(at, index, strict=True))
    fixed = axes_of(*(stored for loaded, stored in pairs if loaded == stored))
    swept = axes_of(*(stored for loaded, stored in pairs if loaded != stored))
    return swept.isdisjoint(rows) and swept.isdisjoint(fixed)
