"""SHA-256 of large data, in chunks so that several threads can work on it."""

from __future__ import annotations

import hashlib
import os
import stat
from collections.abc import Callable
from concurrent import futures
from pathlib import Path

_CHUNK_BYTES = 4 << 20
#: What is read at a time, which stays in a core's cache until it has been hashed.
_PIECE_BYTES = 256 << 10
_MAX_THREADS = 8


def of_bytes(data: memoryview) -> str:
    """The digest of bytes in memory."""
    return _combined(len(data), lambda start, stop: hashlib.sha256(data[start:stop]).digest())


def of_range(file: int, offset: int, size: int, into: memoryview | None = None) -> str:
    """`of_bytes` of a part of an open file, which is also copied `into` memory if that is given."""

    def chunk(start: int, stop: int) -> bytes:
        digest, spare = hashlib.sha256(), memoryview(bytearray(0 if into else _PIECE_BYTES))
        while start < stop:
            room = into[start:] if into else spare
            count = os.preadv(file, [room[: min(_PIECE_BYTES, stop - start)]], offset + start)
            if not count:
                raise OSError("the file is truncated")
            digest.update(room[:count])
            start += count
        return digest.digest()

    return _combined(size, chunk)


def of_file(path: Path) -> str | None:
    """The digest of a regular file, or None if there is none to read."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return None
        with path.open("rb", buffering=0) as file:
            return of_range(file.fileno(), 0, os.fstat(file.fileno()).st_size)
    except (OSError, ValueError):
        return None


def _combined(size: int, chunk: Callable[[int, int], bytes]) -> str:
    starts = range(0, size, _CHUNK_BYTES)
    stops = [*starts[1:], size]
    try:
        with futures.ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS)) as pool:
            parts = list((pool.map if len(starts) > 1 else map)(chunk, starts, stops))
    except RuntimeError:  # No thread starts at Python's exit, or beyond the process's limit.
        parts = list(map(chunk, starts, stops))
    return hashlib.sha256(b"".join(parts)).hexdigest()
