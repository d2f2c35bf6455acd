"""When each tensor that kernels write is live, and which of them can take another's place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from saturant.graph.plan import Apply, Immediate, Kernel, KernelPlan, Load, Locate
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
    plan: KernelPlan, launches: Sequence[Sequence[Job]], live: Mapping[int, tuple[int, int]]
) -> dict[int, int]:
    """For buffers that can be written in the place of another, that other one.

    It dies in the one kernel that writes the buffer, and nothing else in the launch touches it.
    """
    writers = Counter(tensor for jobs in launches for job in jobs for tensor in job.writes)
    found = {}
    for number, jobs in enumerate(launches):
        readers = Counter(tensor for job in jobs for tensor in job.reads)
        for work in (job.work for job in jobs if job.work):
            kernel = plan.kernels[work.call.kernel]
            written = kernel.writes
            if written not in work.writes or written not in live or writers[written] > 1:
                continue
            for tensor in _read_in_place(kernel, plan):
                if tensor in live and live[tensor][1] == number and readers[tensor] == 1:
                    found[written] = tensor
                    break
    return found


def _read_in_place(kernel: Kernel, plan: KernelPlan) -> Iterator[int]:
    """The tensors of which an elementwise kernel reads only the bytes that it then writes."""
    is_map = all(isinstance(step, Load | Immediate | Apply | Locate) for step in kernel.steps)
    if kernel.frame or not is_map:
        return
    written = plan.graph.nodes[kernel.writes].type
    aligned: dict[int, bool] = {}
    for load in (step for step in kernel.steps if isinstance(step, Load)):
        aligned[load.tensor] = aligned.get(load.tensor, True) and load.index == kernel.index
    for tensor, is_aligned in aligned.items():
        read = plan.graph.nodes[tensor].type
        alike = (read.shape, read.encoding) == (written.shape, written.encoding)
        if is_aligned and alike and read.dtype.bytes == written.dtype.bytes:
            yield tensor
