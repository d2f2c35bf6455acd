"""`saturant cache`."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from saturant.cli.terminal import say
from saturant.driver.cache.store import open_store
from saturant.graph.errors import OptionError
from saturant.runtime.reports.formatting import memory, printable, table

_KINDS = {
    "program": "programs",
    "object": "kernels",
    "outline": "models",
    "template": "templates",
    "timing": "timings",
    "verdict": "verdicts",
}


def cache(clear: Annotated[bool, Option("--clear", help="Remove every entry.")] = False) -> None:
    """Show the compile cache's folder and size."""
    store = open_store()
    if store is None:
        raise OptionError("there is no home folder for the cache; set SATURANT_CACHE")
    if clear:
        store.clear()
    entries = store.entries()
    if clear and entries:
        raise OSError(f"cannot remove {str(entries[0].path)!r}")
    rows = [("entries", "count", "size")]
    for kind, label in _KINDS.items():
        sizes = [entry.bytes for entry in entries if entry.kind == kind]
        rows.append((label, str(len(sizes)), memory(sum(sizes))))
    used = memory(sum(entry.bytes for entry in entries))
    say(f"{printable(str(store.folder))}: {used} of {memory(store.capacity)}", *table(rows, "<>>"))
