"""Proposals for the operations of `graph/definitions`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from saturant.graph.definitions.grids import GridSample
from saturant.graph.definitions.resize import MODES
from saturant.graph.definitions.sampling import COORDINATES, ROUNDINGS, Sampling
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.notation.layout import PAD_MODES, with_size
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size
from saturant.graph.types import TensorType
from saturant.tools.check.instances.palette import Arguments, Palette, PatternRequest


def _shape(draw: Palette, wanted: PatternRequest, least: int, listed: Any = None) -> Shape:
    """The result's shape, of at least some rank. `listed` has an entry for each later axis."""
    shape = wanted.result.shape
    if wanted.free and listed is not None and len(shape) != least - 1 + len(listed):
        shape = draw.shape(least - 1 + len(listed))
    if wanted.free and len(shape) < least:
        shape = draw.shape(least + draw.pick((1, 0)))
    require(len(shape) >= least, "the rank is too low")
    return shape


def _each(draw: Palette, wanted: PatternRequest, at: int, count: int, *options: int) -> Any:
    """An attribute with an entry for each of so many axes."""
    found = wanted.given(at, lambda: tuple(draw.step(*options) for _ in range(count)))
    require(len(found) == count, "the ranks differ")
    return found


def _number(draw: Palette, wanted: PatternRequest, *options: float) -> Scalar:
    require(wanted.result.dtype.numpy.kind == "f", "it takes floats")
    return Scalar.of(draw.pick(options), wanted.result.dtype)


def _pad(draw: Palette, wanted: PatternRequest) -> Arguments:
    mode = wanted.given(0, lambda: draw.pick(["constant", "constant", *PAD_MODES]))
    shape = _shape(draw, wanted, 1, wanted.known[1] or wanted.known[2])
    before, after = (_each(draw, wanted, at, len(shape), 0, 1, 0, 2, 0, -1) for at in (1, 2))
    if not wanted.free:
        shape = tuple(n - a - b for n, a, b in zip(shape, before, after, strict=True))
    return mode, before, after, wanted.shaped(shape), wanted.shaped(())


