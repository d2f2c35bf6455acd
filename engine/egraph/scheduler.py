"""The saturation loop: which rules run in each iteration, and when one is paused or stopped."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence

from saturant.engine.egraph.egraph import EGraph
from saturant.engine.egraph.strata import Stratum, stratify, trusting
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import is_required
from saturant.graph.budget import Budget

#: How often a rule is paused. It may double its matches after each pause, up to its allowance.
_PAUSES = 3
#: How many allowances the built-in rules may spend together on what a paused outside rule made.
_FED_ALLOWANCES = 2
#: The iterations in which an outside rule may add something, beyond two for each node.
_BASE_ITERATIONS = 100
#: The share of the time budget that one outside rule may use.
_TIME_SHARE = 1 / 8
#: What any iteration may take, however little of the budget is left.
_ITERATION_SECONDS = 1.0


class Scheduler:
    """Runs rules on an e-graph until they add nothing, or the budget is spent.

    It backs off as egg does: a rule that matches often is paused until the others have finished.
    A session that has to be interrupted raises `Overrun` through it.
    """

    def __init__(
        self, egraph: EGraph, rules: Sequence[Rule], budget: Budget, deadline: float
    ) -> None:
        """`rules` are all that any stage will run."""
        self.pauses: Counter[Rule] = Counter()
        self.stopped: dict[Rule, str] = {}
        """The rules that run no more, each with the reason."""
        self.spent = ""
        """The budget of the whole e-graph that ran out, if any. Only required rules then run."""
        self.running: Rule | None = None
        """The outside rule that egglog is busy with, if any."""
        self._egraph, self._rules, self._budget, self._deadline = egraph, rules, budget, deadline
        self._max_iterations = _BASE_ITERATIONS + 2 * egraph.nodes
        self._share = budget.seconds * _TIME_SHARE
        self._allowance: float = budget.matches
        self._iterations: Counter[Rule] = Counter()
        self._paused: set[Rule] = set()
        self._fast: dict[Rule, int] = {}
        """The outside rules that were paused in this stage, with the built-in work until then."""
        self._is_flooded = False
        """Whether they made too much for the built-in rules, which ends the stage."""

    def run(self, rules: tuple[Rule, ...], matches_per_node: int = 0) -> None:
        """One stage."""
        self._allowance = self._budget.matches + matches_per_node * self._egraph.nodes
        self._fast, self._is_flooded = {}, False
        for stratum in stratify(rules):
            while self._iterate(stratum):
                self._check_flood(rules)

    def stop(self, rule: Rule, reason: str) -> None:
        self.stopped[rule] = reason
        self._distrust([rule], rule)

    def _distrust(self, unfinished: Sequence[Rule], culprit: Rule) -> None:
        """Their facts stay incomplete, so no outside rule may take an absence for proof."""
        cause = f"needs facts that are incomplete, since {culprit.written.name!r}"
        for rule in trusting(unfinished, self._rules):
            if not rule.builtin:
                self.stopped.setdefault(rule, f"{cause} {self.stopped[culprit]}")

    def _iterate(self, stratum: Stratum) -> bool:
        self._check_totals(stratum.rules)
        rules = list(filter(self._may_run, self._egraph.able(stratum.rules)))
        eager = [rule for rule in rules if rule not in stratum.last_resorts]
        waiting = [rule for rule in rules if rule in stratum.last_resorts]
        return self._step(rules, eager) or self._resume() or self._step([], waiting)

    def _may_run(self, rule: Rule) -> bool:
        if is_required(rule):
            return True
        is_held = self.spent or self._is_flooded or rule in self.stopped or rule in self._paused
        return not is_held and self._admits(rule, self._egraph.matches[rule])

    def _admits(self, rule: Rule, matches: int) -> bool:
        """Whether a rule may have so many matches yet. If not, it is paused or stopped."""
        if matches <= self._allowance / 2 ** (_PAUSES - self.pauses[rule]):
            return True
        if self.pauses[rule] < _PAUSES:
            self.pauses[rule] += 1
            self._paused.add(rule)
            if not rule.builtin:
                self._fast.setdefault(rule, self._built_in_work())
        else:
            waiting = matches - self._egraph.matches[rule]
            rest = f" with {waiting:,} more waiting" if waiting > 0 else ""
            budget = f"{self._allowance:,.0f} matches"
            self.stop(rule, f"met the budget of {budget}, and was stopped{rest}")
        return False

    def _resume(self) -> bool:
        paused, self._paused = self._paused, set()
        return bool(paused)

    def _step(self, rules: list[Rule], absences: list[Rule]) -> bool:
        """Built-in rules run together. Each other one runs alone, so that it can be named."""
        self._egraph.session.limit(self._time_left() + self._share + _ITERATION_SECONDS)
        builtin = ([rule for rule in group if rule.builtin] for group in (rules, absences))
        changed = self._egraph.step(*builtin)
        for rule in dict.fromkeys(rule for rule in rules + absences if not rule.builtin):
            if rule not in self.stopped:
                self.running = rule
                changed |= self._step_alone(rule, rule in rules, rule in absences)
                self.running = None
        return changed

    def _step_alone(self, rule: Rule, searches: bool, marks_absences: bool) -> bool:
        """Its matches are counted before it acts, since one iteration may square their number."""
        egraph = self._egraph
        left = min(self._share - egraph.seconds[rule], self._time_left())
        egraph.session.limit(max(left, 0) + _ITERATION_SECONDS)
        changed = egraph.search([rule] * searches, [rule] * marks_absences)
        if searches and self._admits(rule, egraph.matches[rule] + egraph.questions(rule)):
            changed |= egraph.answer([rule])
            waiting = egraph.count(rule)
            if waiting and self._admits(rule, egraph.matches[rule] + waiting):
                changed |= egraph.act(rule)
        self._iterations[rule] += changed
        if self._iterations[rule] > self._max_iterations:
            budget = f"{self._max_iterations:,} iterations"
            self.stop(rule, f"met the budget of {budget}, and was stopped")
        elif egraph.seconds[rule] > self._share + _ITERATION_SECONDS:
            self.stop(rule, "met the budget of time, and was stopped")
        return changed

    def _time_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def _built_in_work(self) -> int:
        attempts = self._egraph.attempts.items()
        return sum(count for rule, count in attempts if rule.builtin and not is_required(rule))

    def _check_flood(self, stage: Sequence[Rule]) -> None:
        """Otherwise they could use all the time, and leave none to the later stages."""
        most = _FED_ALLOWANCES * self._allowance
        if self._fast and self._built_in_work() - min(self._fast.values()) > most:
            fast, self._fast, self._is_flooded = self._fast, {}, True
            reason = f"met the budget of {most:,.0f} matches by the rules that it fed"
            for rule in fast:
                self.stopped.setdefault(rule, f"{reason}, and was stopped with its stage")
            self._distrust(stage, next(iter(fast)))

    def _check_totals(self, rules: Sequence[Rule]) -> None:
        if self.spent or all(map(is_required, rules)):
            return
        if self._egraph.has_nodes(self._budget.nodes):
            self.spent = f"{self._budget.nodes:,} nodes{self._busiest()}"
        elif not self._time_left():
            self.spent = f"{self._budget.seconds:g} s{self._busiest()}"

    def _busiest(self) -> str:
        """The rules that did most, with the busiest from outside the package among them."""
        ranked = [
            r.written for r, n in self._egraph.attempts.most_common() if n and not is_required(r)
        ]
        named = dict.fromkeys([r for r in ranked if not r.builtin][:2] + ranked[:2])
        return f"; the busiest rules were {', '.join(repr(r.name) for r in named)}" if named else ""
