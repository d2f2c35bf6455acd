"""The object that a traced function receives in place of an array."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, NoReturn

import numpy as np

from saturant.frontends.numpy import algebra, indexing, reductions, sequences, shaping, ufuncs, weak
from saturant.frontends.numpy.values import (
    Memory,
    Scope,
    Value,
    python_type,
    result_type,
    user_line,
)
from saturant.frontends.tensor import Tensor, scalar
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.operation import require
from saturant.graph.sizes import Size, product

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
    np.ndim: operator.attrgetter("ndim"),
    np.result_type: result_type,
    np.shape: operator.attrgetter("shape"),
    np.size: _size,
}

#: The methods that are a function of the same name.
_METHOD_NAMES = """
    all any argmax argmin argsort clip copy cumprod cumsum diagonal dot max mean min nonzero prod
    ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""
_METHODS = {name: getattr(np, name) for name in _METHOD_NAMES.split()}

#: The keywords that ask for nothing when they are None.
_DEFAULTS = ("copy", "device", "out")

_INPUT_WRITTEN = "an input is never changed in place; write `x = x + ...` for `x += ...`"

_signature = cache(inspect.signature)


def _refuse(problem: str) -> NoReturn:
    raise ModelError(f"{user_line()}: {problem}")


class Tracer(Value):
    """Takes NumPy's operators, methods and functions, and records them in a graph."""

    __hash__ = None  # type: ignore[assignment]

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
        return self.ravel(order).copy()

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        return self.call(np.compress, condition, self, axis)

    def astype(self, dtype: Any, *, copy: bool = True) -> Any:
        same = not copy and np.dtype(dtype) == self.dtype
        return self if same else self.call(np.astype, self, np.dtype(dtype))

    def __getattr__(self, name: str) -> Any:
        if name in _METHODS:
            return partial(self.call, _METHODS[name], self)
        if name in ("item", "tolist"):
            self._unknown(f".{name}()")
        if not name.startswith("_") and hasattr(np.ndarray, name):
            _refuse(f"the array attribute .{name} is not supported")
        raise AttributeError(f"a traced array has no attribute {name!r}")

    def __repr__(self) -> str:
        return str(self.expr or f"traced {self.scope.builder.type(self.tensor.node)}")

    def __copy__(self) -> Any:
        return self if self.is_scalar else self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a traced scalar has no length")
        if (length := self.scope.number(size := self.tensor.shape[0])) is None:
            _refuse(f"the length {size} is symbolic, so it cannot be counted; use x.shape[0]")
        return length

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key: Any) -> Tracer:
        entries = key if isinstance(key, tuple) else (key,)
        with self.scope.operation("indexing"):
            tensor = indexing.subscript(self.scope, self.scope.tensor(self), entries)
        is_scalar = tensor.rank == 0 and not any(entry is ... for entry in entries)
        memory = None if is_scalar or indexing.copies(entries) else self.memory
        return Tracer(self.scope, tensor, memory, is_scalar=is_scalar)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        _refuse("assigning to elements is not supported; use np.where or np.concatenate")

    def _unknown(self, use: str) -> NoReturn:
        if self.expr is not None:
            _refuse(
                f"{use} needs a number, but the size {self.expr} is symbolic; pin an input's size "
                "with shapes=, or use np.zeros_like(x, shape=...) or np.arange(..., like=x)"
            )
        if self.weak:
            _refuse(
                f"{use} needs a number, but a float argument or a size varies from call to call; "
                "use NumPy's functions, such as np.where and np.sqrt, or close over the number"
            )
        _refuse(
            f"{use} needs a value that is known only when the program runs; use np.where for a "
            "choice, np.take(table, indices) for a lookup, and np.stack to join traced values"
        )

    def __bool__(self) -> NoReturn:
        self._unknown("a Python condition")

    def __float__(self) -> NoReturn:
        self._unknown("float()")

    def __index__(self) -> int:
        if self.expr is None or (number := self.scope.number(self.expr)) is None:
            self._unknown("a Python int")
        return number

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._unknown("conversion to a NumPy array")

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if function in _QUERIES:
            return _QUERIES[function](*args, **kwargs)
        return self.call(function, *args, **kwargs)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Trace one of NumPy's functions."""
        with self.scope.operation(f"{function.__module__}.{function.__name__}"):
            require(function in FUNCTIONS, "it is not supported; write it with other functions")
            kwargs = {k: x for k, x in kwargs.items() if not (k in _DEFAULTS and x is None)}
            _signature(FUNCTIONS[function]).bind(self.scope, *args, **kwargs)
            result = FUNCTIONS[function](self.scope, *args, **kwargs)
        memory = _shared_memory(function, args, kwargs)
        if isinstance(result, list | tuple):
            return type(result)(Tracer(self.scope, tensor, memory) for tensor in result)
        is_scalar = function in reductions.FUNCTIONS or function in (
            np.dot,
            np.clip,
            np.digitize,
            np.searchsorted,
        )
        return Tracer(self.scope, result, memory, is_scalar=is_scalar)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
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
                operands = (a[..., *[None] * b.ndim], b)
            result = ufuncs.apply(self.scope, ufunc, operands, dtype)
            if out is None:
                return Tracer(self.scope, result, is_scalar=True)
            problem = "a NumPy array cannot hold traced values; write `y = y + ...` for `y += ...`"
            require(isinstance(out[0], Tracer), problem)
            return out[0].overwrite(result)

    def overwrite(self, result: Tensor) -> Tracer:
        """Change this array in place. Any other view of its memory can no longer be used."""
        require(not self.memory.is_input, _INPUT_WRITTEN)
        fits = np.can_cast(result.dtype.numpy, self.dtype, "same_kind")
        # With rank 0 it may be a scalar, which NumPy would promote and leave unchanged.
        fits = fits if self.ndim else result.dtype is self.tensor.dtype
        require(fits, f"a {result.dtype.value} result cannot be stored in place as {self.dtype}")
        tensor = result.cast(self.scope.tensor(self).dtype).broadcast(self.tensor.shape)
        self.memory.writes += 1
        if self.ndim == 0:
            return Tracer(self.scope, tensor, self.memory)
        self.tensor, self.writes = tensor, self.memory.writes
        return self


