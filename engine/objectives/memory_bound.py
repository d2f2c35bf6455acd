"""A pool that no plan can go below, whichever program of the logical e-graph it computes.

A contraction's operands are in memory, and so is something that the kernel of each one reads. Each
quantity here is the least over a class's nodes, so it holds whatever is chosen.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping

from saturant.engine.costs.candidate import Operand
from saturant.engine.extraction.greedy import bottom_up
from saturant.engine.extraction.problem import Option, Problem
from saturant.engine.language.rulebook import KERNEL
from saturant.engine.logical.space import ENode
from saturant.engine.search import Saturated
from saturant.graph.ops import core
from saturant.graph.reachability import reachable
from saturant.graph.sizes.valuation import Valuation

#: What a kernel computes by loading or computing every operand.
_INLINED = (
    core.Elementwise,
    core.Cast,
    core.View,
    core.Reduce,
    core.Gather,
    core.Concat,
    core.SetEncoding,
    core.UnsetEncoding,
)
#: What a contraction may read through, with no memory of its own.
_ALIASES = (core.View, core.SetEncoding, core.UnsetEncoding)


def pool_floor(space: Saturated, logical: Problem, sizes: Mapping[str, int]) -> int:
    """The bound in bytes. It rests on the built-in kernel rules, and is 0 beside any others."""
    if any(not rule.builtin and KERNEL.holds(rule) for rule in space.book.rules):
        return 0
    floor = _Floor(space, logical, sizes)
    needs = [
        [Option(floor.need(c, node), o.children) for node, o in zip(nodes, options, strict=True)]
        for c, (nodes, options) in enumerate(zip(space.logical.nodes, logical.classes, strict=True))
    ]
    _, peaks = bottom_up(Problem(needs, logical.roots), lambda own, below: max([own, *below]))
    return int(
        max((peaks[space.run.snapshot.classes[p.node]] for p in space.graph.outputs), default=0)
    )


class _Floor:
    def __init__(self, space: Saturated, logical: Problem, sizes: Mapping[str, int]) -> None:
        self._nodes, self._problem, snapshot = space.logical.nodes, logical, space.run.snapshot
        self._constant = {row.args[0] for row in snapshot.rows("is-constant")}
        outside = self._constant | {snapshot.classes[port.node] for port in space.graph.outputs}
        self._bytes = [0] * len(self._nodes)
        """What each class takes of the pool if it is stored."""
        for (eclass,), type, _ in snapshot.rows("type"):
            is_computed = all(
                isinstance(n.op, (core.Contract, *_INLINED)) for n in self._nodes[eclass]
            )
            if eclass not in outside and is_computed and not type.is_list:
                self._bytes[eclass] = Operand.of(type, Valuation(sizes)).bytes
        self._weights = self._softmax_weights()
        self._held = self._least(self._holding)
        """The memory behind a contraction's operand."""
        self._read = self._least(self._reading)
        """The largest buffer that a kernel reads, if it needs the class."""
        self._pair = self._least(self._pairing)
        """The memory behind an operand, with what the kernel that writes it reads."""

    def need(self, eclass: int, node: ENode) -> float:
        """What is live at some time, if the program holds this node."""
        if not isinstance(node.op, core.Contract) or eclass in self._constant:
            return 0
        left, right = node.children
        return max(0 if left in self._weights else self._pair[left], self._pair[right])

    def _softmax_weights(self) -> set[int]:
        """What may be computed inside its contraction: whatever an exponential leads to."""
        nodes, parents = self._nodes, self._problem.parents

        def users(eclass: int) -> Iterator[int]:
            return (
                c for c, at in parents[eclass] if not isinstance(nodes[c][at].op, core.Contract)
            )

        exponentials = (c for c, own in enumerate(nodes) for n in own if n.op.name == "Exp")
        return set(reachable(exponentials, users))

    def _least(self, of: Callable[[int, ENode, list[float]], float]) -> list[float]:
        """For each class the least value of any of its nodes, given those of their operands."""
        values = [math.inf] * len(self._nodes)
        pending = set(range(len(values)))
        while pending:
            for eclass in sorted(pending, key=self._problem.component.__getitem__):
                pending.discard(eclass)
                value = min((of(eclass, n, values) for n in self._nodes[eclass]), default=math.inf)
                if value < values[eclass]:
                    values[eclass] = value
                    pending.update(user for user, _ in self._problem.parents[eclass])
        return values

    def _holding(self, eclass: int, node: ENode, held: list[float]) -> float:
        through = held[node.children[0]] if isinstance(node.op, _ALIASES) else math.inf
        return min(self._bytes[eclass], through)

    def _computing(self, eclass: int, node: ENode, read: list[float]) -> float:
        if isinstance(node.op, core.Contract):
            left, right = node.children
            return max(read[left] if left in self._weights else self._held[left], self._held[right])
        return max(read[x] for x in node.children) if isinstance(node.op, _INLINED) else 0

    def _reading(self, eclass: int, node: ENode, read: list[float]) -> float:
        return min(self._bytes[eclass], self._computing(eclass, node, read))

    def _pairing(self, eclass: int, node: ENode, pair: list[float]) -> float:
        through = pair[node.children[0]] if isinstance(node.op, _ALIASES) else math.inf
        own = self._bytes[eclass] and self._bytes[eclass] + self._computing(
            eclass, node, self._read
        )
        return min(own, through)
