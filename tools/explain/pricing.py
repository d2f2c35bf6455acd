"""What a plan costs by a model that did not choose it."""

from __future__ import annotations

from saturant.driver.objectives import Cost, parse_cost
from saturant.driver.pipeline import Compilation
from saturant.engine.costs.models import cost_model
from saturant.graph.objective import MEASURED, MEMORY, Objective


def cost_under(job: Compilation, cost: Cost) -> float:
    objective = parse_cost(cost)
    total = objective.weight(MEMORY) * job.report().summary.pool_bytes
    if weight := objective.weight(MEASURED):
        total += weight * sum(job.stopwatch(job.plan))
    if (additive := objective.without(MEMORY).without(MEASURED)).terms:
        total += sum(kernel_costs(job, additive))
    return float(total)


def kernel_costs(job: Compilation, objective: Objective) -> list[float]:
    """For each of the plan's kernels, the part of a cost that adds up over nodes."""
    return job.searched().kernel_costs(cost_model(objective, job.target, job.threads)[1])
