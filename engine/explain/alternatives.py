"""What else could have computed a value. Each way is forced in turn, and the rest chosen anew."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from saturant.engine.correction.loop import THOROUGH
from saturant.engine.costs.models import with_tie_break
from saturant.engine.explain.derivations import FusionStep, Narrator
from saturant.engine.extraction.extractors import extract
from saturant.engine.extraction.problem import Answer, Choice, Problem
from saturant.engine.logical.space import ENode
from saturant.engine.provenance import roles
from saturant.engine.provenance.derivations import CONVERSIONS
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution
from saturant.graph.errors import RuleError
from saturant.graph.ops import core

#: How many ways are tried for one value in each e-graph, and how deep a formula is spelled.
MAX_WAYS, _DEPTH = 12, 4


class Formula(NamedTuple):
    """A way to compute a value in the logical e-graph."""

    text: str
    is_chosen: bool
    extra: float
    """What the best program that holds it costs more than the chosen one."""
    rules: list[str]


class Placement(NamedTuple):
    """A way to fuse a value: the best kernels in which one with this frame stores it, or none."""

    frame: str | None
    is_chosen: bool
    solution: Solution
    steps: list[FusionStep]


class Inquiry:
    """Questions about one solution. The pieces that a question leaves alone are solved once."""

    def __init__(self, space: Saturated, solution: Solution, request: Request) -> None:
        self._space, self._solution, self._request = space, solution, request
        self._nodes, self._solved = space.logical.nodes, dict[Problem, Answer]()
        self.narrator = Narrator(space, solution)
        self._names = self.narrator.names

    def layouts(self, eclass: int) -> list[int]:
        """The logical e-classes that hold the same value, plain or encoded."""
        found = [eclass]
        for member in found:
            own = (n.children[0] for n in self._nodes[member] if isinstance(n.op, CONVERSIONS))
            users = (
                user
                for user, position in self._solution.logical.parents[member]
                if isinstance(self._nodes[user][position].op, CONVERSIONS)
            )
            found += [c for c in dict.fromkeys((*own, *users)) if c not in found]
        return found

    def formulas(self, eclass: int) -> tuple[list[Formula], int]:
        """The ways to compute a logical e-class, the chosen first, and how many were not tried."""
        problem, choice = self._solution.logical, self._solution.first.choice
        family, needed = self.layouts(eclass), set(problem.needed(choice))
        ways = [
            (member, position)
            for member in family
            for position, node in enumerate(self._nodes[member])
            if not isinstance(node.op, CONVERSIONS)
        ]
        chosen = {(c, p) for c, p in ways if c in needed and choice[c] == p}
        ways = [(c, p) for c, p in ways if (c, p) in chosen or not self._nodes[c][p].subsumed]
        ways.sort(key=lambda way: (way not in chosen, problem.classes[way[0]][way[1]].cost))
        corrector = self._space.corrector(self._request)
        rivals, others = corrector.rivals(self._solution), ways[len(chosen) : MAX_WAYS]
        tried = corrector.tried(self._solution, THOROUGH._replace(least_room=sys.maxsize), others)
        found = [self._formula(choice, way[0], True, 0.0) for way in ways[: len(chosen)]]
        for way, rival in tried.items():
            found += [
                self._formula(rivals.moves.after([rival.move]), way[0], False, rivals.extra(rival))
            ]
        found.sort(key=lambda formula: (not formula.is_chosen, formula.extra))
        return found, max(len(ways) - MAX_WAYS, 0)

    def placements(self, tensor: int) -> list[Placement]:
        """The ways to store a tensor of the chosen program, or to do without, the chosen first."""
        solution, space = self._solution, self._solution.fusions.space
        memory = space.buffers.get(tensor)
        ways = [] if memory is None else space.ways[memory]
        # A kernel of its own and one with other results are two ways, whatever their frames.
        frames = [
            (way.site.nest.name if way.site else way.constructor, bool(way.place)) for way in ways
        ]
        own = (
            frames[solution.choice[memory]]
            if memory is not None and memory in solution.ways
            else None
        )
        found = [self._placement(own, solution, tensor)]
        for frame in dict.fromkeys((*frames, None)):
            if frame != own and memory is not None:
                barred = {memory: [p for p, other in enumerate(frames) if other != frame]}
                wanted = (memory,) if frame else ()
                if forced := self._forced(self._guided, barred, wanted):
                    problem = replace(solution.problem, roots=(*solution.problem.roots, *wanted))
                    other = replace(solution, problem=problem, choice=forced)
                    if not (frame and frame[1]) or _has_company(other, memory):
                        found.append(self._placement(frame, other, tensor))
        return sorted(found, key=lambda x: (not x.is_chosen, x.solution.cost))

    @cached_property
    def _guided(self) -> Problem:
        """The kernel e-graph with the costs that extraction followed."""
        solution, objective = self._solution, self._request.objective
        if with_tie_break(objective) is objective:
            return solution.problem
        return solution.fusions.space.problem(self._request.guide, solution.work)

    def _forced(
        self, problem: Problem, barred: Mapping[int, Collection[int]], wanted: Sequence[int]
    ) -> Choice | None:
        """The best choice with more roots and without some options, if there is one."""
        classes = problem.without((c, at) for c, own in barred.items() for at in own).classes
        narrowed = Problem(classes, tuple(dict.fromkeys((*problem.roots, *wanted))))
        extractor, seconds = self._request.extractor, self._space.budget.seconds
        try:
            return extract(narrowed, extractor, seconds, solved=self._solved).choice
        except RuleError:
            return None

    def _formula(self, choice: Choice, eclass: int, is_chosen: bool, extra: float) -> Formula:
        spelled: dict[int, ENode] = {}
        text = self._spell(eclass, lambda c: self._nodes[c][choice[c]], spelled, 0)
        history, deciders = self._space.history, roles.deciders(self._space.book.rules)
        built = history.builders(history.ledger.fact(c, *node[:2]) for c, node in spelled.items())
        rules = {rule.name for rule in built if rule in deciders}
        if is_chosen and (derivation := self.narrator.derivation(eclass)):
            rules = {x.rule for x in derivation.steps} & {rule.name for rule in deciders}
        return Formula(text, is_chosen, extra, sorted(rules))

    def _spell(
        self, eclass: int, node_of: Callable[[int], ENode], spelled: dict[int, ENode], depth: int
    ) -> str:
        """A formula down to the values that the source names."""
        node = node_of(eclass)
        if eclass in self._names and (depth or isinstance(node.op, core.Input)):
            return self._names[eclass]
        if isinstance(node.op, core.Splat):
            return str(node.op.value).partition(":")[0]
        if depth and (name := self._encoded_name(eclass)):
            return name
        if depth >= _DEPTH or not node.children:
            return "…" if node.children else node.op.name.lower()
        spelled[eclass] = node
        operands = (self._spell(child, node_of, spelled, depth + 1) for child in node.children)
        return f"{self._space.logical.title(eclass, node)}({', '.join(operands)})"

    def _encoded_name(self, eclass: int) -> str | None:
        named = [self._names[c] for c in self.layouts(eclass) if c in self._names]
        encoding = self._space.logical.type_of(eclass).encoding
        return f"{named[0]} as {encoding.role}" if named and encoding else None

    def _placement(
        self, stored: tuple[str, bool] | None, solution: Solution, tensor: int
    ) -> Placement:
        frame = stored[0] if stored else None
        launches = [
            launch
            for launch in solution.launches
            for ways in [solution.members(launch).values()]
            if any(way.constructor == "Compute" and way.tensor == tensor for way in ways)
        ]
        steps = self.narrator.fusion(solution, launches)
        return Placement(frame, solution is self._solution, solution, steps)


def _has_company(solution: Solution, memory: int) -> bool:
    """Whether the kernel that fills some memory has another result."""
    return [memory] not in solution.filled.values()
