"""Scatters and sorts. They work on lines: the elements along one axis, at one place on the rest."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from saturant.graph.dtypes import BOOLS, INTEGERS, NUMBERS, Array, DType
from saturant.graph.errors import InputError
from saturant.graph.ops.base import Op, Symbols, require, require_axes, require_dtype
from saturant.graph.ops.core import require_inside, require_reducer
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, evaluate
from saturant.graph.types import TensorType

#: The `reduction` of a scatter whose updates replace what was there.
REPLACE = "none"
#: The `order` of a sort, by whether it descends.
ORDERS = ("ascending", "descending")
#: A line that is sorted with its positions is shorter than this.
MAX_SORTED = 1 << 32
#: The work for each element that a sort looks at and for each that it puts in order, in additions.
_SELECTING, _ORDERING = 12, 120


class OnLines(Op):
    """An operation whose result has a line along `axis` for each such line of its operands."""

    axis: int

    def resized(self, shape: Shape, size: Size) -> Shape:
        return (*shape[: self.axis], size, *shape[self.axis + 1 :])


@dataclass(frozen=True)
class Scatter(OnLines):
    """x with each update put in its own line, where its index says. Negative ones count back.

    The updates of a line go in order. With the reduction "none" each replaces the element, and with
    "Add", "Mul", "Max", "Min", "And" or "Or" it is combined with that.
    """

    reduction: str
    axis: int
    operands = ("x", "indices", "updates")
    kind = "scatter"

    def infer(self, x: TensorType, indices: TensorType, updates: TensorType) -> TensorType:
        require_axes(x, [self.axis])
        require(indices.dtype in INTEGERS, "the indices are not integers")
        require(updates.dtype is x.dtype, "the dtypes differ")
        require(indices.shape == updates.shape, "the indices and the updates differ in shape")
        fits = self.resized(indices.shape, x.shape[self.axis]) == x.shape
        require(fits and indices.rank == x.rank, "the other axes differ")
        if self.reduction != REPLACE:
            require_reducer(self.reduction, x)
        return x

    def evaluate(self, symbols: Symbols, x: Array, indices: Array, updates: Array) -> Any:
        require_inside(indices, x.shape[self.axis])
        result = np.array(x, order="C")
        places: list[Array] = [*np.indices(indices.shape, sparse=True)]
        places[self.axis] = indices.astype(np.int64)
        if self.reduction == REPLACE:  # NumPy assigns vectors in order, whatever their strides.
            result[*(np.broadcast_to(i, indices.shape).ravel() for i in places)] = updates.ravel()
        else:
            ufunc: Any = FUNCTIONS[self.reduction].meaning
            ufunc.at(result, tuple(places), updates)
        return result

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        each = 0 if self.reduction == REPLACE else FUNCTIONS[self.reduction].flops
        return operands[-1].elements * each


def ranks(x: Array, *, zeros_tie: bool = True) -> Array:
    """Integers in the order of x's elements. NaNs tie, above all else."""
    if x.dtype.kind != "f":
        return x
    signed = np.dtype(f"i{x.dtype.itemsize}")
    magnitude = np.abs(x).view(signed)
    below = -magnitude if zeros_tie else ~magnitude
    return np.where(np.isnan(x), np.iinfo(signed).max, np.where(np.signbit(x), below, magnitude))


@dataclass(frozen=True)
class Sorted(OnLines):
    """The first count elements of each line, in "ascending" or "descending" order.

    NaN is the greatest, and -0 is less than 0. The count is at most the length of a line.
    """

    order: str
    axis: int
    count: Size
    kind = "sort"

    def infer(self, x: TensorType) -> TensorType:
        require_axes(x, [self.axis])
        require_dtype(x, NUMBERS | BOOLS)
        require(self.order in ORDERS, f"the order is not one of {', '.join(ORDERS)}")
        require(not ar.at_most(x.shape[self.axis] + 1, self.count), "the count exceeds the axis")
        return replace(x, shape=self.resized(x.shape, self.count))

    def conditions(self, *operands: TensorType) -> list[tuple[Size, Size, bool]]:
        return [(self.count, operands[0].shape[self.axis], False)]

    @property
    def descends(self) -> bool:
        return self.order == ORDERS[True]

    def _positions(self, symbols: Symbols, keys: Array) -> Array:
        whole = np.argsort(~keys if self.descends else keys, self.axis, stable=True)
        return whole[*(slice(None),) * self.axis, : evaluate(self.count, symbols)]

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return np.take_along_axis(x, self._positions(symbols, ranks(x, zeros_tie=False)), self.axis)

    def flops(self, result: TensorType, *operands: TensorType) -> Size:
        return operands[0].elements * _SELECTING + result.elements * _ORDERING


class ArgSort(Sorted):
    """Where in its line each element of `Sorted` was, as an i64.

    Equal elements keep their order, and so do the zeros and the NaNs.
    """

    def infer(self, x: TensorType) -> TensorType:
        return replace(super().infer(x), dtype=DType.i64)

    def evaluate(self, symbols: Symbols, x: Array) -> Any:
        return self._positions(symbols, ranks(x))

    def fault(self, value: int, bound: int) -> InputError:
        return InputError(
            f"an axis of {value} elements is too long to sort: it must have fewer than {bound}"
        )
