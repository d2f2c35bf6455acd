"""When a kernel reads an operand only where it writes its result, so that the two can be one."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from saturant.graph.graph import Graph
from saturant.graph.plan import Chain, Kernel, KernelResult, Link, Load
from saturant.graph.sizes.expr import Axis, Shape, axes_of
from saturant.graph.sizes.maps import flatten
from saturant.graph.types import TensorType


def reads_own_row(
    read: TensorType, at: Shape, written: TensorType, index: Shape, rows: Collection[Axis]
) -> bool:
    """Whether each row of a kernel loads, `at` one tensor, only bytes that it stores in another.

    `index` reaches all of that other. Where every loop is among the `rows`, a row is one element.
    """
    if (read.dtype.bytes, read.encoding) != (written.dtype.bytes, written.encoding):
        return False
    if read.shape != written.shape:
        is_reshaped = read.encoding is None and read.elements == written.elements
        return is_reshaped and flatten(at, read.shape) == flatten(index, written.shape)
    # The two may differ only on axes of the tensor that each row stores from end to end.
    pairs = list(zip(at, index, strict=True))
    fixed = axes_of(*(stored for loaded, stored in pairs if loaded == stored))
    swept = axes_of(*(stored for loaded, stored in pairs if loaded != stored))
    return swept.isdisjoint(rows) and swept.isdisjoint(fixed)


def own_operands(graph: Graph, kernel: Kernel, result: KernelResult) -> Iterator[int]:
    """The tensors that a kernel reads only in the rows where it stores one of its results."""
    written, own = graph.nodes[result.tensor].type, dict.fromkeys(kernel.after, False)
    for load in (step for step in kernel.steps if isinstance(step, Load) and not kernel.frame):
        own[load.tensor] = own.get(load.tensor, True) and reads_own_row(
            graph.nodes[load.tensor].type, load.index, written, result.index, kernel.rows
        )
    return (tensor for tensor, is_own in own.items() if is_own)


def reads_own_stripe(graph: Graph, chain: Chain, tensor: int, writer: Link, result: int) -> bool:
    """Whether each block reads of a tensor only the stripe that it stores of a result."""
    index = writer.kernel.results[writer.kernel.written.index(result)].index
    if graph.nodes[tensor].type != graph.nodes[result].type or writer.axis is None:
        return False
    along = [at for at, position in enumerate(index) if position == writer.axis.expr]
    return bool(along) and all(
        link.axis and link.stripe == writer.stripe and step.index[along[0]] == link.axis.expr
        for link in chain.links
        for step in link.kernel.steps
        if isinstance(step, Load) and step.tensor == tensor
    )
