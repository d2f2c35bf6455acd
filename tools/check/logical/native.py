"""Runs a firing's result as native code. On the reference, encodings and folding do nothing."""

from __future__ import annotations

from functools import partial

import numpy as np

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, Sort
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph
from saturant.graph.ops import core
from saturant.graph.sizes.expr import Symbol, as_atom, evaluate, symbols_of
from saturant.tools.check.instances import samples
from saturant.tools.check.instances.palette import SYMBOLS, Typical
from saturant.tools.check.logical import coarse
from saturant.tools.check.logical.filling import filled
from saturant.tools.check.logical.judging import Violation
from saturant.tools.check.logical.matching import Match
from saturant.tools.tolerance.estimates import Estimate, Estimator, Undefined
from saturant.tools.tolerance.promises import CLOSE, Assignment, within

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


def run_natively(rule: Rule, match: Match, rng: np.random.Generator) -> Violation | None:
    """Compare what the rule creates or folds, lowered, with the reference's left side."""
    for atom in rule.actions:
        if atom.symbol in (vocab.UNION, vocab.FOLDED):
            left, right = (match.values[term] for term in (atom.args[0], atom.args[-1]))
            try:
                trial = filled(match, samples.MODERATE[0], _SIZES, rng)
                violation = _compare(match, left, right, atom.symbol is vocab.FOLDED, trial, rule)
            except Undefined:
                continue
            if violation:
                return violation
    return None


def _compare(
    match: Match, left: int, right: int, folds: bool, trial: Assignment, rule: Rule
) -> Violation | None:
    from saturant.backends.cpu.guards import MemoryFault
    from saturant.tools.check.lowered.running import run_lowered

    estimator = partial(Estimator, match.nodes, trial.symbols, exact=False, finite=True)
    wanted = estimator().run(left, trial.leaves)
    other = estimator(native=True).run(right, trial.leaves)
    graph, inputs = _program(match, right, trial)
    root = graph.outputs[0].node
    folded = {root} if folds and graph.nodes[root].inputs else set()
    try:
        (result,) = run_lowered(graph, inputs, folded)
    except MemoryFault as fault:
        return Violation(match, f"as native code, {fault}", trial)
    except Exception as error:  # A compile would meet it too, once it chose the rule's result.
        return Violation(match, f"lowering the right side raised {error!r}", trial)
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


def _program(match: Match, root: int, trial: Assignment) -> tuple[Graph, list[Array]]:
    builder, inputs = Builder(), []
    positions: list[int] = []
    for at, node in enumerate(match.nodes):
        if isinstance(node.op, core.Input):
            inputs.append(trial.leaves[at])
            positions.append(builder.input(f"x{at}", node.type))
        elif isinstance(node.op, core.Constant):
            positions.append(builder.constant(trial.leaves[at]))
        else:
            positions.append(builder.add(node.op, *(positions[x] for x in node.inputs)))
    return builder.finish([("y", positions[root])]), inputs
