"""Python's numbers in an exported program: sizes, values read from tensors, and their conditions.

A number is a constant, a size's `Expr`, or else a `Number`.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

from saturant.frontends.common.functions import combine, logarithm
from saturant.graph.builder import Builder
from saturant.graph.dtypes import FLOATS, HALVES, DType
from saturant.graph.notation.tensor import Tensor, scalar, where
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Expr, Size, product, symbols_of, total

#: The guess at a size that is read from a tensor.
_TYPICAL = 128
#: A size times a float whose numerator and denominator are below this is exact in f64.
_SHORT = 1 << 16
_DTYPES = {bool: DType.bool, int: DType.i64, float: DType.f64}
_KINDS = {dtype: kind for kind, dtype in _DTYPES.items()}


class Fact(NamedTuple):
    """`left == right`, or `left <= right`."""

    left: Size
    right: Size
    equal: bool = False

    @property
    def gap(self) -> Size:
        """A size that is 0 where the fact holds, and otherwise more."""
        difference = self.left - self.right
        return ar.maximum(difference, -difference if self.equal else 0)

    def negated(self) -> Fact:
        return Fact(1, self.gap) if self.equal else Fact(self.right + 1, self.left)


@dataclass(frozen=True, eq=False)
class Number:
    """A bool, an int or a float that is known only in a call."""

    tensor: Tensor
    """Its value: a bool, i64 or f64 of rank 0."""
    size: Size | None = None
    """An int as a size, if it follows from sizes and counts."""
    fact: Fact | None = None
    """What a bool says of those."""
    ratio: tuple[Size, int] | None = None
    """A float as a size and a positive divisor, whose quotient has the same floor and ceiling."""


def kind_of(x: Any) -> type:
    """The type that a number has in Python."""
    if isinstance(x, Number):
        return _KINDS[x.tensor.dtype]
    return int if isinstance(x, Expr) else type(x)


def as_tensor(builder: Builder, x: Any, kind: type | None = None) -> Tensor:
    dtype = _DTYPES[kind or kind_of(x)]
    return x.tensor.cast(dtype) if isinstance(x, Number) else scalar(builder, x, dtype)


def counted(x: Tensor, *, signed: bool, typical: int = _TYPICAL) -> Size:
    """An i64 of rank 0 as a size. A count is never negative, so a signed one takes two."""
    if signed:
        above = counted(x.apply("Max", 0), signed=False, typical=max(typical, 0))
        return above - counted(-x.apply("Min", 0), signed=False, typical=max(-typical, 0))
    size = x.builder.count(x.node, typical)
    x.builder.notes.setdefault(Number, {}).update(dict.fromkeys(symbols_of(size), x.node))
    return size


def read_counts(builder: Builder) -> Mapping[str, int]:
    """The node behind each count that `counted` made."""
    found: dict[str, int] = builder.notes.get(Number, {})
    return found


def item(x: Tensor, *, signed: bool = True, typical: int | None = None) -> Number:
    """The one element of a tensor."""
    x = (x.cast(DType.f64) if x.dtype in HALVES else x).reshape(())
    if x.dtype in FLOATS or x.dtype is DType.bool:
        return Number(x.cast(DType.f64) if x.dtype in FLOATS else x)
    x = x.cast(DType.i64)
    return Number(x, counted(x, signed=signed, typical=_TYPICAL if typical is None else typical))


def size_of(x: Any) -> Any:
    """An int, or a list of them, as sizes. Anything else stays as it is."""
    if isinstance(x, list | tuple):
        return [size_of(part) for part in x]
    if not isinstance(x, Number):
        return x
    return counted(x.tensor.cast(DType.i64), signed=True) if x.size is None else x.size


def fact_of(x: Any) -> Fact:
    """A bool as a condition on sizes."""
    if not isinstance(x, Number):
        return Fact(int(not x), 0)
    return x.fact or Fact(counted((~x.tensor.cast(DType.bool)).cast(DType.i64), signed=False), 0)


def require_fact(builder: Builder, fact: Fact) -> None:
    (builder.require_equal if fact.equal else builder.require_at_most)(fact.left, fact.right)


def _power(base: Size, exponent: Size) -> Size | None:
    return product([base] * exponent) if isinstance(exponent, int) and 0 <= exponent < 16 else None


def _same(x: Any) -> Any:
    return x


#: By the name of a function in Python, what it is on sizes...
ON_SIZES: Mapping[str, Callable[..., Size | None]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **dict.fromkeys(("pos", "sym_int", "floor", "ceil", "trunc"), _same),
    "abs": lambda x: ar.maximum(x, -x),
    "floordiv": ar.floordiv,
    "mod": ar.mod,
    "pow": _power,
    "sym_max": ar.maximum,
    "sym_min": ar.minimum,
    "sym_sum": lambda *sizes: total(sizes),
}
#: ... what it says of them...
RELATIONS: Mapping[str, Callable[[Size, Size], Fact]] = {
    "eq": lambda a, b: Fact(a, b, True),
    "ne": lambda a, b: Fact(a, b, True).negated(),
    "le": Fact,
    "lt": lambda a, b: Fact(a + 1, b),
    "ge": lambda a, b: Fact(b, a),
    "gt": lambda a, b: Fact(b + 1, a),
}
#: ... and of facts about them.
CONNECTIVES: Mapping[str, Callable[..., Fact]] = {
    "and_": lambda a, b: Fact(a.gap + b.gap, 0),
    "or_": lambda a, b: Fact(ar.minimum(a.gap, b.gap), 0),
    "sym_not": Fact.negated,
}


def _whole(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.apply(name).cast(DType.i64) if x.dtype in FLOATS else x


def _real(name: str) -> Callable[[Tensor], Tensor]:
    return lambda x: x.cast(DType.f64).apply(name)


def _is_integer(x: Tensor) -> Tensor:
    x = x.cast(DType.f64)
    return (x - x.apply("Trunc")).apply("Equal", 0)


_REAL: Mapping[str, Callable[[Tensor], Tensor]] = {
    **{name.lower(): _real(name) for name in ("Sqrt", "Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh")},
    **{name.lower(): _real(name) for name in ("Asin", "Acos", "Atan")},
    "log2": lambda x: logarithm(x.cast(DType.f64), 2),
}
_FUNCTIONS = """
    add:Add sub:Sub mul:Mul neg:Neg abs:Abs floordiv:FloorDiv mod:Mod pow:Pow sym_max:Max
    sym_min:Min lshift:ShiftLeft rshift:ShiftRight eq:Equal le:LessOrEqual lt:Less
    ge:GreaterOrEqual gt:Greater and_:BitwiseAnd or_:BitwiseOr xor:BitwiseXor
