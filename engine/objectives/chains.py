"""A solution's kernels in chains, where that costs less or needs less memory."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from saturant.engine.chains.assembly import Chained
from saturant.engine.chains.choice import ChainChoice, Chaining
from saturant.engine.chains.costs import ChainCosts, NodeWork
from saturant.engine.chains.space import ChainSpace, Offer
from saturant.engine.correction.forcing import unchained
from saturant.engine.kernels.space import KernelNode
from saturant.engine.language.plain import CHAINS
from saturant.engine.search import Request
from saturant.engine.solution import Solution
from saturant.graph.errors import OptionError
from saturant.graph.plan import RuleUse
from saturant.system.progress import timed

#: The bytes of a block that repays its calls.
_LEAST_BLOCK = 1 << 13
#: How many forced chains are tried alone, since others may keep them off the front.
_LONE = 16


class Chains:
    """If `frugal`, chains are also offered where only the pool gains by them."""

    def __init__(
        self,
        solution: Solution,
        request: Request,
        frugal: bool = False,
        least_block: int = _LEAST_BLOCK,
    ) -> None:
        self._solution, self._request, self._seconds = solution, request, dict(solution.seconds)
        self.space = ChainSpace(solution.plan, request.threads)
        if CHAINS not in (left_out := solution.fusions.book.left_out):
            with timed("chain rules", self._seconds, request.progress):
                self.space.saturate(frugal, least_block, left_out)

    def cheapest(self) -> Solution:
        if not self.space.offers:
            return self._solution
        with timed("chain extraction", self._seconds, self._request.progress):
            found = ChainChoice(self._costs).cheapest()
        return self.solution(found.offers)

    def front(self) -> list[Chaining]:
        with timed("chain extraction", self._seconds, self._request.progress):
            return ChainChoice(self._costs).front() if self.space.offers else []

    def solution(self, offers: tuple[Offer, ...]) -> Solution:
        offered, taken = (Counter(x.manner for x in own) for own in (self.space.offers, offers))
        uses = tuple(
            RuleUse(x.value, CHAINS, count, x in taken, False, self.space.seconds[x.value])
            for x, count in sorted(offered.items())
        )
        chained = Chained.of(self._costs, offers) if offers else None
        return self._solution.noting(chained=chained, chain_rules=uses, seconds=self._seconds)

    @cached_property
    def _costs(self) -> ChainCosts:
        solution, request = self._solution, self._request
        kernels = (solution.members(launch).values() for launch in solution.launches)
        work = [list(filter(None, map(self._work, ways))) for ways in kernels]
        return ChainCosts(self.space, work, request.model, request.threads)

    def _work(self, way: KernelNode) -> NodeWork | None:
        candidate = self._solution.fusions.space.candidate(way, self._solution.work)
        if candidate is None or way.site is None:
            return None
        if candidate.kind == "load" and way.at:
            return NodeWork(candidate, way.tensor, way.at.axes)
        is_first = way.constructor in ("Launch", "Resident")
        stored = way.site.writes if is_first else way.tensor if candidate.kind == "store" else None
        return NodeWork(candidate, stored, None)


def with_chains(solution: Solution, request: Request) -> Solution:
    """The cheapest way to chain its kernels, which may be not at all unless chains are forced."""
    best = Chains(solution, request).cheapest()
    if not (missing := unchained(best, request.force)):
        return best
    chains = Chains(solution, request, frugal=True)
    lone = [(x,) for x in chains.space.offers if x.manner in missing or CHAINS in missing]
    found = map(chains.solution, [*(point.offers for point in chains.front()), *lone[:_LONE]])
    if not (fitting := [x for x in found if not unchained(x, request.force)]):
        cause = "no block can pass through two kernels in that way"
        raise OptionError(f"force: no plan uses {missing[0]!r}: {cause}")
    return min(fitting, key=lambda x: sum(kernel.cost for kernel in x.final.kernels))
