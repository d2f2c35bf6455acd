"""Converters for the operators that select, join and pad."""

from __future__ import annotations

import numpy as np

from saturant.frontends.common import fold, gathers
from saturant.frontends.onnx.call import Converter, OnnxCall, single
from saturant.frontends.onnx.shape_values import DataNeeded
from saturant.graph.definitions.moves import Trilu, pad
from saturant.graph.dtypes import INTEGERS, DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, axes_in, axis_in, iota, scalar, where
from saturant.graph.ops import core
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import product

_PAD_MODES = {mode: mode for mode in ("constant", "edge", "reflect", "wrap")}
#: Of a `TfIdfVectorizer`, which has nodes for each gap and a table of its columns.
_MAX_SKIPS, _MAX_COLUMNS = 64, 1 << 24


def _sliced_axes(call: OnnxCall) -> int:
    """How many there are. Bounds that are cut from a list, as `at[i : i + 1]`, are for one."""
    if call.optional("starts") is None:
        return len(call["starts"])
    lengths = [product(x.shape) for x in call.inputs[1:]]
    if fixed := [length for length in lengths if isinstance(length, int)]:
        return fixed[0]
    if not any(ar.at_most(length, 1) for length in lengths):
        raise DataNeeded("its 'starts' must have a fixed length", call.inputs[1:])
    return 1


def _slice(call: OnnxCall) -> Tensor:
    x, count = call.x, _sliced_axes(call)
    axes = axes_in(x.rank, call.integers("axes") or range(min(count, x.rank + 1)))
    starts, ends = (call.measured(n, [x.shape[a] + 1 for a in axes]) for n in ("starts", "ends"))
    steps = call.integers("steps") or [1] * len(starts)
    require(len(starts) == len(ends) == len(axes) == len(steps), "its lists differ in length")
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        x = layout.slice_axis(x, axis, start, end, step, floor=0)
    if count == 1 and steps[0] > 0 and len(call.inputs) > 2:
        return layout.bounded(x, axes[0], *call.inputs[1:3])
    return x


def _split(call: OnnxCall) -> list[Tensor]:
    axis, sizes = call.x.axis(call["axis"]), call.lengths("split")
    require(call["num_outputs"] in (None, call.outputs), "num_outputs is not its output count")
    if not sizes:
        whole = call.x.shape[axis]
        sizes = [ar.ceildiv(whole, call.outputs)] * call.outputs
        if call["num_outputs"]:
            sizes[-1] = whole - sizes[0] * (call.outputs - 1)
    require(len(sizes) == call.outputs, f"it has {len(sizes)} sizes for {call.outputs} outputs")
    return layout.split(call.x, axis, sizes)


def _pad(call: OnnxCall) -> Tensor:
    x, pads = call.x, call.sizes("pads", from_data=True) or []
    mode, listed = call.choose("mode", _PAD_MODES), call.integers("axes")
    axes = axes_in(x.rank, range(x.rank) if listed is None else listed)
    require(len(pads) == 2 * len(axes), f"it has {len(pads)} pads for {len(axes)} axes")
    given = call.optional("constant_value")
    value = x.like(call["value"] or 0) if given is None else single(given)
    sides = (dict(zip(axes, half, strict=False)) for half in (pads, pads[len(axes) :]))
    before, after = (tuple(side.get(axis, 0) for axis in range(x.rank)) for side in sides)
    return pad(x, before, after, value, mode)


def _gather(call: OnnxCall) -> Tensor:
    table, indices = call.inputs
    axis = table.axis(call["axis"])
    position = call.host.value(indices) if indices.rank == 0 else None
    if position is not None and indices.dtype in INTEGERS:
        return layout.select(table, axis, position.item())
    return table.then(core.Gather(axis), indices)


def _gather_elements(call: OnnxCall) -> Tensor:
    table, indices = call.inputs
    axis = table.axis(call["axis"])
    for other, (have, used) in enumerate(zip(table.shape, indices.shape, strict=False)):
        if other != axis:
            table = layout.crop(table, other, 0, have - used)
    return gathers.take_along_axis(table, indices, axis)


def coordinates(indices: Tensor, x: Tensor, batch: int = 0) -> list[Tensor]:
    """The parts of the last axis, which index the axes of x after its `batch`."""
    depth = indices.shape[-1] if indices.rank else None
    if not isinstance(depth, int) or not 1 <= depth <= x.rank - batch:
        raise ModelError(f"an index of length {depth} does not fit rank {x.rank}")
    return layout.unstack(indices, indices.rank - 1, depth)


def _gather_nd(call: OnnxCall) -> Tensor:
    table, indices = call.inputs
    batch = call["batch_dims"] or 0
    require(0 <= batch < min(table.rank, indices.rank), f"batch_dims={batch} does not fit")
    for axis in range(batch):
        indices = indices.resize(axis, table.shape[axis])
    columns, last = coordinates(indices, table, batch), indices.rank - 1
    if batch == 0:
        return gathers.gather(table, 0, columns)
    rows = [iota(call.builder, table.shape[axis], last - 1 - axis) for axis in range(batch)]
    positions = map(gathers.checked, columns, table.shape[batch:])
    return layout.gather_points(table, 0, [*rows, *positions])


