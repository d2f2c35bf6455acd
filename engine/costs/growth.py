"""How fast a node's work grows with the sizes for which the user gave no hint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from saturant.engine.costs.candidate import Candidate, Operand
from saturant.graph.graph import Graph
from saturant.graph.sizes.valuation import Valuation


class Growth(NamedTuple):
    """A second set of sizes, at which each assumed one is twice as large."""

    sizes: Mapping[str, int]
    usual: float
    """The factor by which the fastest of the program's inputs and outputs grows."""

    @classmethod
    def of(cls, graph: Graph, sizes: Mapping[str, int], doubled: Mapping[str, int]) -> Growth:
        values = Valuation(sizes), Valuation(doubled)
        types = (graph.nodes[port.node].type for port in (*graph.inputs, *graph.outputs))
        pairs = ([Operand.of(type, value).elements for value in values] for type in types)
        return cls(doubled, max([1.0, *(after / before for before, after in pairs if before)]))

    def marked(self, node: Candidate, larger: Candidate) -> Candidate:
        """A node with its growth, given the same node at the second sizes."""
        before, after = (x.flops or x.bytes_read + x.bytes_written for x in (node, larger))
        return node.but(growth=after / before / self.usual) if before and after else node
