"""Data classes that are quick to define, and a hash that is computed once.

The standard decorator compiles up to six methods for each class, which would be half the time of
importing the compiler. This one compiles a method when it is first used, and most never are.
The functions of `dataclasses` work on its classes, and the two kinds may inherit from each other.
"""

from __future__ import annotations

import dataclasses
import inspect
import reprlib
from collections.abc import Callable
from dataclasses import MISSING, Field, FrozenInstanceError
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

T = TypeVar("T", bound=type)


class _Deferred:
    """Stands for a method until that is looked up."""

    def __init__(self, cls: type, name: str, make: Callable[[type], Callable[..., Any]]) -> None:
        self._cls, self._name, self._make = cls, name, make

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        method = self._make(self._cls)
        method.__qualname__ = f"{self._cls.__qualname__}.{self._name}"
        setattr(self._cls, self._name, method)
        return method.__get__(instance, owner)


def _compiled(signature: str, lines: list[str], names: dict[str, Any]) -> Any:
    exec("\n ".join([f"def {signature}:", *(lines or ["pass"])]), names)
    return names[signature.partition("(")[0]]


def _init(cls: Any) -> Any:
    names: dict[str, Any] = {"_set": object.__setattr__, "_missing": MISSING}
    positional, named, lines = ["self"], list[str](), []
    for field in dataclasses.fields(cls):
        name = parameter = value = field.name
        if field.default_factory is not MISSING:
            names[f"_new_{name}"], parameter = field.default_factory, f"{name}=_missing"
            value = f"_new_{name}()" + f" if {name} is _missing else {name}" * field.init
        elif field.default is not MISSING:
            names[f"_default_{name}"], parameter = field.default, f"{name}=_default_{name}"
        if field.init:
            (named if field.kw_only else positional).append(parameter)
        elif field.default_factory is MISSING:
            continue
        is_frozen = cls.__dataclass_params__.frozen
        lines.append(f"_set(self, {name!r}, {value})" if is_frozen else f"self.{name} = {value}")
    lines += ["self.__post_init__()"] * hasattr(cls, "__post_init__")
    parameters = ", ".join([*positional, *["*"] * bool(named), *named])
    return _compiled(f"__init__({parameters})", lines, names)


def _compared(cls: type, owner: str) -> str:
    return f"({''.join(f'{owner}.{x.name},' for x in dataclasses.fields(cls) if x.compare)})"


def _eq(cls: type) -> Any:
    lines = [
        "if other.__class__ is not self.__class__: return NotImplemented",
        f"return self is other or {_compared(cls, 'self')} == {_compared(cls, 'other')}",
    ]
    return _compiled("__eq__(self, other)", lines, {})


def _hash(cls: type) -> Any:
    return _compiled("__hash__(self)", [f"return hash({_compared(cls, 'self')})"], {})


def _repr(cls: type) -> Any:
    names = [field.name for field in dataclasses.fields(cls) if field.repr]

    @reprlib.recursive_repr()
    def __repr__(self: object) -> str:
        shown = [f"{name}={getattr(self, name)!r}" for name in names]
        return f"{type(self).__qualname__}({', '.join(shown)})"

    return __repr__


def _refusing(method: str, verb: str, cls: Any) -> Any:
    def refuse(self: Any, name: str, *value: object) -> None:
        if type(self) is cls or name in cls.__dataclass_fields__:
            raise FrozenInstanceError(f"cannot {verb} field {name!r}")
        getattr(super(cls, self), method)(name, *value)

    return refuse


def _declare_fields(cls: Any, options: dict[str, bool]) -> None:
    """The standard decorator reads the class's own fields from a copy, and makes no method."""
    annotations = inspect.get_annotations(cls)
    defaults = {name: getattr(cls, name) for name in annotations if hasattr(cls, name)}
    about = {"__annotations__": annotations, "__module__": cls.__module__, "__doc__": "A copy."}
    bare = dataclasses.dataclass(init=False, repr=False, eq=False, match_args=False)
    copy: Any = bare(type(cls.__name__, (), about | defaults))
    for name, default in defaults.items():
        if isinstance(default, Field):
            delattr(cls, name)
            if default.default is not MISSING:
                setattr(cls, name, default.default)
    fields: dict[str, Field[Any]] = {}
    for base in (*cls.__mro__[:0:-1], copy):
        fields |= getattr(base, "__dataclass_fields__", {})
    cls.__dataclass_fields__, cls.__dataclass_params__ = fields, copy.__dataclass_params__
    for option, value in options.items():
        setattr(cls.__dataclass_params__, option, value)


def _dataclass(
    cls: Any = None,
    /,
    *,
    init: bool = True,
    repr: bool = True,
    eq: bool = True,
    frozen: bool = False,
    **rarer: bool,
) -> Any:
    options = {"init": init, "repr": repr, "eq": eq, "frozen": frozen}
    if cls is None:
        return partial(_dataclass, **options, **rarer)
    if rarer:
        return dataclasses.dataclass(cls, **options, **rarer)
    _declare_fields(cls, options)
    own = dict(vars(cls))
    if own.get("__hash__") is None and eq:  # Python sets it to None beside an `__eq__`.
        cls.__hash__ = _Deferred(cls, "__hash__", _hash) if frozen else None
    for name, is_wanted, make in (
        ("__init__", init, _init),
        ("__repr__", repr, _repr),
        ("__eq__", eq, _eq),
        ("__setattr__", frozen, partial(_refusing, "__setattr__", "assign to")),
        ("__delattr__", frozen, partial(_refusing, "__delattr__", "delete")),
    ):
        if is_wanted and name not in own:
            setattr(cls, name, _Deferred(cls, name, make))
    if "__match_args__" not in own:
        fields = dataclasses.fields(cls)
        names = tuple(x.name for x in fields if x.init and not x.kw_only)
        cls.__match_args__ = names  # type: ignore[misc]
    return cls


if TYPE_CHECKING:
    from dataclasses import dataclass as dataclass
else:
    dataclass = _dataclass


def hashed_once(cls: T) -> T:
    """Have a frozen dataclass remember its hash. That differs by process, so no pickle has it."""
    compute: Any = cls.__hash__

    def remembered(self: Any) -> int:
        try:
            found: int = self._hash
        except AttributeError:
            found = vars(self)["_hash"] = compute(self)
        return found

    def state(self: Any) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in self.__dataclass_fields__ if name in vars(self)
        }

    for name, method in ("__hash__", remembered), ("__getstate__", state):
        setattr(cls, name, method)
    return cls
