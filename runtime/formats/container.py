"""One file that holds a record and raw bytes, with every byte under a checksum.

    prefix   the magic bytes, the format number, and the header's length and SHA-256
    header   JSON: the record, and each section's size and digest
    sections end to end, the first at a multiple of 64 so that it can be mapped

Numbers in the prefix are little-endian.
"""

from __future__ import annotations

import hashlib
import io
import json
import mmap
import os
import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, BinaryIO

from saturant.graph.schedule import align
from saturant.runtime.formats import codec, digests
from saturant.runtime.formats.digests import PORTABLE, Hash
from saturant.system.json_files import first_bytes

FORMAT = 2

_MAGIC = b"SATURANT"
_PREFIX = struct.Struct("<8sQQ32s")


class Unreadable(Exception):
    """A file is damaged, or is not in this format. The message says which."""


def pieces(
    name: str, record: object, sections: Sequence[memoryview] = (), hash: Hash = PORTABLE
) -> list[memoryview]:
    """The bytes of a file, in order. Its reader must ask for it by `name`, with the same `hash`."""
    listed = [[len(section), digests.of_bytes(section, hash)] for section in sections]
    contents = {"name": name, "sections": listed, "record": codec.document(record)}
    header = json.dumps(contents, separators=(",", ":")).encode()
    header = header.ljust(align(_PREFIX.size + len(header)) - _PREFIX.size)
    prefix = _PREFIX.pack(_MAGIC, FORMAT, len(header), hashlib.sha256(header).digest())
    return [memoryview(prefix + header), *sections]


def is_container(path: str | os.PathLike[str]) -> bool:
    """Whether a regular file starts as one does."""
    return first_bytes(path, len(_MAGIC)) == _MAGIC


class ContainerReader:
    """The checked record of an open file, and the way to its sections."""

    def __init__(self, file: BinaryIO, name: str, hash: Hash = PORTABLE) -> None:
        self._file, self._hash, size = file, hash, file.seek(0, os.SEEK_END)
        file.seek(0)
        prefix = file.read(_PREFIX.size)
        _require(len(prefix) == _PREFIX.size and prefix.startswith(_MAGIC), "is not saturant's")
        _, version, length, checksum = _PREFIX.unpack(prefix)
        _require(0 < version <= FORMAT, f"has format {version}; this saturant reads 1 to {FORMAT}")
        header = file.read(min(length, size))
        _require(len(header) == length, "is truncated")
        _require(hashlib.sha256(header).digest() == checksum, "is damaged")
        try:
            contents = json.loads(header)
            _require(contents["name"] == name, "holds something else")
            self.record: Any = codec.from_document(contents["record"])
            self.sizes = [int(size) for size, _ in contents["sections"]]
        except (LookupError, TypeError, ValueError) as error:
            raise Unreadable(f"the file is from a newer saturant ({error})") from None
        self._digests = [digest for _, digest in contents["sections"]]
        self._starts = list(accumulate(self.sizes, initial=_PREFIX.size + length))
        _require(size >= self._starts[-1], "is truncated")
        _require(size == self._starts[-1], "has the wrong length")

    def read_into(self, section: int, memory: memoryview | None) -> None:
        """Check a section, and fill memory of its size with its bytes."""
        start, size = self._starts[section], self.sizes[section]
        if isinstance(self._file, io.BytesIO):
            assert memory is not None
            self._file.seek(start)
            self._file.readinto(memory)
            found = digests.of_bytes(memory, self._hash)
        else:
            found = digests.of_range(self._file.fileno(), start, size, memory, self._hash)
        _require(found == self._digests[section], "is damaged")

    def map(self, section: int) -> memoryview:
        """A section's bytes where they lie. Checking them leaves none in this process's memory."""
        self.read_into(section, None)
        whole = memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        return whole[self._starts[section] : self._starts[section + 1]]

    def read(self, section: int) -> bytes:
        """A section's bytes."""
        data = bytearray(self.sizes[section])
        self.read_into(section, memoryview(data))
        return bytes(data)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise Unreadable(f"the file {problem}")
