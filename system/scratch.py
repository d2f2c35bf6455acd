"""Temporary folders, for the tools that cannot do without. Any stage may import it."""

from __future__ import annotations

import importlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from saturant.graph.errors import OptionError

#: The system's temporary folder, and then Linux's folder in memory.
_PARENTS = (None, "/dev/shm")
_ROOM_BYTES = 16 << 20


@contextmanager
def scratch_folder(purpose: str) -> Iterator[Path]:
    """An empty folder with some room, which is removed after the block."""
    for parent in _PARENTS:
        try:
            folder = Path(tempfile.mkdtemp(prefix="saturant-", dir=parent))
        except OSError:
            continue
        try:
            if shutil.disk_usage(folder).free >= _ROOM_BYTES:
                yield folder
                return
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    raise no_scratch(purpose, "it is missing, read-only or full")


def import_with_scratch(module: str, purpose: str) -> None:
    """Import a module that settles on a temporary folder as it is imported."""
    if module in sys.modules:
        return
    with scratch_folder(purpose) as folder:
        usual, tempfile.tempdir = tempfile.tempdir, str(folder.parent)
        try:
            importlib.import_module(module)
        finally:
            # Where Python found no folder at all, the module's later imports need this one too.
            tempfile.tempdir = usual or tempfile.tempdir


def no_scratch(purpose: str, reason: str) -> OptionError:
    return OptionError(
        f"{purpose} needs the temporary folder, but {reason}; set TMPDIR to a folder with room"
    )
