"""Jagged operations and scans for the programs on which kernel rules are tried."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from saturant.engine.tolerance.columns import STEPS, partition
from saturant.frontends.common import columns
from saturant.frontends.common.columns import Column, Rows
from saturant.graph.dtypes import INTEGERS, NUMBERS, DType, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import jagged, lists
from saturant.graph.ops.elementwise import reducers
from saturant.graph.sizes.expr import Size, evaluate_shape, symbols_of
from saturant.tools.check.kernels.draft import Motif, SeededDraft
from saturant.tools.generate import motifs
from saturant.tools.generate.draft import Unpredictable

_ROW_COUNTS = (1, 2, 5, 17, 40)
_KEYS = (DType.u8, DType.i64, DType.f32, DType.f64)


def _numbers(d: SeededDraft, count: Size, low: int, high: int) -> Tensor:
    """A new input of so many integers from `low` up to `high`."""
    node = d.variable(
        DType.i64, (count,), lambda _, n: d.generator().integers(low, high, evaluate_shape(n, {}))
    )
    return Tensor(d, node)


def _rows(d: SeededDraft, total: Size) -> Rows:
    """Rows for so many values: mostly those that they were made with, and else others."""
    known: Rows | None = d.notes.get((Column, total))
    if known is not None:
        return columns.rows_of(layout.flip(known.lengths, [0]), total) if d.chance(4) else known
    if symbols_of(total) & d.counted:
        raise Unpredictable
    count = d.choose(_ROW_COUNTS)
    totals = [size for (size,) in d.sizes((total,))]
    lengths = d.variable(
        DType.i64, (count,), lambda at, _: partition(d.generator(), totals[at], count)
    )
    rows = d.notes[Column, total] = columns.rows_of(Tensor(d, lengths), total)
    return rows


def _column(d: SeededDraft, x: int) -> Column:
    total = d.type(x).elements
    return Column(Tensor(d, d.reshape(x, (total,))), _rows(d, total))


def _flags(d: SeededDraft, source: Column) -> Tensor:
    values = source.values
    return values.cast(DType.bool) if d.chance(3) else values.cast(DType.f64) > 0


def _reducer(d: SeededDraft, x: int) -> str:
    return d.choose([f for f in reducers(d.dtype(x)) if f != "Mul"])


def take(d: SeededDraft, x: int) -> int:
    source = _column(d, x)
    parameter = _numbers(d, source.rows.count, -1, 6) if d.chance(2) else d.between(0, 9)
    return columns.take([source], [d.choose(STEPS)], [parameter])[0].values.node


def fit(d: SeededDraft, x: int) -> int:
    source, pad = _column(d, x), Scalar.of(d.between(0, 1), d.dtype(x))
    if d.chance(2):
        return columns.to_dense(source, d.between(1, 20), pad).node
    out = columns.rows_of(_numbers(d, source.rows.count, 0, 30))
    return columns.fit(source, out, pad).values.node


def select(d: SeededDraft, x: int) -> int:
    source = _column(d, x)
    return columns.select([source.values], source.rows, _flags(d, source))[0].values.node


def pick(d: SeededDraft, x: int) -> int:
    source = _column(d, x)
    if not isinstance(count := source.rows.count, int):
        raise Unpredictable
    return columns.pick(source, _numbers(d, d.between(1, count + 2), -count, count)).values.node


def sort_rows(d: SeededDraft, x: int) -> int:
    """Keys are whole, so that no rounding decides the order."""
    source = _column(d, x)
    keys = source.values
    if keys.dtype not in INTEGERS or d.chance(2):
        keys = (columns.positions(source.rows) * 7).apply("Mod", 5).cast(d.choose(_KEYS))
    return columns.sort([source.values], source.rows, keys, d.chance(2))[0].node


def positions(d: SeededDraft, x: int) -> int:
    source = _column(d, d.among(x, NUMBERS))
    return (source.values + columns.positions(source.rows).cast(source.values.dtype)).node


def tally(d: SeededDraft, x: int) -> int:
    source = _column(d, x)
    return columns.tally(source.rows, _flags(d, source)).node


def pool(d: SeededDraft, x: int) -> int:
    is_matrix = d.type(x).rank == 2
    source = Column(Tensor(d, x), _rows(d, d.shape(x)[0])) if is_matrix else _column(d, x)
    return columns.pool(source, _reducer(d, x)).node


def scan(d: SeededDraft, x: int) -> int:
    x = motifs.at_least_rank(d, x, 1)
    return d.add(jagged.Scan(_reducer(d, x), d.between(0, d.type(x).rank - 1)), x)


def search(d: SeededDraft, x: int) -> int:
    x = d.among(x, NUMBERS)
    bounds = np.sort(d.generator().integers(0, 6, d.between(1, 9))).astype(d.dtype(x).numpy)
    return d.add(jagged.Search(d.between(0, 1)), d.constant(bounds), x)


def chain(d: SeededDraft, x: int) -> int:
    """Steps whose rows line up, with elementwise work among them."""
    for _ in range(d.between(2, 3)):
        x = d.choose([take, take, select, fit, pick, positions])(d, x)
    return pool(d, x) if d.chance(3) else x


#: What builds each constructor, from the tensor that is its last operand.
MAKERS: Mapping[str, Motif] = {
    "Fit": fit,
    "Head": take,
    "Offsets": take,
    "Pick": pick,
    "Pool": pool,
    "Positions": positions,
    "Scan": scan,
    "Search": search,
    "Select": select,
    "SortRows": sort_rows,
    "Stored": lambda d, x: d.add(lists.Stored(), x),
    "Take": take,
    "Tally": tally,
}