def _tile(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = _shape(draw, wanted, 1, wanted.known[0])
    repeats = _each(draw, wanted, 0, len(shape), 1, 2, 1, 3)
    if wanted.known[0] is None:  # An empty axis may come of no repeats of a full one.
        repeats = tuple(0 if n == 0 else times for n, times in zip(shape, repeats, strict=True))
    sizes = (
        (n if wanted.free else ar.floordiv(n, times)) if times != 0 else draw.size()
        for n, times in zip(shape, repeats, strict=True)
    )
    return repeats, wanted.shaped(list(sizes))


def _trilu(draw: Palette, wanted: PatternRequest) -> Arguments:
    x = wanted.shaped(_shape(draw, wanted, 2))
    return draw.pick(("upper", "lower")), x, TensorType(DType.i64, ())


def _shuffle(to_space: bool, draw: Palette, wanted: PatternRequest) -> Arguments:
    *batch, depth, height, width = _shape(draw, wanted, 3)
    block = wanted.given(1, lambda: draw.step(2, 2, 3, 1))
    if to_space:
        sides = (height, width) if wanted.free else (ar.floordiv(n, block) for n in (height, width))
        shape = (depth * block * block, *sides)
    else:
        depth = depth if wanted.free else ar.floordiv(depth, block * block)
        shape = (depth, height * block, width * block)
    return draw.pick(("CRD", "DCR")), block, wanted.shaped((*batch, *shape))


def _pool(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = _shape(draw, wanted, 3, next(filter(None, wanted.known[:5]), None))
    options = ((2, 3, 1), (1, 2, 3), (1, 1, 2), (0, 1), (0, 1))
    lists = [_each(draw, wanted, at, len(shape) - 2, *x) for at, x in enumerate(options)]
    spatial = (
        (count - 1) * stride + (size - 1) * dilation + 1 - before - after + draw.chance(3)
        for count, size, stride, dilation, before, after in zip(shape[2:], *lists, strict=True)
    )
    return *lists, wanted.shaped((*shape[:2], *spatial))


def _lp_pool(draw: Palette, wanted: PatternRequest) -> Arguments:
    *lists, x = _pool(draw, wanted)
    return *lists, draw.step(2, 1, 3), x


def _adaptive_pool(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = _shape(draw, wanted, 3, wanted.known[0])
    counts = wanted.given(0, lambda: shape[2:])
    require(all(isinstance(n, int) and n > 0 for n in counts), "the counts are fixed")
    return counts, wanted.shaped(
        (*shape[:2], *(n * draw.pick((2, 1)) + draw.chance(3) for n in counts))
    )


def _conv_transpose(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = _shape(draw, wanted, 3, next(filter(None, wanted.known[:2]), None))
    rank, groups = len(shape) - 2, wanted.given(2, lambda: draw.step(1, 1, 2))
    strides, dilations = (_each(draw, wanted, at, rank, 1, 2, 1, 3) for at in (0, 1))
    before, weights = _each(draw, wanted, 3, rank, 0, 1), wanted.known[-1]
    sizes = weights.shape[2:] if weights else tuple(draw.step(2, 3, 1) for _ in range(rank))
    require(len(sizes) == rank, "the ranks differ")
    spatial, after = list[Size](), list[Size]()
    for n, stride, dilation, first, size in zip(
        shape[2:], strides, dilations, before, sizes, strict=True
    ):
        reach = n + first - (size - 1) * dilation - 1
        spatial.append(ar.maximum(ar.floordiv(reach, stride), 0) + 1 + draw.chance(3))
        after.append((spatial[-1] - 1) * stride - reach)
    channels = groups * draw.pick((1, 2))
    filters = shape[1] if wanted.free else ar.floordiv(shape[1], groups)
    operands = (shape[0], channels, *spatial), (channels, filters, *sizes)
    return strides, dilations, groups, before, tuple(after), *map(wanted.shaped, operands)


def _resize(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = _shape(draw, wanted, max(wanted.known[2] or [0]) + 1)
    axes = wanted.given(2, lambda: tuple(range(len(shape))[-draw.pick((1, 2)) :]))
    sizes = wanted.given(3, lambda: tuple(shape[axis] for axis in axes))
    for axis in axes:
        shape = with_size(shape, axis, draw.size() + draw.pick((0, 1)))
    sampling = Sampling(
        draw.pick(list(ROUNDINGS)),
        coefficient=draw.pick((-0.75, -0.5)),
        antialias=draw.chance(3),
        excludes_outside=draw.chance(6),
    )
    ways = draw.pick(list(MODES)), draw.pick(list(COORDINATES))
    return *ways, axes, sizes, sampling, wanted.shaped(shape)


def _batch_norm(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape, form = _shape(draw, wanted, 2), draw.pick(("folded", "centred"))
    vectors = [wanted.shaped(shape[1:2])] * 4
    return form, _number(draw, wanted, 1e-5, 0.5), wanted.shaped(shape), *vectors


def _group_norm(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = _shape(draw, wanted, 2)
    groups = draw.pick([n for n in (1, 2, 3) if ar.mod(shape[1], n) == 0] + [shape[1]])
    return groups, _number(draw, wanted, 1e-5, 0.5), wanted.shaped(shape)


def _response_norm(draw: Palette, wanted: PatternRequest) -> Arguments:
    numbers = (_number(draw, wanted, 0.75, 1, 0.5) for _ in range(3))
    return draw.step(3, 1, 2), *numbers, wanted.shaped(_shape(draw, wanted, 2))


def _log_softmax(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = _shape(draw, wanted, 1)
    return (draw.axis(range(len(shape))),), wanted.shaped(shape)


def _arg_extreme(draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = _shape(draw, wanted, 1)
    units = [axis for axis, size in enumerate(shape) if size == 1 or wanted.free]
    require(bool(units), "there is no axis")
    axis = wanted.given(0, lambda: draw.axis(units))
    require(axis in units, "there is no such axis")
    x = wanted.shaped(with_size(shape, axis, draw.size()))
    return axis, draw.pick(("first", "last")), replace(x, dtype=draw.dtype(wanted.dtypes[0]))


def _grid_sample(draw: Palette, wanted: PatternRequest) -> Arguments:
    batch, channels, *points = _shape(draw, wanted, 3)
    x = wanted.shaped((batch, channels, *(draw.size() + 1 for _ in points)))
    grid = TensorType(draw.dtype(wanted.dtypes[1]), (batch, *points, len(points)))
    return *(draw.pick(list(words)) for words in GridSample.choices.values()), x, grid


def _linear(to_integers: bool, draw: Palette, wanted: PatternRequest) -> Arguments:
    """The arguments of `QuantizeLinear`, or of its inverse."""
    shape, given = wanted.result.shape, wanted.result.dtype
    axis = wanted.given(1, lambda: draw.axis(range(max(len(shape), 1))))
    block = wanted.given(2, lambda: draw.step(0, 0, 0, 2))
    sizes: Shape = ()
    if 0 <= axis < len(shape) and not draw.chance(2):
        count = ar.ceildiv(shape[axis], max(block, 1))
        sizes = with_size(shape, axis, count) if block else (count,)
    x = draw.dtype(wanted.dtypes[0])
    scale, zero = (x, given) if to_integers else (given, x)
    types = map(TensorType, (x, scale, zero), (shape, sizes, sizes))
    return draw.pick(("shifted", "unshifted")), axis, block, *types


def _fourier(is_staged: bool, draw: Palette, wanted: PatternRequest) -> Arguments:
    *rows, bins, _ = _shape(draw, wanted, 2)
    direction = wanted.given(0, lambda: draw.pick(("forward", "inverse")))
    spectrum = wanted.given(1, lambda: draw.pick(("whole", "half")))
    is_real = (direction, spectrum) == ("forward", "half")
    fitting = 2 * bins - 1 if is_real else bins
    lengths = (6, 40, 7, 288, 131) if wanted.free else (fitting,)
    length = wanted.given(2, lambda: draw.pick(lengths))
    points = draw.pick((length, draw.size()))
    x = wanted.shaped((*rows, points, 1 if is_real else draw.pick((2, 1))))
    radix = [wanted.given(3, lambda: draw.pick((4, 2, 16)))] if is_staged else []
    return direction, spectrum, length, *radix, x


def _unpack_bits(draw: Palette, wanted: PatternRequest) -> Arguments:
    *rows, count = _shape(draw, wanted, 1)
    bits = wanted.given(0, lambda: draw.pick((4, 2, 8)))
    return bits, count, TensorType(DType.u8, (*rows, ar.ceildiv(count * bits, 8)))


def _rotary(draw: Palette, wanted: PatternRequest) -> Arguments:
    *others, size = shape = _shape(draw, wanted, 1)
    pairs = ar.floordiv(size, draw.pick((2, 2, 4)))
    angles = wanted.shaped((*(draw.pick((n, 1)) for n in others), pairs))
    return draw.pick(("halves", "adjacent")), wanted.shaped(shape), angles, angles


def _attention(has_sinks: bool, draw: Palette, wanted: PatternRequest) -> Arguments:
    shape = draw.shape(4) if wanted.free else wanted.result.shape
    require(len(shape) == 4, "the ranks differ")
    batch, queries, heads, size = shape
    groups = draw.pick([n for n in (2, 3, 1) if ar.mod(heads, n) == 0])
    keys, depth = draw.size(), draw.size()
    mask = (*(draw.pick((1, n)) for n in (batch, heads)), queries, keys)
    cached = ((batch, groups, keys, n) for n in (depth, size))
    shapes = (batch, queries, heads, depth), *cached, mask, *[(heads,)] * has_sinks
    numbers = _number(draw, wanted, 0.5, 1), _number(draw, wanted, 0, 2)
    return *numbers, *map(wanted.shaped, shapes)


PROPOSALS: dict[str, Callable[[Palette, PatternRequest], Arguments]] = {
    **dict.fromkeys(("Acosh", "Asinh", "Atanh"), lambda _, wanted: (wanted.result,)),
    **dict.fromkeys(("AdaptiveAveragePool", "AdaptiveMaxPool"), _adaptive_pool),
    **dict.fromkeys(("ArgMax", "ArgMin"), _arg_extreme),
    **dict.fromkeys(("AveragePool", "MaxPool"), _pool),
    "BatchNorm": _batch_norm,
    **dict.fromkeys(("ConvTranspose", "PhasedConvTranspose"), _conv_transpose),
    "DFT": partial(_fourier, False),
    "DepthToSpace": partial(_shuffle, True),
    "DequantizeLinear": partial(_linear, False),
    "GridSample": _grid_sample,
    "GroupNorm": _group_norm,
    "GroupQueryAttention": partial(_attention, False),
    "LRN": _response_norm,
    "LogAddExp": lambda _, wanted: (wanted.result,) * 2,
    "LpPool": _lp_pool,
    "Pad": _pad,
    "PreciseLogSoftmax": _log_softmax,
    "QuantizeLinear": partial(_linear, True),
    "Resize": _resize,
    "RotaryEmbedding": _rotary,
    "SinkAttention": partial(_attention, True),
    "SpaceToDepth": partial(_shuffle, False),
    "StagedDFT": partial(_fourier, True),
    "Tile": _tile,
    "Trilu": _trilu,
    "UnpackBits": _unpack_bits,
}
