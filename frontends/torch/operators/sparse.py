"""Converters for the `torch.ops.saturant` operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from saturant.frontends.common import columns, sparse
from saturant.frontends.common.columns import Column
from saturant.frontends.torch.call import AtenCall, Converter, input_name
from saturant.frontends.torch.operators.indexing import bounded
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Size


def column(values: Tensor, lengths: Tensor, name: str = "the column") -> Column:
    """A column whose errors name it, by its inputs if it is made of those."""
    builder = values.builder
    given = [x for x in (input_name(lengths), input_name(values)) if x]
    with sparse.blaming(builder, f"{' with '.join(given) or name} at {builder.source}"):
        return columns.column_of(values, lengths)


def _columns(values: Sequence[Tensor], lengths: Sequence[Tensor]) -> list[Column]:
    require(len(values) == len(lengths), f"{len(lengths)} lengths for {len(values)} columns")
    pairs = enumerate(zip(values, lengths, strict=True))
    found = [column(x, n, f"column {at}") for at, (x, n) in pairs]
    for other in found[1:]:
        other.values.builder.require_equal(found[0].rows.count, other.rows.count)
    return found


def _flip_and_truncate(
    call: AtenCall,
    lengths: Sequence[Tensor],
    values: Sequence[Tensor],
    limits: Sequence[Size],
    modes: Sequence[str],
    pad: Any = None,
    adaptive_max_len: Size | None = None,
    adaptive_mask: Tensor | None = None,
) -> list[list[Tensor]]:
    sources, pads = _columns(values, lengths), None
    if pad is not None:
        is_constant = isinstance(pad, int | float)
        pads = [pad if is_constant else call.tensor(pad, x.dtype) for x in values]
    cut = sparse.flip_and_truncate(sources, limits, modes, pads, adaptive_max_len, adaptive_mask)
    convert = columns.lengths_as if pad is None else sparse.grown_lengths
    pairs = zip(cut, lengths, strict=True)
    return [[convert(new.rows, old.dtype) for new, old in pairs], [new.values for new in cut]]


def masked_select(
    call: AtenCall, values: Sequence[Tensor], lengths: Tensor, mask: Tensor
) -> list[Any]:
    require(len(values) > 0, "it needs one column or more")
    rows = column(values[0], lengths).rows
    kept = columns.select(values, rows, mask)
    outputs = [bounded(new.values, rows.total) for new in kept]
    return [outputs, columns.lengths_as(kept[0].rows, lengths.dtype)]


def _length_guard(call: AtenCall, lengths: Sequence[Tensor], values: Sequence[Tensor]) -> list[Any]:
    cut = sparse.length_guard(_columns(values, lengths))
    return [columns.lengths_as(cut[0].rows, lengths[0].dtype), [new.values for new in cut]]


CONVERTERS: dict[str, Converter] = {
    "batch_flip_and_truncate_sparse": _flip_and_truncate,
    "group_length_guard_sparse": _length_guard,
    "grouped_masked_select_jagged_1d": masked_select,
    "offsets_to_lengths": lambda call, starts, values: sparse.offsets_to_lengths(starts, values),
    "offsets_to_ranges": lambda call, starts, values: sparse.offsets_to_ranges(starts, values),
}
