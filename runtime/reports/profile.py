"""What a run of a program took: for each launch, kernel and block."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, field
from typing import Any

from saturant.graph.records import dataclass
from saturant.graph.trace import BlockRun, Trace
from saturant.graph.work_sharing import utilisation
from saturant.runtime.reports.formatting import counted, duration, table
from saturant.runtime.reports.record import LaunchReport
from saturant.runtime.reports.report import PlanReport
from saturant.system.json_files import write_json
from saturant.system.writing import require_unread

#: How many of a launch's kernels the text lists.
_LISTED = 3


@dataclass(frozen=True)
class BlockProfile:
    """One block of a kernel. Here and below times are seconds, from the first launch's start."""

    number: int
    worker: int
    start: float
    seconds: float


@dataclass(frozen=True)
class KernelProfile:
    name: str
    kind: str
    seconds: float
    """The time of all its blocks."""
    blocks: tuple[BlockProfile, ...]


@dataclass(frozen=True)
class LaunchProfile:
    device: str
    start: float
    seconds: float
    busy: tuple[float, ...]
    """For each worker that it was dealt to, the time spent in blocks."""
    utilisation: float
    """The sum of `busy`, over its greatest times the workers."""
    kernels: tuple[KernelProfile, ...]


@dataclass(frozen=True, repr=False)
class Profile:
    """One measured run. Launches and kernels are those of the program's plan, in its order."""

    launches: tuple[LaunchProfile, ...]
    files: tuple[str, ...] = field(default=(), compare=False)
    """What the program was made from, and a trace is not written over."""

    @property
    def seconds(self) -> float:
        """From the start of the first launch to the end of the last."""
        return max((launch.start + launch.seconds for launch in self.launches), default=0.0)

    def to_dict(self) -> dict[str, Any]:
        """The profile as JSON's types."""
        launches = json.loads(json.dumps(asdict(self)["launches"]))
        return {"seconds": self.seconds, "launches": launches}

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a file of Trace Event JSON, which Perfetto opens. Each worker has a track."""
        require_unread(path, self.files)
        write_json(path, {"traceEvents": list(self._events())})

    def _events(self) -> Iterator[dict[str, Any]]:
        workers = max((len(launch.busy) for launch in self.launches), default=0)
        for track, name in enumerate(["launches", *(f"worker {n}" for n in range(workers))]):
            yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": name}}
        for number, launch in enumerate(self.launches):
            name = f"launch {number}"
            yield _span(name, launch.device, 0, launch, utilisation=launch.utilisation)
            for kernel in launch.kernels:
                for x in kernel.blocks:
                    yield _span(kernel.name, kernel.kind, 1 + x.worker, x, block=x.number)

    def __str__(self) -> str:
        rows = [("launch", "time", "workers", "utilisation", "blocks", "slowest kernels")]
        for number, launch in enumerate(self.launches):
            kernels = sorted(launch.kernels, key=lambda kernel: -kernel.seconds)
            slowest = [f"{k.name} {k.kind} {duration(k.seconds)}" for k in kernels[:_LISTED]]
            slowest += [f"{len(kernels) - _LISTED} more"] * (len(kernels) > _LISTED)
            blocks = sum(len(kernel.blocks) for kernel in kernels)
            load = str(len(launch.busy)), f"{launch.utilisation:.0%}", str(blocks)
            rows.append((str(number), duration(launch.seconds), *load, ", ".join(slowest)))
        total = f"{counted(len(self.launches), 'launch')} in {duration(self.seconds)}"
        return "\n".join([*table(rows, ">>>>><"), total])

    def __repr__(self) -> str:
        return f"<saturant.Profile of {counted(len(self.launches), 'launch')}>"


def _span(
    name: str, category: str, track: int, timed: BlockProfile | LaunchProfile, **details: float
) -> dict[str, Any]:
    place = {"pid": 1, "tid": track, "ts": timed.start * 1e6, "dur": timed.seconds * 1e6}
    return {"ph": "X", "name": name, "cat": category, **place, "args": details}


def describe_trace(plan: PlanReport, trace: Trace) -> Profile:
    """The profile of a run of the program whose plan this is."""
    runs: dict[int, list[BlockRun]] = defaultdict(list)
    for run in sorted(trace.blocks):
        runs[run.launch].append(run)
    origin = trace.launches[0][0] if trace.launches else 0
    rows = enumerate(zip(plan.launches, trace.launches, trace.workers, strict=True))
    return Profile(tuple(_launch(*row, runs[number], origin) for number, row in rows))


def _launch(
    launch: LaunchReport, span: tuple[int, int], workers: int, runs: Sequence[BlockRun], origin: int
) -> LaunchProfile:
    def seconds(start: int, end: int) -> tuple[float, float]:
        return (start - origin) / 1e9, (end - start) / 1e9

    blocks: list[list[BlockProfile]] = [[] for _ in launch.kernels]
    for run in runs:
        blocks[run.call].append(BlockProfile(run.block, run.worker, *seconds(*run[-2:])))
    if [kernel.kind for kernel in launch.kernels] == ["task"]:
        blocks = [[BlockProfile(0, 0, *seconds(*span))]]
    busy = [0.0] * workers
    for block in (block for own in blocks for block in own):
        busy[block.worker] += block.seconds
    kernels = tuple(
        KernelProfile(kernel.name, kernel.kind, sum(block.seconds for block in own), tuple(own))
        for kernel, own in zip(launch.kernels, blocks, strict=True)
    )
    return LaunchProfile(launch.device, *seconds(*span), tuple(busy), utilisation(busy), kernels)
