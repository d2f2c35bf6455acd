"""The e-graph of chains: every way that the rules find to take blocks through a plan's kernels."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from enum import StrEnum
from functools import cache, cached_property
from typing import NamedTuple

from saturant.engine.chains.folds import CutFold
from saturant.engine.chains.producers import Producer, hull, producers_of
from saturant.engine.egraph.isolation import trusted_session
from saturant.engine.kernels.space import kernel_outputs
from saturant.engine.language.plain import CHAINS, plain_text
from saturant.graph.plan import KernelPlan
from saturant.graph.reachability import reachable
from saturant.graph.sizes.expr import Size, evaluate
from saturant.graph.sizes.valuation import Valuation
from saturant.graph.types import TensorType

#: To save memory, a tensor is worth a chain if the largest is at most this many times its size.
_WORTH_HIDING = 8
#: Blocks that run in turn have kernels of their own.
_MOST_IN_TURN = 16
#: A call that is this many times shorter than was assumed still has a block for each worker.
_SHORTER = 32
#: The totals of a fold's blocks may take this share of the tensor that the chain hides.
_TOTALS_SHARE = 1 / 4


class Member(NamedTuple):
    """A producer in a chain, with the slices that each block computes. See `joins` in the rules."""

    producer: int
    axis: int
    step: int
    before: int
    after: int


class Manner(StrEnum):
    """How a chain's blocks run, named as in the e-graph. Its value is the rule that offers it."""

    SideBySide = "offer-chain"
    InTurn = "offer-chain-in-turn"
    Accumulating = "offer-accumulating-chain"


class Offer(NamedTuple):
    """A chain, whose members run in this order."""

    members: tuple[Member, ...]
    inner: frozenset[int]
    """The producers that nothing else reads. The rest are its ends, whose results exist whole."""
    manner: Manner

    @property
    def in_turn(self) -> bool:
        return self.manner is not Manner.SideBySide

    @property
    def last(self) -> Member:
        return self.members[-1]

    @property
    def ends(self) -> list[Member]:
        return [member for member in self.members if member.producer not in self.inner]


