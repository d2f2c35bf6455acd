"""The converter for `Resize`.

Given sizes, and scales such as 2 or 0.75, positions are exact. A scale such as 0.6 is no float, and
the size and the nearest neighbour then hang on how it rounds: they are found in float32, as
onnxruntime finds them.
"""

from __future__ import annotations

import math
from dataclasses import replace
from fractions import Fraction
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from saturant.frontends.common import functions
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.graph.definitions.resize import MODES, Resize, interpolate
from saturant.graph.definitions.sampling import (
    COORDINATES,
    ROUNDINGS,
    Sampling,
    Stretch,
    positions,
    scales_as_float,
)
from saturant.graph.dtypes import FLOATS, INTEGERS, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, axes_in, iota, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.ops.core import Gather
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, symbols_of

#: Where the result lies along some axes, which ascend.
Places: TypeAlias = dict[Stretch, Tensor]

#: A scale that is the nearest float to a fraction with at most this denominator is that fraction.
_SIMPLE = 4096

_POLICIES = {None: 0, "stretch": 0, "not_larger": 1, "not_smaller": -1}
_CROP = "tf_crop_and_resize"
_COORDINATES = {None: "asymmetric"} | {name: name for name in (*COORDINATES, _CROP)}
#: Before opset 11, an axis that shrinks rounds up.
_ROUNDINGS = {None: "floor_or_ceil"} | {name: name for name in ROUNDINGS}


def _fraction(scale: float) -> Fraction:
    require(0 < scale < layout.ENDLESS, f"the scale {scale} is out of range")
    simple = Fraction(scale).limit_denominator(_SIMPLE)
    return simple if np.float32(simple) == scale else Fraction(scale)


def _scaled_size(call: OnnxCall, old: Size, scale: float) -> Size:
    up, down = _fraction(scale).as_integer_ratio()
    if (exact := Fraction(scale)).denominator <= _SIMPLE:
        return ar.floordiv(old * exact.numerator, exact.denominator)
    if isinstance(old, int):
        return int(np.float32(old) * np.float32(scale))
    if scales_as_float(up, down):
        return ar.floordiv(old * up, down)
    size = (scalar(call.builder, old, DType.i64).cast(DType.f32) * scale).cast(DType.i64)
    return call.builder.count(size.node, ar.floordiv(old * up, down))


def _sampling(call: OnnxCall, mode: str, factors: list[float]) -> Sampling:
    a = call["cubic_coeff_a"]
    require(mode != "cubic" or a is not None, "mode='cubic' is not supported before opset 11")
    call.allow("antialias", "exclude_outside", "nearest_mode")  # Each concerns only some modes.
    if mode != "nearest":
        blurs, clips = bool(call["antialias"]), bool(call["exclude_outside"])
        a = Sampling.coefficient if a is None else a
        sampling = Sampling(coefficient=a, antialias=blurs, excludes_outside=clips)
        return replace(sampling, arithmetic="onnxruntime") if call.x.dtype in INTEGERS else sampling
    rounds = any(Fraction(scale).denominator > _SIMPLE for scale in factors)
    arithmetic = "onnxruntime" if rounds else "exact"
    return Sampling(call.choose("nearest_mode", _ROUNDINGS), arithmetic=arithmetic)


def _stretches(call: OnnxCall, mode: str) -> list[Stretch]:
    policy = call.choose("keep_aspect_ratio_policy", _POLICIES)
    x, scales, sizes = call.x, call.optional("scales"), call.lengths("sizes") or []
    axes = axes_in(x.rank, call["axes"] or range(x.rank))
    require(scales is None or scales.dtype in FLOATS, "its 'scales' are not floats")
    factors = call["scales"] or []
    if scales is not None and 0 not in scales.shape:
        factors = call.known(scales, "scales").reshape(-1).tolist()
    lengths = sorted((len(sizes), len(factors)))
    require(lengths == [0, len(axes)], f"it needs either {len(axes)} sizes or as many scales")
    ratios = [_fraction(x).as_integer_ratio() if factors else None for x in factors or axes]
    olds, sampling = [x.shape[axis] for axis in axes], _sampling(call, mode, factors)
    news = layout.checked_shape(call.builder, sizes) or map(
        partial(_scaled_size, call), olds, factors
    )
    found = [Stretch(*row, sampling) for row in zip(axes, olds, news, ratios, strict=True)]
    return _in_proportion(found, policy) if policy and sizes else found


def _in_proportion(stretches: list[Stretch], sign: int) -> list[Stretch]:
    """With one scale for all the axes: the least for a sign of 1, and the greatest for -1."""
    is_empty = any(0 in (s.old, s.new) for s in stretches)
    require(not is_empty, "keeping the aspect ratio of empty axes is not supported")
    up, down = stretches[0].new, stretches[0].old
    for s in stretches[1:]:
        wins = layout.is_negative((s.new * down - up * s.old) * sign)
        up, down = up + wins * (s.new - up), down + wins * (s.old - down)
    if isinstance(up, int) and isinstance(down, int):
        up, down = Fraction(up, down).as_integer_ratio()
    return [
        replace(s, new=ar.floordiv(2 * s.old * up + down, 2 * down), scale=(up, down))
        for s in stretches
    ]


