"""A scan whose axis is cut into pieces.

A first call leaves each piece's total in a buffer. After a barrier, each block of a second call
folds the totals before its piece and scans on from there.
"""

from __future__ import annotations

from saturant.graph import plan as p
from saturant.graph.ops.elementwise import neutral
from saturant.graph.ops.jagged import ANY_TOTAL
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import ceildiv, share
from saturant.graph.sizes.expr import Size, product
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
from saturant.lowering.kernels.scans import ScanPhase

_Blocks = tuple[tuple[BlockSpan, ...], tuple[Phase, ...]]


class ScanPieces:
    """Lowers either call, which takes `tensors`. The last of those is the buffer of totals."""

    def __init__(self, kernel: p.Kernel, plan: p.KernelPlan, tensors: tuple[int, ...]) -> None:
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
        self.tile = share(step.axis.extent, kernel.pieces, 1)
        self.pieces = ceildiv(step.axis.extent, self.tile)
        self.summed = self.pieces if self.is_offsets else ar.maximum(self.pieces - 1, 0)
        """The pieces whose totals are needed. That of the last one only checks lengths."""
        self.bytes = self.rows * ar.maximum(self.pieces, 1) * step.dtype.bytes

    def totals(self) -> _Blocks:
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
        return (BlockSpan(step.axis, block, self.tile),), (phase,)

    def scan(self) -> _Blocks:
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
        return (BlockSpan(step.axis, block, self.tile),), tuple(phases)

    def _address(self, piece: Size) -> Size:
        """Where a piece's total lies, for the current row."""
        for axis in self.axes:
            piece = piece * axis.extent + axis.expr
        return piece

    def _store(self, value: int, offset: Size) -> Store:
        """The kernel's own store. Of offsets, it is that of the given one."""
        axes = self.bodies.kernel.axes if self.is_offsets else ()
        return self.bodies.store(value, dict.fromkeys(axes, offset))
