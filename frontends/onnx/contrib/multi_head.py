"""The attention that onnxruntime's optimiser writes into encoders and older decoders."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from saturant.frontends.common import products
from saturant.frontends.onnx.call import OnnxCall
from saturant.frontends.onnx.contrib.signatures import INT, INTS, define
from saturant.frontends.onnx.operators import quantised
from saturant.graph.definitions.attention import causal_mask
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, scalar, where
from saturant.graph.ops import named
from saturant.graph.ops.base import require
from saturant.graph.ops.core import Gather
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product

#: Between [batch, tokens, heads, size] and [batch, heads, tokens, size].
SWAP = (0, 2, 1, 3)
_MAX_DISTANCE = 1 << 20


def scale_of(call: OnnxCall, size: Size) -> float:
    """The factor of the scores, for heads of some size."""
    if call["scale"]:
        return float(call["scale"])
    require(isinstance(size, int) and size > 0, "without a 'scale', a head's size must be fixed")
    assert isinstance(size, int)
    return 1 / math.sqrt(size)


def _heads(call: OnnxCall, x: Tensor) -> Tensor:
    require(x.rank == 3, "takes queries, keys and values of rank 3")
    require((heads := call["num_heads"]) > 0, "its 'num_heads' must be positive")
    return layout.transpose(x.reshape((*x.shape[:2], heads, ar.floordiv(x.shape[2], heads))), SWAP)


def _is_seen(mask: Tensor, batch: Size, keys: Size) -> Tensor:
    """A mask has flags, or each row's end, or all the ends and then all the starts."""
    require(1 <= mask.rank <= 3, f"a mask of rank {mask.rank} is not supported")
    if mask.rank > 1:
        return layout.unsqueeze(mask > 0, [1, 2][: 4 - mask.rank])
    has_starts, key = mask.shape[0] == 2 * batch, iota(mask.builder, keys)
    end, *starts = layout.split(
        layout.trailed(mask.cast(key.dtype), 3), 0, [batch] * (1 + has_starts)
    )
    return (key < end) & ~(key < starts[0]) if starts else key < end


def _attended(
    call: OnnxCall, q: Tensor, k: Tensor, v: Tensor, before: Size, mask: Tensor | None
) -> Tensor:
    """`before` of the keys come from the past."""
    call.allow("mask_filter_value")
    scores = products.matmul(q, layout.transpose(k, (0, 1, 3, 2))) * scale_of(call, q.shape[3])
    batch, _, queries, keys = scores.shape
    terms = [x for x in [call.optional("attention_bias")] if x is not None]
    if mask is not None:
        zero = scalar(call.builder, 0, q.dtype)
        terms.append(where(_is_seen(mask, batch, keys), zero, call["mask_filter_value"]))
    if call.choose("unidirectional", {0: False, 1: True}):
        unseen = keys - before - queries  # A lone query sees these too.
        first = before + unseen * layout.is_negative(queries - 2)
        positions = layout.at_least(iota(call.builder, queries) + first, 2)
        terms.append(causal_mask(positions, keys, q.dtype))
    if terms:
        scores += sum(terms[1:], terms[0]).broadcast(scores.shape)
    y = products.matmul(scores.then(named.Softmax((3,))), v)
    return layout.merge(layout.transpose(y, SWAP), 2, 4)


def _projected(
    call: OnnxCall, project: Callable[[Callable[[Tensor], Tensor]], Tensor]
) -> list[Tensor]:
    """Attention of three products. `project` is told how to take its columns of a tensor."""
    for name in ("do_rotary", "past_present_share_buffer"):
        call.choose(name, {0: None})
    call.allow("rotary_embedding_dim")
    require(call.optional("past_sequence_length") is None, "a shared cache is not supported")
    weights, bias = call.inputs[1], call.optional("bias")
    require(weights.rank == 2, "its weights are not a matrix")
    widths = call["qkv_hidden_sizes"] or [ar.floordiv(weights.shape[1], 3)] * 3
    require(len(widths) == 3, "its 'qkv_hidden_sizes' are not three")

    def part(at: int) -> Tensor:
        def columns(x: Tensor) -> Tensor:
            return x if product(x.shape) == 1 else layout.split(x, x.rank - 1, widths)[at]

        return _heads(call, project(columns) if bias is None else project(columns) + columns(bias))

    (q, k, v), past = map(part, range(3)), call.optional("past")
    if past is not None:
        require(past.rank == 5, "its 'past' is not of rank 5")
        k, v = (layout.concat(x, 2) for x in zip(layout.unstack(past, 0, 2), (k, v), strict=True))
    y = _attended(call, q, k, v, 0 if past is None else past.shape[3], call.optional("mask_index"))
    return [y, layout.stack([k, v], 0)] if call.outputs > 1 else [y]


