"""Runs a rule in egglog on a batch of instances, and reads both sides of each firing back.

The rule matches, asks its helpers and builds its right side as in a compile. Only its
conclusions are held back: a false one would merge the very tensors that have to be compared.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from saturant.engine.egraph.egraph import EGraph, Snapshot
from saturant.engine.egraph.scheduler import Scheduler
from saturant.engine.judging.sides import Sides
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Kind, Rule, RuleAtom, Sort, Term
from saturant.engine.language.rulebook import RuleBook, is_required
from saturant.engine.logical.space import ENode, tensor_nodes
from saturant.engine.tolerance.definitions import operation
from saturant.engine.tolerance.estimates import needed
from saturant.graph.budget import Budget
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.tools.check.instances.goals import is_fact, logical_rules, suppliers
from saturant.tools.check.instances.solver import Instance

#: Limits for rules that derive facts without end, and for patterns that match in many ways.
_BUDGET = Budget(nodes=50_000, seconds=math.inf, matches=50_000)
_MAX_FIRINGS, _FIRINGS_PER_INSTANCE = 2000, 4


@dataclass(frozen=True, eq=False)
class Match(Sides):
    """One firing, with the instance that it came from."""

    instance: Instance = field(kw_only=True)


@lru_cache(256)
def _without_unions(rule: Rule) -> Rule:
    kept = (atom for atom in rule.actions if atom.symbol.kind is not Kind.PRIMITIVE)
    return replace(rule, actions=tuple(kept))


def _rewrites(rule: Rule) -> bool:
    return any(atom.symbol is vocab.UNION for atom in rule.actions)


def _support(rule: Rule, book: RuleBook, used: Collection[Rule]) -> tuple[Rule, ...]:
    """The rules that derive what a rule reads, and the expansions on which they may depend.

    A rewrite that also asserts a fact is among them only if an instance `used` it.
    """
    found: set[Rule] = set()
    waiting = [rule]
    while waiting:
        for symbol in {atom.symbol for atom in waiting.pop().query if is_fact(atom)}:
            new = {r for r, _ in suppliers(symbol, book) if r in used or not _rewrites(r)} - found
            found |= new
            waiting += new
    results = [atom.result for atom in rule.query if atom.is_constructor]
    if not found and len(set(results)) == len(results):
        return ()
    rules = logical_rules(book)
    expansions = (r for r in rules if r is not rule and is_required(r) and _rewrites(r))
    return (*(_without_unions(r) for r in rules if r in found), *expansions)


class Matcher:
    """Applies one rule."""

    def __init__(self, rule: Rule, book: RuleBook) -> None:
        built = (a for a in rule.actions if a.symbol.kind in (Kind.HELPER, Kind.CONSTRUCTOR))
        self._probe = replace(rule, actions=tuple(built))
        self._rule, self._book = rule, book
        self._constants: dict[str, Array] = {}
        """Of the batch in hand, the constants that have elements."""
        self._definitions: dict[Term, RuleAtom] = {}
        for atom in rule.query + rule.actions:
            if atom.is_constructor and atom.symbol.name not in ("Input", "Constant"):
                self._definitions.setdefault(atom.terms[-1], atom)
        patterns = [atom for atom in rule.query if atom.symbol.kind is not Kind.HELPER]
        self._matched = {t for atom in patterns for t in atom.terms if t.sort is Sort.Tensor}
        inner = {term for atom in patterns if atom.is_constructor for term in atom.args}
        self.batch_size = max(
            1, min(128, int(_MAX_FIRINGS ** (1 / max(len(self._matched - inner), 1))))
        )
        """Patterns that share no variable match across instances, so their batches are small."""

    def matches(self, instances: Sequence[Instance]) -> list[Match]:
        """The firings, by instance. Raises `RuleError` if the rule builds something ill-typed."""
        builder = Builder()
        built = [instance.add_to(builder) for instance in instances]
        pairs = zip(instances, built, strict=True)
        outputs = [at[t] for instance, at in pairs for t in at if t in instance.goal.outputs]
        used = {rule for instance in instances for rule in instance.goal.derived_by}
        self._constants = {
            op.digest: array
            for instance, at in zip(instances, built, strict=True)
            for term, array in instance.elements.items()
            for op in (builder.nodes[x].op for x in needed(builder.nodes, at[term]))
            if isinstance(op, core.Constant)
        }
        snapshot = self._run(builder.nodes, outputs, _support(self._rule, self._book, used))
        owners: dict[int, set[int]] = defaultdict(set)
        for number, tensors in enumerate(built):
            for position in tensors.values():
                owners[snapshot.classes[position]].add(number)
        terms = _representatives(builder.nodes, snapshot)
        found: list[list[Match]] = [[] for _ in instances]
        for firing in snapshot.firings.get(self._probe.name, [])[:_MAX_FIRINGS]:
            values: dict[Term, Any] = dict(zip(self._probe.variables, firing, strict=True))
            claims = [owners[values[t]] for t in self._matched if values[t] in owners]
            shared = set.intersection(*claims) if claims else set(range(len(instances)))
            if shared and (claims or not self._matched):
                found[min(shared)].append(self._match(values, terms, instances[min(shared)]))
        return [match for matches in found for match in _canonical(matches)]

    def _run(
        self, nodes: Sequence[Node], outputs: Sequence[int], support: tuple[Rule, ...]
    ) -> Snapshot:
        probe = [self._probe]
        with EGraph(nodes, outputs, traced=probe, constants=self._constants) as egraph:
            Scheduler(egraph, support, _BUDGET, math.inf).run(support)
            while egraph.step(probe, probe) and not egraph.matches[self._probe]:
                pass
            return egraph.snapshot(vocab.TENSOR_CONSTRUCTORS if support else ())

    def _match(
        self, classes: dict[Term, Any], terms: dict[int, ENode], instance: Instance
    ) -> Match:
        builder, values = Builder(), dict(classes)
        nodes: dict[int, int] = {}
        elements: dict[int, Array] = {}
        entered: set[Term] = set()

        def represent(eclass: int) -> int:
            if eclass not in nodes:
                op, children, _ = terms[eclass]
                if isinstance(op, core.Input):
                    op = replace(op, position=len(builder.nodes))
                elif isinstance(op, core.Constant):
                    if op.digest in self._constants:
                        elements[len(builder.nodes)] = self._constants[op.digest]
                    op = replace(op, digest=str(len(builder.nodes)))
                nodes[eclass] = builder.add(op, *map(represent, children))
            return nodes[eclass]

        def build(term: Term) -> int:
            atom = self._definitions.get(term)
            if atom is None or term in entered:
                return represent(classes[term])
            if term not in positions:
                entered.add(term)
                operands = [build(operand) for operand in atom.operands]
                entered.remove(term)
                positions[term] = builder.add(operation(atom, classes), *operands)
            return positions[term]

        positions: dict[Term, int] = {}
        values |= {term: build(term) for term in classes if term.sort is Sort.Tensor}
        matched = tuple(sorted(values[term] for term in self._matched))
        return Match(tuple(builder.nodes), values, matched, elements, instance=instance)


def _canonical(matches: list[Match]) -> Iterator[Match]:
    """The largest few, in an order that does not depend on egglog's."""
    if len(matches) > 1:
        matches.sort(key=lambda match: (-len(match.nodes), repr((match.nodes, match.values))))
    yield from matches[:_FIRINGS_PER_INSTANCE]


def _representatives(nodes: Sequence[Node], snapshot: Snapshot) -> dict[int, ENode]:
    """For each e-class a node, which is the instance's own where it has one."""
    terms: dict[int, ENode] = {}
    for node, eclass in zip(nodes, snapshot.classes, strict=True):
        terms.setdefault(eclass, ENode(node.op, tuple(snapshot.classes[x] for x in node.inputs)))
    others = [(eclass, node) for eclass, node in tensor_nodes(snapshot) if eclass not in terms]
    while ready := [(c, n) for c, n in others if all(child in terms for child in n.children)]:
        for eclass, term in sorted(ready, key=lambda pair: repr(pair[1].op)):
            terms.setdefault(eclass, term)
        others = [(eclass, node) for eclass, node in others if eclass not in terms]
    return terms
