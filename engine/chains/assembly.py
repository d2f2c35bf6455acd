"""Turns chosen chains into a plan's kernels."""

from __future__ import annotations

from dataclasses import dataclass, replace

from saturant.engine.chains.costs import ChainCosts
from saturant.engine.chains.space import ChainSpace, Offer
from saturant.engine.costs.candidate import CostModel
from saturant.graph import plan as p
from saturant.graph.chains import unrolled
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis


@dataclass(frozen=True)
class Chained:
    """A plan in which each of some chains is one kernel, in the place of its last member."""

    costs: ChainCosts
    offers: tuple[Offer, ...]
    plan: p.KernelPlan

    @classmethod
    def of(cls, costs: ChainCosts, offers: tuple[Offer, ...]) -> Chained:
        space, ends = costs.space, {offer[-1].producer: offer for offer in offers}
        inside = {member.producer for offer in offers for member in offer}
        kernels: list[p.Kernel] = []
        for at, producer in enumerate(space.producers):
            if at in ends:
                kernels.append(_kernel(space, ends[at], costs.cost(ends[at])))
            elif at not in inside:
                pairs = zip(producer.kernels, producer.numbers, strict=True)
                kernels += [replace(kernel, cost=costs.alone(number)) for kernel, number in pairs]
        plan = replace(space.plan, kernels=tuple(kernels))
        return cls(costs, offers, unrolled(plan) if plan.target.gpu else plan)

    def kernel_costs(self, model: CostModel) -> list[float]:
        """What each of the plan's kernels costs under another model."""
        return [x.cost for x in Chained.of(self.costs.under(model), self.offers).plan.kernels]


def _kernel(space: ChainSpace, offer: Offer, cost: float) -> p.Kernel:
    links: list[p.Link] = []
    slabs: list[p.Slab] = []
    for member in offer:
        producer = space.producers[member.producer]
        slicing = producer.slicings[member.axis]
        for kernel, (axis, unit, pitch) in zip(producer.kernels, slicing.loops, strict=True):
            links.append(p.Link(kernel, axis, unit, pitch.stripe(*member[2:])))
        for tensor, (along, pitch) in slicing.tensors.items() if member is not offer[-1] else ():
            slabs.append(p.Slab(tensor, along, pitch.stripe(*member[2:])))
    kernels, last = [link.kernel for link in links], producer.kernels[0]
    dtype, blocks = last.steps[last.result].dtype, ar.ceildiv(slicing.slices, offer[-1].step)
    inner, axes = {slab.tensor for slab in slabs}, (Axis(0, blocks),)
    return p.Kernel(
        kind=max(kernels, key=lambda kernel: (kernel.kind == "contract", kernel.flops)).kind,
        axes=axes,
        rows=axes,
        steps=(p.Chain(dtype, blocks, tuple(links), tuple(slabs)),),
        result=0,
        writes=last.writes,
        index=(),
        sources=tuple(dict.fromkeys(name for kernel in kernels for name in kernel.sources)),
        flops=sum(kernel.flops for kernel in kernels),
        cost=cost,
        after=tuple(dict.fromkeys(x for kernel in kernels for x in kernel.reads if x not in inner)),
        also=tuple(p.KernelResult(tensor, (), 0) for tensor in producer.written[1:]),
    )
