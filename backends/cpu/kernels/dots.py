"""One step of a narrow contraction: each lane adds the products within a pair of words.

A target without the instruction takes the words apart, and gives the same integers, or floats
that differ by rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from llvmlite import ir

from saturant.backends.cpu.kernels.bodies import apply
from saturant.backends.cpu.kernels.flow import ScopedValue, State
from saturant.backends.cpu.kernels.lanes import intrinsic, settled, splat
from saturant.backends.cpu.kernels.loops import Loops
from saturant.backends.cpu.scalar.values import BFLOAT
from saturant.backends.cpu.writer import TextBuilder, TextConstant
from saturant.backends.cpu.writer import vector as vector_type
from saturant.graph.dtypes import DType
from saturant.graph.ops.narrow import BF16, INT8, NarrowProduct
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
#: What multiplies unsigned by signed bytes and adds neighbours in 16 bits, which may saturate.
_BYTE_PAIRS = {"cpu:avx512": "x86.avx512.pmaddubs.w.512", "cpu:avx2": "x86.avx2.pmadd.ub.sw"}

Operands: TypeAlias = Iterable[tuple[ScopedValue, ScopedValue]]
"""For each register of a tile, a left element and a right vector."""


def multiply_add(
    code: Loops, phase: ContractPhase, left: ScopedValue, right: ScopedValue, total: ScopedValue
) -> ScopedValue:
    """`total` plus the phase's product of one element, or word, with a vector of them."""
    if phase.narrow is None:
        return apply(code, MULTIPLY_ADD, phase.left.dtype, left, right, total)
    return _dot(code, phase.narrow, splat(code, left, right.lanes), right, total)


def add_codes(code: Loops, sums: State, steps: Iterable[Operands], bits: int) -> None:
    """Adds products of signed bytes and codes of so many bits to `sums`, for some steps along k.

    Without a dot product, short codes are summed in 16 bits for as long as no sum can overflow.
    """
    most = 0x8000 // (2 * 128 * ((1 << bits) - 1)) if code.target.adds_byte_pairs else 0
    short: State = []

    def widen() -> None:
        for at, part in enumerate(short):
            sums[at] = _widened(code, part, sums[at])
        short.clear()

    for step, operands in enumerate(steps, 1):
        for at, (left, codes) in enumerate(operands):
            left = splat(code, left, codes.lanes)
            if not most:
                sums[at] = settled(code, _dot(code, INT8, codes, left, sums[at]))
                continue
            pairs = _byte_pairs(code, codes, left)
            if at < len(short):
                short[at] = settled(code, code.instruction("add", short[at], pairs))
            else:
                short.append(pairs)
        if most and step % most == 0:
            widen()
    widen()


def centre(code: Loops, weights: State, total: ScopedValue) -> tuple[ScopedValue, ScopedValue]:
    """The middle of the range of `add_centred`'s sums of 16 bits, and `total` plus those middles.

    That is 127.5 times the sum of the four weights. Their magnitudes total at most 256, so no sum
    of products is further from it than 32,641.
    """
    ones = ir.Constant(ir.VectorType(_I8, code.target.vector_bytes), [1] * code.target.vector_bytes)
    one = code.constant("a one in each byte", lambda: ones)
    sums = code.instruction("add", *(_byte_pairs(code, one, word) for word in weights))
    middle = code.instruction("sub", _with(code, "shl", sums, 7), _with(code, "ashr", sums, 1))
    return _as(code, middle, _I32), _widened(code, middle, total)


def add_centred(
    code: Loops, words: State, weights: State, centre: ScopedValue, total: ScopedValue
) -> ScopedValue:
    """`total` plus two steps of a product with weights of reduced range, less their `centre`."""
    first, second = (
        _byte_pairs(code, splat(code, left, right.lanes), right)
        for left, right in zip(words, weights, strict=True)
    )
    short = code.instruction("add", code.instruction("sub", first, _as(code, centre, _I16)), second)
    return settled(code, _widened(code, short, total))


def _byte_pairs(code: Loops, unsigned: ScopedValue, signed: ScopedValue) -> ScopedValue:
    """The sums of neighbouring products, in 16 bits."""
    factors = (_as(code, x, _I8) for x in (unsigned, signed))
    return _call(code, _BYTE_PAIRS[code.target.name], _as(code, signed, _I16), *factors)


def _widened(code: Loops, short: ScopedValue, total: ScopedValue) -> ScopedValue:
    """`total` plus the two sums of 16 bits that lie in each of its lanes."""
    ones = TextConstant(short.llvm.type, "splat (i16 1)")
    one = code.constant(("ones", short.lanes), lambda: ones)
    return code.instruction("add", total, _call(code, _PAIRS[code.target.name], total, short, one))


def _dot(
    code: Loops, narrow: NarrowProduct, left: ScopedValue, right: ScopedValue, total: ScopedValue
) -> ScopedValue:
    if narrow.name in code.target.extensions:
        name, element = _INSTRUCTIONS[code.target.name, narrow.name]
        return _call(code, name, total, total, *(_as(code, x, element) for x in (left, right)))
    if narrow.is_reduced and code.target.adds_byte_pairs:
        return _widened(code, _byte_pairs(code, left, right), total)
    return (_bf16 if narrow == BF16 else _int8)(code, left, right, total)


def _call(code: Loops, name: str, like: ScopedValue, *operands: ScopedValue) -> ScopedValue:
    return code.pure(name, operands, lambda b, *values: intrinsic(b, name, like.llvm.type, *values))


def _bits(element: Any) -> int:
    return 16 if element is BFLOAT else 32 if element == ir.FloatType() else int(element.width)


def _as(code: Loops, vector: ScopedValue, element: ir.Type) -> ScopedValue:
    """The same bits, as other elements."""
    type = vector_type(element, code.target.vector_bytes * 8 // _bits(element))
    return code.pure(("as", str(type)), (vector,), lambda builder, x: builder.bitcast(x, type))


def _with(code: Loops, instruction: str, vector: ScopedValue, number: int) -> ScopedValue:
    """An integer instruction whose second operand is a number in every lane."""
    emit: Callable[..., Any] = getattr(TextBuilder, instruction)
    constant = TextConstant(vector.llvm.type, f"splat ({vector.llvm.type.element} {number})")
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
