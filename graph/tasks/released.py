"""The NumPy tasks in programs and plans that earlier releases saved. No front end makes one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import InputError
from saturant.graph.ops.base import out_of_range
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.ops.lines import ORDERS, ArgSort, ranks
from saturant.graph.ops.lists import Task
from saturant.graph.records import dataclass


class _Released(Task):
    @property
    def name(self) -> str:
        return super().name.removesuffix("Task")


@dataclass(frozen=True)
class SortTask(_Released):
    """x in order along an axis, with NaN as the greatest."""

    axis: int
    descending: bool
    is_continuous = True

    def run(self, x: Array) -> Sequence[Array]:
        ordered = np.sort(x, self.axis)
        return [np.flip(ordered, self.axis) if self.descending else ordered]


@dataclass(frozen=True)
class ArgSortTask(_Released):
    """The elements in order, and where each element came from. Equal ones keep their order."""

    axis: int
    descending: bool

    def run(self, x: Array) -> Sequence[Array]:
        return TopKTask(self.axis, self.descending).run(x, np.array(x.shape[self.axis]))


@dataclass(frozen=True)
class TopKTask(_Released):
    """Given x and k, the first k of each of `ArgSortTask`'s results."""

    axis: int
    descending: bool

    def run(self, x: Array, k: Array) -> Sequence[Array]:
        order = ArgSort(ORDERS[self.descending], self.axis, int(k)).evaluate({}, x)
        return np.take_along_axis(x, order, self.axis), order


@dataclass(frozen=True)
class UniqueTask(_Released):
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
        order = np.arange(len(x)) if as_it_is else np.lexsort(ranks(rows).T[::-1])
        starts = self._starts(rows[order])
        first, inverse = order[starts], np.empty(len(x), np.int64)
        if not self.places:
            return [x[first]]
        inverse[order] = starts.cumsum() - 1
        return x[first], first, inverse, np.diff(np.flatnonzero(starts), append=len(x))

    def _starts(self, rows: Array) -> Array:
        """Whether each row differs from the one before it."""
        keys = ranks(rows) if self.equal_nan else rows
        starts = np.ones(len(rows), np.bool_)
        starts[1:] = (keys[1:] != keys[:-1]).any(1)
        return starts


@dataclass(frozen=True)
class ScatterTask(_Released):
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
                        raise out_of_range(end, extent)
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
class BincountTask(_Released):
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


@dataclass(frozen=True)
class DeterminantTask(_Released):
    """That of each matrix in the last two axes."""

    is_continuous = True

    def run(self, x: Array) -> Sequence[Array]:
        with np.errstate(all="ignore"):
            return [np.asarray(np.linalg.det(x))]


@dataclass(frozen=True)
class ReinterpretTask(_Released):
    """The same bits as another dtype of that width."""

    dtype: DType

    def run(self, x: Array) -> Sequence[Array]:
        return [x.view(self.dtype.numpy).copy()]


@dataclass(frozen=True)
class SuppressTask(_Released):
    """Keeps boxes from the best down, and drops those that overlap one that was kept.

    It takes the low and the high corners [images, boxes, 2], scores [images, classes, boxes],
    which of those qualify, the most to keep of a class, and the most that an intersection may be
    of a union. It gives a row for each box that is kept: its image, class and position.
    """

    def run(self, *operands: Array) -> Sequence[Array]:
        lows, highs, scores, qualifies, most, overlap = operands
        kept: list[tuple[int, int, int]] = []
        with np.errstate(all="ignore"):
            for image, kind in zip(*np.nonzero(qualifies.any(-1)), strict=True):
                low, high = lows[image], highs[image]
                areas, left = (high - low).prod(-1), np.flatnonzero(qualifies[image, kind])
                left = left[np.argsort(-scores[image, kind, left], stable=True)]
                end = len(kept) + int(most)
                while left.size and len(kept) < end:
                    best, left = left[0], left[1:]
                    kept.append((image, kind, best))
                    sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
                    shared = np.maximum(sides, 0).prod(-1)
                    ratio = shared / (areas[left] + areas[best] - shared)
                    left = left[~((shared > 0) & (ratio > overlap))]
        return [np.array(kept, np.int64).reshape(-1, 3)]


@dataclass(frozen=True)
class FourierTask(_Released):
    """Given x and a length, the discrete transform. The last axis holds a number's parts."""

    axis: int
    inverse: bool
    one_sided: bool
    is_continuous = True

    def run(self, x: Array, length: Array) -> Sequence[Array]:
        signal = (x.copy().view(f"c{2 * x.itemsize}") if x.shape[-1] == 2 else x)[..., 0]
        pair = (np.fft.rfft, np.fft.irfft) if self.one_sided else (np.fft.fft, np.fft.ifft)
        with np.errstate(all="ignore"):
            y = pair[self.inverse](signal, int(length), self.axis)
            parts = [y.real, y.imag] if np.iscomplexobj(y) else [y]
            return [np.stack(parts, -1).astype(x.dtype)]
