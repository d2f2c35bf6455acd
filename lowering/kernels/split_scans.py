"""The multi-block form of a scan, for one that is long and has too few rows to share out.

The scanned axis is cut into pieces. A first call leaves each piece's total in a buffer. After a
barrier, each block of a second call folds the totals before its piece and scans on from there.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from saturant.graph import plan as p
from saturant.graph.dtypes import FLOATS
from saturant.graph.ops.elementwise import neutral
from saturant.graph.ops.jagged import ANY_TOTAL
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product
from saturant.graph.sizes.valuation import Valuation
from saturant.lowering.ir import (
    BlockSpan,
    Const,
    LoopBody,
    MapPhase,
    Phase,
    Read,
    ReducePhase,
    Slot,
    Store,
    Total,
)
from saturant.lowering.kernels.bodies import Bodies
from saturant.lowering.kernels.kernel import LoweredKernel, lowered_from
from saturant.lowering.kernels.scans import BLOCKS_PER_THREAD, GRAIN, RUN, ScanPhase
from saturant.lowering.kernels.tiling.common import ceildiv

#: With fewer elements, a second pass and a barrier cost more than the other workers save.
_FEWEST_ELEMENTS = 1 << 18


class Passes(NamedTuple):
    """The two calls of a long scan, and the size of the buffer between them."""

    totals: LoweredKernel
    scan: LoweredKernel
    bytes: Size


def is_long_scan(kernel: p.Kernel, value: Valuation, threads: int) -> bool:
    """Whether a kernel is a scan that is better cut along its axis, at the example sizes.

    Sums and products of floats never are: their rounding would depend on the number of threads.
    """
    step = kernel.steps[kernel.result]
    if not isinstance(step, p.Running) or (
        step.dtype in FLOATS and step.function in ("Add", "Mul")
    ):
        return False
    # Lengths are checked one by one, which makes the first pass as slow as the second.
    if threads <= (1 if step.total is None else 2):
        return False
    others = [axis for axis in kernel.axes if axis != step.axis and step.total is None]
    rows = math.prod(value(axis.extent) for axis in others)
    together = RUN if others and kernel.axes[-1] != step.axis else 1
    return rows <= together * (threads - 1) and rows * value(step.axis.extent) >= _FEWEST_ELEMENTS


def lower_long_scan(kernel: p.Kernel, plan: p.KernelPlan, threads: int, totals: int) -> Passes:
    """`totals` is the tensor between the passes, which is no node of the graph."""
    first = _Pass(kernel, plan, threads, (*kernel.reads, totals))
    second = _Pass(kernel, plan, threads, (*dict.fromkeys((*kernel.reads, kernel.writes)), totals))
    size = first.rows * BLOCKS_PER_THREAD * threads * first.step.dtype.bytes
    return Passes(first.totals(), second.scan(), size)


class _Pass:
    def __init__(
        self, kernel: p.Kernel, plan: p.KernelPlan, threads: int, tensors: tuple[int, ...]
    ) -> None:
        step = kernel.steps[kernel.result]
        assert isinstance(step, p.Running)
        self.step, self.bodies = step, Bodies(kernel, plan)
        self.bodies.tensors, self.slot = tensors, Slot(step.dtype, len(tensors) - 1)
        self.term, (self.value,) = self.bodies.body(step.args)
        self.is_offsets = step.total is not None
        self.fault = self.bodies.faults.index(step.node) if self.is_offsets else None
        self.axes = () if self.is_offsets else tuple(x for x in kernel.axes if x != step.axis)
        self.across = bool(self.axes) and kernel.axes[-1] != step.axis
        self.rows = product(axis.extent for axis in self.axes)
        least = ceildiv(GRAIN, ar.maximum(self.rows, 1))
        even = ceildiv(step.axis.extent, BLOCKS_PER_THREAD * threads)
        self.tile = ar.maximum(ar.maximum(even, least), 1)
        self.pieces = ceildiv(step.axis.extent, self.tile)
        self.summed = self.pieces if self.is_offsets else ar.maximum(self.pieces - 1, 0)
        """The pieces whose totals are needed. That of the last one only checks lengths."""

    def totals(self) -> LoweredKernel:
        step, block = self.step, self.bodies.axis(self.summed)
        body = LoopBody((Total(step.dtype),), (Store(self.slot, self._address(block.expr), 0),))
        phase: Phase
        if self.is_offsets:
            loop = (), (), step.axis, False, step.dtype, step.function
            phase = ScanPhase(*loop, self.term, self.value, body, self.fault)
        else:
            partial = self.bodies.scratch(step.dtype, self.axes[-1].extent) if self.across else None
            fold = (step.axis,), step.dtype, step.function, self.term, (self.value,)
            phase = ReducePhase((self.rows,), self.axes, *fold, partial, body)
        return lowered_from(self.bodies, (BlockSpan(step.axis, block, self.tile),), (phase,))

    def scan(self) -> LoweredKernel:
        step, bodies, dtype = self.step, self.bodies, self.step.dtype
        block, piece = bodies.axis(ar.maximum(self.pieces, 1)), bodies.axis(self.summed)
        starts = bodies.scratch(dtype, (self.summed + 1) * self.rows)
        nothing = Const(dtype, neutral(step.function, dtype))
        term = LoopBody((Read(dtype, self.slot, self._address(piece.expr)),), ())
        kept = LoopBody((Total(dtype),), (Store(starts, self._address(piece.expr + 1), 0),))
        total, guard = None if step.total == ANY_TOTAL else step.total, (self.rows,)
        start = Read(dtype, starts, self._address(block.expr))
        steps = start, Total(dtype), p.Apply(dtype, step.function, (0, 1))
        body = LoopBody(steps, (self._store(2, step.axis.expr + 1),))
        fold = dtype, step.function
        phases: list[Phase] = [
            MapPhase(guard, self.axes, LoopBody((nothing,), (Store(starts, self._address(0), 0),))),
            ScanPhase(guard, self.axes, piece, False, *fold, term, 0, kept, self.fault, total),
            ScanPhase(guard, self.axes, step.axis, self.across, *fold, self.term, self.value, body),
        ]
        if self.is_offsets:
            phases.append(
                MapPhase((1 - block.expr,), (), LoopBody((nothing,), (self._store(0, 0),)))
            )
        return lowered_from(bodies, (BlockSpan(step.axis, block, self.tile),), tuple(phases))

    def _address(self, piece: Size) -> Size:
        """Where a piece's total lies, for the current row."""
        for axis in self.axes:
            piece = piece * axis.extent + axis.expr
        return piece

    def _store(self, value: int, offset: Size) -> Store:
        """The kernel's own store. Of offsets, it is that of the given one."""
        axes = self.bodies.kernel.axes if self.is_offsets else ()
        return self.bodies.store(value, dict.fromkeys(axes, offset))
