"""Converters for arithmetic, comparisons and the other functions of one element."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from saturant.frontends.common import functions
from saturant.frontends.common.functions import combine
from saturant.frontends.torch.call import AtenCall, Converter, dtype_of, each
from saturant.frontends.torch.operators import division
from saturant.graph.definitions.functions import Acosh, Asinh, Atanh, LogAddExp
from saturant.graph.dtypes import FLOATS, HALVES, DType
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops import named
from saturant.graph.ops.base import Op
from saturant.graph.ops.elementwise import FUNCTIONS, neutral

#: Each is the operator of its name in lower case, unless `CONVERTERS` differs.
_OF_FLOATS = [x.name for x in FUNCTIONS.values() if x.arity == 1 and x.dtypes == FLOATS]


def unary(function: Callable[..., Tensor]) -> Converter:
    """A function of a tensor in the result's dtype, and of any other arguments."""
    return lambda call, x, *rest, **keywords: function(call.tensor(x), *rest, **keywords)


def applying(function: str | Op) -> Converter:
    return unary(lambda x, *others: x.apply(function, *others))


def _numbers(call: AtenCall, *operands: Any) -> list[Tensor]:
    """Promoted, with bools as bytes."""
    return [x.cast(DType.u8) if x.dtype is DType.bool else x for x in call.promote(*operands)]


def of_two_floats(function: Callable[[Tensor, Tensor], Tensor]) -> Converter:
    """A function of promoted operands, with integers in the result's dtype."""

    def convert(call: AtenCall, a: Any, b: Any) -> Tensor:
        x, y = call.promote(a, b)
        return function(x, y) if x.dtype in FLOATS else function(call.tensor(a), call.tensor(b))

    return convert


def _binary(function: str) -> Converter:
    return lambda call, a, b: combine(function, *call.promote(a, b))


def _comparison(function: str) -> Converter:
    return lambda call, a, b: combine(function, *_numbers(call, a, b))


def _equal(call: AtenCall, a: Any, b: Any) -> Tensor:
    return combine("Equal", *call.promote(a, b))


def _logical(function: str) -> Converter:
    return lambda call, a, b: functions.logical(function, a, b)


def scaled(call: AtenCall, x: Tensor, factor: Any) -> Tensor:
    return x if factor == 1 else combine("Mul", x, call.tensor(factor, x.dtype))


def _sum(function: str) -> Converter:
    def convert(call: AtenCall, a: Any, b: Any, alpha: Any = 1) -> Tensor:
        x, y = call.promote(a, b)
        return combine(function, x, scaled(call, y, alpha))

    return convert


def _is_scaling(call: AtenCall, b: Any) -> bool:
    """Whether floats of 16 bits are multiplied or divided by one number, which is not rounded."""
    is_single = not isinstance(b, Tensor) or all(size == 1 for size in b.shape)
    return is_single and dtype_of(call.traced_dtype) in HALVES


def _scaling(function: str) -> Converter:
    def convert(call: AtenCall, a: Any, b: Any) -> Tensor:
        x, y = call.promote(a, b)
        y = call.tensor(b) if _is_scaling(call, b) else y
        return combine(function, call.tensor(x), call.tensor(y))

    return convert


def _remainder(function: str) -> Converter:
    def convert(call: AtenCall, a: Any, b: Any) -> Tensor:
        x, y = call.promote(a, b)
        return division.divide(function, x, y, b)

    return convert


def _div(call: AtenCall, a: Any, b: Any, rounding_mode: str | None = None) -> Tensor:
    if rounding_mode is None:
        quotient: Tensor = _scaling("Div")(call, a, b)
        return quotient
    x, y = call.promote(a, b)
    if _is_scaling(call, b):
        y = call.tensor(b)
    elif dtype_of(call.traced_dtype) in HALVES:
        return division.of_halves(call.rounded, x, y, rounding_mode)
    if rounding_mode == "floor":
        return division.divide("FloorDiv", x, y, b)
    quotient = division.divide("Div", x, y, b)
    return quotient.apply("Trunc") if x.dtype in FLOATS else quotient


def power(x: Tensor, exponent: Tensor | float) -> Tensor:
    """PyTorch has its own ways for some constant exponents, which differ at -0 and -inf."""
    if exponent in (0.5, -0.5):
        return x.apply("Sqrt") if exponent == 0.5 else 1 / x.apply("Sqrt")
    if exponent in (1, 2, 3):
        return x if exponent == 1 else x * x if exponent == 2 else x * x * x
    if exponent in (-1, -2) and x.dtype in FLOATS:
        return 1 / (x if exponent == -1 else x * x)
    return x.apply("Pow", exponent)


def _pow(call: AtenCall, a: Any, b: Any) -> Tensor:
    x, y = _numbers(call, a, b)
    is_plain = isinstance(b, int | float) and b % 0.5 == 0
    return power(x, b if is_plain else y)


def _rounding(function: str) -> Converter:
    return lambda call, x, decimals=0: functions.rounded(function, x, decimals)


def _sign(x: Tensor) -> Tensor:
    return x if x.dtype is DType.bool else (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)


def clamp(call: AtenCall, x: Tensor, low: Any, high: Any) -> Tensor:
    bounds = [bound for bound in (low, high) if bound is not None]
    x, *given = _numbers(call, x, *bounds)
    return functions.clip(x, None if low is None else given[0], None if high is None else given[-1])


