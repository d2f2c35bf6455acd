"""When a result can lie where an operand did: it is read only there, or is only appended to."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from saturant.graph.graph import Graph
from saturant.graph.ops import core, named
from saturant.graph.plan import Chain, Kernel, KernelResult, Link, Load, Update
from saturant.graph.sizes.expr import Axis, Shape, axes_of, symbol_name
from saturant.graph.sizes.maps import flatten
from saturant.graph.types import TensorType


def appended(graph: Graph) -> dict[int, tuple[int, int]]:
    """By position, each output that is an input with more after it, along an axis that can grow.

    It gives the position of that input, and the axis.
    """
    inputs, found = {port.node: at for at, port in enumerate(graph.inputs)}, {}
    for position, port in enumerate(graph.outputs):
        if isinstance(op := graph.nodes[port.node].op, core.Concat):
            *_, first = first_parts(graph, port.node)
            if first in inputs and symbol_name(graph.nodes[first].type.shape[op.axis]):
                found[position] = inputs[first], op.axis
    return found


def is_outermost(type: TensorType, axis: int) -> bool:
    """Whether a tensor's elements stay where they are as this axis grows."""
    return all(size == 1 for size in type.shape[:axis])


def first_parts(graph: Graph, concat: int) -> Iterator[int]:
    """A concatenation, its first part and so on, through what only gives a size another form."""
    at, joins = concat, graph.nodes[concat].op
    yield at
    while graph.nodes[at].op == joins or _only_renames(graph, at):
        yield (at := graph.nodes[at].inputs[0])


def _only_renames(graph: Graph, at: int) -> bool:
    node = graph.nodes[at]
    is_slice = isinstance(node.op, named.Slice) and (node.op.start, node.op.step) == (0, 1)
    if not (is_slice or (isinstance(node.op, core.View) and node.op.map.is_corner)):
        return False
    equal = [{check.left, check.right} for check in graph.checks if check.equal]
    sizes = zip(node.type.shape, graph.nodes[node.inputs[0]].type.shape, strict=True)
    return all(a == b or {a, b} in equal for a, b in sizes)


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
    is_plain = not kernel.frame or isinstance(kernel.steps[kernel.result], Update)
    for load in (step for step in kernel.steps if isinstance(step, Load) and is_plain):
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
