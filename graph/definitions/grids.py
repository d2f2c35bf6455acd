"""Reading an image at positions that come from data."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import ClassVar, NamedTuple

from saturant.graph.definitions.base import Defined
from saturant.graph.definitions.resize import keys_kernel
from saturant.graph.dtypes import ALL, FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Operand, Tensor, iota, where
from saturant.graph.ops.base import require
from saturant.graph.ops.core import Gather, Reduce
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Size, product

#: How many neighbours each mode weighs along an axis.
NEIGHBOURS = {"nearest": 1, "linear": 2, "cubic": 4}
#: What lies outside an image, where its corners are aligned and where they are not.
PADDINGS = {"zeros": (None, None), "border": ("edge",) * 2, "reflection": ("reflect", "symmetric")}


class _Tap(NamedTuple):
    position: Tensor
    weights: list[Tensor]
    masks: list[Tensor]


def _weighed(x: Tensor, taps: Sequence[_Tap], trailing: int) -> Tensor:
    """What was read at these taps, times their weights, and 0 outside. x has some more axes."""
    if weights := [weight for tap in taps for weight in tap.weights]:
        x *= layout.trailed(reduce(Tensor.__mul__, weights).cast(x.dtype), trailing)
    if masks := [mask for tap in taps for mask in tap.masks]:
        x = where(layout.trailed(reduce(Tensor.__and__, masks), trailing), x, 0)
    return x


class PointSampler(NamedTuple):
    neighbours: int
    outside: str | None
    """One of `layout.PAD_MODES`, or None for zeros."""

    def _tap(self, at: Tensor, size: Size, number: Operand) -> _Tap:
        """The neighbour of this number along an axis."""
        near, weights = at.apply("Round"), []
        if self.neighbours > 1:
            near = at.apply("Floor") + (at.like(number) - (self.neighbours // 2 - 1))
            gap = abs(near - at)
            weights.append(1 - gap if self.neighbours == 2 else keys_kernel(gap, -0.75))
        masks = [] if self.outside else [(near > -1) & (near < size)]
        return _Tap(
            layout.PAD_MODES[self.outside or "edge"](near.cast(DType.i64), size), weights, masks
        )

    def terms(self, x: Tensor, images: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
        """Each neighbour of each point times its weight, as [points..., neighbours..., channels].

        `images` and each spatial axis's coordinates broadcast to the points.
        """
        count, taps = len(coordinates), []
        for axis, (at, size) in enumerate(zip(coordinates, x.shape[2:], strict=True)):
            numbers = iota(x.builder, self.neighbours, count - 1 - axis).cast(at.dtype)
            taps.append(self._tap(layout.trailed(at, count), size, numbers))
        positions = [layout.trailed(images, count), *(tap.position for tap in taps)]
        return _weighed(layout.gather_points(layout.move_axes(x, [1], [-1]), 0, positions), taps, 1)

    def planes(self, x: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
        """[images, channels, points...], for coordinates that are [images, 1, points...].

        Each neighbour is a term of its own, so vectors run along the points.
        """
        trailing, terms = coordinates[0].rank - 2, []
        numbers = iota(x.builder, product(x.shape[:2])).reshape(x.shape[:2] + (1,) * trailing)
        pairs = zip(coordinates, x.shape[2:], strict=True)
        axes = [[self._tap(at, size, n) for n in range(self.neighbours)] for at, size in pairs]
        for taps in itertools.product(*axes):
            place = taps[0].position
            for tap, size in zip(taps[1:], x.shape[3:], strict=True):
                place = place * size + tap.position
            read = layout.flat(x).then(Gather(0), numbers * product(x.shape[2:]) + place)
            terms.append(_weighed(read, taps, 0))
        return sum(terms[1:], terms[0])

    def values(self, x: Tensor, images: Tensor, coordinates: Sequence[Tensor]) -> Tensor:
        """[points..., channels]."""
        return over_neighbours("Add", self.terms(x, images, coordinates), len(coordinates))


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
        return sampler.planes(x, [layout.unsqueeze(at, [1]) for at in coordinates])
