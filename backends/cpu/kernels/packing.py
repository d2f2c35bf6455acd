"""Flags as bits, and the flagged lanes of a vector stored side by side."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from llvmlite import ir

from saturant.backends.cpu.kernels.flow import I64
from saturant.backends.cpu.kernels.lanes import I32, intrinsic
from saturant.graph.target import Target

_I8 = ir.IntType(8)


class _Shuffle(NamedTuple):
    """An instruction that rearranges the `units` of a register by a vector of their numbers."""

    name: str
    unit: ir.IntType
    units: int


_AVX2 = _Shuffle("x86.avx2.permd", I32, 8)
_SHUFFLES = {
    "cpu:avx2": _AVX2,
    "cpu:avx512": _AVX2,
    "cpu:neon": _Shuffle("aarch64.neon.tbl1.v16i8", _I8, 16),
}


def bits_of(builder: ir.IRBuilder, flags: Any) -> Any:
    """An i64 whose low bits are a flag, or a vector of them."""
    if isinstance(flags.type, ir.VectorType):
        flags = builder.bitcast(flags, ir.IntType(flags.type.count))
    return builder.zext(flags, I64)


def low_bits(builder: ir.IRBuilder, bits: Any, count: Any) -> Any:
    """The lowest `count` bits, for a count of 1 or more."""
    spare = builder.sub(I64(64), count)
    spare = builder.select(builder.icmp_signed("<", spare, I64(0)), I64(0), spare)
    return builder.and_(bits, builder.lshr(I64(-1), spare))


def store_flagged(
    builder: ir.IRBuilder, target: Target, pointer: Any, cursor: Any, bits: Any, value: Any
) -> Any:
    """Store the flagged lanes from `pointer[cursor]` on, and give the cursor after them.

    As many elements as there are lanes may be overwritten.
    """
    is_vector = isinstance(value.type, ir.VectorType)
    lanes, element = (value.type.count, value.type.element) if is_vector else (1, value.type)
    width = {ir.FloatType(): 32, ir.DoubleType(): 64}.get(element) or max(element.width, 8)
    shuffle = _SHUFFLES.get(target.name)
    group = shuffle.unit.width * shuffle.units // max(width, 32) if shuffle else 1
    is_native = target.name == "cpu:avx512" and width >= 32 and lanes * width % 512 == 0
    group = 512 // width if is_native else group if lanes % group == 0 else 1
    for first in range(0, lanes, group):
        own = builder.and_(builder.lshr(bits, I64(first)), I64((1 << group) - 1))
        if shuffle and group > 1:
            picks = ir.Constant(ir.VectorType(I32, group), list(range(first, first + group)))
            pack = _compressed if is_native else partial(_packed, shuffle)
            part = pack(builder, builder.shuffle_vector(value, value, picks), own, width)
        else:
            part = builder.extract_element(value, I32(first)) if is_vector else value
            part = builder.zext(part, _I8) if element == ir.IntType(1) else part
        address = builder.gep(pointer, [cursor], source_etype=ir.IntType(width))
        builder.store(part, address, align=width // 8)
        cursor = builder.add(cursor, builder.ctpop(own))
    return cursor


def _compressed(builder: ir.IRBuilder, part: Any, bits: Any, width: int) -> Any:
    """One register of lanes, with the flagged ones first, by AVX-512's instruction for that."""
    lanes = part.type.count
    words = builder.bitcast(part, ir.VectorType(ir.IntType(width), lanes))
    flags = builder.trunc(bits, ir.IntType(lanes))
    mask = builder.bitcast(flags, ir.VectorType(ir.IntType(1), lanes))
    name = f"x86.avx512.mask.compress.v{lanes}i{width}"
    return intrinsic(builder, name, words.type, words, words, mask)


def _packed(shuffle: _Shuffle, builder: ir.IRBuilder, part: Any, bits: Any, width: int) -> Any:
    """The same by a table of shuffles. Narrow lanes are moved as 32 bits."""
    lanes, units = part.type.count, ir.VectorType(shuffle.unit, shuffle.units)
    wide, narrow = (ir.VectorType(ir.IntType(n), lanes) for n in (max(width, 32), width))
    if width < 32:
        part = builder.zext(part, wide)
    row = ir.VectorType(_I8, shuffle.units)
    address = builder.gep(_table(builder.module, shuffle.units, lanes), [I64(0), bits])
    order: Any = builder.load(address, typ=row, align=1)
    convert: Callable[..., Any] = builder.zext if row != units else builder.bitcast
    moved = intrinsic(
        builder, shuffle.name, units, builder.bitcast(part, units), convert(order, units)
    )
    moved = builder.bitcast(moved, wide)
    return builder.trunc(moved, narrow) if width < 32 else moved


def _table(module: ir.Module, units: int, lanes: int) -> ir.GlobalVariable:
    """For each set of flags, the units of the flagged lanes in order."""
    name, each = f"packing.{units}.{lanes}", units // lanes
    if name not in module.globals:
        row = ir.ArrayType(_I8, units)
        orders = ([u for u in range(units) if bits >> u // each & 1] for bits in range(1 << lanes))
        rows = [ir.Constant(row, bytearray(order).ljust(units, b"\0")) for order in orders]
        table = ir.GlobalVariable(module, ir.ArrayType(row, len(rows)), name)
        table.linkage, table.global_constant, table.align = "private", True, 64
        table.initializer = ir.Constant(table.value_type, rows)
    return module.globals[name]
