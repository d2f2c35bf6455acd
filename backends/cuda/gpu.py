"""A real GPU: every call to CuPy that a running program makes."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from saturant.backends.binding import ArraySpec
from saturant.backends.cuda import nvrtc
from saturant.backends.cuda.device import DeviceMemory, GridLaunch, Module
from saturant.backends.cuda.source import Recall, Source, entry_name
from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError, Error, InputError, OptionError
from saturant.graph.target import CUDA, THREADS, Gpu, Target, gpu_target
from saturant.graph.tasks.pytorch import is_tensor
from saturant.system import forks

LEAST_CAPABILITY = 80
#: The statuses of the driver and of the CUDA run time that are handled.
_OUT_OF_MEMORY, _NOT_INITIALISED, _COOPERATIVE_LAUNCH_TOO_LARGE = 2, 3, 720
_ADVICE = "the target 'cuda-emulated' runs with no GPU, and `plan --target cuda:sm_80` needs none"


def _cupy() -> Any:
    nvrtc.version()  # It says what to install.
    import cupy

    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if error.status == _NOT_INITIALISED and forks.is_child():
            raise OptionError(
                f"CUDA does not start ({error}). It cannot be used after a fork by a process that "
                "had used it; fork first, or start processes with 'spawn'"
            ) from None
        raise OptionError(
            f"CUDA found no GPU or no driver ({error}); install NVIDIA's driver and see that "
            f"`nvidia-smi` lists a GPU. Otherwise {_ADVICE}"
        ) from None
    if not count:
        raise OptionError(f"CUDA found no GPU; look at CUDA_VISIBLE_DEVICES. Otherwise {_ADVICE}")
    return cupy


def is_present() -> bool:
    """Whether this process can use any GPU."""
    try:
        return bool(_cupy())
    except OptionError:
        return False


@contextmanager
def selected(number: int) -> Iterator[None]:
    """A block in which a device is the current one."""
    cuda = _cupy().cuda
    with ExitStack() as stack:
        try:
            stack.enter_context(cuda.Device(number))
        except (cuda.runtime.CUDARuntimeError, OverflowError) as error:
            raise OptionError(f"the GPU with device_id {number} cannot be used: {error}") from None
        yield


def present_target() -> Target:
    """The current device."""
    cuda = _cupy().cuda
    number = cuda.runtime.getDevice()
    ask = partial(_attribute, cuda.runtime, number)
    capability = int(cuda.Device(number).compute_capability)
    if capability < LEAST_CAPABILITY:
        raise OptionError(f"this GPU is sm_{capability}, and sm_{LEAST_CAPABILITY} is the least")
    gpu = Gpu(
        capability,
        ask("MultiProcessorCount"),
        ask("MaxSharedMemoryPerMultiprocessor"),
        2e3 * ask("MemoryClockRate") * ask("GlobalMemoryBusWidth") / 8,
        ask("MaxRegistersPerMultiprocessor"),
        ask("MaxThreadsPerMultiProcessor"),
    )
    return gpu_target(CUDA, gpu, ask("L2CacheSize"))


def _attribute(runtime: Any, device: int, name: str) -> int:
    return int(runtime.deviceGetAttribute(getattr(runtime, f"cudaDevAttr{name}"), device))


class _ForeignStream:
    """Another library's stream, in the protocol that CuPy takes."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._handle


@contextmanager
def _current_stream(cuda: Any, torch: Any, device: int) -> Iterator[Any]:
    """The caller's stream, which is CuPy's current one meanwhile.

    It avoids `with stream`, which at its end forgets a stream that the caller chose with `use`.
    """
    own = cuda.get_current_stream()
    if not torch:
        yield own
        return
    handle = torch.cuda.current_stream(device).cuda_stream
    stream = cuda.Stream.from_external(_ForeignStream(handle))
    stream.use()
    try:
        yield stream
    finally:
        own.use()


class CupyDevice:
    """The device that is current when it is made."""

    def __init__(self, target: Target, recall: Recall | None = None) -> None:
        assert target.gpu
        self.cupy, self._recall = _cupy(), recall
        self.number: int = self.cupy.cuda.runtime.getDevice()
        present = present_target().gpu
        assert present
        self._capability, self._multiprocessors = target.gpu.capability, present.multiprocessors
        if not 0 <= present.capability - self._capability <= present.capability % 10:
            raise OptionError(
                f"this GPU is sm_{present.capability} and cannot run the target {target.name!r}; "
                f"use {CUDA!r}"
            )
        runtime = self.cupy.cuda.runtime
        self.can_cooperate = bool(_attribute(runtime, self.number, "CooperativeLaunch"))

    @contextmanager
    def queue(self, arrays: Sequence[Any]) -> Iterator[CupyQueue]:
        cuda = self.cupy.cuda
        torch = sys.modules["torch"] if any(map(is_tensor, arrays)) else None
        try:
            with cuda.Device(self.number):
                producers = self._producers(arrays)  # CuPy's arrays name its current stream.
                with _current_stream(cuda, torch, self.number) as stream:
                    if cuda.runtime.streamIsCapturing(stream.ptr):
                        # The graph would copy each launch table from host memory that is gone.
                        raise InputError(
                            "a program cannot be called while its stream captures a CUDA graph; "
                            "call it outside the capture, as it replays graphs of its own"
                        )
                    others = producers - {stream.ptr or cuda.runtime.streamLegacy}
                    for other in others:
                        cuda.runtime.streamSynchronize(other)
                    yield CupyQueue(self, stream, torch)
                    if others:  # They may change or free their arrays once the call returns.
                        cuda.runtime.streamSynchronize(stream.ptr)
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            if error.status == _OUT_OF_MEMORY:
                raise AllocationError(f"the GPU has no memory left: {error}") from None
            raise Error(f"the GPU failed: {error}") from error

    def _producers(self, arrays: Sequence[Any]) -> set[int]:
        """The streams that may still be writing some arrays, which must be on this device."""
        runtime, streams = self.cupy.cuda.runtime, set()
        for array in arrays:
            if is_tensor(array):
                number = array.device.index
            else:
                interface = array.__cuda_array_interface__
                address = interface["data"][0]
                number = runtime.pointerGetAttributes(address).device if address else self.number
                streams.add(interface.get("stream"))
            if number != self.number:
                raise InputError(f"an input is on GPU {number}, and the program on {self.number}")
        return streams - {None}

    def load(self, source: Source, is_wide: bool) -> Module:
        functions = {}
        binaries = nvrtc.compile_source(source, self._capability, is_wide, self._recall)
        for occupancy, binary in binaries.items():
            module = self.cupy.cuda.Module()
            module.load(binary.cubin)
            functions[occupancy] = module.get_function(entry_name(occupancy))
        return Module({x: function.ptr for x, function in functions.items()}, functions)

    def capacity(self, entry: int, shared_bytes: int) -> int:
        ask = self.cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
        return int(ask(entry, THREADS, shared_bytes)) * self._multiprocessors


