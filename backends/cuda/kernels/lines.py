"""The scatter and sort phases."""

from __future__ import annotations

from saturant.backends.cuda.kernels.bodies import run
from saturant.backends.cuda.kernels.code import Code, variable
from saturant.backends.cuda.kernels.folds import abreast, each_row
from saturant.backends.cuda.kernels.maps import emit_map
from saturant.graph.ops.lines import REPLACE
from saturant.graph.plan import Locate
from saturant.graph.target import THREADS
from saturant.lowering.kernels.lines import ScatterPhase, SortPhase


def emit_scatter(code: Code, phase: ScatterPhase) -> None:
    """A thread takes each line. Those that would idle share it, and fetch its updates together."""
    with code.when([f"{code.index(size)} > 0" for size in phase.fill.guard]):
        emit_map(code, phase.fill)
    code.barrier()
    store, located = phase.store, phase.term.steps[phase.place]
    assert isinstance(located, Locate)
    dtype, length, place = store.buffer.dtype, code.number(phase.along.extent), f"v{phase.place}"
    combined = "b" if phase.reduction == REPLACE else f"{phase.reduction}(a, b)"
    own = [f"{place} >= 0"]
    if phase.axis:
        part = code.range(phase.axis)
        own = [f"{place} >= {part.start}", f"{place} < {part.start} + {part.count}"]
    code.reserve(THREADS * (8 + dtype.bytes))
    rows = each_row(code, (*phase.outer, *phase.inner), *abreast(code))
    with rows, code.loop("done", 0, length, "lanes") as done:
        code.define(phase.along, f"{done} + lane")
        code.line(f"{dtype} x = {dtype}(), *to = nullptr;")
        with code.block(f"if (is_row && {variable(phase.along)} < {length})"):
            run(code, phase.term)
            code.line(f"x = v{store.value};")
            with code.when(own):
                code.line(f"to = &{code.element(store.buffer, store.address)};")
        fold = f"[]({dtype} a, {dtype} b) {{ return {combined}; }}"
        code.line(f"update_in_order(to, x, stride, lanes, workspace, {fold});")


def emit_sort(code: Code, phase: SortPhase) -> None:
    lengths = phase.stride or 0, phase.pitch, phase.length, phase.count
    sizes = (code.index(x, True) for x in lengths)
    operands = f"{code.pointer(phase.keys)}, {code.range(phase.line).count}, {', '.join(sizes)}"
    code.line(f"sort_lines<{code.team}, {str(phase.stride is not None).lower()}>({operands});")
