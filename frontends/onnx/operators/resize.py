"""The converter for `Resize`.

Given sizes, and scales such as 2 or 0.75, positions are exact. A scale such as 0.6 is no float, and
the size and the nearest neighbour then hang on how it rounds: they are found in float32, as
onnxruntime finds them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.graph.definitions.resize import MODES, Resize, interpolate
from saturant.graph.definitions.sampling import (
    COORDINATES,
    ROUNDINGS,
    Sampling,
    Stretch,
    scales_as_float,
)
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, axes_in, iota, scalar, where
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size

#: A scale that is the nearest float to a fraction with at most this denominator is that fraction.
_SIMPLE = 4096

_POLICIES = {None: None, "stretch": None, "not_larger": min, "not_smaller": max}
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
        return Sampling(coefficient=a, antialias=blurs, excludes_outside=clips)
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


def _in_proportion(
    stretches: list[Stretch], policy: Callable[[list[Fraction]], Fraction]
) -> list[Stretch]:
    """With one scale for all the axes."""
    scales = []
    for s in stretches:
        if not isinstance(s.new, int) or not isinstance(s.old, int) or 0 in (s.old, s.new):
            raise ModelError("keeping the aspect ratio of symbolic or empty axes is not supported")
        scales.append(Fraction(s.new, s.old))
    up, down = policy(scales).as_integer_ratio()
    return [
        replace(s, new=ar.floordiv(2 * s.old * up + down, 2 * down), scale=(up, down))
        for s in stretches
    ]


def _crop(call: OnnxCall, mode: str, stretches: list[Stretch]) -> Tensor:
    """The region is a tensor, so this is no `Resize` of the graph's."""
    x, roi, count = call.x, call.optional("roi"), len(stretches)
    if roi is None or roi.shape != (2 * count,):
        raise ModelError(f"its 'roi' must have {2 * count} elements")
    ends = [single(layout.pick(roi.cast(DType.f64), 0, at)) for at in range(2 * count)]
    for s, start, end in zip(stretches, ends, ends[count:], strict=False):
        i, last = iota(call.builder, s.new).cast(DType.f64), s.old - 1
        inside = i * (end - start) * last / ar.maximum(s.new - 1, 1)
        at = where(i.like(s.new) > 1, inside, (end - start) * last / 2) + start * last
        outside = layout.trailed((at < 0) | (at > last), x.rank - 1 - s.axis)
        x = where(outside, call["extrapolation_value"], interpolate(x, s, mode, at))
    return x


def _resize(call: OnnxCall) -> Tensor:
    call.allow("extrapolation_value")
    coordinates = call.choose("coordinate_transformation_mode", _COORDINATES)
    stretches = _stretches(call, mode := call.choose("mode", {name: name for name in MODES}))
    if coordinates == _CROP:
        return _crop(call, mode, stretches)
    changed = sorted((s for s in stretches if s.ratio[0] != s.ratio[1]), key=lambda s: s.axis)
    if not changed:
        return call.x
    axes, sizes, scales = zip(*((s.axis, s.new, s.scale) for s in changed), strict=True)
    sampling = replace(changed[0].sampling, scales=scales if any(scales) else ())
    return call.x.then(Resize(mode, coordinates, axes, sizes, sampling))


CONVERTERS: dict[str, Converter] = {"Resize": _resize, "Upsample": _resize}
