"""The scatter phase. Its vectors lie across lines, so no two lanes store to one element."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from saturant.backends.cpu.kernels.bodies import apply, run
from saturant.backends.cpu.kernels.lanes import Lanes
from saturant.backends.cpu.kernels.loops import Loops
from saturant.backends.cpu.kernels.maps import emit_map
from saturant.backends.cpu.kernels.sweeps import sweep_body
from saturant.graph.ops.lines import REPLACE
from saturant.lowering.ir import LoopBody, MapPhase, Read
from saturant.lowering.kernels.lines import ScatterPhase


def emit_scatter(code: Loops, phase: ScatterPhase) -> None:
    for _ in code.when(phase.fill.guard):
        for _ in _unless_in_place(code, phase.fill):
            emit_map(code, phase.fill)
    buffer, address = phase.store.buffer, phase.store.address
    for _ in code.when([phase.along.extent]):
        for _ in code.nest((*phase.outer, phase.along)):
            for lanes in _slice(code, phase):
                value = run(lanes, phase.term)[phase.store.value]
                if phase.reduction != REPLACE:
                    for _ in code.when([], state := [lanes.spread(value)]):  # No loop hoists it.
                        old = lanes.load(buffer, address)
                        state[0] = apply(code, phase.reduction, buffer.dtype, old, state[0])
                    value = state[0]
                lanes.store(buffer, address, value)


def _unless_in_place(code: Loops, fill: MapPhase) -> Iterator[None]:
    """A body that does not run where it would copy each element onto itself."""
    (read, *others), (store,) = fill.body.steps, fill.body.stores
    if others or type(read) is not Read or read.address != store.address:
        return code.branch(None, [])
    ends = [code.pointer(access.buffer, 0) for access in (read, store)]
    return code.branch(code.pure("!=", ends, lambda b, x, y: b.icmp_unsigned("!=", x, y)), [])


def _slice(code: Loops, phase: ScatterPhase) -> Iterator[Lanes]:
    """Loops over the inner axes, which run if the update is for this block."""
    conditions = []
    if phase.axis:
        place = code.name(run(Lanes(code), LoopBody(phase.term.steps[: phase.place + 1], ()))[-1])
        own = code.range(phase.axis)
        conditions = [place - own.start + 1, own.start + own.count - place]
    for _ in code.when(conditions) if conditions else [None]:
        if not phase.inner:
            yield Lanes(code)
            continue
        *outer, inner = phase.inner
        body = replace(phase.term, stores=(phase.store,))
        for _ in code.nest(outer):
            yield from sweep_body(code, body, inner, code.range(inner))
