"""Tries one program under one book: takes forced plans, runs them, and compares the results."""

from __future__ import annotations

import random
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from saturant.backends.binding import Binder
from saturant.driver.sizing import with_counts
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import RuleBook, is_required
from saturant.engine.tolerance.compare import assert_all_match
from saturant.graph.dtypes import Array
from saturant.graph.errors import RuleError
from saturant.graph.plan import KernelPlan
from saturant.tools.check.kernels.forcing import Forcing, Place
from saturant.tools.check.kernels.programs import Example
from saturant.tools.check.lowered.running import Plans, with_aliases
from saturant.tools.check.lowered.worker import Hang, RunFailure, WorkerProcess
from saturant.tools.check.opt_in import usual

#: How many rules get a node forced into one plan.
_FORCED = 12


@dataclass(frozen=True, eq=False)
class Failure:
    example: Example
    problem: str
    plan: KernelPlan | None = None
    run: int = 0
    """The run that shows it."""
    hung: bool = False


@dataclass(frozen=True)
class Outcome:
    """What one plan showed."""

    fired: Sequence[Rule]
    exercised: Sequence[Rule]
    failure: Failure | None = None


def outcomes(
    example: Example,
    book: RuleBook,
    traced: Collection[Rule],
    wanted: Callable[[], Sequence[Rule]],
    worker: WorkerProcess,
    rng: random.Random,
    attempts: int,
) -> Iterator[Outcome]:
    """One outcome for each distinct plan among so many attempts, up to the first failure.

    `wanted` gives the rules to force, most urgent first. A plan that exercises none of them is
    validated but not run, unless no rule is wanted at all.
    """
    graph = example.program.graph
    calls = [[run.feeds[port.name] for port in graph.inputs] for run in example.runs]
    sizes = with_counts(graph, Binder(graph).bind(calls[0])[1].symbols)
    book = _in_force(book, example)
    fired: list[Rule] = []
    exercised: list[Rule] = []
    seen: set[frozenset[Place]] = set()
    try:
        plans = Plans(with_aliases(example.program), book, example.target, sizes, traced)
        fired = [rule for rule in traced if plans.run.snapshot.firings.get(rule.name)]
        if plans.run.limits:
            raise RuleError(plans.run.limits[0])
        forcing = Forcing(plans)
        for _ in range(attempts):
            rules = wanted()
            choice = forcing.force([rule for rule in rules if rule in fired][:_FORCED], rng)
            if (chosen := forcing.chosen(choice)) in seen:
                continue
            seen.add(chosen)
            exercised = [rule for rule in fired if forcing.exercises(chosen, rule)]
            plan = plans.plan(choice)
            if rules and set(rules).isdisjoint(exercised):
                yield Outcome(fired, ())
                continue
            yield Outcome(fired, exercised, failure := _run(example, plan, calls, worker))
            if failure:
                return
    except RuleError as error:
        yield Outcome(fired, exercised, Failure(example, str(error)))
    except Exception as error:  # A malformed node can trip any stage, as it would in a compile.
        yield Outcome(fired, exercised, Failure(example, f"planning raised {error!r}"))


def _in_force(book: RuleBook, example: Example) -> RuleBook:
    rules = (book if example.requests else usual(book)).rules
    rules = tuple(r for r in rules if is_required(r) or not (example.bare and r.builtin))
    kept = (r for r in rules if not example.exact or r.promise == "exact" or is_required(r))
    return replace(book, rules=tuple(kept))


def _run(
    example: Example, plan: KernelPlan, calls: list[list[Array]], worker: WorkerProcess
) -> Failure | None:
    try:
        results = worker.run(plan, example.threads, calls)
    except RunFailure as error:
        return Failure(example, str(error), plan, hung=isinstance(error, Hang))
    for number, (run, outputs) in enumerate(zip(example.runs, results, strict=True)):
        try:
            assert_all_match(outputs, run.expected)
        except AssertionError as error:
            return Failure(example, str(error), plan, number)
    return None
