"""Large memory straight from the system. A huge page takes a fifth as long to touch first."""

from __future__ import annotations

import mmap
import weakref
from contextlib import suppress

import numpy as np

from saturant.graph.dtypes import Array

HUGE_PAGE = 1 << 21
#: The most that an arena maps at a time, unless one array is larger.
_SLAB_BYTES = 64 << 20


def huge_pages(size: int) -> mmap.mmap:
    """Private memory, on huge pages where the system offers them."""
    mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if (advice := getattr(mmap, "MADV_HUGEPAGE", None)) is not None:
        with suppress(OSError):
            mapping.madvise(advice)
    return mapping


class PageArena:
    """Arrays side by side on huge pages. Each gives its pages back when its last view dies.

    `malloc` would keep most of them, so weights that had been packed would still take memory.
    """

    def __init__(self) -> None:
        self._slab: mmap.mmap | None = None
        self._used = 0

    def take(self, size: int) -> Array:
        """So many uninitialised bytes."""
        if size < 4 * mmap.PAGESIZE:
            return np.empty(size, np.uint8)
        whole = size + -size % mmap.PAGESIZE
        if self._slab is None or self._used + whole > len(self._slab):
            try:
                self._slab, self._used = huge_pages(max(whole, _SLAB_BYTES)), 0
            except OSError:
                return np.empty(size, np.uint8)
        array = np.frombuffer(self._slab, np.uint8, size, self._used)
        release = weakref.finalize(array, _release, self._slab, self._used, whole)
        release.atexit = False  # It may still be read then.
        self._used += whole
        return array


def _release(slab: mmap.mmap, start: int, size: int) -> None:
    with suppress(OSError):  # Locked memory stays.
        slab.madvise(mmap.MADV_DONTNEED, start, size)
