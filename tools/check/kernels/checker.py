"""Checks the rules of the kernel e-graph by forcing what they make into plans, and running those.

An example is a program, a plan of it and a set of inputs. It counts for every rule that fired there
and whose node the plan holds, so the rules are checked together. Each new program is drawn for the
rule that has the fewest examples.
"""

from __future__ import annotations

import math
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import KERNEL, RuleBook, builtin_rules, is_required
from saturant.tools.check.kernels import failures
from saturant.tools.check.kernels.draft import Motif
from saturant.tools.check.kernels.patterns import Patterns
from saturant.tools.check.kernels.programs import MOTIFS, Example, draw_example, has_own_motif
from saturant.tools.check.kernels.trials import Failure, Outcome, outcomes
from saturant.tools.check.lowered.worker import WorkerProcess
from saturant.tools.check.opt_in import is_on_request
from saturant.tools.check.verdict import Coverage, Verdict

_Source: TypeAlias = Motif | Rule
"""A motif, or a rule that stands for its own patterns."""


class _Effort(NamedTuple):
    """The rules that one program is drawn for, and its plans."""

    rules: int
    plans: int
    examples: int
    """A rule gets a program for every so many examples."""


#: A rule is given up after so many programs in a row that were drawn for it in vain.
_PATIENCE = 60
#: The fewest sets of inputs for a plan.
_RUNS = 4
#: A program for a few rules is small, and all its plans run. One for many serves several at once,
#: and a further plan runs only if it serves another. Most of those then meet far more programs
#: than they ask for.
_FOR_FEW = _Effort(rules=2, plans=3, examples=10)
_FOR_MANY, _FEW = _Effort(rules=4, plans=3, examples=50), 12
#: The plans that are taken to confirm a failure.
_MANY_PLANS = 8
#: The weight of a source that has never served a rule, where one that always does has 1.
_CURIOSITY = 0.004
#: How often a kind of program is drawn in vain before the next kind has its turn.
_DRAWS_PER_TURN = 3
#: A program is drawn for the rule with the fewest examples, and for others among so many next.
_NEEDIEST = 12


def check_kernel_rules(
    rules: Sequence[Rule], book: RuleBook, examples: int, seed: int = 0, *, shrink: bool = True
) -> list[Verdict]:
    """A verdict for each of the book's kernel rules `rules`, from so many examples of each.

    The same arguments give the same verdicts. Without `shrink`, a failure shows the program that
    first met it.
    """
    with closing(WorkerProcess()) as worker:
        check = _KernelCheck(rules, book, examples, random.Random(seed), worker, shrink)
        check.run()
    verdicts = list(map(check.verdict, rules))
    for number, rule in enumerate(rules):
        # Only a run that admits nothing but exact results can fail for rounding alone.
        if rule in check.failed_exactly and not _is_shipped(rule):
            weaker = replace(rule, promise="rounding")
            others = replace(book, rules=tuple(weaker if r is rule else r for r in book.rules))
            (again,) = check_kernel_rules([weaker], others, examples, seed, shrink=False)
            if again.status == "passed":
                verdicts[number] = replace(verdicts[number], weaker=weaker.promise)
    return verdicts


def _is_shipped(rule: Rule) -> bool:
    return rule in builtin_rules().rules


def _without(book: RuleBook, rules: Collection[Rule]) -> RuleBook:
    """The book less some rules. One that stood in for a required rule gives its place back."""
    required = {rule.name: rule for rule in builtin_rules().rules if is_required(rule)}
    kept = (required.get(rule.name) if rule in rules else rule for rule in book.rules)
    return replace(book, rules=tuple(filter(None, kept)))


def _coverage(example: Example) -> Coverage:
    shapes = (x.shape for run in example.runs for x in run.feeds.values())
    types = {node.type for node in example.program.graph.nodes}
    return Coverage.of(types, {size for shape in shapes for size in shape})


