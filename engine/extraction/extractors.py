"""The extractors that a user can name."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

from saturant.engine.extraction.exploration import explore
from saturant.engine.extraction.greedy import estimate, greedy, improve, lower_bound
from saturant.engine.extraction.pieces import split
from saturant.engine.extraction.problem import Answer, Choice, Problem
from saturant.engine.extraction.pruning import prune
from saturant.engine.extraction.sweep import sweep
from saturant.graph.errors import OptionError, RuleError
from saturant.graph.records import dataclass

EXTRACTORS = ("auto", "greedy", "ilp")


class Effort(NamedTuple):
    """What follows the greedy answer for a piece too wide to sweep, by the count of its options."""

    relaxes: float = 0
    """The most for which the linear relaxation is solved."""
    relaxes_cycles: float = 0
    """The same for a piece with cycles, which make the relaxation far weaker."""
    branches: float = 0
    """The most for which HiGHS then branches."""
    nodes: int = 200
    """The size of its search tree. Counts bound the search, so that answers repeat."""
    is_deep: bool = False
    """Whether the piece is first pruned, split again and explored."""


_EFFORTS = {
    "greedy": Effort(),
    "auto": Effort(6000, 300, 300),
    "ilp": Effort(math.inf, math.inf, math.inf, is_deep=True),
}
#: For when the extraction is the whole job, and not a stage of a compile.
_PATIENT_EFFORTS = {
    "greedy": Effort(),
    "auto": Effort(30_000, 10_000, 800, is_deep=True),
    "ilp": Effort(math.inf, math.inf, math.inf, 1 << 30, is_deep=True),
}


@dataclass(frozen=True)
class Extraction:
    choice: Choice
    extractor: str
    """`ilp` if an exact search took any piece, otherwise `greedy`."""
    timed_out: bool
    pieces: tuple[tuple[Problem, Answer, int], ...] = ()
    """Each distinct piece with its answer, and how often it occurs."""

    @cached_property
    def slack(self) -> float:
        """The most by which any other choice can be cheaper."""
        return sum(_slack(piece, answer) * times for piece, answer, times in self.pieces)


def _slack(piece: Problem, answer: Answer) -> float:
    cost = piece.cost(answer.choice)
    return 0.0 if answer.bound >= cost else max(cost - max(answer.bound, lower_bound(piece)), 0.0)


def check_extractor(name: str) -> None:
    if name not in EXTRACTORS:
        raise OptionError(f"extractor is one of {', '.join(EXTRACTORS)}, not {name!r}")


def extract(
    problem: Problem,
    extractor: str,
    seconds: float,
    patient: bool = False,
    solved: dict[Problem, Answer] | None = None,
) -> Extraction:
    """Solve each distinct piece once, or take its answer from `solved` and leave it there.

    Only the classes that the answer needs have a meaning.
    """
    deadline = time.monotonic() + seconds
    choice = estimate(problem)
    if any(choice[root] < 0 for root in problem.roots):
        raise RuleError("the rules leave no way to compute an output")
    effort = (_PATIENT_EFFORTS if patient else _EFFORTS)[extractor]
    solved = {} if solved is None else solved
    times: Counter[int] = Counter()
    for piece in list(split(problem, choice)):
        if (answer := solved.get(piece.problem)) is None:
            answer = solved[piece.problem] = _solve(piece.problem, effort, deadline)
        times[id(answer)] += 1
        piece.put(answer.choice, choice)
    return _gathered(choice, extractor, {p: a for p, a in solved.items() if times[id(a)]}, times)


def _gathered(
    choice: Choice, extractor: str, solved: Mapping[Problem, Answer], times: Mapping[int, int]
) -> Extraction:
    is_exact = extractor == "ilp" or any(answer.is_searched for answer in solved.values())
    return Extraction(
        choice,
        "ilp" if is_exact else "greedy",
        any(answer.timed_out for answer in solved.values()),
        tuple((piece, answer, times[id(answer)]) for piece, answer in solved.items()),
    )


def _solve(problem: Problem, effort: Effort, deadline: float) -> Answer:
    shares = _shares(problem)
    is_swept = shares and effort.relaxes and problem.is_acyclic and time.monotonic() < deadline
    first = improve(problem, estimate(problem))
    if is_swept and (best := sweep(problem, first)):
        return best
    start = greedy(problem, first)
    if not shares:
        return Answer(start, problem.cost(start))
    if not effort.is_deep:
        return _by_highs(problem, start, effort, deadline)
    pruned = prune(problem, start)
    choice, slack, answers = pruned.take(start), 0.0, []
    for piece in list(split(pruned.problem, choice)):
        found, late = explore(piece.problem, piece.take(choice), deadline)
        answer = _by_highs(piece.problem, found, effort, deadline)
        answers.append(answer._replace(timed_out=answer.timed_out or late))
        slack += _slack(piece.problem, answer)
        piece.put(answer.choice, choice)
    pruned.put(choice, start)
    timed_out, is_searched = any(a.timed_out for a in answers), any(a.is_searched for a in answers)
    return Answer(start, problem.cost(start) - slack, timed_out, is_searched)


def _by_highs(problem: Problem, start: Choice, effort: Effort, deadline: float) -> Answer:
    size = sum(map(len, problem.classes))
    if size > (effort.relaxes if problem.is_acyclic else effort.relaxes_cycles):
        return Answer(start, 0.0)
    from saturant.engine.extraction.ilp import solve

    answer = solve(problem, start, deadline, effort.nodes if size <= effort.branches else 0)
    if answer.choice is start:
        return answer
    # HiGHS does not see a difference below its tolerance, such as one that breaks a tie.
    return answer._replace(choice=improve(problem, answer.choice))


def _shares(problem: Problem) -> bool:
    """Whether two classes can need a third. If not, the problem is a tree and greedy is exact."""
    children = [c for os in problem.classes for c in {c for o in os for c in o.children}]
    return len(children) + len(problem.roots) > len({*children, *problem.roots})
