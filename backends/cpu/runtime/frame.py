"""What one caller needs while it runs a program."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from saturant.backends.cpu.runtime.guests import Hosting, OpenMp
from saturant.backends.cpu.runtime.memory import Block
from saturant.backends.cpu.runtime.native import entry_point
from saturant.backends.cpu.runtime.records import (
    WORD_BYTES,
    CallRecord,
    Header,
    MemoryRecord,
    StepRecord,
)
from saturant.backends.cpu.runtime.table import FrameTable, OutputWords, ProgramWords
from saturant.graph.dtypes import Array

_NOTHING = np.empty(0, np.uint8)


class IndexFault(NamedTuple):
    node: int
    value: int
    bound: int


def new_pool(size: int, purpose: str) -> Array:
    return Block(size, purpose).bytes


class CallFrame(Mapping[str, int]):
    """A copy of a program's table, with pools and scratch. One thread uses it at a time.

    As a mapping it gives the symbols that its current call has come to know.
    """

    def __init__(
        self,
        table: FrameTable,
        reach: int,
        allocate: Callable[[int, str], Array] = new_pool,
        openmp: OpenMp | None = None,
    ) -> None:
        self.table = table
        self._allocate = allocate
        self._memories: dict[int, Array] = {}
        """What each `MemoryRecord` has, by its address."""
        block = Block(len(table.words) * WORD_BYTES, "the table of launches")
        words = self.words = block.bytes.view(np.int64)
        words[:] = table.words
        words[Header.reach], words[Header.array_type] = reach, id(np.ndarray)
        words[Header.address] = block.address
        words[Header.main_thread] = threading.main_thread().ident or 0
        records = np.fromiter(table.calls, np.int64, len(table.calls))
        faults = block.address + (records + CallRecord.fault) * WORD_BYTES
        words[words[records + CallRecord.arguments]] = faults
        native, address = entry_point(), ctypes.c_void_p(block.address)
        self.bind = partial(native.bind, address)
        self.run: Callable[[list[Any]], int] = partial(native.run, address)
        if openmp:
            self.run = Hosting(words, self.run, partial(native.run_with_guests, address), openmp)
        self.pauses = cache(partial(_pauses, table, block))
        """The table's, less some outputs, each with a function that gives its sizes."""
        self.spare = words[table.spare].reshape(2, -1)
        """The spare positions of each append, before the call and after it."""
        self.task_times: dict[int, tuple[int, int]] = {}
        """When the task of a launch last began and ended."""

    def __getitem__(self, name: str) -> int:
        return int(self.words[self.table.program.symbols[name]])

    def __iter__(self) -> Iterator[str]:
        return iter(self.symbols(self.table.program))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def step(self) -> int:
        """The number of the current step."""
        return int(self.words[Header.step] - self.words[Header.steps]) // len(StepRecord)

    def symbols(self, program: ProgramWords) -> dict[str, int]:
        """Those that the program, or a body that is running, has come to know."""
        step, learnt, words = self.step, program.learnt, self.words
        return {x: int(words[at]) for x, at in program.symbols.items() if learnt.get(x, 0) <= step}

    def grow(self) -> Array | None:
        """Get the memory that the last run found missing, and room for sizes that creep up.

        It gives the old memory, if the rest of the call may still read that.
        """
        record, needed = int(self.words[Header.note]), int(self.words[Header.wanted])
        (purpose, accumulates), fields = self.table.memories[record], self.words[record:]
        address, held = int(fields[MemoryRecord.address]), int(fields[MemoryRecord.capacity])
        old = self._memories.get(address) if accumulates else None
        self._memories.pop(address, None)
        fields[: len(MemoryRecord)] = 0
        memory = self._allocate(max(needed, held + (held if accumulates else held // 4)), purpose)
        if old is not None:
            memory[:held] = old
        self._memories[memory.ctypes.data] = memory
        fields[MemoryRecord.address] = memory.ctypes.data
        fields[MemoryRecord.capacity] = memory.size
        return old

    def buffer(self, tensor: int) -> Array:
        """The bytes from a buffer's start to the end of its stage's memory."""
        record, offset = self.table.program.offsets[tensor]
        memory = self._memories.get(int(self.words[record + MemoryRecord.address]), _NOTHING)
        return memory[self.words[offset] :]

    def borrowed(self, tensor: int, size: int) -> Array:
        """So many bytes at a tensor's address, which do not keep their memory alive."""
        address = int(self.words[self.table.program.addresses[tensor]])
        if not size:
            return _NOTHING
        return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)

    def fault(self) -> IndexFault:
        """The fault that ended the last run: that of the plan's earliest kernel with one."""
        words, calls = self.words, self.table.calls
        step = words[words[Header.step] :]
        records = range(step[StepRecord.calls], step[StepRecord.calls_end], len(CallRecord))
        faulted = [record for record in records if words[record + CallRecord.fault]]
        record = min(faulted, key=lambda record: calls[record].kernel)
        number, value, bound = words[record + CallRecord.fault :][:3].tolist()
        return IndexFault(calls[record].faults[number - 1], value, bound)


def _pauses(
    table: FrameTable, block: Block, held: frozenset[int]
) -> list[tuple[list[OutputWords], Callable[[], tuple[int, ...]], int | None]]:
    found = []
    for pause in table.pauses:
        outputs = [output for output in pause.outputs if output.position not in held]
        words = pause.sizes[: outputs[-1].shape.stop if outputs else 0]
        found.append((outputs, _reader(block, words), pause.launch))
    return found


def _reader(block: Block, words: range) -> Callable[[], tuple[int, ...]]:
    unpack = struct.Struct(f"{len(words)}q").unpack_from
    return partial(unpack, block.bytes.data, words.start * WORD_BYTES)
