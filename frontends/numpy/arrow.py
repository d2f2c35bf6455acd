"""Arrow's arrays as NumPy's, and back. pyarrow is imported only to make one."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError, Error, InputError

#: The most values in a list array that is not large.
MAX_SMALL = 2**31 - 1

#: What stands for a null value, if anything may.
Null: TypeAlias = float | str | bytes | None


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


def _is(kind: Any, *names: str) -> bool:
    return any(getattr(pyarrow().types, f"is_{name}")(kind) for name in names)


def is_ragged(kind: Any) -> bool:
    """Whether a type is of lists that may differ in length."""
    return _is(kind, "list", "large_list", "list_view", "large_list_view")


def is_list(kind: Any) -> bool:
    return is_ragged(kind) or _is(kind, "fixed_size_list")


def is_text(kind: Any) -> bool:
    """Whether a type is of strings or byte strings, perhaps through a dictionary."""
    if _is(kind, "dictionary"):
        return is_text(kind.value_type)
    forms = "{}", "large_{}", "{}_view"
    names = (form.format(name) for form in forms for name in ("string", "binary"))
    return _is(kind, "fixed_size_binary", *names)


def holds_numbers(kind: Any) -> bool:
    """Whether a type is of numbers or bools, perhaps within lists."""
    if is_list(kind):
        return holds_numbers(kind.value_type)
    return _is(kind, "integer", "floating", "boolean")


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


def _values(array: Any, name: str, null: Null) -> Array:
    kind = array.type
    if _is(kind, "fixed_size_list"):
        if array.null_count:
            raise InputError(f"{name} holds a null in place of a vector")
        inner = _values(array.flatten(), name, null)
        return inner.reshape(len(array), kind.list_size, *inner.shape[1:])
    if is_list(kind) or not holds_numbers(kind):
        raise InputError(f"{name} must hold numbers or bools, not {kind}")
    values: Array = _filled(array, name, null).to_numpy(zero_copy_only=False)
    return values


def _filled(array: Any, name: str, null: Null) -> Any:
    pa = pyarrow()
    if not array.null_count:
        return array
    if null is None:
        raise InputError(
            f"{name} holds a null value; say what it is with Jagged.from_arrow(array, null=...) "
            "or Arrow's fill_null"
        )
    try:
        return array.fill_null(pa.scalar(null).cast(array.type))
    except (pa.ArrowException, OverflowError) as error:
        raise InputError(f"{name}: {array.type} cannot hold null={null!r}: {error}") from None


def split(array: Any, name: str, null: Null = None) -> tuple[Any, Array]:
    """The values of a list array, and its lengths in the dtype of its offsets.

    In place of values, lists of strings have the pair that `bytes_of` gives.
    """
    if not (is_array(array) and is_list(array.type)):
        found = array.type if is_array(array) else f"a {type(array).__name__}"
        raise InputError(f"{name} must be an Arrow array of lists, not {found}")
    kind = array.type.value_type
    with _converting(name):
        items, lengths = zip(*(_rows(x, name) for x in _chunks(array)), strict=True)
        if is_text(kind):
            return bytes_of(pyarrow().chunked_array(items, kind), name, null), _joined(lengths)
        return _joined([_values(x, name, null) for x in items]), _joined(lengths)


def _numbers(array: Any, buffer: int, count: int) -> Array:
    """An array's offsets or sizes."""
    is_large = _is(array.type, "large_list", "large_list_view", "large_string", "large_binary")
    dtype = np.dtype(np.int64 if is_large else np.int32)
    if not len(array):
        return np.zeros(count, dtype)
    return np.frombuffer(array.buffers()[buffer], dtype, count, array.offset * dtype.itemsize)


def _run(array: Any, name: str, most: int) -> tuple[int, int, Array]:
    """Where an array's rows start and end, and their lengths."""
    offsets = _numbers(array, 1, len(array) + 1)
    first, last = int(offsets[0]), int(offsets[-1])
    if first < 0 or last > most or (offsets[1:] < offsets[:-1]).any():
        raise InputError(f"the offsets of {name} are out of order, or outside its values")
    return first, last, offsets[1:] - offsets[:-1]


def _rows(array: Any, name: str) -> tuple[Any, Array]:
    """The items of a list array, row after row, and its lengths."""
    items = None
    if _is(array.type, "fixed_size_list"):
        lengths = np.full(len(array), array.type.list_size, np.int32)
    elif _is(array.type, "list", "large_list"):
        first, last, lengths = _run(array, name, len(array.values))
        items = array.values.slice(first, last - first)
    else:
        starts, lengths = (_numbers(array, at, len(array)).copy() for at in (1, 2))
        room = len(array.values) - starts.astype(np.int64)
        if ((starts < 0) | (lengths < 0) | (lengths > room)).any():
            raise InputError(f"a row of {name} lies outside its values")
    if array.null_count:
        is_null = array.is_null().to_numpy(zero_copy_only=False)
        if lengths[is_null].any():  # Arrow lets a null row span values, which mean nothing.
            items, lengths[is_null] = None, 0
    return array.flatten() if items is None else items, lengths


def bytes_of(array: Any, name: str, null: Null = None) -> tuple[Array, Array]:
    """The bytes of some strings, one after another, and how many each has, as int64."""
    with _converting(name):
        data, lengths = zip(*(_bytes(x, name, null) for x in _chunks(array)), strict=True)
        return _joined(data), _joined(lengths)


def _bytes(array: Any, name: str, null: Null) -> tuple[Array, Array]:
    large = pyarrow().large_binary()
    if _is(array.type, "dictionary"):
        array = array.dictionary.cast(large).take(array.indices)
    elif not _is(array.type, "string", "large_string", "binary", "large_binary"):
        array = array.cast(large)
    array = _filled(array, name, null)
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    first, last, lengths = _run(array, name, len(data))
    return data[first:last], lengths.astype(np.int64, copy=False)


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
