"""Checks one rule of the logical e-graph."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import PROMISES, Declaration, Rule
from saturant.engine.language.rulebook import RuleBook
from saturant.graph.errors import RuleError
from saturant.tools.check.instances.goals import is_fact, logical_rules
from saturant.tools.check.instances.solver import Instance, unsupported
from saturant.tools.check.instances.stream import Instances
from saturant.tools.check.logical import native
from saturant.tools.check.logical.counterexample import (
    describe,
    describe_instance,
    with_simple_values,
)
from saturant.tools.check.logical.judging import Judge, Violation, conclusions
from saturant.tools.check.logical.matching import Match, Matcher
from saturant.tools.check.logical.quantised import QuantisedInstances, reads_quantised
from saturant.tools.check.verdict import Verdict

#: The instances in the first batch, where most false rules already fail.
_FIRST_BATCH = 16

#: The most instances that are tried for each on which the rule should fire.
_MAX_MISSES = 5

#: The most times that an instance is replaced by a smaller one, and the candidates each time.
_SHRINKS, _CANDIDATES = 8, 24

#: One in so many instances also runs as native code, where the rule calls for it.
_NATIVE_SHARE = 8

#: Each example has an instance of its own up to so many, and then one example in ten has.
_OWN_INSTANCES, _EXAMPLES_PER_INSTANCE = 200, 10


@dataclass(frozen=True)
class _IllTyped:
    """The rule built something that has no type."""

    instance: Instance
    problem: str


class _Check:
    """The firings of one rule, found as they are needed and kept for each promise."""

    def __init__(
        self, rule: Rule, book: RuleBook, instances: int, seed: int, through: Rule | None = None
    ) -> None:
        self._rule, self._book, self._seed, self._through = rule, book, seed, through
        self._source = QuantisedInstances if reads_quantised(rule) else Instances
        self._instances = self._source(rule, book, False, through)
        self._matcher = Matcher(rule, book)
        if reads_quantised(rule):  # Its facts join all its patterns.
            self._matcher.batch_size = 4 * _FIRST_BATCH
        self._stream = self._instances.generate(instances, seed)
        self._found: list[Match | _IllTyped] = []
        self._wanted, self._tried, self._fired = instances, 0, 0
        self._judge = Judge(rule, rule.promise, seed)

    def verdict(self) -> Verdict:
        """From one example for each firing."""
        if failure := self._first_failure(self._judge):
            return self._failed(failure)
        count = self._judge.examples
        if count and not self._judge.is_vacuous:
            return self._lowered(Verdict(self._rule, "passed", count, instances=self._fired))
        return Verdict(self._rule, "untested", 0, self._excuse())

    def extended(self, passed: Verdict, examples: int) -> Verdict:
        """The verdict once the same firings, on new values, have made up so many examples."""
        if passed.examples >= examples:
            return passed
        matches = [found for found in self._found if isinstance(found, Match)]
        for match in itertools.islice(itertools.cycle(matches), _MAX_MISSES * examples):
            if self._judge.sets >= examples:
                break
            if failure := self._judge.judge(match, again=True):
                return self._failed(failure)
        return replace(passed, examples=min(self._judge.sets, examples))

    def _failed(self, failure: Violation | _IllTyped) -> Verdict:
        rule = self._rule
        weaker = next(filter(self._keeps, PROMISES[PROMISES.index(rule.promise) + 1 :]), None)
        failure = self._shrunk(failure)
        if isinstance(failure, _IllTyped):
            detail = describe_instance(rule, failure.instance, failure.problem)
        else:
            detail = describe(rule, with_simple_values(failure))
        return Verdict(rule, "failed", max(self._judge.examples, 1), detail, weaker, self._fired)

    def _lowered(self, verdict: Verdict) -> Verdict:
        """The verdict once the rule's results have also run natively, if that can tell more."""
        rule, count = self._rule, max(verdict.examples // _NATIVE_SHARE, 3)
        if not native.needs_lowering(rule) or (self._through and reads_quantised(rule)):
            return verdict
        stream = self._source(rule, self._book, True, self._through).generate(4 * count, self._seed)
        instances = list(itertools.islice(stream, 4 * count))
        size = self._matcher.batch_size
        batches = (self._apply(instances[at : at + size]) for at in range(0, len(instances), size))
        found = (match for batch in batches for match in batch if isinstance(match, Match))
        matches = sorted(filter(native.can_run, found), key=native.work)
        if not matches:
            return Verdict(rule, "untested", 0, "no instance could be run as native code")
        rng = np.random.default_rng(self._seed)
        for match in matches[:: -max(len(matches) // count, 1)][::-1]:
            if violation := native.run_natively(rule, match, rng):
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
        while (lacking := self._wanted - self._fired) > 0:
            rate = (self._fired + 1) / (self._tried + 1)
            left = _MAX_MISSES * max(self._wanted, _FIRST_BATCH) - self._tried
            limits = (self._matcher.batch_size, _FIRST_BATCH + 8 * self._tried, left)
            batch = list(itertools.islice(self._stream, min(int(lacking / rate), *limits)))
            if not batch:
                return
            new = self._apply(batch)
            self._tried += len(batch)
            self._fired += len({found.instance for found in new})
            self._found += new
            yield from new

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
            if failure := (found if isinstance(found, _IllTyped) else judge.judge(found)):
                return failure
        return None

    def _shrunk(self, failure: Violation | _IllTyped) -> Violation | _IllTyped:
        judge = Judge(self._rule, self._rule.promise, self._seed)
        count = min(_CANDIDATES, self._matcher.batch_size)
        for _ in range(_SHRINKS):
            instance = (failure if isinstance(failure, _IllTyped) else failure.match).instance
            candidates = self._instances.simpler(instance)
            while batch := list(itertools.islice(candidates, count)):
                if smaller := self._first_failure(judge, self._apply(batch)):
                    failure = smaller
                    break
            else:
                break
        return failure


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


def _alone(rule: Rule, book: RuleBook, instances: int, examples: int, seed: int) -> Verdict:
    check = _Check(rule, book, instances, seed)
    verdict = check.verdict()
    return check.extended(verdict, examples) if verdict.status == "passed" else verdict


def _through_readers(
    rule: Rule, readers: Sequence[Rule], book: RuleBook, instances: int, examples: int, seed: int
) -> Verdict | None:
    """None if no reader fires on what the rule asserts."""

    def blamed(verdict: Verdict) -> Verdict:
        reader = verdict.rule.name
        detail = f"with the fact that it asserts, rule {reader!r} fails: {verdict.detail}"
        return replace(verdict, rule=rule, detail=detail, weaker=None)

    # Each of these is checked on every form of its operands, so one of them is enough here.
    repeats = list(filter(reads_quantised, readers))[1:]
    readers = [reader for reader in readers if reader not in repeats]
    passed: dict[_Check, Verdict] = {}
    for reader in itertools.filterfalse(unsupported, readers):
        share = max(instances // len(readers), min(instances, _FIRST_BATCH // 2))
        check = _Check(reader, book, share, seed, through=rule)
        verdict = check.verdict()
        if verdict.status == "failed":
            return blamed(verdict)
        if verdict.status == "passed":
            passed[check] = verdict
    count, fired = (sum(getattr(v, x) for v in passed.values()) for x in ("examples", "instances"))
    for check, verdict in passed.items():
        passed[check] = check.extended(verdict, math.ceil(examples * verdict.examples / count))
        if passed[check].status == "failed":
            return blamed(passed[check])
    count = sum(verdict.examples for verdict in passed.values())
    return Verdict(rule, "passed", count, instances=fired) if passed else None


def check_rule(rule: Rule, book: RuleBook, examples: int, seed: int) -> Verdict:
    """Test a rule on so many examples. A fact of the author's own is tested by its readers."""
    if missing := unsupported(rule):
        return Verdict(rule, "untested", 0, f"there is no generator for {', '.join(missing)}")
    instances = max(min(examples, _OWN_INSTANCES), examples // _EXAMPLES_PER_INSTANCE)
    if conclusions(rule):
        return _alone(rule, book, instances, examples, seed)
    facts, rules = _facts(rule, book), logical_rules(book)
    readers = [r for r in rules if conclusions(r) and _reads(r, facts, negated=False)]
    if verdict := _through_readers(rule, readers, book, instances, examples, seed):
        return verdict
    hides = not facts and any(atom.symbol is vocab.SUBSUME for atom in rule.actions)
    if hides or any(_reads(r, facts, negated=True) for r in rules):
        # All that it was seen to do is keep rules from firing, which is sound. It has to fire.
        return _Check(rule, book, examples, seed).verdict()
    reason = "no rule fired on what it asserts" if readers else "no rule reads what it asserts"
    return Verdict(rule, "untested", 0, reason)
