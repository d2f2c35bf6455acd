"""Makes a template of the plan that a search found for a shortened model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from saturant.engine.kernels.constants import weight_bytes
from saturant.engine.repeats.induction import Doubts, Induction, induction
from saturant.engine.repeats.shortening import Shortened
from saturant.engine.repeats.stamping import KernelNotes, Template
from saturant.engine.search import Omitted, Saturated
from saturant.engine.solution import Solution
from saturant.graph.chains import members
from saturant.graph.plan import KernelPlan

#: How many places are tried for the start of the kernels that repeat.
_CUTS = 6
#: With fewer kernels before such places, they might have spanned layers if there had been more.
_LEAST_KERNELS = 3


def omitted(short: Shortened) -> Omitted:
    if not short.dropped:
        return Omitted()
    run = [at for at, x in enumerate(short.origins) if len(x) > 1]
    others = [at for at, x in enumerate(short.origins) if len(x) == 1]
    weights = weight_bytes(short.whole) - weight_bytes(short.graph)
    return Omitted(weights, run, others, 1 + short.dropped / short.kept)


def templates(
    short: Shortened, space: Saturated, solution: Solution, plan: KernelPlan, doubts: Doubts
) -> Iterator[Template]:
    """First those whose repeated kernels lie farthest from both ends of the run."""
    program, classes = solution.fusions.program, space.run.snapshot.classes
    plan = replace(plan, graph=replace(plan.graph, constants={}))
    own = len(program.graph.nodes)
    proved = (
        induction(short, space, program, doubts) if short.dropped else Induction(frozenset(), {})
    )
    general = proved.general.union(range(own, len(plan.graph.nodes)))
    moving = {classes[at] for at in short.moving - short.hidden}
    late = frozenset(at for at, eclass in enumerate(program.classes) if eclass in moving)
    notes = tuple(_notes(solution, plan, proved))
    cuts = _cuts(plan, proved.onward, short.kept) if short.dropped else [0]
    return (Template(plan, notes, own, general, proved.onward, late, cut) for cut in cuts)


def _cuts(plan: KernelPlan, onward: dict[int, int], kept: int) -> list[int]:
    """The places after kernels whose results are stored in all the layers, or in all but one.

    Where there is none, kernels take in several layers, and to repeat one would make a worse plan.
    """
    stored = {x: at for at, kernel in enumerate(plan.kernels) for x in kernel.written}
    steps = {x: onward[x] for x in stored if onward.get(x, x) != x and onward[x] in stored}
    cuts: set[int] = set()
    for tensor in steps.keys() - set(steps.values()):
        places: list[int] = []
        while tensor in steps and len(places) <= kept:
            places.append(stored[tensor] + 1)
            tensor = steps[tensor]
        cuts.update(places if len(places) >= kept - 2 else ())
    count = sum(len(members(plan.kernels[cut - 1])) for cut in cuts)
    ordered = sorted(cuts) if count >= _LEAST_KERNELS else []
    places = sorted(range(len(ordered)), key=lambda at: abs(2 * at - len(cuts) + 1))
    return [ordered[at] for at in places[:_CUTS]]


def _notes(solution: Solution, plan: KernelPlan, proved: Induction) -> Iterator[KernelNotes]:
    sources, place = plan.graph.sources, 0
    parts = (
        solution.chained.origins if solution.chained else [[x] for x in range(len(plan.kernels))]
    )
    for kernel, numbers in zip(plan.kernels, parts, strict=True):
        computed: set[int] = set()
        for launch in (solution.launches[number] for number in sorted(numbers)):
            ways = solution.members(launch)
            computed.update(x.tensor for x in ways.values() if x.constructor == "Compute")
            site = ways[launch].site
            place = site.writes if site else place
        named: dict[bool, set[str]] = defaultdict(set)
        for at in (*computed, *kernel.written):
            named[proved.onward.get(at) == at].update(sources[at])
        is_general = all(x in proved.general or proved.onward.get(x) == x for x in computed)
        yield place, is_general, frozenset(named[True] - named[False])
