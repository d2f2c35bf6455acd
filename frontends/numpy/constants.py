"""The constants of a trace. One that differs from an earlier trace's becomes an input instead.

So a weight or a number that keeps changing costs a trace each time, and only one more compile.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType
from saturant.graph.types import TensorType

#: For each use of a constant, what it was, or None if it varies. A use is known by its line, its
#: type, and how many like it came before.
Uses: TypeAlias = Mapping[Hashable, Hashable | None]


class Constants:
    def __init__(self, earlier: Uses | None = None) -> None:
        self.uses: dict[Hashable, Hashable | None] = dict(earlier or {})
        self.inputs: list[Array] = []
        """The values of the inputs that come after the arguments."""
        self._counts: Counter[Hashable] = Counter()
        self._views: dict[Hashable, tuple[Array, Array, int]] = {}

    def node(self, builder: Builder, given: Any) -> int:
        """The node of a number or an array, whose owner may change it later."""
        array = np.asarray(given)
        type = TensorType(DType.of(array.dtype), array.shape)
        self._counts[like := (builder.source, type)] += 1
        use = like, self._counts[like]
        if self.uses.get(use, True) is not None:
            node = builder.constant(array if array.flags.writeable else np.array(array))
            content = tuple(builder.nodes[x].op for x in (node, *builder.nodes[node].inputs))
            if self.uses.setdefault(use, content) == content:
                return node
            self.uses[use] = None
        return self._input(builder, array, type)

    def _input(self, builder: Builder, array: Array, type: TensorType) -> int:
        """A weight that a loop uses again and again is one input."""
        view = array.ctypes.data, array.strides, type
        if view in self._views:
            _, held, node = self._views[view]
            if held.tobytes() == array.astype(held.dtype, copy=False).tobytes():
                return node
        node = builder.input(f"value {len(self.inputs)} at {builder.source}", type)
        self.inputs.append(np.array(array, type.dtype.numpy, order="C"))
        # Holding the array keeps its address from being used again.
        self._views[view] = array, self.inputs[-1], node
        return node
