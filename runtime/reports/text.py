"""A plan as a table for people to read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from saturant.graph.plan import RuleUse
from saturant.runtime.reports.formatting import (
    amount,
    counted,
    dimensions,
    duration,
    flow,
    memory,
    printable,
    table,
    work,
)
from saturant.runtime.reports.record import NATIVE, GpuReport, KernelReport, PlanRecord

#: The longest run of launches that is looked for again, and the fewest launches worth hiding.
MAX_PERIOD, MIN_HIDDEN = 64, 4
_LISTED_READS, _LISTED_SIZES = 6, 16
_HEADER = ("launch", "kernel", "kind", "shape", "estimate", "writes <- reads, fused operations")
_LISTED_KERNELS, _LISTED_GRIDS = 3, 24
_GRID_HEADER = ("grid", "form", "steps", "blocks", "waves", "registers", "shared", "spills", "lost")


class Repeat(NamedTuple):
    """`period` items from `start`, which come `times` times in a row."""

    start: int
    period: int
    times: int


def runs(items: Sequence[Hashable]) -> Iterator[Repeat]:
    """Cover `items` from the left, each time with the repetition that hides the most."""
    start = 0
    while start < len(items):
        periods = range(1, min(MAX_PERIOD, (len(items) - start) // 2) + 1)
        candidates = [_repetition(items, start, period) for period in periods]
        best = max(candidates, key=_hidden, default=Repeat(start, 1, 1))
        run = best if _hidden(best) >= MIN_HIDDEN else Repeat(start, 1, 1)
        yield run
        start += run.period * run.times


def _repetition(items: Sequence[Hashable], start: int, period: int) -> Repeat:
    end = start + period
    while end < len(items) and items[end] == items[end - period]:
        end += 1
    return Repeat(start, period, (end - start) // period)


def _hidden(run: Repeat) -> int:
    return run.period * (run.times - 1)


def format_plan(plan: PlanRecord, full: bool) -> str:
    sections = (_heading(plan, full), _rules(plan, full), _launches(plan, full), _summary(plan))
    grids = list(format_gpu(plan.gpu, full)) if plan.gpu else []
    parts = (*sections[:-1], grids, sections[-1], *_regions(plan, full))
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _regions(plan: PlanRecord, full: bool) -> Iterator[list[str]]:
    """The plan of each body, indented under the name of its region."""
    for x in plan.regions:
        lines = format_plan(x.plan, full).splitlines()[1:]
        yield [printable(f"the {x.body} of {x.region}:"), *(line and f"  {line}" for line in lines)]


def _heading(plan: PlanRecord, full: bool) -> list[str]:
    workers = counted(plan.threads, "multiprocessor" if plan.gpu else "thread")
    lines = [f"plan for {plan.target} on {workers}"]
    for label, assumed in (("example sizes", False), ("assumed sizes", True)):
        sizes = [f"{k}={n}" for k, n in plan.sizes.items() if (k in plan.assumed) == assumed]
        if not full and len(sizes) > _LISTED_SIZES + 1:
            sizes[_LISTED_SIZES:] = [f"and {len(sizes) - _LISTED_SIZES} more"]
        lines += flow(label, sizes) if sizes else []
    return lines + [f"budget reached: {printable(limit)}" for limit in plan.limits]


def _rules(plan: PlanRecord, full: bool) -> list[str]:
    """Each rule with its matches and time. Those that the plan used come first."""
    shown = [rule for rule in plan.rules if full or not rule.is_analysis]
    if not plan.rules:
        return ["rules fired: none"]
    rows = [("rules fired", "family", "matches", "time", "in the plan")]
    for rule in sorted(shown, key=lambda rule: (not rule.used, rule.family, rule.name)):
        figures = str(rule.matches), _milliseconds(rule.seconds)
        verdict = "no" if not rule.used else "maybe" if rule.is_analysis else "yes"
        rows.append((rule.name, rule.family, *figures, verdict))
    if hidden := [rule for rule in plan.rules if rule not in shown]:
        matches, seconds = sum(r.matches for r in hidden), sum(r.seconds for r in hidden)
        label = f"({counted(len(hidden), 'supporting rule')})"
        rows.append((label, "", str(matches), _milliseconds(seconds), ""))
    return [*table(rows, "<<>><"), *filter(None, map(_held, plan.rules))]


def _held(rule: RuleUse) -> str:
    """What a rule's limits did to it, if anything."""
    events = [f"paused {counted(rule.pauses, 'time')}"] * bool(rule.pauses)
    events += ["stopped"] * rule.is_stopped
    return f"{printable(rule.name)} was {', and '.join(events)}" if events else ""


