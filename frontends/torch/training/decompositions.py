"""The operators that are spelled out while PyTorch traces, before the graph is cut in two.

The cut can then pass through them, and keep a batch norm's statistics but not its result.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from functools import partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions

from saturant.frontends.torch.retracing import lacks_converter
from saturant.frontends.torch.training import dropout

aten = torch.ops.aten


def _standardised(x: Any, weight: Any, bias: Any, eps: float) -> tuple[tuple[Any, ...], Any]:
    """A batch norm's result, mean and reciprocal of the deviation, and apart its variance."""
    axes, column = [0, *range(2, x.ndim)], (-1, *[1] * (x.ndim - 2))
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    mean = wide.mean(axes)
    centred = wide - mean.view(column)
    variance = (centred * centred).mean(axes)
    factor = (variance + eps).rsqrt()
    y = centred * (factor if weight is None else factor * weight).view(column)
    y = y if bias is None else y + bias.view(column)
    return (y.to(x.dtype), mean, factor), variance


def _untracked_batch_norm(x: Any, weight: Any, bias: Any, train: bool, _: float, eps: float) -> Any:
    return _standardised(x, weight, bias, eps)[0] if train else NotImplemented


def _batch_norm(x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    """The last two results are the new running mean and variance."""
    *running, train, momentum, eps = rest
    if not train:
        return NotImplemented
    results, variance = _standardised(x, weight, bias, eps)
    count = x.numel() // x.shape[1]
    pairs = zip(running, (results[1], variance * count / (count - 1)), strict=True)
    return *results, *((old * (1 - momentum) + new * momentum).to(old.dtype) for old, new in pairs)


def _attention_backward(
    gradient: Any,
    query: Any,
    key: Any,
    value: Any,
    result: Any,
    log_sums: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    """The weights are computed again, so nothing that is saved has one for each pair of tokens."""
    dtype, heads = query.dtype, key.shape[1]
    group = query.shape[1] // heads
    wide = torch.promote_types(dtype, torch.float32)
    gradient, query, key, value = (x.to(wide) for x in (gradient, query, key, value))
    if group != 1:
        key, value = (
            x.unsqueeze(2).expand(-1, -1, group, -1, -1).flatten(1, 2) for x in (key, value)
        )
    scale = 1 / torch.sym_sqrt(query.shape[-1]) if scale is None else scale
    scores = query @ key.mT * scale
    if is_causal:
        rows, columns = (torch.arange(n, device=scores.device) for n in scores.shape[-2:])
        scores = torch.where(columns <= rows[:, None], scores, -math.inf)
    if attn_mask is None:
        weights = scores.softmax(-1)
    else:
        weights = aten._safe_softmax(scores + attn_mask, -1)
    change = gradient @ value.mT
    change = (change - (change * weights).sum(-1, keepdim=True)) * weights * scale
    shared = change.mT @ query, weights.mT @ gradient
    summed = (x.unflatten(1, (heads, group)).sum(2) if group != 1 else x for x in shared)
    return tuple(x.to(dtype) for x in (change @ key, *summed))


def _for_each(function: Callable[..., Any], *args: Any, **keywords: Any) -> list[Any]:
    """An optimiser's operator on lists, a tensor at a time."""
    count = next(len(x) for x in args if isinstance(x, list | tuple))
    rows = zip(*(x if isinstance(x, list | tuple) else [x] * count for x in args), strict=True)
    return [function(*row, **keywords) for row in rows]


def _with_value(function: Any, x: Any, a: Any, b: Any, value: Any = 1) -> Any:
    return function(x, a, b, value=value)


_PLAIN = "abs add clamp_max clamp_min div lerp mul neg pow reciprocal sign sqrt rsqrt sub"
_ON_LISTS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _PLAIN.split()},
    "addcdiv": partial(_with_value, torch.addcdiv),
    "addcmul": partial(_with_value, torch.addcmul),
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": torch.linalg.vector_norm,
}


def _of_lists() -> dict[Any, Callable[..., Any]]:
    """But for the overloads that write, or that take a number for each tensor from a tensor."""
    packets = {name: getattr(aten, f"_foreach_{name}") for name in _ON_LISTS}
    return {
        getattr(packet, overload): partial(_for_each, _ON_LISTS[name])
        for name, packet in packets.items()
        for overload in packet.overloads()
        if not overload.endswith("out") and not (name.startswith("addc") and overload == "Tensor")
    }


def decompositions(mapped: Container[str]) -> dict[Any, Callable[..., Any]]:
    """For AOTAutograd. The operators that are `mapped` to a user's functions stay whole."""
    general = dict(core_aten_decompositions().items()) | _of_lists()
    own: dict[Any, Any] = dropout.DECOMPOSITIONS | {
        aten._native_batch_norm_legit.no_stats: _untracked_batch_norm,
        aten._native_batch_norm_legit_functional.default: _batch_norm,
        aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
    }
    return {op: f for op, f in general.items() if lacks_converter(op, mapped)} | {
        op: f for op, f in own.items() if op.name() not in mapped and op._schema.name not in mapped
    }
