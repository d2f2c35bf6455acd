"""The map phase."""

from __future__ import annotations

from saturant.backends.cpu.kernels.bodies import run
from saturant.backends.cpu.kernels.lanes import Lanes, picks_lanes, transpose
from saturant.backends.cpu.kernels.limits import limited
from saturant.backends.cpu.kernels.loops import LoopRange, Loops, call
from saturant.backends.cpu.kernels.sweeps import sweep_body
from saturant.graph.sizes.arithmetic import content
from saturant.graph.sizes.expr import Axis
from saturant.graph.sizes.strides import is_scattered, run_stride
from saturant.lowering.ir import LoopBody, MapPhase, Read

#: The greatest side of a square that is transposed in registers.
_SIDE = 8
#: The same for a body that is little more than a copy, where such squares leave no edges.
_WIDE, _COPY = 16, 8
#: The costliest body that is written out once for each row of such a square.
_LIGHT = 64


def emit_map(code: Loops, phase: MapPhase) -> None:
    body = phase.body
    if not phase.axes:
        run(Lanes(code), body)
    elif square := _square(code, phase):
        for _ in code.nest(phase.axes[:-2]):
            _transposing(code, body, phase.axes[-2], phase.axes[-1], *square)
    else:
        *outer, inner = phase.axes
        for _ in code.nest(outer):
            for lanes in sweep_body(
                code, body, inner, limited(code, code.range(inner), phase.limit)
            ):
                run(lanes, body)


def _square(code: Loops, phase: MapPhase) -> tuple[int, dict[int, Read]] | None:
    """The side of a square that turns every scattered read into adjacent ones, and those reads."""
    body = phase.body
    if len(phase.axes) < 2 or phase.limit or body.cost > _LIGHT:
        return None
    down, along = phase.axes[-2:]
    rows, columns = code.range(down), code.range(along)
    steps = enumerate(body.steps)
    reads = {i: x for i, x in steps if isinstance(x, Read) and is_scattered(x.address, along)}
    if all(picks_lanes(x.buffer, x.address, along) for x in reads.values()):
        return None
    is_wide = body.cost <= _COPY and rows.unit % _WIDE == columns.unit % _WIDE == 0
    side = min([_WIDE if is_wide else _SIDE, *(code.target.lanes(x.dtype) for x in reads.values())])
    while side > max(min(rows.most, columns.most), 1):
        side //= 2
    high = 1 if content(rows.start) % side else side
    adjacent = all(
        type(x) is Read and not x.args and run_stride(x.address, down, high) == 1
        for x in reads.values()
    )
    return (side, reads) if side > 1 and adjacent else None


def _transposing(
    code: Loops, body: LoopBody, down: Axis, along: Axis, side: int, reads: dict[int, Read]
) -> None:
    """Covers two axes with squares, and their edges element by element."""
    rows, columns = code.range(down), code.range(along)
    high, wide = call("div", rows.count, side), call("div", columns.count, side)
    for i in code.count(high):
        for j in code.count(wide):
            row, column = rows.start + i * side, columns.start + j * side
            code.at[down] = row
            squares, upright = {}, Lanes(code, down, side, side, content(row) % side == 0)
            for position, read in reads.items():
                loaded = []
                for lane in range(side):
                    code.at[along] = column + lane
                    loaded.append(upright.load(read.buffer, read.address))
                squares[position] = transpose(code, loaded)
            lanes = Lanes(code, along, side, side, content(column) % side == 0)
            for lane in range(side):
                code.at[down], code.at[along] = row + lane, column
                run(lanes, body, given={at: square[lane] for at, square in squares.items()})
    edges = []
    if columns.unit % side:
        rest = LoopRange.of(columns.start + wide * side, call("mod", columns.count, side))
        edges.append((LoopRange.of(rows.start, high * side), rest))
    if rows.unit % side:
        edges.append(
            (LoopRange.of(rows.start + high * side, call("mod", rows.count, side)), columns)
        )
    for some_rows, some_columns in edges:
        for _ in code.each(along, some_columns):
            for _ in code.each(down, some_rows):
                run(Lanes(code), body)
