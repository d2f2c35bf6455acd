"""The object that a traced function receives in place of an array."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from saturant.frontends.numpy.bytecode import has_identity_test_of_bools
from saturant.frontends.numpy.operators import (
    algebra,
    indexing,
    reductions,
    sequences,
    shaping,
    ufuncs,
    weak,
)
from saturant.frontends.numpy.stand_ins import StandIn
from saturant.frontends.numpy.values import (
    NumpyValue,
    RaggedArray,
    Storage,
    TraceScope,
    python_type,
    result_type,
    user_frame,
)
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Size, product

FUNCTIONS = {
    **algebra.FUNCTIONS,
    **indexing.FUNCTIONS,
    **reductions.FUNCTIONS,
    **sequences.FUNCTIONS,
    **shaping.FUNCTIONS,
    **shaping.VIEWS,
}


def _size(a: Tracer, axis: int | None = None) -> Any:
    return a.size if axis is None else a.shape[axis]


#: The functions that only look at types.
_QUERIES: Mapping[Any, Callable[..., Any]] = {
    np.iscomplexobj: lambda x: False,
    np.isrealobj: lambda x: True,
    np.ndim: operator.attrgetter("ndim"),
    np.result_type: result_type,
    np.shape: operator.attrgetter("shape"),
    np.size: _size,
}

#: The methods that are a function of the same name.
_METHOD_NAMES = """
    all any argmax argmin argsort clip cumprod cumsum diagonal dot max mean min nonzero prod
    ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""

#: The keywords that ask for nothing when they are None.
_DEFAULTS = ("copy", "device", "out")

_INPUT_WRITTEN = "an input is never changed in place; write `x = x + ...` for `x += ...`"

_signature = cache(inspect.signature)


#: The functions whose views NumPy does not let anyone write to.
_READ_ONLY = (np.broadcast_to, np.diagonal)


