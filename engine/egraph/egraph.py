"""An egglog e-graph that holds a Graph and runs checked rules, one iteration at a time."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from saturant.engine.egraph.bindings import Egglog
from saturant.engine.egraph.contents import contents_of
from saturant.engine.egraph.interning import Interner
from saturant.engine.egraph.isolation import trusted_session
from saturant.engine.egraph.runs import run_ends
from saturant.engine.egraph.translation import EgglogRules, call, declaration, sort_name
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Declaration, Kind, Rule, Sort
from saturant.engine.language.stages import Question
from saturant.graph.dtypes import Array
from saturant.graph.graph import Node
from saturant.graph.ops.lists import Pack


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
    ) -> None:
        self.matches: Counter[Rule] = Counter()
        """How often each rule's actions ran."""
        self.attempts: Counter[Rule] = Counter()
        """How often any stage of each rule matched."""
        self.seconds: defaultdict[Rule, float] = defaultdict(float)
        self._traced = set(traced)
        self.session = session or trusted_session()
        self._values = Interner()
        self._tables: dict[Declaration, str] = {}
        self._sizes: dict[str, int] = {}
        self._loaded: dict[Rule, str] = {}
        self._owners: dict[str, Rule] = {}
        self._rulesets: dict[tuple[str, ...], str] = {}
        self._questions: dict[str, tuple[Question, set[str]]] = {}
        self._functions: set[Any] = set()
        self._has_sensitive = any(node.is_sensitive for node in nodes)
        self._load(nodes, outputs, constants, aliases)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.session.close()

    @property
    def nodes(self) -> int:
        constructors = (n for symbol, n in self._tables.items() if symbol.kind is Kind.CONSTRUCTOR)
        return sum(self._sizes.get(name, 0) for name in constructors)

    @property
    def questions(self) -> int:
        """How many questions wait for an answer."""
        return sum(self._sizes.get(t, 0) - len(seen) for t, (_, seen) in self._questions.items())

    def step(self, rules: Iterable[Rule], absences: Iterable[Rule] = ()) -> bool:
        """`match`, then `answer`. True if anything changed."""
        return self.match(rules, absences) | self.answer()

    def match(self, rules: Iterable[Rule], absences: Iterable[Rule] = ()) -> bool:
        """Run `rules` once, and let `absences` mark rows as absent. True if anything changed."""
        names = [self._loaded[rule] for rule in rules if self._prepare(rule)]
        names += [f"{self._loaded[rule]}-absences" for rule in absences if self._prepare(rule)]
        if not names:
            return False
        ruleset = self._rulesets.get(tuple(names))
        if ruleset is None:
            ruleset = self._rulesets[tuple(names)] = f"combined{len(self._rulesets)}"
            self._run(call("unstable-combined-ruleset", ruleset, *names))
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
            self._sizes = self.session.sizes()
        return updated

    def snapshot(self, wanted: Collection[str]) -> Snapshot:
        """The tables with these declared names, and the traced rules' matches."""
        symbols = {symbol: name for symbol, name in self._tables.items() if symbol.name in wanted}
        traced = {r: f"{name}-fired" for r, name in self._loaded.items() if r in self._traced}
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

    def _load(
        self,
        nodes: Sequence[Node],
        outputs: Iterable[int],
        constants: Mapping[str, Array] | None,
        aliases: Sequence[tuple[int, int]],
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
            self._functions.update(attributes[:1])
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
        if items:
            item = f"(set ({self._table(vocab.ITEM)} (Loaded at) i (Loaded x)) 1)"
            self._load_rows("load-items", ["at", "i", "x"], items, item)
        if aliases:
            alias = f"(set ({self._table(vocab.ALIAS)} (Loaded at) (Loaded x)) 1)"
            self._load_rows("load-aliases", ["at", "x"], [*map(list, aliases)], alias)
        self._run("(run load 1)")
        self._sizes = self.session.sizes()

    def _load_fact(self, symbol: Declaration, values: Iterable[tuple[int, Any]]) -> None:
        """A table's value for the nodes at some positions."""
        if rows := [[at, self._values.encode(value)] for at, value in values]:
            action = f"(set ({self._table(symbol)} (Loaded at)) value)"
            self._load_rows(f"load-{symbol.name}", ["at", "value"], rows, action)

    def _load_rows(self, table: str, columns: list[str], rows: list[list[int]], then: str) -> None:
        self._run(call("relation", table, call(*["i64"] * len(columns))))
        self.session.insert(table, rows)
        self._run(f"(rule ({call(table, *columns)}) ({then}) :ruleset load)")

    def _prepare(self, rule: Rule) -> bool:
        """Hand egglog a rule once everything that it looks for exists. Most never get that far."""
        if rule in self._loaded:
            return True
        for atom in rule.query:
            if atom.symbol.kind in (Kind.HELPER, Kind.PRIMITIVE) or atom.negated:
                continue
            if not self._sizes.get(self._tables.get(atom.symbol, "")):
                return False
            if atom.is_constructor and not _functions(atom.args) <= self._functions:
                return False
        name = self._loaded[rule] = f"rule{len(self._loaded)}"
        self._owners[name] = rule
        translation = EgglogRules(name, self._values, self._table, self._has_sensitive)
        translation.translate(rule, rule in self._traced)
        self._run(*translation.commands)
        self._questions |= {table: (asked, set()) for table, asked in translation.questions.items()}
        return True

    def answer(self) -> bool:
        """Answer the questions that are new. True if any has an answer."""
        progress = False
        for table, (question, seen) in self._questions.items():
            if self._sizes.get(table, 0) > len(seen):
                start = time.perf_counter()
                asked = self.session.printed(table, self._sizes[table]) - seen
                seen |= asked
                if rows := list(self._answers(question, sorted(asked))):
                    self._functions |= _functions(t for atom in question.actions for t in atom.args)
                    self.session.insert(f"{table}-answers", rows)
                    progress = True
                self.seconds[question.rule] += time.perf_counter() - start
        return progress

    def _answers(self, question: Question, asked: Iterable[str]) -> Iterator[list[int]]:
        for text in asked:
            key = [int(word) for word in text[:-1].split()[1:]]
            outputs = question.answer([self._values.decode(number) for number in key[1:]])
            if outputs is not None:
                pairs = zip(question.outputs, outputs, strict=True)
                self._functions.update(x for v, x in pairs if v.sort is Sort.Function)
                yield [*key, *map(self._values.encode, outputs)]


def _functions(terms: Iterable[object]) -> set[Any]:
    """The elementwise functions that are named among some terms."""
    return {t.value for t in terms if isinstance(t, ConstantTerm) and t.sort is Sort.Function}
