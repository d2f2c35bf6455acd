"""What the engine asks of later stages while it chooses: a plan's pool, and its kernels' times."""

from __future__ import annotations

from dataclasses import replace

from saturant.driver.stages import Loaded
from saturant.engine.costs.models import cost_model
from saturant.engine.language.rulebook import PLACEMENT
from saturant.engine.objectives.chooser import Chooser
from saturant.engine.search import Request, Saturated
from saturant.graph.objective import Objective
from saturant.graph.plan import KernelPlan
from saturant.lowering.schedule import lower


def chooser(loaded: Loaded, space: Saturated) -> Chooser:
    options = loaded.options
    where = loaded.target, loaded.sizes.values, loaded.threads
    request = Request(options.objective, options.extractor, *where, loaded.progress)
    policy = replace(options.policy, debug=())  # The plan to debug is the one that went wrong.
    pools: dict[KernelPlan, int] = {}

    def pool_of(plan: KernelPlan) -> int:
        if plan not in pools:
            schedule = lower(plan, loaded.threads, policy).schedule
            pools[plan] = schedule.pool_bytes(plan.sizes)
        return pools[plan]

    return Chooser(space, request, pool_of, lambda plan: loaded.stopwatch(plan))


def placed(loaded: Loaded) -> Loaded:
    """For a GPU, the program with what the CPU had better run in regions."""
    if not loaded.target.gpu or PLACEMENT in loaded.options.left_out:
        return loaded
    from saturant.backends.cpu.host import default_threads, host_target
    from saturant.engine.placement.devices import place

    options = loaded.options
    # A device profile describes the GPU alone.
    on_cpu = Objective(tuple(replace(term, profile=None) for term in options.objective.terms))
    models = (
        cost_model(options.objective, loaded.target, loaded.threads)[1],
        cost_model(on_cpu, host_target(), options.threads or default_threads())[1],
    )
    seconds = options.budget.seconds
    graph = place(loaded.model.graph, models, loaded.sizes.values, options.extractor, seconds)
    return replace(loaded, model=replace(loaded.model, graph=graph))
