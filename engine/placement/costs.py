"""The work of an operation on either device, and of a transfer between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from saturant.engine.costs.candidate import Candidate, Operand, kind_of
from saturant.graph.graph import Graph
from saturant.graph.ops import named, windows
from saturant.graph.sizes.valuation import Valuation

GPU, CPU = 0, 1
DEVICES = ("cuda", "cpu")

#: The additions for each element of an operation that rules have yet to expand, such as a softmax.
_NAMED_FLOPS = 20
_VIEWS = (named.Reshape, named.Transpose, named.Slice, named.Broadcast)


class DeviceWork:
    """Makes the candidates for a program as it was loaded, before any rule has run."""

    def __init__(self, graph: Graph, sizes: Mapping[str, int]) -> None:
        self._nodes, self._value = graph.nodes, Valuation(sizes)

    def compute(self, tensor: int, device: int) -> Candidate:
        """As in the logical e-graph, a map is expected to fuse, and so pays for no reads."""
        node, types = self._nodes[tensor], [self._nodes[x].type for x in self._nodes[tensor].inputs]
        result, *operands = (Operand.of(type, self._value) for type in (node.type, *types))
        kind = "view" if isinstance(node.op, _VIEWS) else kind_of(node.op)
        flops = max(self._value(node.op.flops(node.type, *types)), 0)
        if isinstance(node.op, named.MatMul | windows.Conv):
            kind, flops = "contract", 2 * result.elements * _depth(node.op, operands)
        elif not node.op.core and kind != "view":
            flops = _NAMED_FLOPS * max(x.elements for x in (result, *operands))
        plain = Candidate.of("placement", kind, node.op.name, result, *operands)
        return replace(
            plain,
            device=DEVICES[device],
            flops=flops,
            bytes_read=sum(x.bytes for x in operands) * (kind in ("reduce", "scan", "contract")),
            bytes_written=result.bytes * (kind != "view"),
            launches=int(kind in ("reduce", "scan", "contract")),
        )

    def transfer(self, tensor: int, device: int) -> Candidate:
        """The tensor's way to a device."""
        moved = Operand.of(self._nodes[tensor].type, self._value)
        plain = Candidate.of("placement", "transfer", "Transfer", moved, moved)
        work = {"bytes_read": moved.bytes, "bytes_written": moved.bytes, "launches": 1}
        return replace(plain, device=DEVICES[device], **work)  # type: ignore[arg-type]


def _depth(op: object, operands: Sequence[Operand]) -> int:
    """The terms of each sum in a product or a convolution."""
    left, right = operands[:2]
    return (
        left.shape[-1] if isinstance(op, named.MatMul) else right.elements // (right.shape[0] or 1)
    )
