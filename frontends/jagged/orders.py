"""The operations that put each row in order. They join a chain of gathers as any step does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, overload

import numpy as np

from saturant.frontends.common import sparse
from saturant.frontends.common.columns import Column, Rows, positions, previous, select, take
from saturant.frontends.common.columns import sort as sort_rows
from saturant.frontends.jagged.arguments import ColumnGroup, for_rows, for_values, operation
from saturant.frontends.numpy import Jagged
from saturant.frontends.numpy.lifting import Lifter
from saturant.graph.dtypes import ANY_FLOATS, HALVES, DType
from saturant.graph.notation.tensor import Tensor, iota
from saturant.graph.ops import core
from saturant.graph.ops.base import require
from saturant.graph.ops.row_steps import FLIPS


class _Keyed(NamedTuple):
    """Columns that share their rows and their keys."""

    values: Sequence[Tensor]
    rows: Rows
    keys: Tensor

    def sorted(self, descending: bool) -> Iterator[Column]:
        return (Column(x, self.rows) for x in sort_rows(*self, descending))

    def distinct(self, is_sorted: bool) -> list[Column]:
        """For each key of a row, the first value that has it."""
        values, rows, keys = self
        if is_sorted and [x.node for x in values] == [keys.node]:
            (ordered,) = self.sorted(False)
            return select([ordered.values], rows, _starts(ordered))
        (order,) = sort_rows([iota(keys.builder, rows.total)], rows, keys, False)
        (firsts,) = select([order], rows, _starts(Column(keys.then(core.Gather(0), order), rows)))
        order, rows = firsts.values, firsts.rows
        (order,) = [order] if is_sorted else sort_rows([order], rows, order, False)
        return [Column(x.then(core.Gather(0), order), rows) for x in values]


def _starts(source: Column) -> Tensor:
    """Whether each number is the first of a run of equal ones in its row. NaNs count as equal."""
    pair = source.values, previous(source)
    x, before = (x.cast(DType.f32) if x.dtype in HALVES else x for x in pair)
    same = x.apply("Equal", before)
    if x.dtype in ANY_FLOATS:
        same |= x.apply("IsNaN") & before.apply("IsNaN")
    return ~same | positions(source.rows).apply("Equal", 0)


def _keyed(lift: Lifter, group: ColumnGroup, by: Any) -> Iterator[_Keyed]:
    if by is None:
        for name, column in zip(group.names, group.columns, strict=True):
            require(column.values.rank == 1, f"{name} holds vectors, so it needs keys: give `by`")
            yield _Keyed([column.values], column.rows, column.values)
    elif group.columns:
        rows, values = group.shared()
        yield _Keyed(values, rows, for_values(lift, by, "by", rows, group.names[0], np.int64))


@overload
def sort(columns: Jagged, by: Any = None, descending: bool = False) -> Jagged: ...
@overload
def sort(columns: Sequence[Jagged], by: Any = None, descending: bool = False) -> list[Jagged]: ...
def sort(columns: Any, by: Any = None, descending: bool = False) -> Any:
    """Each row in the order of its keys. Equal keys keep their order, and NaN is the greatest.

    `by` has a key for each value, as a vector or a column, and the columns must then have equal
    lengths. Without it, each column is its own keys.
    """
    with operation("sort", columns, by) as lift:
        group = ColumnGroup(lift, columns)
        each = _keyed(lift, group, by)
        return group.result([x for keyed in each for x in keyed.sorted(bool(descending))])


@overload
def top_k(columns: Jagged, k: Any, by: Any = None, largest: bool = True) -> Jagged: ...
@overload
def top_k(
    columns: Sequence[Jagged], k: Any, by: Any = None, largest: bool = True
) -> list[Jagged]: ...
def top_k(columns: Any, k: Any, by: Any = None, largest: bool = True) -> Any:
    """The values with the k greatest or least keys of each row, as `sort` would order them.

    k is one number, or one for each row. A shorter row keeps all its values.
    """
    with operation("top_k", columns, k, by) as lift:
        group = ColumnGroup(lift, columns)
        ordered = [x for keyed in _keyed(lift, group, by) for x in keyed.sorted(bool(largest))]
        caps = [sparse.extent(for_rows(lift, k, "k", column), "k") for column in ordered]
        return group.result(take(ordered, [FLIPS["none"]] * len(caps), caps))


@overload
def unique(columns: Jagged, by: Any = None, sorted: bool = True) -> Jagged: ...
@overload
def unique(columns: Sequence[Jagged], by: Any = None, sorted: bool = True) -> list[Jagged]: ...
def unique(columns: Any, by: Any = None, sorted: bool = True) -> Any:
    """In each row, the first value with each key. `by` is as for `sort`, and NaNs count as equal.

    They ascend by key if `sorted`, and otherwise keep their order.
    """
    with operation("unique", columns, by) as lift:
        group = ColumnGroup(lift, columns)
        each = _keyed(lift, group, by)
        return group.result([x for keyed in each for x in keyed.distinct(bool(sorted))])
