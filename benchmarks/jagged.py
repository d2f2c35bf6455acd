"""Measures the preprocessing of jagged columns, and prints Markdown tables."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np

import saturant as st
from benchmarks.compiles import fresh, seconds
from benchmarks.report import processor, table
from benchmarks.workloads.jagged_columns import COLUMNS, MAX_COLUMNS, batch, long_rows, preprocess
from benchmarks.workloads.jagged_peers import PEERS
from saturant.backends.cpu.host import default_threads
from saturant.graph.ops.row_steps import FLIPS
from saturant.runtime.reports.formatting import counted, memory
from saturant.tools.bench.contest import OURS
from saturant.tools.bench.timing import Method, Timing, difference, race

Rows = Iterator[Sequence[str]]
Calls = Mapping[str, Callable[[], Any]]

#: With these, glibc keeps freed memory, and an eager peer pays for no page faults.
MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
FAMILIES = ("lists", "gather", "concat")
LONG_CAP = 4096


class Mismatch(Exception):
    """Two contenders disagree, so their times mean nothing."""


@dataclass(frozen=True)
class Setup:
    threads: int
    method: Method = field(default_factory=Method)
    batches: Sequence[int] = (1024, 32)
    columns: Sequence[int] = (COLUMNS, MAX_COLUMNS)
    """How many are compiled cold. The first number also serves the other parts."""
    peers: Sequence[str] = tuple(PEERS)

    def compile(self, **options: Any) -> st.Program:
        """The one program for all batches, from an example of the first size."""
        example = batch(self.batches[0], self.columns[0], seed=1)
        return st.compile(preprocess, example, threads=self.threads, **options)


def _compared(calls: Calls, method: Method) -> dict[str, Timing]:
    """The times of contenders whose outputs equal the first one's."""
    first, *others = calls
    expected = calls[first]()
    for name in others:
        if difference(calls[name](), expected):
            raise Mismatch(f"{name} and {first} give different results")
    return race(calls, method)


def _cell(timing: Timing, ours: Timing | None = None) -> str:
    times = f"{timing.minimum * 1e3:.3f} / {timing.median * 1e3:.3f}"
    return times if ours in (None, timing) else f"{times} ({timing.minimum / ours.minimum:.2f}x)"


def _contests(setup: Setup) -> dict[int, dict[str, Timing]]:
    program, timings = setup.compile(), {}
    for rows in setup.batches:
        data = batch(rows, setup.columns[0])
        calls = {OURS: partial(program, *data)}
        for name in setup.peers:
            try:
                calls[name] = PEERS[name](data, setup.threads)
            except ImportError as error:
                print(f"skipped {name}: {error}", file=sys.stderr)
        timings[rows] = _compared(calls, setup.method)
    return timings


def workload(setup: Setup, environment: Mapping[str, str] | None = None) -> Rows:
    """The workload beside its peers: minimum / median in ms, and that minimum over saturant's."""
    with patch.dict(os.environ, environment or {}):
        contests = fresh(_contests, setup)
    yield "batch", *next(iter(contests.values()))
    for rows, timings in contests.items():
        yield str(rows), *(_cell(timing, timings[OURS]) for timing in timings.values())


def malloc(setup: Setup) -> Rows:
    """The same with MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000."""
    return workload(setup, MALLOC)


def _cut(mode: str, column: st.Jagged) -> st.Jagged:
    return st.jagged.flip_and_truncate(column, LONG_CAP, mode)


