"""Translations that write through a view. They give a new tensor, and leave the old one as it is.

A write to a block of elements is a concatenation of the new block and what lies around it. Only a
write through a gather is a scatter.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from saturant.frontends.common import scatters
from saturant.frontends.common.gathers import diagonal_band
from saturant.graph.notation import layout
from saturant.graph.notation.layout import with_size
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import core, named
from saturant.graph.ops.base import Op
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, product

#: A patchwork of up to so many pieces is cut piece by piece. A larger one is joined first.
_FEW = 16
#: One whose pieces nest deeper than this is joined.
_DEEPEST = 32

_VIEWS = (named.Slice, named.Transpose, named.Reshape, named.Broadcast, core.View, core.Gather)


class ViewStep(NamedTuple):
    """One of the operations that lead from a tensor to a view of it."""

    op: Op
    source: Shape
    indices: tuple[int, ...] = ()
    """The node of a gather's indices."""


Steps: TypeAlias = tuple[ViewStep, ...]


def steps_between(x: Tensor, view: Tensor) -> Steps | None:
    """How `view` was made of x, if it only moves or picks x's elements."""
    builder, at, steps = x.builder, view.node, []
    while at != x.node:
        node = builder.nodes[at]
        if isinstance(node.op, core.Splat):  # The builder folds the broadcast of a splat.
            return (ViewStep(named.Broadcast(view.shape), x.shape),)
        if not isinstance(node.op, _VIEWS):
            return None
        at = node.inputs[0]
        steps.append(ViewStep(node.op, builder.shape(at), node.inputs[1:]))
    return tuple(reversed(steps))


def follow(x: Tensor, steps: Sequence[ViewStep]) -> Tensor:
    """The same view of another tensor."""
    for op, _, indices in steps:
        if isinstance(op, named.Broadcast):
            x = x.broadcast(op.shape)
        else:
            x = Tensor(x.builder, x.builder.add(op, x.node, *indices))
    return x


class _Window:
    """A view that takes a slice of each axis, and may then reorder them or add unit ones."""

    def __init__(self, shape: Shape, steps: Steps) -> None:
        self.starts: list[Size] = [0] * len(shape)
        self.strides, self.extents = [1] * len(shape), list(shape)
        self.shape = shape
        self._axes: list[int | None] = list(range(len(shape)))
        """For each of the view's axes, the tensor's."""
        taken = next((at for at, step in enumerate(steps) if not self._take(step.op)), len(steps))
        self.rest = steps[taken:]
        """The steps from the first that leads to no such view."""

    def _take(self, op: Op) -> bool:
        match op:
            case named.Slice() if (axis := self._axes[op.axis]) is not None:
                self.starts[axis] += op.start * self.strides[axis]
                self.strides[axis] = 1 if op.extent == 1 else self.strides[axis] * op.step
                self.extents[axis] = op.extent
                self.shape = with_size(self.shape, op.axis, op.extent)
            case named.Transpose(order):
                self._axes = [self._axes[axis] for axis in order]
                self.shape = tuple(self.shape[axis] for axis in order)
            case named.Reshape(shape) if _long(shape) == _long(self.shape):
                kept = (axis for axis, n in zip(self._axes, self.shape, strict=True) if n != 1)
                self._axes, self.shape = [None if n == 1 else next(kept) for n in shape], shape
            case _:
                return False
        return True

    @property
    def _order(self) -> list[int]:
        long = [axis for axis in self._axes if axis is not None and self.extents[axis] != 1]
        moved = iter(long)
        return [next(moved) if axis in long else axis for axis in range(len(self.extents))]

    def view(self, slices: Tensor) -> Tensor:
        """The view, given the slices."""
        return layout.transpose(slices, self._order).reshape(self.shape)

    def slices(self, view: Tensor) -> Tensor:
        """The slices, given the view."""
        order = self._order
        return _untransposed(view.reshape(self.extents[axis] for axis in order), order)


def _long(shape: Shape) -> list[Size]:
    return [size for size in shape if size != 1]


def _untransposed(x: Tensor, order: Sequence[int]) -> Tensor:
    return layout.move_axes(x, range(x.rank), order)


