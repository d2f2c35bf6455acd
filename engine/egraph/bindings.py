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
from contextlib import ExitStack
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from typing import Any, TypeAlias

Report: TypeAlias = tuple[bool, dict[str, int], dict[str, float]]
"""Whether an iteration changed anything, and each rule's matches and seconds."""

RawRow: TypeAlias = tuple[tuple[int, ...], int, bool]
"""Arguments, result, and whether the row is subsumed."""

Order: TypeAlias = str | tuple[str, Sequence[Sequence[int]], int | None]
"""A command, or the arguments of `insert`."""

_MODULE = "egglog.bindings"
#: How many inserts may wait, each of which will take an open file.
_MOST_INSERTS = 32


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
    """One e-graph in this process. Nothing can interrupt an iteration.

    Commands and rows wait until an answer is needed, and then go to egglog together.
    """

    def __init__(self) -> None:
        self._waiting: list[Order] = []
        self._inserts = 0
        self._start()

    def close(self) -> None:
        pass

    def limit(self, seconds: float) -> None:
        """Bound the time of each later call, where that is possible."""

    def execute(self, commands: Sequence[str]) -> None:
        self._waiting += commands

    def insert(self, table: str, rows: Sequence[Sequence[int]], value: int | None = None) -> None:
        """Add rows to a relation, or to a function that gives them all `value`."""
        self._waiting.append((table, rows, value))
        self._inserts += 1
        if self._inserts == _MOST_INSERTS:
            self._flush()

    def iterate(self, ruleset: str) -> Report:
        report: Report = self._ask("_iterate", ruleset)
        return report

    def sizes(self, tables: Sequence[str]) -> list[int]:
        """How many rows each table has."""
        return list(self._ask("_sizes", tables)) if tables else []

    def printed(self, counts: Mapping[str, int]) -> list[set[str]]:
        """The arguments in some tables of integers, as text. Unlike `rows`, it reads no others."""
        return list(self._ask("_printed", counts)) if counts else []

    def rows(self, tables: Sequence[str]) -> Mapping[str, list[RawRow]]:
        """Whole tables. E-classes are numbered from 0, in the order in which they are met."""
        return dict(self._ask("_rows", tables))

    def _ask(self, method: str, *args: Any) -> Any:
        self._flush()
        return self._call(method, *args)

    def _flush(self) -> None:
        orders, self._waiting, self._inserts = self._waiting, [], 0
        if orders:
            self._call("_obey", orders)

    def _call(self, method: str, *args: Any) -> Any:
        """Each use of egglog, by one of the methods below, goes through here."""
        return getattr(self, method)(*args)

    def _start(self) -> None:
        bindings = EXTENSION.load()
        self._egraph = bindings.EGraph()
        # egglog 14 would split each query into smaller ones, which costs more than it saves.
        if hasattr(self._egraph, "set_no_decomp"):
            self._egraph.set_no_decomp(True)
        self._include = partial(bindings.Include, bindings.RustSpan("", 0, 0))

    def _obey(self, orders: Sequence[Order]) -> None:
        self._run(orders)

    def _iterate(self, ruleset: str) -> Report:
        start = time.perf_counter()
        report = self._run([f"(run {ruleset} 1)"])[0].report
        # egglog 13 reports a thousandth of each time, so only the rules' shares are taken from it.
        times = report.search_and_apply_time_per_rule
        shares = {name: x.total_seconds() for name, x in times.items() if x}
        scale = (time.perf_counter() - start) / (sum(shares.values()) or 1)
        seconds = {name: share * scale for name, share in shares.items()}
        return report.updated, {x: n for x, n in report.num_matches_per_rule.items() if n}, seconds

    def _sizes(self, tables: Sequence[str]) -> list[int]:
        return [output.size for output in self._run([f"(print-size {x})" for x in tables])]

    def _printed(self, counts: Mapping[str, int]) -> list[set[str]]:
        outputs = self._run([f"(print-function {x} {count})" for x, count in counts.items()])
        return [set(map(x.termdag.to_string, (row for row, _ in x.terms))) for x in outputs]

    def _rows(self, tables: Sequence[str]) -> Mapping[str, list[RawRow]]:
        frozen, count = self._egraph.freeze().functions, itertools.count()
        decoders: dict[str, Callable[[Any], int]] = defaultdict(
            lambda: defaultdict[Any, int](count.__next__).__getitem__
        )
        decoders["i64"] = self._egraph.value_to_i64
        found: dict[str, list[RawRow]] = {}
        for name in tables:
            table = frozen[name]
            rows, sort = table.rows, table.output_sort
            cells = zip(*map(attrgetter("inputs"), rows), strict=True)
            columns = [map(decoders[x], y) for x, y in zip(table.input_sorts, cells, strict=False)]
            arguments = zip(*columns, strict=True) if columns else [()] * len(rows)
            is_value = sort == "i64" or sort.endswith("Class")
            results = map(
                decoders[sort] if is_value else lambda _: 1, map(attrgetter("output"), rows)
            )
            found[name] = list(
                zip(arguments, results, map(attrgetter("subsumed"), rows), strict=True)
            )
        return found

    def _run(self, orders: Sequence[Order]) -> list[Any]:
        """What the commands print. egglog reads fastest from files, which Linux can hold."""
        with ExitStack() as files:
            try:
                texts = (x if isinstance(x, str) else _input(files, *x) for x in orders)
                commands = [self._include(_in_memory(files, "\n".join(texts)))]
            except (AttributeError, OSError):
                # One command at a time: this way, egglog 13 takes memory quadratic in a text.
                texts = (y for x in orders for y in ([x] if isinstance(x, str) else _sets(*x)))
                commands = [x for text in texts for x in self._egraph.parse_program(text)]
            return list(self._egraph.run_program(*commands))


def _in_memory(files: ExitStack, text: str) -> str:
    """The path of a file with this text. Raises `OSError` or `AttributeError` if there is none."""
    files.callback(os.close, file := os.memfd_create("egglog"))
    data, path = text.encode(), f"/proc/self/fd/{file}"
    if os.write(file, data) != len(data) or not os.access(path, os.R_OK):
        raise OSError(f"cannot read {path}")
    return path


def _input(files: ExitStack, table: str, rows: Sequence[Sequence[int]], value: int | None) -> str:
    last = () if value is None else (value,)
    text = "\n".join(["\t".join(map(str, (*row, *last))) for row in rows])
    return f'(input {table} "{_in_memory(files, text)}")'


def _sets(table: str, rows: Sequence[Sequence[int]], value: int | None) -> list[str]:
    calls = [f"({' '.join(map(str, (table, *row)))})" for row in rows]
    return calls if value is None else [f"(set {call} {value})" for call in calls]


def _serve() -> None:
    session = Egglog()
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr, attr-defined, unused-ignore]
        method, args, seconds = pickle.load(sys.stdin.buffer)
        # The alarm ends an endless iteration even if the parent is gone.
        signal.alarm(math.ceil(seconds) + 5 if seconds < 1e6 else 0)
        result = session._call(method, *args)
        signal.alarm(0)
        pickle.dump(result, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
