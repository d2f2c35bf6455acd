"""Chooses among chains.

Each producer runs alone or in one chain. Going backwards through the plan, all that matters of the
later choices is which earlier producers they have taken. So one sweep finds the cheapest choice.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from saturant.engine.chains.costs import ChainCosts
from saturant.engine.chains.space import Manner, Offer
from saturant.graph.in_place import own_operands

#: Each further point of a front needs at most this share of the memory of the one before.
_SMALLER = 0.93
#: A chain has to save this share of its kernels' cost, since its price is the less sure.
_MARGIN = 0.02
#: The drafts that the sweep keeps. Only many branches side by side have more.
_WIDTH = 64


class _Way(NamedTuple):
    """A producer that runs alone, or a chain whose last member it is."""

    extra: float
    """What it costs beyond its producers alone."""
    offer: Offer | None
    pool: int
    """What it adds to that."""
    scratch: int


_Ways = Sequence[dict[int, list[_Way]]]
"""For each producer and each set of earlier ones that may join it, the cheapest first.

A set is bits, of which the lowest stands for the producer just before.
"""


class Chaining(NamedTuple):
    """Some chains, what the plan then costs, and an estimate of its pool and of their scratch."""

    offers: tuple[Offer, ...]
    cost: float
    pool: int
    scratch: int

    @property
    def memory(self) -> int:
        return self.pool + self.scratch


class ChainChoice:
    def __init__(self, costs: ChainCosts) -> None:
        self._costs, self._space = costs, costs.space
        self._held = cache(self._held_bytes)
        self._alone = [sum(map(costs.alone, x.numbers)) for x in self._space.producers]

    def cheapest(self) -> Chaining:
        def pays(offer: Offer) -> bool:
            return self._costs.cost(offer) < self._apart(offer) * (1 - _MARGIN)

        offers = list(filter(pays, self._space.offers))
        found = self._solve(self._ways(offers), math.inf, math.inf)
        assert found is not None
        return found

    def front(self) -> list[Chaining]:
        """Choices that cost more and more, and by the estimates need less and less memory."""
        ways = self._ways(self._space.offers)
        found: list[Chaining] = []
        pool = math.inf
        while pool >= 1 and (own := list(self._shrinking_scratch(ways, pool))):
            found += own
            pool = max(point.pool for point in own) * _SMALLER
        kept: list[Chaining] = []
        for point in sorted(found, key=lambda point: (point.cost, point.memory)):
            if not kept or point.memory <= kept[-1].memory * _SMALLER:
                kept.append(point)
        if found and (least := min(found, key=lambda x: (x.memory, x.cost))) not in kept:
            kept.append(least)
        return [point for point in kept if point.offers]

    def _shrinking_scratch(self, ways: _Ways, pool: float) -> Iterator[Chaining]:
        """The cheapest choice within a pool, and then others whose chains have less scratch."""
        scratch = math.inf
        while point := self._solve(ways, pool, scratch):
            yield point
            if not point.scratch:
                return
            is_small = point.scratch <= point.pool * (1 - _SMALLER)
            scratch = 0 if is_small else point.scratch * _SMALLER**2

    def _apart(self, offer: Offer) -> float:
        return sum(self._alone[member.producer] for member in offer.members)

    def _ways(self, offers: Sequence[Offer]) -> _Ways:
        ways = [defaultdict[int, list[_Way]](list) for _ in self._alone]
        for at, own in enumerate(ways):
            own[0].append(_Way(0.0, None, self._pooled[at] * (not self._replaced(at, at)), 0))
        found = (_Way(self._costs.cost(x) - self._apart(x), x, *self._memory(x)) for x in offers)
        for way in sorted(found, key=lambda way: way.extra):
            assert way.offer is not None
            *earlier, last = (member.producer for member in way.offer.members)
            rivals = ways[last][sum(1 << last - at - 1 for at in earlier)]
            if not any(x.pool <= way.pool and x.scratch <= way.scratch for x in rivals):
                rivals.append(way)
        return ways

    def _memory(self, offer: Offer) -> tuple[int, int]:
        """What a chain adds to the pool, and its scratch."""
        space, slabs, pool = self._space, self._costs.slab_bytes(offer), 0
        inside = {member.producer for member in offer.members}
        is_even = all(x.step == offer.last.step and not x.before + x.after for x in offer.members)
        for end in offer.ends:
            own, total = self._pooled[end.producer], space.total_bytes(end)
            replaced = self._replaced(end.producer, offer.last.producer) - inside
            if offer.manner is Manner.Accumulating and end == offer.last:
                others = (self._operands[x] for x in inside - {end.producer})
                pool += 0 if replaced.difference(*others) else max(own, total)
            elif end.axis < 0:  # In turn, the result takes the place of the last total.
                pool += max(own, total) if offer.in_turn else own + total * space.blocks(offer)
            elif offer.in_turn or not is_even or not replaced:
                pool += own
        return (pool + slabs, 0) if offer.in_turn else (pool, slabs)

    def _replaced(self, at: int, time: int) -> set[int]:
        """The producers whose place one's result can take, if it runs at some time."""
        return {x for x in self._overwritable[at] if self._space.readers[x][-1] <= time}

    def _held_bytes(self, at: int, waiting: int) -> int:
        """What is in the pool when a producer starts, if a set of earlier ones wait for it."""
        late = {at - 1 - bit for bit in range(waiting.bit_length()) if waiting >> bit & 1}
        needed = self._live[at].union(*(self._operands[x] for x in late))
        return sum(self._pooled[x] for x in needed - late)

    @cached_property
    def _operands(self) -> list[set[int]]:
        readers = self._space.readers
        return [{x for x in live if at in readers[x]} for at, live in enumerate(self._live)]

    @cached_property
    def _overwritable(self) -> list[list[int]]:
        space = self._space
        buffers = {x.written[0]: at for at, x in enumerate(space.producers) if self._pooled[at]}
        found = []
        for kernel, *bands in (producer.kernels for producer in space.producers):
            own = () if bands else own_operands(space.plan.graph, kernel, kernel.results[0])
            found.append([buffers[tensor] for tensor in own if tensor in buffers])
        return found

    @cached_property
    def _pooled(self) -> list[int]:
        space = self._space
        written = (set(producer.written) - space.pinned for producer in space.producers)
        return [sum(map(space.bytes, tensors)) for tensors in written]

    @cached_property
    def _live(self) -> list[set[int]]:
        """For each producer, the earlier ones that it or a later one reads."""
        live: list[set[int]] = [set() for _ in self._alone]
        for number, readers in enumerate(self._space.readers):
            for later in range(number + 1, min(readers[-1] + 1, len(live))):
                live[later].add(number)
        return live

    def _solve(self, ways: _Ways, pool: float, scratch: float) -> Chaining | None:
        """The cheapest choice among the ways that keep to some limits, if they make a plan."""
        drafts: dict[int, tuple[float, Any]] = {0: (0.0, None)}
        for at in reversed(range(len(ways))):
            after = {taken >> 1: draft for taken, draft in drafts.items() if taken & 1}
            free = [(taken >> 1, *draft) for taken, draft in drafts.items() if not taken & 1]
            for taken, extra, trail in free:
                for joining, own in (x for x in ways[at].items() if not x[0] & taken):
                    held = self._held(at, waiting := taken | joining)
                    fitting = (x for x in own if held + x.pool <= pool and x.scratch <= scratch)
                    way, rival = next(fitting, None), after.get(waiting)
                    if way and (rival is None or extra + way.extra < rival[0]):
                        after[waiting] = extra + way.extra, (way, held + way.pool, trail)
            if len(after) > _WIDTH:
                after = dict(sorted(after.items(), key=lambda item: item[1][0])[:_WIDTH])
            if not (drafts := after):
                return None
        (extra, trail), offers, most, most_scratch = drafts[0], [], 0, 0
        while trail:
            way, held, trail = trail
            offers += [way.offer] if way.offer else []
            most, most_scratch = max(most, held), max(most_scratch, way.scratch)
        return Chaining(tuple(offers), sum(self._alone) + extra, most, most_scratch)
