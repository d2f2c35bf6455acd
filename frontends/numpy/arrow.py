"""Arrow's arrays as NumPy's, and back. pyarrow is imported only to make one."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError, Error, InputError

#: The most values in a list array that is not large.
MAX_SMALL = 2**31 - 1


def pyarrow() -> Any:
    try:
        import pyarrow
    except ImportError:
        raise Error("Arrow arrays need pyarrow: pip install 'saturant[arrow]'") from None
    return pyarrow


def is_array(x: Any) -> bool:
    """Whether it is an Arrow array, chunked or not."""
    pa = sys.modules.get("pyarrow")
    return pa is not None and isinstance(x, (pa.Array, pa.ChunkedArray))


def is_list(array: Any) -> bool:
    pa = pyarrow()
    return isinstance(array.type, (pa.ListType, pa.LargeListType))


def holds_numbers(kind: Any) -> bool:
    """Whether a type is of numbers or bools, perhaps within lists."""
    types = pyarrow().types
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return holds_numbers(kind.value_type)
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def _chunks(array: Any) -> list[Any]:
    """One array or more."""
    pa = pyarrow()
    if not isinstance(array, pa.ChunkedArray):
        return [array]
    return [chunk for chunk in array.chunks if len(chunk)] or [pa.array([], array.type)]


@contextmanager
def _converting(name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise AllocationError(f"{name} is too large to copy: {error}") from None
    except (pyarrow().ArrowException, OverflowError) as error:
        raise InputError(f"{name} cannot be converted: {error}") from None


def _joined(parts: Sequence[Array]) -> Array:
    """NumPy joins the chunks, since Arrow's 32-bit offsets may not reach the end of them all."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def values_of(array: Any, name: str) -> Array:
    """Numbers, or lists of them of one fixed size. Only bools, nulls and chunks need a copy."""
    with _converting(name):
        return _joined([_values(chunk, name, None) for chunk in _chunks(array)])


def _values(array: Any, name: str, null: float | None) -> Array:
    pa = pyarrow()
    kind, types = array.type, pa.types
    if types.is_fixed_size_list(kind):
        if array.null_count:
            raise InputError(f"{name} holds a null in place of a vector")
        inner = _values(array.flatten(), name, null)
        return inner.reshape(len(array), kind.list_size, *inner.shape[1:])
    if is_list(array) or not holds_numbers(kind):
        raise InputError(f"{name} must hold numbers or bools, not {kind}")
    if array.null_count:
        if null is None:
            raise InputError(
                f"{name} holds a null value; say what it is with Jagged.from_arrow(array, null=0) "
                "or Arrow's fill_null"
            )
        try:
            array = array.fill_null(pa.scalar(null).cast(kind))
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"{name}: {kind} cannot hold null={null!r}: {error}") from None
    values: Array = array.to_numpy(zero_copy_only=False)
    return values


def split(array: Any, name: str, null: float | None = None) -> tuple[Array, Array]:
    """The values of a list array, and its lengths in the dtype of its offsets."""
    if not (is_array(array) and is_list(array)):
        found = array.type if is_array(array) else f"a {type(array).__name__}"
        raise InputError(f"{name} must be an Arrow list or large-list array, not {found}")
    with _converting(name):
        values, lengths = zip(*(_split(x, name, null) for x in _chunks(array)), strict=True)
        return _joined(values), _joined(lengths)


def _split(array: Any, name: str, null: float | None) -> tuple[Array, Array]:
    dtype = np.dtype(np.int64 if isinstance(array.type, pyarrow().LargeListType) else np.int32)
    offsets = np.zeros(1, dtype)
    if len(array):
        start = array.offset * dtype.itemsize
        offsets = np.frombuffer(array.buffers()[1], dtype, len(array) + 1, start)
    lengths, first, last = offsets[1:] - offsets[:-1], int(offsets[0]), int(offsets[-1])
    if first < 0 or last > len(array.values) or (offsets[1:] < offsets[:-1]).any():
        raise InputError(f"the offsets of {name} are out of order, or outside its values")
    values = array.values.slice(first, last - first)
    if array.null_count:
        is_null = array.is_null().to_numpy(zero_copy_only=False)
        if lengths[is_null].any():  # Arrow lets a null row span values, which mean nothing.
            values, lengths[is_null] = array.flatten(), 0
    return _values(values, name, null), lengths


def join(values: Array, offsets: Array, large: bool, type: Any = None) -> Any:
    """The list array of these valid offsets. Values with more axes become fixed-size lists."""
    pa = pyarrow()
    if not large and offsets[-1] > MAX_SMALL:
        raise InputError(f"a list array cannot hold {offsets[-1]} values; pass large=True")
    if not all(0 < size <= MAX_SMALL for size in values.shape[1:]):
        raise InputError(f"Arrow has no vectors of the shape {values.shape[1:]}")
    with _converting("the column"):
        items = pa.array(np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1))
        for size in reversed(values.shape[1:]):
            items = pa.FixedSizeListArray.from_arrays(items, size)
        kind, dtype = (pa.LargeListArray, np.int64) if large else (pa.ListArray, np.int32)
        array = kind.from_arrays(pa.array(np.asarray(offsets, dtype)), items)
        return array if type is None else array.cast(type)
