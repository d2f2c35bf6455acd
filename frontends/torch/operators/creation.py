"""Converters that make tensors, convert them or copy them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from saturant.frontends.torch import scalars
from saturant.frontends.torch.call import (
    AtenCall,
    Converter,
    Declined,
    constant,
    each,
    identity,
    static,
)
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Size


def _full(call: AtenCall, shape: Sequence[Size], value: Any, **_: Any) -> Tensor:
    return call.tensor(value).broadcast(layout.checked_shape(call.builder, shape))


def _filled(name: str, value: int) -> dict[str, Converter]:
    return {
        name: lambda call, shape, **_: _full(call, shape, value),
        f"{name}_like": lambda call, x, **_: _full(call, x.shape, value),
        f"new_{name}": lambda call, x, shape, **_: _full(call, shape, value),
    }


def _spaced(call: AtenCall, function: Callable[..., Any], *numbers: Any) -> Tensor | None:
    """PyTorch's own points, if the numbers are constants. Their last bits depend on its kernel."""
    if not all(isinstance(x, int | float) for x in numbers):
        return None
    return constant(call.builder, function(*numbers, dtype=call.traced_dtype, device="cpu"))


def _arange(call: AtenCall, *bounds: Any, **_: Any) -> Tensor:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    if isinstance(step, int) and all(scalars.kind_of(x) is int for x in (start, stop)):
        return layout.steps(call.builder, scalars.size_of(start), scalars.size_of(stop), step)
    if known := _spaced(call, torch.arange, start, stop, step):
        return known
    # The count is that of the bounds as they are given, except for i64.
    counting = DType.i64 if call.dtype is DType.i64 else DType.f64
    first, last, stride = (call.tensor(x, counting).cast(DType.f64) for x in (start, stop, step))
    count = scalars.counted(((last - first) / stride).apply("Ceil").cast(DType.i64), signed=False)
    first, stride = (
        call.tensor(x, DType.f64 if call.dtype in FLOATS else DType.i64) for x in (start, step)
    )
    return iota(call.builder, count).cast(first.dtype) * stride + first


def linspace(call: AtenCall, start: Any, stop: Any, count: Size, **_: Any) -> Tensor:
    if known := _spaced(call, torch.linspace, start, stop, count):
        return known
    if call.traced_dtype not in (torch.float32, torch.float64):
        raise Declined
    # PyTorch rounds each product and sum once, as f64 does for f32.
    count, at = static(count), iota(call.builder, count).cast(DType.f64)
    first, last = call.tensor(start), call.tensor(stop)
    first, last, step = (
        x.cast(DType.f64) for x in (first, last, (last - first) / max(count - 1, 1))
    )
    return where(at < max(count // 2, 1), first + at * step, last - ((count - 1) - at) * step)


def _eye(call: AtenCall, rows: Size, *columns: Size, **_: Any) -> Tensor:
    return layout.diagonal_offsets(call.builder, rows, *(columns or [rows])).apply("Equal", 0)


def _copy(call: AtenCall, x: Tensor, source: Any, *_: Any) -> Tensor:
    value = call.tensor(source)
    while value.rank > x.rank:
        value = layout.squeeze(value, [0])
    return value.broadcast(x.shape)


def _dropout(call: AtenCall, x: Tensor, p: float, train: bool | None) -> Tensor:
    require(not train or p == 0, "dropout is on; call eval() on the module before compiling it")
    return x


CONVERTERS: dict[str, Converter] = {
    **_filled("zeros", 0),
    **_filled("ones", 1),
    **_filled("empty", 0),
    **each("alias clone contiguous detach lift_fresh lift_fresh_copy positive", identity),
    **each("to _to_copy type_as resolve_conj resolve_neg", identity),
    **each("dropout alpha_dropout feature_dropout feature_alpha_dropout", _dropout),
    **each("copy fill", _copy),
    "arange": _arange,
    "eye": _eye,
    "full": _full,
    "full_like": lambda call, x, value, **_: _full(call, x.shape, value),
    "linspace": linspace,
    "new_full": lambda call, x, shape, value, **_: _full(call, shape, value),
    "scalar_tensor": lambda call, value, **_: call.tensor(value),
    "zero": lambda call, x: _full(call, x.shape, 0),
}
