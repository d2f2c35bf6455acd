"""What keeps a rule that matched out of a plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import replace
from itertools import starmap
from typing import NamedTuple

from saturant.engine.explain.alternatives import Inquiry
from saturant.engine.explain.derivations import Narrator
from saturant.engine.extraction.greedy import estimate
from saturant.engine.extraction.problem import Pick, Problem
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import KERNEL
from saturant.engine.provenance import roles
from saturant.engine.provenance.derivations import CONVERSIONS
from saturant.engine.provenance.ledger import Fact, Ledger
from saturant.engine.search import Request, Saturated
from saturant.engine.solution import Solution
from saturant.graph.errors import OptionError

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
    is_late = KERNEL.holds(own[0])
    history = solution.fusions.history
    owed = history.only_by(rule) if is_late else space.history.only_by(rule, space.logical.nodes)
    if not owed:
        return _in_kernels(space, solution, rule) if is_late else _in_program(space, solution, rule)
    try:
        other = space.solve(replace(request, force=(*request.force, rule.name)))
    except OptionError:
        found = None if is_late else _unchoosable(space, solution, request, owed)
        return found or Obstacle("what it made is of use only to forms that the costs declined")
    return Obstacle("the cost model declined what it made", other.cost - space.solve(request).cost)


def _unchoosable(
    space: Saturated, solution: Solution, request: Request, owed: set[Pick]
) -> Obstacle | None:
    """Why no program can hold any of some logical nodes, if that is so."""
    history, nodes, problem = space.history, space.logical.nodes, solution.logical
    counts = Counter(eclass for eclass, _ in owed)
    # The way into what a rule made is through an e-class that exists without it.
    entries = [(c, at) for c, at in owed if counts[c] < len(nodes[c])]
    offers = [(c, at) for c, at in entries if not nodes[c][at].subsumed]
    if entries and not offers:
        withdrawn = (history.ledger.fact(c, *nodes[c][at][:2]) for c, at in entries)
        by = Counter(rule for fact in withdrawn for rule in history.withdrawn.get(fact, ()))
        return Obstacle(f"what it made was withdrawn by {_listed(by)}")

    inquiry = Inquiry(space, solution, request)

    def is_circular(eclass: int, at: int) -> bool:
        family = inquiry.layouts(eclass)
        others = [[] if c in family else own for c, own in enumerate(problem.classes)]
        choice = estimate(Problem(others, ()))
        return any(choice[child] < 0 for child in nodes[eclass][at].children)

    # A rule that changes only the layout is meant to need the value.
    offers = [(c, at) for c, at in offers if not isinstance(nodes[c][at].op, CONVERSIONS)]
    if offers and all(starmap(is_circular, offers)):
        return Obstacle("each form that it made needs the value that it stands for")
    return None


def _in_program(space: Saturated, solution: Solution, rule: Rule) -> Obstacle:
    history, program = space.history, solution.fusions.program
    folds = ((vocab.FOLDED, program.classes[at]) for at in program.folded)
    if twins := _twins(history.ledger, rule, {*history.nodes(program), *folds}):
        return Obstacle(f"what the plan holds of its work is also made by {twins}")
    return _nothing_new(history.ledger, rule)


def _in_kernels(space: Saturated, solution: Solution, rule: Rule) -> Obstacle:
    history = solution.fusions.history
    written = set(_written(history.ledger, rule))
    for blocked in history.blocked(solution.ways.items()):
        if written.intersection(blocked.needs):
            for bar in blocked.bars:
                if makers := history.ledger.makers(bar[0]).get(bar):
                    fact = Narrator(space, solution).stated(solution, bar)
                    by = _listed(Counter(trace.rule for trace, _ in makers))
                    return Obstacle(f"{fact}, from {by}, keeps {blocked.rule.name!r} from using it")
    return _nothing_new(history.ledger, rule)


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
