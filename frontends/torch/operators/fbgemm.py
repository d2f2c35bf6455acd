"""Converters for the public `torch.ops.fbgemm` operators on jagged columns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturant.frontends.common import columns, ordering, products, scatters, sparse
from saturant.frontends.common.columns import Column, Rows
from saturant.frontends.torch.call import AtenCall, Converter, Declined, each
from saturant.frontends.torch.operators.indexing import from_front, leading, rows_between
from saturant.frontends.torch.operators.sparse import column, masked_select
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.layout import flat
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import core, jagged
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product


def _ends(x: Tensor) -> Tensor:
    return x.then(jagged.Scan("Add", x.rank - 1))


def _complete_cumsum(call: AtenCall, x: Tensor) -> Tensor:
    """An operator that takes these offsets gets the rows that the lengths have."""
    rows: Rows | None = call.builder.notes.get((Rows, x.node))
    if rows is None:
        offsets = layout.pad_constant(_ends(x), x.rank - 1, (1, 0), (0, 0))
    else:
        offsets = call.tensor(rows.offsets)
    if x.rank == 1:
        call.builder.notes[rows_between, offsets.node] = x
    return offsets


def _picked(
    lengths: Tensor, picks: Tensor, total: Size | None, *parts: Tensor | None
) -> tuple[Tensor, list[Any]]:
    """The lengths of some rows, and those rows of each part that is given."""
    picks = from_front(picks)
    new = [None if x is None else columns.pick(column(x, lengths), picks, total) for x in parts]
    assert new[0] is not None
    return columns.lengths_as(new[0].rows, lengths.dtype), [x and x.values for x in new]


def _permute_1d(
    call: AtenCall, picks: Tensor, lengths: Tensor, values: Tensor, weights: Any, total: Any
) -> list[Any]:
    new, parts = _picked(flat(lengths), picks, total, values, weights)
    return [new, *parts]


def _grid(features: Tensor, batch: Size, samples: Tensor) -> Tensor:
    """The rows of some samples in some features, where each feature has `batch` rows."""
    return flat(layout.unsqueeze(features, [1]) * batch + samples)


def _among(indices: Tensor, count: Size) -> Tensor:
    return iota(indices.builder, count).then(core.Gather(0), from_front(indices))


def _permute_2d(
    call: AtenCall, picks: Tensor, lengths: Tensor, values: Tensor, weights: Any, total: Any = None
) -> list[Any]:
    features, batch = lengths.shape
    rows = _grid(_among(picks, features), batch, iota(call.builder, batch))
    new, parts = _picked(flat(lengths), rows, total, values, weights)
    return [new.reshape((picks.shape[0], batch)), *parts]


def _permute_2d_of_flat(
    call: AtenCall, picks: Tensor, lengths: Tensor, values: Tensor, batch: Size, *rest: Any
) -> list[Any]:
    new, *parts = _permute_2d(call, picks, layout.reshape(lengths, (-1, batch)), values, *rest)
    return [flat(new), *parts]


def _permute_pooled(call: AtenCall, x: Tensor, offsets: Tensor, picks: Tensor, *_: Any) -> Tensor:
    """Bands of the second axis in another order, which `KeyedTensor.regroup` gives as constants."""
    ops = [call.builder.nodes[y.node].op for y in (offsets, picks)]
    known = [call.builder.constants[op.digest] for op in ops if isinstance(op, core.Constant)]
    if len(known) < len(ops):
        raise Declined
    bands = layout.split(x, 1, np.diff(known[0]).tolist())
    return layout.concat([bands[at] for at in known[1]], 1)


def _group_select(call: AtenCall, xs: Sequence[Tensor], picks: Sequence[Tensor]) -> list[Tensor]:
    return [x.then(core.Gather(0), from_front(at)) for x, at in zip(xs, picks, strict=True)]


def _index_select(
    call: AtenCall, values: Tensor, lengths: Tensor, picks: Tensor, total: Any
) -> Any:
    new, (picked,) = _picked(lengths, picks, total, values)
    return [picked, new]


def _index_select_by_ends(
    call: AtenCall, values: Tensor, picks: Tensor, ends: Tensor, new_ends: Tensor, total: Any
) -> Tensor:
    rows = rows_between(layout.pad_constant(ends, 0, (1, 0), (0, 0)), values.shape[0])
    return columns.pick(Column(values, rows), from_front(picks), total).values


def _keyed_index_select(
    call: AtenCall, values: Tensor, lengths: Tensor, offsets: Tensor, picks: Tensor, *rest: Any
) -> list[Tensor]:
    batch, weights, total = rest
    features = ar.floordiv(lengths.shape[0], batch)
    call.builder.require_equal(features * batch, lengths.shape[0])
    rows = _grid(iota(call.builder, features), batch, _among(picks, batch))
    new, (picked, factors) = _picked(lengths, rows, total, values, weights)
    return [picked, new, *([] if factors is None else [factors])]


def _to_dense(
    call: AtenCall,
    values: Tensor,
    offsets: Sequence[Tensor],
    widths: Sequence[Size],
    pad: float = 0,
) -> Tensor:
    """The innermost level first, whose padded rows are then the values of the next."""
    filler = Scalar.of(pad, values.dtype)
    for level, width in zip(offsets[::-1], widths[::-1], strict=True):
        (width,) = layout.checked_shape(call.builder, [width])
        values = columns.to_dense(_column_at(values, level), width, filler)
    return values


def _level_to_dense(
    call: AtenCall, values: Tensor, offsets: Tensor, width: Size, *pad: int
) -> Tensor:
    return _to_dense(call, values, [offsets], [width], *pad)


def _pack_segments(call: AtenCall, values: Tensor, lengths: Tensor, width: Size) -> Tensor:
    (width,) = layout.checked_shape(call.builder, [width])
    return columns.to_dense(column(values, lengths), width, Scalar.of(0, values.dtype))


def _from_dense(call: AtenCall, x: Tensor, offsets: Sequence[Tensor], total: Size | None) -> Tensor:
    for depth, level in enumerate(offsets, 1):
        rows = rows_between(level, total if depth == len(offsets) else None)
        x = sparse.padded(columns.of_dense(x.resize(0, rows.count)), rows, 0).values
    return x


def _column_at(values: Tensor, offsets: Tensor) -> Column:
    rows = rows_between(offsets, values.shape[0])
    return Column(values.resize(0, rows.total), rows)


def _with_dense(function: str) -> Converter:
    """Jagged values, combined with dense tensors that count as 0 beyond their widths."""

    def convert(call: AtenCall, x: Tensor, offsets: Sequence[Tensor], *dense: Tensor) -> Tensor:
        for y in dense:
            x = x.apply(function, _from_dense(call, y, offsets, x.shape[0]))
        return x

    return convert


def _add_to_dense(call: AtenCall, x: Tensor, offsets: Sequence[Tensor], y: Tensor) -> Tensor:
    return _to_dense(call, x, offsets, y.shape[1 : 1 + len(offsets)]) + y


def _softmax(call: AtenCall, x: Tensor, offsets: Tensor, most: Size) -> Tensor:
    """Of the first `most` values of each row. The others give 0."""
    source = _column_at(x, offsets)
    counts = layout.trailed(columns.positions(source.rows) < most, x.rank - 1)
    shares = sparse.softmax(Column(where(counts, source.values, -math.inf), source.rows))
    return where(counts, shares, 0)


def _matrices(source: Column, most: Size) -> Tensor:
    """The rows cut to `most` vectors, and filled up with zeros to the longest that remains."""
    width = ar.minimum(columns.longest(source.rows), ar.maximum(most, 0))
    return columns.to_dense(source, width, Scalar.of(0, source.values.dtype))


def _jagged_by_jagged(call: AtenCall, x: Tensor, y: Tensor, offsets: Tensor, most: Size) -> Tensor:
    left, right = (_matrices(_column_at(values, offsets), most) for values in (x, y))
    return products.matmul(layout.transpose(left, (0, 2, 1)), right)


def _jagged_by_dense(call: AtenCall, x: Tensor, offsets: Tensor, y: Tensor, most: Size) -> Tensor:
    source = _column_at(x, offsets)
    dense = products.matmul(_matrices(source, most), y.resize(0, source.rows.count))
    return sparse.padded(columns.of_dense(dense), source.rows, 0).values


def _vectors_by_jagged(call: AtenCall, v: Tensor, x: Tensor, offsets: Tensor) -> Tensor:
    """Each row has several heads, each with a vector in v and a band of the components of x."""
    source = _column_at(x, offsets)
    count, dense = source.rows.count, _matrices(source, v.shape[1])
    width, band = dense.shape[1], call.node.meta["val"].shape[1]
    if isinstance(band, int):
        heads = ar.floordiv(x.shape[1], band)
    else:
        heads = ar.maximum(ar.floordiv(v.shape[0], ar.maximum(count, 1)), 1)
        band = ar.floordiv(x.shape[1], heads)
    vectors = layout.reshape(leading(v, [v.shape[0], width]), (count, heads, 1, width))
    bands = layout.transpose(layout.reshape(dense, (count, width, heads, band)), (0, 2, 1, 3))
    # What v has beyond a row's end is never read, and may be NaN.
    is_read = iota(call.builder, width) < layout.trailed(source.rows.lengths, 3)
    return layout.merge(products.matmul(where(is_read, vectors, 0), bands), 0, 3)


def _with_offsets(convert: Converter) -> Converter:
    """The form of an operator that also gives back its second argument."""
    return lambda call, x, offsets, *rest: [convert(call, x, offsets, *rest), offsets]


def _slice(
    call: AtenCall, values: Tensor, lengths: Tensor, start: Tensor, most: Size
) -> list[Tensor]:
    source = column(values, lengths)
    start = start.cast(DType.i64).resize(0, source.rows.count)
    sparse.forbid(start > source.rows.lengths, "start must be at most the row's length")
    cut = sparse.sliced(source, sparse.extent(start, "start"), most)
    return [cut.values, columns.lengths_as(cut.rows, lengths.dtype)]


def _masked_select(call: AtenCall, values: Tensor, lengths: Tensor, mask: Tensor, *_: Any) -> Any:
    (kept,), new = masked_select(call, [values], lengths, mask)
    return [kept, new]


def _lengths_range(call: AtenCall, lengths: Tensor, shape: Sequence[Size] | None) -> Tensor:
    return columns.positions(columns.rows_of(lengths, product(shape) if shape else None))


def _segment_sum(call: AtenCall, batch: Size, offsets: Tensor, values: Tensor) -> Tensor:
    rows = rows_between(offsets if batch == 1 else offsets.cast(DType.i64) * batch)
    return sparse.pool(Column(leading(values, [rows.total]), rows), "sum")


def _expand_permute(call: AtenCall, picks: Tensor, old: Tensor, new: Tensor, total: Size) -> Tensor:
    rows = rows_between(new, total)
    starts = old.cast(DType.i64).then(core.Gather(0), from_front(picks))
    return columns.repeat(starts, rows) + columns.positions(rows)


def _invert(call: AtenCall, picks: Tensor) -> Tensor:
    zeros, positions = picks.like(0).broadcast(picks.shape), iota(call.builder, picks.shape[0])
    return scatters.scatter(zeros, 0, [picks], call.tensor(positions), counts_back=False)


def _sharded(
    source: Column, shard: Tensor, count: Size, parts: Sequence[Tensor | None]
) -> tuple[Tensor, list[Any], Tensor]:
    """The lengths of each row in each shard, the parts in that order, and that order."""
    rows = source.rows
    key = shard.cast(DType.i64) * rows.count + columns.repeat(iota(shard.builder, rows.count), rows)
    ordered, order = ordering.argsort(key, 0)
    offsets = sparse.bucketize(iota(shard.builder, count * rows.count + 1), ordered)
    starts, ends = (layout.crop(offsets, 0, at, 1 - at) for at in (0, 1))
    return (
        ends - starts,
        [x and x.resize(0, rows.total).then(core.Gather(0), order) for x in parts],
        order,
    )


def _unsigned(ids: Tensor) -> Tensor:
    """As fbgemm reads them."""
    return ids.cast(DType[ids.dtype.name.replace("i", "u")]).cast(DType.u64)


def _bucketize(
    call: AtenCall,
    lengths: Tensor,
    ids: Tensor,
    with_positions: bool,
    count: Size,
    weights: Any = None,
) -> list[Any]:
    source, wide = column(ids, lengths), _unsigned(ids)
    call.builder.require_at_most(1, count)
    positions = columns.positions(source.rows) if with_positions else None
    new, parts, _ = _sharded(
        source, wide.apply("Mod", count), count, [wide / count, weights, positions]
    )
    return [new, *parts]


def _block_bucketize(
    call: AtenCall,
    lengths: Tensor,
    ids: Tensor,
    with_positions: bool,
    is_sequence: bool,
    *rest: Any,
) -> list[Any]:
    blocks, count, weights, batches, _, uneven, keeps_ids, *others = rest
    if any(x is not None for x in (batches, uneven, *others)):
        raise Declined
    source, wide = column(ids, lengths), _unsigned(ids)
    call.builder.require_at_most(1, count)
    batch = ar.floordiv(source.rows.count, blocks.shape[0])
    block = columns.repeat(layout.repeat(_unsigned(blocks), 0, batch, whole=False), source.rows)
    # An id beyond the last block is dealt as `_bucketize` deals it.
    inside = wide < block * count
    shard = where(inside, wide / block, wide.apply("Mod", count))
    local = wide if keeps_ids else where(inside, wide.apply("Mod", block), wide / count)
    positions = columns.positions(source.rows) if with_positions else None
    new, parts, order = _sharded(source, shard, count, [local, weights, positions])
    return [new, *parts, ordering.argsort(order, 0)[1] if is_sequence else None]


#: Each gives back its offsets too, but for the form whose name ends in `_forward`.
_KEEPING_ROWS: dict[str, Converter] = {
    "dense_to_jagged": _from_dense,
    "jagged_dense_bmm": _jagged_by_dense,
    "jagged_dense_dense_elementwise_add_jagged_output": _with_dense("Add"),
    "jagged_dense_elementwise_mul": _with_dense("Mul"),
    "jagged_softmax": _softmax,
}

CONVERTERS: dict[str, Converter] = {
    **each("jagged_to_padded_dense jagged_to_padded_dense_forward", _to_dense),
    **each("jagged_1d_to_dense jagged_2d_to_dense", _level_to_dense),
    **each("permute_2D_sparse_data permute_sparse_features", _permute_2d),
    **each(
        "jagged_index_select_2d_forward jagged_index_select_2d_forward_v2", _index_select_by_ends
    ),
    **each("jagged_jagged_bmm jagged_jagged_bmm_forward", _jagged_by_jagged),
    **each(
        "batched_dense_vec_jagged_2d_mul batched_dense_vec_jagged_2d_mul_forward",
        _vectors_by_jagged,
    ),
    **{f"{name}_forward": convert for name, convert in _KEEPING_ROWS.items()},
    **{name: _with_offsets(convert) for name, convert in _KEEPING_ROWS.items()},
    **each("permute_pooled_embs permute_pooled_embs_auto_grad", _permute_pooled),
    "asynchronous_complete_cumsum": _complete_cumsum,
    "asynchronous_exclusive_cumsum": lambda call, x: (_ends(flat(x)) - flat(x)).reshape(x.shape),
    "asynchronous_inclusive_cumsum": lambda call, x: _ends(flat(x)).reshape(x.shape),
    "block_bucketize_sparse_features": _block_bucketize,
    "bucketize_sparse_features": _bucketize,
    "expand_into_jagged_permute": _expand_permute,
    "group_index_select_dim0": _group_select,
    "invert_permute": _invert,
    "jagged_dense_elementwise_add": _add_to_dense,
    "jagged_dense_elementwise_add_jagged_output": _with_offsets(_with_dense("Add")),
    "jagged_index_select": _index_select,
    "jagged_slice": _slice,
    "keyed_jagged_index_select_dim1": _keyed_index_select,
    "lengths_range": _lengths_range,
    "masked_select_jagged_1d": _masked_select,
    "offsets_range": lambda call, starts, n: columns.positions(sparse.rows_from_starts(starts, n)),
    "pack_segments": _pack_segments,
    "permute_1D_sparse_data": _permute_1d,
    "permute_2D_sparse_data_input1D": _permute_2d_of_flat,
    "segment_sum_csr": _segment_sum,
}
