"""Converters for the elementwise operators and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable

from saturant.frontends.common import functions, sparse
from saturant.frontends.onnx import narrow
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.files import dtype_of, type_named
from saturant.graph.definitions.functions import Acosh, Asinh, Atanh
from saturant.graph.dtypes import BOOLS, FLOATS, INTEGERS, DType, cast
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops import core, named
from saturant.graph.ops.base import Op, require

_SAME_NAME = """
    Abs Acos Add And Asin Atan BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Ceil Cos Cosh Equal
    Erf Exp Expm1 Floor Greater GreaterOrEqual IsNaN Less LessOrEqual Log Log1p Mul Neg Not Or
    Round Sign Sin Sinh Sqrt Tan Tanh Where Xor
"""


def _apply(function: str | Op, call: OnnxCall) -> Tensor:
    return call.x.apply(function, *call.inputs[1:])


def _divide(function: str, call: OnnxCall) -> Tensor:
    """As in onnxruntime, an integer over 0 raises."""
    result, divisor = _apply(function, call), call.inputs[1]
    if divisor.dtype in INTEGERS:
        sparse.require_nonzero(divisor, call.host.value(divisor))
    return result


def _fold(function: str, call: OnnxCall) -> Tensor:
    return functools.reduce(lambda a, b: a.apply(function, b), call.inputs)


def _holds(call: OnnxCall, dtype: DType, x: Tensor) -> bool:
    """Whether `x` is a constant that the dtype represents exactly."""
    value = call.host.value(x)
    return value is not None and value.dtype != object and bool((cast(value, dtype) == value).all())


def _pow(call: OnnxCall) -> Tensor:
    base, exponent = call.inputs
    floats = [x.dtype for x in call.inputs if x.dtype in FLOATS]
    dtype = base.dtype
    if base.dtype is not exponent.dtype and floats:
        dtype = dtype if dtype in FLOATS and _holds(call, dtype, exponent) else DType.f64
    return base.cast(dtype).apply("Pow", exponent.cast(dtype)).cast(base.dtype)


def _cast(call: OnnxCall, type: DType | narrow.Format) -> Tensor:
    mode = call.choose("round_mode", {None: "up", **{x: x for x in ("up", "down", "nearest")}})
    return narrow.convert(call.x, type, call["saturate"] != 0, mode)


def bit_cast(x: Tensor, dtype: DType) -> Tensor:
    require(x.dtype.bytes == dtype.bytes, f"{x.dtype.value} and {dtype.value} differ in width")
    if dtype is x.dtype or {x.dtype, dtype} <= INTEGERS | BOOLS:
        return x.cast(dtype)
    return x.then(core.BitCast(dtype.name))


def _clip(call: OnnxCall) -> Tensor:
    low, high = (
        call[name] if (bound := call.optional(name)) is None else single(bound)
        for name in ("min", "max")
    )
    return functions.clip(call.x, low, high)


def _is_inf(call: OnnxCall) -> Tensor:
    found = call.x.apply("IsInf")
    if not call["detect_positive"]:
        found &= call.x < 0
    return found if call["detect_negative"] else found & (call.x > 0)


def _activate(function: Callable[..., Tensor], attributes: str, call: OnnxCall) -> Tensor:
    return function(call.x, *(call[name] for name in attributes.split()))


def _shrink(call: OnnxCall) -> Tensor:
    x = call.x if call.x.dtype in FLOATS else call.x.cast(DType.f64)
    bias, limit = call["bias"], call["lambd"]
    return where(x < -limit, x + bias, where(x > limit, x - bias, 0)).cast(call.x.dtype)


def _swish(x: Tensor, alpha: float) -> Tensor:
    return x.apply(named.Silu()) if alpha == 1 else x * (x * alpha).apply(named.Sigmoid())


_GELUS = {"none": named.Gelu(), "tanh": named.GeluTanh()}
_SHIFTS = {"LEFT": "ShiftLeft", "RIGHT": "ShiftRight"}

#: Each with the attributes that follow its operand. Recurrent layers name some of them too.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], str]] = {
    "Celu": (lambda x, alpha: x.apply(named.Elu(), alpha, 1 / x.like(alpha)), "alpha"),
    "Elu": (lambda x, alpha: x.apply(named.Elu(), alpha, 1), "alpha"),
    "HardSigmoid": (lambda x, *line: x.apply(named.HardSigmoid(), *line), "alpha beta"),
    "HardSwish": (lambda x: x.apply(named.HardSwish()), ""),
    "LeakyRelu": (lambda x, alpha: x.apply(named.LeakyRelu(), alpha), "alpha"),
    "Mish": (lambda x: x.apply(named.Mish()), ""),
    "Relu": (lambda x: x.apply(named.Relu()), ""),
    "Selu": (lambda x, alpha, gamma: x.apply(named.Elu(), alpha, 1) * gamma, "alpha gamma"),
    "Sigmoid": (lambda x: x.apply(named.Sigmoid()), ""),
    "Softplus": (lambda x: x.apply(named.Softplus()), ""),
    "Softsign": (lambda x: x.apply(named.Softsign()), ""),
    "Swish": (_swish, "alpha"),
    "ThresholdedRelu": (lambda x, alpha: where(x > alpha, x, 0), "alpha"),
}

CONVERTERS: dict[str, Converter] = {
    **{name: functools.partial(_activate, *row) for name, row in ACTIVATIONS.items()},
    **{name: functools.partial(_apply, name) for name in _SAME_NAME.split()},
    **{op.name: functools.partial(_apply, op) for op in (Acosh(), Asinh(), Atanh())},
    "BitCast": lambda call: bit_cast(call.x, dtype_of(call["to"])),
    "BitShift": lambda call: _apply(call.choose("direction", _SHIFTS), call),
    "Cast": lambda call: _cast(call, type_named(call["to"])),
    "CastLike": lambda call: _cast(call, narrow.type_of(call.inputs[1])),
    "Clip": _clip,
    "Div": functools.partial(_divide, "Div"),
    "Gelu": lambda call: call.x.then(call.choose("approximate", _GELUS)),
    "IsInf": _is_inf,
    "Max": lambda call: _fold("Max", call),
    "Mean": lambda call: _fold("Add", call) / len(call.inputs),
    "Min": lambda call: _fold("Min", call),
    "Mod": lambda call: _divide(call.choose("fmod", {0: "Mod", 1: "Fmod"}), call),
    "Pow": _pow,
    "PRelu": lambda call: call.x.apply(named.LeakyRelu(), call.inputs[1].broadcast(call.x.shape)),
    "Reciprocal": lambda call: 1 / call.x,
    "Shrink": _shrink,
    "Sum": lambda call: _fold("Add", call),
}
