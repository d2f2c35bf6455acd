"""The map phase. Neighbouring threads take neighbouring vectors of the last axis."""

from __future__ import annotations

from collections.abc import Sequence

from saturant.backends.cuda.kernels.bodies import compute, located, moving_with, run
from saturant.backends.cuda.kernels.code import Code, Number, add, variable
from saturant.graph.sizes.expr import Axis
from saturant.graph.sizes.strides import run_stride
from saturant.lowering.ir import LoopBody, MapPhase, Read, Slot

_VECTOR_BYTES, _MOST_LANES = 16, 4
#: A costlier body is not bound by memory, and would only be written out several times.
_LIGHT = 160


def emit_map(code: Code, phase: MapPhase) -> None:
    sweep(code, phase.axes, phase.body)


def sweep(code: Code, axes: Sequence[Axis], body: LoopBody, total: str = "") -> None:
    """Runs a body at each point of the axes' ranges."""
    counts = [code.range(axis).count for axis in axes]
    lanes = _lanes(code, body, axes[-1]) if axes else 1
    if lanes == 1:
        with code.loop("point", "thread", code.points(counts), code.team) as point:
            code.stand_at(axes, point)
            run(code, body, total)
        return
    *outer, inner = axes
    start, count = code.range(inner).start, code.range(inner).count
    vectors = -(-count // lanes) if isinstance(count, int) else f"({count} + {lanes - 1}) / {lanes}"
    counts[-1] = code.name("vectors", vectors)
    with code.loop("point", "thread", code.points(counts), code.team) as point:
        *steps, vector = code.coordinates(point, counts)
        for axis, step in zip(outer, steps, strict=True):
            code.define(axis, add(code.range(axis).start, step))
        passed = code.name("passed", f"{vector} * {lanes}")
        is_whole = isinstance(count, int) and count % lanes == 0
        real = lanes if is_whole else code.name("real", f"{count} - {passed}")
        _vector(code, body, inner, code.name("first", add(start, passed)), real, lanes, total)


def _lanes(code: Code, body: LoopBody, inner: Axis) -> int:
    """How many elements a thread takes at once: one, unless it stores them side by side."""
    part, moving = code.range(inner), moving_with(body, inner)
    reads = [x for x, moves in zip(body.steps, moving, strict=True) if moves and type(x) is Read]
    widths = [x.dtype.bytes for x in reads] + [x.buffer.dtype.bytes for x in body.stores]
    widest = max(widths, default=_VECTOR_BYTES)
    lanes = min(_VECTOR_BYTES // widest, _MOST_LANES)
    is_short = isinstance(part.count, int) and part.count < lanes
    if body.cost > _LIGHT or is_short or part.unit % lanes:
        return 1
    is_dense = all(run_stride(store.address, inner, lanes) == 1 for store in body.stores)
    return lanes if is_dense and any(isinstance(x.buffer, Slot) for x in body.accesses) else 1


def _vector(
    code: Code, body: LoopBody, inner: Axis, first: Number, real: Number, lanes: int, total: str
) -> None:
    """Runs a body for `lanes` values of an axis from `first`, or for the `real` ones if fewer."""
    moving = moving_with(body, inner)
    code.line(f"{code.index_type} {variable(inner)} = {first};")
    compute(code, body, (at for at, moves in enumerate(moving) if not moves))
    given = {}
    for at, step in enumerate(body.steps):
        if type(step) is Read and run_stride(step.address, inner, lanes) == 1:
            conditions = " && ".join(located(body, step))
            count = f"{conditions} ? {real} : 0" if conditions else real
            source = code.element(step.buffer, step.address)
            if not any(moving[arg] for arg in step.args):
                code.line(f"const auto in{at} = load<{lanes}>(&{source}, {count});")
                given[at] = f"in{at}.at[lane]"
    for at, store in enumerate(body.stores):
        code.line(f"Pack<{store.buffer.dtype}, {lanes}> out{at};")
    with code.block(f"UNROLLED(lane, {lanes})" + (f" if (lane < {real})" if real != lanes else "")):
        code.define(inner, f"{first} + lane")
        compute(code, body, (at for at, moves in enumerate(moving) if moves), total, given)
        for at, store in enumerate(body.stores):
            code.line(f"out{at}.at[lane] = v{store.value};")
    for at, store in enumerate(body.stores):
        code.line(f"store(&{code.element(store.buffer, store.address)}, out{at}, {real});")
