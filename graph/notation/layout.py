"""Translations that move elements: reshaping, slicing, joining, padding and tiling."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.notation.tensor import Operand, Tensor, axes_in, iota
from saturant.graph.ops import core, named
from saturant.graph.ops.base import require
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, format_shape, product

#: No axis is this long, so a slice's bound beyond it means "to the end".
ENDLESS = 1 << 48


def checked_shape(builder: Builder, sizes: Sequence[Size]) -> Shape:
    """Computed sizes as a shape: none may be negative."""
    for size in sizes:
        require(not ar.at_most(size, -1), f"the shape {format_shape(sizes)} has a negative size")
        builder.require_at_most(0, size)
    return tuple(sizes)


def with_size(shape: Sequence[Size], axis: int, size: Size) -> tuple[Size, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])


def reshape(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    """Reshape, where one size may be -1 for whatever is left."""
    given = checked_shape(x.builder, [size for size in sizes if size != -1])
    if len(given) == len(sizes):
        return x.reshape(given)
    known = product(given)
    require(len(given) + 1 == len(sizes), f"the shape {format_shape(sizes)} has more than one -1")
    require(known != 0, f"the -1 in {format_shape(sizes)} could be any size")
    kept = Counter(x.shape) & Counter(given)  # These cancel, even if they may be 0.
    rest = ar.floordiv(*(product((Counter(s) - kept).elements()) for s in (x.shape, given)))
    return x.reshape(rest if size == -1 else size for size in sizes)


def flat(x: Tensor) -> Tensor:
    return x.reshape((product(x.shape),))


def at_least(x: Tensor, rank: int) -> Tensor:
    """With leading axes of size 1, up to this rank."""
    return x.reshape((1,) * (rank - x.rank) + x.shape)


def trailed(x: Tensor, count: int) -> Tensor:
    """With so many axes of size 1 at the end, to broadcast along earlier axes of another tensor."""
    return x.reshape(x.shape + (1,) * count)


def merge(x: Tensor, start: int, stop: int) -> Tensor:
    """The axes in `range(start, stop)` as one."""
    return x.reshape((*x.shape[:start], product(x.shape[start:stop]), *x.shape[stop:]))


def squeeze(x: Tensor, axes: Sequence[int] | None) -> Tensor:
    """Without these axes of size 1, or without all of them."""
    if axes is None:
        static = all(isinstance(size, int) for size in x.shape)
        require(static, f"name the axes to squeeze: a size in {format_shape(x.shape)} may be 1")
        return x.reshape(size for size in x.shape if size != 1)
    dropped = x.axes(axes)
    for axis in dropped:
        x = x.resize(axis, 1)
    return x.reshape(size for axis, size in enumerate(x.shape) if axis not in dropped)


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """With an axis of size 1 at each of these positions of the result."""
    rank, sizes = x.rank + len(axes), iter(x.shape)
    added = axes_in(rank, axes)
    return x.reshape(1 if axis in added else next(sizes) for axis in range(rank))


def transpose(x: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """With the axes in this order, or reversed."""
    axes = tuple(reversed(range(x.rank)) if order is None else axes_in(x.rank, order))
    return x if axes == tuple(range(x.rank)) else x.then(named.Transpose(axes))


def move_axes(x: Tensor, sources: Sequence[int], destinations: Sequence[int]) -> Tensor:
    """With some axes in new places, and the others in their order."""
    require(len(sources) == len(destinations), "each moved axis needs one destination")
    placed = dict(zip(axes_in(x.rank, destinations), axes_in(x.rank, sources), strict=True))
    others = (axis for axis in range(x.rank) if axis not in placed.values())
    return transpose(x, [placed[at] if at in placed else next(others) for at in range(x.rank)])


def is_negative(size: Size) -> Size:
    """1 if the size is negative, otherwise 0."""
    if ar.at_most(size, -1):
        return 1
    return ar.minimum(1, ar.maximum(0, -size))


def _from_front(position: Size, extent: Size) -> Size:
    if isinstance(position, int) and abs(position) >= ENDLESS:
        return extent if position > 0 else -1
    return position + is_negative(position) * extent


def _band(x: Tensor, axis: int, start: Size, extent: Size, step: int = 1) -> Tensor:
    if extent == 0:
        start = 0
    if extent in (0, 1):
        step = 1
    whole = (start, step, extent) == (0, 1, x.shape[axis])
    return x if whole else x.then(named.Slice(axis, start, step, extent))


def slice_axis(
    x: Tensor, axis: int, start: Size | None, stop: Size | None, step: int = 1, floor: int = -1
) -> Tensor:
    """Python's `start:stop:step`. A backward slice's start is clamped at `floor`."""
    require(step != 0, "the step of a slice is 0")
    size, step = x.shape[axis], max(-ENDLESS, min(step, ENDLESS))
    if step > 0:
        first = 0 if start is None else ar.maximum(_from_front(start, size), 0)
        span = (size if stop is None else ar.minimum(_from_front(stop, size), size)) - first
    else:
        first = size if start is None else ar.maximum(_from_front(start, size), floor)
        first = ar.minimum(first, size - 1)
        span = first - (-1 if stop is None else ar.maximum(_from_front(stop, size), -1))
    return _band(x, axis, first, ar.ceildiv(ar.maximum(span, 0), abs(step)), step)


def _offset(x: Tensor) -> tuple[int, int]:
    """The node to which some constant was added to give an integer, and that constant."""
    nodes, at, added = x.builder.nodes, x.node, 0
    while nodes[at].op.name == "Add":
        rest, last = sorted(nodes[at].inputs, key=lambda i: isinstance(nodes[i].op, core.Splat))
        if not isinstance(op := nodes[last].op, core.Splat):
            break
        at, added = rest, added + int(op.value.value)
    return at, added


def bounded(x: Tensor, axis: int, start: Tensor, stop: Tensor) -> Tensor:
    """A forward slice between positions from data, with a size that shows `i:i + 1` to be short."""
    (first, low), (last, high) = _offset(start), _offset(stop)
    if first != last or start.dtype is not DType.i64 or high < low:
        return x
    return _band(x, axis, 0, ar.minimum(x.shape[axis], high - low))


def pick(x: Tensor, axis: int, position: Size) -> Tensor:
    """One position of an axis, which stays with size 1. A negative one counts back."""
    size = x.shape[axis]
    outside = ar.at_most(size, position) or ar.at_most(position, -size - 1)
    require(not outside, f"index {position} is out of range for an axis of size {size}")
    x.builder.require_at_most(-position, size)
    x.builder.require_at_most(position + 1, size)
    return _band(x, axis, _from_front(position, size), 1)


def select(x: Tensor, axis: int, position: Size) -> Tensor:
    """`pick`, without the axis."""
    return squeeze(pick(x, axis, position), [axis])


def unstack(x: Tensor, axis: int, count: int) -> list[Tensor]:
    """Each position of an axis that must have this size."""
    return [select(x.resize(axis, count), axis, at) for at in range(count)]


def flip(x: Tensor, axes: Sequence[int] | None) -> Tensor:
    """Reversed along these axes, or along all."""
    for axis in x.axes(axes):
        x = slice_axis(x, axis, None, None, -1)
    return x


def split(x: Tensor, axis: int, sizes: Sequence[Size]) -> list[Tensor]:
    """Consecutive parts of an axis, whose sizes must add up to it."""
    parts = []
    start: Size = 0
    for size in checked_shape(x.builder, sizes):
        parts.append(_band(x, axis, start, size))
        start += size
    x.builder.require_equal(start, x.shape[axis])
    return parts


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Joined along an axis, as a balanced tree."""
    require(len(parts) > 0, "there is nothing to concatenate")
    if len(parts) == 1:
        return parts[0]
    a, b = concat(parts[: len(parts) // 2], axis), concat(parts[len(parts) // 2 :], axis)
    require(a.rank == b.rank, f"cannot concatenate the ranks {a.rank} and {b.rank}")
    axis = a.axis(axis)
    for other in range(a.rank):
        if other != axis:
            size = a.builder.require_equal(a.shape[other], b.shape[other])
            a, b = a.resize(other, size), b.resize(other, size)
    joined = a.then(core.Concat(axis), b)
    size = ar.without_opposites(joined.shape[axis])
    return joined if size == joined.shape[axis] else _band(joined, axis, 0, size)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    """Joined along a new axis."""
    return concat([unsqueeze(x, [axis]) for x in parts], axis)


def repeat(x: Tensor, axis: int, times: Size, *, whole: bool) -> Tensor:
    """The whole axis, or else each of its elements, several times over."""
    if times == 1:
        return x
    at = axis if whole else axis + 1
    shape = checked_shape(x.builder, (*x.shape[:at], times, *x.shape[at:]))
    return merge(unsqueeze(x, [at]).broadcast(shape), axis, axis + 2)


def _mirror(position: Tensor, period: Size, peak: Size) -> Tensor:
    phase = position.apply("Mod", period)
    return phase.apply("Min", phase.like(peak) - phase)


#: For each mode, the element that a position outside an axis of some size reads.
PAD_MODES: Mapping[str, Callable[[Tensor, Size], Tensor]] = {
    "edge": lambda position, size: position.apply("Max", 0).apply("Min", size - 1),
    "wrap": lambda position, size: position.apply("Mod", size),
    "reflect": lambda position, size: _mirror(position, 2 * size - 2, 2 * size - 2),
    "symmetric": lambda position, size: _mirror(position, 2 * size, 2 * size - 1),
}


def pad_constant(x: Tensor, axis: int, widths: Shape, values: Sequence[Operand]) -> Tensor:
    """With copies of one value before an axis, and of another after it."""
    before, after = (
        [x.like(value).broadcast(with_size(x.shape, axis, width))] if width else []
        for width, value in zip(checked_shape(x.builder, widths), values, strict=True)
    )
    return concat([*before, x, *after], axis)


def crop(x: Tensor, axis: int, before: Size, after: Size) -> Tensor:
    """Without some elements at each end of an axis."""
    return split(x, axis, [before, x.shape[axis] - before - after, after])[1]


def pad_or_crop(x: Tensor, axis: int, widths: Shape, value: Operand) -> Tensor:
    """Padded with a value on each side of an axis, or cropped where the width is negative."""
    padded = pad_constant(x, axis, tuple(ar.maximum(n, 0) for n in widths), (value, value))
    return crop(padded, axis, *(ar.maximum(-n, 0) for n in widths))


def pad_from_inside(x: Tensor, axis: int, widths: Shape, mode: str) -> Tensor:
    """With an axis extended on both sides by its own elements, in one of `PAD_MODES`."""
    before, after = checked_shape(x.builder, widths)
    if before == after == 0:
        return x
    positions = iota(x.builder, before + x.shape[axis] + after) - before
    return x.then(core.Gather(axis), PAD_MODES[mode](positions, x.shape[axis]))


def diagonal_offsets(builder: Builder, rows: Size, columns: Size) -> Tensor:
    """For each element of a matrix, how far right of the main diagonal it lies."""
    return iota(builder, columns) - iota(builder, rows, 1)


def steps(builder: Builder, start: Size, stop: Size, step: Size) -> Tensor:
    """Python's `range` as an i64 tensor. A step that is not known to be below 0 must be above."""
    require(step != 0, "the step of a range is 0")
    span, stride = (start - stop, -step) if ar.at_most(step, 0) else (stop - start, step)
    builder.require_at_most(1, stride)
    positions = iota(builder, ar.ceildiv(ar.maximum(span, 0), stride))
    scaled = positions if step == 1 else positions * step
    return scaled if start == 0 else scaled + start


def gather_points(x: Tensor, axis: int, positions: Sequence[Tensor]) -> Tensor:
    """Index consecutive axes from `axis` by positions that broadcast and are known in range."""
    flat, stop = positions[0], axis + len(positions)
    for position, size in zip(positions[1:], x.shape[axis + 1 : stop], strict=True):
        flat = flat * size + position
    return merge(x, axis, stop).then(core.Gather(axis), flat)
