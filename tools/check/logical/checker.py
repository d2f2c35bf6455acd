"""Checks one rule of the logical e-graph."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple, TypeAlias

import numpy as np

from saturant.engine.judging.conclusions import conclusions
from saturant.engine.judging.counterexample import (
    describe,
    describe_instance,
    with_simple_values,
)
from saturant.engine.judging.sides import Violation
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import PROMISES, Declaration, Rule
from saturant.engine.language.rulebook import RuleBook
from saturant.graph.errors import RuleError
from saturant.tools.check.instances.goals import is_fact, logical_rules
from saturant.tools.check.instances.solver import Instance, unsupported
from saturant.tools.check.instances.stream import Instances
from saturant.tools.check.logical import native
from saturant.tools.check.logical.judging import Judge
from saturant.tools.check.logical.matching import Match, Matcher
from saturant.tools.check.logical.quantised import QuantisedInstances, reads_quantised
from saturant.tools.check.verdict import Coverage, Verdict, together

#: The examples of a default check. One with fewer has its survey cut short.
EXAMPLES = 100

#: A rule with more tensors than this gets fewer instances in proportion, but a quarter at least.
_LIGHT, _LEAST_SHARE = 4, 1 / 4

#: A rule whose tensors must have so many elements gets half as many again.
_HEAVY = 20_000

#: For each planned instance, the patterns that a survey may fill in, and the elements that the
#: large instances of a whole one may have.
_FUEL, _ALLOWANCE = 40, 3000

#: How many times its planned instances a whole survey may take, and the share left to chance.
_SURVEY, _RANDOM = 2, 1 / 5

#: A whole survey may take so many instances, however large the rule.
_LEAST_SURVEY = 70

#: The fewest instances that are tried for a reader of a fact.
_FEW = 8

#: The most instances that are tried for each on which the rule should fire.
_MAX_MISSES = 5

#: The most times that an instance is replaced by a smaller one, and the candidates each time.
_SHRINKS, _CANDIDATES = 8, 24

#: The most elements that all those candidates have.
_SHRINKING_ELEMENTS = 1 << 20

#: For one in so many examples an instance also runs as native code, where the rule calls for it.
_NATIVE_SHARE = 25

#: Each example has an instance of its own up to so many, and then one example in ten has.
_OWN_INSTANCES, _EXAMPLES_PER_INSTANCE = 200, 10


@dataclass(frozen=True)
class _IllTyped:
    """The rule built something that has no type."""

    instance: Instance
    problem: str


class CheckEffort(NamedTuple):
    """How hard a rule is tried."""

    examples: int
    instances: int
    """For a small rule."""
    is_whole: bool
    """Whether the survey of its edges may take more instances than that, and large ones."""

    @classmethod
    def of(cls, examples: int) -> CheckEffort:
        instances = max(min(examples, _OWN_INSTANCES), examples // _EXAMPLES_PER_INSTANCE)
        return cls(examples, instances, examples >= EXAMPLES)


Credits: TypeAlias = dict[Rule, "_Check"]
"""The checks that rules have passed. Their instances count for the rules behind their facts."""


class _Check:
    """The firings of one rule, found as they are needed and kept for each promise."""

    def __init__(
        self,
        rule: Rule,
        book: RuleBook,
        effort: CheckEffort,
        seed: int,
        through: Rule | None = None,
    ) -> None:
        self._rule, self._book, self._seed, self._through = rule, book, seed, through
        self._source = QuantisedInstances if reads_quantised(rule) else Instances
        self._instances = self._source(rule, book, False, through)
        self._matcher = Matcher(rule, book)
        if reads_quantised(rule):  # Its facts join all its patterns.
            self._matcher.batch_size = 64
        self._found: list[Match | _IllTyped] = []
        self._judged: Counter[Match] = Counter()
        """On how many sets of values each firing was judged."""
        self._effort, self._tried, self._fired = effort, 0, 0
        self._pending = self._fire()
        self._judge = Judge(rule, rule.promise, seed)

    def needing(self, rule: Rule) -> list[Match]:
        """The firings that were judged, and whose facts a rule helped to derive."""
        return [match for match in self._judged if rule in match.instance.goal.derived_by]

    def verdict_on(self, matches: Sequence[Match]) -> Verdict:
        count = len(matches)
        return Verdict(self._rule, "passed", count, instances=count, coverage=_coverage(matches))

    def verdict(self) -> Verdict:
        """From one example for each firing."""
        if failure := self._first_failure(self._judge):
            return self._failed(failure)
        count = self._judge.examples
        if count and not self._judge.is_vacuous:
            covered = _coverage(self._judged)
            return self._lowered(
                Verdict(self._rule, "passed", count, "", None, self._fired, covered)
            )
        return Verdict(self._rule, "untested", 0, self._excuse())

    def extended(self, passed: Verdict, examples: int, only: Sequence[Match] = ()) -> Verdict:
        """The verdict once the same firings, on new values, have made up so many examples."""
        if passed.examples >= examples:
            return passed
        matches = only or list(self._judged)
        lacking = examples - sum(self._judged[match] for match in matches)
        for match in itertools.islice(itertools.cycle(matches), _MAX_MISSES * examples):
            if lacking <= 0:
                break
            before = self._judge.sets
            if failure := self._judge.judge(match, again=True):
                return self._failed(failure)
            lacking -= self._judge.sets - before
        return replace(passed, examples=examples - max(lacking, 0))

    def _failed(self, failure: Violation | _IllTyped) -> Verdict:
        rule = self._rule
        weaker = next(filter(self._keeps, PROMISES[PROMISES.index(rule.promise) + 1 :]), None)
        failure = self._shrunk(failure)
        if isinstance(failure, _IllTyped):
            detail = describe_instance(rule, failure.instance.values, failure.problem)
        else:
            detail = describe(rule, with_simple_values(failure))
        count, covered = max(self._judge.examples, 1), _coverage(self._judged)
        return Verdict(rule, "failed", count, detail, weaker, self._fired, covered)

    def _lowered(self, verdict: Verdict) -> Verdict:
        """The verdict once the rule's results have also run natively, if that can tell more."""
        rule, count = self._rule, max(self._effort.instances // _NATIVE_SHARE, 3)
        if not native.needs_lowering(rule) or (self._through and reads_quantised(rule)):
            return verdict
        ragged = self._source(rule, self._book, True, self._through)
        stream = itertools.chain(ragged.ordinary(count), ragged.others(self._seed))
        instances = list(itertools.islice(stream, 4 * count))
        size = self._matcher.batch_size
        batches = (self._apply(instances[at : at + size]) for at in range(0, len(instances), size))
        found = (match for batch in batches for match in batch if isinstance(match, Match))
        matches = sorted(filter(native.can_run, found), key=native.work)
        if not matches:
            return Verdict(rule, "untested", 0, "no instance could be run as native code")
        rng = np.random.default_rng(self._seed)
        chosen = matches[:: -max(len(matches) // count, 1)][:count][::-1]
        if violation := native.run_natively(rule, chosen, rng):
            return replace(verdict, status="failed", detail=describe(rule, violation))
        return verdict

    def _keeps(self, promise: str) -> bool:
        judge = Judge(self._rule, promise, self._seed)
        return not self._first_failure(judge) and judge.examples > 0 and not judge.is_vacuous

    def _excuse(self) -> str:
        if self._found:
            return "the sides were always too large, undefined, or beyond the ruleset's promise"
        if self._tried:
            return f"the rule fired on none of {self._tried} instances of its patterns"
        return "no well-typed instance of the left side was found that meets the guards"

    def _firings(self) -> Iterator[Match | _IllTyped]:
        yield from list(self._found)
        while (batch := next(self._pending, None)) is not None:
            self._found += batch
            yield from batch

    def _fire(self) -> Iterator[list[Match | _IllTyped]]:
        """The firings on the survey, and on random instances until there are enough."""
        source, effort = self._instances, self._effort
        survey, others = source.ordinary(effort.instances), source.others(self._seed)
        survey = survey or list(itertools.islice(others, 1))
        if not survey:
            return
        share = min(max(_LIGHT / fmean(x.weight for x in survey), _LEAST_SHARE), 1)
        share /= 1 + min(x.largest for x in survey) // (_HEAVY // 4) / 4
        wanted = max(math.ceil(effort.instances * share), min(effort.instances, _FEW))
        random = int(wanted * _RANDOM)
        # The rules behind a fact bring edges of their own, but each of those has its own check.
        is_whole = effort.is_whole and not all(x.goal.derived_by for x in survey)
        most = wanted * _SURVEY if is_whole else wanted - random
        most = max(most, min(_LEAST_SURVEY, effort.instances) * is_whole)
        fuel = _FUEL * max(effort.instances, 2 * _FEW)
        edges = source.edges(fuel, _ALLOWANCE * effort.instances * effort.is_whole)
        survey += itertools.islice(edges, max(most - len(survey), 0))
        wanted, stream = max(wanted, len(survey) + random), itertools.chain(survey, others)
        while (lacking := wanted - self._fired) > 0:
            rate = (self._fired + 1) / (self._tried + 1)
            left = _MAX_MISSES * max(wanted, 2 * _FEW) - self._tried
            count = min(int(lacking / rate), self._matcher.batch_size, left)
            if not (batch := list(itertools.islice(stream, count))):
                return
            new = self._apply(batch)
            self._tried += len(batch)
            self._fired += len({found.instance for found in new})
            yield new

    def _apply(self, batch: Sequence[Instance]) -> list[Match | _IllTyped]:
        """The firings on a batch, as far as the first instance on which the rule is stopped."""
        try:
            return list(self._matcher.matches(batch))
        except RuleError as error:
            if len(batch) == 1:
                return [_IllTyped(batch[0], str(error))]
        first = self._apply(batch[: len(batch) // 2])
        if first and isinstance(first[-1], _IllTyped):
            return first
        return first + self._apply(batch[len(batch) // 2 :])

    def _first_failure(
        self, judge: Judge, firings: Sequence[Match | _IllTyped] | None = None
    ) -> Violation | _IllTyped | None:
        for found in self._firings() if firings is None else firings:
            if isinstance(found, _IllTyped):
                return found
            examples, sets, failure = judge.examples, judge.sets, judge.judge(found)
            if judge is self._judge and judge.examples > examples:
                self._judged[found] = judge.sets - sets
            if failure:
                return failure
        return None

    def _shrunk(self, failure: Violation | _IllTyped) -> Violation | _IllTyped:
        judge = Judge(self._rule, self._rule.promise, self._seed)
        count, left = min(_CANDIDATES, self._matcher.batch_size), _SHRINKING_ELEMENTS

        def is_affordable(instance: Instance) -> bool:
            nonlocal left
            left -= max(instance.largest, instance.length)
            return left >= 0

        for _ in range(_SHRINKS):
            found = failure.match if isinstance(failure, Violation) else failure
            assert isinstance(found, Match | _IllTyped)
            candidates = itertools.takewhile(is_affordable, self._instances.simpler(found.instance))
            while batch := list(itertools.islice(candidates, count)):
                if smaller := self._first_failure(judge, self._apply(batch)):
                    failure = smaller
                    break
            else:
                break
        return failure


def _coverage(matches: Collection[Match]) -> Coverage:
    types = {match.nodes[at].type for match in matches for at in match.matched}
    return Coverage.of(types, filter(None, (match.instance.length for match in matches)))


def _facts(rule: Rule, book: RuleBook) -> set[Declaration]:
    """What a rule asserts, and what rules that only assert facts derive from that."""
    deriving = [other for other in logical_rules(book) if not conclusions(other)]
    facts: set[Declaration] = set()
    sources = [rule]
    while new := {a.symbol for source in sources for a in source.actions if is_fact(a)} - facts:
        facts |= new
        sources = [other for other in deriving if _reads(other, new, negated=False)]
    return facts


def _reads(rule: Rule, facts: set[Declaration], negated: bool) -> bool:
    return any(atom.symbol in facts and atom.negated == negated for atom in rule.query)


def readers_of(rule: Rule, book: RuleBook) -> list[Rule]:
    """The rules through which one that only asserts facts is tested."""
    facts = set() if conclusions(rule) else _facts(rule, book)
    return [r for r in logical_rules(book) if facts and _reads(r, facts, False) and conclusions(r)]


def _through_readers(
    rule: Rule,
    readers: Sequence[Rule],
    book: RuleBook,
    effort: CheckEffort,
    seed: int,
    credits: Credits,
) -> Verdict | None:
    """None if no reader fires on what the rule asserts."""

    def blamed(verdict: Verdict) -> Verdict:
        reader = verdict.rule.name
        detail = f"with the fact that it asserts, rule {reader!r} fails: {verdict.detail}"
        return replace(verdict, rule=rule, detail=detail, weaker=None)

    # Each of these is checked on every form of its operands, so one of them is enough here.
    repeats = list(filter(reads_quantised, readers))[1:]
    readers = [reader for reader in readers if reader not in repeats and not unsupported(reader)]
    is_credited = all(reader in credits for reader in readers)
    shown = {credits[x]: credits[x].needing(rule) for x in readers if is_credited}
    passed = {check: check.verdict_on(matches) for check, matches in shown.items() if matches}
    least = min(effort.instances, _FEW)
    readers.sort(key=lambda reader: credits.get(reader) not in passed)
    for reader in readers:
        if is_credited and sum(verdict.instances for verdict in passed.values()) >= least // 2 + 1:
            break
        share = least if is_credited else max(effort.instances // len(readers), least)
        own = CheckEffort(effort.examples, share, effort.is_whole and not is_credited)
        check = _Check(reader, book, own, seed, through=rule)
        if (verdict := check.verdict()).status == "failed":
            return blamed(verdict)
        if verdict.status == "passed":
            passed[check] = verdict
    count = sum(verdict.examples for verdict in passed.values())
    for check, verdict in passed.items():
        examples = math.ceil(effort.examples * verdict.examples / count)
        passed[check] = check.extended(verdict, examples, shown.get(check, ()))
        if passed[check].status == "failed":
            return blamed(passed[check])
    return together(rule, passed.values()) if passed else None


def check_rule(
    rule: Rule,
    book: RuleBook,
    examples: int | CheckEffort,
    seed: int,
    credits: Credits | None = None,
) -> Verdict:
    """Test a rule on so many examples. A fact of the author's own is tested by its readers.

    Where those have all passed and left `credits`, their instances count for it too.
    """
    if missing := unsupported(rule):
        return Verdict(rule, "untested", 0, f"there is no generator for {', '.join(missing)}")
    effort = examples if isinstance(examples, CheckEffort) else CheckEffort.of(examples)
    credits = {} if credits is None else credits
    if conclusions(rule):
        check = _Check(rule, book, effort, seed)
        if (verdict := check.verdict()).status == "passed":
            verdict = check.extended(verdict, effort.examples)
        if verdict.status == "passed":
            credits[rule] = check
        return verdict
    facts, readers = _facts(rule, book), readers_of(rule, book)
    if found := _through_readers(rule, readers, book, effort, seed, credits):
        return found
    hides = not facts and any(atom.symbol is vocab.SUBSUME for atom in rule.actions)
    if hides or any(_reads(r, facts, negated=True) for r in logical_rules(book)):
        # All that it was seen to do is keep rules from firing, which is sound. It has to fire.
        check = _Check(rule, book, effort, seed)
        verdict = check.verdict()
        return check.extended(verdict, effort.examples) if verdict.status == "passed" else verdict
    reason = "no rule fired on what it asserts" if readers else "no rule reads what it asserts"
    return Verdict(rule, "untested", 0, reason)
