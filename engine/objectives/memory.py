"""Plans that trade cost for a smaller pool."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from saturant.engine.costs.candidate import Candidate, CostModel
from saturant.engine.objectives.pareto import Point, front
from saturant.engine.objectives.variants import Variants
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution
from saturant.graph.plan import KernelPlan
from saturant.system.progress import timed

PoolOf = Callable[[KernelPlan], int]
"""The bytes of a plan's pool, which only lowering can tell."""

#: What all of the cheapest program's intermediates are priced at, in multiples of its cost.
_PRICES = (1000.0, 1.0)
#: Another program is fused only if its intermediates are at most this share of the cheapest one's.
_WORTH_TRYING = 0.98


@dataclass(eq=False)
class Trade:
    """A candidate, which becomes a plan only when its pool is asked for."""

    cost: float
    peak: int
    """Its live bytes without padding. No pool that runs its kernels in order is smaller."""
    make: Callable[[], Solution]
    pool_of: PoolOf

    @cached_property
    def solution(self) -> Solution:
        return self.make()

    @cached_property
    def pool(self) -> int:
        return self.pool_of(self.solution.plan)


class Trades:
    """The cheapest plan, and those on the fronts of several programs."""

    def __init__(self, space: Saturated, request: Request, pool_of: PoolOf) -> None:
        self._space, self._request, self._pool_of = space, request, pool_of
        base = space.solve(request)
        self.cheapest = Trade(base.cost, 0, lambda: base, pool_of)

    def within(self, limit: float) -> Trade | None:
        """The cheapest whose pool fits."""
        if self.cheapest.pool <= limit:
            return self.cheapest
        return next((t for t in self._all if t.peak <= limit and t.pool <= limit), None)

    def best(self, weight: float, pool_weight: float, limit: float) -> Trade | None:
        """The least weighted sum among those that fit. Of equal sums, the cheapest."""
        best, least = None, (float("inf"), 0.0)
        for trade in sorted(self._all, key=lambda t: weight * t.cost + pool_weight * t.peak):
            if (weight * trade.cost + pool_weight * trade.peak, trade.cost) < least:
                value = weight * trade.cost + pool_weight * trade.pool, trade.cost
                if trade.pool <= limit and value < least:
                    best, least = trade, value
        return best

    def pareto(self) -> list[Trade]:
        """Those that no other beats in both cost and pool, the cheapest first."""
        kept: list[Trade] = []
        for trade in self._all:
            if not kept or (trade.peak < kept[-1].pool and trade.pool < kept[-1].pool):
                is_tied = bool(kept) and trade.cost <= kept[-1].cost * (1 + 1e-9)
                kept[len(kept) - is_tied :] = [trade]
        return kept

    @cached_property
    def _all(self) -> list[Trade]:
        """By cost."""
        found = [trade for solution in self._programs() for trade in self._front(solution)]
        found.sort(key=lambda trade: trade.cost)
        # Sums in another order must not put an equal plan before the cheapest.
        ahead = sum(trade.cost < self.cheapest.cost * (1 - 1e-9) for trade in found)
        for trade in found[ahead:]:
            trade.cost = max(trade.cost, self.cheapest.cost)
        return [*found[:ahead], self.cheapest, *found[ahead:]]

    def _programs(self) -> Iterator[Solution]:
        """The cheapest program, and others that are chosen with a price on their intermediates."""
        space, request, base = self._space, self._request, self.cheapest.solution
        yield base
        written = space.logical.problem(_bytes_written, request.target, request.sizes)
        own = written.cost(base.first.choice)
        seen = {own}
        for price in _PRICES if own else ():
            seconds = dict(base.seconds)
            model = _with_price(request.guide, price * (base.cost or 1.0) / own)
            logical, first = space.choose(model, request, seconds)
            amount = written.cost(first.choice)
            if amount > own * _WORTH_TRYING:
                return
            if amount not in seen:
                seen.add(amount)
                yield replace(space.fuse(logical, first, request, seconds), logical=base.logical)

    def _front(self, solution: Solution) -> Iterator[Trade]:
        seconds = dict(solution.seconds)
        with timed("memory front", seconds, self._request.progress):
            variants = Variants(solution)
            points = front(variants)

        def trade(point: Point) -> Trade:
            def make() -> Solution:
                return variants.solved(point.variants, frugal=True, seconds=seconds)

            return Trade(point.cost, point.peak, make, self._pool_of)

        return map(trade, points)


def _bytes_written(node: Candidate) -> float:
    return node.bytes_written


def _with_price(model: CostModel, price: float) -> CostModel:
    return lambda node: model(node) + price * node.bytes_written
