"""Lowers kernels over the rows of jagged columns.

A step that only moves within a row becomes arithmetic on the position in the loop that reads it,
so any chain of them is one address. A selection, a sorted row or a padded one is prepared in
scratch, a row at a time, and read from there.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from saturant.graph import plan as p
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.ops import row_steps
from saturant.graph.ops.jagged import MAX_TOTAL
from saturant.graph.ops.lines import ORDERS
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.blocks import ceildiv, minimum
from saturant.graph.sizes.expr import (
    Atom,
    Axis,
    Lookup,
    Place,
    Shape,
    Size,
    as_atom,
    axes_of,
    product,
)
from saturant.graph.sizes.strides import run_stride
from saturant.graph.target import THREADS, WARP
from saturant.lowering.ir import (
    BlockSpan,
    Const,
    LoopBody,
    MapPhase,
    Phase,
    Rank,
    Read,
    ReducePhase,
    Slot,
    Store,
    Total,
    running_dtype,
)
from saturant.lowering.kernels.bodies import Bodies
from saturant.lowering.kernels.lines import BodyWriter, SortKeys
from saturant.lowering.kernels.row_phases import (
    OVERRUN,
    STRETCH,
    Compress,
    CountPhase,
    Cut,
    Each,
    FetchPhase,
    Let,
    RunPhase,
)

#: The rows and elements in a block, where there are that many.
_TILE = 1 << 15
#: The same on a GPU, where each warp takes a block.
_WARP_TILE = 1 << 8
#: The same where rows are sorted, which takes longer.
_SORTED_TILE = 1 << 12
#: A pool prefetches the vectors of ids that lie so far ahead, and at most so many for a row.
_LEAD, _FETCHED = 16, 32
#: The bytes of each that it asks for. The processor sees the rest as a stream.
_FETCHED_BYTES = 512
#: A table is taken to stay in the second cache if it fills no more than this part of it.
_CACHE_SHARE = 4
#: Each block of a selection counts the flags before its part of a row, so it has few blocks.
_BLOCKS_PER_THREAD = 8


@dataclass(frozen=True)
class _Loop:
    """A loop in a row, from `first` to `stop`, which are at most `most` apart."""

    axis: Axis
    first: Size
    stop: Size
    most: Size


@dataclass(frozen=True)
class _Spot:
    """Where a loop stands in a row of some column. No row of that column is above `longest`."""

    loop: _Loop
    row: Size
    position: Size
    length: Size
    longest: Size


def lower_rows(bodies: Bodies, threads: int) -> tuple[tuple[BlockSpan, ...], tuple[Phase, ...]]:
    """The grid and the phases of a kernel whose frame is `Segments` or `Folds`."""
    rows = _Rows(bodies)
    span, each = rows.segments(threads) if bodies.kernel.segments else rows.folds(threads)
    return (span,), (each,)


class _Rows:
    """The phases for one row, each after those that it needs."""

    def __init__(self, bodies: Bodies) -> None:
        self._bodies, self._kernel, self._steps = bodies, bodies.kernel, bodies.kernel.steps
        self._phases: list[Phase] = []
        self._spots: dict[Size, _Spot] = {}
        self._fields: dict[object, Size] = {}
        self._prepared: set[int] = set()
        self._row: Size = 0
        self._vector: tuple[Axis, ...] = ()
        is_gpu = bodies.plan.target.gpu is not None
        self._tile = _WARP_TILE if is_gpu else _TILE
        self._slack = OVERRUN if is_gpu else 2 * (STRETCH + OVERRUN)  # A warp packs no surplus.

    def segments(self, threads: int) -> tuple[BlockSpan, Each]:
        bodies, kernel, cutting = self._bodies, self._kernel, self._kernel.segments
        assert cutting is not None
        row, total = cutting.row, product(axis.extent for axis in kernel.axes)
        span = bodies.axis(total + row.extent)
        tile: Size = self._tile
        moves = [step for step in self._steps if isinstance(step, p.Move)]
        if sorted_rows := [move.longest for move in moves if move.operation == "SortRows"]:
            # Each block that has a part of a row sorts it, so no row is in more than two.
            tile = reduce(ar.maximum, [*sorted_rows, min(self._tile, _SORTED_TILE)])
        if any(move.operation == "Select" for move in moves):
            tile = ar.maximum(tile, ceildiv(span.extent, _BLOCKS_PER_THREAD * threads))
        cut = Cut(bodies.slot(cutting.tensor), span, *(bodies.field() for _ in range(5)))
        # In rows of one width, an index into a matrix comes apart into the row and the position.
        start = cut.start.expr if cutting.width is None else row.expr * cutting.width
        axis = bodies.axis(MAX_TOTAL if cutting.width is None else cutting.width)
        loop = _Loop(axis, cut.first.expr, cut.stop.expr, tile)
        own = kernel.axes[0].expr if kernel.axes else 0
        self._spots[own] = _Spot(loop, row.expr, axis.expr, cut.length.expr, total)
        bodies.variables.update(dict.fromkeys(kernel.axes, start + axis.expr))
        self._prepare([kernel.result])
        store = bodies.store(kernel.result)
        is_flat = not any(isinstance(x, Axis) for x in _atoms(store.address - start - axis.expr))
        self._run(loop, store, cut.end.expr - cut.start.expr - loop.stop if is_flat else None)
        blocks = bodies.axis(ceildiv(span.extent, tile))
        return BlockSpan(span, blocks, tile), Each(row, cut, tuple(self._phases))

    def folds(self, threads: int) -> tuple[BlockSpan, Each]:
        bodies, kernel = self._bodies, self._kernel
        moves = [
            x for x in self._steps if isinstance(x, p.Move) and x.operation in ("Tally", "Pool")
        ]
        own = as_atom(moves[0].index) if moves else next(iter(kernel.axes), None)
        row = own if isinstance(own, Axis) else bodies.axis(1)
        self._vector = tuple(axis for axis in kernel.axes if axis != row)
        self._prepare([kernel.result])
        body, _ = bodies.body((), [bodies.store(kernel.result)])
        self._phases.append(MapPhase((), self._vector, body))
        elements = sum(move.longest for move in moves) + row.extent + 1
        work = elements * ar.maximum(product(axis.extent for axis in self._vector), 1)
        least = ceildiv(row.extent * self._tile, work)
        threads *= THREADS // WARP if bodies.plan.target.gpu else 1  # Each warp takes a block.
        tile = ar.maximum(ar.maximum(least, ceildiv(row.extent, _BLOCKS_PER_THREAD * threads)), 1)
        span = BlockSpan(row, bodies.axis(ceildiv(row.extent, tile)), tile)
        return span, Each(row, None, tuple(self._phases))

    def _prepare(self, roots: Sequence[int]) -> None:
        """Settle every jagged step that some steps need, each before the steps inside it."""
        stack = list(roots)
        while stack:
            if (position := stack.pop()) not in self._prepared:
                self._prepared.add(position)
                if isinstance(step := self._steps[position], p.Move):
                    getattr(self, f"_{step.operation.lower()}")(position, step)
                stack += self._bodies.operands(position)

    def _name(self, size: Size) -> Size:
        """A field for an expression that is not negative."""
        if isinstance(size, int) or size in self._fields.values():
            return size
        if size not in self._fields:
            self._fields[size] = self._let(LoopBody((Const(DType.i64, size),), ()))
        return self._fields[size]

    def _let(self, body: LoopBody) -> Size:
        field = self._bodies.field()
        self._phases.append(Let(field, body, len(body.steps) - 1))
        return field.expr

    def _number(self, position: int) -> Size:
        """A field for a step that is the same all along the row, or for 0 if that is negative."""
        if position not in self._fields:
            self._prepare([position])
            body, (value,) = self._bodies.body([position])
            zero = len(body.steps)
            clamp = Const(DType.i64, 0), p.Apply(DType.i64, "Max", (value, zero))
            self._fields[position] = self._let(LoopBody((*body.steps, *clamp), ()))
        return self._fields[position]

    def _enter(self, move: p.Move, spot: _Spot) -> None:
        """Have a step's operands read at a spot."""
        place, bodies = move.place, self._bodies
        assert place is not None
        self._spots[place.expr] = spot
        if place.rows in bodies.tensors and self._is_addressed(place):
            if (key := (place.rows, spot.row)) not in self._fields:
                read = Read(DType.i64, bodies.slot(place.rows), spot.row)
                self._fields[key] = self._let(LoopBody((read,), ()))
            bodies.variables[place] = self._fields[key] + spot.position

    def _is_addressed(self, place: Place) -> bool:
        sizes = (
            x.index if isinstance(x, p.Load) else (x.value,)
            for x in self._steps
            if isinstance(x, p.Load | p.Immediate)
        )
        return any(place in _atoms(size) for each in sizes for size in each)

    def _take(self, position: int, move: p.Move) -> None:
        assert isinstance(move.how, row_steps.RowStep)
        outer, (n, parameter) = self._spots[move.index], map(self._number, move.args[:2])
        index = row_steps.written(move.how.read, n, parameter, outer.position)
        self._enter(move, _Spot(outer.loop, outer.row, index, n, move.longest))
        self._bodies.known[position] = move.args[2]

    def _pick(self, position: int, move: p.Move) -> None:
        outer, locate = self._spots[move.index], self._steps[move.args[0]]
        assert isinstance(locate, p.Locate)
        row = self._number(move.args[0])
        self._bodies.variables[locate.lookup] = row
        self._bodies.known[move.args[0]] = Const(DType.i64, row)
        self._enter(move, _Spot(outer.loop, row, outer.position, outer.length, outer.longest))
        self._bodies.known[position] = move.args[1]

    def _positions(self, position: int, move: p.Move) -> None:
        self._bodies.known[position] = Const(DType.i64, self._spots[move.index].position)

    def _window(self, spot: _Spot) -> _Loop:
        """A loop over the part of its row that a spot passes through, or else over all of it."""
        loop, axis = spot.loop, self._bodies.axis()
        stride = run_stride(spot.position, loop.axis)
        if stride not in (1, -1):
            return _Loop(axis, 0, spot.length, spot.longest)
        ends = [ar.substitute(spot.position, {loop.axis: j}) for j in (loop.first, loop.stop - 1)]
        low, high = ends if stride == 1 else ends[::-1]
        return _Loop(
            axis, self._name(low), self._name(high + 1), ar.minimum(loop.most, spot.longest)
        )

    def _sweep(self, move: p.Move, row: Size, extent: Size | None = None) -> _Loop:
        """A loop over a whole row of a step's operand, with all that it needs."""
        n = self._number(move.args[0])
        loop = _Loop(self._bodies.axis(MAX_TOTAL if extent is None else extent), 0, n, move.longest)
        self._enter(move, _Spot(loop, row, loop.axis.expr, n, move.longest))
        self._prepare(move.args[1:])
        return loop

    def _count(self, loop: _Loop, flag: int, room: LoopBody | None = None) -> CountPhase:
        body, (value,) = self._bodies.body([flag])
        field = self._bodies.field()
        return CountPhase(field, loop.axis, loop.stop, self._room(loop, room or body), body, value)

    def _select(self, position: int, move: p.Move) -> None:
        bodies, outer = self._bodies, self._spots[move.index]
        window, loop = self._window(outer), self._sweep(move, outer.row)
        body, (flag, value) = bodies.body(move.args[1:])
        flags = self._count(loop, move.args[1], body)
        # Where few survivors are unread, a row may be packed whole.
        into = bodies.scratch(move.dtype, window.most + self._slack)
        unread = outer.length - window.stop + window.first
        self._phases.append(
            Compress(flags, body, flag, value, into, window.first, window.stop, unread)
        )
        bodies.known[position] = Read(move.dtype, into, outer.position - flags.field.expr + OVERRUN)

    def _sortrows(self, position: int, move: p.Move) -> None:
        """Only as many keys are put in order as are read, which makes a top-k quick."""
        bodies, outer, dtype = self._bodies, self._spots[move.index], move.dtype
        window, loop = self._window(outer), self._sweep(move, outer.row)
        term, (key, value) = bodies.body(move.args[1:])
        # Floats that tie may differ, as 0 and -0 do, so only integers are read back from keys.
        is_keyed = key != value or dtype in FLOATS
        keys = SortKeys(term.steps[key].dtype, move.how == ORDERS[True], is_keyed)
        guard, counts = (window.stop - window.first,), (loop.stop, window.stop)
        sort = keys.phase(bodies, guard, bodies.axis(1), 1, move.longest, *counts)

        first, last, j, at = BodyWriter(*term.steps), BodyWriter(), loop.axis.expr, window.axis.expr
        stores, result = keys.write(first, key, sort, j, j), keys.read(last, sort, at)
        if is_keyed:
            held = bodies.scratch(dtype, move.longest + OVERRUN)
            stores.append(Store(held, j, value))
            lookup = Lookup(bodies.field().tensor, (at,), move.longest)
            found = last.add(p.Locate(DType.i64, lookup, bodies.faults.index(move.node), (result,)))
            result = last.add(Read(dtype, held, lookup.expr, (found,)))
        into = bodies.scratch(dtype, window.most + 2 * OVERRUN)
        self._run_body(loop, first.body(*stores), OVERRUN)
        self._phases.append(sort)
        self._run_body(window, last.body(Store(into, at - window.first + OVERRUN, result)), OVERRUN)
        bodies.known[position] = Read(dtype, into, outer.position - window.first + OVERRUN)

    def _fit(self, position: int, move: p.Move) -> None:
        bodies, outer = self._bodies, self._spots[move.index]
        window, n = self._window(outer), self._number(move.args[0])
        axis, first, most = window.axis, window.first, window.most
        middle = self._name(ar.maximum(ar.minimum(n, window.stop), first))
        real, padded = _Loop(axis, first, middle, most), _Loop(axis, middle, window.stop, most)
        into = bodies.scratch(move.dtype, most + 2 * OVERRUN)
        # A row may be all padding, and the steps inside then have an empty part of it to prepare.
        self._enter(move, _Spot(real, outer.row, axis.expr, n, move.longest))
        self._prepare(move.args[1:])
        for loop, value in zip((real, padded), move.args[1:], strict=True):
            self._run(loop, Store(into, axis.expr - first + OVERRUN, value), OVERRUN)
        bodies.known[position] = Read(move.dtype, into, outer.position - first + OVERRUN)

    def _tally(self, position: int, move: p.Move) -> None:
        count = self._count(self._sweep(move, move.index), move.args[1])
        self._phases.append(count)
        self._bodies.known[position] = Const(DType.i64, count.field.expr)

    def _pool(self, position: int, move: p.Move) -> None:
        assert isinstance(move.how, str)
        bodies, vector, dtype = self._bodies, self._vector, move.dtype
        loop = self._sweep(move, move.index, self._number(move.args[0]))
        term, factors = bodies.body(move.args[1:])
        if vector and not bodies.plan.target.gpu:
            self._fetch(loop, term, vector[0])
        width, address = (vector[0].extent, vector[0].expr) if vector else (1, 0)
        partial = bodies.scratch(running_dtype(move.how, dtype), width) if vector else None
        into = bodies.scratch(dtype, width)
        body = LoopBody((Total(dtype),), (Store(into, address, 0),))
        self._phases.append(
            ReducePhase((), vector, (loop.axis,), dtype, move.how, term, (*factors,), partial, body)
        )
        bodies.known[position] = Read(dtype, into, address)

    def _fetch(self, loop: _Loop, term: LoopBody, along: Axis) -> None:
        """Short rows hide their next ids from the processor, behind branches that it mispredicts.

        Where no step moves the ids, those of the next rows follow this row's in memory.
        """
        bodies = self._bodies
        if any(isinstance(x, p.Move) and x.operation != "Pool" for x in self._steps):
            return
        cached = bodies.plan.target.caches[1] // _CACHE_SHARE
        for read in term.steps:
            if not (isinstance(read, Read) and isinstance(read.buffer, Slot) and read.args):
                continue
            locate, size = term.steps[read.args[0]], read.buffer.dtype.bytes
            is_run = len(read.args) == 1 and run_stride(read.address, along) == 1
            if not isinstance(locate, p.Locate) or not is_run or not isinstance(along.extent, int):
                continue
            ids = _part(term, locate.args[0])
            room = None if along in axes_of(locate.lookup.expr) else self._room(loop, ids)
            if room is None or ar.at_most(bodies.elements(read.buffer) * size, cached):
                continue
            limits = (loop.stop, _FETCHED, *(loop.stop + spare - _LEAD for spare in room))
            start = Read(read.dtype, read.buffer, ar.substitute(read.address, {along: 0}))
            vector = locate.lookup, start, min(along.extent, _FETCHED_BYTES // size)
            count = reduce(minimum, limits)
            self._phases.append(
                FetchPhase(loop.axis, _LEAD, count, ids, len(ids.steps) - 1, *vector)
            )

    def _run(self, loop: _Loop, store: Store, spare: Size | None) -> None:
        self._run_body(loop, self._bodies.body((), [store])[0], spare)

    def _run_body(self, loop: _Loop, body: LoopBody, spare: Size | None) -> None:
        room = self._room(loop, body)
        room = None if room is None or spare is None else (*room, spare)
        self._phases.append(RunPhase(loop.axis, loop.first, loop.stop - loop.first, room, body))

    def _room(self, loop: _Loop, body: LoopBody) -> Shape | None:
        """How far past its end a loop can read. What can fault must not run on stray elements."""
        room: list[Size] = []
        for step in body.steps:
            if isinstance(step, p.Locate | Rank):
                return None
            if isinstance(step, Read) and loop.axis in axes_of(step.address):
                stride = run_stride(step.address, loop.axis)
                if stride not in (1, -1):
                    return None
                if isinstance(step.buffer, Slot):
                    beyond = ar.substitute(step.address, {loop.axis: loop.stop})
                    room.append(
                        self._bodies.elements(step.buffer) - beyond if stride == 1 else beyond + 1
                    )
        return tuple(dict.fromkeys(room))


def _part(body: LoopBody, root: int) -> LoopBody:
    """The steps that one step needs, and last that itself."""
    needed = sorted(reachable([root], lambda at: body.steps[at].args))
    steps: list[Any] = [body.steps[at] for at in needed]
    return LoopBody(tuple(replace(x, args=tuple(map(needed.index, x.args))) for x in steps), ())


def _atoms(size: object) -> list[Atom]:
    """The atoms of an expression, without what is inside its lookups."""
    atoms: Sequence[Atom] = getattr(size, "atoms", ())
    inner = (
        x for atom in atoms if not hasattr(atom, "extent") for y in atom.operands for x in _atoms(y)
    )
    return [*atoms, *inner]
