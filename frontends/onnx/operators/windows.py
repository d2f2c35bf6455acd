"""Converters for convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from saturant.frontends.common import fold, scatters, windows
from saturant.frontends.common.windows import Sweep, Sweeps
from saturant.frontends.onnx.call import Converter, OnnxCall
from saturant.graph.definitions.norms import LRN
from saturant.graph.definitions.windows import LpPool, MaxPool
from saturant.graph.dtypes import FLOATS, NUMBERS, Scalar
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, where
from saturant.graph.ops import core
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import product

#: For the modes that work out their padding, whether an odd element goes after the data.
_AUTO_PADS = {"NOTSET": None, "VALID": None, "SAME_UPPER": True, "SAME_LOWER": False}


def _per_axis(call: OnnxCall, name: str, default: int, count: int | None = None) -> list[int]:
    """An attribute with `count` entries, or else one for every spatial axis."""
    count = count or call.x.rank - 2
    values = call.integers(name) or [default] * count
    require(len(values) == count, f"its {name!r} has {len(values)} entries, not {count}")
    require(min(values) >= default, f"its {name!r} must be at least {default}")
    require(max(values) < 2**31, f"its {name!r} must be below 2^31")
    return values


def declared_sweeps(call: OnnxCall, sizes: Sequence[int]) -> list[Sweep]:
    """The sweeps with the padding that the node lists."""
    require(call.x.rank >= 3, "takes a batch axis, a channel axis and a spatial axis")
    require(len(sizes) == call.x.rank - 2, f"its window does not fit rank {call.x.rank}")
    return _listed(call, sizes)


def _listed(call: OnnxCall, sizes: Sequence[int]) -> list[Sweep]:
    pads = _per_axis(call, "pads", 0, 2 * len(sizes))
    require(call["auto_pad"] in (None, "NOTSET") or not any(pads), "it has both pads and auto_pad")
    steps = (_per_axis(call, name, 1, len(sizes)) for name in ("strides", "dilations"))
    return list(map(Sweep, sizes, *steps, pads, pads[len(sizes) :]))


def _sweeps(call: OnnxCall, x: Tensor, sizes: Sequence[int]) -> list[Sweep]:
    sweeps, more_after = declared_sweeps(call, sizes), call.choose("auto_pad", _AUTO_PADS)
    if more_after is None:
        return sweeps
    return [
        s.padded_by(ar.maximum(s.reach(ar.ceildiv(n, s.stride)) - n, 0), more_after=more_after)
        for n, s in zip(x.shape[2:], sweeps, strict=True)
    ]


def filters_of(call: OnnxCall, weights: Tensor) -> tuple[Tensor, list[int], int]:
    """The weights, their spatial sizes and the number of groups."""
    require(call["group"] > 0, "there must be at least one group")
    for axis, size in zip(range(2, weights.rank), call["kernel_shape"] or (), strict=False):
        weights = weights.resize(axis, size)
    sizes = [size for size in weights.shape[2:] if isinstance(size, int)]
    require(len(sizes) == len(weights.shape[2:]), "a window of symbolic size is not supported")
    require(call["kernel_shape"] in (None, sizes), "its 'kernel_shape' is not that of its weights")
    return weights, sizes, call["group"]


def _biased(call: OnnxCall, y: Tensor) -> Tensor:
    if (bias := call.optional("B")) is None:
        return y
    require(bias.rank == 1, "its 'B' is not a vector")
    return y + bias.reshape((y.shape[1], *(1,) * (y.rank - 2)))


def convolved(call: OnnxCall, x: Tensor, weights: Tensor) -> Tensor:
    """By the node's attributes, with its bias."""
    weights, sizes, groups = filters_of(call, weights)
    return _biased(call, windows.convolve(x, weights, _sweeps(call, x, sizes), groups))


def _conv_transpose(call: OnnxCall) -> Tensor:
    weights, sizes, groups = filters_of(call, call.inputs[1])
    sweeps, more_after = declared_sweeps(call, sizes), call.choose("auto_pad", _AUTO_PADS)
    extras = _per_axis(call, "output_padding", 0)
    wanted = _per_axis(call, "output_shape", 1) if call["output_shape"] else None
    for at, (extent, sweep) in enumerate(zip(call.x.shape[2:], sweeps, strict=True)):
        if wanted or more_after is not None:
            surplus = sweep.reach(extent) + extras[at]
            surplus -= wanted[at] if wanted else extent * sweep.stride
            sweep = sweep.padded_by(ar.maximum(surplus, 0), more_after=bool(more_after))
            if wanted:
                sweep = replace(sweep, after=surplus - sweep.before)
        sweeps[at] = replace(sweep, after=sweep.after - extras[at])
    return _biased(call, windows.convolve_transposed(call.x, weights, sweeps, groups))


