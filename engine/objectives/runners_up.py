"""The cheapest few plans: other kernels for the best program, and the kernels of its rivals."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Hashable, Iterator
from dataclasses import replace

from saturant.engine.correction.loop import Corrector
from saturant.engine.extraction.moves import LocalMove
from saturant.engine.extraction.problem import Choice
from saturant.engine.extraction.ranking import ranked
from saturant.engine.objectives.chains import with_chains
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution
from saturant.graph.errors import RuleError

#: The choices that are looked at for each plan that is wanted. Several may make the same plan.
_TRIES = 32


def cheapest(space: Saturated, request: Request, count: int) -> list[Solution]:
    """By the cost that they report. Between equal costs the one that `solve` gives is first."""
    best = space.solve(request)
    corrector = space.corrector(request)
    found: dict[Hashable, Solution] = {}
    for solution in itertools.islice(_in_order(space, request, corrector, best), _TRIES * count):
        try:
            plan = solution.plan
        except RuleError:  # A user's rule offered a kernel that validation refuses.
            if solution is best:
                raise
            continue
        kernels = tuple(replace(kernel, cost=0.0) for kernel in plan.kernels)
        if (key := (plan.graph.nodes, kernels)) not in found:
            solution = with_chains(solution, request)
            if space.obeys(solution, request):
                found[key] = solution
        if len(found) == count:
            break
    return sorted(found.values(), key=_reported)


def _reported(solution: Solution) -> float:
    """Without the last digits, which the order of a sum decides."""
    return float(f"{sum(kernel.cost for kernel in solution.final.kernels):.12g}")


def _in_order(
    space: Saturated, request: Request, corrector: Corrector, best: Solution
) -> Iterator[Solution]:
    """A program is fused, and its own rivals are priced, only when its turn comes."""
    numbers, seen = itertools.count(), {_program(best, best.first.choice)}
    waiting: list[tuple[float, int, Iterator[Solution]]] = []

    def wait(cost: float, solutions: Iterator[Solution]) -> None:
        heapq.heappush(waiting, (cost, next(numbers), solutions))

    def fusions(own: Solution) -> Iterator[Solution]:
        """Each way to fuse one program."""
        choices = ranked(corrector.guided(own), own.choice, space.solver(request.extractor))
        yield own
        rivals, cost = corrector.rivals(own), corrector.cost(own)
        for rival in corrector.priced(own):
            wait(cost + rivals.extra(rival), moved(own, rival.move))
        for choice in itertools.islice(choices, 1, None):
            yield replace(own, choice=choice)

    def moved(origin: Solution, move: LocalMove) -> Iterator[Solution]:
        choice = corrector.rivals(origin).moves.after([move])
        if (program := _program(origin, choice)) not in seen:
            seen.add(program)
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


def _program(solution: Solution, choice: Choice) -> Hashable:
    return frozenset((c, choice[c]) for c in solution.logical.needed(choice))
