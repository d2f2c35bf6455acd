"""Converters for the operators that scan, select by data, rank and scatter."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from saturant.frontends.common import columns, detection, ordering, scatters
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.operators.indexing import coordinates
from saturant.graph.dtypes import FLOATS, NUMBERS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops import core, jagged
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar

_REDUCTIONS = {None: None, "none": None, "add": "Add", "mul": "Mul", "max": "Max", "min": "Min"}


def _cumulative(call: OnnxCall, function: str, neutral: int) -> Tensor:
    x, axes = call.x, call.integers("axis") or []
    require(len(axes) == 1, "its 'axis' must have one element")
    axis = x.axis(axes[0])
    backward = axes * bool(call["reverse"])
    x = layout.flip(x, backward).then(jagged.Scan(function, axis))
    if call["exclusive"]:
        x = layout.crop(layout.pad_constant(x, axis, (1, 0), (neutral, neutral)), axis, 0, 1)
    return layout.flip(x, backward)


def _non_zero(call: OnnxCall) -> Tensor:
    x = call.x
    known = call.host.value(x)
    if known is not None and known.dtype != object:
        return call.constant(np.argwhere(known).T.astype(np.int64))
    positions = layout.stack(columns.nonzero(x.reshape(x.shape or (1,)).cast(DType.bool)), 0)
    return layout.slice_axis(positions, 0, 0, x.rank)


def _compress(call: OnnxCall) -> Tensor:
    x, mask = call.inputs
    require(mask.rank == 1, "its 'condition' is not a vector")
    if call["axis"] is None:
        x = layout.flat(x)
    axis = x.axis(call["axis"] or 0)
    shared = ar.minimum(x.shape[axis], mask.shape[0])
    x = layout.crop(x, axis, 0, x.shape[axis] - shared)
    mask = layout.crop(mask, 0, 0, mask.shape[0] - shared)
    if axis == 0:
        return columns.compress(x, mask)
    return x.then(core.Gather(axis), *columns.nonzero(mask))


def _top_k(call: OnnxCall) -> list[Tensor]:
    call.allow("sorted")
    x, axis = call.x, call.x.axis(call["axis"])
    sizes = [call["k"]] if call.version < 10 else call.measured("K", [x.shape[axis] + 1])
    require(len(sizes) == 1, "its 'K' must have one element")
    return ordering.topk(x, sizes[0], axis, largest=call["largest"] != 0)


def _unique(call: OnnxCall) -> list[Tensor]:
    axis = None if call["axis"] is None else call.x.axis(call["axis"])
    if call["sorted"] and call.outputs == 1:
        return [ordering.unique(call.x, axis)]
    values, first, inverse, counts = ordering.unique_all(call.x, axis)
    if call["sorted"]:
        return [values, first, inverse, counts]
    first, order = ordering.argsort(first, 0)
    _, ranks = ordering.argsort(order, 0)
    take = core.Gather(0)
    values = values.then(core.Gather(axis or 0), order)
    return [values, first, ranks.then(take, inverse), counts.then(take, order)]


def _scattered(call: OnnxCall, updates: Tensor, scatter: Callable[..., Tensor]) -> Tensor:
    """`scatter` takes a tensor, its updates and a reducer. A mean counts the old element too."""
    x = call.x
    if call["reduction"] != "mean":
        return scatter(x, updates, call.choose("reduction", _REDUCTIONS))
    require(x.dtype in NUMBERS and updates.dtype is x.dtype, "a mean takes numbers of one dtype")
    wide = x.cast(DType.f64 if x.dtype in FLOATS else DType.i64)
    counts = scatter(wide.like(1).broadcast(x.shape), wide.like(1), "Add")
    if x.dtype in FLOATS:
        return (scatter(wide, updates.cast(wide.dtype), "Add") / counts).cast(x.dtype)
    # A sum of 64-bit integers may overflow, so their halves are summed apart.
    high, low = (
        scatter(*(y.apply(name, 2**32).cast(DType.i64) for y in _wide(x, updates)), "Add")
        for name in ("FloorDiv", "Mod")
    )
    rest = (high.apply("Mod", counts) * 2**32 + low).apply("FloorDiv", counts)
    return (high.apply("FloorDiv", counts) * 2**32 + rest).cast(x.dtype)


def _wide(*tensors: Tensor) -> list[Tensor]:
    return [x if x.dtype is DType.u64 else x.cast(DType.i64) for x in tensors]


def _scatter_elements(call: OnnxCall) -> Tensor:
    _, indices, updates = call.inputs
    require(indices.rank == updates.rank, "its 'indices' and 'updates' differ in rank")
    for axis, size in enumerate(indices.shape):
        updates = updates.resize(axis, size)
    return _scattered(
        call,
        updates,
        lambda y, new, f: scatters.scatter_along_axis(y, indices, new, call["axis"], f),
    )


def _scatter_nd(call: OnnxCall) -> Tensor:
    x, indices, updates = call.inputs
    parts = coordinates(indices, x)
    return _scattered(call, updates, lambda y, new, f: scatters.scatter(y, 0, parts, new, f))


def _suppress(call: OnnxCall) -> Tensor:
    boxes, scores = call.inputs[:2]
    require(boxes.rank == scores.rank == 3 and boxes.dtype in FLOATS, "takes floats of rank 3")
    scores = scores.resize(0, boxes.shape[0]).resize(2, boxes.shape[1])
    a, b = layout.split(boxes, 2, [2, 2])
    if call.choose("center_point_box", {0: False, 1: True}):
        a, b = a - b * 0.5, a + b * 0.5

    def given(name: str) -> Tensor | None:
        x = call.optional(name)
        return None if x is None or 0 in x.shape else single(x)

    edges = [x for f in ("Min", "Max") for x in layout.unstack(a.apply(f, b), 2, 2)]
    zero = scalar(call.builder, 0, DType.i64)
    most, overlap = (
        given(name) or zero for name in ("max_output_boxes_per_class", "iou_threshold")
    )
    return detection.suppress(
        edges, scores, given("score_threshold"), most.cast(DType.i64), overlap
    )


CONVERTERS: dict[str, Converter] = {
    "Compress": _compress,
    "CumProd": lambda call: _cumulative(call, "Mul", 1),
    "CumSum": lambda call: _cumulative(call, "Add", 0),
    "NonMaxSuppression": _suppress,
    "NonZero": _non_zero,
    "Scatter": _scatter_elements,
    "ScatterElements": _scatter_elements,
    "ScatterND": _scatter_nd,
    "TopK": _top_k,
    "Unique": _unique,
}
