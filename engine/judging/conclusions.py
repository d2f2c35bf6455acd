"""Tests what one firing concludes: that two tensors are equal, or that a fact holds."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from saturant.engine.judging import coarse
from saturant.engine.judging.sides import SHOWN, Sides, Violation
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, RuleAtom
from saturant.engine.tolerance.definitions import value_of
from saturant.engine.tolerance.estimates import Estimator, Undefined, identical
from saturant.engine.tolerance.promises import Agreement, Assignment, RightUndefined, compare
from saturant.graph.dtypes import Array
from saturant.graph.ops import core
from saturant.graph.sizes.expr import Expr, evaluate

_DIFFER = "the two sides differ"
_UNSTABLE = "the right side loses digits or range that the left keeps, so the two sides differ"


def conclusions(rule: Rule) -> list[RuleAtom]:
    """The actions that mean something by themselves."""
    return [a for a in rule.actions if a.symbol is vocab.UNION or a.symbol.name in _FACTS]


class Examiner(ABC):
    """Tests the firings of one rule by one promise. A subclass chooses the values."""

    def __init__(self, rule: Rule, promise: str) -> None:
        self._conclusions, self._promise = conclusions(rule), promise
        self._is_coarse = coarse.is_coarse(rule)

    def violation(self, match: Sides) -> Violation | None:
        """The first of a firing's conclusions that is found to be false."""
        for atom in self._conclusions:
            terms = [value_of(term, match.values) for term in atom.terms]
            if atom.symbol is vocab.UNION:
                found = self._equal(match, *terms)
            else:
                found = _FACTS[atom.symbol.name](self, match, *terms)
            if found:
                return found
        return None

    @abstractmethod
    def _trials(self, match: Sides, *roots: int) -> Iterator[Assignment]:
        """The values on which some of a firing's tensors are evaluated."""

    @abstractmethod
    def _variations(self, match: Sides) -> Iterator[list[Assignment]]:
        """Groups of trials that differ in their inputs and sizes."""

    def _compare(self, match: Sides, left: int, right: int, trial: Assignment) -> Agreement:
        if not self._is_coarse:
            return compare(match.nodes, left, right, trial, self._promise)
        actual = coarse.value(match.nodes, right, trial)
        return coarse.compare_coarsely(match.nodes, left, actual, trial)

    @abstractmethod
    def _note(self, trial: Assignment | None, decided: Array) -> None:
        """Learn where the promise had a say. A fact has no trial of its own."""

    def _equal(self, match: Sides, left: int, right: int) -> Violation | None:
        a, b = match.nodes[left].type, match.nodes[right].type
        if a != b:
            return Violation(match, f"the left side is {a}, but the right side is {b}")

        def test(trial: Assignment) -> Violation | None:
            try:
                found = self._compare(match, left, right, trial)
            except RightUndefined as error:
                return Violation(match, f"the right side has no value: {error}", trial, (), test)
            except Undefined:
                return None
            self._note(trial, found.decided)
            if not found.wrong.any():
                return None
            results = (("left side", found.left), ("right side", found.right))
            problem = _UNSTABLE if found.is_unstable else _DIFFER
            return _located(Violation(match, problem, trial, results, test), found.wrong)

        return next(filter(None, map(test, self._trials(match, left, right))), None)

    def _value(self, match: Sides, tensor: int, trial: Assignment) -> Array | None:
        estimator = Estimator(match.nodes, trial.symbols, exact=True, points=trial.points)
        try:
            value = estimator.run(tensor, trial.leaves).value
        except Undefined:
            return None
        self._note(None, np.asarray(True))
        return value

    def _constant(self, match: Sides, tensor: int) -> Violation | None:
        """The value stays as it is while the inputs and the symbols change."""
        if not match.nodes[tensor].type.is_static:
            return Violation(match, f"the shape of a {match.nodes[tensor].type} is not constant")
        weights = [at for at in match.leaves if isinstance(match.nodes[at].op, core.Constant)]
        for trials in self._variations(match):
            fixed = {at: trials[0].leaves[at] for at in weights}
            trials = [replace(trial, leaves={**trial.leaves, **fixed}) for trial in trials]
            values = [(t, x) for t in trials if (x := self._value(match, tensor, t)) is not None]
            for (trial, one), (_, other) in itertools.pairwise(values):
                if not identical(one, other).all():
                    results = (("its value", one), ("with other inputs and sizes", other))
                    return Violation(match, "the tensor is not constant", trial, results)
        return None

    def _splat_value(self, match: Sides, tensor: int, number: Any) -> Violation | None:
        def test(trial: Assignment) -> Violation | None:
            value = self._value(match, tensor, trial)
            wanted = evaluate(number, trial.symbols) if isinstance(number, Expr) else number
            if value is None or not (wrong := np.asarray(value.astype(object) != wanted)).any():
                return None
            problem = f"not every element is {number}"
            return _located(Violation(match, problem, trial, (("its value", value),), test), wrong)

        return next(filter(None, map(test, self._trials(match, tensor))), None)


_FACTS: dict[str, Callable[..., Violation | None]] = {
    "is-constant": Examiner._constant,
    "computes-constant": Examiner._constant,
    "folded": Examiner._constant,
    "splat-value": Examiner._splat_value,
}


def _located(violation: Violation, wrong: Array) -> Violation:
    """Of an elementwise trial only the first wrong point is kept, and of others it is named."""
    trial = violation.trial
    assert trial is not None
    at = tuple(np.argwhere(wrong)[0].tolist())
    if trial.points is None:
        place = f" at {list(at)}" if wrong.size > 1 else ""
        if wrong.size > SHOWN:
            place += ", with " + " against ".join(str(x[at]) for _, x in violation.results)
        return replace(violation, problem=violation.problem + place)
    one = slice(at[0], at[0] + 1)
    point = Assignment({leaf: x[one] for leaf, x in trial.leaves.items()}, trial.symbols, 1)
    results = tuple((name, x[one]) for name, x in violation.results)
    return replace(violation, trial=point, results=results)
