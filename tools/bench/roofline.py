"""Each form of launch beside the least time that the machine's measured limits allow it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from saturant.graph.dtypes import DType
from saturant.runtime.reports.formatting import dimensions, duration, table
from saturant.runtime.reports.record import KernelReport, TensorReport
from saturant.runtime.reports.report import PlanReport
from saturant.runtime.reports.text import operations


class Machine(Protocol):
    """Operations a second in f32 multiply-adds, and bytes a second from a footprint."""

    def flops(self) -> float: ...

    def bandwidth(self, footprint: int) -> float: ...


@dataclass(frozen=True)
class RooflineRow:
    """The launches of one form, together."""

    launches: tuple[int, ...]
    kernels: str
    operations: str
    seconds: float
    share: float
    flops: int = 0
    bytes: int = 0
    bound: str = ""
    """Which of "compute" and "memory" takes longer at its limit. Empty where neither is known."""
    fraction: float = 0.0
    """That time over `seconds`."""


@dataclass(frozen=True)
class RooflineReport:
    """The slowest form comes first."""

    rows: tuple[RooflineRow, ...]
    peak_flops: float = 0.0
    memory_bytes_per_second: float = 0.0
    """From a footprint as large as the program's."""


def roofline(plan: PlanReport, seconds: Sequence[float], machine: Machine | None) -> RooflineReport:
    """`seconds` has each launch's time. Without a `machine`, the rows have no rates."""
    groups: dict[tuple[str, str, int], list[int]] = {}
    for number, launch in enumerate(plan.launches):
        shapes = dict.fromkeys(f"{k.kind} {dimensions(k.shape)}" for k in launch.kernels)
        bodies = dict.fromkeys(map(operations, launch.kernels))
        flops = sum(kernel.flops for kernel in launch.kernels)
        groups.setdefault((" | ".join(shapes), " | ".join(bodies), flops), []).append(number)
    bounds, rows = _Bounds(plan, machine) if machine else None, []
    for form, numbers in groups.items():
        spent = sum(seconds[number] for number in numbers)
        kernels = [kernel for number in numbers for kernel in plan.launches[number].kernels]
        rates = bounds.of(kernels, spent) if bounds else ()
        share = spent / (sum(seconds) or math.inf)
        rows.append(RooflineRow(tuple(numbers), *form[:2], spent, share, *rates))
    rows.sort(key=lambda row: -row.seconds)
    return RooflineReport(tuple(rows), *((bounds.peak, bounds.cold) if bounds else ()))


class _Bounds:
    """Buffers were written lately and come from the cache that holds them. The rest is cold."""

    def __init__(self, plan: PlanReport, machine: Machine) -> None:
        self._machine = machine
        self._tensors: Mapping[str, TensorReport] = {x.name: x for x in plan.tensors}
        kernels = (kernel for launch in plan.launches for kernel in launch.kernels)
        lasting = {x.name: n for k in kernels for x, n in self._traffic(k) if x.role != "buffer"}
        self.peak = machine.flops()
        self.cold = machine.bandwidth(sum(lasting.values()) + plan.summary.pool_bytes)

    def _traffic(self, kernel: KernelReport) -> Iterator[tuple[TensorReport, int]]:
        """Each tensor and its bytes. A lookup or a slice reads no more than it gives."""
        is_whole = kernel.kind == "contract" or (
            kernel.kind == "reduce" and "Gather" not in kernel.ops
        )
        most = math.inf if is_whole else math.prod(kernel.shape)
        for tensor in map(self._tensors.__getitem__, (*kernel.reads, *kernel.writes)):
            yield tensor, int(min(math.prod(tensor.shape), most)) * DType[tensor.dtype].bytes

    def of(self, kernels: Sequence[KernelReport], spent: float) -> tuple[int, int, str, float]:
        """The last four fields of a `RooflineRow`."""
        moved, limits = 0, {"compute": 0.0, "memory": 0.0}
        for kernel in kernels:
            traffic = list(self._traffic(kernel))
            warm = sum(size for tensor, size in traffic if tensor.role == "buffer")
            cold = sum(size for _, size in traffic) - warm
            moved += warm + cold
            limits["memory"] += cold / self.cold + (warm and warm / self._machine.bandwidth(warm))
            is_wide = any(tensor.dtype == "f64" for tensor, _ in traffic)
            limits["compute"] += kernel.flops * (1 + is_wide) / self.peak
        bound = max(limits, key=limits.__getitem__)
        flops = sum(kernel.flops for kernel in kernels)
        return flops, moved, bound, limits[bound] / (spent or math.inf)


def roofline_table(found: RooflineReport, call_seconds: float) -> list[str]:
    """The rows, and a line on the limits and on a whole call that took so long."""
    header = "first", "count", "time", "share", "GFLOP/s", "GB/s", "of limit", "bound"
    lines: list[tuple[str, ...]] = [(*header, "kernels", "operations")]
    for row in found.rows:
        rates = [f"{x / (row.seconds or math.inf) / 1e9:.1f}" for x in (row.flops, row.bytes)]
        limit = (*rates, f"{row.fraction:.0%}", row.bound) if row.bound else ("-",) * 4
        times = duration(row.seconds), f"{row.share:.1%}"
        counts = str(row.launches[0]), str(len(row.launches))
        lines.append((*counts, *times, *limit, row.kernels, row.operations))
    if not found.peak_flops:
        return table(lines, ">>>>>>><<<")
    rate = sum(row.flops for row in found.rows) / call_seconds
    return [
        *table(lines, ">>>>>>><<<"),
        "",
        f"limits: {found.peak_flops / 1e9:.0f} GFLOP/s in f32, and "
        f"{found.memory_bytes_per_second / 1e9:.0f} GB/s from a footprint like this program's",
        f"the fastest call: {rate / 1e9:.1f} GFLOP/s, {rate / found.peak_flops:.0%} of the limit",
    ]
