"""Runs a program in poisoned memory between guards, where a stray access does not go unnoticed."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from saturant.backends.binding import ArraySpec
from saturant.backends.cpu.runtime.memory import Block
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph
from saturant.graph.schedule import GUARD_BYTES

POISON = np.array([0x7FF5A5A5], np.uint32).view(np.uint8)
"""Repeated, these bytes are a NaN in either float dtype, a huge integer, and no valid bool."""


class MemoryFault(AssertionError):
    """A kernel stored where it may not, or left a result unwritten."""


def poison(size: int, start: int = 0) -> Array:
    """So many bytes of poison, as they lie from an offset."""
    return np.tile(POISON, size // len(POISON) + 2)[start % len(POISON) :][:size]


def require_guard(memory: Array, start: int, name: str) -> None:
    if not np.array_equal(memory[start : start + GUARD_BYTES], poison(GUARD_BYTES, start)):
        raise MemoryFault(f"a kernel stored outside {name}")


class GuardedMemory:
    """The memory of one call: each array is poisoned and lies between two guards."""

    def __init__(self) -> None:
        self._wholes: list[tuple[Array, str]] = []

    def take(self, spec: ArraySpec, name: str) -> Array:
        whole = Block(spec.bytes + 2 * GUARD_BYTES, name).bytes
        whole[:] = poison(len(whole))
        self._wholes.append((whole, name))
        return whole[GUARD_BYTES:-GUARD_BYTES].view(spec.dtype).reshape(spec.shape)

    def copy(self, array: Array, name: str) -> Array:
        copy = self.take(ArraySpec(array.shape, array.dtype, array.nbytes), name)
        copy[...] = array
        return copy

    def pool(self, size: int, purpose: str) -> Array:
        return self.take(ArraySpec((size,), POISON.dtype, size), purpose)

    def require_guards(
        self, graph: Graph, given: Sequence[Array], inputs: list[Array], outputs: list[Array]
    ) -> None:
        """After a call on `inputs`, which were copies of the `given` arrays."""
        for whole, name in self._wholes:
            require_guard(whole, 0, name)
            require_guard(whole, len(whole) - GUARD_BYTES, name)
        for port, before, after in zip(graph.inputs, given, inputs, strict=True):
            if before.tobytes() != after.tobytes():
                raise MemoryFault(f"a kernel changed the input {port.name!r}")
        for port, output in zip(graph.outputs, outputs, strict=True):
            if output.dtype == bool and output.view(np.uint8).max(initial=0) > 1:
                raise MemoryFault(f"the output {port.name!r} holds bytes that are no bool")
