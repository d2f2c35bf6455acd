"""What a traced value is, and how NumPy's arguments become tensors and sizes."""

from __future__ import annotations

import inspect
import operator
import os
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType
from typing import Any

import numpy as np

from saturant.frontends.common import sparse
from saturant.frontends.common.closures import Closure
from saturant.frontends.common.updates import Steps
from saturant.frontends.numpy.constants import Constants
from saturant.frontends.numpy.memory.storage import Storage
from saturant.frontends.numpy.memory.strides import Strided
from saturant.frontends.numpy.objects import is_constant, is_standard
from saturant.graph.builder import Builder
from saturant.graph.dtypes import INTEGERS, Array, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Expr, Size, Symbol, as_atom, evaluate, symbol, symbols_of

#: A subclass of `np.ndarray` that defines none of these computes as a plain array does.
_HOOKS = re.compile(r"__(array_(ufunc|function|wrap)|r?(add|sub|mul|matmul|truediv|pow))__")
_PYTHON_TYPES = {DType.bool: bool, DType.i64: int, DType.f64: float}
_SEQUENCES = (list, tuple)
#: NumPy makes no array of a deeper list, which may hold itself.
_DEEPEST_LIST = 64
#: The guess, for costs, at a size that is computed from data.
_TYPICAL_COUNT = 16

CONSTANT_WRITTEN = (
    "traced values can be written only to an array that the function made; "
    "write to a copy of this one, as after `y = w.copy()`"
)


def is_users(module: dict[str, Any]) -> bool:
    """Whether the globals of a frame are those of the user's code."""
    name = module.get("__name__")
    return not is_constant(name) and not is_standard(name)


def user_frame() -> FrameType | None:
    """The innermost frame of the user's code."""
    frame = inspect.currentframe()
    while frame is not None and not is_users(frame.f_globals):
        frame = frame.f_back
    return frame


def user_line() -> str:
    """The innermost line of the user's code on the stack, as `file.py:line`."""
    frame = user_frame()
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else "?"


class _Activity(threading.local):
    is_tracing = False
    scope: TraceScope | None = None
    """The trace that a value joins if it has no traced operand."""


#: Tells whether this thread is running a function on tracers.
activity = _Activity()


class NumpyValue:
    """A tensor that stands for a NumPy array or scalar, or for a Python number."""

    __slots__ = (
        "_writes",
        "expr",
        "form",
        "is_read_only",
        "is_scalar",
        "memory",
        "scope",
        "steps",
        "weak",
    )

    def __init__(
        self,
        scope: TraceScope,
        tensor: Tensor,
        memory: Storage | None = None,
        *,
        steps: Steps = (),
        is_scalar: bool = False,
        weak: bool = False,
        expr: Expr | None = None,
        is_read_only: bool = False,
    ) -> None:
        self.scope = scope
        self.form = tensor
        """A tensor of its type, whose elements may be out of date."""
        self.memory = memory = memory or Storage()
        memory.first = memory.first or tensor
        self.steps = steps
        """What leads to it from the array that its memory was made for."""
        self._writes = 0
        """The writes to its memory that `form` reflects."""
        self.is_scalar = tensor.rank == 0 and (is_scalar or weak)
        """Whether it is a scalar, and not an array of rank 0."""
        self.is_read_only = is_read_only
        self.weak = weak
        """Whether it is a Python number, which takes its dtype from the other operands."""
        self.expr = expr
        """The symbolic size that it is, if it is one."""

    @property
    def tensor(self) -> Tensor:
        """Its elements as they are now."""
        memory = self.memory
        memory.require_current()
        if self._writes != memory.writes:
            self.form, self._writes = memory.read(self.steps), memory.writes
        return self.form

    def may_share(self, other: Any) -> None:
        """Note of a new array that outside a trace it would be some view of another."""
        is_traced = isinstance(other, NumpyValue)
        self.memory = other.memory.perhaps_shared(None) if is_traced else Storage(constant=other)
        self.memory.first = self.form

    @property
    def ndim(self) -> int:
        return self.form.rank

    @property
    def layout(self) -> Strided:
        return self.memory.layout(self.steps, self.form.shape)

    @property
    def kind(self) -> type:
        """The class of what it stands for."""
        dtype = self.form.dtype
        if self.weak:
            return _PYTHON_TYPES.get(dtype, dtype.numpy.type)
        return dtype.numpy.type if self.is_scalar else self.memory.kind


