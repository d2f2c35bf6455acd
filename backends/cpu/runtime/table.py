"""The words that a frame starts as: steps, each of operations and then a launch or a pause.

The bodies of native regions are steps of the same table, which jumps skip or repeat.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from saturant.backends.binding import Binder
from saturant.backends.cpu.runtime.arithmetic import Arithmetic
from saturant.backends.cpu.runtime.records import (
    LINE_WORDS,
    Header,
    MemoryRecord,
    Opcode,
    Status,
    StepRecord,
)
from saturant.graph.dtypes import Array
from saturant.graph.errors import Error
from saturant.graph.records import dataclass
from saturant.graph.schedule import RoutineCall, Schedule


class LinkedProgram(NamedTuple):
    """A program or a body, with the addresses of its routines and of its constant tensors."""

    binder: Binder
    schedule: Schedule
    routines: Sequence[int]
    constants: Mapping[int, int]
    owners: object
    """What keeps those addresses valid."""


class TensorWords(NamedTuple):
    """The words that hold a tensor's address and sizes."""

    address: int
    shape: tuple[int, ...]


class OutputWords(NamedTuple):
    """An output that is to be allocated, and where its sizes are among those of its pause."""

    position: int
    dtype: np.dtype[Any]
    bytes: int
    shape: slice


class Pause(NamedTuple):
    """What Python does before native code goes on: it allocates outputs, or runs a task."""

    outputs: tuple[OutputWords, ...] = ()
    sizes: range = range(0)
    """The words that hold the outputs' sizes."""
    launch: int | None = None
    """The task's."""


class Reservation(NamedTuple):
    """What a `MemoryRecord` is for."""

    purpose: str
    accumulates: bool = False
    """Whether its contents go with it when it grows."""


class Nesting(NamedTuple):
    """Where a body is."""

    outer: ProgramWords
    host: int
    name: str
    number: int | None
    """The word of the iteration's number, in a loop."""


@dataclass(eq=False)
class ProgramWords:
    """Where the frame has the sizes of the program, or of one body."""

    linked: LinkedProgram
    symbols: Mapping[str, int]
    inputs: Sequence[TensorWords]
    nesting: Nesting | None = None
    learnt: dict[str, int] = field(default_factory=dict)
    """The number of the step that reads each count."""
    addresses: dict[int, int] = field(default_factory=dict)
    """The word of each tensor's address."""
    offsets: dict[int, tuple[int, int]] = field(default_factory=dict)
    """For each buffer, its stage's `MemoryRecord` and the word of its offset."""
    launches: list[range] = field(default_factory=list)
    """The numbers of each launch's steps."""
    results: dict[int, int] = field(default_factory=dict)
    """The first slot of each task that Python runs."""


@dataclass
class TableStep:
    program: ProgramWords
    operations: list[int]
    calls: range
    pause: int
    condition: int
    target: int = 0
    """The number of the step that follows if the word `condition` is not 0."""


@dataclass(frozen=True)
class FrameTable:
    """What each caller's frame starts as, and what Python needs to know about its words."""

    words: np.ndarray[Any, np.dtype[np.int64]]
    pauses: Sequence[Pause]
    slots: int
    """The length of a call's list of arrays: its outputs, then the results of its tasks."""
    calls: Mapping[int, RoutineCall]
    """The call behind each call record, by the record's index."""
    program: ProgramWords
    owners: Sequence[ProgramWords]
    """The program or body that each step is part of."""
    memories: Mapping[int, Reservation]
    complaints: Mapping[int, Callable[[Array], Error]]
    """For conditions with a note, the error to make of the frame's words."""
    spare: slice
    """The words with each append's spare positions, then with those that the call leaves."""

    def step(self, number: int) -> int:
        """The index of a step's record."""
        return int(self.words[Header.steps]) + number * len(StepRecord)


class TableWriter:
    """Collects the steps of a program and its bodies, in order."""

    def __init__(self, threads: int, outputs: int) -> None:
        self.arithmetic, self.threads, self.slots = Arithmetic(), threads, outputs
        self.steps: list[TableStep] = []
        self.pauses: list[Pause] = []
        self.calls: dict[int, RoutineCall] = {}
        self._memories: dict[int, Reservation] = {}
        self._complaints: dict[int, Callable[[Array], Error]] = {}

    def end_step(
        self,
        program: ProgramWords,
        calls: range = range(0),
        pause: Pause | None = None,
        condition: int | None = None,
    ) -> TableStep:
        """Make a step of the operations since the last. With a `condition`, set its `target`."""
        a, status = self.arithmetic, 0 if pause is None else Status.paused + len(self.pauses)
        condition = a.literal(0) if condition is None else condition
        self.steps.append(TableStep(program, a.operations.copy(), calls, status, condition))
        self.pauses += [] if pause is None else [pause]
        a.operations.clear()
        return self.steps[-1]

    def memory(self, reservation: Reservation, count: int = 1) -> int:
        """The first of so many new `MemoryRecord`s."""
        record = self.arithmetic.reserve(count * len(MemoryRecord))
        self._memories[record] = reservation
        return record

    def complaint(self, error: Callable[[Array], Error]) -> int:
        """The note for conditions whose failure is that error."""
        self._complaints[note := len(self._complaints) + 1] = error
        return note

    def table(self, program: ProgramWords, spare: slice) -> FrameTable:
        self.end_step(program)
        words, operations = self.arithmetic.words, list[int]()
        words[Header.threads], words[Header.hired] = self.threads, 1
        words[Header.team] = self.arithmetic.reserve(self.threads + LINE_WORDS)
        first = words[Header.steps] = len(words)
        start = words[Header.steps_end] = first + len(self.steps) * len(StepRecord)
        for step in self.steps:
            record = [0] * len(StepRecord)
            record[StepRecord.operations] = start + len(operations)
            operations += step.operations
            record[StepRecord.operations_end] = start + len(operations)
            record[StepRecord.calls] = step.calls.start
            record[StepRecord.calls_end] = step.calls.stop
            record[StepRecord.pause], record[StepRecord.condition] = step.pause, step.condition
            record[StepRecord.target] = first + step.target * len(StepRecord)
            record[StepRecord.is_timed] = step.program is program
            words += record
        return FrameTable(
            np.array(words + operations, np.int64),
            self.pauses,
            self.slots,
            self.calls,
            program,
            [step.program for step in self.steps],
            self._memories,
            self._complaints,
            spare,
        )


def room(a: Arithmetic, record: int, needed: int, is_moved: bool = False) -> int:
    """The address of a memory, once it has so many bytes. It `is_moved` by more than growing."""
    address, capacity = record + MemoryRecord.address, record + MemoryRecord.capacity
    if a.is_invariant(needed) and not is_moved:
        a.invariants.update((address, capacity))
    a.require(Opcode.room, needed, capacity, record)
    return address
