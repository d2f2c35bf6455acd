"""What the run time needs of a device. `gpu.py` and `emulator.py` each give it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from saturant.backends.binding import ArraySpec
from saturant.backends.cuda.source import Source
from saturant.graph.dtypes import Array


class DeviceMemory(NamedTuple):
    """Device memory, which lasts as long as its owner."""

    address: int
    bytes: int
    owner: Any


class GridLaunch(NamedTuple):
    """One launch of an entry point. Its parameters are 64-bit words."""

    entry: int
    blocks: int
    threads: int
    shared_bytes: int
    parameters: tuple[int, ...]
    is_cooperative: bool


class Queue(Protocol):
    """A stream, on which everything happens in order."""

    @property
    def key(self) -> Hashable:
        """What tells it from other streams."""

    def allocate(self, count: int) -> DeviceMemory:
        """So many bytes for this stream, aligned for any use. Raises `MemoryError`."""

    def allocate_common(self, count: int) -> DeviceMemory:
        """The same for any stream. Freeing it waits for the work that they all have."""

    def contiguous(self, array: Any) -> Any:
        """A caller's device array, or a copy if it is strided. Raises `MemoryError`."""

    def new_array(self, spec: ArraySpec) -> Any:
        """An array of the kind that the caller passed."""

    def upload(self, address: int, array: Array) -> None:
        """The array may be changed as soon as this returns."""

    def download(self, address: int, array: Array) -> None:
        """Waits for all earlier work, and for the array to be filled."""

    def synchronize(self) -> None: ...

    def launch(self, launch: GridLaunch) -> bool:
        """False if a cooperative launch is refused, in which case nothing has run."""

    def capture(self, launches: Sequence[GridLaunch]) -> Callable[[], None]:
        """What makes these launches at once, on this stream. It does not make them now."""


class Module(NamedTuple):
    """Loaded code, which lasts as long as its owner."""

    entries: Mapping[int, int]
    """The entry point of each occupancy class."""
    owner: Any


class Device(Protocol):
    @property
    def can_cooperate(self) -> bool: ...

    def queue(self, arrays: Sequence[Any]) -> AbstractContextManager[Queue]:
        """The current stream of the library that these device arrays come from."""

    def load(self, source: Source, is_wide: bool) -> Module:
        """Compile and load a program, with 64-bit indices or else 32-bit ones."""

    def capacity(self, entry: int, shared_bytes: int) -> int:
        """How many blocks can be resident at once."""
