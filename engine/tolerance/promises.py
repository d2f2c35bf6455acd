"""What each ruleset promises, as a comparison of two sides on one set of inputs.

The left side alone sets how far apart they may be. The right side's bound on its own error counts
only up to an *allowance*, which is what a stable formula for the left side's value could lose.
Beyond that the right side is computed as it is written, and must be within the allowance.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property, partial

import numpy as np

from saturant.engine.tolerance.estimates import (
    Estimate,
    Estimator,
    Undefined,
    has_computed_step,
    is_rough,
    needed,
)
from saturant.graph.dtypes import FLOATS, Array, Scalar
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.graph.ops.base import Symbols
from saturant.graph.records import dataclass

#: What `fast` means by close: this share of the result's magnitude, or of 1 if that is more.
CLOSE = 1e-3

#: Beyond this many nodes that may give either zero, they all choose alike.
_MAX_TIES = 4

#: A float is moderate within this factor of 1.
MODERATE = 2.0**20

#: A stable formula is off by no more than so many roundings of its inputs and of its result would
#: cause, and by so many times the left side's own bound.
_ROUNDINGS, _BOUNDS = 32, 4


@dataclass(frozen=True)
class Assignment:
    """Values for the leaves, by position, and for the symbols."""

    leaves: Mapping[int, Array]
    symbols: Symbols = field(default_factory=dict)
    points: int | None = None
    """For an elementwise rule, the length that stands in for every shape."""


@dataclass(frozen=True)
class Agreement:
    """The value of each side, where they break the promise, and where it has a say at all."""

    left: Array
    right: Array
    wrong: Array
    decided: Array
    is_unstable: bool = False
    """Whether it is the right side's own rounding, overflow or underflow that is wrong."""


class RightUndefined(Exception):
    """The left side has a value, and the right side has none."""


def compare(
    nodes: Sequence[Node], left: int, right: int, trial: Assignment, promise: str
) -> Agreement:
    """Raises `Undefined` if the left side has no value."""
    is_fast, dtype = promise == "fast", nodes[left].type.dtype
    exact = promise == "exact" or dtype not in FLOATS
    # A program can rely on where its steps fall, so those of the right side must fall there too.
    literal = not exact and has_computed_step(nodes, left)
    given, made = _scalars(nodes, left), _scalars(nodes, right)
    estimator = partial(
        Estimator, nodes, trial.symbols, exact, points=trial.points, literal=literal
    )
    lefts = list(_outcomes(estimator(finite=is_fast, is_source=True), left, trial))
    source = _Source(nodes, left, trial, lefts[0])
    decided = np.asarray(lefts[0].radii < np.inf)
    if is_fast:
        decided = decided & _in_scope(trial, np.inf if exact else MODERATE)
    if not exact and _folds_out_of_range(given, made):
        decided = np.zeros_like(decided)
    folded = any(is_rough(x.array) for x in given - made)
    try:
        rights = list(_outcomes(estimator(folded=folded, watchful=not exact), right, trial))
        with np.errstate(all="ignore"):
            decided = decided & ~source.excuses(rights[0].radii == np.inf)
            if exact:
                found = [_exactly(source, lefts, b, decided) for b in rights]
                return max(found, key=lambda agreement: agreement.wrong.any())
            return _nearly(source, right, rights[0], CLOSE * is_fast, decided)
    except Undefined as error:
        raise RightUndefined(str(error)) from None


