"""The matches of one e-graph's rules, as the facts that each one read and wrote."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import repeat
from typing import Any, TypeAlias

from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.egraph.interning import Interner
from saturant.engine.egraph.parts import concatenations
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Declaration, Kind, Rule, RuleAtom, Term
from saturant.engine.provenance.roles import effects, is_fact
from saturant.graph.graph import Node
from saturant.graph.ops import lists
from saturant.graph.ops.base import Op

Fact: TypeAlias = tuple[Any, ...]
"""A table, and a row's arguments as numbers. For a constructor, that is an e-node.

A function's row may be followed by its value. Without that it says only that there is one.
"""
Firing: TypeAlias = tuple["RuleTrace", int]
"""One match of a rule."""


class RuleTrace:
    """The matches of one rule, by column."""

    def __init__(self, rule: Rule, rows: Sequence[tuple[Any, ...]], values: Interner) -> None:
        self.rule, self.count, self.matches, self._values = rule, len(rows), rows, values
        self._numbers: dict[Term, Sequence[int]] = {}
        self._facts: dict[object, list[Fact]] = {}
        self.reads = [x for x in rule.query if _is_row(x) and not x.negated]
        """What it matched, of the tables that rules or the program's nodes fill."""
        self.writes = [x for x in effects(rule) if _is_row(x)]

    @cached_property
    def _cells(self) -> dict[Term, tuple[Any, ...]]:
        return dict(zip(self.rule.variables, zip(*self.matches, strict=True), strict=True))

    def column(self, term: Term) -> Sequence[int]:
        """What a term stood for at each match."""
        if isinstance(term, ConstantTerm):
            return [self._values.encode(term.value)] * self.count
        cells = self._cells[term]
        if term.sort.is_class:
            return cells
        if term not in self._numbers:
            # Equal values are mostly one object, and some take long to hash.
            distinct = dict(zip(map(id, cells), cells, strict=True))
            numbers = {key: self._values.encode(value) for key, value in distinct.items()}
            self._numbers[term] = list(map(numbers.__getitem__, map(id, cells)))
        return self._numbers[term]

    def facts(self, atom: RuleAtom, with_value: bool = False) -> list[Fact]:
        """An atom's row at each match."""
        terms = atom.terms if with_value and atom.symbol.kind is Kind.FUNCTION else atom.args
        if (key := (atom.symbol, terms)) not in self._facts:
            columns = repeat(atom.symbol, self.count), *map(self.column, terms)
            self._facts[key] = list(zip(*columns, strict=True))
        return self._facts[key]

    def rows(self, atoms: Iterable[RuleAtom], with_value: bool = False) -> list[tuple[Fact, ...]]:
        """The rows of several atoms, at each match."""
        columns = [self.facts(atom, with_value) for atom in atoms]
        return list(zip(*columns, strict=True)) if columns else [()] * self.count

    @cached_property
    def unions(self) -> list[tuple[Term, ...]]:
        return [atom.args for atom in self.rule.actions if atom.symbol is vocab.UNION]


def _is_row(atom: RuleAtom) -> bool:
    is_own = atom.symbol in (vocab.ITEM, vocab.OUTPUT) or atom.symbol not in vocab.READ_ONLY
    return is_own and (atom.is_constructor or is_fact(atom))


class Ledger:
    """The nodes that an e-graph started from, and every match since. All rules must be traced."""

    def __init__(
        self,
        rules: Sequence[Rule],
        snapshot: Snapshot,
        nodes: Sequence[Node],
        outputs: Sequence[int] = (),
    ) -> None:
        self.values, self.nodes, self.classes = Interner(), nodes, snapshot.classes
        fired = ((rule, snapshot.firings.get(rule.name)) for rule in rules)
        self.traces = [RuleTrace(rule, rows, self.values) for rule, rows in fired if rows]
        self._packs = {row.result: row.args[0] for row in snapshot.rows("Pack")}
        self.given = [
            (vocab.TABLES["Pack"], at)
            if isinstance(node.op, lists.Pack)
            else self.fact(self.classes[at], node.op, [self.classes[x] for x in node.inputs])
            for at, node in enumerate(nodes)
        ]
        """Each of `nodes` as a fact."""
        self.listed = list(self._rows(outputs))
        """The rows about the program's outputs and lists, each with the nodes that it names."""
        self._writers: dict[Declaration, list[tuple[RuleTrace, RuleAtom]]] = defaultdict(list)
        for trace in self.traces:
            for atom in trace.writes:
                self._writers[atom.symbol].append((trace, atom))
        self._makers: dict[Declaration, dict[Fact, list[Firing]]] = {}

    def _rows(self, outputs: Sequence[int]) -> Iterator[tuple[Fact, tuple[int, ...]]]:
        classes = self.classes
        yield from (((vocab.OUTPUT, classes[at]), (at,)) for at in outputs)
        for at, node in enumerate(self.nodes):
            for place, x in enumerate(node.inputs) if isinstance(node.op, lists.Pack) else ():
                yield (vocab.ITEM, classes[at], place, classes[x]), (at, x)
        if any(atom.symbol is vocab.PART for trace in self.traces for atom in trace.reads):
            for at, axis, extents, parts in concatenations(self.nodes, outputs):
                whole = vocab.PART, classes[at], axis, self.values.encode(extents)
                yield from (((*whole, i, classes[x]), (at, x)) for i, x in enumerate(parts))

    def fact(self, eclass: int, op: Op, children: Sequence[int]) -> Fact:
        """A member of an e-class."""
        name, attributes = vocab.spelling(op)
        if isinstance(op, lists.Pack):
            return vocab.TABLES[name], self._packs[eclass]
        return vocab.TABLES[name], *map(self.values.encode, attributes), *children

    def op(self, fact: Fact) -> Op:
        """The operation of a node that a rule built or matched."""
        symbol: Declaration = fact[0]
        assert symbol.call is not None
        cells = zip(symbol.sorts, fact[1:], strict=True)
        op: Op = symbol.call(*(self.values.decode(x) for sort, x in cells if not sort.is_class))
        return op

    def writers(self, table: Declaration) -> Sequence[tuple[RuleTrace, RuleAtom]]:
        return self._writers.get(table, ())

    def makers(self, table: Declaration) -> dict[Fact, list[Firing]]:
        """The matches that wrote each row of a table."""
        if table not in self._makers:
            found = self._makers[table] = {}
            for trace, atom in self.writers(table):
                for with_value in {False, table.kind is Kind.FUNCTION}:
                    for number, fact in enumerate(trace.facts(atom, with_value)):
                        found.setdefault(fact, []).append((trace, number))
        return self._makers[table]

    def adds_a_row(self, trace: RuleTrace) -> bool:
        """Whether a rule wrote any row that no other did."""
        given = set(self.given)
        return any(
            fact not in given and all(x is trace for x, _ in self.makers(atom.symbol)[fact])
            for atom in trace.writes
            for fact in trace.facts(atom, with_value=True)
        )
