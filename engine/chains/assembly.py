"""Turns chosen chains into a plan's kernels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace

from saturant.engine.chains.costs import ChainCosts
from saturant.engine.chains.space import ChainSpace, Manner, Member, Offer
from saturant.engine.costs.candidate import CostModel
from saturant.engine.costs.scratch import Thrift
from saturant.graph import plan as p
from saturant.graph.chains import SlabNode, extended, narrowed, piece_node
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, evaluate
from saturant.graph.sizes.maps import IndexMap

Shares = Mapping[int, float]
"""For some kernels of the plan without chains, by their places, the part of their work."""


@dataclass(frozen=True)
class Chained:
    """A plan in which each of some chains has the place of its last member."""

    costs: ChainCosts
    offers: tuple[Offer, ...]
    plan: p.KernelPlan
    origins: tuple[Shares, ...]
    """What each of its kernels does."""
    thrifts: Mapping[int, Thrift] = field(default_factory=dict)
    """By the places that `origins` names."""

    @classmethod
    def of(cls, costs: ChainCosts, offers: tuple[Offer, ...]) -> Chained:
        space, lasts = costs.space, {offer.last.producer: offer for offer in offers}
        inside = {member.producer for offer in offers for member in offer.members}
        assembly = _Assembly(space)
        made: list[tuple[p.Kernel, Shares]] = []
        for at, producer in enumerate(space.producers):
            if offer := lasts.get(at):
                own = list((assembly.in_turn if offer.in_turn else assembly.side_by_side)(offer))
                weights = [sum(costs.alone(n) * x for n, x in parts.items()) for _, parts in own]
                whole = sum(weights)
                for (kernel, parts), weight in zip(own, weights, strict=True):
                    share = weight / whole if whole else 1 / len(own)
                    made.append((replace(kernel, cost=costs.cost(offer) * share), parts))
            elif at not in inside:
                pairs = zip(producer.kernels, producer.numbers, strict=True)
                made += [(replace(kernel, cost=costs.alone(n)), {n: 1.0}) for kernel, n in pairs]
        plan = extended(space.plan, assembly.nodes, [kernel for kernel, _ in made])
        return cls(costs, offers, plan, tuple(parts for _, parts in made))

    def with_thrifts(self, thrifts: Mapping[int, Thrift]) -> Chained:
        """The links of one chain must be given the same way to save."""
        kernels = []
        for kernel, parts in zip(self.plan.kernels, self.origins, strict=True):
            if own := [thrifts[x] for x in parts if x in thrifts]:
                cost = kernel.cost + _extra(thrifts, parts) - _extra(self.thrifts, parts)
                kernel = replace(own[0].applied(kernel), cost=cost)
            kernels.append(kernel)
        return replace(self, plan=replace(self.plan, kernels=tuple(kernels)), thrifts=thrifts)

    def kernel_costs(self, model: CostModel) -> list[float]:
        """What each of the plan's kernels costs under another model."""
        costs = self.costs.under(model)
        thrifts = {at: x._replace(cost=costs.thrift(at, x)) for at, x in self.thrifts.items()}
        return [x.cost for x in Chained.of(costs, self.offers).with_thrifts(thrifts).plan.kernels]


def _extra(thrifts: Mapping[int, Thrift], parts: Shares) -> float:
    return sum(thrifts[at].cost * share for at, share in parts.items() if at in thrifts)


