"""`saturant.saturate`: search once, then extract any number of plans."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from saturant.driver import pipeline
from saturant.driver.options import REFERENCE, Cost, Options, StrPath, options_from
from saturant.driver.sources import Source, split_inputs
from saturant.driver.stages import Chosen, Explored, Loaded
from saturant.graph.errors import OptionError
from saturant.graph.objective import MEASURED, MEMORY
from saturant.program import Program
from saturant.runtime.reports.report import PlanReport
from saturant.system.progress import Progress
from saturant.system.writing import require_unread

if TYPE_CHECKING:
    from saturant.tools.explain.alternatives import Alternatives
    from saturant.tools.explain.comparison import Comparison

#: The options that have no bearing on saturation.
EXTRACTION_OPTIONS = ("cost", "extractor", "target", "threads", "max_memory", "force")


class Plan:
    """One way to run a program. It also has the attributes of its `report`, such as `summary`."""

    def __init__(self, chosen: Chosen) -> None:
        self.scheduled = pipeline.lower(chosen)
        self.report: PlanReport = self.scheduled.report

    def compile(self) -> Program:
        """Generate the plan's code, with no further search."""
        return self._program

    @cached_property
    def _program(self) -> Program:
        return Program.of(pipeline.generate(self.scheduled))

    def save(self, path: StrPath, weights: bool = True) -> None:
        """Write JSON for `load_plan`. Without `weights`, loading needs the source too."""
        from saturant.driver.saved_plans import Saved, settings_of, write_plan

        loaded, plan = self.scheduled.loaded, self.scheduled.chosen.plan
        # A whole plan may take the place of the one that it was loaded from.
        own = {loaded.saved.path} if weights and loaded.saved else set()
        require_unread(path, loaded.files - own)
        settings = settings_of(loaded.options, loaded.rules)
        saved = Saved(loaded.model, loaded.sizes, plan, loaded.threads, settings)
        write_plan(path, saved, self.report, weights)

    def cost_under(self, cost: Any) -> float:
        """What the plan costs by any model, whichever one chose it."""
        from saturant.tools.explain.pricing import cost_under

        return cost_under(self.scheduled, cost)

    def why(self, name: str) -> Alternatives:
        """What else could have computed a tensor, a kernel's result or a source operation."""
        from saturant.tools.explain.alternatives import alternatives

        return alternatives(self.scheduled, name)

    def html(self, run: bool = True) -> str:
        """A self-contained page. With `run` it has measured times, if the plan can run here."""
        from saturant.tools.explain.page.builder import page

        return page(self.scheduled, run)

    def egraph(self, stage: str = "logical") -> dict[str, Any]:
        """The "logical" or the "kernel" e-graph with this plan's costs, as egraph-serialize."""
        from saturant.engine.explain.serialising import serialise

        return serialise(*self.scheduled.search, stage)

    def __getattr__(self, name: str) -> Any:
        if name == "report":
            raise AttributeError(name)
        return getattr(self.report, name)

    def __str__(self) -> str:
        return str(self.report)

    def __repr__(self) -> str:
        kernels = self.report.summary.kernels
        return f"<saturant.Plan of {kernels} kernels by {self.report.cost.model!r}>"


