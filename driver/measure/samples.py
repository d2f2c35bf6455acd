"""Seeded inputs on which a model can run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from saturant.driver.measure.lengths import sample_lengths
from saturant.graph.definitions.moves import Pad, Tile
from saturant.graph.dtypes import ANY_FLOATS, INTEGERS, Array
from saturant.graph.errors import InputError
from saturant.graph.graph import Graph
from saturant.graph.ops import core, lines, named
from saturant.graph.sizes.expr import evaluate, evaluate_shape, symbols_of
from saturant.runtime.seeds import Seeds

SEED = 0

_VIEWS = (named.Broadcast, named.Reshape, named.Slice, named.Transpose, core.View)
#: Operations whose elements are those of their operands.
_MOVES = (*_VIEWS, core.Cast, core.Concat, Pad, Tile)


def sample_inputs(graph: Graph, sizes: Mapping[str, int], seed: int = SEED) -> dict[str, Array]:
    """Normal floats; indices and lengths that fit what they reach; else ones, as a full mask."""
    random = np.random.default_rng(seed)
    limits = index_limits(graph, sizes)
    lengths = sample_lengths(graph, sizes, seed)
    feeds: dict[str, Array] = {}
    for port in graph.arguments:
        type_ = graph.nodes[port.node].type
        shape, dtype = evaluate_shape(type_.shape, sizes), type_.dtype.numpy
        try:
            if port.node in lengths:
                feeds[port.name] = lengths[port.node]
            elif port.node in limits:
                top = np.iinfo(dtype).max + 1 if type_.dtype in INTEGERS else 2
                values = random.integers(max(min(limits[port.node], top), 1), size=shape)
                feeds[port.name] = np.asarray(values, dtype)
            elif type_.dtype in ANY_FLOATS:
                feeds[port.name] = np.asarray(random.standard_normal(shape, dtype))
            else:
                feeds[port.name] = np.ones(shape, dtype)
        except (MemoryError, ValueError):
            raise InputError(f"the input {port.name!r} of shape {shape} is too large") from None
    return feeds


def with_seed(graph: Graph, arrays: Sequence[Any]) -> list[Any]:
    """A call's arrays, and a fixed seed if the graph draws, so that all its runs draw alike."""
    return [*arrays, next(Seeds(SEED))] if graph.is_random else list(arrays)


def index_limits(graph: Graph, sizes: Mapping[str, int]) -> dict[int, int]:
    """For each node whose elements become indices, the shortest axis that they index."""
    limits: dict[int, int] = {}

    def tighten(position: int, limit: int) -> None:
        limits[position] = min(limit, limits.get(position, limit))

    for position, node in reversed(list(enumerate(graph.nodes))):
        carried = node.inputs if isinstance(node.op, _MOVES) else ()
        if isinstance(node.op, core.Gather | lines.Scatter):
            table, indices = node.inputs[:2]
            extent = graph.nodes[table].type.shape[node.op.axis]
            if symbols_of(extent) <= sizes.keys():
                tighten(indices, evaluate(extent, sizes))
            carried = (table,)
        for operand in carried if position in limits else ():
            tighten(operand, limits[position])
    return limits
