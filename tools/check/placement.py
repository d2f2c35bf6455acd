"""Checks the family `placement` on drawn programs that have tasks.

Each firing must offer a device only what it can compute, and unite only ways to have one tensor on
one device. Together the rules must leave a way to each result, and random choices among their ways
must compute what the program does.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from saturant.backends.reference import ReferenceExecutable
from saturant.driver.options import Options
from saturant.driver.pipeline import load
from saturant.engine.extraction.greedy import estimate
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, Term
from saturant.engine.placement.costs import DEVICES
from saturant.engine.placement.devices import DeviceSpace
from saturant.engine.placement.language import KEPT, MADE, OFFERED, ON, TRANSFER
from saturant.engine.tolerance.definitions import value_of
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph
from saturant.tools.check.verdict import Verdict

#: The choices that are run for each program. Each is an example.
_CHOICES = 5
_X = np.random.default_rng(0).standard_normal(7, np.float32)
#: Work for either device, for a task, with a constant, and with a size that depends on the data.
_STEPS: Sequence[Callable[[Any, Any], Any]] = (
    lambda a, b: a - b,
    lambda a, b: np.abs(a) * _X,
    lambda a, b: a - b.max(),
    lambda a, b: np.unwrap(a),
    lambda a, b: a + np.unwrap(b[b > 0]).sum(),
    lambda a, b: a[np.argsort(np.unwrap(b))],
)


@lru_cache(1)
def check_placement_rules(rules: tuple[Rule, ...], examples: int, seed: int) -> list[Verdict]:
    """The whole family, whose rules act only together. A fault of no one firing fails them all."""
    programs, failures = Counter[Rule](), dict[Rule, str]()
    for number in range(-(-examples // _CHOICES)):
        graph = _program(draws := random.Random(f"{seed} {number}"))
        space = DeviceSpace(graph, rules, is_traced=True)
        programs.update(rule for rule in rules if space.snapshot.firings.get(rule.name))
        faults = {x: fault for x in rules if (fault := next(_false_firings(x, space), ""))}
        if not faults and (fault := _wrong_choice(graph, space, draws)):
            faults = dict.fromkeys(rules, fault)
        if failures := {rule: f"{fault}, in\n{graph}" for rule, fault in faults.items()}:
            break

    def verdict(rule: Rule) -> Verdict:
        count = programs[rule]
        if rule in failures:
            return Verdict(rule, "failed", max(count * _CHOICES, 1), failures[rule], None, count)
        if not count:
            return Verdict(rule, "untested", 0, "it fired on no program")
        return Verdict(rule, "passed", count * _CHOICES, instances=count)

    return list(map(verdict, rules))


def _program(draws: random.Random) -> Graph:
    def function(x: Array) -> tuple[Array, Array]:
        made = [x, np.unwrap(x * 2)]
        for step in draws.choices(_STEPS, k=draws.randint(2, 6)):
            made.append(step(made[-1], draws.choice(made)))
        return made[-1], draws.choice(made)

    return load(function, ((_X,), {}), Options()).model.graph


def _false_firings(rule: Rule, space: DeviceSpace) -> Iterator[str]:
    offers = {row.args for row in space.snapshot.rows(OFFERED.name)}
    for firing in space.snapshot.firings.get(rule.name, ()):
        values: dict[Term, Any] = dict(zip(rule.variables, firing, strict=True))
        for atom in rule.actions:
            args = tuple(value_of(term, values) for term in atom.args)
            # To make what was offered is no fault of the maker's.
            if atom.symbol is OFFERED or (atom.symbol is MADE and args not in offers):
                if not space.is_able(tensor := space.positions[args[0]], args[1]):
                    yield f"the device {args[1]!r} cannot compute t{tensor}"
            elif atom.symbol is vocab.UNION:
                left, right = (_meaning(term, rule, values, space) for term in atom.args)
                if left != right:
                    yield f"the left side is {left}, but the right side is {right}"


def _meaning(term: Term, rule: Rule, values: Mapping[Term, Any], space: DeviceSpace) -> str:
    """What a term of the rule stands for, by its own form and not by its e-class."""
    forms = {atom.result: atom for atom in rule.query + rule.actions if atom.is_constructor}
    form = forms[term]
    inner = forms[form.args[0]] if form.symbol in (KEPT, TRANSFER) else form
    tensor, maker = (value_of(x, values) for x in inner.terms[:2])
    device = value_of(form.args[1], values) if form.symbol is TRANSFER else maker
    is_way = inner.symbol is MADE and inner is not form and device in DEVICES
    if form.symbol is ON or (is_way and (device != maker) == (form.symbol is TRANSFER)):
        return f"t{space.positions[tensor]} on {device!r}"
    return f"a {form.symbol.name} that is no way to have a tensor"


def _wrong_choice(graph: Graph, space: DeviceSpace, draws: random.Random) -> str:
    expected = ReferenceExecutable(graph).run([_X])
    for _ in range(_CHOICES):
        try:
            problem = space.problem(lambda *_: draws.random() ** 4, lambda *_: draws.random() ** 4)
        except LookupError as error:
            return f"{error}"
        choice = estimate(problem)
        if any(choice[root] < 0 for root in problem.roots):
            return "the rules leave no way to compute a result"
        results = ReferenceExecutable(space.placed(problem, choice)).run([_X])
        if not all(np.array_equal(a, b) for a, b in zip(results, expected, strict=True)):
            return f"with other devices the results are {results}, and not {expected}"
    return ""
