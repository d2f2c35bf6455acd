"""Non-maximum suppression, as a loop in which every class keeps its best remaining box."""

from __future__ import annotations

import math
from collections.abc import Sequence

from saturant.frontends.common import columns
from saturant.frontends.common.scanning import Tensors, scan
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import core, lines
from saturant.graph.sizes import arithmetic as ar

#: The guess at how many boxes of a class qualify.
_TYPICAL = 256


def suppress(
    edges: Sequence[Tensor], scores: Tensor, least: Tensor | None, most: Tensor, overlap: Tensor
) -> Tensor:
    """Keeps boxes from the best down, and drops those that overlap one that was kept.

    It takes the two low edges and the two high ones [images, boxes], scores [images, classes,
    boxes], a score to exceed, the most to keep of a class, and the most that an intersection may be
    of a union. It gives a row for each box that is kept: its image, class and position.
    """
    builder, (images, _, width) = scores.builder, scores.shape
    counts = most.like(width).broadcast((*scores.shape[:2], 1))
    if least is not None:  # Only as many are ranked as the fullest class has.
        counts = (scores > least).cast(DType.i64).then(core.Reduce("Add", (2,)))
        fullest = counts.then(core.Reduce("Max", (0, 1))).apply("Max", 0).reshape((1,))
        width = ar.minimum(columns.rows_of(fullest, typical=_TYPICAL).total, width)
        scores = where(scores > least, scores, math.nan)
    order = (-scores).then(lines.ArgSort("ascending", 2, width))
    ranked = [layout.gather_points(x, 0, [iota(builder, images, 2), order]) for x in edges]
    left = iota(builder, width) < counts
    turns = most.apply("Max", 0).apply("Min", width).reshape((1,))
    steps = iota(builder, columns.rows_of(turns, typical=_TYPICAL).total)
    state = left, left.like(False).broadcast(left.shape)
    (_, kept), _ = scan(_keep_best, state, [steps], [*ranked, overlap], 1, stops=True)
    image, kind, rank = columns.nonzero(kept)
    return layout.stack([image, kind, layout.gather_points(order, 0, [image, kind, rank])], 1)


def _keep_best(state: Tensors, _: Tensors, fixed: Tensors) -> tuple[list[Tensor], list[Tensor]]:
    (left, kept), (*edges, overlap) = state, fixed
    builder, (images, kinds, width) = left.builder, left.shape
    ranks = iota(builder, width)
    first = where(left, ranks, width - 1).then(core.Reduce("Min", (2,)))
    place = [iota(builder, images, 2), iota(builder, kinds, 1), first]
    best = [layout.gather_points(x, 0, place) for x in edges]
    sides = (
        edges[at + 2].apply("Min", best[at + 2]) - edges[at].apply("Max", best[at]) for at in (0, 1)
    )
    height, breadth = (side.apply("Max", 0) for side in sides)
    shared = height * breadth
    ratio = shared / (_area(edges) + _area(best) - shared)
    is_best = left & ranks.apply("Equal", first)
    left &= ~(is_best | ((shared > 0) & (ratio > overlap.cast(ratio.dtype))))
    return [left, kept | is_best], [left.then(core.Reduce("Or", (0, 1, 2))).reshape(())]


def _area(edges: Sequence[Tensor]) -> Tensor:
    return (edges[2] - edges[0]) * (edges[3] - edges[1])
