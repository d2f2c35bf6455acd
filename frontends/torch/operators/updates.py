"""Converters that give a tensor with some of its elements replaced."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from saturant.frontends.common import scatters
from saturant.frontends.common.updates import replaced, with_diagonal
from saturant.frontends.torch.call import AtenCall, Converter, at_least_1d, each, static
from saturant.frontends.torch.operators.elementwise import scaled
from saturant.frontends.torch.operators.indexing import AdvancedIndex, is_mask, leading
from saturant.frontends.torch.operators.reductions import norm
from saturant.frontends.torch.operators.shapes import strided_positions
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.layout import flat
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import core, jagged
from saturant.graph.ops.elementwise import neutral
from saturant.graph.sizes.expr import Size, product

_REDUCERS: dict[str | None, str | None] = {
    **dict.fromkeys(("add", "sum", "mean"), "Add"),
    **dict.fromkeys(("multiply", "prod"), "Mul"),
    "amax": "Max",
    "amin": "Min",
    None: None,
}


def _index_put(
    call: AtenCall, x: Tensor, indices: Sequence[Tensor | None], values: Tensor, adds: bool, *_: Any
) -> Tensor:
    values, given = call.tensor(values), [index for index in indices if index is not None]
    if len(given) == 1 and is_mask(given[0]) and product(values.shape) == 1 and not adds:
        start = next(axis for axis, index in enumerate(indices) if index is not None)
        mask = given[0].cast(DType.bool)
        mask = layout.trailed(mask, x.rank - start - mask.rank)
        return where(mask.broadcast(x.shape), values.reshape(()), x)
    x, axis, positions, moved = AdvancedIndex.of(x, indices)
    rank = x.rank - len(positions) + max(position.rank for position in positions)
    while values.rank > rank:
        values = layout.squeeze(values, [0])
    result = scatters.scatter(x, axis, positions, values, "Add" if adds else None)
    return layout.move_axes(result, range(len(moved)), moved)


def _scatter(
    call: AtenCall, x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None
) -> Tensor:
    if 0 in index.shape:  # PyTorch then asks nothing of its rank or its other sizes.
        return x
    wide, index, updates = at_least_1d(x), at_least_1d(index), call.tensor(source, x.dtype)
    updates = leading(updates, index.shape) if updates.rank else updates
    function = _REDUCERS[reduce]
    result = scatters.scatter_along_axis(wide, index, updates, dim, function, counts_back=False)
    return result.reshape(x.shape)


def _scatter_reduce(
    call: AtenCall,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    mode: str,
    include_self: bool,
) -> Tensor:
    start = x
    if not include_self:
        function = _REDUCERS[mode] or ""
        empty = function in ("Mul", "Min") if x.dtype is DType.bool else None
        value = neutral(function, x.dtype).value if empty is None else empty
        start = _scatter(call, x, dim, index, value)
    result = _scatter(call, start, dim, index, source, mode)
    if mode != "mean":
        return result
    counts = _scatter(call, x.like(int(include_self)).broadcast(x.shape), dim, index, 1, "add")
    return result.apply("Div" if x.dtype in FLOATS else "FloorDiv", counts.apply("Max", 1))


def _along(
    x: Tensor, dim: int, index: Tensor, updates: Tensor, function: str | None, counts_back: bool
) -> Tensor:
    wide, positions = at_least_1d(x), [flat(index)]
    result = scatters.scatter(
        wide, wide.axis(dim), positions, updates, function, counts_back=counts_back
    )
    return result.reshape(x.shape)


def _index_add(
    call: AtenCall, x: Tensor, dim: int, index: Tensor, source: Any, alpha: Any
) -> Tensor:
    return _along(x, dim, index, scaled(call, source, alpha), "Add", False)


def _index_reduce(
    call: AtenCall,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    mode: str,
    include_self: bool,
) -> Tensor:
    source = at_least_1d(source)
    index = layout.trailed(flat(index), source.rank - 1 - source.axis(dim)).broadcast(source.shape)
    return _scatter_reduce(call, x, dim, index, source, mode, include_self)


def _put(call: AtenCall, x: Tensor, index: Tensor, source: Tensor, adds: bool) -> Tensor:
    return _along(flat(x), 0, index, flat(source), "Add" if adds else None, True).reshape(x.shape)


def _as_strided_scatter(call: AtenCall, x: Tensor, source: Tensor, *view: Any) -> Tensor:
    positions = strided_positions(call, x, *view)
    return _put(call, x, positions, call.tensor(source), False)


def _embedding_renorm(call: AtenCall, table: Tensor, ids: Tensor, most: float, p: float) -> Tensor:
    """The rows that are named, and are too long, are scaled."""
    flag, lengths = call.tensor(True, DType.bool), norm(call, table, p, 1)
    is_named = scatters.scatter((~flag).broadcast(table.shape[:1]), 0, [flat(ids)], flag)
    scale = most / (lengths.cast(DType.f64) + 1e-7)
    return table * layout.trailed(where(is_named & (lengths > most), scale.cast(table.dtype), 1), 1)


def _masked_scatter(call: AtenCall, x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    shape = call.builder.common_shape([x.shape, mask.shape])
    flags = flat(mask.broadcast(shape))
    # Position 0 is for the elements without a flag, so the source may be empty.
    table = layout.pad_constant(flat(source), 0, (1, 0), (0, 0))
    positions = where(flags, flags.cast(DType.i64).then(jagged.Scan("Add", 0)), 0)
    return where(flags, table.then(core.Gather(0), positions), flat(x.broadcast(shape))).reshape(
        shape
    )


def _slice_scatter(
    call: AtenCall, x: Tensor, source: Tensor, dim: int, start: Any, stop: Any, step: Size
) -> Tensor:
    view = layout.slice_axis(x, x.axis(dim), start, stop, static(step))
    return replaced(x, view, call.tensor(source))


def _select_scatter(call: AtenCall, x: Tensor, source: Tensor, dim: int, index: Size) -> Tensor:
    axis = x.axis(dim)
    layout.pick(x, axis, index)  # For its checks.
    position = index + layout.is_negative(index) * x.shape[axis]
    chosen = iota(call.builder, x.shape[axis], x.rank - 1 - axis).apply("Equal", position)
    return where(chosen, layout.unsqueeze(call.tensor(source), [axis]).broadcast(x.shape), x)


def _diagonal_scatter(
    call: AtenCall, x: Tensor, source: Tensor, offset: int, first: int, second: int
) -> Tensor:
    return with_diagonal(x, call.tensor(source), offset, first, second)


CONVERTERS: dict[str, Converter] = {
    **each("index_put _unsafe_index_put", _index_put),
    "as_strided_scatter": _as_strided_scatter,
    "diagonal_scatter": _diagonal_scatter,
    "embedding_renorm": _embedding_renorm,
    "index_add": _index_add,
    "index_copy": lambda call, x, dim, index, y: _along(x, dim, index, y, None, False),
    "index_fill": lambda call, x, dim, index, y: _along(x, dim, index, call.tensor(y), None, True),
    "index_reduce": _index_reduce,
    "masked_scatter": _masked_scatter,
    "put": _put,
    "scatter": _scatter,
    "scatter_add": partial(_scatter, reduce="add"),
    "scatter_reduce": _scatter_reduce,
    "select_scatter": _select_scatter,
    "slice_scatter": _slice_scatter,
}
