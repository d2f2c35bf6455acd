"""Elements for the constants at which a rule looks: as awkward as its guards allow."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from saturant.engine.language.helpers.contents import Contents
from saturant.engine.language.model import Rule, Term
from saturant.engine.language.stages import step
from saturant.engine.tolerance.definitions import operation, value_of
from saturant.graph.dtypes import FLOATS, Array, DType
from saturant.graph.errors import RuleError
from saturant.graph.sizes.expr import evaluate_shape
from saturant.tools.check.instances import samples
from saturant.tools.check.instances.choices import Choices
from saturant.tools.check.instances.goals import Goal

#: The draws that may fail the guards, and the most single elements that are then changed.
_DRAWS, _CHANGES = 12, 6


def draw_elements(
    rule: Rule, goal: Goal, values: Mapping[Term, Any], numbers: Sequence[float], choices: Choices
) -> dict[Term, Array] | None:
    """Elements for each leaf beneath a `contents`, or None if none were found that meet the guards.

    `numbers` are those in the rule, at which a guard may be a little too generous.
    """
    leaves = _leaves(goal)
    if not leaves:
        return {}
    rng = np.random.default_rng([choices.pick(range(256)) for _ in range(2)])
    types = {term: values[term] for term in leaves}
    holds = partial(_meets_guards, rule, goal, values)
    for _ in range(_DRAWS):
        elements = {
            term: _drawn(rng, x.dtype, evaluate_shape(x.shape, {}), numbers)
            for term, x in types.items()
        }
        if holds(elements):
            break
    else:
        return None
    for _ in range(choices.pick(range(_CHANGES + 1))):
        term = leaves[rng.integers(len(leaves))]
        if (changed := elements[term].copy()).size:
            changed.flat[rng.integers(changed.size)] = _awkward(rng, types[term].dtype, numbers)
            elements |= {term: changed} if holds(elements | {term: changed}) else {}
    return elements


def _leaves(goal: Goal) -> list[Term]:
    found, waiting = [], [atom.args[0] for atom in goal.contents]
    while waiting:
        term = waiting.pop()
        atom = goal.nodes.get(term)
        if atom and atom.symbol.name != "Constant":
            waiting += atom.operands
        elif term in goal.tensors:
            found.append(term)
    return list(dict.fromkeys(found))


def _awkward(rng: np.random.Generator, dtype: DType, numbers: Sequence[float]) -> Any:
    """A special value, or one at or beside a number of the rule's."""
    edges = samples.near([0, *numbers], dtype, exactly=True)
    if dtype in FLOATS:
        edges = np.concatenate([edges, *(np.nextafter(edges, x) for x in (np.inf, -np.inf))])
    pools = edges, samples.near([0, *numbers], dtype), samples.grid(dtype)
    return rng.choice(pools[rng.integers(len(pools))])


def _drawn(
    rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], numbers: Sequence[float]
) -> Array:
    count = math.prod(shape)
    values = samples.MODERATE[int(rng.integers(len(samples.MODERATE)))](rng, dtype, count)
    kind = rng.integers(8)
    with np.errstate(all="ignore"):
        if kind == 0:
            values = np.ones(count)
        elif kind == 1:
            values = np.full(count, _awkward(rng, dtype, numbers))
        elif kind == 2:  # Sparse.
            values[rng.permutation(count)[int(count * rng.random() ** 3) :]] = 0
        elif kind < 6 and dtype is not DType.bool:  # All on one side of a number, or scaled by it.
            edge = rng.choice(samples.near([0, *numbers], dtype, exactly=True))
            values = (np.add, np.subtract, np.multiply)[kind - 3](edge, abs(values))
        return np.asarray(values, dtype.numpy).reshape(shape)


def _meets_guards(
    rule: Rule, goal: Goal, known: Mapping[Term, Any], elements: Mapping[Term, Array]
) -> bool:
    def evaluated(term: Term) -> Any:
        if term in elements:
            return elements[term]
        atom = goal.nodes[term]
        return operation(atom, values).evaluate({}, *map(evaluated, atom.operands))

    values = dict(known)
    values |= {x.terms[-1]: Contents(partial(evaluated, x.args[0])) for x in goal.contents}

    def is_ready(terms: Sequence[Term]) -> bool:
        return all(value_of(term, values) is not None for term in terms)

    waiting = [x for x in goal.helpers if x.symbol.call and not known.keys() >= {*x.variables()}]
    try:
        while ready := [atom for atom in waiting if is_ready(atom.args)]:
            if not all(step(rule, atom, values) for atom in ready):
                return False
            waiting = [atom for atom in waiting if atom not in ready]
    except RuleError:
        return False
    return True
