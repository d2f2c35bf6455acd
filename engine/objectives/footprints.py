"""The memory that a plan takes, and the same kernels in blocks that take less."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from saturant.engine.costs.candidate import CostModel
from saturant.engine.costs.scratch import Thrift
from saturant.engine.solution import Solution, with_thrift
from saturant.graph.plan import KernelPlan

#: The ways to save scratch, from the mildest.
_THRIFTS = [Thrift(n, sparing) for sparing in (False, True) for n in (0, 12, 8, 6, 4, 3, 2, 1)]
#: One step leaves a worker at most this share of its scratch, where it can.
_STEP = 0.8


class Footprint(NamedTuple):
    """Bytes at the example sizes."""

    pool: int
    scratch: int
    """That of all workers."""

    @property
    def total(self) -> int:
        return self.pool + self.scratch


class Gauge(Protocol):
    """Tells what only lowering knows."""

    def footprint(self, plan: KernelPlan) -> Footprint: ...

    def scratches(self, plan: KernelPlan) -> Sequence[int]:
        """What one worker needs for each kernel. The kernels need not make a whole program."""


def tightened(solution: Solution, model: CostModel, gauge: Gauge) -> Solution | None:
    """The cheapest way to give the workers a step less scratch, if there is any."""
    plan = solution.plan
    needs = gauge.scratches(plan)
    most = max(needs, default=0)
    large = [at for at, need in enumerate(needs) if need > _STEP * most]
    tried = (with_thrift(plan.kernels[at], thrift) for at in large for thrift in _THRIFTS)
    found = iter(gauge.scratches(replace(plan, kernels=tuple(tried))))
    options = {at: {thrift: next(found) for thrift in _THRIFTS} for at in large}
    limit = max([_STEP * most, *(min(own.values()) for own in options.values())])
    if limit >= most:
        return None
    thrifts = dict(solution.thrifts)
    for at in (at for at in large if needs[at] > limit):
        usual = solution.kernel_cost(at, model, None)
        costs = {
            thrift: max(solution.kernel_cost(at, model, thrift) - usual, 0.0)
            for thrift, need in options[at].items()
            if need <= limit
        }
        cheapest = min(costs, key=costs.__getitem__)
        thrifts[at] = cheapest._replace(cost=costs[cheapest])
    return replace(solution, thrifts=thrifts)
