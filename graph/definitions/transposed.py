"""Transposed convolution: by its definition, and phase by phase."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import NamedTuple

from saturant.graph.definitions.base import Defined
from saturant.graph.dtypes import NUMBERS
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.ops.core import View
from saturant.graph.ops.named import Slice
from saturant.graph.ops.windows import Conv, Steps
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, product
from saturant.graph.sizes.maps import IndexMap, flatten, shape_index
from saturant.graph.types import TensorType

#: The most convolutions that a transposed one is split into, and its greatest stride then.
_MAX_RUNS, _MAX_STRIDE = 64, 1 << 14


@dataclass(frozen=True)
class ConvTranspose(Defined):
    """The adjoint of `Conv`, by [channels, filters / groups, sizes...].

    So many elements are cut from before and after each spatial axis; a negative width extends it.
    """

    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    groups: int
    before: Shape
    after: Shape
    operands, kind, dtypes = ("x", "weights"), "contract", NUMBERS

    def define(self, x: Tensor, weights: Tensor) -> Tensor:
        x, filters = self._as_for_conv(x, weights)
        lists = (self.strides, self.dilations, self.before, self.after, weights.shape[2:])
        for axis, steps in enumerate(zip(*lists, strict=True), 2):
            x = _spread(x, axis, *steps)
        plain = Conv((1,) * len(self.strides), self.dilations, self.groups)
        return x.then(plain, layout.flip(filters, range(2, x.rank)))

    def _as_for_conv(self, x: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """The operands, checked, with the weights as [filters, channels / groups, sizes...]."""
        lists = (self.strides, self.dilations, self.before, self.after, weights.shape[2:])
        fits = x.rank > 2 and {len(each) for each in lists} == {x.rank - 2}
        require(fits, "takes a size, stride, dilation and two widths for each axis after two")
        require(min(*self.strides, self.groups) >= 1, "strides and groups must be at least 1")
        (channels, filters, *sizes), groups = weights.shape, self.groups
        require(ar.mod(channels, groups) == 0, f"{groups} groups do not divide {channels} channels")
        for extent in x.shape[2:]:
            x.builder.require_at_most(1, extent)
        grouped = weights.reshape((groups, ar.floordiv(channels, groups), filters, *sizes))
        swapped = layout.merge(layout.move_axes(grouped, [1], [2]), 0, 2)
        return x.resize(1, swapped.shape[1] * groups), swapped

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        """Without the products by the zeros that its definition puts between the elements."""
        return operands[0].elements * product(operands[1].shape[1:]) * 2

    def variants(self, *operands: TensorType) -> Iterable[Defined]:
        if has_phases(self.strides, self.dilations, operands[1].shape[2:]):
            yield PhasedConvTranspose(*(getattr(self, field.name) for field in fields(self)))


class PhasedConvTranspose(ConvTranspose):
    """The same from convolutions of x itself, which multiply by no zeros between its elements.

    Each serves some *phases*: positions of the result that leave one remainder by the stride.
    """

    def define(self, x: Tensor, weights: Tensor) -> Tensor:
        whole = ConvTranspose(*(getattr(self, field.name) for field in fields(self)))
        shape = whole.infer(*(TensorType(y.dtype, y.shape) for y in (x, weights))).shape
        x, filters = self._as_for_conv(x, weights)
        runs = _phase_runs(self.strides, self.dilations, filters.shape[2:])
        require(runs is not None, f"takes windows of a known size, with at most {_MAX_RUNS} runs")
        assert runs is not None
        if 0 in shape:
            return x.like(0).broadcast(shape)
        starts, counts = list[Size](), list[Size]()
        for axis in reversed(range(len(self.strides))):
            stride, before, extent = self.strides[axis], self.before[axis], x.shape[2 + axis]
            halo = (filters.shape[2 + axis] - 1) * self.dilations[axis]
            first = ar.floordiv(before, stride)
            extra = ar.floordiv(halo - self.after[axis], stride)
            count = ar.maximum(extent + extra - first, 0)
            front = ar.maximum(ar.floordiv(halo, stride) - first, 0)
            x = layout.pad_constant(x, 2 + axis, (front, ar.maximum(extra, 0)), (0, 0))
            starts, counts = [first + front, *starts], [count, *counts]
        parts = [self._part(x, filters, box, starts, counts) for box in runs]
        return self._interleaved(parts, shape, [math.prod(x.phases for x in box) for box in runs])

    def _part(
        self,
        x: Tensor,
        filters: Tensor,
        box: Sequence[_Run],
        starts: list[Size],
        counts: list[Size],
    ) -> Tensor:
        """Some phases as [batch, groups * phases * filters of a group, counts...]."""
        (total, channels), phases = filters.shape[:2], [run.phases for run in box]
        width = total * math.prod(phases)
        if not all(run.taps for run in box):
            return x.like(0).broadcast((x.shape[0], width, *counts))
        each, taps = ar.floordiv(total, self.groups), [run.taps for run in box]
        domain = (self.groups, *phases, each, channels, *taps)
        index = shape_index(domain)
        filter, channel = index[len(box) + 1 : len(box) + 3]
        places = zip(box, index[1:], index[-len(box) :], strict=False)
        picked = (run.last + phase - tap * run.step for run, phase, tap in places)
        source = (index[0] * each + filter, channel, *picked)
        own = filters.then(View(IndexMap(domain, filters.shape, source)))
        for axis, (run, start, count) in enumerate(zip(box, starts, counts, strict=True), 2):
            extent = count + (run.taps - 1) * run.dilation
            if (start - run.lag, extent) != (0, x.shape[axis]):
                x = x.then(Slice(axis, start - run.lag, 1, extent))
        conv = Conv((1,) * len(box), tuple(run.dilation for run in box), self.groups)
        return x.then(conv, own.reshape((width, channels, *taps)))

    def _interleaved(self, parts: Sequence[Tensor], shape: Shape, phases: Sequence[int]) -> Tensor:
        """A view of the joined parts. Where channels lie side by side, so do the phases."""
        batch, filter, *spatial = shape_index(shape)
        moved = [
            at + ar.mod(before, stride)
            for at, before, stride in zip(spatial, self.before, self.strides, strict=True)
        ]
        phase = flatten(tuple(map(ar.mod, moved, self.strides)), self.strides)
        steps = tuple(map(ar.floordiv, moved, self.strides))
        if self.groups == 1 or max(phases) == 1:
            joined, index = layout.concat(parts, 1), (batch, phase * shape[1] + filter, *steps)
        else:
            each = ar.floordiv(shape[1], self.groups)
            shapes = ((shape[0], self.groups, n * each, *parts[0].shape[2:]) for n in phases)
            joined = layout.concat(list(map(Tensor.reshape, parts, shapes)), 2)
            index = (batch, ar.floordiv(filter, each), phase * each + ar.mod(filter, each), *steps)
        return joined.then(View(IndexMap(shape, joined.shape, index)))

    def variants(self, *operands: TensorType) -> Iterable[Defined]:
        return ()


class _Run(NamedTuple):
    """Adjacent phases along one axis that read the same elements of x, by adjacent taps."""

    phases: int
    taps: int
    """How many elements of x go into one result."""
    last: int = 0
    """The first phase's last tap, which takes the earliest of those."""
    step: int = 1
    """From one of a phase's taps to the next."""
    lag: int = 0
    """How far that element lies before the one at the result's position over the stride."""
    dilation: int = 1
    """From one of the elements to the next."""


