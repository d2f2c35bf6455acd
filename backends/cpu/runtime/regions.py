"""Lays a branch or a loop out as steps with jumps, around those of its bodies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from saturant.backends.cpu.runtime.arithmetic import Arithmetic
from saturant.backends.cpu.runtime.records import WORD_BYTES, Header, MemoryRecord, Opcode
from saturant.backends.cpu.runtime.table import (
    LinkedProgram,
    Nesting,
    ProgramWords,
    Reservation,
    TableStep,
    TableWriter,
    TensorWords,
    room,
)
from saturant.graph.dtypes import Array
from saturant.graph.errors import Error
from saturant.graph.in_place import is_outermost
from saturant.graph.interpreter import describe
from saturant.graph.ops.lists import Host, ListType
from saturant.graph.tasks.control_flow import Body, If, Loop, uneven_stack


class Lodging(NamedTuple):
    """Where a body puts an output."""

    place: Callable[[Arithmetic, tuple[int, ...], int], int]
    """Gives the address, from the words of the output's shape and of its bytes."""
    aliases: frozenset[int] | None = None
    """The addresses of the inputs that it may simply be. If None, it has to be placed."""

    def admits(self, a: Arithmetic, address: int) -> bool:
        """Whether the output may be left at an address. Those of constants are literals."""
        return self.aliases is not None and (address in self.aliases or a.is_literal(address))


OutputHome: TypeAlias = Lodging | int
"""A number is the position of one of the call's outputs, which Python allocates."""

LayOutBody: TypeAlias = Callable[
    [Arithmetic, LinkedProgram, Nesting, Sequence[TensorWords], Sequence[OutputHome]],
    list[TensorWords],
]


def _linked(body: Body) -> LinkedProgram:
    compiled: Any = body.compiled
    linked: LinkedProgram = compiled.linked
    return linked


