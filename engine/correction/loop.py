"""The loop between the two e-graphs: fuse a program, price its rivals, and take those that win."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import field, replace
from typing import NamedTuple

from saturant.engine.correction.rivals import Rival, Rivals
from saturant.engine.correction.windows import KernelWindow, Prices
from saturant.engine.costs.logical import Guesses
from saturant.engine.extraction.extractors import Extraction
from saturant.engine.extraction.moves import LocalMove
from saturant.engine.extraction.problem import Choice, Option, Pick, Problem
from saturant.engine.extraction.ranking import Solver
from saturant.engine.logical.space import LogicalSpace
from saturant.engine.solution import Solution
from saturant.graph.records import dataclass

#: After so many windows that are too large, a round's room counts as full.
_MISFITS = 4
#: A fusion lost narrowly if each kernel that it spares adds less than this share of an average one.
_NARROWLY = 0.25


class Quota(NamedTuple):
    """Counts bound the search, so that plans repeat."""

    rounds: int
    room: float
    """The nodes in the windows of a round, for each node that the program computes."""
    least_room: int
    """The same in all, however small the program is."""
    reach: float
    """The most that a lead may be guessed to add, for each unit that it could save."""
    notable: float
    """The share of the whole cost that a lead must be able to save."""
    launches: int
    """The same as a number of launches, which spares programs that take no time to speak of."""
    worth: float
    """The share that the winners must save, for the program to be fused again."""
    small: float
    """The most nodes in a program whose declined fusions are corrected too."""
    spared: int
    """How many kernels those must spare. Two neighbours often share a window as it is."""


#: For the model that the guesses were made for, where the search must add little to a compile.
LIGHT = Quota(
    3,
    room=0.1,
    least_room=48,
    reach=0.5,
    notable=0.0025,
    launches=2,
    worth=0.005,
    small=32,
    spared=2,
)
THOROUGH = Quota(
    8,
    room=3,
    least_room=200,
    reach=math.inf,
    notable=0.001,
    launches=0,
    worth=0.002,
    small=math.inf,
    spared=1,
)


@dataclass(frozen=True)
class Corrector:
    """For one request. All costs are by the model that extraction follows."""

    logical: LogicalSpace
    quota: Quota
    guesses: Guesses
    prices: Prices
    fuse: Callable[[Problem, Extraction], Solution]
    guided: Callable[[Solution], Problem]
    """A solution's kernel e-graph with those costs."""
    scale: Callable[[Solution], float]
    """The cost that a saving is small or large beside."""
    solve: Solver
    times: Callable[[int], float]
    """How often the whole model has an e-class, if it was shortened."""
    _rivals: dict[Solution, Rivals] = field(default_factory=dict, init=False)

    def rivals(self, solution: Solution) -> Rivals:
        if solution not in self._rivals:
            priced = self.guided(solution), self.guesses, self.prices, self.times
            self._rivals[solution] = Rivals(self.logical, solution, *priced)
        return self._rivals[solution]

    def cost(self, solution: Solution) -> float:
        """That of its kernels, and what only the logical e-graph sees."""
        choice, kinds = solution.first.choice, self.logical.kinds
        nodes = solution.logical.needed(choice)
        unseen = sum(self.guesses.unseen(kinds[eclass][choice[eclass]]) for eclass in nodes)
        return self.guided(solution).cost(solution.choice) + unseen

    def moved(self, solution: Solution, choice: Choice) -> Solution:
        """The best kernels for another choice in the same logical e-graph."""
        return self.fuse(solution.logical, replace(solution.first, choice=choice))

    def corrected(self, solution: Solution, kept: Set[Pick] = frozenset()) -> Solution:
        """A solution that costs no more, and still has the nodes that are `kept`."""
        for _ in range(self.quota.rounds):
            rivals, found = self.rivals(solution), self._winners(solution)
            winners = list(_apart(x for x in found if kept.isdisjoint(x.move.left.items())))
            saved = -sum(rivals.extra(x) * max(map(self.times, x.move.left)) for x in winners)
            if saved <= self.quota.worth * (self.scale(solution) + rivals.omitted_cost):
                break
            other = self.moved(solution, rivals.moves.after(x.move for x in winners))
            if self.cost(other) >= self.cost(solution):
                break
            solution = other
        return solution

    def regrouped(self, solution: Solution) -> Solution:
        """A solution that costs no more, by moves that pay only within a fusion that it declined.

        Such a fusion may span more kernels than any window does, and want other layouts for
        several operands at once. So rivals are priced in its kernels, and are taken together.
        """
        if (coarse := self._coarse(solution)) is None:
            return solution
        rivals, winners = self.rivals(coarse), self._winners(coarse)
        bar = self.cost(solution) - self.quota.worth * self.scale(solution)
        together, apart = list(_apart(winners, lambda x: x.move.left)), list(_apart(winners))
        for taken in [together] if together == apart else [together, apart]:
            if self.cost(coarse) + sum(map(rivals.extra, taken)) < bar:
                other = self.moved(coarse, rivals.moves.after(x.move for x in taken))
                if self.cost(other) < bar:
                    return self.regrouped(self.corrected(other))
        return solution

    def _coarse(self, solution: Solution) -> Solution | None:
        """The same program in fewer kernels, if there are fusions that lost only narrowly."""
        count = len(solution.launches)
        if count <= self.quota.spared or self.rivals(solution).size > self.quota.small:
            return None
        problem, toll = self.guided(solution), _NARROWLY * self.scale(solution) / count
        classes = [
            [
                Option(x.cost + toll * (way.constructor == "Launch"), x.children)
                for x, way in zip(options, ways, strict=True)
            ]
            for options, ways in zip(problem.classes, solution.fusions.space.ways, strict=True)
        ]
        coarse = replace(solution, choice=self.solve(Problem(classes, problem.roots)))
        return coarse if len(coarse.launches) <= count - self.quota.spared else None

    def priced(self, solution: Solution) -> list[Rival]:
        """As many of a solution's rivals as there is room for, whether or not they could win."""
        leads = sorted(self.rivals(solution).leads(), key=lambda lead: lead.extra)
        picks = [pick for lead in leads for pick in lead.picks]
        return list(self.tried(solution, THOROUGH, picks).values())

    def by_price(self, solution: Solution, picks: list[Pick]) -> list[LocalMove]:
        """Moves to some nodes, the cheapest first. Guesses say which there is room to price."""
        rivals = self.rivals(solution)
        moves = {pick: move for pick in picks if (move := rivals.move(pick, adapts=False))}
        likeliest = sorted(moves, key=lambda pick: rivals.moves.extra(moves[pick]))
        found = self.tried(solution, THOROUGH, likeliest).values()
        return [rival.move for rival in sorted(found, key=rivals.extra)]

    def tried(self, solution: Solution, quota: Quota, picks: list[Pick]) -> dict[Pick, Rival]:
        """The rivals for some nodes, until new windows fill the room. Those that fit get prices."""
        rivals, found, new = self.rivals(solution), dict[Pick, Rival](), dict[KernelWindow, None]()
        room, misfits = max(quota.room * rivals.size, quota.least_room) if picks else 0, 0
        for pick in picks:
            if misfits < _MISFITS and (move := rivals.move(pick)) and (rival := rivals.rival(move)):
                found[pick], window = rival, rival.window
                if not window or window in self.prices.known or window in new:
                    continue
                if window.size > room:
                    misfits += 1
                else:
                    room, new[window] = room - window.size, None
        self.prices.learn(list(new), solution.work)
        return found

    def _winners(self, solution: Solution) -> list[Rival]:
        """The best first. Of equal nodes one is tried, and the others only if that wins."""
        rivals, quota = self.rivals(solution), self.quota
        least = quota.notable * (self.scale(solution) + rivals.omitted_cost)
        known = self.prices.known

        def winning(picks: list[Pick]) -> dict[Pick, Rival]:
            tried = self.tried(solution, quota, picks).items()
            return {pick: x for pick, x in tried if x.window in known and rivals.extra(x) < 0}

        leads = [
            lead
            for lead in rivals.leads()
            if (hope := lead.hope * sum(self.times(eclass) for eclass, _ in lead.picks)) > least
            if hope > quota.launches * lead.launch
            if lead.extra < quota.reach * lead.hope
        ]
        leads.sort(key=lambda lead: lead.extra / lead.hope)
        ahead = winning([lead.picks[0] for lead in leads])
        ahead |= winning([x for lead in leads if lead.picks[0] in ahead for x in lead.picks[1:]])
        return sorted(ahead.values(), key=rivals.extra)


def _apart(
    rivals: Iterable[Rival], replaced: Callable[[Rival], Iterable[int]] = lambda x: x.kernels
) -> Iterator[Rival]:
    """Those that replace nothing that an earlier one does."""
    taken: set[int] = set()
    for rival in rivals:
        if taken.isdisjoint(replaced(rival)):
            taken.update(replaced(rival))
            yield rival
