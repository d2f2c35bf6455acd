"""`saturant.Jagged`."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt

from saturant.frontends.numpy import arrow
from saturant.frontends.numpy.lifting import aligned, as_array, from_offsets, lifter
from saturant.frontends.numpy.stand_ins import StandIn
from saturant.frontends.numpy.values import RaggedArray
from saturant.graph.errors import InputError

#: NumPy's functions that work element by element, and are no ufuncs.
_ELEMENTWISE = (np.around, np.astype, np.clip, np.isclose, np.nan_to_num, np.round, np.where)
#: Those that look up each element of the argument at this position in the others.
_LOOKUPS: Mapping[Any, int] = {np.digitize: 0, np.interp: 0, np.isin: 0, np.searchsorted: 1}


class Jagged(RaggedArray):
    """A column of rows of different lengths. Row r is `values[offsets[r]:offsets[r + 1]]`.

    It holds the two arrays as they are. Whatever uses it checks the lengths against the values.
    Operators and ufuncs take it for an array of the shape [B, *, ...], where * is a row's length.
    """

    __slots__ = ()

    def __init__(self, values: Any, lengths: Any) -> None:
        if type(values) not in (np.ndarray, Strings):
            values = as_array(values, "Jagged: values")
        if type(lengths) is not np.ndarray:
            lengths = as_array(lengths, "Jagged: lengths", np.int64)
        if type(values) is not Strings and not values.ndim:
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
    def from_arrow(array: Any, null: arrow.Null = None) -> Jagged:
        """The column of an Arrow array of lists, which shares its values.

        A null row is empty. A null value becomes `null`, and without that is refused.
        """
        return _of_lists(array, "the Arrow array", null)

    def to_arrow(self, large: bool | None = None) -> Any:
        """An Arrow array that shares the values.

        It is a large-list one if the lengths have 64 bits, or the values are too many for a list.
        """
        return self.__arrow_array__(large=large)

    def __arrow_array__(self, type: Any = None, large: bool | None = None) -> Any:
        offsets, values = self.offsets, np.asarray(self.values)
        if large is None:
            large = self.lengths.dtype.itemsize == 8 or len(values) > arrow.MAX_SMALL
        return arrow.join(values, offsets, large, type)

    @property
    def offsets(self) -> Any:
        """The B + 1 running totals of the lengths, from 0, as int64."""
        with lifter("Jagged.offsets", self.values, self.lengths) as lift:
            return lift.array(lift.column(self, "the column").rows.offsets)

    def tolist(self) -> list[list[Any]]:
        """The rows as lists."""
        values = self.values.tolist()
        return [values[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist())]

    def astype(self, dtype: npt.DTypeLike) -> Jagged:
        """The same rows, with values of another dtype."""
        converted: Jagged = _elementwise("astype", lambda x: x.astype(dtype), self)
        return converted

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature or options.keys() & {"out", "where"}:
            name = ufunc.__name__ + f".{method}" * (method != "__call__")
            raise InputError(_not_elementwise(f"this use of {name}"))
        _forget_probes(operands)
        return _elementwise(ufunc.__name__, partial(ufunc, **options), *operands)

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        operands = *args, *kwargs.values()
        _forget_probes(operands)
        places = [at for at, x in enumerate(operands) if isinstance(x, Jagged)]
        if places == [at := _LOOKUPS.get(function, -1)] and at < len(args):
            before, after = args[:at], args[at + 1 :]
            return _elementwise(
                function.__name__, lambda x: function(*before, x, *after, **kwargs), self
            )
        if (
            function not in _ELEMENTWISE
            or "out" in kwargs
            or (function, 1) == (np.where, len(args))
        ):
            raise InputError(_not_elementwise(f"this use of numpy.{function.__name__}"))

        def call(*given: Any) -> Any:
            return function(
                *given[: len(args)], **dict(zip(kwargs, given[len(args) :], strict=True))
            )

        return _elementwise(function.__name__, call, *operands)

    def __bool__(self) -> bool:
        if getattr(self.values, "dtype", None) == np.bool_:
            raise InputError("a column of flags is neither true nor false; ask .values.all()")
        return len(self) > 0

    def __len__(self) -> int:
        return len(self.lengths)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.values!r}, {self.lengths!r})"


class Strings(Jagged):
    """Arrow's strings, each a row of bytes. They may be the values of a column, and are hashed."""

    __slots__ = ()
    is_text = True


def _not_elementwise(what: str) -> str:
    return f"{what} does not take a column; use a function of st.jagged, or the column's .values"


def _forget_probes(operands: Iterable[Any]) -> None:
    for x in operands:
        if isinstance(x, StandIn):
            x.forget_probes(sys._getframe(2))


def _elementwise(name: str, function: Callable[..., Any], *operands: Any) -> Any:
    """A function of the values, of which at least one operand has rows."""
    native = [from_foreign(x, "an operand") for x in operands]
    lengths = next(x.lengths for x in native if isinstance(x, Jagged))
    result = function(*aligned(name, native))
    if isinstance(result, tuple):
        return tuple(unchecked(values, lengths) for values in result)
    return unchecked(result, lengths)


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    function, order = getattr(operator, f"__{name}__"), -1 if is_reflected else 1

    def method(*operands: Any) -> Any:
        if operands[-1] is None:
            return NotImplemented
        return _elementwise(name, function, *operands[::order])

    return method


for _name in "abs eq ge gt invert le lt ne neg pos".split():  # noqa: SIM905
    setattr(Jagged, f"__{_name}__", _operator(_name))
for _name in "add and floordiv lshift mod mul or pow rshift sub truediv xor".split():  # noqa: SIM905
    setattr(Jagged, f"__{_name}__", _operator(_name))
    setattr(Jagged, f"__r{_name}__", _operator(_name, is_reflected=True))


def unchecked(values: Any, lengths: Any, kind: type[Jagged] = Jagged) -> Jagged:
    """A column of any two things."""
    column = object.__new__(kind)
    column.values, column.lengths = values, lengths
    return column


def _of_lists(array: Any, name: str, null: arrow.Null = None) -> Jagged:
    values, lengths = arrow.split(array, name, null)
    return Jagged(Strings(*values) if isinstance(values, tuple) else values, lengths)


def from_foreign(x: Any, name: str, length_dtype: npt.DTypeLike | None = None) -> Any:
    """An Arrow array as a column, as strings or as an array. Anything else stays as it is.

    With a `length_dtype` a column is wanted, which lists of a fixed size then give too. Its lengths
    take that dtype if they fit it, since Arrow leaves no choice of theirs.
    """
    if not arrow.is_array(x):
        return x
    if arrow.is_text(x.type):
        return Strings(*arrow.bytes_of(x, name))
    is_matrix = length_dtype is None and arrow.holds_numbers(x.type)
    if not arrow.is_list(x.type) or (is_matrix and not arrow.is_ragged(x.type)):
        return arrow.values_of(x, name)
    column = _of_lists(x, name)
    if length_dtype is not None and column.lengths.dtype != length_dtype:
        converted = column.lengths.astype(length_dtype)
        column.lengths = converted if np.array_equal(converted, column.lengths) else column.lengths
    return column
