"""A graph of ATen operators that `torch.compile` captured, as a Graph and the views that end it.

PyTorch goes on to rely on the strides of each result and on what it shares memory with. So it
takes the last views itself, of tensors that lie in memory as they did in its trace.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from saturant.frontends.torch import dimensions, formulas
from saturant.frontends.torch.loader import finish, input_of
from saturant.frontends.torch.proofs.sizes import ranges
from saturant.frontends.torch.walk import Walk, live_nodes
from saturant.graph.builder import Builder
from saturant.graph.graph import Graph
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor

_CONVOLUTION = torch.ops.aten.convolution.default


class Translated(NamedTuple):
    """All that it takes to compile and call a captured graph. It is plain data."""

    graph: Graph
    examples: Mapping[str, tuple[int | str, ...]]
    """The shape of each input in the trace."""
    positions: tuple[int, ...]
    """For each of the graph's inputs, which of the captured graph's it is."""
    orders: Mapping[int, tuple[int, ...]]
    """For those of these that lie in memory in another order, the axes of the graph's input."""
    filters: frozenset[int]
    """Those that are the weights of a convolution."""
    outputs: tuple[tuple[Any, ...], ...]
    """The fields of a `ResultLeaf` for each tensor or number that is computed."""
    ending: str
    """The source of a method that takes the captured graph's inputs, and then those."""

    def views(self) -> Callable[..., Any]:
        """The ending as a function."""
        names: dict[str, Any] = {"torch": torch, "operator": operator}
        exec(self.ending, names)
        return partial(names["forward"], None)


def is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)


def memory_order(traced: Any) -> list[int]:
    """The axes of a tensor, from the outermost in memory."""
    strides = [n if isinstance(n, int) else n.node.hint for n in traced.stride()]
    axes = list(range(traced.ndim))
    return axes if None in strides else sorted(axes, key=lambda axis: -strides[axis])


def _turn(traced: Any) -> tuple[int, ...] | None:
    """The order in which an argument lies, if that is not the order of its axes."""
    if not isinstance(traced, torch.Tensor) or any(
        type(n) is int and not n for n in traced.stride()
    ):
        return None
    order = memory_order(traced)
    long = [axis for axis in order if not (type(n := traced.shape[axis]) is int and n == 1)]
    return None if long == sorted(long) else tuple(order)


def _inverse(order: Sequence[int]) -> list[int]:
    return [order.index(axis) for axis in range(len(order))]


def _ending(graph: Any) -> tuple[str, dict[Any, list[int]]]:
    """A `Translated`'s, and the nodes whose values it takes, each with its order in memory."""
    ending, bases = torch.fx.Graph(), dict[Any, list[int]]()
    copies = {node: ending.placeholder(node.name) for node in graph.find_nodes(op="placeholder")}
    wanted = set(graph.output_node().all_input_nodes)
    for node in reversed(graph.nodes):
        if node in wanted and is_view(node):
            wanted.update(node.all_input_nodes)
    computed = [node for node in graph.nodes if node in wanted and node not in copies]
    for node in (node for node in computed if not is_view(node)):
        traced = node.meta.get("val")
        bases[node] = memory_order(traced) if isinstance(traced, torch.Tensor) else []
        copies[node] = ending.placeholder(f"computed_{node.name}")
    for node, order in bases.items():
        if order != sorted(order):
            copies[node] = ending.call_function(torch.permute, (copies[node], _inverse(order)))
    for node in (*filter(is_view, computed), graph.output_node()):
        copies[node] = ending.node_copy(node, copies.__getitem__)
    return ending.python_code("self").src, bases


def translate(module: Any, ops: Mapping[str, Callable[..., Any]]) -> Translated:
    """PyTorch checks what it assumed of the arguments."""
    builder, inputs = Builder(), module.graph.find_nodes(op="placeholder")
    ending, bases = _ending(module.graph)
    live = live_nodes(module.graph, list(bases))
    traced = {at: x.meta["val"] for at, x in enumerate(inputs) if x in live}
    orders = {at: order for at, x in traced.items() if (order := _turn(x))}
    tensors = {
        inputs[at].name: SimpleNamespace(shape=[x.shape[i] for i in orders.get(at, range(x.ndim))])
        for at, x in traced.items()
        if isinstance(x, torch.Tensor)
    }
    sizes = dimensions.declare(builder, tensors, {}, {})
    walk = Walk(builder, sizes.symbols, {}, ranges(module), ops, (), [], is_guarded=True)
    operands: list[Any] = []
    for at, node in enumerate(inputs):
        builder.source, value = node.name, node.meta.get("val")
        size = formulas.known_size(value, sizes.symbols) if _is_size(value) else None
        if size is not None or node not in live:
            operands.append(size)
        else:
            given = input_of(walk, node, sizes.shapes.get(node.name))
            operands.append(_in_order(given, _inverse(orders[at])) if at in orders else given)
    results = map(_in_order, walk.run(module, operands, list(bases)), bases.values())
    graph, outputs = finish(walk, list(results))
    places = {node.name: at for at, node in enumerate(inputs)}
    positions = tuple(places[port.name] for port in graph.inputs)
    examples = {name: x.shape for name, x in dimensions.examples(graph, tensors).items()}
    convolutions = module.graph.find_nodes(op="call_function", target=_CONVOLUTION)
    weights = (node.args[1] for node in convolutions if node.args[1].op == "placeholder")
    filters = frozenset(places[node.name] for node in weights)
    return Translated(graph, examples, positions, orders, filters, tuple(outputs), ending)


def _is_size(value: Any) -> bool:
    return isinstance(value, torch.SymInt)


def _in_order(x: Any, order: Sequence[int]) -> Any:
    return layout.transpose(x, order) if isinstance(x, Tensor) else x
