"""Cuts a launch into shares as `graph.dealing` says, and runs the blocks of a share."""

from __future__ import annotations

from llvmlite import ir

from saturant.backends.cpu.runtime import signals
from saturant.backends.cpu.runtime.emitter import Emitter, Value
from saturant.backends.cpu.runtime.records import WORD_BYTES, CallRecord, Event, Header, StepRecord
from saturant.graph.work_sharing import BLOCK_TIME, SHARE_TIME, SHARES_PER_WORKER, WORKER_TIME

_CALL_BYTES = len(CallRecord) * WORD_BYTES


def _ceildiv(e: Emitter, a: Value, b: Value) -> Value:
    return e.binary("udiv", e.add(a, e.sub(b, 1)), b)


def emit_deal(module: ir.Module) -> ir.Function:
    """`(frame, step)`: make a step's launch the current one, and give its number of shares."""
    e = Emitter(module, "deal", 2)
    frame, step = e.arguments
    line, counted = e.local(0), e.local(0)
    with e.records(frame, step, StepRecord.calls, StepRecord.calls_end, len(CallRecord)) as call:
        blocks = e.maximum(e.get(frame, e.get(call, CallRecord.block_count)), 0)
        whole = e.get(frame, e.get(call, CallRecord.time))
        each = e.add(e.binary("udiv", whole, e.maximum(blocks, 1)), BLOCK_TIME)
        e.refresh(call, CallRecord.fault, 0)
        e.refresh(call, CallRecord.blocks, blocks)
        e.refresh(call, CallRecord.block_time, each)
        e.refresh(call, CallRecord.begin, e.get(line))
        e.put(line, 0, e.add(e.get(line), e.mul(blocks, each)))
        e.put(counted, 0, e.add(e.get(counted), blocks))
    total = e.get(line)
    with e.when(e.test(total, "==", 0)):
        e.give(0)
    most = e.minimum(e.get(frame, Header.threads), e.get(counted))
    workers = e.maximum(e.minimum(most, e.binary("udiv", total, WORKER_TIME)), 1)
    first, end = (e.follow(frame, step, x) for x in (StepRecord.calls, StepRecord.calls_end))
    packed = e.maximum(_ceildiv(e, total, e.mul(workers, SHARES_PER_WORKER)), SHARE_TIME)
    is_lone = e.test(e.sub(end, first), "==", _CALL_BYTES)
    width = e.select(is_lone, e.get(first, CallRecord.block_time), packed)
    width = e.select(e.test(workers, "==", 1), total, width)
    e.put(step, StepRecord.workers, workers)
    e.put(frame, Header.first_call, first)
    e.put(frame, Header.calls_end, end)
    e.put(frame, Header.width, width)
    e.give(_ceildiv(e, total, width))
    return e.function


def _call_at(e: Emitter, frame: Value, point: Value) -> Value:
    """The last call of the current launch that begins no later than a point on its line."""
    low, high = e.local(e.get(frame, Header.first_call)), e.local(e.get(frame, Header.calls_end))
    with e.loop() as proceed_if:
        half = e.binary("udiv", e.sub(e.get(high), e.get(low)), 2 * _CALL_BYTES)
        proceed_if(e.test(half, ">", 0))
        middle = e.add(e.get(low), e.mul(half, _CALL_BYTES))
        e.put(e.select(e.test(e.get(middle, CallRecord.begin), "<=", point), low, high), 0, middle)
    return e.get(low)


def _blocks_before(e: Emitter, call: Value, point: Value) -> Value:
    """How many of a call's blocks have their middles before a point."""
    each = e.get(call, CallRecord.block_time)
    reach = e.sub(e.sub(point, e.get(call, CallRecord.begin)), e.binary("lshr", each, 1))
    return e.minimum(_ceildiv(e, e.maximum(reach, 0), each), e.get(call, CallRecord.blocks))


def emit_run(module: ir.Module) -> ir.Function:
    """`(frame, seat, share)`."""
    e = Emitter(module, "run_share", 3)
    frame, seat, share = e.arguments
    scratch = e.add(e.get(frame, Header.scratch), e.mul(seat, e.get(frame, Header.scratch_stride)))
    low = e.mul(share, e.get(frame, Header.width))
    high = e.add(low, e.get(frame, Header.width))
    traced = e.test(e.get(frame, Header.is_traced), "!=", 0)
    started = e.local(0)
    with e.count(_call_at(e, frame, low), e.get(frame, Header.calls_end), _CALL_BYTES) as call:
        with e.when(e.test(e.get(call, CallRecord.begin), ">=", high)):
            e.give()
        arguments = e.pointer(frame, e.get(call, CallRecord.arguments))
        with e.count(_blocks_before(e, call, low), _blocks_before(e, call, high)) as block:
            with e.when(signals.is_interrupted(e, frame)):
                e.give()
            with e.when(traced):
                e.put(started, 0, e.now())
            e.call_address(e.get(call, CallRecord.routine), arguments, block, e.pointer(scratch))
            with e.when(traced):
                record = e.binary("udiv", e.sub(call, frame), WORD_BYTES)
                _note(e, frame, (record, block, share, seat, e.get(started), e.now()))
            signals.after_block(e, frame, seat, e.get(call, CallRecord.block_time))
    e.give()
    return e.function


def _note(e: Emitter, frame: Value, event: tuple[Value, ...]) -> None:
    """Count an `Event`, and keep it if the trace has room."""
    number = e.atomic("add", frame, Header.events, 1)
    with e.when(e.test(number, "<", e.get(frame, Header.trace_capacity))):
        record = e.at(e.get(frame, Header.trace), e.mul(number, len(Event)))
        for field, value in zip(Event, event, strict=True):
            e.put(record, field, value)
