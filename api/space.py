"""`saturant.saturate`: search once, then extract any number of plans."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from saturant.driver.options import REFERENCE, Options, StrPath, options_from
from saturant.driver.pipeline import Compilation, Progress
from saturant.driver.sources import Source, split_inputs
from saturant.graph.errors import OptionError
from saturant.program import Program
from saturant.runtime.reports.record import PlanReport
from saturant.system.writing import require_unread

if TYPE_CHECKING:
    from saturant.tools.explain.alternatives import Alternatives

#: The options that have no bearing on saturation.
EXTRACTION_OPTIONS = ("cost", "extractor", "target", "threads", "max_memory")


class Plan:
    """One way to run a program. It also has the attributes of its `report`, such as `summary`."""

    def __init__(self, job: Compilation) -> None:
        self.report: PlanReport = job.report()
        self.job = job

    def compile(self) -> Program:
        """Generate the plan's code, with no further search."""
        return self.job.program()

    def save(self, path: StrPath, weights: bool = True) -> None:
        """Write JSON for `load_plan`. Without `weights`, loading needs the source too."""
        from saturant.driver.saved_plans import Saved, settings_of, write_plan

        job = self.job
        # A whole plan may take the place of the one that it was loaded from.
        own = {job.saved_at} if weights else set()
        require_unread(path, job.files - own)
        settings = settings_of(job.options, job.outside_rules)
        saved = Saved(job.model, job.sizes, job.plan, job.threads, settings)
        write_plan(path, saved, self.report, weights)

    def cost_under(self, cost: Any) -> float:
        """What the plan costs by any model, whichever one chose it."""
        from saturant.tools.explain.pricing import cost_under

        return cost_under(self.job, cost)

    def why(self, name: str) -> Alternatives:
        """What else could have computed a tensor, a kernel's result or a source operation."""
        from saturant.tools.explain.alternatives import alternatives

        return alternatives(self.job, name)

    def html(self, run: bool = True) -> str:
        """A self-contained page. With `run` it has measured times, if the plan can run here."""
        from saturant.tools.explain.page.builder import page

        return page(self.job, run)

    def egraph(self, stage: str = "logical") -> dict[str, Any]:
        """The "logical" or the "kernel" e-graph with this plan's costs, as egraph-serialize."""
        from saturant.engine.explain.serialising import serialise

        solution = self.job.searched()
        return serialise(self.job.space, solution, stage)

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

    def __init__(self, job: Compilation) -> None:
        _refuse_reference(job.options)
        job.saturate()
        self._job = job

    def extract(self, cost: Any = None, **options: Any) -> Plan:
        """The best plan. It takes `compile`'s cost, extractor, target, threads and max_memory.

        Those that are left out are as `saturate` was given them.
        """
        return Plan(self._fork("extract", cost, options))

    def pareto(self, cost: Any = None, **options: Any) -> list[Plan]:
        """The plans that no other found beats in both cost and pool, the cheapest first."""
        from saturant.driver.probes import chooser
        from saturant.graph.objective import MEMORY

        job = self._fork("pareto", cost, options)
        if job.options.objective.weight(MEMORY):
            raise OptionError("the front sets a cost against memory, so that cost cannot be memory")
        plans = [Plan(job.fork(job.options, found)) for found in chooser(job).pareto()]
        limit = job.options.pool_limit
        return [plan for plan in plans if limit is None or plan.summary.pool_bytes <= limit]

    def _fork(self, caller: str, cost: Any, options: dict[str, Any]) -> Compilation:
        for name in options:
            if name not in EXTRACTION_OPTIONS:
                listed = ", ".join(EXTRACTION_OPTIONS)
                raise OptionError(f"{caller} has no option {name!r}; it has {listed}")
        own = self._job.options
        chosen = replace(own, cost=own.cost if cost is None else cost, **options)
        _refuse_reference(chosen)
        return self._job.fork(chosen)

    def __repr__(self) -> str:
        return f"<saturant.Space of {self._job.space.run.nodes} e-nodes>"


def _refuse_reference(options: Options) -> None:
    if options.target == REFERENCE:
        raise OptionError("the reference target runs no rules, so it has no plans to choose among")


def saturate(
    source: Source, inputs: Any = None, *, progress: Progress | None = None, **options: Any
) -> Space:
    """Load a source and apply the rules to it. The arguments are those of `compile`."""
    return Space(
        Compilation(source, split_inputs(inputs), options_from("saturate", options), progress)
    )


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
    job = Compilation(path if source is None else source, split_inputs(inputs), chosen)
    job.restore(Path(os.fsdecode(path)), None if source is None else job.load())
    return Plan(job)
