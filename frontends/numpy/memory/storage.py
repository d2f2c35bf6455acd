"""The memory that an array and its views would share in NumPy."""

from __future__ import annotations

from dataclasses import field

import numpy as np

from saturant.frontends.common.updates import Patchwork, Steps, follow
from saturant.frontends.numpy.memory.strides import C_ORDER, Order, Strided
from saturant.graph.dtypes import Array
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Shape


@dataclass(eq=False)
class Storage:
    """It holds the elements of the array that was made with it, of which the others are views."""

    is_input: bool = False
    kind: type = np.ndarray
    """The class of the array and of its views."""
    order: Order = C_ORDER
    constant: Array | None = None
    """The real array that it stands for, which cannot take traced values."""
    is_outer: bool = False
    """Whether it stands, in the body of a branch or a loop, for an array from outside."""
    first: Tensor | None = None
    """The elements before any write."""
    writes: int = 0
    peers: list[Storage] = field(default_factory=list)
    """Those that NumPy may or may not have made one with it, itself among them."""
    is_stale: bool = False
    """Whether one of those was written."""
    _contents: Patchwork | None = None

    def perhaps_shared(self, order: Order) -> Storage:
        """The storage of a result that is a view or a copy, as the layout at a call decides."""
        self.peers = self.peers or [self]
        other = Storage(self.is_input, self.kind, order, self.constant, self.is_outer)
        other.peers = self.peers
        self.peers.append(other)
        return other

    def layout(self, steps: Steps, shape: Shape) -> Strided:
        """That of the view of this shape which the steps lead to."""
        shapes = [*(step.source for step in steps), shape]
        found = Strided.packed(shapes[0], self.order)
        for step, after in zip(steps, shapes[1:], strict=True):
            found = found.after(step, after)
        return found

    def require_current(self) -> None:
        require(
            not self.is_stale,
            "this array may share memory with one that was since changed in place, as a reshape "
            "does in some layouts; take a .copy() before the write",
        )

    def read(self, steps: Steps) -> Tensor:
        """The elements that a view has now."""
        assert self.first is not None
        return self._contents.read(steps) if self._contents else follow(self.first, steps)

    def write(self, steps: Steps, new: Tensor) -> None:
        assert self.first is not None
        self._contents = self._contents or Patchwork(self.first)
        self._contents.write(steps, new)
        self.writes += 1
        for peer in self.peers:
            peer.is_stale = peer is not self
