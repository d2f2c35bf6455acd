"""Pareto fronts of time against memory, with each plan's time measured."""

from __future__ import annotations

import argparse
from functools import partial
from pathlib import Path

import saturant as st
from benchmarks.chart import Front, fronts_chart
from benchmarks.workloads import minilm
from benchmarks.workloads.models import MOBILENET, MODELS
from saturant.runtime.reports.formatting import duration, memory
from saturant.tools.bench.timing import Method, difference, race

_IMAGES = {"resnet-50": MODELS["resnet-50"], "mobilenet-v2": MOBILENET}
NAMES = ("minilm", *_IMAGES)
_MOST_DIFFERENCE = 1e-4


def measure(name: str, rounds: int) -> Front:
    """Prints the default plan and those of the front, and gives the bytes and seconds of each."""
    if name in _IMAGES:
        model, feeds = _IMAGES[name].file(), _IMAGES[name].feeds()
    else:
        model, feeds = minilm.download(), minilm.sentences(8, 128)
    space = st.saturate(model, feeds)
    plans = {"default": space.extract()}
    for number, plan in enumerate(space.pareto(), 1):
        if plan.summary != plans["default"].summary:
            plans[f"front {number}"] = plan
    runs = {label: partial(plan.compile().run, None, feeds) for label, plan in plans.items()}
    for label, run in runs.items():
        assert difference(run(), runs["default"](), scaled=True) < _MOST_DIFFERENCE, label
    times = race(runs, Method(rounds, pause_seconds=0.02))
    fastest = min(timing.minimum for timing in times.values())
    columns = "pool | scratch | both | kernels | predicted | measured | over the fastest"
    print(f"\n| {name} | {columns} |\n" + "| --- " * 8 + "|")
    for label, plan in plans.items():
        total, time = plan.summary, times[label].minimum
        sizes = map(memory, (total.pool_bytes, total.scratch_bytes, total.memory_bytes))
        timing = duration(plan.cost.value), duration(time), f"{time / fastest:.2f}"
        print("|", " | ".join((label, *sizes, str(total.kernels), *timing)), "|")
    return [(plan.summary.memory_bytes, times[label].minimum) for label, plan in plans.items()]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fronts", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)}; by default all")
    parser.add_argument("--rounds", type=int, default=Method.rounds, help="turns for each plan")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the fronts too")
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(NAMES):
        parser.error(f"there is no {name!r}; the choices are {', '.join(NAMES)}")
    fronts = {name: measure(name, arguments.rounds) for name in arguments.names or NAMES}
    if arguments.chart:
        arguments.chart.write_text(fronts_chart(fronts))


if __name__ == "__main__":
    main()
