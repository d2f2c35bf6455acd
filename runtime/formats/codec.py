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
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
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
    try:
        for tag, *row in table:
            make = _maker(tag, fields.get(tag))
            values.append(make([values[x[0]] if type(x) is list else x for x in row]))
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
        if type(value) in _SCALARS:
            return value
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, str | int | float):
            return json.loads(json.dumps(value))  # Of a subclass, only the plain value counts.
        if id(value) not in self._by_identity:
            tag, parts = _parts(value)
            row = [tag, *map(self.item, parts)]
            reference = self._by_text.setdefault(repr(row), [len(self.rows)])
            if reference[0] == len(self.rows):
                self.rows.append(row)
            self._by_identity[id(value)] = reference, value
        return self._by_identity[id(value)][0]


def _parts(value: Any) -> tuple[str, Iterable[Any]]:
    kind: Any = type(value)
    tag = tag_of(kind)
    if isinstance(value, tuple | list):
        return "tuple", value
    if dataclasses.is_dataclass(value):
        return tag, [getattr(value, name) for name in _fields(kind)]
    if isinstance(value, Atom | Expr):
        state = sorted(item for item in vars(value).items() if not _is_derived(kind, item[0]))
        return tag, [part for item in state for part in item]
    if isinstance(value, enum.Enum):
        return tag, [value.name]
    if isinstance(value, Mapping):
        return "dict", [part for item in value.items() for part in item]
    if isinstance(value, frozenset):
        return "set", sorted(value, key=repr)
    raise TypeError(f"a {kind.__name__} cannot be encoded")


@cache
def _fields(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def _is_derived(kind: type, name: str) -> bool:
    return isinstance(getattr(kind, name, None), cached_property)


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
    vars(value).update(state)
    return value
