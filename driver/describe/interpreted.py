"""The report of the reference target, which runs each operation as it was loaded."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

from saturant.driver.describe.plan import DEVICE, Catalogue
from saturant.driver.options import REFERENCE
from saturant.driver.sizing import Sizes
from saturant.graph.graph import Graph
from saturant.graph.ops import core, lists
from saturant.graph.ops.base import Op
from saturant.graph.sizes.expr import evaluate
from saturant.runtime.reports.record import (
    BufferReport,
    CostReport,
    KernelReport,
    LaunchReport,
    Summary,
)
from saturant.runtime.reports.report import PlanReport


def describe_graph(graph: Graph, sizes: Sizes, seconds: Mapping[str, float]) -> PlanReport:
    """A launch for each operation. There is no pool, so the buffers are laid end to end."""
    outputs = {port.node for port in graph.outputs}
    nodes = {at: graph.nodes[at] for at in graph.needed(outputs)}
    constants = [at for at, node in nodes.items() if isinstance(node.op, core.Constant)]
    computed = [at for at, n in nodes.items() if not isinstance(n.op, core.Input | core.Constant)]
    stored = [at for at in computed if at not in outputs]
    catalogue = Catalogue(graph, sizes.values, constants, stored)
    kernels = [_kernel(f"k{number}", at, catalogue) for number, at in enumerate(computed)]
    buffers = _buffers(computed, stored, catalogue)
    total = sum(buffer.bytes for buffer in buffers)
    copies = [at for at in computed if _kind(nodes[at].op) == "copy"]
    ops = (nodes[at].op for at in computed)
    devices = (op.task.device if isinstance(op, lists.Host) else DEVICE for op in ops)
    return PlanReport(
        target=REFERENCE,
        threads=1,
        sizes=dict(sizes.values),
        assumed=sizes.assumed,
        cost=CostReport("none", "none", 0.0),
        rules=(),
        launches=tuple(LaunchReport(x, (k,)) for x, k in zip(devices, kernels, strict=True)),
        buffers=buffers,
        tensors=tuple(catalogue.tensors.values()),
        summary=Summary(
            launches=len(kernels),
            kernels=len(kernels),
            distinct_kernels=len({(kernel.ops, kernel.shape) for kernel in kernels}),
            flops=sum(kernel.flops for kernel in kernels),
            pool_bytes=total,
            live_peak_bytes=_live_peak(buffers, len(kernels)),
            unpooled_bytes=total,
            constant_bytes=sum(map(catalogue.bytes, constants)),
            copied_bytes=sum(map(catalogue.bytes, copies)),
        ),
        limits=(),
        seconds=dict(seconds),
    )


def _kind(op: Op) -> str:
    """The interpreter copies a view, and fills a splat in."""
    return {"view": "copy", "constant": "map"}.get(op.kind, op.kind)


def _kernel(name: str, at: int, catalogue: Catalogue) -> KernelReport:
    graph = catalogue.graph
    node = graph.nodes[at]
    op, operands = node.op, [graph.nodes[x].type for x in node.inputs]
    return KernelReport(
        name=name,
        kind=_kind(op),
        shape=catalogue.tensors[at].shape,
        ops=(node.op.name,),
        sources=graph.sources[at],
        reads=catalogue.names(node.inputs),
        writes=catalogue.names([at]),
        flops=evaluate(op.flops(node.type, *operands), catalogue.sizes),
        cost=0.0,
    )


def _buffers(
    computed: list[int], stored: list[int], catalogue: Catalogue
) -> tuple[BufferReport, ...]:
    first = {at: number for number, at in enumerate(computed)}
    last = first | {x: first[at] for at in computed for x in catalogue.graph.nodes[at].inputs}
    sizes = [catalogue.bytes(at) for at in stored]
    offsets = itertools.accumulate(sizes, initial=0)
    return tuple(
        BufferReport(catalogue.tensors[at].name, DEVICE, offset, size, (first[at], last[at]))
        for at, size, offset in zip(stored, sizes, offsets, strict=False)
    )


def _live_peak(buffers: tuple[BufferReport, ...], launches: int) -> int:
    changes = [0] * (launches + 1)
    for buffer in buffers:
        changes[buffer.live[0]] += buffer.bytes
        changes[buffer.live[1] + 1] -= buffer.bytes
    return max(itertools.accumulate(changes))
