"""Resizing: along each axis in turn, a gather of neighbours and a weighted sum."""

from __future__ import annotations

import math
from typing import ClassVar

from saturant.graph.definitions.base import Defined
from saturant.graph.definitions.sampling import COORDINATES, ROUNDINGS, Sampling, Stretch, positions
from saturant.graph.dtypes import ALL, FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Operand, Tensor, where
from saturant.graph.ops.base import require, require_axes
from saturant.graph.ops.core import Gather, Reduce
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, symbols_of

#: For each mode, how many neighbours it weighs on each side.
MODES = {"nearest": 0, "linear": 1, "cubic": 2}


@dataclass(frozen=True)
class Resize(Defined):
    """x with these sizes along some axes, by the mode "nearest", "linear" or "cubic".

    The coordinates say where the new elements lie, by ONNX's names: "half_pixel", "asymmetric",
    "align_corners" and so on. `(sampling "floor")` is one value for the finer points.
    """

    mode: str
    coordinates: str
    axes: tuple[int, ...]
    sizes: Shape
    sampling: Sampling
    dtypes = ALL
    choices: ClassVar = {"mode": MODES, "coordinates": COORDINATES}

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "gather" if self.mode == "nearest" else "map"

    def symbols(self) -> set[str]:
        return symbols_of(*self.sizes, self.sampling.planes)

    def stretches(self, shape: Shape) -> list[Stretch]:
        scales = self.sampling.scales or (None,) * len(self.axes)
        require(len(self.axes) == len(self.sizes) == len(scales), "takes a size for each axis")
        rows = zip(self.axes, self.sizes, scales, strict=True)
        return [Stretch(axis, shape[axis], new, scale, self.sampling) for axis, new, scale in rows]

    def repeats(self, s: Stretch) -> int | None:
        """How often each element is repeated, if that is all that happens to an axis."""
        (up, down), rounding = s.ratio, self.sampling.rounding
        if self.mode != "nearest" or not isinstance(up, int) or (down, s.old * up) != (1, s.new):
            return None
        if self.coordinates == "asymmetric":
            is_aligned = rounding.startswith("floor")
        else:
            is_aligned = self.coordinates == "half_pixel" and rounding.startswith("round")
        is_exact = self.sampling.arithmetic == "exact" or up.bit_count() == 1
        return up if is_aligned and is_exact else None

    def define(self, x: Tensor) -> Tensor:
        require_axes(x.builder.type(x.node), self.axes)
        layout.checked_shape(x.builder, self.sizes)
        for s in reversed(self.stretches(x.shape)):
            if times := self.repeats(s):
                x = layout.repeat(x, s.axis, times, whole=False)
            else:
                x = interpolate(x, s, self.mode, positions(x, s, self.mode, self.coordinates))
        return x


def interpolate(x: Tensor, s: Stretch, mode: str, at: Tensor) -> Tensor:
    """The values of x at some positions along an axis."""
    x.builder.require_at_most(ar.minimum(s.new, 1), s.old)
    if mode == "nearest":
        return _take(x, s, ROUNDINGS[s.sampling.rounding](at, s) if at.dtype in FLOATS else at)
    require(x.dtype in FLOATS, "interpolating integers is not supported")
    (up, down), radius, trailing = s.ratio, MODES[mode], x.rank - 1 - s.axis
    blurs = s.sampling.antialias and not ar.at_most(down, up)
    if not (blurs or s.sampling.excludes_outside):
        near = (at.apply("Floor") + offset for offset in range(1 - radius, radius + 1))
        first, *rest = (
            _take(x, s, i) * layout.trailed(_weights(mode, abs(at - i), s).cast(x.dtype), trailing)
            for i in near
        )
        return sum(rest, first)
    # A wider or a clipped kernel no longer adds up to 1.
    blur, reach = _blur(at, s, radius) if blurs else (1, radius)
    at, offsets = layout.trailed(at, 1), layout.steps(x.builder, 1 - reach, reach + 1, 1)
    neighbours = at.apply("Floor") + offsets.cast(at.dtype)
    weights = _weights(mode, abs(neighbours - at) / blur, s)
    if s.sampling.excludes_outside:
        weights = where((neighbours > -1) & (neighbours < s.old), weights, 0)
    weights = (weights / weights.then(Reduce("Add", (1,)))).cast(x.dtype)
    terms = _take(x, s, neighbours) * layout.trailed(weights, trailing)
    return layout.squeeze(terms.then(Reduce("Add", (s.axis + 1,))), [s.axis + 1])


def _take(x: Tensor, s: Stretch, at: Tensor) -> Tensor:
    return x.then(Gather(s.axis), layout.PAD_MODES["edge"](at.cast(DType.i64), s.old))


def _blur(at: Tensor, s: Stretch, radius: int) -> tuple[Operand, Size]:
    """By how much antialiasing widens the kernel, and how far that then reaches."""
    up, down = ar.maximum(s.ratio[0], 1), s.ratio[1]
    if isinstance(up, int) and isinstance(down, int):
        blur = min(down / up, layout.ENDLESS)
        return blur, math.ceil(radius * blur)
    return (at.like(down) / up).apply("Max", 1), ar.maximum(ar.ceildiv(radius * down, up), radius)


def _weights(mode: str, distance: Tensor, s: Stretch) -> Tensor:
    if mode == "linear":
        return (1 - distance).apply("Max", 0)
    return keys_kernel(distance, s.sampling.coefficient)


def keys_kernel(d: Tensor, a: float) -> Tensor:
    """The weight of a neighbour at this distance, in cubic convolution."""
    near = (d * (a + 2) - (a + 3)) * d * d + 1
    far = (((d - 5) * d + 8) * d - 4) * a
    return where(d < 1, near, where(d < 2, far, 0))
