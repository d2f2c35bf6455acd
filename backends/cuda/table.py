"""The table in device memory from which blocks learn their work. `launch.cuh` reads it.

It holds the status, room for counts, a record for each call and one after the last, and then
every call's arguments. Nothing but its address is a kernel's parameter, so a launch can hold any
number of calls, and a captured graph stays valid when only the tensors' addresses change.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from saturant.backends.cuda.kernels.routines import MAX_SHARED_BYTES, DeviceFunction
from saturant.backends.cuda.launches import GridWork
from saturant.backends.cuda.source import COLLECT, Source
from saturant.graph.dtypes import Array
from saturant.graph.schedule import RoutineCall, align
from saturant.graph.sizes.expr import Size
from saturant.graph.target import THREADS

STATUS_WORDS, _CALL_WORDS = 4, 6


class Collect(NamedTuple):
    """Copies some counts into the table. Each is the element of a tensor at a position."""

    first: int
    """The number of the first among the table's counts."""
    elements: Sequence[tuple[int, Size]]


class _TableEntry(NamedTuple):
    """A call as the table has it."""

    call: RoutineCall
    function: DeviceFunction
    first_fault: int


class Filled(NamedTuple):
    """A table at some sizes. Its words lack the addresses of the tensors."""

    words: Array
    steps: Sequence[GridWork]
    items: Sequence[int]
    """For each call."""
    largest_index: int


class LaunchTable:
    """The table of launches that run with no word from the host."""

    def __init__(self, launches: Sequence[Sequence[RoutineCall] | Collect], source: Source) -> None:
        self.faults: list[int] = []
        """The node behind each number that the status can hold, less one."""
        self.calls: list[RoutineCall] = []
        self.sizes: list[Size] = []
        """What `fill` needs the values of."""
        self.counts = sum(len(x.elements) for x in launches if isinstance(x, Collect))
        self.calls_word = STATUS_WORDS + self.counts
        self._steps: list[list[_TableEntry]] = []
        self._offsets: list[Size] = []
        for launch in launches:
            if isinstance(launch, Collect):
                self._add(list(_collections(launch, self._last_class(source))))
                self._offsets += [8 * position for _, position in launch.elements]
                continue
            pairs = [(call, source.functions[call.routine]) for call in launch]
            # The class of the step before goes first, so that the two may share a launch.
            last = self._last_class(source)
            for occupancy in sorted(source.classes, key=lambda x: x != last):
                self._add([pair for pair in pairs if pair[1].occupancy == occupancy])
        self.sizes += self._offsets
        self._lay_out()

    def _last_class(self, source: Source) -> int:
        return self._steps[-1][0].function.occupancy if self._steps else max(source.classes)

    def _add(self, pairs: Sequence[tuple[RoutineCall, DeviceFunction]]) -> None:
        self._steps += [[]] if pairs else []
        for call, function in pairs:
            self._steps[-1].append(_TableEntry(call, function, len(self.faults)))
            self.faults += call.faults
            self.calls.append(call)
            self.sizes += [call.blocks, call.scratch_bytes, *call.sizes]

    def _lay_out(self) -> None:
        """Write the words that no size changes, and note where the others go."""
        entries = [entry for step in self._steps for entry in step]
        stops = list(itertools.accumulate(map(len, self._steps)))
        self._bounds = [0, *stops]
        ends = (stop for stop, step in zip(stops, self._steps, strict=True) for _ in step)
        words = [0] * (self.calls_word + _CALL_WORDS * (len(entries) + 1))
        lists: list[list[int]] = [[] for _ in range(7)]
        places, counted, sized, sources, narrowed, firsts, starts = lists
        value = 0
        for number, (call, function, first_fault) in enumerate(entries):
            record, start = self.calls_word + _CALL_WORDS * number, len(words)
            words += first_fault, 0, *[0] * (len(call.tensors) + len(call.sizes))
            words[record + 1 : record + 5] = call.routine, start, len(words) - start, next(ends)
            addresses = range(start + 2, start + 2 + len(call.tensors))
            places += addresses
            counted += addresses if call.routine == COLLECT else ()
            sized += range(addresses.stop, len(words))
            sources += range(value + 2, value + 2 + len(call.sizes))
            narrowed += [value + 1, *(value + 2 + at for at in function.narrowed)]
            firsts.append(value)
            starts.append(start)
            value += 2 + len(call.sizes)
        self._words, self._places = _array(words), _array(places)
        self._targets = _array([*sized, *counted])
        self._sources = _array([*sources, *range(value, len(self.sizes))])
        self._narrowed, self._firsts, self._starts = map(_array, (narrowed, firsts, starts))
        self._teams = _array(entry.function.teams for entry in entries)
        self._fixed = _array(entry.function.fixed_bytes for entry in entries)
        self.tensors = _array(tensor for call in self.calls for tensor in call.tensors)

    def fill(self, sizes: Sequence[int]) -> Filled:
        """The table for these values of `sizes`. Raises `OverflowError` if one is no word."""
        words, values = self._words.copy(), np.array(sizes, np.int64)
        if not self.calls:
            return Filled(words, (), (), 0)
        items = -(-np.maximum(values[self._firsts], 0) // self._teams)
        scratch = -(-np.maximum(values[self._firsts + 1], 0) // 16) * 16
        room = scratch * self._teams * (items > 0)
        is_spilled = self._fixed + room > MAX_SHARED_BYTES
        flat = words[self.calls_word :][: _CALL_WORDS * (len(items) + 1)]
        records = flat.reshape(-1, _CALL_WORDS)
        records[1:, 0], records[:-1, 5] = items.cumsum(), is_spilled
        words[self._starts + 1], words[self._targets] = scratch, values[self._sources]
        shared, firsts = (self._fixed + room * ~is_spilled) * (items > 0), self._bounds[:-1]
        steps = map(
            GridWork,
            [step[0].function.occupancy for step in self._steps],
            firsts,
            self._bounds[1:],
            np.add.reduceat(items, firsts).tolist(),
            np.maximum.reduceat(shared, firsts).tolist(),
            np.maximum.reduceat(room * is_spilled, firsts).tolist(),
        )
        indices = values[self._narrowed]
        return Filled(words, [*steps], items.tolist(), max(int(indices.max()), -int(indices.min())))

    def addressed(self, filled: Filled, addresses: Array) -> Array:
        """The words to upload, given the address of every tensor."""
        words = filled.words.copy()
        words[self._places] += addresses[self.tensors]
        return words


def _array(numbers: Iterable[int]) -> Array:
    return np.fromiter(numbers, np.int64)


def _collections(collect: Collect, occupancy: int) -> Iterator[tuple[RoutineCall, DeviceFunction]]:
    for start in range(0, len(collect.elements), THREADS):
        tensors = tuple(tensor for tensor, _ in collect.elements[start : start + THREADS])
        sizes = (STATUS_WORDS + collect.first + start,)
        function = DeviceFunction("", 1, align(8 * (3 + len(tensors)), 16), frozenset(), occupancy)
        yield RoutineCall(-1, COLLECT, tensors, sizes, 1), function
