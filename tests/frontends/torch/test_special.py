"""The special functions over their whole domains, against mpmath, and at their ends."""

import math
from functools import cache, partial

import numpy as np
import pytest
from mpmath import mp

import saturant as st
from tests.frontends.torch.checking import TARGETS, Function, check_each, devices, torch

special = torch.special
#: How far a result may be off, in epsilons of its dtype.
ERRORS = {"f4": 2, "f8": 40}


def quantile(p):
    if p > 0.25:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), -mp.sqrt(-2 * mp.log(p)))


def reflected(function):
    """Near a zero of a reflected function, an error counts against the terms that cancel."""
    return lambda x: abs(function(1 - x)) + 1 if x < 0 else 0


def envelope(x):
    return 1 / mp.sqrt(abs(x)) if abs(x) > 0.5 else 0


def lgamma(x):
    return mp.loggamma(x).real


def scaled(function, sign):
    return lambda x: function(x) * mp.exp(sign * abs(x))


def of_order(n):
    first, second = partial(mp.besseli, n), partial(mp.besselk, n)
    return {
        f"i{n}": ((-800, 800), first),
        f"i{n}e": ((-1e30, 1e30), scaled(first, -1)),
        f"modified_bessel_k{n}": ((0, 800), second),
        f"scaled_modified_bessel_k{n}": ((0, 1e30), scaled(second, 1)),
        f"bessel_j{n}": ((-1e30, 1e30), partial(mp.besselj, n), envelope),
        f"bessel_y{n}": ((0, 1e30), partial(mp.bessely, n), envelope),
    }


#: By name, an interval, the exact function, and any size against which an error may count instead.
FUNCTIONS = {
    "erfc": ((-30, 30), mp.erfc),
    "erfcx": ((-27, 1e8), lambda x: mp.erfc(x) * mp.exp(x * x)),
    "erfinv": ((-1, 1), mp.erfinv),
    "ndtri": ((0, 1), quantile),
    "gammaln": ((-1e6, 1e37), lgamma, reflected(lgamma)),
    "digamma": ((-1e6, 1e37), mp.digamma, reflected(mp.digamma)),
    "polygamma 1": ((-100, 1e30), partial(mp.psi, 1)),
    "polygamma 4": ((-100, 1e30), partial(mp.psi, 4), lambda x: 24 * (x < 0)),
    "zeta 2.5": ((0, 1e9), lambda q: mp.zeta(2.5, q)),
    **of_order(0),
    **of_order(1),
}


def call(name, x):
    function, *numbers = name.split()
    return getattr(special, function)(*map(eval, numbers), x)


def points(low, high, dtype):
    """All magnitudes, the joints of the pieces, and the neighbours of zeros and ends."""
    rng, facts = np.random.default_rng(0), np.finfo(dtype)
    gaps = np.geomspace(facts.eps, 0.1, 6)
    marks = [
        mark + sign * gaps for mark in (0.5, 1, 1.4616321449683622, 2, 3, 8) for sign in (1, -1)
    ]
    spans = [np.geomspace(facts.smallest_subnormal, 1e-3, 16), np.geomspace(10, max(high, 10), 16)]
    near = [rng.uniform(0, top, 20) for top in (1, 10, 30)]
    x = np.concatenate([*marks, *spans, *near, [88, 91, 103, 712]])
    x = np.concatenate([x, -x]).astype(dtype)
    return x[(x > low) & (x < high) & ((x > 0) | (x != np.floor(x)))]


@cache
def exact(name, dtype):
    """The points, the results, and the sizes against which their errors count."""
    interval, function, *floors = FUNCTIONS[name]
    x = points(*interval, dtype)
    with mp.workdps(40), np.errstate(over="ignore"):
        y = np.array([float(mp.re(function(mp.mpf(at)))) for at in x.tolist()]).astype(dtype)
        sizes = [[float(floor(mp.mpf(at))) for at in x.tolist()] for floor in floors]
    return x, y, np.max([abs(y), np.full(len(x), np.finfo(dtype).smallest_normal), *sizes], 0)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["reference", "cpu"])
