"""The arguments of a traced function: which are inputs, and whether a later call fits."""

from __future__ import annotations

import enum
import inspect
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, cast

import numpy as np

from saturant.frontends.numpy import trees
from saturant.frontends.numpy.jagged import Jagged, from_foreign
from saturant.frontends.numpy.spec import Spec
from saturant.frontends.numpy.values import NumpyValue
from saturant.graph.dtypes import Array, DType, is_on_device
from saturant.graph.errors import InputError, ModelError, suggest
from saturant.graph.records import dataclass

_ARRAYS = (np.ndarray, np.memmap)
_STATIC = (int, str, bytes, type(None), type, enum.Enum, np.dtype, np.ufunc, types.FunctionType)


@dataclass(frozen=True)
class InputSlot:
    """An argument that is an input of the graph."""

    spec: Spec
    kind: type
    """`np.ndarray`, `np.generic` or `float`."""
    exact: str = ""
    """The name of the example's class, if the function looked at it. A call must keep to it."""


@dataclass(frozen=True)
class Known:
    """A fixed argument that a saved program knows only by its name."""

    name: str

    @classmethod
    def of(cls, x: Any) -> Known | None:
        if isinstance(x, Known):
            return x
        if isinstance(x, enum.Enum):
            return cls(f"{type(x).__module__}.{type(x).__qualname__}.{x.name}")
        name = getattr(x, "__qualname__", None) or getattr(x, "__name__", None)
        is_named = callable(x) and isinstance(name, str) and "<" not in name
        return cls(f"{getattr(x, '__module__', '')}.{name}") if is_named else None


def kind_of(leaf: Any) -> type | None:
    """The kind of slot that an argument would get, if any."""
    if type(leaf) in _ARRAYS or isinstance(leaf, Spec) or is_on_device(leaf):
        return np.ndarray
    return float if type(leaf) is float else np.generic if isinstance(leaf, np.generic) else None


def describe(path: str, leaf: Any) -> Any:
    """A `InputSlot` for an argument that is an input. A static one stays as it is."""
    if type(leaf) is float:
        return InputSlot(Spec(float, ()), float)
    if isinstance(leaf, _STATIC) or (callable(leaf) and hasattr(leaf, "_implementation")):
        return leaf
    if (kind := kind_of(leaf)) is None:
        raise InputError(
            f"the argument {path} is a {type(leaf).__name__}; pass arrays, columns, numbers, "
            "strings and None, in lists, tuples and dicts, or close over the object"
        )
    try:
        spec = Spec(DType.of(leaf.dtype).numpy, tuple(leaf.shape))
    except ModelError as error:
        raise InputError(f"the argument {path}: {error}") from None
    return InputSlot(spec, kind)


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A function's parameters. One that hides them takes any."""
    try:
        return inspect.signature(function)
    except ValueError:
        return inspect.signature(lambda *args, **kwargs: None)
    except TypeError:
        raise ModelError(f"a {type(function).__name__} is not a function") from None


def with_fixed_defaults(signature: inspect.Signature) -> inspect.Signature:
    """Defaults as they are now. An array, which may be written to later, equals no argument."""

    def fixed(path: str, leaf: Any) -> Any:
        return Known("its default") if kind_of(leaf) is np.ndarray else leaf

    parameters = signature.parameters.values()
    return signature.replace(
        parameters=[p.replace(default=trees.map_leaves(fixed, p.default, "")) for p in parameters]
    )


_cached_signature = lru_cache(256)(signature_of)


