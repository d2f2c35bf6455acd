"""Vectors of integers divided by one divisor, through a reciprocal that is computed once.

No processor here divides integer vectors, or gives the high half of a 64-bit product. The quotient
is estimated from three 32-bit products, which leaves it at most three short.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from llvmlite import ir

from saturant.backends.cpu import scalar
from saturant.backends.cpu.kernels.flow import I64, ScopedValue
from saturant.backends.cpu.kernels.lanes import intrinsic, splat
from saturant.backends.cpu.kernels.loops import Loops
from saturant.graph.dtypes import INTEGERS, SIGNED, DType

#: Four times a divisor up to these fits an unsigned half word, and a signed word.
_SMALL, _LARGE = 1 << 30, 1 << 60
_LOW_HALF = (1 << 32) - 1
#: Whether each function gives the quotient. The last two truncate, so they need unsigned operands.
_FUNCTIONS = {"Mod": False, "FloorDiv": True, "Fmod": False, "Div": True}


def by_one_divisor(
    code: Loops, function: str, dtype: DType, operands: Sequence[ScopedValue]
) -> ScopedValue | None:
    """The function of a vector and a scalar, or None if it is no division that gains by this."""
    if function not in _FUNCTIONS or dtype not in INTEGERS:
        return None
    x, divisor = operands
    is_constant = isinstance(divisor.llvm, ir.Constant)
    # LLVM itself multiplies for a narrower constant.
    if x.lanes == 1 or divisor.lanes > 1 or (is_constant and dtype.bytes < 8):
        return None
    if function in ("Fmod", "Div") and dtype in SIGNED:
        return None
    d = code.pure(("widen", dtype), (divisor,), partial(_widen, dtype))
    below = code.instruction("sub", d, code.integer(1))
    is_small, fits = (
        code.pure(("u<", n), (below,), lambda b, y, n=n: b.icmp_unsigned("<", y, I64(n)))
        for n in (_SMALL, _LARGE)
    )
    safe = code.instruction("select", fits, d, code.integer(1))
    reciprocal = code.instruction("udiv", code.integer(-1), safe)
    high = code.instruction("lshr", reciprocal, code.integer(32))
    parts = [splat(code, part, x.lanes) for part in (safe, reciprocal, high)]

    def divided(small: bool) -> ScopedValue:
        make = partial(_divide, dtype, _FUNCTIONS[function], small)
        return code.pure((function, dtype, small), (x, *parts), make, safe=False)

    def general(builder: ir.IRBuilder, *values: Any) -> Any:
        return scalar.apply(builder, code.target, function, values, dtype, dtype)

    state = [x]
    for _ in code.branch(is_small, state):
        state[0] = divided(small=True)
    for _ in code.branch(code.instruction("not_", is_small), state):
        for _ in code.branch(fits, state):
            state[0] = divided(small=False)
        for _ in code.branch(code.instruction("not_", fits), state):
            whole = (x, splat(code, divisor, x.lanes))
            state[0] = code.pure((function, dtype), whole, general, safe=False)
    return state[0]


def _widen(dtype: DType, builder: ir.IRBuilder, x: Any) -> Any:
    wide = ir.VectorType(I64, x.type.count) if isinstance(x.type, ir.VectorType) else I64
    return (builder.sext if dtype in SIGNED else builder.zext)(x, wide)


def _divide(
    dtype: DType, quotient: bool, small: bool, b: ir.IRBuilder, x: Any, d: Any, low: Any, high: Any
) -> Any:
    """For a positive d. A negative x is complemented, which turns flooring into truncating."""
    narrow, x = x.type, _widen(dtype, b, x)

    def number(value: int) -> Any:
        return ir.Constant(x.type, [value] * x.type.count)

    def times(p: Any, q: Any) -> Any:
        return b.mul(b.and_(p, number(_LOW_HALF)), b.and_(q, number(_LOW_HALF)))

    sign = b.ashr(x, number(63)) if dtype in SIGNED else number(0)
    u, half = b.xor(x, sign), number(32)
    top = b.lshr(u, half)
    q = b.add(times(top, high), b.add(b.lshr(times(top, low), half), b.lshr(times(u, high), half)))
    if small and not quotient:
        halves = ir.VectorType(ir.IntType(32), 2 * x.type.count)
        rest, name = b.bitcast(b.sub(u, times(q, d)), halves), f"umin.v{halves.count}i32"
        for multiple in (b.add(d, d), d):
            rest = intrinsic(b, name, halves, rest, b.sub(rest, b.bitcast(multiple, halves)))
        rest = b.and_(b.bitcast(rest, x.type), number(_LOW_HALF))
    else:
        rest = b.sub(u, b.mul(q, b.and_(d, number(_LOW_HALF)) if small else d))
        for count, multiple in ((2, b.add(d, d)), (1, d)):
            is_below = b.icmp_signed("<", rest, multiple)
            rest = b.select(is_below, rest, b.sub(rest, multiple))
            q = b.select(is_below, q, b.add(q, number(count)))
    result = b.xor(q, sign) if quotient else b.add(b.xor(rest, sign), b.and_(d, sign))
    return b.trunc(result, narrow)
