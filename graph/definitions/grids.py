"""Reading an image at positions that come from data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from saturant.graph.definitions.base import Defined
from saturant.graph.definitions.resize import keys_kernel
from saturant.graph.dtypes import ALL, FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops.base import require
from saturant.graph.ops.core import Reduce
from saturant.graph.records import dataclass

#: How many neighbours each mode weighs along an axis.
NEIGHBOURS = {"nearest": 1, "linear": 2, "cubic": 4}
#: What lies outside an image, where its corners are aligned and where they are not.
PADDINGS = {"zeros": (None, None), "border": ("edge",) * 2, "reflection": ("reflect", "symmetric")}


class PointSampler(NamedTuple):
    neighbours: int
    outside: str | None
    """One of `layout.PAD_MODES`, or None for zeros."""

    def terms(self, x: Tensor, images: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
        """Each neighbour of each point times its weight, as [points..., neighbours..., channels].

        `images` and each spatial axis's coordinates broadcast to the points.
        """
        count = len(coordinates)
        positions, weights, masks = [layout.trailed(images, count)], [], []
        for axis, (at, size) in enumerate(zip(coordinates, x.shape[2:], strict=True)):
            at = layout.trailed(at, count)
            if self.neighbours == 1:
                near = at.apply("Round")
            else:
                offsets = iota(x.builder, self.neighbours, count - 1 - axis).cast(at.dtype)
                near = at.apply("Floor") + (offsets - (self.neighbours // 2 - 1))
                gap = abs(near - at)
                weights.append(1 - gap if self.neighbours == 2 else keys_kernel(gap, -0.75))
            if self.outside is None:
                masks.append((near > -1) & (near < size))
            positions.append(layout.PAD_MODES[self.outside or "edge"](near.cast(DType.i64), size))
        terms = layout.gather_points(layout.move_axes(x, [1], [-1]), 0, positions)
        for weight in weights:
            terms *= layout.unsqueeze(weight.cast(x.dtype), [-1])
        for mask in masks:
            terms = where(layout.unsqueeze(mask, [-1]), terms, 0)
        return terms

    def values(self, x: Tensor, images: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
        """[points..., channels]."""
        function = "Or" if x.dtype is DType.bool else "Add"
        return over_neighbours(function, self.terms(x, images, coordinates), len(coordinates))


def over_neighbours(function: str, x: Tensor, count: int) -> Tensor:
    """Folded, without the `count` axes before the last."""
    axes = tuple(range(x.rank - 1 - count, x.rank - 1))
    return layout.squeeze(x.then(Reduce(function, axes)), axes) if axes else x


@dataclass(frozen=True)
class GridSample(Defined):
    """Images x at the points of a grid, whose last axis has coordinates from -1 to 1, width first.

    The mode is "nearest", "linear" or "cubic", and the padding "zeros", "border" or "reflection".
    The coordinates are "align_corners" if -1 and 1 are the centres of the outermost elements, and
    "half_pixel" if they are their outer edges.
    """

    mode: str
    padding: str
    coordinates: str
    operands, dtypes = ("x", "grid"), ALL
    choices: ClassVar = {
        "mode": NEIGHBOURS,
        "padding": PADDINGS,
        "coordinates": ("half_pixel", "align_corners"),
    }

    def define(self, x: Tensor, grid: Tensor) -> Tensor:
        fits = x.rank == grid.rank >= 3 and grid.dtype in FLOATS
        require(fits, "its grid does not fit its input")
        aligned, neighbours = self.coordinates == "align_corners", NEIGHBOURS[self.mode]
        require(x.dtype in FLOATS or neighbours == 1, "interpolating integers is not supported")
        parts = layout.unstack(grid.resize(0, x.shape[0]), x.rank - 1, x.rank - 2)[::-1]
        coordinates = [
            (at + 1) * 0.5 * (size - 1) if aligned else ((at + 1) * size - 1) * 0.5
            for at, size in zip(parts, x.shape[2:], strict=True)
        ]
        sampler = PointSampler(neighbours, PADDINGS[self.padding][not aligned])
        y = sampler.values(x, iota(x.builder, x.shape[0], x.rank - 2), coordinates)
        return layout.move_axes(y, [-1], [1])
