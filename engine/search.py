"""The engine's entry: saturate a graph once, then extract plans from it."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from saturant.engine.correction.forcing import Forcer, demands, unchained
from saturant.engine.correction.loop import LIGHT, THOROUGH, Corrector
from saturant.engine.correction.windows import Prices
from saturant.engine.costs.candidate import CostModel
from saturant.engine.costs.growth import Growth
from saturant.engine.costs.kernel import KernelWork
from saturant.engine.costs.logical import Guesses
from saturant.engine.costs.models import as_objective, cost_model, with_tie_break
from saturant.engine.egraph import saturation
from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.extraction.extractors import Extraction, check_extractor, extract
from saturant.engine.extraction.problem import Answer, Problem
from saturant.engine.extraction.ranking import Solver
from saturant.engine.extraction.ties import least_then_fastest
from saturant.engine.kernels.space import KernelSpace, kernel_input, kernel_outputs
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import KERNEL, LOGICAL, RuleBook, is_required
from saturant.engine.language.stages import Reader
from saturant.engine.logical.definitions import RESTARTS, for_rules, with_expansions
from saturant.engine.logical.sensitivity import inexact_on, sensitive_classes
from saturant.engine.logical.space import LogicalSpace, Optimised
from saturant.engine.provenance import roles
from saturant.engine.provenance.programs import ProgramHistory
from saturant.engine.provenance.usage import used_rules
from saturant.engine.solution import Fusions, Solution
from saturant.graph.budget import Budget
from saturant.graph.errors import BudgetWarning, RuleError
from saturant.graph.graph import Graph
from saturant.graph.objective import MEASURED, MEMORY, ROOFLINE, Objective
from saturant.graph.plan import KernelPlan, RuleUse, SearchStats
from saturant.graph.records import dataclass
from saturant.graph.target import Target
from saturant.system.progress import Progress, quiet, timed

T = TypeVar("T")

#: How many kernel e-graphs and solutions a space keeps for later extractions.
_REMEMBERED = 12


def _warn(limits: tuple[str, ...]) -> None:
    for limit in limits:
        warnings.warn(f"{limit}; the plan is valid, but may be slower", BudgetWarning, stacklevel=3)


def _picks(problem: Problem, found: Extraction) -> tuple[tuple[int, int], ...]:
    return tuple((c, found.choice[c]) for c in problem.needed(found.choice))


def _uses(book: RuleBook, used: set[Rule], *runs: saturation.Saturation) -> Iterator[RuleUse]:
    deciders = roles.deciders(book.rules)
    for rule in sorted(book.written, key=lambda rule: rule.name):
        # egglog counts a match again after a union changes it. A trace holds it once.
        traced = sum(len(run.snapshot.firings.get(rule.name, ())) for run in runs)
        pauses = sum(run.pauses.get(rule.name, 0) for run in runs)
        is_stopped = any(rule.name in run.stopped for run in runs)
        is_traced = rule in deciders and (traced or not is_stopped)  # A restart loses the trace.
        matches = traced if is_traced else sum(x.matches.get(rule.name, 0) for x in runs)
        if not is_required(rule) and (matches or not rule.builtin):
            seconds = sum(run.seconds.get(rule.name, 0.0) for run in runs)
            is_used = rule in used and matches > 0
            yield RuleUse(
                rule.name,
                rule.family,
                matches,
                is_used,
                rule not in deciders,
                seconds,
                pauses,
                is_stopped,
            )


@dataclass(frozen=True)
class Request:
    """What one extraction is asked for."""

    objective: Objective
    extractor: str
    target: Target
    sizes: Mapping[str, int]
    threads: int
    progress: Progress = quiet
    growth: Growth | None = None
    """For sizes that were assumed."""
    force: tuple[str, ...] = ()
    """The names of the rules and families that the plan is to use."""

    @property
    def model(self) -> CostModel:
        return cost_model(self.objective, self.target, self.threads)[1]

    @property
    def is_usual(self) -> bool:
        """Whether its model is the roofline at the target's own rates."""
        terms = self.objective.without(MEMORY).terms
        return all(term.kind in (ROOFLINE, MEASURED) and not term.profile for term in terms)

    @property
    def guide(self) -> CostModel:
        """The model that extraction follows, which also breaks ties."""
        return cost_model(with_tie_break(self.objective), self.target, self.threads)[1]


