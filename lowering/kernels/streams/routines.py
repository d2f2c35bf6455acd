"""The routine of a kernel with passes, or the two of one whose pass is cut into pieces.

The first of those leaves each piece's totals in a buffer, and the second merges them. The pieces
depend on the sizes alone, so a sum rounds alike on any number of threads.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from saturant.graph.plan import Kernel, KernelPlan
from saturant.graph.reachability import reachable
from saturant.graph.sizes.blocks import maximum, stream_height
from saturant.graph.sizes.expr import Axis, Size, product, total
from saturant.graph.sizes.maps import flatten
from saturant.graph.sizes.valuation import Valuation
from saturant.lowering.ir import BlockSpan, Phase, Read, Routine, Slot
from saturant.lowering.kernels.axes import Variables, substitute
from saturant.lowering.kernels.nest import Dot, Fold, LoopNest, Node
from saturant.lowering.kernels.streams.block import Array, StreamBlock
from saturant.lowering.kernels.streams.loop import LoopPhase
from saturant.lowering.kernels.streams.passes import Partials, Pass
from saturant.lowering.kernels.streams.tiles import bound_axes, cut, tile_length
from saturant.lowering.kernels.tiling import cpu, gpu
from saturant.lowering.kernels.tiling.common import Grid, grid

#: With more workers than this, each has shorter tiles of products.
_MANY_THREADS = 8


class Unnamed(NamedTuple):
    """A routine whose sizes are still in the graph's symbols."""

    routine: Routine
    blocks: Size
    scratch_bytes: Size


