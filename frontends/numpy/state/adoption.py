"""Puts a stand-in in the place of a real array that the function made, and writes traced values to.

Nothing can intercept `out[0] = x` where `out` is a real array: NumPy only asks `x` for its
elements. So that trace fails, and notes the variables that hold `out`. In the next one, Python's
tracing hook replaces their arrays as soon as they are bound. An array is replaced only if nothing
else refers to it. That shows that the function made it, and that no alias is left behind.

Failing that, as in `out=np.zeros(3)`, the call that made the array gives a stand-in the next time.
So does a function that was given a list of traced values, into which NumPy does not look.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from saturant.frontends.numpy import bytecode, objects
from saturant.frontends.numpy.bytecode import Site
from saturant.frontends.numpy.memory.storage import Storage
from saturant.frontends.numpy.operators.aliasing import layout_of
from saturant.frontends.numpy.state import rebinding
from saturant.frontends.numpy.tracer import Tracer
from saturant.frontends.numpy.values import NumpyValue, TraceScope, is_users, user_frame
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import ModelError

#: An array is looked for in lists, dicts and objects that nest so deep.
_DEEPEST = 3
#: The module that calls the function. The frames around it are no part of the trace.
_RUNNER = f"{__package__}.watching"


class _Variable(NamedTuple):
    """A local variable, and the type of an array that it holds."""

    code: CodeType
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


#: Where an array is replaced: in a variable, at the call that makes it, or in the function of
#: this name, which would make one of a list.
Birthplace: TypeAlias = _Variable | Site | str


def _items(x: Any) -> Any:
    """The list or the dict through which an object's parts can be replaced, if it has one."""
    kind: Any = type(x)
    if issubclass(kind, list | dict):
        return x if kind.__module__ in ("builtins", "collections") else None
    if objects.native_base(kind) in objects.PLAIN and not issubclass(kind, NumpyValue):
        with suppress(AttributeError):
            return object.__getattribute__(x, "__dict__")
    return None


def _keys(items: Any) -> list[Any]:
    return list(items if isinstance(items, dict) else range(len(items)))


def _arrays(x: Any, named: Collection[Any] = (), depth: int = 0) -> Iterator[Array]:
    """The real arrays in an object. Where some of its keys are `named`, only those count."""
    if type(x) is np.ndarray:
        yield x
        return
    items: Any = x if type(x) is tuple else _items(x)
    if depth < _DEEPEST and items is not None:
        keys = _keys(items)
        for key in [key for key in keys if isinstance(key, str) and key in named] or keys:
            yield from _arrays(items[key], named, depth + 1)


def _owner(x: Array) -> int:
    return id(x if x.base is None else x.base)


def _references(items: Any, key: Any) -> int:
    return sys.getrefcount(items[key])


_SOLE = _references([object()], 0)


def _is_alone(x: Array) -> bool:
    """Whether no other array shares its memory."""
    if x.base is None:
        return bool(x.flags.owndata)
    is_own = type(x.base) is np.ndarray and x.base.flags.owndata
    return is_own and _references([x.base], 0) == _SOLE + 1 and 0 not in x.strides


class Adoption:
    """One run of a function, in which the arrays of some places are replaced."""

    def __init__(self, adopted: frozenset[Birthplace]) -> None:
        self._adopted = adopted
        self._sites: dict[int, tuple[weakref.ref[Array], Site]] = {}
        """By their `id`, the real arrays that NumPy's functions have made."""
        self.wanted: set[Birthplace] = set()
        """Those whose arrays met a traced value."""
        self._types: dict[CodeType, dict[str, set[Any]]] = {}
        for code, name, *type in (x for x in adopted if isinstance(x, _Variable)):
            self._types.setdefault(code, {}).setdefault(name, set()).add(tuple(type))

    @contextmanager
    def during(self, scope: TraceScope) -> Iterator[None]:
        self._scope, previous = scope, sys.gettrace()
        scope.made, scope.want = self._made, self._want
        with ExitStack() as stack:
            for name in (x for x in self._adopted if isinstance(x, str)):
                stack.enter_context(rebinding.sees_lists(name))
            if self._types:
                stack.callback(sys.settrace, previous)
                sys.settrace(self._enter)
            yield

    def _made(self, x: Array, frame: FrameType) -> Any:
        if (site := Site(frame.f_code, frame.f_lasti)) in self._adopted:
            return self._stand_in(x)
        self._sites[id(x)] = weakref.ref(x), site
        return x

    def _want(self, array: Array | None) -> None:
        if not self._scope.is_open or (frame := user_frame()) is None:
            return
        is_write = array is not None or bytecode.is_assigning(frame)
        if not is_write and (name := rebinding.list_taker(frame)):
            self.wanted.add(name)
        first, named = bytecode.subject(frame)
        if bytecode.is_calling(frame, "at"):  # A ufunc does not look into a tuple of indices.
            first = named
        arrays = [x for name in first for x in _arrays(frame.f_locals.get(name), named)]
        arrays += [] if array is None else [array]
        owners, found = set(map(_owner, arrays)), set[Birthplace]()
        while owners and frame and frame.f_globals.get("__name__") != _RUNNER:
            code = frame.f_code
            for name in (*code.co_varnames, *code.co_cellvars) if is_users(frame.f_globals) else ():
                held = (x for x in _arrays(frame.f_locals.get(name)) if _owner(x) in owners)
                found.update(_Variable(code, name, x.shape, x.dtype) for x in held)
            frame = frame.f_back
        made = (self._sites[owner] for owner in owners & self._sites.keys())
        self.wanted |= found - self._adopted or {site for x, site in made if x() is not None}

    def _enter(self, frame: FrameType, event: str, arg: Any) -> Any:
        if frame.f_code not in self._types:
            return None
        frame.f_trace_opcodes = True
        return self._step

    def _step(self, frame: FrameType, event: str, arg: Any) -> Any:
        code = frame.f_code
        if event == "line" or (event == "opcode" and frame.f_lasti in bytecode.after_stores(code)):
            variables = frame.f_locals
            for name, types in self._types[code].items():
                if name in variables:
                    # Up to Python 3.12 that is a copy, with references of its own.
                    self._replace(variables, name, types, extra=type(variables) is dict)
        return self._step

    def _replace(
        self, items: Any, key: Any, types: Collection[Any], extra: int = 0, depth: int = 0
    ) -> None:
        if _references(items, key) != _SOLE + extra:
            return
        if type(x := items[key]) is np.ndarray:
            if (x.shape, x.dtype) in types and x.flags.writeable and _is_alone(x):
                items[key] = self._stand_in(x)
        elif depth < _DEEPEST and (inner := _items(x)) is not None:
            for part in _keys(inner):
                self._replace(inner, part, types, depth=depth + 1)

    def _stand_in(self, x: Array) -> Any:
        try:
            DType.of(x.dtype)
        except ModelError:
            return x
        scope, order = self._scope, layout_of(x).order
        is_packed = x.transpose(order or range(x.ndim)).flags.c_contiguous
        with scope.operation("an array"):
            return Tracer(scope, scope.tensor(x), Storage(order=order if is_packed else None))
