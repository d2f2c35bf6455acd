"""Lays a Schedule out as the words of a frame: steps, each of operations and then a launch."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from saturant.backends.binding import given_counts, when_known
from saturant.backends.cpu.runtime import abi
from saturant.backends.cpu.runtime.arithmetic import Arithmetic
from saturant.backends.cpu.runtime.conditions import Conditions
from saturant.backends.cpu.runtime.records import (
    LINE_WORDS,
    CallRecord,
    Header,
    InputRecord,
    MemoryRecord,
    Opcode,
    StepRecord,
)
from saturant.graph.graph import Count, Graph
from saturant.graph.ops import lists
from saturant.graph.schedule import Launch, RoutineCall, Schedule
from saturant.graph.sizes.blocks import minimum
from saturant.graph.sizes.expr import Size, Symbol, as_atom, symbol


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


@dataclass(frozen=True)
class FrameTable:
    """What each caller's frame starts as, and what Python needs to know about its words."""

    words: np.ndarray[Any, np.dtype[np.int64]]
    pauses: Sequence[Pause]
    slots: int
    """The length of a call's list of arrays: its outputs, then the results of its tasks."""
    results: Mapping[int, int]
    """The first slot of each `Host` node."""
    calls: Mapping[int, RoutineCall]
    """The call behind each call record, by the record's index."""
    launches: Sequence[int]
    """The record of each launch's step."""
    symbols: Mapping[str, int]
    """The word of each symbol."""
    learnt: Mapping[str, int]
    """The record of the step that reads each count."""
    memories: Sequence[int]
    """The record of each stage's memory."""
    offsets: Mapping[int, tuple[int, int]]
    """For each buffer, its pool and the word of its offset."""
    spare: slice
    """The words with each append's spare positions, then with those that the call leaves."""


