"""A schedule with its code and constants on a device, and the launches of its segments."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from saturant.backends.binding import given_counts
from saturant.backends.cuda.arguments import DeviceBinder
from saturant.backends.cuda.device import Device, DeviceMemory, GridLaunch, Module, Queue
from saturant.backends.cuda.launches import (
    COOPERATIVE,
    FORMS,
    SEVERAL,
    SINGLE,
    Dispatch,
    GridWork,
    arrange,
)
from saturant.backends.cuda.segments import Layout, cut
from saturant.backends.cuda.source import Source
from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError
from saturant.graph.graph import Graph
from saturant.graph.schedule import Schedule, align
from saturant.graph.sizes.expr import evaluate_shape
from saturant.graph.target import THREADS
from saturant.system.forks import new_lock

#: The most captured graphs that a stream keeps.
_GRAPHS = 64


def forms_of(schedule: Schedule, can_cooperate: bool = True) -> tuple[str, ...]:
    """The forms of launch that a schedule's debug modes and a device allow."""
    if "blocks" in schedule.policy.debug:
        return (SINGLE,)
    if "launches" in schedule.policy.debug:
        return (SEVERAL,)
    return FORMS if can_cooperate else (SINGLE, SEVERAL)


class StreamFrame:
    """The device memory and the captured graphs that calls on one stream use in turn."""

    def __init__(self) -> None:
        self.graphs: dict[Hashable, Any] = {}
        self._memories: dict[Hashable, DeviceMemory] = {}

    def room(self, queue: Queue, use: tuple[str, int], count: int) -> int:
        """The address of at least so many bytes. What they held is lost if they must grow."""
        held = self._memories.get(use)
        if count and (held is None or held.bytes < count):
            wanted = count if held is None else count + count // 8
            held = None
            self._memories.pop(use, None)
            held = self._memories[use] = allocate(queue.allocate, wanted, use[0])
        return held.address if held else 0


def allocate(source: Callable[[int], DeviceMemory], count: int, what: str) -> DeviceMemory:
    try:
        return source(count)
    except MemoryError:
        raise no_memory(count, what) from None


def no_memory(count: int, what: str) -> AllocationError:
    return AllocationError(
        f"the GPU has no room for {count:,} bytes of {what}; free some of its memory, "
        "pass smaller inputs, or compile with max_memory"
    )


class DeviceProgram:
    """What all the calls of a program share."""

    def __init__(
        self,
        graph: Graph,
        schedule: Schedule,
        source: Source,
        constants: Iterable[tuple[int, Array]],
        device: Device,
    ) -> None:
        """`constants` give each constant tensor's bytes."""
        self.binder = DeviceBinder(graph)
        self.graph, self.schedule, self.source = self.binder.graph, schedule, source
        self.device, self.forms = device, forms_of(schedule, device.can_cooperate)
        self.segments = cut(self.graph, schedule, source)
        self.given_counts = given_counts(graph, schedule)
        tensors = max([len(graph.nodes), *(buffer.tensor + 1 for buffer in schedule.buffers)])
        self.addresses = np.zeros(tensors, np.int64)
        self.host_constants: dict[int, Array] = {}
        self._modules: dict[bool, Module] = {}
        self._idle: dict[Hashable, list[StreamFrame]] = {}
        self._lock = new_lock()
        self._capacity = lru_cache(1 << 10)(device.capacity)
        with device.queue(()) as queue:
            self._module(is_wide=False)
            self._upload(queue, constants)

    def _upload(self, queue: Queue, constants: Iterable[tuple[int, Array]]) -> None:
        """Constants go where they are read: on the device, on the host, or both."""
        nodes = self.graph.nodes
        by_kernels = {tensor for call in self.schedule.calls for tensor in call.tensors}
        hosts = (segment.host for segment in self.segments if segment.host)
        by_host = {x for host in hosts for x in self.graph.task_operands(host)}
        by_host.update(count.node for count in self.given_counts)
        read = (x for x in self.schedule.constants if x.tensor in by_kernels)
        sizes = {x.tensor: align(x.bytes) for x in read}
        self._constants = allocate(queue.allocate_common, sum(sizes.values()), "constants")
        address = self._constants.address
        try:
            for tensor, data in constants:
                type = nodes[tensor].type
                if tensor in by_host or tensor not in sizes:
                    held = data.view(type.dtype.numpy).reshape(evaluate_shape(type.shape, {}))
                    self.host_constants[tensor] = held
                if sizes.get(tensor):
                    queue.upload(address, data)
                    self.addresses[tensor], address = address, address + sizes[tensor]
        except MemoryError as error:
            raise AllocationError(f"cannot evaluate the constants: {error}") from None
        queue.synchronize()

    def packed_constants(self) -> dict[int, Array]:
        """A copy of the bytes of each constant tensor."""
        found = {x.tensor: np.empty(x.bytes, np.uint8) for x in self.schedule.constants}
        with self.device.queue(()) as queue:
            for tensor, data in found.items():
                if tensor in self.host_constants:
                    data[:] = self.host_constants[tensor].reshape(-1).view(np.uint8)
                elif data.size:
                    queue.download(int(self.addresses[tensor]), data)
        return found

    def _module(self, is_wide: bool) -> Module:
        """Code with 64-bit indices is compiled by the first call that needs it."""
        if is_wide not in self._modules:
            self._modules.setdefault(is_wide, self.device.load(self.source, is_wide))
        return self._modules[is_wide]

    def _arrange(
        self, steps: Sequence[GridWork], module: Module, forms: Collection[str]
    ) -> list[Dispatch]:
        return arrange(steps, lambda x, shared: self._capacity(module.entries[x], shared), forms)

    def launch(
        self,
        queue: Queue,
        frame: StreamFrame,
        layout: Layout,
        is_wide: bool,
        table: tuple[int, int],
    ) -> None:
        """Launch a segment's kernels. `table` is its address, and the word of its first call.

        The second time that the same launches come, they are captured as a graph.
        """
        module, key = self._module(is_wide), (is_wide, self.forms)
        if key not in layout.dispatches:
            layout.dispatches[key] = self._arrange(layout.filled.steps, module, self.forms)
        dispatches = layout.dispatches[key]
        spill_bytes = max((x.blocks * x.spill_bytes for x in dispatches), default=0)
        grid = partial(_grid, module, table, frame.room(queue, ("scratch", 0), spill_bytes))
        launches = tuple(map(grid, dispatches))
        if len(launches) > 1 and launches in frame.graphs:
            replay = frame.graphs[launches] = frame.graphs[launches] or queue.capture(launches)
            replay()
            return
        for dispatch, launch in zip(dispatches, launches, strict=True):
            if not queue.launch(launch):
                self.forms = tuple(form for form in self.forms if form != COOPERATIVE)
                for part in self._arrange(dispatch.steps, module, (SEVERAL,)):
                    blocks = min(part.blocks, dispatch.blocks)  # Scratch was made for no more.
                    queue.launch(grid(part._replace(blocks=blocks)))
        if len(frame.graphs) >= _GRAPHS:
            frame.graphs.clear()
        frame.graphs[launches] = None


def _grid(module: Module, table: tuple[int, int], spill: int, dispatch: Dispatch) -> GridLaunch:
    first, last = dispatch.steps[0], dispatch.steps[-1]
    address, calls = table[0], table[0] + 8 * table[1]
    return GridLaunch(
        module.entries[first.occupancy],
        dispatch.blocks,
        THREADS,
        dispatch.shared_bytes,
        (address, calls, first.first, last.stop, spill, dispatch.spill_bytes),
        dispatch.form == COOPERATIVE,
    )
