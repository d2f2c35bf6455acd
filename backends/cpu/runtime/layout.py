"""Lays a schedule out as the steps of a table."""

from __future__ import annotations

import bisect
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from saturant.backends.binding import given_counts, when_known
from saturant.backends.cpu.runtime import abi
from saturant.backends.cpu.runtime.arithmetic import Arithmetic
from saturant.backends.cpu.runtime.conditions import Conditions
from saturant.backends.cpu.runtime.records import CallRecord, Header, InputRecord, Opcode
from saturant.backends.cpu.runtime.regions import Lodging, OutputHome, RegionLayout
from saturant.backends.cpu.runtime.table import (
    FrameTable,
    LinkedProgram,
    Nesting,
    OutputWords,
    Pause,
    ProgramWords,
    Reservation,
    TableWriter,
    TensorWords,
    room,
)
from saturant.backends.tasks import wrong_results
from saturant.graph.dtypes import Array
from saturant.graph.errors import Error
from saturant.graph.graph import Count
from saturant.graph.ops import core, lists
from saturant.graph.schedule import Launch, RoutineCall
from saturant.graph.sizes.blocks import minimum
from saturant.graph.sizes.expr import Size, Symbol, as_atom, format_shape, symbol, symbols_of
from saturant.graph.tasks.control_flow import If, regions_of

_POOL = Reservation("the pool of intermediate tensors")


def lay_out(linked: LinkedProgram, threads: int) -> FrameTable:
    """The table of a program. Native code copies each input's address and sizes to its words."""
    graph, appends = linked.binder.graph, linked.schedule.appends
    writer = TableWriter(threads, len(graph.outputs))
    a, inputs = writer.arithmetic, list[TensorWords]()
    spare = a.reserve(2 * len(appends))
    a.symbols |= {x.spare: word for word, x in enumerate(appends, spare)}
    first = a.words[Header.inputs] = a.reserve(len(InputRecord) * len(graph.inputs))
    a.words[Header.inputs_end] = len(a.words)
    by_input = {append.input: append for append in appends}
    for number, port in enumerate(graph.inputs):
        type, record = graph.nodes[port.node].type, first + number * len(InputRecord)
        target = a.reserve(1 + type.rank)
        a.words[record + InputRecord.scalar_type] = id(type.dtype.numpy.type)
        a.words[record + InputRecord.rank] = type.rank
        a.words[record + InputRecord.target] = target
        shape = list(range(target + 1, target + 1 + type.rank))
        if append := by_input.get(number):
            unused = a.size(-symbol(append.spare))
            shape[append.axis] = a.apply(Opcode.add, shape[append.axis], unused)
        inputs.append(TensorWords(target, tuple(shape)))
    program = ProgramWords(linked, a.symbols, inputs)
    _Layout(writer, a, program, range(len(graph.outputs))).outputs()
    return writer.table(program, slice(spare, spare + 2 * len(appends)))


def _lay_out_body(
    writer: TableWriter,
    a: Arithmetic,
    linked: LinkedProgram,
    nesting: Nesting,
    inputs: Sequence[TensorWords],
    homes: Sequence[OutputHome],
) -> list[TensorWords]:
    a.symbols |= {append.spare: a.literal(0) for append in linked.schedule.appends}
    return _Layout(writer, a, ProgramWords(linked, a.symbols, inputs, nesting), homes).outputs()


