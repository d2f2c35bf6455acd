"""Aligned memory for constants, pools and outputs."""

from __future__ import annotations

from collections import deque
from contextlib import suppress

import numpy as np

from saturant.backends.binding import ArraySpec
from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError
from saturant.graph.schedule import align
from saturant.system.pages import HUGE_PAGE, huge_pages

RECYCLED_BYTES = 1 << 17
"""From this size on, `malloc` tends to map fresh pages, whose faults cost more than the kernel."""

_LINE_PAIR = 128
_SPARES = 2


class Block:
    """Uninitialised bytes that start on a cache line, and on a huge page if they can fill one."""

    def __init__(self, size: int, purpose: str) -> None:
        alignment = HUGE_PAGE if size >= HUGE_PAGE else _LINE_PAIR
        try:
            whole = _reserve(size + alignment, huge=alignment == HUGE_PAGE)
        except (MemoryError, OSError, OverflowError):
            raise AllocationError(f"cannot allocate {size:,} bytes for {purpose}") from None
        start = whole.ctypes.data
        self.size = size
        self.address = align(start, alignment)
        self.bytes: Array = whole[self.address - start :][:size]


def _reserve(size: int, huge: bool) -> Array:
    return np.frombuffer(huge_pages(size), np.uint8) if huge else np.empty(size, np.uint8)


class Recycler:
    """Gives out one large output's arrays, and reuses the memory of those that were dropped."""

    def __init__(self, purpose: str) -> None:
        self._purpose = purpose
        self._spares: deque[Block] = deque(maxlen=_SPARES)
        self.lent: deque[object] = deque(maxlen=_SPARES)
        """Where a caller who allocates the output itself remembers the memory that it gave."""

    def take(self, spec: ArraySpec) -> Array:
        array = np.asarray(_Lease(self._block(spec.bytes), spec, self._spares))
        # bf16 has no typestr.
        return array if array.dtype == spec.dtype else array.view(spec.dtype)

    def _block(self, size: int) -> Block:
        # A small output must not pin a far larger block for as long as its owner keeps it.
        with suppress(IndexError):
            for _ in range(_SPARES):
                block = self._spares.pop()
                if size <= block.size <= 4 * size:
                    return block
                self._spares.appendleft(block)
        return Block(size, self._purpose)


class _Lease:
    """The base of an output and so of all its views. It dies after the last of them."""

    __slots__ = ("__array_interface__", "_block", "_spares")

    def __init__(self, block: Block, spec: ArraySpec, spares: deque[Block]) -> None:
        self._block, self._spares = block, spares
        self.__array_interface__ = {
            "version": 3,
            "shape": spec.shape,
            "typestr": spec.dtype.str,
            "data": (block.address, False),
        }

    def __del__(self) -> None:
        self._spares.append(self._block)
