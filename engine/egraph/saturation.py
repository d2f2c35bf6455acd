"""Runs a schedule over an e-graph, within a budget."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

from saturant.engine.egraph.contents import derivations
from saturant.engine.egraph.egraph import EGraph, Snapshot
from saturant.engine.egraph.isolation import IsolatedSession, Overrun, trusted_session
from saturant.engine.egraph.strata import Stratum, stratify
from saturant.engine.language.model import Rule, Sort
from saturant.engine.language.rulebook import RuleBook, RuleSchedule, is_required
from saturant.graph.budget import Budget
from saturant.graph.dtypes import Array
from saturant.graph.graph import Node

#: The matches that any rule is allowed, however small the program.
_BASE_ALLOWANCE = 2000
#: The iterations in which an outside rule may add something, beyond two for each node.
_BASE_ITERATIONS = 100
#: The share of the time budget that one outside rule may use.
_TIME_SHARE = 1 / 8
#: What any iteration may take, however little of the budget is left.
_ITERATION_SECONDS = 1.0


@dataclass(frozen=True)
class Saturation:
    """A saturated e-graph, and how it came about."""

    snapshot: Snapshot
    nodes: int
    matches: dict[str, int]
    """By the name of each optimising rule that fired."""
    seconds: dict[str, float]
    limits: tuple[str, ...]
    """The budgets that ran out, as sentences."""


def saturate(
    nodes: Sequence[Node],
    outputs: Sequence[int],
    book: RuleBook,
    schedule: RuleSchedule,
    budget: Budget,
    tables: Collection[str],
    traced: Collection[Rule] = (),
    constants: Mapping[str, Array] | None = None,
    spoiling: Callable[[Snapshot, Sequence[Rule]], Collection[Rule]] = lambda *_: (),
    aliases: Sequence[tuple[int, int]] = (),
) -> Saturation:
    """Run the schedule's stages, and read back some tables and the traced rules' matches.

    The required family always finishes, so a plan exists. If another rule runs away, or is among
    those that `spoiling` finds in the result, the run starts again without it, in the time left.
    """
    rules = tuple(rule for rule in book.rules if schedule.holds(rule))
    deadline = time.monotonic() + budget.seconds
    limits: list[str] = []
    while True:
        is_trusted = all(rule.builtin for rule in rules)
        session = trusted_session() if is_trusted else IsolatedSession(budget.memory_bytes)
        with (
            closing(session),
            EGraph(nodes, outputs, traced, session, constants, aliases) as egraph,
        ):
            run = _Run(egraph, schedule, budget, deadline, len(nodes))
            try:
                run.finish(rules)
            except Overrun as overrun:
                outside = [rule for rule in rules if not rule.builtin]
                culprit = run.running or max(outside, key=egraph.attempts.__getitem__)
                named = f"rule {culprit.name!r} ({culprit.span})"
                limits.append(f"{named} met the budget of {overrun}, and was left out")
                rules = tuple(rule for rule in rules if rule is not culprit)
                continue
            snapshot = egraph.snapshot(tables)
            if spoilers := spoiling(snapshot, rules):
                rules = tuple(rule for rule in rules if rule not in spoilers)
                continue
            return Saturation(
                snapshot,
                egraph.nodes,
                {rule.name: n for rule, n in egraph.matches.items() if not is_required(rule)},
                {rule.name: s for rule, s in egraph.seconds.items() if not is_required(rule)},
                (*limits, *run.limits),
            )


class _Run:
    """One attempt. It raises `Overrun` if a rule runs away."""

    def __init__(
        self, egraph: EGraph, schedule: RuleSchedule, budget: Budget, deadline: float, size: int
    ) -> None:
        self.limits: list[str] = []
        self.running: Rule | None = None
        """The rule that an `Overrun` is due to, if that is known."""
        self._egraph = egraph
        self._schedule = schedule
        self._budget = budget
        self._deadline = deadline
        self._allowance = _BASE_ALLOWANCE + schedule.matches_per_node * size
        self._max_iterations = _BASE_ITERATIONS + 2 * size
        self._share = budget.seconds * _TIME_SHARE
        self._iterations: Counter[Rule] = Counter()
        self._exhausted = False

    def finish(self, rules: Sequence[Rule]) -> None:
        for stage in self._schedule.stages:
            families = (self._schedule.required, *stage)
            chosen = tuple(rule for rule in rules if rule.family in families)
            optional = (rule for rule in chosen if not is_required(rule))
            if any(Sort.Contents is x.sort for rule in optional for x in rule.variables):
                chosen += derivations(self._schedule.required)
            for stratum in stratify(chosen):
                while self._iterate(stratum):
                    pass

    def _iterate(self, stratum: Stratum) -> bool:
        rules = self._permitted(stratum.rules)
        eager = [rule for rule in rules if rule not in stratum.last_resorts]
        waiting = [rule for rule in rules if rule in stratum.last_resorts]
        return self._step(rules, eager) or self._step([], waiting)

    def _step(self, rules: list[Rule], absences: list[Rule]) -> bool:
        """Built-in rules run together. Each other one runs alone, so that it can be named."""
        self._egraph.session.limit(self._time_left() + self._share + _ITERATION_SECONDS)
        builtin = ([rule for rule in group if rule.builtin] for group in (rules, absences))
        changed = self._egraph.step(*builtin)
        for rule in dict.fromkeys(rule for rule in rules + absences if not rule.builtin):
            self.running = rule
            changed |= self._step_alone(rule, rule in rules, rule in absences)
            self.running = None
        return changed

    def _step_alone(self, rule: Rule, matches: bool, marks_absences: bool) -> bool:
        egraph = self._egraph
        left = min(self._share - egraph.seconds[rule], self._time_left())
        egraph.session.limit(max(left, 0) + _ITERATION_SECONDS)
        changed = egraph.match([rule] * matches, [rule] * marks_absences)
        self._iterations[rule] += changed
        if max(egraph.matches[rule], egraph.questions) > self._allowance:
            raise Overrun(f"{self._allowance:,} matches")
        if self._iterations[rule] > self._max_iterations:
            raise Overrun(f"{self._max_iterations:,} iterations")
        if egraph.seconds[rule] > self._share + _ITERATION_SECONDS:
            raise Overrun("time")
        return egraph.answer([rule]) or changed

    def _time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def _permitted(self, rules: Sequence[Rule]) -> list[Rule]:
        optional = [rule for rule in rules if not is_required(rule)]
        if optional and not self._exhausted:
            self._check_matches(max(optional, key=self._egraph.matches.__getitem__))
            self._check_totals()
        return [rule for rule in rules if is_required(rule) or not self._exhausted]

    def _check_totals(self) -> None:
        if self._egraph.nodes >= self._budget.nodes:
            limit = f"{self._budget.nodes:,} nodes"
        elif not self._time_left():
            limit = f"{self._budget.seconds:g} s"
        else:
            return
        self._exhausted = True
        name = self._schedule.name
        self.limits.append(f"the {name} e-graph reached its budget of {limit}{self._busy()}")

    def _check_matches(self, rule: Rule) -> None:
        """A built-in rule that runs away is taken to be fed by any outside rule that is busy."""
        matches = self._egraph.matches
        if matches[rule] > self._allowance:
            busy = (r for r, n in matches.most_common() if n > _BASE_ITERATIONS)
            self.running = next((r for r in busy if not r.builtin), rule)
            raise Overrun(f"{self._allowance:,} matches")

    def _busy(self) -> str:
        """The rules that did most, with the busiest from outside the package among them."""
        ranked = [r for r, n in self._egraph.attempts.most_common() if n and not is_required(r)]
        named = dict.fromkeys([r for r in ranked if not r.builtin][:2] + ranked[:2])
        return f"; the busiest rules were {', '.join(repr(r.name) for r in named)}" if named else ""
