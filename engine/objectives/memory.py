"""Plans that trade cost for less memory: a smaller pool, and less scratch."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

from saturant.engine.objectives.chains import Chains
from saturant.engine.objectives.footprints import Footprint, Gauge, tightened
from saturant.engine.objectives.pareto import Point, fronts
from saturant.engine.objectives.programs import leaner_programs
from saturant.engine.objectives.variants import Variants
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution
from saturant.system.progress import timed

#: The plan with the least pool is chained too, if it costs this many times the cheapest.
_WORTH_CHAINING = 1.001
#: Blocks are made smaller only while scratch is more than this share of a plan's memory.
_WORTH_TIGHTENING = 0.02


@dataclass(eq=False)
class Trade:
    """A candidate, which becomes a plan only when its memory is asked for."""

    cost: float
    peak: int
    """Its live bytes without padding. No pool that runs its kernels in order is smaller."""
    make: Callable[[], Solution]
    gauge: Gauge

    @cached_property
    def solution(self) -> Solution:
        return self.make()

    @cached_property
    def footprint(self) -> Footprint:
        return self.gauge.footprint(self.solution.final)

    @property
    def bytes(self) -> int:
        return self.footprint.total


class Trades:
    """The cheapest plan, and those on the fronts of several programs."""

    def __init__(self, space: Saturated, request: Request, gauge: Gauge) -> None:
        self._space, self._request, self._gauge = space, request, gauge
        self._base = space.solve(request)
        best = Chains(self._base, request).cheapest()
        cost = sum(x.cost for x in best.final.kernels) if best.chained else best.cost
        self.cheapest = Trade(cost, 0, lambda: best, gauge)

    def within(self, limit: float) -> Trade | None:
        """The cheapest that fits."""
        if self.cheapest.bytes <= limit:
            return self.cheapest
        return next((t for t in self._by_cost(lambda _: limit) if t.bytes <= limit), None)

    def best(self, weight: float, byte_weight: float, limit: float) -> Trade | None:
        """The least weighted sum among those that fit. Of equal sums, the cheapest."""
        best, least = None, math.inf

        def room(cost: float) -> float:
            return min((least - weight * cost) / byte_weight, limit)

        # The likeliest to win sets a bound, which spares lowering most of the others.
        likely = min(self._all, key=lambda trade: weight * trade.cost + byte_weight * trade.peak)
        for trade in itertools.chain([likely], self._by_cost(room)):
            value = weight * trade.cost + byte_weight * trade.bytes
            if trade.bytes <= limit and (not best or (value, trade.cost) < (least, best.cost)):
                best, least = trade, value
        return best

    def pareto(self) -> list[Trade]:
        """Those that no other beats in both cost and memory, the cheapest first."""
        kept: list[Trade] = []
        for trade in self._by_cost(lambda _: kept[-1].bytes - 1 if kept else math.inf):
            if not kept or trade.bytes < kept[-1].bytes:
                is_tied = bool(kept) and trade.cost <= kept[-1].cost * (1 + 1e-9)
                kept[len(kept) - is_tied :] = [trade]
        return kept

    def _by_cost(self, room: Callable[[float], float]) -> Iterator[Trade]:
        """Those that may fit the bytes which `room` gives for a cost, also in smaller blocks."""
        numbers = itertools.count()
        waiting = [(trade.cost, next(numbers), trade) for trade in self._all]
        heapq.heapify(waiting)
        while waiting:
            cost, _, trade = heapq.heappop(waiting)
            if trade.peak <= room(cost):
                yield trade
                if trade.footprint.pool <= room(cost) and (tighter := self._tighter(trade)):
                    heapq.heappush(waiting, (tighter.cost, next(numbers), tighter))

    def _tighter(self, trade: Trade) -> Trade | None:
        if trade.solution.chained or trade.footprint.scratch <= _WORTH_TIGHTENING * trade.bytes:
            return None
        if (solution := tightened(trade.solution, self._request.model, self._gauge)) is None:
            return None
        cost = trade.cost + max(solution.cost - trade.solution.cost, 0.0)
        return Trade(cost, trade.footprint.pool, lambda: solution, self._gauge)

    @cached_property
    def _all(self) -> list[Trade]:
        """By cost."""
        base = self._base
        front = self._front(base)
        found = [*front, *self._chained(base, front)]
        for other in leaner_programs(self._space, self._request, base, _smallest(front, base).plan):
            front = self._front(other)
            found += [*front, *self._chained(other, front)]
        found.sort(key=lambda trade: trade.cost)
        # Sums in another order must not put an equal plan before the cheapest.
        ahead = sum(trade.cost < self.cheapest.cost * (1 - 1e-9) for trade in found)
        for trade in found[ahead:]:
            trade.cost = max(trade.cost, self.cheapest.cost)
        return [*found[:ahead], self.cheapest, *found[ahead:]]

    def _front(self, solution: Solution) -> list[Trade]:
        seconds = dict(solution.seconds)
        with timed("memory front", seconds, self._request.progress):
            variants = Variants(solution)
            points = fronts(variants, self._request.threads)

        def trade(point: Point) -> Trade:
            def make() -> Solution:
                return variants.solved(point.variants, frugal=True, seconds=seconds)

            return Trade(point.cost, point.peak, make, self._gauge)

        return list(map(trade, points))

    def _chained(self, solution: Solution, front: list[Trade]) -> Iterator[Trade]:
        """The chains of a program's cheapest kernels, and of those with the least pool."""
        bases, smallest = [replace(solution, frugal=True)], _smallest(front, solution)
        if smallest.cost > solution.cost * _WORTH_CHAINING:
            bases.append(smallest)
        for chains in (Chains(base, self._request, frugal=True) for base in bases):
            for point in chains.front():
                make = partial(chains.solution, point.offers)
                yield Trade(point.cost, point.scratch, make, self._gauge)


def _smallest(front: list[Trade], default: Solution) -> Solution:
    return min(front, key=lambda trade: trade.peak).solution if front else default