class _Layout:
    """Goes through a program or a body in order. The time `n` is just before the launch `n`."""

    def __init__(
        self, writer: TableWriter, a: Arithmetic, program: ProgramWords, homes: Sequence[OutputHome]
    ) -> None:
        self._writer, self._a, self._program, self._homes = writer, a, program, list(homes)
        graph = self._graph = program.linked.binder.graph
        schedule = self._schedule = program.linked.schedule
        self._addresses = program.addresses
        self._addresses |= {x: a.literal(at) for x, at in program.linked.constants.items()}
        self._pools: dict[int, list[int]] = defaultdict(list)
        for position, buffer in enumerate(schedule.buffers):
            self._pools[buffer.pool].append(position)
        self._appends = {append.kernel: append for append in schedule.appends}
        self._bind_inputs()
        self._counts = {count.name: count for count in graph.counts}
        known = when_known(graph, schedule)
        self._conditions = Conditions(graph, schedule, known)
        self._forwarded: dict[int, int] = {}
        """For results that a branch writes where an output goes, that output's position."""
        self._uncopied: set[int] = set()
        """The outputs whose copies are skipped."""
        times = dict(enumerate(known(*graph.nodes[x.node].type.shape) for x in graph.outputs))
        for position in self._skip_copies(times):
            del times[position]
        self._unsized = sorted((-time, at) for at, time in times.items())

    def outputs(self) -> list[TensorWords]:
        """Write all the steps, and give where the outputs then are."""
        schedule = self._schedule
        self._learn([count.name for count in given_counts(self._graph, schedule)], 0)
        for stage, launches in enumerate(schedule.stage_launches()):
            self._allocate_outputs(launches.start)
            self._place_memory(stage, [schedule.launches[number] for number in launches])
            for number in launches:
                first = len(self._writer.steps)
                self._launch(number, schedule.launches[number])
                self._program.launches.append(range(first, len(self._writer.steps)))
                self._learn(schedule.launches[number].counts, number + 1)
        assert not self._unsized, "no stage can allocate an output"
        return [self._words_of(port.node) for port in self._graph.outputs]

    def _words_of(self, tensor: int) -> TensorWords:
        shape = self._graph.nodes[tensor].type.shape
        return TensorWords(self._addresses[tensor], tuple(map(self._a.size, shape)))

    def _bind_inputs(self) -> None:
        a, graph = self._a, self._graph
        found: list[tuple[int, Size]] = []
        for port, given in zip(graph.inputs, self._program.inputs, strict=True):
            self._addresses[port.node] = given.address
            found += zip(given.shape, graph.nodes[port.node].type.shape, strict=True)
        for word, size in found:
            if isinstance(atom := as_atom(size), Symbol):
                a.symbols.setdefault(atom.name, word)
        for word, size in found:
            a.require(Opcode.equal, word, a.size(size))

    def _copies(self) -> dict[int, int]:
        """By position, each output that one call copies and does nothing else, with its source."""
        nodes, calls = self._graph.nodes, self._schedule.calls
        uses = Counter(tensor for call in calls for tensor in call.tensors)
        pairs = {frozenset(call.tensors) for call in calls}
        return {
            position: node.inputs[0]
            for position, port in enumerate(self._graph.outputs)
            if isinstance((node := nodes[port.node]).op, core.Copy)
            and node.type == nodes[node.inputs[0]].type
            and uses[port.node] == 1
            and {port.node, node.inputs[0]} in pairs
        }

    def _skip_copies(self, times: Mapping[int, int]) -> list[int]:
        """Find the outputs that need no copy. It gives those that are not to be allocated here."""
        graph, stages, regions = self._graph, self._schedule.stages, dict(regions_of(self._graph))
        starts = {
            result: stages[bisect.bisect_right(stages, number) - 1]
            for number, launch in enumerate(self._schedule.launches)
            if launch.is_native and launch.host is not None and isinstance(regions[launch.host], If)
            for result, _ in graph.item_nodes.get(launch.host, ())
        }
        elsewhere = []
        for position, source in self._copies().items() if starts or self._program.nesting else ():
            home, output = self._homes[position], graph.outputs[position].node
            address = self._addresses.get(source)
            if isinstance(home, Lodging) and address is not None and home.admits(self._a, address):
                self._addresses[output] = address
            elif source in starts and source not in self._forwarded:
                self._forwarded[source] = position
            else:
                continue
            self._uncopied.add(output)
            # An array whose size is known in time is allocated with others, which saves a pause.
            if isinstance(home, Lodging) or times[position] > starts[source]:
                elsewhere.append(position)
        return elsewhere

    def _learn(self, names: Sequence[str], time: int) -> None:
        """Read counts, and test what waited for them. Python sets those of its tasks' results."""
        a = self._a
        for count in sorted(map(self._counts.__getitem__, names), key=lambda c: c.axis is None):
            if count.name not in a.symbols:
                a.symbols[count.name] = self._last(count) if count.axis is None else a.reserve(1)
            self._program.learnt[count.name] = len(self._writer.steps)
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
        nodes: list[int] = []
        values: list[int] = []
        positions: list[int] = []
        while self._unsized and -self._unsized[-1][0] <= time:
            positions.append(self._unsized.pop()[1])
        # A session allocates no cache, and reads only the sizes before those.
        for position in sorted(positions, key=self._require_spare(positions).__contains__):
            port, home, at = ports[position], self._homes[position], len(values)
            assert port.node not in self._addresses, f"{port.name!r} is not a tensor of its own"
            type = self._graph.nodes[port.node].type
            size, *shape = map(a.size, (type.elements * type.dtype.bytes, *type.shape))
            if isinstance(home, Lodging):
                self._addresses[port.node] = home.place(a, tuple(shape), size)
                continue
            values += (size, *shape)
            outputs.append(OutputWords(home, type.dtype.numpy, at, slice(at + 1, len(values))))
            nodes.append(port.node)
        if outputs or not self._writer.pauses:
            first = a.reserve(len(values))
            for word, value in enumerate(values, first):
                a.assign(word, value)
            pause = Pause(tuple(outputs), range(first, first + len(values)))
            self._writer.end_step(self._program, pause=pause)
        for node, output in zip(nodes, outputs, strict=True):
            self._addresses[node] = self._slot_address(output.position)

    def _require_spare(self, positions: Sequence[int]) -> set[int]:
        """The caches among some outputs. Each must have a position left, unless it had none."""
        a, graph, appends = self._a, self._graph, self._schedule.appends
        own = [x for x in appends if x.output in positions and not self._program.nesting]
        words = [a.symbols[append.spare] + len(appends) for append in own]
        for word, append in zip(words, own, strict=True):
            ports = graph.inputs[append.input], graph.outputs[append.output]
            before, after = (graph.nodes[x.node].type.shape[append.axis] for x in ports)
            spare = symbol(append.spare)
            left = a.size(spare + before - after)
            a.update(word, a.apply(Opcode.mul, left, a.size(minimum(spare, 1))))
        for word, append in zip(words, own, strict=True):
            a.require(Opcode.spare, a.size(minimum(symbol(append.spare), 1)), word)
        return {append.output for append in own}

    def _place_memory(self, stage: int, launches: Sequence[Launch]) -> None:
        """A stage's memory is its pool, then each seat's scratch."""
        a, buffers, record = self._a, self._schedule.buffers, self._writer.memory(_POOL)
        offsets: dict[tuple[int, ...], int] = {}
        ends: dict[int, int] = {}
        for position in self._pools[stage]:
            buffer = buffers[position]
            if buffer.below not in offsets:
                offsets[buffer.below] = a.fold(Opcode.max, (ends[i] for i in buffer.below))
            ends[position] = a.apply(Opcode.add, offsets[buffer.below], a.aligned(buffer.bytes))
            self._program.offsets[buffer.tensor] = record, offsets[buffer.below]
        covered = {ends[i] for below in offsets for i in below}
        pool = a.fold(Opcode.max, dict.fromkeys(x for x in ends.values() if x not in covered))
        scratches = (call.scratch_bytes for launch in launches for call in launch.calls)
        stride = a.fold(Opcode.max, map(a.aligned, dict.fromkeys([0, *scratches])))
        scratch = a.apply(Opcode.mul, stride, a.literal(self._writer.threads))
        memory = room(a, record, a.apply(Opcode.add, pool, scratch))
        for buffer in map(buffers.__getitem__, self._pools[stage]):
            self._addresses[buffer.tensor] = a.apply(Opcode.add, memory, offsets[buffer.below])
        if stride != a.literal(0):
            a.update(Header.scratch, a.apply(Opcode.add, memory, pool))
            a.update(Header.scratch_stride, stride)

    def _launch(self, number: int, launch: Launch) -> None:
        if launch.host is None:
            first = self._a.reserve(len(CallRecord) * len(launch.calls))
            records = range(first, len(self._a.words), len(CallRecord))
            for record, call in zip(records, launch.calls, strict=True):
                self._place_call(record, call)
            self._writer.end_step(self._program, records)
        elif launch.is_native:
            self._region(launch.host, launch.counts)
        else:
            self._writer.end_step(self._program, pause=Pause(launch=number))
            self._receive(launch.host)

    def _receive(self, host: int) -> None:
        first = self._program.results[host] = self._writer.slots
        results = self._graph.nodes[host].type
        assert isinstance(results, lists.ListType)
        self._writer.slots += len(results.items)
        for tensor, position in self._graph.item_nodes.get(host, ()):
            self._addresses[tensor] = self._slot_address(first + position)

    def _region(self, host: int, counts: Sequence[str]) -> None:
        a, graph = self._a, self._graph
        items = dict(graph.item_nodes.get(host, ()))
        homes = {at: self._home_of(host, x) for x, at in items.items() if x in self._forwarded}
        operands = [self._words_of(tensor) for tensor in graph.task_operands(host)]
        body = partial(_lay_out_body, self._writer)
        results = RegionLayout(self._writer, a, self._program, host, operands, body).results(homes)
        for count in map(self._counts.__getitem__, counts):
            if count.axis is not None:
                a.symbols[count.name] = results[items[count.node]].shape[count.axis]
        for tensor, position in items.items():
            self._addresses[tensor] = results[position].address
            self._require_type(a, host, tensor, results[position].shape)
            if tensor in self._forwarded:
                output = graph.outputs[self._forwarded[tensor]].node
                self._addresses[output] = results[position].address

    def _home_of(self, host: int, result: int) -> OutputHome:
        """That of the output which a result is, unless the output has been allocated."""
        position = self._forwarded[result]
        if (address := self._addresses.get(self._graph.outputs[position].node)) is None:
            return self._homes[position]

        def place(a: Arithmetic, shape: tuple[int, ...], size: int) -> int:
            self._require_type(a, host, result, shape)
            return address

        return Lodging(place)

    def _require_type(self, a: Arithmetic, host: int, result: int, shape: Sequence[int]) -> None:
        """A region must give what its node's type says."""
        type = self._graph.nodes[result].type

        def error(words: Array) -> Error:
            found = format_shape(words[list(shape)].tolist())
            return wrong_results(self._graph, host, f"{type.dtype}{found} as one of them")

        note = self._writer.complaint(error)
        for word, size in zip(shape, type.shape, strict=True):
            if symbols_of(size) <= self._a.symbols.keys():
                a.require(Opcode.equal, word, self._a.size(size), note)

    def _place_call(self, record: int, call: RoutineCall) -> None:
        a = self._a
        self._writer.calls[record] = call
        a.words[record + CallRecord.routine] = self._program.linked.routines[call.routine]
        size = 1 + len(call.tensors) + len(call.sizes)
        a.words[record + CallRecord.arguments] = arguments = a.reserve(size)
        time = blocks = a.literal(0)
        if self._uncopied.isdisjoint(call.tensors):
            time, blocks = a.literal(call.picoseconds), self._blocks(call)
            for unit in call.units:
                time = a.apply(Opcode.scale, time, a.size(unit))
            values = [*map(self._addresses.__getitem__, call.tensors), *map(a.size, call.sizes)]
            for index, value in enumerate(values, arguments + 1):
                a.assign(index, value)
        a.words[record + CallRecord.block_count], a.words[record + CallRecord.time] = blocks, time

    def _blocks(self, call: RoutineCall) -> int:
        """What an append starts with is not copied to where it lies already."""
        a, graph, blocks = self._a, self._graph, self._a.size(call.blocks)
        if (append := self._appends.get(call.kernel)) is None:
            return blocks
        ports = graph.inputs[append.input], graph.outputs[append.output]
        is_moved = a.apply(Opcode.differ, *(self._addresses[port.node] for port in ports))
        return a.apply(Opcode.mul, blocks, is_moved)
