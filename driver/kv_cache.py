"""A program whose outputs append to its inputs, as a session calls it.

With the growing axis first, an input is a prefix of the output that appends to it. The two can then
share their memory, which the graph declares in its `aliases`. The rules do the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from saturant.backends.binding import ArraySpec
from saturant.driver.recompile import recompile, whole_graph
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core, named
from saturant.graph.sizes.expr import Symbol, as_atom
from saturant.graph.substitution import Substitution
from saturant.runtime.calling import ByName
from saturant.runtime.program import CompiledProgram

Pairs: TypeAlias = tuple[tuple[str, str], ...]
"""Outputs, each with the input that it feeds."""


class Appending:
    """What all the sessions of one program with the same state share."""

    def __init__(self, program: CompiledProgram, pairs: Pairs) -> None:
        self.pairs, self.program = pairs, program
        self.axes: dict[str, int] = {}
        """The growing axis of each input that is appended to in place."""
        if hasattr(program.executable, "run_into") and _appends(program.origin.graph, pairs):
            graph = whole_graph(program)
            joins = _appends(graph, pairs)
            self.axes = {name: _axis(graph.nodes[at]) for name, at in joins.items()}
            turned = _Turning(graph, self.axes, joins).turned(dict(pairs))
            aliases = tuple((output, name) for output, name in pairs if name in joins)
            convention = ByName(port.name for port in graph.inputs)
            self.program = recompile(program, replace(turned, aliases=aliases), convention)

    def run(
        self, arrays: Sequence[Any], place: Callable[[int, ArraySpec], Array | None]
    ) -> list[Array]:
        """`place` gives an appending output its memory, which must start with its input."""
        built: Any = self.program.executable
        outputs: list[Array] = built.run_into(arrays, place) if self.axes else built.run(arrays)
        return outputs


def _axis(node: Node) -> int:
    assert isinstance(node.op, core.Concat)
    return node.op.axis


def _appends(graph: Graph, pairs: Pairs) -> dict[str, int]:
    """By input, the concatenation that puts something after it, and is the output that feeds it."""
    inputs, outputs = ({p.name: p.node for p in side} for side in (graph.inputs, graph.outputs))
    found = {}
    for output, name in pairs:
        node = graph.nodes[outputs[output]]
        if isinstance(node.op, core.Concat) and _unrenamed(graph, node.inputs[0]) == inputs[name]:
            size = graph.nodes[inputs[name]].type.shape[node.op.axis]
            if isinstance(as_atom(size), Symbol):
                found[name] = outputs[output]
    return found


def _unrenamed(graph: Graph, at: int) -> int:
    """A tensor before the slices that only give its sizes other forms, checked to be equal."""
    equal = {frozenset((check.left, check.right)) for check in graph.checks if check.equal}
    while isinstance(op := graph.nodes[at].op, named.Slice) and (op.start, op.step) == (0, 1):
        (source,) = graph.nodes[at].inputs
        if frozenset((op.extent, graph.nodes[source].type.shape[op.axis])) not in equal:
            break
        at = source
    return at


class _Turning(Substitution):
    """Copies a graph, with the growing axis of some inputs and of their outputs moved first."""

    def __init__(self, graph: Graph, axes: Mapping[str, int], joins: Mapping[str, int]) -> None:
        super().__init__({})
        self._graph, self._axes = graph, axes
        self._joins = {graph.nodes[at] for at in joins.values()}
        self._turned: dict[int, int] = {}
        """For a tensor of the new graph, the same with its growing axis first."""

    def turned(self, feeds: Mapping[str, str]) -> Graph:
        def result(name: str, node: int) -> int:
            return self._turned[node] if feeds.get(name) in self._axes else node

        return self.graph(self._graph, result=result)

    def _back(self, turned: int, axis: int) -> int:
        order = list(range(1, self.builder.type(turned).rank))
        order.insert(axis, 0)
        node = self.builder.add(named.Transpose(tuple(order)), turned)
        self._turned[node] = turned
        return node

    def _first(self, node: int, axis: int) -> int:
        if node in self._turned:
            return self._turned[node]
        others = (at for at in range(self.builder.type(node).rank) if at != axis)
        return self.builder.add(named.Transpose((axis, *others)), node)

    def _inputs(self, graph: Graph, constants: Mapping[str, Array]) -> dict[int, int]:
        new = {}
        for port in graph.inputs:
            type, axis = graph.nodes[port.node].type, self._axes.get(port.name)
            if axis is None:
                new[port.node] = self.builder.input(port.name, type)
                continue
            shape = (type.shape[axis], *type.shape[:axis], *type.shape[axis + 1 :])
            node = self.builder.input(port.name, replace(type, shape=shape))
            new[port.node] = self._back(node, axis)
        return new

    def _node(self, node: Node, inputs: list[int]) -> int:
        if node not in self._joins:
            return super()._node(node, inputs)
        axis = _axis(node)
        joined = self.builder.add(core.Concat(0), *(self._first(x, axis) for x in inputs))
        return self._back(joined, axis)
