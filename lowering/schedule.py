"""A Plan to a Schedule and its routines. Nothing is compiled or evaluated here."""

from __future__ import annotations

import bisect
import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from saturant.graph.graph import Graph
from saturant.graph.interpreter import describe
from saturant.graph.plan import KernelPlan
from saturant.graph.records import dataclass
from saturant.graph.schedule import Buffer, Launch, PackedConstant, Policy, RoutineCall, Schedule
from saturant.graph.sizes.expr import Atom, Size, Symbol, evaluate
from saturant.graph.sizes.valuation import Latest, Valuation, inside_out
from saturant.graph.target import Target
from saturant.graph.types import TensorType
from saturant.graph.work_sharing import block_time
from saturant.lowering.appending import appends_of, with_room
from saturant.lowering.chains import lower_kernels
from saturant.lowering.ir import Routine
from saturant.lowering.kernels.dedupe import Known
from saturant.lowering.kernels.kernel import TOTALS, LoweredKernel
from saturant.lowering.launches.grouping import group
from saturant.lowering.launches.jobs import Job, Work, host_of, order_jobs
from saturant.lowering.launches.workload import estimate
from saturant.lowering.layouts import storage_elements
from saturant.lowering.memory import liveness
from saturant.lowering.memory.buffers import place
from saturant.lowering.memory.overwriting import Overwriting

_DEFAULT = Policy()


@dataclass(frozen=True)
class Lowered:
    """A schedule, and the distinct routines that its calls name by position."""

    schedule: Schedule
    routines: tuple[Routine, ...]


def lower(
    plan: KernelPlan, threads: int, policy: Policy = _DEFAULT, known: Known | None = None
) -> Lowered:
    """Group the kernels into launches and stages, and give each intermediate a place in a pool."""
    graph, value = plan.graph, Valuation(plan.sizes)
    routines: list[Routine] = []
    appends = appends_of(plan)
    kernels = lower_kernels(with_room(plan, appends), threads, {} if known is None else known)
    works = list(_works(plan, kernels, value, routines))
    outputs = {port.node for port in graph.outputs}
    sizes = {x: size for work in works for x, size in work.writes.items() if x not in outputs}
    examples = {tensor: max(value(size), 0) for tensor, size in sizes.items()}
    grouped = group(order_jobs(graph, works), examples, "launches" in policy.debug, plan.frugal)
    launches, stages = _launches(graph, grouped, value), _stages(grouped)
    live = {x: span for x, span in liveness.lifetimes(grouped).items() if x in sizes}
    reused = liveness.overwrites(grouped, live)
    pool = _first_stages(launches, stages)
    buffers = [
        Buffer(tensor, sizes[tensor], *span, (), pool(sizes[tensor]), reused.get(tensor))
        for tensor, span in live.items()
    ]
    constants = []
    for tensor, is_constant in _unwritten(graph, grouped).items():
        size = _bytes(plan.target, graph.nodes[tensor].type)
        if is_constant:
            constants.append(PackedConstant(tensor, evaluate(size, {})))
        else:
            warnings.warn(f"{describe(graph, tensor)} is read but never written", stacklevel=2)
            buffers.append(Buffer(tensor, size, 0, -1, (), pool(size)))
    placed = place(buffers, value, policy)
    schedule = Schedule(launches, placed, tuple(constants), stages, policy, appends)
    return Lowered(schedule, tuple(routines))


def _bytes(target: Target, type: TensorType) -> Size:
    return storage_elements(type, target) * type.dtype.bytes


