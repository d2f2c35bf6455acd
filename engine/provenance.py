"""Which rules a plan owes something to."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.kernels.space import KernelNode
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import (
    ConstantTerm,
    Declaration,
    Kind,
    Rule,
    RuleAtom,
    Sort,
    Term,
)
from saturant.engine.language.rulebook import is_required
from saturant.engine.logical.space import Optimised
from saturant.graph.graph import Graph
from saturant.graph.ops.base import Op
from saturant.graph.reachability import reachable
from saturant.graph.types import MAX_RANK

Fact: TypeAlias = tuple[Any, ...]
"""A table's name and a row's arguments. For a constructor, that is an e-node."""
Placed: TypeAlias = tuple[int, Op, Sequence[int]]
"""An e-class, an operation in it, and the e-classes of its operands."""

#: What must become of a tensor, for a fact about it to have had an effect.
_OUTCOMES = {
    **dict.fromkeys(("border", "stored", "loadable"), "loaded"),
    **dict.fromkeys(("fusible", "streamed"), "fused"),
    "banded": "banded",
    "Resident": "resident",
}


def deciders(rules: Sequence[Rule]) -> set[Rule]:
    """The optimising rules, less the built-in ones that only derive facts for others."""
    decisive = _decisive(rules)
    return {
        rule
        for rule in rules
        if not is_required(rule)
        if not rule.builtin or any(not _is_fact(a) or a.symbol in decisive for a in _effects(rule))
    }


def makers(rules: Sequence[Rule]) -> set[Rule]:
    """The rules that a derivation can pass through: the deciders, and the expansions of names."""
    return deciders(rules) | {rule for rule in rules if not all(map(_is_fact, _effects(rule)))}


def _decisive(rules: Sequence[Rule]) -> set[Declaration]:
    """The tables that shape a plan: what the engine or a required rule reads."""
    return {
        vocab.FOLDED,
        vocab.CORRECTS,
        *(a.symbol for rule in rules if is_required(rule) for a in rule.query),
    }


def _effects(rule: Rule) -> Iterator[RuleAtom]:
    return (atom for atom in rule.actions if atom.symbol.kind is not Kind.HELPER)


def _is_fact(atom: RuleAtom) -> bool:
    return atom.symbol.kind in (Kind.RELATION, Kind.FUNCTION)


def _with_supporters(used: set[Rule], rules: Sequence[Rule]) -> set[Rule]:
    """`used`, and the rules that derive facts which only optimising rules read, for any of them."""
    decisive = _decisive(rules)
    writers: dict[Declaration, list[Rule]] = defaultdict(list)
    for rule in rules:
        for atom in _effects(rule):
            if _is_fact(atom) and atom.symbol not in decisive:
                writers[atom.symbol].append(rule)
    return set(reachable(used, lambda rule: (x for a in rule.query for x in writers[a.symbol])))


@dataclass(frozen=True)
class _Firing:
    rule: Rule
    values: dict[Term, Any]

    def value(self, term: Term | None) -> Any:
        return term.value if isinstance(term, ConstantTerm) else term and self.values[term]

    @cached_property
    def matched(self) -> dict[Fact, int | None]:
        return self._facts(self.rule.query)

    @cached_property
    def built(self) -> dict[Fact, int | None]:
        return self._facts(self.rule.actions)

    def _facts(self, atoms: Iterable[RuleAtom]) -> dict[Fact, int | None]:
        """The e-nodes among some atoms, with their e-classes, and any `folded` row."""
        return {
            (atom.symbol.name, *map(self.value, atom.args)): self.value(atom.result)
            for atom in atoms
            if atom.symbol.kind is Kind.CONSTRUCTOR or atom.symbol is vocab.FOLDED
        }


def _firings(rules: Iterable[Rule], snapshot: Snapshot) -> Iterator[_Firing]:
    for rule in rules:
        for row in snapshot.firings.get(rule.name, ()):
            yield _Firing(rule, dict(zip(rule.variables, map(_brief, row), strict=True)))


def _brief(value: Any) -> Any:
    """What stands for a value in a fact. An attribute of a list is as long as the list."""
    return len(value) if type(value) is tuple and len(value) > MAX_RANK else value


def nodes_of(graph: Graph, classes: Sequence[int], positions: Iterable[int]) -> Iterator[Placed]:
    for at in positions:
        yield classes[at], graph.nodes[at].op, [classes[x] for x in graph.nodes[at].inputs]


def _facts(nodes: Iterable[Placed]) -> dict[Fact, int | None]:
    found: dict[Fact, int | None] = {}
    for eclass, op, children in nodes:
        name, attributes = vocab.spelling(op)
        found[name, *map(_brief, attributes), *children] = eclass
    return found


class Derivations:
    """The shortest ways from a program to the nodes of its logical e-graph."""

    def __init__(self, rules: Sequence[Rule], snapshot: Snapshot, original: Graph) -> None:
        firings = list(_firings(rules, snapshot))
        given = set(_facts(nodes_of(original, snapshot.classes, range(len(original.nodes)))))
        self._made_by = _first_makers(firings, given)
        # A rule such as x * 1 = x builds nothing: it counts where the node it matched is skipped.
        # So does one that finds two nodes of the original to be equal.
        self._shortcuts: dict[int | None, list[_Firing]] = defaultdict(list)
        for firing in firings:
            if not firing.built or given.issuperset((*firing.built, *firing.matched)):
                for atom in firing.rule.actions:
                    if atom.symbol is vocab.UNION:
                        self._shortcuts[firing.value(atom.args[0])].append(firing)

    def behind(self, nodes: Iterable[Placed], folded: Iterable[int] = ()) -> set[Rule]:
        """The rules that led to some nodes, and to the folding of some e-classes."""
        chosen = _facts(nodes)
        stack = [*chosen.items(), *((("folded", eclass), None) for eclass in folded)]
        used, seen = set[Rule](), set[Fact | int | None]()
        while stack:
            fact, eclass = stack.pop()
            shortcuts = () if eclass in seen else self._shortcuts.get(eclass, ())
            makers = () if fact in seen else self._made_by.get(fact, ())
            seen.update((fact, eclass))
            taken = (f for f in shortcuts if f.built.keys() <= chosen.keys())
            for firing in [*(f for f in taken if not _keeps_root(f, eclass, chosen)), *makers]:
                used.add(firing.rule)
                stack += firing.matched.items()
        return used


def used_in_program(
    rules: Sequence[Rule], snapshot: Snapshot, original: Graph, program: Optimised
) -> set[Rule]:
    """The logical rules in a shortest derivation of the chosen program from the original one."""
    nodes = nodes_of(program.graph, program.classes, range(len(program.classes)))
    folded = (program.classes[at] for at in program.folded)
    return _with_supporters(Derivations(rules, snapshot, original).behind(nodes, folded), rules)


def _keeps_root(firing: _Firing, eclass: int | None, chosen: dict[Fact, int | None]) -> bool:
    roots = [fact for fact, owner in firing.matched.items() if owner == eclass]
    return bool(roots) and roots[0] in chosen


def _first_makers(firings: list[_Firing], known: set[Fact]) -> dict[Fact, list[_Firing]]:
    """Replay the matches in rounds, and keep those that made each node in the earliest one."""
    waiting: dict[Fact, list[int]] = defaultdict(list)
    missing = []
    for number, firing in enumerate(firings):
        needs = firing.matched.keys() - known
        missing.append(len(needs))
        for fact in needs:
            waiting[fact].append(number)
    found: dict[Fact, list[_Firing]] = {}
    ready = [number for number, count in enumerate(missing) if not count]
    while ready:
        made: dict[Fact, list[_Firing]] = defaultdict(list)
        for firing in map(firings.__getitem__, ready):
            for fact in firing.built:
                if fact not in known and fact not in found:
                    made[fact].append(firing)
        found |= made
        ready = []
        for number in (number for fact in made for number in waiting[fact]):
            missing[number] -= 1
            ready += [number] * (not missing[number])
    return found


def used_in_kernels(
    rules: Sequence[Rule], snapshot: Snapshot, chosen: dict[int, KernelNode]
) -> set[Rule]:
    """The kernel rules with a match whose effect is in the plan. `chosen` is by e-class."""
    return _with_supporters(used_by_kernels(rules, snapshot, [chosen])[0], rules)


def used_by_kernels(
    rules: Sequence[Rule], snapshot: Snapshot, groups: Sequence[dict[int, KernelNode]]
) -> list[set[Rule]]:
    """For each group of chosen ways, the kernel rules with a match whose effect is in it."""
    holders: dict[tuple[str, Any], set[int]] = defaultdict(set)
    kernels = {row.args[1]: row.args[0] for row in snapshot.rows("Launch")}
    kernels |= {row.result: row.args[0] for row in snapshot.rows("Started")}
    for number, chosen in enumerate(groups):
        for eclass, way in chosen.items():
            for outcome in _outcomes(way):
                holders[outcome, snapshot.classes[way.tensor]].add(number)
            if way.constructor != "Load":
                holders["live", eclass].add(number)
            if eclass in kernels:
                holders["live", kernels[eclass]].add(number)

    def affected(firing: _Firing, atom: RuleAtom) -> set[int]:
        if outcome := _OUTCOMES.get(atom.symbol.name):
            tensor = [term for term in atom.args if term.sort is Sort.Tensor][-1]
            return holders.get((outcome, firing.value(tensor)), set())
        subjects = atom.args if atom.result is None else (atom.result,)
        own = [t for t in subjects if t.sort in (Sort.Kernel, Sort.Element)]
        each = [holders.get(("live", firing.value(term)), set()) for term in own]
        return set.intersection(*each) if each else set()

    used: list[set[Rule]] = [set() for _ in groups]
    for rule in rules:
        reached: set[int] = set()
        for firing in _firings([rule], snapshot):
            reached.update(*(affected(firing, atom) for atom in _effects(rule)))
            if len(reached) == len(groups):
                break
        for number in reached:
            used[number].add(rule)
    return used


def _outcomes(way: KernelNode) -> Iterator[str]:
    if way.constructor == "Resident":
        yield "resident"
    if way.site and way.constructor == "Load":
        yield "loaded"
    if way.site and way.constructor == "Compute" and way.tensor != way.site.writes:
        yield "fused"
        if way.site.region.tensor == way.tensor:
            yield "banded"
