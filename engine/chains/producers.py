"""What the rules are told of a plan: where its kernels can be cut, and what each slice reads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

from saturant.engine.chains.folds import divisible_loops
from saturant.graph import plan as p
from saturant.graph.ops.mixes import row_cycle
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import (
    Axis,
    Expr,
    Lookup,
    Shape,
    Size,
    SizeCall,
    Symbol,
    as_atom,
    atoms_of,
    axes_of,
    is_index,
    symbols_of,
    terms_of,
)
from saturant.graph.types import TensorType

#: The steps of a kernel that can run on any range of a parallel loop, and cannot fault.
_PLAIN = (p.Load, p.Immediate, p.Apply, p.Accumulate, p.Product, p.MixSum)
_SLICE = Symbol("")
#: Along the lanes of vectors a slice has this many positions, which fill any panel.
_RUN = 64


class Pitch(NamedTuple):
    """The slice g holds `period` positions from `period * g + phase`, where a tensor has them."""

    period: int
    phase: Size

    def stripe(self, step: int, before: int, after: int) -> p.Stripe:
        """The positions of a block of slices, with its halo."""
        start, count = self.phase - before * self.period, (before + step + after) * self.period
        return p.Stripe(step * self.period, start, count)


class _Loop(NamedTuple):
    """How a kernel moves on an axis of a result: `scale` positions in `trips`, from `offset`."""

    axis: Axis | None
    scale: int
    offset: Size
    unit: int
    """Its ranges start at multiples of this."""
    trips: int = 1

    @property
    def span(self) -> int:
        """The positions of one unit."""
        return self.scale * self.unit // self.trips


class Reach(NamedTuple):
    """The slice g reads from `stride * g + low` to `stride * g + high`."""

    stride: int
    low: int
    high: int


@dataclass(frozen=True)
class Slicing:
    """A producer, cut along one axis."""

    slices: Size
    loops: tuple[tuple[Axis | None, int, Pitch], ...]
    """For each kernel, the loop that is cut, its unit, and its values in each slice."""
    tensors: Mapping[int, tuple[int, Pitch]]
    """For each result, the axis that is cut, and its positions in each slice. A fold has none."""

    @property
    def primary(self) -> tuple[int, Pitch]:
        return next(iter(self.tensors.values()))

    @cached_property
    def is_fixed(self) -> bool:
        """Whether it has the same slices at any sizes."""
        loops = (x for axis, _, pitch in self.loops for x in (axis and axis.extent, pitch.phase))
        return not any(isinstance(size, Expr) for size in (self.slices, *loops))


@dataclass(frozen=True, eq=False)
class Producer:
    """The kernels that write one tensor. Several write the bands of a concatenation."""

    numbers: tuple[int, ...]
    """Their places in the plan."""
    kernels: tuple[p.Kernel, ...]
    written: tuple[int, ...]
    reads: tuple[int, ...]
    slicings: Mapping[int, Slicing]
    """By the axis of its first result. The negative keys stand for loops that it folds."""

    @cached_property
    def tensors(self) -> frozenset[int]:
        return frozenset((*self.written, *self.reads))

    def reach(self, axis: int, tensor: int, along: int) -> Reach | None:
        """What a slice reads on one axis of a tensor, if that moves steadily with the slice."""
        found: list[Reach | None] = []
        for kernel, (loop, _, pitch) in zip(self.kernels, self.slicings[axis].loops, strict=True):
            for step in kernel.steps:
                if isinstance(step, p.Load) and step.tensor == tensor:
                    found.append(_reach(step.index[along], loop, pitch) if loop else None)
        return hull(found)


def hull(reaches: Sequence[Reach | None]) -> Reach | None:
    """What covers them all, if all are known and have one stride."""
    known = [reach for reach in reaches if reach]
    if len(known) < len(reaches) or len({reach.stride for reach in known}) != 1:
        return None
    return Reach(known[0].stride, min(x.low for x in known), max(x.high for x in known))


def producers_of(plan: p.KernelPlan) -> list[Producer]:
    """In an order that can run."""
    groups: dict[int, list[int]] = {}
    for number, kernel in enumerate(plan.kernels):
        groups.setdefault(kernel.writes, []).append(number)
    producers, counts = [], set(plan.graph.count_nodes.values())
    for numbers in groups.values():
        kernels = tuple(plan.kernels[number] for number in numbers)
        written = _distinct(x for kernel in kernels for x in kernel.written)
        reads = _distinct(x for kernel in kernels for x in kernel.reads)
        type = plan.graph.nodes[written[0]].type
        is_plain = all(_is_plain(x, counts) for x in kernels) and set(written).isdisjoint(reads)
        found = ((x, _slicing(kernels, type, x)) for x in memory_order(type) * is_plain)
        slicings = {axis: slicing for axis, slicing in found if slicing}
        if is_plain and len(kernels) == 1:
            folded = enumerate(_folded(kernels[0], plan))
            slicings |= {-1 - number: slicing for number, slicing in folded}
        producers.append(Producer(tuple(numbers), kernels, written, reads, slicings))
    return producers


def memory_order(type: TensorType) -> list[int]:
    """A tensor's axes that are longer than 1, the outermost in memory first."""
    groups = type.encoding.groups if type.encoding else [range(type.rank)]
    return [axis for group in groups for axis in group if type.shape[axis] != 1]


def _distinct(tensors: Iterable[int]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(tensors))


