"""Runs the translations of columns on what a user holds: traced values, or plain arrays."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import numpy.typing as npt

from saturant.frontends.common import columns, sparse
from saturant.frontends.common.columns import Column, Rows
from saturant.frontends.numpy import arrow
from saturant.frontends.numpy.spec import Spec
from saturant.frontends.numpy.tracer import Tracer
from saturant.frontends.numpy.values import NumpyValue, RaggedArray, TraceScope, size_of
from saturant.graph.builder import Builder
from saturant.graph.dtypes import INTEGERS, Array, DType, is_on_device
from saturant.graph.errors import AllocationError, InputError, ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Operand, Tensor
from saturant.graph.ops import core
from saturant.graph.ops.base import Op, require
from saturant.graph.sizes.expr import Size
from saturant.graph.types import TensorType


def as_array(x: Any, name: str, empty: npt.DTypeLike = np.float64) -> Any:
    """`x` as an array, without a copy if it has memory. An empty list gets the dtype `empty`."""
    if isinstance(x, NumpyValue | Spec) or is_on_device(x):
        return x
    if isinstance(x, np.ma.MaskedArray):
        raise InputError(f"{name} is a masked array, whose mask would be ignored")
    if arrow.is_array(x):
        return arrow.values_of(x, name)
    try:
        array = np.asarray(x, empty if isinstance(x, list | tuple | range) and not x else None)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} is not an array: {error}") from None
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        found = "a column" if isinstance(x, RaggedArray) else f"one of {array.dtype}"
        raise InputError(f"{name} must be an array of numbers, not {found}")
    return array


class _Immediate(Builder):
    """Evaluates each node as it is added, so that every size is a number."""

    def __init__(self) -> None:
        super().__init__()
        self.values: list[Any] = []

    def given(self, array: Array) -> int:
        dtype = DType.of(array.dtype)
        self.values.append(np.asarray(array, dtype.numpy))
        return self.input("", TensorType(dtype, array.shape))

    def add(self, op: Op, *inputs: int) -> int:
        node = super().add(op, *inputs)
        if node == len(self.values):
            try:
                value = op.evaluate({}, *(self.values[x] for x in inputs))
            except InputError as error:
                raise error.__class__(f"{self.source}: {error}") from None
            type = self.type(node)
            self.values.append(value if type.is_list else np.asarray(value, type.dtype.numpy))
        return node

    def count(self, node: int, typical: Size, key: Hashable = None) -> Size:
        return int(self.values[node].flat[-1])


class Lifter:
    """Turns the arguments of one operation into tensors, and its results back, in a trace."""

    def __init__(self, scope: TraceScope) -> None:
        self.scope = scope
        self.builder = scope.builder

    def tensor(self, x: Any, name: str, empty: Any = np.float64) -> Tensor:
        """An array. An empty list has the dtype `empty`."""
        is_array = not isinstance(x, Spec) and not hasattr(x, "lengths")
        require(is_array, f"{name} must be an array, not a {type(x).__name__}")
        return self._lift(as_array(x, name, empty))

    def _lift(self, array: Any) -> Tensor:
        return self.scope.tensor(array)

    def integers(self, x: Any, name: str) -> Tensor:
        """A vector of integers."""
        tensor = self.tensor(x, name, np.int64)
        require(tensor.dtype in INTEGERS, f"{name} must be integers, not {tensor.dtype.value}")
        require(tensor.rank == 1, f"{name} must have one axis, not {tensor.rank}")
        return tensor

    def number(self, x: Any, name: str) -> Operand:
        """A Python number or a size as it is, and anything else as a tensor."""
        if isinstance(x, NumpyValue):
            return self.scope.tensor(x) if x.expr is None else size_of(x)
        if isinstance(x, int | float):
            return x
        array = as_array(x, name, np.int64)
        return self.tensor(array, name) if array.ndim else array.item()

    def column(self, x: RaggedArray, name: str) -> Column:
        """A column of numbers."""
        require(not x.holds_text, f"{name} holds strings; make ids of them with st.jagged.hash")
        return self.rows(x, name)

    def rows(self, x: RaggedArray, name: str) -> Column:
        """A column of numbers, or of the bytes of strings."""
        with sparse.blaming(self.builder, f"{name} at {self.builder.source}"):
            return self._column(x, name)

    def _column(self, x: Any, name: str) -> Column:
        values, lengths = self.tensor(x.values, name), self.tensor(x.lengths, name)
        return columns.column_of(values, lengths)

    def array(self, tensor: Tensor) -> Any:
        return Tracer(self.scope, tensor)

    def lengths(self, rows: Rows, like: Any, *, grown: bool = False) -> Any:
        convert = sparse.grown_lengths if grown else columns.lengths_as
        return self.array(convert(rows, DType.of(like.dtype)))


class _Eager(Lifter):
    """The same outside a trace, where each step is computed at once."""

    builder: _Immediate

    def __init__(self, name: str) -> None:
        self.builder = _Immediate()
        self.builder.source = name
        self._seen: dict[int, tuple[Array, Tensor]] = {}

    def _lift(self, array: Any) -> Tensor:
        if id(array) not in self._seen:
            self._seen[id(array)] = array, Tensor(self.builder, self.builder.given(array))
        return self._seen[id(array)][1]

    def rows(self, x: RaggedArray, name: str) -> Column:
        with sparse.blaming(self.builder, f"{self.builder.source}: {name}"):
            column = self._column(x, name) if self._fits(x) else None
            if column is None:
                raise InputError(
                    f"{self.builder.source}: the lengths add up to {x.lengths.sum()}, "
                    f"but there are {len(x.values)} values"
                )
            return column

    def _fits(self, x: Any) -> bool:
        """False if its lengths were checked for another column, which has other values."""
        rows = self.builder.notes.get((Rows, self.tensor(x.lengths, "").cast(DType.i64).node))
        return rows is None or bool(rows.total == len(x.values))

    def array(self, tensor: Tensor) -> Any:
        value = self.builder.values[tensor.node]
        if isinstance(self.builder.nodes[tensor.node].op, core.Input):
            return value
        return np.require(value, requirements=["C", "W", "O"])


@contextmanager
def lifter(name: str, *arguments: Any) -> Iterator[Lifter]:
    """Join the trace that any of the arguments belongs to, or else compute at once."""
    traced = next((x for x in arguments if isinstance(x, NumpyValue)), None)
    if traced is not None:
        traced.scope.meet_columns()
        with traced.scope.operation(name):
            yield Lifter(traced.scope)
        return
    try:
        with np.errstate(all="ignore"):
            yield _Eager(name)
    except MemoryError as error:
        raise AllocationError(f"{name} ran out of memory: {error}") from None
    except (ModelError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: {error}") from None


def from_offsets(values: Any, offsets: Any) -> tuple[Any, Any]:
    """The values and lengths for `Jagged.from_offsets`."""
    with lifter("Jagged.from_offsets", values, offsets) as lift:
        values, given = as_array(values, "values"), lift.integers(offsets, "offsets")
        require(values.ndim > 0, "values must have an axis")
        require(given.shape[0] != 0, "offsets must have an entry more than there are rows")
        total = lift.tensor(values, "values").shape[0]
        starts, end = layout.split(given, 0, [given.shape[0] - 1, 1])
        rows = sparse.rows_from_starts(starts, total)
        is_short = ~end.cast(DType.i64).apply("Equal", total)
        sparse.forbid(is_short, "the last offset must be the number of values")
        return values, lift.array(columns.lengths_as(rows, given.dtype))


def aligned(name: str, operands: Sequence[Any]) -> list[Any]:
    """Operands that broadcast with the values of the columns among them, which have equal lengths.

    An array broadcasts as with the shape [B, *, ...]. A column with fewer axes gains them last.
    """
    parts = [(x.values, x.lengths) if isinstance(x, RaggedArray) else (x,) for x in operands]
    with lifter(name, *(x for part in parts for x in part)) as lift:
        given = ((at, x) for at, x in enumerate(operands) if isinstance(x, RaggedArray))
        found = {at: lift.column(x, f"operand {at}") for at, x in given}
        first, rank = min(found), max(column.values.rank for column in found.values())
        rows = found[first].rows

        def spread(at: int, x: Any) -> Any:
            label = f"operand {at}"
            if at in found:
                values = sparse.in_rows(found[at], rows, label, f"operand {first}")
                return lift.array(layout.trailed(values, rank - values.rank))
            if isinstance(x, list | tuple):
                x = as_array(x, label)
            if getattr(x, "ndim", 0) < rank:
                return x
            dense = layout.at_least(lift.tensor(x, label), rank + 1)
            require(
                dense.rank == rank + 1 and dense.shape[1] == 1,
                f"{label} does not broadcast with rows of any length; write x[:, None] for an "
                "element for each row, or st.Jagged(x, column.lengths) for one for each value",
            )
            each = layout.squeeze(dense, [1])
            if each.shape[0] == 1:
                return lift.array(each)
            return lift.array(columns.repeat(sparse.sized(each, rows.count, label, "rows"), rows))

        return [spread(at, x) for at, x in enumerate(operands)]
