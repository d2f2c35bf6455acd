"""The network of the Llama and Qwen families, with its key-value cache."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from saturant.frontends.common.dimensions import pin
from saturant.frontends.gguf.files import StoredTensor
from saturant.frontends.gguf.metadata import Hyperparameters
from saturant.frontends.gguf.weights import Weights
from saturant.graph.builder import Builder
from saturant.graph.definitions.attention import GroupQueryAttention, RotaryEmbedding, causal_mask
from saturant.graph.dtypes import Array, DType, Scalar
from saturant.graph.graph import Graph
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota
from saturant.graph.ops import core, named
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Shape
from saturant.graph.types import TensorType

_TABLE, _FACTORS = "token_embd.weight", "rope_freqs.weight"


def require_tensors(model: Hyperparameters, tensors: Mapping[str, StoredTensor]) -> None:
    """A file has each tensor that the network needs, in its shape, and none that is ignored."""
    require(_TABLE in tensors, f"the tensor {_TABLE!r} is missing")
    table = (model.vocabulary or tensors[_TABLE].shape[0], model.width)
    needed = {_TABLE: table, "output_norm.weight": table[1:]}
    optional = {"output.weight": table, "output.bias": table[:1], _FACTORS: (model.key_size // 2,)}
    # A layer has several tensors, so one of these is missing if the count is too large.
    for layer in range(min(model.layers, len(tensors))):
        for name, shape in _layer_shapes(model).items():
            needed[f"blk.{layer}.{name}.weight"] = shape
            if len(shape) == 2:
                optional[f"blk.{layer}.{name}.bias"] = shape[:1]
    shapes = needed | optional
    for name, tensor in tensors.items():
        network = f"a {model.architecture} model of {model.layers} layers"
        require(name in shapes, f"the tensor {name!r} is not supported in {network}")
        require(
            tensor.shape == shapes[name],
            f"the tensor {name!r} has the shape {list(tensor.shape)}, "
            f"but the metadata calls for {list(shapes[name])}",
        )
    for name in needed:
        require(name in tensors, f"the tensor {name!r} is missing")


def _layer_shapes(model: Hyperparameters) -> dict[str, tuple[int, ...]]:
    width, hidden, size = model.width, model.hidden, model.key_size
    shapes = {
        "attn_norm": (width,),
        "attn_q": (model.heads * size, width),
        "attn_k": (model.groups * size, width),
        "attn_v": (model.groups * model.value_size, width),
        "attn_output": (width, model.heads * model.value_size),
        "ffn_norm": (width,),
        "ffn_gate": (hidden, width),
        "ffn_up": (hidden, width),
        "ffn_down": (width, hidden),
    }
    if model.architecture == "qwen3":
        shapes |= {"attn_q_norm": (size,), "attn_k_norm": (size,)}
    return shapes


class LlamaNetwork:
    """Builds the graph from tokens and a cache to the last position's logits and a longer cache."""

    def __init__(
        self, model: Hyperparameters, weights: Weights, builder: Builder, pinned: Mapping[str, int]
    ) -> None:
        self._model, self._weights, self._builder = model, weights, builder
        ((self._batch, length, self._past),) = pin([("batch", "length", "past")], pinned)
        self._ids = self._input("input_ids", DType.i64, (self._batch, length))
        self._present: list[tuple[str, int]] = []
        builder.source = "context length"
        builder.require_at_most(self._past + length, model.context)
        builder.source = "positions"
        positions = layout.unsqueeze(iota(builder, length) + self._past, [0])
        self._mask = causal_mask(positions, self._past + length, DType.f32)
        frequencies = Tensor(builder, builder.constant(self._frequencies()))
        angles = layout.trailed(positions.cast(DType.f32), 2) * frequencies
        self._turns = [_scaled(angles.apply(f), model.rotation.magnitude) for f in ("Cos", "Sin")]

    def graph(self) -> Graph:
        table = self._weights.tensor(_TABLE)
        x = table.then(core.Gather(0), self._ids)
        for layer in range(self._model.layers):
            x += self._attention(self._norm(x, f"blk.{layer}.attn_norm"), layer)
            x += self._feed_forward(self._norm(x, f"blk.{layer}.ffn_norm"), f"blk.{layer}")
        self._builder.source = "last token"
        self._builder.require_at_most(1, x.shape[1])
        x = self._norm(x.then(named.Slice(1, x.shape[1] - 1, 1, 1)), "output_norm")
        if "output.weight" in self._weights:
            logits = self._linear(x, "output")
        else:
            logits = self._biased(self._product(x, table, _TABLE, "output"), "output")
        return self._builder.finish([("logits", logits.node), *self._present])

    def _input(self, name: str, dtype: DType, shape: Shape) -> Tensor:
        self._builder.source = name
        return Tensor(self._builder, self._builder.input(name, TensorType(dtype, shape)))

    def _frequencies(self) -> Array:
        found = self._model.rotation.frequencies(self._model.key_size // 2)
        if _FACTORS in self._weights:
            factors = self._weights.array(_FACTORS).astype(np.float64)
            require(bool((factors > 0).all()), f"the tensor {_FACTORS!r} must be positive")
            found = found / factors
        require(found.max() < 1 << 32, "its rotary frequencies are out of range")
        return found.astype(np.float32)

    def _norm(self, x: Tensor, name: str) -> Tensor:
        scale = self._weights.tensor(f"{name}.weight")
        self._builder.source = name
        epsilon = Scalar.of(self._model.epsilon, DType.f32)
        return x.then(named.RmsNorm((x.rank - 1,), epsilon)) * scale

    def _linear(self, x: Tensor, name: str, rows: Array | None = None) -> Tensor:
        matrix = self._weights.tensor(f"{name}.weight", rows)
        return self._biased(self._product(x, matrix, f"{name}.weight", name), name, rows)

    def _product(self, x: Tensor, matrix: Tensor, stored: str, name: str) -> Tensor:
        self._builder.source = name
        matrix = layout.transpose(matrix)
        if self._weights.is_quantised(stored):
            matrix = matrix.then(named.Coarse())
        return x.then(named.MatMul(), matrix)

    def _biased(self, x: Tensor, name: str, rows: Array | None = None) -> Tensor:
        bias = f"{name}.bias"
        return x + self._weights.tensor(bias, rows) if bias in self._weights else x

    def _feed_forward(self, x: Tensor, block: str) -> Tensor:
        gate = self._linear(x, f"{block}.ffn_gate").apply(named.Silu())
        return self._linear(gate * self._linear(x, f"{block}.ffn_up"), f"{block}.ffn_down")

    def _attention(self, x: Tensor, layer: int) -> Tensor:
        model, name = self._model, f"blk.{layer}.attn"
        queries = self._rotated(x, f"{name}_q", model.heads)
        keys = self._cached(self._rotated(x, f"{name}_k", model.groups), f"{layer}.key")
        values = self._linear(x, f"{name}_v").reshape(
            (*x.shape[:2], model.groups, model.value_size)
        )
        values = self._cached(values, f"{layer}.value")
        self._builder.source = name
        attend = GroupQueryAttention(Scalar.of(model.scale, DType.f32), Scalar.of(0, DType.f32))
        mixed = queries.then(attend, keys, values, self._mask)
        return self._linear(layout.merge(mixed, 2, 4), f"{name}_output")

    def _rotated(self, x: Tensor, name: str, heads: int) -> Tensor:
        """Queries or keys, as [batch, length, heads, size].

        A Llama file interleaves the two halves of each head's rows. That is undone, so that the
        cache is that of the checkpoint, and of an ONNX file that is made from it.
        """
        size, rows = self._model.key_size, None
        if self._model.architecture == "llama":
            rows = np.arange(heads * size).reshape(heads, -1, 2).swapaxes(1, 2).reshape(-1)
        x = self._linear(x, name, rows).reshape((*x.shape[:2], heads, size))
        if f"{name}_norm.weight" in self._weights:
            x = self._norm(x, f"{name}_norm")
        return x.then(RotaryEmbedding("halves"), *self._turns)

    def _cached(self, new: Tensor, name: str) -> Tensor:
        """All the keys or values so far, as [batch, heads, positions, size]."""
        shape = (self._batch, new.shape[2], self._past, new.shape[3])
        past = self._input(f"past_key_values.{name}", DType.f32, shape)
        self._builder.source = f"present.{name}"
        present = layout.concat([past, layout.transpose(new, (0, 2, 1, 3))], 2)
        self._present.append((f"present.{name}", present.node))
        return present


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor
