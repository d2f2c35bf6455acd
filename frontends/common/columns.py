"""Jagged columns in a graph: each operation becomes a head and a gather."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from saturant.graph.dtypes import HALVES, INTEGERS, DType, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Operand, Tensor, iota
from saturant.graph.ops import core, jagged, lines, lists, row_steps
from saturant.graph.ops.base import require
from saturant.graph.ops.row_steps import RowStep
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size

#: A tensor that has no rows is selected from in rows of this many elements.
_CHUNK = 2048
#: The guess at the length of a row about which nothing is known.
_TYPICAL_ROW = 16


@dataclass(frozen=True, eq=False)
class Rows:
    """Valid i64 lengths with their offsets and their sum. Equal lengths have one `Rows`."""

    lengths: Tensor
    offsets: Tensor
    total: Size

    @property
    def count(self) -> Size:
        return self.lengths.shape[0]


@dataclass(frozen=True, eq=False)
class Column:
    """The first axis of `values`, cut into rows."""

    values: Tensor
    rows: Rows


def _wide(lengths: Tensor) -> Tensor:
    require(lengths.dtype in INTEGERS, f"lengths must be integers, not {lengths.dtype.value}")
    require(lengths.rank == 1, f"lengths must have one axis, not {lengths.rank}")
    known: Rows | None = lengths.builder.notes.get((Rows, lengths.node))
    return known.lengths if known else lengths.cast(DType.i64)


def rows_of(lengths: Tensor, total: Size | None = None, typical: Size | None = None) -> Rows:
    """The rows with these lengths, which are checked when the program runs.

    `total` is what they must add up to. Without it that is a count, guessed to be `typical`.
    """
    builder, lengths = lengths.builder, _wide(lengths)
    rows: Rows | None = builder.notes.get((Rows, lengths.node))
    if rows is not None:
        return rows
    offsets = lengths.then(jagged.Offsets(jagged.ANY_TOTAL if total is None else total))
    if total is None:
        guess = lengths.shape[0] * _TYPICAL_ROW if typical is None else typical
        total = builder.count(offsets.node, guess)
        builder.notes[Column, total] = Rows(lengths, offsets, total)
    else:
        builder.require_valid(offsets.node)
    rows = builder.notes[Rows, lengths.node] = Rows(lengths, offsets, total)
    return rows


def _known_rows(lengths: Tensor, total: Size) -> Rows:
    """Rows whose lengths are valid, and add up to `total`, by the way that they were made."""
    rows = Rows(lengths, lengths.then(jagged.Offsets(total)), total)
    known: Rows = lengths.builder.notes.setdefault((Rows, lengths.node), rows)
    return known


def column_of(values: Tensor, lengths: Tensor) -> Column:
    """The column of these values and lengths."""
    require(values.rank > 0, "the values of a column need an axis")
    rows = rows_of(lengths, values.shape[0])
    return Column(values.resize(0, rows.total), rows)


def lengths_as(rows: Rows, dtype: DType) -> Tensor:
    """The lengths in another integer type. A column that is made of them has the same rows."""
    lengths = rows.lengths.cast(dtype)
    lengths.builder.notes.setdefault((Rows, lengths.node), rows)
    return lengths


def even_rows(like: Tensor, count: Size, width: Size) -> Rows:
    """`count` rows of one width, as in a matrix."""
    lengths = iota(like.builder, 1).like(width).broadcast((count,))
    return _known_rows(lengths, count * width)


def per_row(rows: Rows, value: Operand) -> Tensor:
    """A number, a size or an integer tensor as an i64 for each row."""
    return rows.lengths.like(value).cast(DType.i64).broadcast((rows.count,))


def of_dense(x: Tensor) -> Column:
    """The column whose rows lie along the second axis of x."""
    return Column(layout.merge(x, 0, 2), even_rows(x, *x.shape[:2]))


def head(rows: Rows, step: RowStep, parameter: Tensor) -> Rows:
    """The rows after a step."""
    lengths = rows.lengths.then(jagged.Head(step.head), parameter)
    return rows_of(lengths, typical=rows.total if step.shrinks else None)


def _flat(source: Column) -> Tensor:
    """What a gather moves: the values, or else the numbers of their rows."""
    values = source.values
    return values if values.rank == 1 else iota(values.builder, values.shape[0])


def _moved(source: Column, flat: Tensor, rows: Rows) -> Column:
    values = source.values
    return Column(flat if values.rank == 1 else values.then(core.Gather(0), flat), rows)


def _pack(items: Sequence[Tensor]) -> Tensor:
    return items[0].then(lists.Pack(len(items)), *items[1:])


def take(
    columns: Sequence[Column], each: Sequence[RowStep], parameters: Sequence[Operand]
) -> list[Column]:
    """Each column after its own step."""
    ps = [per_row(c.rows, p) for c, p in zip(columns, parameters, strict=True)]
    outs = [head(c.rows, step, p) for c, step, p in zip(columns, each, ps, strict=True)]
    rows, xs = [c.rows.offsets for c in columns], [_flat(c) for c in columns]
    if len(columns) <= 1:
        parts = zip(rows, each, outs, ps, xs, strict=True)
        flats = [r.then(jagged.Take(s, o.total), o.offsets, p, x) for r, s, o, p, x in parts]
    else:
        op = lists.TakeAll(tuple(each), tuple(out.total for out in outs))
        whole = _pack(rows).then(op, _pack([o.offsets for o in outs]), _pack(ps), _pack(xs))
        flats = [whole.then(lists.At(position)) for position in range(len(columns))]
    return list(map(_moved, columns, flats, outs))


def fit(source: Column, out: Rows, pad: Scalar) -> Column:
    """Each row cut, or filled up with `pad`, to the length that it has in `out`."""
    rows, values = source.rows, source.values
    offsets = out.offsets.resize(0, rows.count + 1)
    if values.rank == 1:
        return Column(rows.offsets.then(jagged.Fit(pad, out.total), offsets, values), out)
    # The pad is one more row of the values.
    op = jagged.Fit(Scalar.of(-1, DType.i64), out.total)
    filler = Tensor(values.builder, values.builder.add(core.Splat(pad, (1, *values.shape[1:]))))
    table = layout.concat([values, filler], 0)
    return Column(table.then(core.Gather(0), rows.offsets.then(op, offsets, _flat(source))), out)


def to_dense(source: Column, width: Size, pad: Scalar) -> Tensor:
    """The rows, cut or padded to one width, along a new second axis."""
    count = source.rows.count
    values = fit(source, even_rows(source.values, count, width), pad).values
    return values.reshape((count, width, *values.shape[1:]))


def shortest(columns: Sequence[Column]) -> Tensor:
    """For each row, its least length in any of the columns."""
    lengths = list({c.rows.lengths.node: c.rows.lengths for c in columns}.values())
    while len(lengths) > 1:
        pairs = (lengths[at : at + 2] for at in range(0, len(lengths), 2))
        lengths = [reduce(lambda a, b: a.apply("Min", b), pair) for pair in pairs]
    return lengths[0]


def longest(rows: Rows) -> Size:
    """The length of the longest row, or 0 if there is none."""
    most = rows.lengths.then(core.Reduce("Max", (0,))).apply("Max", 0)
    return most.builder.count(most.node, ar.ceildiv(2 * rows.total, ar.maximum(rows.count, 1)))


def guard(columns: Sequence[Column]) -> list[Column]:
    """The columns with each row cut to its least length in any of them. They share their rows."""
    least = shortest(columns)
    out = rows_of(least, typical=columns[0].rows.total)
    rows = [c.rows.offsets.resize(0, out.count + 1) for c in columns]
    op = lists.TakeAll((row_steps.FLIPS["none"],) * len(rows), (out.total,) * len(rows))
    shared = (_pack([x] * len(rows)) for x in (out.offsets, least))
    whole = _pack(rows).then(op, *shared, _pack([_flat(c) for c in columns]))
    return [_moved(c, whole.then(lists.At(at)), out) for at, c in enumerate(columns)]


def tally(rows: Rows, mask: Tensor) -> Tensor:
    """How many flags are set in each row."""
    return rows.offsets.then(jagged.Tally(), mask.resize(0, rows.total))


def select(values: Sequence[Tensor], rows: Rows, mask: Tensor) -> list[Column]:
    """The flagged elements of several columns that share their rows."""
    require(mask.dtype is DType.bool and mask.rank == 1, "the mask must be a vector of bools")
    mask = mask.resize(0, rows.total)
    out = rows_of(tally(rows, mask), typical=ar.floordiv(rows.total * 3, 4))
    columns = [Column(x.resize(0, rows.total), rows) for x in values]
    xs = [_flat(c) for c in columns]
    if len(xs) <= 1:
        flats = [rows.offsets.then(jagged.Select(out.total), out.offsets, mask, x) for x in xs]
    else:
        whole = rows.offsets.then(lists.SelectAll(out.total), out.offsets, mask, _pack(xs))
        flats = [whole.then(lists.At(position)) for position in range(len(xs))]
    return [_moved(c, flat, out) for c, flat in zip(columns, flats, strict=True)]


def sort(values: Sequence[Tensor], rows: Rows, keys: Tensor, descending: bool) -> list[Tensor]:
    """Values that share their rows, with each row in the order of its keys. Ties keep theirs."""
    keys = keys.cast(DType.f32) if keys.dtype in HALVES else keys
    op = jagged.SortRows(lines.ORDERS[descending], longest(rows))
    if len(values) == 1 and values[0].rank == 1:
        return [rows.offsets.then(op, keys, values[0])]
    order = rows.offsets.then(op, keys, iota(keys.builder, rows.total))
    return [x.then(core.Gather(0), order) for x in values]


def previous(source: Column) -> Tensor:
    """For each number, the one before it in its row. For the first of a row it is that itself."""
    rows = source.rows
    op = jagged.Take(row_steps.PREVIOUS, rows.total)
    return rows.offsets.then(op, rows.offsets, per_row(rows, 0), source.values)


def _any_rows(like: Tensor, total: Size) -> Rows:
    """Rows that cover `total` elements: those that it is the count of, or else even ones."""
    known: Rows | None = like.builder.notes.get((Column, total))
    if known is not None:
        return known
    starts = iota(like.builder, ar.ceildiv(total, _CHUNK)) * _CHUNK
    return _known_rows((starts.like(total) - starts).apply("Min", _CHUNK), total)


def compress(x: Tensor, mask: Tensor) -> Tensor:
    """`x[mask]`, for a mask over the leading axes of x."""
    require(mask.dtype is DType.bool, f"a mask must be bool, not {mask.dtype.value}")
    require(mask.rank <= x.rank, f"a mask of rank {mask.rank} does not fit rank {x.rank}")
    for axis, size in enumerate(mask.shape):
        size = x.builder.require_equal(size, x.shape[axis])
        x, mask = x.resize(axis, size), mask.resize(axis, size)
    total = x.builder.type(mask.node).elements
    flat = x.reshape((total, *x.shape[mask.rank :]))
    return select([flat], _any_rows(x, total), mask.reshape((total,)))[0].values


def nonzero(mask: Tensor) -> list[Tensor]:
    """For each axis, the positions on it of the flags that are set."""
    total = mask.builder.type(mask.node).elements
    flat, positions = compress(iota(mask.builder, total), mask.reshape((total,))), []
    for extent in reversed(mask.shape[1:]):
        positions.append(flat.apply("Mod", extent))
        flat = flat.apply("FloorDiv", extent)
    return [flat, *reversed(positions)]


def pick(source: Column, picks: Tensor, total: Size | None = None) -> Column:
    """The column whose row r is row `picks[r]` of this one."""
    picks, rows = picks.cast(DType.i64), source.rows
    out = rows_of(rows.lengths.then(core.Gather(0), picks), total, rows.total)
    flat = rows.offsets.then(jagged.Pick(out.total), out.offsets, picks, _flat(source))
    return _moved(source, flat, out)


def repeat(x: Tensor, out: Rows) -> Tensor:
    """Each element along the first axis, as many times as its row is long."""
    source = Column(x.resize(0, out.count), even_rows(x, out.count, 1))
    op = jagged.Take(row_steps.REPEAT, out.total)
    flat = source.rows.offsets.then(op, out.offsets, out.lengths, _flat(source))
    return _moved(source, flat, out).values


def positions(rows: Rows) -> Tensor:
    """Each element's position in its row."""
    return rows.offsets.then(jagged.Positions(rows.total))


def pool(source: Column, function: str) -> Tensor:
    """Each row folded with one of the reducers. An empty one gives the neutral element."""
    values, count = source.values, source.rows.count
    flat = values if values.rank <= 2 else layout.merge(values, 1, values.rank)
    return source.rows.offsets.then(jagged.Pool(function), flat).reshape((count, *values.shape[1:]))


def lengths_from_starts(starts: Tensor, total: Size) -> Tensor:
    """The lengths of rows that start here, of which the last ends at `total`, as i64."""
    starts = starts.cast(DType.i64)
    offsets = layout.concat([starts, starts.like(total).reshape((1,))], 0)
    return layout.slice_axis(offsets, 0, 1, None, 1).resize(0, starts.shape[0]) - starts
