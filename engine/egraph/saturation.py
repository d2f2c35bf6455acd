"""Runs a schedule over an e-graph, within a budget."""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TypeVar

from saturant.engine.egraph.contents import derivations
from saturant.engine.egraph.egraph import EGraph, Snapshot
from saturant.engine.egraph.isolation import IsolatedSession, Overrun
from saturant.engine.egraph.scheduler import Scheduler
from saturant.engine.egraph.workspace import Workspace
from saturant.engine.language.model import Rule, Sort
from saturant.engine.language.rulebook import RuleBook, RuleSchedule, is_required
from saturant.engine.language.stages import Reader
from saturant.graph.budget import Budget
from saturant.graph.dtypes import Array
from saturant.graph.graph import Node
from saturant.graph.records import dataclass

T = TypeVar("T")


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
    pauses: Mapping[str, int]
    """How often each rule was paused, by its name."""
    stopped: frozenset[str]
    """The rules that a limit of their own ended, and the outside ones that were left out."""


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
    reader: Reader | None = None,
) -> Saturation:
    """Run the schedule's stages, and read back some tables and the traced rules' matches.

    The required family always finishes, so a plan exists. If another rule has to be interrupted, or
    is among those that `spoiling` finds in the result, the run starts again without it. All the
    attempts share one budget of time.
    """
    rules = tuple(rule for rule in book.rules if schedule.holds(rule))
    deadline = time.monotonic() + budget.seconds
    interrupted: dict[Rule, str] = {}
    matches: dict[Rule, int] = {}  # Of the outside rules that an attempt was given up for.
    seconds: dict[Rule, float] = {}
    while True:
        outside = [rule for rule in rules if not rule.builtin and rule not in interrupted]
        if outside:
            workspace = Workspace(IsolatedSession(budget.memory_bytes))
        else:
            workspace = Workspace.open(schedule.name)
        with EGraph(nodes, outputs, traced, workspace, constants, aliases, reader=reader) as egraph:
            scheduler = Scheduler(egraph, rules, budget, deadline)
            for rule, reason in interrupted.items():
                scheduler.stop(rule, reason)
            started = time.monotonic()
            try:
                for stage in schedule.stages_of(rules):
                    scheduler.run(_with_contents(stage, schedule), schedule.matches_per_node)
            except Overrun as overrun:
                culprit = scheduler.running or max(outside, key=egraph.attempts.__getitem__)
                interrupted[culprit] = f"met the budget of {overrun}, and was left out"
                lost = time.monotonic() - started - sum(egraph.seconds.values())
                matches[culprit] = egraph.matches[culprit]
                seconds[culprit] = egraph.seconds[culprit] + lost
                continue
            snapshot = egraph.snapshot(tables)
            if spoilers := spoiling(snapshot, rules):
                for rule in set(spoilers).intersection(outside):
                    matches[rule] = len(snapshot.firings[rule.name])
                    seconds[rule] = egraph.seconds[rule]
                rules = tuple(rule for rule in rules if rule not in spoilers)
                continue
            stopped = {rule.written: why for rule, why in scheduler.stopped.items()}
            limits = [f"rule {r.name!r} ({r.span}) {why}" for r, why in stopped.items()]
            if scheduler.spent:
                limits.append(
                    f"the {schedule.name} e-graph reached its budget of {scheduler.spent}"
                )
            return Saturation(
                snapshot,
                egraph.nodes,
                _by_name({**egraph.matches, **matches}),
                _by_name({**egraph.seconds, **seconds}),
                tuple(limits),
                {rule.written.name: n for rule, n in reversed(scheduler.pauses.most_common())},
                frozenset(rule.written.name for rule in (*stopped, *matches)),
            )


def _with_contents(stage: tuple[Rule, ...], schedule: RuleSchedule) -> tuple[Rule, ...]:
    """A stage's rules, and those that derive the contents of constants if any rule asks."""
    optional = (rule for rule in stage if not is_required(rule))
    asks = any(Sort.Contents in atom.symbol.columns for rule in optional for atom in rule.query)
    return stage + derivations(schedule.required) if asks else stage


def _by_name(figures: Mapping[Rule, T]) -> dict[str, T]:
    return {rule.name: figure for rule, figure in figures.items() if not is_required(rule)}