def _attention(call: OnnxCall) -> list[Tensor]:
    return _projected(call, lambda columns: products.matmul(call.x, columns(call.inputs[1])))


def _quantised_attention(call: OnnxCall) -> list[Tensor]:
    x = call.x, call.given("input_scale"), call.optional("input_zero_point")
    weights, scale = call.given("weight"), call.given("weight_scale")
    zero = call.optional("weight_zero_point")
    return _projected(
        call,
        lambda columns: quantised.scaled_matmul(
            *x, columns(weights), columns(scale), zero and columns(zero)
        ),
    )


def _multi_head(call: OnnxCall) -> list[Tensor]:
    for name in ("past_sequence_length", "cache_indirection"):
        require(call.optional(name) is None, f"its input {name!r} is not supported")
    parts = [call.given(name) for name in ("query", "key", "value")]
    is_split = parts[1].rank == parts[2].rank == 4  # Such keys and values have their bias already.
    if (bias := call.optional("bias")) is not None:
        width = parts[0].shape[-1]
        require(bias.rank == 1, "its 'bias' is not a vector")
        biases = layout.split(bias, 0, [width, width, bias.shape[0] - 2 * width])
        for at in range(1 if is_split else 3):
            parts[at] += biases[at].broadcast(parts[at].shape)
    q, k, v = (x if at and is_split else _heads(call, x) for at, x in enumerate(parts))
    before: Size = 0
    if call.optional("past_key") or call.optional("past_value"):
        past_keys, past_values = call.given("past_key"), call.given("past_value")
        k, v = layout.concat([past_keys, k], 2), layout.concat([past_values, v], 2)
        before = past_keys.shape[2]
    return [_attended(call, q, k, v, before, call.optional("key_padding_mask")), k, v]


def _relative_bias(call: OnnxCall) -> Tensor:
    """T5's: near distances have a bucket each, and farther ones share ever wider buckets."""
    table, builder = call.x, call.builder
    require(table.rank == 2, "its 'bias_table' is not a matrix")
    (buckets, heads), farthest = table.shape, call["max_distance"]
    lengths = [n for name in ("query_length", "key_length") for n in call.lengths(name) or ()]
    require(len(lengths) == 2, "its lengths are not one number each")
    ahead = layout.diagonal_offsets(builder, *layout.checked_shape(builder, lengths))
    is_both = call.choose("is_bidirectional", {0: False, 1: True})
    side = ar.floordiv(buckets, 1 + is_both)
    if not isinstance(side, int) or not 0 < (near := side // 2) < farthest < _MAX_DISTANCE:
        raise ModelError(f"{buckets} buckets with max_distance={farthest} are not supported")
    # A table, since distances lie on the buckets' very edges. It rounds as PyTorch's does.
    shares = np.log(np.arange(near, farthest + 1, dtype="f") / near) / math.log(farthest / near)
    far = np.minimum((shares * (side - near)).astype(np.int64) + near, side - 1)
    distance = (abs(ahead) if is_both else (-ahead).apply("Max", 0)).apply("Min", farthest)
    bucket = call.constant(np.r_[:near, far].astype(np.int64)).then(Gather(0), distance)
    bucket = where(ahead > 0, bucket + side, bucket) if is_both else bucket
    # Whatever its shape says, the table holds all of one head's buckets and then the next one's.
    return layout.at_least(table.reshape((heads, buckets)).then(Gather(1), bucket), 4)


_SHARED: dict[str, Any] = {"mask_filter_value": -10000.0, "scale": 0.0, "unidirectional": 0}
_PROJECTED = {**_SHARED, "do_rotary": 0, "past_present_share_buffer": 0}

OPERATORS = [
    define(
        "RelativePositionBias",
        "bias_table query_length:U key_length:U",
        _relative_bias,
        required="max_distance",
        is_bidirectional=0,
        max_distance=INT,
    ),
    define(
        "Attention",
        "input weights bias? mask_index? past? attention_bias? past_sequence_length? -> Y present?",
        _attention,
        required="num_heads",
        num_heads=INT,
        qkv_hidden_sizes=INTS,
        rotary_embedding_dim=INT,
        **_PROJECTED,
    ),
    define(
        "MultiHeadAttention",
        """
        query key? value? bias? key_padding_mask? attention_bias? past_key? past_value?
        past_sequence_length? cache_indirection? -> output present_key? present_value? qk?
        """,
        _multi_head,
        required="num_heads",
        num_heads=INT,
        **_SHARED,
    ),
    define(
        "QAttention",
        """
        input weight bias input_scale weight_scale mask_index? input_zero_point? weight_zero_point?
        past? -> output present?
        """,
        _quantised_attention,
        required="num_heads",
        num_heads=INT,
        **_PROJECTED,
    ),
]
