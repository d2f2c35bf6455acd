"""The native meaning of a table's operations."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from llvmlite import ir

from saturant.backends.cpu.runtime.emitter import Emitter, Value, word
from saturant.backends.cpu.runtime.records import (
    Header,
    MemoryRecord,
    Opcode,
    Operation,
    Status,
    StepRecord,
)
from saturant.graph.work_sharing import MAX_TIME


def _checked(e: Emitter, operation: str, a: Value, b: Value) -> Value:
    """Gives up on the call if the result overflows."""
    result = e.binary(f"s{operation}_with_overflow", a, b)
    with e.when(e.builder.extract_value(result, 1)):
        e.give(Status.refused)
    return e.builder.extract_value(result, 0)


def _divmod(e: Emitter, a: Value, b: Value) -> tuple[Value, Value]:
    # The hardware traps on a divisor of 0, and on -1 with the least dividend.
    trivial = e.builder.icmp_unsigned("<=", e.add(b, 1), word(2))
    divisor = e.select(trivial, 1, b)
    quotient = _checked(e, "mul", e.binary("sdiv", a, divisor), e.select(trivial, b, 1))
    remainder = e.binary("srem", a, divisor)
    opposed = e.test(e.binary("xor", remainder, b), "<", 0)
    rounded_up = e.select(e.builder.and_(opposed, e.test(remainder, "!=", 0)), 1, 0)
    return e.sub(quotient, rounded_up), e.add(remainder, e.mul(rounded_up, b))


def _scale(e: Emitter, a: Value, b: Value) -> Value:
    result = e.binary("smul_with_overflow", a, e.maximum(b, 0))
    exact = e.minimum(e.builder.extract_value(result, 0), MAX_TIME)
    return e.select(e.builder.extract_value(result, 1), MAX_TIME, exact)


def _last(e: Emitter, a: Value, b: Value) -> Value:
    return e.get(e.select(e.test(b, ">", 0), e.at(a, e.sub(b, 1)), e.local(-1)))


def _flag(e: Emitter, a: Value, b: Value) -> Value:
    return e.select(e.test(e.field(a, 0, ir.IntType(8)), "!=", 0), 1, 0)


def _avoid(e: Emitter, pair: Value, address: Value) -> None:
    with e.when(e.test(e.get(pair, MemoryRecord.address), "==", address)):
        for field in MemoryRecord:
            first, second = e.get(pair, field), e.get(pair, field + len(MemoryRecord))
            e.put(pair, field, second)
            e.put(pair, field + len(MemoryRecord), first)


_MEANINGS: Mapping[Opcode, Callable[[Emitter, Value, Value], Value]] = {
    Opcode.add: lambda e, a, b: _checked(e, "add", a, b),
    Opcode.mul: lambda e, a, b: _checked(e, "mul", a, b),
    Opcode.div: lambda e, a, b: _divmod(e, a, b)[0],
    Opcode.mod: lambda e, a, b: _divmod(e, a, b)[1],
    Opcode.min: Emitter.minimum,
    Opcode.max: Emitter.maximum,
    Opcode.load: lambda e, a, b: e.get(e.add(a, b)),
    Opcode.scale: _scale,
    Opcode.last: _last,
    Opcode.flag: _flag,
    Opcode.move: lambda e, a, b: a,
    Opcode.less: lambda e, a, b: e.select(e.test(a, "<", b), 1, 0),
    Opcode.differ: lambda e, a, b: e.select(e.test(a, "!=", b), 1, 0),
}
_FAILURES: Mapping[Opcode, Callable[[Emitter, Value, Value], Value]] = {
    Opcode.equal: lambda e, a, b: e.test(a, "!=", b),
    Opcode.at_most: lambda e, a, b: e.test(a, ">", b),
    Opcode.within: lambda e, a, b: e.builder.icmp_unsigned(">", a, b),
    Opcode.room: lambda e, a, b: e.test(a, ">", b),
    Opcode.spare: lambda e, a, b: e.test(a, ">", b),
}
_STATUSES = {Opcode.room: Status.short, Opcode.spare: Status.full}


def evaluate_operations(e: Emitter, frame: Value, step: Value) -> None:
    """Run a step's operations. The function returns a `Status` if one of them fails."""
    fields = StepRecord.operations, StepRecord.operations_end
    with e.records(frame, step, *fields, len(Operation)) as row:
        a, b = (e.get(frame, e.get(row, side)) for side in (Operation.left, Operation.right))
        target = e.get(row, Operation.target)
        after = e.function.append_basic_block()
        switch = e.builder.switch(e.get(row, Operation.code), after)
        for code in Opcode:
            case = e.function.append_basic_block()
            switch.add_case(word(code), case)
            e.builder.position_at_end(case)
            if code in _MEANINGS:
                e.refresh(frame, target, _MEANINGS[code](e, a, b))
            elif code is Opcode.avoid:
                _avoid(e, e.at(frame, target), a)
            else:
                with e.when(_FAILURES[code](e, a, b)):
                    e.put(frame, Header.note, target)
                    e.put(frame, Header.wanted, a)
                    e.give(_STATUSES.get(code, Status.refused))
            e.builder.branch(after)
        e.builder.position_at_end(after)
