"""The native calls, which take a frame through its steps. They are compiled once a process."""

from __future__ import annotations

import ctypes
import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from llvmlite import ir

from saturant.backends.cpu import host, jit
from saturant.backends.cpu.runtime import abi, signals
from saturant.backends.cpu.runtime.emitter import C_INT, Emitter, Value
from saturant.backends.cpu.runtime.guests import RUN_WITH_GUESTS, emit_run_with_guests
from saturant.backends.cpu.runtime.operations import evaluate_operations
from saturant.backends.cpu.runtime.records import (
    WORD_BYTES,
    CallRecord,
    Header,
    InputRecord,
    Status,
    StepRecord,
)
from saturant.backends.cpu.runtime.shares import emit_deal, emit_run
from saturant.backends.cpu.runtime.workers import POOL, POOL_WORDS, Team
from saturant.graph.target import Target
from saturant.graph.work_sharing import BLOCK_TIME

_BIND, _RUN = "saturant_bind", "saturant_run"


def _emit_advance(module: ir.Module, deal: ir.Function, team: Team) -> ir.Function:
    """`(frame) -> Status`: take steps up to a pause. One that fails stays the current step."""
    e = Emitter(module, "advance", 1)
    (frame,) = e.arguments
    e.put(frame, Header.note, 0)
    with e.loop() as proceed_if:
        index = e.get(frame, Header.step)
        proceed_if(e.test(index, "<", e.get(frame, Header.steps_end)))
        step, following = e.at(frame, index), e.add(index, len(StepRecord))
        evaluate_operations(e, frame, step)
        with e.when(e.test(pause := e.get(step, StepRecord.pause), "!=", 0)):
            e.put(frame, Header.step, following)
            e.give(pause)
        _run_launch(e, frame, step, deal, team)
        e.put(frame, Header.step, following)
        with e.when(e.test(e.get(e.follow(frame, step, StepRecord.condition)), "!=", 0)):
            e.put(frame, Header.step, e.get(step, StepRecord.target))
            signals.after_block(e, frame, 0, BLOCK_TIME)  # A loop may have no blocks.
        with e.when(signals.is_interrupted(e, frame)):
            e.give(Status.interrupted)
        calls = e.records(frame, step, StepRecord.calls, StepRecord.calls_end, len(CallRecord))
        with calls as call, e.when(e.test(e.get(call, CallRecord.fault), "!=", 0)):
            e.put(frame, Header.step, index)
            e.give(Status.fault)
    e.give(Status.done)
    return e.function


def _run_launch(e: Emitter, frame: Value, step: Value, deal: ir.Function, team: Team) -> None:
    is_timed = e.get(step, StepRecord.is_timed)
    timed = e.test(e.mul(e.get(frame, Header.timed), is_timed), "!=", 0)
    with e.when(timed):
        e.put(step, StepRecord.started, e.now())
    with e.when(e.test(e.get(step, StepRecord.calls), "<", e.get(step, StepRecord.calls_end))):
        e.put(frame, Header.is_traced, e.mul(e.get(frame, Header.trace), is_timed))
        count = e.call(deal, frame, step)
        with e.when(e.test(count, "==", 1)):
            e.call(team.run, frame, 0, 0)
        with e.when(e.test(count, ">", 1)):
            e.call(team.share, frame, count, e.get(step, StepRecord.workers))
    with e.when(timed):
        e.put(step, StepRecord.ended, e.now())


def _require(e: Emitter, a: Value, relation: str, b: Value) -> None:
    with e.when(e.builder.not_(e.test(a, relation, b))):
        e.give(Status.refused)


def _bind_array(e: Emitter, frame: Value, record: Value, array: Value) -> None:
    _require(e, e.field(array, abi.TYPE), "==", e.get(frame, Header.array_type))
    dtype, rank = e.field(array, abi.ARRAY_DTYPE), e.get(record, InputRecord.rank)
    wanted = e.get(record, InputRecord.scalar_type)
    _require(e, e.field(dtype, abi.DTYPE_SCALAR_TYPE), "==", wanted)
    order = e.field(dtype, abi.DTYPE_BYTE_ORDER, ir.IntType(8))
    _require(e, order, "!=", abi.FOREIGN_BYTE_ORDER)
    flags = e.binary("and_", e.field(array, abi.ARRAY_FLAGS, C_INT), abi.CONTIGUOUS)
    _require(e, flags, "==", abi.CONTIGUOUS)
    _require(e, e.field(array, abi.ARRAY_RANK, C_INT), "==", rank)
    target, sizes = e.follow(frame, record, InputRecord.target), e.field(array, abi.ARRAY_SIZES)
    e.put(target, 0, e.field(array, abi.ARRAY_DATA))
    with e.count(0, rank) as axis:
        e.put(target, e.add(axis, 1), e.get(sizes, axis))


