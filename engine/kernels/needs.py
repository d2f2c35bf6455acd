"""What a way in the kernel e-graph needs in memory, besides the elements that it reads."""

from __future__ import annotations

from saturant.engine import segments
from saturant.graph.graph import Graph
from saturant.graph.ops import core, jagged, lines, lists
from saturant.graph.sizes.expr import Size, symbols_of
from saturant.graph.sizes.maps import IndexMap

_SWEEPS = (jagged.Take, jagged.Fit, *segments.SWEEPS)
_LOOPS = (core.Gather, core.Reduce, core.Contract, jagged.Offsets)


def stored_for_the_host(graph: Graph) -> list[int]:
    """The tensors that a call needs in memory, whatever its kernels are."""
    packs = (graph.nodes[n.inputs[0]] for n in graph.nodes if isinstance(n.op, lists.Host))
    return list(dict.fromkeys([*graph.roots, *(item for pack in packs for item in pack.inputs)]))


class Needs:
    """The offsets that turn places into addresses, and the nodes behind the counts in sizes."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.columns = segments.Columns(graph)

    def _counts(self, *sizes: Size) -> list[int]:
        return self._graph.behind(symbols_of(*sizes)) if self._graph.counts else []

    def launch(self, origin: IndexMap, offsets: int | None) -> list[int]:
        """For a kernel's own loops."""
        if offsets is None:
            return self._counts(*origin.domain)
        return [offsets, *self._counts(*origin.domain)]

    def load(self, at: IndexMap) -> list[int]:
        """For an address."""
        return [
            *(place.rows for place in segments.flat_places(*at.index)),
            *self._counts(*at.index),
        ]

    def compute(self, tensor: int, at: IndexMap) -> list[int]:
        """For an operation's own work."""
        nodes = self._graph.nodes
        op, inputs = nodes[tensor].op, nodes[tensor].inputs
        if isinstance(op, core.Index):
            return self.load(at) + self._counts(*op.map.index)
        if isinstance(op, jagged.Search):
            return [inputs[0]]
        if isinstance(op, lines.OnLines):
            return self._counts(*nodes[inputs[-1]].type.shape)
        if isinstance(op, _SWEEPS):
            longest, checked = self.columns.longest(tensor)
            return [checked, *self._counts(longest)]
        if isinstance(op, (*_LOOPS, jagged.Pick)):
            own = [op.total] if isinstance(op, jagged.Offsets) else []
            return self._counts(*nodes[inputs[0]].type.shape, *own)
        return []
