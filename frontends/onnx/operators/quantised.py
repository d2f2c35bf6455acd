"""Converters for quantised models: the pairs around float operators, and the integer products.

An integer product subtracts the zero points in 32 bits and is then exact.
"""

from __future__ import annotations

from saturant.frontends.common import fold, functions, products
from saturant.frontends.onnx import narrow
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.files import type_named
from saturant.frontends.onnx.narrow import Format
from saturant.frontends.onnx.operators.windows import convolved
from saturant.graph.definitions.quantisation import (
    DequantizeLinear,
    QuantizeLinear,
    along,
    spread,
    whole_steps,
)
from saturant.graph.dtypes import FLOATS, HALVES, INTEGERS, DType
from saturant.graph.notation.tensor import Tensor, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import product


def _held(x: Tensor, dtype: DType) -> Tensor:
    """Rounded to a dtype of floats, and held in one that can be computed with."""
    require(dtype not in INTEGERS and dtype is not DType.bool, f"{dtype.value} is no precision")
    return x.cast(dtype).cast(DType.f32 if dtype in HALVES else dtype)


def rounded(x: Tensor, zero: Tensor | None, type: DType | Format) -> Tensor:
    """Scaled floats as integers. The cast saturates."""
    y = whole_steps(x, zero)
    if isinstance(type, Format):
        y = functions.clip(y, *type.limits)
    return narrow.typed(y.cast(narrow.carrier(type)), type)


def _blocks(call: OnnxCall) -> tuple[int, int]:
    """The axis along which the scales and zero points vary, and how many elements each serves."""
    block, axis = call["block_size"] or 0, call["axis"]
    if all(product(parameter.shape) == 1 for parameter in call.inputs[1:]):
        return 0, block
    require(axis is not None, "before opset 13 it takes one scale")
    return call.x.axis(axis), block


def _form(zero: Tensor | None) -> str:
    return "unshifted" if zero is None else "shifted"


def _quantize(call: OnnxCall) -> Tensor:
    (x, scale), blocks = call.inputs[:2], _blocks(call)
    zero, saturate = call.optional("y_zero_point"), call["saturate"] != 0
    type = DType.u8 if zero is None else narrow.type_of(zero)
    if call["output_dtype"]:
        require(zero is None or type_named(call["output_dtype"]) is type, "its dtypes differ")
        type = type_named(call["output_dtype"])
    precision = narrow.carrier(type_named(call["precision"])) if call["precision"] else scale.dtype
    precision = DType.f64 if precision in INTEGERS else precision
    x, scale = _held(x, precision), _held(scale, precision)
    if precision in FLOATS and isinstance(type, DType):
        op = QuantizeLinear(_form(zero), *blocks)
        return x.then(op, scale, zero or scalar(call.builder, 0, type))
    y = _held(x / spread(scale, x, *blocks), precision)
    zero = None if zero is None else spread(zero.cast(y.dtype), x, *blocks)
    if narrow.carrier(type) in INTEGERS:
        return rounded(y, zero, type)
    require(isinstance(type, Format), "its output is not of a quantised type")
    return narrow.convert(y if zero is None else y + zero, type, saturate)


def _dequantize(call: OnnxCall) -> Tensor:
    (x, scale), zero = call.inputs[:2], call.optional("x_zero_point")
    dtype = (
        narrow.carrier(type_named(call["output_dtype"])) if call["output_dtype"] else scale.dtype
    )
    op = DequantizeLinear(_form(zero), *_blocks(call))
    return x.then(op, _held(scale, dtype), zero or x.like(0)).cast(dtype)


def centred(x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    """Less its zero point, in 32 bits."""
    require(x.dtype in (DType.i8, DType.u8), f"a product of {x.dtype.value} is not supported")
    wide = x.cast(DType.i32)
    if zero is None:
        return wide
    return wide - along(zero.cast(DType.i32), x.rank, axis).broadcast(x.shape)


def integer_matmul(a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None) -> Tensor:
    return products.matmul(centred(a, a_zero, a.rank - 2), centred(b, b_zero, b.rank - 1))


def _matmul_integer(call: OnnxCall) -> Tensor:
    a, b = call.inputs[:2]
    return integer_matmul(a, call.optional("a_zero_point"), b, call.optional("b_zero_point"))


def _qlinear_matmul(call: OnnxCall) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = call.inputs
    total = integer_matmul(a, a_zero, b, b_zero).cast(a_scale.dtype)
    factor = along(a_scale, 2, 0) * along(b_scale, 2, 1) / single(y_scale)
    return rounded(total * factor.broadcast(total.shape), single(y_zero), y_zero.dtype)


def _conv_integer(call: OnnxCall) -> Tensor:
    x, weights = call.inputs[:2]
    x = centred(x, call.optional("x_zero_point"), 1)
    return convolved(call, x, centred(weights, call.optional("w_zero_point"), 0))


def _qlinear_conv(call: OnnxCall) -> Tensor:
    x, x_scale, x_zero, weights, w_scale, w_zero, y_scale, y_zero = call.inputs[:8]
    total = convolved(call, centred(x, x_zero, 1), centred(weights, w_zero, 0)).cast(x_scale.dtype)
    factor = single(x_scale) * along(w_scale, x.rank, 1) / single(y_scale)
    return rounded(total * factor.broadcast(total.shape), single(y_zero), y_zero.dtype)


def _dynamic_quantize(x: Tensor) -> list[Tensor]:
    """Unlike the standard's function, it gives a tensor of zeros the scale 1, as runtimes do."""
    axes = x.axes(None)
    low, high = (single(fold.reduce(name, x, axes)).apply(name, 0) for name in ("Min", "Max"))
    scale = where(high.apply("Equal", low), 1, (high - low) / 255)
    zero = rounded(-low / scale, None, DType.u8)
    return [rounded(x / scale, zero, DType.u8), scale, zero]


def scaled_matmul(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
) -> Tensor:
    """The product of two quantised tensors, in floats."""
    total = integer_matmul(a, a_zero, b, b_zero).cast(a_scale.dtype)
    return total * (along(a_scale, 2, 0) * along(b_scale, 2, 1)).broadcast(total.shape)


def dynamic_matmul(a: Tensor, b: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    """The product with quantised weights of floats, which are quantised by their own range."""
    steps, a_scale, a_zero = _dynamic_quantize(a)
    return scaled_matmul(steps, a_scale, a_zero, b, scale, zero)


CONVERTERS: dict[str, Converter] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": lambda call: _dynamic_quantize(call.x),
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
    "QuantizeLinear": _quantize,
}