@pytest.mark.parametrize("dtype", ERRORS)
def test_accuracy(dtype, target):
    module = Function(lambda *xs: [call(*pair) for pair in zip(FUNCTIONS, xs, strict=True)])
    xs = tuple(torch.from_numpy(exact(name, dtype)[0]) for name in FUNCTIONS)
    program, worst = st.compile(module, xs, target=target, cache=False), {}
    assert "torch" not in devices(program)
    for name, found in zip(FUNCTIONS, program(*xs), strict=True):
        (x, y, size), found = exact(name, dtype), found.numpy()
        with np.errstate(invalid="ignore"):
            errors = np.where(found == y, 0, abs(found - y) / size / np.finfo(dtype).eps)
        if not errors.max() <= ERRORS[dtype]:
            worst[name] = errors.max(), x[errors.argmax()]
    assert not worst


inf, nan = math.inf, math.nan
#: Each function at -inf, -2, -0, 0, 1, inf and NaN. None stands for any finite number.
ENDS = {
    "erfc": (2, None, 1, 1, None, 0, nan),
    "erfcx": (inf, None, 1, 1, None, 0, nan),
    "erfinv": (nan, nan, 0, 0, inf, nan, nan),
    "ndtri": (nan, nan, -inf, -inf, inf, nan, nan),
    "gammaln": (inf, inf, inf, inf, 0, inf, nan),
    "digamma": (nan, nan, inf, -inf, None, inf, nan),
    "polygamma 2": (-inf, -inf, -inf, -inf, None, 0, nan),
    "zeta 1": (inf,) * 7,
    "zeta 0.5": (nan,) * 7,
    "i0": (inf, None, 1, 1, None, inf, nan),
    "i1": (-inf, None, 0, 0, None, inf, nan),
    "i1e": (0, None, 0, 0, None, 0, nan),
    "modified_bessel_k0": (nan, nan, inf, inf, None, 0, nan),
    "scaled_modified_bessel_k1": (nan, nan, inf, inf, None, 0, nan),
    "bessel_j0": (0, None, 1, 1, None, 0, nan),
    "bessel_y1": (nan, nan, -inf, -inf, None, 0, nan),
    "spherical_bessel_j0": (0, None, 1, 1, None, 0, nan),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(torch.float64, marks=pytest.mark.slow)]
)
def test_poles_and_limits(dtype, target):
    x = torch.tensor([-inf, -2, -0.0, 0, 1, inf, nan], dtype=dtype)
    module = Function(lambda x: [call(name, x) for name in ENDS])
    results = st.compile(module, (x,), target=target, cache=False)(x)
    for (name, ends), found in zip(ENDS.items(), results, strict=True):
        eager = call(name, x).tolist()
        expected = [y if end is None else end for end, y in zip(ends, eager, strict=True)]
        np.testing.assert_allclose(found, expected, 1e-6, err_msg=name)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_parts_of_a_float(dtype, target):
    lines = """
        x.signbit(), x.copysign(y).nan_to_num(), x.nextafter(y), x.frexp(), x.angle()
        (x.hypot(y) / x.abs().maximum(y.abs()) * 256).round(), x.hypot(y).isinf()
    """
    facts = torch.finfo(dtype)
    sizes = [0, facts.tiny * facts.eps * 3, facts.tiny, 0.3, 1, facts.max / 2, facts.max, inf, nan]
    values = torch.tensor(sizes, dtype=dtype)
    x, y = torch.cartesian_prod(*[torch.cat([values, -values])] * 2).T.contiguous()
    kept = ~((x.abs() < facts.tiny) & (x.abs() == y.abs()))  # That length has only two digits.
    check_each(lines, "x, y", [(x[kept], y[kept])], target, tolerance=0)
