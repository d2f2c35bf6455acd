"""A small device made of the host: it runs the very source that NVRTC gets, through C++.

Memory starts as poison and ends in a guard. Blocks and threads run in a seeded, shuffled order.
"""

from __future__ import annotations

import ctypes
import hashlib
import itertools
import os
import shlex
import shutil
import subprocess
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from saturant.backends.binding import ArraySpec
from saturant.backends.cuda.device import DeviceMemory, GridLaunch, Module
from saturant.backends.cuda.kernels.routines import MAX_SHARED_BYTES
from saturant.backends.cuda.source import INCLUDE, Recall, Source, entry_name
from saturant.graph.dtypes import Array
from saturant.graph.errors import OptionError
from saturant.graph.target import EMULATED, GPU_TARGETS, WARP
from saturant.system import forks
from saturant.system.scratch import no_scratch, scratch_folder

MAX_THREADS, MAX_BLOCKS, MAX_PARAMETER_BYTES = 1024, 2**31 - 1, 4096
SEED_VARIABLE = "SATURANT_CUDA_SEED"

_PURPOSE = f"the target {EMULATED!r}"
_POISON, _GUARD_BYTES = 0xFF, 256
_FLAGS = ("-std=c++17", "-shared", "-fPIC", "-w", "-fno-strict-aliasing", "-ffp-contract=off")
#: Fibers jump between stacks, which hardened builds take for an attack.
_FIBER_FLAGS = ("-U_FORTIFY_SOURCE", "-fno-stack-protector", "-fno-exceptions")
_PROBLEMS = (
    "its threads wait for each other for ever",
    "it wrote past its shared memory",
    "the host has no memory for its threads",
)
#: The scheduler's state is global.
_LOCK = threading.RLock()
forks.wait_for(_LOCK)


class DeviceFault(RuntimeError):
    """A kernel or a launch broke a rule of the device. It is the compiler's fault, not a user's."""


class DeviceArray:
    """An array in the emulator's memory, which stands in for one of CuPy's."""

    def __init__(self, array: Array) -> None:
        self._array = array
        self.shape, self.dtype, self.ndim = array.shape, array.dtype, array.ndim

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {**self._array.__array_interface__, "version": 2}

    def __getitem__(self, key: Any) -> DeviceArray:
        return DeviceArray(np.asarray(self._array[key]))

    def get(self) -> Array:
        """A copy on the host."""
        return self._array.copy()


class Emulator:
    """Both the device and its one stream."""

    can_cooperate, key = True, 0

    def __init__(self, recall: Recall | None = None, multiprocessors: int = 2) -> None:
        seed = os.environ.get(SEED_VARIABLE, "0")
        if not seed.isdecimal():
            raise OptionError(f"{SEED_VARIABLE} must be a whole number, not {seed!r}")
        self.seeds = itertools.count(int(seed) << 32)
        self.multiprocessors, self._recall = multiprocessors, recall
        self._occupancies: dict[int, int] = {}
        self._blocks: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    @contextmanager
    def queue(self, arrays: Sequence[Any]) -> Iterator[Emulator]:
        if strangers := [x for x in arrays if not isinstance(x, DeviceArray)]:
            kind = type(strangers[0]).__name__
            raise OptionError(f"the target {EMULATED!r} cannot read a {kind} on a real GPU")
        yield self

    def load(self, source: Source, is_wide: bool) -> Module:
        text = (INCLUDE / "emulator.h").read_text() + source.text(source.classes, is_wide)
        library = _library(text, "-O1", self._recall)
        ctypes.c_void_p.in_dll(library, "machine").value = _scheduler(self._recall).the_machine()
        functions = {x: library[entry_name(x)] for x in source.classes}
        entries = {x: ctypes.cast(f, ctypes.c_void_p).value or 0 for x, f in functions.items()}
        self._occupancies |= {entry: occupancy for occupancy, entry in entries.items()}
        return Module(entries, library)

    def capacity(self, entry: int, shared_bytes: int) -> int:
        gpu = GPU_TARGETS[EMULATED].gpu
        assert gpu
        fitting = gpu.shared_bytes // max(shared_bytes, 1)
        return self.multiprocessors * min(self._occupancies[entry], fitting)

    def allocate(self, count: int) -> DeviceMemory:
        block = np.full(count + 2 * _GUARD_BYTES, _POISON, np.uint8)
        with _LOCK:
            self._blocks[id(block)] = block
        return DeviceMemory(block.ctypes.data + _GUARD_BYTES, count, block)

    allocate_common = allocate

    def contiguous(self, array: DeviceArray) -> DeviceArray:
        is_ready = array.__cuda_array_interface__["strides"] is None
        return array if is_ready else DeviceArray(array.get())

    def new_array(self, spec: ArraySpec) -> DeviceArray:
        data = self.allocate(spec.bytes).owner[_GUARD_BYTES:][: spec.bytes]
        return DeviceArray(data.view(spec.dtype).reshape(spec.shape))

    def upload(self, address: int, array: Array) -> None:
        ctypes.memmove(address, array.ctypes.data, array.nbytes)

    def download(self, address: int, array: Array) -> None:
        ctypes.memmove(array.ctypes.data, address, array.nbytes)

    def synchronize(self) -> None:
        pass

    def launch(self, launch: GridLaunch) -> bool:
        _check_limits(launch)
        resident = min(launch.blocks, self.capacity(launch.entry, launch.shared_bytes))
        if launch.is_cooperative and resident < launch.blocks:
            return False
        words = (ctypes.c_uint64 * len(launch.parameters))(*launch.parameters)
        shape = launch.blocks, resident, launch.threads, launch.shared_bytes
        with _LOCK:
            outcome = _scheduler(None).run_grid(launch.entry, words, *shape, next(self.seeds))
            guards = [(x[:_GUARD_BYTES], x[-_GUARD_BYTES:]) for x in self._blocks.values()]
        if outcome:
            raise DeviceFault(f"a kernel failed: {_PROBLEMS[outcome - 1]}")
        if guards and (np.array(guards) != _POISON).any():
            raise DeviceFault("a kernel wrote outside its memory")
        return True

    def capture(self, launches: Sequence[GridLaunch]) -> Callable[[], None]:
        def replay() -> None:
            if not all(map(self.launch, launches)):
                raise DeviceFault("a graph holds a cooperative launch that is too large")

        return replay


