"""Small fixed linear maps along axes, such as the transforms of a fast convolution."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from saturant.graph.dtypes import Array, DType
from saturant.graph.ops.base import Op, Symbols, require, require_axes, require_dtype
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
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


class PairMatrices(NamedTuple):
    """Two neighbouring results of a correlation are `back @ ((filters @ w) * (there @ x))`."""

    filters: str
    there: str
    back: str


#: Where Toom and Cook's method evaluates, in the order that loses the fewest digits.
_POINTS = tuple(map(Fraction, ("0", "1", "-1", "1/2", "-2", "2", "-1/2")))
MAX_PAIR_TAPS = len(_POINTS)


def pair_matrices(taps: int) -> PairMatrices:
    """Those with a product for each of so many points, and one for infinity.

    The products at 0 and at infinity each serve one result, and only they read the element that
    the other result's window lacks.
    """
    points, one = _POINTS[:taps], Fraction(1)
    others = [[x for x in points if x != point] for point in points]
    scales = (math.prod(point - x for x in own) for point, own in zip(points, others, strict=True))
    filters = [[x**k / scale for k in range(taps)] for x, scale in zip(points, scales, strict=True)]
    matrices: tuple[Sequence[Sequence[object]], ...] = (
        [*filters, [0] * (taps - 1) + [one]],
        [*([*_with_roots(own), 0] for own in others), _with_roots(points)],
        [[one] * taps + [0], [*points, one]],
    )
    return PairMatrices(*("; ".join(" ".join(map(str, row)) for row in x) for x in matrices))


def _with_roots(roots: Sequence[Fraction]) -> list[Fraction]:
    """The coefficients of the monic polynomial, the constant first."""
    terms, zero = [Fraction(1)], Fraction(0)
    for root in roots:
        terms = [a - root * b for a, b in zip([zero, *terms], [*terms, zero], strict=True)]
    return terms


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


class RowCycle(NamedTuple):
    """A loop picks a mix's row as `axis // run % period`."""

    axis: Axis
    period: int
    run: int = 1

    @property
    def span(self) -> int:
        """After how many steps the rows come round again."""
        return self.run * self.period


def row_cycle(row: Size) -> RowCycle | None:
    """How the rows follow each other, if one loop picks them."""

    def operands(size: Size, function: str) -> tuple[Size, ...] | None:
        call = as_atom(size)
        return call.operands if isinstance(call, SizeCall) and call.function == function else None

    number, period = operands(row, "mod") or (row, None)
    position, run = operands(number, "div") or (number, 1)
    if not isinstance(atom := as_atom(position), Axis) or not isinstance(run, int) or run < 1:
        return None
    period = ar.maximum(ar.ceildiv(atom.extent, run), 1) if period is None else period
    return RowCycle(atom, period, run) if isinstance(period, int) else None


def can_unroll(index: tuple[Size, ...], axes: tuple[int, ...]) -> bool:
    """Whether unrolling loops makes each row of a mix, at this index, a known number."""
    if any(isinstance(atom, Lookup) for atom in atoms_of(*index)):
        return False
    cycles = [row_cycle(index[axis]) for axis in axes if not isinstance(index[axis], int)]
    runs = {(cycle.axis, cycle.run) for cycle in cycles if cycle}
    return all(cycles) and len(runs) == len(dict(runs))
