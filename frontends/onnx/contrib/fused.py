"""The activations and products that onnxruntime's optimiser fuses, as their parts again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from saturant.frontends.common import functions, products
from saturant.frontends.onnx.call import OnnxCall
from saturant.frontends.onnx.contrib.signatures import (
    FLOAT,
    FLOATS,
    INT,
    INTS,
    STRING,
    STRINGS,
    define,
)
from saturant.frontends.onnx.operators import elementwise, linear, quantised, recurrent, windows
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import named
from saturant.graph.ops.base import Op, require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import product

#: Each with the names of its parameters.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], str]] = {
    **elementwise.ACTIVATIONS,
    "Clip": (functions.clip, "min max"),
    "Silu": (lambda x: x.then(named.Silu()), ""),
    "Tanh": (lambda x: x.apply("Tanh"), ""),
}
#: The attributes of `Conv`.
CONVOLUTION: dict[str, Any] = {
    "auto_pad": "NOTSET",
    "group": 1,
    **dict.fromkeys(("dilations", "kernel_shape", "pads", "strides"), INTS),
}


def _biased(call: OnnxCall, x: Tensor, name: str = "bias") -> Tensor:
    return x if (bias := call.optional(name)) is None else x + bias.broadcast(x.shape)


def _gelu(op: Op, call: OnnxCall) -> Tensor:
    return _biased(call, call.x).then(op)


def _product_gelu(call: OnnxCall) -> Tensor:
    return _biased(call, products.matmul(*call.inputs[:2])).then(named.GeluTanh())


def _softmax(call: OnnxCall) -> Tensor:
    """Each row of the bias serves a run of the rows, or else the rows take them in turn."""
    x, bias = call.inputs
    axis = x.axis(call["axis"])
    rows, width = product(x.shape[:axis]), product(x.shape[axis:])
    bias = layout.reshape(bias, (-1, width))
    in_turn = call.choose("is_inner_broadcast", {0: True, 1: False})
    bias = layout.repeat(bias, 0, ar.floordiv(rows, bias.shape[0]), whole=in_turn)
    return (x + bias.reshape(x.shape)).then(named.Softmax(tuple(range(axis, x.rank))))


def _activated(call: OnnxCall, x: Tensor, parameters: Callable[[str], Sequence[float]]) -> Tensor:
    """`parameters` gives those that the node has, for the names of those that are wanted."""
    if call["activation"] is None:
        return x
    function, names = call.choose("activation", _ACTIVATIONS)
    if len(values := parameters(names)) != len(names.split()):
        raise ModelError(f"its activation {call['activation']} lacks the parameters {names!r}")
    return function(x, *values)


def _conv(call: OnnxCall) -> Tensor:
    y = _biased(call, windows.convolved(call, *call.inputs[:2]), "Z")
    return _activated(call, y, lambda _: call["activation_params"] or ())


def _gemm(call: OnnxCall) -> Tensor:
    def parameters(names: str) -> list[float]:
        return [x for name in names.split() if (x := call[f"activation_{name}"]) is not None]

    return _activated(call, linear.gemm(call), parameters)


def _factor(call: OnnxCall, name: str) -> Tensor:
    x, moves, flips = call.given(name), call[f"transBatch{name}"], call[f"trans{name}"]
    require(x.rank >= 3 or not moves, f"its 'transBatch{name}' needs a batch")
    x = layout.move_axes(x, [0], [-2]) if moves else x
    return layout.move_axes(x, [-1], [-2]) if flips and x.rank > 1 else x


def _matmul(call: OnnxCall) -> Tensor:
    y = products.matmul(_factor(call, "A"), _factor(call, "B"))
    return y if call["alpha"] == 1 else y * call["alpha"]


def _dynamic_matmul(call: OnnxCall) -> Tensor:
    b = call.given("B"), call.given("b_scale"), call.optional("b_zero_point")
    return _biased(call, quantised.dynamic_matmul(call.x, *b))


def _integer_matmul(call: OnnxCall) -> Tensor:
    a, b = (
        (call.given(x.upper()), call.given(f"{x}_scale"), call.optional(f"{x}_zero_point"))
        for x in "ab"
    )
    return _biased(call, quantised.scaled_matmul(*a, *b))


OPERATORS = [
    define("BiasGelu", "A bias", partial(_gelu, named.Gelu())),
    define("FastGelu", "X bias?", partial(_gelu, named.GeluTanh())),
    define("Gelu", "X", partial(_gelu, named.Gelu())),
    define("GemmFastGelu", "X W bias?", _product_gelu),
    define(
        "BiasSoftmax",
        "data bias",
        _softmax,
        required="is_inner_broadcast",
        axis=1,
        is_inner_broadcast=INT,
    ),
    define("TransposeMatMul", "A B", _matmul, alpha=1.0, transA=0, transB=0),
    define("QuickGelu", "X", elementwise.CONVERTERS["Swish"], alpha=1.702),
    define(
        "FusedConv",
        "X W B? Z?",
        _conv,
        activation=STRING,
        activation_params=FLOATS,
        **CONVOLUTION,
    ),
    define(
        "FusedGemm",
        "A B C?",
        _gemm,
        activation=STRING,
        activation_alpha=FLOAT,
        activation_beta=FLOAT,
        activation_gamma=FLOAT,
        alpha=1.0,
        beta=1.0,
        transA=0,
        transB=0,
    ),
    define(
        "FusedMatMul", "A B", _matmul, alpha=1.0, transA=0, transB=0, transBatchA=0, transBatchB=0
    ),
    define("DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?", _dynamic_matmul),
    define(
        "MatMulIntegerToFloat",
        "A B a_scale b_scale a_zero_point? b_zero_point? bias?",
        _integer_matmul,
    ),
    define(
        "DynamicQuantizeLSTM",
        """
        X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point
        -> Y? Y_h? Y_c?
        """,
        recurrent.CONVERTERS["LSTM"],
        activation_alpha=FLOATS,
        activation_beta=FLOATS,
        activations=STRINGS,
        clip=FLOAT,
        direction="forward",
        hidden_size=INT,
        input_forget=0,
    ),
]