def _check_limits(launch: GridLaunch) -> None:
    limits = (
        ("threads", launch.threads, WARP, MAX_THREADS),
        ("blocks", launch.blocks, 1, MAX_BLOCKS),
        ("bytes of shared memory", launch.shared_bytes, 0, MAX_SHARED_BYTES),
        ("bytes of parameters", 8 * len(launch.parameters), 0, MAX_PARAMETER_BYTES),
    )
    for name, count, least, most in limits:
        if not least <= count <= most:
            raise DeviceFault(f"a launch has {count} {name}, and may have {least} to {most}")


@cache
def _compiler() -> tuple[str, ...]:
    given = shlex.split(os.environ.get("CXX", ""))
    for command in [given] if given else (["g++"], ["clang++"], ["c++"]):
        if shutil.which(command[0]):
            return tuple(command)
    raise OptionError(f"the target {EMULATED!r} needs a C++17 compiler; install g++, or set CXX")


def _compile(text: str, level: str) -> bytes:
    # The child of a fork would hold the compiler's pipes open.
    with scratch_folder(_PURPOSE) as folder, forks.postponed():
        output = str(folder / "kernels.so")
        flags = (*_FLAGS, *_FIBER_FLAGS, level, f"-I{INCLUDE}", "-x", "c++", "-", "-o", output)
        command, env = [*_compiler(), *flags], os.environ | {"TMPDIR": str(folder)}
        done = subprocess.run(command, input=text.encode(), capture_output=True, env=env)
        if done.returncode:
            said = done.stderr.decode(errors="replace")[:4000]
            raise OptionError(f"{_compiler()[0]} could not build for {EMULATED!r}:\n{said}")
        return Path(output).read_bytes()


_LOADED: dict[bytes, ctypes.CDLL] = {}


def _library(text: str, level: str, recall: Recall | None) -> ctypes.CDLL:
    key = hashlib.sha256(text.encode()).digest()
    if key not in _LOADED:
        make = partial(_compile, text, level)
        code = recall((_compiler(), level, text), make) if recall else make()
        with scratch_folder(_PURPOSE) as folder:
            path = folder / f"{key.hex()}.so"
            try:
                path.write_bytes(code)
                _LOADED.setdefault(key, ctypes.CDLL(str(path)))
            except OSError as error:
                raise no_scratch(_PURPOSE, f"no code can be run from it ({error})") from None
    return _LOADED[key]


_SCHEDULER: list[ctypes.CDLL] = []


def _scheduler(recall: Recall | None) -> ctypes.CDLL:
    if not _SCHEDULER:
        library = _library((INCLUDE / "emulator.cpp").read_text(), "-O2", recall)
        pointer, number, word = ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint64
        library.the_machine.restype = pointer
        library.run_grid.argtypes = pointer, pointer, number, number, number, word, word
        _SCHEDULER.append(library)
    return _SCHEDULER[0]