class _Assembly:
    """Makes the kernels of chains, and the `nodes` for their pieces and totals."""

    def __init__(self, space: ChainSpace) -> None:
        self._space, self._graph = space, space.plan.graph
        self.nodes: list[Node] = []

    def _added(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self._graph.nodes) + len(self.nodes) - 1

    def _links(self, offer: Offer) -> Iterator[tuple[Member, int, p.Link]]:
        for member in offer.members:
            producer = self._space.producers[member.producer]
            rows = producer.numbers, producer.kernels, producer.slicings[member.axis].loops
            for number, kernel, (axis, unit, pitch) in zip(*rows, strict=True):
                yield member, number, p.Link(kernel, axis, unit, pitch.stripe(*member[2:]))

    def _slabs(self, offer: Offer) -> Iterator[p.Slab]:
        for member in (x for x in offer.members if x.producer in offer.inner):
            slicing = self._space.producers[member.producer].slicings[member.axis]
            for tensor, (along, pitch) in slicing.tensors.items():
                yield p.Slab(tensor, along, pitch.stripe(*member[2:]))

    def side_by_side(self, offer: Offer) -> Iterator[tuple[p.Kernel, Shares]]:
        """One kernel, and then one for each fold that is cut, which merges the blocks' totals."""
        blocks = ar.ceildiv(self._space.slices(offer.last), offer.last.step)
        links, merges, parts = [], [], {}
        for member, number, link in self._links(offer):
            kernel, parts[number] = link.kernel, 1.0
            if member.axis < 0:
                fold = self._space.fold(*member[:2])
                totals = self._added(fold.node(self._graph, blocks))
                kernel = fold.partial(totals, (0,))
                merges.append(fold.merging(totals, blocks))
            links.append(replace(link, kernel=replace(kernel, pieces=0)))
        yield _kernel(links, tuple(self._slabs(offer)), Axis(0, blocks)), parts
        yield from ((kernel, {}) for kernel in merges)

    def in_turn(self, offer: Offer) -> Iterator[tuple[p.Kernel, Shares]]:
        """Kernels for each block. A fold that is cut passes its total on from block to block."""
        links, slabs = list(self._links(offer)), list(self._slabs(offer))
        totals: dict[int, int] = {}
        for block in range(blocks := self._space.blocks(offer)):
            pieces = {slab.tensor: self._piece(slab, block) for slab in slabs}
            for member, number, link in links:
                if member.axis < 0:
                    adds = offer.manner is Manner.Accumulating and member == offer.last
                    kernel = self._folding(member, totals.get(number), adds, block == blocks - 1)
                    link, totals[number] = replace(link, kernel=kernel), kernel.writes
                extent = evaluate(link.extent, {})
                if part := link.stripe.of(block, extent):
                    kernel = narrowed(link, part.start, len(part), pieces)
                    flops = round(kernel.flops * (share := len(part) / extent))
                    yield replace(kernel, flops=flops, is_block=True), {number: share}

    def _folding(self, member: Member, earlier: int | None, adds: bool, is_last: bool) -> p.Kernel:
        """A block's kernel for a fold that is cut, given the tensor that the block before wrote."""
        fold = self._space.fold(*member[:2])
        if adds:
            result = self._space.producers[member.producer].written[0]
            type = self._graph.nodes[result].type
            so_far = Node(core.View(IndexMap.identity(type.shape)), (result,), type)
            return fold.added(result if is_last else self._added(so_far), earlier)
        if is_last:
            return fold.last(earlier)
        return fold.partial(self._added(fold.node(self._graph)), (), earlier)

    def _piece(self, slab: p.Slab, block: int) -> SlabNode:
        extent = evaluate(self._graph.nodes[slab.tensor].type.shape[slab.axis], {})
        part = slab.stripe.of(block, extent)
        node = piece_node(self._graph, slab, part.start, len(part))
        return SlabNode(self._added(node), slab.axis, part.start)


def _kernel(links: Sequence[p.Link], slabs: tuple[p.Slab, ...], blocks: Axis) -> p.Kernel:
    kernels, inner = [link.kernel for link in links], {slab.tensor for slab in slabs}
    last, made = kernels[-1], {x for kernel in kernels for x in kernel.written}
    written = dict.fromkeys(x for kernel in kernels for x in kernel.written if x not in inner)
    return p.Kernel(
        kind=max(kernels, key=lambda kernel: (kernel.kind == "contract", kernel.flops)).kind,
        axes=(blocks,),
        rows=(blocks,),
        steps=(p.Chain(last.steps[last.result].dtype, blocks.extent, tuple(links), slabs),),
        result=0,
        writes=last.writes,
        index=(),
        sources=tuple(dict.fromkeys(name for kernel in kernels for name in kernel.sources)),
        flops=sum(kernel.flops for kernel in kernels),
        after=tuple(dict.fromkeys(x for kernel in kernels for x in kernel.reads if x not in made)),
        also=tuple(p.KernelResult(x, (), 0) for x in written if x != last.writes),
    )