def _emit_bind(module: ir.Module, advance: ir.Function) -> None:
    e = Emitter(module, _BIND, 2, exported=True)
    frame, inputs = e.arguments
    e.put(frame, Header.step, e.get(frame, Header.steps))
    e.put(frame, Header.note, 0)
    first, count = e.follow(frame, frame, Header.inputs), e.field(inputs, abi.LENGTH)
    end = e.at(first, e.mul(count, len(InputRecord)))
    _require(e, end, "==", e.follow(frame, frame, Header.inputs_end))
    with e.count(0, count) as number:
        record = e.at(first, e.mul(number, len(InputRecord)))
        _bind_array(e, frame, record, e.get(e.add(inputs, abi.TUPLE_ITEMS), number))
    e.give(e.call(advance, frame))


def _runtime_module(target: Target) -> ir.Module:
    module = jit.new_module(target, "runtime")
    signals.emit_watch(module)
    deal, run = emit_deal(module), emit_run(module)
    team = Team(module, host.INSTRUCTION_SETS[target.name].architecture, run)
    advance = _emit_advance(module, deal, team)
    _emit_bind(module, advance)
    emit_run_with_guests(module, advance, team)
    e = Emitter(module, _RUN, 2, exported=True)
    frame, arrays = e.arguments
    e.put(frame, Header.arrays, arrays)
    e.put(frame, Header.watched_at, 0)
    status = e.call(advance, frame)
    e.call(team.dismiss, frame)
    e.give(status)
    return module


class EntryPoints(NamedTuple):
    """Each takes a frame's address and an object, and gives a `Status`."""

    bind: Callable[[ctypes.c_void_p, tuple[Any, ...]], int]
    """Starts a call on a tuple of inputs, and goes to the first pause. It holds the GIL."""
    run: Callable[[ctypes.c_void_p, list[Any]], int]
    """Goes on to the next pause or the end, given the call's arrays. It releases the GIL."""
    run_with_guests: Callable[..., int]
    """The same on OpenMP's threads."""
    library: jit.Library
    code: bytes


_loaded: list[EntryPoints] = []
"""Workers never exit, so their code is never freed. Of threads that race here, the first wins."""


def identity() -> str | None:
    """A digest of all that the code of the native calls depends on, if their source can be read."""
    digest = hashlib.sha256(repr((host.host_target().name, sys.platform, abi.TUPLE_ITEMS)).encode())
    paths = sorted(Path(__file__).parent.glob("*.py"))
    for path in paths:
        digest.update(path.read_bytes())
    return digest.hexdigest() if paths else None


def entry_point(recall: jit.Recall | None = None) -> EntryPoints:
    """The native calls."""
    if not _loaded:
        target = host.host_target()

        def make(number: int) -> bytes:
            return jit.compile_module(_runtime_module(target), target)

        code = recall((_RUN, target, abi.TYPE, abi.TUPLE_ITEMS), make)[1] if recall else make(0)
        library = jit.link([code], [_BIND, _RUN, RUN_WITH_GUESTS, POOL])
        # The child of a fork has none of the threads, and starts its own when it needs them.
        pool, pool_bytes = library[POOL], POOL_WORDS * WORD_BYTES
        os.register_at_fork(after_in_child=lambda: ctypes.memset(pool, 0, pool_bytes))
        types = ctypes.c_int64, ctypes.c_void_p, ctypes.py_object
        bind, run = ctypes.PYFUNCTYPE(*types), ctypes.CFUNCTYPE(*types)
        hosted = ctypes.CFUNCTYPE(*types, *[ctypes.c_int64] * 3)(library[RUN_WITH_GUESTS])
        _loaded.append(EntryPoints(bind(library[_BIND]), run(library[_RUN]), hosted, library, code))
    return _loaded[0]
