"""The memory that a plan takes, and the same kernels in blocks that take less."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple, Protocol

from saturant.engine.costs.candidate import Candidate, CostModel
from saturant.engine.costs.scratch import Thrift
from saturant.engine.solution import Solution
from saturant.graph.plan import KernelPlan

#: The ways to save scratch, from the mildest.
_THRIFTS = [Thrift(n, sparing) for sparing in (False, True) for n in (0, 12, 8, 6, 4, 3, 2, 1)]
_THRIFTIEST = [thrift for thrift in _THRIFTS if thrift.strips == 1]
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


def tightened(solution: Solution, model: CostModel, gauge: Gauge, room: float) -> Solution | None:
    """The cheapest way to give the workers a step less scratch, and at most `room`, if any."""
    plan, chained = solution.final, solution.chained
    needs = gauge.scratches(plan)
    most = max(needs, default=0)
    wanted = min(room / gauge.footprint(plan).scratch, _STEP) * most
    # The blocks of a chain in turn save alike, so the one that needs most stands for them all.
    origins = chained.origins if chained else [(at,) for at in range(len(needs))]
    order = sorted(range(len(needs)), key=needs.__getitem__)
    large = {tuple(origins[at]): at for at in order if needs[at] > wanted and origins[at]}

    def tried(thrifts: Sequence[Thrift]) -> dict[tuple[int, ...], dict[Thrift, int]]:
        kernels = (thrift.applied(plan.kernels[at]) for at in large.values() for thrift in thrifts)
        found = iter(gauge.scratches(replace(plan, kernels=tuple(kernels))))
        return {own: {thrift: next(found) for thrift in thrifts} for own in large}

    least = max((min(own.values()) for own in tried(_THRIFTIEST).values()), default=0)
    is_hopeless = not plan.target.gpu and least * solution.threads > room
    if (limit := max(wanted, least)) >= most or is_hopeless:
        return None
    large = {own: at for own, at in large.items() if needs[at] > limit}
    options = tried(_THRIFTS)

    @cache
    def nodes(at: int) -> tuple[Candidate, ...]:
        ways = solution.members(solution.launches[at]).values()
        return tuple(
            filter(None, (solution.fusions.space.candidate(x, solution.work) for x in ways))
        )

    @cache
    def extra(work: tuple[Candidate, ...], thrift: Thrift) -> float:
        return thrift.extra(work, model, plan.target)

    thrifts = dict(chained.thrifts if chained else solution.thrifts)
    for own in large:
        fitting = (thrift for thrift, need in options[own].items() if need <= limit)
        costs = {thrift: [extra(nodes(at), thrift) for at in own] for thrift in fitting}
        cheapest = min(costs, key=lambda thrift: sum(costs[thrift]))
        thrifts |= {
            at: cheapest._replace(cost=x) for at, x in zip(own, costs[cheapest], strict=True)
        }
    if chained:
        return solution.noting(chained=chained.with_thrifts(thrifts))
    return replace(solution, thrifts=thrifts)
