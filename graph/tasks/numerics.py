"""The tasks of numerical work that no kernel can do: each is an algorithm, not a formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from saturant.graph.dtypes import Array, DType
from saturant.graph.ops.lists import Task


@dataclass(frozen=True)
class Fourier(Task):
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


@dataclass(frozen=True)
class Determinant(Task):
    """That of each matrix in the last two axes."""

    is_continuous = True

    def run(self, x: Array) -> Sequence[Array]:
        with np.errstate(all="ignore"):
            return [np.asarray(np.linalg.det(x))]


@dataclass(frozen=True)
class Reinterpret(Task):
    """The same bits as another dtype of that width."""

    dtype: DType

    def run(self, x: Array) -> Sequence[Array]:
        return [x.view(self.dtype.numpy).copy()]


@dataclass(frozen=True)
class Suppress(Task):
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
