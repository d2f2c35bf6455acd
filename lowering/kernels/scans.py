"""The scan phase, and the lowering of kernels that carry a running total."""

from __future__ import annotations

from collections.abc import Iterator

from saturant.graph import plan as p
from saturant.graph.dtypes import DType
from saturant.graph.ops.jagged import ANY_TOTAL
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import ceildiv
from saturant.graph.sizes.expr import Axis, Shape, Size, product
from saturant.lowering.ir import BlockSpan, Const, LoopBody, MapPhase, Phase, Store, Total
from saturant.lowering.kernels.bodies import Bodies

#: The fewest elements that repay a block of their own.
GRAIN = 1 << 14
BLOCKS_PER_THREAD = 4
#: A tile across the scanned axis is a multiple of this.
RUN = 16


@dataclass(frozen=True)
class ScanPhase:
    """At each point of `axes`, goes along `along`, folds in a step of `term`, and runs `body`.

    The `Total` is that of the values so far. If `across`, memory is contiguous along the last of
    `axes`. With a `fault`, the values are lengths: none may be negative or absurdly large, and
    they must add up to `total` if there is one.
    """

    guard: Shape
    axes: tuple[Axis, ...]
    along: Axis
    across: bool
    dtype: DType
    function: str
    term: LoopBody
    value: int
    body: LoopBody
    fault: int | None = None
    total: Size | None = None

    def lines(self) -> Iterator[str]:
        yield f"scan {self.along} < {self.along.extent} in ({', '.join(map(str, self.axes))})"
        yield from self.term.lines()
        yield f"  total = {self.function} of v{self.value} so far"
        yield from self.body.lines()


def lower_scan(bodies: Bodies, threads: int) -> tuple[tuple[BlockSpan, ...], tuple[Phase, ...]]:
    """The grid and the phases of a kernel whose frame is `Scans`."""
    kernel = bodies.kernel
    step = kernel.steps[kernel.result]
    if not isinstance(step, p.Running):  # The axis has one element.
        return (), (MapPhase((), kernel.axes, bodies.body((), [bodies.store(kernel.result)])[0]),)
    term, (value,) = bodies.body(step.args)
    if step.total is not None:
        return (), _offsets(bodies, step, term, value)
    axes = tuple(axis for axis in kernel.axes if axis != step.axis)
    across = kernel.axes[-1] != step.axis
    body = LoopBody((Total(step.dtype),), (bodies.store(0),))
    scan = ScanPhase((), axes, step.axis, across, step.dtype, step.function, term, value, body)
    if not axes:
        return (), (scan,)
    cut = axes[0]
    rest = ar.maximum(product(axis.extent for axis in kernel.axes if axis != cut), 1)
    tile = ar.maximum(ceildiv(cut.extent, BLOCKS_PER_THREAD * threads), ceildiv(GRAIN, rest))
    tile = ceildiv(tile, RUN) * RUN if across and len(axes) == 1 else tile
    return (BlockSpan(cut, bodies.axis(ceildiv(cut.extent, ar.maximum(tile, 1))), tile),), (scan,)


def _offsets(bodies: Bodies, step: p.Running, term: LoopBody, value: int) -> tuple[Phase, ...]:
    def store(position: Size) -> Store:
        return bodies.store(0, dict.fromkeys(bodies.kernel.axes, position))

    first = MapPhase((), (), LoopBody((Const(DType.i64, 0),), (store(0),)))
    body = LoopBody((Total(DType.i64),), (store(step.axis.expr + 1),))
    fault, total = bodies.faults.index(step.node), None if step.total == ANY_TOTAL else step.total
    return first, ScanPhase(
        (), (), step.axis, False, DType.i64, "Add", term, value, body, fault, total
    )
