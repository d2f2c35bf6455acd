"""The call phase, by which a chain's block runs the routine of one of its links."""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from saturant.backends.cpu.kernels.flow import I64, ScopedValue
from saturant.backends.cpu.kernels.lanes import store_at
from saturant.backends.cpu.kernels.loops import POINTER, Loops
from saturant.graph.dtypes import DType
from saturant.graph.sizes.expr import Size
from saturant.lowering.ir import Buffer, CallPhase, Scratch


def emit_call(code: Loops, phase: CallPhase, function: ir.Function) -> None:
    for field, size in phase.fields:
        code.values[field] = code.index(size)
    table = argument_table(code, phase.tensors, phase.sizes)
    scratch = code.pointer(Scratch(DType.u8, phase.scratch), 0)
    for block in code.count(phase.blocks):
        code.builder.call(function, [table.llvm, code.index(block).llvm, scratch.llvm])


def argument_table(code: Loops, tensors: Sequence[Buffer], sizes: Sequence[Size]) -> ScopedValue:
    """The arguments for a function that is called as a routine is, until the next such call."""
    words = [code.word(0, POINTER), *(code.pointer(x, 0) for x in tensors), *map(code.index, sizes)]
    room = f"alloca i64, i32 {len(words)}"
    table = code.pure(room, (), lambda builder: builder.line(POINTER, room))
    for position, word in enumerate(words):
        store_at(code, code.offset(table, position, DType.i64), DType.i64, word)
    return table


def new_function(module: ir.Module, name: str) -> ir.Function:
    """`void name(ptr arguments, i64 block, ptr scratch)`, as yet with no body."""
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [POINTER, I64, POINTER]), name)
    function.attributes.add("nounwind")
    return function
