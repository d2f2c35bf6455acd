"""Digests of large data, in chunks so that several threads can work on it."""

from __future__ import annotations

import hashlib
import importlib
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from saturant.system.parallel import together

Hash: TypeAlias = Callable[..., Any]

PORTABLE: Hash = hashlib.sha256
"""For files that other machines read."""
FAST = PORTABLE
"""For those that stay here. It is as safe from collisions, and four times as fast."""
with suppress(ImportError):  # It is a dependency only where it has wheels.
    FAST = importlib.import_module("blake3").blake3

_CHUNK_BYTES = 4 << 20
#: What is read at a time, which stays in a core's cache until it has been hashed.
_PIECE_BYTES = 512 << 10


def of_bytes(data: memoryview, hash: Hash = PORTABLE) -> str:
    """The digest of bytes in memory."""
    return _combined(len(data), lambda start, stop: hash(data[start:stop]).digest())


def of_range(
    file: int, offset: int, size: int, into: memoryview | None = None, hash: Hash = PORTABLE
) -> str:
    """`of_bytes` of a part of an open file, which is also copied `into` memory if that is given."""

    def chunk(start: int, stop: int) -> bytes:
        digest, spare = hash(), memoryview(bytearray(0 if into else min(_PIECE_BYTES, size)))
        while start < stop:
            room = into[start:] if into else spare
            count = os.preadv(file, [room[: min(_PIECE_BYTES, stop - start)]], offset + start)
            if not count:
                raise OSError("the file is truncated")
            digest.update(room[:count])
            start += count
        return bytes(digest.digest())

    return _combined(size, chunk)


def of_file(path: Path, hash: Hash = PORTABLE) -> str | None:
    """The digest of a regular file, or None if there is none to read."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            return None
        with path.open("rb", buffering=0) as file:
            return of_range(file.fileno(), 0, os.fstat(file.fileno()).st_size, hash=hash)
    except (OSError, ValueError):
        return None


def _combined(size: int, chunk: Callable[[int, int], bytes]) -> str:
    starts = range(0, size, _CHUNK_BYTES)
    parts = together(partial(chunk, at, min(at + _CHUNK_BYTES, size)) for at in starts)
    return hashlib.sha256(b"".join(parts)).hexdigest()
