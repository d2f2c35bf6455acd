"""How good plans are: MiniLM's least pool, and predicted against measured times of five models."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import saturant as st
from benchmarks.workloads import minilm
from benchmarks.workloads.models import MODELS
from saturant.driver.devices import profile_document
from saturant.runtime.reports.formatting import duration, memory
from saturant.system.json_files import write_json
from saturant.tools.bench.calibration import calibrate
from saturant.tools.bench.timing import Method, race

NAMES = ("memory", "minilm", *MODELS)
_METHOD = Method(turn_seconds=0.2, pause_seconds=0.02)


def extractions() -> Iterator[str]:
    """Each cost is the second extraction from a space of its own, after `roofline`."""
    yield "| MiniLM at 8x128 by | pool and scratch | extraction |\n" + "| --- " * 3 + "|"
    for second in ("memory", "flops", "launches", "h100"):
        space = st.saturate(minilm.download(), minilm.sentences(8, 128))
        for cost in ("roofline", second):
            start = time.perf_counter()
            plan = space.extract(cost)
            spent, size = duration(time.perf_counter() - start), memory(plan.summary.memory_bytes)
            if cost == second or second == "memory":
                yield f"| {cost} | {size} | {spent} |"


def prediction(name: str, profile: Path) -> str:
    """The calibrated roofline's plan and the measured one, timed in turns."""
    if name == "minilm":
        model, feeds = minilm.download(), minilm.sentences(8, 128)
    else:
        model, feeds = MODELS[name].file(), MODELS[name].feeds()
    space = st.saturate(model, feeds)
    plans = {"roofline": space.extract(profile), "measured": space.extract("measured")}
    runs = {cost: partial(plan.compile().run, None, feeds) for cost, plan in plans.items()}
    roofline, measured = (timing.minimum for timing in race(runs, _METHOD).values())
    predicted, differing = plans["roofline"].cost.value, st.compare(plans).to_dict()["decisions"]
    cells = duration(predicted), duration(roofline), f"{predicted / roofline - 1:+.1%}"
    return f"| {name} | {' | '.join(cells)} | {measured / roofline:.3f} | {len(differing)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.plans", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)}; by default all")
    parser.add_argument("--profile", type=Path, help="from `saturant calibrate`; by default anew")
    arguments = parser.parse_args()
    names = arguments.names or NAMES
    for name in set(names) - set(NAMES):
        parser.error(f"there is no {name!r}; the choices are {', '.join(NAMES)}")
    if "memory" in names:
        print(*extractions(), "", sep="\n")
    if models := [name for name in names if name != "memory"]:
        with tempfile.TemporaryDirectory() as folder:
            if (profile := arguments.profile) is None:
                write_json(profile := Path(folder) / "here.json", profile_document(calibrate()))
            columns = "predicted | time | error | `measured` over it | decisions that differ"
            print(f"| model | {columns} |\n" + "| --- " * 6 + "|")
            for name in models:
                print(prediction(name, profile), flush=True)


if __name__ == "__main__":
    main()
