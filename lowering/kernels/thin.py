"""Products with so few rows that a packed copy of the right operand would cost more than they do.

One token's attention is such a product twice over. It waits for memory, so each element of the
right operand is read once, where it lies, and serves all the rows from a register. So it is with
a few tokens and a matrix of weights that is an input.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from saturant.graph.dtypes import FLOATS
from saturant.graph.plan import Apply
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import FEW_ROWS, FEW_ROWS_WIDTH, is_large, minimum, round_up
from saturant.graph.sizes.expr import Axis, Shape, Size, product, symbols_of
from saturant.graph.sizes.maps import flatten
from saturant.graph.target import Target
from saturant.lowering.ir import (
    BlockSpan,
    Const,
    ContractPhase,
    Limit,
    LoopBody,
    MapPhase,
    Matrix,
    Phase,
    Read,
    Slot,
)
from saturant.lowering.kernels.arena import Arena

#: The most columns whose sums are finished together. Each row of sums has room for a last group.
ABREAST = 8
#: The tallest tile, and the most such tiles that are few.
_TALLEST, _TILES = 3, 4
_FEWEST_LANES = 4
#: Sums in a cache line.
_LINE = 16


@dataclass(frozen=True)
class ThinPhase:
    """At each point of batch, m and n, stores in `sums` the sum over k of `left` times `right`.

    The right operand is the last step of a body, whose reads are contiguous `along` n or k. That
    axis is a multiple of `lanes`, and if it is k, then `left` is contiguous along it too. `sums`
    has room for whole tiles of `height` rows, and for whole groups of `ABREAST` columns.
    """

    guard: Shape
    batch: Axis
    m: Axis
    n: Axis
    k: Axis
    along: Axis
    lanes: int
    height: int
    left: Read
    right: LoopBody
    sums: Read
    limit: Limit | None
    """Of k. A tile's rows are all in one of its groups."""
    ahead: tuple[Matrix, ...]

    def lines(self) -> Iterator[str]:
        axes = ", ".join(f"{x} < {x.extent}" for x in (self.batch, self.m, self.n))
        yield f"thin contract ({axes}) over ({self.k} < {self.k.extent}), along {self.along}"
        yield from [str(self.limit)] if self.limit else []
        yield from self.right.lines()
        yield f"  {self.sums} = Add of {self.left} * v{len(self.right.steps) - 1}"


@dataclass(frozen=True)
class PassingPhase(ThinPhase):
    """A `ThinPhase` that goes once through a block's columns of large `sources`, as those lie.

    Along n it takes any number of columns, and has no tiles.
    """

    sources: tuple[Matrix, ...]


def with_passing_form(
    phases: Sequence[Phase],
    right: LoopBody,
    lying: tuple[Matrix, ...],
    spans: Sequence[BlockSpan],
    target: Target,
    arena: Arena,
) -> list[Phase]:
    """`with_thin_form` for a product whose blocks share out the columns of `lying` matrices."""
    *before, tiled = phases
    assert isinstance(tiled, ContractPhase)
    (k,), n, rows, dtype = tiled.k, tiled.n, tiled.m.extent, tiled.left.dtype
    along, lanes = lying[0].along, target.lanes(dtype)
    if ar.at_most(FEW_ROWS + 1, rows) or not is_large(n.extent * k.extent, dtype, target):
        return list(phases)
    if along == k:
        lanes = math.gcd(ar.content(k.extent), lanes) * (ar.stride(tiled.left.address, k) == 1)
    if dtype not in FLOATS or tiled.limit or any(x.along != along for x in lying):
        return list(phases)
    if lanes < min(_FEWEST_LANES, target.lanes(dtype)):
        return list(phases)
    most = rows if isinstance(rows, int) else FEW_ROWS
    height = 1 if along == n else _height(most, range(_TALLEST, 0, -1))
    # An odd number of lines keeps the rows out of each other's sets of the first cache.
    pitch = round_up(minimum(spans[2].tile, FEW_ROWS_WIDTH), 2 * _LINE) + _LINE
    room = spans[0].tile, round_up(most, height), pitch
    index = tuple(span.axis.expr - span.start for span in spans)
    sums = Read(dtype, arena.scratch(dtype, product(room)), flatten(index, room))
    few, many = ([] if isinstance(x, int) else [x] for x in (most + 1 - rows, rows - most))
    guard, axes = (*tiled.guard, *few), (tiled.batch, tiled.m, n)
    operands = tiled.left, right, sums
    thin = PassingPhase(guard, *axes, k, along, lanes, height, *operands, None, (), lying)
    tall = [replace(tiled, guard=(*tiled.guard, *many))] if many else []
    return [*before, *tall, thin, MapPhase(guard, axes, tiled.body.on(sums))]


