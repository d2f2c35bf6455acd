"""The operators on quantised activations that onnxruntime's quantiser writes.

Each rounds where onnxruntime does, since equal scales put many values on ties.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from saturant.frontends.common import fold
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.contrib.fused import CONVOLUTION
from saturant.frontends.onnx.contrib.signatures import INT, INTS, define
from saturant.frontends.onnx.operators import quantised, windows
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops import named
from saturant.graph.ops.base import require


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    y = x.cast(scale.dtype)
    return (y if zero is None else y - single(zero).cast(y.dtype)) * single(scale)


def _operand(call: OnnxCall, name: str) -> Tensor:
    """An input that has its scale and zero point beside it, as floats."""
    return _real(call.given(name), call.given(f"{name}_scale"), call.optional(f"{name}_zero"))


def _result_zero(call: OnnxCall) -> Tensor | None:
    return None if (zero := call.optional("Y_zero")) is None else single(zero)


def _result(call: OnnxCall, y: Tensor, dtype: DType) -> Tensor:
    return quantised.rounded(y / _scales(call, "Y")[0], _result_zero(call), dtype)


def _unary(function: Callable[[OnnxCall, Tensor], Tensor], call: OnnxCall) -> Tensor:
    return _result(call, function(call, _operand(call, "X")), call.x.dtype)


def _centred(call: OnnxCall, name: str) -> Tensor:
    """An input less its zero point, as floats."""
    x, zero = call.given(name).cast(DType.f32), call.optional(f"{name}_zero")
    return x if zero is None else x - single(zero).cast(x.dtype)


def _scales(call: OnnxCall, *names: str) -> list[Tensor]:
    return [single(call.given(f"{name}_scale")) for name in names]


def _shifted(call: OnnxCall, steps: Tensor) -> Tensor:
    """A result that is rounded after its zero point is added."""
    if (zero := _result_zero(call)) is not None:
        steps += zero.cast(steps.dtype)
    return quantised.rounded(steps, None, call.x.dtype)


def _add(call: OnnxCall) -> Tensor:
    a, b, y = _scales(call, "A", "B", "Y")
    return _shifted(call, _centred(call, "A") * (a / y) + _centred(call, "B") * (b / y))


def _mul(call: OnnxCall) -> Tensor:
    a, b, y = _scales(call, "A", "B", "Y")
    return _shifted(call, _centred(call, "A") * _centred(call, "B") * (a * b / y))


def _average_pool(call: OnnxCall) -> Tensor:
    means = windows.averaged(call, _operand(call, "X"))
    is_padded = any(call["pads"] or ()) or call["auto_pad"].startswith("SAME")
    if tuple(call["kernel_shape"]) == call.x.shape[2:] and not is_padded:
        return _global_average_pool(call)
    return _shifted(call, means / _scales(call, "Y")[0])


def _global_average_pool(call: OnnxCall) -> Tensor:
    (x, y), axes = _scales(call, "X", "Y"), tuple(range(2, call.x.rank))
    steps = fold.reduce("Add", _centred(call, "X"), axes) * (x / (y * fold.count(call.x, axes)))
    return quantised.rounded(steps, _result_zero(call), call.x.dtype)


def _in_either_layout(converter: Converter, call: OnnxCall, is_last: bool = False) -> Tensor:
    """onnxruntime's optimiser puts the channels of quantised images last."""
    if is_last := is_last or bool(call["channels_last"]):
        call.replace_first(layout.move_axes(call.x, [-1], [1]))
    y = converter(call)
    assert isinstance(y, Tensor)
    return layout.move_axes(y, [1], [-1]) if is_last else y


def _where(call: OnnxCall) -> Tensor:
    chosen = where(call.x, _operand(call, "A"), _operand(call, "B"))
    return _result(call, chosen, call.inputs[1].dtype)


