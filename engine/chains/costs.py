"""What a chain costs: its kernels' own work, as often as the blocks repeat it, nearer the core."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

from saturant.engine.chains.producers import memory_order
from saturant.engine.chains.space import ChainSpace, Member, Offer
from saturant.engine.costs.candidate import Candidate, CostModel, price
from saturant.engine.costs.scratch import Thrift
from saturant.graph.plan import Kernel, Product, Stripe
from saturant.graph.sizes.expr import Axis

#: The cycles that it takes to start a kernel in one block, as scattered elements.
_CALL_OVERHEAD = 200
#: Starting a run of memory takes as long as going through this many bytes of it.
_RUN_OVERHEAD = 256
#: Starting and storing a product's register tile takes as long as this many of its terms.
_TILE_OVERHEAD = 8
#: The fields of a candidate that grow with its work.
_AMOUNTS = (
    *("flops", "scattered", "bytes_read", "bytes_written"),
    *("bytes_packed", "bytes_reread", "spilled_bytes"),
)


class NodeWork(NamedTuple):
    """A node of the kernel e-graph, as it was priced in a kernel that runs alone."""

    candidate: Candidate
    tensor: int | None
    """What it loads or stores."""
    axes: frozenset[Axis] | None
    """For a load, the loops that its element depends on."""


class _Node(NamedTuple):
    candidate: Candidate
    moves: bool
    """Whether each block has its own part of it. A weight does not."""
    is_whole: bool
    """Whether it touches a tensor that is outside the chain."""


class _Pace(NamedTuple):
    """How a kernel runs in a chain."""

    blocks: int
    share: float
    """Its work over that of running alone."""
    workers: float
    """How many are busy with blocks of their own, on average, or 0 if the blocks run in turn."""
    efficiency: float
    working_set: int
    launches: bool
    total: int | None
    """The bytes of each block's total, if the kernel folds the loop that is cut."""


