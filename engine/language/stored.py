"""The built-in rules as they were checked, kept in `__pycache__` as Python keeps its bytecode.

Reading them back takes a tenth of the time of reading the rule files. Like bytecode, the file is
out of date once the size or the time of a source changes. Under `python -B` it is written only if
the folder is there, as it is after pip has compiled the package.
"""

from __future__ import annotations

import importlib.util
import io
import os
import pickle
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers.lists import OVERLOADS
from saturant.engine.language.lists.ellipses import POSITIONS
from saturant.engine.language.model import Declaration
from saturant.engine.language.scope import BASE_SCOPE, FOLDER
from saturant.graph.errors import OptionError
from saturant.system import version
from saturant.system.writing import write_file

T = TypeVar("T")

#: What the engine declares. It is known by identity, so the file holds only its position here.
_DECLARED = [
    *BASE_SCOPE.values(),
    *(x for x in vars(vocab).values() if isinstance(x, Declaration)),
    *(x for meanings in OVERLOADS.values() for x in meanings.values()),
    POSITIONS,
]
_POSITIONS = {symbol: position for position, symbol in enumerate(_DECLARED)}
#: The parts of the package whose files decide what a rule means.
_SOURCES = ("rules", "engine/language", "graph")
#: The bytes of the sources' stamp, and of the checksum of what follows.
_HEAD = 36


class _Writer(pickle.Pickler):
    def persistent_id(self, value: object) -> int | None:
        return _POSITIONS[value] if isinstance(value, Declaration) and not value.span else None


class _Reader(pickle.Unpickler):
    persistent_load = _DECLARED.__getitem__


def remembered(make: Callable[[], T]) -> T:
    """What `make` gave in an earlier process, if no source has changed since. Else it runs."""
    try:
        path, stamp = location(), version.stamp(_SOURCES)
    except (OSError, NotImplementedError):
        return make()
    with suppress(OSError):
        data = path.read_bytes()
        if data[:_HEAD] == _head(stamp, data[_HEAD:]):
            value: T = _Reader(io.BytesIO(data[_HEAD:])).load()
            return value
    value = make()
    if (os.path.isdir(path.parent) or not sys.dont_write_bytecode) and not version.was_edited():
        with suppress(OSError, OptionError):
            path.parent.mkdir(parents=True, exist_ok=True)
            if os.access(path.parent, os.W_OK):
                _Writer(file := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(value)
                write_file(path, _head(stamp, file.getvalue()), file.getvalue())
    return value


def location() -> Path:
    """Beside the bytecode of the package `rules`."""
    return Path(importlib.util.cache_from_source(FOLDER / "checked.py")).with_suffix(".rules")


def _head(stamp: bytes, data: bytes) -> bytes:
    return stamp + zlib.crc32(data).to_bytes(4)
