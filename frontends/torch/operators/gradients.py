"""Converters for the operators of training that PyTorch does not spell out in others."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from saturant.frontends.common import draws, fold, scatters, windows
from saturant.frontends.common.windows import Sweep, Sweeps
from saturant.frontends.torch.call import AtenCall, Converter, Declined, identity, static
from saturant.frontends.torch.operators.windows import average_pool, sweeps_of
from saturant.graph.definitions.moves import pad
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, scalar, where
from saturant.graph.ops.windows import Conv
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product

#: An element that lies in more windows than this is not worth asking each of them.
_MOST_OVERLAPS = 9


def _fitted(sweeps: Sweeps, wide: Tensor, narrow: Tensor) -> list[Sweep]:
    """With the padding after `wide` that gives just one window for each element of `narrow`."""
    triples = zip(sweeps, wide.shape[2:], narrow.shape[2:], strict=True)
    return [replace(s, after=s.reach(count) - s.before - size) for s, size, count in triples]


def _filter_gradient(wide: Tensor, narrow: Tensor, sweeps: Sweeps, groups: int) -> Tensor:
    """A convolution too: of `wide` by `narrow`, with the batch for the channels that are summed."""
    batch, channels, *sizes = wide.shape
    grouped = wide.reshape((batch, groups, ar.floordiv(channels, groups), *sizes))
    images = layout.merge(layout.move_axes(grouped, [0, 2], [2, 0]), 1, 3)
    images = pad(images, tuple(s.before for s in sweeps), tuple(s.after for s in sweeps))
    filters = layout.move_axes(narrow, [0], [1])
    for axis in range(2, filters.rank):
        filters = filters.resize(axis, ar.maximum(filters.shape[axis], 1))
    strides, dilations = tuple(s.stride for s in sweeps), tuple(s.dilation for s in sweeps)
    taps = images.then(Conv(dilations, strides, groups), filters)
    for axis, sweep in enumerate(sweeps, 2):
        taps = taps.resize(axis, sweep.size)
    return layout.move_axes(taps, [0], [1])


def _convolution(
    call: AtenCall, gradient: Tensor, x: Tensor, weights: Tensor, _: Any, *rest: Any
) -> list[Tensor | None]:
    strides, padding, dilations, is_transposed, _, groups, wanted = rest
    wide, narrow = (gradient, x) if is_transposed else (x, gradient)
    sweeps = _fitted(sweeps_of(x, weights.shape[2:], strides, padding, dilations), wide, narrow)
    back = windows.convolve if is_transposed else windows.convolve_transposed
    return [
        _shaped(back(gradient, weights, sweeps, static(groups)), x) if wanted[0] else None,
        _filter_gradient(wide, narrow, sweeps, static(groups)) if wanted[1] else None,
        fold.collapse("Add", gradient, (0, *range(2, x.rank))) if wanted[2] else None,
    ]


def _shaped(y: Tensor, like: Tensor) -> Tensor:
    """With the same expressions for its sizes, which are equal anyway."""
    for axis, size in enumerate(like.shape):
        y = y.resize(axis, size)
    return y


def _scattered(gradient: Tensor, x: Tensor, places: Tensor) -> Tensor:
    """Each window's gradient, added at the place of its greatest element."""
    zeros = gradient.like(0).broadcast((*x.shape[:2], product(x.shape[2:])))
    places, gradient = (layout.merge(y, 2, y.rank) for y in (places, gradient))
    return scatters.scatter_along_axis(zeros, places, gradient, 2, "Add").reshape(x.shape)


def _covering(y: Tensor, x: Tensor, sweeps: Sweeps) -> list[Tensor]:
    """For each element of x, those of y for the windows that may hold it."""
    extras = [math.ceil(s.span / s.stride) - 1 for s in sweeps]
    lacking = (
        ar.maximum(ar.ceildiv(size + s.before, s.stride) - count, 0)
        for s, size, count in zip(sweeps, x.shape[2:], y.shape[2:], strict=True)
    )
    y, found = pad(y, tuple(extras), tuple(lacking)), []
    for steps in itertools.product(*(range(n + 1) for n in extras)):
        part = y
        for axis, (s, step) in enumerate(zip(sweeps, steps, strict=True), 2):
            part, start = (
                layout.repeat(part, axis, s.stride, whole=False),
                s.before + step * s.stride,
            )
            part = layout.crop(part, axis, start, part.shape[axis] - start - x.shape[axis])
        found.append(part)
    return found


