"""Runs a firing's result as native code. On the reference, encodings and folding do nothing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from saturant.engine.judging import coarse
from saturant.engine.judging.filling import filled
from saturant.engine.judging.sides import Violation
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, Sort
from saturant.engine.tolerance.estimates import Estimate, Estimator, Undefined
from saturant.engine.tolerance.promises import CLOSE, Assignment, within
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph
from saturant.graph.ops import core
from saturant.graph.sizes.expr import Symbol, as_atom, evaluate, symbols_of
from saturant.tools.check.instances import samples
from saturant.tools.check.instances.palette import SYMBOLS, Typical
from saturant.tools.check.logical.matching import Match

_SIZES = Typical.fromkeys(SYMBOLS, 13)


def needs_lowering(rule: Rule) -> bool:
    """Whether a rule mentions what only lowering gives a meaning."""
    return any(
        atom.symbol is vocab.FOLDED
        or atom.symbol.name == "DecodedView"
        or Sort.Encoding in atom.symbol.columns
        for atom in rule.query + rule.actions
    )


def can_run(match: Match) -> bool:
    """Whether each symbol is a dimension of an input, and inputs have no other symbolic size."""
    shapes = [match.nodes[at].type.shape for at in match.leaves]
    given = {size for shape in shapes for size in shape if not isinstance(size, int)}
    plain = all(isinstance(as_atom(size), Symbol) for size in given)
    return plain and match.symbols <= symbols_of(*given)


def work(match: Match) -> int:
    """How many elements the largest tensor has."""
    return max(evaluate(node.type.elements, _SIZES) for node in match.nodes)


class _Case(NamedTuple):
    """A tensor that a firing creates or folds, with values for its leaves."""

    match: Match
    left: int
    right: int
    folds: bool
    trial: Assignment
    wanted: Estimate
    other: Estimate


def run_natively(
    rule: Rule, matches: Sequence[Match], rng: np.random.Generator
) -> Violation | None:
    """Compare what some firings create or fold, lowered, with the reference's left sides."""
    cases = []
    atoms = [atom for atom in rule.actions if atom.symbol in (vocab.UNION, vocab.FOLDED)]
    for match, atom in itertools.product(matches, atoms):
        left, right = (match.values[term] for term in (atom.args[0], atom.args[-1]))
        with suppress(Undefined):
            trial = filled(match, samples.MODERATE[0], _SIZES, rng)
            estimator = partial(Estimator, match.nodes, trial.symbols, exact=False, finite=True)
            wanted = estimator().run(left, trial.leaves)
            other = estimator(native=True).run(right, trial.leaves)
            cases.append(
                _Case(match, left, right, atom.symbol is vocab.FOLDED, trial, wanted, other)
            )
    return _first_wrong(rule, cases) if cases else None


def _first_wrong(rule: Rule, cases: Sequence[_Case]) -> Violation | None:
    """They run as one program. If that cannot run, each is tried alone."""
    from saturant.backends.cpu.guards import MemoryFault
    from saturant.tools.check.lowered.running import run_lowered

    graph, inputs = _program(cases)
    roots = (port.node for port, case in zip(graph.outputs, cases, strict=True) if case.folds)
    try:
        results = run_lowered(graph, inputs, {root for root in roots if graph.nodes[root].inputs})
    except Exception as error:  # A compile would meet it too, once it chose the rule's result.
        if len(cases) > 1:
            return next(filter(None, (_first_wrong(rule, [case]) for case in cases)), None)
        is_fault = isinstance(error, MemoryFault)
        problem = (
            f"as native code, {error}" if is_fault else f"lowering the right side raised {error!r}"
        )
        return Violation(cases[0].match, problem, cases[0].trial)
    return next(filter(None, map(partial(_compare, rule), cases, results)), None)


def _compare(rule: Rule, case: _Case, result: Array) -> Violation | None:
    match, left, _, folds, trial, wanted, other = case
    with np.errstate(all="ignore"):
        actual = Estimate(result, other.radii)
        if coarse.is_coarse(rule) and not folds:
            correct = ~coarse.compare_coarsely(match.nodes, left, result, trial).wrong
        elif result.dtype.kind == "f":
            correct = within(wanted, actual, CLOSE if rule.promise == "fast" else 0)
        else:
            correct = result == wanted.value
    if np.all(correct | (wanted.radii + other.radii == np.inf)):
        return None
    results = (("left side", wanted.value), ("right side as native code", result))
    return Violation(match, "the right side is wrong once it is lowered", trial, results)


def _program(cases: Sequence[_Case]) -> tuple[Graph, list[Array]]:
    builder, inputs, roots = Builder(), list[Array](), []
    for case in cases:
        positions: list[int] = []
        for at, node in enumerate(case.match.nodes):
            if isinstance(node.op, core.Input):
                positions.append(builder.input(f"x{len(inputs)}", node.type))
                inputs.append(case.trial.leaves[at])
            elif isinstance(node.op, core.Constant):
                positions.append(builder.constant(case.trial.leaves[at]))
            else:
                positions.append(builder.add(node.op, *(positions[x] for x in node.inputs)))
        roots.append(positions[case.right])
    return builder.finish((f"y{number}", root) for number, root in enumerate(roots)), inputs
