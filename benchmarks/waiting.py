"""How long a user waits for a compile in a fresh process, in this checkout or in another."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from saturant.tools.bench.peers import Feeds

ROWS = ("cold", "cached", "memory", "edit", "function")

_SCRIPT = Path(__file__).with_name("first_compile.py")
#: A user's rule before and after an edit. It matches in each GELU.
_DRAFTS = [
    f'(rewrite (Mul (Mul x y) 0.5) {result} :name "halve-a-factor")'
    for result in ("(Mul (Mul x 0.5) y)", "(Mul x (Mul y 0.5))")
]


class Figure(NamedTuple):
    """One measurement, and the most that it is meant to be."""

    row: str
    value: float
    goal: float
    unit: str = "s"


class Checkout:
    """The source under a folder, as the package `saturant` of the processes that this starts."""

    def __init__(self, root: Path, scratch: Path) -> None:
        if not (root / "api" / "__init__.py").is_file():
            raise SystemExit(f"{root} is not a checkout of saturant")
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        package = self._folder / "saturant"
        package.mkdir()
        beside = (x.parent for x in root.glob("*/__init__.py"))
        parts = [x for x in beside if x.name not in ("api", "benchmarks", "tests")]
        for part in (*parts, *(x for x in (root / "api").iterdir() if x.name != "__pycache__")):
            (package / part.name).symlink_to(part.resolve())
        self._has_bytecode: set[bool] = set()

    def functions(self) -> Iterator[Figure]:
        found = self._cold()
        yield Figure("a small function, with its first call", found["seconds"], 0.4)
        yield Figure("the next small function", found["next"], 0.1)

    def model(self, name: str, path: Path, feeds: Feeds, rows: Sequence[str]) -> Iterator[Figure]:
        np.savez(inputs := self._folder / "feeds.npz", **feeds)
        if {"cold", "cached", "memory"} & {*rows}:
            cold = self._cold(path, inputs)
        if "cold" in rows:
            yield Figure(f"{name}, cold", cold["seconds"], 2)
        if "cached" in rows:
            found = self._run(path, inputs)
            assert found["cached"]
            yield Figure(f"{name}, from the cache", found["seconds"], 0.25)
        if "memory" in rows:
            goal = 1.3 * path.stat().st_size / 1e6 + 250
            yield Figure(f"{name}, peak memory when cold", cold["peak"] / 1e6, goal, "MB")
        if "edit" in rows and name == "minilm":
            (rules := self._folder / "mine.egg").write_text(_DRAFTS[0])
            self._empty_cache()
            self._run(path, inputs, rules)
            rules.write_text(_DRAFTS[1])
            seconds = self._run(path, inputs, rules)["seconds"]
            yield Figure(f"{name}, a new plan after an edit of a rule", seconds, 1.5)

    def _cold(self, *arguments: Path) -> dict[str, Any]:
        """With an empty compile cache. A run before the first writes Python's bytecode."""
        if (is_model := bool(arguments)) not in self._has_bytecode:
            self._has_bytecode.add(is_model)
            self._run(*arguments)
        self._empty_cache()
        return self._run(*arguments)

    def _empty_cache(self) -> None:
        shutil.rmtree(self._folder / "cache", ignore_errors=True)

    def _run(self, *arguments: Path) -> dict[str, Any]:
        own = {"PYTHONPATH": str(self._folder), "SATURANT_CACHE": str(self._folder / "cache")}
        environment = {x: y for x, y in os.environ.items() if x != "PYTHONDONTWRITEBYTECODE"} | own
        command = [sys.executable, "-P", _SCRIPT, *arguments]
        found: dict[str, Any] = json.loads(subprocess.check_output(command, env=environment))
        return found
