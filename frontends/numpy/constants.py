"""The constants of a trace. One that differs from an earlier trace's becomes an input instead.

So a weight or a number that keeps changing costs a trace each time, and only one more compile.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from saturant.frontends.numpy.borrowing import Loans, memory_of
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.types import TensorType

#: For each use of a constant, what it was, or None if it varies. A use is known by its line, its
#: type, and how many like it came before.
Uses: TypeAlias = Mapping[Hashable, Hashable | None]


class Constants:
    def __init__(self, earlier: Uses | None = None, loans: Loans | None = None) -> None:
        self.uses: dict[Hashable, Hashable | None] = dict(earlier or {})
        self.loans = loans or Loans()
        self.inputs: list[Array] = []
        """The values of the inputs that come after the arguments."""
        self._counts: Counter[Hashable] = Counter()
        self._views: dict[Hashable, tuple[Array, int, int]] = {}
        self._offered: dict[Hashable, dict[int, Array]] = defaultdict(dict)
        """By their memory, the arrays that may take the place of an input's copy."""

    def node(self, builder: Builder, given: Any, operation: str) -> int:
        """The node of a number or an array, whose owner may change it later."""
        array = np.asarray(given)
        if self.loans.offer(array, operation):
            rows = array if array.flags.c_contiguous else array.T
            position, node = self._input(builder, rows)
            self._offered[memory_of(rows)][position] = rows
            return node if rows is array else layout.transpose(Tensor(builder, node)).node
        self._counts[like := (builder.source, _type(array))] += 1
        use = like, self._counts[like]
        if self.uses.get(use, True) is not None:
            node = builder.constant(array if array.flags.writeable else np.array(array))
            content = tuple(builder.nodes[x].op for x in (node, *builder.nodes[node].inputs))
            if self.uses.setdefault(use, content) == content:
                return node
            self.uses[use] = None
        return self._input(builder, array)[1]

    def borrow(self) -> set[Hashable]:
        """After the trace, put lent arrays in place of their copies, and give their memory."""
        lent = set()
        for memory, arrays in self._offered.items():
            if all(self.loans.is_lent(x) and self._holds(at, x) for at, x in arrays.items()):
                lent.add(memory)
                self.inputs = [arrays.get(at, x) for at, x in enumerate(self.inputs)]
        return lent

    def _holds(self, position: int, array: Array) -> bool:
        held = self.inputs[position]
        bits = f"u{held.itemsize}"
        return np.array_equal(held.view(bits), array.astype(held.dtype, copy=False).view(bits))

    def _input(self, builder: Builder, array: Array) -> tuple[int, int]:
        """Its position and its node. A weight that a loop uses again and again is one input."""
        type = _type(array)
        view = array.ctypes.data, array.strides, type
        if view not in self._views or not self._holds(self._views[view][1], array):
            node = builder.input(f"value {len(self.inputs)} at {builder.source}", type)
            # Holding the array keeps its address from being used again.
            self._views[view] = array, len(self.inputs), node
            self.inputs.append(np.array(array, type.dtype.numpy, order="C"))
        return self._views[view][1:]


def _type(array: Array) -> TensorType:
    return TensorType(DType.of(array.dtype), array.shape)
