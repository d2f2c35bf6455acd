"""The operators of feature preprocessing, for any front end. Lengths come out as i64."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeAlias

import numpy as np

from saturant.frontends.common import columns
from saturant.frontends.common.columns import Column, Rows
from saturant.graph.builder import Builder
from saturant.graph.dtypes import ANY_FLOATS, FLOATS, HALVES, INTEGERS, Array, DType, Scalar
from saturant.graph.errors import suggest
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Operand, Tensor, scalar, where
from saturant.graph.ops import core, jagged, row_steps
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Expr, Size, product

#: What fills a row: a number, or a tensor of rank 0, which is converted.
Pad: TypeAlias = Tensor | float

POOLS = ("sum", "mean", "max", "min")

_LONGEST = jagged.MAX_TOTAL - 1
#: SplitMix64's increment, and the shifts and multipliers of its rounds.
_GOLDEN = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))


@contextmanager
def blaming(builder: Builder, source: str) -> Iterator[None]:
    """Have the errors of new nodes and checks name `source`."""
    outer, builder.source = builder.source, source
    try:
        yield
    finally:
        builder.source = outer


def extent(value: Operand, name: str) -> Operand:
    """A number of elements, or one for each row. A negative one raises, now or in a call."""
    if isinstance(value, Expr):
        return ar.maximum(value, 0)
    if not isinstance(value, Tensor):
        is_valid = isinstance(value, int) and value >= 0
        require(is_valid, f"{name} must be an integer, 0 or more, not {value!r}")
        return min(value, _LONGEST)
    require(value.dtype in INTEGERS, f"{name} must be an integer, not {value.dtype.value}")
    require(value.rank <= 1, f"{name} must be one number, or one for each row")
    if value.dtype is DType.u64:
        value = value.apply("Min", _LONGEST)
    wide = value.cast(DType.i64)
    forbid(wide < 0, f"{name} must be 0 or more")
    return wide.apply("Max", 0)


def forbid(flags: Tensor, rule: str = "") -> None:
    """Have each call raise if a flag is set, with an error that states the rule, if any."""
    builder, lengths = flags.builder, flags.cast(DType.i64) * jagged.UNMET
    with blaming(builder, f"{builder.source}, where {rule}" if rule else builder.source):
        offsets = lengths.reshape(flags.shape or (1,)).then(jagged.Offsets(jagged.ANY_TOTAL))
        builder.require_valid(offsets.node, always=True)


def sized(x: Tensor, size: Size, name: str, items: str) -> Tensor:
    """A tensor with an element along its first axis for each of `size` items."""
    differ = isinstance(size, int) and isinstance(x.shape[0], int) and size != x.shape[0]
    require(not differ, f"{name} has {x.shape[0]} elements, but there are {size} {items}")
    return x.resize(0, size)


def in_rows(source: Column, rows: Rows, name: str, owner: str) -> Tensor:
    """The values of a column that must have these rows."""
    if source.rows is not rows:
        lengths = sized(source.rows.lengths, rows.count, f"{name}.lengths", f"rows in {owner}")
        forbid(~lengths.apply("Equal", rows.lengths), f"{name} must have the lengths of {owner}")
    return source.values.resize(0, rows.total)


def require_nonzero(divisor: Tensor, known: Array | None, count: Size = 1) -> None:
    """Have each call raise if it divides `count` numbers by 0.

    `known` has the divisor's numbers or sizes, if loading can tell. Those add no work to a call.
    """
    builder, rule = divisor.builder, "a divisor must not be 0"
    if known is None or (known == 0).any():
        zeros = layout.flat(divisor.apply("Equal", 0))
        forbid(zeros.then(core.Reduce("Or", (0,))) & (scalar(builder, count, DType.i64) > 0), rule)
    elif known.dtype == object:
        with blaming(builder, f"{builder.source}, where {rule}"):
            for size in known.flat:
                builder.require_at_most(ar.minimum(count, 1), ar.maximum(size, -size))


def pad_scalar(value: float, dtype: DType) -> Scalar:
    """A pad as an element. Only a float dtype may round it."""
    if dtype in ANY_FLOATS:
        return Scalar.of(float(value), dtype)
    limits = range(2) if dtype is DType.bool else range(np.iinfo(dtype.numpy).min, _most(dtype) + 1)
    is_whole = isinstance(value, int) or value.is_integer()
    require(is_whole and int(value) in limits, f"{dtype.value} cannot hold the pad {value!r}")
    return Scalar.of(np.array(int(value), dtype.numpy), dtype)


def _pad_as(pad: Tensor, dtype: DType) -> Tensor:
    """`pad_scalar` for a pad that only a call gives."""
    element = pad.cast(dtype)
    if dtype not in ANY_FLOATS and not np.can_cast(pad.dtype.numpy, dtype.numpy):
        is_same = element.cast(DType.f64).apply("Equal", pad.cast(DType.f64))
        forbid(~is_same, f"{dtype.value} must hold the pad")
    return element


def _most(dtype: DType) -> int:
    return int(np.iinfo(dtype.numpy).max)


def padded(source: Column, out: Rows, pad: Pad) -> Column:
    """Each row cut, or filled up with `pad`, to the length that it has in `out`."""
    values = source.values
    if not isinstance(pad, Tensor):
        return columns.fit(source, out, pad_scalar(pad, values.dtype))
    require(pad.rank == 0, "a pad must be one number")
    present = values.like(1).cast(DType.bool).broadcast(values.shape[:1])
    real = padded(Column(present, source.rows), out, False).values
    filled, is_real = padded(source, out, 0).values, layout.trailed(real, values.rank - 1)
    return Column(where(is_real, filled, _pad_as(pad, values.dtype)), out)


def grown_lengths(rows: Rows, dtype: DType) -> Tensor:
    """`lengths_as` for rows that may have outgrown the dtype, which raises."""
    if dtype.bytes == 8:
        return columns.lengths_as(rows, dtype)
    builder, wrapped = rows.lengths.builder, rows.lengths.cast(dtype).cast(DType.i64)
    with blaming(builder, f"{builder.source}, where lengths must fit {dtype.value}"):
        columns.rows_of(wrapped, rows.total)
    builder.notes[Rows, wrapped.cast(dtype).node] = rows
    return wrapped.cast(dtype)


def _adapted(rows: Rows, limit: Operand, adaptive: Operand | None, flags: Tensor | None) -> Operand:
    """The cap of a column's rows."""
    if adaptive is None:
        return limit
    if flags is None and isinstance(limit, int) and isinstance(adaptive, int):
        return min(limit, adaptive)
    whole = columns.per_row(rows, limit)
    lower = whole.apply("Min", columns.per_row(rows, adaptive))
    return lower if flags is None else where(flags.resize(0, rows.count), lower, whole)


