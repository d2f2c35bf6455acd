"""The tasks of numerical work that no kernel can do: each is an algorithm, not a formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.ops.lists import Task


@dataclass(frozen=True)
class Fourier(Task):
    """Given x and a length, the discrete transform. Only files from earlier releases hold it."""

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