class _KernelCheck:
    def __init__(
        self,
        rules: Sequence[Rule],
        book: RuleBook,
        examples: int,
        rng: random.Random,
        worker: WorkerProcess,
        shrink: bool,
    ) -> None:
        self.failed_exactly: set[Rule] = set()
        self._rules, self._examples, self._rng = list(rules), examples, rng
        self._worker, self._shrink = worker, shrink
        own = (rule for rule in (*book.rules, *rules) if KERNEL.holds(rule))
        self._book = replace(book, rules=tuple(dict.fromkeys(own)))
        self._patterns = Patterns(self._book.rules)
        self._counts: Counter[Rule] = Counter()
        self._programs: Counter[Rule] = Counter()
        self._misses: Counter[Rule] = Counter()
        self._draws: Counter[_Source] = Counter()
        self._hits: Counter[tuple[_Source, Rule]] = Counter()
        self._effort = _FOR_FEW if len(rules) <= _FEW else _FOR_MANY
        self._fallbacks: set[Rule] = set()
        """The required rules that were exercised without the optional ones."""
        self._covered: dict[Rule, Coverage] = defaultdict(Coverage)
        self._fired: set[Rule] = set()
        self._failures: dict[Rule, str] = {}

    def run(self) -> None:
        while wanted := self._wanted():
            first, others = wanted[0], [r for r in wanted[:_NEEDIEST] if not is_on_request(r)]
            # A required rule may provide for the absence of what an optional one always derives.
            is_fallback = is_required(first) and any(atom.negated for atom in first.query)
            bare = first in self._fallbacks or (is_fallback and self._misses[first] % 2 == 1)
            others = [rule for rule in others if rule is not first and not bare]
            more = self._rng.sample(others, min(self._effort.rules - 1, len(others)))
            sources = list(dict.fromkeys(map(self._source, [first, *(more or [first])])))
            turn = self._programs[first] + self._misses[first] // _DRAWS_PER_TURN
            example = draw_example(self._rng, sources, self._patterns, turn, self._runs)
            example = replace(example, requests=is_on_request(first), bare=bare)
            exercised = self._try(example, self._effort)
            self._fallbacks |= {first} & exercised if bare else set()
            covered = _coverage(example)
            self._covered |= {rule: self._covered[rule] | covered for rule in exercised}
            self._programs.update(exercised)
            self._draws.update(sources)
            self._hits.update((source, rule) for source in sources for rule in exercised)
            self._misses[first] += 1
            for rule in exercised:
                del self._misses[rule]

    def verdict(self, rule: Rule) -> Verdict:
        count = self._counts[rule]
        if rule in self._failures:
            return Verdict(rule, "failed", count, self._failures[rule])
        if count:
            return Verdict(
                rule, "passed", count, "", None, self._programs[rule], self._covered[rule]
            )
        if rule in self._fired:
            return Verdict(
                rule, "untested", 0, "it fired, but no plan that ran could hold its node"
            )
        return Verdict(rule, "untested", 0, f"it fired on none of {self._misses[rule]} programs")

    def _wanted(self) -> list[Rule]:
        """The rules that need more examples, those with the fewest programs first."""
        programs = math.ceil(self._examples / self._effort.examples)
        wanted = (
            rule
            for rule in self._rules
            if self._counts[rule] < self._examples or self._programs[rule] < programs
            if self._misses[rule] < _PATIENCE and rule not in self._failures
        )
        return sorted(wanted, key=lambda rule: (self._programs[rule], self._counts[rule]))

    @property
    def _runs(self) -> int:
        """The sets of inputs with which a rule has its examples once it has its programs."""
        each = min(self._effort.examples, self._examples)
        return max(math.ceil(each * (0.7 if self._effort is _FOR_FEW else 1.1)), _RUNS)

    def _source(self, rule: Rule) -> _Source:
        """Mostly one that has served the rule. Until one has, mostly its own patterns."""
        if not self._programs[rule] and (not self._misses[rule] or self._rng.random() < 2 / 3):
            return rule
        if has_own_motif(rule) and self._rng.random() < 0.9:
            return rule
        sources: list[_Source] = [rule, *MOTIFS]
        rates = [(self._hits[x, rule] + 0.25) / (self._draws[x] + 1) for x in sources]
        weights = [rate**3 + _CURIOSITY for rate in rates]
        weights[0] *= len(MOTIFS) / 2
        return self._rng.choices(sources, weights)[0]

    def _try(self, example: Example, effort: _Effort) -> set[Rule]:
        """Count the example's plans, and give the rules that any of them exercised."""
        exercised: set[Rule] = set()

        def wanted() -> list[Rule]:
            return [x for x in self._wanted() if effort is _FOR_FEW or x not in exercised]

        traced = list(dict.fromkeys([*self._rules, *self._outside(self._book)]))
        found = outcomes(example, self._book, traced, wanted, self._worker, self._rng, effort.plans)
        for outcome in found:
            self._fired.update(outcome.fired)
            if outcome.failure:
                self._blame(outcome)
            else:
                self._counts.update(dict.fromkeys(outcome.exercised, len(example.runs)))
                exercised.update(outcome.exercised)
            if set(wanted()).isdisjoint(outcome.fired):
                break
        return exercised

    @staticmethod
    def _outside(book: RuleBook) -> list[Rule]:
        return [rule for rule in book.rules if not _is_shipped(rule)]

    def _retry(self, example: Example, book: RuleBook, forced: Iterable[Rule]) -> Outcome | None:
        """A failure of the example under a book, if several plans show one."""
        rules, rng = [rule for rule in forced if rule in book.rules], random.Random(0)

        def wanted() -> list[Rule]:
            return rng.sample(rules, len(rules))

        found = outcomes(example, book, book.rules, wanted, self._worker, rng, _MANY_PLANS)
        return next((outcome for outcome in found if outcome.failure), None)

    def _blame(self, outcome: Outcome) -> None:
        """Leave out each outside rule that the failure does not need. The rest are at fault."""
        book, outside = self._book, self._outside(self._book)
        idle = [rule for rule in outside if rule not in outcome.exercised]
        groups = [idle] * (len(idle) > 1) + [[rule] for rule in (*idle, *outside)]
        for group in map(set, dict.fromkeys(map(tuple, groups))):
            assert outcome.failure
            if not group.isdisjoint(book.rules):
                smaller = _without(book, group)
                if again := self._retry(outcome.failure.example, smaller, outside):
                    book, outcome = smaller, again
        culprits = self._outside(book)
        if not culprits and not any(map(_is_shipped, self._rules)):
            return  # The fault is the compiler's, and says nothing of the rules being checked.
        assert outcome.failure
        failure = self._shrunk(outcome.failure, book, culprits)
        self._book = _without(self._book, culprits)
        for rule in culprits or self._shipped_suspects(failure, book):
            others = ", ".join(repr(other.name) for other in culprits if other is not rule)
            preface = f"together with {others}: " if others else ""
            self._failures.setdefault(rule, preface + failures.describe(failure))
            self._counts[rule] += 1
            if failure.example.exact:
                self.failed_exactly.add(rule)

    def _shrunk(self, failure: Failure, book: RuleBook, culprits: list[Rule]) -> Failure:
        def retry(example: Example) -> Failure | None:
            outcome = self._retry(example, book, culprits)
            return outcome.failure if outcome else None

        return failures.shrink(failure, retry) if self._shrink else failure

    def _shipped_suspects(self, failure: Failure, book: RuleBook) -> Sequence[Rule]:
        """The optional rules without which it passes, or else all that the failing plan holds."""
        outcome = self._retry(failure.example, book, ())
        held = (outcome.exercised or outcome.fired) if outcome else self._rules
        suspects = [rule for rule in self._rules if rule in held]
        return [
            rule
            for rule in (suspects if outcome and not failure.hung else ())
            if not is_required(rule)
            if not self._retry(failure.example, _without(book, [rule]), ())
        ] or suspects