def flip_and_truncate(
    sources: Sequence[Column],
    limits: Sequence[Operand],
    modes: Sequence[str],
    pads: Sequence[Pad] | None = None,
    adaptive_max_len: Operand | None = None,
    adaptive_mask: Tensor | None = None,
) -> list[Column]:
    """Each row perhaps reversed, cut to its cap, perhaps reversed again, and perhaps padded."""
    for name, given in (("limits", limits), ("modes", modes), ("pads", pads or sources)):
        require(len(given) == len(sources), f"{len(given)} {name} for {len(sources)} columns")
    for mode in modes:
        if not isinstance(mode, str) or mode not in row_steps.FLIPS:
            known, hint = ", ".join(row_steps.FLIPS), suggest(str(mode), row_steps.FLIPS)
            require(False, f"there is no mode {mode!r}; the modes are {known}{hint}")
    if adaptive_mask is not None:
        require(adaptive_mask.rank == 1, "adaptive_mask must have one flag for each row")
        adaptive_mask = adaptive_mask.cast(DType.bool)
    adaptive = None if adaptive_max_len is None else extent(adaptive_max_len, "adaptive_max_len")
    caps = [
        _adapted(source.rows, extent(limit, "a maximum length"), adaptive, adaptive_mask)
        for source, limit in zip(sources, limits, strict=True)
    ]
    cut = columns.take(sources, [row_steps.FLIPS[mode] for mode in modes], caps)
    if pads is None:
        return cut
    outs = (rows_of_width(c.values, c.rows.count, cap) for c, cap in zip(cut, caps, strict=True))
    return list(map(padded, cut, outs, pads))


def rows_of_width(like: Tensor, count: Size, width: Operand) -> Rows:
    """`count` rows, whose lengths are an `extent`."""
    if isinstance(width, Tensor):
        return columns.rows_of(width.broadcast((count,)))
    assert isinstance(width, int | Expr)
    return columns.even_rows(like, count, width)


def length_guard(sources: Sequence[Column]) -> list[Column]:
    """The columns with each row cut to its least length in any of them."""
    require(len(sources) > 0, "it needs one column or more")
    count = sources[0].rows.count
    for source in sources:
        source.values.builder.require_equal(count, source.rows.count)
    return columns.guard(sources)


def sliced(source: Column, start: Operand, length: Operand | None) -> Column:
    """At most `length` elements of each row, from position `start`, which may count back."""
    step, rows = row_steps.DROP, source.rows
    if isinstance(start, int) and start < 0:
        step, start = row_steps.FLIPS["flip_before_and_after"], extent(-start, "start")
    elif isinstance(start, Expr) or (isinstance(start, Tensor) and start.dtype.numpy.kind == "i"):
        each = columns.per_row(rows, start)
        start = where(each < 0, each + rows.lengths, each)
    else:
        start = extent(start, "start")
    (rest,) = columns.take([source], [step], [start])
    if length is None:
        return rest
    return columns.take([rest], [row_steps.FLIPS["none"]], [extent(length, "length")])[0]