class RegionLayout:
    """The steps of one region. Its first and last are the outer program's, which times them."""

    def __init__(
        self,
        writer: TableWriter,
        a: Arithmetic,
        outer: ProgramWords,
        host: int,
        operands: Sequence[TensorWords],
        lay_out_body: LayOutBody,
    ) -> None:
        self._writer, self._a, self._outer, self._host = writer, a, outer, host
        self._operands, self._lay_out_body = operands, lay_out_body
        self._graph = outer.linked.binder.graph
        op, types = self._graph.nodes[host].op, self._graph.nodes[host].type
        assert isinstance(op, Host) and isinstance(types, ListType)
        assert isinstance(op.task, If | Loop)
        self._region = op.task
        self._name = f"a result of {describe(self._graph, host).replace('Host', op.task.name, 1)}"
        firsts = [(a.reserve(1 + x.rank), x.rank) for x in types.items]
        self._results = [TensorWords(x, tuple(range(x + 1, x + 1 + rank))) for x, rank in firsts]

    def results(self, homes: Mapping[int, OutputHome]) -> list[TensorWords]:
        """Write the steps. A branch writes the results that have `homes` there."""
        if isinstance(self._region, If):
            self._branch(self._region, homes)
        else:
            self._loop(self._region)
        self._writer.end_step(self._outer)
        return self._results

    def _jump(self, condition: int | None) -> TableStep:
        return self._writer.end_step(self._outer, condition=condition)

    def _run(
        self,
        a: Arithmetic,
        body: Body,
        number: int | None,
        arguments: Sequence[TensorWords],
        homes: Sequence[OutputHome],
    ) -> list[TensorWords]:
        inputs = [*arguments, *(self._operands[position] for position in body.captures)]
        nesting = Nesting(self._outer, self._host, body.name, number)
        return self._lay_out_body(a, _linked(body), nesting, inputs, homes)

    def _branch(self, region: If, given: Mapping[int, OutputHome]) -> None:
        homes = [
            given[at] if at in given else self._own(region, at) for at in range(len(self._results))
        ]

        def take(body: Body) -> None:
            a = self._a.inner()
            _move(a, self._results, self._run(a, body, None, (), homes))

        to_first = self._jump(self._a.read(Opcode.flag, self._operands[0].address))
        take(region.bodies[1])
        to_end = self._jump(self._a.literal(1))
        to_first.target = len(self._writer.steps)
        take(region.bodies[0])
        self._jump(None)
        to_end.target = len(self._writer.steps)

    def _own(self, region: If, result: int) -> Lodging:
        record = self._writer.memory(Reservation(self._name))
        passed = frozenset(self._operands[at].address for at in region.passed(result))
        return Lodging(lambda a, shape, size: room(a, record, size), passed)

    def _loop(self, loop: Loop) -> None:
        """The results' words are the loop's state, which starts as if no iteration were to run."""
        a, own = self._a, self._operands[: loop.own_operands]
        trips, number = a.read(Opcode.load, own[0].address), a.reserve(1)
        _move(a, self._results, [*own[1 : 1 + loop.carried], *own[len(own) - loop.stacked :]])
        a.update(number, a.literal(0))
        stacks = [self._writer.memory(Reservation(self._name, True)) for _ in range(loop.stacked)]
        exits = [self._jump(a.apply(Opcode.less, trips, a.literal(1)))]
        for at, body in enumerate(loop.bodies, 1):
            before = self._jump(None)
            inner, top = a.inner(before.operations), len(self._writer.steps)
            goes_on = self._iterate(inner, loop, body, trips, number, stacks)
            if at < len(loop.bodies):
                exits.append(self._jump(inner.apply(Opcode.less, goes_on, a.literal(1))))
            else:
                self._jump(goes_on).target = top
        for step in exits:
            step.target = len(self._writer.steps)
        for result, record in zip(self._results[loop.carried :], stacks, strict=True):
            a.update(result.address, record + MemoryRecord.address)
            a.update(result.shape[0], number)

    def _iterate(
        self, a: Arithmetic, loop: Loop, body: Body, trips: int, number: int, stacks: Sequence[int]
    ) -> int:
        """One iteration, which gives whether another follows."""
        graph, state = _linked(body).binder.graph, self._results[: loop.carried]
        a.invariants.update((trips, Header.address))
        a.invariants.update(word for x in self._operands for word in (x.address, *x.shape))
        for words, old, new in zip(state, graph.inputs[1:], graph.outputs, strict=False):
            shapes = (graph.nodes[port.node].type.shape for port in (old, new))
            a.invariants.update(x for x, m, n in zip(words.shape, *shapes, strict=True) if m == n)
        counter = TensorWords(_address_of(a, number), (number, a.literal(0)) * loop.numbers_by_size)
        slices = [self._slice(a, 1 + loop.carried + at, number) for at in range(loop.scanned)]
        following = a.apply(Opcode.add, number, a.literal(1))
        homes = [self._carrier(body, at) for at in range(loop.carried)]
        rows = following if loop.stops else trips
        for at, record in enumerate(stacks, loop.carried):
            homes.append(Lodging(partial(self._row, body, at, record, number, rows)))
        flag = self._a.reserve(1)
        homes += [Lodging(lambda inner, *_: _address_of(inner, flag))] * loop.stops
        outputs = self._run(a, body, number, [counter, *state, *slices], homes)
        goes_on = a.apply(Opcode.less, following, trips)
        if loop.stops:
            goes_on = a.apply(Opcode.min, goes_on, a.read(Opcode.flag, outputs[-1].address))
        for result, row in list(zip(self._results, outputs, strict=False))[loop.carried :]:
            for target, size in zip(result.shape[1:], row.shape, strict=True):
                a.update(target, size)
        _move(a, state, outputs[: loop.carried])
        a.update(number, following)
        return goes_on

    def _slice(self, a: Arithmetic, operand: int, number: int) -> TensorWords:
        whole = self._operands[operand]
        type = self._graph.nodes[self._graph.task_operands(self._host)[operand]].type
        size = a.fold(Opcode.mul, (a.literal(type.dtype.bytes), *whole.shape[1:]))
        offset = a.apply(Opcode.mul, size, number)
        return TensorWords(a.apply(Opcode.add, whole.address, offset), whole.shape[1:])

    def _carrier(self, body: Body, at: int) -> Lodging:
        """A carried tensor takes turns between two memories, unless the body only appends to it."""
        linked, now = _linked(body), self._results[at].address
        graph = linked.binder.graph
        type = graph.nodes[graph.outputs[at].node].type
        appends = (x for x in linked.schedule.appends if (x.input, x.output) == (1 + at, at))
        if any(is_outermost(type, append.axis) for append in appends):
            record = self._writer.memory(Reservation(self._name, True))
            return Lodging(lambda a, shape, size: room(a, record, size))
        pair = self._writer.memory(Reservation(self._name), 2)

        def place(a: Arithmetic, shape: tuple[int, ...], size: int) -> int:
            a.avoid(pair, now)
            return room(a, pair, size, is_moved=True)

        return Lodging(place, frozenset([now]))

    def _row(
        self,
        body: Body,
        at: int,
        record: int,
        number: int,
        rows: int,
        a: Arithmetic,
        shape: tuple[int, ...],
        size: int,
    ) -> int:
        """The place of an iteration's slice, in a stack that then has room for so many `rows`."""
        earlier = self._results[at].shape[1:]

        def error(words: Array) -> Error:
            return uneven_stack(body, at, *(words[list(x)].tolist() for x in (shape, earlier)))

        note = self._writer.complaint(error)
        for new, old in zip(shape, earlier, strict=True):
            if not a.is_invariant(new) or len(self._region.bodies) > 1:
                differs = a.apply(Opcode.min, a.apply(Opcode.differ, new, old), number)
                a.require(Opcode.equal, differs, a.literal(0), note)
        start = room(a, record, a.apply(Opcode.mul, size, rows))
        return a.apply(Opcode.add, start, a.apply(Opcode.mul, size, number))


def _address_of(a: Arithmetic, word: int) -> int:
    return a.apply(Opcode.add, Header.address, a.literal(word * WORD_BYTES))


def _move(a: Arithmetic, targets: Sequence[TensorWords], sources: Sequence[TensorWords]) -> None:
    """Set the words of some tensors to those of others, all at once."""
    moves = {
        target: source
        for new, old in zip(targets, sources, strict=True)
        for target, source in zip((new.address, *new.shape), (old.address, *old.shape), strict=True)
        if target != source and target not in a.invariants
    }
    for target, source in moves.items():
        if source in moves:
            moves[target] = a.reserve(1)
            a.update(moves[target], source)
    for target, source in moves.items():
        a.update(target, source)