def _shared_memory(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Memory | None:
    """The memory that a function's result may be a view of."""
    if function in shaping.VIEWS or (function is np.einsum and len(args) == 2):
        arguments = [*args, *kwargs.values()]
        traced = (x.memory for x in arguments if isinstance(x, Value) and not x.weak)
        return next(traced, Memory(is_input=True))
    return None


def traced_size(scope: Scope, size: Size) -> Any:
    """A size as the function sees it: an int, or a stand-in for one."""
    if isinstance(size, int):
        return size
    return Tracer(scope, scalar(scope.builder, size, DType.i64), weak=True, expr=size)


def _on_numbers(scope: Scope, ufunc: np.ufunc, operands: Sequence[Any]) -> Any:
    with scope.operation(ufunc.__name__):
        result = weak.apply(scope, ufunc, operands)
        if isinstance(result, Tensor):
            return Tracer(scope, result, weak=True)
        return traced_size(scope, result)


def _operate(self: Tracer, ufunc: np.ufunc, *operands: Any) -> Any:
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
        if all(x.is_scalar if isinstance(x, Value) else np.isscalar(x) for x in operands):
            roots = False
        elif base is self and type(exponent) is int and exponent == 2:
            ufunc, operands = np.square, operands[:1]
        elif base is self and python_type(exponent) is float and self.dtype.kind == "f":
            roots = True
    with self.scope.operation(ufunc.__name__):
        result = ufuncs.apply(self.scope, ufunc, operands, roots=roots)
    return Tracer(self.scope, result, is_scalar=True)


def _define(name: str, ufunc: np.ufunc) -> None:
    """Give `Tracer` an operator, with its reflected and in-place forms if it has them."""

    def in_place(self: Tracer, other: Any) -> Any:
        if self.is_scalar:
            return _operate(self, ufunc, self, other)
        return self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,))

    setattr(Tracer, f"__{name}__", lambda self, *other: _operate(self, ufunc, self, *other))
    if hasattr(np.ndarray, f"__i{name}__"):
        setattr(Tracer, f"__r{name}__", lambda self, other: _operate(self, ufunc, other, self))
        setattr(Tracer, f"__i{name}__", in_place)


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

for _name, _ufunc in _OPERATORS.items():
    _define(_name, _ufunc)
