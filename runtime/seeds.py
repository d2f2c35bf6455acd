"""What a program that draws random numbers is given in each call, beside its inputs."""

from __future__ import annotations

import itertools
import numbers
import os

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import OptionError


def checked_seed(seed: object) -> int | None:
    if seed is None:
        return None
    if isinstance(seed, numbers.Integral) and not isinstance(seed, bool) and 0 <= int(seed) < 2**64:
        return int(seed)
    raise OptionError(f"seed must be a whole number from 0 to 2^64 - 1, or None, not {seed!r}")


class Seeds:
    """The values of the input `SEED` for one call after another, from any thread.

    With no seed each call asks the system for one, so a forked child shares none with its parent.
    """

    def __init__(self, seed: int | None) -> None:
        self._seed, self._calls = seed, itertools.count()

    def __next__(self) -> Array:
        seed = int.from_bytes(os.urandom(8)) if self._seed is None else self._seed
        return np.array([seed, next(self._calls)], np.uint64)
