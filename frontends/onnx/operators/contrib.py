"""The operators of the domain `com.microsoft` that onnxruntime's quantiser writes.

`onnx` does not know them, so their signatures are here too. Each rounds where onnxruntime does,
since equal scales put many values on ties.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import onnx
from onnx.defs import OpSchema

from saturant.frontends.common import fold, products
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.operators import quantised, windows
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops import named
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import product

DOMAIN = "com.microsoft"
CONVERTERS: dict[str, Converter] = {}
SCHEMAS: dict[str, OpSchema] = {}

_Option = OpSchema.FormalParameterOption
_OPTIONS = {"?": _Option.Optional, "*": _Option.Variadic}


def _define(
    name: str, inputs: str, converter: Converter, **attributes: float | str | OpSchema.AttrType
) -> None:
    """An input ends in `?` if it is optional, or in `*`. An attribute has a default or a type."""
    parameters = [
        OpSchema.FormalParameter(
            word.rstrip("?*"), "T", param_option=_OPTIONS.get(word[-1], _Option.Single)
        )
        for word in inputs.split()
    ]
    declared = [
        OpSchema.Attribute(key, value, required=key not in ("pads", "strides"))
        if isinstance(value, OpSchema.AttrType)
        else OpSchema.Attribute(key, onnx.helper.make_attribute(key, value))
        for key, value in attributes.items()
    ]
    CONVERTERS[f"{DOMAIN}.{name}"] = converter
    SCHEMAS[f"{DOMAIN}.{name}"] = OpSchema(
        name,
        DOMAIN,
        1,
        inputs=parameters,
        outputs=[OpSchema.FormalParameter("Y", "T")],
        type_constraints=[("T", ["tensor(float)"], "")],
        attributes=declared,
    )


def _real(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    y = x.cast(scale.dtype)
    return (y if zero is None else y - single(zero).cast(y.dtype)) * single(scale)


def _given(call: OnnxCall, name: str) -> Tensor:
    x = call.optional(name)
    assert x is not None
    return x


def _operand(call: OnnxCall, name: str) -> Tensor:
    """An input that has its scale and zero point beside it, as floats."""
    return _real(_given(call, name), _given(call, f"{name}_scale"), call.optional(f"{name}_zero"))


def _result_zero(call: OnnxCall) -> Tensor | None:
    return None if (zero := call.optional("Y_zero")) is None else single(zero)


def _result(call: OnnxCall, y: Tensor, dtype: DType) -> Tensor:
    return quantised.rounded(y / _scales(call, "Y")[0], _result_zero(call), dtype)


def _unary(function: Callable[[OnnxCall, Tensor], Tensor], call: OnnxCall) -> Tensor:
    call.choose("channels_last", {None: None, 0: None})
    return _result(call, function(call, _operand(call, "X")), call.x.dtype)


def _centred(call: OnnxCall, name: str) -> Tensor:
    """An input less its zero point, as floats."""
    x, zero = _given(call, name).cast(DType.f32), call.optional(f"{name}_zero")
    return x if zero is None else x - single(zero).cast(x.dtype)


def _scales(call: OnnxCall, *names: str) -> list[Tensor]:
    return [single(_given(call, f"{name}_scale")) for name in names]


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
    call.choose("channels_last", {None: None, 0: None})
    means = windows.averaged(call, _operand(call, "X"))
    is_padded = any(call["pads"] or ()) or call["auto_pad"].startswith("SAME")
    if tuple(call["kernel_shape"]) == call.x.shape[2:] and not is_padded:
        return _global_average_pool(call)
    return _shifted(call, means / _scales(call, "Y")[0])


def _global_average_pool(call: OnnxCall) -> Tensor:
    call.choose("channels_last", {None: None, 0: None})
    (x, y), axes = _scales(call, "X", "Y"), tuple(range(2, call.x.rank))
    steps = fold.reduce("Add", _centred(call, "X"), axes) * (x / (y * fold.count(call.x, axes)))
    return quantised.rounded(steps, _result_zero(call), call.x.dtype)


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


def _codes(packed: Tensor, bits: int, rows: int, count: int) -> Tensor:
    """The first `count` numbers of each row, which bytes hold from their low bits up."""
    require(packed.dtype is DType.u8, "its packed inputs are not bytes")
    octets = packed.reshape((rows, ar.floordiv(product(packed.shape), rows), 1))
    shifts = layout.steps(packed.builder, 0, 8, bits).cast(DType.u8)
    codes = layout.merge(octets.apply("ShiftRight", shifts).apply("BitwiseAnd", 2**bits - 1), 1, 3)
    return layout.crop(codes, 1, 0, codes.shape[1] - count).cast(DType.f32)


def _matmul_bits(call: OnnxCall) -> Tensor:
    """The weights come as [N, blocks, bytes], with a scale and a zero point for each block."""
    call.allow("accuracy_level")
    (a, packed, scales), zeros = call.inputs[:3], call.optional("zero_points")
    bits, block = call.choose("bits", {2: 2, 4: 4, 8: 8}), call["block_size"]
    require(min(block, call["K"], call["N"]) > 0, "its sizes must be positive")
    require(call.optional("g_idx") is None, "its 'g_idx' is not supported")
    rows, blocks = call["N"], -(-call["K"] // block)
    weights = _codes(packed, bits, rows, blocks * block).reshape((rows, blocks, block))
    if zeros is not None and zeros.dtype is DType.u8:
        zeros = _codes(zeros, bits, rows, blocks)
    weights -= 2 ** (bits - 1) if zeros is None else zeros.reshape((rows, blocks, 1))
    weights = layout.merge(weights * scales.reshape((rows, blocks, 1)), 1, 3)
    y = products.matmul(a, layout.transpose(layout.crop(weights, 1, 0, blocks * block - call["K"])))
    return y if (bias := call.optional("bias")) is None else y + bias.broadcast(y.shape)


_INT, _INTS = OpSchema.AttrType.INT, OpSchema.AttrType.INTS
_UNARY = "X X_scale X_zero? Y_scale Y_zero?"
_BINARY = "A A_scale A_zero? B B_scale B_zero? Y_scale Y_zero?"

_define("QLinearAdd", _BINARY, _add)
_define("QLinearMul", _BINARY, _mul)
_define("QLinearWhere", f"condition {_BINARY}", _where)
_define("QLinearSigmoid", _UNARY, partial(_unary, lambda _, x: x.then(named.Sigmoid())))
_define(
    "QLinearLeakyRelu",
    _UNARY,
    partial(_unary, lambda call, x: x.apply(named.LeakyRelu(), call["alpha"])),
    alpha=0.01,
)
_define("QLinearSoftmax", _UNARY, partial(_unary, _softmax), axis=-1, opset=_INT)
_define("QLinearGlobalAveragePool", _UNARY, _global_average_pool, channels_last=0)
_define(
    "QLinearAveragePool",
    _UNARY,
    _average_pool,
    auto_pad="NOTSET",
    ceil_mode=0,
    channels_last=0,
    count_include_pad=0,
    kernel_shape=_INTS,
    pads=_INTS,
    strides=_INTS,
)
_define("QLinearConcat", "Y_scale Y_zero parts*", _concat, axis=_INT)
_define(
    "QGemm",
    "A A_scale A_zero B B_scale B_zero C? Y_scale? Y_zero?",
    _gemm,
    alpha=1.0,
    transA=0,
    transB=0,
)
_define(
    "MatMulNBits",
    "A B scales zero_points? g_idx? bias?",
    _matmul_bits,
    K=_INT,
    N=_INT,
    accuracy_level=0,
    bits=4,
    block_size=_INT,
)
