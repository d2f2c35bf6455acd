"""f16 and bf16, which are held as their bits. Integer arithmetic converts them on any target."""

from __future__ import annotations

from llvmlite import ir

from saturant.backends.cpu.scalar.floats import is_nan
from saturant.backends.cpu.scalar.values import BFLOAT, Value
from saturant.graph.dtypes import DType

#: How many more digits an f32 has than an f16, and how much greater its exponent's bias is.
_DIGITS, _BIAS = 13, 112
#: The bits of an f32's infinity, and of the least normal f16 and of 2**16 as f32.
_INFINITY, _LEAST_NORMAL, _TOO_LARGE = 0x7F800000, 113 << 23, 143 << 23


def widen(a: Value) -> Value:
    bits = a.convert("zext", DType.u32)
    if a.dtype is DType.bf16:
        return (bits << 16).view(DType.f32)
    if a.target.name != "cpu:sse2":  # Any other has an instruction for it.
        half = ir.HalfType() if a.lanes == 1 else ir.VectorType(ir.HalfType(), a.lanes)
        return a.wrap(a.builder.bitcast(a.llvm, half)).convert("fpext", DType.f32)
    size = bits & 0x7FFF
    normal = (size << _DIGITS) + (_BIAS << 23)
    tiny = (size.convert("sitofp", DType.f32) * 2.0**-24).view(DType.u32)
    wide = normal.where(size < 0x400, tiny).where(size >= 0x7C00, normal | _INFINITY)
    return (wide | ((bits & 0x8000) << 16)).view(DType.f32)


def narrow(a: Value, dtype: DType) -> Value:
    """An f32, rounded to the nearest, ties to even."""
    bits = a.view(DType.u32)
    if dtype is DType.bf16:
        if a.target.label.startswith("cpu:avx512+bf16") and a.lanes > 1:
            # One instruction, which takes subnormals for zero as the dot products do.
            rounded = a.builder.fptrunc(a.llvm, ir.VectorType(BFLOAT, a.lanes))
            return a.wrap(rounded).view(dtype)
        return _rounded(bits, 16).where(is_nan(a), 0x7FC0).convert("trunc", dtype)
    size = bits & 0x7FFFFFFF
    # The last digit of 0.5 is worth the least f16, so adding it does the rounding.
    tiny = (size.view(DType.f32) + 0.5).view(DType.u32) & 0xFFFF
    half = _rounded(size - (_BIAS << 23), _DIGITS).where(size < _LEAST_NORMAL, tiny)
    half = half.where(size >= _TOO_LARGE, 0x7C00).where(is_nan(a), 0x7E00)
    return (half | ((bits >> 16) & 0x8000)).convert("trunc", dtype)


def _rounded(bits: Value, digits: int) -> Value:
    return (bits + ((bits >> digits) & 1) + ((1 << digits - 1) - 1)) >> digits
