"""Helpers that know the laws of the elementwise functions, so that one rule serves several."""

from __future__ import annotations

import numpy as np

from saturant.engine.language.helpers.registry import Function, Tensor, helper
from saturant.graph.dtypes import ANY_FLOATS, FLOATS, HALVES, INTEGERS, DType, Scalar
from saturant.graph.ops.elementwise import FUNCTIONS, REDUCERS, neutral

_IDEMPOTENT = {"Max", "Min", "And", "Or", "BitwiseAnd", "BitwiseOr"}
_ASSOCIATIVE = _IDEMPOTENT | {"Add", "Mul", "Xor", "BitwiseXor"}
_DUALS = {"Max": "Min", "And": "Or", "BitwiseAnd": "BitwiseOr"}
_DUALS |= {second: first for first, second in _DUALS.items()}
_OPPOSITES = {"Less": "GreaterOrEqual", "Greater": "LessOrEqual"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}
_MIRRORS = {"Greater": "Less", "GreaterOrEqual": "LessOrEqual"}
_NEUTRAL_INTEGERS = {"BitwiseAnd": -1, "Equal": 1} | dict.fromkeys(
    ["BitwiseOr", "BitwiseXor", "Xor", "ShiftLeft", "ShiftRight"], 0
)


@helper()
def is_cheap(function: Function) -> bool:
    """The function costs no more than two additions."""
    return not isinstance(function, str) or FUNCTIONS[function].flops <= 2


@helper()
def is_commutative(function: Function) -> bool:
    """f(a, b) = f(b, a)."""
    return function in _ASSOCIATIVE or function == "Equal"


@helper()
def is_associative(function: Function) -> bool:
    """f(f(a, b), c) = f(a, f(b, c)), up to rounding."""
    return function in _ASSOCIATIVE


@helper()
def never_rounds(function: Function, x: Tensor) -> bool:
    """The function picks one of its operands, or x is not a float."""
    return function in _IDEMPOTENT or x.dtype not in FLOATS


@helper()
def is_idempotent(function: Function) -> bool:
    """f(a, a) = a."""
    return function in _IDEMPOTENT


@helper()
def is_additive(function: Function) -> bool:
    """The function is Add or Sub."""
    return function in ("Add", "Sub")


@helper()
def is_involution(function: Function) -> bool:
    """f(f(a)) = a."""
    return function in ("Neg", "Not", "BitwiseNot")


@helper()
def is_rounding(function: Function) -> bool:
    """The function rounds a float to a whole number."""
    return isinstance(function, str) and FUNCTIONS[function].whole


@helper()
def is_even_function(function: Function) -> bool:
    """f(-a) = f(a)."""
    return isinstance(function, str) and FUNCTIONS[function].parity == 1


@helper()
def is_odd_function(function: Function) -> bool:
    """f(-a) = -f(a), for a function of floats alone."""
    return isinstance(function, str) and FUNCTIONS[function].parity == -1


@helper()
def is_increasing(function: Function) -> bool:
    """The function is defined for every float, and never falls."""
    return isinstance(function, str) and FUNCTIONS[function].rising


@helper()
def is_extreme(function: Function) -> bool:
    """The function is Max or Min."""
    return function in ("Max", "Min")


@helper()
def is_comparison(function: Function) -> bool:
    """The function is Equal or one of the four orderings."""
    return function in _OPPOSITES or function == "Equal"


@helper()
def dual(function: Function) -> Function | None:
    """Min for Max, Or for And, BitwiseOr for BitwiseAnd, and the other way round."""
    return _DUALS.get(str(function))


@helper()
def opposite(function: Function) -> Function | None:
    """The ordering that holds of two numbers where this one does not."""
    return _OPPOSITES.get(str(function))


@helper()
def mirrored(function: Function) -> Function | None:
    """Less for Greater and LessOrEqual for GreaterOrEqual: the same test with swapped operands."""
    return _MIRRORS.get(str(function))


@helper()
def empty_fold(function: Function, like: Tensor) -> Scalar | None:
    """What a reduction of no elements gives, in a tensor's dtype."""
    return neutral(str(function), like.dtype) if function in REDUCERS else None


@helper()
def is_neutral(function: Function, value: Scalar) -> bool:
    """f(a, value) = a, for an extreme, a shift or a function of logic."""
    if function in _IDEMPOTENT and function in REDUCERS:
        return value == neutral(str(function), value.dtype)
    if function not in _NEUTRAL_INTEGERS or (function == "Equal" and value.dtype is not DType.bool):
        return False
    return value == Scalar.of(_NEUTRAL_INTEGERS[str(function)], value.dtype)


@helper()
def is_absorbing(function: Function, value: Scalar) -> bool:
    """f(a, value) = value. No float is absorbing, since a may be NaN."""
    if value.dtype in FLOATS:
        return False
    if function == "Mul":
        return value.bits == 0
    return function in _DUALS and is_neutral(_DUALS[str(function)], value)


@helper()
def holds(wide: DType, narrow: DType) -> bool:
    """Every value of the second dtype is a value of the first."""
    if wide in HALVES:
        return narrow in (wide, DType.bool, DType.i8, DType.u8)
    if narrow in INTEGERS and wide in FLOATS:
        return narrow.bytes < wide.bytes
    return bool(np.can_cast(narrow.numpy, wide.numpy, "safe"))


@helper()
def casts_compose(source: DType, middle: DType, result: DType) -> bool:
    """Casting by way of the middle dtype gives what one cast gives."""
    if {source, middle, result} <= INTEGERS and result.bytes <= middle.bytes:
        return True
    saturates = source in INTEGERS and middle in ANY_FLOATS and result in INTEGERS
    return holds(middle, source) and (not saturates or holds(result, source))


@helper()
def survives_widening(function: Function, narrow: DType, wide: DType) -> bool:
    """Widening the operands and narrowing the result leaves a function of two as it was."""
    if {narrow, wide} <= INTEGERS:
        low_bits = ("Add", "Sub", "Mul", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
        return function in low_bits and wide.bytes >= narrow.bytes
    # An f64 has more than twice an f32's digits, so rounding twice is rounding once.
    basic = ("Add", "Sub", "Mul", "Div", "Max", "Min")
    return (narrow, wide) == (DType.f32, DType.f64) and function in basic
