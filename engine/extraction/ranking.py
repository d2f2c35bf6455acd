"""All of a problem's answers, from the cheapest up, by Lawler's method on each piece."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Iterator

from saturant.engine.extraction.greedy import estimate
from saturant.engine.extraction.pieces import split
from saturant.engine.extraction.problem import Choice, Problem

Solver = Callable[[Problem], Choice]


def ranked(problem: Problem, best: Choice, solve: Solver) -> Iterator[Choice]:
    """`best` comes first. The order is as exact as `solve` is."""
    yield best
    pieces = list(split(problem, estimate(problem)))
    distinct: dict[Problem, _Ranking] = {}
    rankings = [
        distinct.setdefault(x.problem, _Ranking(x.problem, x.take(best), solve)) for x in pieces
    ]
    # An answer is the ranks of the pieces that are not at their best. Only the last of those or a
    # later one is raised, so that each answer is reached once.
    waiting: list[tuple[float, tuple[tuple[int, int], ...]]] = []
    ranks: tuple[tuple[int, int], ...] = ()
    while True:
        last, rank = ranks[-1] if ranks else (-1, 0)
        raised = [(*ranks, (at, 1)) for at in range(last + 1, len(pieces))]
        for other in raised + [(*ranks[:-1], (last, rank + 1))] * bool(ranks):
            if rankings[other[-1][0]].reaches(other[-1][1]):
                extra = sum(rankings[at].answers[own][0] for at, own in other)
                heapq.heappush(waiting, (extra, other))
        if not waiting:
            return
        ranks, choice = heapq.heappop(waiting)[1], list(best)
        for at, own in ranks:
            pieces[at].put(rankings[at].answers[own][1], choice)
        yield choice


class _Ranking:
    """The answers of one piece, found as they are asked for."""

    def __init__(self, problem: Problem, best: Choice, solve: Solver) -> None:
        self.answers = [(0.0, best)]
        """Each with what it costs more than the first."""
        self._solve, self._numbers, self._whole = solve, itertools.count(), problem
        self._unsplit: Problem | None = problem
        """The part of the problem that held the last answer."""
        self._waiting: list[tuple[float, int, Problem, Choice]] = []

    def reaches(self, rank: int) -> bool:
        while len(self.answers) <= rank and self._unsplit is not None:
            self._split(self._unsplit, self.answers[-1][1])
            self._unsplit = None
            if self._waiting:
                cost, _, self._unsplit, choice = heapq.heappop(self._waiting)
                self.answers.append((cost - self._whole.cost(self.answers[0][1]), choice))
        return rank < len(self.answers)

    def _split(self, problem: Problem, choice: Choice) -> None:
        """Any other answer agrees on some classes, taken users first, and differs in the next."""
        for number in reversed(problem.needed(choice)):
            if sum(number not in option.children for option in problem.classes[number]) > 1:
                other = problem.without([(number, choice[number])])
                if other.is_solvable:
                    found = self._solve(other)
                    entry = other.cost(found), next(self._numbers), other, found
                    heapq.heappush(self._waiting, entry)
                problem = problem.pinned([(number, choice[number])])
