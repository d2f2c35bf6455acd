"""The part of the logical e-graph that lies around one value, small enough to draw."""

from __future__ import annotations

from collections import defaultdict

from saturant.engine.explain.derivations import Narrator, title
from saturant.engine.logical.space import ENode, tensor_nodes
from saturant.engine.search import Saturated
from saturant.engine.solution import Solution
from saturant.graph.ops import core
from saturant.graph.records import dataclass

_MAX_CLASSES, _MAX_MEMBERS, _MAX_OPERANDS = 14, 5, 4


@dataclass(frozen=True)
class DrawnNode:
    op: str
    operands: tuple[int, ...]
    """Positions among the drawn e-classes, or -1 for one that is left out."""
    is_source: bool
    is_chosen: bool
    rule: str
    """The rule that first built it, if the source does not have it."""


@dataclass(frozen=True)
class DrawnClass:
    name: str
    type: str
    nodes: tuple[DrawnNode, ...]
    """Empty if it is another value."""
    hidden: int
    """How many more members it has."""


class Surroundings:
    def __init__(self, space: Saturated, solution: Solution, narrator: Narrator) -> None:
        self._space, self._narrator = space, narrator
        self._members: dict[int, list[ENode]] = defaultdict(list)
        for eclass, node in tensor_nodes(space.run.snapshot):
            self._members[eclass].append(node)
        ledger = space.history.ledger
        self._given = set(ledger.given)
        self._chosen = set(space.history.nodes(solution.fusions.program))
        self._held = set(solution.fusions.program.classes)

    def around(self, value: int) -> list[DrawnClass]:
        """A value's e-class first, then those beneath it: the chosen program's before the rest."""
        shown: dict[int, list[tuple[int, ENode]]] = {}
        waiting = {value: 0}
        while waiting and len(shown) < _MAX_CLASSES:
            rank = waiting.pop(eclass := min(waiting, key=waiting.__getitem__))
            is_other = self._narrator.plain(eclass) != value and self._narrator.name(eclass)
            shown[eclass] = [] if is_other else self._ranked(eclass)[:_MAX_MEMBERS]
            for own, node in shown[eclass]:
                for child in node.children[:_MAX_OPERANDS]:
                    if child not in shown:
                        waiting[child] = min(max(rank, own), waiting.get(child, 2))
        places = {eclass: at for at, eclass in enumerate(shown)}
        return [self._drawn(c, [node for _, node in own], places) for c, own in shown.items()]

    def _ranked(self, eclass: int) -> list[tuple[int, ENode]]:
        """The chosen member has the rank 0, the source's 1, and any other 2."""

        def rank(node: ENode) -> int:
            fact = self._space.history.ledger.fact(eclass, *node[:2])
            is_chosen = fact in self._chosen or (
                isinstance(node.op, core.UnsetEncoding) and node.children[0] in self._held
            )
            return 0 if is_chosen else 1 if fact in self._given else 2

        ranked = [(rank(node), node) for node in self._members[eclass]]
        return sorted(ranked, key=lambda pair: (pair[0], pair[1].op.name))

    def _drawn(self, eclass: int, nodes: list[ENode], places: dict[int, int]) -> DrawnClass:
        history, type = self._space.history, self._space.logical.type_of(eclass)
        drawn = []
        for node in nodes:
            fact = history.ledger.fact(eclass, *node[:2])
            operands = tuple(places.get(x, -1) for x in node.children[:_MAX_OPERANDS])
            rule = next((x.name for x in history.builders([fact])), "")
            marks = fact in self._given, fact in self._chosen
            drawn.append(DrawnNode(title(node.op, type), operands, *marks, rule))
        hidden = len(self._members[eclass]) - len(nodes) if nodes else 0
        return DrawnClass(self._narrator.name(eclass) or "", str(type), tuple(drawn), hidden)