def saturated(x: Tensor, dtype: DType) -> Tensor:
    """Floats as the integers toward 0 from them, or as the nearest that the dtype has."""
    limits = np.iinfo(dtype.numpy)
    most = float(limits.max) if dtype.bytes < 8 else math.nextafter(limits.max, 0)
    return functions.clip(x, float(limits.min), most).cast(dtype)


def _sampled(x: Tensor, mode: str, places: Places) -> Tensor:
    """x at some positions along each of some axes."""
    if x.dtype not in INTEGERS or mode == "nearest":
        return reduce(lambda y, s: interpolate(y, s, mode, places[s]), reversed(places), x)
    is_blurred = any(s.sampling.antialias for s in places)
    if mode == "linear" and not is_blurred:
        return saturated(_between_corners(x, places), x.dtype)
    y = x
    for s in reversed(places):
        y = interpolate(y.cast(DType.f64), s, mode, places[s])
        if is_blurred or s == next(iter(places)):
            y = saturated(y + y.apply("Sign") * 0.5, x.dtype)
    return y


def _between_corners(x: Tensor, places: Places) -> Tensor:
    """Linear interpolation in onnxruntime's arithmetic, since its result is rounded toward 0.

    That is float32, but for bytes whose channels come last: their positions have 10 binary places.
    """
    is_fixed = x.dtype.bytes == 1 and x.rank == 4 and [s.axis for s in places] == [1, 2]
    dtype = DType.f64 if is_fixed or x.dtype.bytes > 4 else DType.f32
    corners = [(x, scalar(x.builder, 1, dtype))]
    for s in reversed(places):
        x.builder.require_at_most(ar.minimum(s.new, 1), s.old)
        at = functions.clip(places[s].cast(dtype), 0, s.old - 1)
        at = (at * 1024).apply("Floor") / 1024 if is_fixed else at
        low = at.apply("Floor")
        high = (low + 1).apply("Min", s.old - 1)
        sides = [(a, where(low < high, abs(at - b), 0.5)) for a, b in ((low, high), (high, low))]
        corners = [
            (
                y.then(Gather(s.axis), index.cast(DType.i64)),
                weight * layout.trailed(share, x.rank - 1 - s.axis),
            )
            for index, share in sides
            for y, weight in corners
        ]
    first, *rest = (weight * y.cast(dtype) for y, weight in corners)
    return sum(rest, first)


def _crop(call: OnnxCall, mode: str, stretches: list[Stretch]) -> Tensor:
    """The region is a tensor, so this is no `Resize` of the graph's."""
    x, roi, count = call.x, call.optional("roi"), len(stretches)
    if roi is None or roi.shape != (2 * count,):
        raise ModelError(f"its 'roi' must have {2 * count} elements")
    ends = [single(layout.pick(roi.cast(DType.f64), 0, at)) for at in range(2 * count)]
    places, outside = {}, scalar(call.builder, 0, DType.bool)
    rows = zip(stretches, ends, ends[count:], strict=False)
    for s, start, end in sorted(rows, key=lambda row: row[0].axis):
        i, last = iota(call.builder, s.new).cast(DType.f64), s.old - 1
        inside = i * (end - start) * last / ar.maximum(s.new - 1, 1)
        at = places[s] = where(i.like(s.new) > 1, inside, (end - start) * last / 2) + start * last
        outside |= layout.trailed((at < 0) | (at > last), x.rank - 1 - s.axis)
    filler = scalar(call.builder, call["extrapolation_value"], DType.f64)
    filler = saturated(filler, x.dtype) if x.dtype in INTEGERS else filler.cast(x.dtype)
    return where(outside, filler, _sampled(x, mode, places))


def _resize(call: OnnxCall) -> Tensor:
    call.allow("extrapolation_value")
    x, coordinates = call.x, call.choose("coordinate_transformation_mode", _COORDINATES)
    stretches = _stretches(call, mode := call.choose("mode", {name: name for name in MODES}))
    if coordinates == _CROP:
        return _crop(call, mode, stretches)
    changed = sorted((s for s in stretches if s.ratio[0] != s.ratio[1]), key=lambda s: s.axis)
    if not changed:
        return x
    axes, sizes, scales = zip(*((s.axis, s.new, s.scale) for s in changed), strict=True)
    is_symbolic = bool(symbols_of(*(n for scale in scales for n in scale or ())))
    if is_symbolic or (x.dtype in INTEGERS and mode != "nearest"):
        return _sampled(x, mode, {s: positions(x, s, mode, coordinates) for s in changed})
    sampling = replace(changed[0].sampling, scales=scales if any(scales) else ())
    return x.then(Resize(mode, coordinates, axes, sizes, sampling))


CONVERTERS: dict[str, Converter] = {"Resize": _resize, "Upsample": _resize}
