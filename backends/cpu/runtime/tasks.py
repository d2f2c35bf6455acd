"""Gives tasks views of the tensors in memory, and keeps their results for later stages."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from saturant.backends.cpu.runtime.frame import CallFrame
from saturant.backends.cpu.runtime.table import FrameTable
from saturant.backends.cpu.runtime.tracing import now
from saturant.backends.tasks import run_task
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph
from saturant.graph.schedule import Schedule
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.tasks.control_flow import with_passed


class Tasks:
    """The tasks of one program."""

    def __init__(
        self, graph: Graph, schedule: Schedule, table: FrameTable, constants: Mapping[int, Array]
    ) -> None:
        self._graph, self._launches = graph, schedule.launches
        self._table, self._constants = table, constants
        hosts = table.program.results
        self._inputs = {port.node: number for number, port in enumerate(graph.inputs)}
        self._slots = {port.node: number for number, port in enumerate(graph.outputs)}
        for host, first in hosts.items():
            self._slots |= {tensor: first + at for tensor, at in graph.item_nodes.get(host, ())}
        regions = (launch.host for launch in schedule.launches if launch.is_native)
        self._borrowed = {x for host in regions for x, _ in graph.item_nodes.get(host or 0, ())}
        """The results of native regions."""
        self._reused = {*self._borrowed, *table.program.offsets}
        self._axes: dict[int, list[tuple[int, int, int]]] = {host: [] for host in hosts}
        for count in graph.counts:
            if count.axis is not None and count.node in self._slots:
                found = table.program.symbols[count.name], self._slots[count.node], count.axis
                self._axes[graph.nodes[count.node].inputs[0]].append(found)
        self._expiry = self._last_uses() if hosts else {}

    def _last_uses(self) -> dict[int, list[int]]:
        """For each task's launch, the slots of earlier results that are not used from then on."""
        expiry: dict[int, list[int]] = {}
        pending: set[int] = set()
        for number, launch in enumerate(self._launches):
            tensors = [tensor for call in launch.calls for tensor in call.tensors]
            tensors += () if launch.host is None else self._graph.task_operands(launch.host)
            pending.update(self._slots.get(x, -1) for x in with_passed(self._graph, tensors))
            if launch.host is not None and not launch.is_native:
                expiry[number], pending = list(pending), set()
        later = {*pending, -1, *range(len(self._graph.outputs))}
        for number in reversed(expiry):
            expiry[number] = [slot for slot in expiry[number] if slot not in later]
            later.update(expiry[number])
        return expiry

    def run(
        self, launch: int, frame: CallFrame, inputs: Sequence[Array], arrays: list[Any]
    ) -> None:
        """Put a task's results among the call's arrays, and their sizes in the frame."""
        host, value = self._launches[launch].host, Valuation(frame)
        assert host is not None

        def find(tensor: int) -> Any:
            type = self._graph.nodes[tensor].type
            shape = tuple(map(value, type.shape))
            if tensor in self._inputs:  # A session's cache has spare positions at its end.
                data = inputs[self._inputs[tensor]]
            elif tensor in self._slots:
                data = arrays[self._slots[tensor]]
            elif tensor in self._borrowed:
                data = frame.borrowed(tensor, math.prod(shape) * type.dtype.bytes)
            elif tensor in self._constants:
                data = self._constants[tensor]
            else:
                data = frame.buffer(tensor)
            return np.ndarray(shape, type.dtype.numpy, data)

        tensors, started = self._graph.task_operands(host), now()
        operands = [find(tensor) for tensor in tensors]
        for operand in operands:
            operand.flags.writeable = False
        pooled = [x for x, t in zip(operands, tensors, strict=True) if t in self._reused]
        first, axes = self._table.program.results[host], self._axes[host]

        def keep(results: list[Array]) -> None:
            for slot, result in enumerate(results, first):
                will_be_reused = any(np.may_share_memory(result, x) for x in pooled)
                arrays[slot] = result.copy() if will_be_reused else result
            for word, slot, axis in axes:
                frame.words[word] = arrays[slot].shape[axis]

        run_task(self._graph, host, operands, frame, keep)
        for slot in self._expiry[launch]:
            arrays[slot] = None
        frame.task_times[launch] = started, now()
