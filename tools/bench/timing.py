"""Compares outputs, and times contenders side by side."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from saturant.graph.dtypes import Array

#: The most by which an output may differ, as `difference` measures it, and still agree.
TOLERANCE = 1e-3


@dataclass(frozen=True)
class Method:
    """Contenders take turns, so that a change in the machine's load falls on all of them."""

    rounds: int = 5
    turn_seconds: float = 0.15
    turn_calls: int = 2
    """A turn lasts until it has had both its seconds and its calls."""
    pause_seconds: float = 0.15
    """The wait before a turn, in which the last contender's spinning workers go to sleep."""


@dataclass(frozen=True)
class Timing:
    """Seconds a call."""

    minimum: float
    median: float
    calls: int


def race(contenders: Mapping[str, Callable[[], object]], method: Method) -> dict[str, Timing]:
    """Time each contender. The first call of a turn warms the caches and is not counted."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(method.rounds):
        for name, call in contenders.items():
            time.sleep(method.pause_seconds)
            call()
            samples[name] += _turn(call, method)
    return {name: Timing(min(s), statistics.median(s), len(s)) for name, s in samples.items()}


def _turn(call: Callable[[], object], method: Method) -> list[float]:
    samples: list[float] = []
    end = time.perf_counter() + method.turn_seconds
    while len(samples) < method.turn_calls or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return samples


def difference(actual: Sequence[Array], expected: Sequence[Array], scaled: bool = False) -> float:
    """The largest absolute difference; if `scaled`, over the output's magnitude where above 1.

    It is infinite if shapes, integers, booleans, infinities or the places of NaNs differ.
    """
    if len(actual) != len(expected):
        return math.inf
    pairs = zip(actual, expected, strict=True)
    return max((_difference(np.asarray(a), np.asarray(e), scaled) for a, e in pairs), default=0.0)


def _difference(actual: Array, expected: Array, scaled: bool) -> float:
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    wanted = expected[finite].astype(np.float64)
    scale = np.abs(wanted).max(initial=1.0) if scaled else 1.0
    return float(np.abs(actual[finite] - wanted).max(initial=0.0) / scale)
