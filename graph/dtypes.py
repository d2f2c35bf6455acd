"""Element types and single values of them."""

from __future__ import annotations

import enum
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from saturant.graph.errors import ModelError
from saturant.graph.records import dataclass

Array: TypeAlias = npt.NDArray[Any]
NewArray: TypeAlias = Callable[[tuple[int, ...], Any, Any], Array]
"""Gives an array of a shape and a dtype. It also gets a deque of its own for each output."""


class DType(enum.Enum):
    """An element type. Its name is how rules and plans spell it; its value is NumPy's name."""

    bool = "bool"
    i8 = "int8"
    i16 = "int16"
    i32 = "int32"
    i64 = "int64"
    u8 = "uint8"
    u16 = "uint16"
    u32 = "uint32"
    u64 = "uint64"
    f32 = "float32"
    f64 = "float64"
    f16 = "float16"
    bf16 = "bfloat16"

    @classmethod
    def of(cls, dtype: npt.DTypeLike) -> DType:
        """The element type of a NumPy dtype, in either byte order, or of one of PyTorch's."""
        if isinstance(dtype, np.dtype) and (found := _BY_NUMPY.get(dtype)):
            return found
        is_torch = type(dtype).__module__ == "torch"
        name = str(dtype).removeprefix("torch.") if is_torch else np.dtype(dtype).name
        try:
            return cls(name)
        except ValueError:
            known = ", ".join(member.value for member in cls)
            raise ModelError(f"dtype {name} is not supported; the dtypes are {known}") from None

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.bf16:
            import ml_dtypes  # noqa: F401  It gives NumPy that name.
        dtype: np.dtype[Any] = np.dtype(self.value)
        return dtype

    @cached_property
    def bytes(self) -> int:
        return self.numpy.itemsize

    def __repr__(self) -> str:
        return self.name

    __str__ = __repr__
    __hash__ = object.__hash__  # An enum's own is in Python, and dtypes are in many keys.


_BY_NUMPY = {dtype.numpy: dtype for dtype in DType if dtype is not DType.bf16}
FLOATS = frozenset({DType.f32, DType.f64})
SIGNED = frozenset({DType.i8, DType.i16, DType.i32, DType.i64})
UNSIGNED = frozenset({DType.u8, DType.u16, DType.u32, DType.u64})
BOOLS = frozenset({DType.bool})
INTEGERS = SIGNED | UNSIGNED
NUMBERS = FLOATS | INTEGERS
ALL = NUMBERS | BOOLS
"""The dtypes that can be computed with."""
COMPUTED = tuple(dtype for dtype in DType if dtype in ALL)
HALVES = frozenset({DType.f16, DType.bf16})
"""These are only stored, moved and cast. Arithmetic widens them to f32 and rounds its result."""
ANY_FLOATS = FLOATS | HALVES


def is_on_device(array: object) -> bool:
    """Whether an array is in a GPU's memory, as CuPy's and some of PyTorch's are."""
    kind = type(array)
    if kind is np.ndarray or not hasattr(kind, "__cuda_array_interface__"):
        return False
    if hasattr(kind, "is_cuda"):
        return bool(array.is_cuda)  # type: ignore[attr-defined]
    # JAX's arrays have the property wherever they are, and it raises on the host.
    return kind.__module__ == "cupy" or hasattr(array, "__cuda_array_interface__")


def cast(values: Array, dtype: DType) -> Array:
    """Convert elements. Integers wrap; a float truncates and saturates, and NaN becomes 0."""
    with np.errstate(all="ignore"):
        if values.dtype.itemsize == 2 and values.dtype.kind in "fV":
            values = values if values.dtype == dtype.numpy else values.astype(np.float32)
        elif dtype in HALVES:  # By way of f32, as every back end goes.
            values = values.astype(np.float32)
        if values.dtype.kind != "f" or dtype not in INTEGERS:
            return values.astype(dtype.numpy)
        limits = np.iinfo(dtype.numpy)
        low, high = values <= float(limits.min), values >= float(limits.max + 1)
        result = np.where(low | high | np.isnan(values), 0, values).astype(dtype.numpy)
        result[low], result[high] = limits.min, limits.max
        return result


@dataclass(frozen=True)
class Scalar:
    """One element, held as its bits so that -0.0 is not 0.0 and a NaN equals itself."""

    dtype: DType
    bits: int

    @classmethod
    def of(cls, value: float | np.generic | Array, dtype: DType) -> Scalar:
        """`value` converted to `dtype`."""
        element = cast(np.asarray(value), dtype)
        return cls(dtype, int(element.view(f"u{dtype.bytes}")))

    @property
    def array(self) -> Array:
        """The element as an array of rank 0."""
        return np.array(self.bits, f"u{self.dtype.bytes}").view(self.dtype.numpy)

    @property
    def value(self) -> float:
        """The element as a Python float, int or bool."""
        item: float = self.array.item()
        return item

    def __repr__(self) -> str:
        return f"{self.array!s}:{self.dtype}"
