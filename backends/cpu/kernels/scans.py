"""The scan phase."""

from __future__ import annotations

from llvmlite import ir

from saturant.backends.cpu.kernels.bodies import apply, constant, return_if_bad, run
from saturant.backends.cpu.kernels.flow import I64, ScopedValue
from saturant.backends.cpu.kernels.lanes import Lanes
from saturant.backends.cpu.kernels.loops import POINTER, Loops
from saturant.backends.cpu.kernels.sweeps import choose_widths, sweep
from saturant.graph.dtypes import FLOATS, Scalar
from saturant.graph.ops.elementwise import neutral
from saturant.graph.ops.jagged import MAX_TOTAL
from saturant.graph.sizes.expr import Size
from saturant.lowering.kernels.scans import ScanPhase


def emit_scan(code: Loops, phase: ScanPhase) -> None:
    if not phase.across:
        for _ in code.nest(phase.axes):
            _scan(Lanes(code), phase)
        return
    *outer, inner = phase.axes
    part = code.range(inner)
    for _ in code.nest(outer):
        for lanes in sweep(code, inner, part, choose_widths(code, phase.term, inner, part, True)):
            _scan(lanes, phase)


def _scan(lanes: Lanes, phase: ScanPhase) -> None:
    code, dtype, extent = lanes.code, phase.dtype, phase.along.extent
    is_sum = phase.function == "Add" and dtype in FLOATS  # Only -0 keeps the sign of a first zero.
    start = Scalar.of(-0.0, dtype) if is_sum else neutral(phase.function, dtype)
    state = [lanes.spread(constant(code, start))]
    for _ in code.when([extent], state):
        for _ in code.each(phase.along, code.range(phase.along), state):
            value = run(lanes, phase.term)[phase.value]
            state[0] = apply(code, phase.function, dtype, state[0], value)
            if phase.fault is not None:
                both = code.instruction("or_", value, state[0])
                _fail(code, phase.fault, (">=", both, MAX_TOTAL), value, -1 - phase.along.expr)
            run(lanes, phase.body, state[0])
    if phase.fault is not None and phase.total is not None:
        _fail(code, phase.fault, ("!=", state[0], phase.total), state[0], phase.total)


def _fail(
    code: Loops, fault: int, test: tuple[str, ScopedValue, Size], value: ScopedValue, bound: Size
) -> None:
    """Leaves the function, with a value and a bound for the message, if an unsigned test holds."""
    relation, left, right = test
    words = [x.llvm for x in (code.word(0, POINTER), code.index(right), code.index(bound))]
    builder: ir.IRBuilder = code.builder
    bad = builder.icmp_unsigned(relation, left.llvm, words[1])
    return_if_bad(builder, words[0], bad, (I64(fault + 1), value.llvm, words[2]))
