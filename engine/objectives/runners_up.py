"""The cheapest few plans: other kernels for the best program, and the kernels of its rivals."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Container, Hashable, Iterator
from dataclasses import replace
from typing import NamedTuple

from saturant.engine.correction.loop import THOROUGH, Corrector
from saturant.engine.costs.candidate import CostModel
from saturant.engine.costs.models import cost_model
from saturant.engine.extraction.moves import LocalMove
from saturant.engine.extraction.problem import Choice
from saturant.engine.extraction.ranking import ranked
from saturant.engine.objectives.chains import with_chains
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution
from saturant.graph.errors import RuleError
from saturant.graph.objective import ROOFLINE
from saturant.graph.plan import Immediate, Kernel, Load

#: The choices that are looked at for each plan that is wanted. Several may make the same plan.
_TRIES = 32
#: No timing would show a difference of less than this share of a kernel, or of a whole plan.
_OF_A_KERNEL, _OF_A_PLAN = 1e-2, 1e-5


class _Outline(NamedTuple):
    """What a timing could show of a plan: not how it numbers, orders or views its values."""

    work: tuple[tuple[str, ...], ...]
    """For each kernel, its kind and its operations."""
    costs: tuple[float, ...]
    """For each kernel, its cost and then its time."""

    @classmethod
    def of(cls, solution: Solution, roofline: CostModel) -> _Outline:
        own = zip(solution.plan.kernels, solution.kernel_costs(roofline), strict=True)
        kernels = sorted((_work(kernel), kernel.cost, time) for kernel, time in own)
        return cls(tuple(x[0] for x in kernels), tuple(cost for x in kernels for cost in x[1:]))

    def is_like(self, other: _Outline) -> bool:
        pairs = zip(self.costs, other.costs, strict=True)
        is_level = (math.isclose(a, b, rel_tol=_OF_A_KERNEL) for a, b in pairs)
        return self.work == other.work and all(is_level)


def _work(kernel: Kernel) -> tuple[str, ...]:
    steps = (x for x in kernel.steps if not isinstance(x, Load | Immediate))
    names = (f"{type(x).__name__} {getattr(x, 'function', '')} {x.dtype}" for x in steps)
    return kernel.kind, *sorted(names)


def cheapest(space: Saturated, request: Request, count: int) -> list[Solution]:
    """By the cost that they report. Between equal costs the one that `solve` gives is first."""
    best = space.solve(request)
    corrector = replace(space.corrector(request), quota=THOROUGH)
    _, roofline = cost_model(ROOFLINE, request.target, request.threads)
    found: dict[_Outline, Solution] = {}
    repeats: set[Solution] = set()
    solutions = _in_order(space, request, corrector, best, repeats)
    for solution in itertools.islice(solutions, _TRIES * count):
        try:
            outline = _Outline.of(solution, roofline)
        except RuleError:  # A user's rule offered a kernel that validation refuses.
            if solution is best:
                raise
            continue
        if any(map(outline.is_like, found)):
            repeats.add(solution)
        elif space.obeys(solution := with_chains(solution, request), request):
            found[outline] = solution
        if len(found) == count:
            break
    return sorted(found.values(), key=_reported)


def _reported(solution: Solution) -> float:
    """Without the last digits, which the order of a sum decides."""
    return float(f"{sum(kernel.cost for kernel in solution.final.kernels):.12g}")


def _in_order(
    space: Saturated,
    request: Request,
    corrector: Corrector,
    best: Solution,
    repeats: Container[Solution],
) -> Iterator[Solution]:
    """A program is fused, and its own rivals are priced, only when its turn comes.

    Nothing more comes of one that the caller puts among the `repeats`.
    """
    numbers, seen = itertools.count(), {_program(best, best.first.choice)}
    waiting: list[tuple[float, int, Iterator[Solution]]] = []

    def wait(cost: float, solutions: Iterator[Solution]) -> None:
        heapq.heappush(waiting, (cost, next(numbers), solutions))

    def fusions(own: Solution) -> Iterator[Solution]:
        """Each way to fuse one program."""
        choices = ranked(corrector.guided(own), own.choice, space.solver(request.extractor))
        yield own
        if own in repeats:
            return
        rivals, cost = corrector.rivals(own), corrector.cost(own)
        for rival in corrector.priced(own):
            if not rivals.is_moot(rival, _OF_A_PLAN * corrector.scale(own)):
                wait(cost + rivals.extra(rival), moved(own, rival.move))
        for choice in itertools.islice(choices, 1, None):
            yield replace(own, choice=choice)

    def moved(origin: Solution, move: LocalMove) -> Iterator[Solution]:
        choice = corrector.rivals(origin).moves.after([move])
        if (program := _program(origin, choice)) not in seen:
            seen.add(program)
            yield from fusions(corrector.moved(origin, choice))

    wait(0.0, fusions(best))
    if request.extractor != "greedy" and (better := corrector.regrouped(best)) is not best:
        seen.add(_program(better, better.first.choice))
        wait(0.0, fusions(better))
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
