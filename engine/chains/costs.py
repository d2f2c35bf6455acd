"""What a chain costs: its kernels' own work, as often as the blocks repeat it, nearer the core."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from saturant.engine.chains.producers import memory_order
from saturant.engine.chains.space import ChainSpace, Member, Offer
from saturant.engine.costs.candidate import Candidate, CostModel, price
from saturant.graph.plan import Kernel, Product, Stripe
from saturant.graph.sizes.expr import Axis

#: The cycles that it takes to start a kernel in one block, as scattered elements.
_CALL_OVERHEAD = 200
#: Starting a run of memory takes as long as going through this many bytes of it.
_RUN_OVERHEAD = 256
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
    """How many are busy, on average."""
    efficiency: float
    working_set: int
    launches: bool


class ChainCosts:
    """`work` has the nodes of each of the plan's kernels."""

    def __init__(
        self, space: ChainSpace, work: Sequence[Sequence[NodeWork]], model: CostModel, threads: int
    ) -> None:
        self.space, self._model, self._work = space, model, work
        self._threads, self._is_gpu = threads, space.plan.target.gpu is not None
        # Layers repeat, so most kernels do the same work as an earlier one.
        self._numbers: dict[tuple[_Node, ...], int] = {}
        self._forms: list[tuple[_Node, ...]] = []
        self._form, self._priced = cache(self._form_of), cache(self._price)
        self._member, self._piece = cache(self._member_cost), cache(self._piece_bytes)
        self.alone = cache(self._alone)

    def under(self, model: CostModel) -> ChainCosts:
        return ChainCosts(self.space, self._work, model, self._threads)

    def _alone(self, number: int) -> float:
        return sum(price(self._model, node.candidate) for node in self._work[number])

    def cost(self, offer: Offer) -> float:
        producers, last = self.space.producers, offer[-1]
        inner = frozenset(x for member in offer[:-1] for x in producers[member.producer].written)
        blocks = -(-self._slices(last) // last.step)
        return sum(
            self._member(x, blocks, inner.intersection(producers[x.producer].tensors), x is last)
            for x in offer
        )

    def scratch_bytes(self, offer: Offer) -> int:
        """The most that is live between its kernels, in all the blocks that run at once."""
        producers, live, peak = self.space.producers, dict[int, int](), 0
        members = {x: member for member in offer[:-1] for x in producers[member.producer].written}
        for member in reversed(offer):
            read = (members[x] for x in producers[member.producer].reads if x in members)
            live |= {x.producer: self._piece(x) for x in read}
            peak = max(peak, sum(live.values()))
            live.pop(member.producer, None)
        return peak * (1 if self._is_gpu else self._threads)

    def _slices(self, member: Member) -> int:
        slicing = self.space.producers[member.producer].slicings[member.axis]
        return max(self.space.value(slicing.slices), 1)

    def _piece_bytes(self, member: Member) -> int:
        whole = sum(map(self.space.bytes, self.space.producers[member.producer].written))
        return whole * (member.before + member.step + member.after) // self._slices(member)

    def _member_cost(
        self, member: Member, blocks: int, inner: frozenset[int], is_last: bool
    ) -> float:
        producer, value = self.space.producers[member.producer], self.space.value
        loops, total = producer.slicings[member.axis].loops, 0.0
        steady = self._steadiness(member)
        for number, (axis, _, pitch) in zip(producer.numbers, loops, strict=True):
            stripe = pitch._replace(phase=value(pitch.phase)).stripe(*member[2:])
            extent = max(value(axis.extent), 1) if axis else 1
            covered, longest = _covered(stripe, extent, blocks), min(stripe.count, extent)
            workers = covered / (-(-blocks // self._threads) * longest) if axis else self._threads
            form, moving, fixed = self._form(number, axis, inner)
            pace = _Pace(
                min(blocks, covered),
                covered / extent,
                max(workers, 1),
                steady * self._filled(self.space.plan.kernels[number], axis, longest),
                fixed + moving * longest // extent,
                is_last and number == producer.numbers[0],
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

    def _steadiness(self, member: Member) -> float:
        """What is left of its speed, where a block cuts memory into short runs."""
        producer, value = self.space.producers[member.producer], self.space.value
        type = self.space.plan.graph.nodes[producer.written[0]].type
        order, (_, pitch) = memory_order(type), producer.slicings[member.axis].primary
        inside = math.prod(value(type.shape[x]) for x in order[order.index(member.axis) + 1 :])
        run = max(member.step * pitch.period * inside * type.dtype.bytes, 1)
        return run / (run + _RUN_OVERHEAD)

    def _filled(self, kernel: Kernel, axis: Axis | None, count: int) -> float:
        """The same for a product whose last register tile is low, and so half wasted."""
        for step in kernel.steps:
            if isinstance(step, Product) and axis in step.m:
                others = math.prod(self.space.value(x.extent) for x in step.m if x != axis)
                rows = max(count * others, 1)
                return rows / (rows + -rows % self.space.plan.target.tile_rows / 2)
        return 1.0

    def _price(self, form: int, pace: _Pace) -> float:
        return sum(price(self._model, self._in_chain(x, pace)) for x in self._forms[form])

    def _in_chain(self, node: _Node, pace: _Pace) -> Candidate:
        alone, times = node.candidate, pace.share if node.moves else pace.blocks
        work: dict[str, Any] = {x: round(getattr(alone, x) * times) for x in _AMOUNTS}
        work["efficiency"] = alone.efficiency * pace.efficiency
        if not node.moves:  # Each block reads it, but ahead of the arithmetic that needs it.
            again = max(alone.bytes_reread, alone.bytes_read * (pace.blocks - 1))
            work |= {"bytes_read": alone.bytes_read, "bytes_reread": again}
        if self._is_gpu:
            launches, parts = alone.launches * pace.blocks, alone.parallelism / pace.blocks
            return replace(alone, launches=launches, parallelism=parts, **work)
        work["scattered"] += alone.launches * pace.blocks * _CALL_OVERHEAD
        working_set = 0 if node.is_whole else pace.working_set
        launches = alone.launches * pace.launches
        return replace(
            alone, launches=launches, parallelism=pace.workers, working_set=working_set, **work
        )


def _covered(stripe: Stripe, extent: int, blocks: int) -> int:
    """How many values all the blocks go through, those of halos as often as they are repeated."""
    edges = sum(len(stripe.of(block, extent)) for block in {0, blocks - 1})
    if blocks <= 2:
        return max(edges, 1)
    if stripe.of(1, extent) and extent >= (blocks - 2) * stripe.step:
        return edges + (blocks - 2) * min(stripe.count, extent)
    return -(-extent * stripe.count // stripe.step)  # It is a band, which few blocks meet.