def long(setup: Setup) -> Rows:
    """Long rows, flipped and cut, beside a copy of as many bytes into memory that is in use."""
    column, calls = long_rows(), {}
    for mode in FLIPS:
        program = st.compile(partial(_cut, mode), column, threads=setup.threads)
        if difference([program(column).values], [_cut(mode, column).values]):
            raise Mismatch(f"the mode {mode} gives wrong values")
        calls[mode] = partial(program, column)
    target = np.ones(np.minimum(column.lengths, LONG_CAP).sum(), np.int64)
    source = column.values[: len(target)]
    pieces = [np.array_split(x, setup.threads) for x in (target, source)]
    with ThreadPoolExecutor(setup.threads) as pool:
        copies = {
            "copy, one thread": partial(np.copyto, target, source),
            "copy, all threads": lambda: list(pool.map(np.copyto, *pieces)),
        }
        timings = race(copies | calls, setup.method)
    best = min(timings[name].minimum for name in copies)
    yield "", "minimum / median, ms", "GB/s written", "of the faster copy"
    for name, timing in timings.items():
        speed = target.nbytes / timing.minimum / 1e9
        yield name, _cell(timing), f"{speed:.1f}", f"{best / timing.minimum:.0%}"


def _cold(columns: int, setup: Setup) -> tuple[float, st.PlanReport]:
    example, programs = batch(setup.batches[0], columns), []
    compile = partial(st.compile, preprocess, example, threads=setup.threads, cache=False)
    return seconds(lambda: programs.append(compile())), programs[0].plan


def _figures(plan: st.PlanReport) -> tuple[str, ...]:
    total = plan.summary
    kernels = f"{total.kernels} ({total.distinct_kernels} distinct)"
    return str(total.launches), kernels, memory(total.unpooled_bytes), memory(total.copied_bytes)


_FIGURES = "launches", "kernels", "intermediates", "copied"


def compiles(setup: Setup) -> Rows:
    """Cold compiles, each in a fresh interpreter."""
    yield "columns", "seconds", *_FIGURES
    for columns in setup.columns:
        time, plan = fresh(_cold, columns, setup)
        yield str(columns), f"{time:.1f}", *_figures(plan)


def families(setup: Setup) -> Rows:
    """What each family of rules gains: the times without it, and over those with all rules."""
    programs = {"-": setup.compile()} | {name: setup.compile(without=name) for name in FAMILIES}
    contests = []
    for rows in setup.batches:
        data = batch(rows, setup.columns[0])
        calls = {name: partial(program, *data) for name, program in programs.items()}
        contests.append(_compared(calls, setup.method))
    yield "without", *(f"batch {rows}, ms" for rows in setup.batches), *_FIGURES
    for name, program in programs.items():
        times = (_cell(timings[name], timings["-"]) for timings in contests)
        yield name, *times, *_figures(program.plan)


PARTS: dict[str, Callable[[Setup], Rows]] = {
    "workload": workload,
    "malloc": malloc,
    "long": long,
    "compiles": compiles,
    "families": families,
}


def report(setup: Setup, parts: Sequence[str] = tuple(PARTS)) -> int:
    """Print the tables. The result is an exit status."""
    print(f"{processor()}, {counted(setup.threads, 'thread')}; {setup.columns[0]} columns.")
    for name in parts:
        try:
            header, *rows = PARTS[name](setup)
        except Mismatch as error:
            print(f"{name}: {error}", file=sys.stderr)
            return 1
        print(f"\n{PARTS[name].__doc__}\n\n{table(header, rows)}", flush=True)
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jagged", description=__doc__)
    for name, part in PARTS.items():
        parser.add_argument(f"--{name}", action="store_true", help=part.__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=Setup.batches)
    parser.add_argument("--columns", type=int, nargs="+", default=Setup.columns)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=Setup.peers)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=Method.rounds, help="turns for each runtime")
    given = parser.parse_args()
    if min(given.threads, given.rounds, *given.batches, *given.columns) < 1:
        parser.error("numbers must be 1 or more")
    if max(given.columns) > MAX_COLUMNS:
        parser.error(f"there are at most {MAX_COLUMNS} columns")
    setup = Setup(given.threads, Method(given.rounds), given.batches, given.columns, given.peers)
    return report(setup, [name for name in PARTS if getattr(given, name)] or list(PARTS))


if __name__ == "__main__":
    sys.exit(main())
