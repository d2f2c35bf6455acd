"""Tests what one firing concludes: that two tensors are equal, or that a fact holds."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, RuleAtom
from saturant.graph.dtypes import FLOATS, Array
from saturant.graph.ops import core, named
from saturant.graph.sizes.expr import Expr, evaluate
from saturant.tools.check.instances import samples
from saturant.tools.check.instances.palette import MAX_ELEMENTS, SYMBOLS, Typical
from saturant.tools.check.logical import coarse
from saturant.tools.check.logical.filling import filled
from saturant.tools.check.logical.matching import Match
from saturant.tools.tolerance.columns import ON_ROWS
from saturant.tools.tolerance.definitions import value_of
from saturant.tools.tolerance.estimates import Estimator, Undefined, identical, needed
from saturant.tools.tolerance.promises import Assignment, RightUndefined, compare

_BINDINGS = [
    dict(zip(SYMBOLS, n, strict=True)) for n in ((2, 3), (3, 3), (5, 1), (1, 2), (0, 4), (2, 0))
]

#: A match with more elements than this is tried on one set of each kind of values only.
_LARGE = 50_000


@dataclass(frozen=True)
class Violation:
    """A conclusion that is false."""

    match: Match
    problem: str
    trial: Assignment | None = None
    results: tuple[tuple[str, Array], ...] = ()
    """What to show, such as each side's value."""
    retry: Callable[[Assignment], Violation | None] | None = None
    """The same test on other values, for shrinking."""


def conclusions(rule: Rule) -> list[RuleAtom]:
    """The actions that mean something by themselves."""
    return [a for a in rule.actions if a.symbol is vocab.UNION or a.symbol.name in _FACTS]


def _is_pointwise(match: Match, *roots: int) -> bool:
    nodes = [match.nodes[at] for at in needed(match.nodes, *roots)]
    kinds = (core.Elementwise, core.Cast, core.Splat, core.Input, core.Constant)
    nodes += (match.nodes[at] for at in match.elements)
    return all(node.type.elements != 0 for node in nodes) and all(
        x.op.kind == "map" if isinstance(x.op, named.Composite) else isinstance(x.op, kinds)
        for x in nodes
    )


