"""The front of cost against live bytes in one kernel e-graph, by dynamic programming.

Kernels run in the order of the tensors that they write. Going backwards through that order, all
that matters of the later kernels is the set of memory that they still need, their cost, and their
peak so far. So the choices that need the same set merge, and only their front is kept. A kernel
whose result can take the place of an operand that no later one needs holds the two as one.

What is sized by a kernel's result lies in a later pool, and cannot reuse the first. So each of the
two has its own peak, and those add. So does the scratch of the kernel that needs most.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Collection
from operator import itemgetter
from typing import Any, NamedTuple

from saturant.engine.costs.candidate import Operand
from saturant.engine.objectives.variants import Variant, Variants, unwind
from saturant.graph.sizes.expr import symbols_of
from saturant.graph.sizes.valuation import Valuation

#: The drafts that are kept at each step: a count of work shared among the steps, within limits.
_WORK, _NARROWEST, _WIDEST = 60_000, 4, 400
#: Scratch below this share of the smallest pool is not worth a search of its own.
_NOTABLE = 0.02


class Point(NamedTuple):
    """Kernels that compute the outputs."""

    peak: int
    """The most bytes of intermediates that are live at once."""
    cost: float
    variants: list[Variant]


class _Way(NamedTuple):
    """A variant, with what it means for memory."""

    variant: Variant
    scratch: int
    overwritable: int
    """As bits."""


class _Draft(NamedTuple):
    """The kernels from some step to the end."""

    peak: int
    outlook: float
    """Their cost, and the least that the memory which they need can cost."""
    needed: int
    """That memory, as bits."""
    live: int
    """Its bytes in the first pool."""
    late: int
    """Those in later pools."""
    late_peak: int
    """Their part of `peak`."""
    scratch: int
    """The part of `peak` that is scratch."""
    trail: Any


def fronts(variants: Variants, workers: int, hidden: Collection[int] = ()) -> list[Point]:
    """The front without scratch, which smaller blocks may all but save, and the one with it.

    The `hidden` tensors are taken to need no memory.
    """
    points = _front(variants, 0, hidden)
    most = max((variants.scratch(v) for point in points for v in point.variants), default=0)
    if workers * most <= _NOTABLE * points[0].peak:
        return points
    known = {frozenset(point.variants) for point in points}
    return points + [
        x for x in _front(variants, workers, hidden) if frozenset(x.variants) not in known
    ]


def _front(variants: Variants, workers: int, hidden: Collection[int]) -> list[Point]:
    """Points that no other beats in both memory and cost, the smallest first."""
    sweep = _Sweep(variants, workers, hidden)
    drafts = [sweep.start()]
    for whole, *bands in sweep.groups:
        # A concatenation is live until its first band is reached.
        for memory in (whole, *bands):
            drafts = sweep.step(drafts, memory, keeps=memory == whole and bool(bands))
        # A kernel's several results are live until its start is.
        for held in [whole] if bands else variants.joint.get(whole, ()):
            drafts = [sweep.release(draft, held) for draft in drafts]
    return [Point(d.peak - d.scratch, d.outlook, unwind(d.trail)) for d in _best(drafts)]


class _Sweep:
    def __init__(self, variants: Variants, workers: int, hidden: Collection[int]) -> None:
        solution = variants.solution
        space, component = solution.fusions.space, solution.problem.component
        tensor = {m: space.regions[m][0].dest for m in variants.of if m not in variants.joint}
        time = {memory: (dest, math.inf) for memory, dest in tensor.items()}
        time |= {m: (x.writes, m) for m in variants.joint if (x := solution.ways[m].site)}
        order = sorted(variants.of, key=lambda m: (time[m], component[m]), reverse=True)
        self.groups = [list(group) for _, group in itertools.groupby(order, time.__getitem__)]
        free = {*hidden, *(port.node for port in space.graph.outputs)}
        self._bytes, self._late = dict.fromkeys(order, 0), dict.fromkeys(order, 0)
        for whole, *_ in self.groups:
            if whole in tensor and tensor[whole] not in free:
                type = space.graph.nodes[tensor[whole]].type
                is_late = not symbols_of(*type.shape).isdisjoint(space.graph.count_nodes)
                pool = self._late if is_late else self._bytes
                pool[whole] = Operand.of(type, Valuation(solution.sizes)).bytes
        self._place = {memory: place for place, memory in enumerate(reversed(order))}
        self._least = {memory: min(v.cost for v in own) for memory, own in variants.of.items()}
        self._variants, self._workers = variants, workers
        self._width = min(max(_WORK // max(len(order), 1), _NARROWEST), _WIDEST)

    def start(self) -> _Draft:
        roots = self._variants.roots
        needed = sum(1 << self._place[root] for root in roots)
        live, late = (sum(pool[root] for root in roots) for pool in (self._bytes, self._late))
        outlook = sum(self._least[root] for root in roots)
        return _Draft(live + late, outlook, needed, live, late, late, 0, None)

    def step(self, drafts: list[_Draft], memory: int, keeps: bool) -> list[_Draft]:
        """Choose a kernel for `memory` in each draft that needs it."""
        place, sizes, lates, least = self._place, self._bytes, self._late, self._least
        bit = 1 << place[memory]
        after = [draft for draft in drafts if not draft.needed & bit]
        if len(after) == len(drafts):
            return drafts
        ending = (0, 0, 0) if keeps else (sizes[memory], lates[memory], bit)
        choices, starts = self._undominated(memory), self._variants.joint.keys()
        for draft in drafts:
            for variant, need, overwritable in choices if draft.needed & bit else ():
                is_joint = bool(starts) and not starts.isdisjoint(variant.reads)
                freed, late_freed, settled = (0, 0, 0) if is_joint else ending
                peak, outlook, needed, live, late, late_peak, scratch, trail = draft
                outlook += variant.cost - least[memory]
                shares = bool(overwritable & ~needed)
                for read in variant.reads:
                    if not needed >> place[read] & 1:
                        needed |= 1 << place[read]
                        live += sizes[read]
                        late += lates[read]
                        outlook += least[read]
                first_peak = max(peak - late_peak - scratch, live - shares * freed)
                late_peak = max(late_peak, late - shares * late_freed)
                scratch = max(scratch, need)
                peak = first_peak + late_peak + scratch
                held = needed ^ settled, live - freed, late - late_freed, late_peak, scratch
                after.append(_Draft(peak, outlook, *held, (variant, trail)))
        return self._thinned(after)

    def release(self, draft: _Draft, memory: int) -> _Draft:
        bit = 1 << self._place[memory]
        if not draft.needed & bit:
            return draft
        live, late = draft.live - self._bytes[memory], draft.late - self._late[memory]
        return draft._replace(needed=draft.needed ^ bit, live=live, late=late)

    def _undominated(self, memory: int) -> list[_Way]:
        variants, place = self._variants, self._place
        kept: list[_Way] = []
        for variant in sorted(variants.of[memory], key=lambda v: (v.cost, len(v.reads))):
            if any(place[read] >= place[memory] for read in variant.reads):
                continue
            need = self._workers and self._workers * variants.scratch(variant)
            bits = sum(1 << place[read] for read in variants.overwritable(variant))
            rivals = (x for x in kept if x.scratch <= need and not bits & ~x.overwritable)
            if not any(set(rival.variant.reads).issubset(variant.reads) for rival in rivals):
                kept.append(_Way(variant, need, bits))
        return kept

    def _thinned(self, drafts: list[_Draft]) -> list[_Draft]:
        """By set of needs, the front. Of too many sets, the cheapest, smallest and their front."""
        alike: dict[int, list[_Draft]] = defaultdict(list)
        for draft in drafts:
            alike[draft.needed].append(draft)
        drafts = [draft for group in alike.values() for draft in _best(group)]
        if len(drafts) <= self._width:
            return drafts
        half = self._width // 2
        cheapest = sorted(drafts, key=itemgetter(1))[:half]
        smallest = sorted(drafts, key=itemgetter(0, 3, 1))[:half]
        return list({id(d): d for d in (*cheapest, *smallest, *_best(drafts)[:half])}.values())


def _best(drafts: list[_Draft]) -> list[_Draft]:
    if len(drafts) < 2:
        return drafts
    kept: list[_Draft] = []
    for draft in sorted(drafts, key=itemgetter(0, 1)):
        if not kept or draft.outlook < kept[-1].outlook * (1 - 1e-12):
            kept.append(draft)
    return kept
