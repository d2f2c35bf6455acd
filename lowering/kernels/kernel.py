"""Lowers one kernel of a plan to a routine and the arguments that it is called with."""

from __future__ import annotations

from dataclasses import replace
from typing import Protocol

from saturant.graph.plan import Frame, Kernel, KernelPlan
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Atom, Axis, Lookup, Size, SizeCall, product, replaced
from saturant.graph.sizes.valuation import Valuation
from saturant.lowering.ir import Argument, BlockSpan, Phase, Routine, transform
from saturant.lowering.kernels.axes import Variables
from saturant.lowering.kernels.bodies import Bodies
from saturant.lowering.kernels.gpu_phases import GpuPhasing
from saturant.lowering.kernels.lines import lower_lines
from saturant.lowering.kernels.mixes import Unrolling, has_mixes
from saturant.lowering.kernels.nest import Dot, Fold, LoopNest, NestBuilder
from saturant.lowering.kernels.phases import Phasing
from saturant.lowering.kernels.rows import lower_rows
from saturant.lowering.kernels.scans import lower_scan
from saturant.lowering.kernels.streams.routines import Streaming
from saturant.lowering.kernels.streams.scans import ScanPieces
from saturant.lowering.kernels.tiling import cpu, gpu
from saturant.lowering.kernels.tiling.common import Grid

#: Stands for the buffer between the two calls of a kernel, which is no node of the graph.
TOTALS = -1
_LOWERINGS = {str(Frame.Scans): lower_scan, str(Frame.Lines): lower_lines}


class _Source(Protocol):
    @property
    def tensors(self) -> tuple[int, ...]: ...

    @property
    def faults(self) -> tuple[int, ...]: ...


@dataclass(frozen=True)
class LoweredKernel:
    """A routine and what one launch passes to it. Sizes are in the graph's symbols."""

    routine: Routine
    tensors: tuple[int, ...]
    """The graph node behind each slot."""
    sizes: tuple[Size, ...]
    """The value of each `Argument`."""
    blocks: Size
    scratch_bytes: Size
    """What each worker needs."""
    faults: tuple[int, ...]
    """The `Gather` node behind each fault."""
    pieces: LoweredKernel | None = None
    """The call before this one, if the kernel is cut into pieces. Both take the tensor `TOTALS`."""
    totals_bytes: Size = 0


def lower_kernel(kernel: Kernel, plan: KernelPlan, threads: int) -> LoweredKernel:
    """The routine of a kernel, in blocks for this many threads."""
    is_empty = any(axis.extent == 0 for axis in kernel.axes)
    if kernel.frame and kernel.pieces and not is_empty:
        return _split_scan(kernel, plan)
    if kernel.frame:
        bodies = Bodies(kernel, plan)
        lower = _LOWERINGS.get(kernel.frame, lower_rows)
        return _nothing(bodies) if is_empty else lowered_from(bodies, *lower(bodies, threads))
    variables = Variables()
    unrolling = Unrolling(kernel, variables) if has_mixes(kernel) else None
    source = NestBuilder(unrolling.kernel if unrolling else kernel, plan)
    if is_empty:
        return _nothing(source)
    nest, tensors = source.nest(variables), len(source.tensors)
    if kernel.passes and all(isinstance(nest.steps[x[0].fold], Fold | Dot) for x in kernel.passes):
        return _streamed(Streaming(kernel, nest, tensors, plan, threads, variables), source)
    nest = nest.with_products_last()
    grid = tile(nest, plan, threads, variables, kernel.strips)
    if unrolling:
        phase = unrolling.phase(nest, tuple(span.axis for span in grid.spans))
        return named(Routine(tensors, grid.spans, (phase,)), source, grid.blocks, 0)
    phasing = (GpuPhasing if plan.target.gpu else Phasing)(nest, grid, plan.target, variables)
    routine = Routine(tensors, grid.spans, tuple(phasing.phases))
    return named(routine, source, grid.blocks, phasing.scratch_bytes)


def _streamed(streaming: Streaming, source: NestBuilder) -> LoweredKernel:
    def call(
        routine: Routine, blocks: Size, scratch: Size, tensors: tuple[int, ...]
    ) -> LoweredKernel:
        slots = (*tensors, *[TOTALS] * (routine.tensors - len(tensors)))
        return replace(named(routine, source, blocks, scratch), tensors=slots)

    kernel, tensors = source.kernel, source.tensors
    if not kernel.pieces:
        return call(*streaming.whole(), tensors)
    # The first call writes no result, whose memory it therefore does not need yet.
    first = call(*streaming.pieces(), tuple(x if x in kernel.reads else TOTALS for x in tensors))
    second = call(*streaming.merge(), tensors)
    return replace(second, pieces=first, totals_bytes=streaming.totals_bytes)


def _split_scan(kernel: Kernel, plan: KernelPlan) -> LoweredKernel:
    first = ScanPieces(kernel, plan, (*kernel.reads, TOTALS))
    second = ScanPieces(kernel, plan, (*dict.fromkeys((*kernel.reads, kernel.writes)), TOTALS))
    totals, scan = (
        lowered_from(first.bodies, *first.totals()),
        lowered_from(second.bodies, *second.scan()),
    )
    return replace(scan, pieces=totals, totals_bytes=first.bytes)


def tile(nest: LoopNest, plan: KernelPlan, threads: int, axes: Variables, strips: int = 0) -> Grid:
    """A nest's blocks on the plan's target."""
    if plan.target.gpu:
        return gpu.tile(nest, plan.target.gpu, Valuation(plan.sizes), axes, strips)
    return cpu.tile(nest, plan.target, threads, axes, strips)


def named(routine: Routine, source: _Source, blocks: Size, scratch: Size) -> LoweredKernel:
    """A routine with its axes numbered and its sizes made arguments."""
    names = _Names()
    routine = transform(routine, names.rename)
    sizes = tuple(names.sizes)
    return LoweredKernel(routine, source.tensors, sizes, blocks, scratch, source.faults)


def _nothing(source: _Source) -> LoweredKernel:
    return named(Routine(len(source.tensors), (), ()), source, 0, 0)


def lowered_from(
    bodies: Bodies, grid: tuple[BlockSpan, ...], phases: tuple[Phase, ...]
) -> LoweredKernel:
    """The routine of phases that were made with `bodies`."""
    blocks = product(span.block.extent for span in grid)
    return named(Routine(len(bodies.tensors), grid, phases), bodies, blocks, bodies.scratch_bytes)


class _Names:
    """Numbers axes and run-time sizes in the order in which a routine first uses them."""

    def __init__(self) -> None:
        self.sizes: list[Size] = []
        self._axes = 0
        self._atoms: dict[Atom, Size] = {}

    def rename(self, size: Size) -> Size:
        return replaced(size, self._atom)

    def _atom(self, atom: Atom) -> Size:
        if atom not in self._atoms:
            self._atoms[atom] = self._create(atom).expr
        return self._atoms[atom]

    def _create(self, atom: Atom) -> Atom:
        if not atom.is_index:
            self.sizes.append(atom.expr)
            return Argument(len(self.sizes) - 1, atom.nonnegative)
        operands = tuple(map(self.rename, atom.operands))
        if isinstance(atom, SizeCall):
            return SizeCall(atom.function, operands[0], operands[1], atom.nonnegative)
        if isinstance(atom, Lookup):
            return Lookup(atom.tensor, operands, self.rename(atom.extent))
        assert isinstance(atom, Axis)
        self._axes += 1
        return Axis(self._axes - 1, self.rename(atom.extent))
