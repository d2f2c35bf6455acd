"""Chooses the example size of each symbolic dimension, at which costs are reckoned."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from saturant.graph.errors import InputError, OptionError, suggest
from saturant.graph.graph import Graph
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import (
    Size,
    Symbol,
    as_atom,
    evaluate,
    format_shape,
    product,
    symbols_of,
)
from saturant.graph.tasks.control_flow import Loop, regions_of

#: The size of a dimension about which nothing is known.
DEFAULT_SIZE = 128
#: A batch is taken to hold one item only if an item has this many rows.
MIN_ITEM_ROWS = 32
#: A dimension that the model divides is taken to leave at least this much of an axis.
MIN_DIVIDED = 16

_DOUBLED_SIZES = tuple(DEFAULT_SIZE << times for times in range(10))
_TRIED_SIZES = (DEFAULT_SIZE, 64, 32, 16, 8, 4, 2, 1, 256, 512, 1024)


@dataclass(frozen=True)
class Sizes:
    """A value for every symbol."""

    values: Mapping[str, int]
    assumed: tuple[str, ...]
    """The symbols for which the user gave no hint."""


def choose_sizes(graph: Graph, examples: Mapping[str, Any], typical: Mapping[str, int]) -> Sizes:
    """Sizes from `shapes`, else from the example inputs, else assumed."""
    symbols = graph.symbols
    for name in typical:
        if name not in symbols:
            own = f"they are {', '.join(map(repr, symbols))}" if symbols else "the program has none"
            hint = suggest(name, symbols)
            raise OptionError(f"there is no symbolic dimension {name!r}; {own}{hint}")
    # An empty example would make every plan free.
    known = {name: max(n, 1) for name, n in {**_measure(graph, examples), **typical}.items()}
    assumed = tuple(name for name in symbols if name not in known)
    guesses = [guess | known for guess in _guesses(graph, assumed)]
    values = next((guess for guess in guesses if _runs_at(graph, guess)), guesses[0])
    return Sizes(with_counts(graph, {name: values[name] for name in symbols}), assumed)


def with_counts(graph: Graph, sizes: Mapping[str, int]) -> dict[str, int]:
    """The sizes of the inputs' symbols, and then the guess at each count."""
    values = dict(sizes)
    for count in graph.counts:
        # A guess may lean on a count that nothing else needed.
        lacking = dict.fromkeys(symbols_of(count.typical) - values.keys(), DEFAULT_SIZE)
        values[count.name] = max(evaluate(count.typical, ChainMap(values, lacking)), 1)
    return values


def _measure(graph: Graph, examples: Mapping[str, Any]) -> dict[str, int]:
    """The sizes that the examples give to symbols."""
    sizes: dict[str, int] = {}
    for port in graph.inputs:
        if port.name not in examples:
            continue
        wanted, given = graph.nodes[port.node].type.shape, _shape(port.name, examples[port.name])
        problem = (
            f"the input {port.name!r} has the shape {format_shape(given)}, "
            f"but must have {format_shape(wanted)}"
        )
        if len(given) != len(wanted):
            raise InputError(problem)
        for size, actual in zip(wanted, given, strict=True):
            if isinstance(actual, str):
                continue
            if isinstance(size, int) and size != actual:
                raise InputError(problem)
            symbol = as_atom(size)
            if isinstance(symbol, Symbol) and sizes.setdefault(symbol.name, actual) != actual:
                raise InputError(f"{problem}, where {size} is {sizes[symbol.name]}")
    return sizes


def _shape(name: str, example: Any) -> tuple[Any, ...]:
    try:
        return tuple(np.shape(example))
    except (TypeError, ValueError):
        raise InputError(f"the example for the input {name!r} is not an array") from None


def _batches(graph: Graph) -> set[str]:
    """The symbols that count whole items, such as sentences or images, and not rows.

    One item then gives each contraction enough rows for its cost to be typical. Where a symbol
    counts rows, as in [n, 784], a size of 1 would make recomputing and unpacked weights look free.
    """
    shapes = [graph.nodes[port.node].type.shape for port in graph.inputs]
    inner = symbols_of(*(size for shape in shapes for size in shape[1:]), *_scanned_lengths(graph))
    defaults = dict.fromkeys([*graph.symbols, *graph.count_nodes], DEFAULT_SIZE)
    stacks = {node.type.shape for node in graph.nodes if node.type.rank > 2}
    return {
        name
        for shape in stacks
        if evaluate(product(shape[1:-1]), defaults) >= MIN_ITEM_ROWS
        for name in symbols_of(shape[0]) - inner
    }


def _scanned_lengths(graph: Graph) -> Iterator[Size]:
    for host, region in regions_of(graph):
        if isinstance(region, Loop) and region.scanned:
            yield graph.nodes[graph.task_operands(host)[1 + region.carried]].type.shape[0]


def _before_division(name: str, axes: Iterable[Size]) -> int:
    """The least size at which each axis that grows with a symbol is of a typical length.

    Strides leave 4 by 4 positions of an image of 128 by 128, and none of as many audio samples.
    """

    def least(axis: Size) -> int:
        fitting = (n for n in _DOUBLED_SIZES if evaluate(axis, {name: n}) >= MIN_DIVIDED)
        return next(fitting, DEFAULT_SIZE)

    return max((least(x) for x in axes if symbols_of(x) == {name}), default=DEFAULT_SIZE)


def _guesses(graph: Graph, assumed: tuple[str, ...]) -> Iterator[dict[str, int]]:
    """Values for the assumed symbols, best first."""
    batches = _batches(graph) if assumed else set()
    required = [n for c in graph.checks for n in (c.left, c.right) if isinstance(n, int) and n > 0]
    axes = {size for node in graph.nodes for size in node.type.shape}
    yield {name: 1 if name in batches else _before_division(name, axes) for name in assumed}
    for size in dict.fromkeys((*_TRIED_SIZES, *required)):
        yield {name: 1 if name in batches else size for name in assumed}
        yield dict.fromkeys(assumed, size)


def _runs_at(graph: Graph, sizes: Mapping[str, int]) -> bool:
    known = (c for c in graph.checks if symbols_of(c.left, c.right) <= sizes.keys())
    sides = ((c, evaluate(c.left, sizes), evaluate(c.right, sizes)) for c in known)
    return all(left == right if check.equal else left <= right for check, left, right in sides)
