"""Lends a graph's arguments to its program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from saturant.frontends.torch.call import dtype_of
from saturant.graph.dtypes import Array
from saturant.graph.tasks.pytorch import array_of

_address = torch.Tensor.const_data_ptr


def is_plain_parameter(x: Any) -> bool:
    is_dense = type(x) is torch.nn.Parameter and x.layout is torch.strided
    return is_dense and x.is_cpu and not x.is_neg()


def _turned(array: Array, order: Sequence[int] | None) -> Array:
    return array.transpose(order) if order else array


def borrowed(x: Any, order: Sequence[int] | None) -> Array:
    """A view that does not keep a tensor's memory alive, and that PyTorch takes for no write."""
    if not x.numel():
        return _turned(array_of(x), order)
    dtype = dtype_of(x.dtype).numpy
    interface = {
        "version": 3,
        "shape": tuple(x.shape),
        "strides": tuple(n * dtype.itemsize for n in x.stride()),
        "typestr": dtype.str,
        "data": (_address(x), False),
    }
    return _turned(np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype), order)


def _array(x: Any) -> Any:
    if not isinstance(x, torch.Tensor):
        return np.array(x)
    return array_of(x) if x.dtype is torch.bfloat16 else np.from_dlpack(x.detach().resolve_neg())


class Lender:
    """Gives a program the arguments at some positions, some with their axes in another order.

    Dynamo holds a parameter to one layout, so its view serves for as long as its address does.
    """

    def __init__(
        self, positions: Sequence[int], orders: Mapping[int, Sequence[int]], steady: Sequence[int]
    ) -> None:
        """`steady` are the positions of the parameters whose sizes are fixed."""
        self._positions, self._orders, self._steady = positions, orders, steady
        known = set(steady)
        self._others = [pair for pair in enumerate(positions) if pair[1] not in known]
        self._last: tuple[list[int] | None, list[Any]] = None, []

    def __call__(self, args: Sequence[Any]) -> list[Any]:
        addresses, (known, arrays) = [_address(args[at]) for at in self._steady], self._last
        if addresses != known:
            views = {at: borrowed(args[at], self._orders.get(at)) for at in self._steady}
            self._last = addresses, (arrays := [*map(views.get, self._positions)])
        arrays = arrays.copy()
        for place, at in self._others:
            arrays[place] = _turned(_array(args[at]), self._orders.get(at))
        return arrays
