"""Finds what made native code give up on a call, and words it."""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import NoReturn

from saturant.backends.binding import fault_error
from saturant.backends.cpu.runtime import signals
from saturant.backends.cpu.runtime.frame import CallFrame
from saturant.backends.cpu.runtime.records import Header, Status
from saturant.backends.cpu.runtime.stores import Full
from saturant.backends.cpu.runtime.table import ProgramWords
from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError, InputError
from saturant.graph.interpreter import index_error

_SHOWN_SYMBOLS = 4


def fail(status: int, frame: CallFrame, inputs: Sequence[Array]) -> NoReturn:
    """Raise the error of a call on these inputs, which names each region that it was in."""
    if status == Status.full:
        raise Full
    if status == Status.interrupted:
        signals.reraise(frame.words)
    program = frame.table.owners[frame.step]
    try:
        if status == Status.fault:
            raise fault_error(program.linked.binder.graph, *frame.fault())
        _refuse(frame, program, inputs)
    except InputError as inner:
        error = inner
    while nesting := program.nesting:
        program, number = nesting.outer, nesting.number
        place = f"its {nesting.name}" if number is None else f"iteration {frame.words[number]}"
        error = type(error)(f"in {place}: {error}")
        error = index_error(program.linked.binder.graph, nesting.host, error)
    raise error


def _refuse(frame: CallFrame, program: ProgramWords, inputs: Sequence[Array]) -> NoReturn:
    if complaint := frame.table.complaints.get(int(frame.words[Header.note])):
        raise complaint(frame.words)
    binder = program.linked.binder
    if program.nesting:
        binding = binder.solve([tuple(frame.words[list(x.shape)].tolist()) for x in program.inputs])
    else:
        binding = binder.bind(inputs)[1]
    symbols = binding.symbols | frame.symbols(program)
    binder.require_counts(symbols)
    largest = heapq.nlargest(_SHOWN_SYMBOLS, symbols, symbols.__getitem__)
    shown = ", ".join(f"{name!r} is {symbols[name]}" for name in largest)
    raise AllocationError(f"the program's sizes overflow 64 bits ({shown})")
