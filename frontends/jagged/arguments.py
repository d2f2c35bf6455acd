"""What the operations' arguments have in common."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from saturant.frontends.common import columns, sparse
from saturant.frontends.common.columns import Column, Rows
from saturant.frontends.common.sparse import Pad
from saturant.frontends.numpy import arrow, trees
from saturant.frontends.numpy.jagged import Jagged, from_foreign, unchecked
from saturant.frontends.numpy.lifting import Lifter, lifter
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Operand, Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Expr, Size


def operation(name: str, *arguments: Any) -> AbstractContextManager[Lifter]:
    return lifter(name, *(x for _, x in trees.leaves(arguments, "")))


def _is_matrix(x: Any) -> bool:
    return getattr(x, "ndim", 0) >= 2


def as_column(lift: Lifter, x: Any, name: str) -> Jagged:
    """A column, or an Arrow array or a matrix as one. Lists of a fixed size are traced as that."""
    if _is_matrix(x):
        even = columns.of_dense(lift.tensor(x, name))
        lengths = sparse.grown_lengths(even.rows, DType.i32)
        return unchecked(lift.array(even.values), lift.array(lengths))
    is_fixed = arrow.is_array(x) and not arrow.is_ragged(x.type)
    column: Jagged = from_foreign(x, name, np.int32 if is_fixed else None)
    require(isinstance(column, Jagged), f"{name} must be a Jagged, not a {type(x).__name__}")
    return column


def as_jagged(lift: Lifter, column: Column, like: Any, *, grown: bool = False) -> Jagged:
    """A result whose lengths have the dtype of `like`, which `grown` ones may not fit."""
    return unchecked(lift.array(column.values), lift.lengths(column.rows, like, grown=grown))


class ColumnGroup:
    """The columns of an operation that takes a list of them, or one in place of the list."""

    def __init__(self, lift: Lifter, given: Any) -> None:
        self._lift, self._is_list = lift, isinstance(given, list | tuple)
        is_one = isinstance(given, Jagged) or arrow.is_array(given) or _is_matrix(given)
        kind = type(given).__name__
        require(self._is_list or is_one, f"columns must be a list of Jagged, not a {kind}")
        items = list(given) if self._is_list else [given]
        self.names = [f"columns[{at}]" for at in range(len(items))] if self._is_list else ["column"]
        self.given = list(map(partial(as_column, lift), items, self.names))
        self.columns = list(map(lift.column, self.given, self.names))

    def require_rows(self, count: Size | None = None, owner: str = "columns[0]") -> None:
        """Have all columns agree on their number of rows."""
        for name, column in zip(self.names, self.columns, strict=True):
            found = column.rows.count
            count = found if count is None else count
            differ = isinstance(found, int) and isinstance(count, int) and found != count
            require(not differ, f"{name} has {found} rows, but {owner} has {count}")
            self._lift.builder.require_equal(count, found)

    def shared(self) -> tuple[Rows, list[Tensor]]:
        """The rows of columns that must have equal lengths, and the values of each."""
        self.require_rows()
        rows, pairs = self.columns[0].rows, zip(self.columns, self.names, strict=True)
        return rows, [sparse.in_rows(x, rows, name, self.names[0]) for x, name in pairs]

    def each(self, given: Any, name: str) -> list[Any]:
        """One for each column, from those or from one for all."""
        if not isinstance(given, list | tuple | range) and not getattr(given, "ndim", 0):
            return [given] * len(self.columns)
        count = len(self.columns)
        require(len(given) == count, f"{name} has {len(given)} items, for {count} columns")
        return list(given)

    def result(self, columns: Sequence[Column], *, grown: bool = False) -> Any:
        """The new columns, given back as the old ones were given."""
        pairs = zip(columns, self.given, strict=True)
        results = [as_jagged(self._lift, new, old.lengths, grown=grown) for new, old in pairs]
        return results if self._is_list else results[0]


def one_column(lift: Lifter, given: Any) -> tuple[Jagged, Column]:
    """The column of an operation that takes just one."""
    column = as_column(lift, given, "column")
    return column, lift.column(column, "column")


def pad_of(lift: Lifter, given: Any, name: str = "pad_value") -> Pad:
    """A number that fills rows."""
    pad = lift.number(given, name)
    require(not isinstance(pad, Tensor) or pad.rank == 0, f"{name} must be one number")
    return lift.tensor(given, name) if isinstance(pad, Expr) else pad


def for_rows(lift: Lifter, given: Any, name: str, column: Column) -> Operand:
    """One number, or one for each row."""
    value = lift.number(given, name)
    if isinstance(value, Tensor) and value.rank:
        require(value.rank == 1, f"{name} must be one number, or one for each row")
        return sized(value, column.rows.count, name, "rows")
    return value


def sized(x: Tensor, size: Size, name: str, items: str) -> Tensor:
    """A vector with an element for each of `size` items."""
    require(x.rank == 1, f"{name} must have one axis, not {x.rank}")
    return sparse.sized(x, size, name, items)


def for_values(lift: Lifter, given: Any, name: str, rows: Rows, owner: str, empty: Any) -> Tensor:
    """A number for each value in these rows: a vector, or a column that has them too."""
    given = from_foreign(given, name)
    if isinstance(given, Jagged):
        values = sparse.in_rows(lift.column(given, name), rows, name, owner)
    else:
        values = lift.tensor(given, name, empty)
    return sized(values, rows.total, name, "values")
