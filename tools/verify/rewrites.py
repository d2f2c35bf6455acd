"""Evaluates both sides of each of a rule's matches, on the values that the program has there."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from saturant.driver.measure.comparison import Tolerance
from saturant.driver.measure.trials import Trial
from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, Sort, Term
from saturant.engine.logical.space import tensor_nodes
from saturant.engine.tolerance.definitions import operation
from saturant.graph.errors import InputError
from saturant.graph.graph import Graph, Node
from saturant.graph.ops.base import Op, infer

#: How many matches are evaluated, and so held in memory, at once.
_BATCH = 32


class Rewrites:
    """The original graph, extended by a node for each other e-class and each side of a match.

    A faulty rule puts different values in one e-class. A match is therefore rebuilt from its
    pattern's variables alone, so that no other rule's fault counts against it.
    """

    def __init__(self, graph: Graph, snapshot: Snapshot) -> None:
        self._graph, self._snapshot = graph, snapshot
        self._nodes = list(graph.nodes)
        self._positions: dict[int, int] = {}
        for position, eclass in enumerate(snapshot.classes):
            self._positions.setdefault(eclass, position)
        waiting, count = list(tensor_nodes(snapshot)), None
        while count != (count := len(waiting)):
            for eclass, node in waiting:
                inputs = [self._positions.get(child, -1) for child in node.children]
                if eclass not in self._positions and -1 not in inputs:
                    self._positions[eclass] = self._add(node.op, inputs)
            waiting = [pair for pair in waiting if pair[0] not in self._positions]

    def changes_a_value(self, rule: Rule, trial: Trial, tolerance: Tolerance) -> bool:
        matches = self._snapshot.firings.get(rule.name, ())
        sides = [side for match in matches for side in self._sides(rule, match)]
        unnamed = ((),) * (len(self._nodes) - len(self._graph.nodes))
        graph = replace(
            self._graph, nodes=tuple(self._nodes), sources=self._graph.sources + unnamed
        )
        for start in range(0, len(sides), 2 * _BATCH):
            try:
                found = trial.evaluate(graph, sides[start : start + 2 * _BATCH])
            except InputError:
                return True
            for left in range(0, len(found.values), 2):
                if found.compare(left, found.values[left + 1], tolerance).wrong:
                    return True
        return False

    def _add(self, op: Op, inputs: Sequence[int]) -> int:
        self._nodes.append(
            Node(op, tuple(inputs), infer(op, [self._nodes[x].type for x in inputs]))
        )
        return len(self._nodes) - 1

    def _sides(self, rule: Rule, match: Sequence[Any]) -> Iterator[int]:
        """The two nodes of each union in turn."""
        values: dict[Term, Any] = dict(zip(rule.variables, match, strict=True))
        atoms = [a for a in rule.query + rule.actions if a.symbol.name in vocab.TENSOR_CONSTRUCTORS]
        unbuilt = {atom.result: atom for atom in reversed(atoms)}
        built: dict[Term, int] = {}

        def build(term: Term) -> int:
            if atom := unbuilt.pop(term, None):
                built[term] = self._add(operation(atom, values), [*map(build, atom.operands)])
            return built[term] if term in built else self._positions[values[term]]

        for atom in rule.actions:
            if atom.symbol is vocab.UNION and atom.args[0].sort is Sort.Tensor:
                yield from map(build, atom.args)
