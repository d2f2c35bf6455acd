"""The elementwise functions: one row each, with its dtypes, NumPy meaning, cost and laws."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from saturant.graph.dtypes import ALL, BOOLS, FLOATS, INTEGERS, NUMBERS, Array, DType, Scalar
from saturant.graph.records import dataclass


@dataclass(frozen=True)
class Function:
    """A function of operands that have one shape and, `Where`'s condition aside, one dtype."""

    name: str
    arity: int
    dtypes: frozenset[DType]
    meaning: Callable[..., Any]
    flops: int
    """Its cost for one element, in multiples of an addition."""
    doc: str
    predicate: bool = False
    """Whether the result is bool whatever the operands are."""
    ulps: float = 4
    """How far a float result may be off: 0 if it is exact, and 0.5 if it is correctly rounded."""
    parity: int = 0
    """1 if f(-a) = f(a), and -1 if f(-a) = -f(a) and it takes floats alone."""
    rising: bool = False
    """Whether it is defined for every float, and never falls."""
    whole: bool = False
    """Whether it rounds a float to a whole number."""
    continuous: bool = False
    """Whether its result never jumps. If it may, its operands are computed as they are written."""
    bounded: bool = False
    """Whether it ends or vanishes at 1 or -1."""
    pole: int | None = None
    """The operand at whose zero its domain ends."""

    @property
    def is_approximate(self) -> bool:
        """Whether libraries differ in its last digits."""
        return self.ulps > 0.5 and self.dtypes >= FLOATS and not self.predicate


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)


def _div(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _pow(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        # NumPy's vector routines are a rounding off, and take some exponents for other operations.
        x, y = (operand.astype(np.float64).ravel() for operand in (a, b))
        is_root = (y == 0.5) & (x > 0)
        power = np.select([y == 2, y == -1, is_root], [x * x, 1 / x, np.sqrt(x)], np.power(x, y))
        return power.astype(a.dtype).reshape(a.shape)
    unit = np.where(b % 2 == 0, a * a, a)
    return np.where(b < 0, np.where((a == 1) | (a == -1), unit, 0), np.power(a, np.maximum(b, 0)))


#: Threefry-2x32-20, of Salmon, Moraes, Dror and Shaw: the rotations of each four rounds, and the
#: constant that makes the key's third word.
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24)) * 2 + ((13, 15, 26, 6),)
_PARITY = 0x1BD11BDA


def threefry(counter: Sequence[Any], key: Sequence[Any]) -> tuple[Any, Any]:
    """Two random words from two pairs of u32, in any type that has the operators."""
    keys = [*key, key[0] ^ key[1] ^ _PARITY]
    a, b = counter[0] + keys[0], counter[1] + keys[1]
    for step, rotations in enumerate(_ROTATIONS, 1):
        for rotation in rotations:
            a = a + b
            b = (b << rotation | b >> 32 - rotation) ^ a
        a, b = a + keys[step % 3], b + (keys[(step + 1) % 3] + step)
    return a, b


def _threefry(a: Array, b: Array) -> Any:
    counter, key = ([x.astype(np.uint32), (x >> 32).astype(np.uint32)] for x in (a, b))
    low, high = (x.astype(np.uint64) for x in threefry(counter, key))
    return high << 32 | low


_RANDOM = "64 random bits for the counter a and the key b, by Threefry-2x32-20"
_DIV = "a / b; integers truncate, a/0 is 0, MIN/-1 is MIN"
_REMAINDER = "the remainder with {}'s sign; integer a%0 is 0"
_BEFORE = "a < b, for a place and its row's end; a product may skip the terms that it makes zero"
_POW = "a to the power b; integers truncate, 0**-1 is 0"

_continuous = partial(Function, continuous=True)
_rounding = partial(Function, ulps=0, rising=True, whole=True)

