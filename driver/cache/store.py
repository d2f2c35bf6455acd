"""The cache's folder. No fault of the file system is an error here: it only makes a miss."""

from __future__ import annotations

import os
import re
import stat
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, get_args

from saturant.graph.errors import OptionError
from saturant.runtime.formats import container
from saturant.runtime.formats.container import ContainerReader, Unreadable
from saturant.runtime.formats.digests import FAST

T = TypeVar("T")
Kind = Literal["program", "object", "outline", "trace", "template", "timing", "verdict"]

DEFAULT_BYTES = 4 << 30

_NAME = re.compile(r"[0-9a-f]{64}\.(?:[0-9a-f]{16}\.(partial)|(" + "|".join(get_args(Kind)) + "))")
#: A write that has stood still for this long was left by a process that died.
_ABANDONED_SECONDS = 3600


class CacheEntry(NamedTuple):
    """A file that the cache made."""

    used: float
    bytes: int
    kind: str
    path: Path


def cache_folder() -> Path | None:
    """`SATURANT_CACHE`, else the user's cache folder, if the user has a home."""
    if named := os.environ.get("SATURANT_CACHE"):
        return Path(os.path.expanduser(named))
    if sys.platform == "darwin":
        bases = [os.path.expanduser("~/Library/Caches")]
    else:
        bases = [os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")]
    return next((Path(base, "saturant") for base in bases if os.path.isabs(base)), None)


def cache_bytes() -> int:
    """The most that the cache may hold."""
    text = os.environ.get("SATURANT_CACHE_BYTES", "").strip()
    if text and not re.fullmatch(r"[0-9]{1,30}", text):
        raise OptionError(f"SATURANT_CACHE_BYTES must be a whole number of bytes, not {text!r}")
    return int(text) if text else DEFAULT_BYTES


class CacheStore:
    """Entries by key, in a folder of the user's own beneath `root`.

    An entry appears by a rename, and a reader keeps the file that it opened. So any number of
    threads and processes may read, write and evict at once.
    """

    def __init__(self, root: Path, capacity: int) -> None:
        self.folder = root / f"user-{os.geteuid()}"
        self.capacity = capacity

    def read(self, kind: Kind, key: str, parse: Callable[[ContainerReader], T]) -> T | None:
        """What `parse` makes of an entry, or None if there is no sound one."""
        name = f"{key}.{kind}"
        with suppress(OSError, Unreadable), open(self.folder / name, "rb", opener=_open) as file:
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode) and _is_private(status) and self._is_usable():
                value = parse(ContainerReader(file, name, FAST))
                with suppress(OSError):
                    os.utime(file.fileno(), ns=(time.time_ns(),) * 2)
                return value
        return None

    def write(
        self, kind: Kind, key: str, record: object, sections: Sequence[memoryview] = ()
    ) -> None:
        """Add an entry, whole or not at all. `trim` then brings the cache back within its size."""
        name = f"{key}.{kind}"
        if sum(map(len, sections)) > self.capacity or not self._create():
            return
        pieces = container.pieces(name, record, sections, FAST)
        if sum(map(len, pieces)) > self.capacity:
            return
        partial = self.folder / f"{key}.{os.urandom(8).hex()}.partial"
        try:
            with suppress(OSError):
                with open(partial, "xb", opener=_open) as file:
                    file.writelines(pieces)
                os.utime(partial, ns=(time.time_ns(),) * 2)
                os.replace(partial, self.folder / name)
        finally:
            _remove(partial)

    def entries(self) -> list[CacheEntry]:
        """The files that the cache made, the least recently used first."""
        found = []
        with suppress(OSError):
            for name in os.listdir(self.folder) if self._is_usable() else ():
                with suppress(OSError):
                    path, match = self.folder / name, _NAME.fullmatch(name)
                    if match and stat.S_ISREG((status := path.lstat()).st_mode):
                        kind = match[1] or match[2]
                        found.append(CacheEntry(status.st_mtime, status.st_size, kind, path))
        return sorted(found)

    def trim(self) -> None:
        """Evict the least recently used entries until the rest fit."""
        entries = []
        for entry in self.entries():
            if entry.kind != "partial":
                entries.append(entry)
            elif entry.used < time.time() - _ABANDONED_SECONDS:
                _remove(entry.path)
        excess = sum(entry.bytes for entry in entries) - self.capacity
        for entry in entries:
            if excess > 0:
                _remove(entry.path)
                excess -= entry.bytes

    def clear(self) -> None:
        """Remove every entry."""
        for entry in self.entries():
            _remove(entry.path)

    def _create(self) -> bool:
        with suppress(OSError):
            for folder in (self.folder.parent, self.folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            return self._is_usable()
        return False

    def _is_usable(self) -> bool:
        status = self.folder.lstat()
        return stat.S_ISDIR(status.st_mode) and _is_private(status)


def open_store() -> CacheStore | None:
    """The store that the environment names."""
    root = cache_folder()
    return None if root is None else CacheStore(root, cache_bytes())


def _is_private(status: os.stat_result) -> bool:
    """Entries are code, so nobody else may have been able to write them."""
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _open(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
