"""One step of a narrow contraction: each lane adds the products within a pair of words.

A target without the instruction takes the words apart, and gives the same integers, or floats
that differ by rounding.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from saturant.backends.cpu.kernels.bodies import apply
from saturant.backends.cpu.kernels.flow import ScopedValue
from saturant.backends.cpu.kernels.lanes import intrinsic, splat
from saturant.backends.cpu.kernels.loops import Loops
from saturant.backends.cpu.scalar.values import BFLOAT
from saturant.graph.dtypes import DType
from saturant.graph.ops.narrow import BF16, INT8
from saturant.lowering.ir import MULTIPLY_ADD, ContractPhase

_I8, _I16, _I32 = (ir.IntType(bits) for bits in (8, 16, 32))

#: By target and extension: an intrinsic, and the elements that it sees in its operands.
_INSTRUCTIONS = {
    ("cpu:avx512", BF16.name): ("x86.avx512bf16.dpbf16ps.512", BFLOAT),
    ("cpu:avx512", INT8.name): ("x86.avx512.vpdpbusd.512", _I8),
    ("cpu:avx2", INT8.name): ("x86.avx512.vpdpbusd.256", _I8),
    ("cpu:neon", BF16.name): ("aarch64.neon.bfdot.v4f32.v8bf16", BFLOAT),
    ("cpu:neon", INT8.name): ("aarch64.neon.usdot.v4i32.v16i8", _I8),
}
#: What multiplies 16-bit integers and adds neighbours, which every x86 processor has.
_PAIRS = {
    "cpu:avx512": "x86.avx512.pmaddw.d.512",
    "cpu:avx2": "x86.avx2.pmadd.wd",
    "cpu:sse2": "x86.sse2.pmadd.wd",
}


def multiply_add(
    code: Loops, phase: ContractPhase, left: ScopedValue, right: ScopedValue, total: ScopedValue
) -> ScopedValue:
    """`total` plus the phase's product of one element, or word, with a vector of them."""
    if phase.narrow is None:
        return apply(code, MULTIPLY_ADD, phase.left.dtype, left, right, total)
    left = splat(code, left, right.lanes)
    if phase.narrow.name in code.target.extensions:
        name, element = _INSTRUCTIONS[code.target.name, phase.narrow.name]
        return _call(code, name, total, total, *(_as(code, x, element) for x in (left, right)))
    return (_bf16 if phase.narrow == BF16 else _int8)(code, left, right, total)


def _call(code: Loops, name: str, like: ScopedValue, *operands: ScopedValue) -> ScopedValue:
    return code.pure(name, operands, lambda b, *values: intrinsic(b, name, like.llvm.type, *values))


def _bits(element: Any) -> int:
    return 16 if element is BFLOAT else 32 if element == ir.FloatType() else int(element.width)


def _as(code: Loops, vector: ScopedValue, element: ir.Type) -> ScopedValue:
    """The same bits, as other elements."""
    type = ir.VectorType(element, code.target.vector_bytes * 8 // _bits(element))
    return code.pure(("as", str(type)), (vector,), lambda builder, x: builder.bitcast(x, type))


def _with(code: Loops, instruction: str, vector: ScopedValue, number: int) -> ScopedValue:
    """An integer instruction whose second operand is a number in every lane."""
    emit: Callable[..., Any] = getattr(ir.IRBuilder, instruction)
    constant = ir.Constant(vector.llvm.type, [number] * vector.lanes)
    return code.pure((instruction, number), (vector,), lambda b, x: emit(b, x, constant))


def _bf16(code: Loops, left: ScopedValue, right: ScopedValue, total: ScopedValue) -> ScopedValue:
    """A bf16 is the upper half of an f32."""
    for instruction, number in (("shl", 16), ("and_", -1 << 16)):
        halves = (_with(code, instruction, _as(code, x, _I32), number) for x in (left, right))
        factors = (_as(code, half, ir.FloatType()) for half in halves)
        total = apply(code, MULTIPLY_ADD, DType.f32, *factors, total)
    return total


def _int8(code: Loops, left: ScopedValue, right: ScopedValue, total: ScopedValue) -> ScopedValue:
    """Each byte is widened in place, to 16 bits on x86. Sums of bytes in 16 bits would saturate."""
    pairs = _PAIRS.get(code.target.name)
    element = _I16 if pairs else _I32
    top = element.width - 8
    left, right = (_as(code, x, element) for x in (left, right))
    for place in range(0, element.width, 8):
        a = _with(code, "and_", _with(code, "lshr", left, place), 0xFF)
        b = _with(code, "ashr", _with(code, "shl", right, top - place), top)
        product = _call(code, pairs, total, a, b) if pairs else code.instruction("mul", a, b)
        total = code.instruction("add", total, product)
    return total
