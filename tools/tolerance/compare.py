"""Compares a result with the range of values that it may take."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from saturant.graph.dtypes import Array


def rank(values: Array) -> Array:
    """Numbers in the order of the elements, in which -0.0 comes just before 0.0."""
    if values.dtype.kind != "f":
        return values
    bits = values.view(f"i{values.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


@dataclass(frozen=True, eq=False)
class Expected:
    """The reference's value, and each element's least and greatest correct result.

    The three arrays have one dtype and shape. A zero may have either sign only where the range
    holds both, and where the value is NaN any NaN is correct.
    """

    value: Array
    low: Array
    high: Array

    @classmethod
    def exactly(cls, value: Array) -> Expected:
        return cls(value, value, value)

    @property
    def is_exact(self) -> bool:
        return self.low is self.high or self.low.tobytes() == self.high.tobytes()

    def admits(self, actual: Array) -> Array:
        """Whether each element is correct."""
        inside = (rank(self.low) <= rank(actual)) & (rank(actual) <= rank(self.high))
        return np.where(np.isnan(self.value), np.isnan(actual), inside)


def assert_matches(actual: Array, expected: Expected, name: str = "the result") -> None:
    """Raise `AssertionError`, showing the first wrong element, unless `actual` is correct."""
    actual, value = np.asarray(actual), expected.value
    if (actual.dtype, actual.shape) != (value.dtype, value.shape):
        have, want = (f"{x.dtype}{list(x.shape)}" for x in (actual, value))
        raise AssertionError(f"{name} is {have}, but should be {want}")
    wrong = np.argwhere(~expected.admits(actual))
    if len(wrong):
        at = tuple(wrong[0].tolist())
        low, high = str(expected.low[at]), str(expected.high[at])
        allowed = "exactly" if low == high else f"(from {low} to {high})"
        raise AssertionError(
            f"{name} is wrong in {len(wrong)} of {value.size} elements: "
            f"{list(at)} is {actual[at]!s}, but should be {value[at]!s} {allowed}"
        )


def assert_all_match(actual: Sequence[Array], expected: Sequence[Expected]) -> None:
    """`assert_matches` for each output of a program."""
    if len(actual) != len(expected):
        raise AssertionError(f"there are {len(actual)} outputs, but should be {len(expected)}")
    for position, (have, want) in enumerate(zip(actual, expected, strict=True)):
        assert_matches(have, want, f"output {position}")
