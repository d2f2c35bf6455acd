"""Lookups in a table of a few elements, which is held in registers and permuted."""

from __future__ import annotations

from functools import partial
from typing import Any

from llvmlite import ir

from saturant.backends.cpu.kernels.flow import ScopedValue
from saturant.backends.cpu.kernels.lanes import I32, intrinsic
from saturant.backends.cpu.kernels.loops import Loops
from saturant.backends.cpu.scalar import value_type
from saturant.graph.dtypes import DType
from saturant.graph.ops.narrow import TABLE_ENTRIES
from saturant.graph.target import Target
from saturant.lowering.ir import Buffer

#: By target, what picks each lane of a vector by the low bits of its number.
_PERMUTES = {"cpu:avx512": "x86.avx512.permvar.si.512", "cpu:avx2": "x86.avx2.permd"}
#: What picks each byte from the 16 in its part of a vector.
_SHUFFLES = {
    "cpu:avx512": "x86.avx512.pshuf.b.512",
    "cpu:avx2": "x86.avx2.pshuf.b",
    "cpu:neon": "aarch64.neon.tbl1.v16i8",
}


def fits(target: Target, dtype: DType, entries: int, lanes: int) -> bool:
    """Whether so many lanes can look up their elements in registers."""
    is_known = target.name in (*_PERMUTES, "cpu:neon") and lanes == target.lanes(DType.i32)
    return is_known and dtype.bytes == DType.i32.bytes and 1 < entries <= TABLE_ENTRIES


def look_up(code: Loops, table: Buffer, entries: int, picks: ScopedValue) -> ScopedValue:
    """The elements at a vector of positions. One that is out of range gives any of them."""
    lanes, words = picks.lanes, ir.VectorType(I32, picks.lanes)

    def registers(builder: ir.IRBuilder, pointer: Any, first: int) -> Any:
        whole = builder.load(pointer, typ=ir.VectorType(I32, entries), align=4)
        places = [min(first + lane, entries - 1) for lane in range(lanes)]
        return builder.shuffle_vector(whole, whole, words(places))

    def pick(builder: ir.IRBuilder, numbers: Any, *parts: Any) -> Any:
        numbers = builder.trunc(numbers, words)
        if name := _PERMUTES.get(code.target.name):
            found, *upper = (intrinsic(builder, name, words, part, numbers) for part in parts)
            if upper:
                is_upper = builder.icmp_signed(">", numbers, words([lanes - 1] * lanes))
                found = builder.select(is_upper, upper[0], found)
        else:
            places = builder.mul(numbers, words([0x04040404] * lanes))
            places = builder.add(places, words([0x03020100] * lanes))
            type = ir.VectorType(ir.IntType(8), 4 * lanes)
            operands = (builder.bitcast(x, type) for x in (*parts, places))
            found = intrinsic(builder, f"aarch64.neon.tbl{len(parts)}.v16i8", type, *operands)
        return builder.bitcast(found, value_type(table.dtype, lanes))

    start = code.pointer(table, 0)
    parts = (
        code.pure(("table", at, entries), (start,), partial(registers, first=at), safe=False)
        for at in range(0, entries, lanes)
    )
    return code.pure(("look up", table.dtype), (picks, *parts), pick)


def look_up_bytes(code: Loops, table: Buffer, entries: int, words: ScopedValue) -> ScopedValue:
    """Words with each byte replaced by the one at that position."""
    count = code.target.vector_bytes
    bytes = ir.VectorType(ir.IntType(8), count)

    def repeated(builder: ir.IRBuilder, pointer: Any) -> Any:
        whole = builder.load(pointer, typ=ir.VectorType(bytes.element, entries), align=1)
        places = ir.VectorType(I32, count)([at % entries for at in range(count)])
        return builder.shuffle_vector(whole, whole, places)

    def pick(builder: ir.IRBuilder, register: Any, words: Any) -> Any:
        found = places = builder.bitcast(words, bytes)
        if name := _SHUFFLES.get(code.target.name):
            return builder.bitcast(intrinsic(builder, name, bytes, register, places), words.type)
        for entry in range(entries):
            own = builder.shuffle_vector(
                register, register, ir.VectorType(I32, count)([entry] * count)
            )
            is_own = builder.icmp_unsigned("==", places, bytes([entry] * count))
            found = builder.select(is_own, own, found)
        return builder.bitcast(found, words.type)

    register = code.pure(("bytes", entries), (code.pointer(table, 0),), repeated, safe=False)
    return code.pure("look up bytes", (register, words), pick)
