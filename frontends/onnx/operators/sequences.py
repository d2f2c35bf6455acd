"""Converters for sequences of a known length, as exporters write a split, and for optionals."""

from __future__ import annotations

import numpy as np

from saturant.frontends.onnx.call import Converter, OnnxCall
from saturant.frontends.onnx.values import Items, Value
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar

MAX_ITEMS = 4096


def _made(tensors: list[Tensor]) -> Items:
    require(len(tensors) <= MAX_ITEMS, f"a sequence of over {MAX_ITEMS} tensors is not supported")
    return Items(tuple(tensors))


def _tensors(call: OnnxCall) -> list[Tensor]:
    if not isinstance(call.first, Items):
        raise ModelError("its first input is not a sequence")
    return list(call.first.tensors)


def _position(call: OnnxCall, length: int, last: int) -> int:
    """Counted from the front. It is `last` if it is omitted, and never more."""
    at, *more = call.integers("position") or [last]
    fits = not more and -length <= at <= last and last >= 0
    require(fits, f"position {at} is out of range for a sequence of {length}")
    return at + length if at < 0 else at


def _at(call: OnnxCall) -> Tensor:
    tensors = _tensors(call)
    return tensors[_position(call, len(tensors), len(tensors) - 1)]


def _erase(call: OnnxCall) -> Items:
    tensors = _tensors(call)
    del tensors[_position(call, len(tensors), len(tensors) - 1)]
    return _made(tensors)


def _insert(call: OnnxCall) -> Items:
    tensors = _tensors(call)
    tensors.insert(_position(call, len(tensors), len(tensors)), call.x)
    return _made(tensors)


def _split(call: OnnxCall) -> Items:
    x, given, keeps = call.x, call.optional("split"), call["keepdims"]
    axis, sizes = x.axis(call["axis"]), call.sizes("split") or [1]
    if given is None or given.rank == 0:
        whole, (size,) = x.shape[axis], sizes
        require(not ar.at_most(size, 0), "its 'split' is not positive")
        count = ar.ceildiv(whole, size)
        if not isinstance(count, int) or count > MAX_ITEMS:
            raise ModelError(f"a sequence of {count} tensors is not supported")
        sizes = [ar.minimum(size, whole - size * at) for at in range(count)]
    parts = layout.split(x, axis, sizes)
    return _made([layout.squeeze(y, [axis]) if given is None and not keeps else y for y in parts])


def _join(call: OnnxCall) -> Tensor:
    join = call.choose("new_axis", {0: layout.concat, 1: layout.stack})
    return join(_tensors(call), call["axis"])


def _empty(call: OnnxCall) -> Items:
    call.allow("dtype")
    return Items(())


def _itself(call: OnnxCall) -> Value:
    if call.first is None:
        raise ModelError("an empty optional is not supported")
    return call.first


CONVERTERS: dict[str, Converter] = {
    "ConcatFromSequence": _join,
    "Identity": _itself,
    "OptionalGetElement": _itself,
    "OptionalHasElement": lambda call: call.constant(np.array(call.first is not None)),
    "SequenceAt": _at,
    "SequenceConstruct": lambda call: _made(call.inputs),
    "SequenceEmpty": _empty,
    "SequenceErase": _erase,
    "SequenceInsert": _insert,
    "SequenceLength": lambda call: call.constant(np.array(len(_tensors(call)), np.int64)),
    "SplitToSequence": _split,
}
