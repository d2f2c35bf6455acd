"""Why a rule is, or is not, in a program's plan."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from saturant.driver.choosing import request_of
from saturant.driver.options import Options
from saturant.driver.stages import Scheduled
from saturant.engine.egraph.saturation import saturate
from saturant.engine.explain.near_miss import NearMiss, nearest_miss, tables_of
from saturant.engine.explain.obstacles import obstacle
from saturant.engine.kernels.space import kernel_input
from saturant.engine.language.model import PROMISES, Rule
from saturant.engine.language.rulebook import KERNEL, LOGICAL, all_rules
from saturant.engine.logical.space import Optimised
from saturant.engine.search import Request
from saturant.engine.solution import Solution
from saturant.graph.errors import OptionError, suggest
from saturant.graph.objective import MEMORY
from saturant.runtime.reports.formatting import amount, counted
from saturant.runtime.reports.record import PlanRecord


@dataclass(frozen=True)
class Explanation:
    rule: str
    verdict: str
    nearest: str = ""
    """The tensor at which the rule came nearest to matching."""
    bindings: dict[str, str] = field(default_factory=dict)
    """What its variables stood for there."""
    failure: str = ""
    """The guard or operand that failed, with its place in the rule file."""

    def __str__(self) -> str:
        lines = [f"rule {self.rule!r} {self.verdict}"]
        lines += [f"nearest miss: {self.nearest}"] * bool(self.nearest)
        lines += [f"  {name} = {value}" for name, value in self.bindings.items()]
        return "\n".join(lines + [self.failure] * bool(self.failure))


def explain(name: str, options: Options, scheduled: Scheduled | None) -> Explanation:
    """What became of the rule with this name. The reference target has no plan."""
    known = {rule.name: rule for rule in all_rules(options.rule_paths).written}
    if name not in known:
        raise OptionError(f"no rule is called {name!r}{suggest(name, known)}")
    if scheduled is None:
        return Explanation(name, "did not run: the reference target runs no rules")
    report, rules = scheduled.report, scheduled.search[0].book.rules
    rule = next((rule for rule in rules if rule.name == name), None)
    if rule is None and {name, known[name].family} & set(options.left_out):
        return Explanation(name, "did not run: it is left out by `without`")
    if rule is None and known[name].builtin and known[name].family == "precision":
        return Explanation(name, "did not run: it is for another `precision` or `math`")
    if rule is None and PROMISES.index(known[name].promise) <= PROMISES.index(options.math):
        return Explanation(name, "did not run: it is for another `tiling` or `materialize`")
    if rule is None:
        promise = known[name].promise
        return Explanation(name, f"did not run: it promises {promise}, and math is {options.math}")
    use = next((use for use in report.rules if use.name == name and use.matches), None)
    if use and use.used and use.is_analysis:
        matched = f"matched {counted(use.matches, 'time')}"
        return Explanation(name, f"{matched}, and supports others: {_effect(scheduled, rule)}")
    if use and use.used:
        return Explanation(name, f"matched {counted(use.matches, 'time')}, and is in the plan")
    if region := next((x for x in report.regions if _is_used_in(x.plan, name)), None):
        return Explanation(name, f"is in the plan of the body {region.body!r} of {region.region!r}")
    if limit := next((x for x in report.limits if x.startswith(f"rule {name!r}")), None):
        return Explanation(name, f"did not finish: {limit}")
    if use and use.is_stopped:
        cause = "was left out: it rewrote a tensor that proved equal to a sensitive one"
        return Explanation(name, f"matched {counted(use.matches, 'time')}, but {cause}")
    if use:
        return Explanation(
            name, f"matched {counted(use.matches, 'time')}, but {_cause(scheduled, rule)}"
        )
    if limit := next((limit for limit in report.limits if repr(name) in limit), None):
        return Explanation(name, f"did not finish: {limit}")
    miss = _nearest_miss(scheduled, rule)
    if miss is None:
        return Explanation(name, ", but ".join(["matches the program", *report.limits[:1]]))
    failure = str(miss.atom.span.error(miss.reason))
    return Explanation(name, "did not match", miss.place, miss.bindings, failure)


def _is_used_in(plan: PlanRecord, name: str) -> bool:
    is_own = any(use.name == name and use.used for use in plan.rules)
    return is_own or any(_is_used_in(region.plan, name) for region in plan.regions)


def _cause(scheduled: Scheduled, rule: Rule) -> str:
    """What kept a rule that matched out of the plan."""
    space, solution = scheduled.search
    request = request_of(scheduled.loaded)
    cause, extra = obstacle(space, solution, request, rule.written)
    if extra is None:
        return cause
    model, difference = scheduled.report.cost.model, _difference(extra, solution, request)
    return f"the {model} cost model declined what it made: the best plan with it costs {difference}"


def _effect(scheduled: Scheduled, rule: Rule) -> str:
    """What a supporting rule does for the plan, which only a search without it can tell."""
    space, _ = scheduled.search
    request = replace(request_of(scheduled.loaded), force=())
    solution = space.solve(request)
    extra = space.without(rule.written).solve(request).cost - solution.cost
    return f"without it the plan costs {_difference(extra, solution, request)}"


def _difference(extra: float, solution: Solution, request: Request) -> str:
    if abs(extra) <= 1e-9 * solution.cost:
        return "the same"
    objective = request.objective.without(MEMORY)
    unit = objective.unit if objective.terms else "seconds"
    return f"{amount(abs(extra), unit)} {'more' if extra > 0 else 'less'}"


def _nearest_miss(scheduled: Scheduled, rule: Rule) -> NearMiss | None:
    """Saturate the rule's e-graph again, this time reading back what the rule reads."""
    space, _ = scheduled.search
    graph, schedule = space.graph, LOGICAL
    nodes, constants = list(graph.nodes), graph.constants
    if KERNEL.holds(rule):
        folded = frozenset(constant.tensor for constant in scheduled.lowered.schedule.constants)
        graph, schedule = scheduled.chosen.plan.graph, KERNEL
        nodes, constants = kernel_input(Optimised(graph, folded, ())), {}
    outputs, budget = [port.node for port in graph.outputs], space.budget
    run = saturate(nodes, outputs, space.book, schedule, budget, tables_of(rule), (), constants)
    return nearest_miss(rule, graph, run.snapshot)