class RaggedArray:
    """What `Jagged` is to the modules beneath it. A traced operand leaves an operation to it."""

    __slots__ = ("lengths", "values")

    values: Any
    """All rows, one after another along the first axis."""
    lengths: Any
    """An integer for each row."""
    is_text = False
    """Whether each row is the bytes of a string."""

    @property
    def holds_text(self) -> bool:
        return self.is_text or isinstance(self.values, RaggedArray)


def python_type(x: Any) -> type | None:
    """The type of Python number that `x` is or stands for."""
    if isinstance(x, NumpyValue):
        return _PYTHON_TYPES[x.form.dtype] if x.weak else None
    return type(x) if type(x) in (bool, int, float) else None


def first_traced(x: Any, depth: int = 0) -> Any:
    """`x` if it is a traced value, or else the first in its nested lists and tuples, or None."""
    if isinstance(x, NumpyValue):
        return x
    if type(x) not in _SEQUENCES or depth > _DEEPEST_LIST:
        return None
    if not any(kind in _SEQUENCES or issubclass(kind, NumpyValue) for kind in set(map(type, x))):
        return None
    found = (first_traced(item, depth + 1) for item in x)
    return next((item for item in found if item is not None), None)


def dtype_of(x: Any) -> np.dtype[Any]:
    if isinstance(x, NumpyValue):
        return x.form.dtype.numpy
    if first_traced(x) is not None:
        return np.result_type(*set(map(dtype_of, x)))
    return np.asarray(x).dtype


def result_type(*operands: Any) -> np.dtype[Any]:
    """NumPy's promotion, in which Python numbers are weak."""
    kinds = [kind() if (kind := python_type(x)) else dtype_of(x) for x in operands]
    return np.result_type(*kinds)


def is_datum(x: Any) -> bool:
    """Whether it is one integer that only running the program can tell."""
    is_number = isinstance(x, NumpyValue) and x.ndim == 0 and x.expr is None
    return is_number and x.form.dtype in INTEGERS


def signed(x: NumpyValue) -> Tensor:
    """An integer as an i64, which stays beyond every size if it was."""
    tensor = x.scope.tensor(x)
    tensor = tensor.apply("Min", 2**63 - 1) if tensor.dtype is DType.u64 else tensor
    return tensor.cast(DType.i64)


def size_of(x: Any) -> Size:
    """An int or a symbolic size. One from data is the difference of two counts."""
    if isinstance(x, NumpyValue) and x.expr is not None:
        return x.scope.size(x, x.expr)
    if is_datum(x):
        number = signed(x)
        above, below = (y.apply("Max", 0).node for y in (number, -number.apply("Max", 1 - 2**63)))
        return number.builder.count(above, _TYPICAL_COUNT) - number.builder.count(below, 0)
    return operator.index(x)


def _listed(x: Any) -> list[Any]:
    return list(x) if isinstance(x, tuple | list | range) or np.ndim(x) else [x]


def sizes_of(x: Any) -> list[Size]:
    """One size or several."""
    return [size_of(size) for size in _listed(x)]


def ints_of(x: Any) -> list[int]:
    """One int or several."""
    return [operator.index(number) for number in _listed(x)]


def axes_of(x: Any) -> list[int] | None:
    """One axis or several, or None for all."""
    return None if x is None else ints_of(x)


