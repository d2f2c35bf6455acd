"""Converters for the Fourier transforms and the mel filters."""

from __future__ import annotations

import math

from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.files import dtype_of
from saturant.graph.definitions.fourier import transform
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops.base import require
from saturant.graph.ops.core import Gather
from saturant.graph.ops.windows import Window
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size


def _number(call: OnnxCall, name: str) -> Size | None:
    sizes = call.lengths(name)
    require(sizes is None or len(sizes) == 1, f"its {name!r} must have one element")
    return None if sizes is None else sizes[0]


def _spectrum(call: OnnxCall) -> str:
    return "half" if call["onesided"] else "whole"


def _dft(call: OnnxCall) -> Tensor:
    x, is_inverse = call.x, bool(call["inverse"])
    axes = [call["axis"]] if call.version < 20 else call.integers("axis") or [-2]
    axis = x.axis(axes[0])
    require(len(axes) == 1 and axis < x.rank - 1, "its 'axis' is not one of the signal's")
    if (length := _number(call, "dft_length")) is None:
        length = 2 * x.shape[axis] - 2 if is_inverse and call["onesided"] else x.shape[axis]
    direction = "inverse" if is_inverse else "forward"
    y = transform(layout.move_axes(x, [axis], [-2]), direction, _spectrum(call), length)
    return layout.move_axes(y, [-2], [axis])


def _stft(call: OnnxCall) -> Tensor:
    x, window, builder = call.x, call.optional("window"), call.builder
    x = layout.trailed(x, 1) if x.rank == 2 else x  # PyTorch's exporter leaves out the parts.
    require(x.rank == 3 and (window is None or window.rank == 1), "takes signals of rank 2 or 3")
    step, length = _number(call, "frame_step") or 0, _number(call, "frame_length")
    if length is None:
        length = x.shape[1] if window is None else window.shape[0]
    if isinstance(step, int) and isinstance(length, int):
        require(max(step, length) < 2**31, "its frames' length and step must be below 2^31")
        windows = layout.move_axes(x, [2], [1]).then(Window((length,), (step,), (1,)))
        frames = layout.move_axes(windows, [1], [3])
    else:
        builder.require_at_most(1, step)
        builder.require_at_most(length, x.shape[1])
        starts = iota(builder, ar.floordiv(x.shape[1] - length, step) + 1, 1) * step
        frames = x.then(Gather(1), starts + iota(builder, length))
    if window is not None:
        frames = frames * layout.trailed(window.resize(0, length), 1)
    return transform(frames, "forward", _spectrum(call), length)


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
