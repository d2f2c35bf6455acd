"""Why a rule is, or is not, in a program's plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from saturant.driver.options import Options
from saturant.driver.stages import Scheduled
from saturant.engine.egraph.saturation import saturate
from saturant.engine.explain.near_miss import NearMiss, nearest_miss, tables_of
from saturant.engine.kernels.space import kernel_input
from saturant.engine.language.model import PROMISES, Kind, Rule
from saturant.engine.language.rulebook import KERNEL, LOGICAL, all_rules
from saturant.engine.logical.space import Optimised
from saturant.graph.errors import OptionError, suggest
from saturant.runtime.reports.formatting import counted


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
    if use and use.used:
        return Explanation(name, f"matched {counted(use.matches, 'time')}, and is in the plan")
    if limit := next((x for x in report.limits if x.startswith(f"rule {name!r}")), None):
        return Explanation(name, f"did not finish: {limit}")
    if use and use.is_stopped:
        cause = "was left out: it rewrote a tensor that proved equal to a sensitive one"
        return Explanation(name, f"matched {counted(use.matches, 'time')}, but {cause}")
    if use:
        cause = f"the {report.cost.model} cost model found nothing that it made to be cheaper"
        if _is_unheard(rule.written, rules):
            cause = "no rule reads what it asserts"
        return Explanation(name, f"matched {counted(use.matches, 'time')}, but {cause}")
    if limit := next((limit for limit in report.limits if repr(name) in limit), None):
        return Explanation(name, f"did not finish: {limit}")
    miss = _nearest_miss(scheduled, rule)
    if miss is None:
        return Explanation(name, ", but ".join(["matches the program", *report.limits[:1]]))
    failure = str(miss.atom.span.error(miss.reason))
    return Explanation(name, "did not match", miss.place, miss.bindings, failure)


def _is_unheard(rule: Rule, rules: Sequence[Rule]) -> bool:
    """Whether all that a rule does is to assert declared facts which no other rule reads."""
    read = {atom.symbol for other in rules if other is not rule for atom in other.query}
    effects = (atom.symbol for atom in rule.actions if atom.symbol.kind is not Kind.HELPER)
    return all(symbol.span and symbol not in read for symbol in effects)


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
