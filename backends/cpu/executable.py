"""A schedule with its machine code and constants, ready to be called."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from saturant.backends.binding import ArraySpec, Binder
from saturant.backends.cpu import guards, host, jit
from saturant.backends.cpu.runtime.failures import fail
from saturant.backends.cpu.runtime.frame import CallFrame, new_pool
from saturant.backends.cpu.runtime.guests import OpenMp, find_openmp
from saturant.backends.cpu.runtime.layout import lay_out
from saturant.backends.cpu.runtime.memory import RECYCLED_BYTES, Block, Recycler
from saturant.backends.cpu.runtime.native import entry_point
from saturant.backends.cpu.runtime.records import MAX_THREADS, Status
from saturant.backends.cpu.runtime.stores import Full, Stores
from saturant.backends.cpu.runtime.table import LinkedProgram
from saturant.backends.cpu.runtime.tasks import Tasks
from saturant.backends.cpu.runtime.tracing import record
from saturant.backends.cpu.sharing import shared_constants
from saturant.graph.dtypes import Array, NewArray
from saturant.graph.errors import OptionError
from saturant.graph.graph import Graph
from saturant.graph.plan import KernelPlan
from saturant.graph.schedule import GUARD_BYTES, Schedule, align
from saturant.graph.trace import Trace
from saturant.system import parallel
from saturant.system.forks import new_lock
from saturant.system.pages import HUGE_PAGE

if TYPE_CHECKING:
    from llvmlite import ir

    from saturant.backends.cpu.kernels.decoding.sums import TileSums
    from saturant.graph.target import Target
    from saturant.lowering.ir import Routine
    from saturant.lowering.schedule import Lowered

_NONE = frozenset[int]()
_PAUSED, _SHORT = int(Status.paused), int(Status.short)
#: Threads that write IR in turn, and not all at once, each have work for LLVM sooner.
_EMITTING = new_lock()


def routine_name(number: int) -> str:
    """A routine's symbol. All have one length, so that the size of code does not depend on it."""
    return f"routine{number:032x}"