def _height(rows: int, heights: Iterable[int]) -> int:
    """That of the tiles which cover so many rows soonest."""
    return min(heights, key=lambda x: math.ceil(rows / x) * (x + 1))


def with_thin_form(
    phases: Sequence[Phase],
    right: LoopBody,
    spans: Sequence[BlockSpan],
    columns: Size,
    target: Target,
    arena: Arena,
) -> list[Phase]:
    """A product's phases, with others that take their place at sizes where its rows are few.

    The last is its own, after any that pack its operands. `right` computes the right operand,
    which has up to so many `columns`.
    """
    *packing, tiled = phases
    if not isinstance(tiled, ContractPhase) or not (found := _lanes(tiled, right, target)):
        return list(phases)
    rows, unit = tiled.m.extent, ar.content(tiled.m.extent)
    height = _height(unit, (x for x in range(1, _TALLEST + 1) if target.tile_rows % x == 0))
    most = max(unit, _TILES * height) if unit <= FEW_ROWS else 0
    is_packing = [_stores_to(phase, tiled.right) for phase in packing]
    if not most or not (any(is_packing) if isinstance(rows, int) else _outgrows(tiled)):
        return list(phases)
    sums = _sums(tiled, spans, (round_up(most, height), round_up(columns, 2 * ABREAST)), arena)
    few, many = ([] if isinstance(x, int) else [x] for x in (most + 1 - rows, rows - most))
    guard, k = (*tiled.guard, *few), tiled.k[0]
    limit = tiled.limit if tiled.limit and tiled.limit.axis == k else None
    axes, (along, lanes), left = (tiled.batch, tiled.m, tiled.n), found, tiled.left
    thin = ThinPhase(guard, *axes, k, along, lanes, height, left, right, sums, limit, tiled.ahead)
    finish = MapPhase(guard, axes, tiled.body.on(sums))
    own: list[Phase] = []
    for phase, is_tall in zip(phases, (*is_packing, True), strict=True):
        if many or not is_tall:
            own.append(replace(phase, guard=(*phase.guard, *many * is_tall)))  # type: ignore[type-var]
    return [*own, thin, finish]


def _stores_to(phase: Phase, operand: Read) -> bool:
    stores = phase.body.stores if isinstance(phase, MapPhase) else ()
    return any(store.buffer == operand.buffer for store in stores)


def _outgrows(tiled: ContractPhase) -> bool:
    """Whether the right operand can be large while the rows are few."""
    return not symbols_of(tiled.n.extent, tiled.k[0].extent) <= symbols_of(tiled.m.extent)


def _lanes(tiled: ContractPhase, right: LoopBody, target: Target) -> tuple[Axis, int] | None:
    """The axis along which the right operand lies in whole vectors, and their lanes."""
    reads = [step for step in right.steps if isinstance(step, Read)]
    is_plain = all(isinstance(step, Read | Const | Apply) for step in right.steps)
    is_given = all(isinstance(read.buffer, Slot) for read in reads)
    if not (is_plain and is_given) or tiled.left.dtype not in FLOATS or len(tiled.k) != 1:
        return None
    for axis, others in ((tiled.n, []), (tiled.k[0], [tiled.left])):
        strides = {ar.stride(read.address, axis) for read in reads}
        strides.update(ar.stride(read.address, axis) or None for read in others)
        if isinstance(axis.extent, int) and axis.extent and strides - {0} == {1}:
            lanes = math.gcd(axis.extent, target.lanes(tiled.left.dtype))
            lanes = lanes if axis == tiled.n else min(lanes, ABREAST)
            is_cut = axis != tiled.n and tiled.limit and tiled.limit.axis == axis
            return (axis, lanes) if lanes >= _FEWEST_LANES and not is_cut else None
    return None


def _sums(tiled: ContractPhase, spans: Sequence[BlockSpan], room: Shape, arena: Arena) -> Read:
    (batch, m), dtype = spans, tiled.left.dtype
    shape = batch.tile, *room
    index = batch.axis.expr - batch.start, m.axis.expr - m.start, tiled.n.expr
    return Read(dtype, arena.scratch(dtype, math.prod(shape)), flatten(index, shape))
