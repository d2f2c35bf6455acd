"""What onnxruntime's optimiser writes into diffusion models, whose channels come last."""

from __future__ import annotations

from saturant.frontends.onnx.call import OnnxCall
from saturant.frontends.onnx.contrib.fused import CONVOLUTION
from saturant.frontends.onnx.contrib.signatures import INT, define
from saturant.frontends.onnx.operators import windows
from saturant.graph.definitions.norms import GroupNorm
from saturant.graph.dtypes import Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import named
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar


def _channels_first(x: Tensor) -> Tensor:
    return layout.move_axes(x, [-1], [1])


def _channels_last(x: Tensor) -> Tensor:
    return layout.move_axes(x, [1], [-1])


def _conv(call: OnnxCall) -> Tensor:
    """The channels of its filters come last too."""
    return _channels_last(windows.convolved(call, *map(_channels_first, call.inputs[:2])))


def _group_norm(call: OnnxCall) -> list[Tensor]:
    """Its second output is the sum that it normalises."""
    require(call.x.rank == 4, "takes images of rank 4")
    is_last = call.choose("channels_last", {0: False, 1: True})
    x = _channels_first(call.x) if is_last else call.x

    def per_channel(name: str) -> Tensor:
        return call.given(name).reshape((x.shape[1], 1, 1))

    if (skip := call.optional("skip")) is not None:
        skip = _channels_first(skip) if is_last else skip
        x += (layout.trailed(skip, 2) if skip.rank == 2 else skip).broadcast(x.shape)
    if call.optional("bias"):
        x += per_channel("bias")
    y = x.then(GroupNorm(call["groups"], Scalar.of(call["epsilon"], x.dtype)))
    y = y * per_channel("gamma") + per_channel("beta")
    y = y.then(named.Silu()) if call.choose("activation", {0: False, 1: True}) else y
    return [_channels_last(z) if is_last else z for z in (y, x)]


def _split_gelu(call: OnnxCall) -> Tensor:
    x = call.x + call.given("bias").broadcast(call.x.shape)
    axis = x.axis(-1)
    value, gate = layout.split(x, axis, [ar.floordiv(x.shape[axis], 2)] * 2)
    return value * gate.then(named.Gelu())


def _bias_add(call: OnnxCall) -> Tensor:
    x, bias, skip = (x.broadcast(call.x.shape) for x in call.inputs)
    return x + bias + skip


OPERATORS = [
    define("BiasAdd", "X bias skip", _bias_add),
    define("BiasSplitGelu", "X bias", _split_gelu),
    define("NhwcConv", "X W B?", _conv, **CONVOLUTION),
    *(
        define(
            name,
            signature,
            _group_norm,
            required="activation groups",
            activation=INT,
            channels_last=1,
            epsilon=1e-5,
            groups=INT,
        )
        for name, signature in (
            ("GroupNorm", "X gamma:M beta:M"),
            ("SkipGroupNorm", "X gamma:M beta:M skip bias? -> Y S?"),
        )
    ),
]
