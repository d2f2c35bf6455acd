"""Cuts a reduced axis into tiles. Threads sway their length only in a cascade with products."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import ceildiv, div, maximum, minimum, round_up, share
from saturant.graph.sizes.expr import Atom, Axis, Size
from saturant.lowering.ir import BlockSpan
from saturant.lowering.kernels.axes import Axes, substitute
from saturant.lowering.kernels.nest import Dot, Fold, Node
from saturant.lowering.kernels.streams.block import StreamBlock
from saturant.lowering.kernels.tiling.common import extent_of


class Tiles(NamedTuple):
    """`axis` numbers the tiles. Each has up to `length` values of the axis that was cut."""

    axis: Axis
    length: Size
    extent: Size
    """That of the axis which was cut."""

    def in_pieces(self, block: StreamBlock, most: Size) -> BlockSpan:
        """Deals runs of tiles to at most so many blocks."""
        run = share(self.axis.extent, most, 1)
        return BlockSpan(self.axis, block.counter(ceildiv(self.axis.extent, run)), run)


class TiledSteps(NamedTuple):
    """Steps that are written for one tile, and the axis that goes along that tile."""

    tiles: Tiles
    inner: Axis
    steps: tuple[Node, ...]
    change: dict[Atom, Size]


def bound_axes(step: Node) -> Axes:
    """The axes that a step folds."""
    return step.k if isinstance(step, Dot) else step.over if isinstance(step, Fold) else ()


def tile_length(block: StreamBlock, steps: Sequence[Node], axes: Axes, pieces: Size) -> Size:
    """The values of the first of `axes` in a tile. `steps` are those that a tile needs.

    One fold of elementwise work needs no scratch, and so takes a whole piece at once.
    """
    (axis, *others), target = axes, block.target
    anchors = [step for step in steps if isinstance(step, Fold | Dot)]
    dots = [step for step in anchors if isinstance(step, Dot)]
    if not dots and all(bound_axes(step) == axes for step in anchors) and len(anchors) <= 1:
        return share(axis.extent, pieces, 1 if others else target.stream_tile(is_wide=True))
    terms = target.stream_tile(is_wide=bool(dots) or block.grid.across is not None)
    is_alone = [x for x in anchors if isinstance(x, Dot) or bound_axes(x) == axes] == dots[:1]
    terms //= 2 if dots and block.is_crowded and not is_alone else 1
    length = maximum(div(terms, maximum(extent_of(others), 1)), 1)
    for dot in dots:
        if dot.packed and axis in dot.n:
            length = round_up(length, target.panel(dot.dtype))
    return length


def merged(
    block: StreamBlock, steps: Sequence[Node], live: Collection[int], axes: Axes
) -> tuple[Axes, list[Node]]:
    """The fewest axes that take the `live` steps through the same elements, and steps for those."""
    plain = {x: steps[x] for x in live if not isinstance(steps[x], Fold)}
    if len(axes) == 1 or any(isinstance(step, Dot) for step in plain.values()):
        return axes, list(steps)
    new, changed = block.variables.regroup(axes, tuple(plain.values()))
    plain = dict(zip(plain, changed, strict=True))
    folds = (replace(x, over=new) if isinstance(x, Fold) and x.over == axes else x for x in steps)
    return new, [plain.get(position, step) for position, step in enumerate(folds)]


def cut(
    block: StreamBlock, steps: Sequence[Node], live: Collection[int], axis: Axis, length: Size
) -> TiledSteps:
    """Rewrites the `live` steps for one tile of an axis."""
    counter = block.counter(ceildiv(axis.extent, length))
    start = counter.expr * length
    # A short fold of a known length is taken for a window in cache, and is read column by column.
    has_dots = any(isinstance(steps[at], Dot) for at in live)
    is_even = has_dots and isinstance(length, int) and ar.content(axis.extent) % length == 0
    inner = block.variables.new(length if is_even else minimum(length, axis.extent - start))
    change: dict[Atom, Size] = {axis: start + inner.expr}

    def renamed(axes: Axes) -> Axes:
        return tuple(inner if x == axis else x for x in axes)

    def rewritten(step: Node) -> Node:
        if isinstance(step, Fold):
            return replace(step, over=renamed(step.over))
        if isinstance(step, Dot):
            return replace(step, n=renamed(step.n), k=renamed(step.k))
        return substitute(step, change)

    tiled = (rewritten(step) if at in live else step for at, step in enumerate(steps))
    return TiledSteps(Tiles(counter, length, axis.extent), inner, tuple(tiled), change)
