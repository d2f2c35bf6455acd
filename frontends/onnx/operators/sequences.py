"""Converters for sequences, as exporters write a split or a list, and for optionals."""

from __future__ import annotations

import numpy as np

from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.items import ItemRun, Items, Part
from saturant.frontends.onnx.values import EmptyOptional, Value
from saturant.graph.dtypes import INTEGERS, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, scalar, where
from saturant.graph.ops import core, jagged
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size

MAX_ITEMS = 4096


def _made(*parts: Part) -> Items:
    require(len(parts) <= MAX_ITEMS, f"a sequence of over {MAX_ITEMS} tensors is not supported")
    return Items(parts)


def _items(call: OnnxCall) -> Items:
    if not isinstance(call.first, Items):
        raise ModelError("its first input is not a sequence")
    return call.first


def _given_position(call: OnnxCall) -> Tensor | None:
    given = call.optional("position")
    require(given is None or given.dtype in INTEGERS, "its 'position' is no integer")
    return None if given is None else single(given).cast(DType.i64)


def _position(call: OnnxCall, length: Size, last: Size) -> Size:
    """Counted from the front. It is `last` if it is omitted, and never more."""
    given = _given_position(call)
    if given is not None and call.host.value(given) is None:
        at = call.builder.count(where(given < 0, given + length, given).node, last)
    else:
        asked = last if given is None else call.known(given, "position").item()
        at = asked if given is None else asked + layout.is_negative(asked) * length
        outside = ar.at_most(at, -1) or ar.at_most(last + 1, at)
        require(not outside, f"position {asked} is out of range for a sequence of {length}")
    call.builder.require_at_most(0, at)
    call.builder.require_at_most(at, last)
    return at


def _cut(items: Items, at: Size) -> tuple[tuple[Part, ...], tuple[Part, ...]]:
    """The parts before a position, and those from it on."""
    if at in (starts := items.starts):
        return items.parts[: starts.index(at)], items.parts[starts.index(at) :]
    run = items.run()
    return (run.between(0, at),), (run.between(at, run.length),)


def _at(call: OnnxCall) -> Tensor:
    items, given = _items(call), _given_position(call)
    if given is not None and call.host.value(given) is None and items.run().axis is None:
        return items.run().values.then(core.Gather(0), given)
    at = _position(call, items.length, items.length - 1)
    for part, start in zip(items.parts, items.starts, strict=False):
        if isinstance(part, Tensor) and start == at:
            return part
    return items.run().item(at)


def _erase(call: OnnxCall) -> Items:
    items = _items(call)
    at = _position(call, items.length, items.length - 1)
    return _made(*_cut(items, at)[0], *_cut(items, at + 1)[1])


def _insert(call: OnnxCall) -> Items:
    items = _items(call)
    before, after = _cut(items, _position(call, items.length, items.length))
    return _made(*before, call.given("tensor"), *after)


def _split(call: OnnxCall) -> Items:
    """As in onnxruntime, `keepdims` also counts beside a scalar split: so PyTorch unbinds."""
    x, given, keeps = call.x, call.optional("split"), call["keepdims"]
    axis = x.axis(call["axis"])
    rows, whole = layout.move_axes(x, [axis], [0]), x.shape[axis]
    if given is not None and given.rank == 1:
        if isinstance(given.shape[0], int):
            return _made(*layout.split(x, axis, call.lengths("split") or []))
        return Items((_cut_at_lengths(rows, given, axis),))
    (size,) = call.lengths("split") or [1]
    require(not ar.at_most(size, 0), "its 'split' is not positive")
    call.builder.require_at_most(1, size)
    count, is_dropped = ar.ceildiv(whole, size), size == 1 and not keeps
    if count * size == whole:
        stacked = rows.reshape((count, size, *rows.shape[1:]))
        run = ItemRun(rows if is_dropped else layout.move_axes(stacked, [1], [1 + axis]))
    else:
        run = ItemRun(rows, (iota(x.builder, count + 1) * size).apply("Min", whole), axis)
    if not isinstance(count, int) or count > MAX_ITEMS:
        return Items((run,))
    parts = layout.split(x, axis, [ar.minimum(size, whole - size * at) for at in range(count)])
    return Items(tuple(layout.squeeze(y, [axis]) if is_dropped else y for y in parts), run)


def _cut_at_lengths(rows: Tensor, lengths: Tensor, axis: int) -> ItemRun:
    require(lengths.dtype in INTEGERS, "its 'split' is no list of integers")
    if isinstance(op := rows.builder.nodes[lengths.node].op, core.Splat):
        shape = (lengths.shape[0], int(op.value.value), *rows.shape[1:])
        stacked = rows.reshape(layout.checked_shape(rows.builder, shape))
        return ItemRun(layout.move_axes(stacked, [1], [1 + axis]))
    return ItemRun(rows, lengths.cast(DType.i64).then(jagged.Offsets(rows.shape[0])), axis)


def _join(call: OnnxCall) -> Tensor:
    items, is_new = _items(call), call.choose("new_axis", {0: False, 1: True})
    if items.is_fixed:
        tensors = [part for part in items.parts if isinstance(part, Tensor)]
        return (layout.stack if is_new else layout.concat)(tensors, call["axis"])
    return items.run().joined(call["axis"], is_new)


def _empty(call: OnnxCall) -> Items:
    call.allow("dtype")
    return Items(())


def _itself(call: OnnxCall) -> Value:
    call.allow("type")
    return EmptyOptional(()) if call.first is None else call.first


def _has_element(call: OnnxCall) -> bool:
    return not isinstance(_itself(call), EmptyOptional)


def _element(call: OnnxCall) -> Value:
    require(_has_element(call), "its optional is empty")
    return _itself(call)


CONVERTERS: dict[str, Converter] = {
    "ConcatFromSequence": _join,
    "Identity": _itself,
    "Optional": _itself,
    "OptionalGetElement": _element,
    "OptionalHasElement": lambda call: call.constant(np.array(_has_element(call))),
    "SequenceAt": _at,
    "SequenceConstruct": lambda call: _made(*call.inputs),
    "SequenceEmpty": _empty,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda call: scalar(call.builder, _items(call).length, DType.i64),
    "SplitToSequence": _split,
}
