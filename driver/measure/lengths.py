"""Lengths and offsets that fit their columns, for inputs that are generated."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from saturant.graph.definitions.moves import Pad, Tile
from saturant.graph.dtypes import INTEGERS, Array
from saturant.graph.graph import Graph
from saturant.graph.ops import core, jagged, named
from saturant.graph.sizes.expr import evaluate, evaluate_shape, symbols_of

#: What lies between an input and the lengths that it holds, or whose differences they are.
_CONVERSIONS = (
    named.Reshape,
    named.Slice,
    core.Cast,
    core.Concat,
    core.Elementwise,
    core.View,
    Pad,
    Tile,
)


def random_lengths(rows: int, total: int, random: np.random.Generator) -> Array:
    """Lengths that add up to `total`, unless there are no rows."""
    cuts = np.sort(random.integers(total + 1, size=max(rows - 1, 0)))
    return np.diff(cuts, prepend=0, append=total)[:rows]


def sample_lengths(graph: Graph, sizes: Mapping[str, int], seed: int) -> dict[int, Array]:
    """By node, values for the inputs that hold a column's lengths, starts or offsets.

    Columns of one size get the same rows, and so do lengths that are compared with those.
    """
    found: dict[int, Array] = {}
    for node in graph.nodes:
        if not isinstance(op := node.op, jagged.Offsets) or op.total == jagged.ANY_TOTAL:
            continue
        at, is_running = _origin(graph, node.inputs[0])
        if at is None or not symbols_of(op.total, *node.type.shape) <= sizes.keys():
            continue
        type, rows = graph.nodes[at].type, evaluate(node.type.shape[0], sizes) - 1
        shape, total = evaluate_shape(type.shape, sizes), evaluate(op.total, sizes)
        if type.dtype in INTEGERS and 0 <= np.prod(shape) - rows <= is_running:
            values = random_lengths(rows, total, np.random.default_rng(seed))
            if is_running:
                values = np.cumsum([0, *values])[: np.prod(shape)]
            found[at] = values.astype(type.dtype.numpy).reshape(shape)
    for node in (x for x in graph.nodes if found and x.op == core.Elementwise("Equal")):
        a, b = (_origin(graph, operand)[0] for operand in node.inputs)
        for known, other in ((a, b), (b, a)):
            if known in found and other is not None and other not in found:
                type = graph.nodes[other].type
                if evaluate_shape(type.shape, sizes) == found[known].shape:
                    found[other] = found[known].astype(type.dtype.numpy)
    return found


def _origin(graph: Graph, at: int) -> tuple[int | None, bool]:
    """The input that lengths come from, and whether they are its differences."""
    is_running = False
    while isinstance(op := graph.nodes[at].op, _CONVERSIONS):
        function = op.function if isinstance(op, core.Elementwise) else None
        if function not in (None, "Sub", "Where"):
            return None, False
        is_running |= function == "Sub"
        at = graph.nodes[at].inputs[function == "Where"]
    return at if isinstance(op, core.Input) else None, is_running
