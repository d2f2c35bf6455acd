"""Makes each body of a plan's regions a source of its own, to compile with the same options."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from saturant.backends import resolve_target
from saturant.driver.options import Options
from saturant.driver.sources import Model
from saturant.driver.unpack_weights import recover
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph, Node
from saturant.graph.interpreter import describe, interpret
from saturant.graph.ops import core, lists
from saturant.graph.plan import Kernel, KernelPlan
from saturant.graph.schedule import Schedule
from saturant.graph.sensitivity import with_sensitive_outputs
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, evaluate_shape
from saturant.graph.substitution import Substitution
from saturant.graph.tasks.control_flow import Body, ControlFlow, OnCpu, regions_of


class BodySource(NamedTuple):
    region: str
    body: Body
    model: Model
    options: Options


def with_bodies(plan: KernelPlan, options: Options) -> tuple[KernelPlan, list[BodySource]]:
    """The plan whose regions have taken in their constant operands, to fold and pack them once."""
    users: dict[int, list[tuple[int, ControlFlow]]] = defaultdict(list)
    for position, region in regions_of(plan.graph):
        users[plan.graph.nodes[position].inputs[0]].append((position, region))
    if not users:
        return plan, []
    intake = _Intake(plan, options)
    for pack, regions in users.items():
        intake.take_in(pack, regions)
    graph = replace(plan.graph, nodes=tuple(intake.nodes))
    used = {*graph.roots, *graph.count_nodes.values(), *(x for k in plan.kernels for x in k.reads)}
    used.update(x for node in graph.nodes if isinstance(node.op, lists.Pack) for x in node.inputs)
    kernels = tuple(k for k in plan.kernels if k.writes in used or k.writes not in intake.taken)
    return replace(plan, graph=graph, kernels=kernels), intake.sources


def with_native_regions(
    plan: KernelPlan, schedule: Schedule, bodies: Mapping[Body, Schedule]
) -> Schedule:
    """The schedule in which a CPU runs each region natively, unless a body needs Python.

    To debug memory, Python calls the bodies one by one, each in guarded memory of its own.
    """
    if plan.target.gpu or "memory" in schedule.policy.debug or not bodies:
        return schedule
    native = {
        host
        for host, region in regions_of(plan.graph)
        if all(x.host is None or x.is_native for y in region.bodies for x in bodies[y].launches)
    }
    launches = (replace(x, is_native=x.host in native) for x in schedule.launches)
    return replace(schedule, launches=tuple(launches))


class _Intake:
    def __init__(self, plan: KernelPlan, options: Options) -> None:
        self._whole, self._options, self._constant = plan, options, _constant_nodes(plan)
        self.nodes = list(plan.graph.nodes)
        self.sources: list[BodySource] = []
        self.taken: set[int] = set()

    def take_in(self, pack: int, regions: Sequence[tuple[int, ControlFlow]]) -> None:
        """Move the constants of this list of operands into the regions that have it."""
        graph, items = self._whole.graph, self.nodes[pack].inputs
        taken = self._movable(pack, [region for _, region in regions])
        values = dict(zip(taken, interpret(graph, [items[at] for at in taken]), strict=True))
        self.taken.update(items[at] for at in taken)
        staying = (at for at in range(len(items)) if at not in values)
        kept = {at: new for new, at in enumerate(staying)}
        shapes = [evaluate_shape(graph.nodes[x].type.shape, self._whole.sizes) for x in items]
        for position, region in regions:
            bodies = []
            for body in region.bodies:
                target = "cpu" if isinstance(region, OnCpu) else self._options.target
                inner = self._with_constants(body, values, target)
                if graph.nodes[position].is_sensitive:
                    inner = with_sensitive_outputs(inner)
                captures = tuple(kept[at] for at in body.captures if at in kept)
                bodies.append(Body(body.name, replace(inner, constants={}), captures))
                hints = self._hints(body, region.input_shapes(body, shapes))
                options = replace(self._options, target=target, shapes=hints, cache=False, force=())
                name = describe(graph, position).replace("Host", region.name, 1)
                self.sources.append(BodySource(name, bodies[-1], Model.of(inner), options))
            node = self.nodes[position]
            assert isinstance(node.op, lists.Host)
            task = replace(region, bodies=tuple(bodies))
            self.nodes[position] = replace(node, op=replace(node.op, task=task))
        inputs = tuple(items[at] for at in kept)
        type = lists.ListType.of([graph.nodes[x].type for x in inputs])
        self.nodes[pack] = Node(lists.Pack(len(inputs)), inputs, type)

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

    def _with_constants(self, body: Body, values: Mapping[int, Array], target: str) -> Graph:
        graph = body.graph
        compiled: Any = body.compiled
        if compiled is not None:  # `bind` starts from a compiled program.
            is_own = target == self._options.target
            packed_for = self._whole.target if is_own else resolve_target(target)
            graph = recover(graph, compiled.graph, compiled.packed_constants(), packed_for)
        constants = {port.name: values[at] for at, port in body.captured if at in values}
        return Substitution({}).graph(graph, constants) if constants else graph

    def _hints(self, body: Body, shapes: Sequence[Shape]) -> dict[str, Any]:
        """A size that starts at 0 or 1 and then varies is better left to be assumed."""
        sizes: dict[str, Any] = {x: shapes[at][axis] for x, (at, axis) in body.origins.items()}
        known = self._whole.sizes
        return {x: (max(n, 0),) * 3 for x, n in sizes.items() if n not in (0, 1) or x in known}


def _constant_nodes(plan: KernelPlan) -> set[int]:
    """The nodes that are evaluated at compile time, or that a kernel only rearranges from one."""
    found: set[int] = set()
    kernels = (kernel for kernel in plan.kernels if not _rearranges(plan, kernel))
    written = {tensor for kernel in kernels for tensor in kernel.written}
    for position, node in enumerate(plan.graph.nodes):
        varies = isinstance(node.op, core.Input | lists.Host) or node.op.symbols()
        if not varies and node.type.is_static and found.issuperset(node.inputs):
            found.add(position)
    return found - written


def _rearranges(plan: KernelPlan, kernel: Kernel) -> bool:
    """Whether it stores a splat, or copies with no broadcast, as for weights that are reshaped."""
    node, sources = plan.graph.nodes[kernel.writes], [plan.graph.nodes[x] for x in kernel.reads]
    is_copy = kernel.kind == "copy" and any(
        ar.at_most(node.type.elements, source.type.elements) for source in sources
    )
    return len(kernel.written) == 1 and (is_copy or isinstance(node.op, core.Splat))
