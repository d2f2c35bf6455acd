"""The converter for `Resize`: along each axis in turn, a gather of neighbours and a weighted sum.

Positions and weights are tensors too, so they fold for fixed sizes and serve symbolic ones.

Given sizes, and scales such as 2 or 0.75, positions are exact. A scale such as 0.6 is no float, and
the size and the nearest neighbour then hang on how it rounds: they are found in float32, as
onnxruntime finds them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from saturant.frontends.common import fold, functions
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, axes_in, iota, scalar, where
from saturant.graph.ops import core
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size

#: A scale that is the nearest float to a fraction with at most this denominator is that fraction.
_SIMPLE = 4096
#: Up to this size, a fraction must give the sizes that its float gives, to take its place.
_TRIED = 1 << 14


@dataclass(frozen=True)
class _Stretch:
    """One axis. Its scale is `up / down`, of which the new size may be a rounding."""

    axis: int
    old: Size
    new: Size
    up: Size
    down: Size
    crop: tuple[Tensor, Tensor] | None = None
    """Where the result starts and ends, as fractions of the input."""
    rounded: float | None = None
    """The scale, if positions are to be found by dividing by it in float32."""

    def back(self, distance: Tensor) -> Tensor:
        """A distance in the result as a distance in the input."""
        if self.rounded:
            return distance / self.rounded
        return distance * self.down / self.up


def _half_pixel(i: Tensor, s: _Stretch) -> Tensor:
    return s.back(i + 0.5) - 0.5


def _symmetric(i: Tensor, s: _Stretch) -> Tensor:
    if not s.rounded:
        return _half_pixel(i, s) - (s.back(i.like(s.new)) - s.old) / 2
    offset = i.like(s.old) / 2 * (1 - i.like(s.new) / (i.like(s.old) * s.rounded))
    return (offset.cast(DType.f64) + s.back(i.cast(DType.f64) + 0.5) - 0.5).cast(i.dtype)


def _align_corners(i: Tensor, s: _Stretch) -> Tensor:
    return i * (s.old - 1) / ar.maximum(s.new - 1, 1)


def _cropped(i: Tensor, s: _Stretch) -> Tensor:
    assert s.crop
    start, end = s.crop
    inside = i * (end - start) * (s.old - 1) / ar.maximum(s.new - 1, 1)
    return where(i.like(s.new) > 1, inside, (end - start) * (s.old - 1) / 2) + start * (s.old - 1)


#: Where in the input each position of the result lies.
_COORDINATES: Mapping[str | None, Callable[[Tensor, _Stretch], Tensor]] = {
    None: lambda i, s: s.back(i),
    "align_corners": _align_corners,
    "asymmetric": lambda i, s: s.back(i),
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, s: where(i.like(s.new) > 1, _half_pixel(i, s), 0),
    "tf_crop_and_resize": _cropped,
    "tf_half_pixel_for_nn": lambda i, s: s.back(i + 0.5),
}

#: Each takes a position, and how near to a half counts as a tie.
_ROUNDINGS: Mapping[str, Callable[[Tensor, float], Tensor]] = {
    "ceil": lambda at, slack: at.apply("Ceil"),
    "floor": lambda at, slack: at.apply("Floor"),
    "round_prefer_ceil": lambda at, slack: (at + (0.5 + slack)).apply("Floor"),
    "round_prefer_floor": lambda at, slack: (at - (0.5 + slack)).apply("Ceil"),
}


def _triangle(call: OnnxCall, distance: Tensor) -> Tensor:
    return (1 - distance).apply("Max", 0)


def _cubic(call: OnnxCall, distance: Tensor) -> Tensor:
    require(call["cubic_coeff_a"] is not None, "mode='cubic' is not supported before opset 11")
    return keys_kernel(distance, call["cubic_coeff_a"])


def keys_kernel(d: Tensor, a: float) -> Tensor:
    """The weight of a neighbour at this distance, in cubic convolution."""
    near = (d * (a + 2) - (a + 3)) * d * d + 1
    far = (((d - 5) * d + 8) * d - 4) * a
    return where(d < 1, near, where(d < 2, far, 0))


#: For each mode that interpolates: how far it reaches, and a neighbour's weight by its distance.
_KERNELS = {"nearest": None, "linear": (1, _triangle), "cubic": (2, _cubic)}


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
    tried = np.arange(_TRIED)
    if np.array_equal(np.floor(tried.astype("f") * np.float32(scale)), tried * float(up) // down):
        return ar.floordiv(old * up, down)
    size = (scalar(call.builder, old, DType.i64).cast(DType.f32) * scale).cast(DType.i64)
    return call.builder.count(size.node, ar.floordiv(old * up, down))


def _stretches(call: OnnxCall) -> list[_Stretch]:
    policies = {None: None, "stretch": None, "not_larger": min, "not_smaller": max}
    policy = call.choose("keep_aspect_ratio_policy", policies)
    x, scales, sizes = call.x, call.optional("scales"), call.lengths("sizes") or []
    axes = axes_in(x.rank, call["axes"] or range(x.rank))
    require(scales is None or scales.dtype in FLOATS, "its 'scales' are not floats")
    factors = call["scales"] or []
    if scales is not None and 0 not in scales.shape:
        factors = call.known(scales, "scales").reshape(-1).tolist()
    lengths = sorted((len(sizes), len(factors)))
    require(lengths == [0, len(axes)], f"it needs either {len(axes)} sizes or as many scales")
    found = []
    for at, axis in enumerate(axes):
        old = x.shape[axis]
        if sizes:
            (new,) = layout.checked_shape(call.builder, [sizes[at]])
            found.append(_Stretch(axis, old, new, new, old))
        else:
            scale, new = factors[at], _scaled_size(call, old, factors[at])
            rounds = call["mode"] == "nearest" and Fraction(scale).denominator > _SIMPLE
            up, down = _fraction(scale).as_integer_ratio()
            found.append(_Stretch(axis, old, new, up, down, rounded=scale if rounds else None))
    found = _in_proportion(found, policy) if policy and sizes else found
    if call["coordinate_transformation_mode"] != "tf_crop_and_resize":
        return [s for s in found if s.up != s.down]
    roi = call.optional("roi")
    if roi is None or roi.shape != (2 * len(axes),):
        raise ModelError(f"its 'roi' must have {2 * len(axes)} elements")
    ends = [single(layout.pick(roi.cast(DType.f64), 0, at)) for at in range(2 * len(axes))]
    return [replace(s, crop=(ends[at], ends[len(axes) + at])) for at, s in enumerate(found)]


def _in_proportion(
    stretches: list[_Stretch], policy: Callable[[list[Fraction]], Fraction]
) -> list[_Stretch]:
    """With one scale for all the axes."""
    scales = []
    for s in stretches:
        if not isinstance(s.new, int) or not isinstance(s.old, int) or 0 in (s.old, s.new):
            raise ModelError("keeping the aspect ratio of symbolic or empty axes is not supported")
        scales.append(Fraction(s.new, s.old))
    up, down = policy(scales).as_integer_ratio()
    return [
        replace(s, new=ar.floordiv(2 * s.old * up + down, 2 * down), up=up, down=down)
        for s in stretches
    ]


def _take(x: Tensor, s: _Stretch, positions: Tensor) -> Tensor:
    indices = functions.clip(positions.cast(DType.i64), 0, s.old - 1)
    return x.then(core.Gather(s.axis), indices)


def _blur(call: OnnxCall, s: _Stretch) -> float:
    """By how much antialiasing widens the kernel."""
    if not call["antialias"] or ar.at_most(s.down, s.up):
        return 1
    if not isinstance(s.up, int) or not isinstance(s.down, int):
        raise ModelError("antialias with a symbolic scale is not supported")
    return min(s.down / max(s.up, 1), layout.ENDLESS)


def _resample(call: OnnxCall, x: Tensor, s: _Stretch) -> Tensor:
    call.builder.require_at_most(ar.minimum(s.new, 1), s.old)
    coordinates = call.choose("coordinate_transformation_mode", _COORDINATES)
    dtype = DType.f32 if s.rounded and not s.crop else DType.f64
    at = coordinates(iota(call.builder, s.new).cast(dtype), s).cast(DType.f64)
    y = _interpolate(call, x, s, at)
    if s.crop is None:
        return y
    outside = layout.trailed((at < 0) | (at > s.old - 1), x.rank - 1 - s.axis)
    return where(outside, call["extrapolation_value"], y)


def _interpolate(call: OnnxCall, x: Tensor, s: _Stretch, at: Tensor) -> Tensor:
    if (kernel := call.choose("mode", _KERNELS)) is None:
        if call.version >= 11:
            return _take(x, s, call.choose("nearest_mode", _ROUNDINGS)(at, 1e-6 * bool(s.rounded)))
        return _take(x, s, at.apply("Floor" if ar.at_most(s.down, s.up) else "Ceil"))
    require(x.dtype in FLOATS, "interpolating integers is not supported")
    (reach, weigh), blur = kernel, _blur(call, s)
    radius, at = math.ceil(reach * blur), layout.unsqueeze(at, [1])
    offsets = layout.steps(call.builder, 1 - radius, radius + 1, 1).cast(DType.f64)
    neighbours = at.apply("Floor") + offsets
    weights = weigh(call, abs(neighbours - at) / blur)
    if call["exclude_outside"]:
        weights = where((neighbours > -1) & (neighbours < s.old), weights, 0)
    weights = (weights / fold.reduce("Add", weights, (1,))).cast(x.dtype)
    terms = _take(x, s, neighbours) * layout.trailed(weights, x.rank - 1 - s.axis)
    return fold.collapse("Add", terms, (s.axis + 1,))


def _resize(call: OnnxCall) -> Tensor:
    # Each of these concerns only some modes.
    call.allow("antialias", "cubic_coeff_a", "exclude_outside", "nearest_mode")
    call.allow("extrapolation_value")
    call.choose("coordinate_transformation_mode", _COORDINATES)
    call.choose("mode", _KERNELS)
    x = call.x
    for stretch in _stretches(call):
        x = _resample(call, x, stretch)
    return x


CONVERTERS: dict[str, Converter] = {"Resize": _resize, "Upsample": _resize}
