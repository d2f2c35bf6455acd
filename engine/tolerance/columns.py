"""What the generators and the judges of programs need to know about jagged operations."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.ops import core, jagged, lists, row_steps
from saturant.graph.ops.base import Op, Symbols
from saturant.graph.ops.row_steps import LENGTH, PARAMETER, POSITION, RowStep
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, evaluate

_STRIDE = ar.maximum(PARAMETER, 1)

#: Steps that cut, reverse, skip, grow and reach outside their rows. The first is the simplest.
STEPS = (
    *row_steps.FLIPS.values(),
    row_steps.DROP,
    row_steps.REPEAT,
    RowStep(LENGTH),
    RowStep(LENGTH, LENGTH - 1 - POSITION),
    RowStep(ar.ceildiv(LENGTH, 2), POSITION * 2),
    RowStep(ar.ceildiv(LENGTH, _STRIDE), POSITION * _STRIDE),
    RowStep(LENGTH, ar.mod(POSITION + PARAMETER, ar.maximum(LENGTH, 1))),
    RowStep(LENGTH * 2, ar.floordiv(POSITION, 2)),
    RowStep(LENGTH + 2, POSITION - 1),
    RowStep(LENGTH - PARAMETER, POSITION + 1),
)

#: The operations whose first operand is the offsets of a column.
ON_ROWS = (
    *(jagged.Take, jagged.Fit, jagged.Select, jagged.Pick, jagged.SortRows),
    *(jagged.Positions, jagged.Tally, jagged.Pool),
)


@dataclass(frozen=True, eq=False)
class RowFold(Op):
    """A `Pool` whose rows are settled, so that like a `Reduce` it has one operand."""

    function: str
    rows: Array

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        return jagged.Pool(self.function).evaluate(symbols, self.rows, *operands)


#: The operations that fold some elements of one operand with their `function`.
Fold = core.Reduce | jagged.Scan | RowFold


def partition(rng: np.random.Generator, total: int, rows: int) -> Array:
    """Lengths that add up to `total`, if there is a row. Many are 0, and often one has most."""
    if not rows:
        return np.zeros(0, np.int64)
    shares = rng.dirichlet(np.full(rows, rng.choice([0.2, 1.0, 8.0]))) + 1e-12
    return rng.multinomial(total, shares / shares.sum()).astype(np.int64)


def offsets_of(lengths: Array) -> Array:
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(lengths)])


def by_column(op: Op, operands: Sequence[Any]) -> Iterator[tuple[Op, Sequence[Any]]]:
    """Each column's own operation and operands, for an operation whose lists are tuples."""
    if isinstance(op, lists.TakeAll):
        for step, count, *own in zip(op.steps, op.counts, *operands, strict=True):
            yield jagged.Take(step, count), own
    elif isinstance(op, lists.SelectAll):
        yield from ((jagged.Select(op.count), (*operands[:-1], x)) for x in operands[-1])
    elif isinstance(op, ON_ROWS):
        yield op, operands


def head(op: Op, rows: Array, choice: Array) -> Array:
    """The lengths after a `Take`, a `Select` or a `Pick`, given its third operand."""
    if isinstance(op, jagged.Take):
        return row_steps.computed(op.step.kept, np.diff(rows), choice)
    if isinstance(op, jagged.Select):
        return np.asarray(jagged.Tally().evaluate({}, rows, choice))
    return np.asarray(np.diff(rows)[choice])


def count_of(op: Op) -> Size:
    """The number of elements in the column that an operation gives."""
    count: Size = vars(op)["count"]
    return count


def inconsistency(op: Op, symbols: Symbols, operands: Sequence[Any]) -> str:
    """What is wrong with operands that have the right types, or nothing."""
    if isinstance(op, jagged.Search):
        ascends = np.array_equal(np.sort(operands[0]), operands[0], equal_nan=True)
        return "" if ascends else "the bounds do not ascend"
    problems = (_problem(own, symbols, xs) for own, xs in by_column(op, operands))
    return next(filter(None, problems), "")


def _problem(op: Op, symbols: Symbols, operands: Sequence[Array]) -> str:
    if isinstance(op, jagged.Positions):
        return _uncovered("rows", operands[0], evaluate(op.count, symbols))
    rows, out = operands[:2]
    problem = _uncovered("rows", rows, len(operands[-1]))
    if problem or isinstance(op, jagged.Tally | jagged.Pool):
        return problem
    if isinstance(op, jagged.SortRows):
        most = evaluate(op.longest, symbols)
        return f"a row is longer than {most}" if (np.diff(rows) > most).any() else ""
    if isinstance(op, jagged.Pick):
        picks, count = operands[2], len(rows) - 1
        if ((picks < -count) | (picks >= count)).any():
            return "a pick is out of range"
    if not isinstance(op, jagged.Fit):
        wanted = offsets_of(head(op, rows, operands[2]))
        if not np.array_equal(out, wanted):
            return f"out is {out.tolist()}, but the new rows have the offsets {wanted.tolist()}"
    return _uncovered("out", out, evaluate(count_of(op), symbols))


def _uncovered(name: str, offsets: Array, count: int) -> str:
    if len(offsets) and (offsets[0], offsets[-1]) == (0, count) and (np.diff(offsets) >= 0).all():
        return ""
    return f"{name} is {offsets.tolist()}, which does not ascend from 0 to {count}"