class Tracer(StandIn):
    """Takes NumPy's operators, methods and functions, and records them in a graph."""

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.tensor.dtype.numpy

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(traced_size(self.scope, size) for size in self.tensor.shape)

    @property
    def ndim(self) -> int:
        return self.tensor.rank

    @property
    def size(self) -> Any:
        return traced_size(self.scope, product(self.tensor.shape))

    @property
    def T(self) -> Any:
        return self.transpose()

    @property
    def mT(self) -> Any:
        return self.call(np.matrix_transpose, self)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return self.call(np.reshape, self, shape[0] if len(shape) == 1 else shape, **options)

    def transpose(self, *axes: Any) -> Any:
        return self.call(np.transpose, self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Any:
        return self.call(np.ravel, self, order).copy()

    def compress(self, condition: Any, *args: Any, **options: Any) -> Any:
        return self.call(np.compress, condition, self, *args, **options)

    def copy(self, order: str = "C") -> Any:
        return self if self.is_scalar else self.call(np.copy, self)

    def astype(self, dtype: Any, *args: Any, copy: bool = True, **options: Any) -> Any:
        same = not copy and np.dtype(dtype) == self.dtype
        return self if same else self.call(np.astype, self, np.dtype(dtype), *args, **options)

    def __repr__(self) -> str:
        return str(self.expr or f"traced {self.scope.builder.type(self.tensor.node)}")

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()

    def _length(self) -> int:
        if self.ndim == 0:
            raise TypeError("len() of unsized object")
        if (length := self.scope.number(size := self.tensor.shape[0])) is None:
            self.refuse(f"the length {size} is symbolic, so it cannot be counted; use x.shape[0]")
        return length

    def _iterate(self) -> Iterator[Any]:
        if self.ndim == 0:
            self.tell_kind()
            raise TypeError("iteration over a 0-d array")
        return (self._subscript(at) for x in [self] for at in range(x._length()))

    def _subscript(self, key: Any) -> Tracer:
        entries = key if isinstance(key, tuple) else (key,)
        with self.scope.operation("indexing"):
            tensor = indexing.subscript(self.scope, self.scope.tensor(self), entries)
        is_scalar = tensor.rank == 0 and not any(entry is ... for entry in entries)
        if is_scalar or self.is_scalar or indexing.copies(entries):
            return Tracer(self.scope, tensor, is_scalar=is_scalar)
        return Tracer(self.scope, tensor, self.memory, is_read_only=self.is_read_only)

    def _assign(self, key: Any, value: Any) -> NoReturn:
        self.refuse("assigning to elements is not supported; use np.where or np.concatenate")

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        self.forget_probes(sys._getframe(1))
        if _has_column(args):
            return NotImplemented
        if function in _QUERIES:
            with self.scope.operation(f"numpy.{function.__name__}"):
                return _QUERIES[function](*args, **kwargs)
        return self.call(function, *args, **kwargs)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Trace one of NumPy's functions."""
        with self.scope.operation(f"{function.__module__}.{function.__name__}"):
            require(function in FUNCTIONS, "it is not supported; write it with other functions")
            kwargs = {k: x for k, x in kwargs.items() if not (k in _DEFAULTS and x is None)}
            _signature(FUNCTIONS[function]).bind(self.scope, *args, **kwargs)
            result = FUNCTIONS[function](self.scope, *args, **kwargs)
        if isinstance(result, Tensor) and not result.rank and _gives_scalar(function, args, kwargs):
            return Tracer(self.scope, result, is_scalar=True)
        memory, is_read_only = _shared_memory(function, args, kwargs)
        array = partial(Tracer, self.scope, memory=memory, is_read_only=is_read_only)
        return (
            type(result)(map(array, result)) if isinstance(result, list | tuple) else array(result)
        )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        self.forget_probes(sys._getframe(1))
        if _has_column(operands):
            return NotImplemented
        if method == "reduce" and ufunc in reductions.UFUNC_REDUCTIONS:
            return self.call(reductions.UFUNC_REDUCTIONS[ufunc], *operands, **{"axis": 0} | options)
        with self.scope.operation(ufunc.__name__):
            if method == "accumulate" and ufunc in sequences.ACCUMULATORS:
                scan = sequences.accumulate(ufunc, self.scope, *operands, **options)
                return Tracer(self.scope, scan)
            require(method in ("__call__", "outer"), f"its method {method!r} is not supported")
            out, dtype = options.pop("out", None), options.pop("dtype", None)
            require(not options, f"the argument {next(iter(options), '')!r} is not supported")
            if method == "outer":
                a, b = (Tracer(self.scope, self.scope.tensor(x)) for x in operands)
                operands = (a._subscript((..., *[None] * b.ndim)), b)
            result = ufuncs.apply(self.scope, ufunc, operands, dtype)
            if out is None:
                return Tracer(self.scope, result, is_scalar=True)
            problem = "a NumPy array cannot hold traced values; write `y = y + ...` for `y += ...`"
            require(isinstance(out[0], Tracer), problem)
            return out[0].overwrite(result)

    def overwrite(self, result: Tensor) -> Tracer:
        """Change this array in place. Any other view of its memory can no longer be used."""
        require(not self.memory.is_input, _INPUT_WRITTEN)
        require(not self.is_scalar and not self.is_read_only, "the output is read-only")
        fits = np.can_cast(result.dtype.numpy, self.dtype, "same_kind")
        require(fits, f"a {result.dtype.value} result cannot be stored in place as {self.dtype}")
        tensor = result.cast(self.scope.tensor(self).dtype).broadcast(self.tensor.shape)
        self.memory.writes += 1
        self.tensor, self.writes = tensor, self.memory.writes
        return self


def _gives_scalar(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a result of rank 0 is a scalar. NumPy is asked, with arrays of one element."""

    def small(x: Any) -> Any:
        if isinstance(x, Tracer) and x.is_scalar:
            return x.kind(0)
        return np.zeros((1,) * x.ndim, x.dtype) if isinstance(x, Tracer | np.ndarray) else x

    if function in reductions.FUNCTIONS:
        return True
    try:
        result = function(*map(small, args), **{name: small(x) for name, x in kwargs.items()})
    except (IndexError, TypeError, ValueError):
        return True
    return not isinstance(result, np.ndarray)


def _shared_memory(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Storage | None, bool]:
    """The memory that a function's result may be a view of, and whether that view is read-only."""
    if function not in shaping.VIEWS and not (function is np.einsum and len(args) == 2):
        return None, False
    base = next(
        (x for x in (*args, *kwargs.values()) if isinstance(x, NumpyValue) and not x.weak), None
    )
    if base is None:
        return Storage(is_input=True), False
    return base.memory, base.is_read_only or function in _READ_ONLY


def traced_size(scope: TraceScope, size: Size) -> Any:
    """A size as the function sees it: an int, or a stand-in for one."""
    if isinstance(size, int):
        return size
    return Tracer(scope, scalar(scope.builder, size, DType.i64), weak=True, expr=size)


def _on_numbers(scope: TraceScope, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    with scope.operation(ufunc.__name__):
        result = weak.apply(scope, ufunc, operands)
        if not isinstance(result, Tensor):
            return traced_size(scope, result)
    number = Tracer(scope, result, weak=True)
    frame = user_frame()
    if result.dtype is DType.bool and frame and has_identity_test_of_bools(frame.f_code):
        # Nothing tells of `is True`. So unless it is computed with, it was used for that.
        with suppress(ModelError):
            number.unknown("`is True` or `case True`", id(number))
    return number


def _has_column(operands: Sequence[Any]) -> bool:
    return any(isinstance(x, RaggedArray) for x in operands)


def _operate(self: Tracer, ufunc: np.ufunc, *operands: Any) -> Any:
    if _has_column(operands):
        return NotImplemented
    if any(x is None or isinstance(x, str) for x in operands):
        if self.weak or ufunc not in (np.equal, np.not_equal):
            return NotImplemented
        answer = np.bool_(ufunc is np.not_equal)
        return self.call(np.full_like, self, answer, bool) if self.ndim else answer
    if all(map(python_type, operands)):
        return _on_numbers(self.scope, ufunc, operands)
    roots = None
    if ufunc is np.power:
        # The operator has shortcuts of its own, which show in dtypes and special values.
        base, exponent = operands
        if all(x.is_scalar if isinstance(x, NumpyValue) else np.isscalar(x) for x in operands):
            roots = False
        elif base is self and type(exponent) is int and exponent == 2:
            ufunc, operands = np.square, operands[:1]
        elif base is self and self.dtype.kind == "f" and np.ndim(exponent) == 0:
            roots = python_type(exponent) is float or self.dtype.itemsize > 2
    with self.scope.operation(ufunc.__name__):
        result = ufuncs.apply(self.scope, ufunc, operands, roots=roots)
    return Tracer(self.scope, result, is_scalar=True)


def _define(name: str, ufunc: np.ufunc) -> dict[str, Any]:
    """An operator, with its reflected and in-place forms."""

    def in_place(self: Tracer, other: Any) -> Any:
        return self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,))

    forms: dict[str, Any] = {name: lambda self, *other: _operate(self, ufunc, self, *other)}
    if hasattr(np.ndarray, f"__i{name}__"):
        forms[f"r{name}"] = lambda self, other: _operate(self, ufunc, other, self)
        forms[f"i{name}"] = in_place
    return forms


def _method(function: Any) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self.call(function, self, *args, **kwargs)


_OPERATORS: Mapping[str, np.ufunc] = {
    "abs": np.absolute,
    "add": np.add,
    "and": np.bitwise_and,
    "eq": np.equal,
    "floordiv": np.floor_divide,
    "ge": np.greater_equal,
    "gt": np.greater,
    "invert": np.invert,
    "le": np.less_equal,
    "lshift": np.left_shift,
    "lt": np.less,
    "matmul": np.matmul,
    "mod": np.remainder,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "or": np.bitwise_or,
    "pos": np.positive,
    "pow": np.power,
    "rshift": np.right_shift,
    "sub": np.subtract,
    "truediv": np.divide,
    "xor": np.bitwise_xor,
}

Tracer.special_methods = {
    **StandIn.special_methods,
    **{form: x for item in _OPERATORS.items() for form, x in _define(*item).items()},
    "getitem": Tracer._subscript,
    "iter": Tracer._iterate,
    "len": Tracer._length,
    "setitem": Tracer._assign,
}

for _name in _METHOD_NAMES.split():
    setattr(Tracer, _name, _method(getattr(np, _name)))
