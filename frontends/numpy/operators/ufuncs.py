"""NumPy's ufuncs, by name. NumPy itself chooses the dtypes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from saturant.frontends.common import functions, products, sparse
from saturant.frontends.common.fold import reduce
from saturant.frontends.numpy.values import NumpyValue, TraceScope, dtype_of, python_type
from saturant.graph.definitions.functions import Acosh, Asinh, Atanh, LogAddExp
from saturant.graph.dtypes import ANY_FLOATS, HALVES, SIGNED, DType
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops import named
from saturant.graph.ops.base import require
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.sizes import arithmetic as ar

Meaning = Callable[..., Tensor]


def _test(function: str) -> Meaning:
    """A predicate that no integer satisfies."""
    return lambda x: (
        x.apply(function)
        if x.dtype in ANY_FLOATS
        else x.like(0).cast(DType.bool).broadcast(x.shape)
    )


_is_nan, _is_inf = _test("IsNaN"), _test("IsInf")


def _comparison(function: str) -> Meaning:
    def meaning(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype is b.dtype:
            dtype = DType.u8 if a.dtype is DType.bool and function != "Equal" else a.dtype
            return a.cast(dtype).apply(function, b.cast(dtype))
        # An int64 with a uint64: floats order a negative number rightly, and uint64 the rest.
        roughly, exactly = (a.cast(t).apply(function, b.cast(t)) for t in (DType.f64, DType.u64))
        return where((a if a.dtype in SIGNED else b) < 0, roughly, exactly)

    return meaning


def _sign_bit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


def _scaling(ufunc: np.ufunc) -> Meaning:
    return lambda x: x * float(ufunc(x.dtype.numpy.type(1)))


def through_integers(product: Meaning, *operands: Tensor) -> Tensor:
    """A sum of products, which on bools is an `or` of `and`s."""
    if operands[0].dtype is not DType.bool:
        return product(*operands)
    return product(*(x.cast(DType.i64) for x in operands)).cast(DType.bool)


#: A ufunc that is the meaning of an elementwise function is that function, unless `UFUNCS` differs.
_CORE = {x.meaning.__name__: x.name for x in FUNCTIONS.values() if isinstance(x.meaning, np.ufunc)}
_CORE |= {"divide": "Div", "erf": "Erf", "fabs": "Abs", "float_power": "Pow", "power": "Pow"}

COMPARISONS: dict[str, Meaning] = {
    "equal": _comparison("Equal"),
    "greater": _comparison("Greater"),
    "greater_equal": _comparison("GreaterOrEqual"),
    "less": _comparison("Less"),
    "less_equal": _comparison("LessOrEqual"),
    "not_equal": lambda a, b: ~_comparison("Equal")(a, b),
}

UFUNCS: dict[str, Meaning] = {
    **{name: partial(functions.combine, function) for name, function in _CORE.items()},
    **COMPARISONS,
    "absolute": lambda x: x if x.dtype is DType.bool else abs(x),
    "arccosh": lambda x: x.then(Acosh()),
    "arcsinh": lambda x: x.then(Asinh()),
    "arctanh": lambda x: x.then(Atanh()),
    "ceil": partial(functions.rounded, "Ceil"),
    "copysign": lambda a, b: where(_sign_bit(b), -abs(a), abs(a)),
    "deg2rad": _scaling(np.deg2rad),
    "degrees": _scaling(np.degrees),
    "exp2": lambda x: x.like(2).apply("Pow", x),
    "expit": lambda x: x.then(named.Sigmoid()),
    "floor": partial(functions.rounded, "Floor"),
    "fmax": partial(functions.ignoring_nan, "Max"),
    "fmin": partial(functions.ignoring_nan, "Min"),
    "isfinite": lambda x: ~(_is_nan(x) | _is_inf(x)),
    "isinf": _is_inf,
    "isnan": _is_nan,
    "log10": partial(functions.logarithm, base=10),
    "log2": partial(functions.logarithm, base=2),
    "logaddexp": lambda a, b: a.apply(LogAddExp(), b),
    "logical_and": partial(functions.logical, "And"),
    "logical_not": partial(functions.logical, "Not"),
    "logical_or": partial(functions.logical, "Or"),
    "logical_xor": partial(functions.logical, "Xor"),
    "matmul": lambda a, b: through_integers(products.matmul, a, b),
    "positive": lambda x: x,
    "rad2deg": _scaling(np.rad2deg),
    "radians": _scaling(np.radians),
    "reciprocal": lambda x: 1 / x,
    "square": lambda x: x * x,
    "trunc": partial(functions.rounded, "Trunc"),
}


def _exactly(x: Any, other: Any) -> Any:
    """A comparison's operand. A Python int need not fit the dtype of the integers it faces."""
    if python_type(x) is not int or dtype_of(other).kind not in "iu":
        return x
    if isinstance(x, NumpyValue):
        return NumpyValue(x.scope, x.scope.tensor(x))
    limits = np.iinfo(dtype_of(other))
    if limits.min <= x <= limits.max:
        return np.array(x, dtype_of(other))
    return math.inf if x > 0 else -math.inf


