"""Where in an axis the elements of a resized one lie.

Positions are tensors too, so they fold for fixed sizes and serve symbolic ones.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor, iota, scalar, where
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size

#: Up to this size, a fraction must give the sizes that its float gives, to take its place.
_TRIED = 1 << 14


@dataclass(frozen=True)
class Sampling:
    """The finer points of a `Resize`. The defaults are ONNX's."""

    rounding: str = "round_prefer_floor"
    """Which element is the nearest: one of `ROUNDINGS`."""
    scales: tuple[tuple[int, int] | None, ...] = ()
    """For each axis, a fraction of which the new size is a rounding. By default, new over old."""
    coefficient: float = -0.75
    """That of the cubic kernel."""
    antialias: bool = False
    excludes_outside: bool = False
    arithmetic: str = "exact"
    """How positions are found. A scale such as 0.6 is no float, and the nearest element then hangs
    on how they round: "onnxruntime" and "pytorch" round at each step as those do on a CPU."""
    planes: Size = 0
    """0 where PyTorch takes its kernel for whole pixels. That for planes rounds otherwise."""


@dataclass(frozen=True)
class Stretch:
    """One axis."""

    axis: int
    old: Size
    new: Size
    scale: tuple[Size, Size] | None
    sampling: Sampling

    @property
    def ratio(self) -> tuple[Size, Size]:
        """The scale as a fraction."""
        if self.scale:
            return self.scale
        times = ar.exact_quotient(self.new, self.old)
        return (times, 1) if isinstance(times, int) and times > 0 else (self.new, self.old)

    @property
    def is_rounded(self) -> bool:
        return self.sampling.arithmetic == "onnxruntime"

    def rounded(self, like: Tensor) -> Tensor:
        """The scale as the nearest f32, in a tensor's dtype."""
        up, down = self.scale or (self.new, self.old)
        if self.scale and isinstance(up, int) and isinstance(down, int):
            return scalar(like.builder, up / down, DType.f32).cast(like.dtype)
        return (scalar(like.builder, up, DType.f32) / down).cast(like.dtype)

    def back(self, distance: Tensor) -> Tensor:
        """A distance in the result as a distance in the input."""
        up, down = self.ratio
        return distance / self.rounded(distance) if self.is_rounded else distance * down / up


def scales_as_float(up: int, down: int) -> bool:
    """Whether sizes times a fraction round down as they do times the nearest f32."""
    tried = np.arange(_TRIED)
    in_floats = np.floor(tried.astype("f") * np.float32(up / down))
    return np.array_equal(in_floats, tried * float(up) // down)


def _half_pixel(i: Tensor, s: Stretch) -> Tensor:
    return s.back(i + 0.5) - 0.5


def _symmetric(i: Tensor, s: Stretch) -> Tensor:
    if not s.is_rounded:
        return _half_pixel(i, s) - (s.back(i.like(s.new)) - s.old) / 2
    offset = i.like(s.old) / 2 * (1 - i.like(s.new) / (i.like(s.old) * s.rounded(i)))
    return (offset.cast(DType.f64) + _half_pixel(i.cast(DType.f64), s)).cast(i.dtype)


#: Where in the input each position of the result lies, by ONNX's names.
COORDINATES: Mapping[str, Callable[[Tensor, Stretch], Tensor]] = {
    "align_corners": lambda i, s: i * (s.old - 1) / ar.maximum(s.new - 1, 1),
    "asymmetric": lambda i, s: s.back(i),
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda i, s: where(i.like(s.new) > 1, _half_pixel(i, s), 0),
    "tf_half_pixel_for_nn": lambda i, s: s.back(i + 0.5),
}

#: The element that is nearest to a position. In f32, what is within 1e-6 of a half is a tie.
ROUNDINGS: Mapping[str, Callable[[Tensor, Stretch], Tensor]] = {
    "ceil": lambda at, s: at.apply("Ceil"),
    "floor": lambda at, s: at.apply("Floor"),
    "floor_or_ceil": lambda at, s: at.apply("Floor" if ar.at_most(*s.ratio[::-1]) else "Ceil"),
    "round_prefer_ceil": lambda at, s: (at + (0.5 + 1e-6 * s.is_rounded)).apply("Floor"),
    "round_prefer_floor": lambda at, s: (at - (0.5 + 1e-6 * s.is_rounded)).apply("Ceil"),
}


def positions(x: Tensor, s: Stretch, mode: str, coordinates: str) -> Tensor:
    """Where in x each element of the result lies."""
    if s.sampling.arithmetic == "pytorch":
        return _InPytorch(x, s, coordinates).positions(mode)
    i = iota(x.builder, s.new).cast(DType.f32 if s.is_rounded else DType.f64)
    return COORDINATES[coordinates](i, s).cast(DType.f64)


@dataclass(frozen=True)
class _InPytorch:
    """PyTorch's kernels multiply by the inverse of the scale, in the tensor's own precision."""

    x: Tensor
    s: Stretch
    coordinates: str

    def positions(self, mode: str) -> Tensor:
        """Those of the mode "nearest" are whole already."""
        at, dtype = iota(self.x.builder, self.s.new), self._dtype
        if mode == "cubic":
            return self._centres(at)
        if mode == "linear":
            return self._unless(1, at.cast(dtype), self._centres(at).apply("Max", 0))
        is_centred = self.coordinates != "asymmetric"
        pixel = ((at.cast(DType.f32) + 0.5 * is_centred) * self._step(DType.f32)).cast(DType.i64)
        if is_centred:
            plane = self._centres(at).apply("Max", 0).cast(DType.f64) + 0.5
        else:
            plane = at.cast(dtype) * self._step(dtype)
            pixel = self._unless(1, at, self._unless(2, at / 2, pixel))
        return _choose(self.s.sampling.planes, pixel, plane.cast(DType.f32).cast(DType.i64))

    @property
    def _dtype(self) -> DType:
        return DType.f64 if self.x.dtype is DType.f64 else DType.f32

    def _step(self, dtype: DType) -> Tensor:
        builder, s = self.x.builder, self.s
        if self.coordinates == "align_corners":
            return scalar(builder, s.old - 1, dtype) / ar.maximum(s.new - 1, 1)
        up, down = s.scale or (s.new, s.old)
        if s.scale and isinstance(up, int) and isinstance(down, int):
            return scalar(builder, down / up, dtype)
        return scalar(builder, down, dtype) / up

    def _centres(self, at: Tensor) -> Tensor:
        """The kernels round the product and the sum once."""
        at, step = at.cast(self._dtype), self._step(self._dtype)
        if self.coordinates == "align_corners":
            return at * step
        return ((at + 0.5).cast(DType.f64) * step.cast(DType.f64) - 0.5).cast(self._dtype)

    def _unless(self, times: int, a: Tensor, b: Tensor) -> Tensor:
        """`b`, but `a` if the axis grows just so many times."""
        surplus = self.s.new - self.s.old * times
        return _choose(ar.maximum(surplus, -surplus), a, b)


def _choose(gap: Size, a: Tensor, b: Tensor) -> Tensor:
    """`a` if a size is 0, and otherwise `b`."""
    if gap == 0 or ar.at_most(1, gap):
        return a if gap == 0 else b
    return where(scalar(a.builder, gap, DType.i64).apply("Equal", 0), a, b)
