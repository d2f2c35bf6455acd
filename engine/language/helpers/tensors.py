"""Helpers for types, shapes, axes and scalars."""

from __future__ import annotations

import numpy as np

from saturant.engine.language.helpers.numbers import normal
from saturant.engine.language.helpers.registry import Axes, Function, Number, Tensor, helper
from saturant.engine.language.vocabulary import elementwise_op
from saturant.graph.dtypes import FLOATS, HALVES, INTEGERS, SIGNED, UNSIGNED, DType, Scalar
from saturant.graph.errors import ModelError
from saturant.graph.ops.base import infer
from saturant.graph.ops.named import matmul_contraction as _matmul_contraction
from saturant.graph.sizes.expr import Expr, Shape, Size, product
from saturant.graph.types import Contraction, TensorType


@helper()
def shape(x: Tensor) -> Shape:
    """The shape."""
    return x.shape


@helper()
def rank(x: Tensor) -> int:
    """The number of axes."""
    return x.rank


@helper()
def dtype(x: Tensor) -> DType:
    """The dtype, which compares with strings such as "f32"."""
    return x.dtype


@helper()
def dim(x: Tensor, axis: int) -> Size | None:
    """The size of an axis. A negative axis counts from the end."""
    return x.shape[axis] if -x.rank <= axis < x.rank else None


@helper()
def elements(x: Tensor) -> Size:
    """The number of elements."""
    return x.elements


@helper("bytes")
def byte_count(x: Tensor) -> Size:
    """The number of bytes."""
    return x.elements * x.dtype.bytes


@helper()
def elements_along(x: Tensor, axes: Axes) -> Size | None:
    """The product of the sizes of some axes."""
    return product(x.shape[a] for a in axes) if all(0 <= a < x.rank for a in axes) else None


@helper()
def is_float(x: Tensor) -> bool:
    """The dtype is a floating-point one."""
    return x.dtype in FLOATS


@helper()
def is_half(x: Tensor) -> bool:
    """The dtype is f16 or bf16, which are only moved and cast. `is-float` does not hold of them."""
    return x.dtype in HALVES


@helper()
def is_integer(x: Tensor) -> bool:
    """The dtype is a signed or unsigned integer."""
    return x.dtype in INTEGERS


@helper()
def is_signed(x: Tensor) -> bool:
    """The dtype is a signed integer."""
    return x.dtype in SIGNED


@helper()
def is_unsigned(x: Tensor) -> bool:
    """The dtype is an unsigned integer."""
    return x.dtype in UNSIGNED


@helper()
def is_bool(x: Tensor) -> bool:
    """The dtype is bool."""
    return x.dtype is DType.bool


@helper()
def has_static_shape(x: Tensor) -> bool:
    """No size is symbolic."""
    return x.is_static


@helper()
def is_empty(x: Tensor) -> bool:
    """A size is 0, and the tensor is not encoded."""
    return 0 in x.shape and x.encoding is None and not x.is_list


@helper()
def is_cast(function: Function) -> bool:
    """The function is a cast."""
    return isinstance(function, DType)


@helper()
def cast_to(dtype: DType) -> Function:
    """The function that casts to a dtype."""
    return dtype


@helper()
def cast_dtype(function: Function) -> DType | None:
    """The dtype that a cast gives."""
    return function if isinstance(function, DType) else None


@helper()
def dims(*sizes: Size) -> Shape:
    """The shape with these sizes."""
    return sizes


@helper()
def axes(*numbers: int) -> Axes:
    """The list of these axes."""
    return numbers


@helper()
def scalar(number: Number, like: Tensor) -> Scalar | None:
    """A number in a tensor's dtype: rounded for a float, and otherwise only if it fits."""
    if isinstance(number, Expr):
        return None
    if like.dtype in FLOATS:
        return Scalar.of(float(number), like.dtype)
    limits = np.iinfo(like.dtype.numpy) if like.dtype in INTEGERS else None
    low, high = (limits.min, limits.max) if limits else (0, 1)
    if not low <= number <= high or number != int(number):
        return None
    return Scalar.of(np.array(int(number), like.dtype.numpy), like.dtype)


@helper()
def number(value: Scalar) -> Number | None:
    """A scalar as a plain number. Both zeros are 0, and NaN has no answer."""
    plain = value.value
    return None if plain != plain else normal(plain + 0)


@helper()
def is_normal(value: Scalar) -> bool:
    """The scalar is a finite float that is neither zero nor subnormal."""
    if value.dtype not in FLOATS:
        return False
    return bool(np.finfo(value.dtype.numpy).tiny <= abs(value.array) < np.inf)


@helper()
def is_moderate(value: Scalar) -> bool:
    """The scalar is an integer, or a float between 2^-24 and 2^24 in magnitude: not a mask."""
    return value.dtype not in FLOATS or 2.0**-24 <= abs(value.value) <= 2.0**24


@helper()
def is_near(value: Scalar, number: Number) -> bool:
    """The scalar is a float within two roundings of the number."""
    if value.dtype not in FLOATS or isinstance(number, Expr):
        return False
    return abs(value.value - number) <= 2 * float(np.finfo(value.dtype.numpy).eps) * abs(number)


@helper()
def evaluate(function: Function, *operands: Scalar) -> Scalar | None:
    """An elementwise function of scalars."""
    op = elementwise_op(function)
    try:
        result = infer(op, [TensorType(x.dtype, ()) for x in operands])
    except ModelError:
        return None
    with np.errstate(all="ignore"):
        return Scalar.of(op.evaluate({}, *(x.array for x in operands)), result.dtype)


@helper()
def matmul_contraction(lhs: Tensor, rhs: Tensor) -> Contraction | None:
    """The contraction that MatMul stands for."""
    return _matmul_contraction(lhs.shape, rhs.shape) if min(lhs.rank, rhs.rank) >= 2 else None
