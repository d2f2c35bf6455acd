"""Where else to look for less memory: other formulas and encodings, and more ways to fuse."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from saturant.engine.costs.candidate import Candidate, CostModel, Operand
from saturant.engine.language.rulebook import BOUNDS
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution
from saturant.graph.plan import KernelPlan
from saturant.graph.sizes.valuation import Valuation

#: What all of the cheapest program's intermediates are priced at, in multiples of its cost, and
#: the share of the largest buffer's bytes below which they are free. The first saves most.
_PRICES = ((1000.0, 0.0), (1.0, 0.0), (1000.0, 0.6), (1000.0, 0.3))
#: A program is fused only if its intermediates differ from each other's by this share of a buffer.
_WORTH_TRYING = 0.1


def leaner_programs(
    space: Saturated, request: Request, base: Solution, smallest: KernelPlan
) -> Iterator[Solution]:
    """Each with its cheapest kernels. `smallest` is the leanest way to fuse the program `base`.

    A peak is made by the largest buffers, so some prices spare the other tensors.
    """

    def taken(node: Candidate) -> float:
        return node.bytes_written + node.scratch_bytes * request.threads

    def priced(price: float, free: float) -> CostModel:
        return lambda node: model(node) + price * taken(node) * (taken(node) > free)

    model, largest = request.guide, _largest_buffer(smallest)
    amounts = space.logical.problem(taken, request.target, request.sizes)
    seen = [own := amounts.cost(base.first.choice)]
    for price, share in _PRICES if own else ():
        seconds = dict(base.seconds)
        dearer = priced(price * (base.cost or 1.0) / own, share * largest)
        logical, first = space.choose(dearer, request, seconds)
        amount = amounts.cost(first.choice)
        if all(abs(amount - other) > _WORTH_TRYING * largest for other in seen):
            seen.append(amount)
            yield replace(space.fuse(logical, first, request, seconds), logical=base.logical)
        elif len(seen) == 1:
            return


def unbounded(space: Saturated, request: Request, base: Solution) -> Solution | None:
    """The same program without the rules that bound its search, if any of them fired."""
    if not any(map(base.fusions.run.matches.get, BOUNDS)):
        return None
    rules = tuple(rule for rule in space.book.rules if rule.name not in BOUNDS)
    wider = replace(space, book=replace(space.book, rules=rules))
    found = wider.fuse(base.logical, base.first, request, dict(base.seconds))
    return None if found.fusions.run.limits or found.second.timed_out else found


def _largest_buffer(plan: KernelPlan) -> int:
    written = {tensor for kernel in plan.kernels for tensor in kernel.written}
    buffers = written - {port.node for port in plan.graph.outputs}
    value = Valuation(plan.sizes)
    return max((Operand.of(plan.graph.nodes[x].type, value).bytes for x in buffers), default=0)
