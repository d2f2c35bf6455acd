"""The memory in which a session's caches grow."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturant.backends.cpu.runtime.memory import Block
from saturant.graph.dtypes import Array
from saturant.graph.schedule import Append

#: The least that is reserved for a cache. Pages that are never written take no memory.
_FIRST_BYTES = 1 << 18


class Full(Exception):
    """A call needs more room than a cache has."""


class Stores:
    """For some of a schedule's appends, an array that is both the input and the output of a call.

    Each has `spare` positions at the end of its growing axis, and always at least one.
    """

    def __init__(self, appends: Sequence[Append], slots: int, names: Sequence[str]) -> None:
        """`names` are those of the program's inputs."""
        self.appends, self._names = appends, names
        self.spare = np.zeros(len(appends), np.int64)
        """For each append. It is 0 for one that is not held."""
        self.inputs: list[Any] = [None] * len(names)
        """A call's inputs. The caller puts in those that are not held."""
        self.slots: list[Any] = [None] * slots
        """A call's list of arrays, as it starts."""
        self.held: frozenset[int] = frozenset()
        """The positions of the outputs that are in it."""

    def view(self, number: int) -> Array:
        """What an append holds, without its spare positions."""
        append = self.appends[number]
        whole: Array = self.slots[append.output]
        return whole[(slice(None),) * append.axis + (slice(-self.spare[number]),)]

    def length(self, number: int) -> int:
        append = self.appends[number]
        return int(self.slots[append.output].shape[append.axis] - self.spare.item(number))

    def hold(self, number: int, array: Array, more: int = 0) -> None:
        """Copies an array into memory with room for `more` positions, and as many again."""
        append, shape = self.appends[number], list(array.shape)
        length, shape[append.axis] = shape[append.axis], 1
        each = math.prod(shape) * array.itemsize
        shape[append.axis] = max(2 * (length + more), _FIRST_BYTES // max(each, 1)) + 1
        block = Block(each * shape[append.axis], f"the state {self._names[append.input]!r}")
        whole: Array = np.ndarray(shape, array.dtype, block.bytes)
        self.inputs[append.input] = self.slots[append.output] = whole
        self.spare[number] = shape[append.axis] - length
        self.held |= {append.output}
        self.view(number)[...] = array

    def grow(self, left: Array) -> None:
        """Makes room for a call that raised `Full`, and would have `left` so many positions."""
        for number in np.flatnonzero((self.spare > 0) & (left < 1)).tolist():
            self.hold(number, self.view(number), int(self.spare[number] - left[number]))

    def with_views(self, inputs: Sequence[Array]) -> list[Array]:
        """A call's inputs as the model sees them."""
        held = {x.input: at for at, x in enumerate(self.appends) if x.output in self.held}
        return [self.view(held[at]) if at in held else x for at, x in enumerate(inputs)]
