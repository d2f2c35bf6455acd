"""The strides that NumPy would give an array, on which it depends whether a reshape is a view.

They count elements, and say nothing of how a program lays out its tensors.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import as_strided

from saturant.frontends.common.updates import ViewStep
from saturant.graph.ops import core, named
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, evaluate, product, symbol

#: The axes of a new array from the outermost in. None if it is not known.
Order: TypeAlias = tuple[int, ...] | None
#: Row-major order, for any rank.
C_ORDER: tuple[int, ...] = ()

#: What a symbolic size counts as when strides are compared.
_TYPICAL_SIZE = 1 << 6


class Strided(NamedTuple):
    """The shape of an array and its strides, if those are known."""

    shape: Shape
    strides: Shape | None

    @classmethod
    def packed(cls, shape: Shape, order: Order) -> Strided:
        if order is None:
            return cls(shape, None)
        axes = list(order or range(len(shape)))
        inner = (axes[axes.index(axis) + 1 :] for axis in range(len(shape)))
        return cls(shape, tuple(product(shape[axis] for axis in rest) for rest in inner))

    def _runs(self) -> list[tuple[Size, Size]]:
        """The extent and the stride of each run of axes that one axis could stand for."""
        strides = self.strides or [symbol(f"stride {axis}") for axis in range(len(self.shape))]
        runs: list[tuple[Size, Size]] = []
        for size, stride in zip(self.shape, strides, strict=True):
            if size != 1:
                outer = runs.pop()[0] if runs and runs[-1][1] == size * stride else 1
                runs.append((outer * size, stride))
        return runs

    @property
    def transposed(self) -> Strided:
        return Strided(self.shape[::-1], self.strides and self.strides[::-1])

    @property
    def is_contiguous(self) -> bool:
        """Whether it is sure to be so, in row-major order."""
        return 0 in self.shape or [stride for _, stride in self._runs()] in ([], [1])

    @property
    def is_exact(self) -> bool:
        """Whether what cannot be shown of it is false."""
        return self.strides is not None and all(type(n) is int for n in self.shape + self.strides)

    def reshaped(self, shape: Shape) -> Strided | None:
        """The view of this shape, if there is sure to be one."""
        if 0 in self.shape:
            return Strided.packed(shape, C_ORDER)
        runs, strides = self._runs() or [(1, 1)], []
        for size in reversed(shape):
            extent, stride = runs.pop()
            rest = ar.exact_quotient(extent, size)
            if rest is None and runs:
                return None
            if rest != 1 or not runs:
                runs.append((rest or 1, stride * size))
            strides.append(stride)
        return Strided(shape, None if self.strides is None else tuple(reversed(strides)))

    def after(self, step: ViewStep, shape: Shape) -> Strided:
        """The view of this shape that a step leads to."""
        if (strides := self.strides) is None:
            return Strided(shape, None)
        match step.op:
            case named.Slice(axis=axis, step=by):
                return Strided(shape, (*strides[:axis], strides[axis] * by, *strides[axis + 1 :]))
            case named.Transpose(order):
                return Strided(shape, tuple(strides[axis] for axis in order))
            case named.Reshape():
                return self.reshaped(shape) or Strided(shape, None)
            case named.Broadcast():
                own = (0 if n == 1 else x for n, x in zip(self.shape, strides, strict=True))
                return Strided(shape, (*[0] * (len(shape) - len(strides)), *own))
            case core.Gather(axis) if len(shape) < len(strides):
                return Strided(shape, strides[:axis] + strides[axis + 1 :])
        return Strided(shape, None)

    def _steps(self) -> list[int]:
        sizes = defaultdict[str, int](lambda: _TYPICAL_SIZE)
        return [abs(evaluate(stride, sizes)) for stride in self.strides or ()]

    @property
    def order(self) -> Order:
        """That of a copy which keeps its layout."""
        long = [axis for axis, size in enumerate(self.shape) if size != 1]
        if len(long) < 2:
            return C_ORDER
        if self.strides is None:
            return None
        steps = self._steps()
        order = tuple(sorted(range(len(steps)), key=lambda axis: -steps[axis]))
        return C_ORDER if [axis for axis in order if axis in long] == long else order


def elementwise_order(operands: Sequence[Strided]) -> Order:
    """The order of a ufunc's result, which NumPy's iterator chooses to suit the operands."""
    orders = {x.order for x in operands}
    if None in orders or orders <= {C_ORDER}:
        return None if None in orders else C_ORDER
    small = [
        as_strided(np.zeros(1, bool), [1 if n == 1 else 2 for n in x.shape], x._steps() or None)
        for x in operands
        if x.strides is not None
    ]
    rank = max(len(x.shape) for x in operands)
    result = np.nditer([*small, np.zeros((1,) * rank, bool), None]).operands[-1]
    return tuple(sorted(range(rank), key=lambda axis: -result.strides[axis]))