class ColumnsMet(BaseException):
    """Ends a trace that must start again. No `except Exception` in the function stops it."""


class Untranslated(ModelError):
    """A translation lacks an option of its function, which NumPy may then run as a task."""


def translates(condition: bool, problem: str) -> None:
    if not condition:
        raise Untranslated(problem)


class TraceScope:
    """One trace in progress."""

    def __init__(
        self,
        loose: Mapping[str, int] | None = None,
        is_provisional: bool = False,
        constants: Constants | None = None,
    ) -> None:
        self.builder = Builder()
        """That of the innermost body of a branch or a loop, or else of the function."""
        self.bodies: list[tuple[Builder, Closure]] = []
        """Those that are being traced, from the outermost in, with the builder around each."""
        self.want: Callable[[Array | None], None] = lambda array: None
        """Hears that the current expression failed for a real array in it, which may be given."""
        self.made: Callable[[Array, FrameType], Any] = lambda array, frame: array
        """Hears that a frame made a real array, and gives what it is to get."""
        self.constants = constants or Constants()
        self.is_open = True
        self.refusals: dict[Hashable, Exception] = {}
        """What was raised at the function, which must not catch it and carry on."""
        self.questions: dict[Hashable, NumpyValue] = {}
        """The values whose class the function has looked at."""
        self.has_subclasses = False
        """Whether a constant had a class that NumPy would hand on to results."""
        self._loose = loose or {}
        """The example sizes of the symbols that the function may have as numbers."""
        self._is_provisional = is_provisional
        self._operations: list[str] = []

    def meet_columns(self) -> None:
        """Give up a trace whose sizes are static only because it had no columns."""
        if self._is_provisional and self.is_open:
            raise ColumnsMet

    def is_loose(self, size: Size) -> bool:
        """Whether it is the first size of an array that goes with columns."""
        return isinstance(atom := as_atom(size), Symbol) and atom.name in self._loose

    def number(self, size: Size) -> int | None:
        """A size as a number, which every call must then keep to, if it can be one."""
        names = symbols_of(size)
        if not names <= self._loose.keys():
            return None
        root = self._root
        root.source = user_line()
        for name in sorted(names):
            root.require_equal(symbol(name), self._loose[name])
        return evaluate(size, self._loose)

    @property
    def _root(self) -> Builder:
        return self.bodies[0][0] if self.bodies else self.builder

    @contextmanager
    def inside(self, body: Closure) -> Iterator[None]:
        """Record in the body of a branch or a loop."""
        self.bodies.append((self.builder, body))
        body.builder.source, self.builder = self.builder.source, body.builder
        try:
            yield
        finally:
            self.builder = self.bodies.pop()[0]

    def _between(self, builder: Builder) -> list[Closure]:
        """The bodies through which a value of this builder comes to the current one."""
        if builder is self.builder:
            return []
        around = [outer for outer, _ in self.bodies]
        require(builder in around, "a value is used outside the branch or the loop that made it")
        return [body for _, body in self.bodies[around.index(builder) :]]

    def _captured(self, x: Tensor) -> Tensor:
        for body in self._between(x.builder):
            x = body.capture(x)
        return x

    def size(self, x: NumpyValue, size: Size) -> Size:
        """One of a value's sizes, in the current body's terms."""
        for body in self._between(x.form.builder) if self.bodies else ():
            size = body.inside(size)
        return size

    def local(self, x: NumpyValue) -> NumpyValue:
        """A value of which a view can be taken here. That reads none of its elements."""
        require(
            x.scope is self and self.is_open,
            "a traced value is used outside its own trace; a function must return what it "
            "computes, and not store it for later",
        )
        self.refusals.pop(id(x), None)
        if x.form.builder is self.builder:
            return x
        order = x.memory.order if not x.steps else None
        memory = Storage(kind=x.memory.kind, order=order, is_outer=True)
        tensor = self._captured(x.tensor)
        return NumpyValue(self, tensor, memory, is_scalar=x.is_scalar, weak=x.weak)

    def write(self, x: NumpyValue, new: Tensor, steps: Steps = ()) -> None:
        """Replace the elements of an array, or those of the view of it that the steps lead to."""
        x = self.local(x)
        memory = x.memory
        if memory.constant is not None:
            self.want(memory.constant)
            raise ModelError(CONSTANT_WRITTEN)
        require(not x.is_scalar and not x.is_read_only, "the array is read-only")
        require(
            not memory.is_input,
            "an argument is never changed in place; write to a copy, as after `x = x.copy()`",
        )
        require(
            not memory.is_outer,
            "a branch or a loop cannot write to an array from outside; pass it in and return it",
        )
        memory.require_current()
        memory.write(x.steps + steps, new)

    @contextmanager
    def operation(self, name: str) -> Iterator[None]:
        """Attribute new nodes, and any error, to the user's current line."""
        self.builder.source = line = user_line()
        self._operations.append(name)
        try:
            yield
        except Exception as error:
            if len(self._operations) > 1:
                raise
            if isinstance(error, ModelError | TypeError | ValueError | ArithmeticError):
                error = ModelError(f"{line}: {name}: {str(error).removeprefix(f'{line}: ')}")
            raise self.refusals.setdefault(object(), error) from None
        finally:
            self._operations.pop()

    def tensor(self, x: Any, dtype: Any = None) -> Tensor:
        """A traced value or a constant as a tensor, converted to a dtype if one is given."""
        if not isinstance(x, NumpyValue):
            if first_traced(x) is not None:
                dtype = dtype_of(x) if dtype is None else dtype
                return layout.stack([self.tensor(item, dtype) for item in x], 0)
            if isinstance(x, np.ndarray) and type(x) not in (np.ndarray, np.memmap):
                self._admit(type(x))
            if dtype is not None and python_type(x):
                with np.errstate(over="ignore"):
                    x = np.array(x, dtype)
            root = self._root
            root.source = self.builder.source
            node = self.constants.node(root, x, " in ".join(self._operations))
            tensor = self._captured(Tensor(root, node))
            return tensor if dtype is None else tensor.cast(DType.of(dtype))
        tensor, size = self.local(x).tensor, None if x.expr is None else size_of(x)
        target = tensor.dtype if dtype is None else DType.of(dtype)
        if python_type(x) is int and target in INTEGERS - {DType.i64}:
            self._require_fit(tensor, size, target)
        return tensor.cast(target) if size is None else scalar(self.builder, size, target)

    def _admit(self, kind: type) -> None:
        names = (
            name for base in kind.__mro__[: kind.__mro__.index(np.ndarray)] for name in vars(base)
        )
        plain = not any(map(_HOOKS.fullmatch, names))
        require(plain, f"a {kind.__name__} is not supported; pass a plain array")
        self.has_subclasses = True

    def _require_fit(self, x: Tensor, size: Size | None, dtype: DType) -> None:
        """NumPy never wraps a Python int."""
        limits = np.iinfo(dtype.numpy)
        low, high = int(limits.min), min(int(limits.max), 2**63 - 1)
        if size is None:
            sparse.forbid((x < low) | (x > high), f"an int must fit {dtype.value}")
            return
        self.builder.require_at_most(low, size)
        if dtype.bytes < 8:
            self.builder.require_at_most(size, high)

    def promote(self, *operands: Any, dtype: Any = None, casting: Any = "unsafe") -> list[Tensor]:
        """Tensors of one dtype, for a function that takes Python numbers as arrays."""
        dtypes = [*map(dtype_of, operands)]
        common = np.result_type(*dtypes) if dtype is None else np.dtype(dtype)
        for given in dtypes:
            require(np.can_cast(given, common, casting), f"NumPy does not cast {given} to {common}")
        return [self.tensor(x, common) for x in operands]
