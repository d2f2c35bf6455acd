"""Whether each cost gets its cheapest plan: none that another cost picks is 1% cheaper by it."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator, Mapping, Sequence

import saturant as st
from benchmarks.workloads import minilm
from benchmarks.workloads.models import MOBILENET, MODELS
from saturant.driver.devices import SHIPPED

#: The built-in costs that add up over nodes.
COSTS = ("roofline", *SHIPPED, "flops", "launches")
TOLERANCE = 0.01
_MODELS = {**MODELS, MOBILENET.recipe.name: MOBILENET}
NAMES = ("minilm", *_MODELS)


def savings(plans: Mapping[str, st.Plan]) -> Iterator[tuple[str, str, float]]:
    """For each cost, the plan that is cheapest by it, and the share that it saves on its own."""
    for cost, own in plans.items():
        values = {other: plan.cost_under(cost) for other, plan in plans.items()}
        best = min(values, key=lambda other: (values[other], other != cost))
        yield cost, best, 1 - values[best] / own.cost_under(cost) if values[cost] else 0.0


def rows(name: str, costs: Sequence[str], threads: int | None) -> Iterator[tuple[str, float]]:
    if name == "minilm":
        model, feeds = minilm.download(), minilm.sentences(8, 128)
    else:
        model, feeds = _MODELS[name].file(), _MODELS[name].feeds()
    space, plans, seconds = st.saturate(model, feeds, threads=threads), {}, {}
    for cost in costs:
        start = time.process_time()
        plans[cost] = space.extract(cost)
        seconds[cost] = time.process_time() - start
    for cost, best, saving in savings(plans):
        plan = plans[cost]
        slower = plan.cost_under("roofline") / plans[costs[0]].cost_under("roofline")
        cells = f"{plan.cost.value:.4g}", plan.summary.kernels, f"{slower:.3f}", best
        line = " | ".join(map(str, (name, cost, *cells, f"{saving:.2%}", f"{seconds[cost]:.1f} s")))
        yield f"| {line} |", saving


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cheapest", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)}; by default all")
    parser.add_argument("--cost", action="append", choices=COSTS[1:], help="beside roofline")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    for name in set(arguments.names) - set(NAMES):
        parser.error(f"there is no {name!r}; the choices are {', '.join(NAMES)}")
    costs = tuple(dict.fromkeys([COSTS[0], *(arguments.cost or COSTS)]))
    columns = "its plan's | kernels | roofline, over the default's | cheapest by it | saves | CPU"
    print(f"| model | cost | {columns} |\n" + "| --- " * 8 + "|")
    worst = 0.0
    for name in arguments.names or NAMES:
        for line, saving in rows(name, costs, arguments.threads):
            print(line, flush=True)
            worst = max(worst, saving)
    print(f"\nthe most that another cost's plan saves: {worst:.2%}")
    sys.exit(worst > TOLERANCE)


if __name__ == "__main__":
    main()
