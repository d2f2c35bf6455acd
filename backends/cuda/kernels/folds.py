"""The reduce and scan phases. A power of two of threads shares each row, through shuffles."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from saturant.backends.cuda.kernels.bodies import constant, run
from saturant.backends.cuda.kernels.code import Code, Number, add
from saturant.graph.dtypes import FLOATS, DType, Scalar
from saturant.graph.ops.elementwise import neutral
from saturant.graph.ops.jagged import MAX_TOTAL
from saturant.graph.sizes.expr import Axis
from saturant.graph.target import THREADS
from saturant.lowering.ir import ReducePhase, running_dtype
from saturant.lowering.kernels.scans import ScanPhase

#: A sum of no more f32 terms than this is accurate enough without running totals in f64.
_SHORT_SUM = 1 << 12


def _fold(function: str, dtype: DType) -> str:
    return f"[]({dtype} a, {dtype} b) {{ return {function}(a, b); }}"


@contextmanager
def each_row(code: Code, axes: Sequence[Axis], lanes: str, stride: str) -> Iterator[None]:
    """A loop that all threads go round together. `lanes` of them, `stride` apart, share a row."""
    rows = code.points([code.range(axis).count for axis in axes])
    code.line(f"const int stride = {stride.format(rows=rows)};")
    code.line(f"const int lanes = {lanes.format(rows=rows)}, lane = thread / stride % lanes;")
    with code.loop("base", 0, rows, f"{code.team} / lanes") as base:
        row = code.name("row", f"{base} + thread / (stride * lanes) * stride + thread % stride")
        code.line(f"const bool is_row = {row} < {rows};")
        code.stand_at(axes, str(code.name("row", f"is_row ? {row} : 0")))
        yield


def _along(code: Code, length: Number) -> str:
    return f"row_lanes({{rows}}, {length}, {code.team})"


def abreast(code: Code) -> tuple[str, str]:
    """The lanes and the stride with which neighbouring threads take neighbouring rows."""
    return f"{code.team} / stride", f"power_of_two({{rows}}, {code.team})"


def emit_reduce(code: Code, phase: ReducePhase) -> None:
    dtype, function = phase.dtype, phase.function
    length = code.points([code.range(axis).count for axis in phase.over])
    is_short = isinstance(length, int) and length <= _SHORT_SUM
    running = dtype if is_short else running_dtype(function, dtype)
    code.reserve(THREADS * running.bytes * (code.team == THREADS))
    sharing = (_along(code, length), "1") if phase.partial is None else abreast(code)
    with each_row(code, phase.axes, *sharing):
        code.line(f"{running} total = {constant(neutral(function, running))};")
        with code.loop("term", "lane", f"(is_row ? {length} : 0)", "lanes", 2) as term:
            code.stand_at(phase.over, term)
            run(code, phase.term)
            *others, last = (f"v{factor}" for factor in phase.factors)
            if others and running == dtype and function == "Add":
                code.line(f"total = MultiplyAdd({others[0]}, {last}, total);")
            else:
                value = f"Mul({others[0]}, {last})" if others else last
                code.line(f"total = {function}(total, {running}({value}));")
        fold = _fold(function, running)
        code.line(f"total = fold_lanes(total, stride, lanes, workspace, {fold});")
        with code.block("if (is_row && lane == 0)"):
            run(code, phase.body, f"{dtype}(total)")


def emit_scan(code: Code, phase: ScanPhase) -> None:
    dtype, function, along = phase.dtype, phase.function, phase.along
    is_sum = function == "Add" and dtype in FLOATS  # Only -0 keeps the sign of a first zero.
    nothing = constant(Scalar.of(-0.0, dtype) if is_sum else neutral(function, dtype))
    start, length = code.range(along).start, code.range(along).count
    # Floats are added in order, as NumPy does: a tree would round, and overflow, differently.
    is_serial = phase.across or (dtype in FLOATS and function in ("Add", "Mul"))
    code.reserve(THREADS * dtype.bytes)
    with each_row(code, phase.axes, "1" if phase.across else _along(code, length), "1"):
        code.line(f"{dtype} carry = {nothing};")
        with code.loop("done", 0, length, "lanes") as done:
            code.line(f"const bool is_real = is_row && {done} + lane < {length};")
            code.define(along, add(start, f"{done} + lane"))
            code.line(f"{dtype} x = {nothing};")
            with code.block("if (is_real)"):
                run(code, phase.term)
                code.line(f"x = v{phase.value};")
            scan = "scan_in_order" if is_serial else "scan_lanes"
            operands = f"x, carry, lanes, workspace, {_fold(function, dtype)}"
            code.line(f"const {dtype} before = {scan}({operands}), total = {function}(before, x);")
            with code.block("if (is_real)"):
                if phase.fault is not None:
                    # A bad length spoils all later totals, which must not take the blame.
                    bad = f"u64(before) < {MAX_TOTAL}ull && u64(x | total) >= {MAX_TOTAL}ull"
                    place = code.index(-1 - along.expr, True)
                    code.line(f"if ({bad}) fail(item, {phase.fault}, x, {place});")
                run(code, phase.body, "total")
        if phase.fault is not None and phase.total is not None:
            code.barrier()
            total = code.index(phase.total, True)
            code.line(f"if (is_row && carry != {total}) fail(item, {phase.fault}, carry, {total});")
