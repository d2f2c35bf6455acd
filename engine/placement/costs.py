"""The work of an operation on either device, and of a transfer between them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from saturant.engine.costs.candidate import Candidate, Operand
from saturant.graph.graph import Graph
from saturant.graph.sizes.valuation import Valuation

GPU, CPU = 0, 1
DEVICES = ("cuda", "cpu")


class DeviceWork:
    """Makes the candidates for a program as it was loaded, before any rule has run."""

    def __init__(self, graph: Graph, sizes: Mapping[str, int]) -> None:
        self._nodes, self._value = graph.nodes, Valuation(sizes)

    def compute(self, tensor: int, device: int) -> Candidate:
        """As in the logical e-graph, a map is expected to fuse, and so pays for no reads."""
        node, types = self._nodes[tensor], [self._nodes[x].type for x in self._nodes[tensor].inputs]
        result, *operands = (Operand.of(type, self._value) for type in (node.type, *types))
        kind, flops = node.op.kind, max(self._value(node.op.flops(node.type, *types)), 0)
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
