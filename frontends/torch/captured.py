"""A graph of ATen operators that `torch.compile` captured, as a Graph and the views that end it.

PyTorch goes on to rely on the strides of each result and on what it shares memory with. So it
takes the last views itself, of tensors that lie in memory as they did in its trace.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from saturant.frontends.numpy.spec import Spec
from saturant.frontends.torch import dimensions, formulas
from saturant.frontends.torch.call import constant
from saturant.frontends.torch.convention import ResultLeaf
from saturant.frontends.torch.loader import finish, input_of
from saturant.frontends.torch.partition.proofs import ranges
from saturant.frontends.torch.walk import Walk, live_nodes
from saturant.graph.builder import Builder
from saturant.graph.graph import Graph
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor


@dataclass(frozen=True)
class Translated:
    graph: Graph
    examples: Mapping[str, Spec]
    positions: tuple[int, ...]
    """For each of the graph's inputs, which of the captured graph's it is."""
    outputs: tuple[ResultLeaf, ...]


def is_view(node: Any) -> bool:
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)


def memory_order(traced: Any) -> list[int]:
    """The axes of a tensor, from the outermost in memory."""
    strides = [n if isinstance(n, int) else n.node.hint for n in traced.stride()]
    axes = list(range(traced.ndim))
    return axes if None in strides else sorted(axes, key=lambda axis: -strides[axis])


class Captured:
    """`views` takes the captured graph's inputs and then the outputs of what is translated."""

    def __init__(self, module: Any) -> None:
        graph, ending = module.graph, torch.fx.Graph()
        self._module, self._inputs = module, graph.find_nodes(op="placeholder")
        convolutions = graph.find_nodes(
            op="call_function", target=torch.ops.aten.convolution.default
        )
        weights = {node.args[1] for node in convolutions}
        self.filters = frozenset(at for at, node in enumerate(self._inputs) if node in weights)
        """The positions of the inputs that are the weights of a convolution."""
        self._bases: dict[Any, list[int]] = {}
        copies = {node: ending.placeholder(node.name) for node in self._inputs}
        wanted = set(graph.output_node().all_input_nodes)
        for node in reversed(graph.nodes):
            if node in wanted and is_view(node):
                wanted.update(node.all_input_nodes)
        computed = [node for node in graph.nodes if node in wanted and node not in copies]
        for node in (node for node in computed if not is_view(node)):
            traced = node.meta.get("val")
            self._bases[node] = memory_order(traced) if isinstance(traced, torch.Tensor) else []
            copies[node] = ending.placeholder(f"computed_{node.name}")
        for node, order in self._bases.items():
            if order != sorted(order):
                inverse = [order.index(axis) for axis in range(len(order))]
                copies[node] = ending.call_function(torch.permute, (copies[node], inverse))
        for node in (*filter(is_view, computed), graph.output_node()):
            copies[node] = ending.node_copy(node, copies.__getitem__)
        self.views: Callable[..., Any] = torch.fx.GraphModule(torch.nn.Module(), ending).forward

    def translate(
        self, frozen: Mapping[int, Any], ops: Mapping[str, Callable[..., Any]]
    ) -> Translated:
        """With constants for the `frozen` inputs. PyTorch checks what it assumed of the others."""
        builder, roots = Builder(), list(self._bases)
        live = live_nodes(self._module.graph, roots)
        given = {at: x for at, x in enumerate(self._inputs) if x in live and at not in frozen}
        traced = {x.name: x.meta["val"] for x in given.values()}
        tensors = {name: x for name, x in traced.items() if isinstance(x, torch.Tensor)}
        sizes = dimensions.declare(builder, tensors, {}, {})
        walk = Walk(builder, sizes.symbols, {}, ranges(self._module), ops, (), [], is_guarded=True)
        operands: list[Any] = []
        for at, node in enumerate(self._inputs):
            builder.source, value = node.name, node.meta.get("val")
            size = formulas.known_size(value, sizes.symbols) if _is_size(value) else None
            if size is not None or node not in live:
                operands.append(size)
            elif at in frozen:  # To lend NumPy the parameter itself would count as a write.
                operands.append(constant(builder, frozen[at].detach().clone()))
            else:
                operands.append(input_of(walk, node, sizes.shapes.get(node.name)))
        results = map(_as_stored, walk.run(self._module, operands, roots), self._bases.values())
        graph, outputs = finish(walk, list(results))
        places = {node.name: at for at, node in given.items()}
        positions = tuple(places[port.name] for port in graph.inputs)
        return Translated(graph, dimensions.examples(graph, tensors), positions, tuple(outputs))


def _is_size(value: Any) -> bool:
    return isinstance(value, torch.SymInt)


def _as_stored(x: Any, order: Sequence[int]) -> Any:
    return layout.transpose(x, order) if isinstance(x, Tensor) else x
