"""Divides with a rounding or a remainder, and raises at 0 where PyTorch or Python does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from saturant.frontends.common import sparse
from saturant.graph.dtypes import FLOATS, Array, DType
from saturant.graph.graph import Graph
from saturant.graph.interpreter import interpret
from saturant.graph.notation.tensor import Tensor, where
from saturant.graph.ops import core, named
from saturant.graph.ops.lists import Host
from saturant.graph.sizes.expr import Expr, Size, product, symbols_of


def _elements(x: Tensor) -> Array | None:
    """The values that a tensor has, in any shape, if they follow from constants alone."""
    builder, node = x.builder, x.node
    while isinstance(builder.nodes[node].op, named.Broadcast | named.Reshape):
        (node,) = builder.nodes[node].inputs
    if isinstance(op := builder.nodes[node].op, core.Splat):
        return op.value.array
    nodes = tuple(builder.nodes[: node + 1])
    graph = Graph(nodes, (), (), (), builder.constants, ((),) * len(nodes))
    for part in (nodes[at] for at in graph.needed([node])):
        if (
            isinstance(part.op, core.Input | Host)
            or part.op.symbols()
            or symbols_of(*part.type.shape)
        ):
            return None
    return interpret(graph, [node])[0]


def require_nonzero(given: Any, divisor: Tensor, count: Size = 1) -> None:
    """Of an operand that became `divisor`."""
    is_size = isinstance(given, Expr) and divisor.dtype in (DType.i64, DType.f64)
    sparse.require_nonzero(
        divisor, np.array(given, object) if is_size else _elements(divisor), count
    )


def divide(function: str, x: Tensor, y: Tensor, given: Any) -> Tensor:
    """A quotient or a remainder. `given` is the operand that became y."""
    result = x.apply(function, y)
    if y.dtype not in FLOATS:
        require_nonzero(given, y, product(result.shape))
    return result


def of_halves(rounded: Callable[[Tensor], Tensor], x: Tensor, y: Tensor, mode: str) -> Tensor:
    """The whole quotient of two tensors of 16 bits, of which PyTorch rounds each step."""
    if mode == "trunc":
        return rounded(x / y).apply("Trunc")
    rest = x.apply("Fmod", y)
    is_under = ~rest.apply("Equal", 0) & (y < 0).apply("Xor", rest < 0)
    near = rounded(rounded(rounded(x - rest) / y) - is_under.cast(x.dtype))
    below = near.apply("Floor")
    whole = where(near - below > 0.5, below + 1, below)
    return where(y.apply("Equal", 0) | near.apply("Equal", 0), x.apply("FloorDiv", y), whole)