def _is_plain(kernel: p.Kernel, counts: set[int]) -> bool:
    """Its sizes may depend on data, but not its addresses."""
    indices = (i for step in kernel.steps if isinstance(step, p.Load) for i in step.index)
    looks_up = any(isinstance(atom, Lookup) for atom in atoms_of(*indices))
    is_apart = kernel.frame or kernel.is_resident or looks_up or set(kernel.after) - counts
    return not is_apart and all(isinstance(x, _PLAIN) for x in kernel.steps)


def _folded(kernel: p.Kernel, plan: p.KernelPlan) -> Iterator[Slicing]:
    """The cuts along loops that a kernel folds."""
    loads = (x for x in kernel.steps if isinstance(x, p.Load))
    orders = ((x.index, memory_order(plan.graph.nodes[x.tensor].type)) for x in loads)
    lanes = {term for index, order in orders if order for term in terms_of(index[order[-1]])}
    for variable in divisible_loops(kernel):
        is_run = ((variable,), 1) in lanes
        unit = math.lcm(*_periods(kernel, variable), _RUN if is_run else 1)
        yield Slicing(ar.ceildiv(variable.extent, unit), ((variable, unit, Pitch(unit, 0)),), {})


def _slicing(kernels: Sequence[p.Kernel], type: TensorType, axis: int) -> Slicing | None:
    found = [_loop(kernel, kernel.index, axis) for kernel in kernels]
    loops = [loop for loop in found if loop]
    if len(loops) < len(found) or not any(loop.axis for loop in loops):
        return None
    widest = max(loops, key=lambda loop: loop.span)
    is_innermost = memory_order(type)[-1:] == [axis]
    period = math.lcm(widest.span, _RUN if is_innermost else 1)
    whole = Pitch(period, -(-widest.offset % period) if isinstance(widest.offset, int) else 0)
    tensors, cut = {kernels[0].writes: (axis, whole)}, []
    for kernel, own in zip(kernels, loops, strict=True):
        variable, scale, offset, unit, trips = own
        if period % own.span or ar.mod(whole.phase - offset, own.span) != 0:
            return None
        pitch = Pitch(period // scale * trips, ar.floordiv(whole.phase - offset, scale) * trips)
        cut.append((variable, unit, pitch))
        for result in kernel.also:
            sides = ((x, _loop(kernel, result.index, x)) for x in range(len(result.index)))
            side = next(((x, loop) for x, loop in sides if loop and loop.axis == variable), None)
            if side is None or len(kernels) > 1 or not isinstance(side[1].offset, int):
                return None
            along, (_, scale, offset, _, trips) = side
            if pitch.period % trips or ar.mod(pitch.phase, trips) != 0:
                return None
            start = ar.floordiv(pitch.phase, trips) * scale + offset
            tensors[result.tensor] = along, Pitch(pitch.period // trips * scale, start)
    return Slicing(ar.ceildiv(type.shape[axis] - whole.phase, period), tuple(cut), tensors)


def _loop(kernel: p.Kernel, index: Shape, axis: int) -> _Loop | None:
    """The one parallel loop that takes a kernel's stores along an axis, in order."""
    position = index[axis]
    if not is_index(position):
        return _Loop(None, 1, position, 1)
    moving = (term for term in terms_of(position) if any(atom.is_index for atom in term[0]))
    atoms, scale = max(moving, key=lambda term: term[1])
    variable = atoms[0]
    if isinstance(variable, SizeCall) and variable.function == "div" and position == variable.expr:
        # One loop fills several axes, as a product's columns do a tensor's heads.
        divided, trips = as_atom(variable.operands[0]), variable.operands[1]
        if not isinstance(divided, Axis) or divided not in kernel.rows or isinstance(trips, Expr):
            return None
        return _Loop(divided, 1, 0, math.lcm(trips, *_periods(kernel, divided)), trips)
    if len(atoms) > 1 or not isinstance(variable, Axis) or variable not in kernel.rows:
        return None
    rest = position - variable.expr * scale
    low, high = ar.bounds(rest)
    if low is None or high is None or not ar.at_most(high - low + 1, scale):
        return None
    if variable in axes_of(rest, *index[:axis], *index[axis + 1 :]):
        return None
    return _Loop(variable, scale, low, math.lcm(*_periods(kernel, variable)))


def _periods(kernel: p.Kernel, variable: Axis) -> Iterator[int]:
    """The runs of a loop that stay together: a panel, a mix's tile, or what it is divided by."""
    for step in kernel.steps:
        if isinstance(step, p.Product) and (variable,) in (step.n[-1:], step.k[-1:]):
            yield _RUN
        if isinstance(step, p.MixSum):
            yield from (x.span for x in map(row_cycle, step.rows) if x and x.axis == variable)
        for atom in atoms_of(*step.index) if isinstance(step, p.Load) else ():
            if isinstance(atom, SizeCall) and atom.function in ("div", "mod"):
                dividend, divisor = atom.operands
                if dividend == variable.expr and isinstance(divisor, int):
                    yield divisor


@lru_cache(1 << 12)
def _reach(index: Size, loop: Axis, pitch: Pitch) -> Reach | None:
    if loop not in axes_of(index):
        return None
    within = Axis(-1, pitch.period).expr if pitch.period > 1 else 0
    moved = ar.substitute(index, {loop: _SLICE.expr * pitch.period + pitch.phase + within})
    stride, rest = ar.split(moved, _SLICE)
    if not isinstance(stride, int) or stride < 1 or symbols_of(rest):
        return None
    low, high = ar.bounds(rest)
    return Reach(stride, low, high) if isinstance(low, int) and isinstance(high, int) else None
