"""Cuts a schedule at the points where the host must hear from the device.

The host evaluates every size, so a segment ends where a later launch, an allocation or a check
needs a count that the device computed. All the counts of a segment come back in one transfer.
"""

from __future__ import annotations

import math
import operator
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from saturant.backends.binding import MAX_BYTES, ArraySpec, tested_types, when_known
from saturant.backends.cuda.formulas import Formulas, formulas
from saturant.backends.cuda.launches import Dispatch
from saturant.backends.cuda.source import Source
from saturant.backends.cuda.table import Collect, Filled, LaunchTable
from saturant.graph.dtypes import Array
from saturant.graph.graph import Count, Graph
from saturant.graph.records import dataclass
from saturant.graph.schedule import Buffer, Launch, RoutineCall, Schedule, align
from saturant.graph.sizes.expr import Size, SizeCall, product
from saturant.graph.sizes.valuation import Latest
from saturant.graph.types import TensorType

#: While no tensor has more elements, an index and the terms of its sum fit 32 bits.
NARROW_ELEMENTS = 1 << 30
_NEVER = sys.maxsize
_LAYOUTS = 64


class Layout(NamedTuple):
    """A segment at some sizes."""

    pool_bytes: int
    offsets: Array
    outputs: Sequence[ArraySpec]
    filled: Filled
    is_wide: bool
    dispatches: dict[object, Sequence[Dispatch]]
    """What the executable has worked out from it."""


@dataclass
class Segment:
    """Launches that run with no word from the host, or else one task."""

    launches: range
    table: LaunchTable
    counts: Sequence[Count]
    """Those that it computes, in the table's order."""
    count_elements: Sequence[Size]
    """The sizes of their tensors. An empty one gives no count."""
    host: int | None = None
    buffers: Mapping[int, Buffer] = field(default_factory=dict)
    """The pool that it allocates, by position in the schedule."""
    outputs: dict[int, TensorType] = field(default_factory=dict)
    """The outputs that it allocates."""
    nonnegative: list[Size] = field(default_factory=list)
    """What must hold before it runs."""
    types: list[TensorType] = field(default_factory=list)
    """The tensors whose sizes are first known when it starts."""
    _layouts: dict[tuple[int, ...], Layout] = field(default_factory=dict)

    @cached_property
    def pooled(self) -> Array:
        return np.array([buffer.tensor for buffer in self.buffers.values()], np.intp)

    @cached_property
    def operands(self) -> list[int]:
        """The tensors that its kernels touch."""
        return list(dict.fromkeys(self.table.tensors.tolist()))

    @cached_property
    def _conditions(self) -> Formulas:
        """What must not be negative, which includes each size of each tensor."""
        sizes = (size for type in self.types for size in type.shape)
        return formulas(dict.fromkeys([*self.nonnegative, *sizes]))

    @cached_property
    def _extents(self) -> Formulas:
        """Each tensor's elements, with its empty axes left out, and then its bytes."""
        elements = [product(map(_at_least_one, x.shape)) for x in self.types]
        widths = (type.dtype.bytes for type in self.types)
        return formulas([*elements, *map(operator.mul, elements, widths)])

    @cached_property
    def _sizes(self) -> Formulas:
        shapes = (size for type in self.outputs.values() for size in type.shape)
        return formulas([*(x.bytes for x in self.buffers.values()), *shapes, *self.table.sizes])

    @cached_property
    def counted(self) -> Formulas:
        return formulas(self.count_elements)

    def layout(self, symbols: Mapping[str, int]) -> Layout | None:
        """None if a condition fails."""
        key = tuple(symbols.values())
        if (layout := self._layouts.get(key)) is None:
            if len(self._layouts) >= _LAYOUTS:
                self._layouts.clear()
            if layout := self._lay_out(symbols):
                self._layouts[key] = layout
        return layout

    def _lay_out(self, symbols: Mapping[str, int]) -> Layout | None:
        extents = self._extents(symbols)
        if min(self._conditions(symbols), default=0) < 0 or max(extents, default=0) > MAX_BYTES:
            return None
        largest = max(extents[: len(self.types)], default=0)
        values, offsets = self._sizes(symbols), []
        ends: dict[int, int] = {}
        for (position, buffer), size in zip(self.buffers.items(), values, strict=False):
            offsets.append(max(map(ends.__getitem__, buffer.below), default=0))
            ends[position] = offsets[-1] + align(size)
        at, outputs = len(self.buffers), []
        for type in self.outputs.values():
            shape = tuple(values[at : (at := at + type.rank)])
            outputs.append(ArraySpec(shape, type.dtype.numpy, math.prod(shape) * type.dtype.bytes))
        try:
            filled, places = self.table.fill(values[at:]), np.array(offsets, np.int64)
        except OverflowError:
            return None
        is_wide = max(largest, filled.largest_index) >= NARROW_ELEMENTS
        return Layout(max(ends.values(), default=0), places, outputs, filled, is_wide, {})


