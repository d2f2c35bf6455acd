"""One workload on several runtimes: first their outputs, then their times."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from saturant.graph.dtypes import Array
from saturant.runtime.reports.formatting import duration, table
from saturant.tools.bench.peers import Feeds, Runner
from saturant.tools.bench.timing import Method, Timing, difference, race

OURS = "saturant"
scaled_difference = partial(difference, scaled=True)


@dataclass(frozen=True)
class Result:
    """How one runtime did."""

    error: float
    """Its scaled difference from the expected outputs."""
    timing: Timing
    ratio: float
    """Its minimum over saturant's: above 1, saturant is faster."""


def contest(
    runners: Mapping[str, Runner],
    feeds: Feeds,
    expected: Sequence[Array],
    method: Method,
    error: Callable[[Sequence[Array], Sequence[Array]], float] = scaled_difference,
) -> dict[str, Result]:
    """Check and time each of `runners`, one of which is `OURS`."""
    errors = {name: error(run(feeds), expected) for name, run in runners.items()}
    timings = race({name: partial(run, feeds) for name, run in runners.items()}, method)
    return {
        name: Result(errors[name], timing, timing.minimum / timings[OURS].minimum)
        for name, timing in timings.items()
    }


def results_table(results: Mapping[str, Result], oracle: str) -> list[str]:
    """The results as lines of text. `oracle` says where the expected outputs came from."""
    rows = [("runtime", "minimum", "median", "ratio", "error")]
    for name, result in results.items():
        times = duration(result.timing.minimum), duration(result.timing.median)
        rows.append((name, *times, f"{result.ratio:.2f}x", f"{result.error:.1e}"))
    return [*table(rows, "<>>>>"), f"ratio: its minimum over saturant's; error: against {oracle}"]
