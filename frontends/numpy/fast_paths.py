"""The way of a call's arguments and results, prepared once as closures.

A reader says only whether an argument has the expected structure. `arguments.match`, which is
slow, says what is wrong with one that has not, and takes the unusual ones.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

import numpy as np

from saturant.frontends.numpy import trees
from saturant.frontends.numpy.arguments import InputSlot, same
from saturant.frontends.numpy.jagged import Jagged, from_foreign, unchecked
from saturant.graph.dtypes import Array, is_on_device
from saturant.graph.errors import InputError
from saturant.graph.records import dataclass

#: Appends what should be an argument's arrays to a list, or gives False.
Reader: TypeAlias = Callable[[Any, list[Any]], bool]
Writer: TypeAlias = Callable[[Sequence[Array]], Any]

_PARTS = attrgetter("values", "lengths")
_ARRAYS, _COLUMNS = frozenset({np.ndarray}), frozenset({Jagged})


def _is_array(pattern: Any) -> bool:
    return (
        isinstance(pattern, InputSlot) and pattern.kind is np.ndarray and pattern.exact != "memmap"
    )


def _read_array(given: Any, arrays: list[Any]) -> bool:
    arrays.append(given)
    return True


def _read_arrays(given: Any, arrays: list[Any]) -> bool:
    arrays += given
    return True


def _read_column(pattern: Jagged, given: Any, arrays: list[Any]) -> bool:
    if type(given) is not Jagged:
        try:
            given = from_foreign(given, "", pattern.lengths.spec.dtype)
        except InputError:
            return False
        if not isinstance(given, Jagged):
            return False
    if given.is_text != pattern.is_text or given.holds_text != pattern.holds_text:
        return False
    if isinstance(pattern.values, Jagged):
        arrays += (*_PARTS(given.values), given.lengths)
    else:
        arrays += _PARTS(given)
    return True


def _read_columns(patterns: Sequence[Jagged], given: Any, arrays: list[Any]) -> bool:
    if not _COLUMNS.issuperset(map(type, given)):
        return all(_read_column(*pair, arrays) for pair in zip(patterns, given, strict=True))
    arrays += chain.from_iterable(map(_PARTS, given))
    return True


def _scalar_reader(slot: InputSlot) -> Reader:
    kind = float if slot.kind is float else slot.spec.dtype.type
    return lambda given, arrays: type(given) is kind and _read_array(np.array(given), arrays)


def _items_reader(patterns: Sequence[Any]) -> Reader:
    """For a sequence that is known to have the right length."""
    if all(map(_is_array, patterns)):
        return _read_arrays
    if all(isinstance(pattern, Jagged) and not pattern.holds_text for pattern in patterns):
        return partial(_read_columns, patterns)
    readers = [_reader(pattern) for pattern in patterns]

    def read(given: Any, arrays: list[Any]) -> bool:
        for reader, item in zip(readers, given):  # noqa: B905, SIM110
            if not reader(item, arrays):
                return False
        return True

    return read


def _reader(pattern: Any) -> Reader:
    if isinstance(pattern, InputSlot):
        return _read_array if _is_array(pattern) else _scalar_reader(pattern)
    if isinstance(pattern, Jagged):
        return partial(_read_column, pattern)
    items = trees.children(pattern)
    if items is None:
        return lambda given, arrays: same(given, pattern)
    kind, count, read = type(pattern), len(items), _items_reader(list(items.values()))
    if not isinstance(pattern, dict):
        return lambda given, out: type(given) is kind and len(given) == count and read(given, out)
    keys = [*items]
    return lambda given, out: (
        type(given) is kind and [*given] == keys and read([*given.values()], out)
    )


def flattener(patterns: Sequence[Any]) -> Callable[[Sequence[Any]], list[Array] | None]:
    """From arguments to their arrays, or to None unless they are just like the patterns."""
    count, read = len(patterns), _items_reader(patterns)

    def flatten(given: Sequence[Any]) -> list[Array] | None:
        arrays: list[Any] = []
        fits = len(given) == count and read(given, arrays)
        is_plain = _ARRAYS.issuperset(map(type, arrays)) or all(map(is_on_device, arrays))
        return arrays if fits and is_plain else None

    def flatten_one(given: Sequence[Any]) -> list[Array] | None:
        return [*given] if len(given) == 1 and type(given[0]) is np.ndarray else None

    return flatten_one if count == 1 and _is_array(patterns[0]) else flatten


@dataclass(frozen=True)
class ResultSlot:
    """A result that is an output of the graph."""

    position: int
    is_scalar: bool = False
    weak: bool = False


def _is_plain(result: Any) -> bool:
    return isinstance(result, ResultSlot) and not result.is_scalar


def _items_writer(results: Sequence[Any]) -> Writer:
    """Its result is an iterable."""
    if len(results) > 1 and all(map(_is_plain, results)):
        return itemgetter(*(result.position for result in results))
    if results and all(isinstance(result, Jagged) for result in results):
        values, lengths = map(_items_writer, zip(*map(_PARTS, results), strict=True))
        return lambda outputs: map(unchecked, values(outputs), lengths(outputs))
    writers = [unflattener(result) for result in results]
    return lambda outputs: [write(outputs) for write in writers]


def unflattener(result: Any) -> Writer:
    """From a graph's outputs to the nest in which each `ResultSlot` stands for one."""
    if isinstance(result, ResultSlot):
        at = result.position
        if result.weak:
            return lambda outputs: outputs[at].item()
        return (lambda outputs: outputs[at][()]) if result.is_scalar else itemgetter(at)
    items = trees.children(result)
    if items is None:
        return lambda outputs: result
    kind, write = type(result), _items_writer(list(items.values()))
    if kind in (list, tuple):
        return lambda outputs: kind(write(outputs))
    return lambda outputs: trees.refilled(result, write(outputs))
