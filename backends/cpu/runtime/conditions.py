"""The conditions on sizes that native code tests, each as soon as its symbols are known."""

from __future__ import annotations

import math
from collections import defaultdict

from saturant.backends.binding import MAX_BYTES, tested_types
from saturant.backends.cpu.runtime.arithmetic import Arithmetic
from saturant.backends.cpu.runtime.records import Opcode
from saturant.graph.graph import Check, Graph
from saturant.graph.schedule import Schedule
from saturant.graph.sizes.expr import Shape
from saturant.graph.sizes.valuation import Latest


class Conditions:
    """A graph's checks, and that each of its tensors can exist. `binding` words a failure."""

    def __init__(self, graph: Graph, schedule: Schedule, known: Latest) -> None:
        self._checks: dict[int, list[Check]] = defaultdict(list)
        self._shapes: dict[int, list[tuple[Shape, int]]] = defaultdict(list)
        for check in graph.checks:
            self._checks[known(check.left, check.right)].append(check)
        for type in tested_types(graph, schedule):
            self._shapes[known(*type.shape)].append((type.shape, type.dtype.bytes))

    def require(self, a: Arithmetic, time: int) -> None:
        """Test those that are first known at this time."""
        for check in self._checks[time]:
            code = Opcode.equal if check.equal else Opcode.at_most
            a.require(code, a.size(check.left), a.size(check.right))
        for shape, width in self._shapes[time]:
            _require_possible(a, shape, width)


def _require_possible(a: Arithmetic, shape: Shape, width: int) -> None:
    most = MAX_BYTES // math.prod((n or 1 for n in shape if isinstance(n, int)), start=width)
    limit, one = a.literal(most), a.literal(1)
    sizes = [a.size(size) for size in shape if not isinstance(size, int)]
    for size in sizes if most else [one]:
        a.require(Opcode.within, size, limit)
    if len(sizes) > 1:
        elements = a.fold(Opcode.mul, (a.apply(Opcode.max, n, one) for n in sizes))
        a.require(Opcode.within, elements, limit)
