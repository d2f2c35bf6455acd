"""The converter for `DequantizePacked`, whose formats are the encodings that rule files declare."""

from __future__ import annotations

import math
from functools import reduce

from saturant.frontends.onnx.call import Converter, OnnxCall
from saturant.frontends.onnx.files import dtype_of
from saturant.frontends.onnx.operators.elementwise import bit_cast
from saturant.graph.dtypes import ANY_FLOATS, DType
from saturant.graph.errors import ModelError
from saturant.graph.formats import StoredField, WeightFormat
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require

_PREFIX = "gguf:"


def _format(call: OnnxCall) -> WeightFormat:
    formats, given = call.scope.context.formats, call["format"]
    require(given.startswith(_PREFIX), f"the format {given!r} is not supported")
    if (name := given.removeprefix(_PREFIX)) not in formats:
        raise ModelError(
            f"the format {given!r} is not supported; the encodings are {', '.join(formats)}, "
            f"and a rule file can declare {name}"
        )
    return formats[name]


def _field(data: Tensor, field: StoredField) -> Tensor:
    """From each block's bytes of it, which are little-endian."""
    width = field.dtype.bytes
    octets = data.reshape((data.shape[0], field.length, width)).cast(DType[f"u{8 * width}"])
    parts = (x.apply("ShiftLeft", 8 * at) for at, x in enumerate(layout.unstack(octets, 2, width)))
    return bit_cast(reduce(lambda a, b: a.apply("BitwiseOr", b), parts), field.dtype)


def _dequantize(call: OnnxCall) -> Tensor:
    x, format, dtype = call.x, _format(call), dtype_of(call["output_dtype"])
    require((x.dtype, x.rank) == (DType.u8, 1), "takes a vector of bytes")
    require(dtype in ANY_FLOATS, "its 'output_dtype' is no float")
    shape = call["shape"]
    layout.checked_shape(call.builder, shape)
    is_whole = bool(shape) and shape[-1] % format.block == 0
    require(is_whole, f"the rows of its 'shape' are not whole blocks of {format.block}")
    blocks, size = math.prod(shape) // format.block, format.layout.itemsize
    x = x.resize(0, blocks * size)
    if not blocks:
        return x.cast(dtype).reshape(shape)
    if (data := call.host.value(x)) is not None and data.dtype != object:
        return format.weights(call.builder, data, shape).cast(dtype)
    widths = [field.length * field.dtype.bytes for field in format.fields]
    parts = layout.split(x.reshape((blocks, size)), 1, widths)
    return format.decoded(list(map(_field, parts, format.fields))).reshape(shape).cast(dtype)


CONVERTERS: dict[str, Converter] = {"DequantizePacked": _dequantize}
