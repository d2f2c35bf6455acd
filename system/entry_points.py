"""What installed packages offer under a name."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

RULE_PACKS = "saturant.rules"


def entry_points(group: str) -> list[EntryPoint]:
    """Those of a group, by name. The standard search is slow, so it runs only if it may succeed."""
    finders = (x for x in sys.meta_path if x is not PathFinder)
    is_unusual = any(hasattr(finder, "find_distributions") for finder in finders)
    if not is_unusual and not any(_may_offer(os.fspath(x) or ".", group) for x in sys.path):
        return []
    import importlib.metadata

    return sorted(importlib.metadata.entry_points(group=group), key=lambda entry: entry.name)


def _may_offer(folder: str, group: str) -> bool:
    try:
        names = os.listdir(folder)
    except (OSError, ValueError):
        return os.path.isfile(folder)  # An archive.
    for name in names:
        if name.lower().endswith(("dist-info", "egg-info")):
            with suppress(OSError), open(f"{folder}/{name}/entry_points.txt", "rb", 0) as file:
                if group.encode() in file.read():
                    return True
    return False