@dataclass
class _Source:
    """A left side on one trial, and the room that it leaves a right side."""

    nodes: Sequence[Node]
    root: int
    trial: Assignment
    estimate: Estimate

    def estimator(self, ideal: bool = False, perturbed: bool = False) -> Estimator:
        """One that holds floats in f64."""
        symbols, points = self.trial.symbols, self.trial.points
        return Estimator(
            self.nodes, symbols, False, points=points, perturbed=perturbed, ideal=ideal
        )

    def excuses(self, lost: Array) -> Array:
        """Of the elements that a right side lost, those that any formula might.

        They come from a value that is not finite, or that has gone a quarter of the way to the end
        of its dtype's exponents.
        """
        extreme = np.asarray(False)
        values = self.estimator().values(self.root, self.trial.leaves) if lost.any() else {}
        for at, value in values.items():
            op, type = self.nodes[at].op, self.nodes[at].type
            if type.dtype in FLOATS and not type.is_list:
                limit = 2.0 ** (np.finfo(type.dtype.numpy).maxexp // 4 - 2)
                found = _is_extreme(value, np.inf if isinstance(op, core.Splat) else limit)
                extreme = extreme | (found if self.trial.points else found.any())
        return np.asarray(lost & extreme)

    def beyond_allowance(self, is_off: Callable[[Array], Array], decided: Array) -> Array:
        """Where a right side is off though it has the whole allowance, which is seldom needed."""
        wrong = decided & is_off(self.least_allowance)
        if wrong.any() and self.nodes[self.root].type.dtype in FLOATS:
            wrong = wrong & is_off(self._allowance())
        return np.asarray(wrong)

    @cached_property
    def least_allowance(self) -> Array:
        """The part that is for the result's own roundings."""
        dtype = self.nodes[self.root].type.dtype
        if dtype not in FLOATS:
            return np.zeros(())
        real = np.finfo(dtype.numpy)
        return self._shared(
            _ROUNDINGS * float(real.eps) * self.estimate.magnitude + float(real.tiny)
        )

    def _allowance(self) -> Array:
        try:
            plain, moved = (
                self.estimator(True, perturbed).run(self.root, self.trial.leaves).radii
                for perturbed in (False, True)
            )
        except Undefined:  # A rounding decides which elements it takes.
            return np.asarray(np.inf)
        swing = np.where(moved == np.inf, np.inf, np.fmax(moved - plain, 0))
        return self._shared(self.least_allowance + _BOUNDS * plain + _ROUNDINGS * swing)

    def _shared(self, room: Array) -> Array:
        """A formula that mixes elements, as Strassen's does, may spread the greatest error."""
        if self.trial.points:
            return room
        return np.asarray(np.maximum(room, np.max(room, initial=0, where=room < np.inf)))


def _exactly(source: _Source, lefts: Sequence[Estimate], b: Estimate, decided: Array) -> Agreement:
    """One outcome of the right side must be some outcome of the left side."""

    def is_off(allowance: Array) -> Array:
        capped = Estimate(b.value, np.minimum(b.radii, _BOUNDS * lefts[0].radii + allowance))
        return np.asarray(~np.logical_or.reduce([_same(a, capped) for a in lefts]))

    return Agreement(lefts[0].value, b.value, source.beyond_allowance(is_off, decided), decided)


def _nearly(source: _Source, right: int, b: Estimate, share: float, decided: Array) -> Agreement:
    """The floats must agree as reals and, where the right side's bound is loose, as written."""
    a, dtype = source.estimate, source.nodes[right].type.dtype.numpy
    wrong = decided & (b.radii < np.inf) & ~within(a, b, share)
    if not wrong.any() and (decided & (b.radii > source.least_allowance)).any():
        written = source.estimator(ideal=True).values(right, source.trial.leaves)[right]

        def is_off(allowance: Array) -> Array:
            is_near = within(Estimate(a.value), Estimate(written, allowance), share)
            return np.asarray((b.radii > allowance) & ~is_near)

        if (wrong := source.beyond_allowance(is_off, decided)).any():
            return Agreement(a.value.astype(dtype), written.astype(dtype), wrong, decided, True)
    return Agreement(a.value.astype(dtype), b.value.astype(dtype), np.asarray(wrong), decided)


def _outcomes(first: Estimator, root: int, trial: Assignment) -> Iterator[Estimate]:
    """A side's value, for each way to choose between zeros where that is free."""
    yield first.run(root, trial.leaves)
    ties = sorted(first.ties)
    counts = range(1, len(ties) + 1) if len(ties) <= _MAX_TIES else [len(ties)]
    for count in counts:
        for negative in itertools.combinations(ties, count):
            yield replace(first, negative=negative).run(root, trial.leaves)


def _same(a: Estimate, b: Estimate) -> Array:
    return Estimate(a.value, a.radii + b.radii).admits(b.value)


def within(a: Estimate, b: Estimate, share: float) -> Array:
    """Where floats differ by their radii and a share at most, or are both not finite."""
    allowed = a.radii + b.radii + share * np.maximum(a.magnitude, 1)
    finite = np.isfinite(a.value)
    return np.where(finite, np.abs(a.value - b.value) <= allowed, ~np.isfinite(b.value))


def _is_extreme(x: Array, limit: float) -> Array:
    """Where a float is not finite, or is neither 0 nor within a factor of 1."""
    size = np.abs(x, dtype=np.float64)  # The limit may be beyond the range of x's own dtype.
    return np.asarray(~(size < limit) | ((size < 1 / limit) & (x != 0)))


def _in_scope(trial: Assignment, limit: float) -> Array:
    """Where the inputs are moderate. `fast` allows approximations, which hold only there."""
    floats = [x for x in trial.leaves.values() if x.dtype.kind == "f"]
    if trial.points is None:  # Any large tensor has some tiny elements.
        floats = [np.abs(x).max(initial=0) for x in floats]
    return np.asarray(~np.logical_or.reduce([_is_extreme(x, limit) for x in floats]))


def _scalars(nodes: Sequence[Node], root: int) -> set[Scalar]:
    found = (nodes[at].op for at in needed(nodes, root))
    return {op.value for op in found if isinstance(op, core.Splat) and op.value.dtype in FLOATS}


def _folds_out_of_range(given: set[Scalar], made: set[Scalar]) -> bool:
    """Whether the rule made a scalar from huge or tiny ones that overflowed or underflowed.

    Such a scalar is an intermediate like any other, though it was computed at compile time.
    """
    numbers = [x.array for x in given if 0 < abs(x.array) < np.inf]
    for scalar in made - given:
        if not np.finfo(scalar.dtype.numpy).tiny <= abs(scalar.array) < np.inf:
            with np.errstate(all="ignore"):
                x = np.abs(np.array([1, *numbers])).astype(scalar.dtype.numpy)
                results = [f.outer(x, x) for f in (np.add, np.multiply, np.divide)]
            if np.any(np.equal(results, abs(scalar.array))):
                return True
    return False
