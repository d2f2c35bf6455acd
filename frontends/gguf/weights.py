"""Puts a file's tensors in a graph. A block format stays as its bytes, with their decoding."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import BinaryIO

from saturant.frontends.gguf.files import StoredTensor
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import ModelError
from saturant.graph.formats import WeightFormat
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.system.pages import PageArena

_PLAIN = {dtype.name: dtype for dtype in (DType.f32, DType.f16, DType.bf16)}


class Weights:
    """A file's tensors. The formats of all are checked before any is read."""

    def __init__(
        self,
        file: BinaryIO,
        tensors: Mapping[str, StoredTensor],
        builder: Builder,
        formats: Mapping[str, WeightFormat],
    ) -> None:
        self._file, self._tensors, self._builder, self._formats = file, tensors, builder, formats
        self._arena = PageArena()
        for name in filter(self.is_quantised, tensors):
            _require_declared(tensors[name], formats)

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def is_quantised(self, name: str) -> bool:
        return self._tensors[name].format not in _PLAIN

    def array(self, name: str) -> Array:
        """A tensor's elements."""
        stored = self._tensors[name]
        if stored.format in _PLAIN:
            return stored.read(self._file, self._arena).view(_PLAIN[stored.format].numpy)
        data = stored.read(self._file)
        format = self._formats[stored.format]
        return format.decode(format.split(data)).reshape(stored.shape)

    def tensor(self, name: str, order: Array | None = None) -> Tensor:
        """A tensor in f32, perhaps with its first axis in another order."""
        stored, builder = self._tensors[name], self._builder
        builder.source, rows = name, slice(None) if order is None else order
        if stored.format in _PLAIN or len(stored.shape) == 1:
            return Tensor(builder, builder.constant(self.array(name)[rows])).cast(DType.f32)
        data = stored.read(self._file)[rows]
        return self._formats[stored.format].weights(builder, data, stored.shape, self._arena.take)


def _require_declared(tensor: StoredTensor, formats: Mapping[str, WeightFormat]) -> None:
    own = f"the tensor {tensor.name!r}"
    if tensor.format not in formats:
        raise ModelError(
            f"{own} has the format {tensor.format.upper()}, which is not supported; the formats "
            f"are {', '.join([*_PLAIN, *formats])}, and a rule file can declare {tensor.format}"
        )
    format, elements = formats[tensor.format], math.prod(tensor.shape)
    require(
        tensor.shape[-1] % format.block == 0
        and elements // format.block * format.layout.itemsize == tensor.size,
        f"{own} has {elements} weights in {tensor.size} bytes, but {format.name}, as it is "
        f"declared at {format.place}, has {format.block} in {format.layout.itemsize}",
    )
