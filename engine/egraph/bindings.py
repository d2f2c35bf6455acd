"""egglog behind a few calls on plain data, so that it can run in this process or in another.

Run as a script, this file serves those calls on its standard streams. It imports nothing of
saturant.
"""

from __future__ import annotations

import importlib.abc
import importlib.util
import itertools
import math
import os
import pickle
import signal
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any, TypeAlias

Report: TypeAlias = tuple[bool, dict[str, int], dict[str, float]]
"""Whether an iteration changed anything, and each rule's matches and seconds."""

RawRow: TypeAlias = tuple[list[int], int, bool]
"""Arguments, result, and whether the row is subsumed."""

_MODULE = "egglog.bindings"


class _Extension(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """egglog's compiled module without its package, which takes twenty times as long to import.

    The module can start only once in a process. So if the package is imported later, this hands
    it the one that is loaded.
    """

    def __init__(self) -> None:
        self._module: Any = None
        self._lock = threading.Lock()

    @property
    def loaded(self) -> Any:
        """The module, if this process has it already."""
        return self._module or sys.modules.get(_MODULE)

    def load(self) -> Any:
        with self._lock:
            if self.loaded is None and (spec := self._locate()) and spec.loader:
                module = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(module)
                sys.modules.pop(_MODULE, None)
                self._module = module
                sys.meta_path.insert(0, self)
            return self._module or importlib.import_module(_MODULE)

    def _locate(self) -> ModuleSpec | None:
        package = importlib.util.find_spec("egglog")
        return package and PathFinder.find_spec(_MODULE, package.submodule_search_locations)

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == _MODULE else None

    def create_module(self, spec: ModuleSpec) -> Any:
        return self._module

    def exec_module(self, module: object) -> None:
        pass


EXTENSION = _Extension()


class Egglog:
    """One e-graph in this process. Nothing can interrupt an iteration."""

    def __init__(self) -> None:
        bindings = EXTENSION.load()
        self._egraph = bindings.EGraph()
        self._input = partial(bindings.Input, bindings.RustSpan("", 0, 0))

    def close(self) -> None:
        pass

    def limit(self, seconds: float) -> None:
        """Bound the time of each later call, where that is possible."""

    def execute(self, commands: Sequence[str]) -> None:
        # One command at a time: egglog 13's parser takes memory quadratic in its text.
        if parsed := [x for command in commands for x in self._egraph.parse_program(command)]:
            self._run_program(*parsed)

    def insert(self, table: str, rows: Sequence[Sequence[int]], value: int | None = None) -> None:
        """Add rows to a relation, or to a function that gives them all `value`.

        egglog reads them fastest from a file, which Linux can hold.
        """
        last = () if value is None else (value,)
        lines = ["\t".join(map(str, (*row, *last))) for row in rows]
        with suppress(AttributeError, OSError), open(os.memfd_create("rows"), "w") as file:
            print(*lines, sep="\n", end="", file=file, flush=True)
            if os.access(path := f"/proc/self/fd/{file.fileno()}", os.R_OK):
                self._run_program(self._input(table, path))
                return
        calls = [f"({' '.join(map(str, (table, *row)))})" for row in rows]
        self.execute(calls if value is None else [f"(set {call} {value})" for call in calls])

    def iterate(self, ruleset: str) -> Report:
        start = time.perf_counter()
        report = self._run(f"(run {ruleset} 1)").report
        # egglog 13 reports a thousandth of each time, so only the rules' shares are taken from it.
        times = report.search_and_apply_time_per_rule
        shares = {name: x.total_seconds() for name, x in times.items()}
        scale = (time.perf_counter() - start) / (sum(shares.values()) or 1)
        seconds = {name: share * scale for name, share in shares.items()}
        return report.updated, report.num_matches_per_rule, seconds

    def sizes(self) -> dict[str, int]:
        return dict(self._run("(print-size)").sizes)

    def printed(self, table: str, count: int) -> set[str]:
        """The arguments in a table of integers, as text. Unlike `rows`, it reads one table."""
        output = self._run(f"(print-function {table} {count})")
        terms = output.termdag
        return {terms.to_string(row) for row, _ in output.terms}

    def rows(self, tables: Sequence[str]) -> Mapping[str, list[RawRow]]:
        """Whole tables. E-classes are numbered from 0, in the order in which they are met."""
        frozen, count = self._egraph.freeze().functions, itertools.count()
        decoders: dict[str, Callable[[Any], int]] = defaultdict(
            lambda: defaultdict[Any, int](count.__next__).__getitem__
        )
        decoders["i64"] = self._egraph.value_to_i64
        found: dict[str, list[RawRow]] = {}
        for name in tables:
            table = frozen[name]
            columns = [decoders[sort] for sort in table.input_sorts]
            is_value = table.output_sort == "i64" or table.output_sort.endswith("Class")
            result = decoders[table.output_sort] if is_value else lambda _: 1
            rows = found[name] = []
            for row in table.rows:
                arguments = [f(x) for f, x in zip(columns, row.inputs, strict=True)]
                rows.append((arguments, result(row.output), row.subsumed))
        return found

    def _run(self, command: str) -> Any:
        outputs = self._run_program(*self._egraph.parse_program(command))
        return outputs[0] if outputs else None

    def _run_program(self, *commands: Any) -> Any:
        return self._egraph.run_program(*commands)


def _serve() -> None:
    session = Egglog()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr, attr-defined, unused-ignore]
        method, args, seconds = pickle.load(sys.stdin.buffer)
        # The alarm ends an endless iteration even if the parent is gone.
        signal.alarm(math.ceil(seconds) + 5 if seconds < 1e6 else 0)
        result = getattr(session, method)(*args)
        signal.alarm(0)
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