def _nan_to_num(call: AtenCall, x: Tensor, nan: Any, posinf: Any, neginf: Any) -> Tensor:
    if x.dtype not in FLOATS:
        return x
    most = torch.finfo(call.traced_dtype).max
    cases = (
        (x.apply("IsNaN"), 0 if nan is None else nan),
        (x.apply("Equal", math.inf), most if posinf is None else posinf),
        (x.apply("Equal", -math.inf), -most if neginf is None else neginf),
    )
    for found, value in cases:
        x = where(found, call.tensor(value), x)
    return x


def _logit(x: Tensor, eps: float | None) -> Tensor:
    if eps is not None and eps >= 0:
        x = where(x < eps, eps, where(x > 1 - x.like(eps), 1 - x.like(eps), x))
    return (x / (1 - x)).apply("Log")


def _test(function: Callable[[Tensor], Tensor], of_integers: bool = False) -> Converter:
    def convert(call: AtenCall, x: Tensor) -> Tensor:
        return function(x) if x.dtype in FLOATS else call.tensor(of_integers).broadcast(x.shape)

    return convert


def _ignoring_nan(function: str) -> Converter:
    return lambda call, a, b: functions.ignoring_nan(function, *call.promote(a, b))


def _lerp(call: AtenCall, a: Any, b: Any, weight: Any) -> Tensor:
    x, y, w = map(call.tensor, (a, b, weight))
    return where(abs(w) < 0.5, x + w * (y - x), y - (y - x) * (1 - w))


def _add_of(function: str) -> Converter:
    def convert(call: AtenCall, x: Any, a: Any, b: Any, value: Any) -> Tensor:
        return call.tensor(x) + scaled(call, call.tensor(a), value).apply(function, call.tensor(b))

    return convert


def _where(call: AtenCall, condition: Tensor, a: Any, b: Any) -> Tensor:
    return where(condition.cast(DType.bool), call.tensor(a), call.tensor(b))


def _is_extreme(function: str) -> Converter:
    return _test(lambda x: x.apply("Equal", neutral(function, x.dtype).value))


CONVERTERS: dict[str, Converter] = {
    **{name.lower(): applying(name) for name in _OF_FLOATS},
    **{name.lower(): _rounding(name) for name in ("Ceil", "Floor", "Round", "Trunc")},
    **{f"logical_{name.lower()}": _logical(name) for name in ("And", "Or", "Xor")},
    **each("bitwise_and __and__", _binary("BitwiseAnd")),
    **each("bitwise_or __or__", _binary("BitwiseOr")),
    **each("bitwise_xor __xor__", _binary("BitwiseXor")),
    **each("bitwise_left_shift __lshift__", _binary("ShiftLeft")),
    **each("bitwise_right_shift __rshift__", _binary("ShiftRight")),
    **each("abs absolute", applying("Abs")),
    **each("neg negative", applying("Neg")),
    **each("sign sgn", unary(_sign)),
    **each("sub subtract", _sum("Sub")),
    **each("mul multiply", _scaling("Mul")),
    **each("div divide true_divide", _div),
    **each("maximum max.other", _binary("Max")),
    **each("minimum min.other", _binary("Min")),
    **each("clamp clip", clamp),
    **each("lt less", _comparison("Less")),
    **each("le less_equal", _comparison("LessOrEqual")),
    **each("gt greater", _comparison("Greater")),
    **each("ge greater_equal", _comparison("GreaterOrEqual")),
    **each("ne not_equal", lambda call, a, b: ~_equal(call, a, b)),
    **each("atan2 arctan2", of_two_floats(lambda a, b: a.apply("Atan2", b))),
    "acosh": applying(Acosh()),
    "add": _sum("Add"),
    "addcdiv": _add_of("Div"),
    "addcmul": _add_of("Mul"),
    "angle": unary(lambda x: where(x.apply("IsNaN"), x, where(x < 0, x.like(math.pi), 0))),
    "asinh": applying(Asinh()),
    "atanh": applying(Atanh()),
    "bitwise_not": unary(lambda x: combine("BitwiseNot", x)),
    "clamp_max": lambda call, x, high: clamp(call, x, None, high),
    "clamp_min": lambda call, x, low: clamp(call, x, low, None),
    "eq": _equal,
    "exp2": unary(lambda x: x.like(2).apply("Pow", x)),
    "floor_divide": lambda call, a, b: _div(call, a, b, "floor"),
    "fmax": _ignoring_nan("Max"),
    "fmin": _ignoring_nan("Min"),
    "fmod": _remainder("Fmod"),
    "frac": unary(lambda x: x - x.apply("Trunc")),
    "isfinite": _test(lambda x: abs(x) < math.inf, True),
    "isinf": _test(lambda x: x.apply("IsInf")),
    "isnan": _test(lambda x: x.apply("IsNaN")),
    "isneginf": _is_extreme("Max"),
    "isposinf": _is_extreme("Min"),
    "lerp": _lerp,
    "log10": unary(lambda x: functions.logarithm(x, 10)),
    "log2": unary(lambda x: functions.logarithm(x, 2)),
    "logaddexp": of_two_floats(lambda a, b: a.apply(LogAddExp(), b)),
    "logical_not": lambda call, x: ~x.cast(DType.bool),
    "logit": unary(_logit),
    "masked_fill": lambda call, x, mask, value: _where(call, mask, value, x),
    "nan_to_num": _nan_to_num,
    "pow": _pow,
    "reciprocal": unary(lambda x: 1 / x),
    "relu": applying(named.Relu()),
    "remainder": _remainder("Mod"),
    "rsqrt": unary(lambda x: 1 / x.apply("Sqrt")),
    "rsub": lambda call, a, b, alpha: _sum("Sub")(call, b, a, alpha),
    "sigmoid": applying(named.Sigmoid()),
    "square": unary(lambda x: x * x),
    "where": _where,
}
