"""Elementwise functions and reductions as ONNX operators."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import onnx

from saturant.backends.onnx.draft import ModelDraft, Unwritable
from saturant.graph.dtypes import ANY_FLOATS, FLOATS, INTEGERS, SIGNED, DType
from saturant.graph.ops.elementwise import FUNCTIONS

_REDUCERS = {"Add": "ReduceSum", "Mul": "ReduceProd", "Max": "ReduceMax", "Min": "ReduceMin"}


class _Terms:
    """Operators and numbers of one dtype."""

    def __init__(self, draft: ModelDraft, dtype: DType) -> None:
        self.draft, self.dtype = draft, dtype

    def __call__(self, kind: str, *operands: str | float, **attributes: object) -> str:
        names = (x if isinstance(x, str) else self.draft.literal(x, self.dtype) for x in operands)
        return self.draft.typed(kind, self.dtype, *names, **attributes)


def _negate(op: _Terms, a: str) -> str:
    return op("Neg", a) if op.dtype in FLOATS | SIGNED else op("Sub", 0, a)


def _where(op: _Terms, condition: str, a: str, b: str) -> str:
    if op.dtype is DType.bool:  # Runtimes seldom select among booleans.
        return op("Or", op("And", condition, a), op("And", op("Not", condition), b))
    return op("Where", condition, a, b)


def _log1p(op: _Terms, a: str) -> str:
    """The quotient makes up for the rounding of 1 + a."""
    whole = op("Add", a, 1)
    scaled = op("Mul", op("Log", whole), op("Div", a, op("Sub", whole, 1)))
    is_itself = op.draft.add("Or", op("Equal", whole, 1), op("Equal", a, math.inf))
    return op("Where", is_itself, a, scaled)


def _fmod(op: _Terms, a: str, b: str) -> str:
    return op("Mod", a, b, fmod=1)


def _mod(op: _Terms, a: str, b: str) -> str:
    if op.dtype not in FLOATS:
        return op("Mod", a, b)
    rest = _fmod(op, a, b)
    is_opposed = op("Less", op("Mul", op("Sign", rest), op("Sign", b)), 0)
    return op("Where", is_opposed, op("Add", rest, b), rest)


def _floor_divide(op: _Terms, a: str, b: str) -> str:
    quotient = op("Div", op("Sub", a, _mod(op, a, b)), b)
    return op("Round", quotient) if op.dtype in FLOATS else quotient


def _is_negative(op: _Terms, a: str) -> str:
    """Whether its sign bit is set, as that of -0 is."""
    return op("Less", op("Add", a, op("Div", 1, a)), 0)


def _atan2(op: _Terms, y: str, x: str) -> str:
    """The angle in the first quadrant, mirrored. Two zeros and two infinities have no quotient."""
    rise, run = op("Abs", y), op("Abs", x)
    level = op.draft.cast(op("Greater", rise, 0), op.dtype)
    angle = op("Atan", op("Where", op("Equal", rise, run), level, op("Div", rise, run)))
    angle = op("Where", _is_negative(op, x), op("Sub", math.pi, angle), angle)
    return op("Mul", angle, op("Where", _is_negative(op, y), -1, 1))


def _gelu(op: _Terms, a: str, **attributes: str) -> str:
    if op.dtype is DType.f64:
        raise Unwritable("ONNX defines Gelu with constants that are too coarse for float64")
    return op("Gelu", a, **attributes)


def _same(kind: str, op: _Terms, *operands: str) -> str:
    return op(kind, *operands)


#: An activation that is neither here nor in `operators` is written as its expansion.
_FUNCTIONS: Mapping[str, Callable[..., str]] = {
    **{name: partial(_same, name) for name in FUNCTIONS if onnx.defs.has(name)},
    "Before": partial(_same, "Less"),
    "Neg": _negate,
    "Where": _where,
    "Trunc": lambda op, a: op("Where", op("Less", a, 0), op("Ceil", a), op("Floor", a)),
    "Expm1": lambda op, a: op("Mul", op("Tanh", op("Mul", a, 0.5)), op("Add", op("Exp", a), 1)),
    "Log1p": _log1p,
    "Atan2": _atan2,
    "Fmod": _fmod,
    "Mod": _mod,
    "FloorDiv": _floor_divide,
    "ShiftLeft": lambda op, a, b: op("BitShift", a, b, direction="LEFT"),
    "ShiftRight": lambda op, a, b: op("BitShift", a, b, direction="RIGHT"),
    "Relu": lambda op, a: op("Relu", a) if op.dtype in FLOATS else op("Max", a, 0),
    "Sigmoid": partial(_same, "Sigmoid"),
    "Gelu": _gelu,
    "GeluTanh": partial(_gelu, approximate="tanh"),
}


def apply(draft: ModelDraft, function: str, dtype: DType, *operands: str) -> str:
    """A function of operands of this dtype, which broadcast."""
    if function not in _FUNCTIONS:
        raise Unwritable(f"ONNX has no {function}")
    return _FUNCTIONS[function](_Terms(draft, dtype), *operands)


def cast(draft: ModelDraft, given: DType, dtype: DType, x: str) -> str:
    """A float saturates as an integer of 8 or 16 bits, which quantising relies on."""
    if given in ANY_FLOATS and dtype in INTEGERS and dtype.numpy.itemsize <= 2:
        if given not in FLOATS:
            x, given = draft.cast(x, DType.f32), DType.f32
        limits = np.iinfo(dtype.numpy)
        x = draft.add("Clip", x, *(draft.literal(end, given) for end in (limits.min, limits.max)))
    return draft.cast(x, dtype)


def reduce(draft: ModelDraft, function: str, dtype: DType, x: str, axes: tuple[int, ...]) -> str:
    """A fold over axes, which stay."""
    if not axes:
        return x
    if function == "And":
        return draft.add("Not", reduce(draft, "Or", dtype, draft.add("Not", x), axes))
    if function == "Or":
        return draft.cast(reduce(draft, "Add", DType.i64, draft.cast(x, DType.i64), axes), dtype)
    return draft.typed(_REDUCERS.get(function, function), dtype, x, draft.literal(axes))
