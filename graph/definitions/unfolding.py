"""A program with each defined operation written out."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from saturant.graph.definitions.base import Defined, definition
from saturant.graph.graph import Graph, Node, Port
from saturant.graph.ops.core import Splat


class Unfolded(NamedTuple):
    graph: Graph
    places: list[int]
    """Where each node of the program went. For a defined one, that is where its definition ends."""


def unfolded(graph: Graph) -> Unfolded:
    """A definition takes the place of its operation, and has its sources."""
    if not any(isinstance(node.op, Defined) for node in graph.nodes):
        return Unfolded(graph, list(range(len(graph.nodes))))
    nodes, sources, places = list[Node](), list[tuple[str, ...]](), list[int]()
    for node, source in zip(graph.nodes, graph.sources, strict=True):
        steps, inner = (node,), places
        if isinstance(node.op, Defined):
            given = (graph.nodes[x] for x in node.inputs)
            leaves = (x.op if isinstance(x.op, Splat) else x.type for x in given)
            steps = definition(node.op, *leaves).nodes[len(node.inputs) :]  # type: ignore[assignment]
            inner = [*(places[x] for x in node.inputs), *range(len(nodes), len(nodes) + len(steps))]
        for step in steps:
            is_marked = node.is_sensitive and step is steps[-1]
            nodes.append(Node(step.op, tuple(inner[x] for x in step.inputs), step.type, is_marked))
            sources.append(source)
        places.append(len(nodes) - 1)
    whole = replace(
        graph,
        nodes=tuple(nodes),
        sources=tuple(sources),
        inputs=tuple(Port(port.name, places[port.node]) for port in graph.inputs),
        outputs=tuple(Port(port.name, places[port.node]) for port in graph.outputs),
        counts=tuple(replace(count, node=places[count.node]) for count in graph.counts),
        asserts=tuple(places[at] for at in graph.asserts),
    )
    return Unfolded(whole, places)
