"""The call phase, by which a chain's block runs the routine of one of its links."""

from __future__ import annotations

from llvmlite import ir

from saturant.backends.cpu.kernels.flow import I64
from saturant.backends.cpu.kernels.loops import POINTER, Loops
from saturant.graph.dtypes import DType
from saturant.lowering.ir import CallPhase, Scratch


def emit_call(code: Loops, phase: CallPhase, function: ir.Function) -> None:
    for field, size in phase.fields:
        code.values[field] = code.index(size)
    words = [
        code.word(0, POINTER),
        *(code.pointer(buffer, 0) for buffer in phase.tensors),
        *map(code.index, phase.sizes),
    ]
    scratch = code.pointer(Scratch(DType.u8, phase.scratch), 0)
    builder = code.builder
    table = builder.alloca(I64, len(words))
    table.type = POINTER
    for position, word in enumerate(words):
        builder.store(word.llvm, builder.gep(table, [I64(position)], source_etype=I64))
    for block in code.count(phase.blocks):
        code.builder.call(function, [table, code.index(block).llvm, scratch.llvm])
