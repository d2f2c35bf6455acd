"""What a plan for a GPU adds to a report: each grid's registers, shared memory and waves."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from saturant.graph.schedule import align
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.target import THREADS, WARP, Gpu
from saturant.runtime.reports.record import GpuReport, GridReport
from saturant.runtime.reports.report import PlanReport

if TYPE_CHECKING:
    from saturant.backends.cuda.building import Build
    from saturant.graph.plan import KernelPlan
    from saturant.lowering.schedule import Lowered

#: A warp gets registers in multiples of the first, and the driver adds the second to a block.
_REGISTER_UNIT, _RESERVED_BYTES = 256, 1024


def with_gpu(report: PlanReport, build: Build) -> PlanReport:
    """The report, with its launches and pools on the GPU, and the grids that run them."""

    def renamed(name: str) -> str:
        return name.replace("cpu", "cuda")

    grids, lone, transfers = _grids(report, build)
    pairs = zip(report.launches, build.lowered.schedule.launches, strict=True)
    launches = (replace(x, device="cuda") if own.host is None else x for x, own in pairs)
    return replace(
        report,
        launches=tuple(launches),
        summary=replace(report.summary, scratch_bytes=spilled_bytes(build.plan, build.lowered)),
        buffers=tuple(replace(x, pool=renamed(x.pool)) for x in report.buffers),
        pools=tuple(replace(x, name=renamed(x.name)) for x in report.pools),
        gpu=GpuReport(f"sm_{build.gpu.capability}", grids, lone, transfers),
    )


def spilled_bytes(plan: KernelPlan, lowered: Lowered) -> int:
    """The most scratch that a plan has in device memory, however few registers its code takes."""
    from saturant.backends.cuda.launches import arrange
    from saturant.backends.cuda.program import forms_of
    from saturant.backends.cuda.segments import cut
    from saturant.backends.cuda.source import generate

    gpu, schedule, value = plan.target.gpu, lowered.schedule, Valuation(plan.sizes)
    assert gpu is not None
    if not any(value(call.scratch_bytes) for call in schedule.calls):
        return 0

    def capacity(_: int, shared_bytes: int) -> int:
        return _room(gpu, shared_bytes) * gpu.multiprocessors

    tables = (segment.table for segment in cut(plan.graph, schedule, generate(lowered)))
    filled = (table.fill([value(size) for size in table.sizes]) for table in tables)
    grids = (grid for x in filled for grid in arrange(x.steps, capacity, forms_of(schedule)))
    return max((grid.spill_bytes * grid.blocks for grid in grids), default=0)


def _room(gpu: Gpu, shared_bytes: int) -> int:
    """How many blocks a multiprocessor has the shared memory and the threads for."""
    return min(gpu.shared_bytes // (shared_bytes + _RESERVED_BYTES), gpu.threads // THREADS)


def _resident(build: Build, occupancy: int, shared_bytes: int) -> int:
    """How many blocks of a class fit a multiprocessor. On a GPU the driver's own figure counts."""
    gpu, binary = build.gpu, build.binaries.get(occupancy)
    registers = align(binary.registers * WARP, _REGISTER_UNIT) * THREADS // WARP if binary else 0
    by_registers = gpu.registers // registers if binary else occupancy
    return min(by_registers, _room(gpu, shared_bytes))


def _grids(report: PlanReport, build: Build) -> tuple[tuple[GridReport, ...], tuple[str, ...], int]:
    from saturant.backends.cuda.launches import arrange
    from saturant.backends.cuda.program import forms_of
    from saturant.backends.cuda.segments import cut

    def capacity(occupancy: int, shared_bytes: int) -> int:
        return _resident(build, occupancy, shared_bytes) * build.gpu.multiprocessors

    schedule, value = build.lowered.schedule, Valuation(build.plan.sizes)
    kernels = (x.name for launch in report.launches for x in launch.kernels if x.kind != "task")
    names = dict(zip(map(id, schedule.calls), kernels, strict=True))
    grids, lone, transfers = [], [], 0
    for segment in cut(build.plan.graph, schedule, build.source):
        calls = [names.get(id(call)) for call in segment.table.calls]
        filled = segment.table.fill([value(size) for size in segment.table.sizes])
        counted = zip(calls, filled.items, strict=True)
        lone += [name for name, items in counted if name and items == 1]
        transfers += bool(segment.table.counts or segment.table.faults)
        for x in arrange(filled.steps, capacity, forms_of(schedule)):
            binary = build.binaries.get(x.steps[0].occupancy)
            items = sum(step.items for step in x.steps)
            waves = sum(-(-step.items // min(x.blocks, x.capacity)) for step in x.steps)
            slots = waves * build.gpu.multiprocessors * (build.gpu.threads // THREADS)
            grids.append(
                GridReport(
                    form=x.form,
                    kernels=tuple(filter(None, calls[x.steps[0].first : x.steps[-1].stop])),
                    steps=len(x.steps),
                    blocks=x.blocks,
                    work_items=items,
                    waves=waves,
                    registers=binary.registers if binary else None,
                    spill_bytes=binary.spill_bytes if binary else None,
                    shared_bytes=x.shared_bytes,
                    scratch_bytes=x.spill_bytes * x.blocks,
                    lost_occupancy=round(1 - items / slots, 4),
                )
            )
    return tuple(grids), tuple(lone), transfers
