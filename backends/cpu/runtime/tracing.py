"""Has native code note when each launch and block runs."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from saturant.backends.cpu.runtime.frame import CallFrame
from saturant.backends.cpu.runtime.records import CallRecord, Event, Header, StepRecord
from saturant.graph.dtypes import Array
from saturant.graph.schedule import Schedule
from saturant.graph.trace import BlockRun, Trace

_FIRST_CAPACITY = 1 << 14


def now() -> int:
    """The clock that native code reads."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


def record(frame: CallFrame, schedule: Schedule, run: Callable[[], object], blocks: bool) -> Trace:
    """The trace of `run`, which calls the program in `frame`: again, if the events overflow."""
    capacity = _FIRST_CAPACITY if blocks else 0
    while len(events := _events(frame, run, capacity)) < frame.words[Header.events]:
        capacity = 2 * int(frame.words[Header.events])
    times, workers, places = [], [], {}
    for number, launch in enumerate(schedule.launches):
        steps = frame.table.program.launches[number]
        step, last = (
            frame.words[frame.table.step(at) :][: len(StepRecord)].tolist()
            for at in (steps[0], steps[-1])
        )
        own = step[StepRecord.started], last[StepRecord.ended]
        times.append(own if launch.host is None or launch.is_native else frame.task_times[number])
        workers.append(max(step[StepRecord.workers], 1))
        for call in range(len(launch.calls)):
            places[step[StepRecord.calls] + call * len(CallRecord)] = number, call
    runs = [BlockRun(*places[call], *rest) for call, *rest in events.tolist()]
    return Trace(times, workers, runs, dict(frame))


def _events(frame: CallFrame, run: Callable[[], object], capacity: int) -> Array:
    events, words = np.full((capacity, len(Event)), 0, np.int64), frame.words
    words[Header.timed], words[Header.events], words[Header.trace_capacity] = 1, 0, capacity
    try:
        words[Header.trace] = events.ctypes.data if capacity else 0
        run()
    finally:
        words[Header.timed] = words[Header.trace] = 0
    return events[: words[Header.events]]