def rows_from_starts(starts: Tensor, total: Size) -> Rows:
    """The rows that start here. Starts that do not ascend from 0 to at most `total` raise."""
    require(starts.dtype in INTEGERS, f"starts must be integers, not {starts.dtype.value}")
    require(starts.rank == 1, f"starts must have one axis, not {starts.rank}")
    with blaming(starts.builder, f"{starts.builder.source}, where offsets must ascend from 0"):
        return columns.rows_of(columns.lengths_from_starts(starts, total), total)


def offsets_to_lengths(starts: Tensor, values: Tensor) -> Tensor:
    """The lengths, in the dtype of the B starts. The last row ends with the values."""
    rows = rows_from_starts(starts, product(values.shape))
    if starts.dtype.bytes < 4:
        return grown_lengths(rows, starts.dtype)
    if starts.dtype.bytes == 4:
        starts.builder.require_at_most(rows.total, _most(starts.dtype))
    return columns.lengths_as(rows, starts.dtype)


def offsets_to_ranges(starts: Tensor, values: Tensor) -> Tensor:
    """The start and the length of each row, as i32 of the shape [B, 1, 2]."""
    rows = rows_from_starts(starts, product(values.shape))
    starts.builder.require_at_most(rows.total, _most(DType.i32))
    pair = [layout.unsqueeze(x.cast(DType.i32), [1]) for x in (starts, rows.lengths)]
    return layout.stack(pair, 2)


def bucketize(x: Tensor, bounds: Tensor, *, right: bool = False) -> Tensor:
    """How many of the ascending bounds are less than each element, or with `right` no greater."""
    if x.dtype is bounds.dtype is DType.bool:
        x, bounds = x.cast(DType.u8), bounds.cast(DType.u8)
    return bounds.then(jagged.Search(int(right)), x)


def hashed(x: Tensor, seed: int = 0) -> Tensor:
    """The top 63 bits of output number `seed`, from 0, of SplitMix64 in the state x, as i64."""
    require(x.dtype not in ANY_FLOATS, f"only integers are hashed, not {x.dtype.value}")
    z = x.cast(DType.u64) + (seed + 1) * _GOLDEN % 2**64
    for shift, multiplier in _ROUNDS:
        z = z.apply("BitwiseXor", z.apply("ShiftRight", shift)) * multiplier
    return z.apply("BitwiseXor", z.apply("ShiftRight", 31)).apply("ShiftRight", 1).cast(DType.i64)


def fingerprints(strings: Column) -> Tensor:
    """For each row of bytes, the wrapped sum of the hashes of 256 j + byte j, as a u64."""
    placed = columns.positions(strings.rows) * 256 + strings.values.cast(DType.i64)
    return columns.pool(Column(hashed(placed).cast(DType.u64), strings.rows), "Add")


def softmax(source: Column) -> Tensor:
    """The softmax of each row, and for vectors that of each of their components."""
    values, rows = source.values, source.rows
    wide = values.cast(DType.f32) if values.dtype in HALVES else values
    wide = wide if wide.dtype in FLOATS else wide.cast(DType.f64)

    def folded(x: Tensor, function: str) -> Tensor:
        return columns.repeat(columns.pool(Column(x, rows), function), rows)

    powers = (wide - folded(wide, "Max")).apply("Exp")
    shares = powers / folded(powers, "Add")
    return shares.cast(values.dtype) if values.dtype in HALVES else shares


def pool(source: Column, mode: str, empty: Pad = 0) -> Tensor:
    """The sum, mean, max or min of each row. Where it has none, but for a sum, that is `empty`.

    Bools add up as i64, and the mean of anything but floats is an f64.
    """
    require(mode in POOLS, f"there is no mode {mode!r}; the modes are {', '.join(POOLS)}")
    values, rows = source.values, source.rows
    if mode == "mean" and values.dtype not in ANY_FLOATS:
        values = values.cast(DType.f64)
    if mode == "sum":
        wide = values.cast(DType.i64) if values.dtype is DType.bool else values
        return columns.pool(Column(wide, rows), "Add")
    lengths = layout.trailed(rows.lengths, values.rank - 1)
    if mode == "mean":
        folded = columns.pool(Column(values, rows), "Add") / lengths.cast(values.dtype)
    elif values.dtype is DType.bool:
        folded = columns.pool(source, "Or" if mode == "max" else "And")
    else:
        folded = columns.pool(source, mode.title())
    if not isinstance(empty, Tensor):
        empty = Tensor(
            values.builder, values.builder.add(core.Splat(pad_scalar(empty, folded.dtype), ()))
        )
    return where(lengths > 0, folded, _pad_as(empty, folded.dtype))


def embedding_bag(
    table: Tensor, ids: Column, mode: str = "sum", weights: Tensor | None = None
) -> Tensor:
    """For each row of ids, those rows of the table, each times its weight, pooled into one."""
    require(table.rank > 0, "the table needs an axis")
    require(ids.values.rank == 1, "the ids must be a vector")
    found = table.then(core.Gather(0), ids.values)
    if weights is not None:
        require(weights.rank == 1, "the weights must be a vector")
        found = found * layout.trailed(weights.resize(0, ids.rows.total), found.rank - 1)
    return pool(Column(found, ids.rows), mode)
