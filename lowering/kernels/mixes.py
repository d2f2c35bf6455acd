"""Kernels with mixes. The loops that pick a mix's rows are unrolled, so one point of the kernel
reads a whole tile once, shares the sums along each axis, and stores the whole result.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from saturant.graph import plan as p
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.ops.mixes import RowCycle, row_cycle
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes import strides
from saturant.graph.sizes.expr import Atom, Axis, Lookup, Shape, Size, as_atom, atoms_of, axes_of
from saturant.lowering.ir import Instruction, LoopBody, MapPhase, Read, Store
from saturant.lowering.kernels.axes import Variables
from saturant.lowering.kernels.nest import LoopNest


class _Position(NamedTuple):
    """Where an unrolled loop variable stands, or one that a mix binds."""

    offset: int
    """Within its tile."""
    values: tuple[tuple[Atom, Size], ...]
    """Of the variable, and of its digits that number the tile."""


_Point = Mapping[Axis, _Position]


def has_mixes(kernel: p.Kernel) -> bool:
    return any(isinstance(step, p.MixSum) for step in kernel.steps)


class Unrolling:
    """Makes `kernel`, which has no mix, from one that has.

    A kernel stores each tensor once, so its last steps stand for the stores: each is a copy of a
    value and a load from where that goes. `phase` makes them stores once they have addresses.
    """

    def __init__(self, kernel: p.Kernel, variables: Variables) -> None:
        self._given = kernel.steps
        self._free = _free_axes(kernel.steps)
        self._locates: dict[Atom, int] = {
            step.lookup: at for at, step in enumerate(kernel.steps) if isinstance(step, p.Locate)
        }
        self._steps: dict[p.KernelOp, int] = {}
        self._values: dict[object, int] = {}
        cycles = self._cycles = _cycles(kernel)
        tiles = {x: variables.new(_tile_count(cycle)) for x, cycle in cycles.items()}
        stores: list[p.KernelOp] = []
        for places in itertools.product(*(_places(cycles[x], tiles[x]) for x in cycles)):
            point = dict(zip(cycles, places, strict=True))
            for check in self._locates.values():
                self._value(check, point)
            for result in reversed(kernel.results):
                dtype, value = kernel.steps[result.value].dtype, self._value(result.value, point)
                index = _index(result.index, point)
                stores += [p.Apply(dtype, "Cast", (value,)), p.Load(dtype, result.tensor, index)]
        self._stores = len(stores) // 2
        axes = tuple(x for x in (tiles.get(x, x) for x in kernel.axes) if x.extent != 1)
        steps = (*self._steps, *stores)
        self.kernel = replace(
            kernel, axes=axes, rows=axes, steps=steps, result=value, index=index, also=()
        )

    def phase(self, nest: LoopNest, axes: tuple[Axis, ...]) -> MapPhase:
        """The one phase of the nest that `kernel` was translated to."""
        steps = [step for step in nest.steps if isinstance(step, Instruction)]
        steps, tail = steps[: -2 * self._stores], steps[-2 * self._stores :]
        stores = tuple(
            Store(place.buffer, place.address, copy.args[0])
            for copy, place in zip(tail[::2], tail[1::2], strict=True)
            if isinstance(place, Read)
        )
        reads = [step.address for step in steps if isinstance(step, Read)]
        order = strides.loop_order(axes, reads, [nest.store.address])
        return MapPhase((), order, LoopBody(tuple(steps), stores))

    def _add(self, step: p.KernelOp) -> int:
        return self._steps.setdefault(step, len(self._steps))

    def _value(self, position: int, point: _Point) -> int:
        key = position, tuple(point.get(axis) for axis in self._free[position])
        if key not in self._values:
            self._values[key] = self._unrolled(self._given[position], point)
        return self._values[key]

    def _unrolled(self, step: p.KernelOp, point: _Point) -> int:
        for atom in atoms_of(*_sizes(step)):
            if atom in self._locates and not (isinstance(step, p.Locate) and atom == step.lookup):
                self._value(self._locates[atom], point)
        if isinstance(step, p.MixSum):
            return self._mix(step, point, len(step.axes))
        args = tuple(self._value(arg, point) for arg in step.args)
        match step:
            case p.Load():
                return self._add(replace(step, index=_index(step.index, point)))
            case p.Immediate(_, value) if not isinstance(value, Scalar):
                return self._add(replace(step, value=_index((value,), point)[0]))
            case p.Locate():
                lookup = as_atom(_index((step.lookup.expr,), point)[0])
                assert isinstance(lookup, Lookup)
                return self._add(replace(step, lookup=lookup, args=(args[0],)))
        return self._add(replace(step, args=args))  # type: ignore[arg-type]

    def _mix(self, mix: p.MixSum, point: _Point, count: int, bound: tuple[int, ...] = ()) -> int:
        """The mix along its first `count` axes, where the others stand at `bound`."""
        if not count:
            inner = {x: _Position(i, ((x, i),)) for x, i in zip(mix.axes, bound, strict=True)}
            return self._value(mix.args[0], {**point, **inner})

        def of_row(number: int) -> int:
            terms = [
                (entry, self._mix(mix, point, count - 1, (column, *bound)))
                for column, entry in enumerate(mix.matrix[number])
                if entry
            ]
            return self._sum(mix.dtype, sorted(terms, key=lambda term: term[0] != 1))

        row = mix.rows[count - 1]
        if isinstance(row, int):
            return of_row(row)
        cycle = row_cycle(row)
        assert cycle is not None
        if cycle.run == self._cycles[cycle.axis].run:
            return of_row(point[cycle.axis].offset % cycle.period)
        # The loop is unrolled for another mix, so this one computes each row and chooses.
        value, which = of_row(0), self._add(p.Immediate(DType.i64, _index((row,), point)[0]))
        for number in range(1, len(mix.matrix)):
            own = self._add(p.Immediate(DType.i64, number))
            is_own = self._add(p.Apply(DType.bool, "Equal", (which, own)))
            value = self._add(p.Apply(mix.dtype, "Where", (is_own, of_row(number), value)))
        return value

    def _sum(self, dtype: DType, terms: list[tuple[float, int]]) -> int:
        def scaled(entry: float, value: int) -> int:
            if entry == 1:
                return value
            factor = self._add(p.Immediate(dtype, Scalar.of(entry, dtype)))
            return self._add(p.Apply(dtype, "Mul", (value, factor)))

        total = scaled(*terms[0])
        for entry, value in terms[1:]:
            function, term = ("Sub", value) if entry == -1 else ("Add", scaled(entry, value))
            total = self._add(p.Apply(dtype, function, (total, term)))
        return total


def _cycles(kernel: p.Kernel) -> dict[Axis, RowCycle]:
    """How each loop that picks a row is unrolled: for the mixes with the runs of its first."""
    rows = (row for step in kernel.steps if isinstance(step, p.MixSum) for row in step.rows)
    cycles: dict[Axis, RowCycle] = {}
    for cycle in filter(None, map(row_cycle, rows)):
        known = cycles.get(cycle.axis, cycle)
        if cycle.axis in kernel.axes and known.run == cycle.run:
            cycles[cycle.axis] = known._replace(period=math.lcm(known.period, cycle.period))
    return cycles


def _tile_count(cycle: RowCycle) -> Size:
    """The tiles whose first place is on the axis. Those within a span lie interleaved."""
    extent, run = cycle.axis.extent, cycle.run
    if run == 1:
        return ar.ceildiv(extent, cycle.period)
    return ar.floordiv(extent, cycle.span) * run + ar.minimum(ar.mod(extent, cycle.span), run)


def _places(cycle: RowCycle, tile: Axis) -> Iterator[_Position]:
    """The places in a tile, from the last.

    One that is past the end of the axis stands at an earlier one, so what it stores is overwritten.
    """
    (axis, period, run), number = cycle, 0 if tile.extent == 1 else tile.expr
    spans, within = ar.floordiv(number, run), ar.mod(number, run)
    digits = (ar.floordiv(axis.expr, cycle.span), spans), (ar.mod(axis.expr, run), within)
    known = [(atom, value) for digit, value in digits if (atom := as_atom(digit))]
    first = spans * cycle.span + within
    for offset in reversed(range(period)):
        position = first + offset * run
        if offset and ar.mod(axis.extent, cycle.span) != 0:
            if run == 1:
                position = ar.minimum(position, axis.extent - 1)
            else:
                fitting = ar.floordiv(ar.maximum(axis.extent - 1 - first, 0), run)
                position = first + ar.minimum(offset, fitting) * run
        yield _Position(offset, (*known, (axis, position)))


def _index(index: Shape, point: _Point) -> Shape:
    values = dict(pair for place in point.values() for pair in place.values)
    return tuple(ar.substitute(size, values) for size in index)


def _sizes(step: p.KernelOp) -> Shape:
    match step:
        case p.Load():
            return step.index
        case p.Immediate(_, value) if not isinstance(value, Scalar):
            return (value,)
        case p.Locate():
            return (step.lookup.expr,)
        case p.MixSum():
            return step.rows
    return ()


def _free_axes(steps: tuple[p.KernelOp, ...]) -> list[tuple[Axis, ...]]:
    """The loop variables on which each step depends."""
    free: list[tuple[Axis, ...]] = []
    for step in steps:
        inherited = {axis for arg in step.args for axis in free[arg]}
        bound = step.axes if isinstance(step, p.MixSum) else ()
        free.append(tuple(inherited.difference(bound) | axes_of(*_sizes(step))))
    return free
