"""Runs a graph node by node."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from saturant.backends.binding import Binder
from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError
from saturant.graph.graph import Graph
from saturant.graph.interpreter import interpret


class ReferenceExecutable:
    """A graph, evaluated by the NumPy meanings of its operations."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._binder = Binder(graph)

    def run(self, arrays: Sequence[ArrayLike]) -> list[Array]:
        """The outputs, as arrays that share no memory with anything else."""
        inputs, binding = self._binder.bind(arrays)
        try:
            values = interpret(self._graph, self._graph.roots, inputs, binding.symbols)
            return [np.array(value, order="C") for value in values[: len(self._graph.outputs)]]
        except MemoryError as error:
            raise AllocationError(f"the reference ran out of memory: {error}") from None
