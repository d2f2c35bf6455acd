"""Cuts a graph at the nodes that no program can hold, not even as tasks.

PyTorch runs those, and each stretch of nodes between them becomes a graph of its own. A compiled
graph gives its results the strides of the trace, so the nodes after it cannot tell the difference.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Sequence
from itertools import groupby
from typing import Any, TypeAlias

import torch
from torch.utils import _pytree as pytree

from saturant.frontends.torch.call import dtype_of
from saturant.frontends.torch.walk import is_known_function, operator_name
from saturant.graph.errors import ModelError

Run: TypeAlias = Callable[[list[Any]], Any]
"""A graph as AOTAutograd calls it, with its arguments in a list."""


def _values(node: Any) -> list[Any]:
    return list(pytree.tree_leaves(node.meta.get("val")))


def _fault_of(x: Any) -> str | None:
    if not isinstance(x, torch.Tensor):
        return None
    if x.device.type != "cpu":
        return f"a tensor is on the device {x.device}"
    if x.layout is not torch.strided or x.is_nested:
        return "a tensor is sparse or nested"
    try:
        dtype_of(x.dtype)
    except ModelError as error:
        return str(error)
    return None


def _obstacle(node: Any) -> str | None:
    if not isinstance(node.target, torch._ops.OpOverload) and not is_known_function(node):
        return "it is not supported"
    values = (x for part in (node, *node.all_input_nodes) for x in _values(part))
    return next(filter(None, map(_fault_of, values)), None)


def obstacles(graph: Any) -> dict[str, str]:
    """By name, the nodes that are seen to need a cut without translating them, and why."""
    calls = (x for x in graph.nodes if x.op == "call_function" and x.target is not operator.getitem)
    return {
        node.name: f"node {node.name!r} ({operator_name(node)}): {why}"
        for node in calls
        if (why := _obstacle(node))
    }


def is_work(node: Any) -> bool:
    """Whether a node computes elements, as one that takes a view or works out a size does not."""
    if node.op != "call_function" or node.target is operator.getitem:
        return False
    is_view = isinstance(node.target, torch._ops.OpOverload) and node.target.is_view
    return not is_view and any(isinstance(x, torch.Tensor) for x in _values(node))


def _piece(module: Any, nodes: Sequence[Any]) -> tuple[Any, list[Any], list[Any]]:
    """A module of some nodes, with the nodes that it takes and those that it gives."""
    graph, inside = torch.fx.Graph(), set(nodes)
    outside = dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside)
    taken = [x for x in outside if x.op != "get_attr"]
    copies = {x: graph.placeholder(x.name) for x in taken}
    for original, copy in copies.items():
        copy.meta = original.meta
    for node in (*(x for x in outside if x.op == "get_attr"), *nodes):
        copies[node] = graph.node_copy(node, copies.__getitem__)
    given = [node for node in nodes if not inside.issuperset(node.users)]
    graph.output(tuple(copies[node] for node in given))
    return torch.fx.GraphModule(module, graph), taken, given


def producer(node: Any) -> Any:
    """The node itself, or the one of whose results it is an item."""
    return producer(node.args[0]) if node.target is operator.getitem else node


def _in_order(graph: Any) -> list[Any]:
    """The calls, where the items of a result come straight after it, so that no list is cut."""
    found = []

    def add(node: Any) -> None:
        found.append(node)
        for user in node.users:
            if user.target is operator.getitem and user.args[0] is node:
                add(user)

    for node in graph.nodes:
        if node.op == "call_function" and node.target is not operator.getitem:
            add(node)
    return found


def cut(module: Any, left: Container[Any], compiler: Callable[[Any], Run]) -> Run:
    """Run the `left` nodes in PyTorch, and the rest as `compiler` makes it."""

    graph, copies = torch.fx.Graph(), dict[Any, Any]()

    def copy(*nodes: Any) -> None:
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)

    def call(piece: Any, taken: Sequence[Any], given: Sequence[Any]) -> None:
        run = compiler(piece)
        results = graph.call_function(lambda args: run(args), ([copies[x] for x in taken],))
        for at, node in enumerate(given):
            copies[node] = graph.call_function(operator.getitem, (results, at))

    copy(*(node for node in module.graph.nodes if node.op in ("placeholder", "get_attr")))
    for stays, stretch in groupby(_in_order(module.graph), lambda x: producer(x) in left):
        nodes = list(stretch)
        if stays or not any(map(is_work, nodes)):
            copy(*nodes)
        else:
            call(*_piece(module, nodes))
    copy(module.graph.output_node())
    forward = torch.fx.GraphModule(module, graph).forward
    return lambda args: forward(*args)
