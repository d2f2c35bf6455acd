"""Tells whether all that a traced function read from outside is still as it was."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import field
from types import MethodType, SimpleNamespace
from typing import Any, NamedTuple

from saturant.frontends.numpy.objects import ARRAYS, CONTAINERS, SCALARS
from saturant.frontends.numpy.values import NumpyValue
from saturant.graph.records import dataclass


class Location(NamedTuple):
    """A variable, an attribute or an item."""

    read: Callable[[Any], Any] | None
    """Gives its value from its owner. None if it cannot change."""
    value: Any
    name: str


@dataclass(eq=False)
class Record:
    """An object as it was before the function could change it, as far as the function reads it."""

    value: Any
    name: str
    """How the function may spell it."""
    places: dict[Hashable, Location] = field(default_factory=dict)
    list_contents: Callable[[Any], tuple[Any, ...]] | None = None
    contents: tuple[Any, ...] = ()
    """What it held, if all of that is read."""
    tests: dict[Hashable, Callable[[Any], bool]] = field(default_factory=dict)
    """Each tells whether some state that is no Python object is the same."""
    doubt: str = ""
    """Why a change of it could go unseen, if one could."""

    def holds_stand_in(self, records: Mapping[int, Record]) -> bool:
        inner = records.get(id(self.places[vars].value)) if vars in self.places else None
        places = [*self.places.values(), *(inner.places.values() if inner else ())]
        return any(isinstance(place.value, NumpyValue) for place in places)


def _same_contents(listed: Callable[[Any], tuple[Any, ...]], held: tuple[Any, ...], x: Any) -> bool:
    now = listed(x)
    return len(now) == len(held) and all(map(operator.is_, now, held))


class Guards:
    """The records that can be reached from some roots, by the `id` of their objects."""

    def __init__(self, roots: Sequence[Any], records: Mapping[int, Record]) -> None:
        self._roots, self._records = roots, records
        self._places: list[tuple[Callable[[Any], Any], Any, Any]] = []
        self._tests: list[tuple[Callable[[Any], bool], Any]] = []
        self._containers = []
        for record in records.values():
            x = record.value
            self._places += [(p.read, x, p.value) for p in record.places.values() if p.read]
            self._tests += [(test, x) for test in record.tests.values()]
            if record.list_contents and not issubclass(type(x), tuple | frozenset):
                self._containers.append((record.list_contents, record.contents, x))

    def hold(self) -> bool:
        """Whether nothing has changed. It is quickest if every object is the very same."""
        for read, owner, value in self._places:
            if read(owner) is not value:
                return not any(self.changes())
        for listed, held, x in self._containers:
            if not _same_contents(listed, held, x):
                return not any(self.changes())
        for test, x in self._tests:  # noqa: SIM110  A loop is faster than `all`.
            if not test(x):
                return False
        return True

    def changes(self) -> Iterator[str]:
        """The names of what has changed. Data that an equal copy has replaced has not."""
        pending = [(x, x, "") for x in self._roots]
        news: dict[int, Any] = {}
        olds: dict[int, Any] = {}
        while pending:
            old, new, name = pending.pop()
            record = self._records.get(id(old))
            if old is not new and not self._may_replace(old, new, record):
                yield name
            elif id(old) in news or id(new) in olds:
                if news.get(id(old)) is not new:  # Sharing has begun or ended.
                    yield name
            elif record:
                news[id(old)], olds[id(new)] = new, old
                now = record.list_contents(new) if record.list_contents else ()
                if len(now) != len(record.contents) or not all(
                    test(new) for test in record.tests.values()
                ):
                    yield record.name
                    continue
                pending += [(*pair, record.name) for pair in zip(record.contents, now, strict=True)]
                pending += [
                    (value, read(new) if read else value, name)
                    for read, value, name in record.places.values()
                ]

    def _may_replace(self, old: Any, new: Any, record: Record | None) -> bool:
        """A stand-in that a trace left behind cannot be read, so any is as good as another."""
        if isinstance(old, NumpyValue) or type(old) is not type(new):
            return isinstance(old, NumpyValue) and isinstance(new, NumpyValue)
        if record is None:
            return isinstance(old, SCALARS) and _bits(old) == _bits(new)
        is_data = isinstance(old, (*ARRAYS, *CONTAINERS, MethodType, SimpleNamespace))
        return (
            is_data or dataclasses.is_dataclass(type(old)) or record.holds_stand_in(self._records)
        )


def _bits(scalar: Any) -> Any:
    """Unlike the number, it tells 0.0 from -0.0, and a NaN's is equal to itself."""
    if hasattr(scalar, "tobytes"):
        return scalar.tobytes()
    return repr(scalar) if isinstance(scalar, float | complex) else scalar
