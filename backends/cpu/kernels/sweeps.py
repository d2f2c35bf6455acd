"""Covers a range with vectors: wide ones first, and a partial one for what remains."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from saturant.backends.cpu.kernels.flow import State
from saturant.backends.cpu.kernels.lanes import Lanes, picks_lanes
from saturant.backends.cpu.kernels.loops import LoopRange, Loops, call
from saturant.graph.dtypes import DType
from saturant.graph.records import dataclass
from saturant.graph.sizes.arithmetic import content
from saturant.graph.sizes.expr import Axis, axes_of
from saturant.graph.sizes.strides import is_scattered
from saturant.lowering.ir import Instruction, LoopBody, Read, Total, cost, own_axes

#: A body runs on this many registers at once if it costs at most the key.
_UNROLLING = {16: 4, 160: 2}
#: The most registers for one value, and the most lanes.
_MOST_REGISTERS, _MOST_LANES = 4, 64
#: The most lanes that are gathered one by one.
_MOST_GATHERED = 8
#: The work for each gathered lane below which vectors gain nothing over scalars.
_GATHER_COST = 3
#: The narrowest vectors and elements that processors mask; the rest go lane by lane.
_MASKED_VECTOR_BYTES, _MASKED_ELEMENT_BYTES = 32, 4


@dataclass(frozen=True)
class Widths:
    """The lanes of the loops over a range, widest first, and whether a mask covers the rest."""

    lanes: tuple[int, ...]
    masks: bool


def _moving(body: LoopBody, axis: Axis) -> list[Instruction]:
    """The steps that vary along an axis."""
    moves: list[bool] = []
    for step in body.steps:
        own = isinstance(step, Total) or axis in own_axes(step)
        moves.append(own or any(moves[arg] for arg in step.args))
    return [step for step, moving in zip(body.steps, moves, strict=True) if moving]


def choose_widths(
    code: Loops, body: LoopBody, axis: Axis, part: LoopRange, folds: bool = False
) -> Widths:
    """The vectors for a body. One that `folds` needs several, to hide each addition's delay."""
    vector_bytes, moving = code.target.vector_bytes, _moving(body, axis)
    sizes = [step.dtype.bytes for step in moving if step.dtype is not DType.bool]
    sizes += [store.buffer.dtype.bytes for store in body.stores if not sizes]
    narrowest, widest = min(sizes, default=4), max(sizes, default=4)
    most = min(_MOST_REGISTERS * vector_bytes // widest, _MOST_LANES)
    native = min(vector_bytes // narrowest, most)
    work = sum(map(cost, moving))
    unrolling = next((n for limit, n in _UNROLLING.items() if work <= limit), 1)
    wide = min(native * unrolling, most)

    apart = [
        x
        for x in body.accesses
        if not (isinstance(x, Read) and picks_lanes(x.buffer, x.address, axis))
    ]

    def scattered(lanes: int) -> int:
        run = 1 if content(part.start) % lanes else lanes
        return sum(is_scattered(access.address, axis, run) for access in apart)

    gathers = scattered(min(native, 4))
    if gathers and not folds and work < gathers * (_GATHER_COST + 2) * 2:
        return Widths((1,), masks=False)
    while wide > 1 and (scattered(wide) > gathers or wide >= 2 * part.most):
        wide //= 2
    if gathers:
        wide = min(wide, native, _MOST_GATHERED)
    accessed = [x.buffer.dtype.bytes for x in body.accesses if axis in axes_of(x.address)]
    masks = (
        vector_bytes >= _MASKED_VECTOR_BYTES and min(accessed, default=8) >= _MASKED_ELEMENT_BYTES
    )
    return Widths(tuple(dict.fromkeys((wide, min(native, wide)))), masks)


def sweep(
    code: Loops,
    axis: Axis,
    part: LoopRange,
    widths: Widths,
    state: State | None = None,
    narrow: Callable[[int], None] = lambda lanes: None,
) -> Iterator[Lanes]:
    """Loops that take an axis through a range that is not empty.

    `narrow` is told the lanes of each loop before it, so that it can make `state` as wide.
    """
    start, left = part.start, part.count
    exact = isinstance(left, int) or widths.masks
    for lanes in widths.lanes if exact else dict.fromkeys((*widths.lanes, 1)):
        narrow(lanes)
        aligned = content(start) % lanes == 0
        trips = call("div", left, lanes)
        for number in code.count(trips, state):
            code.at[axis] = start + number * lanes
            yield Lanes(code, axis, lanes, lanes, aligned)
        if part.unit % lanes == 0:
            return
        start, left = start + trips * lanes, call("mod", part.count, lanes)
    while isinstance(left, int) and lanes >= 2 * left:
        lanes //= 2
    narrow(lanes)
    for _ in code.when([left], state):
        code.at[axis] = start
        yield Lanes(code, axis, lanes, left, aligned)


def sweep_body(code: Loops, body: LoopBody, axis: Axis, part: LoopRange) -> Iterator[Lanes]:
    """`sweep` with the vectors that suit a body."""
    return sweep(code, axis, part, choose_widths(code, body, axis, part))
