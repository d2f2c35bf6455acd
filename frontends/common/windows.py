"""Translations that slide a window over the axes after a batch axis and a channel axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from saturant.frontends.common import fold
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.ops.elementwise import neutral
from saturant.graph.ops.windows import Conv, Window
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size


@dataclass(frozen=True)
class Sweep:
    """How a window moves along one axis."""

    size: int
    stride: int
    dilation: int
    before: Size = 0
    after: Size = 0
    """The padding on each side."""

    def __post_init__(self) -> None:
        positive = min(self.size, self.stride, self.dilation) >= 1
        require(positive, "window sizes, strides and dilations must be at least 1")

    @property
    def span(self) -> int:
        """How many elements a window reaches across."""
        return (self.size - 1) * self.dilation + 1

    def reach(self, count: Size) -> Size:
        """How many elements some windows reach across."""
        return (count - 1) * self.stride + self.span

    def count(self, extent: Size) -> Size:
        """How many windows fit an axis with its padding. It is negative for one far too short."""
        return ar.floordiv(extent + self.before + self.after - self.span, self.stride) + 1

    def padded_by(self, total: Size, *, more_after: bool) -> Sweep:
        """With padding shared between the sides."""
        before = ar.floordiv(total, 2) if more_after else ar.ceildiv(total, 2)
        return replace(self, before=before, after=total - before)

    def rounded_up(self, extent: Size) -> Sweep:
        """With padding to fill a last partial window, unless that would start beyond the data."""
        end = self.before + extent
        count = ar.ceildiv(end + self.after - self.span, self.stride) + 1
        count = ar.minimum(count, ar.ceildiv(end, self.stride))
        return replace(self, after=ar.maximum(self.reach(count) - end, 0))


Sweeps: TypeAlias = Sequence[Sweep]


def pad(x: Tensor, sweeps: Sweeps, value: float) -> Tensor:
    """With the sweeps' padding, the innermost axis first."""
    for axis, sweep in reversed(list(enumerate(sweeps, 2))):
        x = layout.pad_constant(x, axis, (sweep.before, sweep.after), (value, value))
    return x


def _steps(sweeps: Sweeps) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(s.stride for s in sweeps), tuple(s.dilation for s in sweeps)


def unfold(x: Tensor, sweeps: Sweeps, value: float) -> Tensor:
    """[batch, channels, windows..., sizes...], with this value in the padding."""
    return pad(x, sweeps, value).then(Window(tuple(s.size for s in sweeps), *_steps(sweeps)))


def convolve(x: Tensor, weights: Tensor, sweeps: Sweeps, groups: int) -> Tensor:
    """Correlates `x` with [filters, channels / groups, sizes...]."""
    x = x.resize(1, weights.shape[1] * groups)
    return pad(x, sweeps, 0).then(Conv(*_steps(sweeps), groups), weights)


def _spread(x: Tensor, axis: int, sweep: Sweep) -> Tensor:
    """With zeros between and around the elements of an axis, and less the sweep's padding."""
    x.builder.require_at_most(1, x.shape[axis])
    length = sweep.reach(x.shape[axis]) - sweep.before - sweep.after + sweep.span - 1
    if sweep.stride > 1:
        gaps = (0, sweep.stride - 1)
        spaced = layout.pad_constant(layout.unsqueeze(x, [axis + 1]), axis + 1, gaps, (0, 0))
        x = layout.merge(spaced, axis, axis + 2)
    before = sweep.span - 1 - sweep.before
    return layout.pad_or_crop(x, axis, (before, length - before - x.shape[axis]), 0)


def convolve_transposed(x: Tensor, weights: Tensor, sweeps: Sweeps, groups: int) -> Tensor:
    """The adjoint of `convolve`. The sweeps' padding is cut from the result."""
    channels, filters, *sizes = weights.shape
    require(ar.mod(channels, groups) == 0, f"{groups} groups do not divide {channels} channels")
    grouped = weights.reshape((groups, ar.floordiv(channels, groups), filters, *sizes))
    swapped = layout.merge(layout.move_axes(grouped, [1], [2]), 0, 2)
    for axis, sweep in enumerate(sweeps, 2):
        x = _spread(x, axis, sweep)
    plain = [Sweep(sweep.size, 1, sweep.dilation) for sweep in sweeps]
    return convolve(x, layout.flip(swapped, range(2, x.rank)), plain, groups)


def pool(function: str, x: Tensor, sweeps: Sweeps) -> Tensor:
    """Each window folded by a reducer, on which padding has no effect."""
    windows = unfold(x, sweeps, neutral(function, x.dtype).value)
    return fold.collapse(function, windows, tuple(range(x.rank, windows.rank)))


def coverage(x: Tensor, sweeps: Sweeps, counted: Sweeps) -> Tensor:
    """How many elements of each window lie in `x` or in the padding of `counted`."""
    rest = [
        replace(s, before=s.before - c.before, after=s.after - ar.minimum(s.after, c.after))
        for s, c in zip(sweeps, counted, strict=True)
    ]
    if all(s.before == s.after == 0 for s in rest):
        return x.like(math.prod(s.size for s in sweeps))
    extents = (
        n + s.before + s.after - r.before - r.after
        for n, s, r in zip(x.shape[2:], sweeps, rest, strict=True)
    )
    return pool("Add", x.like(1).broadcast((1, 1, *extents)), rest)