class Space:
    """Every program that the rules found equal to a source."""

    def __init__(self, loaded: Loaded) -> None:
        _refuse_reference(loaded.options)
        self._explored = pipeline.saturate(loaded)

    def extract(self, cost: Any = None, **options: Any) -> Plan:
        """The best plan, by `compile`'s cost, extractor, target, threads, max_memory and force.

        Those that are left out are as `saturate` was given them.
        """
        return Plan(pipeline.extract(self._with_options("extract", cost, options)))

    def best(self, k: int, cost: Any = None, **options: Any) -> list[Plan]:
        """The k cheapest distinct plans found, in order, or all if there are fewer."""
        from saturant.driver.choosing import chooser

        if isinstance(k, bool) or not isinstance(k, numbers.Integral) or k < 1:
            raise OptionError(f"best takes how many plans to give, from 1 up, not {k!r}")
        explored = self._with_options("best", cost, options)
        loaded, space, objective = (
            explored.loaded,
            explored.space,
            explored.loaded.options.objective,
        )
        if objective.weight(MEASURED):
            raise OptionError("best ranks plans by an estimate; time them with compare(run=True)")
        if objective.weight(MEMORY) or loaded.options.memory_limit is not None:
            raise OptionError("best cannot rank or limit plans by their memory; pareto does that")
        ranked = chooser(loaded, space).cheapest(int(k))
        return [Plan(pipeline.vetted(explored, x, plan)) for x, plan in ranked]

    def pareto(self, cost: Any = None, **options: Any) -> list[Plan]:
        """The plans that no other found beats in both cost and memory, the cheapest first."""
        from saturant.driver.choosing import chooser

        explored = self._with_options("pareto", cost, options)
        loaded, space, limit = explored.loaded, explored.space, explored.loaded.options.memory_limit
        if loaded.options.objective.weight(MEMORY):
            raise OptionError("the front sets a cost against memory, so that cost cannot be memory")
        front = chooser(loaded, space).pareto()
        plans = [Plan(pipeline.vetted(explored, x, plan)) for x, plan in front]
        return [plan for plan in plans if limit is None or plan.summary.memory_bytes <= limit]

    def _with_options(self, caller: str, cost: Any, options: dict[str, Any]) -> Explored:
        for name in options:
            if name not in EXTRACTION_OPTIONS:
                listed = ", ".join(EXTRACTION_OPTIONS)
                raise OptionError(f"{caller} has no option {name!r}; it has {listed}")
        own = self._explored.loaded.options
        chosen = replace(own, cost=own.cost if cost is None else cost, **options)
        _refuse_reference(chosen)
        return replace(self._explored, loaded=replace(self._explored.loaded, options=chosen))

    def __repr__(self) -> str:
        return f"<saturant.Space of {self._explored.space.run.nodes} e-nodes>"


def _refuse_reference(options: Options) -> None:
    if options.target == REFERENCE:
        raise OptionError("the reference target runs no rules, so it has no plans to choose among")


def saturate(
    source: Source, inputs: Any = None, *, progress: Progress | None = None, **options: Any
) -> Space:
    """Load a source and apply the rules to it. The arguments are those of `compile`."""
    checked = options_from("saturate", options)
    return Space(pipeline.load(source, split_inputs(inputs), checked, progress))


def load_plan(
    path: StrPath, source: Source | None = None, inputs: Any = None, **options: Any
) -> Plan:
    """A plan that `Plan.save` wrote. It takes its inputs by position or name, as a model does.

    With its `source`, and the `inputs` and `shapes` that were given with that, the program is
    called as the source is, and the file need not hold the weights.
    """
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"load_plan takes a path, not {path!r}")
    chosen = options_from("load_plan", {"cache": False, **options})
    _refuse_reference(chosen)
    arguments = split_inputs(inputs)
    given = None if source is None else pipeline.load(source, arguments, chosen)
    loaded = pipeline.load_saved(Path(os.fsdecode(path)), given, arguments, chosen)
    return Plan(pipeline.choose(loaded))


def compare(
    plans: Mapping[str, Plan] | Iterable[Plan],
    costs: Iterable[Cost] = ("roofline", "memory", "flops", "launches"),
    run: bool = False,
) -> Comparison:
    """Price each plan by `costs`, and by the models that chose any of them.

    A mapping gives the plans' names. With `run` they are compiled, and timed in turns.
    """
    from saturant.tools.explain.comparison import compare_plans

    each = plans.values() if isinstance(plans, Mapping) else plans
    given = list(each) if isinstance(each, Iterable) else []
    if not given or not all(isinstance(plan, Plan) for plan in given):
        raise OptionError("compare takes one or more plans from `Space.extract`")
    names = map(str, plans) if isinstance(plans, Mapping) else (x.cost.model for x in given)
    listed = costs if isinstance(costs, Iterable) and not isinstance(costs, str) else [costs]
    return compare_plans([plan.scheduled for plan in given], names, listed, run)
