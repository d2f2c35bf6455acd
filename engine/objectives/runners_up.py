"""The cheapest few plans: other kernels for the best program, and the kernels of its rivals."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial

from saturant.engine.correction.loop import THOROUGH, Corrector
from saturant.engine.extraction.extractors import extract
from saturant.engine.extraction.ranking import ranked
from saturant.engine.objectives.chains import Chains
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution
from saturant.graph.errors import RuleError

#: The choices that are looked at for each plan that is wanted. Several may make the same plan.
_TRIES = 32


def cheapest(space: Saturated, request: Request, count: int) -> list[Solution]:
    """By the cost that they report. Between equal costs the one that `solve` gives is first."""
    best = space.solve(request)
    corrector = space.corrector(request, dict(best.seconds))
    found: dict[Hashable, Solution] = {}
    for solution in itertools.islice(_in_order(space, request, corrector, best), _TRIES * count):
        try:
            plan = solution.plan
        except RuleError:  # A user's rule offered a kernel that validation refuses.
            if solution is best:
                raise
            continue
        kernels = tuple(replace(kernel, cost=0.0) for kernel in plan.kernels)
        found.setdefault((plan.graph.nodes, kernels), solution)
        if len(found) == count:
            break
    chained = [Chains(solution, request).cheapest() for solution in found.values()]
    return sorted(chained, key=lambda x: float(f"{sum(k.cost for k in x.final.kernels):.12g}"))


def _in_order(
    space: Saturated, request: Request, corrector: Corrector, best: Solution
) -> Iterator[Solution]:
    """A program is fused, and its own rivals are priced, only when its turn comes."""
    numbers, seen = itertools.count(), {_program(best)}
    waiting: list[tuple[float, int, Iterator[Solution]]] = []

    def wait(cost: float, solutions: Iterator[Solution]) -> None:
        heapq.heappush(waiting, (cost, next(numbers), solutions))

    def fusions(own: Solution) -> Iterator[Solution]:
        """Each way to fuse one program."""
        solve = partial(extract, extractor=request.extractor, seconds=space.budget.seconds)
        choices = ranked(corrector.guided(own), own.choice, lambda x: solve(x).choice)
        yield own
        rivals, cost = corrector.rivals(own), corrector.cost(own)
        for rival in corrector.priced(own, THOROUGH):
            wait(cost + rivals.extra(rival), moved(own, rivals.moves.after([rival.move])))
        for choice in itertools.islice(choices, 1, None):
            yield replace(own, choice=choice)

    def moved(origin: Solution, choice: list[int]) -> Iterator[Solution]:
        if (
            key := _program(replace(origin, first=replace(origin.first, choice=choice)))
        ) not in seen:
            seen.add(key)
            yield from fusions(corrector.moved(origin, choice))

    wait(0.0, fusions(best))
    while waiting:
        _, _, solutions = heapq.heappop(waiting)
        if (solution := next(solutions, None)) is None:
            continue
        cost = corrector.cost(solution)
        if waiting and cost > waiting[0][0]:
            wait(cost, itertools.chain([solution], solutions))
        else:
            yield solution
            wait(cost, solutions)


def _program(solution: Solution) -> Hashable:
    choice = solution.first.choice
    return frozenset((c, choice[c]) for c in solution.logical.needed(choice))
