"""Scatters and sorts for the programs on which kernel rules are tried."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from saturant.graph.dtypes import BOOLS, NUMBERS, DType
from saturant.graph.notation.layout import with_size
from saturant.graph.ops import core, lines
from saturant.graph.ops.elementwise import reducers
from saturant.graph.sizes.expr import evaluate_shape
from saturant.tools.check.kernels.draft import Motif, SeededDraft
from saturant.tools.generate import motifs
from saturant.tools.generate.draft import Unpredictable


def _with_axis(d: SeededDraft, x: int) -> tuple[int, int]:
    x = motifs.at_least_rank(d, d.among(x, NUMBERS | BOOLS), 1)
    return x, d.between(0, d.type(x).rank - 1)


def scatter(d: SeededDraft, x: int) -> int:
    x, axis = _with_axis(d, x)
    extents = [sizes[axis] for sizes in d.sizes(d.shape(x))]
    if not min(extents):
        raise Unpredictable
    shape = with_size(d.shape(x), axis, d.between(1, 9))
    own = tuple(1 if d.chance(3) else size for size in shape)
    indices = d.variable(
        DType.i64,
        own,
        lambda at, n: d.generator().integers(-extents[at], extents[at], evaluate_shape(n, {})),
    )
    reduction = d.choose([lines.REPLACE, *(f for f in reducers(d.dtype(x)) if f != "Mul")])
    updates = d.variable(d.dtype(x), shape)
    return d.add(lines.Scatter(reduction, axis), x, d.broadcast(indices, shape), updates)


def _sort(kind: type[lines.Sorted], d: SeededDraft, x: int) -> int:
    x, axis = _with_axis(d, x)
    size = d.shape(x)[axis]
    count = d.between(0, size) if isinstance(size, int) and d.chance(2) else size
    return d.add(kind(d.choose(lines.ORDERS), axis, count), x)


#: What builds each constructor, from one of its operands.
MAKERS: Mapping[str, Motif] = {
    "Scatter": scatter,
    "Sorted": partial(_sort, lines.Sorted),
    "ArgSort": partial(_sort, lines.ArgSort),
    "BitCast": lambda d, x: d.add(core.BitCast("u32"), d.cast(x, DType.i32)),
}


def reshaped(d: SeededDraft, x: int) -> int:
    """An output that is one of them in another shape."""
    x = d.choose([MAKERS[name] for name in ("Scatter", "Sorted", "ArgSort")])(d, x)
    d.outputs.append(x := d.reshape(x, (1, d.type(x).elements)))
    return x
