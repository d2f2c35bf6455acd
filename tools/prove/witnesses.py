"""Turns a proof that failed into instances on which the rule may be wrong."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import z3

from saturant.engine.language.model import Sort, Term
from saturant.graph.dtypes import Scalar, cast
from saturant.tools.generate.arrays import special_values
from saturant.tools.prove.pattern import Hidden, Pattern
from saturant.tools.prove.scalars.lemmas import Lemmas
from saturant.tools.prove.scalars.typings import Unknown
from saturant.tools.prove.solving import SmtSolver
from saturant.tools.prove.tensors.attributes import AxisList
from saturant.tools.prove.tensors.geometry import Geometry
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.maps import SymbolicMap
from saturant.tools.prove.tensors.vectors import Vector, all_of, negation

#: The ranges in which extents are sought, the most readable first.
_EXTENTS = ((2, 3), (0, 3), (-300, 300), (-(1 << 40), 1 << 40))
_MAX_ELEMENTS = 1 << 16
_MAX_DOUBTS = 3
#: How many sets of values an instance gets: elementwise, where the solver may have been too slow.
_TRIALS, _ELEMENTWISE_TRIALS = 6, 60


def _within(logic: Logic, low: int, high: int) -> Any:
    def is_small(x: Vector) -> Any:
        return logic.every(x.length, lambda k: all_of(low <= x(k), x(k) <= high))

    return all_of(*map(is_small, logic.extents))


def small_model(logic: Logic, conditions: list[Any], solver: SmtSolver) -> Any:
    """A model of conditions under a bound on ranks, with small extents if it can be, or None."""
    models = (solver.example([*conditions, _within(logic, *x)]) for x in _EXTENTS)
    return next((x for x in models if x is not None), None)


def instances(
    pattern: Pattern, geometry: Geometry, solver: SmtSolver, is_first: bool
) -> Iterator[dict[Term, Any]]:
    """Attributes, and the shapes of the variables, for which some step of the proof is false.

    The first time, some plain ones follow, for a rule that is wrong about its elements.
    """
    logic, seen = geometry.logic, []
    if any(term.sort is Sort.Encoding for term in geometry.chosen):
        return
    shapes = [geometry.values[leaf].shape for leaf in pattern.leaves]
    scalars = all_of(*(x.length == 0 for x in shapes if pattern.is_elementwise))
    empty = negation(all_of(*map(logic.has_elements, shapes)))
    plain = [[*logic.facts, x] for x in (scalars, _within(logic, 1, 3), empty)]
    for conditions in logic.doubts[:_MAX_DOUBTS] + plain * is_first:
        if (model := small_model(logic, conditions, solver)) is None:
            continue
        try:
            found = {x: _decoded(model, geometry.values[x], logic.bound) for x in geometry.chosen}
        except Hidden:
            return
        found |= {x: _decoded(model, y, 0) for x, y in zip(pattern.leaves, shapes, strict=True)}
        if found not in seen and all(math.prod(found[x]) <= _MAX_ELEMENTS for x in pattern.leaves):
            seen.append(found)
            yield found


def _decoded(model: Any, value: Any, bound: Any) -> Any:
    if isinstance(value, Vector):
        places = reversed(range(_decoded(model, value.length, bound)))
        return tuple(_decoded(model, value(k), bound) for k in places)
    if isinstance(value, AxisList):
        if value.ordered is not None:
            return _decoded(model, value.ordered, bound)
        has = (z3.BoolSort().cast(value.has(axis)) for axis in range(bound + 1))
        return tuple(axis for axis, x in enumerate(has) if z3.is_true(model.eval(x, True)))
    if isinstance(value, SymbolicMap) and value.recipe:
        make, *args = value.recipe
        return make(*(_decoded(model, x, bound) for x in (value.source, *args)))
    if not isinstance(value, int | z3.ArithRef):
        raise Hidden
    return value if isinstance(value, int) else model.eval(value, True).as_long()


def filled(
    pattern: Pattern,
    lemmas: Lemmas,
    instance: Mapping[Term, Any],
) -> Iterator[dict[Term, Any]]:
    """The instance with elements and scalars: the solver's, then ordinary ones, then awkward."""
    random = np.random.default_rng(0)
    trials = _ELEMENTWISE_TRIALS if pattern.is_elementwise else _TRIALS
    typing = lemmas.typing
    for trial, hint in itertools.chain(
        ((0, x) for x in lemmas.counterexamples()),
        ((at, {}) for at in range(trials)),
        ((0, x) for x in lemmas.plain_counterexamples()),
    ):
        witness = dict(instance)
        for term in typing.chosen:
            value = witness[term] = typing.values.get(term)
            if value is not None and not isinstance(value, Unknown):
                continue
            dtype = value.dtype if value else typing.dtypes[term]
            pool = cast(random.integers(0, 2, 32) if trial == 1 else random.normal(0, 8, 32), dtype)
            if trial > 1 or dtype.name == "bool":
                pool = np.concatenate([special_values(dtype), pool[:16]])
            if term in hint:
                pool = np.array([x.array for x in hint[term]])
            if term.sort is Sort.Tensor:
                witness[term] = np.asarray(random.choice(pool, instance[term]))
            else:
                witness[term] = Scalar.of(random.choice(pool), dtype)
        yield witness