def _softmax(call: OnnxCall, x: Tensor) -> Tensor:
    axes = tuple(range(x.axis(call["axis"]), x.rank))
    return x.then(named.Softmax(axes if call["opset"] < 13 else axes[:1]))


def _concat(call: OnnxCall) -> Tensor:
    require(len(call.rest) % 3 == 0, "each part needs a scale and a zero point")
    parts = list(map(_real, call.rest[::3], call.rest[1::3], call.rest[2::3]))
    return _result(call, layout.concat(parts, parts[0].axis(call["axis"])), call.rest[0].dtype)


def _gemm(call: OnnxCall) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero = call.inputs[:6]
    require(a.rank == b.rank == 2, "takes matrices")
    a, b = (layout.transpose(x) if call[f"trans{n}"] else x for x, n in ((a, "A"), (b, "B")))
    total = quantised.integer_matmul(a, a_zero, b, b_zero)
    if (bias := call.optional("C")) is not None:
        total += bias.broadcast(total.shape)
    factor: Tensor = single(a_scale) * call["alpha"] * b_scale
    if (y_scale := call.optional("Y_scale")) is None:
        return total.cast(DType.f32) * factor.broadcast(total.shape)
    steps = total.cast(DType.f32) * (factor / single(y_scale)).broadcast(total.shape)
    return quantised.rounded(steps, _result_zero(call), (call.optional("Y_zero") or a).dtype)


_UNARY = "X X_scale X_zero? Y_scale Y_zero?"
_BINARY = "A A_scale A_zero? B B_scale B_zero? Y_scale Y_zero?"
_POOL: dict[str, Any] = {
    "required": "kernel_shape",
    "auto_pad": "NOTSET",
    "ceil_mode": 0,
    **dict.fromkeys(("kernel_shape", "pads", "strides"), INTS),
}

OPERATORS = [
    define(
        "QuantizeLinear", "x y_scale y_zero_point?", quantised.CONVERTERS["QuantizeLinear"], axis=1
    ),
    define(
        "DequantizeLinear",
        "x x_scale x_zero_point?",
        quantised.CONVERTERS["DequantizeLinear"],
        axis=1,
    ),
    define("QLinearAdd", _BINARY, _add),
    define("QLinearMul", _BINARY, _mul),
    define("QLinearWhere", f"condition {_BINARY}", _where),
    define("QLinearSigmoid", _UNARY, partial(_unary, lambda _, x: x.then(named.Sigmoid()))),
    define(
        "QLinearLeakyRelu",
        _UNARY,
        partial(_unary, lambda call, x: x.apply(named.LeakyRelu(), call["alpha"])),
        alpha=0.01,
    ),
    define(
        "QLinearSoftmax", _UNARY, partial(_unary, _softmax), axis=-1, opset=INT, required="opset"
    ),
    define(
        "QLinearConv",
        "x x_scale x_zero w w_scale w_zero y_scale y_zero B?",
        partial(_in_either_layout, quantised.CONVERTERS["QLinearConv"]),
        channels_last=0,
        **CONVOLUTION,
    ),
    define(
        "QLinearGlobalAveragePool",
        _UNARY,
        partial(_in_either_layout, _global_average_pool),
        channels_last=0,
    ),
    define(
        "QLinearAveragePool",
        _UNARY,
        partial(_in_either_layout, _average_pool),
        channels_last=0,
        count_include_pad=0,
        **_POOL,
    ),
    define(
        "NhwcMaxPool",
        "X",
        partial(_in_either_layout, lambda call: windows.max_pool(call)[0], is_last=True),
        dilations=INTS,
        **_POOL,
    ),
    define("QLinearConcat", "Y_scale Y_zero parts*", _concat, axis=INT, required="axis"),
    define(
        "QGemm",
        "A A_scale A_zero B B_scale B_zero C? Y_scale? Y_zero?",
        _gemm,
        alpha=1.0,
        transA=0,
        transB=0,
    ),
]
