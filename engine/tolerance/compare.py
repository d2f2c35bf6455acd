"""Compares a result with its estimate."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from saturant.engine.tolerance.estimates import Estimate
from saturant.graph.dtypes import Array


def assert_matches(actual: Array, expected: Estimate, name: str = "the result") -> None:
    """Raise `AssertionError`, showing the first wrong element, unless `actual` is correct."""
    actual, value = np.asarray(actual), expected.value
    if (actual.dtype, actual.shape) != (value.dtype, value.shape):
        have, want = (f"{x.dtype}{list(x.shape)}" for x in (actual, value))
        raise AssertionError(f"{name} is {have}, but should be {want}")
    wrong = np.argwhere(~expected.admits(actual))
    if len(wrong):
        at = tuple(wrong[0].tolist())
        radius = expected.radii[at]
        allowed = f"to within {radius:.2g}" if radius and np.isfinite(value[at]) else "exactly"
        raise AssertionError(
            f"{name} is wrong in {len(wrong)} of {value.size} elements: "
            f"{list(at)} is {actual[at]!s}, but should be {value[at]!s} {allowed}"
        )


def assert_all_match(actual: Sequence[Array], expected: Sequence[Estimate]) -> None:
    """`assert_matches` for each output of a program."""
    if len(actual) != len(expected):
        raise AssertionError(f"there are {len(actual)} outputs, but should be {len(expected)}")
    for position, (have, want) in enumerate(zip(actual, expected, strict=True)):
        assert_matches(have, want, f"output {position}")
