"""Converters for the reductions and normalisations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import onnx

from saturant.frontends.common import fold
from saturant.frontends.common.fold import Axes
from saturant.frontends.onnx.call import Converter, OnnxCall
from saturant.graph.definitions.norms import BatchNorm, GroupNorm, PreciseLogSoftmax
from saturant.graph.dtypes import HALVES, DType, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import core, named
from saturant.graph.ops.base import Op, require

#: How far a batch norm's mean may lie from 0, and still be folded into its bias.
_DEVIATIONS = 64

_REDUCTIONS: Mapping[str, Callable[[Tensor, Axes], Tensor]] = {
    "ReduceL1": partial(fold.norm, p=1),
    "ReduceL2": partial(fold.norm, p=2),
    "ReduceLogSum": lambda x, axes: fold.reduce("Add", x, axes).apply("Log"),
    "ReduceLogSumExp": fold.log_sum_exp,
    "ReduceMax": partial(fold.reduce, "Max"),
    "ReduceMean": fold.mean,
    "ReduceMin": partial(fold.reduce, "Min"),
    "ReduceProd": partial(fold.reduce, "Mul"),
    "ReduceSum": partial(fold.reduce, "Add"),
    "ReduceSumSquare": fold.sum_squares,
}


def _reduce(function: Callable[[Tensor, Axes], Tensor], call: OnnxCall) -> Tensor:
    unlisted = () if call["noop_with_empty_axes"] else None
    axes = call.x.axes(call.integers("axes") or unlisted)
    return fold.drop(function(call.x, axes), axes, call["keepdims"])


def _arg_extreme(function: str, call: OnnxCall) -> Tensor:
    axis = call.x.axis(call["axis"])
    found = fold.arg_extreme(function, call.x, axis, last=bool(call["select_last_index"]))
    return fold.drop(found, (axis,), call["keepdims"])


def _from_axis(x: Tensor, axis: int) -> Axes:
    return tuple(range(x.axis(axis), x.rank))


def _spatial(x: Tensor) -> Axes:
    require(x.rank >= 2, "takes a batch axis and a channel axis")
    return tuple(range(2, x.rank))


def _softmax_axes(call: OnnxCall) -> Axes:
    """Before opset 13, the axis and all those after it count as one."""
    axes = _from_axis(call.x, call["axis"])
    return axes if call.version < 13 else axes[:1]


def _unrounded(x: Tensor) -> Tensor:
    """A tensor as it was before any casts between float32 and 16-bit floats."""
    while isinstance((node := x.builder.nodes[x.node]).op, core.Cast):
        before = Tensor(x.builder, node.inputs[0])
        if not HALVES & {x.dtype, before.dtype} or before.dtype not in HALVES | {DType.f32}:
            break
        x = before
    return x


def _operands(x: Tensor, op: Op) -> list[Tensor]:
    """Those of the operation, if it is what computes x."""
    node = x.builder.nodes[_unrounded(x).node]
    return [Tensor(x.builder, at) for at in node.inputs] if node.op == op else []


def _subtract(call: OnnxCall) -> Tensor:
    """A `LogSoftmax` that was written out by its older function is as accurate as the operator.

    The standard's cases ask for that. It is no rule, since it has to hold on the reference target
    too, which runs none.
    """
    shifted, logarithm = call.inputs
    totals = _operands(logarithm, core.Elementwise("Log"))
    for total in (call.builder.nodes[_unrounded(x).node].op for x in totals):
        pair = _operands(shifted, core.Elementwise("Sub"))
        if pair and isinstance(total, core.Reduce) and total.function == "Add":
            terms = _operands(_operands(totals[0], total)[0], core.Elementwise("Exp"))
            peaks = _operands(pair[1], named.Broadcast(shifted.shape))
            sources = [y for p in peaks for y in _operands(p, core.Reduce("Max", total.axes))]
            if [y.node for y in (*terms, *sources)] == [shifted.node, pair[0].node]:
                return pair[0].then(PreciseLogSoftmax(total.axes))
    return shifted - logarithm


def _hardmax(call: OnnxCall) -> Tensor:
    axes = _softmax_axes(call)
    axis, x = axes[0], layout.merge(call.x, axes[0], axes[-1] + 1)
    positions = iota(call.builder, x.shape[axis], x.rank - 1 - axis)
    first = positions.apply("Equal", fold.arg_extreme("Max", x, axis))
    return first.cast(x.dtype).reshape(call.x.shape)


def _stashed(call: OnnxCall) -> Tensor:
    """The input, in no less than the precision that the node asks for its statistics."""
    wide = {None: False, onnx.TensorProto.FLOAT: False, onnx.TensorProto.DOUBLE: True}
    return call.x.cast(DType.f64) if call.choose("stash_type", wide) else call.x


def _standardise(call: OnnxCall, x: Tensor, axes: Axes) -> Tensor:
    return fold.normalise(named.LayerNorm, x, axes, call["epsilon"]).cast(call.x.dtype)


def _layer_norm(call: OnnxCall) -> list[Tensor]:
    x, axes = _stashed(call), _from_axis(call.x, call["axis"])
    y = _standardise(call, x, axes) * call.inputs[1].broadcast(x.shape)
    if (bias := call.optional("B")) is not None:
        y += bias.broadcast(y.shape)
    if call.outputs == 1:
        return [y]
    dtype = DType.f32 if call["stash_type"] == onnx.TensorProto.FLOAT else DType.f64
    return [y, *(s.cast(dtype) for s in fold.statistics(x, axes, call["epsilon"]))]


def rms_norm(call: OnnxCall) -> Tensor:
    x, scale = _stashed(call), call.inputs[1]
    y = fold.normalise(named.RmsNorm, x, _from_axis(x, call["axis"]), call["epsilon"])
    return y.cast(scale.dtype) * scale.broadcast(x.shape)


def _per_channel(call: OnnxCall, x: Tensor) -> list[Tensor]:
    """The inputs after the first, shaped to broadcast along axis 1 of `x`."""
    shape = (*(x.shape[1:2] or (1,)), *(1,) * (x.rank - 2))
    return [vector.cast(x.dtype).reshape(shape) for vector in call.inputs[1:]]


def _batch_norm(call: OnnxCall) -> list[Tensor]:
    call.choose("spatial", {None: None, 1: None})
    x, momentum, running = call.x, call["momentum"], []
    vectors = [layout.flat(vector.cast(x.dtype)) for vector in call.inputs[1:]]
    if call["training_mode"]:
        axes = (0, *_spatial(x))
        vectors[2:] = map(layout.flat, (fold.mean(x, axes), fold.variance(x, axes)))
        for old, new in zip(call.inputs[3:], vectors[2:], strict=True):
            running.append(old * momentum + new.cast(old.dtype).reshape(old.shape) * (1 - momentum))
    require(bool(running) or call.outputs == 1, "the outputs of training are not supported")
    form = "folded" if _has_small_means(call) else "centred"
    return [x.then(BatchNorm(form, Scalar.of(call["epsilon"], x.dtype)), *vectors), *running]


def _has_small_means(call: OnnxCall) -> bool:
    """Whether the means are so few deviations from 0 that scaling before centring loses little."""
    mean, variance = (call.host.value(x) for x in call.inputs[3:])
    if call["training_mode"] or mean is None or variance is None:
        return False
    squares = np.square(mean.astype(float)) / _DEVIATIONS**2
    return bool((squares.ravel() <= variance.astype(float).ravel() + call["epsilon"]).all())


def _instance_norm(call: OnnxCall) -> Tensor:
    scale, bias = _per_channel(call, call.x)
    return _standardise(call, call.x, _spatial(call.x)) * scale + bias


def _group_norm(call: OnnxCall) -> Tensor:
    x, groups = _stashed(call), call["num_groups"]
    y = x.then(GroupNorm(groups, Scalar.of(call["epsilon"], x.dtype))).cast(call.x.dtype)
    if call.version < 21:  # Until then, the scale and the bias were per group.
        y = layout.reshape(y, (x.shape[0], groups, -1, *x.shape[2:]))
    scale, bias = _per_channel(call, y)
    return (y * scale + bias).reshape(x.shape)


def _lp_norm(call: OnnxCall) -> Tensor:
    norm = fold.norm(call.x, call.x.axes([call["axis"]]), call.choose("p", {1: 1, 2: 2}))
    return where(norm.apply("Equal", 0), 0, call.x / norm)


CONVERTERS: dict[str, Converter] = {
    **{name: partial(_reduce, function) for name, function in _REDUCTIONS.items()},
    "ArgMax": partial(_arg_extreme, "Max"),
    "ArgMin": partial(_arg_extreme, "Min"),
    "BatchNormalization": _batch_norm,
    "GlobalAveragePool": lambda call: fold.mean(call.x, _spatial(call.x)),
    "GlobalMaxPool": lambda call: fold.reduce("Max", call.x, _spatial(call.x)),
    "GroupNormalization": _group_norm,
    "Hardmax": _hardmax,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": lambda call: call.x.then(PreciseLogSoftmax(_softmax_axes(call))),
    "LpNormalization": _lp_norm,
    "RMSNormalization": rms_norm,
    "Softmax": lambda call: call.x.then(named.Softmax(_softmax_axes(call))),
    "Sub": _subtract,
}
