"""A plan's pools as tables for people to read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from saturant.runtime.reports.formatting import counted, memory, printable, table
from saturant.runtime.reports.record import BufferReport, PlanRecord, PoolReport

#: The most characters in the bar that draws a lifetime.
_BAR = 40


def format_pools(plan: PlanRecord) -> str:
    sections = ["\n".join(_pool(plan, pool)) for pool in plan.pools]
    for x in plan.regions:
        lines = [line and f"  {line}" for line in format_pools(x.plan).splitlines()]
        sections.append("\n".join([printable(f"the {x.body} of {x.region}:"), *lines]))
    return "\n\n".join(sections) or "the plan has no pools"


def _pool(plan: PlanRecord, pool: PoolReport) -> Iterator[str]:
    buffers = sorted((b for b in plan.buffers if b.pool == pool.name), key=lambda b: b.live)
    excess = pool.bytes / pool.lower_bound_bytes if pool.lower_bound_bytes else 1.0
    yield (
        f"pool {pool.name}: {memory(pool.bytes)} for {counted(len(buffers), 'buffer')}, "
        f"lower bound {memory(pool.lower_bound_bytes)} ({excess:.3f}x), "
        f"reuse ratio {pool.reuse_ratio:.2f}"
    )
    place = "offset" if all(buffer.group is None for buffer in buffers) else "group"
    rows = [("buffer", "live", "", place, "bytes", "")]
    yield from table([*rows, *(_row(buffer, len(plan.launches)) for buffer in buffers)], "<><>><")


def _row(buffer: BufferReport, launches: int) -> Sequence[str]:
    width = min(launches, _BAR)
    first, last = (launch * width // launches for launch in buffer.live or (0, -1))
    return (
        buffer.name,
        "-".join(map(str, buffer.live)) or "never",
        ("." * first + "#" * (last + 1 - first)).ljust(width, "."),
        f"{buffer.offset if buffer.group is None else buffer.group:,}",
        f"{buffer.bytes:,}",
        f"overwrites {buffer.overwrites}" if buffer.overwrites else "",
    )