def _milliseconds(seconds: float) -> str:
    """egglog's clock can tick as seldom as once a millisecond."""
    return duration(seconds) if seconds >= 1e-3 else "<1 ms"


def _estimate(plan: PlanRecord, cost: float) -> str:
    """A kernel's part of the cost. A pool has no such parts."""
    is_absent = plan.cost.model == "none" or plan.cost.unit == "bytes"
    return "-" if is_absent else amount(cost, plan.cost.unit)


def operations(kernel: KernelReport) -> str:
    """What a kernel computes, each operation once."""
    counts = Counter(kernel.ops).items()
    return " ".join(op if count == 1 else f"{op}*{count}" for op, count in counts)


def _origin(kernel: KernelReport, uses: Counter[str]) -> str:
    """The source operation that best tells a kernel from the rest, and how many others it has."""
    if not kernel.sources:
        return ""
    others = len(kernel.sources) - 1
    telling = min(kernel.sources, key=uses.__getitem__)
    return f"from {telling}" + (f" and {others} more" if others else "")


def _listed(names: Sequence[str]) -> str:
    if len(names) > _LISTED_READS + 1:
        names = [*names[:_LISTED_READS], f"{len(names) - _LISTED_READS} more"]
    return ", ".join(names)


def _launch_rows(
    plan: PlanRecord, number: int, uses: Counter[str], full: bool
) -> Iterator[Sequence[str]]:
    """Unless `full`, the first of many kernels that do the same stands for them all."""
    launch, label = plan.launches[number], str(number)
    alike: dict[Hashable, list[KernelReport]] = {}
    for kernel in launch.kernels:
        alike.setdefault((kernel.kind, kernel.ops, kernel.cause), []).append(kernel)
    for kernels in alike.values():
        hidden = [] if full or len(kernels) <= MIN_HIDDEN else kernels[1:]
        for kernel in kernels[: len(kernels) - len(hidden)]:
            yield from _kernel_rows(plan, label, kernel, uses)
            label = ""
        if hidden:
            estimate = _estimate(plan, sum(kernel.cost for kernel in hidden))
            yield "", "...", "", "", estimate, f"{len(hidden)} more like it, on other tensors"
    if launch.kernels and launch.kernels[0].kind == "task":
        where = {NATIVE: "native code", "region": "Python"}.get(launch.device, launch.device)
        yield "", "", "", "", "", f"  runs in {where}, between stages"
    elif len(launch.kernels) > 1:
        team = f"{counted(launch.blocks, 'block')} for {counted(launch.workers, 'worker')}"
        even = f", {launch.utilisation:.0%} utilisation expected" * (launch.workers > 1)
        yield "", "", "", "", "", f"{len(launch.kernels)} kernels share {team}{even}"


def _kernel_rows(
    plan: PlanRecord, launch: str, kernel: KernelReport, uses: Counter[str]
) -> Iterator[Sequence[str]]:
    traffic = _listed(kernel.writes) + (f" <- {_listed(kernel.reads)}" if kernel.reads else "")
    shape, estimate = dimensions(kernel.shape), _estimate(plan, kernel.cost)
    yield launch, kernel.name, kernel.kind, shape, estimate, traffic
    cause = kernel.cause and f"copied: {kernel.cause}"
    for detail in (operations(kernel), cause, _origin(kernel, uses)):
        if detail:
            yield "", "", "", "", "", f"  {detail}"


