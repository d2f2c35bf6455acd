"""The operations that cut, select from and rearrange rows. Chains of them fuse into one gather."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from saturant.frontends.common import sparse
from saturant.frontends.common.columns import Column, column_of, pick, pool, repeat, rows_of, select
from saturant.frontends.jagged.arguments import (
    ColumnGroup,
    as_jagged,
    for_rows,
    for_values,
    one_column,
    operation,
    pad_of,
    sized,
)
from saturant.frontends.numpy import Jagged
from saturant.frontends.numpy.jagged import from_foreign
from saturant.frontends.numpy.lifting import Lifter
from saturant.graph.dtypes import ANY_FLOATS, DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require


@overload
def flip_and_truncate(columns: Jagged, *args: Any, **kwargs: Any) -> Jagged: ...
@overload
def flip_and_truncate(columns: Sequence[Jagged], *args: Any, **kwargs: Any) -> list[Jagged]: ...
def flip_and_truncate(
    columns: Any,
    max_lengths: Any,
    modes: str | Sequence[str] = "none",
    pad_value: Any = None,
    adaptive_max_len: Any = None,
    adaptive_mask: Any = None,
) -> Any:
    """Each row perhaps reversed, cut to its first elements, and perhaps reversed again.

    Args:
        columns: A list of columns with one number of rows.
        max_lengths: The cap of each column's rows, or one for all.
        modes: For each column or for all, when to reverse: "none", "flip_before", "flip_after" or
            "flip_before_and_after". The last keeps the end of each row.
        pad_value: If given, it is then appended to each row until that has reached its cap. A list
            gives each column its own.
        adaptive_max_len: A second cap, for the rows that `adaptive_mask` flags.
        adaptive_mask: A flag for each row; by default all are set.
    """
    extras = pad_value, adaptive_max_len, adaptive_mask
    with operation("flip_and_truncate", columns, max_lengths, extras) as lift:
        group = ColumnGroup(lift, columns)
        limits = [lift.number(x, "max_lengths") for x in group.each(max_lengths, "max_lengths")]
        pads = adaptive = flags = None
        if pad_value is not None:
            pads = [pad_of(lift, pad) for pad in group.each(pad_value, "pad_value")]
        if adaptive_max_len is not None:
            adaptive = lift.number(adaptive_max_len, "adaptive_max_len")
        if adaptive_mask is not None:
            flags = _flags(lift.tensor(adaptive_mask, "adaptive_mask", np.bool_), "adaptive_mask")
            group.require_rows(flags.shape[0], "adaptive_mask")
        group.require_rows()
        each = group.each(modes, "modes")
        cut = sparse.flip_and_truncate(group.columns, limits, each, pads, adaptive, flags)
        return group.result(cut, grown=pads is not None)


def _flags(flags: Tensor, name: str) -> Tensor:
    require(flags.dtype not in ANY_FLOATS, f"{name} must hold bools, not {flags.dtype.value}")
    require(flags.rank == 1, f"{name} must have one axis, not {flags.rank}")
    return flags.cast(DType.bool)


@overload
def masked_select(columns: Jagged, mask: Any) -> Jagged: ...
@overload
def masked_select(columns: Sequence[Jagged], mask: Any) -> list[Jagged]: ...
def masked_select(columns: Any, mask: Any) -> Any:
    """The values whose flag is set, of columns with equal lengths.

    `mask` has a flag for each value, as a vector or as a column.
    """
    with operation("masked_select", columns, mask) as lift:
        group = ColumnGroup(lift, columns)
        if not group.columns:
            return []
        rows, values = group.shared()
        flags = for_values(lift, mask, "mask", rows, group.names[0], np.bool_)
        return group.result(select(values, rows, _flags(flags, "mask")))


def length_guard(columns: Sequence[Jagged]) -> list[Jagged]:
    """The columns with each row cut to its least length in any of them."""
    with operation("length_guard", columns) as lift:
        group = ColumnGroup(lift, columns)
        group.require_rows()
        guarded: list[Jagged] = group.result(sparse.length_guard(group.columns))
        return guarded


@overload
def permute(columns: Jagged, rows: Any) -> Jagged: ...
@overload
def permute(columns: Sequence[Jagged], rows: Any) -> list[Jagged]: ...
def permute(columns: Any, rows: Any) -> Any:
    """The columns whose row r is row `rows[r]` of these. Rows may repeat, or be left out."""
    with operation("permute", columns, rows) as lift:
        group, picks = ColumnGroup(lift, columns), lift.integers(rows, "rows")
        group.require_rows()
        return group.result([pick(column, picks) for column in group.columns])


@overload
def slice(columns: Jagged, start: Any, length: Any = None) -> Jagged: ...
@overload
def slice(columns: Sequence[Jagged], start: Any, length: Any = None) -> list[Jagged]: ...
def slice(columns: Any, start: Any, length: Any = None) -> Any:
    """`row[start:][:length]` for each row. Both are one number, or one for each row."""
    with operation("slice", columns, start, length) as lift:
        group = ColumnGroup(lift, columns)
        group.require_rows()

        def sliced(column: Column) -> Column:
            most = None if length is None else for_rows(lift, length, "length", column)
            return sparse.sliced(column, for_rows(lift, start, "start", column), most)

        return group.result([sliced(column) for column in group.columns])


def repeat_interleave(x: Any, repeats: Any) -> Any:
    """Each element along the first axis, as often as `repeats` says: one count, or one for each.

    The elements of a column stay in their rows, and its counts may be a column too.
    """
    with operation("repeat_interleave", x, repeats) as lift:
        x = from_foreign(x, "x")
        if not isinstance(x, Jagged):
            return lift.array(_repeated(lift, lift.tensor(x, "x"), repeats).values)
        given, column = one_column(lift, x)
        if isinstance(repeats := from_foreign(repeats, "repeats"), Jagged):
            repeats = lift.array(for_values(lift, repeats, "repeats", column.rows, "x", np.int64))
        repeated = _repeated(lift, column.values, repeats)
        counts = Column(repeated.rows.lengths.resize(0, column.rows.total), column.rows)
        grown = column_of(repeated.values, pool(counts, "Add"))
        return as_jagged(lift, grown, given.lengths, grown=True)


def _repeated(lift: Lifter, x: Tensor, repeats: Any) -> Column:
    """The column with a row for each element of x."""
    require(x.rank > 0, "x must have an axis")
    counts = lift.number(repeats, "repeats")
    if isinstance(counts, Tensor) and counts.rank:
        rows = rows_of(sized(counts, x.shape[0], "repeats", "elements"))
    else:
        rows = sparse.rows_of_width(x, x.shape[0], sparse.extent(counts, "repeats"))
    return Column(repeat(x, rows), rows)
