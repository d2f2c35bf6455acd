"""The few names that are bound to wrappers during a trace, as no stand-in would hear from them.

Each wrapper hands any call that is not about a stand-in to the function that it displaces.
"""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import FrameType
from typing import Any

import numpy as np

from saturant.frontends.numpy.bytecode import is_calling
from saturant.frontends.numpy.objects import ABSENT, is_constant
from saturant.frontends.numpy.tracer import FUNCTIONS, Tracer
from saturant.frontends.numpy.values import activity, first_traced, result_type
from saturant.system.forks import new_lock

_lock = new_lock()
_displaced: dict[tuple[int, str], list[Any]] = {}


@contextmanager
def _bound(namespace: dict[str, Any], name: str, wrapper: Any) -> Iterator[None]:
    """Bind a name until the last of the traces that need it ends."""
    key = id(namespace), name
    with _lock:
        _displaced.setdefault(key, []).append(namespace.get(name, ABSENT))
        namespace[name] = wrapper
    try:
        yield
    finally:
        with _lock:
            if (value := _displaced[key].pop()) is ABSENT:
                del namespace[name]
            else:
                namespace[name] = value
            if not _displaced[key]:
                del _displaced[key]


class _Listening:
    """One of NumPy's functions, to which it is equal. A call with a traced value is traced."""

    def __init__(self, name: str) -> None:
        self._name, self._function = name, getattr(np, name)
        self._plain = getattr(np, _CLEARED.get(name, name))
        self._is_maker = name in _MAKERS.split()
        functools.update_wrapper(self, self._function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        frame = sys._getframe(1)
        if is_constant(frame.f_globals.get("__name__")):
            return self._function(*args, **kwargs)
        traced = first_traced([*args, *kwargs.values()])
        if not isinstance(traced, Tracer):
            result, scope = self._plain(*args, **kwargs), activity.scope
            is_new = self._is_maker and is_calling(frame, self._name)
            return scope.made(result, frame) if scope and is_new else result
        # Native code has no frame, and may take what it gets for a real array without a check.
        if self._name in ("repeat", "take") or is_calling(frame, self._name):
            return traced.call(self._function, *args, **kwargs | {"like": None})
        return self._function(*args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._function

    def __hash__(self) -> int:
        return hash(self._function)

    def __reduce__(self) -> str:
        return self._name


class _Joining:
    """`np.r_` or `np.c_`. With a traced value it takes arrays, numbers and ranges."""

    def __init__(self, original: Any, join: Callable[[list[Any]], Any]) -> None:
        self._original, self._join = original, join

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if not isinstance(traced := first_traced(items), Tracer) or str in map(type, items):
            return self._original[key]
        parts = [self._original[x].ravel() if type(x) is slice else x for x in items]
        dtype = result_type(*parts)
        return self._join([traced.call(np.asarray, x, dtype) for x in parts])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)


#: The functions that NumPy hands to no stand-in, or only to one that is their first argument.
#: The makers are those that always give a new array.
_MAKERS = "arange empty empty_like eye full full_like identity ones ones_like zeros zeros_like"
_OTHERS = """
    array asanyarray asarray ascontiguousarray asfortranarray diag_indices fill_diagonal indices
    linspace repeat take tri tril_indices triu_indices
"""
#: What memory happened to hold would make each trace differ from the last.
_CLEARED = {"empty": "zeros", "empty_like": "zeros_like"}
_WRAPPERS = {
    **{name: _Listening(name) for name in (_MAKERS + _OTHERS).split()},
    "c_": _Joining(np.c_, np.column_stack),
    "r_": _Joining(np.r_, lambda parts: np.concatenate([*map(np.atleast_1d, parts)])),
}
#: The other functions with translations. Each is bound only for a trace that needs it, since code
#: such as `if reduce is np.max` would go wrong.
_OF_LISTS = {
    name: _Listening(name)
    for name, function in ((function.__name__, function) for function in FUNCTIONS)
    if vars(np).get(name) is function and name not in _WRAPPERS
}


@contextmanager
def numpy_sees_stand_ins() -> Iterator[None]:
    """Have NumPy's functions be traced if any of their arguments is."""
    with ExitStack() as stack:
        for name, wrapper in _WRAPPERS.items():
            stack.enter_context(_bound(vars(np), name, wrapper))
        yield


def list_taker(frame: FrameType) -> str | None:
    """The function that a frame is calling, if NumPy would not hand it a list of stand-ins."""
    return next((name for name in _OF_LISTS if is_calling(frame, name)), None)


def sees_lists(name: str) -> AbstractContextManager[None]:
    """Have that function be traced, as in `np.prod(x.shape)`."""
    return _bound(vars(np), name, _OF_LISTS[name])


class _Type:
    """`type`, but that it gives the class of what a stand-in stands for."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and isinstance(args[0], Tracer):
            return args[0].tell_kind()
        result = type(*args, **kwargs)
        return self if result is type else result

    def __getattribute__(self, name: str) -> Any:
        return (lambda bases: (type,)) if name == "__mro_entries__" else getattr(type, name)

    def __instancecheck__(self, x: Any) -> bool:
        return isinstance(x, type)

    def __subclasscheck__(self, x: Any) -> bool:
        return issubclass(x, type)

    def __getitem__(self, item: Any) -> Any:
        return type[item]

    def __or__(self, other: Any) -> Any:
        return type | other

    def __ror__(self, other: Any) -> Any:
        return other | type

    def __eq__(self, other: object) -> bool:
        return other is self or other is type

    def __hash__(self) -> int:
        return hash(type)


TYPE = _Type()


def type_sees_kinds(namespace: dict[str, Any]) -> AbstractContextManager[None]:
    """Hide the built-in `type` from one module, unless it has a `type` of its own."""
    meant = namespace.get("type", TYPE)
    is_builtin = meant is TYPE or meant is builtins.type
    return _bound(namespace, "type", TYPE) if is_builtin else nullcontext()
