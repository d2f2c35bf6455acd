"""Fits the polynomials of the CPU's transcendental functions, and prints their module.

python benchmarks/fit_polynomials.py > backends/cpu/scalar/coefficients.py
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from mpmath import mp

mp.dps = 70
POINTS, EXCHANGES = 400, 40
TYPES = {"f32": np.float32, "f64": np.float64}


@dataclass(frozen=True)
class Fit:
    """A function to approximate. `weight` turns its error into the result's relative error."""

    name: str
    form: str
    function: Callable
    weight: Callable
    domains: dict[str, tuple[float, float, int]]
    """For each dtype, the interval's ends and the degree."""


FITS = [
    Fit(
        "EXPM1",
        "exp(r) - 1 = r + r^2 P(r)",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
        {"f32": (-0.3466, 0.3466, 4), "f64": (-0.3466, 0.3466, 9)},
    ),
    Fit(
        "LOG",
        "log((1 + s) / (1 - s)) = 2s + s^3 P(s^2)",
        lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z,
        lambda z: z / 2,
        {"f32": (0, 0.02944, 2), "f64": (0, 0.02944, 6)},
    ),
    Fit(
        "ERF",
        "erf(x) = 1 - exp(-x - x P(x))",
        lambda x: -mp.log(mp.erfc(x)) / x - 1,
        lambda x: x * mp.erfc(x) / mp.erf(x),
        {"f32": (0, 4, 7), "f64": (0, 6, 23)},
    ),
    Fit(
        "SIN",
        "sin(r) = r + r^3 P(r^2), evaluated in f64 for a result in f32",
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        lambda z: z / mp.sinc(mp.sqrt(z)),
        {"f64": (0, 2.4675, 3)},
    ),
    Fit(
        "ATAN",
        "atan(t) = t + t^3 P(t^2), evaluated in f64 for a result in f32",
        lambda z: (mp.atan(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / mp.atan(mp.sqrt(z)),
        {"f64": (0, 1, 8)},
    ),
]


def minimax(xs, ys, weights, degree):
    """The coefficients, lowest first, with the least weighted error: Remez's exchange."""
    count = degree + 2
    chosen = [(2 * i + 1) * len(xs) // (2 * count) for i in range(count)]
    for _ in range(EXCHANGES):
        rows = [
            [xs[i] ** k for k in range(degree + 1)] + [(-1) ** row / weights[i]]
            for row, i in enumerate(chosen)
        ]
        coefficients = list(mp.lu_solve(rows, [ys[i] for i in chosen]))[:-1]
        errors = residuals(coefficients, xs, ys, weights)
        runs = groupby(range(len(xs)), key=lambda i: errors[i] > 0)
        peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
        while len(peaks) > count:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        if peaks == chosen:
            break
        chosen = peaks
    return coefficients


def residuals(coefficients, xs, ys, weights):
    points = zip(xs, ys, weights, strict=True)
    return [(mp.polyval(coefficients[::-1], x) - y) * w for x, y, w in points]


def fit_rounded(fit, dtype):
    """Coefficients of the dtype, and their error."""
    low, high, degree = fit.domains[dtype]
    xs = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / POINTS / 2) ** 2 for i in range(POINTS)]
    ys, weights = [fit.function(x) for x in xs], [fit.weight(x) for x in xs]
    coefficients = [float(TYPES[dtype](float(c))) for c in minimax(xs, ys, weights, degree)]
    return coefficients, max(map(abs, residuals(coefficients, xs, ys, weights)))


def main():
    print('"""Minimax polynomials, lowest power first, from `benchmarks/fit_polynomials.py`.\n')
    print('An error is the relative error of the whole form, in exact arithmetic.\n"""\n')
    print("from saturant.graph.dtypes import DType")
    for fit in FITS:
        print(f"\n#: {fit.form}\n{fit.name} = {{")
        for dtype, (low, high, degree) in fit.domains.items():
            coefficients, error = fit_rounded(fit, dtype)
            print(f"    # On [{low}, {high}], degree {degree}, error {float(error):.1e}.")
            print(f"    DType.{dtype}: (")
            for coefficient in coefficients:
                print(f"        {TYPES[dtype](coefficient)!s},")
            print("    ),")
        print("}")


if __name__ == "__main__":
    main()
