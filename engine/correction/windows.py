"""Windows: a few kernels of a plan as a program of their own, with a move made in it.

A window reads and writes the memory that its kernels did. So its cheapest kernels could take their
place in the plan, and the difference in cost is what the move is worth.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from saturant.engine import segments
from saturant.engine.costs.candidate import CostModel
from saturant.engine.costs.kernel import KernelWork
from saturant.engine.extraction.moves import LocalMove
from saturant.engine.extraction.problem import Problem
from saturant.engine.extraction.ranking import Solver
from saturant.engine.kernels.space import is_hosted, kernel_outputs
from saturant.engine.logical.space import LogicalSpace, Optimised
from saturant.engine.solution import Fusions, Solution
from saturant.graph.errors import RuleError
from saturant.graph.graph import Graph, Node, Port
from saturant.graph.ops import core, jagged

#: Their kernels follow offsets back to the steps that made them, which a window would cut off.
_JAGGED = (*segments.COLUMNS, *segments.FOLDS, jagged.Offsets, jagged.Head, jagged.Search)


class KernelWindow(NamedTuple):
    """Inputs and constants are numbered as they occur, so equal layers have equal windows."""

    nodes: tuple[Node, ...]
    folded: frozenset[int]
    outputs: tuple[int, ...]
    size: int
    """How many of its nodes a call computes."""


class Footing(NamedTuple):
    """One kernel of a plan, by the e-classes of the logical e-graph."""

    cost: float
    computes: frozenset[int]
    reads: frozenset[int]
    writes: frozenset[int]


class Cutter:
    """Cuts windows out of one solution, whose kernel e-graph has the costs in `problem`."""

    def __init__(
        self,
        logical: LogicalSpace,
        solution: Solution,
        problem: Problem,
        times: Callable[[int], float],
    ) -> None:
        self._logical, self._choice = logical, solution.first.choice
        self.kernels = [_footing(solution, problem, launch) for launch in solution.launches]
        self._times = times
        self.copies = [max(map(times, kernel.writes)) for kernel in self.kernels]
        """How often the whole model has each kernel."""
        self._makers: dict[int, set[int]] = defaultdict(set)
        self._writers: dict[int, set[int]] = defaultdict(set)
        self._readers: dict[int, set[int]] = defaultdict(set)
        for number, kernel in enumerate(self.kernels):
            for eclass in kernel.computes | kernel.writes:
                self._makers[eclass].add(number)
            for eclass in kernel.writes:
                self._writers[eclass].add(number)
            for eclass in kernel.reads:
                self._readers[eclass].add(number)
        program = solution.fusions.program
        self._kept = {program.classes[at] for at in kernel_outputs(program.graph)}
        nodes = zip(program.classes, program.graph.nodes, strict=True)
        self._given = {c for c, node in nodes if isinstance(node.op, core.Input) or is_hosted(node)}

    def changed(self, move: LocalMove) -> frozenset[int]:
        """The kernels that compute what a move leaves, or read a constant that it does."""
        is_constant = self._logical.is_constant
        own = (self._readers[c] if is_constant(c) else self._makers[c] for c in move.left)
        return frozenset().union(*own)

    def around(self, move: LocalMove) -> frozenset[int]:
        """Those, and the kernels before and after them that might take in a part of the move."""
        nodes, changed = self._logical.nodes, self.changed(move)
        found = set(changed)
        for eclass, position in move.taken.items():
            node = nodes[eclass][position]
            if eclass in move.left and node.op.kind in ("view", "encode"):
                found |= self._readers[eclass]
            for operand in node.children:
                # What many kernels need, such as a mask, would tie all their windows together.
                needing, own = self._readers[operand] | self._makers[operand], self._times(operand)
                copies = (max(self.copies[at] / own, 1) - (at in changed) for at in needing)
                is_local = math.fsum(copies) <= 2
                if is_local and not self._logical.is_constant(operand):
                    found |= self._writers[operand] or self._makers[operand]
        # The bands of a concatenation go together.
        bands = (self._writers[c] for at in found for c in self.kernels[at].writes)
        return frozenset(found.union(*bands))

    def window(self, move: LocalMove, kernels: frozenset[int]) -> KernelWindow | None:
        """None if the move reaches a task or a jagged step, or no kernel."""
        logical = self._logical
        written = {c for at in kernels for c in self.kernels[at].writes}
        wanted = [
            c
            for at in sorted(kernels)
            for c in sorted(self.kernels[at].writes)
            if c in self._kept or not self._readers[c] <= kernels
            if c in move.taken or c not in move.left
        ]
        nodes: list[Node] = []
        position: dict[int, int] = {}
        folded: set[int] = set()
        constant: set[int] = set()
        stack = wanted[::-1]
        while stack:
            eclass = stack[-1]
            own = move.taken.get(eclass, self._choice[eclass])
            node, at = logical.nodes[eclass][own], len(nodes)
            is_there = eclass in self._given or (self._writers[eclass] and eclass not in written)
            if eclass in position:
                stack.pop()
            elif isinstance(node.op, core.Input) or (is_there and eclass not in move.taken):
                position[eclass] = at
                nodes.append(Node(core.Input(at, type := logical.type_of(eclass)), (), type))
            elif missing := [child for child in node.children if child not in position]:
                stack += missing[::-1]
            else:
                position[eclass] = at
                made = logical.node(eclass, own, tuple(position[c] for c in node.children))
                nodes.append(_renumbered(made, at))
                if logical.is_constant(eclass) and constant.issuperset(made.inputs):
                    constant.add(at)
                    folded.update([at] * logical.kinds[eclass][own].is_folded)
        if not wanted or any(is_hosted(x) or isinstance(x.op, _JAGGED) for x in nodes):
            return None
        outputs: list[int] = []
        for at in dict.fromkeys(position[eclass] for eclass in wanted):
            if at in folded or isinstance(nodes[at].op, core.Input | core.Constant):
                nodes.append(Node(core.Copy(len(outputs)), (at,), nodes[at].type))
                at = len(nodes) - 1
            outputs.append(at)
        size = sum(bool(node.inputs) and at not in folded for at, node in enumerate(nodes))
        return KernelWindow(tuple(nodes), frozenset(folded), tuple(outputs), size)


def _footing(solution: Solution, problem: Problem, launch: int) -> Footing:
    members, classes = solution.members(launch), solution.fusions.program.classes
    computes, reads, writes = set(), set(), set()
    for way in members.values():
        reads.update(solution.fusions.space.needed_by(way))
        if way.constructor == "Load":
            reads.add(way.tensor)
        elif way.constructor == "Compute":
            computes.add(way.tensor)
        elif way.site and way.constructor != "Started":
            writes.add(way.tensor if way.place else way.site.writes)
    cost = sum(problem.classes[c][solution.choice[c]].cost for c in members)
    return Footing(cost, *(frozenset(classes[at] for at in x) for x in (computes, reads, writes)))


def _renumbered(node: Node, number: int) -> Node:
    """An input or a constant under another number. Any other node stays as it is."""
    if isinstance(node.op, core.Input):
        return replace(node, op=core.Input(number, node.type))
    if isinstance(node.op, core.Constant):
        return replace(node, op=core.Constant(f"w{number}", node.type))
    return node


def _side_by_side(windows: Sequence[KernelWindow]) -> tuple[Optimised, list[list[int]]]:
    """One program that holds several windows, and the outputs of each in it."""
    position: dict[Node, int] = {}
    folded: set[int] = set()
    outputs = []
    for window in windows:
        own: list[int] = []
        for node in window.nodes:
            moved = replace(node, inputs=tuple(own[x] for x in node.inputs))
            own.append(position.setdefault(_renumbered(moved, len(position)), len(position)))
        folded.update(own[at] for at in window.folded)
        outputs.append([own[at] for at in window.outputs])
    nodes = tuple(position)
    inputs = _ports(at for at, node in enumerate(nodes) if isinstance(node.op, core.Input))
    results = _ports(dict.fromkeys(at for own in outputs for at in own))
    graph = Graph(nodes, inputs, results, (), {}, ((),) * len(nodes))
    return Optimised(graph, frozenset(folded), tuple(range(len(nodes)))), outputs


def _ports(nodes: Iterable[int]) -> tuple[Port, ...]:
    return tuple(Port(f"t{at}", at) for at in nodes)


class Prices:
    """What windows cost. All that are asked for together share one kernel e-graph."""

    def __init__(
        self, fuse: Callable[[Optimised], Fusions], model: CostModel, solve: Solver
    ) -> None:
        self._fuse, self._model, self._solve = fuse, model, solve
        self.known: dict[KernelWindow, float] = {}
        self.matched: set[str] = set()
        """The names of the kernel rules that matched in any."""

    def learn(self, windows: Sequence[KernelWindow], work: KernelWork) -> None:
        """`work` is that of the whole program, whose weights all pass through the caches."""
        if not windows:
            return
        program, outputs = _side_by_side(windows)
        try:
            fusions = self._fuse(program)
            choice = self._solve(problem := fusions.space.problem(self._model, work))
        except RuleError:  # What a user's rule does to a program that is not taken is no error.
            self.known.update(dict.fromkeys(windows, math.inf))
            return
        self.matched.update(fusions.run.matches)
        for window, own in zip(windows, outputs, strict=True):
            roots = tuple(fusions.space.buffers[at] for at in own)
            self.known[window] = Problem(problem.classes, roots).cost(choice)
