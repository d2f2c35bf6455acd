"""Runs the task of a `Host` node and checks its results, for every back end."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError, ModelError
from saturant.graph.graph import Graph
from saturant.graph.interpreter import call_as, describe
from saturant.graph.ops.lists import Host, ListType
from saturant.graph.sizes.expr import format_shape, symbols_of
from saturant.graph.sizes.valuation import Valuation


def run_task(
    graph: Graph,
    host: int,
    operands: Sequence[Array],
    symbols: Mapping[str, int],
    keep: Callable[[list[Array]], None],
) -> None:
    """Give `keep` the results, contiguous and aligned. It adds their counts to `symbols`."""
    op, types = graph.nodes[host].op, graph.nodes[host].type
    assert isinstance(op, Host) and isinstance(types, ListType)
    try:
        given = call_as(graph, host, op.task.run, *operands)
        results = [np.require(np.asarray(x), None, ["C", "A"]) for x in given]
    except MemoryError as error:
        raise AllocationError(f"{_name(graph, host)} ran out of memory: {error}") from None
    if [(x.dtype, x.ndim) for x in results] == [(x.dtype.numpy, x.rank) for x in types.items]:
        keep(results)
        value = Valuation(symbols)
        if all(
            value(size) == found
            for type, result in zip(types.items, results, strict=True)
            for size, found in zip(type.shape, result.shape, strict=True)
            if all(symbol in symbols for symbol in symbols_of(size))
        ):
            return
    shown = ", ".join(f"{x.dtype}{format_shape(x.shape)}" for x in results)
    raise wrong_results(graph, host, f"[{shown}]")


def wrong_results(graph: Graph, host: int, given: str) -> ModelError:
    """The error for a task whose results are not of its node's type."""
    return ModelError(f"{_name(graph, host)} must give {graph.nodes[host].type}, but gave {given}")


def _name(graph: Graph, host: int) -> str:
    op = graph.nodes[host].op
    assert isinstance(op, Host)
    return f"the task {op.task.name!r} of {describe(graph, host)}"
