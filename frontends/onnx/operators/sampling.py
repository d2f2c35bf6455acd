"""Converters for the operators that read an image at positions that come from data."""

from __future__ import annotations

from saturant.frontends.common import fold, functions, gathers, products
from saturant.frontends.common.windows import Sweep
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.operators.resize import saturated
from saturant.frontends.onnx.operators.windows import declared_sweeps, filters_of
from saturant.graph.definitions.grids import (
    NEIGHBOURS,
    PADDINGS,
    GridSample,
    PointSampler,
    over_neighbours,
)
from saturant.graph.dtypes import FLOATS, INTEGERS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import product

_MODES = {**{mode: mode for mode in NEIGHBOURS}, "bilinear": "linear", "bicubic": "cubic"}


def _grid_sample(call: OnnxCall) -> Tensor:
    mode, padding = (
        call.choose("mode", _MODES),
        call.choose("padding_mode", {x: x for x in PADDINGS}),
    )
    coordinates = "align_corners" if call["align_corners"] else "half_pixel"
    (x, grid), sample = call.inputs, GridSample(mode, padding, coordinates)
    if x.dtype in INTEGERS and mode != "nearest":
        return saturated(x.cast(DType.f64).then(sample, grid), x.dtype)
    return x.then(sample, grid)


def _deform_conv(call: OnnxCall) -> Tensor:
    x, _, offsets = call.inputs[:3]
    weights, sizes, groups = filters_of(call, call.inputs[1])
    sweeps, sets = declared_sweeps(call, sizes), call["offset_group"]
    require(x.dtype in FLOATS and sets > 0, "takes floats and at least one offset group")
    counts = list(map(Sweep.count, sweeps, x.shape[2:]))
    (batch, channels), axes, taps = x.shape[:2], len(sizes), product(sizes)
    points = (batch * sets, *sizes, *layout.checked_shape(call.builder, counts))
    moves = layout.unstack(offsets.reshape((points[0], taps, axes, product(counts))), 2, axes)
    coordinates = []
    for axis, (move, sweep) in enumerate(zip(moves, sweeps, strict=True)):
        tap = iota(call.builder, sweep.size, 2 * axes - 1 - axis) * sweep.dilation
        start = iota(call.builder, counts[axis], axes - 1 - axis) * sweep.stride - sweep.before
        coordinates.append(move.reshape(points) + (tap + start).cast(x.dtype))
    table = x.reshape((points[0], ar.floordiv(channels, sets), *x.shape[2:]))
    y = PointSampler(2, None).values(table, iota(call.builder, points[0], 2 * axes), coordinates)
    if (mask := call.optional("mask")) is not None:
        y *= mask.reshape((*points, 1))
    depth, filters = weights.shape[1] * taps, weights.shape[0]
    columns = layout.move_axes(y, [-1], [1]).reshape((batch, groups, depth, product(counts)))
    y = products.matmul(weights.reshape((groups, ar.floordiv(filters, groups), depth)), columns)
    y, bias = y.reshape((batch, filters, *counts)), call.optional("B")
    return y if bias is None else y + bias.reshape((filters, *(1,) * axes))