class ChainSpace:
    def __init__(self, plan: KernelPlan, threads: int) -> None:
        self.plan, self.value, self._threads = plan, Valuation(plan.sizes), threads
        self.pinned = set(kernel_outputs(plan.graph))
        """The tensors that a call needs whole."""
        self.offers: list[Offer] = []
        self.seconds: Counter[str] = Counter()
        self.fold = cache(self._fold)

    @cached_property
    def producers(self) -> list[Producer]:
        return producers_of(self.plan)

    @cached_property
    def readers(self) -> list[list[int]]:
        """For each producer, the others that read it. Past them all is the caller, if it does."""
        users: dict[int, set[int]] = defaultdict(set)
        for number, producer in enumerate(self.producers):
            for tensor in producer.reads:
                users[tensor].add(number)
        for tensor in self.pinned:
            users[tensor].add(len(self.producers))
        found = (set().union(*(users[x] for x in own.written)) for own in self.producers)
        caller = [len(self.producers)]
        return [sorted(readers - {number}) or caller for number, readers in enumerate(found)]

    def bytes(self, tensor: int) -> int:
        return self._bytes(self.plan.graph.nodes[tensor].type)

    def _bytes(self, type: TensorType) -> int:
        return max(self.value(type.elements), 0) * type.dtype.bytes

    def _fold(self, producer: int, axis: int) -> CutFold:
        """What a negative axis cuts."""
        own = self.producers[producer]
        loop = own.slicings[axis].loops[0][0]
        assert loop is not None
        return CutFold(own.kernels[0], loop)

    def total_bytes(self, member: Member) -> int:
        """Those of one block's total, if a member is cut along a loop that it folds."""
        return self._bytes(self.fold(*member[:2]).type) if member.axis < 0 else 0

    def slices(self, member: Member) -> Size:
        return self.producers[member.producer].slicings[member.axis].slices

    def blocks(self, offer: Offer) -> int:
        return -(-max(self.value(self.slices(offer.last)), 1) // offer.last.step)

    def largest_inner(self) -> set[int]:
        """The tensors that some chain hides, and that have over half the bytes of the largest."""
        inner = {t for offer in self.offers for t in offer.inner}
        sizes = {x: self.bytes(x) for t in inner for x in self.producers[t].written}
        largest = max(sizes.values(), default=0)
        return {tensor for tensor, size in sizes.items() if 2 * size > largest}

    def saturate(self, frugal: bool, least_block: int, left_out: Collection[str]) -> None:
        """Offer chains for tensors that outgrow a cache or, if `frugal`, for the largest ones."""
        target = self.plan.target
        inner = {x for kernel in self.plan.kernels for x in kernel.written} - self.pinned
        largest = max(map(self.bytes, inner), default=0)
        large = max(largest // _WORTH_HIDING, 1) if frugal else target.worth_chaining(self._threads)
        if largest < large:
            return
        facts = self._facts(large, frugal)
        if not target.gpu:
            fewest = max(self._threads, 2)
            smallest = least_block if frugal else target.caches[1] // (2 * _WORTH_HIDING)
            facts["block-count"].append((fewest, max(largest // smallest, fewest)))
            facts["fewest-side-by-side"].append((fewest,))
        if target.gpu or frugal:  # On a CPU they are never faster than side by side.
            facts["block-count"].append((2, _MOST_IN_TURN))
            facts["most-in-turn"].append((_MOST_IN_TURN,))
        self._run(facts, left_out, frugal)

    def _facts(self, large: int, frugal: bool) -> dict[str, list[tuple[int, ...]]]:
        facts: dict[str, list[tuple[int, ...]]] = defaultdict(list)
        lengths: dict[tuple[Size, int], int] = {}
        for t, (producer, readers) in enumerate(zip(self.producers, self.readers, strict=True)):
            seen: Counter[Size] = Counter()
            for axis, slices in self._cuts(producer, frugal):
                seen[size := producer.slicings[axis].slices] += 1
                length = lengths.setdefault((size, seen[size]), len(lengths))
                facts["slices"].append((t, axis, slices))
                facts["length"].append((t, axis, length))
                if axis < 0 and self.fold(t, axis).is_summand(self.plan.graph):
                    facts["summand"].append((t, axis))
            facts["readers"].append((t, len(readers)))
            facts["reader"] += [(t, number, u) for number, u in enumerate(readers)]
            inside = (u for u in readers if u < len(self.producers))
            facts["reads"] += [row for u in inside for row in self._reads(u, t)]
            facts["large"] += [(t,)] * (sum(map(self.bytes, producer.written)) >= large)
        return facts

    def _cuts(self, producer: Producer, frugal: bool) -> Iterator[tuple[int, int]]:
        """The axes that a chain may be cut along, the outermost first, with their slices.

        A symbolic axis may be short in another call, and its blocks would then leave workers idle.
        So it is cut only to save memory, or along an image, whose blocks are many and small, and
        never on a GPU. Likewise, so is an inner axis where an outer one has slices enough.
        """
        encoding = self.plan.graph.nodes[producer.written[0]].type.encoding
        pixels = encoding.rows if encoding and encoding.role == "image" else ()
        for axis, slicing in producer.slicings.items():
            may_vary = (frugal or axis in pixels) and not self.plan.target.gpu
            if isinstance(slicing.slices, int) or may_vary:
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

    def _run(
        self, facts: Mapping[str, Sequence[Sequence[int]]], left_out: Collection[str], frugal: bool
    ) -> None:
        with closing(trusted_session()) as session:
            session.execute([plain_text(CHAINS, left_out)])
            for name, rows in facts.items():
                session.insert(name, rows)
            changed = True
            while changed:
                changed, _, seconds = session.iterate("exact")
                self.seconds.update(seconds)
            self.seconds.update(session.iterate("rounding")[2])
            tables = session.rows(["joins", *Manner.__members__])
        joined: dict[int, list[Member]] = defaultdict(list)
        for (blocks, *member), _, _ in tables["joins"]:
            joined[blocks].append(Member(*member))
        offers = {
            self._offer([x for x in joined[blocks] if x.producer >= first], manner)
            for manner in Manner
            for (blocks, first), _, _ in tables[manner.name]
        }
        kept = (x for x in offers if self._can_run(x) and (frugal or self._suits_short_calls(x)))
        self.offers = sorted(kept, key=lambda x: (x.members, x.manner))

    def _offer(self, joined: Sequence[Member], manner: Manner) -> Offer:
        """Of what has joined some blocks, all that hangs together with the last."""
        members = {member.producer: member for member in joined}
        last, near = max(members), defaultdict[int, list[int]](list)
        for t in members:
            for u in members.keys() & self.readers[t]:
                near[t].append(u)
                near[u].append(t)
        kept = sorted(reachable([last], near.__getitem__))
        inner = frozenset(t for t in kept if self.readers[t][-1] <= last)
        return Offer(tuple(members[x] for x in kept), inner, manner)

    def _suits_short_calls(self, offer: Offer) -> bool:
        is_fixed = isinstance(self.slices(offer.last), int)
        return is_fixed or self.blocks(offer) >= _SHORTER * self._threads

    def _can_run(self, offer: Offer) -> bool:
        if not offer.inner:
            return False
        if offer.in_turn:  # The blocks are laid out now.
            return all(self.producers[x.producer].slicings[x.axis].is_fixed for x in offer.members)
        folds = [member for member in offer.ends if member.axis < 0]
        hidden = max(self.bytes(self.producers[t].written[0]) for t in offer.inner)
        totals = sum(map(self.total_bytes, folds)) * self.blocks(offer)
        return totals <= hidden * _TOTALS_SHARE and all(self.fold(*x[:2]).can_merge for x in folds)
