"""Asks an e-graph which conjectures some rules already derive."""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from saturant.engine.egraph.egraph import EGraph
from saturant.engine.egraph.isolation import IsolatedSession, Overrun, trusted_session
from saturant.engine.egraph.scheduler import Scheduler
from saturant.engine.egraph.workspace import Workspace
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import LOGICAL, REQUIRED
from saturant.engine.logical.space import ENode, tensor_nodes
from saturant.graph.budget import Budget
from saturant.graph.dtypes import Array
from saturant.graph.errors import RuleError
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.tools.discover.building import NODE, is_pointwise, weigh, weight

#: A rule that runs away is cut short by its matches, and not by the clock, so that runs repeat.
_BUDGET = Budget(nodes=20_000, seconds=80, matches=2_000)

#: These choose precisions and layouts, and make no formula simpler.
_LATE = ("masks", "precision", "encoding")

#: How deep a form of a left side is looked for.
_DEPTH = 6


class Equation(NamedTuple):
    """Two sides among some nodes. Those of the left one come first."""

    nodes: Sequence[Node]
    left: int
    right: int

    def apart(self, number: int) -> Equation:
        """If it is elementwise, in a shape of its own for each number.

        Otherwise all that are 0 share an e-class, and a rule would match each with every other.
        """
        if not all(is_pointwise(node.op) for node in self.nodes):
            return self
        shape, nodes = (number + 2,), []
        for node in self.nodes:
            op, type = node.op, replace(node.type, shape=shape)
            if isinstance(op, core.Splat):
                op = replace(op, shape=shape)
            elif isinstance(op, core.Input | core.Constant):
                op = replace(op, type=type)
            nodes.append(Node(op, node.inputs, type))
        return self._replace(nodes=nodes)


class Deriver:
    """An e-graph of left sides, each over inputs of its own, that takes further rules."""

    def __init__(
        self, egraph: EGraph, rules: Sequence[Rule], places: list[list[int]], deadline: float
    ) -> None:
        self._egraph, self._rules, self._places = egraph, tuple(rules), places
        self._deadline, self._is_stale = deadline, True
        self._saturate(list(LOGICAL.stages_of(self._rules)))

    def learn(self, rule: Rule) -> None:
        self._rules += (rule,)
        self._is_stale = True

    def derives(self, number: int, equation: Equation) -> bool:
        """Whether an equation's left side leads to its right side, or to a form as light."""
        if self.derived(number, equation):
            return True
        if not self._is_stale:
            return False
        self._saturate([x for x in LOGICAL.stages_of(self._rules) if self._rules[-1] in x])
        return self.derived(number, equation)

    def derived(self, number: int, equation: Equation) -> bool:
        """The same, without the rules that were learnt since it last saturated."""
        nodes, left, right = equation
        classes: list[int | None] = [self._loaded[at] for at in self._places[number]]
        for node in nodes[len(classes) :]:
            classes.append(self._classes.get((node.op, tuple(classes[x] for x in node.inputs))))
        root, light = self._loaded[self._places[number][left]], weigh(nodes, right) // NODE
        is_light = self._lightest(root, _DEPTH) // NODE <= light < weigh(nodes, left) // NODE
        return classes[right] == root or is_light

    def _saturate(self, stages: Sequence[tuple[Rule, ...]]) -> None:
        scheduler = Scheduler(self._egraph, self._rules, _BUDGET, self._deadline)
        try:
            for stage in stages:
                scheduler.run(stage)
        except Overrun as overrun:
            culprit = f"rule {scheduler.running.name!r}" if scheduler.running else "a rule"
            raise RuleError(f"{culprit} met the budget of {overrun} on small terms") from None
        snapshot = self._egraph.snapshot((*vocab.TENSOR_CONSTRUCTORS, "type", "is-constant"))
        self._loaded, self._is_stale = snapshot.classes, False
        self._types = {row.args[0]: row.result for row in snapshot.rows("type")}
        self._known = {row.args[0] for row in snapshot.rows("is-constant")}
        self._forms: dict[int, list[ENode]] = defaultdict(list)
        self._classes: dict[tuple[object, tuple[int | None, ...]], int] = {}
        self._weights: dict[tuple[int, int], int] = {}
        for eclass, node in tensor_nodes(snapshot):
            self._forms[eclass].append(node)
            self._classes[node[:2]] = eclass

    def _lightest(self, eclass: int, depth: int) -> int:
        if eclass in self._known or not depth:
            return 1 if eclass in self._known else sys.maxsize
        if (eclass, depth) not in self._weights:
            self._weights[eclass, depth] = min(
                weight(op, *(self._types[x] for x in (eclass, *children)))
                + sum(self._lightest(x, depth - 1) for x in set(children))
                for op, children, _ in self._forms[eclass]
            )
        return self._weights[eclass, depth]


@lru_cache(1 << 12)
def _in_step(rule: Rule) -> Rule:
    """A rule that runs with the built-in ones, and not alone. An earlier file may have hundreds."""
    return rule if rule.builtin or rule.family in REQUIRED else replace(rule, builtin=True)


@contextmanager
def deriving(
    equations: Sequence[Equation], rules: Sequence[Rule], deadline: float = math.inf
) -> Iterator[Deriver]:
    """The equations' left sides, saturated with the rules of a compile's early stages."""
    nodes: list[Node] = []
    places: list[list[int]] = []
    constants: dict[str, Array] = {}
    rng = np.random.default_rng(0)
    for own, left, _ in equations:
        places.append([*range(len(nodes), len(nodes) + left + 1)])
        for node in own[: left + 1]:
            op = node.op
            if isinstance(op, core.Input):
                op = replace(op, position=len(nodes))
            elif isinstance(op, core.Constant):
                op = replace(op, digest=str(len(nodes)))
                constants[op.digest] = rng.uniform(1, 2, op.type.shape).astype(op.type.dtype.numpy)  # type: ignore[arg-type]
            nodes.append(Node(op, tuple(places[-1][x] for x in node.inputs), node.type))
    rules = [rule for rule in rules if LOGICAL.holds(rule) and rule.family not in _LATE]
    is_trusted = all(rule.builtin for rule in rules)
    session = trusted_session() if is_trusted else IsolatedSession(_BUDGET.memory_bytes)
    rules = list(map(_in_step, rules))
    with EGraph(nodes, [own[-1] for own in places], (), Workspace(session), constants) as egraph:
        yield Deriver(egraph, rules, places, deadline)