def _takes_roots(dtype: DType) -> bool:
    """Whether this release's `np.power` takes a square root for a lone exponent of 0.5."""
    with np.errstate(all="ignore"):
        return bool(np.isnan(np.power(np.full(2, -np.inf, dtype.numpy), 0.5)[0]))


def _power(given: Any, roots: bool, base: Tensor, exponent: Tensor) -> Tensor:
    """`given` is the exponent as the function has it. A root differs at -0.0 and -inf."""
    power = base.apply("Pow", exponent)
    if not isinstance(given, NumpyValue):
        if exponent.dtype in SIGNED:
            negative = bool(np.any(np.less(given, 0)))
            require(not negative, "integers have no negative powers; convert the base to a float")
        is_root = roots and np.all(np.equal(given, 0.5))
        return base.apply("Sqrt").broadcast(power.shape) if is_root else power
    if given.expr is not None and ar.at_most(0, given.expr):
        return power
    if dtype_of(given).kind == "i" and exponent.dtype in SIGNED:
        negatives = reduce("Or", exponent < 0, exponent.axes(None)).reshape(())
        sparse.forbid(negatives, "a power of an integer must not be negative")
    return where(exponent.apply("Equal", 0.5), base.apply("Sqrt"), power) if roots else power


def apply(
    scope: TraceScope,
    ufunc: np.ufunc,
    operands: Sequence[Any],
    dtype: Any = None,
    *,
    roots: bool | None = None,
) -> Tensor:
    """Call a ufunc. An operator's `roots` says whether a power of 0.5 is a square root."""
    name = ufunc.__name__
    if name in COMPARISONS:
        operands = [_exactly(x, other) for x, other in zip(operands, operands[::-1], strict=True)]
    kinds = [kind if (kind := python_type(x)) in (int, float) else dtype_of(x) for x in operands]
    signature = (*(None,) * len(operands), None if dtype is None else np.dtype(dtype))
    *dtypes, _ = ufunc.resolve_dtypes((*kinds, None), signature=signature)
    tensors, meaning = list(map(scope.tensor, operands, dtypes)), UFUNCS[name]
    if name == "power":
        if roots is None:
            is_lone = tensors[1].dtype in ANY_FLOATS and all(n == 1 for n in tensors[1].shape)
            roots = is_lone and _takes_roots(tensors[0].dtype)
        meaning = partial(_power, operands[1], roots)
    if tensors[0].dtype not in HALVES:
        return meaning(*tensors)
    return rounded(meaning(*map(widened, tensors)), tensors[0].dtype)


def widened(x: Tensor) -> Tensor:
    """A 16-bit float as an f32, so that a formula of several steps rounds once."""
    return x.cast(DType.f32) if x.dtype in HALVES else x


def rounded(x: Tensor, dtype: DType) -> Tensor:
    """What was computed from `widened` operands of this dtype, in that dtype again."""
    return x.cast(dtype) if x.dtype is DType.f32 and dtype in HALVES else x