def _roi_align(call: OnnxCall) -> Tensor:
    """The points are [regions, rows, columns, samples down, samples across]."""
    x, rois, images = call.inputs
    fits = (x.rank, rois.rank, images.rank) == (4, 2, 1) and images.dtype in INTEGERS
    require(fits and x.dtype in FLOATS, "takes images, a matrix of regions and their images")
    shift = call.choose(
        "coordinate_transformation_mode", {None: 0, "output_half_pixel": 0, "half_pixel": 0.5}
    )
    regions, bins = rois.shape[0], (call["output_height"], call["output_width"])
    require(min(bins) > 0, "its output is empty")
    edges = layout.unstack(rois * call["spatial_scale"] - shift, 1, 4)
    left, top, right, bottom = (edge.reshape((regions, 1, 1, 1, 1)) for edge in edges)
    coordinates, wanted, inside, counts = [], [], [], []
    for axis, (start, end) in enumerate(((top, bottom), (left, right))):
        size = (end - start if shift else (end - start).apply("Max", 1)) / bins[axis]
        count, most = size.like(call["sampling_ratio"]), call["sampling_ratio"]
        if most <= 0:
            count = size.apply("Ceil").apply("Max", 0)
            peak = single(fold.reduce("Max", count, (0,))).cast(DType.i64).apply("Max", 1)
            most = call.builder.count(peak.node, 2)
        samples = iota(call.builder, most, 1 - axis).cast(x.dtype)
        place = iota(call.builder, bins[axis], 3 - axis).cast(x.dtype)
        at = start + place * size + (samples + 0.5) * size / count.apply("Max", 1)
        coordinates.append(functions.clip(at, 0, x.shape[2 + axis] - 1))
        inside.append(~(at < -1) & ~(at > x.shape[2 + axis]))
        wanted.append(samples < count)
        counts.append(count)
    function = call.choose("mode", {"avg": "Add", "max": "Max"})
    images = gathers.checked(images.resize(0, regions), x.shape[0]).reshape((regions, 1, 1, 1, 1))
    y = over_neighbours(function, PointSampler(2, "edge").terms(x, images, coordinates), 2)
    y = where(layout.unsqueeze(inside[0] & inside[1], [-1]), y, 0)
    spare = 0 if function == "Add" else -float("inf")
    y = over_neighbours(function, where(layout.unsqueeze(wanted[0] & wanted[1], [-1]), y, spare), 2)
    total = (counts[0] * counts[1]).broadcast((regions, 1, 1, 1, 1)).reshape((regions, 1, 1, 1))
    y = where(total > 0, y / total if function == "Add" else y, 0)
    return layout.move_axes(y, [-1], [1])


def _max_roi_pool(call: OnnxCall) -> Tensor:
    """The points are [regions, rows, columns, places down, places across]. An empty bin gives 0."""
    (x, rois), bins = call.inputs, call["pooled_shape"]
    fits = (x.rank, rois.rank) == (4, 2) and x.dtype in FLOATS and rois.dtype is x.dtype
    require(fits, "takes images and a matrix of regions")
    require(len(bins) == 2 and min(bins) > 0, "its 'pooled_shape' is not two positive sizes")
    images, *corners = (layout.trailed(column, 4) for column in layout.unstack(rois, 1, 5))
    scaled = (corner * call["spatial_scale"] for corner in corners)
    left, top, right, bottom = ((at + at.apply("Sign") * 0.5).cast(DType.i64) for at in scaled)
    positions, inside = [gathers.checked(images.cast(DType.i64), x.shape[0])], []
    for axis, (start, end) in enumerate(((top, bottom), (left, right))):
        step = (end - start + 1).apply("Max", 1).cast(x.dtype) / bins[axis]
        place, size = iota(call.builder, bins[axis], 3 - axis).cast(x.dtype), x.shape[2 + axis]
        edges = (place * step).apply("Floor"), ((place + 1) * step).apply("Ceil")
        first, stop = (functions.clip(edge.cast(DType.i64) + start, 0, size) for edge in edges)
        widest = single(fold.reduce("Max", stop - first, stop.axes(None))).apply("Max", 1)
        at = first + iota(call.builder, call.builder.count(widest.node, 2), 1 - axis)
        positions.append(at.apply("Min", size - 1))
        inside.append(at < stop)
    is_inside = layout.unsqueeze(inside[0] & inside[1], [-1])
    values = layout.gather_points(layout.move_axes(x, [1], [-1]), 0, positions)
    y = over_neighbours("Max", where(is_inside, values, -float("inf")), 2)
    return layout.move_axes(where(over_neighbours("Or", is_inside, 2), y, 0), [-1], [1])


CONVERTERS: dict[str, Converter] = {
    "DeformConv": _deform_conv,
    "GridSample": _grid_sample,
    "MaxRoiPool": _max_roi_pool,
    "RoiAlign": _roi_align,
}
