"""An egglog e-graph that holds a Graph and runs checked rules, one iteration at a time."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from functools import lru_cache
from typing import Any, NamedTuple, Self

from saturant.engine.egraph.bindings import Egglog
from saturant.engine.egraph.contents import contents_of
from saturant.engine.egraph.interning import Interner
from saturant.engine.egraph.isolation import trusted_session
from saturant.engine.egraph.parts import concatenations
from saturant.engine.egraph.runs import run_ends
from saturant.engine.egraph.translation import (
    VALUE,
    EgglogRules,
    Part,
    call,
    declaration,
    join,
    set_of,
    sort_name,
)
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Declaration, Kind, Rule, RuleAtom, Sort
from saturant.engine.language.stages import Question
from saturant.graph.dtypes import Array
from saturant.graph.graph import Node
from saturant.graph.ops.lists import Pack
from saturant.graph.records import dataclass


class Row(NamedTuple):
    """A row of a table. An e-class is a number, and any other value is itself."""

    args: tuple[Any, ...]
    result: Any
    subsumed: bool = False


@dataclass(frozen=True)
class Snapshot:
    """An e-graph as plain data."""

    tables: dict[str, list[Row]]
    """By declared name. A table that was never used is left out."""
    classes: tuple[int, ...]
    """The e-class of each node that was loaded."""
    firings: dict[str, list[tuple[Any, ...]]]
    """By the name of a traced rule, the values of its `variables` at each distinct match."""

    def rows(self, name: str) -> list[Row]:
        return self.tables.get(name, [])


class FoldedNode(Node):
    """A node of which `is-folded` holds."""


@dataclass
class _LoadedRule:
    """A rule of which egglog has the first parts."""

    name: str
    rest: Iterator[Part]
    awaited: str = ""
    """The table whose rows the next part needs, if there is a next part."""
    questions: dict[str, tuple[Question, set[str]]] = field(default_factory=dict)
    """By the table of what is asked, with the rows that were answered."""
    counter: Sequence[str] = ()
    """The commands for the ruleset `name-count`, until they are needed."""
    waiting: int = 0
    """The matches that it has counted since the rule last acted."""


@dataclass(frozen=True)
class DefiningNode(Node):
    """The last node of a definition. It is loaded into the e-class of the node that it defines."""

    defines: int = 0


class EGraph:
    """Use it in a `with` block, which closes its session."""

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Iterable[int],
        traced: Collection[Rule] = (),
        session: Egglog | None = None,
        constants: Mapping[str, Array] | None = None,
        aliases: Sequence[tuple[int, int]] = (),
        facts: Mapping[Declaration, Sequence[Sequence[Any]]] | None = None,
    ) -> None:
        """`facts` are rows of relations to start with, in which a tensor is its position."""
        self.matches: Counter[Rule] = Counter()
        """How often each rule's actions ran."""
        self.attempts: Counter[Rule] = Counter()
        """How often any stage of each rule matched."""
        self.seconds: defaultdict[Rule, float] = defaultdict(float)
        self._traced = set(traced)
        self.session = session or trusted_session()
        self._values = Interner()
        self._tables: dict[Declaration, str] = {}
        self._joins: dict[Declaration, str] = {}
        self._sizes: dict[str, int] = {}
        self._loaded: dict[Rule, _LoadedRule] = {}
        self._owners: dict[str, Rule] = {}
        self._rulesets: dict[tuple[str, ...], str] = {}
        self._present: set[Any] = set()
        """The tables that have rows, and the elementwise functions that may be in them."""
        self._has_sensitive = any(node.is_sensitive for node in nodes)
        outputs = list(outputs)
        self._concatenations = concatenations(nodes, outputs)
        """Loaded when a rule first asks for them."""
        self._load(nodes, outputs, constants, {vocab.ALIAS: aliases, **(facts or {})})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.session.close()
        self._loaded.clear()  # Their parts refer back to this, which would wait for the collector.

    @property
    def nodes(self) -> int:
        constructors = (n for symbol, n in self._tables.items() if symbol.kind is Kind.CONSTRUCTOR)
        return sum(self._sizes.get(name, 0) for name in constructors)

    def step(self, rules: Sequence[Rule], absences: Iterable[Rule] = ()) -> bool:
        """Run `rules` once, and let `absences` mark rows as absent. True if anything changed.

        It does at once what `search`, `answer` and `act` do apart.
        """
        names = self._rulesets_of(rules, "", "-actions") + self._rulesets_of(absences, "-absences")
        return self._iterate(*names) | self.answer(rules)

    def search(self, rules: Iterable[Rule], absences: Iterable[Rule] = ()) -> bool:
        """Find what some rules have to ask, and mark absences, but do no rule's actions."""
        names = self._rulesets_of(rules, "") + self._rulesets_of(absences, "-absences")
        return self._iterate(*names)

    def questions(self, rule: Rule) -> int:
        """How many of a rule's questions wait for an answer."""
        asked = self._loaded[rule].questions if rule in self._loaded else {}
        return sum(self._sizes.get(table, 0) - len(seen) for table, (_, seen) in asked.items())

    def count(self, rule: Rule) -> int:
        """How many matches a rule would act on now. That holds only if all its acts are counted."""
        loaded = self._prepare(rule)
        if loaded is None or loaded.awaited:
            return 0
        self._run(*loaded.counter)
        loaded.counter, before = (), self.attempts[rule]
        self._iterate(f"{loaded.name}-count")
        loaded.waiting += self.attempts[rule] - before
        return loaded.waiting

    def act(self, rule: Rule) -> bool:
        """Do the actions for the matches that were counted."""
        self._loaded[rule].waiting = 0
        return self._iterate(f"{self._loaded[rule].name}-actions")

    def answer(self, rules: Iterable[Rule]) -> bool:
        """Answer the new questions of some rules. True if any has an answer."""
        progress = False
        for loaded in filter(None, map(self._loaded.get, rules)):
            for table, (question, seen) in list(loaded.questions.items()):
                if self._sizes.get(table, 0) > len(seen):
                    start = time.perf_counter()
                    asked = self.session.printed(table, self._sizes[table]) - seen
                    seen |= asked
                    if rows := list(self._answers(question, sorted(asked))):
                        self._present |= _functions(question.actions)
                        if table == loaded.awaited:
                            self._advance(loaded)
                        self.session.insert(f"{table}-answers", rows, 1)
                        progress = True
                    self.seconds[question.rule] += time.perf_counter() - start
        return progress

    def snapshot(self, wanted: Collection[str]) -> Snapshot:
        """The tables with these declared names, and the traced rules' matches."""
        symbols = {symbol: name for symbol, name in self._tables.items() if symbol.name in wanted}
        traced = {
            rule: f"{loaded.name}-fired"
            for rule, loaded in self._loaded.items()
            if rule in self._traced and not loaded.awaited
        }
        raw = self.session.rows(["Loaded", *symbols.values(), *traced.values()])
        decode = self._values.decode  # An e-class's number is small, and so stands for itself.
        tables = {
            symbol.name: [
                Row(tuple(map(decode, args)), decode(result) if symbol.result else None, subsumed)
                for args, result, subsumed in raw[name]
                if symbol.result or result
            ]
            for symbol, name in symbols.items()
        }
        firings = {
            rule.name: [tuple(map(decode, args)) for args, _, _ in raw[name]]
            for rule, name in traced.items()
        }
        return Snapshot(tables, tuple(eclass for _, eclass, _ in sorted(raw["Loaded"])), firings)

    def _run(self, *commands: str) -> None:
        self.session.execute(commands)

    def _table(self, symbol: Declaration) -> str:
        if symbol not in self._tables:
            # egglog numbers its own variables after a table's name, so no name ends in a digit.
            self._tables[symbol] = f"table{len(self._tables)}x"
            self._run(declaration(symbol, self._tables[symbol]))
        return self._tables[symbol]

    def _joined(self, relation: Declaration) -> str:
        """The table of the values that have a fact. It is filled before each iteration."""
        if relation not in self._joins:
            self._run(*["(ruleset joins)"] * (not self._joins))
            name = self._joins[relation] = f"joined{len(self._joins)}x"
            self._run(*join(name, self._table(relation), self._table(VALUE), "joins"))
        return self._joins[relation]

    def _load(
        self,
        nodes: Sequence[Node],
        outputs: Iterable[int],
        constants: Mapping[str, Array] | None,
        facts: Mapping[Declaration, Sequence[Sequence[Any]]],
    ) -> None:
        """Each constructor's nodes go in as rows of integers, which one rule turns into terms."""
        for sort in Sort:
            if sort.is_class:
                self._run(call("sort", sort_name(sort)))
        self._run(f"(constructor Loaded (i64) {sort_name(Sort.Tensor)})")
        self._run("(ruleset load)")
        batches: dict[str, list[list[int]]] = defaultdict(list)
        items: list[list[int]] = []
        for position, node in enumerate(nodes):
            name, attributes = vocab.spelling(node.op)
            if isinstance(node.op, Pack):
                # A constructor has a fixed arity, so a list is its position, and rows of `item`.
                items += ([position, i, x] for i, x in enumerate(node.inputs))
                batches[name].append([position, self._values.encode(node.type), position])
                continue
            self._present.update(attributes[:1])
            plain = map(self._values.encode, (node.type, *attributes))
            batches[name].append([position, *plain, *node.inputs])
        for name, rows in batches.items():
            symbol = vocab.TABLES[name]
            columns = [f"c{i}" for i in range(len(symbol.sorts))]
            pairs = zip(columns, symbol.sorts, strict=True)
            term = call(
                self._table(symbol), *(f"(Loaded {c})" if s.is_class else c for c, s in pairs)
            )
            actions = (
                f"(union (Loaded at) {term}) (set ({self._table(vocab.TYPE)} (Loaded at)) type)"
                f" (set ({self._table(vocab.POSITION)} (Loaded at)) at)"
            )
            self._load_rows(f"load{name}", ["at", "type", *columns], rows, actions)
        self._load_fact(vocab.OUTPUT, ((at, 1) for at in outputs))
        self._load_fact(vocab.RUN_END, ((at, 1) for at in run_ends(nodes)))
        folded = (at for at, node in enumerate(nodes) if isinstance(node, FoldedNode))
        self._load_fact(vocab.UNFOLDABLE, ((at, 1) for at in folded))
        self._load_fact(vocab.CONTENTS, contents_of(nodes, constants))
        if self._has_sensitive:
            self._load_fact(vocab.SENSITIVE, enumerate(int(x.is_sensitive) for x in nodes))
        for symbol, related in {vocab.ITEM: items, **facts}.items():
            self._load_relation(symbol, related)
        if ends := [[at, x.defines] for at, x in enumerate(nodes) if isinstance(x, DefiningNode)]:
            self._load_rows("load-ends", ["at", "x"], ends, "(union (Loaded at) (Loaded x))")
        self._run("(run load 1)")
        self._measure()

    def _measure(self) -> None:
        sizes = self._sizes = self.session.sizes()
        self._present.update(symbol for symbol, name in self._tables.items() if sizes[name])

    def _load_parts(self) -> None:
        encode = self._values.encode
        rows = [
            [at, axis, key, i, x]
            for at, axis, extents, parts in self._concatenations
            for key in [encode(extents)]
            for i, x in enumerate(parts)
        ]
        if rows:
            part = f"(set ({self._table(vocab.PART)} (Loaded at) axis extents i (Loaded x)) 1)"
            self._load_rows("load-parts", ["at", "axis", "extents", "i", "x"], rows, part)
            self._run("(run load 1)")
            self._measure()

    def _load_fact(self, symbol: Declaration, values: Iterable[tuple[int, Any]]) -> None:
        """A table's value for the nodes at some positions."""
        if rows := [[at, self._values.encode(value)] for at, value in values]:
            action = f"(set ({self._table(symbol)} (Loaded at)) value)"
            self._load_rows(f"load-{symbol.name}", ["at", "value"], rows, action)

    def _load_relation(self, symbol: Declaration, rows: Sequence[Sequence[Any]]) -> None:
        sorts, encode = symbol.sorts, self._values.encode
        if rows:
            columns = [f"c{i}" for i in range(len(sorts))]
            terms = (
                f"(Loaded {c})" if s.is_class else c for c, s in zip(columns, sorts, strict=True)
            )
            action = f"(set {call(self._table(symbol), *terms)} 1)"
            numbers = [
                [x if s.is_class else encode(x) for x, s in zip(row, sorts, strict=True)]
                for row in rows
            ]
            self._load_rows(f"load-{symbol.name}", columns, numbers, action)

    def _load_rows(self, table: str, columns: list[str], rows: list[list[int]], then: str) -> None:
        self._run(set_of(table, ["i64"] * len(columns)))
        self.session.insert(table, rows, 1)
        self._run(f"(rule ({call(table, *columns)}) ({then}) :ruleset load)")

    def _rulesets_of(self, rules: Iterable[Rule], *suffixes: str) -> list[str]:
        names = [loaded.name for loaded in map(self._prepare, rules) if loaded]
        return [name + suffix for name in names for suffix in suffixes]

    def _prepare(self, rule: Rule) -> _LoadedRule | None:
        """Hand egglog a rule once everything that it looks for exists. Most never get that far."""
        if loaded := self._loaded.get(rule):
            if loaded.awaited not in loaded.questions and self._sizes.get(loaded.awaited):
                self._advance(loaded)
            return loaded
        if vocab.PART in _wants(rule):
            self._load_parts()
        if _wants(rule) <= self._present:
            name = f"rule{len(self._loaded)}"
            self._owners[name] = rule
            translation = EgglogRules(
                name, self._values, self._table, self._joined, self._has_sensitive
            )
            parts = translation.parts(rule, rule in self._traced)
            loaded = self._loaded[rule] = _LoadedRule(name, parts)
            self._advance(loaded)
        return loaded

    def _advance(self, loaded: _LoadedRule) -> None:
        commands, loaded.awaited, question, loaded.counter = next(loaded.rest)
        self._run(*commands)
        if question:
            loaded.questions[loaded.awaited] = question, set()

    def _iterate(self, *names: str) -> bool:
        if not names:
            return False
        ruleset = self._rulesets.get(names)
        if ruleset is None:
            ruleset = self._rulesets[names] = f"combined{len(self._rulesets)}"
            self._run(call("unstable-combined-ruleset", ruleset, *names))
        if self._joins:
            self._run("(run joins 1)")
        updated, matches, seconds = self.session.iterate(ruleset)
        for name, count in matches.items():
            if count:
                rule = self._owners[name.partition("-")[0]]
                self.attempts[rule] += count
                if name in self._owners:
                    self.matches[rule] += count
        for name, spent in seconds.items():
            self.seconds[self._owners[name.partition("-")[0]]] += spent
        if updated:
            self._measure()
        return updated

    def _answers(self, question: Question, asked: Iterable[str]) -> Iterator[list[int]]:
        for text in asked:
            key = [int(word) for word in text[:-1].split()[1:]]
            outputs = question.answer([self._values.decode(number) for number in key])
            if outputs is not None:
                pairs = zip(question.outputs, outputs, strict=True)
                self._present.update(x for v, x in pairs if v.sort is Sort.Function)
                yield [*key, *map(self._values.encode, outputs)]


@lru_cache(1 << 12)
def _wants(rule: Rule) -> set[Any]:
    """The tables and the elementwise functions without which a rule cannot match."""
    kinds = Kind.CONSTRUCTOR, Kind.RELATION, Kind.FUNCTION
    atoms = [atom for atom in rule.query if atom.symbol.kind in kinds and not atom.negated]
    return {atom.symbol for atom in atoms} | _functions(x for x in atoms if x.is_constructor)


def _functions(atoms: Iterable[RuleAtom]) -> set[Any]:
    """The elementwise functions that some atoms name."""
    terms = (term for atom in atoms for term in atom.args)
    return {t.value for t in terms if isinstance(t, ConstantTerm) and t.sort is Sort.Function}
