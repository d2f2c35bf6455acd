"""Fits the Chebyshev series of the special functions, and prints their table.

python benchmarks/fit_special_functions.py > frontends/common/special/series.toml
"""

import textwrap

from mpmath import mp

mp.dps = 50
POINTS = 64
#: What the dropped terms may add up to, as a share of the function's size.
ERRORS = {"f32": 2.0**-26, "f64": 2.0**-54}


def of_inverse(function):
    return lambda u: function(1 / u)


def of_square(function):
    return lambda u: function(mp.sqrt(u))


def of_inverse_square(function):
    return lambda u: function(1 / mp.sqrt(u))


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


def inverse_ratio(w):
    """erfinv(y) / y, where 1 - y^2 = exp(-w)."""
    y = mp.sqrt(-mp.expm1(-w))
    tail = -w - mp.log(1 + y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x)) - tail, mp.sqrt(w)) / y


def stirling_rest(x):
    return (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2) * x


def bessel(n):
    def amplitudes(x):
        """P + iQ, of which Hankel's function is a multiple."""
        turn = mp.expj((2 * n + 1) * mp.pi / 4 - x)
        return mp.hankel1(n, x) * turn * mp.sqrt(mp.pi * x / 2)

    def regular_k(x):
        return (mp.besselk(n, x) + (-1) ** n * mp.log(x / 2) * mp.besseli(n, x)) * x**n

    def regular_y(x):
        return (mp.bessely(n, x) - 2 / mp.pi * (mp.log(x) * mp.besselj(n, x) - n / x)) / x**n

    def scaled_i(x):
        return mp.besseli(n, x) * mp.exp(-x)

    return {
        f"i{n}": (0, 8, lambda x: scaled_i(x) / x**n),
        f"i{n}_tail": (0, 1 / 8, of_inverse(lambda x: scaled_i(x) * mp.sqrt(x))),
        f"k{n}": (0, 4, of_square(regular_k)),
        f"k{n}_tail": (0, 1 / 2, of_inverse(lambda x: mp.besselk(n, x) * mp.exp(x) * mp.sqrt(x))),
        f"j{n}": (0, 64, of_square(lambda x: mp.besselj(n, x) / x**n)),
        f"y{n}": (0, 64, of_square(regular_y)),
        f"p{n}": (0, 1 / 64, of_inverse_square(lambda x: amplitudes(x).real)),
        f"q{n}": (0, 1 / 64, of_inverse_square(lambda x: amplitudes(x).imag * x)),
    }


ZERO = mp.findroot(mp.digamma, 1.5)
#: By name, an interval and the function on it.
FUNCTIONS = {
    "erfcx": (0, 1, lambda t: erfcx(4 / t - 4) / t),
    "erfinv": (0, 6.25, inverse_ratio),
    "erfinv_tail": (2.5, 6.25, lambda s: inverse_ratio(s * s) / s),
    "erfinv_far": (1.8, 3.4, lambda u: inverse_ratio(mp.exp(2 * u)) / mp.exp(u)),
    "sinc": (0, 1 / 4, of_square(mp.sincpi)),
    "lgamma": (1, 3, lambda x: mp.loggamma(x) / ((x - 1) * (x - 2))),
    "lgamma_tail": (0, 1 / 9, of_inverse_square(stirling_rest)),
    "digamma": (1, 3, lambda x: mp.digamma(x) / (x - ZERO)),
    "digamma_tail": (
        0,
        1 / 9,
        of_inverse_square(lambda x: (mp.log(x) - mp.digamma(x)) * x * x - x / 2),
    ),
    **bessel(0),
    **bessel(1),
}


def series(low, high, function):
    """The coefficients, and the size against which an error counts: the least, or near a zero
    a fiftieth of the greatest.
    """
    angles = [mp.pi * (at + 0.5) / POINTS for at in range(POINTS)]
    low, high = mp.mpf(low), mp.mpf(high)
    values = [function(low + (high - low) * (mp.cos(angle) + 1) / 2) for angle in angles]
    sums = [mp.fdot(values, [mp.cos(n * angle) for angle in angles]) for n in range(POINTS)]
    sizes = [abs(value) for value in values]
    size = min(sizes) if min(values) * max(values) > 0 else max(sizes) / 50
    return [float(total * (2 if n else 1) / POINTS) for n, total in enumerate(sums)], size


def main():
    print("# Chebyshev series, lowest degree first, from benchmarks/fit_special_functions.py.")
    for name, (low, high, function) in FUNCTIONS.items():
        terms, size = series(low, high, function)
        counts = {
            dtype: next(n for n in range(POINTS) if sum(map(abs, terms[n:])) < error * size)
            for dtype, error in ERRORS.items()
        }
        print(f"\n[{name}]\ninterval = [{low}, {high}]")
        print(f"terms = {{ f32 = {counts['f32']}, f64 = {counts['f64']} }}")
        text = " ".join(map(repr, terms[: counts["f64"]]))
        print('chebyshev = """', textwrap.fill(text, 100, break_on_hyphens=False), '"""', sep="\n")


if __name__ == "__main__":
    main()