def _one_hot(call: OnnxCall) -> Tensor:
    indices, depth, values = call.inputs
    require(values.shape == (2,), "its 'values' must be a pair")
    (size,) = layout.checked_shape(
        call.builder, call.amounts(single(depth).cast(DType.i64), "depth")
    )
    axis = axis_in(indices.rank + 1, call["axis"])
    wanted = layout.unsqueeze(indices.cast(DType.i64), [axis])
    if call.version >= 11:
        wanted = where(wanted < 0, wanted + size, wanted)
    off, on = (single(layout.pick(values, 0, at)) for at in (0, 1))
    return where(wanted.apply("Equal", iota(call.builder, size, indices.rank - axis)), on, off)


def _occurrences(x: Tensor, grams: Tensor, skips: int) -> Tensor:
    """How often each row of `grams` is in each row of x, with so many tokens between its own."""
    (_, length), span = grams.shape, (grams.shape[1] - 1) * (skips + 1)
    starts = iota(x.builder, ar.maximum(x.shape[1] - span, 0), 1)
    runs = x.then(core.Gather(1), starts + iota(x.builder, length) * (skips + 1))
    is_found = fold.collapse("And", layout.unsqueeze(runs, [2]).apply("Equal", grams), (3,))
    return fold.collapse("Add", is_found.cast(DType.f32), (1,))


def _count_ngrams(call: OnnxCall) -> Tensor:
    """Each n-gram of the pool is compared with each run of tokens."""
    x, pool, columns = call.x, np.array(call["pool_int64s"] or (), np.int64), call["ngram_indexes"]
    require(x.dtype in INTEGERS and x.rank in (1, 2), "takes a vector or a matrix of integers")
    rows, least, most = layout.at_least(x, 2), call["min_gram_length"], call["max_gram_length"]
    require(0 <= (skips := call["max_skip_count"]) <= _MAX_SKIPS, "it skips too many tokens")
    counts = []
    for length, part in enumerate(np.split(pool, call["ngram_counts"])[1:], 1):
        require(part.size % length == 0, f"its pool has a broken {length}-gram")
        grams = call.constant(part.reshape(-1, length))
        gaps = range(1 + skips * (length > 1)) if least <= length <= most else ()
        none = scalar(call.builder, 0, DType.f32).broadcast((rows.shape[0], grams.shape[0]))
        counts.append(sum((_occurrences(rows.cast(DType.i64), grams, n) for n in gaps), none))
    found = layout.concat(counts, 1).resize(1, len(columns))
    fits = len(set(columns)) == len(columns) and 0 <= min(columns, default=-1) <= max(columns)
    require(fits and max(columns) < _MAX_COLUMNS, "its 'ngram_indexes' repeat or are out of range")
    sources = np.full(max(columns) + 1, len(columns))
    sources[columns] = range(len(columns))
    y = layout.pad_constant(found, 1, (0, 1), (0, 0)).then(core.Gather(1), call.constant(sources))
    weights = call.constant(np.array(call["weights"] or 1, np.float32)).broadcast(y.shape)
    y = call.choose("mode", {"TF": y, "IDF": y.apply("Min", 1) * weights, "TFIDF": y * weights})
    return y if x.rank == 2 else layout.squeeze(y, [0])


def _trilu(call: OnnxCall) -> Tensor:
    diagonal = (
        scalar(call.builder, 0, DType.i64) if (k := call.optional("k")) is None else single(k)
    )
    return call.x.then(Trilu("upper" if call["upper"] else "lower"), diagonal)


def _reverse_sequence(call: OnnxCall) -> Tensor:
    x, lengths = call.inputs
    batch, time = axes_in(x.rank, [call["batch_axis"], call["time_axis"]])
    require(lengths.dtype in INTEGERS, "its 'sequence_lens' are not integers")
    lengths = lengths.cast(DType.i64).reshape((x.shape[batch], *(1,) * (x.rank - 1 - batch)))
    steps = iota(call.builder, x.shape[time], x.rank - 1 - time)
    return gathers.take_along_axis(x, where(steps < lengths, lengths - 1 - steps, steps), time)


def _tensor_scatter(call: OnnxCall) -> Tensor:
    """Each element of the result reads the cache or the update, so nothing is scattered."""
    (cache, update), given = call.inputs[:2], call.optional("write_indices")
    axis, wraps = cache.axis(call["axis"]), call.choose("mode", {"linear": False, "circular": True})
    require(axis > 0 and update.rank == cache.rank, "its update or its 'axis' does not fit")
    room, length = cache.shape[axis], update.shape[axis]
    call.builder.require_at_most(length, room)
    starts = scalar(call.builder, 0, DType.i64) if given is None else given.cast(DType.i64)
    starts = starts.broadcast(cache.shape[:1]).reshape((cache.shape[0], *(1,) * (cache.rank - 1)))
    starts = starts if wraps else gathers.checked(starts, room - length + 1)
    offsets = (iota(call.builder, room, cache.rank - 1 - axis) - starts).apply("Mod", room)
    padded = layout.pad_constant(update, axis, (0, 1 - ar.minimum(length, 1)), (0, 0))
    written = gathers.take_along_axis(padded, where(offsets < length, offsets, 0), axis)
    return where(offsets < length, written.broadcast(cache.shape), cache)


CONVERTERS: dict[str, Converter] = {
    "Concat": lambda call: layout.concat(call.inputs, call.x.axis(call["axis"])),
    "Gather": _gather,
    "GatherElements": _gather_elements,
    "GatherND": _gather_nd,
    "OneHot": _one_hot,
    "Pad": _pad,
    "ReverseSequence": _reverse_sequence,
    "Slice": _slice,
    "Split": _split,
    "TensorScatter": _tensor_scatter,
    "TfIdfVectorizer": _count_ngrams,
    "Trilu": _trilu,
}
