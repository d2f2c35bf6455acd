"""The few names that are bound to wrappers during a trace, as no stand-in would hear from them.

Each wrapper hands any call that is not about a stand-in to the function that it displaces.
"""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from saturant.frontends.numpy.objects import ABSENT
from saturant.frontends.numpy.tracer import Tracer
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


def _listening(function: Callable[..., Any], parameter: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        integers = args[1] if len(args) > 1 else kwargs.get(parameter)
        if isinstance(integers, Tracer):
            return integers.call(function, *args, **kwargs)
        return function(*args, **kwargs)

    return wrapper


_TAKE, _REPEAT = _listening(np.take, "indices"), _listening(np.repeat, "repeats")


@contextmanager
def numpy_sees_indices() -> Iterator[None]:
    """NumPy dispatches `take` and `repeat` on the array alone, which may be a constant."""
    with _bound(vars(np), "take", _TAKE), _bound(vars(np), "repeat", _REPEAT):
        yield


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
