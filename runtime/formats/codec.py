"""The compiler's immutable values as JSON's types, and back.

A value becomes a table of rows `[tag, item...]`, of which the last is the value itself. An item is
a JSON scalar, or `[n]` for the earlier row n. Equal parts share a row, so equal values give equal
tables. Decoding builds only the classes that `tags` lists.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from saturant.graph.sizes.expr import Atom, Expr
from saturant.runtime.formats.tags import class_of, migrated, tag_of

Table: TypeAlias = list[list[Any]]

_SCALARS = frozenset({type(None), bool, int, float, str})
_CONTAINERS: Mapping[str, Callable[[list[Any]], Any]] = {
    "tuple": tuple,
    "set": frozenset,
    "dict": lambda items: dict(zip(items[::2], items[1::2], strict=True)),
}


def encode(value: object) -> Table:
    """The table of a container or a data class. Lists come back as tuples."""
    encoder = _Encoder()
    encoder.item(value)
    return encoder.rows


def decode(table: Table, classes: Mapping[str, Sequence[str]] | None = None) -> Any:
    """The value of a table. Raises `ValueError` if `encode` cannot have made it.

    `classes` are the fields that data classes had when it was made. Newer ones take their defaults.
    """
    values: list[Any] = []
    fields = {tag: tuple(names) for tag, names in (classes or {}).items()}
    makers = cache(lambda tag: _maker(tag, fields.get(tag)))
    try:
        for tag, *row in table:
            values.append(makers(tag)([values[x[0]] if type(x) is list else x for x in row]))
        return values[-1]
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"not the table of a value: {error}") from None


def classes_of(table: Table) -> dict[str, list[str]]:
    """The fields of each data class, which the table's rows give by position."""
    kinds = {tag: class_of(tag) for tag in sorted({row[0] for row in table} - _CONTAINERS.keys())}
    records = (tag for tag, kind in kinds.items() if dataclasses.is_dataclass(kind))
    return {tag: [*_fields(kinds[tag])] for tag in records}


def document(value: object) -> dict[str, Any]:
    """A value as later versions can read it. Raises `TypeError` unless it is plain data."""
    table = encode(value)
    try:
        return {"classes": classes_of(table), "table": table}
    except ValueError as error:
        raise TypeError(str(error)) from None


def from_document(document: Mapping[str, Any]) -> Any:
    return decode(document["table"], document["classes"])


def digest(*values: object) -> str:
    """A name that only equal values share."""
    return hashlib.sha256(json.dumps(encode(values)).encode()).hexdigest()


class _Encoder:
    def __init__(self) -> None:
        self.rows: Table = []
        self._by_text: dict[str, list[int]] = {}
        self._by_identity: dict[int, tuple[list[int], object]] = {}

    def item(self, value: Any) -> Any:
        if known := self._by_identity.get(id(value)):
            return known[0]
        kind: Any = type(value)
        tag, parts = _splitter(kind)
        if tag is None:
            return parts(value)
        row = [tag]
        for part in parts(value):
            row.append(part if type(part) in _SCALARS else self.item(part))
        reference = self._by_text.setdefault(repr(row), [len(self.rows)])
        if reference[0] == len(self.rows):
            self.rows.append(row)
        self._by_identity[id(value)] = reference, value
        return reference


@cache
def _splitter(kind: Any) -> tuple[str | None, Callable[[Any], Any]]:
    """A class's tag, and what gives a value's parts. A scalar has no tag, and gives itself."""
    if issubclass(kind, np.generic):
        return None, kind.item
    if issubclass(kind, str | int | float | None):
        return None, lambda x: json.loads(json.dumps(x))  # Of a subclass, the plain value counts.
    if issubclass(kind, tuple | list):
        return "tuple", iter
    if hasattr(kind, "__dataclass_fields__"):
        names = _fields(kind)
        many = attrgetter(*names) if len(names) > 1 else None
        return tag_of(kind), many or (lambda x: [getattr(x, name) for name in names])
    if issubclass(kind, Atom | Expr):
        derived = {x for x in dir(kind) if isinstance(getattr(kind, x, None), cached_property)}

        def state(value: Any) -> list[Any]:
            own = vars(value)
            return [x for name in sorted(own.keys() - derived) for x in (name, own[name])]

        return tag_of(kind), state
    if issubclass(kind, enum.Enum):
        return tag_of(kind), lambda x: [x.name]
    if issubclass(kind, Mapping):
        return "dict", lambda x: chain.from_iterable(x.items())
    if issubclass(kind, frozenset):
        return "set", partial(sorted, key=repr)
    raise TypeError(f"a {kind.__name__} cannot be encoded")


@cache
def _fields(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


@cache
def _maker(tag: str, given: tuple[str, ...] | None) -> Callable[[list[Any]], Any]:
    if tag in _CONTAINERS:
        return _CONTAINERS[tag]
    kind = class_of(migrated(tag))
    if issubclass(kind, enum.Enum):
        return lambda items: kind[items[0]]
    if dataclasses.is_dataclass(kind):
        own = tuple(field.name for field in dataclasses.fields(kind))
        names = own if given is None else given
        if unknown := set(names).difference(own):
            raise ValueError(f"{tag!r} has no field {min(unknown)!r}")
        newer = [(x.name, _default(x)) for x in dataclasses.fields(kind) if x.name not in names]
        if not newer:
            return lambda items: _restore(kind, zip(names, items, strict=True))
        return lambda items: _restore(kind, [*zip(names, items, strict=True), *newer])
    return lambda items: _restore(kind, _CONTAINERS["dict"](items))


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    if field.default is dataclasses.MISSING:
        raise ValueError(f"the field {field.name!r} is missing")
    return field.default


def _restore(kind: Any, state: Any) -> Any:
    value = object.__new__(kind)
    value.__dict__.update(state)
    return value
