"""What the engine asks of later stages while it chooses: a plan's pool, and its kernels' times."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from saturant.engine.costs.models import cost_model
from saturant.engine.objectives.chooser import Chooser
from saturant.engine.search import Request
from saturant.graph.budget import Budget
from saturant.graph.graph import Graph
from saturant.graph.objective import Objective
from saturant.graph.plan import KernelPlan
from saturant.lowering.schedule import lower

if TYPE_CHECKING:
    from saturant.driver.pipeline import Compilation


def chooser(job: Compilation) -> Chooser:
    """For a compile whose program is saturated."""
    options = job.options
    request = Request(
        options.objective,
        options.extractor,
        job.target,
        job.sizes.values,
        job.threads,
        job.progress,
    )
    policy = replace(options.policy, debug=())  # The plan to debug is the one that went wrong.
    pools: dict[KernelPlan, int] = {}

    def pool_of(plan: KernelPlan) -> int:
        if plan not in pools:
            schedule = lower(plan, job.threads, policy).schedule
            pools[plan] = schedule.pool_bytes(plan.sizes)
        return pools[plan]

    return Chooser(job.space, request, pool_of, lambda plan: job.stopwatch(plan))


def placed(job: Compilation) -> Graph:
    """The program of a compile for a GPU, with what the CPU had better run in regions."""
    from saturant.backends.cpu.host import default_threads, host_target
    from saturant.engine.placement.devices import place

    options = job.options
    # A device profile describes the GPU alone.
    on_cpu = Objective(tuple(replace(term, profile=None) for term in options.objective.terms))
    models = (
        cost_model(options.objective, job.target, job.threads)[1],
        cost_model(on_cpu, host_target(), options.threads or default_threads())[1],
    )
    seconds = (options.budget or Budget()).seconds
    return place(job.model.graph, models, job.sizes.values, options.extractor, seconds)
