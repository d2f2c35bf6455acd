"""The e-graph of chains: every way that the rules find to take blocks through a plan's kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from typing import NamedTuple

from saturant.engine.chains.producers import Producer, hull, producers_of
from saturant.engine.egraph.isolation import trusted_session
from saturant.engine.kernels.space import kernel_outputs
from saturant.engine.language.rulebook import CHAINS
from saturant.engine.language.scope import FOLDER
from saturant.graph.plan import KernelPlan
from saturant.graph.sizes.expr import evaluate
from saturant.graph.sizes.valuation import Valuation

RULES = FOLDER / CHAINS / "blocks.egg"
OFFERING_RULE = "offer-chain"

#: To save memory, a tensor is worth a chain if the largest is at most this many times its size.
_WORTH_HIDING = 8
#: On a GPU each block has kernels of its own.
_MOST_GPU_BLOCKS = 16


class Member(NamedTuple):
    """A producer in a chain, with the slices that each block computes. See `joins` in the rules."""

    producer: int
    axis: int
    step: int
    before: int
    after: int


Offer = tuple[Member, ...]
"""A chain, in the order in which it runs. Only its last member's results exist whole."""


class ChainSpace:
    def __init__(self, plan: KernelPlan, threads: int) -> None:
        self.plan, self.value, self._threads = plan, Valuation(plan.sizes), threads
        self.pinned = set(kernel_outputs(plan.graph))
        """The tensors that a call needs whole."""
        self.offers: list[Offer] = []
        self.seconds = 0.0

    @cached_property
    def producers(self) -> list[Producer]:
        return producers_of(self.plan)

    @cached_property
    def readers(self) -> list[list[int]]:
        """For each producer, the others that read its results."""
        users: dict[int, set[int]] = defaultdict(set)
        for number, producer in enumerate(self.producers):
            for tensor in producer.reads:
                users[tensor].add(number)
        found = (set().union(*(users[x] for x in own.written)) for own in self.producers)
        return [sorted(readers - {number}) for number, readers in enumerate(found)]

    def bytes(self, tensor: int) -> int:
        type = self.plan.graph.nodes[tensor].type
        return max(self.value(type.elements), 0) * type.dtype.bytes

    def saturate(self, frugal: bool, least_block: int) -> None:
        """Offer chains for tensors that outgrow a cache or, if `frugal`, for the largest ones."""
        target = self.plan.target
        inner = {x for kernel in self.plan.kernels for x in kernel.written} - self.pinned
        largest = max(map(self.bytes, inner), default=0)
        # While a tensor fits the shared cache, prefetching hides what a chain would save.
        cached = target.caches[2] // (2 if target.gpu else 2 * max(self._threads, 2))
        large = max(largest // _WORTH_HIDING, 1) if frugal else max(cached, target.caches[1])
        if largest >= large:
            fewest = 2 if target.gpu else max(self._threads, 2)
            smallest = least_block if frugal else target.caches[1] // (2 * _WORTH_HIDING)
            most = _MOST_GPU_BLOCKS if target.gpu else max(largest // smallest, fewest)
            self._run(self._facts(large, frugal) | {"block-count": [(fewest, most)]})

    def _facts(self, large: int, frugal: bool) -> dict[str, list[tuple[int, ...]]]:
        facts: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        for t, (producer, readers) in enumerate(zip(self.producers, self.readers, strict=True)):
            facts["producer"].append((t,))
            facts["slices"] += [(t, *pair) for pair in self._cuts(producer, frugal)]
            if self.pinned.isdisjoint(producer.written):
                facts["readers"].append((t, len(readers)))
                facts["reader"] += [(t, number, u) for number, u in enumerate(readers)]
                facts["reads"] += [row for u in readers for row in self._reads(u, t)]
                facts["large"] += [(t,)] * (sum(map(self.bytes, producer.written)) >= large)
        return facts

    def _cuts(self, producer: Producer, frugal: bool) -> Iterator[tuple[int, int]]:
        """The axes that a chain may be cut along, the outermost first, with their slices.

        A symbolic axis may be short in another call, and its blocks would then leave workers idle.
        So it is cut only to save memory, and never on a GPU. Likewise, so is an inner axis where
        an outer one has slices enough.
        """
        for axis, slicing in producer.slicings.items():
            if isinstance(slicing.slices, int) or (frugal and not self.plan.target.gpu):
                yield axis, (slices := self.value(slicing.slices))
                if not frugal and slices >= _WORTH_HIDING * self._threads:
                    return

    def _reads(self, u: int, t: int) -> Iterator[tuple[int, ...]]:
        """For each axis of a reader, the first of a producer's that its slices move along."""
        reader, producer = self.producers[u], self.producers[t]
        for a in reader.slicings:
            for b, slicing in producer.slicings.items():
                read = {x: at for x, at in slicing.tensors.items() if x in reader.reads}
                pitches = {pitch for _, pitch in read.values()}
                reach = hull([reader.reach(a, x, along) for x, (along, _) in read.items()])
                if reach and len(pitches) == 1:
                    period, phase = (pitch := pitches.pop()).period, evaluate(pitch.phase, {})
                    yield u, a, t, b, reach.stride, reach.low - phase, reach.high - phase, period
                    break

    def _run(self, facts: Mapping[str, Sequence[Sequence[int]]]) -> None:
        with closing(trusted_session()) as session:
            session.execute([RULES.read_text("utf-8")])
            for name, rows in facts.items():
                session.insert(name, rows)
            changed = True
            while changed:
                changed, _, seconds = session.iterate(CHAINS)
                self.seconds += sum(seconds.values())
            tables = session.rows(["joins", "Chain"])
        joined: dict[int, list[Member]] = defaultdict(list)
        for (blocks, *member), _, _ in tables["joins"]:
            joined[blocks].append(Member(*member))
        self.offers = sorted(
            tuple(sorted(member for member in joined[blocks] if member.producer >= first))
            for (blocks, first), _, _ in tables["Chain"]
        )
