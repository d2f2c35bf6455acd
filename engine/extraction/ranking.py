"""Other answers than the best: all of them in order, or those that hold one of some options."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Container, Iterator, Sequence

from saturant.engine.extraction.greedy import estimate
from saturant.engine.extraction.moves import Moves
from saturant.engine.extraction.pieces import split
from saturant.engine.extraction.problem import Choice, Pick, Problem

Solver = Callable[[Problem], Choice]

#: Of the options that are wanted, how many are solved for.
_SOLVED = 12
#: How many of the classes above such an option are pinned, in turn, until an answer needs it.
_HEIGHTS = (0, 4, 16, None)


def holding(
    problem: Problem, best: Choice, wanted: Container[Pick], kept: Sequence[Pick], solve: Solver
) -> list[Choice]:
    """Answers that hold one of the `wanted` options and all that are `kept`, the cheapest first.

    A move to each option gives an estimate, and the best of those are solved with it pinned.
    """
    moves = Moves(problem, best)
    found = {pick: move for pick in moves.others() if pick in wanted and (move := moves.to(pick))}
    answers = []
    for pick in sorted(found, key=lambda pick: moves.extra(found[pick]))[:_SOLVED]:
        start = moves.after([found[pick]])
        picks = [pick, *kept]
        if _holds(problem, start, picks):
            answers.append(start)
            for height in _HEIGHTS:
                users = (x for own in picks for x in above(problem, start, own[0])[:height])
                if _holds(problem, choice := solve(problem.pinned([*picks, *users])), picks):
                    answers.append(choice)
                    break
    return sorted(answers, key=problem.cost)


def _holds(problem: Problem, choice: Choice, picks: Sequence[Pick]) -> bool:
    needed = set(problem.needed(choice))
    return all(number in needed and choice[number] == position for number, position in picks)


def above(problem: Problem, choice: Choice, number: int) -> list[Pick]:
    """A chain of chosen options that leads from a needed class up to a root."""
    chain = []
    for user in problem.needed(choice):
        if number in problem.classes[user][choice[user]].children:
            chain.append((number := user, choice[user]))
    return chain


def ranked(problem: Problem, best: Choice, solve: Solver) -> Iterator[Choice]:
    """By Lawler's method on each piece. `best` is first, and the order as exact as `solve` is."""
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
