"""What the operations on jagged columns mean. A column's offsets are taken to be its own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import z3

from saturant.engine.language.model import Term
from saturant.tools.prove.tensors.elements import (
    Either,
    Element,
    Folded,
    Spot,
    Uniform,
    Whole,
    as_number,
)
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.operations import Building, X, meaning
from saturant.tools.prove.tensors.vectors import (
    Vector,
    all_of,
    any_of,
    below,
    either,
    equals,
    greater_of,
    implies,
    lesser_of,
)

#: What a step is written in: the old row's length, its parameter, and a position in the new row.
LENGTH, PARAMETER, POSITION = z3.Ints("row-length row-parameter row-position")


@dataclass(eq=False)
class SymbolicStep:
    length: Any
    place: Any

    @classmethod
    def arbitrary(cls, logic: Logic) -> SymbolicStep:
        length, index = logic.function(2), logic.function(3)
        return cls(length(LENGTH, PARAMETER), index(LENGTH, PARAMETER, POSITION))

    def kept(self, n: Any, p: Any) -> Any:
        return either(n <= 0, 0, greater_of(_written(self.length, n, p, 0), 0))

    def read(self, n: Any, p: Any, j: Any) -> Any:
        return lesser_of(greater_of(_written(self.place, n, p, j), 0), n - 1)


def _written(formula: Any, n: Any, p: Any, j: Any) -> Any:
    if not z3.is_expr(formula):
        return formula
    values = (z3.IntSort().cast(x) for x in (n, greater_of(p, 0), j))
    return z3.substitute(formula, *zip((LENGTH, PARAMETER, POSITION), values, strict=True))


def _at(x: X, position: Any) -> Element:
    return x.read(Spot(Vector.of(position)))


def _number(b: Building, x: X, position: Any) -> Any:
    return as_number(b.logic, _at(x, position))


def _require_vectors(b: Building, *operands: X) -> None:
    b.require_plain(*operands)
    b.require(*(equals(x.shape.length, 1) for x in operands))


def _require_column(b: Building, offsets: X, count: Any) -> None:
    """That offsets are those of so many elements. Of a result, only a pattern can tell that."""
    if b.is_matched:
        b.matched.append((offsets.term, count))
        b.require(count >= 0)
    else:
        b.require(any_of(*(equals(x[1], count) for x in b.matched if x[0] == offsets.term)))


def _place(b: Building, out: X, count: Any, element: Any) -> tuple[Any, Any]:
    """The row of an element of a column, and its position in that row."""
    row = b.logic.key(("row", out.term), Vector.of(element))
    start, end = _number(b, out, row), _number(b, out, row + 1)
    lies = all_of(below(row, out.shape(0) - 1), start <= element, element < end)
    b.logic.assume(implies(below(element, count), lies))
    return row, element - start


def _row(b: Building, rows: X, row: Any, count: Any) -> tuple[Any, Any]:
    """Where a row of a column of so many elements starts, and its length."""
    start, end = _number(b, rows, row), _number(b, rows, row + 1)
    lies = all_of(start >= 0, start <= end, end <= count)
    b.logic.assume(implies(below(row, rows.shape(0) - 1), lies))
    return start, end - start


def _within(b: Building, rows: X, row: Any, x: X, position: Any) -> Element:
    """The element at a position of a row, which is then known to be the row that it lies in."""
    start, length = _row(b, rows, row, x.shape(0))
    own = b.logic.key(("row", rows.term), Vector.of(start + position))
    is_real = all_of(below(row, rows.shape(0) - 1), below(position, length))
    b.logic.assume(implies(is_real, own == row))
    return _at(x, start + position)


@meaning("Head")
def _head(b: Building, step: SymbolicStep, lengths: X, parameter: X) -> X:
    _require_vectors(b, lengths, parameter)
    b.require(equals(lengths.shape(0), parameter.shape(0)))

    def read(at: Spot) -> Element:
        return Whole(b.term, step.kept(*(_number(b, x, at.index(0)) for x in (lengths, parameter))))

    return b.tensor(lengths.shape, read)


@meaning("Take")
def _take(b: Building, step: SymbolicStep, count: Any, rows: X, out: X, parameter: X, x: X) -> X:
    _require_vectors(b, rows, out, parameter, x)
    b.require(equals(out.shape(0), rows.shape(0)), parameter.shape(0) == rows.shape(0) - 1)
    _require_column(b, out, count)
    _require_column(b, rows, x.shape(0))

    def read(at: Spot) -> Element:
        row, j = _place(b, out, count, at.index(0))
        length, p = _row(b, rows, row, x.shape(0))[1], _number(b, parameter, row)
        if b.is_matched:  # Its head gave `out` this row's length.
            kept = _row(b, out, row, count)[1] == step.kept(length, p)
            b.logic.assume(implies(below(at.index(0), count), kept))
        return _within(b, rows, row, x, step.read(length, p, j))

    return b.tensor(Vector.of(count), read)


@meaning("Fit")
def _fit(b: Building, pad: Uniform, count: Any, rows: X, out: X, x: X) -> X:
    _require_vectors(b, rows, out, x)
    b.require(equals(out.shape(0), rows.shape(0)))
    _require_column(b, out, count)
    _require_column(b, rows, x.shape(0))

    def read(at: Spot) -> Element:
        row, j = _place(b, out, count, at.index(0))
        parts = _within(b, rows, row, x, j), Uniform(b.term, pad.scalar, pad.number)
        return Either(b.term, j < _row(b, rows, row, x.shape(0))[1], parts)

    return b.tensor(Vector.of(count), read)


@meaning("Select")
def _select(b: Building, count: Any, rows: X, out: X, mask: X, x: X) -> X:
    _require_vectors(b, rows, out, mask, x)
    b.require(equals(out.shape(0), rows.shape(0)), equals(mask.shape(0), x.shape(0)))
    _require_column(b, out, count)
    _require_column(b, rows, x.shape(0))

    def read(at: Spot) -> Element:
        position = b.logic.key(("set flag", mask.term), at.index)
        b.logic.assume(implies(below(at.index(0), count), below(position, x.shape(0))))
        return _at(x, position)

    return b.tensor(Vector.of(count), read)


@meaning("Positions")
def _positions(b: Building, count: Any, rows: X) -> X:
    _require_vectors(b, rows)
    _require_column(b, rows, count)
    return b.tensor(
        Vector.of(count), lambda at: Whole(b.term, _place(b, rows, count, at.index(0))[1])
    )


@meaning("Pool")
def _pool(b: Building, function: Term, rows: X, x: X) -> X:
    _require_vectors(b, rows)
    b.require_plain(x)
    b.require(any_of(x.shape.length == 1, x.shape.length == 2), rows.shape(0) >= 1)
    first = x.shape.mirror(0)
    _require_column(b, rows, x.shape(first))

    def read(at: Spot) -> Element:
        start, length = _row(b, rows, at.index(first), x.shape(first))

        def body(j: Vector) -> Element:
            moved = at.moved(at.index.replaced(first, start + j(0)))
            return x.read(moved.binding(j, lambda u: Vector.of(u(first) - start)))

        return Folded(b.term, function, Vector.of(length), body)

    return b.tensor(x.shape.replaced(first, rows.shape(0) - 1), read)
