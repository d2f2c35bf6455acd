"""Converters that sort and count."""

from __future__ import annotations

from typing import Any

from saturant.frontends.common import ordering, scatters
from saturant.frontends.torch.call import AtenCall, Converter, at_least_1d
from saturant.frontends.torch.operators.indexing import bounded
from saturant.graph.notation.tensor import Tensor
from saturant.graph.sizes.expr import Size, product


def _sort(call: AtenCall, x: Tensor, dim: int, descending: bool, **_: Any) -> list[Tensor]:
    if not call.uses(1):
        return [ordering.sort(at_least_1d(x), dim, descending=descending).reshape(x.shape)]
    return [
        y.reshape(x.shape) for y in ordering.argsort(at_least_1d(x), dim, descending=descending)
    ]


def _argsort(call: AtenCall, x: Tensor, dim: int, descending: bool, **_: Any) -> Tensor:
    return ordering.argsort(at_least_1d(x), dim, descending=descending)[1].reshape(x.shape)


def _topk(call: AtenCall, x: Tensor, k: Size, dim: int, largest: bool, _: bool) -> list[Tensor]:
    found = ordering.topk(at_least_1d(x), k, dim, largest=largest)
    return found if x.rank else [y.reshape(()) for y in found]


def _unique(call: AtenCall, x: Tensor, dim: int | None, *, consecutive: bool) -> list[Tensor]:
    axis = None if dim is None else x.axis(dim)
    most = product(x.shape) if axis is None else x.shape[axis]
    if not call.uses(1, 2):
        values = ordering.unique(x, axis, consecutive=consecutive, equal_nan=False)
        return [bounded(values, most, axis or 0)]
    found = ordering.unique_all(x, axis, consecutive=consecutive, equal_nan=False)
    inverse = found.inverse.reshape(x.shape) if axis is None else found.inverse
    return [found.values, inverse, bounded(found.counts, most)]


def _bincount(call: AtenCall, x: Tensor, weights: Tensor | None, least: Size) -> Tensor:
    return scatters.bincount(x, None if weights is None else call.tensor(weights), least)


CONVERTERS: dict[str, Converter] = {
    "_unique2": lambda call, x, *_: _unique(call, x, None, consecutive=False),
    "argsort": _argsort,
    "bincount": _bincount,
    "sort": _sort,
    "topk": _topk,
    "unique_consecutive": lambda call, x, *rest: _unique(call, x, rest[-1], consecutive=True),
    "unique_dim": lambda call, x, dim, *_: _unique(call, x, dim, consecutive=False),
}