def _launches(plan: PlanRecord, full: bool) -> list[str]:
    forms = [tuple((k.kind, k.shape, k.ops) for k in launch.kernels) for launch in plan.launches]
    uses = Counter(s for launch in plan.launches for k in launch.kernels for s in k.sources)
    rows: list[Sequence[str]] = [_HEADER]
    notes: dict[int, str] = {}
    for start, period, times in [Repeat(0, len(forms), 1)] if full else runs(forms):
        for number in range(start, start + period):
            rows += _launch_rows(plan, number, uses, full)
        if times > 1:
            again = f"{start} to {start + period - 1}" if period > 1 else str(start)
            notes[len(rows) - 1] = (
                f"   ...  launches {start + period} to {start + period * times - 1} "
                f"repeat {again} on other tensors, {counted(times - 1, 'more time')}"
            )
    lines = enumerate(table(rows, "><<<><")) if plan.launches else ()
    return [text for row, line in lines for text in (line, notes.get(row)) if text]


def _summary(plan: PlanRecord) -> list[str]:
    total, stages = plan.summary, len({launch.stage for launch in plan.launches})
    staged = f" and {stages} stages" * (stages > 1)
    lines = [
        f"{counted(total.kernels, 'kernel')} ({total.distinct_kernels} distinct) "
        f"in {counted(total.launches, 'launch')}{staged}, {work(total.flops)}",
        f"memory: pool {memory(total.pool_bytes)} (live peak {memory(total.live_peak_bytes)}, "
        f"unpooled {memory(total.unpooled_bytes)}), scratch {memory(total.scratch_bytes)}, "
        f"constants {memory(total.constant_bytes)}, copied {memory(total.copied_bytes)}",
    ]
    if plan.cost.model != "none":
        lines.append(
            f"estimate: {amount(plan.cost.value, plan.cost.unit)} by the "
            f"{printable(plan.cost.model)} cost model and the {plan.cost.extractor} extractor"
        )
        if plan.cost.lower_bound > 0:
            bound, gap = amount(plan.cost.lower_bound, plan.cost.unit), plan.cost.gap
            lines.append(f"lower bound for any fusion of its formulas: {bound}, a gap of {gap:.1%}")
        lines += (
            f"searched {x} of {y} equal layers, and repeated their kernels"
            for x, y in plan.cost.layers
        )
    how = "read from the cache" if plan.cached else "compiled"
    lines += flow(f"{how} in {duration(sum(plan.seconds.values()))}", _timed(plan.seconds))
    if plan.search_seconds:
        lines += flow("within saturate and extract", _timed(plan.search_seconds))
    return lines


def _timed(stages: Mapping[str, float]) -> list[str]:
    return [f"{name} {duration(seconds)}" for name, seconds in stages.items()]


def format_gpu(gpu: GpuReport, full: bool) -> Iterator[str]:
    """A table of the grids. Unless `full`, each kind of grid has one line."""
    alike: dict[object, list[int]] = {}
    for number, grid in enumerate(gpu.grids):
        alike.setdefault(number if full else replace(grid, kernels=()), []).append(number)
    rows: list[tuple[str, ...]] = [(*_GRID_HEADER, "kernels")]
    for first, *others in list(alike.values())[: None if full else _LISTED_GRIDS]:
        grid = gpu.grids[first]
        names = list(grid.kernels[: None if full else _LISTED_KERNELS])
        names += [f"{len(grid.kernels) - len(names)} more"] * (len(grid.kernels) > len(names))
        again = f" (and {counted(len(others), 'such grid')})" * bool(others)
        figures = grid.steps, grid.blocks, grid.waves, grid.registers or "-"
        spills = "-" if grid.spill_bytes is None else memory(grid.spill_bytes)
        sizes = memory(grid.shared_bytes), spills, f"{grid.lost_occupancy:.0%}"
        what = ", ".join(names) or "gathers counts"
        rows.append((str(first), grid.form, *map(str, figures), *sizes, what + again))
    yield from table(rows, "><>>>>>>><") if gpu.grids else ()
    yield (
        f"{counted(len(gpu.grids), 'grid')} for {gpu.architecture}, "
        f"{counted(len(gpu.one_block_kernels), 'one-block kernel')}, "
        f"{counted(gpu.read_backs, 'transfer')} of sizes and faults to the host"
    )
