"""The phases of scatters and sorts, and the lowering of kernels whose frame is `Lines`.

A sort orders signed integers alone. A map turns each element into such a key as it computes it,
and another turns the keys back as it stores them.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from saturant.graph import plan as p
from saturant.graph.dtypes import FLOATS, UNSIGNED, DType, Scalar
from saturant.graph.ops.lines import MAX_SORTED, REPLACE
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import ceildiv, div, maximum, minimum, round_up, share
from saturant.graph.sizes.expr import Axis, Lookup, Shape, Size, axes_of
from saturant.graph.sizes.maps import unflatten
from saturant.lowering.ir import (
    BlockSpan,
    Const,
    Instruction,
    LoopBody,
    MapPhase,
    Phase,
    Read,
    Scratch,
    Store,
)
from saturant.lowering.kernels.bodies import Bodies
from saturant.lowering.kernels.scans import BLOCKS_PER_THREAD, GRAIN
from saturant.lowering.kernels.tiling.common import extent_of

#: The keys past the end of a line that a sort may read, and write back as they were.
SORT_OVERRUN = 128
#: A block sorts as many short lines as have this many keys, which stay in the first cache.
_BLOCK_KEYS = 1 << 11
#: To pass over an update for another block takes about as long as to store this many elements.
_PASSING = 64
#: The fewest adjacent bytes of each slice that a block scatters to.
_NARROWEST = 256
_POSITION_BITS = 32

Loops = tuple[tuple[BlockSpan, ...], tuple[Phase, ...]]


@dataclass(frozen=True)
class ScatterPhase:
    """Runs `fill`. Then at each point of `outer`, `along` and `inner` it updates one element.

    `term` computes the value of `store`, and the lookup in its address. Its steps up to
    `place` are those of that lookup alone. A block stores only in its own part of `axis`. If that
    is not the whole, the lookup does not vary with `inner`.
    """

    guard: Shape
    fill: MapPhase
    outer: tuple[Axis, ...]
    along: Axis
    inner: tuple[Axis, ...]
    axis: Axis | None
    reduction: str
    term: LoopBody
    place: int
    store: Store

    def lines(self) -> Iterator[str]:
        yield from self.fill.lines()
        loops = (f"{x} < {x.extent}" for x in (*self.outer, self.along, *self.inner))
        yield f"scatter ({', '.join(loops)})" + f" within the block's {self.axis}" * bool(self.axis)
        yield from self.term.lines()
        element, value = f"{self.store.buffer}[{self.store.address}]", f"v{self.store.value}"
        combined = value if self.reduction == REPLACE else f"{self.reduction}({element}, {value})"
        yield f"  {element} = {combined}"


@dataclass(frozen=True)
class SortPhase:
    """Puts the least `count` of `length` keys first, in order, in each of the block's `line`s.

    The lines start `pitch` apart, and what follows those keys in one is left undefined. A key is
    a word or, with a `stride`, a pair: the second lies so far after the first, and no two pairs are
    equal. `spare` has room for a line and its overrun, laid out in the same way.
    """

    guard: Shape
    line: Axis
    keys: Scratch
    spare: Scratch
    pitch: Size
    stride: Size | None
    length: Size
    count: Size

    def lines(self) -> Iterator[str]:
        kind = "words" if self.stride is None else "pairs"
        yield f"sort {self.count} of {self.length} {kind} in {self.keys}, for each {self.line}"


def lower_lines(bodies: Bodies, threads: int) -> Loops:
    """The grid and the phases of a kernel whose frame is `Lines`."""
    kernel, gpu = bodies.kernel, bodies.plan.target.gpu
    step, workers = kernel.steps[kernel.result], gpu.multiprocessors if gpu else threads
    if isinstance(step, p.Ordered):
        return _sort(bodies, step)
    if isinstance(step, p.Update):
        return _scatter(bodies, step, workers)
    copy = _fill(bodies, kernel.result)  # It loads its result.
    return _grid(bodies, kernel.axes, {}, extent_of(kernel.axes), workers), (copy,)


def _guard(*axes: Axis) -> Shape:
    return tuple(x.extent for x in axes if not ar.at_most(1, x.extent))


def _fill(bodies: Bodies, value: int) -> MapPhase:
    axes = bodies.kernel.axes
    return MapPhase(_guard(*axes), axes, bodies.body((), [bodies.store(value)])[0])


def _grid(
    bodies: Bodies, free: Sequence[Axis], costly: Mapping[Axis, Size], work: Size, workers: int
) -> tuple[BlockSpan, ...]:
    """Cuts each axis in turn until there are enough blocks.

    One that is `costly` has at most so many parts, and only while some worker has no block.
    """
    blocks: Size = 1
    spans = []
    for axis, most in ({x: x.extent for x in free} | dict(costly)).items():
        wanted = minimum(div(work, GRAIN), workers * (1 if axis in costly else BLOCKS_PER_THREAD))
        parts = maximum(minimum(most, ceildiv(wanted, blocks)), 1)
        if parts != 1 and workers > 1:
            tile = share(axis.extent, parts, 1)
            # An empty axis has a block too, which finds that no index is in range.
            spans.append(BlockSpan(axis, bodies.axis(maximum(ceildiv(axis.extent, tile), 1)), tile))
            blocks *= parts
    return tuple(spans)


def _scatter(bodies: Bodies, step: p.Update, workers: int) -> Loops:
    index, update, base = step.args
    axes, axis, along = bodies.kernel.axes, step.axis, step.along
    outer = tuple(x for x in axes if x.number > axis.number)
    inner = tuple(x for x in axes if x.number < axis.number)
    fill = _fill(bodies, base)
    term, (place, value) = bodies.body((index, update))
    located = term.steps[place]
    assert isinstance(located, p.Locate)
    store = bodies.store(value, {axis: located.lookup.expr})
    # Blocks that share a line each go through all of its updates, and blocks that share a slice
    # each find its place.
    touched = (axis.extent + along.extent) * extent_of(inner)
    limits: dict[Axis, Size] = {}
    if axes_of(located.lookup.expr).isdisjoint(inner) and axis in axes:
        limits[axis] = div(touched, maximum(along.extent, 1) * _PASSING)
    for at, x in enumerate(inner):
        runs = div(extent_of(inner[at:]) * step.dtype.bytes, _NARROWEST)
        limits[x] = minimum(runs, x.extent)
    grid = _grid(bodies, outer, limits, touched * extent_of(outer), workers)
    cut = axis if any(span.axis == axis for span in grid) else None
    loops = _guard(*outer, *inner), fill, outer, along, inner, cut
    return grid, (ScatterPhase(*loops, step.reduction, term, place, store),)


class BodyWriter:
    """A loop body as it is written."""

    def __init__(self, *steps: Instruction) -> None:
        self.steps = list(steps)

    def add(self, step: Instruction) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def apply(self, function: str, x: int, *numbers: float) -> int:
        """A function of a step and some numbers, which keeps its dtype."""
        dtype = self.steps[x].dtype
        others = [self.add(Const(dtype, Scalar.of(number, dtype))) for number in numbers]
        return self.add(p.Apply(dtype, function, (x, *others)))

    def join(self, function: str, *args: int) -> int:
        return self.add(p.Apply(self.steps[args[-1]].dtype, function, args))

    def convert(self, x: int, dtype: DType) -> int:
        """Between a float and a word the bits stay, and otherwise the value does, or wraps."""
        function = "BitCast" if FLOATS & {dtype, self.steps[x].dtype} else "Cast"
        return x if self.steps[x].dtype is dtype else self.add(p.Apply(dtype, function, (x,)))

    def flipped(self, word: int, dtype: DType) -> int:
        """The bits of an element as a word that orders as it does, or the other way round."""
        width = 8 * self.steps[word].dtype.bytes
        if dtype in FLOATS:
            sign = self.apply("ShiftRight", word, width - 1)
            return self.join("BitwiseXor", word, self.apply("BitwiseAnd", sign, _top(width)))
        is_full = dtype in UNSIGNED and 8 * dtype.bytes == width
        return self.apply("BitwiseXor", word, ~_top(width)) if is_full else word

    def body(self, *stores: Store) -> LoopBody:
        return LoopBody(tuple(self.steps), stores)


def _top(width: int) -> int:
    return (1 << width - 1) - 1


@dataclass(frozen=True)
class SortKeys:
    """How elements of a dtype become the keys of a `SortPhase`, and back.

    A position makes each key differ from all others, and so the order stable. It is the low half of
    a word whose high half is the key, or else the second word of a pair.
    """

    dtype: DType
    descends: bool
    has_positions: bool

    @property
    def _narrow(self) -> DType:
        return DType.i64 if self.dtype.bytes == 8 else DType.i32

    @property
    def word(self) -> DType:
        return DType.i64 if self.has_positions else self._narrow

    @property
    def is_pair(self) -> bool:
        return self.has_positions and self._narrow is self.word

    def phase(
        self, bodies: Bodies, guard: Shape, line: Axis, held: Size, pitch: Size, *counts: Size
    ) -> SortPhase:
        """The sort of `held` lines at a time, in new scratch. `counts` are its length and count."""
        stride, is_pair = held * pitch + SORT_OVERRUN, self.is_pair
        keys = spare = bodies.scratch(self.word, stride * (1 + is_pair))
        if not bodies.plan.target.gpu:
            spare = bodies.scratch(self.word, stride * is_pair + pitch + SORT_OVERRUN)
        return SortPhase(guard, line, keys, spare, pitch, stride if is_pair else None, *counts)

    def write(
        self, body: BodyWriter, x: int, sort: SortPhase, at: Size, place: Size
    ) -> list[Store]:
        """The stores of the key of an element, which has that place in its line."""
        is_float, narrow = self.dtype in FLOATS, self._narrow
        if is_float and self.has_positions:
            x = body.apply("Add", x, 0.0)  # -0 becomes 0.
        key = body.flipped(body.convert(x, narrow), self.dtype)
        if is_float:
            is_nan = body.add(p.Apply(DType.bool, "IsNaN", (x,)))
            greatest = body.add(Const(narrow, Scalar.of(_top(8 * narrow.bytes), narrow)))
            key = body.join("Where", is_nan, greatest, key)
        key = body.apply("BitwiseNot", key) if self.descends else key
        if not self.has_positions:
            return [Store(sort.keys, at, key)]
        position = body.add(Const(self.word, place))
        if sort.stride is not None:
            return [Store(sort.keys, at, key), Store(sort.keys, at + sort.stride, position)]
        high = body.apply("ShiftLeft", body.convert(key, self.word), _POSITION_BITS)
        return [Store(sort.keys, at, body.join("BitwiseOr", high, position))]

    def read(self, body: BodyWriter, sort: SortPhase, at: Size) -> int:
        """The position in a key that has one, or else its element."""
        key = body.add(Read(self.word, sort.keys, at + (sort.stride or 0)))
        if self.has_positions:
            return key if self.is_pair else body.apply("BitwiseAnd", key, MAX_SORTED - 1)
        key = body.apply("BitwiseNot", key) if self.descends else key
        return body.convert(body.flipped(key, self.dtype), self.dtype)


def _sort(bodies: Bodies, step: p.Ordered) -> Loops:
    axis, along, target = step.axis, step.along, bodies.plan.target
    others = [x for x in bodies.kernel.axes if x != axis]
    line = bodies.axis(extent_of(others))
    coordinates = unflatten(line.expr, tuple(x.extent for x in others))
    bodies.variables.update(zip(others, coordinates, strict=True))
    term, (x,) = bodies.body(step.args)
    keys = SortKeys(term.steps[x].dtype, step.descends, step.gives_positions)

    pitch = along.extent if target.gpu else round_up(along.extent, target.lanes(keys.word))
    tile = maximum(minimum(div(_BLOCK_KEYS, maximum(pitch, 1)), line.extent), 1)
    span = BlockSpan(line, bodies.axis(ceildiv(line.extent, tile)), tile)
    guard = _guard(axis, along)
    sort = keys.phase(bodies, guard, line, tile, pitch, along.extent, axis.extent)
    start = 0 if line.extent == 1 else (line.expr - span.start) * pitch

    first, last = BodyWriter(*term.steps), BodyWriter()
    stores = keys.write(first, x, sort, start + along.expr, along.expr)
    if keys.has_positions and not keys.is_pair and not ar.at_most(along.extent, MAX_SORTED - 1):
        length, fault = first.add(Const(DType.i64, along.extent)), bodies.faults.index(step.node)
        first.add(
            p.Locate(DType.i64, Lookup(bodies.field().tensor, (), MAX_SORTED), fault, (length,))
        )
    result = keys.read(last, sort, start + axis.expr)
    return (span,), (
        MapPhase(guard, (line, along), first.body(*stores)),
        sort,
        MapPhase(guard, (line, axis), last.body(bodies.store(result))),
    )
