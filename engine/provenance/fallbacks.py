"""The matches that a rule would have had, but for a fact that another rule derived.

Kernel rules are not monotone. What no rule lets a kernel compute is stored, and what a rule stores
is not computed. So to leave a rule out can add matches, and the record of a run does not hold them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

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
from saturant.engine.language.stages import step
from saturant.engine.provenance import roles
from saturant.engine.provenance.ledger import Fact, Ledger

_Bindings = dict[Term, int]
_Head = tuple[Rule, tuple[Term, ...], Sequence[RuleAtom]]


class Blocked(NamedTuple):
    """A match that would come about with all of `needs`, and none of `bars`."""

    rule: Rule
    needs: tuple[Fact, ...]
    bars: tuple[Fact, ...]


def _fallbacks(rules: Sequence[Rule], varying: set[Declaration], asked: Declaration) -> list[Rule]:
    """The required rules about tensors that some tables can stop, and all that derive `asked`."""
    plain = [
        rule
        for rule in rules
        if all(x.symbol.kind is Kind.RELATION for x in roles.effects(rule))
        if len(roles.effects(rule)) == len(rule.actions)
        if not any(x.symbol in vocab.READ_ONLY for x in rule.query)
    ]
    own = [
        x for x in plain if is_required(x) and not any(v.sort.is_of_kernels for v in x.variables)
    ]
    barred = [rule for rule in own if any(x.negated and x.symbol in varying for x in rule.query)]
    tables = roles.influenced(barred, own) - {asked}
    return [
        rule
        for rule in plain
        if rule in barred
        or any(x.symbol is asked for x in rule.actions)
        or (rule in own and all(x.symbol in tables for x in rule.query))
    ]


class Fallbacks:
    """Finds blocked matches from their result backwards, by a join over the rows that exist."""

    def __init__(self, ledger: Ledger, rules: Sequence[Rule], asked: Declaration) -> None:
        fired = [trace.rule for trace in ledger.traces]
        varying = roles.influenced(roles.deciders(tuple(rules)).intersection(fired), fired)
        self.rules, self._ledger, self._asked = _fallbacks(rules, varying, asked), ledger, asked
        self._heads: dict[Declaration, list[_Head]] = defaultdict(list)
        for rule in self.rules:
            for atom in rule.actions:
                self._heads[atom.symbol].append((rule, atom.args, _in_order(rule, atom.args)))
        self.tables = frozenset(self._heads)
        self._types = {c: node.type for c, node in zip(ledger.classes, ledger.nodes, strict=True)}
        self._indexes: dict[tuple[Declaration, int], dict[int, list[tuple[int, ...]]]] = {}

    def blocked(self, goal: Fact, holds: bool) -> Iterator[Blocked]:
        """The ways to a fact that were not taken. `holds` says whether it was derived anyway."""
        if holds and goal[0] is self._asked:
            return
        for rule, head, query in self._heads.get(goal[0], ()):
            bound: _Bindings = {}
            if self._bind(head, goal[1:], bound):
                yield from self._join(rule, query, bound, (), (), False)

    def _join(
        self,
        rule: Rule,
        atoms: Sequence[RuleAtom],
        bound: _Bindings,
        needs: tuple[Fact, ...],
        bars: tuple[Fact, ...],
        is_blocked: bool,
    ) -> Iterator[Blocked]:
        for at, atom in enumerate(atoms):
            table = atom.symbol
            if table is vocab.DISTINCT:
                if bound[atom.args[0]] == bound[atom.args[1]]:
                    return
            elif table.kind is Kind.HELPER:
                if not self._passes(rule, atom, bound):
                    # A guard on a function's value may pass once the function has another.
                    read = [x for x in rule.query if x.symbol.kind is Kind.FUNCTION]
                    values = [self._fact(x, x.terms, bound) for x in read if x.result in atom.args]
                    if not values or atom.result is not None:
                        return
                    bars, is_blocked = (*bars, *values), True
            elif table.kind is Kind.RELATION and all(_is_known(x, bound) for x in atom.args):
                fact = self._fact(atom, atom.args, bound)
                holds = fact in self._ledger.makers(table)
                if atom.negated:
                    bars, is_blocked = (*bars, fact), is_blocked or holds
                elif holds or (table in self.tables and table is not self._asked):
                    needs, is_blocked = (*needs, fact), is_blocked or not holds
                else:
                    return
            else:
                for row in self._having(atom, bound):
                    if self._bind(atom.terms, row, more := dict(bound)):
                        found = (*needs, (table, *row[: len(atom.args)]))
                        yield from self._join(rule, atoms[at + 1 :], more, found, bars, is_blocked)
                return
        if is_blocked:
            yield Blocked(rule, needs, bars)

    def _number(self, term: Term, bound: _Bindings) -> int:
        is_constant = isinstance(term, ConstantTerm)
        return self._ledger.values.encode(term.value) if is_constant else bound[term]  # type: ignore[union-attr]

    def _fact(self, atom: RuleAtom, terms: Iterable[Term], bound: _Bindings) -> Fact:
        return atom.symbol, *[self._number(term, bound) for term in terms]

    def _bind(self, terms: Iterable[Term], row: Iterable[int], bound: _Bindings) -> bool:
        for term, cell in zip(terms, row, strict=True):
            is_constant = isinstance(term, ConstantTerm)
            if (self._number(term, bound) if is_constant else bound.setdefault(term, cell)) != cell:
                return False
        return True

    def _passes(self, rule: Rule, atom: RuleAtom, bound: _Bindings) -> bool:
        coding = self._ledger.values
        values: dict[Term, object] = {
            term: self._types[bound[term]]
            if term.sort is Sort.Tensor
            else coding.decode(bound[term])
            for term in atom.variables()
            if term in bound
        }
        if not step(rule, atom, known := dict(values)):
            return False
        bound.update((term, coding.encode(known[term])) for term in known.keys() - values.keys())
        return True

    def _having(self, atom: RuleAtom, bound: _Bindings) -> Sequence[tuple[int, ...]]:
        """The rows of an atom's table, or those that have one of its known e-classes."""
        known = [at for at, term in enumerate(atom.terms) if term.sort.is_class and term in bound]
        key = atom.symbol, known[-1] if known else -1
        if key not in self._indexes:
            index = self._indexes[key] = defaultdict(list)
            for row in self._rows(atom.symbol):
                index[row[known[-1]] if known else 0].append(row)
        return self._indexes[key].get(bound[atom.terms[known[-1]]] if known else 0, ())

    def _rows(self, table: Declaration) -> Iterable[tuple[int, ...]]:
        ledger = self._ledger
        given = zip(ledger.given, ledger.classes, strict=True)
        rows = dict.fromkeys((*fact[1:], eclass) for fact, eclass in given if fact[0] is table)
        for trace, atom in ledger.writers(table):
            rows.update(dict.fromkeys(zip(*map(trace.column, atom.terms), strict=True)))
        if table.merge not in ("min", "max"):
            return rows
        return {row[:-1]: row for row in sorted(rows, reverse=table.merge == "min")}.values()


def _is_known(term: Term, bound: _Bindings) -> bool:
    return term in bound or isinstance(term, ConstantTerm)


@lru_cache(1 << 10)
def _in_order(rule: Rule, head: tuple[Term, ...]) -> tuple[RuleAtom, ...]:
    """A query with each test as early as can be, and each look-up after one that it joins with."""
    bound, waiting, ordered = set(head), list(rule.query), []

    def urgency(atom: RuleAtom) -> tuple[bool, bool, bool]:
        is_ready = all(x in bound for x in atom.args if not isinstance(x, ConstantTerm))
        binds = atom.symbol.kind not in (Kind.HELPER, Kind.PRIMITIVE) and not atom.negated
        is_joined = any(x in bound and x.sort.is_class for x in atom.terms)
        return is_ready or binds, is_ready, is_joined

    while waiting:
        ordered.append(atom := max(waiting, key=urgency))
        waiting.remove(atom)
        bound.update(atom.variables())
    return tuple(ordered)
