"""Arithmetic and comparison. On symbolic sizes a comparison holds only where it is proven."""

from __future__ import annotations

import math
from typing import Any, cast

from saturant.engine.language.helpers.registry import Number, helper
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Expr, Size

_EXACT_FLOATS = 1 << 53
_LARGEST_INTEGER = 1 << 128


def normal(number: Number) -> Number | None:
    """The one form of a number: a whole float is an int, so that `=` finds them equal."""
    if isinstance(number, float) and number.is_integer() and abs(number) < _EXACT_FLOATS:
        return int(number)
    return None if isinstance(number, int) and abs(number) > _LARGEST_INTEGER else number


def _mixed(a: Number, b: Number) -> bool:
    return {type(a), type(b)} == {Expr, float}


@helper("+")
def add(a: Number, b: Number) -> Number | None:
    """The sum."""
    return None if _mixed(a, b) else normal(cast(Any, a) + b)


@helper("-")
def subtract(a: Number, b: Number) -> Number | None:
    """The difference."""
    return add(a, -b)


@helper("*")
def multiply(a: Number, b: Number) -> Number | None:
    """The product."""
    return None if _mixed(a, b) else normal(cast(Any, a) * b)


@helper("/")
def divide(a: Number, b: Number) -> Number | None:
    """The true quotient. Symbolic sizes must divide exactly."""
    if b == 0 or _mixed(a, b):
        return None
    x, y = cast(Any, a), cast(Any, b)
    exact = None if float in (type(a), type(b)) else ar.exact_quotient(x, y)
    return exact if exact is not None or Expr in (type(a), type(b)) else normal(x / y)


@helper("//")
def floor_divide(a: Size, b: int) -> Size | None:
    """The quotient, rounded down."""
    return ar.floordiv(a, b) if b else None


@helper("%")
def remainder(a: Size, b: int) -> Size | None:
    """The remainder, with the sign of b."""
    return ar.mod(a, b) if b else None


@helper()
def is_multiple(a: Size, b: Size) -> bool:
    """a is proven to be a whole multiple of b."""
    return ar.exact_quotient(a, b) is not None


@helper("<=")
def at_most(a: Number, b: Number) -> bool:
    """a is at most b."""
    x, y = cast(Any, a), cast(Any, b)
    return not _mixed(a, b) and bool(ar.at_most(x, y) if Expr in (type(a), type(b)) else x <= y)


@helper("<")
def less(a: Number, b: Number) -> bool:
    """a is less than b."""
    return at_most(a + 1, b) if Expr in (type(a), type(b)) else at_most(a, b) and a != b


@helper(">=")
def at_least(a: Number, b: Number) -> bool:
    """a is at least b."""
    return at_most(b, a)


@helper(">")
def greater(a: Number, b: Number) -> bool:
    """a is greater than b."""
    return less(b, a)


@helper("!=")
def differ(a: Any, b: Any) -> bool:
    """Two values are proven to differ. Of tensors it says only that no rule has united them."""
    if isinstance(a, tuple):
        return len(a) != len(b) or any(map(differ, a, b))
    return less(a, b) or less(b, a) if isinstance(a, int | float | Expr) else bool(a != b)


@helper("min")
def least(a: Number, b: Number) -> Number | None:
    """The lesser."""
    return a if at_most(a, b) else b if at_most(b, a) else None


@helper("max")
def greatest(a: Number, b: Number) -> Number | None:
    """The greater."""
    return b if at_most(a, b) else a if at_most(b, a) else None


@helper("abs")
def magnitude(a: Number) -> Number | None:
    """The magnitude."""
    return greatest(a, -a)


@helper()
def log2(a: Number) -> int | None:
    """The exponent of a power of two."""
    if isinstance(a, Expr) or not 0 < a < math.inf:
        return None
    exponent = math.frexp(a)[1] - 1
    return exponent if a == 2.0**exponent else None


@helper()
def bit_mask(bits: int) -> int | None:
    """The integer whose lowest bits are set, up to 64 of them."""
    return (1 << bits) - 1 if 0 <= bits <= 64 else None


@helper()
def logarithm(a: Number) -> Number | None:
    """The natural logarithm of a positive, finite number."""
    return None if isinstance(a, Expr) or not 0 < a < math.inf else normal(math.log(a))


@helper()
def is_finite(a: Number) -> bool:
    """a is neither infinite nor NaN."""
    return isinstance(a, Expr) or math.isfinite(a)


@helper()
def is_known(a: Number) -> bool:
    """a is not symbolic."""
    return not isinstance(a, Expr)
