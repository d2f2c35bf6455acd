"""The kernel e-graph from further off: for each piece of memory, the whole kernels that fill it.

A pool and a measured time belong to whole kernels, and are no sums over their nodes.

A kernel with several results counts as memory of its own, which each result may read at no cost.
Only those that the solution has are considered, and each result may leave for a kernel of its own.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from saturant.engine.extraction.problem import Choice, Option, Problem
from saturant.engine.solution import Solution
from saturant.graph.in_place import reads_own_row
from saturant.graph.reachability import reachable

#: The unfinished kernels that are kept for one set of loops.
_WIDTH = 48

Picks = tuple[tuple[int, int], ...]
"""E-classes, each with the position of its chosen option."""


class Variant(NamedTuple):
    """The cheapest kernel with some loops that reads some memory, or else a pair of bands."""

    cost: float
    reads: tuple[int, ...]
    """E-classes of memory, less those of inputs and constants."""
    picks: Picks
    """The first is that of the memory that it fills."""


class Variants:
    """The variants of all the memory that the outputs can need. The solution's own come first."""

    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        problem, ways = solution.problem, solution.fusions.space.ways
        self._problem = problem.pinned(solution.pins) if solution.pins else problem
        self._is_value = [bool(own) and own[0].at is not None for own in ways]
        self._is_given = [any(way.constructor == "Given" for way in own) for own in ways]
        self._is_built = [position >= 0 for position in solution.choice]
        self.joint = {start: own for start, own in solution.filled.items() if start not in own}
        """By the start of each kernel with several results, their memory."""
        self.of: dict[int, list[Variant]] = {}
        stack = [root for root in self._problem.roots if not self._is_given[root]]
        self.roots = tuple(dict.fromkeys(stack))
        while stack:
            if (memory := stack.pop()) not in self.of:
                self.of[memory] = self._variants(memory)
                stack += [read for variant in self.of[memory] for read in variant.reads]

    def problem(self, costs: dict[int, list[float | None]]) -> tuple[Problem, list[list[Variant]]]:
        """Choosing among the variants that have a cost, and the variant behind each option."""
        number = {memory: position for position, memory in enumerate(self.of)}
        priced = [
            [v._replace(cost=c) for v, c in zip(own, costs[memory], strict=True) if c is not None]
            for memory, own in self.of.items()
        ]
        classes = [
            [Option(v.cost, tuple(map(number.__getitem__, v.reads))) for v in own] for own in priced
        ]
        return Problem(classes, tuple(number[root] for root in self.roots)), priced

    def solved(self, chosen: list[Variant], **changes: Any) -> Solution:
        """The solution that consists of these variants."""
        choice: Choice = list(self.solution.choice)
        for variant in chosen:
            for eclass, position in variant.picks:
                choice[eclass] = position
        for memory, position in (variant.picks[0] for variant in chosen):
            choice[memory] = position  # A result may have left the kernel that also picks it.
        return replace(self.solution, choice=choice, **changes)

    def scratch(self, variant: Variant) -> int:
        """An estimate of what each worker needs for a kernel."""
        return int(sum(self._scratch.classes[c][position].cost for c, position in variant.picks))

    def overwritable(self, variant: Variant) -> list[int]:
        """The memory that it reads whose place its result could take, if lowering agrees."""
        space = self.solution.fusions.space
        launch, *values = (space.ways[c][position] for c, position in variant.picks)
        if launch.site is None or launch.site.is_joint or launch.site.nest.frame.is_in_order:
            return []
        nodes, nest = space.graph.nodes, launch.site.nest
        place = nodes[launch.site.writes].type, nest.store.index, nest.rows
        own: dict[int, bool] = {}
        for way in values:
            if way.constructor == "Load" and way.at and (read := way.children[0]) in variant.reads:
                is_own = reads_own_row(nodes[way.tensor].type, way.at.index, *place)
                own[read] = own.get(read, True) and is_own
        return [read for read, is_own in own.items() if is_own]

    @cached_property
    def _scratch(self) -> Problem:
        solution = self.solution
        return solution.fusions.space.problem(lambda node: node.scratch_bytes, solution.work)

    def _usable(self, eclass: int) -> list[tuple[int, Option]]:
        component = self._problem.component
        return [
            (position, option)
            for position, option in enumerate(self._problem.classes[eclass])
            if all(self._is_built[c] and component[c] < component[eclass] for c in option.children)
        ]

    def _variants(self, memory: int) -> list[Variant]:
        solution, ways = self.solution, self.solution.fusions.space.ways[memory]
        if memory in self.joint:
            picks = tuple((c, solution.choice[c]) for c in (memory, *self.joint[memory]))
            own, found = self._own(picks), self._completions(picks)
        else:
            launches = (p for p, _ in self._usable(memory) if not ways[p].place)
            found = [v for position in launches for v in self._completions(((memory, position),))]
            picks, way = ((memory, solution.choice[memory]),), ways[solution.choice[memory]]
            if way.place and memory not in solution.ways:
                return found
            own = Variant(0.0, way.children[:1], picks) if way.place else self._own(picks)
        return [own, *(v for v in found if (v.picks[0], v.reads) != (own.picks[0], own.reads))]

    def _own(self, picks: Picks) -> Variant:
        """The solution's kernel for some memory."""
        classes, choice, is_value = self._problem.classes, self.solution.choice, self._is_value

        def children(eclass: int) -> tuple[int, ...]:
            return classes[eclass][choice[eclass]].children

        members = [c for c, _ in picks]
        values = (x for c in members for x in children(c) if is_value[x])
        members += reachable(values, lambda c: filter(is_value.__getitem__, children(c)))
        reads = {x for c in members for x in children(c) if not (is_value[x] or self._is_given[x])}
        reads.discard(members[0])
        cost = sum(classes[c][choice[c]].cost for c in members)
        return Variant(cost, tuple(sorted(reads)), tuple((c, choice[c]) for c in members))

    def _completions(self, picks: Picks) -> list[Variant]:
        """Decide each value after all its users. Drafts that still need the same things merge."""
        launch = [self._problem.classes[eclass][position] for eclass, position in picks]
        roots = tuple(child for option in launch for child in option.children)
        bits: dict[int, int] = {picks[0][0]: 0}
        options: dict[int, list[tuple[int, float, int]]] = {}
        queue: list[int] = []

        def mask(children: tuple[int, ...]) -> int:
            wanted = 0
            for child in children:
                if child not in bits:
                    bits[child] = 0 if self._is_given[child] else 1 << len(bits)
                    queue.extend([child] * self._is_value[child])
                wanted |= bits[child]
            return wanted

        drafts: dict[int, tuple[float, Any]] = {mask(roots): (sum(x.cost for x in launch), None)}
        for value in queue:
            options[value] = [(p, o.cost, mask(o.children)) for p, o in self._usable(value)]
        for value in sorted(queue, key=self._problem.component.__getitem__, reverse=True):
            drafts = _decided(drafts, value, bits[value], options[value])
        reads = sorted(child for child in bits if not self._is_value[child])
        return [
            Variant(
                cost,
                tuple(c for c in reads if bits[c] & left),
                (*picks, *unwind(trail)),
            )
            for left, (cost, trail) in drafts.items()
        ]


def _decided(
    drafts: dict[int, tuple[float, Any]],
    value: int,
    bit: int,
    options: list[tuple[int, float, int]],
) -> dict[int, tuple[float, Any]]:
    after = {wanted: draft for wanted, draft in drafts.items() if not wanted & bit}
    for wanted, (cost, trail) in drafts.items():
        if wanted & bit:
            for position, own, children in options:
                left = wanted ^ bit | children
                if left not in after or cost + own < after[left][0]:
                    after[left] = cost + own, ((value, position), trail)
    if len(after) <= _WIDTH:
        return after
    cheapest = sorted(after, key=lambda wanted: after[wanted][0])
    simplest = sorted(cheapest, key=int.bit_count)
    return {wanted: after[wanted] for wanted in cheapest[: _WIDTH // 2] + simplest[: _WIDTH // 2]}


def unwind(trail: Any) -> list[Any]:
    """The items of a linked list of pairs, which ends in None."""
    items = []
    while trail is not None:
        item, trail = trail
        items.append(item)
    return items