@dataclass(frozen=True)
class _Patch:
    """The elements from `lows` up to `highs`, of a tensor or else of parts along an axis."""

    lows: Shape
    highs: Shape
    source: Tensor | None = None
    origin: Shape = ()
    """Where the source's first element would lie."""
    axis: int = -1
    parts: tuple[_Patch, ...] = ()
    pieces: int = 1
    depth: int = 0

    @classmethod
    def of(cls, x: Tensor, lows: Shape) -> _Patch:
        return cls(lows, tuple(low + n for low, n in zip(lows, x.shape, strict=True)), x, lows)

    @classmethod
    def joining(cls, axis: int, given: Sequence[_Patch]) -> _Patch:
        if len(given) == 1:
            return given[0]
        parts: list[_Patch] = []
        for part in given:
            parts += part.parts if part.axis == axis else [part]
        pieces = sum(map(attrgetter("pieces"), parts))
        depth = 1 + max(map(attrgetter("depth"), parts))
        return cls(parts[0].lows, parts[-1].highs, None, (), axis, tuple(parts), pieces, depth)

    @cached_property
    def tensor(self) -> Tensor:
        shape = [high - low for low, high in zip(self.lows, self.highs, strict=True)]
        if (x := self.source) is None:
            x = layout.concat([part.tensor for part in self.parts], self.axis)
            return x.resize(self.axis, shape[self.axis])
        for axis, (low, origin) in enumerate(zip(self.lows, self.origin, strict=True)):
            if shape[axis] != x.shape[axis]:
                x = x.then(named.Slice(axis, low - origin, 1, shape[axis]))
        return x

    def cut(self, axis: int, low: Size, high: Size) -> _Patch:
        """The part between two positions of an axis."""
        if (low, high) == (self.lows[axis], self.highs[axis]):
            return self
        if self.source is not None:
            lows, highs = with_size(self.lows, axis, low), with_size(self.highs, axis, high)
            return replace(self, lows=lows, highs=highs)
        parts = self.parts
        if axis != self.axis and self.pieces <= _FEW:
            return _Patch.joining(self.axis, [part.cut(axis, low, high) for part in parts])
        if axis == self.axis:
            first = bisect_left(parts, True, key=lambda x: not ar.at_most(x.highs[axis], low))
            last = bisect_left(parts, True, key=lambda x: ar.at_most(high, x.lows[axis])) - 1
            if first == last:
                return parts[first].cut(axis, low, high)
            if first < last:
                end, start = parts[first].highs[axis], parts[last].lows[axis]
                if ar.at_most(low, end) and ar.at_most(start, high):
                    head, tail = (
                        parts[first].cut(axis, low, end),
                        parts[last].cut(axis, start, high),
                    )
                    return _Patch.joining(axis, [head, *parts[first + 1 : last], tail])
        return _Patch.of(self.tensor, self.lows).cut(axis, low, high)

    def covered(self, new: _Patch) -> _Patch:
        """With another patch laid over some of it."""
        ends = zip(self.lows, self.highs, new.lows, new.highs, strict=True)
        axes = [axis for axis, (a, b, c, d) in enumerate(ends) if (a, b) != (c, d)]
        if not axes:
            return new
        axis = self.axis if self.axis in axes else axes[0]
        first, low, high, last = self.lows[axis], new.lows[axis], new.highs[axis], self.highs[axis]
        before = [] if first == low else [self.cut(axis, first, low)]
        after = [] if high == last else [self.cut(axis, high, last)]
        middle = self.cut(axis, low, high).covered(new) if len(axes) > 1 else new
        return _Patch.joining(axis, [*before, middle, *after])


