"""Helpers that spell windows and convolutions as index maps and contractions."""

from __future__ import annotations

from saturant.engine.language.helpers.registry import Axes, Tensor, helper
from saturant.graph.definitions import transposed
from saturant.graph.definitions.sampling import ROUNDINGS, Sampling
from saturant.graph.errors import ModelError
from saturant.graph.ops.windows import window_counts
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, axes_of
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import Contraction


def _counts(x: Tensor, sizes: Shape, strides: Axes, dilations: Axes) -> Shape:
    try:
        return window_counts(x.shape, sizes, strides, dilations)
    except ModelError as error:
        raise ValueError(error) from None  # The helper has no value.


def _positions(index: Shape, strides: Axes, dilations: Axes) -> Shape:
    """Where a window's element lies, given the window's number and then the place within it."""
    starts, offsets = index[: len(strides)], index[len(strides) :]
    steps = zip(starts, strides, offsets, dilations, strict=True)
    return tuple(start * stride + offset * dilation for start, stride, offset, dilation in steps)


@helper(cached=True)
def window_map(x: Tensor, sizes: Axes, strides: Axes, dilations: Axes) -> IndexMap:
    """The map of a Window of x."""
    shape = (*x.shape[:2], *_counts(x, sizes, strides, dilations), *sizes)
    index = shape_index(shape)
    return IndexMap(shape, x.shape, (*index[:2], *_positions(index[2:], strides, dilations)))


@helper(cached=True)
def patch_map(x: Tensor, weights: Tensor, strides: Axes, dilations: Axes, groups: int) -> IndexMap:
    """x as [batch, groups, windows..., sizes..., channels], with no axis for a single group."""
    channels, sizes = weights.shape[1], weights.shape[2:]
    leading = (x.shape[0], groups) if groups > 1 else x.shape[:1]
    shape = (*leading, *_counts(x, sizes, strides, dilations), *sizes, channels)
    index = shape_index(shape)
    channel = index[-1] + (index[1] * channels if groups > 1 else 0)
    spatial = _positions(index[len(leading) : -1], strides, dilations)
    return IndexMap(shape, x.shape, (index[0], channel, *spatial))


@helper()
def conv_contraction(x: Tensor, groups: int) -> Contraction:
    """The contraction of `patch-map`'s patches with filters, which are split into any groups."""
    windows, sizes, group = "hijlpq"[: x.rank - 2], "rstuvw"[: x.rank - 2], "g" * (groups > 1)
    return Contraction(f"b{group}{windows}{sizes}c", f"{group}fc{sizes}", f"b{group}f{windows}")


@helper()
def grouped_shape(weights: Tensor, groups: int) -> Shape:
    """The shape of a convolution's weights, with the first axis split into groups."""
    return (groups, ar.floordiv(weights.shape[0], groups), *weights.shape[1:])


@helper(cached=True)
def depthwise_map(x: Tensor, weights: Tensor, strides: Axes, dilations: Axes) -> IndexMap | None:
    """x as [batch, filters, windows..., sizes...], where each filter reads one channel."""
    filters, sizes = weights.shape[0], weights.shape[2:]
    multiplier = ar.exact_quotient(filters, x.shape[1])
    if multiplier is None:
        return None
    shape = (x.shape[0], filters, *_counts(x, sizes, strides, dilations), *sizes)
    index = shape_index(shape)
    spatial = _positions(index[2:], strides, dilations)
    return IndexMap(shape, x.shape, (index[0], ar.floordiv(index[1], multiplier), *spatial))


@helper(cached=True)
def filter_map(windows: IndexMap, weights: Tensor) -> IndexMap:
    """Depthwise weights, repeated for each of `depthwise-map`'s windows."""
    index = shape_index(windows.domain)
    return IndexMap(windows.domain, weights.shape, (index[1], 0, *index[weights.rank :]))


@helper()
def window_axes(x: Tensor) -> Axes:
    """The axes within each window, in a Window of x."""
    return tuple(range(x.rank, 2 * x.rank - 2))


@helper()
def spatial_axes(x: Tensor) -> Axes:
    """The axes after the batch and the channels."""
    return tuple(range(2, x.rank))


@helper()
def sampling(rounding: str) -> Sampling | None:
    """ONNX's defaults for a Resize, with a `nearest_mode` such as "floor"."""
    return Sampling(rounding) if rounding in ROUNDINGS else None


@helper()
def is_depthwise(weights: Tensor) -> bool:
    """Each of a convolution's filters reads one channel."""
    return weights.shape[1:2] == (1,)


@helper(cached=True)
def channel_map(map: IndexMap) -> IndexMap | None:
    """The vector of channels that a map reads, where it varies along axis 1 alone."""
    channel = shape_index(map.domain)[1]
    if not map.axes <= axes_of(channel):
        return None
    point = (0, *shape_index(map.domain[1:2]), *[0] * (len(map.domain) - 2))
    return IndexMap(map.domain[1:2], map.source, map.at(point))


@helper()
def column_shape(vector: Tensor, rank: int) -> Shape:
    """The shape of this rank that has a vector's elements along its first axis."""
    return (vector.elements, *[1] * (rank - 1))


@helper()
def has_phases(strides: Axes, dilations: Axes, weights: Tensor) -> bool:
    """A ConvTranspose has a stride above 1, and at most 64 convolutions compute its phases."""
    fits = len(strides) == len(dilations) == weights.rank - 2 > 0
    return fits and transposed.has_phases(strides, dilations, weights.shape[2:])


@helper(cached=True)
def is_crop(map: IndexMap) -> bool:
    """The map reads a box of adjacent elements, with each axis in its place."""
    offsets = (at - own for at, own in zip(map.index, shape_index(map.domain), strict=False))
    return len(map.index) == len(map.domain) and not axes_of(*offsets) and not map.is_identity
