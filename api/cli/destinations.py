"""Keeps a command from writing where it cannot, or over anything that it read."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any

from saturant.graph.errors import OptionError
from saturant.system.writing import is_stream, require_unread

_recordings: list[set[str]] = []


@contextmanager
def recording_reads() -> Iterator[None]:
    """Note every file that is opened for reading, by any library or by a user's own code."""
    _listen()
    _recordings.append(set())
    try:
        yield
    finally:
        _recordings.pop()


def note_reads(files: Iterable[str]) -> None:
    """Add the files that a compile depends on, such as weights that it need not open."""
    for recording in _recordings[-1:]:
        recording.update(files)


@cache
def _listen() -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and _recordings:
            path, _, flags = arguments
            if not isinstance(path, int) and not flags & os.O_WRONLY:
                _recordings[-1].add(os.fsdecode(path))

    sys.addaudithook(hear)


def check_destinations(*paths: Path | None, reads: tuple[Path | None, ...] = ()) -> None:
    """Refuse one that cannot be written, is given twice, or has been read.

    A command calls it before its work, with what it `reads` first, and again before it writes.
    """
    seen: set[Path] = set()
    for path in filter(None, paths):
        real = Path(os.path.realpath(path))
        if os.path.isdir(path):
            raise OptionError(f"cannot write {str(path)!r}: it is a folder")
        if not os.path.exists(path) and not real.parent.is_dir():
            folder = str(real.parent)
            raise OptionError(f"cannot write {str(path)!r}: there is no folder {folder!r}")
        if real in seen and not is_stream(path):
            raise OptionError(f"two outputs would be written to {str(path)!r}")
        seen.add(real)
        require_unread(path, [*filter(None, reads), *_recorded()])


def _recorded() -> Iterator[str]:
    for path in sorted(set().union(*_recordings)):
        yield path
        with suppress(ValueError):  # Python read a module's bytecode in place of its source.
            yield source_from_cache(path)
