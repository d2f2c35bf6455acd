"""What the engine asks of later stages while it chooses: a plan's memory and its kernels' times."""

from __future__ import annotations

from dataclasses import replace

from saturant.driver.describe.gpu import spilled_bytes
from saturant.driver.stages import Loaded
from saturant.engine.costs.models import cost_model
from saturant.engine.language.rulebook import PLACEMENT
from saturant.engine.objectives.chooser import Chooser
from saturant.engine.objectives.footprints import Footprint
from saturant.engine.search import Request, Saturated
from saturant.graph.objective import Objective
from saturant.graph.plan import KernelPlan
from saturant.graph.schedule import Policy
from saturant.graph.sizes.valuation import Valuation
from saturant.lowering.chains import lower_kernels
from saturant.lowering.kernels.dedupe import Known
from saturant.lowering.schedule import lower


def request_of(loaded: Loaded) -> Request:
    options = loaded.options
    where = loaded.target, loaded.sizes.values, loaded.threads, loaded.progress, loaded.growth
    return Request(options.objective, options.extractor, *where, options.forced)


def chooser(loaded: Loaded, space: Saturated) -> Chooser:
    policy = replace(
        loaded.options.policy, debug=()
    )  # The plan to debug is the one that went wrong.
    gauge = _LoweringGauge(loaded.threads, policy)
    return Chooser(space, request_of(loaded), gauge, lambda plan: loaded.stopwatch(plan))


class _LoweringGauge:
    """Finds a plan's memory by lowering it."""

    def __init__(self, threads: int, policy: Policy) -> None:
        self._threads, self._policy = threads, policy
        self._footprints: dict[KernelPlan, Footprint] = {}
        self._known: Known = {}

    def footprint(self, plan: KernelPlan) -> Footprint:
        if plan not in self._footprints:
            lowered = lower(plan, self._threads, self._policy, self._known)
            if plan.target.gpu:
                scratch = spilled_bytes(plan, lowered)
            else:
                scratch = lowered.schedule.scratch_bytes(plan.sizes, self._threads)
            self._footprints[plan] = Footprint(lowered.schedule.pool_bytes(plan.sizes), scratch)
        return self._footprints[plan]

    def scratches(self, plan: KernelPlan) -> list[int]:
        lowered, value = lower_kernels(plan, self._threads, self._known), Valuation(plan.sizes)
        return [value(x.scratch_bytes) for x in lowered]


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
