"""The folded constants whose formulas the kernel e-graph is shown, so that it can compute them.

A constant that is no larger than what it was made from is better loaded under any cost. Its
formula is left out, which keeps a model's scaled and packed weights one node each.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from saturant.engine.logical.space import Optimised
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core
from saturant.graph.reachability import reachable
from saturant.graph.sizes.expr import evaluate

#: The least that folding has to multiply the bytes by, and the fewest bytes that matter.
_GROWTH, _LEAST_BYTES = 2, 1024
#: The most operations in a formula, counted as a tree.
_MOST_STEPS = 64


class _Formula(NamedTuple):
    sources: frozenset[int]
    """The constants that it reads."""
    steps: int


def unfoldable(program: Optimised, read: Iterable[int]) -> set[int]:
    """The folded nodes that may be worth computing, where kernels need those in `read`."""
    graph, formulas = program.graph, _formulas(program)
    stack = [
        at
        for at in read
        if at in formulas and (own := _bytes(graph, [at])) >= _LEAST_BYTES
        if own >= _GROWTH * _bytes(graph, formulas[at].sources)
    ]
    seen: set[int] = set()
    while stack:
        if (at := stack.pop()) not in seen and formulas[at].steps:
            seen.add(at)
            stack += graph.nodes[at].inputs
    return seen & program.folded


def at_stake(graph: Graph, shown: Collection[int]) -> set[int]:
    """The constants that a program holds or not, as it folds some formulas or computes them."""

    def operands(at: int) -> tuple[int, ...]:
        node = graph.nodes[at]
        return node.inputs if at in shown or isinstance(node.op, core.View) else ()

    return {x for x in reachable(shown, operands) if not isinstance(graph.nodes[x].op, core.View)}


def weight_bytes(graph: Graph) -> int:
    """The size of a program's weights, before any is folded or packed."""
    constants = (at for at, node in enumerate(graph.nodes) if isinstance(node.op, core.Constant))
    return _bytes(graph, (*constants, *passed_weights(graph)))


def passed_weights(graph: Graph) -> set[int]:
    """The inputs that serve as weights: matrices of one size that are a product's right operand."""
    nodes, inputs = graph.nodes, {port.node for port in graph.inputs}

    def sources(at: int) -> tuple[int, ...]:
        is_copy = isinstance(nodes[at].op, core.View | core.Cast | core.SetEncoding)
        return nodes[at].inputs if is_copy else ()

    rights = [node.inputs[1] for node in nodes if isinstance(node.op, core.Contract)]
    found = inputs.intersection(reachable(rights, sources))
    return {at for at in found if nodes[at].type.rank == 2 and nodes[at].type.is_static}


def _formulas(program: Optimised) -> dict[int, _Formula]:
    """For each constant. One that is smaller than its sources is a source itself."""
    graph, found = program.graph, dict[int, _Formula]()
    for at, node in enumerate(graph.nodes):
        if node.type.is_list or not node.type.is_static:
            continue
        if _is_light(graph, node) and all(x in found for x in node.inputs):
            sources = frozenset[int]().union(*(found[x].sources for x in node.inputs))
            found[at] = _Formula(sources, 1 + sum(found[x].steps for x in node.inputs))
            is_short = found[at].steps <= _MOST_STEPS
            if is_short and _bytes(graph, [at]) >= _bytes(graph, sources):
                continue
        if at in program.folded or isinstance(node.op, core.Constant):
            found[at] = _Formula(frozenset([at]), 0)
    return found


def _is_light(graph: Graph, node: Node) -> bool:
    """Whether any kernel can compute an element. Narrow products need their weights packed."""
    match node.op:
        case core.SetEncoding(encoding):
            return encoding.group == 1 and not encoding.bits
        case core.Concat():
            first, second = (graph.nodes[x].type for x in node.inputs)
            return first.shape == second.shape
        case core.Elementwise() | core.Cast() | core.View() | core.Gather():
            return True
    return isinstance(node.op, core.Splat | core.Index)


def _bytes(graph: Graph, tensors: Iterable[int]) -> int:
    types = (graph.nodes[at].type for at in tensors)
    return sum(evaluate(type.elements, {}) * type.dtype.bytes for type in types)
