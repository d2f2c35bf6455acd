"""Converters for the norms of differences."""

from __future__ import annotations

from typing import Any

from saturant.frontends.common import columns
from saturant.frontends.torch.call import AtenCall, Converter
from saturant.frontends.torch.operators.reductions import norm
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota
from saturant.graph.ops.core import Gather
from saturant.graph.sizes import arithmetic as ar


def _lengths(call: AtenCall, gaps: Tensor, p: float) -> Tensor:
    """The norms along the last axis. Points without coordinates are not apart."""
    if gaps.shape[-1] == 0:
        return gaps.like(0).broadcast(gaps.shape[:-1])
    return norm(call, gaps, p, -1)


def _cdist(call: AtenCall, a: Tensor, b: Tensor, p: float, *_: Any) -> Tensor:
    return _lengths(call, layout.unsqueeze(a, [-2]) - layout.unsqueeze(b, [-3]), p)


def _pdist(call: AtenCall, x: Tensor, p: float) -> Tensor:
    """Each row is paired with those after it."""
    count, first = x.shape[0], iota(call.builder, x.shape[0])
    total = ar.floordiv(count * ar.maximum(count - 1, 0), 2)
    pairs = columns.rows_of(first.like(count - 1) - first, total)
    first = columns.repeat(first, pairs)
    second = first + columns.positions(pairs) + 1
    return _lengths(call, x.then(Gather(0), first) - x.then(Gather(0), second), p)


def _dist(call: AtenCall, a: Tensor, b: Tensor, p: float) -> Tensor:
    return _lengths(call, layout.flat(call.tensor(a) - call.tensor(b)), p)


CONVERTERS: dict[str, Converter] = {
    "_cdist_forward": _cdist,
    "_pdist_forward": _pdist,
    "dist": _dist,
}