"""
ON_TENSORS: Mapping[str, Callable[..., Tensor]] = {
    **{name: partial(combine, f) for name, f in (pair.split(":") for pair in _FUNCTIONS.split())},
    **{name: _whole(name.title()) for name in ("floor", "ceil", "trunc")},
    **{prefix + name: f for name, f in _REAL.items() for prefix in ("sym_", "_sym_")},
    "is_integer": _is_integer,
    "ne": lambda a, b: ~a.apply("Equal", b),
    "pos": _same,
    "round": _whole("Round"),
    "sym_float": lambda x: x.cast(DType.f64),
    "sym_int": _whole("Trunc"),
    "sym_ite": lambda flag, a, b: where(flag.cast(DType.bool), a, b),
    "sym_not": lambda x: ~x.cast(DType.bool),
    "sym_sum": lambda *terms: reduce(operator.add, terms),
    "truediv": lambda a, b: a.cast(DType.f64) / b.cast(DType.f64),
}


def _exact_ratio(x: Any) -> tuple[Size, int] | None:
    """A number that is known to be just a size over a power of 2."""
    if isinstance(x, float):
        ratio: Any = x.as_integer_ratio() if abs(x) < _SHORT else None
    elif isinstance(x, Number):
        ratio = x.ratio if x.size is None else (x.size, 1)
    else:
        ratio = x, 1
    if ratio is None or ratio[1].bit_count() != 1 or max(ar.content(ratio[0]), ratio[1]) > _SHORT:
        return None
    return ratio[0], ratio[1]


def _ratio(name: str, operands: Sequence[Any]) -> tuple[Size, int] | None:
    """The float that a function gives, so that `int(n * 1.5)` and `ceil(n / 3)` stay sizes."""
    match name, [*map(_exact_ratio, operands)]:
        case "sym_float", [ratio]:
            return ratio
        case "mul", [(a, b), (c, d)]:
            return a * c, b * d
        case "truediv", [(a, b), (int(c), d)] if c > 0:
            return a * d, b * c
    return None


def _rounded(name: str, size: Size, divisor: int) -> Size | None:
    """The whole number that a function makes of a ratio."""
    if name in ("trunc", "sym_int"):
        above, below = ar.maximum(size, 0), ar.maximum(-size, 0)
        return ar.floordiv(above, divisor) - ar.floordiv(below, divisor)
    rounding = {"floor": ar.floordiv, "ceil": ar.ceildiv}.get(name)
    return rounding(size, divisor) if rounding else None


def compute(builder: Builder, name: str, *operands: Any) -> Any:
    """One of `ON_TENSORS` of some numbers."""
    kinds = {kind_of(x) for x in operands}
    sizes: list[Any] = [x.size if isinstance(x, Number) else x for x in operands]
    are_sizes = kinds == {int} and all(size is not None for size in sizes)
    size = ON_SIZES[name](*sizes) if are_sizes and name in ON_SIZES else None
    if size is not None and not any(isinstance(x, Number) for x in operands):
        return size
    ratio = operands[0].ratio if isinstance(operands[0], Number) else None
    # A number that was read from a tensor may be too large for a float to hold exactly.
    is_short = ratio and not symbols_of(ratio[0]) & read_counts(builder).keys()
    if ratio and is_short and (whole := _rounded(name, *ratio)) is not None:
        return whole
    is_logic = kinds == {bool} and name in (*CONNECTIVES, "xor", "sym_ite")
    kind = float if float in kinds else bool if is_logic else int
    tensor = ON_TENSORS[name](*(as_tensor(builder, x, kind) for x in operands))
    if are_sizes and name in RELATIONS:
        return Number(tensor, fact=RELATIONS[name](*sizes))
    if is_logic and name in CONNECTIVES:
        return Number(tensor, fact=CONNECTIVES[name](*map(fact_of, operands)))
    return Number(tensor, size, ratio=_ratio(name, operands) if tensor.dtype in FLOATS else None)
