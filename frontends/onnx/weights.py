"""Reads an ONNX file's large initialisers straight into arrays.

Through protobuf each is copied three times, which is most of the time that a large model takes to
load. So the file is walked field by field, and protobuf gets only the rest.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import BinaryIO, TypeAlias

import onnx
from google.protobuf.message import DecodeError

from saturant.graph.dtypes import Array
from saturant.system.pages import PageArena

_Take: TypeAlias = Callable[[BinaryIO, int], bytes]

#: The fields that lead from a model to an initialiser's bytes.
_PATH = (
    onnx.ModelProto.GRAPH_FIELD_NUMBER,
    onnx.GraphProto.INITIALIZER_FIELD_NUMBER,
    onnx.TensorProto.RAW_DATA_FIELD_NUMBER,
)
_LARGE_BYTES = 1 << 14
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_KEY = "saturant.weight"


def without_weights(file: BinaryIO, weights: list[Array]) -> bytes:
    """A model's bytes, less those of its large initialisers, which are added to `weights`."""
    return _message(
        file, os.fstat(file.fileno()).st_size, _PATH, partial(_take, PageArena(), weights)
    )


def bytes_of(tensor: onnx.TensorProto, weights: Sequence[Array]) -> Array | None:
    """What `without_weights` took from a tensor, if anything."""
    numbers = [str(entry.value) for entry in tensor.external_data if entry.key == _KEY]
    if numbers and weights and not tensor.raw_data:
        return weights[int(numbers[-1])]
    return None


def _message(file: BinaryIO, end: int, path: Sequence[int], take: _Take) -> bytes:
    parts, unread = [], file.tell()
    while (start := file.tell()) < end:
        number, kind = divmod(tag := _read_varint(file), 8)
        size = _read_size(file, kind)
        if (body := file.tell()) + size > end:
            raise DecodeError
        if (number, kind) == (path[0], _DELIMITED) and size >= _LARGE_BYTES:
            file.seek(unread)
            parts.append(file.read(start - unread))
            file.seek(body)
            if path[1:]:
                inner = _message(file, body + size, path[1:], take)
                parts += _varint(tag), _varint(len(inner)), inner
            else:
                parts.append(take(file, size))
            unread = body + size
        file.seek(body + size)
    file.seek(unread)
    return b"".join([*parts, file.read(end - unread)])


def _take(arena: PageArena, weights: list[Array], file: BinaryIO, size: int) -> bytes:
    """Read one tensor's bytes, and give the fields that stand for them."""
    data = arena.take(size)
    if file.readinto(data.data) != size:  # type: ignore[attr-defined]
        raise DecodeError
    data.flags.writeable = False
    entry = onnx.StringStringEntryProto(key=_KEY, value=str(len(weights)))
    weights.append(data)
    return bytes(onnx.TensorProto(raw_data=b"", external_data=[entry]).SerializeToString())


def _read_size(file: BinaryIO, kind: int) -> int:
    """How many bytes of a field are left to read."""
    if kind in _FIXED_BYTES:
        return _FIXED_BYTES[kind]
    if kind not in (_VARINT, _DELIMITED):
        raise DecodeError
    number = _read_varint(file)
    return number if kind == _DELIMITED else 0


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return number
    raise DecodeError


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
