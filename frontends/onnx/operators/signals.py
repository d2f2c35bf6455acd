"""Converters for the Fourier transforms and the mel filters."""

from __future__ import annotations

import math

from saturant.frontends.common import tasks
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.files import dtype_of
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.ops.windows import Window
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size
from saturant.graph.tasks import numerics


def _number(call: OnnxCall, name: str) -> Size | None:
    sizes = call.sizes(name)
    require(sizes is None or len(sizes) == 1, f"its {name!r} must have one element")
    return None if sizes is None else sizes[0]


def _fourier(x: Tensor, axis: int, length: Size, inverse: bool, one_sided: bool) -> Tensor:
    require(x.dtype in FLOATS and x.shape[-1] in (1, 2), "takes floats with one or two parts")
    require(inverse or not one_sided or x.shape[-1] == 1, "a one-sided transform takes real input")
    x.builder.require_at_most(1, length)
    x.builder.require_at_most(1, x.shape[axis])
    size = ar.floordiv(length, 2) + 1 if one_sided and not inverse else length
    shape = (*x.shape[:axis], size, *x.shape[axis + 1 : -1], 1 if one_sided and inverse else 2)
    operands = [x, scalar(x.builder, length, DType.i64)]
    return tasks.result(numerics.Fourier(axis, inverse, one_sided), operands, x.dtype, shape)


def _dft(call: OnnxCall) -> Tensor:
    x, inverse, one_sided = call.x, bool(call["inverse"]), bool(call["onesided"])
    axes = [call["axis"]] if call.version < 20 else call.integers("axis") or [-2]
    axis = x.axis(axes[0])
    require(len(axes) == 1 and axis < x.rank - 1, "its 'axis' is not one of the signal's")
    if (length := _number(call, "dft_length")) is None:
        length = 2 * x.shape[axis] - 2 if inverse and one_sided else x.shape[axis]
    return _fourier(x, axis, length, inverse, one_sided)


def _stft(call: OnnxCall) -> Tensor:
    x, window = call.x, call.optional("window")
    x = layout.trailed(x, 1) if x.rank == 2 else x  # PyTorch's exporter leaves out the parts.
    require(x.rank == 3 and (window is None or window.rank == 1), "takes signals of rank 2 or 3")
    step, length = _number(call, "frame_step"), _number(call, "frame_length")
    if length is None:
        length = x.shape[1] if window is None else window.shape[0]
    if not isinstance(step, int) or not isinstance(length, int):
        raise ModelError("frames of a symbolic length or step are not supported")
    require(max(step, length) < 2**31, "its frames' length and step must be below 2^31")
    frames = layout.move_axes(x, [2], [1]).then(Window((length,), (step,), (1,)))
    frames = frames if window is None else frames * window.resize(0, length)
    one_sided = bool(call["onesided"])
    return _fourier(layout.move_axes(frames, [1], [3]), 2, length, False, one_sided)


def _mel_weights(call: OnnxCall) -> Tensor:
    """Triangles whose corners are evenly spaced in mels, and rounded down to bins."""
    sizes = [_number(call, name) or 0 for name in ("num_mel_bins", "dft_length")]
    filters, length = layout.checked_shape(call.builder, sizes)
    rate, *edges = (single(x).cast(DType.f64) for x in call.inputs[2:])
    low, high = ((edge / 700).apply("Log1p") for edge in edges)
    mels = iota(call.builder, filters + 2).cast(DType.f64) * ((high - low) / (filters + 2))
    hertz = mels.apply("Expm1") * (edges[0] + 700) + edges[0]  # The first is the edge itself.
    corners = (hertz * (length + 1) / rate).apply("Floor")
    first, peak, last = (layout.crop(corners, 0, at, 2 - at) for at in range(3))
    bins = iota(call.builder, ar.floordiv(length, 2) + 1, 1).cast(DType.f64)
    rising = where(bins < peak, (bins - first) / (peak - first), math.inf)
    falling = where(bins > peak, (last - bins) / (last - peak), 1)
    return rising.apply("Min", falling).apply("Max", 0).cast(dtype_of(call["output_datatype"]))


CONVERTERS: dict[str, Converter] = {"DFT": _dft, "MelWeightMatrix": _mel_weights, "STFT": _stft}
