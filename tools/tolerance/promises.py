"""What each ruleset promises, as a comparison of two sides on one set of inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from saturant.graph.dtypes import FLOATS, Array, Scalar
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.graph.ops.base import Symbols
from saturant.tools.tolerance.estimates import Estimate, Estimator, Undefined, is_rough, needed

#: What `fast` means by close: this share of the result's magnitude, or of 1 if that is more.
CLOSE = 1e-3

#: Beyond this many nodes that may give either zero, they all choose alike.
_MAX_TIES = 4

#: A float is moderate within this factor of 1.
MODERATE = 2.0**20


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


class RightUndefined(Exception):
    """The left side has a value, and the right side has none."""


def compare(
    nodes: Sequence[Node], left: int, right: int, trial: Assignment, promise: str
) -> Agreement:
    """Raises `Undefined` if the left side has no value."""
    is_float = nodes[left].type.dtype in FLOATS
    exact = promise == "exact" or (promise == "rounding" and not is_float)
    given, made = _scalars(nodes, left), _scalars(nodes, right)
    estimator = partial(Estimator, nodes, trial.symbols, exact, points=trial.points)
    lefts = list(_outcomes(estimator(finite=promise == "fast", is_source=True), left, trial))
    try:
        folded = any(is_rough(x.array) for x in given - made)
        rights = list(_outcomes(estimator(folded=folded), right, trial))
    except Undefined as error:
        raise RightUndefined(str(error)) from None
    a, b = lefts[0], rights[0]
    with np.errstate(all="ignore"):
        decided = np.asarray(a.radii + b.radii < np.inf)
        if exact or not is_float:
            wrongs = [~np.logical_or.reduce([_same(x, y) for x in lefts]) for y in rights]
            b, wrong = max(zip(rights, wrongs, strict=True), key=lambda pair: pair[1].any())
        else:
            wrong = decided & ~within(a, b, CLOSE if promise == "fast" else 0)
        if not exact and _folds_out_of_range(given, made):
            wrong = decided = np.zeros_like(decided)
        if promise == "fast":
            decided = decided & _in_scope(trial)
            wrong = wrong & decided
        dtype = nodes[left].type.dtype.numpy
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


def _is_extreme(x: Array) -> Array:
    return np.asarray((np.abs(x) > MODERATE) | ((np.abs(x) < 1 / MODERATE) & (x != 0)))


def _in_scope(trial: Assignment) -> Array:
    """Where the inputs are moderate. `fast` allows approximations, which hold only there."""
    extreme = [_is_extreme(x) for x in trial.leaves.values() if x.dtype.kind == "f"]
    if trial.points is None:
        return np.asarray(not any(x.any() for x in extreme))
    return np.asarray(~np.logical_or.reduce(extreme))


def _scalars(nodes: Sequence[Node], root: int) -> set[Scalar]:
    found = (nodes[at].op for at in needed(nodes, root))
    return {op.value for op in found if isinstance(op, core.Splat) and op.value.dtype in FLOATS}


def _folds_out_of_range(given: set[Scalar], made: set[Scalar]) -> bool:
    """Whether the rule made a scalar from huge or tiny ones that overflowed or underflowed.

    Such a scalar is an intermediate like any other, though it was computed at compile time.
    """
    if not any(np.isfinite(x.array) and _is_extreme(x.array) for x in given):
        return False
    return any(not np.finfo(x.dtype.numpy).tiny <= abs(x.array) < np.inf for x in made - given)
