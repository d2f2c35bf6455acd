"""Weights that are stored small stay so in a written model, with their decoding as operators."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from saturant.graph.dtypes import ANY_FLOATS
from saturant.graph.graph import Graph
from saturant.graph.ops import core
from saturant.graph.reachability import reachable
from saturant.graph.sizes.expr import evaluate

#: Less than so many bytes are not worth the operators.
_LEAST_BYTES = 4096


def decoding_steps(graph: Graph, folded: Collection[int]) -> set[int]:
    """The folded nodes that lead from narrow constants to the larger floats that a model reads."""
    nodes = graph.nodes

    def size(some: Iterable[int]) -> int:
        return sum(evaluate(nodes[x].type.elements, {}) * nodes[x].type.dtype.bytes for x in some)

    stored: dict[int, set[int]] = {}  # For each constant, the initialisers that it is made from.
    for at, node in enumerate(nodes):
        if isinstance(node.op, core.Input) or not all(x in stored for x in node.inputs):
            continue
        stored[at] = {x for operand in node.inputs for x in stored[operand]}
        is_compact = at in folded and size([at]) <= size(stored[at])
        if isinstance(node.op, core.Constant) or is_compact:
            stored[at] = {at}

    def operands(at: int) -> tuple[int, ...]:
        return () if at in stored.get(at, ()) else nodes[at].inputs

    def is_weights(at: int) -> bool:
        dtype = nodes[at].type.dtype
        is_narrow = any(nodes[x].type.dtype.bytes < dtype.bytes for x in stored[at])
        return is_narrow and dtype in ANY_FLOATS and size([at]) >= _LEAST_BYTES

    growing = {at for at in folded if stored[at] - {at}}
    needed = reachable((port.node for port in graph.outputs), operands)
    weights = [at for at in growing.intersection(needed) if is_weights(at)]
    return growing.intersection(reachable(weights, operands))
