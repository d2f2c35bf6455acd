"""Plans that trade cost for less memory: a smaller pool, and less scratch."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property, partial

from saturant.engine.objectives.chains import Chains, with_chains
from saturant.engine.objectives.footprints import Footprint, Gauge, tightened
from saturant.engine.objectives.pareto import Point, fronts
from saturant.engine.objectives.programs import leaner_programs, unbounded
from saturant.engine.objectives.variants import Variants
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution
from saturant.graph.records import dataclass
from saturant.system.progress import timed

#: Other kernels than the cheapest may cost this many times as much, to make way for chains.
_AFFORDABLE = 1.08
#: The pool of a plan with chains is taken to be at least this share of its estimate.
_SURE = 0.8
#: The rules run again without their bounds only if each plan holds this many bytes,
_WORTH_UNBINDING = 1 << 18
#: and if none fits a limit at this many times the least cost.
_GOOD_ENOUGH = 1.05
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

    def __init__(
        self, space: Saturated, request: Request, gauge: Gauge, cheapest: Solution | None = None
    ) -> None:
        self._space, self._request, self._gauge = space, request, gauge
        self._base = space.solve(request)
        best = cheapest or with_chains(self._base, request)
        self.cheapest = Trade(_cost(best), 0, lambda: best, gauge)

    def within(self, limit: float) -> Trade | None:
        """The cheapest that fits."""
        if self.cheapest.bytes <= limit:
            return self.cheapest

        def fitting(trades: list[Trade]) -> Trade | None:
            return next(
                (t for t in self._by_cost(trades, lambda _: limit) if t.bytes <= limit), None
            )

        first = fitting(self._bounded)
        if first and first.cost <= self.cheapest.cost * _GOOD_ENOUGH:
            return first
        dearest = first.cost if first else math.inf
        second = fitting([trade for trade in self._unbounded if trade.cost < dearest])
        return min(filter(None, (first, second)), key=lambda trade: trade.cost, default=None)

    def best(self, weight: float, byte_weight: float, limit: float) -> Trade | None:
        """The least weighted sum among those that fit. Of equal sums, the cheapest."""
        best, least = None, math.inf

        def room(cost: float) -> float:
            return min((least - weight * cost) / byte_weight, limit)

        # The likeliest to win sets a bound, which spares lowering most of the others.
        likely = min(self._all, key=lambda trade: weight * trade.cost + byte_weight * trade.peak)
        seeds = [likely] * self._obeys(likely)
        while seeds and (tighter := self._tighter(seeds[-1], seeds[-1].bytes - 1)):
            seeds.append(tighter)
        for trade in itertools.chain(seeds, self._by_cost(self._all, room)):
            value = weight * trade.cost + byte_weight * trade.bytes
            if trade.bytes <= limit and (not best or (value, trade.cost) < (least, best.cost)):
                best, least = trade, value
        return best

    def pareto(self) -> list[Trade]:
        """Those that no other beats in both cost and memory, the cheapest first."""
        kept: list[Trade] = []
        for trade in self._by_cost(self._all, lambda _: kept[-1].bytes - 1 if kept else math.inf):
            if not kept or trade.bytes < kept[-1].bytes:
                is_tied = bool(kept) and trade.cost <= kept[-1].cost * (1 + 1e-9)
                kept[len(kept) - is_tied :] = [trade]
        return kept

    def _by_cost(self, trades: list[Trade], room: Callable[[float], float]) -> Iterator[Trade]:
        """Those that may fit the bytes which `room` gives for a cost, also in smaller blocks."""
        numbers = itertools.count()
        waiting = [(trade.cost, next(numbers), trade) for trade in trades]
        heapq.heapify(waiting)
        while waiting:
            cost, _, trade = heapq.heappop(waiting)
            if trade.peak <= room(cost) and self._obeys(trade):
                yield trade
                if tighter := self._tighter(trade, room(cost)):
                    heapq.heappush(waiting, (tighter.cost, next(numbers), tighter))

    def _obeys(self, trade: Trade) -> bool:
        return not self._request.force or self._space.obeys(trade.solution, self._request)

    def _tighter(self, trade: Trade, room: float) -> Trade | None:
        pool, scratch = trade.footprint
        if pool > room or scratch <= _WORTH_TIGHTENING * trade.bytes:
            return None
        solution = tightened(trade.solution, self._request.model, self._gauge, room - pool)
        if solution is None:
            return None
        cost = trade.cost + max(_cost(solution) - _cost(trade.solution), 0.0)
        return Trade(cost, trade.footprint.pool, lambda: solution, self._gauge)

    @property
    def _all(self) -> list[Trade]:
        return [*self._bounded, *self._unbounded]

    @cached_property
    def _unbounded(self) -> list[Trade]:
        """Those that the rules which keep the search small would not allow."""
        if min((trade.peak for trade in self._bounded if trade.peak), default=0) < _WORTH_UNBINDING:
            return []
        wider = unbounded(self._space, self._request, self._base)
        return self._behind(self._of_program(wider, True)[1]) if wider else []

    @cached_property
    def _bounded(self) -> list[Trade]:
        base = self._base
        front, found = self._of_program(base, True)
        for other in leaner_programs(self._space, self._request, base, _smallest(front, base).plan):
            found += self._of_program(other, False)[1]
        return [self.cheapest, *self._behind(found)]

    def _behind(self, trades: list[Trade]) -> list[Trade]:
        """Sums in another order must not put an equal plan before the cheapest."""
        for trade in trades:
            if trade.cost >= self.cheapest.cost * (1 - 1e-9):
                trade.cost = max(trade.cost, self.cheapest.cost)
        return trades

    def _of_program(self, solution: Solution, thorough: bool) -> tuple[list[Trade], list[Trade]]:
        """A program's front without chains, and all its candidates.

        Chains are sought for its cheapest kernels, for those with the least pool, and if
        `thorough` for those that would have a small one if chains hid the largest tensors.
        """
        variants, request = Variants(solution), self._request
        front = self._front(variants)
        chains = [Chains(replace(solution, frugal=True), request, frugal=True)]
        bases = [_smallest(front, solution)]
        if thorough and (hidden := chains[0].space.largest_inner()):
            rest = self._front(variants, hidden)
            cheap = [trade for trade in rest if trade.cost <= solution.cost * _AFFORDABLE]
            bases.append(_smallest(cheap, solution))
        seen = [solution.ways]
        for base in bases:
            if base.ways not in seen:
                seen.append(base.ways)
                chains.append(Chains(base, request, frugal=True))
        return front, [*front, *(trade for own in chains for trade in self._chained(own))]

    def _front(self, variants: Variants, hidden: Collection[int] = ()) -> list[Trade]:
        seconds = dict(variants.solution.seconds)
        with timed("memory front", seconds, self._request.progress):
            points = fronts(variants, 0 if hidden else self._request.threads, hidden)

        def trade(point: Point) -> Trade:
            def make() -> Solution:
                return variants.solved(point.variants, frugal=True, seconds=seconds)

            return Trade(point.cost, point.peak, make, self._gauge)

        return list(map(trade, points))

    def _chained(self, chains: Chains) -> Iterator[Trade]:
        for point in chains.front():
            least = round(point.pool * _SURE) + point.scratch
            yield Trade(point.cost, least, partial(chains.solution, point.offers), self._gauge)


def _cost(solution: Solution) -> float:
    return sum(x.cost for x in solution.final.kernels) if solution.chained else solution.cost


def _smallest(front: list[Trade], default: Solution) -> Solution:
    return min(front, key=lambda trade: trade.peak).solution if front else default