def bind(
    signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> inspect.BoundArguments:
    """A call's arguments by parameter."""
    try:
        return signature.bind(*args, **kwargs)
    except TypeError as error:
        parameters = signature.parameters
        unknown = next((name for name in kwargs if name not in parameters), None)
        hint = "" if unknown is None else suggest(unknown, parameters)
        raise InputError(
            f"the call does not fit ({', '.join(parameters)}): {error}{hint}"
        ) from None


def _key(tree: Any, depth: int = 0) -> Any:
    if type(tree) is np.ndarray:
        return tree.dtype, tree.shape
    if type(tree) is float:
        return float
    items = trees.children(tree, depth)
    if items is None:
        if (native := from_foreign(tree, "an argument")) is not tree:
            return _key(native)
        return type(tree), describe("given", tree)
    return type(tree), tuple(items), *[_key(x, depth + 1) for x in items.values()]


def signature_key(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Hashable:
    """A value that two calls share only if one trace serves both."""
    if not kwargs:
        return tuple(map(_key, args)), ()
    lookup = _cached_signature if isinstance(function, Hashable) else signature_of
    bound = bind(lookup(function), args, kwargs)
    return tuple(map(_key, bound.args)), tuple((k, _key(x)) for k, x in bound.kwargs.items())


def is_traced(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a call comes from inside a trace, which should then run the function itself."""
    return any(isinstance(x, NumpyValue) for _, x in trees.leaves([*args, *kwargs.values()], ""))


def _shown(tree: Any) -> str:
    items = trees.children(tree)
    if isinstance(tree, Known):
        return tree.name
    if isinstance(tree, Jagged):
        return "strings" if tree.is_text else "a Jagged" + " of strings" * tree.holds_text
    if isinstance(tree, dict):
        return f"a dict with the keys {list(tree)}"
    if items is not None:
        return f"a {type(tree).__name__} of {len(items)}"
    return repr(tree) if isinstance(tree, (*_STATIC, float)) else f"a {type(tree).__name__}"


def _array(slot: InputSlot, given: Any, path: str) -> Array:
    if slot.exact not in ("", type(given).__name__) and not is_on_device(given):
        raise InputError(
            f"the argument {path} must be a {slot.exact}, not a {type(given).__name__}, since the "
            "function looks at its type; convert it, or compile the function again"
        )
    if slot.kind is float:
        if isinstance(given, float) or (type(given) is int and abs(given) < 2**1023):
            return np.array(float(given))
        raise InputError(f"the argument {path} must be a Python float, not {_shown(given)}")
    if type(given) in _ARRAYS or isinstance(given, np.generic):
        return np.asarray(given)
    if is_on_device(given):
        return cast(Array, given)
    raise InputError(f"the argument {path} must be a NumPy array, not {_shown(given)}")


def match(pattern: Any, given: Any, path: str) -> Iterator[Array]:
    """The arrays of an argument, in the order of the slots in the pattern that it must fit."""
    length_dtype = pattern.lengths.spec.dtype if isinstance(pattern, Jagged) else None
    given = from_foreign(given, f"the argument {path}", length_dtype)
    if isinstance(pattern, InputSlot):
        yield _array(pattern, given, path)
        return
    wanted, items = trees.children(pattern), trees.children(given)
    if wanted is None:
        if not same(given, pattern):
            raise InputError(
                f"the argument {path} was fixed as {_shown(pattern)} when the function was traced, "
                f"but is now {_shown(given)}; compile the function again"
            )
    elif not _alike(given, pattern) or items is None or items.keys() != wanted.keys():
        raise InputError(f"the argument {path} must be {_shown(pattern)}, not {_shown(given)}")
    else:
        for key, inner in wanted.items():
            yield from match(inner, items[key], trees.child_path(path, pattern, key))


def _alike(a: Any, b: Any) -> bool:
    if hasattr(b, "_fields"):  # A saved program has the fields of a named tuple, but not its class.
        return bool(getattr(a, "_fields", None) == b._fields)
    if isinstance(b, Jagged):
        return isinstance(a, Jagged) and (a.is_text, a.holds_text) == (b.is_text, b.holds_text)
    return type(a) is type(b)


def same(a: Any, b: Any) -> bool:
    """Whether two static arguments give one program."""
    if isinstance(b, Known):
        return Known.of(a) == b
    if a is b or type(a) is not type(b):
        return a is b
    return repr(a) == repr(b) if isinstance(a, float) else isinstance(a, _STATIC) and bool(a == b)
