"""The product phase: operands go through shared memory, a tile at a time, into registers.

The next tile is fetched, through its prologue, while this one is multiplied. The totals then go
through shared memory too, so the epilogue is one coalesced loop whatever order it stores in.
"""

from __future__ import annotations

from typing import NamedTuple

from saturant.backends.cuda.kernels.bodies import compute, needed_by
from saturant.backends.cuda.kernels.code import AxisRange, Code, Number, add, variable
from saturant.backends.cuda.kernels.maps import sweep
from saturant.graph.dtypes import HALVES, DType
from saturant.graph.plan import Apply
from saturant.graph.sizes import strides
from saturant.graph.sizes.expr import Axis
from saturant.graph.target import THREADS
from saturant.lowering.ir import Read
from saturant.lowering.kernels.gpu_phases import StagedOperand, StagedProduct
from saturant.lowering.kernels.tiling.gpu import SIDE

#: The values of k in a tile, and the spare elements in each line of one. `product.cuh` has both.
_DEPTH, _PAD = 16, 4
_HALF_DEPTH, _HALF_PAD = 32, 8


class _TileSide(NamedTuple):
    """One operand's share of a tile."""

    name: str
    operand: StagedOperand
    axis: Axis
    size: int
    part: AxisRange


def half_type(phase: StagedProduct) -> DType | None:
    """The 16-bit type from which both operands are widened, if any. Tensor cores then serve."""
    found = set()
    for operand in (phase.left, phase.right):
        steps = operand.body.steps
        step = steps[operand.value]
        is_cast = isinstance(step, Apply) and step.function == "Cast"
        found.add(steps[step.args[0]].dtype if is_cast else phase.dtype)
    is_half = len(found) == 1 and found <= HALVES and phase.dtype is DType.f32
    return found.pop() if is_half else None


def emit_product(code: Code, phase: StagedProduct) -> None:
    batch = code.range(phase.batch)
    code.define(phase.batch, batch.start)
    outer = dict(code.ranges)
    rows, columns = code.range(phase.m), code.range(phase.n)
    with (
        code.loop("top", 0, rows.count, phase.height) as top,
        code.loop("left", 0, columns.count, phase.width) as left,
    ):
        sides = (
            _TileSide(
                "a", phase.left, phase.m, phase.height, _piece(code, rows, top, phase.height)
            ),
            _TileSide(
                "b", phase.right, phase.n, phase.width, _piece(code, columns, left, phase.width)
            ),
        )
        _multiply(code, phase, sides)
        code.ranges |= {side.axis: side.part for side in sides}
        row, column = (f"{variable(side.axis)} - {side.part.start}" for side in sides)
        order = strides.loop_order((phase.m, phase.n), (), [x.address for x in phase.body.stores])
        sweep(code, order, phase.body, f"tile.total({row}, {column})")
        code.barrier()
    code.ranges = outer


def _piece(code: Code, whole: AxisRange, passed: str, size: int) -> AxisRange:
    count: Number = size
    if not isinstance(whole.count, int) or whole.count % size:
        count = code.name("count", f"Min<{code.index_type}>({whole.count} - {passed}, {size})")
    return AxisRange(code.name("start", add(whole.start, passed)), count, SIDE)


def _multiply(code: Code, phase: StagedProduct, sides: tuple[_TileSide, _TileSide]) -> None:
    """Leaves the totals of one tile in shared memory."""
    half, height, width = half_type(phase), phase.height, phase.width
    dtype, depth = half or phase.dtype, _HALF_DEPTH if half else _DEPTH
    lines = height + width
    staged = lines * (_HALF_DEPTH + _HALF_PAD) if half else _DEPTH * (lines + 2 * _PAD)
    code.reserve(max(staged * dtype.bytes, height * (width + 1) * phase.dtype.bytes))
    code.line(f"{'TensorTile' if half else 'Tile'}<{dtype}, {height}, {width}> tile(workspace);")
    extent = code.name("depth", code.number(phase.k.extent))
    with code.loop("done", 0, f"{extent} + {depth}", depth) as done:
        places = []
        for side in sides:
            count = side.size * depth // THREADS
            places.append(place := _place(side, phase.k, depth))
            code.line(f"{dtype} {side.name}[{count}];")
            with code.block(f"UNROLLED(e, {count})"):
                code.line(f"const int line = {place[0]}, k = {place[1]};")
                code.line(f"{side.name}[e] = {dtype}();")
                with code.block(f"if (line < {side.part.count} && {done} + k < {extent})"):
                    code.define(side.axis, f"{side.part.start} + line")
                    code.define(phase.k, f"{done} + k")
                    body, value = side.operand.body, side.operand.value
                    value = body.steps[value].args[0] if half else value
                    compute(code, body, needed_by(body, value))
                    code.line(f"{side.name}[e] = v{value};")
        code.line(f"if ({done} > 0) tile.multiply();")
        code.barrier()
        code.line(f"if ({done} >= {extent}) break;")
        for side, (line, k) in zip(sides, places, strict=True):
            target = f"tile.{side.name}({line}, {k})"
            code.line(f"UNROLLED(e, {side.size * depth // THREADS}) {target} = {side.name}[e];")
        code.barrier()
    code.line("tile.finish();")
    code.barrier()


def _place(side: _TileSide, k: Axis, depth: int) -> tuple[str, str]:
    """The line and the k of a thread's element e. Neighbouring threads follow the memory."""
    reads = [step.address for step in side.operand.body.steps if isinstance(step, Read)]
    if strides.fastest((side.axis, k), reads) == k:
        return f"thread / {depth} + e * {THREADS // depth}", f"thread % {depth}"
    return f"thread % {side.size}", f"thread / {side.size} + e * {THREADS // side.size}"
