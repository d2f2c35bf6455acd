"""Scans, and the operations on jagged columns.

A column is a flat tensor x and its `rows`: the `Offsets` of its lengths. An operation that makes a
column is only its gather. Its head, which computes the new lengths without reading x, is made of
other nodes, and comes in as `out`: the offsets of the result, whose last one is `count`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from saturant.graph.dtypes import BOOLS, NUMBERS, Array, DType, Scalar
from saturant.graph.errors import InputError
from saturant.graph.ops import row_steps
from saturant.graph.ops.base import Op, Symbols, out_of_range, require, require_axes, require_dtype
from saturant.graph.ops.core import require_reducer
from saturant.graph.ops.elementwise import FUNCTIONS, neutral
from saturant.graph.ops.lines import MAX_SORTED, ORDERS, Sorted, ranks
from saturant.graph.ops.row_steps import RowStep
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Size, evaluate
from saturant.graph.types import TensorType

#: The `total` of offsets whose lengths may add up to anything.
ANY_TOTAL = -1
#: No column has this many elements.
MAX_TOTAL = 1 << 60
#: The length that stands for any other unmet condition, which its node's source then states.
UNMET = -MAX_TOTAL - 1


def _require_numbers(x: TensorType, name: str, count: Size | None = None) -> None:
    require(x.dtype is DType.i64 and x.rank == 1, f"{name} is not a vector of i64")
    require(count is None or x.shape == (count,), f"{name} does not have {count} elements")


def _row_count(rows: TensorType) -> Size:
    _require_numbers(rows, "rows")
    return rows.shape[0] - 1


def _require_flat(x: TensorType) -> None:
    require(x.rank == 1, "x is not a vector")


def places(offsets: Array) -> tuple[Array, Array]:
    """The row of each element of a column, and its position in that row."""
    row = np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))
    return row, np.arange(len(row)) - offsets[row]


@dataclass(frozen=True)
class Scan(Op):
    """Each element folded with those before it on an axis, by Add, Mul, Max, Min, And or Or."""

    function: str
    axis: int
    kind = "scan"

    def infer(self, x: TensorType) -> TensorType:
        require_reducer(self.function, x)
        require_axes(x, [self.axis])
        return x

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        ufunc: Any = FUNCTIONS[self.function].meaning
        return ufunc.accumulate(x, self.axis, dtype=x.dtype)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * FUNCTIONS[self.function].flops


@dataclass(frozen=True)
class Offsets(Op):
    """The running totals of lengths, from 0. They must add up to total, unless that is -1."""

    total: Size
    operands = ("lengths",)
    kind = "scan"

    def infer(self, lengths: TensorType) -> TensorType:
        _require_numbers(lengths, "lengths")
        return TensorType(DType.i64, (lengths.shape[0] + 1,))

    def evaluate(self, symbols: Symbols, lengths: Array) -> Any:
        offsets = np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths)])
        bad = np.flatnonzero((lengths < 0) | (lengths >= MAX_TOTAL) | (offsets[1:] >= MAX_TOTAL))
        if bad.size:
            raise self.fault(int(lengths[bad[0]]), -1 - int(bad[0]))
        if self.total != ANY_TOTAL and offsets[-1] != (total := evaluate(self.total, symbols)):
            raise self.fault(int(offsets[-1]), total)
        return offsets

    def fault(self, value: int, bound: int) -> InputError:
        """Row r's bad length comes with the bound -1 - r, and a bad sum with the total."""
        if bound >= 0:
            return InputError(f"the lengths add up to {value}, but there are {bound} values")
        if value == UNMET:
            return InputError(f"that is not so at position {-1 - bound}")
        problem = "is negative" if value < 0 else "is more than any column holds"
        return InputError(f"the length {value} of row {-1 - bound} {problem}")

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements


@dataclass(frozen=True)
class Head(Op):
    """The length of each row after a step, whose p is the row's parameter."""

    step: RowStep
    operands = ("lengths", "parameter")

    def infer(self, lengths: TensorType, parameter: TensorType) -> TensorType:
        _require_numbers(lengths, "lengths")
        _require_numbers(parameter, "parameter", lengths.shape[0])
        return lengths

    def evaluate(self, symbols: Symbols, lengths: Array, parameter: Array) -> Any:
        return row_steps.computed(self.step.kept, lengths, parameter)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * 2


@dataclass(frozen=True)
class Take(Op):
    """The values of a column after a step, whose p is the row's parameter."""

    step: RowStep
    count: Size
    operands = ("rows", "out", "parameter", "x")
    kind = "gather"

    def infer(self, *operands: TensorType) -> TensorType:
        rows, out, parameter, x = operands
        _require_numbers(out, "out", _row_count(rows) + 1)
        _require_numbers(parameter, "parameter", _row_count(rows))
        _require_flat(x)
        return replace(x, shape=(self.count,))

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        rows, out, parameter, x = operands
        row, j = places(out)
        read = row_steps.computed(self.step.read, np.diff(rows)[row], parameter[row], j)
        return x[rows[row] + read]


@dataclass(frozen=True)
class Fit(Op):
    """Each row cut, or filled up with pad, to the length that out gives it."""

    pad: Scalar
    count: Size
    operands = ("rows", "out", "x")
    kind = "gather"

    def infer(self, rows: TensorType, out: TensorType, x: TensorType) -> TensorType:
        _require_numbers(out, "out", _row_count(rows) + 1)
        _require_flat(x)
        require(x.dtype is self.pad.dtype, "the pad has another dtype")
        return replace(x, shape=(self.count,))

    def evaluate(self, symbols: Symbols, rows: Array, out: Array, x: Array) -> Any:
        row, j = places(out)
        result, real = np.full(len(row), self.pad.array), j < np.diff(rows)[row]
        result[real] = x[(rows[row] + j)[real]]
        return result


