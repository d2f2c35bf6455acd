"""Converters that read where data says: by indices, masks, counts and searches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from saturant.frontends.common import columns, fold, gathers, ordering, sparse
from saturant.frontends.torch.call import (
    AtenCall,
    Converter,
    Declined,
    at_least_1d,
    each,
    input_name,
)
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.layout import flat
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import core
from saturant.graph.sizes.expr import Size, product


def at_most(size: Size) -> tuple[str, Size]:
    """The key under which a builder notes what a count cannot exceed."""
    return "at most", size


def bounded(x: Tensor, most: Size, axis: int = 0) -> Tensor:
    """Note a bound on a size of x, so that export's assertion of it costs nothing."""
    x.builder.notes.setdefault(at_most(x.shape[axis]), most)
    return x


def from_front(indices: Tensor) -> Tensor:
    """Indices that may not count back. A negative one becomes one that no axis has."""
    wide = indices.cast(DType.i64)
    return where(wide < 0, -(2**63), wide)


def is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (DType.bool, DType.u8)


def _positions(mask: Tensor) -> list[Tensor]:
    found = columns.nonzero(at_least_1d(mask.cast(DType.bool)))
    return [bounded(x, product(mask.shape)) for x in found]


class AdvancedIndex(NamedTuple):
    """Indices into consecutive axes of x, which has the indexed ones first if they were apart."""

    x: Tensor
    axis: int
    indices: list[Tensor]
    moved: list[int]

    @classmethod
    def of(cls, x: Tensor, given: Sequence[Tensor | None]) -> AdvancedIndex:
        indices: list[Tensor | None] = []
        for index in given:
            if index is None or not is_mask(index):
                indices.append(index)
                continue
            if not index.rank:
                raise Declined
            for axis, size in enumerate(index.shape, len(indices)):
                x = x.resize(axis, x.builder.require_equal(x.shape[axis], size))
            indices += _positions(index)
        axes = [axis for axis, index in enumerate(indices) if index is not None]
        present = [index for index in indices if index is not None]
        if axes[-1] - axes[0] < len(axes):
            return cls(x, axes[0], present, [])
        return cls(layout.move_axes(x, axes, range(len(axes))), 0, present, axes)


