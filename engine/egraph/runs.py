"""Where long runs of light operations are cut."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from saturant.graph.graph import Node
from saturant.graph.ops import core

LONG_RUN = 128

_LIGHT = (core.Elementwise, core.Cast, core.View, core.Gather)


def run_ends(nodes: Sequence[Node]) -> Iterator[int]:
    """The nodes that end a chain of `LONG_RUN` light operations, each chain after the last end."""
    lengths: list[int] = []
    for position, node in enumerate(nodes):
        length = 1 + max(lengths[x] for x in node.inputs) if isinstance(node.op, _LIGHT) else 0
        if length >= LONG_RUN:
            yield position
        lengths.append(length % LONG_RUN)
