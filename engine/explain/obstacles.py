"""What keeps a rule that matched out of a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from saturant.engine.explain.alternatives import MAX_WAYS, Inquiry
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import KERNEL
from saturant.engine.provenance import roles
from saturant.engine.provenance.derivations import CONVERSIONS
from saturant.engine.provenance.ledger import Fact, Ledger
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution

_NAMED_RULES = 3


class Obstacle(NamedTuple):
    """A clause that follows "but"."""

    cause: str
    extra: float | None = None
    """If the costs declined what the rule made, how much more the best plan found with it costs."""


def obstacle(space: Saturated, solution: Solution, request: Request, rule: Rule) -> Obstacle:
    """For a rule that matched and is not used."""
    own = [x for x in space.book.rules if x.written is rule]
    read = {atom.symbol for x in space.book.rules if x.written is not rule for atom in x.query}
    if all(y.symbol.span and y.symbol not in read for x in own for y in roles.effects(x)):
        return Obstacle("no rule reads what it asserts")
    inquiry = Inquiry(space, solution, request)
    if KERNEL.holds(own[0]):
        return _in_kernels(inquiry, solution, rule)
    return _in_program(inquiry, space, solution, request, rule)


def _in_program(
    inquiry: Inquiry, space: Saturated, solution: Solution, request: Request, rule: Rule
) -> Obstacle:
    history, nodes, program = space.history, space.logical.nodes, solution.fusions.program
    owed = history.only_by(rule, nodes)
    if not owed:
        folds = ((vocab.FOLDED, program.classes[at]) for at in program.folded)
        if twins := _twins(history.ledger, rule, {*history.nodes(program), *folds}):
            return Obstacle(f"what the plan holds of its work is also made by {twins}")
        return _nothing_new(history.ledger, rule)
    problem = solution.logical
    entries = _entries(owed, nodes)
    offers = [(c, at) for c, at in entries if not nodes[c][at].subsumed]
    if entries and not offers:
        withdrawn = {history.ledger.fact(c, *nodes[c][at][:2]) for c, at in entries}
        by = (x for fact, rules in history.withdrawn.items() if fact in withdrawn for x in rules)
        return Obstacle(f"what it made was withdrawn by {_listed(Counter(by))}")
    needed = set(program.classes)
    offers.sort(key=lambda x: (x[0] not in needed, needed.isdisjoint(inquiry.layouts(x[0]))))
    choices, is_circular = [], bool(offers)
    for eclass, at in offers[:MAX_WAYS]:
        # Other layouts of the value could serve its users, unless they come from this one.
        others = () if isinstance(nodes[eclass][at].op, CONVERSIONS) else inquiry.layouts(eclass)
        barred = {
            c: [p for p, x in enumerate(nodes[c]) if not isinstance(x.op, CONVERSIONS)]
            for c in others
        }
        barred[eclass] = [p for p in range(len(nodes[eclass])) if p != at]
        if choice := inquiry.forced(problem, barred, [eclass]):
            is_circular = False
            choices += [choice] * (eclass in problem.needed(choice))
    if choices:
        first = replace(solution.first, choice=min(choices, key=problem.cost))
        return _declined(space.fuse(problem, first, request, {}), solution)
    if is_circular:
        return Obstacle("each form that it made needs the value that it stands for")
    return Obstacle("what it made is of use only to other forms, which the cost model declined")


def _in_kernels(inquiry: Inquiry, solution: Solution, rule: Rule) -> Obstacle:
    history, problem = solution.fusions.history, solution.problem
    owed = history.only_by(rule)
    offers = sorted(_entries(owed, problem.classes), key=lambda x: x[0] not in solution.ways)
    plans = []
    for eclass, at in offers[:MAX_WAYS]:
        # The rest of its kernel stays, or another kernel would do the same work the old way.
        site = solution.fusions.space.ways[eclass][at].site
        kept = {
            c: solution.choice[c] for c, way in solution.ways.items() if site and way.site is site
        }
        barred = {
            c: [p for p in range(len(problem.classes[c])) if p != own]
            for c, own in (kept | {eclass: at}).items()
        }
        if (choice := inquiry.forced(problem, barred, ())) and eclass in problem.needed(choice):
            plans.append(replace(solution, choice=choice))
    if plans:
        return _declined(min(plans, key=lambda plan: plan.cost), solution)
    if owed:
        return Obstacle("what it made is of use only to kernels that the cost model declined")
    written = set(_written(history.ledger, rule))
    for blocked in history.blocked(solution.ways.items()):
        if written.intersection(blocked.needs):
            for bar in blocked.bars:
                if makers := history.ledger.makers(bar[0]).get(bar):
                    fact = inquiry.narrator.stated(solution, bar)
                    by = _listed(Counter(trace.rule for trace, _ in makers))
                    return Obstacle(f"{fact}, from {by}, keeps {blocked.rule.name!r} from using it")
    return _nothing_new(history.ledger, rule)


def _entries(
    owed: set[tuple[int, int]], classes: Sequence[Sequence[object]]
) -> list[tuple[int, int]]:
    """Of what is owed to a rule, the members of those e-classes that exist without it."""
    counts = Counter(eclass for eclass, _ in owed)
    return sorted((c, at) for c, at in owed if counts[c] < len(classes[c]))


def _declined(other: Solution, chosen: Solution) -> Obstacle:
    return Obstacle("the cost model declined what it made", other.cost - chosen.cost)


def _nothing_new(ledger: Ledger, rule: Rule) -> Obstacle:
    traces = [trace for trace in ledger.traces if trace.rule.written is rule]
    if any(map(ledger.adds_a_row, traces)):
        return Obstacle("what it alone derived leads to nothing that the plan would lack")
    if twins := _twins(ledger, rule):
        return Obstacle(f"all that it made is also made by {twins}")
    if any(trace.writes for trace in traces):
        return Obstacle("the program had all that it made already")
    return Obstacle("the plan can be reached without the equalities that it found")


def _written(ledger: Ledger, rule: Rule) -> Iterator[Fact]:
    for trace in ledger.traces:
        for atom in trace.writes if trace.rule.written is rule else ():
            yield from trace.facts(atom)


def _twins(ledger: Ledger, rule: Rule, among: Container[Fact] | None = None) -> str:
    """The other rules that wrote what a rule did, in words."""
    given = set(ledger.given)
    facts = (x for x in _written(ledger, rule) if x not in given and (among is None or x in among))
    makers = (trace.rule.written for fact in facts for trace, _ in ledger.makers(fact[0])[fact])
    return _listed(Counter(other for other in makers if other is not rule))


def _listed(counts: Counter[Rule]) -> str:
    ranked = sorted(counts, key=lambda rule: (-counts[rule], rule.name))
    names = ", ".join(repr(rule.name) for rule in ranked[:_NAMED_RULES])
    return names + ", ..." * (len(ranked) > _NAMED_RULES)
