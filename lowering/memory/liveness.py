"""When each tensor that kernels write is live, and which of them can take another's place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from saturant.lowering.launches.jobs import Job


def lifetimes(launches: Sequence[Sequence[Job]]) -> dict[int, tuple[int, int]]:
    """For each written tensor, the launch of its first write and that of its last use.

    Both ends are included, so what a launch writes never shares memory with what it reads. A view
    or a band is a use of its base, and what a task's regions use is among the task's operands.
    """
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for number, jobs in enumerate(launches):
        for job in jobs:
            last.update(dict.fromkeys(job.reads, number))
        for tensor in (tensor for job in jobs for tensor in job.writes):
            assert tensor in first or tensor not in last, f"t{tensor} is read before it is written"
            first.setdefault(tensor, number)
            last[tensor] = number
    return {tensor: (number, last[tensor]) for tensor, number in first.items()}


def overwrites(
    launches: Sequence[Sequence[Job]], live: Mapping[int, tuple[int, int]]
) -> dict[int, int]:
    """For buffers that can be written in the place of another, that other one.

    It dies in the one kernel that writes the buffer, and nothing else in the launch touches it.
    """
    writers = Counter(tensor for jobs in launches for job in jobs for tensor in job.writes)
    found: dict[int, int] = {}
    for number, jobs in enumerate(launches):
        readers = Counter(tensor for job in jobs for tensor in job.reads)
        dying = {x for x, count in readers.items() if count == 1 and x in live}
        dying = {x for x in dying if live[x][1] == number}
        for job in jobs:
            found |= job.overwritten(dying, lambda x: x in live and writers[x] == 1)
    return found