class Judge:
    """Judges the firings of one rule by one promise."""

    def __init__(self, rule: Rule, promise: str, seed: int) -> None:
        self.examples = 0
        """The firings on which the promise had a say."""
        self.sets = 0
        """The sets of values on which it had a say. A firing is judged on several."""
        self._conclusions, self._promise = conclusions(rule), promise
        self._is_coarse = coarse.is_coarse(rule)
        self._rng = np.random.default_rng(seed)
        self._settled: dict[object, bool] = {}
        self._decided = self._again = False
        self._sets = 0
        self._elements = {True: False, False: False}

    @property
    def is_vacuous(self) -> bool:
        """Whether there were elements to compare, and the promise had a say on none of them."""
        return self._elements[False] and not self._elements[True]

    def judge(self, match: Match, again: bool = False) -> Violation | None:
        """Judge it on every kind of values or, `again`, on more random ones."""
        self._again, self._sets = again, 0
        self._decided = not self._conclusions
        for atom in self._conclusions:
            terms = [value_of(term, match.values) for term in atom.terms]
            test = Judge._equal if atom.symbol is vocab.UNION else _FACTS[atom.symbol.name]
            if violation := test(self, match, *terms):
                self.examples += 1
                return violation
        self.examples += self._decided
        self.sets += max(self._sets // max(len(self._conclusions), 1), self._decided)
        return None

    def _count(self, trial: Assignment, decided: Array) -> int:
        """Further sets for an elementwise rule are evaluated end to end, as one trial."""
        if self._again and trial.points and trial.leaves and decided.size == trial.points:
            return int(decided.reshape(-1, samples.SET_POINTS).any(1).sum())
        return int(decided.any())

    def _trials(self, match: Match, *roots: int) -> Iterator[Assignment]:
        if _is_pointwise(match, *roots):
            splats = (node.op for node in match.nodes if isinstance(node.op, core.Splat))
            numbers = [op.value.value for op in splats]
            dtypes = [match.nodes[at].type.dtype for at in match.leaves]
            columns = (
                samples.random_points(dtypes, self._rng)
                if self._again
                else samples.points(dtypes, numbers, self._rng)
            )
            leaves = dict(zip(match.leaves, columns, strict=True))
            points = len(columns[0]) if columns else 1
            if match.elements:  # Each point takes them from one place in their tensors.
                size = max(x.size for x in match.elements.values())
                places = self._rng.integers(size, size=points)
                leaves |= {at: np.take(x, places, mode="wrap") for at, x in match.elements.items()}
            yield Assignment(leaves, _BINDINGS[0], points)
            return
        elements = [evaluate(node.type.elements, Typical(_BINDINGS[0])) for node in match.nodes]
        if max(elements) > (_LARGE if self._again else 4 * MAX_ELEMENTS):
            return
        fillers = [*samples.MODERATE, *samples.EXTREME]
        if not any(node.type.dtype in FLOATS for node in match.nodes):
            fillers = [*samples.MODERATE[:2], samples.EXTREME[-1]]
        elif self._promise == "fast":
            fillers = [*samples.MODERATE]
        if any(isinstance(node.op, ON_ROWS) for node in match.nodes):
            fillers *= 2  # Each trial has other lengths.
        order = self._rng.permutation(len(_BINDINGS)).tolist()
        if self._again:
            fillers = [fillers[self._rng.integers(len(fillers))]]
        else:
            order.sort(key=bool)
            if sum(elements) > _LARGE:
                fillers = [fillers[0], fillers[self._rng.integers(1, len(fillers))]]
        for fill, symbols in zip(fillers, (_BINDINGS[i] for i in order), strict=False):
            try:
                yield filled(match, fill, symbols, self._rng)
            except Undefined:
                continue

    def _equal(self, match: Match, left: int, right: int) -> Violation | None:
        a, b = match.nodes[left].type, match.nodes[right].type
        if a != b:
            return Violation(match, f"the left side is {a}, but the right side is {b}")
        key = None if self._again else _signature(match, left, right)
        if key in self._settled:
            self._decided |= self._settled[key]
            return None

        def test(trial: Assignment) -> Violation | None:
            try:
                if self._is_coarse:
                    actual = coarse.value(match.nodes, right, trial)
                    found = coarse.compare_coarsely(match.nodes, left, actual, trial)
                else:
                    found = compare(match.nodes, left, right, trial, self._promise)
            except RightUndefined as error:
                return Violation(match, f"the right side has no value: {error}", trial, (), test)
            except Undefined:
                return None
            decided = bool(found.decided.any())
            self._decided |= decided or not found.decided.size
            self._sets += self._count(trial, found.decided)
            self._elements[decided] |= bool(found.decided.size)
            if not found.wrong.any():
                return None
            results = (("left side", found.left), ("right side", found.right))
            return _located(
                Violation(match, "the two sides differ", trial, results, test), found.wrong
            )

        violation = next(filter(None, map(test, self._trials(match, left, right))), None)
        if key is not None and violation is None:
            self._settled[key] = self._decided
        return violation

    def _value(self, match: Match, tensor: int, trial: Assignment) -> Array | None:
        estimator = Estimator(match.nodes, trial.symbols, exact=True, points=trial.points)
        try:
            value = estimator.run(tensor, trial.leaves).value
        except Undefined:
            return None
        self._decided = True
        return value

    def _constant(self, match: Match, tensor: int) -> Violation | None:
        """The value stays as it is while the inputs and the symbols change."""
        if not match.nodes[tensor].type.is_static:
            return Violation(match, f"the shape of a {match.nodes[tensor].type} is not constant")
        weights = [at for at in match.leaves if isinstance(match.nodes[at].op, core.Constant)]
        bindings = _BINDINGS[: 2 if self._again else 4]
        for fill in samples.MODERATE[self._again : 2]:
            try:
                trials = [filled(match, fill, symbols, self._rng) for symbols in bindings]
            except Undefined:
                continue
            fixed = {at: trials[0].leaves[at] for at in weights}
            trials = [replace(trial, leaves={**trial.leaves, **fixed}) for trial in trials]
            values = [(t, x) for t in trials if (x := self._value(match, tensor, t)) is not None]
            for (trial, one), (_, other) in itertools.pairwise(values):
                if not identical(one, other).all():
                    results = (("its value", one), ("with other inputs and sizes", other))
                    return Violation(match, "the tensor is not constant", trial, results)
        return None

    def _splat_value(self, match: Match, tensor: int, number: Any) -> Violation | None:
        def test(trial: Assignment) -> Violation | None:
            value = self._value(match, tensor, trial)
            wanted = evaluate(number, trial.symbols) if isinstance(number, Expr) else number
            if value is None or not (wrong := np.asarray(value.astype(object) != wanted)).any():
                return None
            problem = f"not every element is {number}"
            return _located(Violation(match, problem, trial, (("its value", value),), test), wrong)

        return next(filter(None, map(test, self._trials(match, tensor))), None)


_FACTS: dict[str, Callable[..., Violation | None]] = {
    "is-constant": Judge._constant,
    "computes-constant": Judge._constant,
    "folded": Judge._constant,
    "splat-value": Judge._splat_value,
}


def _signature(match: Match, *roots: int) -> object:
    """What an elementwise firing computes, whatever its shape. None for any other."""
    if match.elements or not _is_pointwise(match, *roots):
        return None
    parts = [
        (n.op if n.inputs else getattr(n.op, "value", None), n.inputs, n.type.dtype)
        for n in match.nodes
    ]
    return roots, tuple(parts)


def _located(violation: Violation, wrong: Array) -> Violation:
    """Of an elementwise trial only the first wrong point is kept, and of others it is named."""
    trial = violation.trial
    assert trial is not None
    at = tuple(np.argwhere(wrong)[0].tolist())
    if trial.points is None:
        place = f" at {list(at)}" if wrong.size > 1 else ""
        return replace(violation, problem=violation.problem + place)
    one = slice(at[0], at[0] + 1)
    point = Assignment({leaf: x[one] for leaf, x in trial.leaves.items()}, trial.symbols, 1)
    results = tuple((name, x[one]) for name, x in violation.results)
    return replace(violation, trial=point, results=results)
