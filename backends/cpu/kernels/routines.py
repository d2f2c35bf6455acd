"""A routine as a function of its argument table, a block's number and scratch memory."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from llvmlite import ir

from saturant.backends.cpu.kernels.calls import emit_call, new_function
from saturant.backends.cpu.kernels.contractions import emit_contract, emit_packing
from saturant.backends.cpu.kernels.decoding.sums import TileSums, sums_call
from saturant.backends.cpu.kernels.decoding.tiles import emit_decoding
from saturant.backends.cpu.kernels.flow import ScopedValue
from saturant.backends.cpu.kernels.lanes import load_at
from saturant.backends.cpu.kernels.limits import before_horizon
from saturant.backends.cpu.kernels.lines.scatters import emit_scatter
from saturant.backends.cpu.kernels.lines.sorts import emit_sort
from saturant.backends.cpu.kernels.loops import LoopRange, Loops, call
from saturant.backends.cpu.kernels.maps import emit_map
from saturant.backends.cpu.kernels.reductions import emit_reduce
from saturant.backends.cpu.kernels.rows import (
    emit_compress,
    emit_count,
    emit_each,
    emit_fetch,
    emit_let,
    emit_run,
)
from saturant.backends.cpu.kernels.scans import emit_scan
from saturant.backends.cpu.kernels.thin import emit_passing, emit_thin
from saturant.graph.sizes.expr import Size
from saturant.graph.target import Target
from saturant.lowering.ir import (
    BlockSpan,
    CallPhase,
    ContractPhase,
    DecodingPhase,
    MapPhase,
    PackingPhase,
    Phase,
    ReducePhase,
    Routine,
)
from saturant.lowering.kernels.lines import ScatterPhase, SortPhase
from saturant.lowering.kernels.row_phases import (
    Compress,
    CountPhase,
    Each,
    FetchPhase,
    Let,
    RunPhase,
)
from saturant.lowering.kernels.scans import ScanPhase
from saturant.lowering.kernels.streams.loop import LoopPhase
from saturant.lowering.kernels.thin import PassingPhase, ThinPhase

_EMITTERS: Mapping[type, Callable[[Loops, Any], None]] = {
    MapPhase: emit_map,
    ReducePhase: emit_reduce,
    ContractPhase: emit_contract,
    DecodingPhase: emit_decoding,
    PackingPhase: emit_packing,
    ScanPhase: emit_scan,
    ScatterPhase: emit_scatter,
    SortPhase: emit_sort,
    ThinPhase: emit_thin,
    PassingPhase: emit_passing,
    Each: lambda code, phase: emit_each(code, phase, _emit_phases),
    LoopPhase: lambda code, phase: _emit_loop(code, phase),
    Let: emit_let,
    RunPhase: emit_run,
    FetchPhase: emit_fetch,
    CountPhase: emit_count,
    Compress: emit_compress,
    CallPhase: lambda code, phase: emit_call(code, phase, _callee(code, phase.routine)),
}


def emit_routine(module: ir.Module, routine: Routine, target: Target, name: str) -> ir.Function:
    """Adds `void name(ptr arguments, i64 block, ptr scratch)` to a module.

    The arguments are 64-bit words: the address of the fault record, then those of the tensors,
    then the sizes. The first block to meet a bad index sets the record's three words to its
    fault's position plus one, the index and the extent; any that meets one returns at once.
    """
    function = new_function(module, name)
    code = Loops(function, target, routine.tensors)
    for _ in _place_block(code, routine):
        _emit_phases(code, routine.phases)
    code.builder.ret_void()
    return function


def shared_sums(routine: Routine) -> list[TileSums]:
    """The functions that a routine calls, which a program need compile only once."""
    return list(dict.fromkeys(x.sums for x in map(sums_call, routine.phases) if x))


def _callee(code: Loops, routine: Routine) -> ir.Function:
    """A routine as a function that only its module sees. Equal ones share it."""
    module = code.function.module
    name = f"link.{hashlib.sha256(repr(routine).encode()).hexdigest()[:16]}"
    if name not in module.globals:
        emit_routine(module, routine, code.target, name).linkage = "internal"
    return module.globals[name]


def _emit_phases(code: Loops, phases: Sequence[Phase]) -> None:
    for phase in phases:
        # What a `Let` or a `CountPhase` names must outlive it, so neither is inside a branch.
        for _ in (
            [None] if isinstance(phase, Let | CountPhase | Compress) else code.when(phase.guard)
        ):
            _EMITTERS[type(phase)](code, phase)


def _emit_loop(code: Loops, phase: LoopPhase) -> None:
    trips = code.range(phase.axis)
    if phase.horizon:
        trips = before_horizon(code, trips, phase.horizon)
    for _ in code.each(phase.axis, trips):
        conditions = []
        if flag := phase.condition:
            pointer = code.pointer(flag.buffer, flag.address)
            conditions.append(code.name(load_at(code, pointer, flag.dtype, 1)))
        for _ in code.when(conditions):
            _emit_phases(code, phase.phases)


def _place_block(code: Loops, routine: Routine) -> Iterator[None]:
    """Finds the block's coordinates and its part of each parallel axis, and loops over its run."""
    number = code.name(ScopedValue(code.function.args[1]))
    cut = [span for span in routine.grid if span.block.extent != 1]
    for span in routine.grid:
        code.ranges[span.axis] = LoopRange.of(0, span.axis.extent)
    for span in reversed(cut):
        coordinate = number if span is cut[0] else call("mod", number, span.blocks)
        _stand(code, span, coordinate * span.run)
        if span is not cut[0]:
            number = code.name(code.index(call("div", number, span.blocks)))
    if not cut or cut[-1].run == 1:
        yield
        return
    span = cut[-1]
    first = code.at[span.block]
    for step in code.count(call("min", span.run, span.block.extent - first)):
        _stand(code, span, first + step)
        yield


def _stand(code: Loops, span: BlockSpan, coordinate: Size) -> None:
    code.at[span.block] = coordinate = code.name(code.index(coordinate))
    code.ranges[span.axis] = LoopRange.of(0, span.axis.extent).piece(
        coordinate * span.tile, span.tile
    )
