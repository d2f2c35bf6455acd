"""An operation that is its definition: a small graph, built for the types of its operands."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import lru_cache
from typing import Any, ClassVar

from saturant.graph.builder import Builder
from saturant.graph.dtypes import FLOATS, Array, DType
from saturant.graph.errors import InputError, ModelError
from saturant.graph.graph import Graph
from saturant.graph.interpreter import interpret
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import Symbols, require, require_dtype
from saturant.graph.ops.core import Splat
from saturant.graph.ops.named import Named, Reshape
from saturant.graph.sizes.expr import Size, total
from saturant.graph.substitution import Substitution
from saturant.graph.types import TensorType


class Defined(Named):
    """Its type rule, its meaning, its work and its expansion all follow from `define`."""

    dtypes: ClassVar[frozenset[DType]] = FLOATS
    """What its first operand may be."""
    choices: ClassVar[Mapping[str, Collection[str]]] = {}
    """What each attribute that is a word may be."""
    define: ClassVar[Callable[..., Tensor]]
    """The result from the operands. It uses no weights, and no other defined operation."""

    def infer(self, *operands: TensorType) -> TensorType:
        require_dtype(operands[0], self.dtypes)
        return definition(self, *operands).nodes[-1].type

    def conditions(self, *operands: TensorType) -> Iterable[tuple[Size, Size, bool]]:
        return ((x.left, x.right, x.equal) for x in definition(self, *operands).checks)

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        op = Substitution(symbols).of(self) if self.symbols() else self
        try:
            graph = definition(op, *(TensorType(DType.of(x.dtype), x.shape) for x in operands))
        except ModelError as error:
            raise InputError(str(error)) from None
        return interpret(graph, graph.roots, operands)[0]

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        graph = definition(self, *operands)
        nodes = (graph.nodes[at] for at in varying(graph) if graph.nodes[at].inputs)
        return total(x.op.flops(x.type, *(graph.nodes[at].type for at in x.inputs)) for x in nodes)

    def variants(self, *operands: TensorType) -> Iterable[Defined]:
        """Other defined operations of the same operands, which a built-in rule offers for it."""
        return ()


@lru_cache(1024)
def definition(op: Defined, *operands: TensorType | Splat) -> Graph:
    """Its first nodes are the operands, and its last is the result. A splat may be given as one."""
    for name, words in op.choices.items():
        require(getattr(op, name) in words, f"{name}={getattr(op, name)!r} is not supported")
    builder = Builder()
    types = (x.infer() if isinstance(x, Splat) else x for x in operands)
    inputs = [builder.input(name, type) for name, type in zip(op.operands, types, strict=True)]
    pairs = zip(inputs, operands, strict=True)
    nodes = [builder.add(x) if isinstance(x, Splat) else at for at, x in pairs]
    result = op.define(*(Tensor(builder, at) for at in nodes))
    if result.node in inputs:
        result = result.then(Reshape(result.shape))
    return builder.finish([(op.name, result.node)])


def varying(definition: Graph) -> set[int]:
    """The nodes that depend on an operand. The others reckon with sizes and numbers alone."""
    found = {port.node for port in definition.inputs}
    for at, node in enumerate(definition.nodes):
        if not found.isdisjoint(node.inputs):
            found.add(at)
    return found
