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
from saturant.graph.dtypes import HALVES, INTEGERS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import product


def along(parameter: Tensor, rank: int, axis: int) -> Tensor:
    """A scale or a zero point, of which a vector lies along this axis of some rank."""
    if product(parameter.shape) == 1:
        return single(parameter)
    return layout.trailed(parameter, rank - 1 - axis) if parameter.rank == 1 else parameter


def _spread(call: OnnxCall, parameter: Tensor) -> Tensor:
    """A scale or a zero point for the whole input, for each slice or for each block."""
    x, block, axis = call.x, call["block_size"] or 0, call["axis"]
    require(block >= 0, "its 'block_size' is negative")
    if product(parameter.shape) == 1:
        return single(parameter)
    require(axis is not None, "before opset 13 it takes one scale")
    axis = x.axis(axis)
    require(parameter.rank == (x.rank if block else 1), "its scale does not fit its input")
    if block:
        blocks = parameter.resize(axis, ar.ceildiv(x.shape[axis], block))
        whole = layout.repeat(blocks, axis, block, whole=False)
        parameter = layout.crop(whole, axis, 0, whole.shape[axis] - x.shape[axis])
    return along(parameter, x.rank, axis).broadcast(x.shape)


def _held(x: Tensor, dtype: DType) -> Tensor:
    """Rounded to a dtype of floats, and held in one that can be computed with."""
    require(dtype not in INTEGERS and dtype is not DType.bool, f"{dtype.value} is no precision")
    return x.cast(dtype).cast(DType.f32 if dtype in HALVES else dtype)


def rounded(x: Tensor, zero: Tensor | None, type: DType | Format) -> Tensor:
    """Scaled floats as integers. The cast saturates."""
    y = x.apply("Round") if zero is None else x.apply("Round") + zero.cast(x.dtype)
    if isinstance(type, Format):
        y = functions.clip(y, *type.limits)
    return narrow.typed(y.cast(narrow.carrier(type)), type)


def _quantize(call: OnnxCall) -> Tensor:
    x, scale = call.inputs[:2]
    zero, saturate = call.optional("y_zero_point"), call["saturate"] != 0
    type = DType.u8 if zero is None else narrow.type_of(zero)
    if call["output_dtype"]:
        require(zero is None or type_named(call["output_dtype"]) is type, "its dtypes differ")
        type = type_named(call["output_dtype"])
    precision = narrow.carrier(type_named(call["precision"])) if call["precision"] else scale.dtype
    precision = DType.f64 if precision in INTEGERS else precision
    y = _held(_held(x, precision) / _spread(call, _held(scale, precision)), precision)
    zero = None if zero is None else _spread(call, zero.cast(y.dtype))
    if narrow.carrier(type) in INTEGERS:
        return rounded(y, zero, type)
    require(isinstance(type, Format), "its output is not of a quantised type")
    return narrow.convert(y if zero is None else y + zero, type, saturate)


def _dequantize(call: OnnxCall) -> Tensor:
    x, scale = call.inputs[:2]
    dtype = (
        narrow.carrier(type_named(call["output_dtype"])) if call["output_dtype"] else scale.dtype
    )
    scale = _held(scale, dtype)
    y = x.cast(scale.dtype)
    if (zero := call.optional("x_zero_point")) is not None:
        y -= _spread(call, zero.cast(y.dtype))
    return (y * _spread(call, scale)).cast(dtype)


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


def _dynamic_quantize(call: OnnxCall) -> list[Tensor]:
    """Unlike the standard's function, it gives a tensor of zeros the scale 1, as runtimes do."""
    x, axes = call.x, call.x.axes(None)
    low, high = (single(fold.reduce(name, x, axes)).apply(name, 0) for name in ("Min", "Max"))
    scale = where(high.apply("Equal", low), 1, (high - low) / 255)
    zero = rounded(-low / scale, None, DType.u8)
    return [rounded(x / scale, zero, DType.u8), scale, zero]


CONVERTERS: dict[str, Converter] = {
    "ConvInteger": _conv_integer,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _dynamic_quantize,
    "MatMulInteger": _matmul_integer,
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": _qlinear_matmul,
    "QuantizeLinear": _quantize,
}
