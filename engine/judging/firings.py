"""The firings that an e-graph recorded, and which of them asserted the facts that others read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeAlias

from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.lists.ellipses import POSITIONS
from saturant.engine.language.lists.unrolling import copies, unrolled
from saturant.engine.language.model import Declaration, Rule, RuleAtom, Term
from saturant.engine.provenance.roles import is_fact
from saturant.engine.tolerance.definitions import value_of
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass

FactRow: TypeAlias = tuple[Any, ...]
"""A table, and the values in one of its rows."""


def _derived(atoms: Iterable[RuleAtom]) -> list[RuleAtom]:
    """The facts that only a rule's word stands behind."""
    given = (*vocab.READ_ONLY, vocab.PART)
    return [x for x in atoms if is_fact(x) and not x.negated and x.symbol not in given]


@dataclass(frozen=True, eq=False)
class Occasion:
    """One firing of a rule. A tensor's value is its e-class."""

    written: Rule
    rule: Rule
    """The same rule, written out for its length if it is over lists."""
    values: Mapping[Term, Any]

    @cached_property
    def premises(self) -> list[tuple[RuleAtom, FactRow]]:
        return self._rows(self.rule.query)

    @cached_property
    def assertions(self) -> list[tuple[RuleAtom, FactRow]]:
        return self._rows(self.rule.actions)

    def _rows(self, atoms: Iterable[RuleAtom]) -> list[tuple[RuleAtom, FactRow]]:
        return [
            (atom, (atom.symbol, *(value_of(term, self.values) for term in atom.terms)))
            for atom in _derived(atoms)
        ]


Reason: TypeAlias = tuple[Occasion, RuleAtom]
"""A firing, and the action by which it asserted a fact."""


class Firings:
    """Those of one logical e-graph, all of whose rules were traced."""

    def __init__(self, rules: Sequence[Rule], snapshot: Snapshot) -> None:
        self._rows, self._known = snapshot.firings, dict[Rule, list[Occasion]]()
        self._phases: dict[Rule, list[Rule]] = defaultdict(list)
        for rule in rules:
            self._phases[rule.written].append(rule)
        self.rules = [rule for rule in self._phases if self._rows.get(rule.name)]
        """Those that fired, as they were written."""

    def of(self, rule: Rule) -> list[Occasion]:
        if rule not in self._known:
            plain = (Occasion(rule, rule, values) for values in self._values(rule))
            self._known[rule] = list(self._over_lists(rule) if rule.each else plain)
        return self._known[rule]

    def relying_on(self, sources: Iterable[Rule]) -> set[Rule]:
        """Some rules, and those that may have read what they asserted, at any remove."""

        def readers(rule: Rule) -> Iterator[Rule]:
            tables = _tables(rule.actions)
            return (other for other in self.rules if tables & _tables(other.query))

        return set(reachable(sources, readers))

    def reasons(self, readers: Iterable[Rule]) -> dict[FactRow, list[Reason]]:
        """For each fact that some rules rest on. To follow the first reasons never goes round."""

        def writers(rule: Rule) -> Iterator[Rule]:
            tables = _tables(rule.query)
            return (other for other in self.rules if tables & _tables(other.actions))

        rules = reachable((x for reader in readers for x in writers(reader)), writers)
        lacking = {x: {row for _, row in x.premises} for rule in rules for x in self.of(rule)}
        waiting: dict[FactRow, list[Occasion]] = defaultdict(list)
        for occasion, rows in lacking.items():
            for row in rows:
                waiting[row].append(occasion)
        found: dict[FactRow, list[Reason]] = defaultdict(list)
        ready = [occasion for occasion, rows in lacking.items() if not rows]
        for occasion in ready:
            for atom, row in occasion.assertions:
                found[row].append((occasion, atom))
                for reader in waiting.pop(row, ()):
                    lacking[reader].remove(row)
                    ready += [reader] * (not lacking[reader])
        return dict(found)

    def _values(self, rule: Rule) -> Iterator[dict[Term, Any]]:
        return (dict(zip(rule.variables, x, strict=True)) for x in self._rows.get(rule.name, ()))

    def _over_lists(self, rule: Rule) -> Iterator[Occasion]:
        """Its phases share its variables, and those that its parts share tell matches apart."""
        phases, own = self._phases[rule], set[Term](rule.variables)
        index, count = next(atom.args for atom in rule.query if atom.symbol is POSITIONS)
        keys = [x for x in phases[0].variables if x in own and x not in rule.each]
        shared: dict[FactRow, dict[Term, Any]] = defaultdict(dict)
        parts: dict[tuple[FactRow, int], dict[Term, Any]] = defaultdict(dict)
        acted: dict[FactRow, None] = {}
        for phase in (x for x in phases if set(keys).issubset(x.variables)):
            for values in self._values(phase):
                key = tuple(values[x] for x in keys)
                shared[key] |= {x: values[x] for x in own.intersection(values) - rule.each}
                if index in values:
                    parts[key, values[index]] |= values
                acted |= dict.fromkeys([key] * (phase.name == rule.name))
        for key in acted:
            values, length = shared[key], shared[key][count]
            for at, copy in enumerate(copies(rule, length)):
                values |= {copy[x]: v for x, v in parts[key, at].items() if x in rule.each}
            yield Occasion(rule, unrolled(rule, length), values)


def _tables(atoms: Iterable[RuleAtom]) -> set[Declaration]:
    return {atom.symbol for atom in _derived(atoms)}
