"""The loop between the two e-graphs: fuse a program, price its rivals, and take those that win."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

from saturant.engine.correction.rivals import Rival, Rivals
from saturant.engine.correction.windows import Prices, Window
from saturant.engine.costs.logical import Guesses
from saturant.engine.extraction.extractors import Extraction
from saturant.engine.extraction.problem import Choice, Pick, Problem
from saturant.engine.logical.space import LogicalSpace
from saturant.engine.solution import Solution


class Effort(NamedTuple):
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


#: For the model that the guesses were made for, where the search must add little to a compile.
LIGHT = Effort(3, room=0.15, least_room=32, reach=0.5, notable=0.0025, launches=8, worth=0.005)
THOROUGH = Effort(8, room=3, least_room=200, reach=math.inf, notable=0.001, launches=0, worth=0.002)


@dataclass(frozen=True)
class Corrector:
    """For one request. All costs are by the model that extraction follows."""

    logical: LogicalSpace
    guesses: Guesses
    prices: Prices
    fuse: Callable[[Problem, Extraction], Solution]
    guided: Callable[[Solution], Problem]
    """A solution's kernel e-graph with those costs."""
    scale: Callable[[Solution], float]
    """The cost that a saving is small or large beside."""

    @cached_property
    def rivals(self) -> Callable[[Solution], Rivals]:
        return cache(lambda x: Rivals(self.logical, x, self.guided(x), self.guesses, self.prices))

    def cost(self, solution: Solution) -> float:
        """That of its kernels, and what only the logical e-graph sees."""
        choice, kinds = solution.first.choice, self.logical.kinds
        nodes = solution.logical.needed(choice)
        unseen = sum(self.guesses.unseen(kinds[eclass][choice[eclass]]) for eclass in nodes)
        return self.guided(solution).cost(solution.choice) + unseen

    def moved(self, solution: Solution, choice: Choice) -> Solution:
        """The best kernels for another choice in the same logical e-graph."""
        return self.fuse(solution.logical, replace(solution.first, choice=choice))

    def corrected(self, solution: Solution, effort: Effort) -> Solution:
        """A solution that costs no more."""
        for _ in range(effort.rounds):
            rivals, winners = self.rivals(solution), list(_apart(self._winners(solution, effort)))
            if -sum(map(rivals.extra, winners)) <= effort.worth * self.scale(solution):
                break
            other = self.moved(solution, rivals.moves.after(x.move for x in winners))
            if self.cost(other) >= self.cost(solution):
                break
            solution = other
        return solution

    def priced(self, solution: Solution, effort: Effort) -> list[Rival]:
        """As many of a solution's rivals as there is room for, whether or not they could win."""
        leads = sorted(self.rivals(solution).leads(), key=lambda lead: lead.extra)
        picks = [pick for lead in leads for pick in lead.picks]
        return list(self._tried(solution, effort, picks).values())

    def _winners(self, solution: Solution, effort: Effort) -> list[Rival]:
        """The best first. Of equal nodes one is tried, and the others only if that wins."""
        rivals, least = self.rivals(solution), effort.notable * self.scale(solution)
        leads = [
            lead
            for lead in rivals.leads()
            if lead.hope * len(lead.picks) > max(least, effort.launches * lead.launch)
            if lead.extra < effort.reach * lead.hope
        ]
        leads.sort(key=lambda lead: lead.extra / lead.hope)
        tried = self._tried(solution, effort, [lead.picks[0] for lead in leads])
        ahead = {pick: rival for pick, rival in tried.items() if rivals.extra(rival) < 0}
        others = [pick for lead in leads if lead.picks[0] in ahead for pick in lead.picks[1:]]
        ahead |= self._tried(solution, effort, others)
        return sorted((x for x in ahead.values() if rivals.extra(x) < 0), key=rivals.extra)

    def _tried(self, solution: Solution, effort: Effort, picks: list[Pick]) -> dict[Pick, Rival]:
        """The rivals that use some nodes, with prices, until their new windows fill the room."""
        rivals, found, new = self.rivals(solution), dict[Pick, Rival](), set[Window]()
        room = max(effort.room * rivals.size, effort.least_room)
        for pick in picks:
            if room > 0 and (rival := rivals.rival(pick)):
                found[pick] = rival
                if rival.window not in self.prices.known and rival.window not in new:
                    room -= rival.window.size
                    new.add(rival.window)
        self.prices.learn(rival.window for rival in found.values())
        return found


def _apart(rivals: list[Rival]) -> Iterator[Rival]:
    """Those that replace no kernel that an earlier one does."""
    taken: set[int] = set()
    for rival in rivals:
        if taken.isdisjoint(rival.kernels):
            taken |= rival.kernels
            yield rival
