"""Python's operators on its own numbers, where one is a float argument or a symbolic size.

Where Python would raise, or give what 64 bits cannot hold, the program's call raises.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from saturant.frontends.common import sparse
from saturant.frontends.numpy.operators import ufuncs
from saturant.frontends.numpy.values import NumpyValue, TraceScope, python_type, size_of
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Tensor
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Expr, Size, product, terms_of

_MOST = 2**63 - 1
#: Up to this power, a size stays a formula.
_MAX_POWER = 8


def _decide(true: bool, false: bool) -> bool | None:
    return True if true else False if false else None


def _differ(a: Size, b: Size) -> bool:
    return ar.at_most(a + 1, b) or ar.at_most(b + 1, a)


def _power(a: Size, b: Size) -> Size | None:
    return product([a] * b) if isinstance(b, int) and 0 <= b <= _MAX_POWER else None


#: The operators on two sizes. None means that only running the program can tell.
_ON_SIZES: Mapping[np.ufunc, Callable[[Size, Size], Size | None]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: ar.floordiv,
    np.remainder: ar.mod,
    np.power: _power,
    np.equal: lambda a, b: _decide(a == b, _differ(a, b)),
    np.not_equal: lambda a, b: _decide(_differ(a, b), a == b),
    np.less: lambda a, b: _decide(ar.at_most(a + 1, b), ar.at_most(b, a)),
    np.less_equal: lambda a, b: _decide(ar.at_most(a, b), ar.at_most(b + 1, a)),
    np.greater: lambda a, b: _decide(ar.at_most(b + 1, a), ar.at_most(a, b)),
    np.greater_equal: lambda a, b: _decide(ar.at_most(b, a), ar.at_most(a + 1, b)),
}

_KEEP_BOOLS = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)

#: For each operator under which an int may outgrow 64 bits, its result from floats.
_GROWING: Mapping[np.ufunc, Callable[[Tensor, Tensor], Tensor]] = {
    np.multiply: operator.mul,
    np.power: lambda a, b: a.apply("Pow", b),
    np.left_shift: lambda a, b: a * a.like(2).apply("Pow", b),
}


def _is_size(x: Any) -> bool:
    return x.expr is not None if isinstance(x, NumpyValue) else type(x) is int


def _is_natural(x: Any) -> bool:
    """Whether it is a size that cannot be negative."""
    return _is_size(x) and ar.at_most(0, size_of(x))


def _require_divisor(scope: TraceScope, x: Any) -> None:
    if not isinstance(x, NumpyValue):
        operator.truediv(1, x)
    elif _is_natural(x):
        with sparse.blaming(scope.builder, f"{scope.builder.source}, a division"):
            scope.builder.require_at_most(1, size_of(x))
    else:
        sparse.forbid(~scope.tensor(x, bool), "a Python number must not be divided by 0")


def _require_real(scope: TraceScope, base: Any, exponent: Any, power: Tensor) -> None:
    """Python's power of finite floats is finite too, or else complex or an error."""
    if _is_natural(base) and not isinstance(exponent, NumpyValue) and abs(exponent) <= _MAX_POWER:
        if exponent < 0:
            _require_divisor(scope, base)
        return
    finite = ufuncs.UFUNCS["isfinite"]
    given = finite(scope.tensor(base, float)) & finite(scope.tensor(exponent, float))
    sparse.forbid(given & ~finite(power), "a power of Python numbers must be real and finite")


def _on_sizes(scope: TraceScope, ufunc: np.ufunc, operands: Sequence[Any]) -> Size | None:
    size = _ON_SIZES[ufunc](*map(size_of, operands))
    if isinstance(size, Expr) and any(len(atoms) > 2 for atoms, _ in terms_of(size)):
        scope.builder.require_at_most(ar.maximum(size, -size), _MOST)
    return size


def apply(scope: TraceScope, ufunc: np.ufunc, operands: Sequence[Any]) -> Tensor | Size:
    """An operator on Python numbers, whose result is one too."""
    if ufunc is np.negative and _is_size(operands[0]):
        ufunc, operands = np.subtract, (0, *operands)
    if ufunc in (np.divide, np.floor_divide, np.remainder):
        _require_divisor(scope, operands[1])
    is_formula = ufunc in _ON_SIZES and all(map(_is_size, operands))
    if is_formula and (size := _on_sizes(scope, ufunc, operands)) is not None:
        return size
    kinds = [kind or bool for kind in map(python_type, operands)]
    dtypes = kinds if ufunc in _KEEP_BOOLS else [int if kind is bool else kind for kind in kinds]
    if ufunc is np.power and type(operands[1]) is int and operands[1] < 0:
        dtypes[0] = float
    strong = [NumpyValue(scope, scope.tensor(x, t)) for x, t in zip(operands, dtypes, strict=True)]
    result = ufuncs.apply(scope, ufunc, strong, roots=False)
    if ufunc in (np.left_shift, np.right_shift) and not _is_natural(operands[1]):
        sparse.forbid(strong[1].tensor < 0, "a Python int must not be shifted by a negative count")
    if ufunc is np.power and result.dtype is DType.f64:
        _require_real(scope, operands[0], operands[1], result)
    elif ufunc in _GROWING and result.dtype is DType.i64:
        roughly = _GROWING[ufunc](*(x.tensor.cast(DType.f64) for x in strong))
        is_large = abs(roughly).apply("GreaterOrEqual", float(_MOST))
        sparse.forbid(is_large, "a Python int must fit 64 bits")
    return result
