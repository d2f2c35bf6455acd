"""The types of 8 bits or fewer that the core lacks. A wider dtype carries their exact values."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from saturant.frontends.common import functions
from saturant.graph.builder import Builder
from saturant.graph.dtypes import INTEGERS, Array, DType
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops import core
from saturant.graph.records import dataclass


@dataclass(frozen=True)
class Format:
    """One such type."""

    name: str
    """As `ml_dtypes` spells it."""
    bits: int
    carrier: DType

    @property
    def numpy(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.name))
        return dtype

    @property
    def info(self) -> Any:
        return (ml_dtypes.iinfo if self.carrier in INTEGERS else ml_dtypes.finfo)(self.numpy)

    @property
    def limits(self) -> tuple[float, float]:
        return float(self.info.min), float(self.info.max)


_KNOWN = {
    "INT2": Format("int2", 2, DType.i8),
    "INT4": Format("int4", 4, DType.i8),
    "UINT2": Format("uint2", 2, DType.u8),
    "UINT4": Format("uint4", 4, DType.u8),
    "FLOAT4E2M1": Format("float4_e2m1fn", 4, DType.f32),
    "FLOAT8E4M3FN": Format("float8_e4m3fn", 8, DType.f32),
    "FLOAT8E4M3FNUZ": Format("float8_e4m3fnuz", 8, DType.f32),
    "FLOAT8E5M2": Format("float8_e5m2", 8, DType.f32),
    "FLOAT8E5M2FNUZ": Format("float8_e5m2fnuz", 8, DType.f32),
    "FLOAT8E8M0": Format("float8_e8m0fnu", 8, DType.f32),
}
#: By ONNX's number.
FORMATS = {code: _KNOWN[name] for name, code in onnx.TensorProto.DataType.items() if name in _KNOWN}
_BY_NAME = {format.name: format for format in FORMATS.values()}


@dataclass(frozen=True, eq=False)
class NarrowTensor(Tensor):
    """A tensor of such a type. Whatever is computed from it is a plain tensor."""

    format: Format


def typed(x: Tensor, type: DType | Format) -> Tensor:
    """`x`, whose elements are known to be of this type."""
    if isinstance(type, Format):
        return NarrowTensor(x.builder, x.node, type)
    return Tensor(x.builder, x.node)


def type_of(x: Tensor) -> DType | Format:
    return x.format if isinstance(x, NarrowTensor) else x.dtype


def carrier(type: DType | Format) -> DType:
    return type.carrier if isinstance(type, Format) else type


def carried(array: Array) -> Array:
    """An array in a dtype of the core."""
    format = _BY_NAME.get(array.dtype.name)
    return array.astype(format.carrier.numpy) if format else array


def constant(builder: Builder, array: Array) -> Tensor:
    x = Tensor(builder, builder.constant(carried(array)))
    return typed(x, _BY_NAME.get(array.dtype.name, x.dtype))


def convert(x: Tensor, type: DType | Format, saturate: bool = True, mode: str = "up") -> Tensor:
    """ONNX's `Cast`. `mode` says how to round to a power of two."""
    if not isinstance(type, Format):
        return x.cast(type)
    if type.carrier in INTEGERS:
        low = int(type.limits[0])
        wrapped = (x.cast(DType.i32) - low).apply("BitwiseAnd", 2**type.bits - 1) + low
        return typed(wrapped.cast(type.carrier), type)
    if type is _KNOWN["FLOAT8E8M0"]:
        rounded = _to_power(x.cast(DType.f64), type, saturate, mode)
    else:
        rounded = _to_float(x if x.dtype is DType.f64 else x.cast(DType.f32), type, saturate)
    return typed(rounded.cast(type.carrier), type)


def _power_below(x: Tensor, least: int, most: int) -> Tensor:
    """The greatest power of two up to `x`, whose exponent is kept within these bounds."""
    powers = constant(x.builder, np.exp2(np.arange(least, most + 1)).astype(x.dtype.numpy))
    nearest = (x.apply("Log") / math.log(2)).apply("Round").cast(DType.i32)
    power = powers.then(core.Gather(0), functions.clip(nearest, least, most) - least)
    return where(power > x, power * 0.5, power).apply("Max", 2.0**least)


def _to_float(x: Tensor, format: Format, saturate: bool) -> Tensor:
    info, (low, high) = format.info, format.limits
    step = _power_below(abs(x), info.minexp, info.maxexp) * 2.0**-info.nmant
    y = (x / step).apply("Round") * step
    if format.name.endswith("uz"):  # It has no negative zero.
        y = where(y.apply("Equal", 0), 0, y)
    if format.bits == 4:  # It has no NaN.
        return where(x.apply("IsNaN"), -0.0, functions.clip(y, low, high))
    if saturate:
        return functions.clip(y, low, high)
    return where(abs(y) > high, y * math.inf if format.name == "float8_e5m2" else math.nan, y)


def _to_power(x: Tensor, format: Format, saturate: bool, mode: str) -> Tensor:
    (low, high), size = format.limits, abs(x)
    y = _power_below(size, -128, 128)
    if mode != "down":
        y = where(y < size if mode == "up" else ~(size < y * 1.5), y * 2, y)
    y = functions.clip(y, low, high) if saturate else where((y < low) | (y > high), math.nan, y)
    return where(x.apply("IsNaN"), x, y)
