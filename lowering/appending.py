"""Lets an output lie in the memory of the input that it appends to, as a key-value cache does.

Both are addressed as if their growing axis had some spare positions at its end. A session has such
memory, and skips the kernel that copies the input. A plain call has none to spare, and runs it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from saturant.graph.chains import members
from saturant.graph.in_place import appended, is_outermost
from saturant.graph.ops.lists import Pack
from saturant.graph.plan import Bisect, KernelPlan
from saturant.graph.schedule import Append
from saturant.graph.sizes.blocks import maximum
from saturant.graph.sizes.expr import symbol


def appends_of(plan: KernelPlan) -> tuple[Append, ...]:
    """One for each resident band, unless a task, a count or a search needs its tensor unbroken."""
    graph = plan.graph
    copies = {kernel.writes: at for at, kernel in enumerate(plan.kernels) if kernel.is_resident}
    if not copies:
        return ()
    steps = (step for kernel in plan.kernels for x in members(kernel) for step in x.steps)
    dense = {*graph.count_nodes.values(), *(x.tensor for x in steps if isinstance(x, Bisect))}
    operands = {x for node in graph.nodes if isinstance(node.op, Pack) for x in node.inputs}
    prefix, found = "#" * max(map(len, graph.symbols), default=1), []
    for position, (input, axis) in appended(graph).items():
        nodes = graph.inputs[input].node, graph.outputs[position].node
        suits_tasks = operands.isdisjoint(nodes) or is_outermost(graph.nodes[nodes[0]].type, axis)
        if nodes[1] in copies and dense.isdisjoint(nodes) and suits_tasks:
            found.append(Append(input, position, axis, f"{prefix}spare{input}", copies[nodes[1]]))
            dense.update(nodes)
    return tuple(found)


def with_room(plan: KernelPlan, appends: Sequence[Append]) -> KernelPlan:
    """The plan whose tensors have the shapes of their memory, from which addresses follow."""
    if not appends:
        return plan
    graph, nodes = plan.graph, list(plan.graph.nodes)
    for append in appends:
        past, present = graph.inputs[append.input].node, graph.outputs[append.output].node
        room = nodes[past].type.shape[append.axis] + symbol(append.spare)
        for at in (past, present):
            shape = list(nodes[at].type.shape)
            shape[append.axis] = room if at == past else maximum(shape[append.axis], room)
            nodes[at] = replace(nodes[at], type=replace(nodes[at].type, shape=tuple(shape)))
    return replace(plan, graph=replace(graph, nodes=tuple(nodes)))
