"""What the special functions share: they work in f64, with polynomials as long as a dtype needs."""

from __future__ import annotations

import tomllib
from collections.abc import Callable, Sequence
from functools import cache, wraps
from importlib import resources
from typing import Any

import numpy as np

from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor


def in_f64(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function of x, from one of x in f64 and of x's own dtype. The result is rounded once."""

    @wraps(function)
    def rounded(x: Tensor, *others: Any) -> Tensor:
        return function(x.cast(DType.f64), x.dtype, *others).cast(x.dtype)

    return rounded


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("series.toml").read_text())


def polynomial(coefficients: Sequence[float], x: Tensor) -> Tensor:
    """By Horner's rule. The lowest power comes first."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = x * total + coefficient
    return total


def fitted(name: str, x: Tensor, dtype: DType) -> Tensor:
    """One of the functions in series.toml. Outside its interval the result means nothing."""
    table = _tables()[name]
    low, high = table["interval"]
    terms = [float(word) for word in table["chebyshev"].split()][: table["terms"][dtype.name]]
    t = x * (2 / (high - low)) - (high + low) / (high - low)
    return polynomial(np.polynomial.chebyshev.cheb2poly(terms).tolist(), t)