class Omitted(NamedTuple):
    """What a model was shortened by, so that it is judged as the whole would be."""

    weight_bytes: int = 0
    run: Sequence[int] = ()
    others: Sequence[int] = ()
    """The nodes of the layers that are left, and the rest."""
    times: float = 1.0
    """How many layers each of those stands for."""


@dataclass(frozen=True)
class Saturated:
    """A saturated logical e-graph. No extraction changes the result of another."""

    graph: Graph
    logical: LogicalSpace
    run: saturation.Saturation
    book: RuleBook
    budget: Budget
    seconds: Mapping[str, float]
    omitted: Omitted = field(default_factory=Omitted)
    _memory: dict[Hashable, Any] = field(default_factory=dict, init=False, compare=False)

    def extract(
        self,
        cost: str | CostModel | Objective,
        extractor: str,
        target: Target,
        sizes: Mapping[str, int],
        threads: int,
        progress: Progress = quiet,
    ) -> KernelPlan:
        """The best plan by the part of a cost that adds up over nodes."""
        request = Request(as_objective(cost), extractor, target, sizes, threads, progress)
        return self.finish(self.solve(request), request.objective)

    def solve(self, request: Request) -> Solution:
        """Choose a program, fuse it, and correct the choice by what the kernels cost."""
        check_extractor(request.extractor)
        make = partial(self._forced if request.force else self._cheapest, request)
        if not request.objective.is_repeatable:
            return make()
        terms = request.objective.without(MEMORY).terms or Objective.of(ROOFLINE).terms
        where = request.target, tuple(request.sizes.items()), request.threads, bool(request.growth)
        return self._remembered((terms, request.extractor, request.force, where), make)

    def _cheapest(self, request: Request) -> Solution:
        seconds = dict(self.seconds)
        corrector = self.corrector(request)
        with timed("logical extraction", seconds, request.progress):
            logical = self.logical.priced(corrector.guesses)
            starts = [extract(logical, request.extractor, self.budget.seconds)]
            if request.extractor == "ilp":  # It is never to lose, and greedy's may fuse better.
                quick = extract(logical, "greedy", self.budget.seconds)
                starts.append(replace(starts[0], choice=quick.choice))
        if request.extractor == "greedy":
            return self.fuse(logical, starts[0], request, seconds)
        if not request.is_usual:  # The guesses were made for the usual model, and suit it best.
            usual = self.solve(replace(request, objective=Objective.of(ROOFLINE)))
            starts.append(replace(starts[0], choice=usual.first.choice))
        distinct = {_picks(logical, first): first for first in starts}
        fused = [self.fuse(logical, first, request, seconds) for first in distinct.values()]
        best = min(fused, key=corrector.cost) if len(fused) > 1 else fused[0]
        if self.run.limits or best.fusions.run.limits:
            return best
        with timed("logical correction", seconds, request.progress):
            better = corrector.regrouped(corrector.corrected(best))
        return best if better is best else replace(better, seconds=seconds)

    def _forced(self, request: Request) -> Solution:
        wanted, free = demands(self.book, request.force), self.solve(replace(request, force=()))
        seconds = dict(free.seconds)
        with timed("forcing", seconds, request.progress):
            used = partial(self.used, objective=request.objective)
            corrector = self.corrector(request)
            forcer = Forcer(corrector, self.history, used, self.solver(request.extractor))
            return replace(forcer.forced(free, wanted), seconds=seconds)

    def obeys(self, solution: Solution, request: Request) -> bool:
        """Whether a solution uses all that is forced."""
        if not request.force:
            return True
        used = self.used(solution, request.objective)
        has_chains = not unchained(solution, request.force)
        return has_chains and all(x.rules & used for x in demands(self.book, request.force))

    def solver(self, extractor: str) -> Solver:
        """For problems that have most of their pieces in common."""
        solved: dict[Problem, Answer] = {}
        return lambda x: extract(x, extractor, self.budget.seconds, solved=solved).choice

    def corrector(self, request: Request) -> Corrector:
        """What prices the programs of the logical e-graph by their kernels."""
        guide, is_count = request.guide, with_tie_break(request.objective) is not request.objective
        problems: dict[Fusions, Problem] = {}

        def guided(solution: Solution) -> Problem:
            if is_count and (fusions := solution.fusions) not in problems:
                problems[fusions] = fusions.space.problem(guide, solution.work)
            return problems.get(solution.fusions, solution.problem)

        def scale(solution: Solution) -> float:
            """Beside a count, it is the part that is time: any saving in the count is large."""
            return guided(solution).cost(solution.choice) - solution.cost * is_count

        def times(eclass: int) -> float:
            return self.omitted.times if eclass in self._repeated else 1.0

        guesses = Guesses(guide, request.target, request.sizes, request.growth)
        solve = self.solver("auto")
        prices = Prices(partial(self._fusions, is_traced=False), guide, solve)
        fuse = partial(
            self.fuse, request=replace(request, progress=quiet), seconds=dict(self.seconds)
        )
        quota = LIGHT if request.is_usual and request.extractor != "ilp" else THOROUGH
        return Corrector(self.logical, quota, guesses, prices, fuse, guided, scale, solve, times)

    @cached_property
    def _repeated(self) -> set[int]:
        return self.logical.between(self.omitted.run, self.omitted.others)

    def choose(
        self, model: CostModel, request: Request, seconds: dict[str, float]
    ) -> tuple[Problem, Extraction]:
        """The logical e-graph with a model's costs, and the best program in it."""
        with timed("logical extraction", seconds, request.progress):
            problem = self.logical.problem(model, request.target, request.sizes, request.growth)
            return problem, extract(problem, request.extractor, self.budget.seconds)

    def fuse(
        self, logical: Problem, first: Extraction, request: Request, seconds: dict[str, float]
    ) -> Solution:
        """The best kernels for a chosen program."""
        target, sizes = request.target, request.sizes
        with timed("kernel rules", seconds, request.progress):
            fusions = self._remembered(
                _picks(logical, first),
                lambda: self._fusions(self.logical.chosen(logical, first.choice)),
            )
        with timed("kernel extraction", seconds, request.progress):
            work = KernelWork(target, sizes, request.threads, request.growth, fusions.weight_bytes)
            solve = partial(extract, extractor=request.extractor, seconds=self.budget.seconds)
            problem = fusions.space.problem(request.model, work)
            if (guided := with_tie_break(request.objective)) is request.objective:
                second = solve(problem)
            else:
                _, roofline = cost_model(ROOFLINE, target, request.threads)
                times = fusions.space.problem(roofline, work)
                second = least_then_fastest(problem, times, guided.weight(ROOFLINE), solve)
        found = logical, first, fusions, problem, second, second.choice
        return Solution(
            *found, target, sizes, seconds, threads=request.threads, growth=request.growth
        )

    def _fusions(self, program: Optimised, is_traced: bool = True) -> Fusions:
        nodes, outputs = kernel_input(program), kernel_outputs(program.graph)
        tables, traced = KernelSpace.TABLES, self.book.rules if is_traced else ()
        run = saturation.saturate(
            nodes,
            outputs,
            self.book,
            KERNEL,
            self.budget,
            tables,
            traced,
            aliases=program.graph.aliased,
        )
        space = KernelSpace(program.graph, run.snapshot)
        return Fusions(program, run, space, self.book, self.omitted.weight_bytes)

    def _remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        value: T = self._memory.pop(key, None) or make()
        self._memory[key] = value
        for stale in list(self._memory)[:-_REMEMBERED]:
            self._memory.pop(stale, None)
        return value

    @cached_property
    def history(self) -> ProgramHistory:
        return ProgramHistory(self.book.rules, self.run.snapshot, self.graph)

    def without(self, rule: Rule) -> Saturated:
        """The same search, with one rule left out."""
        kept = tuple(x for x in self.book.rules if x.written is not rule)
        book = replace(self.book, rules=kept)
        is_late = KERNEL.holds(rule)
        if is_late:
            return replace(self, book=book)
        return replace(_saturate(self.graph, book, self.budget), omitted=self.omitted)

    def _matters(self, solution: Solution, objective: Objective, rule: Rule) -> bool:
        """Whether a search without a rule may end at another cost."""
        is_plain = not (solution.frugal or objective.weight(MEMORY) or objective.weight(MEASURED))
        if not is_plain or self.run.limits or solution.fusions.run.limits:
            return True
        where = solution.target, solution.sizes, solution.threads, quiet, solution.growth
        request = Request(objective, "auto", *where)
        try:
            other = self._remembered(rule, partial(self.without, rule)).solve(request)
            return not math.isclose(other.cost, self.solve(request).cost)
        except RuleError:
            return True

    def used(self, solution: Solution, objective: Objective) -> set[Rule]:
        """The optimising rules that a solution could not do without."""
        fusions, matters = solution.fusions, partial(self._matters, solution, objective)
        behind = self.history, fusions.program, fusions.history, solution.ways
        return used_rules(self.book.rules, *behind, matters)

    def finish(self, solution: Solution, objective: Objective) -> KernelPlan:
        """A solution's plan, with the rules behind it and its bound."""
        plan, run, used = solution.final, solution.fusions.run, self.used(solution, objective)
        first, second = solution.first, solution.second
        limits, timed_out = run.limits, first.timed_out or second.timed_out
        if timed_out:
            limits += (f"extraction reached its budget of {self.budget.seconds:g} s",)
        _warn(limits)
        cost = sum(kernel.cost for kernel in plan.kernels)
        is_cheapest = solution.choice is second.choice and not solution.thrifts
        cheapest = cost if is_cheapest else solution.problem.cost(second.choice)
        search = SearchStats(
            cost_model=objective.name,
            extractor="ilp" if "ilp" in (first.extractor, second.extractor) else "greedy",
            cost=cost,
            rules=(*_uses(self.book, used, self.run, run), *solution.chain_rules),
            seconds=solution.seconds,
            nodes={LOGICAL.name: self.run.nodes, KERNEL.name: run.nodes},
            limits=self.run.limits + limits,
            unit=objective.unit,
            lower_bound=min(max(cheapest - second.slack, 0.0), cost),
            timed_out=timed_out,
        )
        return replace(plan, search=search)


