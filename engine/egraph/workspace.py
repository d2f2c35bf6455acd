"""What an egglog session has been told, apart from its rows: tables, rules and their constants.

egglog takes longer to accept the rules of a small program than to run them. So a workspace is
kept when its e-graph is done, and the next e-graph of that kind empties it and moves in.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from saturant.engine.egraph.bindings import Egglog
from saturant.engine.egraph.interning import Interner
from saturant.engine.egraph.isolation import IsolatedSession, trusted_session
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Declaration, Kind, Rule, Sort
from saturant.engine.language.stages import Question
from saturant.graph.records import dataclass

VALUE = vocab.TABLES["Value"]
LOADED = "Loaded"
"""The constructor that gives the e-class of the node at a position."""

#: Each node of these belongs to the e-class that its arguments name, as far as built-in rules go.
_WAYS = ("Given", "Launch", "StoreResult", "Load", *(f"Compute{count}" for count in range(4)))
_MERGES = {"old": "old", "min": "(min old new)", "max": "(max old new)"}
#: egglog keeps a number for each e-class and a report of each iteration that it ever had, and each
#: rule slows the next. So a workspace is given up after so many matches, iterations or rules.
_MOST_MATCHES, _MOST_ITERATIONS, _MOST_RULES = 250_000, 2_000, 600


def call(*words: object) -> str:
    return f"({' '.join(map(str, words))})"


def sort_name(sort: Sort) -> str:
    return f"{sort.name}Class" if sort.is_class else "i64"


class Part(NamedTuple):
    """The end of some of a rule's commands. The rest match nothing until those have found rows."""

    found: str = ""
    """The table of those rows. The last part has none."""
    question: Question | None = None
    """What they ask, if anything. The next part declares the table `found-answers`."""
    counter: Sequence[str] = ()
    """With the last part, commands for a ruleset `name-count` that matches and does nothing."""


@dataclass(eq=False)
class InstalledRule:
    """A rule of which egglog has the first parts."""

    rule: Rule
    name: str
    rest: Iterator[Part]
    marks_absences: bool
    awaited: str = ""
    """The table whose rows the next part needs, if there is a next part."""
    questions: dict[str, Question] = field(default_factory=dict)
    """By the table of what is asked."""
    counter: Sequence[str] = ()
    """The commands for the ruleset `name-count`, until they are needed."""

    def advance(self) -> None:
        """Give egglog the next part."""
        self.awaited, question, self.counter = next(self.rest)
        if question:
            self.questions[self.awaited] = question


