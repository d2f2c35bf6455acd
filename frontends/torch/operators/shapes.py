"""Converters that move elements without looking at them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from torch.fx.experimental.symbolic_shapes import statically_known_true

from saturant.frontends.common import fold, gathers, sparse
from saturant.frontends.torch import scalars
from saturant.frontends.torch.call import (
    AtenCall,
    Converter,
    Declined,
    at_least_1d,
    each,
    static,
)
from saturant.graph.definitions.moves import DepthToSpace, SpaceToDepth, Trilu, pad, tile
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.layout import with_size
from saturant.graph.notation.tensor import Tensor, axis_in, iota
from saturant.graph.ops import core
from saturant.graph.ops.windows import Window
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product, total
from saturant.graph.sizes.maps import IndexMap, shape_index

_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _reshape(call: AtenCall, x: Tensor, shape: Sequence[Size]) -> Tensor:
    return layout.reshape(x, shape)


def _expand(call: AtenCall, x: Tensor, shape: Sequence[Size], **_: Any) -> Tensor:
    sizes = [x.shape[at - len(shape)] if n == -1 else n for at, n in enumerate(shape)]
    return x.broadcast(layout.checked_shape(call.builder, sizes))


def _broadcast_all(call: AtenCall, xs: Sequence[Tensor]) -> list[Tensor]:
    shape = call.builder.common_shape([x.shape for x in xs])
    return [x.broadcast(shape) for x in xs]


def _squeeze(call: AtenCall, x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    """The rank cannot change with a call, so each axis must do as it did in the trace."""
    if not x.rank:
        return x
    named, traced = x.axes([dims] if isinstance(dims, int) else dims), call.traced_shape()
    dropped = [at for at in named if statically_known_true(traced[at] == 1)]
    with sparse.blaming(
        call.builder, f"{call.builder.source}, whose rank would change at a size of 1"
    ):
        for at in set(named) - set(dropped):
            scalars.require_fact(call.builder, scalars.Fact(x.shape[at], 1, True).negated())
    return layout.squeeze(x, dropped)


def _swap(call: AtenCall, x: Tensor, a: int = 0, b: int = -1) -> Tensor:
    if x.rank < 2 or x.axis(a) == x.axis(b):
        return x
    return layout.move_axes(x, [a, b], [b, a])


def _move(call: AtenCall, x: Tensor, *ends: int | Sequence[int]) -> Tensor:
    return layout.move_axes(x, *([end] if isinstance(end, int) else end for end in ends))


def _flatten(call: AtenCall, x: Tensor, first: int, last: int) -> Tensor:
    x = at_least_1d(x)
    return layout.merge(x, x.axis(first), x.axis(last) + 1)


def _unflatten(call: AtenCall, x: Tensor, dim: int, sizes: Sequence[Size]) -> Tensor:
    axis, known = x.axis(dim), product(n for n in sizes if n != -1)
    parts = [ar.floordiv(x.shape[axis], known) if n == -1 else n for n in sizes]
    return layout.reshape(x, [*x.shape[:axis], *parts, *x.shape[axis + 1 :]])


def _slice(call: AtenCall, x: Tensor, dim: int, start: Any, stop: Any, step: Size) -> Tensor:
    return layout.slice_axis(x, x.axis(dim), start, stop, static(step))


def _narrow(call: AtenCall, x: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    size = x.shape[x.axis(dim)]
    start += layout.is_negative(start) * size
    return layout.crop(x, x.axis(dim), start, size - start - length)


def _parts(call: AtenCall, x: Tensor, dim: int, size: Size) -> list[Tensor]:
    """Parts of one size but for the last, as many as export saw."""
    axis, count = x.axis(dim), len(call.node.meta["val"])
    last = x.shape[axis] - size * (count - 1)
    call.builder.require_at_most(last, size)
    if count > 1:
        call.builder.require_at_most(ar.minimum(size, 1), last)
    return layout.split(x, axis, [*[size] * (count - 1), last])


def _split(call: AtenCall, x: Tensor, sizes: Size | list[Size], dim: int) -> list[Tensor]:
    if isinstance(sizes, list):
        return layout.split(x, x.axis(dim), sizes)
    return _parts(call, x, dim, sizes)


def _chunk(call: AtenCall, x: Tensor, chunks: int, dim: int) -> list[Tensor]:
    return _parts(call, x, dim, ar.ceildiv(x.shape[x.axis(dim)], chunks))


def _tensor_split(call: AtenCall, x: Tensor, cuts: Any, dim: int) -> list[Tensor]:
    axis = x.axis(dim)
    if isinstance(cuts, Tensor):
        raise Declined
    if isinstance(cuts, list):
        return [layout.slice_axis(x, axis, a, b) for a, b in pairwise([0, *cuts, None])]
    count, size = static(cuts), x.shape[axis]
    return layout.split(x, axis, [ar.floordiv(size + count - 1 - at, count) for at in range(count)])


def _unbind(call: AtenCall, x: Tensor, dim: int) -> list[Tensor]:
    return layout.unstack(x, x.axis(dim), len(call.node.meta["val"]))


def _cat(call: AtenCall, xs: Sequence[Tensor], dim: int) -> Tensor:
    """A vector without elements may be joined with anything."""
    parts = [call.tensor(x) for x in xs if x.shape != (0,)]
    return layout.concat(parts, dim) if parts else xs[0]


def _pad(call: AtenCall, x: Tensor, widths: Sequence[Size], mode: str, value: Any = None) -> Tensor:
    before, after = tuple(widths[-2::-2]), tuple(widths[::-2])
    if mode == "constant" or all(ar.at_most(0, width) for width in widths):
        return pad(x, before, after, call.tensor(0 if value is None else value), _PAD_MODES[mode])
    if mode == "circular":
        raise Declined
    # What is cropped from one side may still be read for the other.
    grown = _pad(call, x, [ar.maximum(width, 0) for width in widths], mode)
    return _pad(call, grown, [ar.minimum(width, 0) for width in widths], "constant")


def _padding(mode: str) -> Converter:
    return lambda call, x, widths, *value: _pad(call, x, widths, mode, *value)


def _roll(call: AtenCall, x: Tensor, shifts: Sequence[Size], dims: Sequence[int]) -> Tensor:
    if not dims:
        return _roll(call, layout.flat(x), shifts, [0]).reshape(x.shape)
    for shift, axis in zip(shifts, map(x.axis, dims), strict=True):
        size = x.shape[axis]
        if isinstance(size, int) and isinstance(shift, int):
            moved = ar.mod(shift, size)
            x = layout.concat(layout.split(x, axis, [size - moved, moved])[::-1], axis)
        else:
            x = x.then(core.Gather(axis), (iota(call.builder, size) - shift).apply("Mod", size))
    return x


def _unfold(call: AtenCall, x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.rank:
        return layout.slice_axis(layout.flat(x), 0, 0, size)
    axis = x.axis(dim)
    if not size:
        count = ar.floordiv(x.shape[axis], step) + 1
        return x.like(0).broadcast((*with_size(x.shape, axis, count), 0))
    call.builder.require_at_most(size, x.shape[axis])
    *others, length = (moved := layout.move_axes(x, [axis], [-1])).shape
    windows = moved.reshape((1, product(others), length)).then(Window((size,), (step,), (1,)))
    return layout.move_axes(windows.reshape((*others, *windows.shape[2:])), [-2], [axis])


def strided_positions(
    call: AtenCall, x: Tensor, shape: Sequence[Size], strides: Sequence[Size], start: Size | None
) -> Tensor:
    """Which elements of x a view of its memory reads. Only a view that stays within x has them."""
    traced, start = call.node.args[0].meta["val"], start or 0
    last = start + total((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    is_inside = 0 in shape or ar.at_most(last + 1, product(x.shape))
    is_plain = traced.is_contiguous() and statically_known_true(traced.storage_offset() == 0)
    if not (is_inside and is_plain):
        raise Declined
    position = start + total(map(operator.mul, shape_index(tuple(shape)), strides))
    index = core.Index(IndexMap(tuple(shape), (product(x.shape),), (position,)))
    return Tensor(call.builder, call.builder.add(index))


def _as_strided(call: AtenCall, x: Tensor, *view: Any) -> Tensor:
    return layout.flat(x).then(core.Gather(0), strided_positions(call, x, *view))


def _triangle(side: str) -> Converter:
    return lambda call, x, diagonal: x.then(Trilu(side), call.tensor(diagonal, DType.i64))


def _diff(call: AtenCall, x: Tensor, n: int, dim: int, before: Any, after: Any) -> Tensor:
    axis = x.axis(dim)
    if n:
        x = layout.concat([call.tensor(y) for y in (before, x, after) if y is not None], axis)
    return fold.differences(x, axis, n)


def _meshgrid(call: AtenCall, xs: Sequence[Tensor], indexing: str = "ij") -> list[Tensor]:
    axes = [1, 0, *range(2, len(xs))] if indexing == "xy" and len(xs) > 1 else range(len(xs))
    ones = (1,) * len(xs)
    placed = [
        x.reshape(with_size(ones, a, product(x.shape))) for x, a in zip(xs, axes, strict=True)
    ]
    return _broadcast_all(call, placed)


CONVERTERS: dict[str, Converter] = {
    **each("view.default view_copy.default reshape _unsafe_view", _reshape),
    **each("view_as reshape_as", lambda call, x, other: x.reshape(other.shape)),
    **each("expand broadcast_to", _expand),
    **each("t transpose swapaxes swapdims", _swap),
    **each("movedim moveaxis", _move),
    **each("cat concat concatenate", _cat),
    **each("split split_with_sizes unsafe_split", _split),
    **each("repeat tile", lambda call, x, repeats: tile(x, repeats)),
    **{f"reflection_pad{n}d": _padding("reflect") for n in (1, 2, 3)},
    **{f"replication_pad{n}d": _padding("replicate") for n in (1, 2, 3)},
    "as_strided": _as_strided,
    "broadcast_tensors": _broadcast_all,
    "chunk": _chunk,
    "constant_pad_nd": _padding("constant"),
    "diagonal": lambda call, *args: gathers.offset_diagonal(*args),
    "diff": _diff,
    "expand_as": lambda call, x, other: x.broadcast(other.shape),
    "flatten": _flatten,
    "flip": lambda call, x, dims: layout.flip(x, dims) if x.rank else x,
    "mT": lambda call, x: _swap(call, x, -2, -1),
    "meshgrid": _meshgrid,
    "narrow.default": _narrow,
    "numpy_T": lambda call, x: layout.transpose(x),
    "pad": _pad,
    "permute": lambda call, x, order: layout.transpose(x, order),
    "pixel_shuffle": lambda call, x, block: x.then(DepthToSpace("CRD", block)),
    "pixel_unshuffle": lambda call, x, block: x.then(SpaceToDepth("CRD", block)),
    "ravel": lambda call, x: layout.flat(x),
    "roll": _roll,
    "select": lambda call, x, dim, index: layout.select(x, x.axis(dim), index),
    "slice": _slice,
    "squeeze": _squeeze,
    "stack": lambda call, xs, dim: layout.stack(list(map(call.tensor, xs)), dim),
    "sym_numel": lambda call, x: product(x.shape),
    "sym_size.int": lambda call, x, dim: x.shape[axis_in(x.rank, dim)],
    "tensor_split": _tensor_split,
    "tril": _triangle("lower"),
    "triu": _triangle("upper"),
    "unbind": _unbind,
    "unflatten": _unflatten,
    "unfold": _unfold,
    "unsqueeze": lambda call, x, dim: layout.unsqueeze(x, [dim]),
}
