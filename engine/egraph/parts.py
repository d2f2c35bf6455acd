"""The concatenations of a program, as the lists that its author joined."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.graph.sizes.expr import Shape


def concatenations(
    nodes: Sequence[Node], outputs: Iterable[int]
) -> Iterator[tuple[int, int, Shape, list[int]]]:
    """Each one's position and axis, the extents of its parts along that, and the parts.

    A `Concat` has two operands. One that is a `Concat` along the same axis, and has no other use,
    gives its own parts.
    """
    uses = Counter([*outputs, *(x for node in nodes for x in node.inputs)])
    inner: set[int] = set()
    for at, node in reversed(list(enumerate(nodes))):
        if isinstance(node.op, core.Concat) and at not in inner:
            parts, waiting = [], list(reversed(node.inputs))
            while waiting:
                x = waiting.pop()
                if nodes[x].op == node.op and uses[x] == 1:
                    inner.add(x)
                    waiting += reversed(nodes[x].inputs)
                else:
                    parts.append(x)
            axis = node.op.axis
            yield at, axis, tuple(nodes[x].type.shape[axis] for x in parts), parts