class CupyQueue:
    """The caller's stream. Results are PyTorch's tensors if `torch` is given, or else CuPy's."""

    def __init__(self, device: CupyDevice, stream: Any, torch: Any) -> None:
        self._number, self._cupy = device.number, device.cupy
        self._stream, self._torch = stream, torch
        self._runtime, self._driver = device.cupy.cuda.runtime, device.cupy.cuda.driver
        self._handle: int = stream.ptr

    @property
    def key(self) -> Hashable:
        """The default streams of all threads have one handle."""
        is_per_thread = self._handle == self._runtime.streamPerThread
        return (self._handle, threading.current_thread()) if is_per_thread else self._handle

    def allocate(self, count: int) -> DeviceMemory:
        pointer = self._cupy.cuda.alloc(count)
        return DeviceMemory(pointer.ptr, count, pointer)

    def allocate_common(self, count: int) -> DeviceMemory:
        """It goes round CuPy's pool, which reuses freed memory while other streams read it."""
        for is_last in (False, True):
            try:
                memory = self._cupy.cuda.Memory(count)
                return DeviceMemory(memory.ptr, count, memory)
            except self._runtime.CUDARuntimeError as error:
                if error.status != _OUT_OF_MEMORY:
                    raise
            if not is_last:
                self._cupy.get_default_memory_pool().free_all_blocks()
        raise MemoryError

    def contiguous(self, array: Any) -> Any:
        if not is_tensor(array):
            return self._cupy.asarray(array, order="C")
        if array.layout != self._torch.strided:
            raise InputError(f"an input has the layout {array.layout}; pass a dense tensor")
        if array.is_contiguous() and not (array.requires_grad or array.is_neg()):
            return array
        try:
            return array.detach().resolve_neg().contiguous()
        except self._torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None

    def new_array(self, spec: ArraySpec) -> Any:
        if not (torch := self._torch):
            return self._cupy.empty(spec.shape, spec.dtype)
        try:
            dtype = getattr(torch, spec.dtype.name)
            return torch.empty(spec.shape, dtype=dtype, device=f"cuda:{self._number}")
        except torch.OutOfMemoryError as error:
            raise MemoryError(str(error)) from None

    def upload(self, address: int, array: Array) -> None:
        # CUDA stages pageable memory before it returns, but reads pinned memory later.
        kind, source = self._runtime.memcpyHostToDevice, array.ctypes.data
        self._runtime.memcpyAsync(address, source, array.nbytes, kind, self._handle)
        if not array.flags.owndata:
            self.synchronize()

    def download(self, address: int, array: Array) -> None:
        kind = self._runtime.memcpyDeviceToHost
        self._runtime.memcpyAsync(array.ctypes.data, address, array.nbytes, kind, self._handle)
        self.synchronize()

    def synchronize(self) -> None:
        self._runtime.streamSynchronize(self._handle)

    def launch(self, launch: GridLaunch) -> bool:
        try:
            self._launch(launch, self._handle)
        except self._driver.CUDADriverError as error:
            if error.status != _COOPERATIVE_LAUNCH_TOO_LARGE:
                raise
            return False
        return True

    def _launch(self, launch: GridLaunch, stream: int) -> None:
        """It goes round `RawKernel`, which would shrink a cooperative grid with only a warning."""
        count = len(launch.parameters)
        words = (ctypes.c_uint64 * count)(*launch.parameters)
        first = ctypes.addressof(words)
        pointers = (ctypes.c_void_p * count)(*range(first, first + 8 * count, 8))
        shape = launch.blocks, 1, 1, launch.threads, 1, 1, launch.shared_bytes
        arguments = launch.entry, *shape, stream, ctypes.addressof(pointers)
        if launch.is_cooperative:
            self._driver.launchCooperativeKernel(*arguments)
        else:
            self._driver.launchKernel(*arguments, 0)

    def capture(self, launches: Sequence[GridLaunch]) -> Callable[[], None]:
        # The default stream cannot capture, but it can launch what another has captured.
        side = self._cupy.cuda.Stream(non_blocking=True)
        side.begin_capture()
        try:
            for launch in launches:
                self._launch(launch, side.ptr)
        finally:
            graph = side.end_capture()
        return partial(graph.launch, self._stream)
