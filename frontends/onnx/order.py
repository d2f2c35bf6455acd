"""What the nodes of an ONNX graph read, and so the order in which they can be translated."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Sequence

import onnx

from saturant.frontends.onnx.files import initialisers_of, subgraphs
from saturant.graph.ops.base import require


def node_name(node: onnx.NodeProto) -> str:
    """A node's name, or else that of its first output."""
    return str(node.name or next(filter(None, node.output), node.op_type))


def _reads(node: onnx.NodeProto) -> list[str]:
    """A node's inputs, and the names that its subgraphs use but do not define."""
    names = list(node.input)
    for graph in subgraphs(node):
        defined = {*(x.name for x in graph.input), *initialisers_of(graph)}
        defined.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in _reads(inner)]
        names += [name for name in (*used, *(x.name for x in graph.output)) if name not in defined]
    return list(dict.fromkeys(filter(None, names)))


def in_order(
    nodes: Sequence[onnx.NodeProto], given: set[str], outside: Callable[[str], bool]
) -> list[onnx.NodeProto]:
    """The nodes, each after those that it reads and otherwise in the file's order.

    `outside` says whether a graph around this one defines a name.
    """
    makers: dict[str, int] = {}
    for at, node in enumerate(nodes):
        for name in filter(None, node.output):
            twice = name in given or name in makers
            require(not twice, f"node {node_name(node)!r} defines the value {name!r} a second time")
            makers[name] = at
    readers: list[list[int]] = [[] for _ in nodes]
    waiting = [0] * len(nodes)
    for at, node in enumerate(nodes):
        for name in _reads(node):
            if name not in given and (name in makers or not outside(name)):
                require(
                    name in makers, f"node {node_name(node)!r} reads the undefined value {name!r}"
                )
                readers[makers[name]].append(at)
                waiting[at] += 1
    ready, order = [at for at, count in enumerate(waiting) if count == 0], []
    while ready:
        order.append(heapq.heappop(ready))
        for reader in readers[order[-1]]:
            waiting[reader] -= 1
            if waiting[reader] == 0:
                heapq.heappush(ready, reader)
    for node, count in zip(nodes, waiting, strict=True):
        require(count == 0, f"node {node_name(node)!r} depends on a cycle")
    return [nodes[at] for at in order]
