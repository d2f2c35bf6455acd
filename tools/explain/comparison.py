"""`saturant.compare`: plans side by side."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from saturant.driver.objectives import Cost, parse_cost
from saturant.driver.pipeline import generate
from saturant.driver.stages import Scheduled
from saturant.graph.objective import Objective
from saturant.runtime.reports.formatting import amount, duration, memory, printable, table
from saturant.runtime.reports.report import PlanReport
from saturant.tools.bench.timing import Method, race
from saturant.tools.explain.decisions import differing_kernels, differing_rules
from saturant.tools.explain.pricing import cost_under

_LISTED_DECISIONS, _BAR = 12, 30
_METHOD = Method(rounds=4, turn_seconds=0.1, pause_seconds=0.02)


@dataclass(frozen=True)
class ComparedPlan:
    """One plan in a comparison."""

    name: str
    plan: PlanReport
    costs: Mapping[str, float]
    """By the name of each model."""
    measured_seconds: float | None


@dataclass(frozen=True, repr=False)
class Comparison:
    entries: tuple[ComparedPlan, ...]
    units: Mapping[str, str]

    def to_dict(self) -> dict[str, Any]:
        plans = [entry.plan for entry in self.entries]
        return {
            "plans": [
                {
                    "name": entry.name,
                    "costs": dict(entry.costs),
                    "measured_seconds": entry.measured_seconds,
                    "cost": asdict(entry.plan.cost),
                    "summary": asdict(entry.plan.summary),
                }
                for entry in self.entries
            ],
            "rules": {name: list(uses) for name, uses in differing_rules(plans).items()},
            "decisions": [
                {"sources": list(x.sources), "outcomes": list(x.outcomes)}
                for x in differing_kernels(plans)
            ],
        }

    def format(self, full: bool = False) -> str:
        """The figures, and then the decisions that differ: the first few, unless `full`."""
        names = [entry.name for entry in self.entries]
        align, plans = "<" + ">" * len(names), [entry.plan for entry in self.entries]
        lines = table([("plan", *names), *self._figures()], align)
        lines += [f"{x.name}: {printable(limit)}" for x in self.entries for limit in x.plan.limits]
        if rules := differing_rules(plans):
            rows = [(rule, *("yes" if x else "-" for x in uses)) for rule, uses in rules.items()]
            lines += ["", *table([("rules in the plan", *names), *rows], align)]
        return "\n".join([*lines, *self._decisions(full)])

    def format_front(self) -> str:
        """A row for each plan, as `Space.pareto` gives them."""
        first = self.entries[0].plan
        largest = max(entry.plan.summary.memory_bytes for entry in self.entries)
        rows = [("plan", first.cost.model, "", "measured", "kernels", "pool", "scratch", "")]
        for entry in self.entries:
            cost, total, spent = entry.plan.cost, entry.plan.summary, entry.measured_seconds
            ratio = f"{cost.value / first.cost.value:.2f}x" if first.cost.value else ""
            times = amount(cost.value, cost.unit), ratio, "-" if spent is None else duration(spent)
            bar = "#" * round(_BAR * total.memory_bytes / (largest or 1))
            sizes = memory(total.pool_bytes), memory(total.scratch_bytes)
            rows.append((entry.name, *times, str(total.kernels), *sizes, bar))
        return "\n".join(table(rows, "<>>>>>><"))

    def _figures(self) -> Iterator[Sequence[str]]:
        """A star marks the least of a row, where the plans differ."""

        def row(label: str, values: Sequence[float], unit: str) -> Sequence[str]:
            least = min(values) * (1 + 1e-9)
            marks = ["* " * (value <= least < max(values)) for value in values]
            return label, *(m + amount(x, unit) for m, x in zip(marks, values, strict=True))

        entries = self.entries
        for model, unit in self.units.items():
            yield row(f"cost by {model}", [entry.costs[model] for entry in entries], unit)
        if times := [x.measured_seconds for x in entries if x.measured_seconds is not None]:
            yield row("measured", times, "seconds")
        totals = [entry.plan.summary for entry in entries]
        yield "launches", *(str(total.launches) for total in totals)
        yield "kernels", *(str(total.kernels) for total in totals)
        yield "pool", *(memory(total.pool_bytes) for total in totals)
        yield "scratch", *(memory(total.scratch_bytes) for total in totals)
        yield "constants", *(memory(total.constant_bytes) for total in totals)
        yield "gap to its best fusion", *(f"{entry.plan.cost.gap:.1%}" for entry in entries)

    def _decisions(self, full: bool) -> Iterator[str]:
        decisions = differing_kernels([entry.plan for entry in self.entries])
        if len(self.entries) > 1:
            yield ""
            yield "decisions that differ" if decisions else "the plans have the same kernels"
        for decision in decisions if full else decisions[:_LISTED_DECISIONS]:
            first, *others = decision.sources
            yield printable(f"  {first}") + f" and {len(others)} more" * bool(others)
            rows = zip((x.name for x in self.entries), decision.outcomes, strict=True)
            yield from (f"    {line}" for line in table(list(rows), "<<"))
        if not full and len(decisions) > _LISTED_DECISIONS:
            yield f"  and {len(decisions) - _LISTED_DECISIONS} more, which --full lists"

    def __str__(self) -> str:
        return self.format()

    def __repr__(self) -> str:
        return f"<saturant.Comparison of {[entry.name for entry in self.entries]}>"


def compare_plans(
    plans: Sequence[Scheduled], names: Iterable[str], costs: Iterable[Cost], run: bool
) -> Comparison:
    own = (plan.loaded.options.objective for plan in plans)
    objectives: list[Objective] = []
    for objective in (*own, *map(parse_cost, costs)):
        objectives += [objective] * (objective not in objectives)
    models = dict(zip(_distinct(x.name for x in objectives), objectives, strict=True))
    times = _times(plans) if run else [None] * len(plans)
    entries = (
        ComparedPlan(
            name, plan.report, {m: cost_under(plan, o) for m, o in models.items()}, seconds
        )
        for name, plan, seconds in zip(_distinct(names), plans, times, strict=True)
    )
    return Comparison(tuple(entries), {name: model.unit for name, model in models.items()})


def _distinct(names: Iterable[str]) -> list[str]:
    """A name that is taken, as a second lambda's is, gets a number."""
    found: list[str] = []
    for name in names:
        numbered = itertools.chain([name], (f"{name} #{n}" for n in itertools.count(2)))
        found.append(next(x for x in numbered if x not in found))
    return found


def _times(plans: Sequence[Scheduled]) -> list[float | None]:
    calls = {
        str(number): partial(generate(plan).call_flat, plan.loaded.example_inputs())
        for number, plan in enumerate(plans)
    }
    return [timing.minimum for timing in race(calls, _METHOD).values()]
