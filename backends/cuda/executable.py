"""Calls of a program: where their tensors are, and their way through the segments."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturant.backends.binding import ArraySpec, fault_error
from saturant.backends.cuda.arguments import interface
from saturant.backends.cuda.device import Queue
from saturant.backends.cuda.program import DeviceProgram, StreamFrame, no_memory
from saturant.backends.cuda.segments import Layout, Segment
from saturant.backends.cuda.table import STATUS_WORDS
from saturant.backends.tasks import run_task
from saturant.graph.dtypes import Array, is_on_device
from saturant.graph.errors import AllocationError
from saturant.graph.graph import Count
from saturant.graph.schedule import align
from saturant.graph.sizes.expr import evaluate_shape

#: Smaller arrays are copied together on the host, to cross in one transfer.
_SMALL_BYTES = 1 << 18
#: The most streams that keep their memory between calls.
_STREAMS = 8


class CudaExecutable(DeviceProgram):
    """A program for one device. Any number of threads and streams may call it at once."""

    def run(self, arrays: Sequence[Any]) -> list[Any]:
        """The outputs, which no later call changes. They are on the device if any input is."""
        on_device = {at: array for at, array in enumerate(arrays) if is_on_device(array)}
        with self.device.queue([*on_device.values()]) as queue:
            # A frame stays with its stream, on which its last call may still be running.
            with self._lock:
                idle = self._idle[queue.key] = self._idle.pop(queue.key, [])
                if len(self._idle) > _STREAMS:
                    del self._idle[next(iter(self._idle))]
                frame = idle.pop() if idle else StreamFrame()
            try:
                return Invocation(self, queue, frame, arrays, on_device).finish()
            finally:
                idle.append(frame)


class Invocation:
    """`on_device` has the arguments that are there, by position."""

    def __init__(
        self,
        program: DeviceProgram,
        queue: Queue,
        frame: StreamFrame,
        arrays: Sequence[Any],
        on_device: dict[int, Any],
    ) -> None:
        self._program, self._graph, self._queue, self._frame = program, program.graph, queue, frame
        self._addresses = program.addresses.copy()
        self._on_device = {at: self._contiguous(at, array) for at, array in on_device.items()}
        self._on_host = dict(program.host_constants)
        self._unsent: dict[int, Array] = {}
        self._outputs: dict[int, tuple[ArraySpec, Any]] = {}
        self._shapes = []
        ready = program.binder.on_host(arrays, self._on_device)
        for at, (port, array) in enumerate(zip(self._graph.inputs, ready, strict=True)):
            shape = array.shape
            if at in on_device:
                self._addresses[port.node], shape = program.binder.locate(at, self._on_device[at])
            else:
                self._on_host[port.node] = self._unsent[port.node] = array
            self._shapes.append(shape)
        self._symbols = program.binder.symbols(self._shapes)

    def finish(self) -> list[Any]:
        """The outputs: on the device if any argument was, and otherwise on the host."""
        self._count_on_host(self._program.given_counts)
        is_wide = False
        for number, segment in enumerate(self._program.segments):
            layout = segment.layout(self._symbols)
            if layout is None:
                self._program.binder.refuse(self._shapes, self._symbols)
            is_wide |= layout.is_wide
            self._allocate(number, segment, layout)
            if segment.host is not None:
                self._run_task(segment.host, segment.counts)
            elif segment.launches:
                self._run_kernels(number, segment, layout, is_wide)
        outputs = [self._outputs[at] for at in range(len(self._outputs))]
        if self._on_device:
            return [array for _, array in outputs]
        return [self._download(held.address, spec.shape, spec.dtype) for spec, held in outputs]

    def _contiguous(self, position: int, array: Any) -> Any:
        try:
            return self._queue.contiguous(array)
        except MemoryError:
            port = self._graph.inputs[position]
            count = math.prod(array.shape) * self._graph.nodes[port.node].type.dtype.bytes
            raise no_memory(count, f"a contiguous copy of input {port.name!r}") from None

    def _allocate(self, number: int, segment: Segment, layout: Layout) -> None:
        if segment.buffers:
            pool = self._frame.room(self._queue, ("intermediates", number), layout.pool_bytes)
            self._addresses[segment.pooled] = pool + layout.offsets
        for position, spec in zip(segment.outputs, layout.outputs, strict=True):
            port = self._graph.outputs[position]
            try:
                if self._on_device:
                    address = interface(held := self._queue.new_array(spec))[0]
                else:
                    address = (held := self._queue.allocate(spec.bytes)).address
            except MemoryError:
                raise no_memory(spec.bytes, f"output {port.name!r}") from None
            self._outputs[position], self._addresses[port.node] = (spec, held), address

    def _send(self, number: int, tensors: Sequence[int]) -> None:
        """Upload what kernels are about to read from the host."""
        arrays = {x: self._unsent.pop(x) for x in tensors if x in self._unsent}
        small = sum(align(x.nbytes) for x in arrays.values() if x.nbytes <= _SMALL_BYTES)
        total = sum(align(x.nbytes) for x in arrays.values())
        base = self._frame.room(self._queue, ("inputs", number), total)
        staged, low, high = np.empty(small, np.uint8), 0, small
        for tensor, array in arrays.items():
            if array.nbytes <= _SMALL_BYTES:
                staged[low : low + array.nbytes] = array.reshape(-1).view(np.uint8)
                self._addresses[tensor], low = base + low, low + align(array.nbytes)
            else:
                self._queue.upload(base + high, array)
                self._addresses[tensor], high = base + high, high + align(array.nbytes)
        if small:
            self._queue.upload(base, staged)

    def _run_kernels(self, number: int, segment: Segment, layout: Layout, is_wide: bool) -> None:
        table, queue = segment.table, self._queue
        if self._unsent:
            self._send(number, segment.operands)
        for count, elements in zip(segment.counts, segment.counted(self._symbols), strict=True):
            if not elements:
                self._learn([count], [-1])
        words = table.addressed(layout.filled, self._addresses)
        address = self._frame.room(queue, ("launch tables", 0), words.nbytes)
        queue.upload(address, words)
        self._program.launch(queue, self._frame, layout, is_wide, (address, table.calls_word))
        if table.faults or table.counts:
            head = self._download(address, (table.calls_word,), words.dtype).tolist()
            if head[0]:
                raise fault_error(self._graph, table.faults[head[0] - 1], *head[1:3])
            self._learn(segment.counts, head[STATUS_WORDS:])

    def _learn(self, counts: Sequence[Count], values: Sequence[int]) -> None:
        self._symbols.update(zip((count.name for count in counts), values, strict=True))
        if min(values, default=0) < 0:
            self._program.binder.refuse(self._shapes, self._symbols)

    def _count_on_host(self, counts: Sequence[Count]) -> None:
        for count in counts:
            array = self._fetch(count.node)
            if count.axis is not None:
                self._learn([count], [array.shape[count.axis]])
            else:
                self._learn([count], [int(array.flat[-1]) if array.size else -1])

    def _download(self, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        try:
            array = np.empty(shape, dtype)
        except MemoryError:
            count = math.prod(shape) * dtype.itemsize
            raise AllocationError(f"the host has no room for a result of {count:,} bytes") from None
        if array.size:
            self._queue.download(address, array)
        return array

    def _fetch(self, tensor: int) -> Array:
        """A tensor on the host, which must not be written."""
        if tensor not in self._on_host:
            type, address = self._graph.nodes[tensor].type, int(self._addresses[tensor])
            shape = evaluate_shape(type.shape, self._symbols)
            self._on_host[tensor] = self._download(address, shape, type.dtype.numpy)
        view = self._on_host[tensor].view()
        view.flags.writeable = False
        return view

    def _run_task(self, host: int, counts: Sequence[Count]) -> None:
        def keep(results: list[Array]) -> None:
            for tensor, position in self._graph.item_nodes.get(host, ()):
                self._on_host[tensor] = self._unsent[tensor] = results[position]
            self._count_on_host(counts)

        operands = [self._fetch(x) for x in self._graph.task_operands(host)]
        run_task(self._graph, host, operands, self._symbols, keep)