def saturate(
    graph: Graph,
    book: RuleBook,
    budget: Budget,
    progress: Progress = quiet,
    reader: Reader | None = None,
) -> Saturated:
    """Apply the logical rules to a graph."""
    graph = for_rules(graph)
    return _saturate(*with_expansions(graph, book) or (graph, book), budget, progress, reader)


def _saturate(
    graph: Graph,
    book: RuleBook,
    budget: Budget,
    progress: Progress = quiet,
    reader: Reader | None = None,
    restarts: int = RESTARTS,
) -> Saturated:
    """The same, once it has its definitions and its sensitive nodes are marked."""
    seconds: dict[str, float] = {}
    sensitive: set[int] = set()

    def spoiling(snapshot: Snapshot, rules: Sequence[Rule]) -> set[Rule]:
        nonlocal sensitive
        sensitive = sensitive_classes(graph, snapshot)
        return inexact_on(sensitive, graph, snapshot, rules)

    with timed("logical rules", seconds, progress):
        outputs = [port.node for port in graph.outputs]
        tables, traced = LogicalSpace.TABLES, book.rules
        given = graph.nodes, outputs, book, LOGICAL, budget, tables, traced, graph.constants
        run = saturation.saturate(*given, spoiling, reader=reader)
        if restarts and (extended := with_expansions(graph, book, run.snapshot)):
            return _saturate(*extended, budget, progress, reader, restarts - 1)
        logical = LogicalSpace(graph, run.snapshot, sensitive)
    _warn(run.limits)
    return Saturated(graph, logical, run, book, budget, seconds)
