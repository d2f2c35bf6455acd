"""Other ways to describe rows: offsets, ranges, padded arrays, TorchRec's keys, Arrow's chunks."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from saturant.frontends.common import columns, sparse
from saturant.frontends.jagged.arguments import as_jagged, one_column, operation, pad_of, sized
from saturant.frontends.numpy import Jagged, arrow, trees
from saturant.frontends.numpy.jagged import from_foreign, unchecked
from saturant.frontends.numpy.lifting import as_array
from saturant.frontends.numpy.values import NumpyValue
from saturant.graph.errors import InputError
from saturant.graph.notation.tensor import Tensor, iota
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Expr


def lengths_to_offsets(lengths: Any) -> Any:
    """The B + 1 running totals from 0, as int64. The starts are all but the last."""
    with operation("lengths_to_offsets", lengths) as lift:
        return lift.array(columns.rows_of(lift.integers(lengths, "lengths")).offsets)


def offsets_to_lengths(starts: Any, values: Any) -> Any:
    """The lengths of the rows that start here, in that dtype. The last row ends with the values."""
    with operation("offsets_to_lengths", starts, values) as lift:
        given = lift.integers(starts, "starts"), lift.tensor(values, "values")
        return lift.array(sparse.offsets_to_lengths(*given))


def offsets_to_ranges(starts: Any, values: Any) -> Any:
    """The start and the length of each such row, as int32 of the shape [B, 1, 2]."""
    with operation("offsets_to_ranges", starts, values) as lift:
        given = lift.integers(starts, "starts"), lift.tensor(values, "values")
        return lift.array(sparse.offsets_to_ranges(*given))


def positions(column: Jagged) -> Any:
    """For each value, its position in its row, as an int64 array."""
    with operation("positions", column) as lift:
        return lift.array(columns.positions(one_column(lift, column)[1].rows))


def to_padded_dense(column: Jagged, width: Any = None, pad_value: Any = 0) -> Any:
    """The array of the shape [B, width, ...] whose rows are these, cut or padded at the end.

    By default the width is the length of the longest row.
    """
    with operation("to_padded_dense", column, width, pad_value) as lift:
        _, source = one_column(lift, column)
        given = columns.longest(source.rows) if width is None else lift.number(width, "width")
        size = sparse.extent(given, "width")
        require(isinstance(size, int | Expr), "width must be an int or a size")
        assert isinstance(size, int | Expr)
        rows = columns.even_rows(source.values, source.rows.count, size)
        values = sparse.padded(source, rows, pad_of(lift, pad_value)).values
        return lift.array(values.reshape((rows.count, size, *values.shape[1:])))


def from_padded_dense(dense: Any, lengths: Any) -> Jagged:
    """The column with the leading elements of each row of `dense`, and zeros beyond its width."""
    with operation("from_padded_dense", dense, lengths) as lift:
        x, given = lift.tensor(dense, "dense"), as_array(lengths, "lengths", np.int64)
        require(x.rank >= 2, f"dense must have two axes or more, not {x.rank}")
        counts = sized(lift.integers(given, "lengths"), x.shape[0], "lengths", "rows")
        source = columns.of_dense(x)
        return as_jagged(lift, sparse.padded(source, columns.rows_of(counts), 0), given)


def from_keyed(values: Any, lengths: Any, keys: Sequence[Hashable]) -> dict[Any, Jagged]:
    """The columns of TorchRec's keyed layout, as views: one after another, with B lengths each."""
    whole = Jagged(values, lengths)
    with operation("from_keyed", whole) as lift:
        require(not isinstance(keys, str) and len(keys) > 0, "keys must be a list of names")
        require(len(set(keys)) == len(keys), "the keys must differ from each other")
        source = lift.column(whole, "the keyed column")
        batch, total = ar.floordiv(source.rows.count, len(keys)), source.rows.count
        fits = not isinstance(total, int) or total == batch * len(keys)
        require(fits, f"{total} lengths cannot be shared equally among {len(keys)} keys")
        if not any(isinstance(part, NumpyValue) for part in (whole.values, whole.lengths)):
            return dict(zip(keys, _views(whole, len(keys)), strict=True))
        lift.builder.require_equal(batch * len(keys), total)
        rows: Tensor = iota(lift.builder, batch)
        picked = (columns.pick(source, rows + batch * at) for at in range(len(keys)))
        found = [as_jagged(lift, x, whole.lengths) for x in picked]
        for column in found:
            for view, base in ((column.values, whole.values), (column.lengths, whole.lengths)):
                view.may_share(base)
        return dict(zip(keys, found, strict=True))


def _views(whole: Jagged, count: int) -> Iterator[Jagged]:
    batch = len(whole) // count
    parts = [whole.lengths[at * batch : (at + 1) * batch] for at in range(count)]
    ends = itertools.accumulate((int(part.sum()) for part in parts), initial=0)
    for part, (start, stop) in zip(parts, itertools.pairwise(ends), strict=True):
        yield unchecked(whole.values[start:stop], part)


def chunks(data: Any) -> Iterator[Any]:
    """Arrow data in pieces that need no copy, with columns for its list arrays.

    `data` is a table, which gives dicts, or any nest of Arrow arrays with one number of rows, which
    gives the same nest. A piece ends wherever a chunk of any array does. Arrays of anything but
    numbers, such as strings, stay Arrow's.
    """
    pa = arrow.pyarrow()
    if isinstance(data, pa.Table | pa.RecordBatch):
        if len(set(data.column_names)) < data.num_columns:
            raise InputError("chunks: the table's columns must have different names")
        data = dict(zip(data.column_names, data.columns, strict=True))
    arrays = dict(trees.leaves(data, "data", whole=True))
    first = next(iter(arrays), "")
    for path, array in arrays.items():
        if not arrow.is_array(array):
            raise InputError(f"chunks: {path} must be an Arrow array, not a {type(array).__name__}")
        if len(array) != len(arrays[first]):
            raise InputError(
                f"chunks: {path} has {len(array)} rows, but {first} has {len(arrays[first])}"
            )
    batches = pa.table(list(arrays.values()), list(arrays)).to_batches()
    return (_piece(data, batch) for batch in batches if len(batch))


def _piece(data: Any, batch: Any) -> Any:
    def part(path: str, whole: Any) -> Any:
        array = batch.column(path)
        return from_foreign(array, path) if arrow.holds_numbers(whole.type) else array

    return trees.map_leaves(part, data, "data")