class ChainCosts:
    """`work` has the nodes of each of the plan's kernels."""

    def __init__(
        self, space: ChainSpace, work: Sequence[Sequence[NodeWork]], model: CostModel, threads: int
    ) -> None:
        self.space, self._model, self._work = space, model, work
        self._threads = threads
        # Layers repeat, so most kernels do the same work as an earlier one.
        self._numbers: dict[tuple[_Node, ...], int] = {}
        self._forms: list[tuple[_Node, ...]] = []
        self._form, self._priced = cache(self._form_of), cache(self._price)
        self._member, self._piece = cache(self._member_cost), cache(self._piece_bytes)
        self.alone, self.cost = cache(self._alone), cache(self._cost)

    def under(self, model: CostModel) -> ChainCosts:
        return ChainCosts(self.space, self._work, model, self._threads)

    def _alone(self, number: int) -> float:
        return sum(price(self._model, node.candidate) for node in self._work[number])

    def thrift(self, number: int, thrift: Thrift) -> float:
        """What it adds to the cost of one of the plan's kernels."""
        nodes = (node.candidate for node in self._work[number])
        return thrift.extra(nodes, self._model, self.space.plan.target)

    def _cost(self, offer: Offer) -> float:
        producers, blocks = self.space.producers, self.space.blocks(offer)
        inner = frozenset(x for member in offer.inner for x in producers[member].written)
        return sum(
            self._member(
                x, blocks, inner & producers[x.producer].tensors, x is offer.last, offer.in_turn
            )
            for x in offer.members
        )

    def slab_bytes(self, offer: Offer) -> int:
        """The most that is live between its kernels, in all the blocks that run at once."""
        producers, live, peak = self.space.producers, dict[int, int](), 0
        inner = (member for member in offer.members if member.producer in offer.inner)
        members = {x: member for member in inner for x in producers[member.producer].written}
        for member in reversed(offer.members):
            read = (members[x] for x in producers[member.producer].reads if x in members)
            live |= {x.producer: self._piece(x) for x in read}
            peak = max(peak, sum(live.values()))
            live.pop(member.producer, None)
        return peak * (1 if offer.in_turn else self._threads)

    def _piece_bytes(self, member: Member) -> int:
        whole = sum(map(self.space.bytes, self.space.producers[member.producer].written))
        slices = max(self.space.value(self.space.slices(member)), 1)
        return whole * (member.before + member.step + member.after) // slices

    def _member_cost(
        self, member: Member, blocks: int, inner: frozenset[int], is_last: bool, in_turn: bool
    ) -> float:
        producer, value = self.space.producers[member.producer], self.space.value
        loops, total = producer.slicings[member.axis].loops, 0.0
        for number, (axis, _, pitch) in zip(producer.numbers, loops, strict=True):
            stripe = pitch._replace(phase=value(pitch.phase)).stripe(*member[2:])
            extent = max(value(axis.extent), 1) if axis else 1
            covered, longest = _covered(stripe, extent, blocks), min(stripe.count, extent)
            workers = covered / (-(-blocks // self._threads) * longest) if axis else self._threads
            form, moving, fixed = self._form(number, axis, inner)
            pace = _Pace(
                min(blocks, covered),
                covered / extent,
                0 if in_turn else max(workers, 1),
                self._efficiency(member, self.space.plan.kernels[number], axis, longest),
                fixed + moving * longest // extent,
                is_last and number == producer.numbers[0],
                self.space.total_bytes(member) if member.axis < 0 else None,
            )
            total += self._priced(form, pace)
        return total

    def _form_of(
        self, number: int, axis: Axis | None, inner: frozenset[int]
    ) -> tuple[int, int, int]:
        """A number for what a kernel does, and the bytes that it touches: by block, and whole."""
        nodes = tuple(
            _Node(candidate, axes is None or axis in axes, tensor not in inner)
            for candidate, tensor, axes in self._work[number]
        )
        if (form := self._numbers.setdefault(nodes, len(self._forms))) == len(self._forms):
            self._forms.append(nodes)
        moving, fixed = (
            sum(x.bytes_read + x.bytes_written for x, moves, _ in nodes if moves is side)
            for side in (True, False)
        )
        return form, moving, fixed

    def _efficiency(self, member: Member, kernel: Kernel, axis: Axis | None, count: int) -> float:
        """What is left of a kernel's speed in blocks of so many trips."""
        products = [step for step in kernel.steps if isinstance(step, Product)]
        for step in products:
            if axis in step.k:
                depth = count * self._trips(x for x in step.k if x != axis)
                return depth / (depth + _TILE_OVERHEAD)
            if axis in step.m:  # Its last register tile is low, and so half wasted.
                rows = max(count * self._trips(x for x in step.m if x != axis), 1)
                filled = rows / (rows + -rows % self.space.plan.target.tile_rows / 2)
                return filled * self._steadiness(member)
        return 1.0 if products else self._steadiness(member)

    def _trips(self, axes: Iterable[Axis]) -> int:
        return math.prod(max(self.space.value(x.extent), 1) for x in axes)

    def _steadiness(self, member: Member) -> float:
        """What is left of its speed, where a block cuts memory into short runs."""
        if member.axis < 0:
            return 1.0
        producer, value = self.space.producers[member.producer], self.space.value
        type = self.space.plan.graph.nodes[producer.written[0]].type
        order, (_, pitch) = memory_order(type), producer.slicings[member.axis].primary
        inside = math.prod(value(type.shape[x]) for x in order[order.index(member.axis) + 1 :])
        run = max(member.step * pitch.period * inside * type.dtype.bytes, 1)
        return run / (run + _RUN_OVERHEAD)

    def _price(self, form: int, pace: _Pace) -> float:
        return sum(price(self._model, self._in_chain(x, pace)) for x in self._forms[form])

    def _in_chain(self, node: _Node, pace: _Pace) -> Candidate:
        alone, times = node.candidate, pace.share if node.moves else pace.blocks
        work: dict[str, Any] = {x: round(getattr(alone, x) * times) for x in _AMOUNTS}
        work["efficiency"] = alone.efficiency * pace.efficiency
        if not node.moves:  # Each block reads it, but ahead of the arithmetic that needs it.
            again = max(alone.bytes_reread, alone.bytes_read * (pace.blocks - 1))
            work |= {"bytes_read": alone.bytes_read, "bytes_reread": again}
        if alone.launches and pace.total is not None:  # Each block's is stored, and read again.
            work["bytes_read"] += pace.total * pace.blocks
            work["bytes_written"] += pace.total * pace.blocks
            work["working_set"] = 0 if pace.workers else 2 * pace.total // self._threads
        if not pace.workers:
            parts = alone.parallelism / (pace.blocks if pace.total is None else 1)
            return alone.but(launches=alone.launches * pace.blocks, parallelism=parts, **work)
        work["scattered"] += alone.launches * pace.blocks * _CALL_OVERHEAD
        work["working_set"] = 0 if node.is_whole else pace.working_set
        launches = alone.launches * (pace.launches + (pace.total is not None))
        return alone.but(launches=launches, parallelism=pace.workers, **work)


def _covered(stripe: Stripe, extent: int, blocks: int) -> int:
    """How many values all the blocks go through, those of halos as often as they are repeated."""
    edges = sum(len(stripe.of(block, extent)) for block in {0, blocks - 1})
    if blocks <= 2:
        return max(edges, 1)
    if stripe.of(1, extent) and extent >= (blocks - 2) * stripe.step:
        return edges + (blocks - 2) * min(stripe.count, extent)
    return -(-extent * stripe.count // stripe.step)  # It is a band, which few blocks meet.
