"""Turns a plan and its schedule into a report."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from saturant.graph.graph import Graph
from saturant.graph.ops import lists
from saturant.graph.ops.lines import REPLACE
from saturant.graph.plan import (
    Accumulate,
    Apply,
    Bisect,
    Chain,
    Kernel,
    KernelPlan,
    Locate,
    MixSum,
    Move,
    Ordered,
    Product,
    Running,
    SearchStats,
    Update,
)
from saturant.graph.sizes.expr import product
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.types import TensorType
from saturant.graph.work_sharing import load_figures
from saturant.runtime.reports.record import (
    NATIVE,
    BufferReport,
    CostReport,
    KernelReport,
    LaunchReport,
    PoolReport,
    Summary,
    TensorReport,
)
from saturant.runtime.reports.report import PlanReport

if TYPE_CHECKING:
    from saturant.driver.sizing import Sizes
    from saturant.graph.schedule import Schedule, StagePool

DEVICE = "cpu"


class Catalogue:
    """The tensors that are in memory, each under a name of its own."""

    def __init__(
        self,
        graph: Graph,
        sizes: Mapping[str, int],
        constants: Iterable[int],
        buffers: Iterable[int],
        results: Iterable[int] = (),
        totals: Mapping[int, TensorType] | None = None,
    ) -> None:
        """`totals` has the types of the buffers that are no node of the graph."""
        self._totals = totals or {}
        self.graph = graph
        self.sizes = sizes
        self.value = Valuation(sizes)
        self.tensors: dict[int, TensorReport] = {}
        self._taken: set[str] = set()
        for role, ports in (("input", graph.inputs), ("output", graph.outputs)):
            for port in ports:
                self._enter(port.node, port.name, role)
        for role, tensors in (("constant", constants), ("buffer", buffers), ("result", results)):
            for number, tensor in enumerate(tensors):
                self._enter(tensor, f"{role[0]}{number}", role)

    def _enter(self, tensor: int, name: str, role: str) -> None:
        if tensor in self.tensors:
            return
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        type_ = self._totals.get(tensor) or self.graph.nodes[tensor].type
        shape = tuple(map(self.value, type_.shape))
        encoding = str(type_.encoding) if type_.encoding else None
        self.tensors[tensor] = TensorReport(name, role, str(type_.dtype), shape, encoding)

    def names(self, tensors: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.tensors[tensor].name for tensor in tensors))

    def bytes(self, tensor: int) -> int:
        type_ = self.graph.nodes[tensor].type
        return self.value(type_.elements) * type_.dtype.bytes


def describe_plan(
    plan: KernelPlan, schedule: Schedule, sizes: Sizes, threads: int, seconds: Mapping[str, float]
) -> PlanReport:
    """The report of a plan that has been lowered to `schedule`."""
    at, search = sizes.values, plan.search
    constants = [constant.tensor for constant in schedule.constants]
    in_order = sorted(schedule.buffers, key=lambda buffer: (buffer.first, buffer.tensor))
    results = _results(plan.graph, schedule)
    given = [tensor for tensors in results.values() for tensor in tensors]
    buffers, totals = [buffer.tensor for buffer in in_order], _totals(plan, schedule)
    catalogue = Catalogue(plan.graph, at, constants, buffers, given, totals)
    kernels = list(_kernels(plan, schedule, catalogue))
    copies = [kernel for kernel in plan.kernels if kernel.kind == "copy"]
    pools = schedule.pools(at)
    return PlanReport(
        target=plan.target.label,
        threads=threads,
        sizes=dict(at),
        assumed=sizes.assumed,
        cost=_cost(search),
        rules=search.rules,
        launches=tuple(_launches(schedule, iter(kernels), results, catalogue, threads)),
        buffers=tuple(_buffers(schedule, catalogue)),
        pools=tuple(map(_pool, pools)),
        tensors=tuple(catalogue.tensors.values()),
        summary=Summary(
            launches=len(schedule.launches),
            kernels=len(kernels),
            distinct_kernels=len({call.routine for call in schedule.calls}),
            flops=sum(kernel.flops for kernel in kernels),
            pool_bytes=sum(pool.bytes for pool in pools),
            live_peak_bytes=sum(pool.live_peak_bytes for pool in pools),
            unpooled_bytes=sum(pool.unpooled_bytes for pool in pools),
            constant_bytes=schedule.constant_bytes,
            copied_bytes=sum(_written_bytes(kernel, catalogue.value) for kernel in copies),
            scratch_bytes=schedule.scratch_bytes(at, threads),
        ),
        limits=tuple(search.limits),
        seconds=dict(seconds),
        search_seconds=dict(search.seconds),
    )


def _cost(search: SearchStats) -> CostReport:
    value, bound = float(search.cost), float(search.lower_bound)
    gap = 1 - bound / value if value else 0.0
    model, extractor = search.cost_model, search.extractor
    how = search.timed_out, search.layers
    return CostReport(model, extractor, value, search.unit, bound, gap, *how)


def _results(graph: Graph, schedule: Schedule) -> dict[int, list[int]]:
    """The tensors that each task gives."""
    items: dict[int, list[int]] = defaultdict(list)
    for position, node in enumerate(graph.nodes):
        if isinstance(node.op, lists.At):
            items[node.inputs[0]].append(position)
    return {x.host: items[x.host] for x in schedule.launches if x.host is not None}


def _totals(plan: KernelPlan, schedule: Schedule) -> dict[int, TensorType]:
    """The buffers between the two calls of each kernel that is cut into pieces."""
    sizes = {buffer.tensor: buffer.bytes for buffer in schedule.buffers}
    types = {}
    for call in schedule.calls:
        if (tensor := call.tensors[-1]) >= len(plan.graph.nodes):
            dtype = plan.graph.nodes[plan.kernels[call.kernel].writes].type.dtype
            types[tensor] = TensorType(
                dtype, (Valuation(plan.sizes)(sizes[tensor]) // dtype.bytes,)
            )
    return types


def _kernels(plan: KernelPlan, schedule: Schedule, catalogue: Catalogue) -> Iterator[KernelReport]:
    """A report for each call."""
    for number, call in enumerate(schedule.calls):
        kernel, last = plan.kernels[call.kernel], call.tensors[-1]
        report = _kernel(f"k{number}", kernel, catalogue)
        if last < len(plan.graph.nodes):
            yield report
            continue
        # Of two passes, a scan's second has the estimate, and a reduction's first.
        is_second = kernel.writes in call.tensors
        if is_second != (kernel.kind == "scan"):
            report = replace(report, flops=0, cost=0.0)
        if is_second:
            yield replace(report, reads=(*report.reads, *catalogue.names([last])))
        else:
            totals, ops = catalogue.tensors[last], (*report.ops, "BlockTotals")
            yield replace(report, shape=totals.shape, ops=ops, writes=(totals.name,))


def _launches(
    schedule: Schedule,
    kernels: Iterator[KernelReport],
    results: Mapping[int, list[int]],
    catalogue: Catalogue,
    threads: int,
) -> Iterator[LaunchReport]:
    threads = 1 if "blocks" in schedule.policy.debug else threads
    names = {host: f"t{number}" for number, host in enumerate(results)}
    for stage, numbers in enumerate(schedule.stage_launches()):
        for launch in schedule.launches[numbers.start : numbers.stop]:
            if (host := launch.host) is not None:
                task = _task(names[host], host, results[host], stage, catalogue)
                yield replace(task, device=NATIVE) if launch.is_native else task
                continue
            members = tuple(islice(kernels, len(launch.calls)))
            figures = load_figures(launch, catalogue.value, threads)
            yield LaunchReport(DEVICE, members, stage, **figures)


def _task(
    name: str, host: int, results: list[int], stage: int, catalogue: Catalogue
) -> LaunchReport:
    graph = catalogue.graph
    node = graph.nodes[host]
    assert isinstance(node.op, lists.Host)
    kernel = KernelReport(
        name=name,
        kind="task",
        shape=catalogue.tensors[results[0]].shape if results else (),
        ops=(node.op.task.name,),
        sources=graph.sources[host],
        reads=catalogue.names(graph.nodes[node.inputs[0]].inputs),
        writes=catalogue.names(results),
        flops=0,
        cost=0.0,
    )
    return LaunchReport(node.op.task.device, (kernel,), stage)


def _pool_name(stage: int) -> str:
    return f"{DEVICE}.{stage}" if stage else DEVICE


def _pool(pool: StagePool) -> PoolReport:
    ratio = round(pool.unpooled_bytes / pool.bytes, 4) if pool.bytes else 1.0
    return PoolReport(_pool_name(pool.stage), *pool, ratio)


def _buffers(schedule: Schedule, catalogue: Catalogue) -> Iterator[BufferReport]:
    tensors = catalogue.tensors
    for b, offset in zip(schedule.buffers, schedule.offsets(catalogue.sizes), strict=True):
        overwritten = None if b.overwrites is None else tensors[b.overwrites].name
        live = (b.first, b.last) if b.first <= b.last else ()
        place = _pool_name(b.pool), offset, catalogue.value(b.bytes)
        yield BufferReport(tensors[b.tensor].name, *place, live, b.group, overwritten)


def _written_bytes(kernel: Kernel, value: Valuation) -> int:
    elements = value(product(axis.extent for axis in kernel.axes))
    return elements * kernel.steps[kernel.result].dtype.bytes


def _operations(kernel: Kernel) -> Iterator[str]:
    root = kernel.steps[kernel.result]
    for step in kernel.steps:
        match step:
            case Apply():
                yield step.function
            case Accumulate():
                yield f"Reduce{step.function}"
            case Product():
                yield "Contract"
            case MixSum():
                yield "Mix"
            case Locate() if not (isinstance(root, Update) and step is kernel.steps[root.args[0]]):
                yield "Gather"
            case Update():
                yield "Scatter" if step.reduction == REPLACE else f"Scatter{step.reduction}"
            case Ordered():
                yield "ArgSort" if step.gives_positions else "Sorted"
            case Bisect():
                yield "Search"
            case Running():
                yield f"Scan{step.function}" if step.total is None else "Offsets"
            case Move():
                yield step.operation
            case Chain():
                yield from (name for link in step.links for name in _operations(link.kernel))
                yield "Chain"


def _kernel(name: str, kernel: Kernel, catalogue: Catalogue) -> KernelReport:
    encoding = catalogue.graph.nodes[kernel.writes].type.encoding
    packing = ["SetEncoding"] if encoding else []
    return KernelReport(
        name=name,
        kind=kernel.kind,
        shape=catalogue.tensors[kernel.writes].shape,
        ops=(*_operations(kernel), *packing),
        sources=tuple(kernel.sources),
        reads=catalogue.names(kernel.reads),
        writes=catalogue.names(kernel.written),
        flops=int(kernel.flops),
        cost=float(kernel.cost),
        cause=kernel.cause,
    )
