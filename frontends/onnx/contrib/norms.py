"""RMS and layer norms, with the residual sum or the embeddings before them."""

from __future__ import annotations

from functools import partial

from saturant.frontends.common import fold
from saturant.frontends.onnx.call import OnnxCall, single
from saturant.frontends.onnx.contrib.signatures import define
from saturant.frontends.onnx.operators import reductions
from saturant.graph.definitions.quantisation import DequantizeLinear
from saturant.graph.notation.tensor import Tensor, iota
from saturant.graph.ops.base import require
from saturant.graph.ops.core import Gather
from saturant.graph.ops.named import LayerNorm, RmsNorm


def _inverse_rms(x: Tensor, axes: fold.Axes, epsilon: float) -> Tensor:
    return 1 / (fold.mean(x * x, axes) + epsilon).apply("Sqrt")


def _simplified(call: OnnxCall) -> list[Tensor]:
    axes = tuple(range(call.x.axis(call["axis"]), call.x.rank))
    return [reductions.rms_norm(call), _inverse_rms(call.x, axes, call["epsilon"])]


def _weights(call: OnnxCall, name: str) -> Tensor:
    """An input, which may be quantised."""
    x, scale = call.given(name), call.optional(f"{name}_scale")
    if scale is None:
        return x
    return x.then(DequantizeLinear("shifted", 0, 0), single(scale), call.given(f"{name}_zero"))


def _scaled_norm(call: OnnxCall, kind: type[LayerNorm | RmsNorm], x: Tensor) -> Tensor:
    """The norm of the last axis, with the node's gamma and beta."""
    require(x.rank >= 1, "takes no input of rank 0")
    y = fold.normalise(kind, x, (x.rank - 1,), call["epsilon"])
    y *= _weights(call, "gamma").broadcast(y.shape)
    return y + _weights(call, "beta").broadcast(y.shape) if call.optional("beta") else y


def _skip(kind: type[LayerNorm | RmsNorm], call: OnnxCall) -> list[Tensor]:
    x = call.x + call.given("skip").broadcast(call.x.shape)
    if (bias := call.optional("bias")) is not None:
        x += bias.broadcast(x.shape)
    y, axes = _scaled_norm(call, kind, x), (x.rank - 1,)
    if kind is LayerNorm:
        return [y, *fold.statistics(x, axes, call["epsilon"]), x]
    inverse = _inverse_rms(x, axes, call["epsilon"])
    return [y, x.like(0).broadcast(inverse.shape), inverse, x]


def _embedded(call: OnnxCall) -> list[Tensor]:
    """Its second output is the length of each row of the mask."""
    call.allow("mask_index_type")
    ids, mask = call.x, call.optional("mask")
    require(ids.rank == 2, "its 'input_ids' are not a matrix")
    positions = call.optional("position_ids") or iota(call.builder, ids.shape[1])
    lookups = {"word": ids, "position": positions}
    if call.optional("segment") or call.optional("segment_ids"):
        lookups["segment"] = call.given("segment_ids")
    x, *others = (_weights(call, name).then(Gather(0), at) for name, at in lookups.items())
    x = sum((y.broadcast(x.shape) for y in others), x)
    flags = (mask or ids.like(0)).broadcast(ids.shape).apply("Equal", 1).cast(ids.dtype)
    return [_scaled_norm(call, LayerNorm, x), fold.collapse("Add", flags, (1,)), x]


_EMBEDDINGS = "input_ids segment_ids? word position segment? gamma beta mask?"
_RESULTS = "-> output mean:U? inv_std_var:U? input_skip_bias_sum?"

OPERATORS = [
    define(
        "EmbedLayerNormalization",
        f"{_EMBEDDINGS} position_ids? -> output mask_index:I? embedding_sum?",
        _embedded,
        epsilon=1e-12,
        mask_index_type=1,
    ),
    define(
        "QEmbedLayerNormalization",
        f"""
        {_EMBEDDINGS} word_scale position_scale segment_scale? gamma_scale beta_scale
        word_zero position_zero segment_zero? gamma_zero beta_zero -> output mask_index:I
        """,
        _embedded,
        epsilon=1e-12,
        mask_index_type=1,
    ),
    define(
        "SimplifiedLayerNormalization",
        "X scale:V -> Y:V inv_std_var:U?",
        _simplified,
        domain="",
        axis=-1,
        epsilon=1e-5,
        stash_type=1,
    ),
    define(
        "SkipLayerNormalization",
        f"input skip gamma beta? bias? {_RESULTS}",
        partial(_skip, LayerNorm),
        epsilon=1e-12,
    ),
    define(
        "SkipSimplifiedLayerNormalization",
        f"input skip gamma bias? {_RESULTS}",
        partial(_skip, RmsNorm),
        epsilon=1e-12,
    ),
]
