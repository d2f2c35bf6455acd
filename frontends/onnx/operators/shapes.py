"""Converters for the operators that make tensors, measure them or change their shape."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from saturant.frontends.common.sparse import blaming
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.files import dtype_of
from saturant.frontends.onnx.values import Value, each
from saturant.graph.definitions.moves import DepthToSpace, SpaceToDepth, tile
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.errors import CallNeeded
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product

_CONSTANTS = {
    "sparse_value": None,
    "value": None,
    "value_float": np.float32,
    "value_floats": np.float32,
    "value_int": np.int64,
    "value_ints": np.int64,
}


def _constant(call: OnnxCall) -> Tensor:
    arrays = [np.asarray(x, t) for name, t in _CONSTANTS.items() if (x := call[name]) is not None]
    call.finish()
    require(len(arrays) == 1, "it needs exactly one value")
    return call.constant(arrays[0])


def _constant_of_shape(call: OnnxCall) -> Value:
    value = np.zeros(1, np.float32) if (given := call["value"]) is None else given
    require(value.size == 1, "its value must have one element")
    shape = layout.checked_shape(call.builder, call.lengths("input") or ())
    return each(lambda x: x.broadcast(shape), call.constant(value.reshape(())))


def _range_length(*bounds: Tensor) -> Tensor:
    """It is -1, which no size can be, for a range that has no end."""
    dtype = DType.f64 if bounds[0].dtype in FLOATS else DType.i64
    first, end, stride = (x.cast(dtype) for x in bounds)
    if dtype is DType.f64:
        length = ((end - first) / stride).apply("Ceil").cast(DType.i64).apply("Max", 0)
    else:
        starts = where(stride > 0, first < end, first > end)
        length = where(starts, (end - first - stride.apply("Sign")) / stride + 1, 0)
    return where(stride.apply("Equal", 0), -1, length)


def _range(call: OnnxCall) -> Tensor:
    call.allow("stash_type")  # It concerns 16-bit floats alone, which are widened anyway.
    first, end, stride = bounds = [single(x) for x in call.inputs]
    require(first.dtype is end.dtype is stride.dtype, "the dtypes differ")
    if any((value := call.host.value(x)) is None or value.dtype == object for x in bounds):
        low, high, step = map(call.host.whole, bounds)
        is_signed = step is not None and (ar.at_most(0, step) or ar.at_most(step, 0))
        if low is not None and high is not None and step is not None and is_signed:
            return layout.steps(call.builder, low, high, step).cast(first.dtype)
        if call.scope.context.measures:
            (length,) = call.host.counted(_range_length(*bounds))
            return iota(call.builder, length).cast(first.dtype) * stride + first
    start, limit, delta = (call.known(x, "bounds").item() for x in bounds)
    if not isinstance(delta, int | float):
        raise CallNeeded("the sign of its 'delta' must be known")
    if first.dtype not in FLOATS:
        return layout.steps(call.builder, start, limit, int(delta)).cast(first.dtype)
    count = (limit - start) / delta if delta else math.inf
    require(abs(count) < layout.ENDLESS, "the range has no end")
    return iota(call.builder, max(math.ceil(count), 0)).cast(first.dtype) * stride + first


def _eye_like(call: OnnxCall) -> Tensor:
    require(call.x.rank == 2, "takes a matrix")
    dtype = call.x.dtype if call["dtype"] is None else dtype_of(call["dtype"])
    offsets = layout.diagonal_offsets(call.builder, *call.x.shape)
    return offsets.apply("Equal", call["k"]).cast(dtype)


def _reshape(call: OnnxCall) -> Tensor:
    sizes = call.lengths("shape") or []
    if not call["allowzero"]:
        require(0 not in sizes[call.x.rank :], "a 0 in the shape has no size to copy")
        sizes = [call.x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
        _require_no_copy(call.x, sizes)
    return layout.reshape(call.x, sizes)


def _require_no_copy(x: Tensor, sizes: list[Size]) -> None:
    """Refuse a call in which a computed size is 0, and copying one in its place would also fit.

    That takes an empty tensor, and another size that stays 0 or is inferred.
    """
    olds = [*x.shape, *[0] * len(sizes)]
    pairs = list(zip(sizes, olds, strict=False))
    for axis, (size, old) in enumerate(pairs):
        if not isinstance(size, int) and size != old and axis < x.rank:
            others = (0 if n == -1 else n + m for n, m in pairs[:axis] + pairs[axis + 1 :])
            least = reduce(ar.minimum, [1, *others])
            with blaming(x.builder, f"{x.builder.source}, where a computed 0 would copy a size"):
                x.builder.require_at_most(ar.minimum(old, 1), size + least)


def _flatten(call: OnnxCall) -> Tensor:
    x, axis = call.x, call["axis"]
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape((product(x.shape[:axis]), product(x.shape[axis:])))


def _expand(call: OnnxCall) -> Tensor:
    shape = layout.checked_shape(call.builder, call.lengths("shape") or ())
    return call.x.broadcast(call.builder.common_shape([call.x.shape, shape]))


def _tile(call: OnnxCall) -> Tensor:
    x, repeats = call.x, call.lengths("repeats") or ()
    require(len(repeats) == x.rank, f"{len(repeats)} repeats do not fit rank {x.rank}")
    return tile(x, repeats)


def _shuffle(kind: type[DepthToSpace | SpaceToDepth], call: OnnxCall) -> Tensor:
    require(call.x.rank == 4 and call["blocksize"] > 0, "takes rank 4 and a positive blocksize")
    mode = call.choose("mode", {None: "DCR", "DCR": "DCR", "CRD": "CRD"})
    return call.x.then(kind(mode, call["blocksize"]))


def _squeeze(call: OnnxCall) -> Tensor:
    """With no axes, a symbolic size is assumed to stay."""
    x, axes = call.x, call.integers("axes")
    if axes is not None:
        return layout.squeeze(x, axes)
    for size in (n for n in x.shape if not isinstance(n, int) and not ar.at_most(2, n)):
        if not call.may_assume or ar.at_most(size, 1):
            raise CallNeeded(f"name the axes to squeeze: the size {size} may be 1")
        with call.assuming_rank(f"{size} is no axis to squeeze"):
            call.builder.require_at_most(2, size)
    return x.reshape(size for size in x.shape if size != 1)


CONVERTERS: dict[str, Converter] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "DepthToSpace": lambda call: _shuffle(DepthToSpace, call),
    "Expand": _expand,
    "EyeLike": _eye_like,
    "Flatten": _flatten,
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda call: call.host.tensor(call.x.shape[call["start"] : call["end"]]),
    "Size": lambda call: scalar(call.builder, product(call.x.shape), DType.i64),
    "SpaceToDepth": lambda call: _shuffle(SpaceToDepth, call),
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda call: layout.transpose(call.x, call["perm"]),
    "Unsqueeze": lambda call: layout.unsqueeze(call.x, call.integers("axes") or ()),
}
