"""Measures how evenly launches load the workers, and what a call costs besides its kernels."""

from __future__ import annotations

import argparse
import resource
import statistics
import timeit
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

import saturant as st
from benchmarks.report import processor, table
from benchmarks.workloads.jagged_columns import batch, preprocess
from saturant.graph.dtypes import Array

KERNELS, HEAVY_SHARE = 272, 0.87
SIMULATED_WORKERS = 108
_PROFILES, _ROUNDS, _CALLS = 9, 30, 2000
_SCANNED = 1 << 22

Row = Sequence[str]


def activations(*arrays: Array) -> list[Array]:
    """An independent kernel for each array."""
    return [np.tanh(x) * x for x in arrays]


def skewed(elements: int = 1 << 23) -> tuple[Array, ...]:
    """`KERNELS` vectors of unequal lengths, of which one has `HEAVY_SHARE` of the elements."""
    random = np.random.default_rng(0)
    small = random.uniform(0.2, 1.8, KERNELS - 1)
    shares = np.insert(small / small.sum() * (1 - HEAVY_SHARE), KERNELS // 2, HEAVY_SHARE)
    return tuple(random.standard_normal(int(elements * x), np.float32) for x in shares)


def simulated(arrays: tuple[Array, ...], workers: int) -> st.PlanReport:
    """The plan for so many workers, for which no code is generated."""
    return st.saturate(activations, arrays, threads=workers).extract().report


def _utilisations(threads: int | None) -> Iterator[Row]:
    arrays = skewed()
    program = st.compile(activations, arrays, threads=threads)
    runs = [program.profile(*arrays).launches for _ in range(_PROFILES)]
    even = statistics.median(min(launch.utilisation for launch in run) for run in runs)
    label = f"{program.plan.summary.kernels} kernels, one with {HEAVY_SHARE:.0%} of the work"
    yield f"{label}: launches", str(len(runs[0]))
    yield f"utilisation of {len(runs[0][0].busy)} workers, measured", f"{even:.1%}"
    launch = min(simulated(arrays, SIMULATED_WORKERS).launches, key=lambda x: x.utilisation)
    yield f"utilisation of {launch.workers} workers, simulated", f"{launch.utilisation:.1%}"


def _least_seconds(*calls: Callable[[], object], number: int) -> list[float]:
    """The least time of each call, when they take turns."""
    rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(_ROUNDS)]
    return [min(times) / number for times in zip(*rounds, strict=True)]


def _overheads(threads: int | None) -> Iterator[Row]:
    x = np.ones(8, np.float32)
    program = st.compile(lambda x: x + 1, (x,), threads=threads)
    calls: dict[str, Callable[[], object]] = {
        "program(x)": partial(program, x),
        "program.run(None, feeds)": partial(program.run, None, {"x": x}),
        "st.jit": partial(st.jit(lambda x: x + 1, threads=threads), x),
    }
    empty, *times = _least_seconds(partial(lambda x: None, x), *calls.values(), number=_CALLS)
    for name, seconds in zip(calls, times, strict=True):
        yield (
            f"a tiny kernel by {name}, over an empty function",
            f"{(seconds - empty) * 1e6:.2f} us",
        )


def allocations(call: Callable[[], object]) -> tuple[int, int]:
    """For a third call: the most that it holds of Python's and NumPy's heap, and its new pages."""
    for _ in range(2):
        call()
    tracemalloc.start()
    try:
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        call()
        pages = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
        return tracemalloc.get_traced_memory()[1], pages
    finally:
        tracemalloc.stop()


def _jagged(threads: int | None) -> Iterator[Row]:
    data = batch(512)
    program = st.compile(preprocess, data, threads=threads)
    yield "the jagged workload: launches", str(program.plan.summary.launches)
    yield "its pool", f"{program.plan.summary.pool_bytes:,} bytes"
    heap, pages = allocations(partial(program, *data))
    yield "a later call, its outputs recycled", f"{heap:,} bytes of heap, {pages} new pages"


def _scans(threads: int | None) -> Iterator[Row]:
    x = np.arange(_SCANNED)
    programs = [st.compile(lambda x: np.cumsum(x % 7), (x,), threads=n) for n in (threads, 1)]
    many, one = _least_seconds(*(partial(program, x) for program in programs), number=1)
    yield f"a scan of {_SCANNED:,} elements, speed over its single block", f"{one / many:.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.launches", description=__doc__)
    parser.add_argument("--threads", type=int, help="by default, every usable core")
    threads = parser.parse_args().threads
    parts = _utilisations, _overheads, _jagged, _scans
    rows = [row for part in parts for row in part(threads)]
    print(f"{processor()}\n\n{table(('figure', 'measured'), rows)}")


if __name__ == "__main__":
    main()
