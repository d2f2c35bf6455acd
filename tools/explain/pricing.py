"""What a plan costs by a model that did not choose it."""

from __future__ import annotations

from saturant.driver.objectives import Cost, parse_cost
from saturant.driver.stages import Scheduled
from saturant.engine.costs.models import cost_model
from saturant.graph.objective import MEASURED, MEMORY, Objective


def cost_under(plan: Scheduled, cost: Cost) -> float:
    objective = parse_cost(cost)
    total = objective.weight(MEMORY) * plan.report.summary.memory_bytes
    if weight := objective.weight(MEASURED):
        total += weight * sum(plan.loaded.stopwatch(plan.chosen.plan))
    if (additive := objective.without(MEMORY).without(MEASURED)).terms:
        total += sum(kernel_costs(plan, additive))
    return float(total)


def kernel_costs(plan: Scheduled, objective: Objective) -> list[float]:
    """For each of the plan's kernels, the part of a cost that adds up over nodes."""
    _, model = cost_model(objective, plan.loaded.target, plan.loaded.threads)
    return plan.search[1].final_costs(model)