def _runs_along(stride: int, dilation: int, size: int, may_join: bool) -> list[_Run]:
    """The tap k takes x[i] to i * stride + k * dilation, and so serves one phase."""
    common = math.gcd(stride, dilation)
    step, runs = stride // common, list[_Run]()
    for phase in range(stride):
        first = phase // common * pow(dilation // common, -1, step) % step
        taps = range(first, size if phase % common == 0 else 0, step)
        run = _Run(1, 0)
        if taps:
            run = _Run(
                1, len(taps), taps[-1], step, taps[-1] * dilation // stride, dilation // common
            )
        if may_join and runs:
            before = runs[-1]
            if run == before._replace(phases=1, last=before.last + before.phases * bool(taps)):
                run = runs.pop()._replace(phases=before.phases + 1)
        runs.append(run)
    return runs


def _phase_runs(strides: Steps, dilations: Steps, sizes: Shape) -> list[tuple[_Run, ...]] | None:
    """Boxes of phases in row-major order, each a run along every axis. None if there are many."""
    if min(dilations) < 1 or max(strides) > _MAX_STRIDE:
        return None
    axes: list[list[_Run]] = []
    for stride, dilation, size in reversed(list(zip(strides, dilations, sizes, strict=True))):
        if not isinstance(size, int):
            return None
        axes.insert(0, _runs_along(stride, dilation, size, all(len(x) == 1 for x in axes)))
    return list(itertools.product(*axes)) if math.prod(map(len, axes)) <= _MAX_RUNS else None


def has_phases(strides: Steps, dilations: Steps, sizes: Shape) -> bool:
    """Whether a transposed convolution has several phases, which few convolutions compute."""
    return max(strides) > 1 and _phase_runs(strides, dilations, sizes) is not None


def _spread(
    x: Tensor, axis: int, stride: int, dilation: int, before: Size, after: Size, size: Size
) -> Tensor:
    """With zeros between and around the elements of an axis."""
    halo = (size - 1) * dilation
    length = (x.shape[axis] - 1) * stride + 1 + 2 * halo - before - after
    if stride > 1:
        gaps = (0, stride - 1)
        spaced = layout.pad_constant(layout.unsqueeze(x, [axis + 1]), axis + 1, gaps, (0, 0))
        x = layout.merge(spaced, axis, axis + 2)
    first = halo - before
    return layout.pad_or_crop(x, axis, (first, length - first - x.shape[axis]), 0)
