"""Small fixed linear maps along axes, such as the transforms of a fast convolution."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, ClassVar, TypeAlias

import numpy as np

from saturant.graph.dtypes import Array, DType
from saturant.graph.ops.base import Op, Symbols, require, require_axes, require_dtype
from saturant.graph.sizes.expr import Axis, Lookup, Size, SizeCall, as_atom, atoms_of
from saturant.graph.types import TensorType

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

#: The most elements that go into or come out of one mix. A kernel holds them all at once.
MAX_POINTS = 64
DTYPES = frozenset({DType.f32, DType.f64})

_ENTRY = re.compile(r"(-?[0-9]{1,9})(?:/([1-9][0-9]{0,8}))?")


@lru_cache(64)
def parse_matrix(text: str) -> Matrix:
    """The matrix of a text such as "1 0 -1; 1/2 1/2 0". Raises `ModelError`."""
    rows = []
    for row in text.split(";"):
        entries = [_ENTRY.fullmatch(word) for word in row.split()]
        require(all(entries), "an entry of the matrix is not a whole number or a fraction")
        rows.append(tuple(int(x[1]) / int(x[2] or 1) for x in entries if x))
    require(len(set(map(len, rows))) == 1, "the matrix's rows differ in length")
    require(len(rows[0]) > 1 and all(map(any, rows)), "the matrix has one column or a row of zeros")
    return tuple(rows)


@dataclass(frozen=True)
class Mix(Op):
    """Multiplies by a matrix such as "1 0 -1; 1/2 1/2 0" along each axis. Zeros make no term."""

    axes: tuple[int, ...]
    matrix: str
    encoded: ClassVar[bool] = True

    @property
    def rows(self) -> Matrix:
        return parse_matrix(self.matrix)

    @property
    def terms(self) -> int:
        """The most terms on the way from an element to a result."""
        return len(self.axes) * len(self.rows[0])

    def spread(self, magnitudes: Array) -> Array:
        """The greatest results that elements of these magnitudes can give."""
        absolute = tuple(tuple(map(abs, row)) for row in self.rows)
        return _mixed(absolute, self.axes, np.asarray(magnitudes, np.float64))

    def infer(self, x: TensorType) -> TensorType:
        height, width = len(self.rows), len(self.rows[0])
        require_dtype(x, DTYPES)
        require_axes(x, self.axes)
        require(bool(self.axes), "takes at least one axis")
        require(all(x.shape[i] == width for i in self.axes), f"takes axes of size {width}")
        points = max(height, width) ** len(self.axes)
        require(points <= MAX_POINTS, f"mixes {points} elements, over the limit of {MAX_POINTS}")
        shape = tuple(height if i in self.axes else n for i, n in enumerate(x.shape))
        return replace(x, shape=shape)

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return _mixed(self.rows, self.axes, x)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        terms = sum(entry != 0 for row in self.rows for entry in row)
        larger = result if len(self.rows) >= len(self.rows[0]) else operands[0]
        return larger.elements * len(self.axes) * max(terms // len(self.rows) - 1, 1)


def _mixed(matrix: Matrix, axes: tuple[int, ...], x: Array) -> Array:
    """With the axes in front, each term is a few long runs."""
    leading = tuple(range(len(axes)))
    x = np.ascontiguousarray(np.moveaxis(x, axes, leading))
    for axis in leading:
        sums = np.empty((*x.shape[:axis], len(matrix), *x.shape[axis + 1 :]), x.dtype)
        parts, totals = np.moveaxis(x, axis, 0), np.moveaxis(sums, axis, 0)
        for number, row in enumerate(matrix):
            (first, entry), *rest = ((column, entry) for column, entry in enumerate(row) if entry)
            total = np.multiply(parts[first], entry, out=totals[number, ...])
            for column, entry in rest:
                total += parts[column] * entry
        x = sums
    return np.moveaxis(x, leading, axes)


def row_period(row: Size) -> tuple[Axis, int] | None:
    """The loop that picks a mix's row, and after how many steps the rows come round again."""
    atom = as_atom(row)
    if isinstance(atom, Axis):
        return (atom, max(atom.extent, 1)) if isinstance(atom.extent, int) else None
    if isinstance(atom, SizeCall) and atom.function == "mod":
        axis, period = as_atom(atom.operands[0]), atom.operands[1]
        return (axis, period) if isinstance(axis, Axis) and isinstance(period, int) else None
    return None


def can_unroll(index: tuple[Size, ...], axes: tuple[int, ...]) -> bool:
    """Whether unrolling loops makes each row of a mix, at this index, a known number."""
    if any(isinstance(atom, Lookup) for atom in atoms_of(*index)):
        return False
    return all(isinstance(index[axis], int) or row_period(index[axis]) for axis in axes)
