"""Chooses among chains.

A chain holds every reader of its members. So in the tree where each producer hangs below the first
that all its readers lead to, its post-dominator, a chain is the top of a subtree, and one pass from
the leaves finds the cheapest choice exactly.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

from saturant.engine.chains.costs import ChainCosts
from saturant.engine.chains.space import ChainSpace, Offer

#: Each further point of a front needs at most this share of the memory of the one before.
_SMALLER = 0.93
#: A chain has to save this share of its kernels' cost, since its price is the less sure.
_MARGIN = 0.02


class _Way(NamedTuple):
    """A producer that runs alone, or the chain that it ends."""

    cost: float
    below: tuple[int, ...]
    """The subtrees that it leaves to other ways."""
    offer: Offer = ()


class Chaining(NamedTuple):
    """Some chains, what the plan then costs, and an estimate of its pool and of their scratch."""

    offers: tuple[Offer, ...]
    cost: float
    pool: int = 0
    scratch: int = 0

    @property
    def memory(self) -> int:
        return self.pool + self.scratch


class ChainChoice:
    def __init__(self, costs: ChainCosts) -> None:
        self._costs, self._space = costs, (space := costs.space)
        self._roots, children = _post_dominators(space)
        self._ways = [
            [_Way(sum(map(costs.alone, producer.numbers)), tuple(own))]
            for producer, own in zip(space.producers, children, strict=True)
        ]
        for offer in space.offers:
            inside = {member.producer for member in offer}
            below = tuple(x for member in inside for x in children[member] if x not in inside)
            self._ways[offer[-1].producer].append(_Way(costs.cost(offer), below, offer))

    def cheapest(self) -> Chaining:
        def pays(way: _Way) -> bool:
            alone = sum(self._ways[member.producer][0].cost for member in way.offer)
            return not way.offer or way.cost < alone * (1 - _MARGIN)

        return _chaining(self._solve([list(filter(pays, ways)) for ways in self._ways]))

    def front(self) -> list[Chaining]:
        """Choices that cost more and more, and by the estimates need less and less memory."""
        found: list[Chaining] = []
        pool = math.inf
        while pool >= 1 and (own := list(self._shrinking_scratch(pool))):
            found += own
            pool = max(point.pool for point in own) * _SMALLER
        kept: list[Chaining] = []
        for point in sorted(found, key=lambda point: point.cost):
            if not kept or point.memory <= kept[-1].memory * _SMALLER:
                kept.append(point)
        return [point for point in kept if point.offers]

    def _shrinking_scratch(self, pool: float) -> Iterator[Chaining]:
        """The cheapest choice within a pool, and then others whose chains have less scratch."""
        scratch = math.inf
        while chosen := self._solve(list(self._within(pool, scratch))):
            memories = [self._memory(*pair) for pair in chosen.items()]
            yield (point := _chaining(chosen, *map(max, zip(*memories, strict=True))))
            if point.scratch <= point.pool * (1 - _SMALLER):
                return
            scratch = point.scratch * _SMALLER**2

    def _within(self, pool: float, scratch: float) -> Iterator[list[_Way]]:
        for ways, memories in zip(self._ways, self._memories, strict=True):
            pairs = zip(ways, memories, strict=True)
            yield [way for way, own in pairs if own[0] <= pool and own[1] <= scratch]

    @cached_property
    def _memories(self) -> list[list[tuple[int, int]]]:
        return [[self._memory(at, way) for way in ways] for at, ways in enumerate(self._ways)]

    def _memory(self, last: int, way: _Way) -> tuple[int, int]:
        """The pool and the scratch while a way runs, if the producers run in their order."""
        inside = {member.producer for member in way.offer[:-1]}
        waiting = self._live[min(inside, default=last)] | self._live[last]
        pool = sum(self._pooled[x] for x in (waiting - inside) | {last})
        touched = self._pooled[last] + sum(self._pooled[x] for x in self._needs[last])
        if not way.offer and touched < pool * (1 - _SMALLER):
            pool = touched  # So small a kernel can run at another time.
        return pool, self._costs.scratch_bytes(way.offer)

    @cached_property
    def _pooled(self) -> list[int]:
        space = self._space
        written = (set(producer.written) - space.pinned for producer in space.producers)
        return [sum(map(space.bytes, tensors)) for tensors in written]

    @cached_property
    def _needs(self) -> list[list[int]]:
        readers = self._space.readers
        return [[x for x in live if at in readers[x]] for at, live in enumerate(self._live)]

    @cached_property
    def _live(self) -> list[set[int]]:
        """For each producer, the earlier ones that it or a later one reads."""
        live: list[set[int]] = [set() for _ in self._ways]
        for number, readers in enumerate(self._space.readers):
            for later in range(number + 1, max(readers, default=0) + 1):
                live[later].add(number)
        return live

    def _solve(self, ways: Sequence[Sequence[_Way]]) -> dict[int, _Way]:
        """The way of each producer whose results are whole, or nothing if these make no plan."""
        totals: list[float] = []
        best: list[int] = []
        for own in ways:
            sums = [way.cost + sum(totals[x] for x in way.below) for way in own]
            totals.append(min(sums, default=math.inf))
            best.append(sums.index(totals[-1]) if sums else -1)
        if any(totals[root] == math.inf for root in self._roots):
            return {}
        whole = list(self._roots)
        for number in whole:
            whole += ways[number][best[number]].below
        return {number: ways[number][best[number]] for number in whole}


def _chaining(chosen: dict[int, _Way], *memory: int) -> Chaining:
    offers = tuple(sorted(way.offer for way in chosen.values() if way.offer))
    return Chaining(offers, sum(way.cost for way in chosen.values()), *memory)


def _post_dominators(space: ChainSpace) -> tuple[list[int], list[list[int]]]:
    """The producers that have none, and those directly below each."""
    end = len(space.producers)
    parents = [end] * (end + 1)

    def meet(a: int, b: int) -> int:
        while a != b:
            a, b = (parents[a], b) if a < b else (a, parents[b])
        return a

    children: list[list[int]] = [[] for _ in parents]
    for number in reversed(range(end)):
        readers = space.readers[number]
        if readers and space.pinned.isdisjoint(space.producers[number].written):
            parents[number] = reduce(meet, readers)
        children[parents[number]].append(number)
    return children.pop(), children
