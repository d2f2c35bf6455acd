"""`GroupQueryAttention`: attention over a cache, to which it adds the new keys and values."""

from __future__ import annotations

import math
from typing import Any

from saturant.frontends.common import fold
from saturant.frontends.onnx.call import OnnxCall
from saturant.frontends.onnx.contrib import rotary
from saturant.frontends.onnx.contrib.caches import AppendedCache, cache_of
from saturant.frontends.onnx.contrib.multi_head import SWAP, scale_of
from saturant.frontends.onnx.contrib.signatures import FLOAT, INT, define
from saturant.graph.definitions.attention import GroupQueryAttention, SinkAttention, causal_mask
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import named
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar


def _projections(call: OnnxCall) -> list[Tensor]:
    """The queries, keys and values, each as [batch, tokens, heads, size]."""
    heads, groups = call["num_heads"], call["kv_num_heads"]
    require(min(heads, groups) > 0, "its numbers of heads must be positive")
    counts, parts = (heads, groups, groups), [x for x in call.positions[:3] if x is not None]
    require(len(parts) != 2, "it has only one of 'key' and 'value'")
    require(all(x.rank == 3 for x in parts), "takes queries, keys and values of rank 3")
    batch, tokens, width = call.x.shape
    size = ar.floordiv(width, heads if parts[1:] else sum(counts))
    if not parts[1:]:
        parts = layout.split(call.x, 2, [count * size for count in counts])
    parts = [x.cast(DType.f32).resize(0, batch).resize(1, tokens) for x in parts]
    return [x.reshape((batch, tokens, n, size)) for x, n in zip(parts, counts, strict=True)]


def _normalised(call: OnnxCall, x: Tensor, name: str) -> Tensor:
    own, shared = call[f"{name}_norm_epsilon"], call["qk_norm_epsilon"]
    if (weight := call.optional(f"{name}_norm_weight")) is None:
        return x
    return fold.normalise(named.RmsNorm, x, (3,), own or shared) * weight.cast(x.dtype)


def _joined(call: OnnxCall, past: Tensor | None, new: Tensor, cache: AppendedCache) -> Tensor:
    new = layout.transpose(new.cast(call.x.dtype), SWAP)
    if past is None:
        return new
    require(past.dtype is new.dtype, f"a cache of {past.dtype.value} is not supported")
    for axis in (1, 3) if call.scope.depth == 0 else ():
        call.scope.context.fix(past.shape[axis], new.shape[axis])
    for axis in (0, 1, 3):
        past = past.resize(axis, new.shape[axis])
    return cache.joined(past, new)


def _mask(call: OnnxCall, positions: Tensor, cache: AppendedCache) -> Tensor:
    """A token of padding sees what the last real one sees."""
    window, is_causal = call["local_window_size"], call.choose("causal", {0: False, 1: True})
    require(window == -1 or (window > 0 and is_causal), f"local_window_size={window} is not valid")
    seen = cache.place(positions.apply("Min", cache.last) if is_causal else cache.last)
    mask = causal_mask(seen, cache.length, DType.f32, None if window == -1 else window)
    if (bias := call.optional("attention_bias")) is None:
        return mask
    require(bias.rank == 4, "its 'attention_bias' is not of rank 4")
    bias = cache.columns(bias.cast(DType.f32).resize(2, call.x.shape[1]))
    return where(mask < 0, -math.inf, bias)


def _attention(call: OnnxCall) -> list[Tensor]:
    for name in ("k_scale", "v_scale", "query_seqlens"):
        require(call.optional(name) is None, f"its input {name!r} is not supported")
    for name, value in _UNUSED.items():
        call.choose(name, {value: None})
    q, k, v = _projections(call)
    pasts = call.optional("past_key"), call.optional("past_value")
    given = [x for x in pasts if x is not None]
    require(len(given) != 1, "it has only one of 'past_key' and 'past_value'")
    require(all(x.rank == 4 for x in given), "its past is not of rank 4")
    before = given[0].shape[2] if given else 0
    cache, tokens = cache_of(call, before), q.shape[1]
    positions = cache.start + iota(call.builder, tokens)
    q, k = _normalised(call, q, "q"), _normalised(call, k, "k")
    rotation = call.choose("rotary_interleaved", rotary.PAIRINGS)
    if call.choose("do_rotary", {0: False, 1: True}):
        rows = rotary.angles(call, _rotary_positions(call, positions, cache), 2)
        q, k = (x.then(rotation, *rows) for x in (q, k))
    keys, values = (
        _joined(call, past and past.resize(2, before), new, cache)
        for past, new in zip(pasts, (k, v), strict=True)
    )
    operands = keys.cast(q.dtype), values.cast(q.dtype), _mask(call, positions, cache)
    scale = scale_of(call, q.shape[3])
    numbers = (Scalar.of(number, q.dtype) for number in (scale, call["softcap"]))
    is_smooth, sinks = call["smooth_softmax"] == 1, call.optional("head_sink")
    if is_smooth or sinks is not None:
        sinks = (sinks or q.like(0)).cast(q.dtype).broadcast(q.shape[2:3])
        y = q.then(SinkAttention(*numbers), *operands, sinks)
    else:
        y = q.then(GroupQueryAttention(*numbers), *operands)
    return [layout.merge(y, 2, 4).cast(call.x.dtype), *map(cache.present, (keys, values))]


def _rotary_positions(call: OnnxCall, positions: Tensor, cache: AppendedCache) -> Tensor:
    """Of a prompt's 'position_ids' only the first counts."""
    if (given := call.optional("position_ids")) is None:
        return positions
    require(given.rank == 2, "its 'position_ids' are not a matrix")
    counted = rotary.counted_from(layout.pick(layout.flat(given), 0, 0), call.x.shape[1])
    return where(cache.is_prompt, counted, given)


#: The attributes that are taken only at their defaults.
_UNUSED: dict[str, Any] = {
    **dict.fromkeys(("k_quant_type", "v_quant_type"), "NONE"),
    **dict.fromkeys(("kv_cache_bit_width", "qk_output"), 0),
}

OPERATORS = [
    define(
        "GroupQueryAttention",
        """
        query key? value? past_key? past_value? seqlens_k total_sequence_length cos_cache?
        sin_cache? position_ids? attention_bias? head_sink? k_scale? v_scale? q_norm_weight?
        k_norm_weight? query_seqlens? -> output present_key? present_value? output_qk?
        """,
        _attention,
        required="num_heads kv_num_heads",
        causal=1,
        do_rotary=0,
        k_norm_epsilon=FLOAT,
        kv_num_heads=INT,
        local_window_size=-1,
        num_heads=INT,
        q_norm_epsilon=FLOAT,
        qk_norm_epsilon=1e-6,
        rotary_interleaved=0,
        scale=0.0,
        sliding_window_cache=0,
        smooth_softmax=-1,
        softcap=0.0,
        **_UNUSED,
    )
]
