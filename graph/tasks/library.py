"""The tasks that NumPy runs between stages, for what has no kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError
from saturant.graph.ops.base import out_of_range
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.ops.lists import Task


def _ranks(x: Array, descending: bool = False) -> Array:
    """Integers in the order of x's elements. The zeros tie, and so do NaNs, above all else."""
    if x.dtype.kind == "f":
        signed = np.dtype(f"i{x.dtype.itemsize}")
        top = np.iinfo(signed).max
        magnitude = np.abs(x).view(signed)
        x = np.where(np.isnan(x), top, np.where(x < 0, -magnitude, magnitude))
    return ~x if descending else x


@dataclass(frozen=True)
class SortAlong(Task):
    """x in order along an axis, with NaN as the greatest."""

    name = "Sort"
    axis: int
    descending: bool
    is_continuous = True

    def run(self, x: Array) -> Sequence[Array]:
        ordered = np.sort(x, self.axis)
        return [np.flip(ordered, self.axis) if self.descending else ordered]


@dataclass(frozen=True)
class ArgSort(Task):
    """What `Sort` gives, and where each element came from. Equal ones keep their order."""

    axis: int
    descending: bool

    def run(self, x: Array) -> Sequence[Array]:
        order = np.argsort(_ranks(x, self.descending), self.axis, stable=True)
        return np.take_along_axis(x, order, self.axis), order


@dataclass(frozen=True)
class TopK(Task):
    """Given x and k, the first k of each of `ArgSort`'s results."""

    axis: int
    descending: bool

    def run(self, *operands: Array) -> Sequence[Array]:
        x, k = np.moveaxis(operands[0], self.axis, -1), int(operands[1])
        order = np.zeros((*x.shape[:-1], k), np.int64)
        if order.size:
            ranks = _ranks(x, self.descending)
            last = np.partition(ranks, k - 1)[..., k - 1 : k]
            before, tied = ranks < last, ranks == last
            room = k - before.sum(-1, keepdims=True)
            order = np.nonzero(before | (tied & (tied.cumsum(-1) <= room)))[-1].reshape(order.shape)
            among = np.argsort(np.take_along_axis(ranks, order, -1), stable=True)
            order = np.take_along_axis(order, among, -1)
        return [np.moveaxis(y, -1, self.axis) for y in (np.take_along_axis(x, order, -1), order)]


@dataclass(frozen=True)
class Unique(Task):
    """The distinct slices along x's first axis, in order, or else one of each run of equal ones.

    With `places` there follow where each first occurs, which of them each slice is, and how often
    each occurs.
    """

    consecutive: bool
    equal_nan: bool
    places: bool

    def run(self, x: Array) -> Sequence[Array]:
        if x.ndim == 1 and not (self.places or self.consecutive):
            ordered = np.sort(x)
            return [ordered[self._starts(ordered[:, None])]]
        rows = x.reshape(len(x), math.prod(x.shape[1:]))
        as_it_is = self.consecutive or rows.size == 0
        order = np.arange(len(x)) if as_it_is else np.lexsort(_ranks(rows).T[::-1])
        starts = self._starts(rows[order])
        first, inverse = order[starts], np.empty(len(x), np.int64)
        if not self.places:
            return [x[first]]
        inverse[order] = starts.cumsum() - 1
        return x[first], first, inverse, np.diff(np.flatnonzero(starts), append=len(x))

    def _starts(self, rows: Array) -> Array:
        """Whether each row differs from the one before it."""
        keys = _ranks(rows) if self.equal_nan else rows
        starts = np.ones(len(rows), np.bool_)
        starts[1:] = (keys[1:] != keys[:-1]).any(1)
        return starts


@dataclass(frozen=True)
class Scatter(Task):
    """Given x, updates and indices, a copy of x in which the indexed elements are updated.

    The indices broadcast, and select on consecutive axes from `axis`. An update is combined with
    the element by one of the reducers, or with none replaces it: the last of several stays.
    """

    axis: int
    function: str | None
    counts_back: bool = True
    """Whether negative indices count from the end. Otherwise they are out of range."""
    is_continuous = True

    def run(self, x: Array, updates: Array, *indices: Array) -> Sequence[Array]:
        if all(index.size for index in indices):
            for index, extent in zip(indices, x.shape[self.axis :], strict=False):
                for end in (int(index.min()), int(index.max())):
                    if not -extent * self.counts_back <= end < extent:
                        raise InputError(out_of_range(end, extent))
        result = np.array(x, order="C")
        where: Any = (*(slice(None),) * self.axis, *(index.astype(np.intp) for index in indices))
        if self.function is None:
            result[where] = updates
        else:
            ufunc: Any = FUNCTIONS[self.function].meaning
            with np.errstate(all="ignore"):
                ufunc.at(result, where, updates)
        return [result]


@dataclass(frozen=True)
class Bincount(Task):
    """Given x and a least length, how often each of 0, 1, ... occurs, or the sum of its weights."""

    def run(self, x: Array, least: Array, *weights: Array) -> Sequence[Array]:
        if x.size and x.min() < 0:
            raise InputError(f"the value {x.min()} is negative, so it has no bin")
        bins = max(int(least), int(x.max()) + 1 if x.size else 0)
        try:
            totals = np.zeros(bins, weights[0].dtype if weights else np.int64)
        except (MemoryError, ValueError):
            raise InputError(f"{bins} bins do not fit in memory") from None
        with np.errstate(all="ignore"):
            np.add.at(totals, x.astype(np.intp), weights[0] if weights else 1)
        return [totals]
