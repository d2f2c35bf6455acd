"""Takes conjectures, the simplest first, and keeps a rule for each that is true and new."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from saturant.engine.language.commands import rules_of
from saturant.engine.language.model import PROMISES, Rule
from saturant.engine.language.rulebook import RuleBook, is_required
from saturant.engine.language.syntax import read_commands
from saturant.graph.errors import RuleError
from saturant.system.progress import Progress
from saturant.system.scratch import scratch_folder
from saturant.system.writing import StrPath, write_file
from saturant.tools.check.suite import Suite
from saturant.tools.discover import wording
from saturant.tools.discover.building import Assembler, is_splat
from saturant.tools.discover.derivation import Deriver, Equation, deriving
from saturant.tools.discover.enumeration import Conjecture, precedence
from saturant.tools.discover.generalising import Generaliser, GuardedIdentity
from saturant.tools.discover.terms import FLAGS, calls, depth, is_literal, subtrees, variables

#: The conjectures in an e-graph that only sifts them, and in one that takes each new rule.
_SIFTED, _ROUND = 400, 60


@dataclass(frozen=True)
class FoundRule:
    """A rule that passed `saturant check`."""

    name: str
    promise: str
    statement: str
    """The identity and its conditions, as a sentence."""
    text: str
    """As a rule file has it, with its comment."""


class _Kept(NamedTuple):
    identity: GuardedIdentity
    found: FoundRule
    rule: Rule


@dataclass
class Selector:
    book: RuleBook
    """The rules that are there already."""
    paths: tuple[StrPath, ...]
    """The user's rule files, whose operations a new rule may name."""
    names: set[str]
    """Those that a new rule cannot have."""
    math: str
    seed: int
    limit: int
    deadline: float
    progress: Progress
    tally: Counter[str] = field(default_factory=Counter)
    """How many conjectures were "derived", "false", "refused" by the checker, or "left" untried."""
    _kept: list[_Kept] = field(default_factory=list)
    _checked: set[GuardedIdentity] = field(default_factory=set)

    @property
    def found(self) -> list[FoundRule]:
        return [kept.found for kept in self._kept]

    def expired(self) -> bool:
        return time.monotonic() > self.deadline

    def take(self, conjectures: Iterable[Conjecture]) -> None:
        waiting, sifted = _in_order(conjectures), list[Conjecture]()
        while (waiting or sifted) and len(self._kept) < self.limit and not self.expired():
            self.progress(f"{len(self._kept)} rules, and {len(waiting + sifted):,} guesses to go")
            if waiting and len(sifted) < _ROUND:
                sifted, waiting = sifted + self._sift(waiting[:_SIFTED]), waiting[_SIFTED:]
            else:
                sifted = self._round(sifted[:_ROUND]) + sifted[_ROUND:]
        self.tally["left"] += len(waiting + sifted)

    @property
    def _usual(self) -> str:
        """The weakest promise that a compile takes by default, and that is allowed here."""
        return min(self.math, "rounding", key=PROMISES.index)

    def _rules(self, promise: str, new: Sequence[_Kept] = ()) -> list[Rule]:
        rules = [*self.book.rules, *(kept.rule for kept in (*self._kept, *new))]
        return [rule for rule in rules if _keeps(rule.promise, promise) or is_required(rule)]

    def _sift(self, batch: Sequence[Conjecture]) -> list[Conjecture]:
        """Those that the rules so far do not derive."""
        equations = self._equations(batch)
        with deriving(equations, self._rules(self._usual), self.deadline) as deriver:
            new = [x for n, x in enumerate(batch) if not deriver.derived(n, equations[n])]
        self.tally["derived"] += len(batch) - len(new)
        return new

    @cached_property
    def _generaliser(self) -> Generaliser:
        return Generaliser(self.book.scope, self.seed)

    def _round(self, batch: list[Conjecture]) -> list[Conjecture]:
        """Returns those that have to be tried again, or for the first time."""
        new: list[_Kept] = []
        outcomes: list[str] = []
        try:
            outcomes += self._outcomes(batch, new)
        except RuleError:  # A rule that is not checked yet may build something ill-typed.
            if not new:
                raise
        pairs, rest = list(zip(batch, outcomes, strict=False)), batch[len(outcomes) :]
        if not self._check(new):  # What a refused rule derived may be new after all.
            rest[:0] = (conjecture for conjecture, outcome in pairs if outcome == "derived")
            outcomes = [outcome for outcome in outcomes if outcome != "derived"]
        self.tally.update(outcome for outcome in outcomes if outcome != "new")
        return rest

    def _outcomes(self, batch: Sequence[Conjecture], new: list[_Kept]) -> Iterator[str]:
        """Whether each is "derived", "false" or "new", in which case its rule joins the list."""
        equations, usual = self._equations(batch), self._usual
        derivers: dict[str, Deriver] = {}
        with ExitStack() as stack:

            def deriver(promise: str) -> Deriver:
                if promise not in derivers:
                    opened = deriving(equations, self._rules(promise, new), self.deadline)
                    derivers[promise] = stack.enter_context(opened)
                return derivers[promise]

            for number, conjecture in enumerate(batch):
                if len(self._kept + new) >= self.limit or self.expired():
                    return
                asked = number, equations[number]
                promise: str | None = usual
                if not deriver(usual).derived(*asked):
                    promise = self._generaliser.promise(conjecture, (usual, self.math))
                if promise and deriver(promise).derives(*asked):
                    yield "derived"
                    continue
                identity = self._generaliser.identity(conjecture, promise) if promise else None
                if identity is None or identity in self._checked:
                    yield "false"
                    continue
                new.append(kept := self._named(identity))
                for level in (x for x in derivers if _keeps(identity.promise, x)):
                    derivers[level].learn(kept.rule)
                yield "new"

    def _equations(self, batch: Sequence[Conjecture]) -> list[Equation]:
        equations: list[Equation] = []
        for conjecture in batch:
            own = Assembler(self.book.scope, conjecture.values)
            sides = own.sides(conjecture.left, conjecture.right)
            equations.append(Equation(own.nodes, *sides).apart(len(equations)))
        return equations

    def _named(self, identity: GuardedIdentity, name: str = "") -> _Kept:
        """The engine trusts it as it does a built-in rule, since it only ever runs on a budget."""
        self._checked.add(identity)
        self.names.add(name := name or wording.name_of(identity, self.names))
        text = wording.rule_text(identity, name)
        (command,) = read_commands(text, "found.egg")
        (rule,) = rules_of(command, self.book.scope, "algebra", builtin=True)
        found = FoundRule(name, identity.promise, wording.statement(identity), text)
        return _Kept(identity, found, rule)

    def _check(self, new: Sequence[_Kept]) -> bool:
        """Keep those that pass, if need be with a weaker promise. True if all passed as given."""
        if not new:
            return True
        with scratch_folder("discover") as folder:
            write_file(path := folder / "found.egg", "\n".join(x.found.text for x in new).encode())
            only = tuple(x.found.name for x in new)
            suite = Suite((path, *self.paths), seed=self.seed, only=only)
            reports = suite.run(
                1, lambda done: self.progress(f"{len(self._kept)} rules, checking {done}")
            )
        verdicts = {report.verdict.rule.name: report.verdict for report in reports}
        weakened = []
        for kept in new:
            verdict = verdicts[kept.found.name]
            weaker = replace(kept.identity, promise=verdict.weaker or kept.identity.promise)
            if verdict.status == "passed":
                self._kept.append(kept)
            elif weaker not in self._checked and _keeps(weaker.promise, self.math):
                weakened.append(self._named(weaker, kept.found.name))
            else:
                self.tally["refused"] += 1
                self.names.remove(kept.found.name)
        self._check(weakened)
        return all(report.ok for report in reports)


def _keeps(promise: str, wanted: str) -> bool:
    return PROMISES.index(promise) <= PROMISES.index(wanted)


def _in_order(conjectures: Iterable[Conjecture]) -> list[Conjecture]:
    """Small before large, and general before special, with one guess for each left side."""

    def key(conjecture: Conjecture) -> tuple[object, ...]:
        left, right = conjecture.left, conjecture.right
        leaves = [x for x in subtrees(left) if isinstance(x, str)]
        repeats = sum(map(leaves.count, variables(left))) - len(variables(left))
        return (
            conjecture.size + repeats,
            depth(left) + repeats + len({x for x in leaves if is_literal(x)}),
            conjecture.size,
            not conjecture.is_level,
            len(leaves),
            len(set(FLAGS).intersection(leaves)),
            sum(is_splat(call.operands[0]) for call in calls(left)),
            [precedence(call.head) for call in calls(left)],
            leaves,
            conjecture.regime,
            variables(right),
        )

    distinct: dict[object, Conjecture] = {}
    for x in sorted(conjectures, key=key):
        distinct.setdefault((x.left, x.regime, *x.values.values()), x)
    return list(distinct.values())
