"""Rotary embedding, by tables that hold a cosine and a sine for each position and pair."""

from __future__ import annotations

from saturant.frontends.onnx.call import OnnxCall, single
from saturant.frontends.onnx.contrib.signatures import define
from saturant.graph.definitions.attention import RotaryEmbedding
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota
from saturant.graph.ops import core
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product

PAIRINGS = {0: RotaryEmbedding("halves"), 1: RotaryEmbedding("adjacent")}


def angles(call: OnnxCall, positions: Tensor, heads_axis: int) -> list[Tensor]:
    """The cosines and the sines at [batch or 1, tokens] positions, with an axis for the heads."""
    tables = call.given("cos_cache"), call.given("sin_cache")
    require(all(x.rank == 2 for x in tables), "its tables of cosines and sines are not matrices")
    rows = (x.then(core.Gather(0), positions).cast(DType.f32) for x in tables)
    return [layout.unsqueeze(x, [heads_axis]) for x in rows]


def counted_from(first: Tensor, count: Size) -> Tensor:
    """The positions of a row of tokens, as [1, count]."""
    return layout.at_least(iota(first.builder, count) + single(first), 2)


def _rotary(call: OnnxCall) -> Tensor:
    call.choose("is_packed_batching", {0: None})
    call.choose("scale", {1: None})
    x, positions, table = call.inputs[:3]
    heads, turned = call["num_heads"], call["rotary_embedding_dim"]
    require(x.rank in (3, 4), "takes an input of rank 3 or 4")
    require(table.rank == 2, "its tables of cosines and sines are not matrices")
    require(not turned or heads > 0, "its 'rotary_embedding_dim' needs 'num_heads'")
    require(not turned or turned == 2 * table.shape[1], "its tables do not fit the rotated size")
    batch, tokens = x.shape[0], x.shape[-2]
    if product(positions.shape) == 1:
        positions = counted_from(positions, tokens)
    require(positions.rank == 2, "its 'position_ids' are neither one number nor a matrix")
    positions = positions.resize(1, tokens)
    if x.rank == 3:
        size = ar.floordiv(x.shape[2], heads) if turned else 2 * table.shape[1]
        x = layout.reshape(x, (batch, tokens, ar.floordiv(x.shape[2], size), size))
    require(bool(turned) or x.shape[3] == 2 * table.shape[1], "its tables do not fit its heads")
    rows = angles(call, positions, 2 if call.x.rank == 3 else 1)
    return x.then(call.choose("interleaved", PAIRINGS), *rows).reshape(call.x.shape)


OPERATORS = [
    define(
        "RotaryEmbedding",
        "input position_ids cos_cache sin_cache",
        _rotary,
        interleaved=0,
        is_packed_batching=0,
        num_heads=0,
        rotary_embedding_dim=0,
        scale=1.0,
    )
]
