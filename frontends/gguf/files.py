"""Reads a GGUF file's header through the `gguf` package, and believes none of it unchecked."""

from __future__ import annotations

import math
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import numpy as np
from gguf import GGUFValueType

from saturant.graph.dtypes import Array
from saturant.graph.errors import ModelError
from saturant.graph.ops.base import require
from saturant.graph.records import dataclass
from saturant.system.pages import PageArena

#: The most tensors in a file, and the most metadata keys.
MAX_ENTRIES = 1 << 14
#: The most strings in all of a file's lists, which hold its tokens and their merges.
MAX_STRINGS = 1 << 22
_MAX_RANK, _MAX_NAME_BYTES = 4, 1 << 16
_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class StoredTensor:
    """Where a tensor's bytes lie. Each row of its last axis is a whole number of blocks."""

    name: str
    format: str
    """In lower case, such as "q4_0"."""
    shape: tuple[int, ...]
    start: int
    size: int

    def read(self, file: BinaryIO, arena: PageArena | None = None) -> Array:
        """A copy of its bytes, by rows."""
        data = arena.take(self.size) if arena else np.empty(self.size, np.uint8)
        file.seek(self.start)
        count = file.readinto(data.data)  # type: ignore[attr-defined]
        require(count == self.size, "the file was cut short while it was read")
        data.flags.writeable = False
        return data.reshape(*self.shape[:-1], -1)


@dataclass(frozen=True)
class GgufHeader:
    metadata: Mapping[str, Any]
    """A list is not read, and stands here as a `range` of its length."""
    tensors: Mapping[str, StoredTensor]


def read_header(path: Path) -> GgufHeader:
    """The metadata of a file, and its tensors, all of whose bytes are there."""
    try:
        reader = _Reader(path)
    except KeyError as error:
        raise ModelError(f"its header is corrupt: {error.args[0]:.200}") from None
    except ValueError as error:
        raise ModelError(f"its header is corrupt: {error}") from None
    metadata = {key: _value(field) for key, field in reader.fields.items()}
    tensors: dict[str, StoredTensor] = {}
    for field in reader.listed:
        require(field.name not in tensors, f"it has two tensors named {field.name!r}")
        tensors[field.name] = _tensor(field, int(reader.data_offset))
    end, alignment = int(reader.data_offset), int(reader.alignment)
    # Tensors follow each other, so a wrong offset, shape or format shows as a gap or an overlap.
    before = "the header"
    for tensor in sorted(tensors.values(), key=lambda tensor: tensor.start):
        own = f"the tensor {tensor.name!r}"
        require(
            tensor.start + tensor.size <= len(reader.data),
            f"the file is truncated, or its header is corrupt: {own} ends at byte "
            f"{tensor.start + tensor.size:,} of {len(reader.data):,}",
        )
        require(
            tensor.start == end,
            f"its header is corrupt: {own} starts at byte {tensor.start:,}, "
            f"but {before} ends at {end:,}",
        )
        end, before = end + tensor.size + -tensor.size % alignment, own
    return GgufHeader(metadata, tensors)


def _value(field: gguf.ReaderField) -> Any:
    if field.types[0] == GGUFValueType.ARRAY:
        return range(int(field.parts[4][0]))
    if field.types[0] == GGUFValueType.STRING:
        return field.parts[-1].tobytes().decode(errors="replace")
    return field.contents()


def _tensor(field: gguf.ReaderField, data_start: int) -> StoredTensor:
    *_, rank, sizes, number, offset = field.parts
    own = f"the tensor {field.name!r}"
    require(1 <= rank[0] <= _MAX_RANK, f"{own} has {rank[0]} axes")
    shape = tuple(reversed(sizes.tolist()))
    require(min(shape) > 0, f"{own} is empty")
    require(number[0] in gguf.GGML_QUANT_SIZES, f"{own} has the unknown format {number[0]}")
    format = gguf.GGMLQuantizationType(number[0])
    elements, size = gguf.GGML_QUANT_SIZES[format]
    require(
        shape[-1] % elements == 0,
        f"{own} has rows of {shape[-1]}, but {format.name} has blocks of {elements}",
    )
    start, blocks = data_start + int(offset[0]), math.prod(shape) // elements
    return StoredTensor(field.name, format.name.lower(), shape, start, blocks * size)


class _Reader(gguf.GGUFReader):
    """The package's reader, but it stays within the file, and steps over lists and tensors.

    The package makes arrays of each item of a list, which takes seconds for a vocabulary, and goes
    on doing so past the file's end for as long as the list's length says.
    """

    _strings = 0

    def _require_bytes(self, end: int) -> None:
        problem = f"its header reaches byte {end:,} of {len(self.data):,}"
        require(end <= len(self.data), f"the file is truncated or corrupt: {problem}")

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Array:
        require(self.byte_order == "I", "a big-endian file is not supported")
        self._require_bytes(int(offset) + np.dtype(dtype).itemsize * int(count))
        return super()._get(offset, dtype, count, override_order)

    def _require_name(self, offset: int) -> None:
        length = self._get(offset, np.uint64)[0]
        require(length <= _MAX_NAME_BYTES, f"its header is corrupt: a name has {length:,} bytes")

    def _build_fields(self, offs: int, count: int) -> int:
        require(count <= MAX_ENTRIES, f"it claims {count:,} keys; the limit is {MAX_ENTRIES:,}")
        for _ in range(count):
            self._require_name(offs)
            offs = super()._build_fields(offs, 1)
        return offs

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        parts = [self._get(orig_offs, np.uint32), self._get(orig_offs + 4, np.uint64)]
        kind, count, start = GGUFValueType(parts[0][0]), int(parts[1][0]), orig_offs + 12
        require(kind != GGUFValueType.ARRAY, "a list of lists is not supported")
        if kind == GGUFValueType.STRING:
            end = self._after_strings(start, count)
        else:
            end = start + count * np.dtype(self.gguf_scalar_to_np[kind]).itemsize
        self._require_bytes(end)
        return end - orig_offs, parts, [], [GGUFValueType.ARRAY, kind]

    def _after_strings(self, offset: int, count: int) -> int:
        self._strings += count
        many = f"its lists claim {self._strings:,} strings; the limit is {MAX_STRINGS:,}"
        require(self._strings <= MAX_STRINGS, many)
        data, last = self.data.data, len(self.data) - _LENGTH.size
        for _ in range(count):
            if offset > last:
                return offset + _LENGTH.size
            offset += _LENGTH.size + _LENGTH.unpack_from(data, offset)[0]
        return offset

    def _build_tensor_info(self, offs: int, count: int) -> tuple[int, list[gguf.ReaderField]]:
        require(count <= MAX_ENTRIES, f"it claims {count:,} tensors; the limit is {MAX_ENTRIES:,}")
        return super()._build_tensor_info(offs, count)

    def _get_tensor_info_field(self, orig_offs: int) -> gguf.ReaderField:
        self._require_name(orig_offs)
        return super()._get_tensor_info_field(orig_offs)

    def _build_tensors(self, start_offs: int, fields: list[gguf.ReaderField]) -> None:
        self.listed = fields