class Streaming:
    """Lowers one kernel, whose nest takes so many `tensors`. Any later slot is the totals'."""

    def __init__(
        self,
        kernel: Kernel,
        nest: LoopNest,
        tensors: int,
        plan: KernelPlan,
        threads: int,
        variables: Variables,
    ) -> None:
        self._kernel, self._nest, self._tensors = kernel, nest, tensors
        self._target, self._variables = plan.target, variables
        self._grid = self._row_grid(plan, threads)
        self.totals_bytes: Size = 0
        self._is_crowded = threads > _MANY_THREADS and not plan.target.gpu

    def _row_grid(self, plan: KernelPlan, threads: int) -> Grid:
        nest, target, pieces = self._nest, plan.target, self._kernel.pieces
        if target.gpu:
            return gpu.tile(
                nest, target.gpu, Valuation(plan.sizes), self._variables, self._kernel.strips
            )
        if not nest.dots:
            return cpu.tile(nest, target, 1 if pieces else threads, self._variables)
        batch, m = nest.rows
        matrices = batch.extent * (pieces or 1)
        height = stream_height(target, m.extent, matrices, threads, self._kernel.strips)
        tiles = {batch: 1, m: height}
        return grid(nest, tiles, self._variables)

    def _block(self) -> StreamBlock:
        return StreamBlock(self._nest, self._grid, self._target, self._variables, self._is_crowded)

    def _call(
        self, block: StreamBlock, phases: list[Phase], *spans: BlockSpan, slots: int = 0
    ) -> Unnamed:
        routine = Routine(self._tensors + slots, (*spans, *self._grid.spans), tuple(phases))
        blocks = self._grid.blocks * product(span.blocks for span in spans)
        return Unnamed(routine, blocks, block.scratch_bytes)

    def whole(self) -> Unnamed:
        """Each block makes every pass over its rows."""
        block, steps, phases = self._block(), self._nest.steps, list[Phase]()
        for carried in self._kernel.passes:
            own = Pass(block, steps, carried)
            phases += own.hoist()
            phases += [*own.run(own.tiles()), *own.narrow()]
            steps = own.finished(steps)
        rest, _ = self._finish(block, steps, own.axes[0], 0)
        return self._call(block, phases + rest)

    def pieces(self) -> Unnamed:
        """Each block folds one piece of its rows."""
        block = self._block()
        own = Pass(block, self._nest.steps, self._kernel.passes[0])
        phases = own.hoist()
        tiles = own.tiles(self._kernel.pieces)
        span = tiles.in_pieces(block, self._kernel.pieces)
        partials, slots = self._partials(own, block, span.block)
        phases += [*own.piece(tiles, span.start, partials)]
        return self._call(block, phases, span, slots=slots)

    def merge(self) -> Unnamed:
        """Each block merges the pieces of its rows, and does what the kernel has left to do."""
        block, steps = self._block(), self._nest.steps
        own = Pass(block, steps, self._kernel.passes[0])
        hoisted = own.hoist()
        tiles = own.tiles(self._kernel.pieces)
        count = tiles.in_pieces(block, self._kernel.pieces).blocks
        partials, slots = self._partials(own, block, self._variables.new(count))
        phases = [*(hoisted if own.is_corrected else ()), *own.merge(partials)]
        if own.is_corrected:
            phases += own.repair(tiles)
        phases += own.narrow()
        rest, spans = self._finish(block, own.finished(steps), own.axes[0], self._kernel.pieces)
        return self._call(block, phases + rest, *spans, slots=slots)

    def _partials(self, own: Pass, block: StreamBlock, piece: Axis) -> tuple[Partials, int]:
        """Arrays in the buffer of totals, and its slots: one for each dtype, the widest first."""
        layout = sorted(own.layout.items(), key=lambda item: -item[1][0].bytes)
        dtypes = list(dict.fromkeys(dtype for _, (dtype, _) in layout))
        arrays, before = {}, list[tuple[Size, int]]()
        for step, (dtype, columns) in layout:
            axes = (piece, *block.rows, *columns)
            shape = tuple(axis.extent for axis in axes)
            start = total(count * (size // dtype.bytes) for count, size in before)
            slot = Slot(dtype, self._tensors + dtypes.index(dtype))
            address = start + flatten(tuple(0 if x.extent == 1 else x.expr for x in axes), shape)
            arrays[step] = Array(Read(dtype, slot, address), columns)
            before.append((product(shape), dtype.bytes))
        self.totals_bytes = total(count * size for count, size in before)
        return Partials(piece, arrays), len(dtypes)

    def _finish(
        self, block: StreamBlock, steps: tuple[Node, ...], along: Axis, pieces: Size
    ) -> tuple[list[Phase], list[BlockSpan]]:
        """The kernel's own stores. Columns as long as a pass are cut like it, if that gains."""
        nest = replace(self._nest, steps=steps)
        roots = [*(store.value for store in nest.stores), *nest.checks]
        live = set(reachable(roots, lambda position: steps[position].args))
        anchors = [steps[x] for x in live if isinstance(steps[x], Fold | Dot)]
        taken = {axis for step in anchors for axis in bound_axes(step)}
        long = [x for x in nest.columns if x.extent == along.extent and x not in taken]
        if not long or not (anchors or pieces):
            return block.run(nest).phases, []
        length = tile_length(block, anchors, (long[0],), pieces or 1)
        tiles, inner, tiled, change = cut(block, steps, live, long[0], length)
        spans = [tiles.in_pieces(block, pieces)] if pieces else []
        rows, spans = _row_stores(block, nest, spans)
        columns = tuple(inner if x == long[0] else x for x in nest.columns)
        stores = tuple(store for store in nest.stores if store not in nest.row_stores)
        nest = replace(nest, columns=columns, steps=tiled, stores=substitute(stores, change))
        return [*rows, LoopPhase((), tiles.axis, (*block.run(nest).phases,))], spans


def _row_stores(
    block: StreamBlock, nest: LoopNest, spans: list[BlockSpan]
) -> tuple[list[Phase], list[BlockSpan]]:
    """The first piece stores what belongs to a whole row, and so exists even for an empty one."""
    if not nest.row_stores:
        return [], spans
    spans = [replace(x, block=block.counter(maximum(x.block.extent, 1))) for x in spans]
    is_first = tuple(1 - span.block.expr for span in spans if span.block.extent != 1)
    phases = block.run(replace(nest, columns=(), stores=(*nest.row_stores,), checks=())).phases
    return [LoopPhase(is_first, block.counter(1), (*phases,))], spans
