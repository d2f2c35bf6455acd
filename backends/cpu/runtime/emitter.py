"""Structured control flow over i64 words, in which the run time is written."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partialmethod
from typing import Any, TypeAlias

from llvmlite import ir

from saturant.backends.cpu.runtime.records import WORD_BYTES
from saturant.backends.cpu.writer import TextBuilder

Value: TypeAlias = Any
"""An LLVM value, or a Python int for a constant word. An address is a word too."""

WORD = ir.IntType(64)
C_INT = ir.IntType(32)
POINTER = ir.PointerType()
_ORDER = "seq_cst"


def word(value: Value) -> Value:
    return WORD(int(value)) if isinstance(value, int) else value


class Emitter:
    """Writes one function, which takes words and returns a word."""

    def __init__(self, module: ir.Module, name: str, arity: int, exported: bool = False) -> None:
        self.module = module
        self.function = ir.Function(module, ir.FunctionType(WORD, [WORD] * arity), name)
        self.function.linkage = "" if exported else "internal"
        self.arguments = self.function.args
        entry, body = (self.function.append_basic_block() for _ in range(2))
        self._entry = TextBuilder(entry)
        self._entry.position_before(self._entry.branch(body))
        self.builder = TextBuilder(body)

    def binary(self, instruction: str, a: Value, b: Value) -> Value:
        return getattr(self.builder, instruction)(word(a), word(b))

    add = partialmethod(binary, "add")
    sub = partialmethod(binary, "sub")
    mul = partialmethod(binary, "mul")

    def test(self, a: Value, relation: str, b: Value) -> Value:
        return self.builder.icmp_signed(relation, word(a), word(b))

    def select(self, condition: Value, a: Value, b: Value) -> Value:
        return self.builder.select(condition, word(a), word(b))

    def minimum(self, a: Value, b: Value) -> Value:
        return self.select(self.test(a, "<", b), a, b)

    def maximum(self, a: Value, b: Value) -> Value:
        return self.select(self.test(a, ">", b), a, b)

    def at(self, record: Value, index: Value) -> Value:
        """The address of a record's word."""
        return self.add(record, self.mul(index, WORD_BYTES))

    def pointer(self, record: Value, index: Value = 0) -> Value:
        return self.builder.inttoptr(self.at(record, index), POINTER)

    def get(self, record: Value, index: Value = 0) -> Value:
        return self.builder.load(self.pointer(record, index), typ=WORD)

    def field(self, address: Value, offset: int, type: ir.Type = WORD) -> Value:
        """The unsigned integer that lies so many bytes from an address."""
        value = self.builder.load(self.pointer(self.add(address, offset)), typ=type)
        return value if type is WORD else self.builder.zext(value, WORD)

    def put(self, record: Value, index: Value, value: Value) -> None:
        self.builder.store(word(value), self.pointer(record, index))

    def refresh(self, record: Value, index: Value, value: Value) -> None:
        """`put`, unless the word has that value: it then stays valid in the workers' caches."""
        with self.when(self.test(self.get(record, index), "!=", value)):
            self.put(record, index, value)

    def follow(self, frame: Value, record: Value, index: int) -> Value:
        """The address of the part of the frame that a record's field refers to."""
        return self.at(frame, self.get(record, index))

    def peek(self, record: Value, index: int) -> Value:
        """Read a word that other threads write. All atomic operations have one total order."""
        return self.builder.load_atomic(self.pointer(record, index), _ORDER, WORD_BYTES, typ=WORD)

    def atomic(self, operation: str, record: Value, index: int, value: Value) -> Value:
        """Update a word that other threads use, and give what it held."""
        return self.builder.atomic_rmw(operation, self.pointer(record, index), word(value), _ORDER)

    def occupy(self, record: Value, index: int, value: Value) -> Value:
        """Set a word if it is 0, atomically, and give whether it was."""
        result = self.builder.cmpxchg(self.pointer(record, index), word(0), value, _ORDER, _ORDER)
        return self.builder.extract_value(result, 1)

    def local(self, *values: Value) -> Value:
        """The address of a record on the stack that holds `values`."""
        record = self.builder.ptrtoint(self._entry.alloca(WORD, len(values)), WORD)
        for index, value in enumerate(values):
            self.put(record, index, value)
        return record

    def call(self, function: ir.Function, *arguments: Value) -> Value:
        return self.builder.call(function, [word(argument) for argument in arguments])

    def external(self, name: str, *arguments: Value, result: ir.Type = C_INT) -> Value:
        """Call a function of the C library, or an intrinsic."""
        signature = ir.FunctionType(result, [word(argument).type for argument in arguments])
        declared = self.module.globals.get(name) or ir.Function(self.module, signature, name)
        return self.call(declared, *arguments)

    def call_address(self, address: Value, *arguments: Value) -> None:
        """Call a function that returns nothing."""
        signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        self.builder.call(self.builder.inttoptr(address, signature.as_pointer()), arguments)

    def now(self) -> Value:
        """Monotonic nanoseconds."""
        clock = self.local(0, 0)
        self.external("clock_gettime", C_INT(time.CLOCK_MONOTONIC), clock)
        return self.add(self.mul(self.get(clock, 0), 10**9), self.get(clock, 1))

    def give(self, value: Value = 0) -> None:
        self.builder.ret(word(value))

    def when(self, condition: Value) -> AbstractContextManager[Any]:
        scope: AbstractContextManager[Any] = self.builder.if_then(condition)
        return scope

    @contextmanager
    def loop(self) -> Iterator[Callable[[Value], None]]:
        """Repeat the body. The function that it yields leaves unless a condition holds."""
        head, after = (self.function.append_basic_block() for _ in range(2))

        def proceed_if(condition: Value) -> None:
            rest = self.builder.append_basic_block()
            self.builder.cbranch(condition, rest, after)
            self.builder.position_at_end(rest)

        self.builder.branch(head)
        self.builder.position_at_end(head)
        yield proceed_if
        self.builder.branch(head)
        self.builder.position_at_end(after)

    @contextmanager
    def count(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """Run the body for each value of `range(start, stop, step)`."""
        before = self.builder.block
        with self.loop() as proceed_if:
            index = self.builder.phi(WORD)
            index.add_incoming(word(start), before)
            proceed_if(self.test(index, "<", stop))
            yield index
            index.add_incoming(self.add(index, step), self.builder.block)

    def records(
        self, frame: Value, owner: Value, start: int, stop: int, words: int
    ) -> AbstractContextManager[Value]:
        """Run the body for the address of each record that two fields of `owner` delimit."""
        first, end = self.follow(frame, owner, start), self.follow(frame, owner, stop)
        return self.count(first, end, words * WORD_BYTES)