@dataclass(frozen=True)
class Select(Op):
    """The elements of x whose flag in mask is set, in order. Its head is a `Tally`."""

    count: Size
    operands = ("rows", "out", "mask", "x")
    kind = "gather"

    def infer(self, *operands: TensorType) -> TensorType:
        rows, out, mask, x = operands
        _require_numbers(out, "out", _row_count(rows) + 1)
        _require_flat(x)
        require(mask == replace(x, dtype=DType.bool), "mask is not a flag for each element of x")
        return replace(x, shape=(self.count,))

    def evaluate(self, symbols: Symbols, rows: Array, out: Array, mask: Array, x: Array) -> Any:
        return x[mask]


@dataclass(frozen=True)
class Pick(Op):
    """The column whose row r is row picks[r] of x. Negative picks count back."""

    count: Size
    operands = ("rows", "out", "picks", "x")
    kind = "gather"

    def infer(self, *operands: TensorType) -> TensorType:
        rows, out, picks, x = operands
        _row_count(rows)
        _require_numbers(picks, "picks", _row_count(out))
        _require_flat(x)
        return replace(x, shape=(self.count,))

    def evaluate(self, symbols: Symbols, rows: Array, out: Array, picks: Array, x: Array) -> Any:
        starts = rows[:-1]
        for pick in picks[(picks < -len(starts)) | (picks >= len(starts))][:1]:
            raise out_of_range(int(pick), len(starts))
        row, j = places(out)
        return x[starts[picks][row] + j]


@dataclass(frozen=True)
class SortRows(Op):
    """Each row of x in the "ascending" or "descending" order of its keys, as `ArgSort` has it.

    No row is longer than longest.
    """

    order: str
    longest: Size
    operands = ("rows", "keys", "x")
    kind = "gather"

    def infer(self, rows: TensorType, keys: TensorType, x: TensorType) -> TensorType:
        _row_count(rows)
        _require_flat(x)
        require(keys.shape == x.shape, "there is not a key for each element of x")
        require_dtype(keys, NUMBERS | BOOLS)
        require(self.order in ORDERS, f"the order is not one of {', '.join(ORDERS)}")
        return x

    def conditions(self, *operands: TensorType) -> list[tuple[Size, Size, bool]]:
        return [(self.longest, MAX_SORTED - 1, False)]

    def evaluate(self, symbols: Symbols, rows: Array, keys: Array, x: Array) -> Any:
        return x[np.lexsort((~ranks(keys) if self.descends else ranks(keys), places(rows)[0]))]

    @property
    def descends(self) -> bool:
        return self.order == ORDERS[True]

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return Sorted(self.order, 0, result.elements).flops(result, result)


@dataclass(frozen=True)
class Positions(Op):
    """Each element's position in its row, as an i64."""

    count: Size
    operands = ("rows",)

    def infer(self, rows: TensorType) -> TensorType:
        _row_count(rows)
        return TensorType(DType.i64, (self.count,))

    def evaluate(self, symbols: Symbols, rows: Array) -> Any:
        return places(rows)[1]


@dataclass(frozen=True)
class Tally(Op):
    """How many flags are set in each row."""

    operands = ("rows", "mask")
    kind = "reduce"

    def infer(self, rows: TensorType, mask: TensorType) -> TensorType:
        require(mask.dtype is DType.bool and mask.rank == 1, "mask is not a vector of flags")
        return TensorType(DType.i64, (_row_count(rows),))

    def evaluate(self, symbols: Symbols, rows: Array, mask: Array) -> Any:
        return np.diff(np.concatenate([np.zeros(1, np.int64), np.cumsum(mask)])[rows])

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return operands[1].elements


@dataclass(frozen=True)
class Pool(Op):
    """Folds each row as `Reduce` would. The elements of x are numbers, or vectors of one size."""

    function: str
    operands = ("rows", "x")
    kind = "reduce"

    def infer(self, rows: TensorType, x: TensorType) -> TensorType:
        require_reducer(self.function, x)
        require(x.rank in (1, 2), "x has neither one axis nor two")
        return replace(x, shape=(_row_count(rows), *x.shape[1:]))

    def evaluate(self, symbols: Symbols, rows: Array, x: Array) -> Any:
        ufunc: Any = FUNCTIONS[self.function].meaning
        start = neutral(self.function, DType.of(x.dtype)).array
        result, filled = np.full((len(rows) - 1, *x.shape[1:]), start), np.diff(rows) > 0
        result[filled] = ufunc(start, ufunc.reduceat(x, rows[:-1][filled], dtype=x.dtype))
        return result

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return operands[1].elements * FUNCTIONS[self.function].flops


@dataclass(frozen=True)
class Search(Op):
    """For each element of x, how many of the ascending bounds are less, or with right no greater.

    NaN is greater than any number.
    """

    right: int
    operands = ("bounds", "x")

    def infer(self, bounds: TensorType, x: TensorType) -> TensorType:
        require(bounds.rank == 1, "the bounds are not a vector")
        require(bounds.dtype is x.dtype, "the dtypes differ")
        require_dtype(x, FUNCTIONS["Less"].dtypes)
        return replace(x, dtype=DType.i64)

    def evaluate(self, symbols: Symbols, bounds: Array, x: Array) -> Any:
        return np.searchsorted(bounds, x, "right" if self.right else "left")

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return result.elements * 40
