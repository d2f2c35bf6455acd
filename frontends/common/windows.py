"""Translations that slide a window over the axes after a batch axis and a channel axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

from saturant.frontends.common import fold
from saturant.graph.definitions.moves import pad
from saturant.graph.definitions.transposed import ConvTranspose
from saturant.graph.definitions.windows import AveragePool
from saturant.graph.dtypes import FLOATS
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops.base import Op, require
from saturant.graph.ops.windows import Conv, Window
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, product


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
        after = ar.maximum(self.reach(count) - end, 0)
        if not isinstance(after, int):  # The most that any extent needs gives as many windows.
            after = ar.minimum(self.after + self.stride - 1, self.span - 1)
        return replace(self, after=after)


Sweeps: TypeAlias = Sequence[Sweep]


def _steps(sweeps: Sweeps) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(s.stride for s in sweeps), tuple(s.dilation for s in sweeps)


def _widths(sweeps: Sweeps) -> tuple[Shape, Shape]:
    return tuple(s.before for s in sweeps), tuple(s.after for s in sweeps)


def unfold(x: Tensor, sweeps: Sweeps, value: float) -> Tensor:
    """[batch, channels, windows..., sizes...], with this value in the padding."""
    window = Window(tuple(s.size for s in sweeps), *_steps(sweeps))
    return pad(x, *_widths(sweeps), value).then(window)


def convolve(x: Tensor, weights: Tensor, sweeps: Sweeps, groups: int) -> Tensor:
    """Correlates `x` with [filters, channels / groups, sizes...]."""
    x = x.resize(1, weights.shape[1] * groups)
    return pad(x, *_widths(sweeps)).then(Conv(*_steps(sweeps), groups), weights)


def convolve_transposed(x: Tensor, weights: Tensor, sweeps: Sweeps, groups: int) -> Tensor:
    """The adjoint of `convolve`. The sweeps' padding is cut from the result."""
    return x.then(ConvTranspose(*_steps(sweeps), groups, *_widths(sweeps)), weights)


def pool(kind: Callable[..., Op], x: Tensor, sweeps: Sweeps) -> Tensor:
    """One of the pools, on which padding has no effect."""
    return x.then(kind(tuple(s.size for s in sweeps), *_steps(sweeps), *_widths(sweeps)))


def places(x: Tensor) -> Tensor:
    """[1, 1, sizes...]: the position of each element in its plane, in row-major order."""
    return iota(x.builder, product(x.shape[2:])).reshape((1, 1, *x.shape[2:]))


def peak_places(peaks: Tensor, values: Tensor, places: Tensor) -> Tensor:
    """For windows along the last axes, the least place of each one's peak, or its last NaN's."""
    axes = tuple(range(peaks.rank, values.rank))
    keys = where(values.apply("Equal", layout.trailed(peaks, len(axes))), places, layout.ENDLESS)
    if values.dtype not in FLOATS:
        return fold.collapse("Min", keys, axes)
    least = fold.collapse("Min", where(values.apply("IsNaN"), -places, keys), axes)
    return abs(least)


def max_places(x: Tensor, peaks: Tensor, sweeps: Sweeps) -> Tensor:
    """Where in its plane each result of a `MaxPool` lies."""
    return peak_places(peaks, unfold(x, sweeps, 0), unfold(places(x), sweeps, layout.ENDLESS))


def average(x: Tensor, sweeps: Sweeps, counted: Sweeps | None) -> Tensor:
    """The mean of each window. The padding of `counted`, as far as they reach it, is zeros."""
    if counted:
        after = tuple(ar.minimum(s.after, c.after) for s, c in zip(sweeps, counted, strict=True))
        x = pad(x, _widths(sweeps)[0], after)
        sweeps = [
            replace(s, before=0, after=s.after - n) for s, n in zip(sweeps, after, strict=True)
        ]
    return pool(AveragePool, x, sweeps)
