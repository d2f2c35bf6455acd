"""The phases that go through the rows of jagged columns.

A team takes each block, and goes through its rows in turn. Where those are short and need no
preparing, each thread instead finds the row of one element of the result, so none is idle and
stores are coalesced however uneven the rows are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from saturant.backends.cuda.kernels.bodies import compute, needed_by, run
from saturant.backends.cuda.kernels.code import Code, variable
from saturant.graph.plan import Locate
from saturant.graph.target import THREADS, WARP
from saturant.lowering.ir import Phase
from saturant.lowering.kernels.row_phases import (
    OVERRUN,
    Compress,
    CountPhase,
    Cut,
    Each,
    Let,
    RunPhase,
)

#: A mask over a flat array makes a column of so many rows.
_FEW_ROWS = 2

Emit = Callable[[Code, Sequence[Phase]], None]


def team_of(phase: Each) -> int:
    """A warp, unless there are too few rows to keep a block's warps busy."""
    rows = phase.row.extent
    return THREADS if isinstance(rows, int) and rows <= _FEW_ROWS else WARP


def emit_each(code: Code, phase: Each, emit: Emit) -> None:
    cut, row = phase.cut, phase.row
    if cut is None:
        part = code.range(row)
        with code.loop("row", part.start, f"{part.start} + {part.count}", 1) as number:
            code.define(row, number)
            emit(code, phase.phases)
        return
    part, rows = code.range(cut.span), code.index(row.extent)
    code.line(f"const i64 low = {part.start}, high = low + {part.count}, rows = {rows};")
    code.line(f"const i64* const offsets = {code.pointer(cut.offsets)};")
    code.line("const i64 first_row = row_at_together(offsets, rows, low);")
    code.line("const i64 last_row = row_at_together(offsets, rows, high - 1);")
    if all(isinstance(inner, Let) for inner in phase.phases[:-1]):
        with code.block(f"if ((last_row - first_row) * {code.team} > high - low)"):
            with code.loop("point", "low + thread", "high", code.team) as point:
                code.define(row, f"row_at(offsets, first_row, last_row, {point})")
                team, code.team = code.team, 1
                code.line("constexpr int thread = 0;")
                _part_of_row(code, phase, cut, (point, f"{point} + 1"), emit)
                code.team = team
            code.line("return;")
    with code.loop("row", "first_row", "last_row + 1", 1) as number:
        code.define(row, number)
        _part_of_row(code, phase, cut, ("low", "high"), emit)


def _part_of_row(code: Code, phase: Each, cut: Cut, points: tuple[str, str], emit: Emit) -> None:
    row, start, length = map(variable, (phase.row, cut.start, cut.length))
    code.define(cut.start, f"offsets[{row}]")
    code.define(cut.length, f"offsets[{row} + 1] - {start}")
    code.define(cut.first, f"Max<i64>({points[0]} - {row} - {start}, 0)")
    code.define(cut.stop, f"Min<i64>({points[1]} - {row} - {start}, {length})")
    with code.block(f"if ({variable(cut.first)} < {variable(cut.stop)})"):
        emit(code, phase.phases)


def emit_let(code: Code, phase: Let) -> None:
    code.line(f"i64 {variable(phase.field)};")
    with code.block():
        run(code, phase.body)
        code.line(f"{variable(phase.field)} = v{phase.value};")


def emit_run(code: Code, phase: RunPhase) -> None:
    with code.loop("step", "thread", code.number(phase.count), code.team) as step:
        code.define(phase.axis, f"{code.number(phase.first)} + {step}")
        run(code, phase.body)


def emit_count(code: Code, phase: CountPhase) -> None:
    field = variable(phase.field)
    code.reserve(THREADS * 8 * (code.team == THREADS))
    code.line(f"i64 {field} = 0;")
    with code.loop("step", "thread", code.number(phase.count), code.team, 2) as step:
        code.define(phase.axis, step)
        run(code, phase.body)
        code.line(f"{field} += v{phase.flag};")
    code.line(f"{field} = team_sum<{code.team}>({field}, workspace);")


def emit_compress(code: Code, phase: Compress) -> None:
    """Values are computed for the survivors that are needed alone, unless they can fault."""
    flags, body = phase.flags, phase.body
    checked = {at for at, step in enumerate(body.steps) if isinstance(step, Locate)}
    early = sorted({at for root in (phase.flag, *checked) for at in needed_by(body, root)})
    first, count = variable(flags.field), code.number(flags.count)
    code.reserve(THREADS * 8 * (code.team == THREADS))
    code.define(flags.field, code.index(phase.first))
    with code.block():
        code.line(f"const i64 stop = {code.index(phase.stop)};")
        code.line("i64 seen = 0;")
        with code.loop("done", 0, f"{count} && seen < stop", code.team) as done:
            # A thread past the end repeats the last element, and so needs no branch of its own.
            code.define(flags.axis, f"Min<i64>({done} + thread, {count} - 1)")
            compute(code, body, early)
            code.line(f"const bool is_kept = v{phase.flag} && {done} + thread < {count};")
            code.line(f"const i64 rank = rank_in_team<{code.team}>(is_kept, seen, workspace);")
            with code.block(f"if (is_kept && rank >= {first} && rank < stop)"):
                compute(code, body, needed_by(body, phase.value, early))
                code.line(
                    f"{code.pointer(phase.into)}[rank - {first} + {OVERRUN}] = v{phase.value};"
                )
