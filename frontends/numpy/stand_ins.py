"""Makes a traced value pass for what it stands for, or else refuse."""

from __future__ import annotations

import sys
from abc import ABCMeta
from collections.abc import Callable, Hashable, Mapping
from functools import cache
from types import FrameType
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from saturant.frontends.numpy.bytecode import is_assigning
from saturant.frontends.numpy.values import CONSTANT_WRITTEN, NumpyValue, user_frame, user_line
from saturant.graph.errors import ModelError

#: The special methods that need the value itself.
_CONVERSIONS = "buffer ceil complex float floor hash trunc"
_SEQUENCE_FLAG = 1 << 5


class StandIn(NumpyValue):
    """To all code but saturant's, it has the class and the attributes of what it stands for.

    Python looks up special methods on the real class, so each kind has a subclass with its own.
    """

    __slots__ = ("__weakref__",)
    __array_priority__ = 0.0
    special_methods: ClassVar[Mapping[str, Any]]
    """By their names without underscores, those that a subclass has if its kind does."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        base: type = cls
        made: Self = object.__new__(_subclass(base, NumpyValue(*args, **kwargs).kind))
        return made

    def __getattribute__(self, name: str) -> Any:
        frame = sys._getframe(1)
        if str(frame.f_globals.get("__name__")).startswith("saturant."):
            return object.__getattribute__(self, name)
        return self._show(name, _place(frame))

    def _show(self, name: str, place: Hashable) -> Any:
        """An attribute, as the function sees it."""
        if name == "__class__":
            return self.tell_kind(place)
        if name == "__array_struct__":  # NumPy's first step in making an array of anything.
            self.unknown("conversion to a NumPy array")
        if self.form.rank == 0:
            numpys = np.ndarray, self.form.dtype.numpy.type
            others: tuple[type, ...] = (float, int, np.float64) if self.weak else numpys
            if len({_has(kind, name) for kind in others}) > 1:
                self.tell_kind(place)
        kind = self.kind
        if not _has(kind, name):
            raise AttributeError(f"{kind.__name__!r} object has no attribute {name!r}")
        if hasattr(type(self), name):
            return object.__getattribute__(self, name)

        def unsupported(*args: Any, **kwargs: Any) -> NoReturn:
            if name in ("item", "tolist") or self.weak:
                self.unknown(f".{name}")
            self.refuse(f"the array attribute .{name} is not supported")

        return unsupported if callable(getattr(kind, name, None)) else unsupported()

    def tell_kind(self, place: Hashable = None) -> type:
        """The class of what it stands for, on which the function may then branch."""
        self.scope.questions[place or object()] = self
        return self.kind

    def refuse(self, problem: str, place: Hashable = None) -> NoReturn:
        error = self.scope.refusals[place or object()] = ModelError(f"{user_line()}: {problem}")
        raise error

    def forget_probes(self, frame: FrameType) -> None:
        """NumPy looks at an operand's class, and may try it as an int, before it hands over."""
        self.scope.questions.pop(_place(frame), None)
        self.scope.refusals.pop(_place(frame), None)

    def __format__(self, form: str) -> str:
        return self.unknown("formatting") if form else repr(self)

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        self.unknown("pickling")

    def _index(self) -> int:
        if self.expr is None or (number := self.scope.number(self.expr)) is None:
            self.unknown("a Python int", _place(sys._getframe(1)))
        return number

    def unknown(self, use: str, place: Hashable = None) -> NoReturn:
        """Refuse a use that needs the value itself."""
        self.scope.want(None)
        if (frame := user_frame()) and is_assigning(frame):
            self.refuse(CONSTANT_WRITTEN, place)
        if self.expr is not None:
            problem = (
                f"a number, but the size {self.expr} is symbolic; pin an input's size with "
                "shapes=, or loop with st.while_loop"
            )
        elif self.weak:
            problem = (
                "a number, but a float argument or a size varies from call to call; "
                "use NumPy's functions, such as np.where and np.sqrt, or st.cond or "
                "st.while_loop, or close over the number"
            )
        else:
            problem = (
                "a value that is known only when the program runs; use np.where or st.cond for a "
                "choice, st.while_loop for a loop, np.take(table, indices) for a lookup, and "
                "np.stack to join traced values"
            )
        self.refuse(f"{use} needs {problem}", place)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self.unknown("conversion to a NumPy array")


def _place(frame: FrameType) -> Hashable:
    """The instruction that a frame is at."""
    return id(frame.f_code), frame.f_lasti


@cache
def _has(kind: Any, name: str) -> bool:
    """Whether a number or an array of this class has an attribute."""
    return hasattr(np.zeros((1, 1)).view(kind) if issubclass(kind, np.ndarray) else kind(0), name)


class _Matched(metaclass=ABCMeta):  # noqa: B024
    """`case [a, b]` matches the classes registered here, as it matches arrays from NumPy 2.5."""

    __abc_tpflags__ = _SEQUENCE_FLAG


@cache
def _subclass(base: type[StandIn], kind: type) -> type:
    methods = {f"__{name}__": x for name, x in base.special_methods.items()}
    own = {name: x for name, x in methods.items() if getattr(kind, name, None)}
    made = type(base.__name__, (base,), {"__slots__": (), "__hash__": None, "__iter__": None} | own)
    return _Matched.register(made) if kind.__flags__ & _SEQUENCE_FLAG else made


def _needing(use: str) -> Callable[..., NoReturn]:
    def refuse(self: StandIn, *args: Any) -> NoReturn:
        self.unknown(use)

    return refuse


StandIn.special_methods = {
    **{name: _needing(f"{name}()") for name in _CONVERSIONS.split()},
    "bool": _needing("a Python condition"),
    "contains": _needing("`in`"),
    "index": StandIn._index,
    "int": StandIn._index,
}