class Patchwork:
    """A tensor that is written through views. Its pieces are joined only when it is read.

    So a loop that fills an array row by row makes one concatenation, and not one for each row.
    """

    def __init__(self, x: Tensor) -> None:
        self._shape, self._corner = x.shape, (0,) * x.rank
        self._root = _Patch.of(x, self._corner)

    def whole(self) -> Tensor:
        x = self._root.tensor
        self._root = _Patch.of(x, self._corner)
        return x

    def read(self, steps: Steps) -> Tensor:
        """A view. A small one is read from the pieces that it meets."""
        window = _Window(self._shape, steps)
        is_small = ar.at_most(2 * product(window.extents), product(self._shape))
        if self._root.parts and is_small and set(window.strides) == {1} and 0 not in window.extents:
            patch = self._block(*self._bounds(window.starts, window.extents))
            if patch.pieces <= _FEW:
                return follow(window.view(patch.tensor), window.rest)
        return follow(self.whole(), steps)

    def write(self, steps: Steps, new: Tensor) -> None:
        """Replace a view by a tensor of its type. The view repeats no element."""
        if 0 in new.shape:
            return
        window = _Window(self._shape, steps)
        if window.rest:
            new = _written(self.read(steps[: -len(window.rest)]), window.rest, new)
        new, starts, flags = window.slices(new), list(window.starts), []
        for axis, stride in enumerate(window.strides):
            if stride < 0:
                new = layout.flip(new, [axis]).resize(axis, window.extents[axis])
                starts[axis] += (window.extents[axis] - 1) * stride
            if (stride := abs(stride)) > 1:
                # Each new element fills a stride, of which one place is chosen.
                start = ar.minimum(ar.maximum(starts[axis], 0), self._shape[axis])
                phase = ar.minimum(start, stride - 1)
                starts[axis], new = start - phase, layout.repeat(new, axis, stride, whole=False)
                extent = ar.minimum(new.shape[axis], self._shape[axis] - starts[axis])
                if extent != new.shape[axis]:
                    new = new.then(named.Slice(axis, 0, 1, extent))
                places = iota(new.builder, extent, new.rank - 1 - axis).apply("Mod", stride)
                flags.append(places.apply("Equal", phase))
        lows, highs = self._bounds(starts, new.shape)
        for flag in flags:
            new = where(flag, new, self._block(lows, highs).tensor)
        self._root = self._root.covered(_Patch.of(new, lows))
        if self._root.depth > _DEEPEST:
            self.whole()

    def _bounds(self, starts: Sequence[Size], extents: Sequence[Size]) -> tuple[Shape, Shape]:
        """The corners of a block. A slice that turns out to be empty may start outside its axis."""
        pairs = zip(starts, self._shape, strict=True)
        lows = tuple(ar.minimum(ar.maximum(start, 0), size) for start, size in pairs)
        return lows, tuple(low + n for low, n in zip(lows, extents, strict=True))

    def _block(self, lows: Shape, highs: Shape) -> _Patch:
        patch = self._root
        for axis in sorted(range(len(lows)), key=lambda axis: axis != self._root.axis):
            patch = patch.cut(axis, lows[axis], highs[axis])
        return patch


def _written(x: Tensor, steps: Steps, new: Tensor) -> Tensor:
    """`replaced`, for a view that need not start with a window."""
    op, _, indices = steps[0]
    is_window = not isinstance(op, named.Reshape | core.Gather)
    inner = Patchwork(x if is_window else follow(x, steps[:1]))
    inner.write(steps if is_window else steps[1:], new)
    if isinstance(op, core.Gather):
        return scatters.scatter(x, op.axis, [Tensor(x.builder, *indices)], inner.whole())
    return inner.whole().reshape(x.shape)


def replaced(x: Tensor, view: Tensor, new: Tensor) -> Tensor:
    """x with other elements in place of a view that was made of it. They broadcast."""
    steps = steps_between(x, view)
    assert steps is not None
    return _written(x, steps, new.broadcast(view.shape)) if steps else new.broadcast(x.shape)


def with_diagonal(x: Tensor, new: Tensor, offset: int, first: int, second: int) -> Tensor:
    """x with other elements in place of what `gathers.offset_diagonal` reads."""
    _, column, length = diagonal_band(x, offset, x.axis(first), x.axis(second))
    square = layout.move_axes(x, [first, second], [-2, -1])
    if new.rank:
        width, last = square.shape[-1], new.rank - 1
        before = ar.minimum(column, width)
        widths = before, width - before - length
        new = layout.pad_constant(new.resize(last, length), last, widths, (0, 0))
        new = layout.unsqueeze(new, [-2])
    chosen = layout.diagonal_offsets(x.builder, *square.shape[-2:]).apply("Equal", offset)
    result = where(chosen, new.broadcast(square.shape), square)
    return layout.move_axes(result, [-2, -1], [first, second])
