"""Extraction for any objective: a sum over nodes, memory, measured times, or a mix of those."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from saturant.engine.objectives.chains import with_chains
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution
from saturant.graph.errors import OptionError
from saturant.graph.objective import MEASURED, MEMORY
from saturant.graph.plan import KernelPlan
from saturant.graph.records import dataclass

if TYPE_CHECKING:
    from saturant.engine.objectives.footprints import Gauge
    from saturant.engine.objectives.measured import Timer


@dataclass(frozen=True)
class Chooser:
    """The driver supplies what the engine cannot find out: a plan's memory, and its times."""

    space: Saturated
    request: Request
    gauge: Gauge
    timer: Timer

    def best(self, max_memory: int | None) -> tuple[Solution, KernelPlan]:
        """The best plan found that fits."""
        request, limit = self.request, math.inf if max_memory is None else max_memory
        if request.objective.weight(MEMORY):
            return self._finished(self._frugal(limit))
        solution = self.space.solve(request)
        if request.objective.weight(MEASURED):
            from saturant.engine.objectives.measured import measured

            raced = measured(solution, request, self.timer, self.space.budget.seconds)
            is_kept = self.space.obeys(raced, request)
            solution = raced if is_kept else self._timed(with_chains(solution, request))
        else:
            solution = with_chains(solution, request)
        if max_memory is not None and self.gauge.footprint(solution.final).total > limit:
            solution = self._frugal(limit, None if request.objective.weight(MEASURED) else solution)
        return self._finished(solution)

    def cheapest(self, count: int) -> list[tuple[Solution, KernelPlan]]:
        """So many distinct plans, the cheapest first."""
        from saturant.engine.objectives.runners_up import cheapest

        return list(map(self._finished, cheapest(self.space, self.request, count)))

    def pareto(self) -> list[tuple[Solution, KernelPlan]]:
        """The plans that no other found beats in both cost and memory, the cheapest first."""
        from saturant.engine.objectives.memory import Trades

        trades = Trades(self.space, self.request, self.gauge).pareto()
        return [self._finished(self._timed(trade.solution)) for trade in trades]

    def _frugal(self, limit: float, cheapest: Solution | None = None) -> Solution:
        from saturant.engine.objectives.memory import Trades

        objective = self.request.objective
        trades = Trades(self.space, self.request, self.gauge, cheapest)
        if weight := objective.weight(MEMORY):
            found = trades.best(bool(objective.without(MEMORY).terms), weight, limit)
        else:
            found = trades.within(limit)
        if found is None:
            pool, scratch = (trades.best(0, 1, math.inf) or trades.cheapest).footprint
            raise OptionError(
                f"no plan fits max_memory={limit}: the smallest found takes {pool + scratch} "
                f"bytes, {pool} for its pool and {scratch} for its workers' scratch"
            )
        return self._timed(found.solution)

    def _timed(self, solution: Solution) -> Solution:
        if not self.request.objective.weight(MEASURED):
            return solution
        from saturant.engine.objectives.measured import with_times

        return with_times(solution, self.request, self.timer)

    def _finished(self, solution: Solution) -> tuple[Solution, KernelPlan]:
        objective = self.request.objective
        plan = self.space.finish(solution, objective)
        cost, bound = plan.search.cost, plan.search.lower_bound
        if objective.weight(MEASURED):
            bound = 0.0  # Nothing is known of the kernels that were not timed.
        if not objective.without(MEMORY).terms:
            cost = bound = 0.0
            plan = replace(plan, kernels=tuple(replace(k, cost=0.0) for k in plan.kernels))
        if weight := objective.weight(MEMORY):
            cost += weight * self.gauge.footprint(solution.final).total
        search = replace(plan.search, cost=cost, lower_bound=min(bound, cost))
        return solution, replace(plan, search=search)
