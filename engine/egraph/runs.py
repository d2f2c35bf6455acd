"""Where long runs of light operations are cut."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from saturant.graph import ops
from saturant.graph.graph import Node

LONG_RUN = 128

_LIGHT = (ops.Elementwise, ops.Cast, ops.View, ops.Gather)


def run_ends(nodes: Sequence[Node]) -> Iterator[int]:
    """The nodes that end a chain of `LONG_RUN` light operations, each chain after the last end."""
    lengths: list[int] = []
    for position, node in enumerate(nodes):
        length = 1 + max(lengths[x] for x in node.inputs) if isinstance(node.op, _LIGHT) else 0
        if length >= LONG_RUN:
            yield position
        lengths.append(length % LONG_RUN)
