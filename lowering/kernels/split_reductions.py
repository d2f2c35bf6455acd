"""The multi-block form of a reduction, for one that is long and has too few results to share out.

Its outermost axis is cut into pieces. A first call leaves each piece's totals in a buffer, and a
second folds those. The pieces depend on the sizes alone, so a sum rounds alike on any number of
threads.
"""

from __future__ import annotations

import math
from dataclasses import replace

from saturant.graph import plan as p
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import product
from saturant.graph.sizes.maps import flatten
from saturant.graph.sizes.valuation import Valuation
from saturant.lowering.ir import (
    BlockSpan,
    LoopBody,
    Phase,
    Read,
    ReducePhase,
    Routine,
    Slot,
    Store,
    Total,
)
from saturant.lowering.kernels.axes import Variables
from saturant.lowering.kernels.kernel import named, tile
from saturant.lowering.kernels.nest import NestBuilder
from saturant.lowering.kernels.phases import Phasing
from saturant.lowering.kernels.split_scans import Passes
from saturant.lowering.kernels.tiling.common import ceildiv

#: With fewer elements, a second call and a barrier cost more than the other workers save.
_FEWEST_ELEMENTS = 1 << 19
#: The most results, where each has its own run of memory and where they lie side by side.
_MOST_ALONG, _MOST_ACROSS = 8, 2048
#: The fewest elements in a piece, the fewest for each of its totals, and the most pieces.
_GRAIN, _DEPTH, _MOST_PIECES = 1 << 16, 128, 256


def is_long_fold(kernel: p.Kernel, plan: p.KernelPlan, value: Valuation) -> bool:
    """Whether a kernel is one reduction that is better cut up, at the example sizes."""
    folds = [step for step in kernel.steps if isinstance(step, p.Accumulate | p.Product)]
    if kernel.frame or kernel.also or len(folds) != 1 or kernel.axes != kernel.rows:
        return False
    over = folds[0].k if isinstance(folds[0], p.Product) else folds[0].axes
    results, depth = (math.prod(value(x.extent) for x in axes) for axes in (kernel.axes, over))
    if results > _MOST_ACROSS or depth < 4 * _DEPTH or results * depth < _FEWEST_ELEMENTS:
        return False
    whole = _Whole(kernel, plan)
    if len(whole.phases) != 1 or not isinstance(phase := whole.phases[0], ReducePhase):
        return False
    return value(phase.over[0].extent) > 1 and (phase.partial is not None or results <= _MOST_ALONG)


class _Whole:
    """A kernel's phases in the blocks that one thread would have, or a GPU."""

    def __init__(self, kernel: p.Kernel, plan: p.KernelPlan) -> None:
        self.variables, self.source = Variables(), NestBuilder(kernel, plan)
        nest = self.source.nest(self.variables)
        self.phases: list[Phase] = []
        if not nest.dots:
            self.grid = tile(nest, plan, 1, self.variables)
            phasing = Phasing(nest, self.grid, plan.target, self.variables)
            self.phases, self.scratch_bytes = phasing.phases, phasing.scratch_bytes


def lower_long_fold(kernel: p.Kernel, plan: p.KernelPlan, threads: int, totals: int) -> Passes:
    """`totals` is the tensor between the passes, which is no node of the graph."""
    whole = _Whole(kernel, plan)
    (phase,), grid, tensors = whole.phases, whole.grid, whole.source.tensors
    assert isinstance(phase, ReducePhase) and tensors[-1] == kernel.writes
    cut, *inner = phase.over
    shape, depth = tuple(x.extent for x in phase.axes), product(x.extent for x in inner)
    least = ar.maximum(ceildiv(_GRAIN, ar.maximum(product(shape), 1)), _DEPTH)
    size = ar.maximum(ceildiv(cut.extent, _MOST_PIECES), ceildiv(least, ar.maximum(depth, 1)))
    size = size if inner else ceildiv(size, _DEPTH) * _DEPTH
    pieces = ceildiv(cut.extent, size)
    piece = whole.variables.new(pieces)
    address = flatten((piece.expr, *(x.expr for x in phase.axes)), (pieces, *shape))

    # The first pass does not write the result, so the totals take its slot.
    kept = LoopBody(
        (Total(phase.dtype),), (Store(Slot(phase.dtype, len(tensors) - 1), address, 0),)
    )
    spans = (BlockSpan(cut, piece, size), *grid.spans)
    routine = Routine(len(tensors), spans, (replace(phase, body=kept),))
    first = named(routine, whole.source, grid.blocks * pieces, whole.scratch_bytes)

    term = LoopBody((Read(phase.dtype, Slot(phase.dtype, len(tensors)), address),), ())
    rest = replace(phase, over=(piece,), term=term, factors=(0,))
    routine = Routine(len(tensors) + 1, grid.spans, (rest,))
    second = named(routine, whole.source, grid.blocks, whole.scratch_bytes)
    return Passes(
        replace(first, tensors=(*tensors[:-1], totals)),
        replace(second, tensors=(*tensors, totals)),
        pieces * product(shape) * phase.dtype.bytes,
    )