def _at_least_one(size: Size) -> Size:
    return max(size, 1) if isinstance(size, int) else SizeCall("max", size, 1, True).expr


def cut(graph: Graph, schedule: Schedule, source: Source) -> list[Segment]:
    """The segments of a schedule. The last has no launches, and makes the last checks."""
    known = when_known(graph, schedule)
    runs = [*_runs(graph, schedule, known), range(len(schedule.launches), len(schedule.launches))]
    segments = [_segment(graph, schedule, source, run) for run in runs]
    pools: dict[int, dict[int, Buffer]] = defaultdict(dict)
    for position, buffer in enumerate(schedule.buffers):
        pools[schedule.stages[buffer.pool]][position] = buffer
    first: dict[int, Segment] = {}
    for segment in reversed(segments):
        first |= dict.fromkeys(range(segment.launches.start + 1), segment)
    for start, buffers in pools.items():
        first[start].buffers = buffers
    for position, port in enumerate(graph.outputs):
        type = graph.nodes[port.node].type
        first[known(*type.shape)].outputs[position] = type
    for check in graph.checks:
        if holder := first.get(known(check.left, check.right)):
            slack = check.right - check.left
            holder.nonnegative += [slack, -slack] if check.equal else [slack]
    for type in tested_types(graph, schedule):
        if holder := first.get(known(*type.shape)):
            holder.types.append(type)
    return segments


def _runs(graph: Graph, schedule: Schedule, known: Latest) -> Iterator[range]:
    """Any launch may rely on a check, so none starts before those that can be made by then."""
    checked = {known(check.left, check.right) for check in graph.checks}
    starts, start = {*schedule.stages, *checked}, 0
    for number, launch in enumerate(schedule.launches):
        is_task = launch.host is not None or schedule.launches[number - 1].host is not None
        if number > start and (is_task or number in starts or known(*_sizes(launch)) > start):
            yield range(start, number)
            start = number
    if schedule.launches:
        yield range(start, len(schedule.launches))


def _sizes(launch: Launch) -> Iterator[Size]:
    for call in launch.calls:
        yield from (call.blocks, call.scratch_bytes, *call.sizes)


def _segment(graph: Graph, schedule: Schedule, source: Source, run: range) -> Segment:
    """Counts are collected at the end, or sooner if one's buffer is about to be reused."""
    named = {count.name: count for count in graph.counts}
    launches = [schedule.launches[number] for number in run]
    counts = [named[name] for launch in launches for name in launch.counts]
    if launches and launches[0].host is not None:
        return Segment(run, LaunchTable([], source), counts, (), launches[0].host)
    taken = {buffer.overwrites for buffer in schedule.buffers}
    lasts = {x.tensor: x.last - (x.tensor in taken) for x in schedule.buffers}
    parts: list[Sequence[RoutineCall] | Collect] = []
    done = stop = 0
    for number, launch in zip(run, launches, strict=True):
        parts.append(launch.calls)
        stop += len(launch.counts)
        nodes = [count.node for count in counts[done:stop]]
        if nodes and (number == run[-1] or any(lasts.get(x, _NEVER) <= number for x in nodes)):
            parts.append(Collect(done, [(x, graph.nodes[x].type.elements - 1) for x in nodes]))
            done = stop
    elements = [graph.nodes[count.node].type.elements for count in counts]
    return Segment(run, LaunchTable(parts, source), counts, elements)