def _max_pool(call: AtenCall, gradient: Tensor, x: Tensor, places: Tensor, *steps: Any) -> Tensor:
    """Each element asks the windows around it whether it was their greatest, which is a map."""
    sweeps = sweeps_of(x, *steps[:4])
    if math.prod(math.ceil(s.span / s.stride) for s in sweeps) > _MOST_OVERLAPS:
        return _scattered(gradient, x, places)
    own = iota(call.builder, product(x.shape[2:])).reshape(x.shape[2:])
    pairs = zip(_covering(places, x, sweeps), _covering(gradient, x, sweeps), strict=True)
    return reduce(Tensor.__add__, (where(at.apply("Equal", own), y, 0) for at, y in pairs))


def _average_pool(call: AtenCall, gradient: Tensor, x: Tensor, *args: Any) -> Tensor:
    """A transposed convolution by ones, of each window's gradient over its divisor."""
    ones = x.like(1).broadcast((1, 1, *x.shape[2:]))
    shares = average_pool(call, ones, *args) / average_pool(call, ones, *args[:-1], 1)
    sizes, strides, padding, *_ = args
    sweeps = _fitted(sweeps_of(x, sizes, strides, padding, 1), x, gradient)
    channels = static(x.shape[1])
    filters = x.like(1).broadcast((channels, 1, *(s.size for s in sweeps)))
    return _shaped(windows.convolve_transposed(gradient * shares, filters, sweeps, channels), x)


def _adaptive_average(call: AtenCall, gradient: Tensor, x: Tensor) -> Tensor:
    for axis in range(2, x.rank):
        if (width := ar.exact_quotient(x.shape[axis], gradient.shape[axis])) is None:
            raise Declined
        gradient = layout.repeat(gradient / width, axis, width, whole=False)
    return gradient


def _nearest(
    call: AtenCall, gradient: Tensor, _: Any, shape: Sequence[Size], *scales: Any
) -> Tensor:
    """Only for powers of 2, where no position is rounded."""
    for axis, scale in enumerate(scales, 2):
        factor = ar.exact_quotient(gradient.shape[axis], shape[axis])
        if not isinstance(factor, int) or factor.bit_count() != 1 or scale not in (None, factor):
            raise Declined
        sizes = gradient.shape
        gradient = gradient.reshape((*sizes[:axis], shape[axis], factor, *sizes[axis + 1 :]))
        gradient = fold.collapse("Add", gradient, (axis + 1,))
    return gradient


def _pool(rank: int, converter: Converter, call: AtenCall, *args: Any) -> Tensor:
    """With the tensors first, and each with a batch axis."""
    tensors = [layout.at_least(x, rank + 2) for x in args if isinstance(x, Tensor)]
    y: Tensor = converter(call, *tensors, *(x for x in args if not isinstance(x, Tensor)))
    return y.reshape(args[1].shape)


def _mask(call: AtenCall, key: Tensor, shape: Sequence[Size], chance: float) -> Tensor:
    chances = scalar(call.builder, chance, DType.f32).broadcast(shape)
    return draws.bernoulli(key.cast(DType.u64), chances)


_POOLS: dict[str, Converter] = {
    "_adaptive_avg_pool{}d_backward": _adaptive_average,
    "adaptive_max_pool{}d_backward": lambda call, *tensors: _scattered(*tensors),
    "avg_pool{}d_backward": _average_pool,
    "max_pool{}d_with_indices_backward": _max_pool,
}

CONVERTERS: dict[str, Converter] = {
    **{name.format(n): partial(_pool, n, f) for name, f in _POOLS.items() for n in (2, 3)},
    **{f"upsample_nearest{n}d_backward": _nearest for n in (1, 2, 3)},
    "convolution_backward": _convolution,
}
#: Of the namespace `saturant`.
OWN: dict[str, Converter] = {"_mask": _mask}
#: Of `prims`. Dynamo writes an optimiser's multiply-adds so, and casts a float argument.
PRIMS: dict[str, Converter] = {
    "convert_element_type": identity,
    "fma": lambda call, a, b, c: call.tensor(a) * call.tensor(b) + call.tensor(c),
}
