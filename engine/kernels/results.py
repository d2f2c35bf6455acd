"""What a kernel with several results may read and store, so that kernels have an order.

It runs at the place of the first tensor that it may store, and so has each result in memory no
later than a kernel of the result's own would. It needs nothing that is written from there on.
"""

from __future__ import annotations

import bisect

from saturant.graph.graph import Graph


class Precedence:
    """The order in one graph. `given` are the tensors that are in memory from the start."""

    def __init__(self, graph: Graph, given: set[int]) -> None:
        self._given = given
        self._checked = graph.checked

    def may_read(self, first: int, tensor: int) -> bool:
        return tensor < first or tensor in self._given

    def may_store(self, first: int, tensor: int) -> bool:
        """A tensor may rely on the check of a count, and so is never computed ahead of one."""
        before = (bisect.bisect_left(self._checked, x) for x in (first, tensor))
        return first <= tensor and len(set(before)) == 1
