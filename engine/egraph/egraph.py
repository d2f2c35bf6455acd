"""An egglog e-graph that holds a Graph and runs checked rules, one iteration at a time."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from saturant.engine.egraph.contents import contents_of
from saturant.engine.egraph.isolation import trusted_session
from saturant.engine.egraph.parts import concatenations
from saturant.engine.egraph.runs import run_ends
from saturant.engine.egraph.translation import EgglogRules, heeds_sensitivity, marks_absences
from saturant.engine.egraph.workspace import LOADED, VALUE, InstalledRule, Workspace, call
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.model import ConstantTerm, Declaration, Kind, Rule, RuleAtom, Sort
from saturant.engine.language.rulebook import in_kernels
from saturant.engine.language.stages import Question, Reader
from saturant.graph.dtypes import Array, DType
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


@dataclass(frozen=True)
class DefiningNode(Node):
    """The last node of a definition. It is loaded into the e-class of the node that it defines."""

    defines: int = 0


class EGraph:
    """Use it in a `with` block, which closes its workspace."""

    def __init__(
        self,
        nodes: Sequence[Node],
        outputs: Iterable[int],
        traced: Collection[Rule] = (),
        workspace: Workspace | None = None,
        constants: Mapping[str, Array] | None = None,
        aliases: Sequence[tuple[int, int]] = (),
        facts: Mapping[Declaration, Sequence[Sequence[Any]]] | None = None,
        reader: Reader | None = None,
    ) -> None:
        """`facts` are rows of relations to start with, in which a tensor is its position."""
        self.matches: Counter[Rule] = Counter()
        """How often each rule's actions ran."""
        self.attempts: Counter[Rule] = Counter()
        """How often any stage of each rule matched."""
        self.seconds: defaultdict[Rule, float] = defaultdict(float)
        self._traced = set(traced)
        self._reader = reader or Question.answer
        self._workspace = workspace or Workspace(trusted_session())
        self.session, self._values = self._workspace.session, self._workspace.values
        self._table = self._workspace.table
        self._running: dict[Rule, InstalledRule] = {}
        self._waiting: Counter[Rule] = Counter()
        """The matches that were counted since each rule last acted."""
        self._asked: dict[str, int] = {}
        """The size of each table of questions that has rows without an answer."""
        self._seen: defaultdict[str, set[str]] = defaultdict(set)
        """The rows of each that were answered."""
        self._present: set[Any] = set()
        """The tables that may have rows, and the elementwise functions that may be in them."""
        self._able: tuple[Sequence[Rule], int, list[Rule]] = (), 0, []
        self._most_nodes = len(nodes)
        """No fewer than it has."""
        self._loaders: list[str] = []
        self._joined = 0
        """How many of the workspace's joins are up to date."""
        self._has_sensitive = any(node.is_sensitive for node in nodes)
        outputs = list(outputs)
        self._concatenations = concatenations(nodes, outputs)
        """Loaded when a rule first asks for them."""
        try:
            self._load(nodes, outputs, constants, {vocab.ALIAS: aliases, **(facts or {})})
        except BaseException:
            self._workspace.close(is_erasable=False)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._workspace.matches += self.attempts.total() + self._most_nodes
        self._workspace.close(is_erasable=not failure and vocab.SUBSUME not in self._present)

    @property
    def nodes(self) -> int:
        tables = self._workspace.tables.items()
        names = [name for x, name in tables if x.kind is Kind.CONSTRUCTOR and x in self._present]
        self._most_nodes = sum(self.session.sizes(names))
        return self._most_nodes

    def has_nodes(self, count: int) -> bool:
        """Whether it has at least so many. They are counted only if it may have."""
        return self._most_nodes >= count and self.nodes >= count

    def able(self, rules: Sequence[Rule]) -> list[Rule]:
        """Those for which everything that they look for exists. Most never get that far."""
        if self._able[0] is not rules and any(vocab.PART in _wants(rule) for rule in rules):
            self._load_parts()
        if self._able[0] is not rules or self._able[1] != len(self._present):
            self._able = rules, len(self._present), [x for x in rules if _wants(x) <= self._present]
        return self._able[2]

    def step(self, rules: Sequence[Rule], absences: Iterable[Rule] = ()) -> bool:
        """Run `rules` once, and let `absences` mark rows as absent. True if anything changed.

        It does at once what `search`, `answer` and `act` do apart.
        """
        own = self._installed(rules)
        names = [x.name for x in own] + [f"{x.name}-actions" for x in own if not x.rule.builtin]
        return self._iterate(*names, *self._marking(absences)) | self.answer(rules)

    def search(self, rules: Iterable[Rule], absences: Iterable[Rule] = ()) -> bool:
        """Find what some rules have to ask, and mark absences, but do no rule's actions."""
        return self._iterate(*(x.name for x in self._installed(rules)), *self._marking(absences))

    def questions(self, rule: Rule) -> int:
        """How many of a rule's questions wait for an answer."""
        tables = self._running[rule].questions if rule in self._running else {}
        return sum(self._asked[x] - len(self._seen[x]) for x in tables if x in self._asked)

    def count(self, rule: Rule) -> int:
        """How many matches a rule would act on now. That holds only if all its acts are counted."""
        for own in self._installed([rule]):
            if not own.awaited:
                self.session.execute(own.counter)
                own.counter, before = (), self.attempts[rule]
                self._iterate(f"{own.name}-count")
                self._waiting[rule] += self.attempts[rule] - before
        return self._waiting[rule]

    def act(self, rule: Rule) -> bool:
        """Do the actions for the matches that were counted."""
        del self._waiting[rule]
        return self._iterate(f"{self._running[rule].name}-actions")

    def answer(self, rules: Iterable[Rule]) -> bool:
        """Answer the new questions of some rules. True if any has an answer."""
        running = filter(None, map(self._running.get, rules if self._asked else ()))
        asking = [(own, x) for own in running for x in own.questions if x in self._asked]
        printed = self.session.printed({table: self._asked.pop(table) for _, table in asking})
        progress = False
        for (own, table), asked in zip(asking, printed, strict=True):
            start, question = time.perf_counter(), own.questions[table]
            asked, self._seen[table] = asked - self._seen[table], asked
            if rows := list(self._answers(question, sorted(asked))):
                self._present |= _functions(question.actions)
                if table == own.awaited:
                    own.advance()
                self.session.insert(f"{table}-answers", rows, 1)
                progress = True
            self.seconds[own.rule] += time.perf_counter() - start
        return progress

    def snapshot(self, wanted: Collection[str]) -> Snapshot:
        """The tables with these declared names, and the traced rules' matches."""
        declared = self._workspace.tables.items()
        symbols = {x: name for x, name in declared if x.name in wanted and x in self._present}
        traced = {
            rule: f"{own.name}-fired"
            for rule, own in self._running.items()
            if rule in self._traced and self.matches[rule]
        }
        raw = self.session.rows([LOADED, *symbols.values(), *traced.values()])
        decoded = self._values.decoded  # An e-class's number is small, and so stands for itself.
        tables = {}
        for symbol, name in symbols.items():
            rows = raw[name] if symbol.result else [row for row in raw[name] if row[1]]
            args, results, subsumed = zip(*rows, strict=True) if rows else ((), (), ())
            values = decoded([results])[0] if symbol.result else [None] * len(rows)
            tables[symbol.name] = list(map(Row, decoded(args), values, subsumed))
        firings = {rule.name: decoded(x[0] for x in raw[name]) for rule, name in traced.items()}
        return Snapshot(tables, tuple(eclass for _, eclass, _ in sorted(raw[LOADED])), firings)

    def _load(
        self,
        nodes: Sequence[Node],
        outputs: Iterable[int],
        constants: Mapping[str, Array] | None,
        facts: Mapping[Declaration, Sequence[Sequence[Any]]],
    ) -> None:
        """Each constructor's nodes go in as rows of integers, which one rule turns into terms."""
        batches: dict[str, list[list[int]]] = defaultdict(list)
        items: list[list[int]] = []
        for position, node in enumerate(nodes):
            name, attributes = vocab.spelling(node.op)
            if isinstance(node.op, Pack):
                # A constructor has a fixed arity, so a list is its position, and rows of `item`.
                items += ([position, i, x] for i, x in enumerate(node.inputs))
                batches[name].append([position, self._values.encode(node.type), position])
                continue
            self._present.update(map(_marker, attributes[:1]))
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
            self._present |= {symbol, vocab.TYPE, vocab.POSITION}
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
        self._run_loaders()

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
            self._present.add(vocab.PART)
            self._run_loaders()

    def _load_fact(self, symbol: Declaration, values: Iterable[tuple[int, Any]]) -> None:
        """A table's value for the nodes at some positions."""
        if rows := [[at, self._values.encode(value)] for at, value in values]:
            action = f"(set ({self._table(symbol)} (Loaded at)) value)"
            self._load_rows(f"load-{symbol.name}", ["at", "value"], rows, action)
            self._present.add(symbol)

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
            self._present.add(symbol)

    def _load_rows(self, table: str, columns: list[str], rows: list[list[int]], then: str) -> None:
        self._loaders.append(self._workspace.loader(table, columns, then))
        self.session.insert(table, rows, 1)

    def _run_loaders(self) -> None:
        self.session.execute([call("run", self._workspace.combined(tuple(self._loaders)), 1)])
        self._loaders.clear()

    def _marking(self, rules: Iterable[Rule]) -> list[str]:
        return [f"{x.name}-absences" for x in self._installed(rules) if x.marks_absences]

    def _installed(self, rules: Iterable[Rule]) -> list[InstalledRule]:
        found = (self._running.get(rule) or self._install(rule) for rule in rules)
        return [own for own in found if own]

    def _install(self, rule: Rule) -> InstalledRule | None:
        """Hand egglog the first part of a rule, if that is `able` and egglog lacks it."""
        if vocab.PART in _wants(rule):
            self._load_parts()
        if not _wants(rule) <= self._present:
            return None
        workspace, is_traced = self._workspace, rule in self._traced
        heeds = self._has_sensitive and heeds_sensitivity(rule)
        own = workspace.rules.get((rule, heeds, True)) or workspace.rules.get(
            (rule, heeds, is_traced)
        )
        if own is None:
            name = f"rule{len(workspace.rules)}"
            parts = EgglogRules(name, workspace, heeds, not in_kernels(rule)).parts(rule, is_traced)
            own = InstalledRule(rule, name, parts, marks_absences(rule))
            workspace.rules[rule, heeds, is_traced] = workspace.owners[name] = own
            own.advance()
        self._running[rule] = own
        return own

    def _iterate(self, *names: str) -> bool:
        if not names:
            return False
        workspace = self._workspace
        workspace.iterations += 1
        if self._joined < len(workspace.joins):
            self.session.execute(["(run joins 1)"])
            self._joined = len(workspace.joins)
        updated, matches, seconds = self.session.iterate(workspace.combined(names))
        for name, spent in seconds.items():
            self.seconds[workspace.owners[name.partition("-")[0]].rule] += spent
        filled: dict[str, InstalledRule] = {}
        written: set[Declaration] = set()
        for name, count in matches.items():
            own = workspace.owners[name.partition("-")[0]]
            self.attempts[own.rule] += count
            if name == own.name:
                self.matches[own.rule] += count
                self._most_nodes += count * len(own.rule.actions)
                written.update(
                    x.symbol for x in own.rule.actions if x.symbol.kind is not Kind.HELPER
                )
            elif (table := workspace.fills.get(name)) == own.awaited or table in own.questions:
                filled[table] = own
        self._present |= written
        if not workspace.ways or not written.isdisjoint([VALUE, *workspace.joins]):
            self._joined = 0
        if updated:
            self._measure(filled)
        return updated

    def _measure(self, filled: Mapping[str, InstalledRule]) -> None:
        """Follow up the tables of patterns and of questions whose rules have matched."""
        asked = [table for table, own in filled.items() if table in own.questions]
        for table, size in zip(asked, self.session.sizes(asked), strict=True):
            if size > len(self._seen[table]):
                self._asked[table] = size
        for table, own in filled.items():
            if table not in own.questions:
                own.advance()

    def _answers(self, question: Question, asked: Iterable[str]) -> Iterator[list[int]]:
        answer = self._reader if question.reads_contents else Question.answer
        for text in asked:
            key = [int(word) for word in text[:-1].split()[1:]]
            outputs = answer(question, [self._values.decode(number) for number in key])
            if outputs is not None:
                pairs = zip(question.outputs, outputs, strict=True)
                self._present.update(_marker(x) for v, x in pairs if v.sort is Sort.Function)
                yield [*key, *map(self._values.encode, outputs)]


@lru_cache(1 << 12)
def _wants(rule: Rule) -> set[Any]:
    """The tables and the elementwise functions without which a rule cannot match."""
    wanted: set[Any] = set()
    for atom in rule.query:
        if atom.symbol.kind is Kind.CONSTRUCTOR:
            wanted |= {atom.symbol, *_functions([atom])}
        elif atom.symbol.kind in (Kind.RELATION, Kind.FUNCTION) and not atom.negated:
            wanted.add(atom.symbol)
        elif atom.symbol is HELPERS["cast-dtype"]:
            wanted.add(DType)
    return wanted


def _marker(function: Any) -> Any:
    """What says that a function is present. A pattern asks for any cast, and then for its dtype."""
    return DType if isinstance(function, DType) else function


def _functions(atoms: Iterable[RuleAtom]) -> set[Any]:
    """The elementwise functions that some atoms name."""
    terms = [term for atom in atoms for term in atom.args if term.sort is Sort.Function]
    return {_marker(term.value) for term in terms if isinstance(term, ConstantTerm)}
