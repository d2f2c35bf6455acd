"""Converters for convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from saturant.frontends.common import fold, windows
from saturant.frontends.common.windows import Sweep
from saturant.frontends.torch.call import AtenCall, Converter, static
from saturant.graph.definitions.windows import AdaptiveAveragePool, AdaptiveMaxPool, MaxPool
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops.core import Gather
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product


def _batched(rank: int, converter: Converter) -> Converter:
    """For an operator on so many spatial axes, whose operand may lack the batch axis."""

    def convert(call: AtenCall, x: Tensor, *args: Any) -> Any:
        if x.rank == rank + 2:
            return converter(call, x, *args)
        y = converter(call, layout.unsqueeze(x, [0]), *args)
        if isinstance(y, list):
            return [layout.squeeze(part, [0]) for part in y]
        return layout.squeeze(y, [0])

    return convert


def _per_axis(x: Tensor, values: Size | Sequence[Size]) -> list[int]:
    listed = list(values) if isinstance(values, Sequence) else [values]
    return list(map(static, listed * (x.rank - 2) if len(listed) == 1 else listed))


def sweeps_of(x: Tensor, sizes: Any, strides: Any, padding: Any, dilations: Any) -> list[Sweep]:
    pads = _per_axis(x, 0 if isinstance(padding, str) else padding)
    steps = (_per_axis(x, values) for values in (sizes, strides or sizes, dilations))
    sweeps = list(map(Sweep, *steps, pads, pads))
    return (
        [s.padded_by(s.span - 1, more_after=True) for s in sweeps] if padding == "same" else sweeps
    )


def _convolution(
    call: AtenCall, x: Tensor, weights: Tensor, bias: Tensor | None, *rest: Any
) -> Tensor:
    strides, padding, dilations, is_transposed, extras, groups = rest
    sweeps = sweeps_of(x, weights.shape[2:], strides, padding, dilations)
    if is_transposed:
        pairs = zip(sweeps, _per_axis(x, extras), strict=True)
        sweeps = [replace(sweep, after=sweep.after - extra) for sweep, extra in pairs]
    convolve = windows.convolve_transposed if is_transposed else windows.convolve
    y = convolve(x, weights, sweeps, static(groups))
    return y if bias is None else y + layout.unsqueeze(bias, range(1, y.rank - 1))


def _conv(call: AtenCall, *args: Any) -> Tensor:
    return _convolution(call, *args[:-1], False, 0, args[-1])


def _conv_transpose(call: AtenCall, *args: Any) -> Tensor:
    *first, extras, groups, dilations = args
    return _convolution(call, *first, dilations, True, extras, groups)


def _rounded(x: Tensor, sweeps: list[Sweep], is_ceiling: bool) -> list[Sweep]:
    return list(map(Sweep.rounded_up, sweeps, x.shape[2:])) if is_ceiling else sweeps


def _max_pool(call: AtenCall, x: Tensor, *args: Any) -> Tensor:
    return windows.pool(MaxPool, x, _rounded(x, sweeps_of(x, *args[:-1]), args[-1]))


def _indexed_max_pool(call: AtenCall, x: Tensor, *args: Any) -> list[Tensor]:
    peaks, sweeps = _max_pool(call, x, *args), _rounded(x, sweeps_of(x, *args[:-1]), args[-1])
    return [peaks, windows.max_places(x, peaks, sweeps)] if call.uses(1) else [peaks]


def average_pool(call: AtenCall, x: Tensor, *args: Any) -> Tensor:
    sizes, strides, padding, is_ceiling, counts_padding, *divisor = args
    counted = sweeps_of(x, sizes, strides, padding, 1)
    sweeps = _rounded(x, counted, is_ceiling)
    if not any(divisor):
        return windows.average(x, sweeps, counted if counts_padding else None)
    terms = windows.unfold(x, sweeps, 0)
    return fold.collapse("Add", terms, tuple(range(x.rank, terms.rank))) / terms.like(divisor[0])


def _adaptive(function: str, call: AtenCall, x: Tensor, sizes: Sequence[Size]) -> Tensor:
    counts, axes = tuple(_per_axis(x, sizes)), tuple(range(2, x.rank))
    if set(counts) == {1}:
        return fold.mean(x, axes) if function == "Add" else fold.reduce(function, x, axes)
    return x.then((AdaptiveAveragePool if function == "Add" else AdaptiveMaxPool)(counts))


def _picked(x: Tensor, positions: Sequence[Tensor]) -> list[Tensor]:
    """For windows that have these positions along each spatial axis, their values and places.

    The positions of an axis are [batch, channels, windows, size], with 1 for any that is alike.
    """
    rank, places = len(positions), iota(x.builder, 1)
    for axis, at in enumerate(positions):
        others = [2 + other + side for other in range(rank) if other != axis for side in (0, rank)]
        places = places * x.shape[2 + axis] + layout.unsqueeze(at, others)
    planes = iota(x.builder, product(x.shape[:2])).reshape(x.shape[:2] + (1, 1) * rank)
    return [layout.flat(x).then(Gather(0), planes * product(x.shape[2:]) + places), places]


def _indexed_adaptive(call: AtenCall, x: Tensor, sizes: Sequence[Size]) -> list[Tensor]:
    peaks, positions = _adaptive("Max", call, x, sizes), []
    if not call.uses(1):
        return [peaks]
    for size, count in zip(x.shape[2:], _per_axis(x, sizes), strict=True):
        window, count = iota(call.builder, count, 1), max(count, 1)
        reach = ar.exact_quotient(size, count) or ar.ceildiv(size, count) + 1
        at = window * size / count + iota(call.builder, reach)
        positions.append(layout.at_least(at.apply("Min", ((window + 1) * size - 1) / count), 4))
    return [peaks, windows.peak_places(peaks, *_picked(x, positions))]


def _fractional(
    call: AtenCall, x: Tensor, sizes: Any, counts: Any, samples: Tensor
) -> list[Tensor]:
    """Each plane's windows start at even steps from a sample. The last lies at the end."""
    shifts = layout.unstack(layout.slice_axis(samples, 0, 0, x.shape[0]), 2, x.rank - 2)
    shifts, positions = shifts[::-1] if x.rank == 4 else shifts, []
    rows = zip(x.shape[2:], _per_axis(x, sizes), _per_axis(x, counts), shifts, strict=True)
    for extent, size, count, shift in rows:
        at, shift = iota(call.builder, count, 1), layout.trailed(shift, 2)
        step = shift.like(extent - size) / max(count - 1, 1)
        place, first = (at.cast(shift.dtype) + shift) * step, shift * step
        start = place.cast(DType.i64) - first.cast(DType.i64)
        positions.append(where(at < count - 1, start, extent - size) + iota(call.builder, size))
    values, places = _picked(x, positions)
    peaks = fold.collapse("Max", values, tuple(range(x.rank, values.rank)))
    return [peaks, windows.peak_places(peaks, values, places)]


def _of_rank(rank: int) -> dict[str, Converter]:
    converters: dict[str, Converter] = {
        "conv{}d": _conv,
        "conv_transpose{}d": _conv_transpose,
        "avg_pool{}d": average_pool,
        "max_pool{}d": _max_pool,
        "max_pool{}d_with_indices": _indexed_max_pool,
        "adaptive_avg_pool{}d": partial(_adaptive, "Add"),
        "_adaptive_avg_pool{}d": partial(_adaptive, "Add"),
        "adaptive_max_pool{}d": _indexed_adaptive,
    }
    return {name.format(rank): _batched(rank, f) for name, f in converters.items()}


CONVERTERS: dict[str, Converter] = {
    **_of_rank(1),
    **_of_rank(2),
    **_of_rank(3),
    "convolution": _convolution,
    **{f"fractional_max_pool{rank}d": _batched(rank, _fractional) for rank in (2, 3)},
}