def _pool_sweeps(call: OnnxCall) -> tuple[Sweeps, Sweeps]:
    """The sweeps, and the same without the padding that `ceil_mode` adds."""
    sweeps = _sweeps(call, call.x, call["kernel_shape"])
    if not call["ceil_mode"] or call["auto_pad"] != "NOTSET":
        return sweeps, sweeps
    return list(map(Sweep.rounded_up, sweeps, call.x.shape[2:])), sweeps


def max_pool(call: OnnxCall) -> list[Tensor]:
    x, sweeps, by_columns = call.x, _pool_sweeps(call)[0], call["storage_order"]
    require(x.dtype in NUMBERS, "takes numbers")
    peaks = windows.pool(MaxPool, x, sweeps)
    if call.outputs == 1:
        return [peaks]
    sizes, area = x.shape[2:], product(x.shape[2:])
    first = windows.max_places(x, peaks, sweeps)
    if by_columns:
        turned = layout.transpose(iota(call.builder, area).reshape(sizes[::-1])).reshape((area,))
        first = turned.then(core.Gather(0), first)
    planes = iota(call.builder, product(x.shape[:2])).reshape(x.shape[:2] + (1,) * len(sizes))
    return [peaks, planes * area + first]


def _max_unpool(call: OnnxCall) -> Tensor:
    x, indices = call.inputs[:2]
    pairs = zip(declared_sweeps(call, call["kernel_shape"]), x.shape[2:], strict=True)
    sizes = [*x.shape[:2], *(s.reach(n) - s.before - s.after for s, n in pairs)]
    shape = layout.checked_shape(call.builder, call.lengths("output_shape") or sizes)
    zeros = x.like(0).broadcast((product(shape),))
    return scatters.scatter(zeros, 0, [indices], x, counts_back=False).reshape(shape)


def _col2im(call: OnnxCall) -> Tensor:
    """Along each axis in turn, a pixel sums the elements of the blocks that cover it."""
    x, blocks = call.x, call.integers("block_shape") or []
    sizes = layout.checked_shape(call.builder, call.sizes("image_shape") or [])
    require(x.rank == 3 and len(sizes) == len(blocks) > 0, "its shapes do not fit its input")
    sweeps, rank = _listed(call, blocks), len(blocks)
    counts = [ar.maximum(s.count(n), 0) for n, s in zip(sizes, sweeps, strict=True)]
    x = layout.reshape(x.resize(2, product(counts)), (x.shape[0], -1, *blocks, *counts))
    x = layout.transpose(x, [0, 1, *(2 + at + side for at in range(rank) for side in (0, rank))])
    for axis, (size, count, s) in enumerate(zip(sizes, counts, sweeps, strict=True), 2):
        taps = iota(call.builder, s.size)
        start = iota(call.builder, size, 1) + s.before - taps * s.dilation
        block = start / s.stride
        covers = start.apply("Equal", block * s.stride) & (start > -1) & (block < count)
        flat = layout.merge(x, axis, axis + 2)
        x = flat.then(core.Gather(axis), where(covers, taps * count + block, 0))
        x = where(layout.trailed(covers, x.rank - axis - 2), x, 0)
        x = fold.collapse("Add", x, (axis + 1,))
    return x


def _response_norm(call: OnnxCall) -> Tensor:
    numbers = (Scalar.of(call[name], call.x.dtype) for name in ("alpha", "beta", "bias"))
    require(call.x.dtype in FLOATS, "takes floats")
    return call.x.then(LRN(call["size"], *numbers))


def averaged(call: OnnxCall, x: Tensor) -> Tensor:
    """Pooled by the node's attributes. `x` has the shape of its first input."""
    require(x.dtype in FLOATS, "takes floats")
    sweeps, counted = _pool_sweeps(call)
    if not call["count_include_pad"]:
        return windows.average(x, sweeps, None)
    # With dilations the standard counts what `ceil_mode` adds, though onnxruntime does not.
    return windows.average(x, sweeps, sweeps if any(s.dilation > 1 for s in sweeps) else counted)


def _global_lp_pool(call: OnnxCall) -> Tensor:
    x, p = call.x, call["p"]
    require(x.dtype in FLOATS and p > 0, "takes floats and a positive 'p'")
    return fold.reduce("Add", abs(x).apply("Pow", p), tuple(range(2, x.rank))).apply("Pow", 1 / p)


CONVERTERS: dict[str, Converter] = {
    "AveragePool": lambda call: averaged(call, call.x),
    "Col2Im": _col2im,
    "Conv": lambda call: convolved(call, *call.inputs[:2]),
    "ConvTranspose": _conv_transpose,
    "GlobalLpPool": _global_lp_pool,
    "LRN": _response_norm,
    "LpPool": lambda call: windows.pool(
        partial(LpPool, p=call["p"]), call.x, _pool_sweeps(call)[0]
    ),
    "MaxPool": max_pool,
    "MaxUnpool": _max_unpool,
}