class CpuExecutable:
    """A program for this machine. Any number of threads may call it at once."""

    def __init__(
        self,
        graph: Graph,
        schedule: Schedule,
        objects: Sequence[bytes],
        constants: Iterable[tuple[int, Array]] | Block,
        threads: int,
        names: Sequence[str] = (),
        shared: Mapping[int, Array] | None = None,
    ) -> None:
        """`objects` hold the routines, in order, and then what those share.

        `constants` give each constant tensor's bytes, or are the block of an earlier executable.
        `names` are the symbols of the objects, where those are not `routine_name`'s. `shared` has
        the bytes of every constant, in place of a block, for a program that is only run.
        """
        if threads < 1:
            raise OptionError(f"threads must be 1 or more, not {threads}")
        threads = min(threads, MAX_THREADS)
        self._binder = Binder(graph, aligns=False)
        self.graph, self.schedule, self.objects = self._binder.graph, schedule, tuple(objects)
        self.names = tuple(names or map(routine_name, range(len(objects))))
        self.constants = constants if isinstance(constants, Block) else _hold(schedule, constants)
        self._library = jit.link(objects, self.names)
        routines = [self._library[name] for name in self.names]
        self._packed = shared or {t: self.constants.bytes[x] for t, x in _places(schedule).items()}
        addresses = {tensor: data.ctypes.data for tensor, data in self._packed.items()}
        self.threads = 1 if "blocks" in schedule.policy.debug else threads
        self._is_guarded = "memory" in schedule.policy.debug
        owners = self._library, self.constants, self._packed
        self.linked = LinkedProgram(self._binder, schedule, routines, addresses, owners)
        self._table = lay_out(self.linked, self.threads)
        self._tasks = Tasks(self.graph, schedule, self._table, self.packed_constants())
        # Concurrent callers get a team each for as long as there are cores for them.
        self._reach = min(max(threads, host.default_threads()), MAX_THREADS) - 1
        self._recyclers = [Recycler(f"output {port.name!r}") for port in graph.outputs]
        self._openmp: OpenMp | None = None
        self._idle = [self.new_frame()]

    def rescheduled(self, schedule: Schedule) -> CpuExecutable:
        """The same code and constants, under another schedule of them."""
        return CpuExecutable(
            self.graph, schedule, self.objects, self.constants, self.threads, self.names
        )

    def sharing(self) -> CpuExecutable:
        """The same program, which reads a constant where another that shares already holds it."""
        if (shared := shared_constants(self._packed)) is None:
            return self
        code = self.graph, self.schedule, self.objects
        return CpuExecutable(*code, constant_block(0), self.threads, self.names, shared)

    def use_openmp(self, library: str, threads: Callable[[], int]) -> None:
        """Run later calls on the threads of the OpenMP that a loaded library uses, if it does."""
        self._openmp = find_openmp(library, threads) if self.threads > 1 else None
        self._idle = [self.new_frame()]

    def run(self, arrays: Sequence[ArrayLike], allocate: NewArray | None = None) -> list[Array]:
        """The outputs, which no later call changes. `allocate` gives the memory of large ones."""
        if self._is_guarded:
            return self._run_guarded(self._binder.convert(arrays))
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self.new_frame()
        try:
            return self.run_in(frame, arrays, None, None, allocate)
        finally:
            self._idle.append(frame)

    def new_stores(self) -> Stores:
        """For the caches of one session."""
        names = [port.name for port in self.graph.inputs]
        return Stores(self.schedule.appends, self._table.slots, names)

    def run_on(self, stores: Stores) -> list[Array]:
        """`run` on the stores' inputs, where those that they hold are appended to in place."""
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self.new_frame()
        try:
            while True:
                frame.spare[...] = stores.spare
                try:
                    outputs = self.run_in(frame, stores.inputs, None, stores)
                except Full:
                    stores.grow(frame.spare[1])
                else:
                    stores.spare = frame.spare[1].copy()
                    return outputs
        finally:
            frame.spare.fill(0)
            self._idle.append(frame)

    @contextmanager
    def _frame(self) -> Iterator[CallFrame]:
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = self.new_frame()
        try:
            yield frame
        finally:
            self._idle.append(frame)

    def _run_guarded(self, arrays: Sequence[Array]) -> list[Array]:
        """The outputs, with poison wherever nothing was stored. Raises `MemoryFault`."""
        graph, schedule, memory = self.graph, self.schedule, guards.GuardedMemory()
        inputs = [
            memory.copy(x, repr(port.name)) for port, x in zip(graph.inputs, arrays, strict=True)
        ]
        frame = self.new_frame(memory.pool)

        def new_output(position: int, spec: ArraySpec) -> Array:
            return memory.take(spec, repr(graph.outputs[position].name))

        outputs = self.run_in(frame, inputs, new_output)
        memory.require_guards(graph, arrays, inputs, outputs)
        for buffer, size in zip(schedule.buffers, schedule.buffer_bytes(frame), strict=True):
            guards.require_guard(
                frame.buffer(buffer.tensor), size - GUARD_BYTES, f"t{buffer.tensor}"
            )
        return outputs

    def new_frame(self, allocate: Callable[[int, str], Array] = new_pool) -> CallFrame:
        """`allocate` gives so many aligned bytes for a purpose, such as a stage's pool."""
        return CallFrame(self._table, self._reach, allocate, self._openmp)

    def run_in(
        self,
        frame: CallFrame,
        arguments: Sequence[Any],
        new_output: Callable[[int, ArraySpec], Array] | None = None,
        stores: Stores | None = None,
        allocate: NewArray | None = None,
    ) -> list[Array]:
        """Run in a frame that the caller holds. `new_output` allocates by position, if given."""
        inputs = tuple(arguments)
        if (status := frame.bind(inputs)) < _PAUSED:
            inputs = tuple(self._binder.convert(inputs))
            status = frame.bind(inputs)
        arrays: list[Any] = stores.slots.copy() if stores else [None] * self._table.slots
        pauses = frame.pauses(stores.held if stores else _NONE)
        while status:
            if status >= _PAUSED:
                outputs, read_sizes, launch = pauses[status - _PAUSED]
                sizes = read_sizes()
                for position, dtype, size, shape in outputs:
                    if new_output:
                        spec = ArraySpec(sizes[shape], dtype, sizes[size])
                        arrays[position] = new_output(position, spec)
                    elif sizes[size] < RECYCLED_BYTES:
                        arrays[position] = np.empty(sizes[shape], dtype)
                    elif allocate:
                        lent = self._recyclers[position].lent
                        arrays[position] = allocate(sizes[shape], dtype, lent)
                    else:
                        spec = ArraySpec(sizes[shape], dtype, sizes[size])
                        arrays[position] = self._recyclers[position].take(spec)
                if launch is not None:
                    self._tasks.run(launch, frame, inputs, arrays)
            elif status == _SHORT:
                arrays.append(frame.grow())
            else:
                fail(status, frame, stores.with_views(inputs) if stores else inputs)
            status = frame.run(arrays)
        del arrays[len(self._recyclers) :]
        return arrays

    def profile(self, arrays: Sequence[ArrayLike]) -> list[float]:
        """Run once, and give the seconds of each launch."""
        return [(end - start) / 1e9 for start, end in self.trace(arrays, blocks=False).launches]

    def trace(self, arrays: Sequence[ArrayLike], blocks: bool = True) -> Trace:
        """When each launch of one run began and ended, and with `blocks` each block."""
        with self._frame() as frame:
            return record(frame, self.schedule, partial(self.run_in, frame, arrays), blocks)

    def packed_constants(self) -> dict[int, Array]:
        """The bytes of each constant tensor, which must not be written."""
        return dict(self._packed)


