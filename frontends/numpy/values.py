"""What a traced value is, and how NumPy's arguments become tensors and sizes."""

from __future__ import annotations

import inspect
import operator
import os
import re
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import numpy as np

from saturant.frontends.common import sparse
from saturant.frontends.numpy.constants import Constants
from saturant.frontends.numpy.objects import is_constant, is_standard
from saturant.graph.builder import Builder
from saturant.graph.dtypes import INTEGERS, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Expr, Size, Symbol, as_atom, evaluate, symbol, symbols_of

#: A subclass of `np.ndarray` that defines none of these computes as a plain array does.
_HOOKS = re.compile(r"__(array_(ufunc|function|wrap)|r?(add|sub|mul|matmul|truediv|pow))__")
_PYTHON_TYPES = {DType.bool: bool, DType.i64: int, DType.f64: float}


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


@dataclass(eq=False)
class Storage:
    """The storage that an array and its views would share in NumPy."""

    is_input: bool = False
    writes: int = 0
    kind: type = np.ndarray
    """The class of the array and of its views."""


class NumpyValue:
    """A tensor that stands for a NumPy array or scalar, or for a Python number."""

    __slots__ = ("expr", "is_read_only", "is_scalar", "memory", "scope", "tensor", "weak", "writes")

    def __init__(
        self,
        scope: TraceScope,
        tensor: Tensor,
        memory: Storage | None = None,
        *,
        is_scalar: bool = False,
        weak: bool = False,
        expr: Expr | None = None,
        is_read_only: bool = False,
    ) -> None:
        self.scope = scope
        self.tensor = tensor
        self.memory = memory or Storage()
        self.writes = self.memory.writes
        """The writes to its memory that `tensor` reflects."""
        self.is_scalar = tensor.rank == 0 and (is_scalar or weak)
        """Whether it is a scalar, and not an array of rank 0."""
        self.is_read_only = is_read_only
        self.weak = weak
        """Whether it is a Python number, which takes its dtype from the other operands."""
        self.expr = expr
        """The symbolic size that it is, if it is one."""

    @property
    def kind(self) -> type:
        """The class of what it stands for."""
        dtype = self.tensor.dtype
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
        return _PYTHON_TYPES[x.tensor.dtype] if x.weak else None
    return type(x) if type(x) in (bool, int, float) else None


def dtype_of(x: Any) -> np.dtype[Any]:
    return x.tensor.dtype.numpy if isinstance(x, NumpyValue) else np.asarray(x).dtype


def result_type(*operands: Any) -> np.dtype[Any]:
    """NumPy's promotion, in which Python numbers are weak."""
    kinds = [kind() if (kind := python_type(x)) else dtype_of(x) for x in operands]
    return np.result_type(*kinds)


def size_of(x: Any) -> Size:
    """An int or a symbolic size."""
    return x.expr if isinstance(x, NumpyValue) and x.expr is not None else operator.index(x)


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


class TraceScope:
    """One trace in progress."""

    def __init__(
        self,
        loose: Mapping[str, int] | None = None,
        is_provisional: bool = False,
        constants: Constants | None = None,
    ) -> None:
        self.builder = Builder()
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
        self.builder.source = user_line()
        for name in sorted(names):
            self.builder.require_equal(symbol(name), self._loose[name])
        return evaluate(size, self._loose)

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
            if isinstance(x, np.ndarray) and type(x) not in (np.ndarray, np.memmap):
                self._admit(type(x))
            if dtype is not None and python_type(x):
                with np.errstate(over="ignore"):
                    x = np.array(x, dtype)
            node = self.constants.node(self.builder, x, " in ".join(self._operations))
            tensor = Tensor(self.builder, node)
            return tensor if dtype is None else tensor.cast(DType.of(dtype))
        require(
            x.scope is self and self.is_open,
            "a traced value is used outside its own trace; a function must return what it "
            "computes, and not store it for later",
        )
        self.refusals.pop(id(x), None)
        require(
            x.writes == x.memory.writes,
            "this value may share memory with one that was since changed in place; "
            "write `y = y + ...` for `y += ...`, or take a .copy() first",
        )
        target = x.tensor.dtype if dtype is None else DType.of(dtype)
        if python_type(x) is int and target in INTEGERS - {DType.i64}:
            self._require_fit(x, target)
        return x.tensor.cast(target) if x.expr is None else scalar(self.builder, x.expr, target)

    def _admit(self, kind: type) -> None:
        names = (
            name for base in kind.__mro__[: kind.__mro__.index(np.ndarray)] for name in vars(base)
        )
        plain = not any(map(_HOOKS.fullmatch, names))
        require(plain, f"a {kind.__name__} is not supported; pass a plain array")
        self.has_subclasses = True

    def _require_fit(self, x: NumpyValue, dtype: DType) -> None:
        """NumPy never wraps a Python int."""
        limits = np.iinfo(dtype.numpy)
        low, high = int(limits.min), min(int(limits.max), 2**63 - 1)
        if x.expr is None:
            sparse.forbid((x.tensor < low) | (x.tensor > high), f"an int must fit {dtype.value}")
            return
        self.builder.require_at_most(low, x.expr)
        if dtype.bytes < 8:
            self.builder.require_at_most(x.expr, high)

    def promote(self, *operands: Any, dtype: Any = None, casting: Any = "unsafe") -> list[Tensor]:
        """Tensors of one dtype, for a function that takes Python numbers as arrays."""
        dtypes = [*map(dtype_of, operands)]
        common = np.result_type(*dtypes) if dtype is None else np.dtype(dtype)
        for given in dtypes:
            require(np.can_cast(given, common, casting), f"NumPy does not cast {given} to {common}")
        return [self.tensor(x, common) for x in operands]
