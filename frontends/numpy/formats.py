"""Converts arrays to and from a weight format, inside a traced function or outside one."""

from __future__ import annotations

from typing import Any

import numpy as np

from saturant.frontends.numpy.tracer import Tracer
from saturant.frontends.numpy.values import NumpyValue, activity
from saturant.graph.dtypes import Array
from saturant.graph.errors import InputError, OptionError
from saturant.graph.formats import WeightFormat
from saturant.graph.ops.named import Coarse
from saturant.graph.records import dataclass


@dataclass(frozen=True, repr=False)
class Quantiser:
    """An encoding of weights, which `saturant.encoding` finds. Blocks run along the last axis."""

    _format: WeightFormat

    @property
    def block(self) -> int:
        """The weights in a block."""
        return self._format.block

    @property
    def block_bytes(self) -> int:
        """The bytes that hold them."""
        return self._format.layout.itemsize

    def encode(self, weights: Any) -> Array:
        """The bytes that hold some floats, as uint8 with a row for each of their rows."""
        format, given = self._format, self._known(weights, "weights")
        if format.encoder is None:
            raise OptionError(f"{format.name} can only be decoded: {format.place} has no :encode")
        if given.dtype.kind not in "fiu" and given.dtype.name != "bfloat16":
            raise InputError(f"weights must be real numbers, not {given.dtype}")
        blocks = self._blocks(given, self.block, "weights")
        with np.errstate(over="ignore"):
            fields, problem = format.encode(given.astype(np.float32, copy=False))
        if problem:
            raise InputError(f"the weights {problem}")
        return format.join(fields).reshape(*given.shape[:-1], blocks * self.block_bytes)

    def decode(self, data: Any, *, coarse: bool = False) -> Any:
        """The float32 weights that rows of uint8 hold.

        In a traced function the program keeps them encoded. Its products with `coarse` weights
        may round their other operand to 8 bits by blocks, which is faster.
        """
        format, given = self._format, self._known(data, "bytes")
        if given.dtype != np.uint8:
            raise InputError(f"the bytes of {format.name} must be uint8, not {given.dtype}")
        shape = (*given.shape[:-1], self._blocks(given, self.block_bytes, "bytes") * self.block)
        if (scope := activity.scope) is None:
            return format.decode(format.split(given)).reshape(shape).copy()
        with scope.operation("decode"):
            weights = format.weights(scope.builder, given, shape)
            return Tracer(scope, weights.then(Coarse()) if coarse else weights)

    def _known(self, x: Any, what: str) -> Array:
        if isinstance(x, NumpyValue):
            raise InputError(
                f"the {what} of {self._format.name} must be constant, and these are traced;"
                " let the function close over them"
            )
        return np.frombuffer(x, np.uint8) if isinstance(x, bytes | bytearray) else np.asarray(x)

    def _blocks(self, x: Array, size: int, what: str) -> int:
        if not x.ndim or x.shape[-1] % size:
            raise InputError(
                f"a block of {self._format.name} has {size} {what}, so the last axis must be a"
                f" multiple of that; the shape is {list(x.shape)}"
            )
        return int(x.shape[-1] // size)

    def __repr__(self) -> str:
        return f"<encoding {self._format.name}: {self.block} weights in {self.block_bytes} bytes>"