def constant_block(size: int) -> Block:
    """Memory for all of a program's constants."""
    return Block(size, "the constants")


def _places(schedule: Schedule) -> dict[int, slice]:
    """Where each constant tensor lies in their block."""
    offsets = itertools.accumulate((align(c.bytes) for c in schedule.constants), initial=0)
    placed = zip(schedule.constants, offsets, strict=False)
    return {constant.tensor: slice(at, at + constant.bytes) for constant, at in placed}


def _new_constants(schedule: Schedule) -> tuple[Block, dict[int, Array]]:
    """A block for all the constants, with zeros between them, and the bytes of each in it."""
    block = constant_block(sum(align(constant.bytes) for constant in schedule.constants))
    places = _places(schedule)
    for at in places.values() if block.size < HUGE_PAGE else ():  # Mapped pages start as zeros.
        block.bytes[at.stop : align(at.stop)] = 0
    return block, {tensor: block.bytes[at] for tensor, at in places.items()}


def _hold(schedule: Schedule, constants: Iterable[tuple[int, Array]]) -> Block:
    block, places = _new_constants(schedule)
    for tensor, data in constants:
        assert data.nbytes == places[tensor].size, f"t{tensor} packs to {data.nbytes} bytes"
        places[tensor].view(data.dtype).reshape(data.shape)[...] = data
    return block


def compile_routine(
    routine: Routine, target: Target, name: str, declared: Iterable[TileSums] = ()
) -> bytes:
    """Object code that defines the symbol `name`, and all that it calls but what is `declared`."""
    from saturant.backends.cpu.kernels import emit_routine
    from saturant.backends.cpu.kernels.calls import new_function

    def emit(module: ir.Module) -> None:
        for sums in declared:
            new_function(module, sums.name)
        emit_routine(module, routine, target, name)

    return _compiled(emit, target, name)


def _compiled(emit: Callable[[ir.Module], object], target: Target, name: str) -> bytes:
    with _EMITTING:
        emit(module := jit.new_module(target, name))
        text = str(module)
    return jit.compile_module(text, target)


def build(
    plan: KernelPlan,
    lowered: Lowered,
    threads: int,
    progress: Callable[[int, int], None] | None = None,
    recall: jit.Recall | None = None,
    meanwhile: Callable[[], object] | None = None,
) -> CpuExecutable:
    """Compile the routines and evaluate the constants. `progress` gets routines done and in all.

    `meanwhile` is called while other threads work, and may let go of the plan's weights.
    """
    # Running a program needs no stage of the compiler, so only building one imports them.
    from saturant.backends.cpu.kernels.routines import shared_sums
    from saturant.lowering.constants import packing_jobs

    target, schedule = plan.target, lowered.schedule
    if not host.can_run(target):
        raise OptionError(
            f"this machine cannot run code for target {target.label!r}; "
            f"use 'cpu', which here is {host.host_target().name!r}"
        )
    constants, places = _new_constants(schedule)
    called = list(map(shared_sums, lowered.routines))
    sums = dict.fromkeys(itertools.chain(*called))
    compiles = [partial(_sums_code, target, recall, x) for x in sums]  # The longest go first.
    for position, routine in enumerate(lowered.routines):
        compiles.append(partial(_routine_code, target, recall, position, routine, called[position]))
    made: deque[tuple[str, bytes]] = deque()
    # Packing needs the GIL least, so it goes last, and fills the cores as LLVM leaves them.
    jobs: list[Callable[[], Any]] = [*compiles, partial(entry_point, recall)]
    with parallel.shared(jobs + packing_jobs(plan, places), spare=1) as results:
        if meanwhile:
            meanwhile()
        for done, code in enumerate(itertools.islice(results, len(compiles)), 1):
            made.append(code)
            if progress:
                progress(done, len(compiles))
        list(results)
    made.rotate(-len(sums))
    names, objects = [name for name, _ in made], [code for _, code in made]
    return CpuExecutable(plan.graph, schedule, objects, constants, threads, names)


def _routine_code(
    target: Target,
    recall: jit.Recall | None,
    position: int,
    routine: Routine,
    declared: Iterable[TileSums],
) -> tuple[str, bytes]:
    def make(number: int) -> bytes:
        return compile_routine(routine, target, routine_name(number), declared)

    number, code = recall((routine, target), make) if recall else (position, make(position))
    return routine_name(number), code


def _sums_code(target: Target, recall: jit.Recall | None, sums: TileSums) -> tuple[str, bytes]:
    from saturant.backends.cpu.kernels.decoding.tiles import emit_sums

    def make(number: int) -> bytes:
        return _compiled(lambda module: emit_sums(module, sums, target), target, sums.name)

    return sums.name, recall((sums, target), make)[1] if recall else make(0)
