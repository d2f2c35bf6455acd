"""The object that a traced function receives in place of an array."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from saturant.frontends.common.updates import steps_between
from saturant.frontends.numpy.bytecode import has_identity_test_of_bools, is_assigning, is_calling
from saturant.frontends.numpy.memory.storage import Storage
from saturant.frontends.numpy.memory.strides import C_ORDER
from saturant.frontends.numpy.operators import (
    algebra,
    aliasing,
    assignment,
    fallback,
    formulas,
    indexing,
    reductions,
    sequences,
    shaping,
    statistics,
    ufuncs,
    weak,
)
from saturant.frontends.numpy.operators.aliasing import Residence
from saturant.frontends.numpy.stand_ins import StandIn
from saturant.frontends.numpy.values import (
    NumpyValue,
    RaggedArray,
    TraceScope,
    Untranslated,
    python_type,
    result_type,
    user_frame,
)
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Size, product
from saturant.graph.tasks.numpy_calls import FUNCTION_NAMES

_FORMULAS = formulas.FORMULAS | statistics.FORMULAS
FUNCTIONS = {
    **algebra.FUNCTIONS,
    **assignment.WRITERS,
    **indexing.FUNCTIONS,
    **reductions.FUNCTIONS,
    **sequences.FUNCTIONS,
    **shaping.FUNCTIONS,
    **shaping.VIEWS,
    **_FORMULAS,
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
    put ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""

#: The keywords that ask for nothing when they are None.
_DEFAULTS = ("device", "like")

_SETTERS = ("__setitem__", "setitem")

_signature = cache(inspect.signature)


class Tracer(StandIn):
    """Takes NumPy's operators, methods and functions, and records them in a graph."""

    __slots__ = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.form.dtype.numpy

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(self._seen, self.form.shape))

    @property
    def size(self) -> Any:
        return self._seen(product(self.form.shape))

    def _seen(self, size: Size) -> Any:
        return traced_size(self.scope, self.scope.size(self, size))

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> Any:
        return self.size * self.itemsize

    @property
    def flat(self) -> _Flat:
        return _Flat(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.call(np.putmask, self, self.call(np.ones_like, self, bool), value)

    @property
    def real(self) -> Any:
        return self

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
        return self.copy(order).ravel(order)

    def compress(self, condition: Any, *args: Any, **options: Any) -> Any:
        return self.call(np.compress, condition, self, *args, **options)

    def copy(self, order: str = "C") -> Any:
        return self if self.is_scalar else self.call(np.copy, self, order)

    def astype(self, dtype: Any, order: Any = "K", *args: Any, **options: Any) -> Any:
        return self.call(np.astype, self, dtype, *args, order=order, **options)

    def conjugate(self) -> Any:
        return self

    conj = conjugate

    def fill(self, value: Any) -> None:
        self._assign(..., value)

    def sort(self, *args: Any, **options: Any) -> None:
        self._assign(..., self.call(np.sort, self, *args, **options))

    def __repr__(self) -> str:
        return str(self.expr or f"traced {self.form.builder.type(self.form.node)}")

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def _round(self, ndigits: int | None = None) -> Any:
        if self.weak and ndigits is not None:  # Python rounds by the decimal digits.
            self.unknown("round() to some digits")
        if ndigits is not None:
            return self.call(np.round, self, ndigits)
        with self.scope.operation("round"):
            array, whole = _Lift(self.scope), np.rint(self) if self.dtype.kind == "f" else self
            statistics.forbid(~(abs(array(whole, float)) < 2.0**63), "an int must fit 64 bits")
            return array.number(array(whole, np.int64))

    def _length(self) -> int:
        if self.ndim == 0:
            raise TypeError("len() of unsized object")
        if (length := self.scope.number(size := self.form.shape[0])) is None:
            self.refuse(f"the length {size} is symbolic, so it cannot be counted; use x.shape[0]")
        return length

    def _iterate(self) -> Iterator[Any]:
        if self.ndim == 0:
            self.tell_kind()
            raise TypeError("iteration over a 0-d array")
        return (self._subscript(at) for x in [self] for at in range(x._length()))

    def _subscript(self, key: Any) -> Tracer:
        entries, scope = key if isinstance(key, tuple) else (key,), self.scope
        with scope.operation("indexing"):
            base = scope.local(self)
            chosen = indexing.select(scope, base.form, entries)
            is_copy = base.is_scalar or indexing.copies(entries)
            form = chosen.view if is_copy else chosen.read(scope)
            steps = steps_between(base.form, form) or ()
            view = _placed(scope, form, aliasing.view(base, steps))
            stays_array = any(entry is ... for entry in entries)
            if not is_copy and (form.rank or stays_array):
                return view
            picked = chosen._replace(view=view.tensor).read(scope) if is_copy else view.tensor
        is_regular = chosen.axis == 0 and aliasing.are_row_major([view, *entries])
        memory = aliasing.new(picked, C_ORDER if is_regular else None)
        return Tracer(scope, picked, memory, is_scalar=not stays_array)

    def _set(self, key: Any, value: Any) -> None:
        frame = sys._getframe(1)
        if not is_assigning(frame) and not any(is_calling(frame, name) for name in _SETTERS):
            # A shuffle would swap its rows as it does a list's, and so lose some.
            self.refuse("native code cannot write to a traced array")
        self._assign(key, value)

    def _assign(self, key: Any, value: Any) -> None:
        with self.scope.operation("assignment"):
            assignment.assign(self.scope, self, key, value)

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
        scope, name = self.scope, f"{function.__module__}.{function.__name__}"
        with scope.operation(name):
            args, kwargs = _out_by_name(function, args, kwargs)
            out = kwargs.pop("out", None)
            if function == np.nan_to_num and not kwargs.pop("copy", True):
                out = None if self.is_scalar or self.dtype.kind in "biu" else self
            kwargs = {k: x for k, x in kwargs.items() if not (k in _DEFAULTS and x is None)}
            try:
                result = _translate(scope, function, args, kwargs)
            except Untranslated:
                if name not in FUNCTION_NAMES:
                    raise
                result = _as_task(scope, name, args, kwargs)
            return result if out is None else _stored(scope, out, result)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        self.forget_probes(sys._getframe(1))
        if _has_column(operands):
            return NotImplemented
        scope, outs = self.scope, options.pop("out", (None,) * ufunc.nout)
        if method == "reduce" and ufunc in reductions.UFUNC_REDUCTIONS:
            options = {"axis": 0, "out": outs[0]} | options
            return self.call(reductions.UFUNC_REDUCTIONS[ufunc], *operands, **options)
        with scope.operation(ufunc.__name__):
            if method == "at":
                return assignment.at(scope, ufunc, _Lift(scope)(operands[0]), *operands[1:])
            how = {}
            if method in ("__call__", "outer") and all(out is not None for out in outs):
                how = {key: options.pop(key) for key in ("casting", "where") if key in options}
            require("where" not in options or method == "reduce", "where= needs out=")
            result = _apply(scope, ufunc, method, operands, options)
            results = result if ufunc.nout > 1 else (result,)
            pairs = zip(outs, results, strict=True)
            results = tuple(x if out is None else _stored(scope, out, x, **how) for out, x in pairs)
            return results if ufunc.nout > 1 else results[0]


class _Flat:
    """`x.flat`: the elements in row-major order, whatever the layout."""

    def __init__(self, array: Tracer) -> None:
        self._array = array

    def __len__(self) -> int:
        return len(self._array.flatten())

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self._array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        elements = self._array.flatten()
        elements._assign(key, value)
        self._array._assign(..., elements.reshape(self._array.shape))


def _out_by_name(
    function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A call's arguments, with keywords for `out` and those after it."""
    with suppress(ValueError):  # It may have no signature, or no `out`.
        parameters = _signature(function).parameters.values()
        names = [x.name for x in parameters if x.kind <= x.POSITIONAL_OR_KEYWORD]
        at = names.index("out")
        if len(args) <= len(names):
            return args[:at], {**dict(zip(names[at:], args[at:], strict=False)), **kwargs}
    return args, {**kwargs}


def _placed(scope: TraceScope, tensor: Tensor, place: Residence) -> Tracer:
    return Tracer(scope, tensor, place.memory, steps=place.steps, is_read_only=place.is_read_only)


class _Lift:
    """Makes traced values, for the functions that are formulas."""

    def __init__(self, scope: TraceScope) -> None:
        self.scope = scope

    def __call__(self, x: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
        scope = self.scope
        if isinstance(x, np.ndarray):
            x = Tracer(
                scope, scope.tensor(x), Storage(constant=x, order=aliasing.layout_of(x).order)
            )
        is_array = isinstance(x, Tracer) and not x.is_scalar
        may_share = is_array and not copy and (dtype is None or np.dtype(dtype) == x.dtype)
        if may_share:
            strided = x.layout.transposed if order == "F" else x.layout
            if order not in ("C", "F") or strided.is_contiguous:
                return x
        require(copy is not False, "a copy cannot be avoided")
        tensor = scope.tensor(x, dtype)
        wanted = aliasing.named_order(order, tensor.rank, x)
        if may_share:
            return Tracer(
                scope, tensor, aliasing.copy_unless_proven(scope.local(x), tensor, wanted)
            )
        return Tracer(scope, tensor, aliasing.new(tensor, wanted))

    def size(self, size: Size) -> Any:
        return traced_size(self.scope, size)

    def number(self, x: Any) -> Any:
        return Tracer(self.scope, self.scope.tensor(x), weak=True)


def _translate(
    scope: TraceScope, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if function not in FUNCTIONS:
        raise Untranslated("it is not supported; write it with other functions")
    translation = FUNCTIONS[function]
    try:
        named = _signature(translation).bind(scope, *args, **kwargs).arguments
    except TypeError as error:
        raise Untranslated(str(error)) from None
    given = [*named.values()][1:]
    if function in _FORMULAS:
        return _of_formula(function, translation(_Lift(scope), *args, **kwargs))
    if function in assignment.WRITERS:
        named[[*named][1]] = _Lift(scope)(given[0])
        return translation(**named)
    result = translation(scope, *args, **kwargs)
    if isinstance(result, Tensor) and not result.rank and _gives_scalar(function, args, kwargs):
        return Tracer(scope, result, is_scalar=True)
    given = list(args) if function == np.einsum else given

    def array(x: Tensor) -> Tracer:
        return _placed(scope, x, aliasing.of_function(function, x, given, named))

    return type(result)(map(array, result)) if isinstance(result, list | tuple) else array(result)


def _of_formula(function: Any, result: Any) -> Any:
    """A statistic is a new array, whose layout NumPy chooses by steps of its own."""
    if function in statistics.FORMULAS and isinstance(result, Tracer) and not result.is_scalar:
        return Tracer(result.scope, result.tensor, aliasing.new(result.form, None))
    return result


def _as_task(scope: TraceScope, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    def wrap(x: Tensor, example: Any) -> Tracer:
        is_scalar, is_weak = not isinstance(example, np.ndarray), bool(python_type(example))
        return Tracer(scope, x, aliasing.new(x, None), is_scalar=is_scalar, weak=is_weak)

    return fallback.run(scope, name, args, kwargs, wrap)


def _apply(
    scope: TraceScope,
    ufunc: np.ufunc,
    method: str,
    operands: Sequence[Any],
    options: dict[str, Any],
) -> Any:
    """A ufunc or one of its methods, into new memory."""
    if method == "accumulate" and ufunc in sequences.ACCUMULATORS:
        scan = sequences.accumulate(ufunc, scope, *operands, **options)
        return Tracer(scope, scan, aliasing.of_ufunc(scan, operands, None))
    is_known = ufunc.__name__ in ufuncs.UFUNCS and options.keys() <= {"dtype"}
    if not is_known or method not in ("__call__", "outer"):
        return _as_task(scope, fallback.ufunc_name(ufunc, method), operands, options)
    if method == "outer":
        a, b = map(_Lift(scope), operands)
        operands = (a._subscript((..., *[None] * b.ndim)), b)
    result = ufuncs.apply(scope, ufunc, operands, options.get("dtype"))
    return Tracer(scope, result, aliasing.of_ufunc(result, operands, ufunc), is_scalar=True)


def _stored(scope: TraceScope, out: Any, result: Any, **how: Any) -> Any:
    """What a function does with `out=`."""
    is_array = isinstance(out, np.ndarray) or (isinstance(out, Tracer) and not out.is_scalar)
    require(is_array, "out= must be an array")
    require(
        np.ndim(result) <= out.ndim, "the result has more axes than the array that is to hold it"
    )
    assignment.store(scope, _Lift(scope)(out), result, **how)
    return out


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
    return Tracer(self.scope, result, aliasing.of_ufunc(result, operands, ufunc), is_scalar=True)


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
    "divmod": lambda a, b: (a // b, a % b),
    "rdivmod": lambda b, a: (a // b, a % b),
    "round": Tracer._round,
    "getitem": Tracer._subscript,
    "iter": Tracer._iterate,
    "len": Tracer._length,
    "setitem": Tracer._set,
}

for _name in _METHOD_NAMES.split():
    setattr(Tracer, _name, _method(getattr(np, _name)))
