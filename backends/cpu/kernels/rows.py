"""The phases that go through the rows of jagged columns.

Rows are short and their lengths unpredictable, so a loop in one is whole vectors alone: the last
runs on past the row's end. Only where memory ends there is the rest done an element at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from saturant.backends.cpu.kernels import packing
from saturant.backends.cpu.kernels.bodies import apply, run
from saturant.backends.cpu.kernels.fetching import LINE
from saturant.backends.cpu.kernels.flow import ScopedValue, State
from saturant.backends.cpu.kernels.lanes import Lanes, load_at, prefetch
from saturant.backends.cpu.kernels.loops import LoopRange, Loops, call
from saturant.backends.cpu.kernels.sweeps import sweep_body
from saturant.graph.dtypes import DType
from saturant.graph.sizes.expr import Axis, Shape, Size, axes_of
from saturant.lowering.ir import LoopBody, Phase, Read
from saturant.lowering.kernels.row_phases import (
    OVERRUN,
    STRETCH,
    Compress,
    CountPhase,
    Cut,
    Each,
    FetchPhase,
    Let,
    RunPhase,
)

#: The registers for a body's widest value in each trip of a loop that stores, and of a selection.
_RUN_REGISTERS, _SELECT_REGISTERS = 2, 4


def _value(code: Loops, size: Size) -> Size:
    """An expression that is computed once, as it stands here."""
    return size if isinstance(size, int) else code.name(code.index(size))


def _least(*sizes: Size) -> Size:
    return reduce(lambda a, b: call("min", a, b), sizes)


def emit_each(code: Loops, phase: Each, emit: Callable[[Loops, Sequence[Phase]], None]) -> None:
    cut, row = phase.cut, phase.row
    if cut is None:
        for _ in code.nest([row]):
            emit(code, phase.phases)
        return
    part = code.range(cut.span)
    low, high = _value(code, part.start), _value(code, part.start + part.count)

    def offset(at: Size) -> Size:
        return code.name(Lanes(code).load(cut.offsets, at))

    first, last = (_row_at(code, cut, row.extent, point) for point in (low, high - 1))
    code.values[cut.end] = code.index(call("min", high - last, offset(last + 1)))
    for _ in code.each(row, LoopRange.of(first, last + 1 - first)):
        start = offset(row.expr)
        length = _value(code, offset(row.expr + 1) - start)
        begin = _value(code, call("max", low - row.expr - start, 0))
        stop = _value(code, call("min", high - row.expr - start, length))
        fields = (cut.start, cut.length, cut.first, cut.stop)
        code.values.update(zip(fields, map(code.index, (start, length, begin, stop)), strict=True))
        for _ in code.when([stop - begin]):
            emit(code, phase.phases)


def _row_at(code: Loops, cut: Cut, rows: Size, point: Size) -> Size:
    """The last row whose offset plus its number is at most `point`."""
    state = [code.integer(0), code.index(rows)]
    for _ in code.halvings(rows, state):
        base, left = map(code.name, state)
        half = _value(code, call("div", left, 2))
        probe = code.index(base + half)
        offset = load_at(code, code.pointer(cut.offsets, base + half), DType.i64, 1)
        is_past = code.less(code.index(point), code.instruction("add", offset, probe))
        state[:] = code.instruction("select", is_past, state[0], probe), code.index(left - half)
    return code.name(state[0])


def emit_let(code: Loops, phase: Let) -> None:
    state = [code.integer(0)]
    for _ in code.when([], state):  # The branch keeps its loads after the phases before it.
        state[0] = run(Lanes(code), phase.body)[phase.value]
    code.values[phase.field] = state[0]


def _lanes(code: Loops, body: LoopBody, axis: Axis, registers: int) -> int:
    moving: list[bool] = []
    for step in body.steps:
        own = step.address if isinstance(step, Read) else getattr(step, "value", 0)
        moving.append(axis in axes_of(own) or any(moving[arg] for arg in step.args))
    sizes = [step.dtype.bytes for step, moves in zip(body.steps, moving, strict=True) if moves]
    widest = max([1, *sizes, *(store.buffer.dtype.bytes for store in body.stores)])
    return min(registers * code.target.vector_bytes // widest, OVERRUN)


def _vectors(
    code: Loops, axis: Axis, part: LoopRange, lanes: int, room: Shape | None, state: State
) -> Iterator[tuple[Lanes, Size]]:
    """Loops through a range, each with its lanes and how many steps of the range are left."""
    first, count = _value(code, part.start), _value(code, part.count)
    done: Size = 0
    if room is not None:
        spare = _least(lanes - 1, *room)
        trips = _value(code, call("div", count + call("max", spare, 0), lanes))
        for number in code.count(trips, state):
            code.at[axis] = first + number * lanes
            yield Lanes(code, axis, lanes, lanes), count - number * lanes
        done = trips * lanes
    if room is None or not isinstance(_least(lanes - 1, *room), int):
        for _ in code.when([count - done], state):
            for _ in code.each(axis, LoopRange.of(first + done, count - done), state):
                yield Lanes(code), 1


def emit_run(code: Loops, phase: RunPhase) -> None:
    axis, body, part = phase.axis, phase.body, LoopRange(phase.first, phase.count)
    if phase.room is None:
        for lanes in sweep_body(
            code, body, axis, LoopRange(_value(code, part.start), _value(code, part.count))
        ):
            run(lanes, body)
        return
    width = _lanes(code, body, axis, _RUN_REGISTERS)
    for lanes, _ in _vectors(code, axis, part, width, phase.room, []):
        run(lanes, body)


def emit_fetch(code: Loops, phase: FetchPhase) -> None:
    body, read, line = phase.body, phase.read, LINE // phase.read.buffer.dtype.bytes
    places = {*range(0, phase.width, line), phase.width - 1}  # It may start within a line.
    for _ in code.each(phase.axis, LoopRange.of(phase.first, _value(code, phase.count))):
        index, dtype = run(Lanes(code), body)[phase.index], body.steps[phase.index].dtype
        if dtype.bytes < 8:
            index = apply(code, "Cast", dtype, index, result=DType.i64)
        code.values[phase.lookup] = index
        for place in sorted(places):
            prefetch(code, code.pointer(read.buffer, read.address + place), level=1)


def _bits(lanes: Lanes, flags: ScopedValue, left: Size) -> ScopedValue:
    """The flags of the lanes that are in the row."""
    code = lanes.code
    bits = code.pure("bits", (lanes.spread(flags),), packing.bits_of)
    return (
        bits if lanes.count == 1 else code.pure("low", (bits, code.index(left)), packing.low_bits)
    )


def _count(code: Loops, phase: CountPhase, part: LoopRange, room: Shape | None) -> ScopedValue:
    state, width = [code.integer(0)], _lanes(code, phase.body, phase.axis, _SELECT_REGISTERS)
    for _ in code.when([part.count], state):
        for lanes, left in _vectors(code, phase.axis, part, width, room, state):
            bits = _bits(lanes, run(lanes, phase.body)[phase.flag], left)
            state[0] = code.instruction("add", state[0], code.instruction("ctpop", bits))
    return state[0]


def emit_count(code: Loops, phase: CountPhase) -> None:
    code.values[phase.field] = _count(code, phase, LoopRange(0, phase.count), phase.room)


def _needed_part(code: Loops, phase: Compress) -> tuple[Size, Size, ScopedValue]:
    """The start and the end of what must be packed of a row, and the survivors before it."""
    flags, zero = phase.flags, code.integer(0)
    found = [zero, code.index(flags.count), zero]
    for _ in code.when([flags.count - 2 * STRETCH, phase.unread], found):
        state = [*found, zero]
        for number in code.count(call("div", flags.count, STRETCH), state):
            for _ in code.when([phase.stop - code.name(state[3])], state):
                stretch = LoopRange(number * STRETCH, STRETCH)
                more = _count(code, flags, stretch, flags.room and ())
                seen, end = (
                    code.instruction("add", state[3], more),
                    code.index(stretch.start + STRETCH),
                )
                is_reached = code.less(code.index(phase.first), seen)
                is_short = code.less(seen, code.index(phase.stop))
                state[:] = (
                    code.instruction("select", is_reached, state[0], end),
                    code.instruction("select", is_short, state[1], end),
                    code.instruction("select", is_reached, state[2], seen),
                    seen,
                )
        found[:] = state[:3]
    return code.name(found[0]), code.name(found[1]), found[2]


def emit_compress(code: Loops, phase: Compress) -> None:
    flags, body = phase.flags, phase.body
    first, stop, code.values[flags.field] = _needed_part(code, phase)
    state, width = [code.integer(OVERRUN)], _lanes(code, body, flags.axis, _SELECT_REGISTERS)
    for _ in code.when([stop - first, phase.stop - phase.first], state):
        part = LoopRange(first, stop - first)
        for lanes, left in _vectors(code, flags.axis, part, width, flags.room, state):
            values = run(lanes, body)
            bits, value = _bits(lanes, values[phase.flag], left), lanes.spread(values[phase.value])
            operands = (x.llvm for x in (code.pointer(phase.into, 0), state[0], bits, value))
            state[0] = code.here(packing.store_flagged(code.builder, code.target, *operands))