def _works(
    plan: KernelPlan, kernels: Sequence[LoweredKernel], value: Valuation, routines: list[Routine]
) -> Iterator[Work]:
    """The calls of the kernels. Their distinct routines are added to `routines`."""
    by_value: dict[Routine, int] = {}
    by_identity: dict[int, tuple[int, Routine]] = {}
    size, spare = cache(partial(_bytes, plan.target)), itertools.count(len(plan.graph.nodes))
    overwriting = Overwriting(plan.graph)

    def call(number: int, lowered: LoweredKernel) -> RoutineCall:
        routine = lowered.routine
        if id(routine) not in by_identity:  # Hashing a routine walks all of it.
            by_identity[id(routine)] = by_value.setdefault(routine, len(by_value)), routine
            routines.extend([routine] * (len(by_value) - len(routines)))
        return RoutineCall(
            number,
            by_identity[id(routine)][0],
            lowered.tensors,
            lowered.sizes,
            lowered.blocks,
            lowered.scratch_bytes,
            lowered.faults,
            *estimate(plan.kernels[number], plan, value, merges=lowered.pieces is not None),
        )

    for number, (kernel, lowered) in enumerate(zip(plan.kernels, kernels, strict=True)):
        reads, nodes = kernel.reads, kernel.written
        if first := lowered.pieces:
            totals = next(spare)
            first, lowered = _with_totals(first, totals), _with_totals(lowered, totals)
            yield Work(call(number, first), reads, {totals: lowered.totals_bytes}, nodes)
            reads = (*reads, totals)
        writes = {node: size(plan.graph.nodes[node].type) for node in nodes}
        yield Work(
            call(number, lowered), reads, writes, nodes, overwriting.operands(kernel, lowered)
        )


def _with_totals(lowered: LoweredKernel, totals: int) -> LoweredKernel:
    return replace(lowered, tensors=tuple(totals if x == TOTALS else x for x in lowered.tensors))


def _launches(
    graph: Graph, grouped: Sequence[Sequence[Job]], value: Valuation
) -> tuple[Launch, ...]:
    finished: dict[int | None, int] = {
        node: number
        for number, jobs in enumerate(grouped)
        for job in jobs
        for node in job.writes or [job.host]
    }
    counts: dict[int, list[str]] = {}
    for count in graph.counts:
        source = count.node if count.node in finished else host_of(graph, count.node)
        if source in finished and source is not None:
            counts.setdefault(finished[source], []).append(count.name)
    launches = []
    for number, jobs in enumerate(grouped):
        calls = [job.work.call for job in jobs if job.work]
        calls.sort(key=lambda call: (-block_time(call, value), call.kernel))
        launches.append(Launch(tuple(calls), tuple(counts.get(number, ())), jobs[0].host))
    return tuple(launches)


def _stages(grouped: Sequence[Sequence[Job]]) -> tuple[int, ...]:
    stages = [jobs[0].stage for jobs in grouped]
    return (0, *(at for at in range(1, len(stages)) if stages[at] != stages[at - 1]))


def _first_stages(launches: Sequence[Launch], stages: Sequence[int]) -> Latest:
    """Gives the first stage that can allocate by a size."""
    counts = ((name, at) for at, launch in enumerate(launches) for name in launch.counts)
    return Latest({name: bisect.bisect_right(stages, at) for name, at in counts}, 0)


def _counters(graph: Graph, works: Sequence[Work]) -> list[int]:
    """The nodes behind the counts that are used. Only the types of other nodes have the rest."""
    sizes = [size for check in graph.checks for size in (check.left, check.right)]
    for call, _, written, *_ in works if graph.counts else ():
        sizes += [*written.values(), call.blocks, call.scratch_bytes, *call.sizes, *call.units]
    atoms: set[Atom] = set()
    for size in sizes:
        for atom in inside_out(size, atoms):
            atoms.add(atom)
    return graph.behind(atom.name for atom in atoms if isinstance(atom, Symbol))


def _unwritten(graph: Graph, grouped: Sequence[Sequence[Job]]) -> dict[int, bool]:
    """What is used but comes from no input, kernel or task, and whether it is a constant."""
    jobs = [job for launch in grouped for job in launch]
    works = [job.work for job in jobs if job.work]
    used = {*_counters(graph, works), *(x for job in jobs if not job.work for x in job.reads)}
    used.update(tensor for work in works for tensor in work.call.tensors)
    used -= {x for job in jobs for x in job.writes}
    used -= {port.node for port in (*graph.inputs, *graph.outputs)}
    varying = {port.node for port in graph.inputs}
    for position, node in enumerate(graph.nodes):
        if not varying.isdisjoint(node.inputs):
            varying.add(position)
    return {x: x not in varying for x in sorted(used) if host_of(graph, x) is None}
