"""One row for each elementwise function."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from llvmlite import ir

from saturant.backends.cpu.scalar import floats, integers, transcendental
from saturant.backends.cpu.scalar.casts import cast
from saturant.backends.cpu.scalar.values import Value
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.target import Target

Emitter: TypeAlias = Callable[..., Value]


def _by_kind(floating: Emitter, integer: Emitter) -> Emitter:
    return lambda a, *others: (floating if a.dtype in FLOATS else integer)(a, *others)


EMITTERS: dict[str, Emitter] = {
    "Neg": operator.neg,
    "Abs": operator.abs,
    "Sign": _by_kind(floats.sign, integers.sign),
    "Floor": operator.methodcaller("intrinsic", "floor"),
    "Ceil": operator.methodcaller("intrinsic", "ceil"),
    "Trunc": operator.methodcaller("intrinsic", "trunc"),
    "Round": operator.methodcaller("intrinsic", "rint"),
    "Sqrt": operator.methodcaller("intrinsic", "sqrt"),
    "Exp": transcendental.exp,
    "Expm1": transcendental.expm1,
    "Log": transcendental.log,
    "Log1p": transcendental.log1p,
    "Erf": transcendental.erf,
    "Tanh": transcendental.tanh,
    "Sinh": partial(floats.library, "sinh"),
    "Cosh": partial(floats.library, "cosh"),
    "Sin": transcendental.sin,
    "Cos": transcendental.cos,
    "Tan": partial(floats.library, "tan"),
    "Asin": partial(floats.library, "asin"),
    "Acos": partial(floats.library, "acos"),
    "Atan": transcendental.atan,
    "IsNaN": floats.is_nan,
    "IsInf": lambda a: abs(a).equals(math.inf),
    "Not": operator.invert,
    "BitwiseNot": operator.invert,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _by_kind(operator.truediv, integers.divide),
    "FloorDiv": _by_kind(floats.floor_divide, integers.floor_divide),
    "Mod": _by_kind(floats.modulo, integers.modulo),
    "Fmod": _by_kind(operator.mod, integers.remainder),
    "Pow": _by_kind(partial(floats.library, "pow"), integers.power),
    "Atan2": transcendental.atan2,
    "Max": _by_kind(floats.maximum, Value.at_least),
    "Min": _by_kind(floats.minimum, Value.at_most),
    "Equal": Value.equals,
    "Less": operator.lt,
    "Before": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "BitwiseAnd": operator.and_,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "ShiftLeft": integers.shift_left,
    "ShiftRight": integers.shift_right,
    "Threefry": integers.random_bits,
    "Where": lambda condition, a, b: b.where(condition, a),
}


def apply(
    builder: ir.IRBuilder,
    target: Target,
    function: str,
    operands: Sequence[ir.Value],
    operand_dtype: DType,
    result_dtype: DType,
) -> ir.Value:
    """Emit an elementwise function or a cast, leaving the builder in the same basic block.

    `operand_dtype` is the last operand's. LLVM sees through an operand that `constant` made, so
    an integer division by one becomes a multiplication.
    """
    values = [Value(builder, target, operand_dtype, operand) for operand in operands]
    if function == "BitCast":
        return values[0].view(result_dtype).llvm
    result = cast(values[0], result_dtype) if function == "Cast" else EMITTERS[function](*values)
    return result.llvm