class TableBuilder:
    """Goes through a call in order. The time `n` is just before the launch `n`."""

    def __init__(
        self,
        graph: Graph,
        schedule: Schedule,
        routines: Sequence[int],
        constants: Mapping[int, int],
        threads: int,
    ) -> None:
        """`routines` and `constants` have the addresses of the routines and constant tensors."""
        self._graph, self._schedule = graph, schedule
        self._routines, self._threads = routines, threads
        self._a = a = Arithmetic()
        self._addresses = {tensor: a.literal(address) for tensor, address in constants.items()}
        self._steps: list[list[int]] = []
        self._pauses: list[Pause] = []
        self._launches: list[int] = []
        self._calls: dict[int, RoutineCall] = {}
        self._learnt: dict[str, int] = {}
        self._memories: list[int] = []
        self._offsets: dict[int, tuple[int, int]] = {}
        self._results: dict[int, int] = {}
        self._slots = len(graph.outputs)
        self._pools: dict[int, list[int]] = defaultdict(list)
        for position, buffer in enumerate(schedule.buffers):
            self._pools[buffer.pool].append(position)
        self._spare = a.reserve(2 * len(schedule.appends))
        a.symbols |= {x.spare: word for word, x in enumerate(schedule.appends, self._spare)}
        self._copies = {append.kernel: symbol(append.spare) for append in schedule.appends}
        self._bind_inputs()
        self._counts = {count.name: count for count in graph.counts}
        known = when_known(graph, schedule)
        self._conditions = Conditions(graph, schedule, known)
        types = (graph.nodes[port.node].type for port in graph.outputs)
        self._unsized = sorted((-known(*type.shape), at) for at, type in enumerate(types))

    def table(self) -> FrameTable:
        a, schedule = self._a, self._schedule
        self._learn([count.name for count in given_counts(self._graph, schedule)], 0)
        for stage, launches in enumerate(schedule.stage_launches()):
            self._allocate_outputs(launches.start)
            self._place_memory(stage, [schedule.launches[number] for number in launches])
            for number in launches:
                self._launch(number, schedule.launches[number])
                self._learn(schedule.launches[number].counts, number + 1)
        assert not self._unsized, "no stage can allocate an output"
        self._end_step()
        a.words[Header.threads], a.words[Header.hired] = self._threads, 1
        a.words[Header.team] = a.reserve(self._threads + LINE_WORDS)
        first = a.words[Header.steps] = len(a.words)
        start = a.words[Header.steps_end] = first + len(self._steps) * len(StepRecord)
        done = 0
        for step in self._steps:
            step[StepRecord.operations], done = start + done, step[StepRecord.operations_end]
            step[StepRecord.operations_end] += start
            a.words += step
        return FrameTable(
            np.array(a.words + a.operations, np.int64),
            self._pauses,
            self._slots,
            self._results,
            self._calls,
            [first + step * len(StepRecord) for step in self._launches],
            a.symbols,
            {name: first + step * len(StepRecord) for name, step in self._learnt.items()},
            self._memories,
            self._offsets,
            slice(self._spare, self._spare + 2 * len(schedule.appends)),
        )

    def _end_step(self, calls: range = range(0), pause: Pause | None = None) -> None:
        step = [0] * len(StepRecord)
        step[StepRecord.operations_end] = len(self._a.operations)
        step[StepRecord.calls], step[StepRecord.calls_end] = calls.start, calls.stop
        step[StepRecord.pauses] = pause is not None
        self._steps.append(step)
        self._pauses += [] if pause is None else [pause]

    def _bind_inputs(self) -> None:
        """Native code copies each array's address and sizes to the words after `target`."""
        a, graph = self._a, self._graph
        first = a.words[Header.inputs] = a.reserve(len(InputRecord) * len(graph.inputs))
        a.words[Header.inputs_end] = len(a.words)
        found: list[tuple[int, Size]] = []
        appends = {append.input: append for append in self._schedule.appends}
        for number, port in enumerate(graph.inputs):
            type, record = graph.nodes[port.node].type, first + number * len(InputRecord)
            target = self._addresses[port.node] = a.reserve(1 + type.rank)
            a.words[record + InputRecord.scalar_type] = id(type.dtype.numpy.type)
            a.words[record + InputRecord.rank] = type.rank
            a.words[record + InputRecord.target] = target
            words = list(range(target + 1, target + 1 + type.rank))
            if append := appends.get(number):
                unused = a.size(-symbol(append.spare))
                words[append.axis] = a.apply(Opcode.add, words[append.axis], unused)
            found += zip(words, type.shape, strict=True)
        for word, size in found:
            if isinstance(atom := as_atom(size), Symbol):
                a.symbols.setdefault(atom.name, word)
        for word, size in found:
            a.require(Opcode.equal, word, a.size(size))

    def _learn(self, names: Sequence[str], time: int) -> None:
        """Read counts, and test what waited for them. Python sets those that are a result's."""
        a = self._a
        for count in sorted(map(self._counts.__getitem__, names), key=lambda c: c.axis is None):
            a.symbols[count.name] = self._last(count) if count.axis is None else a.reserve(1)
            self._learnt[count.name] = len(self._steps)
        for name in names:
            a.require(Opcode.at_most, a.literal(0), a.symbols[name])
        self._conditions.require(a, time)

    def _last(self, count: Count) -> int:
        elements = self._a.size(self._graph.nodes[count.node].type.elements)
        return self._a.apply(Opcode.last, self._addresses[count.node], elements)

    def _slot_address(self, slot: int) -> int:
        a = self._a
        items = a.apply(Opcode.load, Header.arrays, a.literal(abi.ITEMS))
        array = a.apply(Opcode.load, items, a.literal(slot * abi.POINTER_BYTES))
        return a.apply(Opcode.load, array, a.literal(abi.ARRAY_DATA))

    def _allocate_outputs(self, time: int) -> None:
        """The first pause is always made, since until then native code holds the GIL."""
        a, ports = self._a, self._graph.outputs
        outputs: list[OutputWords] = []
        values: list[int] = []
        positions: list[int] = []
        while self._unsized and -self._unsized[-1][0] <= time:
            positions.append(self._unsized.pop()[1])
        # A session allocates no cache, and reads only the sizes before those.
        for position in sorted(positions, key=self._require_spare(positions).__contains__):
            type, at = self._graph.nodes[ports[position].node].type, len(values)
            values += map(a.size, (type.elements * type.dtype.bytes, *type.shape))
            outputs.append(OutputWords(position, type.dtype.numpy, at, slice(at + 1, len(values))))
        if outputs or not self._pauses:
            first = a.reserve(len(values))
            for word, value in enumerate(values, first):
                a.assign(word, value)
            self._end_step(pause=Pause(tuple(outputs), range(first, first + len(values))))
        for output in outputs:
            port = ports[output.position]
            assert port.node not in self._addresses, f"{port.name!r} is not a tensor of its own"
            self._addresses[port.node] = self._slot_address(output.position)

    def _require_spare(self, positions: Sequence[int]) -> set[int]:
        """The caches among some outputs. Each must have a position left, unless it had none."""
        a, graph, appends = self._a, self._graph, self._schedule.appends
        words = enumerate(appends, self._spare + len(appends))
        own = {word: append for word, append in words if append.output in positions}
        for word, append in own.items():
            ports = graph.inputs[append.input], graph.outputs[append.output]
            before, after = (graph.nodes[x.node].type.shape[append.axis] for x in ports)
            spare = symbol(append.spare)
            left = a.size(spare + before - after)
            a.update(word, a.apply(Opcode.mul, left, a.size(minimum(spare, 1))))
        for word, append in own.items():
            a.require(Opcode.spare, a.size(minimum(symbol(append.spare), 1)), word)
        return {append.output for append in own.values()}

    def _place_memory(self, stage: int, launches: Sequence[Launch]) -> None:
        """A stage's memory is its pool, then each seat's scratch."""
        a, buffers = self._a, self._schedule.buffers
        record = a.reserve(len(MemoryRecord))
        self._memories.append(record)
        offsets: dict[tuple[int, ...], int] = {}
        ends: dict[int, int] = {}
        for position in self._pools[stage]:
            buffer = buffers[position]
            if buffer.below not in offsets:
                offsets[buffer.below] = a.fold(Opcode.max, (ends[i] for i in buffer.below))
            ends[position] = a.apply(Opcode.add, offsets[buffer.below], a.aligned(buffer.bytes))
            self._offsets[buffer.tensor] = stage, offsets[buffer.below]
        covered = {ends[i] for below in offsets for i in below}
        pool = a.fold(Opcode.max, dict.fromkeys(x for x in ends.values() if x not in covered))
        scratches = (call.scratch_bytes for launch in launches for call in launch.calls)
        stride = a.fold(Opcode.max, map(a.aligned, dict.fromkeys([0, *scratches])))
        scratch = a.apply(Opcode.mul, stride, a.literal(self._threads))
        a.assign(record + MemoryRecord.needed, a.apply(Opcode.add, pool, scratch))
        a.require(Opcode.room, record + MemoryRecord.needed, record + MemoryRecord.capacity)
        memory = record + MemoryRecord.address
        for buffer in map(buffers.__getitem__, self._pools[stage]):
            self._addresses[buffer.tensor] = a.apply(Opcode.add, memory, offsets[buffer.below])
        a.update(Header.scratch, a.apply(Opcode.add, memory, pool))
        a.update(Header.scratch_stride, stride)

    def _launch(self, number: int, launch: Launch) -> None:
        self._launches.append(len(self._steps))
        if launch.host is not None:
            self._end_step(pause=Pause(launch=number))
            self._receive(launch.host)
            return
        first = self._a.reserve(len(CallRecord) * len(launch.calls))
        records = range(first, len(self._a.words), len(CallRecord))
        for record, call in zip(records, launch.calls, strict=True):
            self._place_call(record, call)
        self._end_step(records)

    def _receive(self, host: int) -> None:
        first = self._results[host] = self._slots
        results = self._graph.nodes[host].type
        assert isinstance(results, lists.ListType)
        self._slots += len(results.items)
        for tensor, position in self._graph.item_nodes.get(host, ()):
            self._addresses[tensor] = self._slot_address(first + position)

    def _place_call(self, record: int, call: RoutineCall) -> None:
        a = self._a
        self._calls[record] = call
        time = a.literal(call.picoseconds)
        for size in call.units:
            time = a.apply(Opcode.scale, time, a.size(size))
        values = [*(self._addresses[tensor] for tensor in call.tensors), *map(a.size, call.sizes)]
        a.words[record + CallRecord.routine] = self._routines[call.routine]
        blocks = a.size(call.blocks)
        if call.kernel in self._copies:
            blocks = a.apply(Opcode.mul, blocks, a.size(1 - minimum(self._copies[call.kernel], 1)))
        a.words[record + CallRecord.block_count] = blocks
        a.words[record + CallRecord.time] = time
        a.words[record + CallRecord.arguments] = arguments = a.reserve(1 + len(values))
        for index, value in enumerate(values, arguments + 1):
            a.assign(index, value)