class Workspace:
    """A session, with the names that it knows. One e-graph uses it at a time."""

    def __init__(self, session: Egglog, purpose: str = "") -> None:
        """One with a `purpose` runs only built-in rules."""
        self.session, self.values = session, Interner()
        self.tables: dict[Declaration, str] = {}
        self.rules: dict[Hashable, InstalledRule] = {}
        self.owners: dict[str, InstalledRule] = {}
        """By the name of its ruleset, which begins the names of its egglog rules."""
        self.fills: dict[str, str] = {}
        """The table of patterns or questions that an egglog rule fills, by the rule's name."""
        self.joins: dict[Declaration, str] = {}
        self.matches = self.iterations = 0
        self.ways = {vocab.TABLES[name] for name in _WAYS if purpose}
        """Constructors that egglog takes for functions, so that a new node needs no union.

        After an iteration with any union, egglog goes through every row of every table.
        """
        self._purpose = purpose
        self._arities: dict[str, int] = {}
        self._constants: set[int] = set()
        self._rulesets: dict[tuple[str, ...], str] = {}
        self._erasable: set[str] = set()
        session.execute([call("sort", sort_name(sort)) for sort in Sort if sort.is_class])
        self._declare("constructor", LOADED, ["i64"], sort_name(Sort.Tensor))

    @classmethod
    def open(cls, purpose: str) -> Workspace:
        """An empty one for the built-in rules: if possible, the last that served this purpose."""
        if _may_keep() and (kept := _kept.pop((os.getpid(), purpose), None)):
            kept._erase()
            return kept
        return cls(trusted_session(), purpose)

    def close(self, is_erasable: bool) -> None:
        """Keep it for the next `open`, or else end its session."""
        is_fresh = self.matches < _MOST_MATCHES and self.iterations < _MOST_ITERATIONS
        is_fresh = is_fresh and len(self.rules) < _MOST_RULES
        is_local = not isinstance(self.session, IsolatedSession)
        if self._purpose and is_erasable and is_fresh and is_local and _may_keep():
            self.values = self.values.only(self._constants)  # The others may hold weights.
            kept, _kept[os.getpid(), self._purpose] = _kept.get((os.getpid(), self._purpose)), self
            if kept:
                kept.close(is_erasable=False)
        else:
            self.session.close()
            self.rules.clear()  # Their parts refer to this, which would wait for the collector.
            self.owners.clear()

    def constant(self, value: Any) -> int:
        """The number of a value that a rule names, which it keeps from one e-graph to the next."""
        self._constants.add(number := self.values.encode(value))
        return number

    def table(self, symbol: Declaration) -> str:
        """The name of a declaration's table. A relation maps its rows to 1, and absences to 0."""
        if symbol not in self.tables:
            # egglog numbers its own variables after a table's name, so no name ends in a digit.
            name = self.tables[symbol] = f"table{len(self.tables)}x"
            sorts = [sort_name(sort) for sort in symbol.sorts]
            if symbol.result is None:
                self._declare("function", name, sorts, "i64", ":merge", _MERGES["max"])
            elif symbol.kind is Kind.CONSTRUCTOR and symbol not in self.ways:
                self._declare("constructor", name, sorts, sort_name(symbol.result))
            else:
                merge = _MERGES[symbol.merge or "old"]
                self._declare("function", name, sorts, sort_name(symbol.result), ":merge", merge)
        return self.tables[symbol]

    def declare_set(self, name: str, sorts: Iterable[str]) -> None:
        """Declare a set of rows, as a function that gives 1 for each.

        egglog's own relations are slower: each is a sort, and each row an e-class.
        """
        self._declare("function", name, list(sorts), "i64", ":no-merge")

    def joined(self, relation: Declaration) -> str:
        """The table of the `Value` nodes that have a fact. The ruleset `joins` fills it."""
        if relation not in self.joins:
            self.session.execute(["(ruleset joins)"] * (not self.joins))
            name = self.joins[relation] = f"joined{len(self.joins)}x"
            self.declare_set(name, map(sort_name, VALUE.columns))
            found = f"(= 1 ({self.table(relation)} v)) (= v ({self.table(VALUE)} k at t))"
            self.session.execute([f"(rule ({found}) ((set ({name} k at t v) 1)) :ruleset joins)"])
        return self.joins[relation]

    def loader(self, table: str, columns: Sequence[str], actions: str) -> str:
        """The ruleset that does some actions for each row of a table of integers."""
        if table not in self._arities:
            self.declare_set(table, ["i64"] * len(columns))
            rule = f"(rule ({call(table, *columns)}) ({actions}) :ruleset {table}-rules)"
            self.session.execute([call("ruleset", f"{table}-rules"), rule])
        return f"{table}-rules"

    def combined(self, names: tuple[str, ...]) -> str:
        """A ruleset with the rules of several."""
        if len(names) == 1:
            return names[0]
        if names not in self._rulesets:
            name = self._rulesets[names] = f"combined{len(self._rulesets)}"
            self.session.execute([call("unstable-combined-ruleset", name, *names)])
        return self._rulesets[names]

    def _declare(self, kind: str, name: str, sorts: Sequence[str], *rest: str) -> None:
        self._arities[name] = len(sorts)
        self.session.execute([call(kind, name, call(*sorts), *rest)])

    def _erase(self) -> None:
        """Delete every row, by a rule for each table. No rule sees a row that is subsumed."""
        tables = list(self._arities)
        self.session.execute(["(ruleset erase)"] * (not self._erasable))
        for table, size in zip(tables, self.session.sizes(tables), strict=True):
            if size and table not in self._erasable:
                self._erasable.add(table)
                row = call(table, *(f"c{i}" for i in range(self._arities[table])))
                self.session.execute([f"(rule ((= v {row})) ((delete {row})) :ruleset erase)"])
        self.session.execute(["(run erase 1)"])


#: By process and purpose. The child of a fork neither uses nor frees those of its parent.
_kept: dict[tuple[int, str], Workspace] = {}


def _may_keep() -> bool:
    """Only the thread that made an e-graph may use it or free it, and other threads end."""
    return threading.current_thread() is threading.main_thread()
