"""Converters for the layers of networks: products, attention, normalisation and activations."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from saturant.frontends.common import fold, functions, products
from saturant.frontends.torch.call import AtenCall, Converter, Declined, at_least_1d, each
from saturant.frontends.torch.operators.elementwise import applying, clamp, scaled, unary
from saturant.graph.definitions.norms import BatchNorm, GroupNorm
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, axes_in, where
from saturant.graph.ops import named
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product
from saturant.graph.types import LETTERS

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_TRAINING = "it would update its running statistics; call eval() on the module"


def _linear(call: AtenCall, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    y = products.matmul(x, layout.transpose(weight))
    return y if bias is None else y + bias


def _addmm(call: AtenCall, bias: Tensor, a: Tensor, b: Tensor, *, beta: Any, alpha: Any) -> Tensor:
    y = scaled(call, products.matmul(a, b), alpha)
    return y if beta == 0 else y + scaled(call, bias, beta)


def _addbmm(call: AtenCall, bias: Tensor, a: Tensor, b: Tensor, **factors: Any) -> Tensor:
    rows = layout.merge(layout.transpose(a, [1, 0, 2]), 1, 3)
    return _addmm(call, bias, rows, layout.merge(b, 0, 2), **factors)


def _trilinear(call: AtenCall, *args: Any) -> Tensor:
    """The sum over some axes of a product of three tensors, each of which lacks some."""
    factors, lacking, summed = args[:3], args[3:6], args[6]
    letters = LETTERS[: factors[0].rank + len(lacking[0])]

    def without(axes: Sequence[int]) -> str:
        return "".join(x for at, x in enumerate(letters) if at not in axes_in(len(letters), axes))

    return products.einsum(f"{','.join(map(without, lacking))}->{without(summed)}", factors)


def _softmax(kind: type[named.Softmax | named.LogSoftmax]) -> Converter:
    def convert(call: AtenCall, x: Tensor, dim: int, *_: Any) -> Tensor:
        wide = at_least_1d(call.tensor(x))
        return wide.then(kind((wide.axis(dim),))).reshape(x.shape)

    return convert


def _is_shut(scores: Tensor, axis: int) -> Tensor:
    """Whether all along an axis are masked out. Their weights are then 0, and not NaN."""
    return fold.reduce("Max", scores, (axis,)).apply("Equal", -math.inf)


def _safe_softmax(call: AtenCall, x: Tensor, dim: int, *_: Any) -> Tensor:
    x, axis = call.tensor(x), x.axis(dim)
    return where(_is_shut(x, axis), 0, x.then(named.Softmax((axis,))))


def _attention(
    call: AtenCall,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: Any,
    enable_gqa: bool,
) -> Tensor:
    require(dropout == 0, "dropout is on; call eval() on the module before compiling it")
    if enable_gqa:
        key, value = (
            layout.repeat(x, x.rank - 3, ar.floordiv(query.shape[-3], x.shape[-3]), whole=False)
            for x in (key, value)
        )
    width = query.shape[-1]
    if scale is None:
        scale = (
            max(width, 1) ** -0.5 if isinstance(width, int) else 1 / query.like(width).apply("Sqrt")
        )
    scores = scaled(call, products.matmul(query, layout.move_axes(key, [-1], [-2])), scale)
    if is_causal and scores.shape[-1] != 1:
        scores = where(
            layout.diagonal_offsets(call.builder, *scores.shape[-2:]) < 1, scores, -math.inf
        )
    if mask is not None:
        is_flags = mask.dtype is DType.bool
        mask = at_least_1d(
            where(mask, scores.like(0), -math.inf) if is_flags else call.tensor(mask)
        )
        scores += mask
    result = products.matmul(scores.then(named.Softmax((scores.rank - 1,))), value)
    return result if mask is None else where(_is_shut(mask, mask.rank - 1), 0, result)


def _flash_attention(
    call: AtenCall,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *rest: Any,
    attn_mask: Any,
    scale: Any,
) -> list[Tensor]:
    if call.uses(1):
        raise Declined
    return [_attention(call, query, key, value, attn_mask, *rest, scale=scale, enable_gqa=True)]


def _affine(call: AtenCall, x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * call.tensor(weight, x.dtype)
    return x if bias is None else x + call.tensor(bias, x.dtype)


def _by_channel(x: Tensor, *vectors: Tensor | None) -> list[Any]:
    """Shaped to broadcast along the second axis of x."""
    return [None if v is None else layout.unsqueeze(v, range(1, x.rank - 1)) for v in vectors]


def _standardised(x: Tensor, axes: Sequence[int], eps: float) -> list[Tensor]:
    """The result, and the mean and the reciprocal of the deviation."""
    return [fold.normalise(named.LayerNorm, x, (*axes,), eps), *fold.statistics(x, (*axes,), eps)]


def _layer_norm(
    call: AtenCall, x: Tensor, shape: Sequence[Size], weight: Any, bias: Any, eps: float, *_: Any
) -> list[Tensor]:
    y, *statistics = _standardised(x, range(x.rank - len(shape), x.rank), eps)
    return [_affine(call, y, weight, bias), *statistics]


def _rms_norm(call: AtenCall, x: Tensor, shape: Sequence[Size], weight: Any, eps: Any) -> Tensor:
    eps = float(np.finfo(x.dtype.numpy).eps) if eps is None else eps
    y = fold.normalise(named.RmsNorm, x, tuple(range(x.rank - len(shape), x.rank)), eps)
    return _affine(call, y, weight, None)


def _group_norm(
    call: AtenCall, x: Tensor, groups: Size, weight: Any, bias: Any, eps: float, *_: Any
) -> list[Tensor]:
    width = ar.floordiv(x.shape[1], groups) * product(x.shape[2:])
    statistics = fold.statistics(x.reshape((x.shape[0], groups, width)), (2,), eps)
    y = x.then(GroupNorm(groups, Scalar.of(eps, x.dtype)))
    y = _affine(call, y, *_by_channel(x, weight, bias))
    return [y, *(layout.squeeze(s, [2]) for s in statistics)]


def _native_group_norm(
    call: AtenCall, x: Tensor, weight: Any, bias: Any, *rest: Any
) -> list[Tensor]:
    return _group_norm(call, x, rest[-2], weight, bias, rest[-1])


def _channel_norm(first: int) -> Converter:
    """Batch or instance normalisation, whose statistics are over the axes from `first` but 1."""

    def convert(
        call: AtenCall, x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, *rest: Any
    ) -> Tensor:
        is_own, _, eps, *_ = rest
        if is_own:
            require(mean is None, _TRAINING)
            y = _standardised(x, [axis for axis in range(first, x.rank) if axis != 1], eps)[0]
            return _affine(call, y, *_by_channel(x, weight, bias))
        given = (1 if weight is None else weight, 0 if bias is None else bias, mean, variance)
        vectors = (call.tensor(v, x.dtype).broadcast(x.shape[1:2]) for v in given)
        return x.then(BatchNorm("folded", Scalar.of(eps, x.dtype)), *vectors)

    return convert


def _frozen_batch_norm(call: AtenCall, *args: Any) -> list[Tensor]:
    if call.uses(1, 2):
        raise Declined
    return [_channel_norm(0)(call, *args[:5], False, *args[5:])]


def _elu(x: Tensor, alpha: float, scale: float = 1, inner: float = 1) -> Tensor:
    y = x.apply(named.Elu(), alpha, inner)
    return y if scale == 1 else y * scale


def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, x, (x * beta).apply(named.Softplus()) / beta)


def _glu(x: Tensor, dim: int) -> Tensor:
    half = ar.floordiv(x.shape[x.axis(dim)], 2)
    value, gate = layout.split(x, x.axis(dim), [half, half])
    return value * gate.then(named.Sigmoid())


def _prelu(x: Tensor, slope: Tensor) -> Tensor:
    slope = slope.reshape(()) if product(slope.shape) == 1 else _by_channel(x, slope)[0]
    return x.apply(named.LeakyRelu(), slope)


def _rrelu(
    call: AtenCall, x: Tensor, noise: Tensor, low: float, high: float, draws: bool, _: Any
) -> Any:
    if draws:
        raise Declined
    return [x.apply(named.LeakyRelu(), (low + high) / 2), noise]


def _first(converter: Converter) -> Converter:
    return lambda *args: converter(*args)[0]


def _outer(call: AtenCall, a: Tensor, b: Tensor) -> Tensor:
    return layout.unsqueeze(call.tensor(a), [1]) * call.tensor(b)


CONVERTERS: dict[str, Converter] = {
    **each("matmul mm.default bmm.default mv dot", lambda call, a, b: products.matmul(a, b)),
    **each("addmm.default addmv baddbmm.default", _addmm),
    **each("softmax _softmax", _softmax(named.Softmax)),
    **each("log_softmax _log_softmax", _softmax(named.LogSoftmax)),
    "_native_batch_norm_legit_no_training": _frozen_batch_norm,
    "_safe_softmax": _safe_softmax,
    "_scaled_dot_product_flash_attention_for_cpu": _flash_attention,
    "_trilinear": _trilinear,
    "addbmm": _addbmm,
    "batch_norm": _channel_norm(0),
    "celu": unary(lambda x, alpha: _elu(x, alpha, 1, 1 / alpha)),
    "einsum": lambda call, equation, xs, **_: products.einsum(equation, xs),
    "elu": unary(_elu),
    "gelu": unary(
        lambda x, approximate: x.then(named.GeluTanh() if approximate == "tanh" else named.Gelu())
    ),
    "glu": unary(_glu),
    "group_norm": _first(_group_norm),
    # These two divide last, and so keep their digits near -3. Rules give them their names.
    "hardsigmoid": unary(lambda x: functions.clip(x + 3, 0, 6) / 6),
    "hardswish": unary(lambda x: x * functions.clip(x + 3, 0, 6) / 6),
    "hardtanh": clamp,
    "instance_norm": _channel_norm(2),
    "layer_norm": _first(_layer_norm),
    "leaky_relu": applying(named.LeakyRelu()),
    "linear": _linear,
    "log_sigmoid": unary(lambda x: -(-x).apply(named.Softplus())),
    "mish": applying(named.Mish()),
    "native_group_norm": _native_group_norm,
    "native_layer_norm": _layer_norm,
    "outer": _outer,
    "prelu": unary(_prelu),
    "relu6": unary(lambda x: functions.clip(x, 0, 6)),
    "rms_norm": _rms_norm,
    "rrelu_with_noise_functional": _rrelu,
    "scaled_dot_product_attention": _attention,
    "selu": unary(lambda x: _elu(x, _SELU_ALPHA, _SELU_SCALE)),
    "silu": applying(named.Silu()),
    "softplus": unary(_softplus),
    "tensordot": lambda call, *args: products.tensordot(*args),
    "threshold": unary(lambda x, limit, value: where(x.apply("LessOrEqual", limit), value, x)),
}
