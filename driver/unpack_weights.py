"""Gets a program's graph back, constants and all, from the packed copy that it runs on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from saturant.graph.dtypes import Array, Scalar
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core
from saturant.graph.ops.narrow import CODES, widening
from saturant.graph.substitution import Substitution
from saturant.graph.target import Target
from saturant.lowering.constants import unpack

_LAYOUT_ONLY = (core.SetEncoding, core.UnsetEncoding, core.Copy)


def recover(source: Graph, optimised: Graph, packed: Mapping[int, Array], target: Target) -> Graph:
    """The source's graph if each of its constants is among the packed, else the optimised one.

    A constant that was folded into another cannot be had back, but the optimised graph needs only
    the result. `packed` has the bytes of that graph's constant tensors.
    """
    copy = _WithoutLayouts(optimised, packed, target)
    found = copy.builder.constants
    digests = [node.op.digest for node in source.nodes if isinstance(node.op, core.Constant)]
    if all(digest in found for digest in digests):
        return replace(source, constants={digest: found[digest] for digest in digests})
    return copy.graph(optimised)


class _WithoutLayouts(Substitution):
    """Copies a graph as a front end would give it, leaving layouts to be chosen again.

    The constants that products decode stay in their panels: no rule could find those again.
    """

    def __init__(self, graph: Graph, packed: Mapping[int, Array], target: Target) -> None:
        super().__init__({})
        self._leaves = super()._inputs(graph, {})
        for tensor, data in packed.items():
            self.builder.source = next(iter(graph.sources[tensor]), "")
            array = unpack(data, type := graph.nodes[tensor].type, target)
            array.flags.writeable = False
            leaf = self.builder.constant(array)
            if type.encoding and type.encoding.bits:
                leaf = self.builder.add(core.SetEncoding(type.encoding), leaf)
            self._leaves[tensor] = leaf

    def _inputs(self, graph: Graph, constants: Mapping[str, Array]) -> dict[int, int]:
        return self._leaves

    def _node(self, node: Node, inputs: list[int]) -> int:
        op, builder = node.op, self.builder
        if isinstance(op, _LAYOUT_ONLY):
            return inputs[0]
        if isinstance(op, core.Contract):
            op, dtypes = core.Contract(op.contraction), [builder.type(x).dtype for x in inputs]
            if set(dtypes) != {node.type.dtype} and widening(*dtypes) is not CODES:
                inputs = [builder.cast(x, node.type.dtype) for x in inputs]
        elif isinstance(op, core.View) and not builder.type(inputs[0]).encoding:
            op = core.View(op.map)
        elif isinstance(op, core.Constant):
            # Rules never see a constant's value, so one that no kernel needs may have any.
            op = core.Splat(Scalar.of(0, op.type.dtype), op.type.shape)
        return super()._node(replace(node, op=op), inputs)
