"""Where each sort of Python object keeps its state."""

from __future__ import annotations

import _random
import _thread
import array
import collections
import contextvars
import datetime
import decimal
import functools
import gc
import io
import itertools
import operator
import os
import pickle
import re
import sys
import threading
import types
import typing
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

#: The value of a variable, an attribute or an item that does not exist.
ABSENT = object()

#: Equal ones can stand for each other.
SCALARS = (int, float, complex, str, bytes, range, np.number, np.bool_, np.character)
ARRAYS = (np.ndarray, np.void, bytearray, memoryview, array.array)
CONTAINERS = (dict, list, tuple, set, frozenset, collections.deque)
GENERATORS = (
    _random.Random,
    np.random.BitGenerator,
    np.random.Generator,
    np.random.RandomState,
    np.random.SeedSequence,
)
#: All of their state is in their attributes.
PLAIN = (object, types.SimpleNamespace, threading.local)

#: Nothing in them changes what a function computes.
_STATELESS = (
    *SCALARS,
    BaseException,
    datetime.date,
    datetime.time,
    datetime.timedelta,
    datetime.tzinfo,
    decimal.Decimal,
    np.dtype,
    np.generic,
    np.ufunc,
    re.Pattern,
    type(threading.RLock()),
    _thread.LockType,
    types.CodeType,
    types.EllipsisType,
    types.GenericAlias,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.NoneType,
    types.NotImplementedType,
    types.UnionType,
    typing.TypeVar,
)
#: All of their state is in the objects that they refer to.
_HOLDERS: tuple[type, ...] = (
    classmethod,
    functools.partial,
    operator.attrgetter,
    operator.itemgetter,
    operator.methodcaller,
    property,
    slice,
    staticmethod,
    type(functools.cache(len)),
    type({}.items()),
    type({}.keys()),
    type({}.values()),
    types.MappingProxyType,
    types.MethodWrapperType,
)
_LIBRARY = os.path.dirname(functools.__file__)
_HEAP_TYPE = 1 << 9
_NATIVE_METHODS = (types.WrapperDescriptorType, types.MethodDescriptorType)
_LAYOUT = operator.attrgetter("shape", "strides", "dtype")


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_standard(module: object) -> bool:
    """Whether the module of this name is a part of Python, and not a user's that hides one."""
    package = package_of(module)
    if package not in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or file.startswith(_LIBRARY)


def is_constant(module: object) -> bool:
    """Whether the module of this name is taken never to change."""
    return package_of(module) in ("numpy", "ml_dtypes", "saturant")


@functools.lru_cache(1024)
def native_base(kind: Any) -> type:
    """The nearest class that is not written in Python, and so may have state of its own."""

    def is_native(base: type) -> bool:
        methods = (x for x in vars(base).values() if type(x) in _NATIVE_METHODS)
        return not base.__flags__ & _HEAP_TYPE or any(x.__objclass__ is base for x in methods)

    bases: tuple[type, ...] = kind.__mro__
    return next(filter(is_native, bases))


def is_stateless(x: Any) -> bool:
    """Whether its native part is."""
    kind = type(x)
    if issubclass(kind, io.IOBase):
        return x is sys.stdout or x is sys.stderr or x.closed or not x.readable()
    if issubclass(kind, _STATELESS) or kind.__name__ in ("_lru_list_elem", "_tuplegetter"):
        return True
    if kind is not types.BuiltinFunctionType and not (callable(x) and hasattr(kind, "__get__")):
        return False
    # Native code is known to have no state only if it is Python's, NumPy's or SciPy's.
    return is_standard(module := home_of(x)) or is_constant(module) or package_of(module) == "scipy"


def home_of(native: Any) -> str | None:
    """The module of a native function or method."""
    owner = getattr(native, "__objclass__", getattr(native, "__self__", None))
    kind: Any = owner if isinstance(owner, type) else type(owner)
    module: str | None = getattr(native, "__module__", None)
    return module or (None if owner is None else native_base(kind).__module__)


def contents_of(kind: type) -> Callable[[Any], tuple[Any, ...]] | None:
    """What lists all that an object of this native class holds, and runs no user's code."""
    native: Any = kind
    if issubclass(kind, dict):
        return lambda x: (*native.keys(x), *native.values(x))
    if issubclass(kind, set | frozenset):  # A copy may list them in another order.
        return lambda x: tuple(sorted(native.__iter__(x), key=id))
    if issubclass(kind, CONTAINERS):
        return lambda x: (*native.__iter__(x),)
    if issubclass(kind, weakref.ref):
        return lambda x: (weakref.ref.__call__(x),)
    if kind is contextvars.ContextVar:
        return _context_value
    return referents if issubclass(kind, _HOLDERS) else None


def referents(x: Any) -> tuple[Any, ...]:
    return tuple(gc.get_referents(x))


def _context_value(variable: contextvars.ContextVar[Any]) -> tuple[Any, ...]:
    try:
        return (variable.get(),)
    except LookupError:
        return ()


def cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT


def slot_value(slot: types.MemberDescriptorType, x: Any) -> Any:
    try:
        return slot.__get__(x)
    except AttributeError:
        return ABSENT


def generator_state(x: Any) -> Any:
    """All that the next draws of a generator of random numbers depend on."""
    return _random.Random.getstate(x) if isinstance(x, _random.Random) else pickle.dumps(x)


def position(iterator: Any) -> Any:
    """What an iterator tells of how far it has come."""
    if type(iterator) is types.GeneratorType:
        return iterator.gi_frame and iterator.gi_frame.f_lasti
    if type(iterator) is itertools.count:
        return repr(iterator)
    return iterator.tell() if _is_seekable(iterator) else operator.length_hint(iterator)


def _is_seekable(x: Any) -> bool:
    is_file = isinstance(x, io.RawIOBase | io.BufferedIOBase | io.StringIO)
    return is_file and not x.closed and x.seekable()


def compact(x: Any) -> Any:
    """A view of an array in the order of its memory, without what broadcasting repeats."""
    x = np.asarray(x)
    if not x.flags.c_contiguous:
        x = x[tuple(slice(None) if stride else slice(1) for stride in x.strides)]
        x = x.transpose(sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis])))
    return x


def layout_test(x: Any) -> Callable[[Any], bool]:
    """What tells whether an array has the shape, strides and dtype that this one has now."""
    layout = _LAYOUT(np.asarray(x))
    return lambda now: _LAYOUT(np.asarray(now)) == layout


def bits_test(x: Any) -> Callable[[Any], bool]:
    """What tells whether an array has the layout and the very bits that this one has now."""
    layout, bits = _LAYOUT(np.asarray(x)), compact(x).tobytes()
    # `startswith` is a memcmp with any contiguous buffer: it copies nothing, and stops early.
    if type(x) is np.ndarray and x.flags.c_contiguous:
        return lambda now: _LAYOUT(now) == layout and bits.startswith(now)
    is_like = layout_test(x)
    return lambda now: is_like(now) and bits.startswith(np.ascontiguousarray(compact(now)).data)
