"""Compiles the bodies of a plan's regions, each as a program of its own with the same options."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from saturant.backends import resolve_target
from saturant.driver.pipeline import Compilation
from saturant.driver.sources import Model
from saturant.driver.unpack_weights import recover
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph, Node
from saturant.graph.interpreter import describe, interpret
from saturant.graph.ops import core, lists
from saturant.graph.plan import KernelPlan
from saturant.graph.sensitivity import with_sensitive_outputs
from saturant.graph.sizes.expr import Shape, evaluate_shape
from saturant.graph.substitution import Substitution
from saturant.graph.tasks.control_flow import Body, ControlFlow, OnCpu, regions_of
from saturant.runtime.calling import ByName
from saturant.runtime.reports.record import PlanReport, RegionReport


class _Inner(NamedTuple):
    body: Body
    job: Compilation
    report: RegionReport


class Nesting:
    """A plan whose regions have taken in their constant operands, to fold and pack them once."""

    def __init__(self, job: Compilation, plan: KernelPlan) -> None:
        self._job, self._whole = job, plan
        self._nodes = list(plan.graph.nodes)
        self._inner: list[_Inner] = []
        users: dict[int, list[tuple[int, ControlFlow]]] = defaultdict(list)
        for position, region in regions_of(plan.graph):
            users[self._nodes[position].inputs[0]].append((position, region))
        self._constant = _constant_nodes(plan) if users else set()
        for pack, regions in users.items():
            self._take_in(pack, regions)
        graph = replace(plan.graph, nodes=tuple(self._nodes))
        self.plan = replace(plan, graph=graph) if users else plan

    def reported(self, report: PlanReport) -> PlanReport:
        """The report of the plan, with those of its bodies."""
        regions = tuple(inner.report for inner in self._inner)
        limits = (*report.limits, *(limit for x in regions for limit in x.plan.limits))
        return replace(report, regions=regions, limits=tuple(dict.fromkeys(limits)))

    def build(self) -> None:
        """Generate the code of each body, which runs from then on in place of the interpreter."""
        for inner in self._inner:
            inner.job.program()
            inner.body.link(inner.job.executable)

    def _take_in(self, pack: int, regions: Sequence[tuple[int, ControlFlow]]) -> None:
        """Compile the regions that have this list of operands, and drop the constants from it."""
        graph, items = self._whole.graph, self._nodes[pack].inputs
        taken = self._movable(pack, [region for _, region in regions])
        values = dict(zip(taken, interpret(graph, [items[at] for at in taken]), strict=True))
        kept = {
            at: new for new, at in enumerate(at for at in range(len(items)) if at not in values)
        }
        shapes = [evaluate_shape(graph.nodes[x].type.shape, self._whole.sizes) for x in items]
        for position, region in regions:
            bodies = []
            for body in region.bodies:
                target = "cpu" if isinstance(region, OnCpu) else self._job.options.target
                job = self._compilation(body, values, region.input_shapes(body, shapes), target)
                if graph.nodes[position].is_sensitive:
                    job.model = replace(job.load(), graph=with_sensitive_outputs(job.load().graph))
                captures = tuple(kept[at] for at in body.captures if at in kept)
                bodies.append(Body(body.name, replace(job.load().graph, constants={}), captures))
                name = describe(graph, position).replace("Host", region.name, 1)
                self._inner.append(
                    _Inner(bodies[-1], job, RegionReport(name, body.name, job.report()))
                )
            node = self._nodes[position]
            assert isinstance(node.op, lists.Host)
            task = replace(region, bodies=tuple(bodies))
            self._nodes[position] = replace(node, op=replace(node.op, task=task))
        inputs = tuple(items[at] for at in kept)
        type = lists.ListType.of([graph.nodes[x].type for x in inputs])
        self._nodes[pack] = Node(lists.Pack(len(inputs)), inputs, type)

    def _movable(self, pack: int, regions: Sequence[ControlFlow]) -> list[int]:
        """The positions of the constant operands that only bodies read, at a fixed shape."""
        nodes = self._whole.graph.nodes
        if sum(pack in node.inputs for node in nodes) > len(regions):
            return []
        needed = set(range(max(region.own_operands for region in regions)))
        for body in (body for region in regions for body in region.bodies):
            needed.update(
                at for at, port in body.captured if not body.graph.nodes[port.node].type.is_static
            )
        items = enumerate(nodes[pack].inputs)
        return [at for at, node in items if node in self._constant and at not in needed]

    def _compilation(
        self, body: Body, values: Mapping[int, Array], shapes: Sequence[Shape], target: str
    ) -> Compilation:
        graph = body.graph
        compiled: Any = body.compiled
        if compiled is not None:  # `bind` starts from a compiled program.
            is_own = target == self._job.options.target
            packed_for = self._whole.target if is_own else resolve_target(target)
            graph = recover(graph, compiled.graph, compiled.packed_constants(), packed_for)
        sizes = {name: shapes[at][axis] for name, (at, axis) in body.origins.items()}
        # A size that starts at 0 or 1 and then varies is better left to be assumed.
        typical = {
            name: n for name, n in sizes.items() if n not in (0, 1) or name in self._whole.sizes
        }
        constants = {port.name: values[at] for at, port in body.captured if at in values}
        return body_compilation(self._job, graph, constants, typical, target)


def body_compilation(
    outer: Compilation,
    graph: Graph,
    constants: Mapping[str, Array],
    typical: Mapping[str, Any],
    target: str = "",
) -> Compilation:
    """The compile of a body, in which some inputs are constants. It is cached with its program."""
    graph = Substitution({}).graph(graph, constants) if constants else graph
    shapes: dict[str, Any] = {name: (max(size, 0),) * 3 for name, size in typical.items()}
    given = outer.options
    options = replace(given, target=target or given.target, shapes=shapes, cache=False)
    model = Model(graph, ByName(port.name for port in graph.inputs), {})
    job = Compilation(model, None, options, lambda step: outer.progress(f"region: {step}"))
    job.outside_rules = outer.outside_rules
    return job


def _constant_nodes(plan: KernelPlan) -> set[int]:
    """The nodes that are evaluated at compile time."""
    found: set[int] = set()
    written = {kernel.writes for kernel in plan.kernels}
    for position, node in enumerate(plan.graph.nodes):
        varies = isinstance(node.op, core.Input | lists.Host) or node.op.symbols()
        if not varies and node.type.is_static and found.issuperset(node.inputs):
            found.add(position)
    return found - written
