"""Measures a program's launches, and deals their work anew by what was measured."""

from __future__ import annotations

import math
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from saturant.graph.schedule import RoutineCall, Schedule
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.trace import Trace
from saturant.graph.work_sharing import BLOCK_TIME, block_time, load_figures
from saturant.runtime.reports.report import PlanReport

if TYPE_CHECKING:
    from saturant.backends.cpu.executable import CpuExecutable

_TRACED_RUNS = 5
#: The old and the new schedule take this many turns, and more while they have taken this long.
_FEWEST_TURNS, _MOST_TURNS, _CONTEST_SECONDS = 9, 999, 0.2
#: A smaller gain is taken to be noise.
_LEAST_GAIN = 0.02


def traces(executable: CpuExecutable, arrays: Sequence[Any]) -> list[Trace]:
    """Several runs, the fastest first."""
    found = [executable.trace(arrays) for _ in range(_TRACED_RUNS)]
    return sorted(found, key=lambda trace: sum(end - start for start, end in trace.launches))


def rebalanced(
    executable: CpuExecutable, plan: PlanReport, arrays: Sequence[Any]
) -> tuple[CpuExecutable, PlanReport] | None:
    """The program with measured times in place of its estimates, if that is faster."""
    schedule, orders = measured(executable.schedule, traces(executable, arrays))
    rival = executable.rescheduled(schedule)
    if not is_faster(rival, executable, arrays):
        return None
    value, launches = Valuation(plan.sizes), []
    for report, launch, order in zip(plan.launches, schedule.launches, orders, strict=True):
        if launch.calls:
            kernels = tuple(report.kernels[position] for position in order)
            report = replace(report, kernels=kernels, **load_figures(launch, value, rival.threads))
        launches.append(report)
    return rival, replace(plan, launches=tuple(launches))


def measured(schedule: Schedule, runs: Sequence[Trace]) -> tuple[Schedule, list[list[int]]]:
    """The schedule with each call's least time, and the old positions of each launch's calls."""
    spent: list[Counter[tuple[int, int]]] = [Counter() for _ in runs]
    for times, trace in zip(spent, runs, strict=True):
        for run in trace.blocks:
            times[run.launch, run.call] += max((run.ended - run.started) * 1000 - BLOCK_TIME, 1)
    value, launches, orders = Valuation(runs[0].symbols), [], []
    for number, launch in enumerate(schedule.launches):
        calls = [
            _timed(call, min(times[number, position] for times in spent), value)
            for position, call in enumerate(launch.calls)
        ]
        times_of = [block_time(call, value) for call in calls]
        orders.append(sorted(range(len(calls)), key=times_of.__getitem__, reverse=True))
        launches.append(replace(launch, calls=tuple(calls[position] for position in orders[-1])))
    return replace(schedule, launches=tuple(launches)), orders


def _timed(call: RoutineCall, picoseconds: int, value: Valuation) -> RoutineCall:
    """A call that had nothing to do keeps its estimate."""
    trips = math.prod(map(value, call.units))
    is_known = picoseconds and trips > 0
    return replace(call, picoseconds=max(round(picoseconds / trips), 1)) if is_known else call


def is_faster(rival: CpuExecutable, holder: CpuExecutable, arrays: Sequence[Any]) -> bool:
    """Whether the rival's median time is the lower, when the two take turns."""
    times: dict[CpuExecutable, list[float]] = {rival: [], holder: []}
    deadline = time.perf_counter() + _CONTEST_SECONDS
    for turn in range(_MOST_TURNS):
        for executable in (rival, holder) if turn % 2 else (holder, rival):
            start = time.perf_counter()
            executable.run(arrays)
            times[executable].append(time.perf_counter() - start)
        if turn + 1 >= _FEWEST_TURNS and time.perf_counter() > deadline:
            break
    return statistics.median(times[rival]) < statistics.median(times[holder]) * (1 - _LEAST_GAIN)