def _index(call: AtenCall, x: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    first, *others = indices
    if first is not None and first.rank and is_mask(first) and all(i is None for i in others):
        return bounded(columns.compress(x, first.cast(DType.bool)), product(first.shape))
    advanced = AdvancedIndex.of(x, indices)
    return gathers.gather(advanced.x, advanced.axis, advanced.indices)


def _index_select(call: AtenCall, x: Tensor, dim: int, index: Tensor) -> Tensor:
    wide = at_least_1d(x)
    found = wide.then(core.Gather(wide.axis(dim)), from_front(flat(index)))
    return found if x.rank else found.reshape(())


def leading(x: Tensor, shape: Sequence[Size], but: int | None = None) -> Tensor:
    """The corner of x that has this shape, on all axes but one."""
    for axis, size in enumerate(shape):
        if axis != but and size != x.shape[axis]:
            x = layout.crop(x, axis, 0, x.shape[axis] - size)
    return x


def _gather(call: AtenCall, x: Tensor, dim: int, index: Tensor, **_: Any) -> Tensor:
    if 0 in index.shape:  # PyTorch then asks nothing of its rank or its other sizes.
        return x.like(0).broadcast(index.shape)
    x, wide = at_least_1d(x), from_front(at_least_1d(index))
    corner = leading(x, wide.shape, x.axis(dim))
    return gathers.take_along_axis(corner, wide, x.axis(dim)).reshape(index.shape)


def _take_along(call: AtenCall, x: Tensor, index: Tensor, dim: int | None) -> Tensor:
    if dim is None:
        return _gather(call, flat(x), 0, flat(index))
    return gathers.take_along_axis(x, index, x.axis(dim))


def _masked_select(call: AtenCall, x: Tensor, mask: Tensor) -> Tensor:
    shape = call.builder.common_shape([x.shape, mask.shape])
    found = columns.compress(flat(x.broadcast(shape)), flat(mask.broadcast(shape)))
    return bounded(found, product(shape))


def _nonzero(call: AtenCall, x: Tensor) -> Tensor:
    return layout.slice_axis(layout.stack(_positions(x), 1), 1, 0, x.rank)


def _nonzero_static(call: AtenCall, x: Tensor, *, size: Size, fill_value: Size) -> Tensor:
    found = layout.pad_constant(_nonzero(call, x), 0, (0, size), (0, fill_value))
    return leading(found, [size])


def _repeat_interleave(
    call: AtenCall, x: Tensor, repeats: Any, dim: int | None, output_size: Size | None
) -> Tensor:
    x, axis = (flat(x), 0) if dim is None else (x, x.axis(dim))
    if not isinstance(repeats, Tensor):
        repeated = layout.repeat(x, axis, repeats, whole=False)
        return repeated if output_size is None else repeated.resize(axis, output_size)
    rows = columns.rows_of(flat(repeats).broadcast((x.shape[axis],)), output_size)
    return layout.move_axes(columns.repeat(layout.move_axes(x, [axis], [0]), rows), [0], [axis])


def _repeated_positions(call: AtenCall, repeats: Tensor, output_size: Size | None) -> Tensor:
    return _repeat_interleave(call, iota(call.builder, repeats.shape[0]), repeats, 0, output_size)


def _searchsorted(
    call: AtenCall,
    bounds: Any,
    x: Any,
    *,
    right: bool,
    side: Any = None,
    sorter: Any = None,
    **_: Any,
) -> Tensor:
    bounds, x = call.promote(bounds, x)
    right = right or side == "right"
    if bounds.rank == 1:
        ordered = bounds if sorter is None else bounds.then(core.Gather(0), sorter)
        return sparse.bucketize(x, ordered, right=right)
    # Each row has bounds of its own, so those below are counted.
    row, wanted = layout.unsqueeze(bounds, [-2]), layout.unsqueeze(x, [-1])
    below = ~row.apply("Greater" if right else "GreaterOrEqual", wanted)
    if x.dtype in FLOATS:
        below &= ~row.apply("IsNaN") | wanted.apply("IsNaN")
    return fold.collapse("Add", below.cast(DType.i64), (x.rank,))


def _isin(call: AtenCall, x: Any, candidates: Any, *, invert: bool, **_: Any) -> Tensor:
    found = ordering.isin(*call.promote(x, candidates))
    return ~found if invert else found


def _one_hot(call: AtenCall, x: Tensor, classes: Size) -> Tensor:
    if classes == -1:
        raise Declined
    known = layout.unsqueeze(gathers.checked(from_front(x), classes), [-1])
    return known.apply("Equal", iota(call.builder, classes))


def _embedding(call: AtenCall, table: Tensor, ids: Tensor, *_: Any) -> Tensor:
    return table.then(core.Gather(0), from_front(ids))


def _embedding_bag(
    call: AtenCall,
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    scales_gradients: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    has_end: bool,
    padding: Size | None = None,
) -> list[Tensor]:
    if call.uses(1, 2, 3) or ids.rank != 1:
        raise Declined  # The other results serve the gradient.
    if has_end:
        rows = rows_between(offsets)
        ids = leading(ids, [rows.total])
        weights = None if weights is None else leading(weights, [rows.total])
    else:
        rows = sparse.rows_from_starts(offsets, ids.shape[0])
    if padding is not None and (padding != -1 or call.node.target._overloadname == "padding_idx"):
        kept = ~ids.apply("Equal", padding + layout.is_negative(padding) * table.shape[0])
        bag, *factors = columns.select([ids, *([] if weights is None else [weights])], rows, kept)
        ids, rows, weights = bag.values, bag.rows, factors[0].values if factors else None
    bags = columns.Column(from_front(ids.resize(0, rows.total)), rows)
    return [sparse.embedding_bag(table, bags, ("sum", "mean", "max")[mode], weights)]


def rows_between(offsets: Tensor, total: Size | None = None) -> columns.Rows:
    """The rows with these B + 1 offsets, which must ascend from 0, and end at any `total`."""
    builder = offsets.builder
    lengths: Tensor | None = builder.notes.get((rows_between, offsets.node))
    if lengths is None:
        wide = offsets.cast(DType.i64)
        differences = layout.crop(wide, 0, 1, 0) - layout.crop(wide, 0, 0, 1)
        lengths = where(layout.pick(wide, 0, 0).apply("Equal", 0), differences, -1)
    name = input_name(offsets) or "offsets"
    with sparse.blaming(builder, f"{builder.source}, where {name} must ascend from 0"):
        rows = columns.rows_of(lengths, total)
        if total is not None:
            builder.require_equal(rows.total, total)
    return rows


CONVERTERS: dict[str, Converter] = {
    **each("index _unsafe_index", _index),
    **each("embedding_bag _embedding_bag _embedding_bag_forward_only", _embedding_bag),
    **each("nonzero argwhere", _nonzero),
    **each("nonzero_numpy where.default", lambda call, x: _positions(x)),
    "bucketize": lambda call, x, bounds, **options: _searchsorted(call, bounds, x, **options),
    "embedding": _embedding,
    "gather": _gather,
    "index_select": _index_select,
    "isin": _isin,
    "masked_select": _masked_select,
    "nonzero_static": _nonzero_static,
    "one_hot": _one_hot,
    "repeat_interleave": _repeat_interleave,
    "repeat_interleave.Tensor": _repeated_positions,
    "searchsorted": _searchsorted,
    "take": lambda call, x, index: flat(x).then(core.Gather(0), index),
    "take_along_dim": _take_along,
}