_ROWS = [
    _continuous("Neg", 1, NUMBERS, np.negative, 1, "-a", ulps=0),
    _continuous("Abs", 1, NUMBERS, np.abs, 1, "the magnitude; MIN stays MIN", ulps=0, parity=1),
    Function("Sign", 1, NUMBERS, np.sign, 3, "-1, +0 or 1; NaN for NaN", ulps=0),
    _rounding("Floor", 1, FLOATS, np.floor, 1, "rounds down"),
    _rounding("Ceil", 1, FLOATS, np.ceil, 1, "rounds up"),
    _rounding("Trunc", 1, FLOATS, np.trunc, 1, "rounds toward 0", parity=-1),
    _rounding("Round", 1, FLOATS, np.rint, 1, "rounds half to even", parity=-1),
    _continuous("Sqrt", 1, FLOATS, np.sqrt, 10, "the square root", ulps=0.5, pole=0),
    _continuous("Exp", 1, FLOATS, np.exp, 14, "e to the power a", rising=True),
    _continuous("Expm1", 1, FLOATS, np.expm1, 24, "exp(a) - 1", rising=True),
    _continuous("Log", 1, FLOATS, np.log, 24, "the natural logarithm", bounded=True),
    _continuous("Log1p", 1, FLOATS, np.log1p, 36, "log(1 + a)", bounded=True),
    _continuous("Erf", 1, FLOATS, _erf, 24, "the error function", parity=-1, rising=True),
    _continuous("Tanh", 1, FLOATS, np.tanh, 24, "the hyperbolic tangent", parity=-1, rising=True),
    _continuous("Sinh", 1, FLOATS, np.sinh, 300, "the hyperbolic sine", parity=-1, rising=True),
    _continuous("Cosh", 1, FLOATS, np.cosh, 300, "the hyperbolic cosine", parity=1),
    _continuous("Sin", 1, FLOATS, np.sin, 100, "the sine", parity=-1),
    _continuous("Cos", 1, FLOATS, np.cos, 100, "the cosine", parity=1),
    _continuous("Tan", 1, FLOATS, np.tan, 300, "the tangent", parity=-1),
    _continuous("Asin", 1, FLOATS, np.arcsin, 300, "the inverse sine", parity=-1, bounded=True),
    _continuous("Acos", 1, FLOATS, np.arccos, 300, "the inverse cosine", bounded=True),
    _continuous("Atan", 1, FLOATS, np.arctan, 100, "the inverse tangent", parity=-1, rising=True),
    Function("IsNaN", 1, FLOATS, np.isnan, 1, "whether a is NaN", predicate=True, parity=1),
    Function("IsInf", 1, FLOATS, np.isinf, 2, "whether a is infinite", predicate=True, parity=1),
    Function("Not", 1, BOOLS, np.logical_not, 1, "not a"),
    Function("BitwiseNot", 1, INTEGERS, np.invert, 1, "~a"),
    _continuous("Add", 2, NUMBERS, np.add, 1, "a + b", ulps=0.5),
    _continuous("Sub", 2, NUMBERS, np.subtract, 1, "a - b", ulps=0.5),
    _continuous("Mul", 2, NUMBERS, np.multiply, 1, "a * b", ulps=0.5),
    _continuous("Div", 2, NUMBERS, _div, 8, _DIV, ulps=0.5, pole=1),
    Function("FloorDiv", 2, NUMBERS, np.floor_divide, 100, "a // b as in NumPy", ulps=0.5),
    Function("Mod", 2, NUMBERS, np.mod, 100, _REMAINDER.format("b"), ulps=0.5),
    Function("Fmod", 2, NUMBERS, np.fmod, 100, _REMAINDER.format("a"), ulps=0),
    _continuous("Pow", 2, NUMBERS, _pow, 300, _POW, pole=0),
    _continuous("Atan2", 2, FLOATS, np.arctan2, 100, "the angle of the point (b, a)"),
    _continuous("Max", 2, NUMBERS, np.maximum, 2, "the greater; NaN if either is", ulps=0),
    _continuous("Min", 2, NUMBERS, np.minimum, 2, "the lesser; NaN if either is", ulps=0),
    Function("Equal", 2, ALL, np.equal, 1, "a == b", predicate=True),
    Function("Less", 2, NUMBERS, np.less, 1, "a < b", predicate=True),
    Function("LessOrEqual", 2, NUMBERS, np.less_equal, 1, "a <= b", predicate=True),
    Function("Greater", 2, NUMBERS, np.greater, 1, "a > b", predicate=True),
    Function("GreaterOrEqual", 2, NUMBERS, np.greater_equal, 1, "a >= b", predicate=True),
    Function("Before", 2, frozenset({DType.i64}), np.less, 1, _BEFORE, predicate=True),
    Function("And", 2, BOOLS, np.logical_and, 1, "a and b"),
    Function("Or", 2, BOOLS, np.logical_or, 1, "a or b"),
    Function("Xor", 2, BOOLS, np.logical_xor, 1, "a or b, but not both"),
    Function("BitwiseAnd", 2, INTEGERS, np.bitwise_and, 1, "a & b"),
    Function("BitwiseOr", 2, INTEGERS, np.bitwise_or, 1, "a | b"),
    Function("BitwiseXor", 2, INTEGERS, np.bitwise_xor, 1, "a ^ b"),
    Function("ShiftLeft", 2, INTEGERS, np.left_shift, 2, "a << b; 0 if b is out of range"),
    Function("ShiftRight", 2, INTEGERS, np.right_shift, 2, "a >> b; a's sign if b is out of range"),
    Function("Threefry", 2, frozenset({DType.u64}), _threefry, 70, _RANDOM),
    _continuous("Where", 3, ALL, np.where, 1, "b where a is true, otherwise c", ulps=0),
]

FUNCTIONS = {function.name: function for function in _ROWS}

#: The functions that a `Reduce` may fold with.
REDUCERS = ("Add", "Mul", "Max", "Min", "And", "Or")


def reducers(dtype: DType) -> list[str]:
    """Those that take a dtype."""
    return [name for name in REDUCERS if dtype in FUNCTIONS[name].dtypes]


def neutral(reducer: str, dtype: DType) -> Scalar:
    """What a reduction of no elements gives."""
    if reducer not in ("Max", "Min"):
        return Scalar.of(int(reducer in ("Mul", "And")), dtype)
    if dtype in FLOATS:
        return Scalar.of(-math.inf if reducer == "Max" else math.inf, dtype)
    limits = np.iinfo(dtype.numpy)
    return Scalar.of(limits.min if reducer == "Max" else limits.max, dtype)
