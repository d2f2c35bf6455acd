"""`saturant.Jagged`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from saturant.frontends.numpy import arrow
from saturant.frontends.numpy.lifting import as_array, from_offsets, lifter
from saturant.graph.errors import InputError


class Jagged:
    """A column of rows of different lengths. Row r is `values[offsets[r]:offsets[r + 1]]`.

    It holds the two arrays as they are. Whatever uses it checks the lengths against the values.
    """

    __slots__ = ("lengths", "values")

    values: Any
    """All rows, one after another along the first axis."""
    lengths: Any
    """An integer for each row."""

    def __init__(self, values: Any, lengths: Any) -> None:
        if type(values) is not np.ndarray:
            values = as_array(values, "Jagged: values")
        if type(lengths) is not np.ndarray:
            lengths = as_array(lengths, "Jagged: lengths", np.int64)
        if not values.ndim:
            raise InputError("Jagged: values must have an axis")
        if lengths.ndim != 1 or "int" not in str(lengths.dtype):
            raise InputError(
                "Jagged: lengths must be a vector of integers, "
                f"not {lengths.dtype} of rank {lengths.ndim}"
            )
        self.values, self.lengths = values, lengths

    @staticmethod
    def from_rows(rows: Iterable[Iterable[Any]], dtype: npt.DTypeLike | None = None) -> Jagged:
        """The column of these lists."""
        try:
            lists = [list(row) for row in rows]
            values = np.array([*itertools.chain.from_iterable(lists)], dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"Jagged.from_rows: {error}") from None
        return Jagged(as_array(values, "Jagged.from_rows: rows"), [*map(len, lists)])

    @staticmethod
    def from_offsets(values: Any, offsets: Any) -> Jagged:
        """The column with these B + 1 offsets, which must ascend from 0 to `len(values)`."""
        return unchecked(*from_offsets(values, offsets))

    @staticmethod
    def from_arrow(array: Any, null: float | None = None) -> Jagged:
        """The column of an Arrow list or large-list array, which shares its values.

        A null row is empty. A null value becomes `null`, and without that is refused.
        """
        return Jagged(*arrow.split(array, "the Arrow array", null))

    def to_arrow(self, large: bool | None = None) -> Any:
        """An Arrow array that shares the values.

        It is a large-list one if the lengths have 64 bits, or the values are too many for a list.
        """
        return self.__arrow_array__(large=large)

    def __arrow_array__(self, type: Any = None, large: bool | None = None) -> Any:
        values = np.asarray(self.values)
        if large is None:
            large = self.lengths.dtype.itemsize == 8 or len(values) > arrow.MAX_SMALL
        return arrow.join(values, self.offsets, large, type)

    @property
    def offsets(self) -> Any:
        """The B + 1 running totals of the lengths, from 0, as int64."""
        with lifter("Jagged.offsets", self.values, self.lengths) as lift:
            return lift.array(lift.column(self, "the column").rows.offsets)

    def tolist(self) -> list[list[Any]]:
        """The rows as lists."""
        values = self.values.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"Jagged({self.values!r}, {self.lengths!r})"


def unchecked(values: Any, lengths: Any) -> Jagged:
    """A column of any two things."""
    column = object.__new__(Jagged)
    column.values, column.lengths = values, lengths
    return column


def from_foreign(x: Any, name: str, length_dtype: npt.DTypeLike | None = None) -> Any:
    """An Arrow array as a column or an array. Anything else stays as it is.

    A column's lengths take `length_dtype` if they fit it, since Arrow leaves no choice of theirs.
    """
    if not arrow.is_array(x):
        return x
    if not arrow.is_list(x):
        return arrow.values_of(x, name)
    values, lengths = arrow.split(x, name)
    if length_dtype is not None and lengths.dtype != length_dtype:
        converted = lengths.astype(length_dtype)
        lengths = converted if np.array_equal(converted, lengths) else lengths
    return Jagged(values, lengths)
