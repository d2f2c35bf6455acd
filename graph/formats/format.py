"""A way to store weights in blocks of bytes, as a rule file declared it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import ModelError
from saturant.graph.graph import Graph
from saturant.graph.interpreter import interpret
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.core import Constant, Reduce
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import evaluate_shape
from saturant.graph.substitution import Substitution

#: The symbol for the number of blocks, which is the first size of every field.
BLOCKS = "blocks"
#: The weights that are converted at a time, so that the steps between stay in a cache.
_BATCH, _COMPILED_BATCH = 1 << 15, 1 << 19
#: A format that loses this share of some weights does not reach their magnitude. One bit loses 0.6.
_MOST_LOSS = 0.75

Runner: TypeAlias = Callable[[Sequence[Array]], Sequence[Array]]
Allocate: TypeAlias = Callable[[int], Array]


def _new_bytes(size: int) -> Array:
    return np.empty(size, np.uint8)


class Encoded(NamedTuple):
    fields: list[Array]
    problem: str
    """What is wrong with the weights, if the fields do not hold them."""


class StoredField(NamedTuple):
    """So many little-endian elements in each block."""

    name: str
    dtype: DType
    length: int


@dataclass(frozen=True, eq=False)
class WeightFormat:
    """Each `block` consecutive weights are stored as the fields, one after another."""

    name: str
    block: int
    fields: tuple[StoredField, ...]
    decoder: Graph
    """From each field as [blocks, length] to the weights, as f32 [blocks, block]."""
    encoder: Graph | None = None
    """The way back, if one was declared."""
    place: str = ""
    """The file and the line of the declaration."""

    @cached_property
    def layout(self) -> np.dtype[Any]:
        """One block. Its `itemsize` is the number of bytes."""
        return np.dtype([(x.name, x.dtype.numpy, (x.length,)) for x in self.fields])

    @property
    def bits_per_weight(self) -> float:
        return 8 * self.layout.itemsize / self.block

    def split(self, data: Array, allocate: Allocate = _new_bytes) -> list[Array]:
        """A copy of each field of whole blocks, which are given as bytes in any shape."""
        if data.size % self.layout.itemsize:
            raise ModelError(
                f"a block of {self.name} has {self.layout.itemsize} bytes,"
                f" and {data.size} bytes are no whole number of blocks"
            )
        # NumPy copies a field several times as fast as one run of bytes.
        runs = np.dtype([(x.name, f"V{x.dtype.bytes * x.length}") for x in self.fields])
        blocks, copies = np.ascontiguousarray(data).reshape(-1).view(runs), []
        for name, dtype, length in self.fields:
            copy = allocate(blocks[name].nbytes)
            copy.view(runs[name])[...] = blocks[name]
            copies.append(_frozen(copy).view(dtype.numpy).reshape(-1, length))
        return copies

    def join(self, fields: Sequence[Array]) -> Array:
        """The bytes of each block, as [blocks, bytes]."""
        return np.hstack([np.ascontiguousarray(field).view(np.uint8) for field in fields])

    def weights(
        self, builder: Builder, data: Array, shape: Sequence[int], allocate: Allocate = _new_bytes
    ) -> Tensor:
        """The f32 tensor that some bytes hold in row-major order, as arithmetic on constants."""
        fields = [Tensor(builder, builder.constant(field)) for field in self.split(data, allocate)]
        decoded = self.decoded(fields)
        if (held := builder.type(decoded.node).elements) != math.prod(shape):
            raise ModelError(
                f"{data.size} bytes of {self.name} hold {held} weights, and not {list(shape)}"
            )
        return decoded.reshape(shape)

    def decoded(self, fields: Sequence[Tensor]) -> Tensor:
        """The decoding, added to the graph that has the fields."""
        return _applied(self.decoder, fields)[0]

    def decode(self, fields: Sequence[Array]) -> Array:
        """The weights, as NumPy computes them."""
        return self._in_batches(self.decoder, fields, None)[0]

    @cached_property
    def trial(self) -> Graph:
        """From weights to their fields, then to each block's mean error and mean magnitude."""
        assert self.encoder is not None
        builder, type = Builder(), self.encoder.nodes[0].type
        weights = Tensor(builder, builder.input("weights", type))
        fields = _applied(self.encoder, [weights])
        sizes = (abs(x) / self.block for x in (self.decoded(fields) - weights, weights))
        results = [*fields, *(x.then(Reduce("Add", (1,))) for x in sizes)]
        return builder.finish((f"output{at}", x.node) for at, x in enumerate(results))

    def encode(self, weights: Array, compiled: Runner | None = None) -> Encoded:
        """Whole blocks of f32 weights, by NumPy or by the `compiled` form of `trial`."""
        blocks = weights.reshape(-1, self.block)
        *fields, errors, sizes = self._in_batches(self.trial, [blocks], compiled)
        lost, whole = (x.sum(dtype=np.float64) for x in (errors, sizes))
        if not np.isfinite(whole):
            return Encoded(fields, f"are not all finite, as those in {self.name} must be")
        is_held = lost <= _MOST_LOSS * whole
        return Encoded(fields, "" if is_held else f"are too large or too small for {self.name}")

    def _in_batches(self, graph: Graph, inputs: Sequence[Array], run: Runner | None) -> list[Array]:
        blocks, step = len(inputs[0]), max((_COMPILED_BATCH if run else _BATCH) // self.block, 1)
        types = (graph.nodes[port.node].type for port in graph.outputs)
        results = [
            np.empty(evaluate_shape(x.shape, {BLOCKS: blocks}), x.dtype.numpy) for x in types
        ]
        for start in range(0, blocks, step):
            batch = [x[start : start + step] for x in inputs]
            parts = run(batch) if run else _interpreted(graph, batch)
            for result, part in zip(results, parts, strict=True):
                result[start : start + step] = part
        return [_frozen(result) for result in results]


def _applied(graph: Graph, operands: Sequence[Tensor]) -> list[Tensor]:
    """A graph's outputs, built on the operands with their number of blocks."""
    builder, nodes = operands[0].builder, [x.node for x in operands]
    sized = Substitution({BLOCKS: operands[0].shape[0]})
    for node in graph.nodes[len(operands) :]:
        if isinstance(node.op, Constant):
            nodes.append(builder.constant(graph.constants[node.op.digest]))
        else:
            nodes.append(builder.add(sized.of(node.op), *(nodes[x] for x in node.inputs)))
    return [Tensor(builder, nodes[port.node]) for port in graph.outputs]


def _interpreted(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """In column-major order NumPy's inner loops run over the blocks, and so are long."""
    outputs, columns = [port.node for port in graph.outputs], list(map(np.asfortranarray, inputs))
    return interpret(graph, outputs, columns, {BLOCKS: len(inputs[0])})


def _frozen(array: Array) -> Array:
    """A builder takes such an array without a copy."""
    array.flags.writeable = False
    return array
