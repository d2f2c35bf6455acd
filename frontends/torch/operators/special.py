"""Converters for the special functions, and those that take a float apart."""

from __future__ import annotations

from typing import Any

from saturant.frontends.common.special import bessel, floats, gamma, gaussian
from saturant.frontends.torch.call import AtenCall, Converter, Declined, dtype_of, each
from saturant.frontends.torch.operators.elementwise import of_two_floats, unary
from saturant.graph.dtypes import FLOATS, HALVES, DType
from saturant.graph.notation.tensor import Tensor, where

#: The factorial of a greater number is beyond f64.
_MAX_ORDER = 170


def _polygamma(call: AtenCall, n: Any, x: Tensor) -> Tensor:
    if isinstance(n, Tensor):  # The operator in place has its tensor first.
        n, x = x, n
    if not isinstance(n, int) or n > _MAX_ORDER:
        raise Declined
    return gamma.polygamma(call.tensor(x), n) if n else gamma.digamma(call.tensor(x))


def _signbit(call: AtenCall, x: Tensor) -> Tensor:
    return floats.sign_bit(x) if x.dtype in FLOATS else x.cast(DType.f32) < 0


def _nextafter(call: AtenCall, a: Tensor, b: Tensor) -> Tensor:
    if dtype_of(call.traced_dtype) in HALVES:
        raise Declined
    return floats.next_after(*call.promote(a, b))


def _ldexp(call: AtenCall, x: Tensor, power: Tensor) -> Tensor:
    if power.dtype in FLOATS:
        return call.tensor(x) * call.tensor(2).apply("Pow", call.tensor(power))
    return floats.times_power_of_two(call.tensor(x), power)


def _spherical(x: Tensor) -> Tensor:
    return where(x.apply("Equal", 0), 1, where(x.apply("IsInf"), 0, x.apply("Sin") / x))


def _of_order(n: int) -> dict[str, Converter]:
    return {
        **each(
            f"{'special_i1' if n else 'i0'} special_modified_bessel_i{n}",
            unary(lambda x: bessel.modified_first(x, n, False)),
        ),
        f"special_i{n}e": unary(lambda x: bessel.modified_first(x, n, True)),
        f"special_modified_bessel_k{n}": unary(lambda x: bessel.modified_second(x, n, False)),
        f"special_scaled_modified_bessel_k{n}": unary(lambda x: bessel.modified_second(x, n, True)),
        f"special_bessel_j{n}": unary(lambda x: bessel.first(x, n)),
        f"special_bessel_y{n}": unary(lambda x: bessel.second(x, n)),
    }


CONVERTERS: dict[str, Converter] = {
    **_of_order(0),
    **_of_order(1),
    "copysign": of_two_floats(floats.copy_sign),
    "digamma": unary(gamma.digamma),
    "erfc": unary(gaussian.erfc),
    "erfinv": unary(gaussian.erfinv),
    "frexp": lambda call, x: floats.fraction_and_exponent(x),
    "hypot": of_two_floats(floats.hypot),
    "ldexp": _ldexp,
    "lgamma": unary(gamma.lgamma),
    "nextafter": _nextafter,
    "polygamma": _polygamma,
    "signbit": _signbit,
    "special_erfcx": unary(gaussian.erfcx),
    "special_ndtri": unary(gaussian.ndtri),
    "special_spherical_bessel_j0": unary(_spherical),
    "special_zeta": of_two_floats(gamma.zeta),
}
