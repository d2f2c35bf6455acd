"""Nests of arguments and results as plain data, and back. Reading one imports nothing."""

from __future__ import annotations

import inspect
from collections import OrderedDict, namedtuple
from functools import cache, partial
from typing import Any

import numpy as np

from saturant.frontends.numpy import Jagged, Spec
from saturant.frontends.numpy.arguments import InputSlot, Known
from saturant.frontends.numpy.fast_paths import ResultSlot
from saturant.frontends.numpy.jagged import Strings, unchecked
from saturant.graph.errors import OptionError

_KINDS = {kind.__name__: kind for kind in (np.ndarray, np.generic, float)}
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, dict, OrderedDict)}
_record: Any = cache(partial(namedtuple, rename=True))


class NotData(OptionError):
    """A nest holds an object that only Python code could make again."""


def as_data(x: Any, *, known: bool = False) -> Any:
    """With `known`, a function, a class or an enum's member is kept by its name."""

    def each(items: Any) -> tuple[Any, ...]:
        return tuple(as_data(item, known=known) for item in items)

    if type(x) in (type(None), bool, int, float, str):
        return x
    if type(x) in _CONTAINERS.values():
        return type(x).__name__, each(x.items() if isinstance(x, dict) else x)
    match x:
        case tuple() if hasattr(x, "_fields"):
            return "record", type(x).__name__, x._fields, each(x)
        case Jagged():
            return "strings" if x.is_text else "column", each((x.values, x.lengths))
        case InputSlot():
            return "slot", x.spec.dtype.name, x.spec.shape, x.kind.__name__
        case ResultSlot():
            return "output", x.position, x.is_scalar, x.weak
        case bytes():
            return "bytes", x.hex()
        case np.dtype() if np.dtype(x.str) == x:
            return "dtype", x.str
    if known and (name := Known.of(x)):
        return "known", name.name
    raise NotData(f"a program that holds a {type(x).__name__} in its calls cannot be saved")


def from_data(data: Any) -> Any:
    match data:
        case (kind, items) if kind in _CONTAINERS:
            return _CONTAINERS[kind](map(from_data, items))
        case ("record", name, fields, items):
            return _record(name, fields)._make(map(from_data, items))
        case ("column", parts):
            return unchecked(*map(from_data, parts))
        case ("strings", (values, lengths)):
            return unchecked(from_data(values), from_data(lengths), Strings)
        case ("slot", dtype, shape, kind):
            return InputSlot(Spec(dtype, shape), _KINDS[kind])
        case ("output", position, is_scalar, weak):
            return ResultSlot(position, is_scalar, weak)
        case ("bytes", digits):
            return bytes.fromhex(digits)
        case ("dtype", code):
            return np.dtype(code)
        case ("known", name):
            return Known(name)
    return data


def parameter_as_data(parameter: inspect.Parameter) -> tuple[Any, ...]:
    """A default that is no data is kept as one that no argument equals, so it can be left out."""
    head = parameter.name, parameter.kind.name
    if parameter.default is parameter.empty:
        return head
    try:
        return *head, as_data(parameter.default, known=True)
    except NotData:
        return *head, as_data(Known("its default"), known=True)


def parameter_from_data(name: str, kind: str, *default: Any) -> inspect.Parameter:
    value = from_data(*default) if default else inspect.Parameter.empty
    return inspect.Parameter(name, getattr(inspect.Parameter, kind), default=value)
