"""The values that pass between the stages of `pipeline`. None changes once it is made.

Each has `seconds`: the time of each step that led to it.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from saturant.backends import resolve_target
from saturant.driver.cache.entries import Cache
from saturant.driver.describe.plan import describe_plan
from saturant.driver.options import Options
from saturant.driver.sizing import Sizes, with_counts
from saturant.driver.sources import Arguments, Model, Source
from saturant.graph.errors import InputError, OptionError
from saturant.graph.graph import Graph
from saturant.graph.plan import KernelPlan
from saturant.graph.records import dataclass
from saturant.graph.target import Target
from saturant.runtime.reports.record import RegionReport
from saturant.runtime.reports.report import PlanReport
from saturant.system.progress import Progress

if TYPE_CHECKING:
    from saturant.backends.cuda.building import Build
    from saturant.driver.measure.stopwatch import Stopwatch
    from saturant.driver.saved_plans import Saved
    from saturant.engine.costs.growth import Growth
    from saturant.engine.language.rulebook import RuleBook
    from saturant.engine.search import Saturated
    from saturant.engine.solution import Solution
    from saturant.graph.tasks.control_flow import Body
    from saturant.lowering.schedule import Lowered


@dataclass(frozen=True, eq=False)
class Loaded:
    """A source as a graph, with all else that its compile depends on."""

    source: Source | Model
    arguments: Arguments | None
    model: Model
    sizes: Sizes
    options: Options
    rules: Mapping[str, str]
    """The text of the rules that are not built in, by file."""
    files: frozenset[str]
    """The user's files that were read, which nothing is to be saved over."""
    progress: Progress
    seconds: Mapping[str, float]
    cache: Cache | None = None
    saved: Saved | None = None
    """A saved plan, which takes the place of the search."""
    is_disposable: bool = False
    """Whether nothing reads its weights after `generate`, which then frees them as it packs."""

    @property
    def checks_rules(self) -> bool:
        """Whether there are rules from outside the package, and a plan that uses one tests it."""
        return bool(self.rules) and self.options.check_rules

    @cached_property
    def target(self) -> Target:
        return self.saved.plan.target if self.saved else resolve_target(self.options.target)

    @cached_property
    def threads(self) -> int:
        from saturant.backends.cpu.host import default_threads

        if self.saved:
            return self.options.threads or self.saved.threads
        gpu = self.target.gpu
        return gpu.multiprocessors if gpu else int(self.options.threads or default_threads())

    @cached_property
    def growth(self) -> Growth | None:
        """By which costs are judged beyond the example sizes, if any of those is assumed."""
        from saturant.engine.costs.growth import Growth

        graph, values, assumed = self.model.graph, self.sizes.values, self.sizes.assumed
        doubled = {name: values[name] * (2 if name in assumed else 1) for name in graph.symbols}
        return Growth.of(graph, values, with_counts(graph, doubled)) if assumed else None

    @cached_property
    def stopwatch(self) -> Stopwatch:
        from saturant.driver.measure.samples import with_seed
        from saturant.driver.measure.stopwatch import Stopwatch

        inputs = with_seed(self.model.graph, self.example_inputs())
        return Stopwatch(inputs, self.target, self.threads, self.options)

    def example_inputs(self) -> list[Any]:
        """The arrays that the user gave if they make a whole call, or else generated ones."""
        from saturant.backends.binding import Binder
        from saturant.driver.measure.samples import sample_inputs, with_seed

        if self.arguments:
            with suppress(InputError):
                arrays = self.model.convention.flatten(*self.arguments)
                Binder(self.model.graph).bind(with_seed(self.model.graph, arrays))
                return arrays
        return list(sample_inputs(self.model.graph, self.sizes.values).values())


@dataclass(frozen=True, eq=False)
class Prepared:
    """A source as the rules are given it."""

    loaded: Loaded
    book: RuleBook
    graph: Graph
    seconds: Mapping[str, float]


@dataclass(frozen=True, eq=False)
class Explored:
    """Every program that the logical rules found equal to a source."""

    loaded: Loaded
    space: Saturated
    seconds: Mapping[str, float]
    verdicts: dict[str, str] = field(default_factory=dict)
    """What the tests of rules from outside have found, by the digest of what was tested."""


@dataclass(frozen=True, eq=False)
class Chosen:
    """The kernels that extraction picked."""

    loaded: Loaded
    plan: KernelPlan
    seconds: Mapping[str, float]
    search: tuple[Saturated, Solution] | None = None
    """The e-graphs behind the plan, with the choice in each. A saved plan has none."""


@dataclass(frozen=True, eq=False)
class Scheduled:
    """A plan as routines, launches and pools: all but machine code."""

    loaded: Loaded
    chosen: Chosen
    plan: KernelPlan
    """The chosen plan, whose regions have taken in their constant operands."""
    lowered: Lowered
    bodies: tuple[tuple[str, Body, Scheduled], ...]
    """Each body of a region, after the region's name. It is a program of its own."""
    seconds: Mapping[str, float]

    @property
    def search(self) -> tuple[Saturated, Solution]:
        if self.chosen.search is None:
            raise OptionError("a saved plan has no e-graph; extract it from the model again")
        return self.chosen.search

    @cached_property
    def gpu_code(self) -> Build:
        from saturant.backends.cuda.building import Build

        cache = self.loaded.cache
        return Build(self.plan, self.lowered, cache.gpu_code if cache else None)

    @cached_property
    def report(self) -> PlanReport:
        sizes, threads, schedule = self.loaded.sizes, self.loaded.threads, self.lowered.schedule
        report = describe_plan(self.plan, schedule, sizes, threads, self.seconds)
        if self.plan.target.gpu:
            from saturant.driver.describe.gpu import with_gpu

            report = with_gpu(report, self.gpu_code)
        regions = tuple(RegionReport(name, body.name, x.report) for name, body, x in self.bodies)
        limits = (*report.limits, *(limit for x in regions for limit in x.plan.limits))
        return replace(report, regions=regions, limits=tuple(dict.fromkeys(limits)))
