"""`saturant.Spec`."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import numpy.typing as npt

from saturant.graph.dtypes import DType
from saturant.graph.errors import InputError, ModelError
from saturant.graph.records import dataclass


@dataclass(frozen=True, init=False)
class Spec:
    """Stands in for an example array. A string in the shape names a symbolic dimension."""

    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    def __init__(self, dtype: npt.DTypeLike, shape: Sequence[int | str]) -> None:
        try:
            known = DType.of(dtype)
        except (TypeError, ValueError, ModelError) as error:
            raise InputError(f"Spec: {error}") from None
        if not isinstance(shape, tuple | list) or not all(map(_is_dimension, shape)):
            raise InputError(f"Spec: a shape is a tuple of sizes and names, not {shape!r}")
        object.__setattr__(self, "dtype", known.numpy)
        object.__setattr__(self, "shape", tuple(n if isinstance(n, str) else int(n) for n in shape))

    @property
    def ndim(self) -> int:
        return len(self.shape)


def _is_dimension(size: Any) -> bool:
    return bool(size) if isinstance(size, str) else isinstance(size, Integral) and int(size) >= 0
