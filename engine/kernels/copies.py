"""Why an operand of a concatenation is copied into its band, and not computed there."""

from __future__ import annotations

from collections import defaultdict

from saturant.graph.graph import Graph
from saturant.graph.ops import core, lists

_ALIASES = (core.View, core.SetEncoding, core.UnsetEncoding, lists.Stored)


class Causes:
    """The causes in one graph. `written` are the tensors that kernels write."""

    def __init__(self, graph: Graph, written: set[int]) -> None:
        self._graph, self._written = graph, written
        self._outputs = {port.node for port in graph.outputs}
        self._users: dict[int, list[int]] = defaultdict(list)
        for position, node in enumerate(graph.nodes):
            for operand in node.inputs:
                self._users[operand].append(position)

    def _uses(self, tensor: int) -> list[int]:
        """A user for each use, seen through views."""
        found: list[int] = []
        stack = [tensor]
        while stack:
            for user in self._users[stack.pop()]:
                is_alias = isinstance(self._graph.nodes[user].op, _ALIASES)
                (stack if is_alias and user not in self._outputs else found).append(user)
        return found

    def _whole(self, concat: int) -> int:
        """The outermost concatenation that one is a part of."""
        while concat not in self._written and self._users[concat]:
            concat = self._users[concat][0]
        return concat

    def of(self, source: int) -> str:
        """The cause for the tensor in memory that a band is copied from."""
        nodes = self._graph.nodes
        if isinstance(nodes[source].op, core.Input):
            return "a graph input"
        if isinstance(nodes[source].op, lists.At):
            return "a task's result"
        if source not in self._written:
            return "a constant"
        if source in self._outputs:
            return "also an output"
        uses = self._uses(source)
        joins = {self._whole(user) for user in uses if isinstance(nodes[user].op, core.Concat)}
        if len(joins) > 1:
            return "in another concatenation"
        return "used twice" if len(uses) > 1 else "stored by a kernel of its own"
