"""A chain's kernels, narrowed to one block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any, NamedTuple

from saturant.graph.dtypes import Scalar
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core
from saturant.graph.plan import Chain, Kernel, KernelPlan, KernelResult, Link, Load, Slab
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Expr, Shape, Size, axes_of
from saturant.graph.sizes.maps import IndexMap

#: Added to the number of a loop that is cut, which then differs from all others at any extent.
_CUT = 1 << 20


class SlabNode(NamedTuple):
    """The node that stands for a block's part of a tensor, and where that starts on its axis."""

    tensor: int
    axis: int
    origin: Size


def chain_of(kernel: Kernel) -> Chain | None:
    step = kernel.steps[kernel.result]
    return step if isinstance(step, Chain) else None


def members(kernel: Kernel) -> list[Kernel]:
    """The kernels of a chain, or else the kernel itself."""
    chain = chain_of(kernel)
    return [link.kernel for link in chain.links] if chain else [kernel]


def piece_node(graph: Graph, slab: Slab, start: int, count: int) -> Node:
    """So many positions of a slab's tensor, in that tensor's encoding."""
    type = graph.nodes[slab.tensor].type
    part = IndexMap.slice(type.shape, slab.axis, start, 1, count)
    return Node(core.View(part), (slab.tensor,), replace(type, shape=part.domain))


def extended(plan: KernelPlan, nodes: Sequence[Node], kernels: Sequence[Kernel]) -> KernelPlan:
    """Other kernels, over a graph that has these pieces too."""
    graph = plan.graph
    sources = (*graph.sources, *(graph.sources[node.inputs[0]] for node in nodes))
    graph = replace(graph, nodes=(*graph.nodes, *nodes), sources=sources)
    return replace(plan, graph=graph, kernels=tuple(kernels))


def whole_tensors(plan: KernelPlan, count: int) -> list[int]:
    """For each node, itself or, past the program's own `count`, the whole of that piece."""
    return [*range(count), *(node.inputs[0] for node in plan.graph.nodes[count:])]


def narrowed(link: Link, first: Size, count: Size, pieces: Mapping[int, SlabNode]) -> Kernel:
    """A link's kernel for `count` values of its loop from `first`, with pieces for tensors."""
    old = link.axis
    new = Axis(old.number + _CUT, count) if old and count != 1 else None

    def local(tensor: int, index: Shape) -> tuple[int, Shape]:
        if tensor not in pieces:
            return tensor, index
        piece, axis, origin = pieces[tensor]
        return piece, (*index[:axis], index[axis] - origin, *index[axis + 1 :])

    def visit(x: Any) -> Any:
        match x:
            case Expr() if old and old in axes_of(x):
                return ar.substitute(x, {old: first + (new.expr if new else 0)})
            case tuple():
                return tuple(new if y == old else visit(y) for y in x if new or y != old)
            case Load():
                return Load(x.dtype, *local(x.tensor, visit(x.index)))
            case KernelResult():
                return KernelResult(*local(x.tensor, visit(x.index)), x.value)
            case _ if is_dataclass(x) and not isinstance(x, type | Scalar):
                return replace(
                    x, **{field.name: visit(getattr(x, field.name)) for field in fields(x)}
                )
        return x

    kernel: Kernel = visit(link.kernel)
    writes, index = local(kernel.writes, kernel.index)
    return replace(kernel, writes=writes, index=index)
