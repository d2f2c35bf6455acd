"""The contract phase: a tile of rows by one panel, summed in registers.

A panel of the right operand serves every strip of rows in the block before the next is read, and
that next one is prefetched meanwhile. A long k is cut into chunks whose part of the panel stays
in cache. A matrix of very few rows reuses no panel, and reads several side by side instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce

from saturant.backends.cpu.kernels import dots, fetching
from saturant.backends.cpu.kernels.bodies import apply, constant, run
from saturant.backends.cpu.kernels.flow import ScopedValue, State
from saturant.backends.cpu.kernels.lanes import (
    Lanes,
    load_at,
    prefetch,
    release_vectors,
    splat,
    store_at,
)
from saturant.backends.cpu.kernels.limits import end_of, up_to
from saturant.backends.cpu.kernels.loops import LoopRange, Loops, call
from saturant.backends.cpu.kernels.maps import emit_map
from saturant.backends.cpu.kernels.sweeps import sweep_body
from saturant.graph.dtypes import Scalar
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.arithmetic import content
from saturant.graph.sizes.blocks import ceildiv, low_tile
from saturant.graph.sizes.expr import Shape, Size, product, total
from saturant.graph.sizes.maps import flatten
from saturant.graph.sizes.strides import is_scattered, run_stride
from saturant.graph.target import CHUNK_UNIT
from saturant.lowering.ir import ContractPhase, MapPhase, PackingPhase, Read, Slot, Total, cost

#: Steps of k in one pass of the inner loop, unless that makes more multiply-adds than the longest.
_UNROLL, _LONGEST_PASS = 4, 48
#: Independent sums that keep the multiply-add units busy.
_CHAINS = 8
#: The costliest epilogue that is written out once for each register of the tile.
_LIGHT = 12
#: Steps of k between two rounds of prefetches, where tiles pack. It is also a square's side.
_PACE = 16
#: Among this many panels, the idle part of the last one does not matter.
_MANY_PANELS = 32


@dataclass(frozen=True)
class ProductTile:
    rows: LoopRange
    columns: LoopRange
    depth: LoopRange


def emit_contract(code: Loops, phase: ContractPhase) -> None:
    rows, columns = code.range(phase.m), code.range(phase.n)
    height, panels, applies = low_tile(
        phase.m.extent, ceildiv(phase.n.extent, phase.panel), code.target
    )
    width = panels * phase.panel
    if panels > 1 and isinstance(phase.right.buffer, Slot) and columns.most >= width:
        covered = code.name(code.index(call("div", columns.count, width) * applies)) * width
        for _ in code.when([covered]):
            wide = LoopRange.of(columns.start, covered)
            TileLoops(code, phase, LoopRange.of(0, height), wide, panels).emit()
        if applies == 1 and columns.unit % width == 0:
            return
        unit = math.gcd(columns.unit, width)
        columns = LoopRange(columns.start + covered, columns.count - covered, unit, columns.most)
    for part in by_width(code, phase, columns):
        for _ in code.when([part.count]):
            (_Centred if phase.centres else TileLoops)(code, phase, rows, part, 1).emit()


def emit_packing(code: Loops, phase: PackingPhase) -> None:
    for part in by_width(code, phase, code.range(phase.n)):
        for _ in code.when([part.count]):
            _Packing(code, phase, part).emit()


def by_width(code: Loops, phase: ContractPhase, columns: LoopRange) -> list[LoopRange]:
    """The columns, with a last panel apart if fewer vectors cover it and that is worth its code."""
    extent, panel = phase.n.extent, phase.panel
    if not isinstance(extent, int) or not panel < extent < _MANY_PANELS * panel:
        return [columns]
    rest = extent % panel
    if not 0 < rest <= panel - code.target.lanes(phase.left.dtype):
        return [columns]
    whole = call("div", columns.count, panel) * panel
    last = LoopRange(columns.start + whole, columns.count - whole, rest, rest)
    return [LoopRange(columns.start, whole, panel, columns.most), last]


def _distance(steps: Shape, pitches: Sequence[Size]) -> Size:
    """How far an operand moves with these steps along the first axes of k."""
    return total(count * pitch for count, pitch in zip(steps, pitches, strict=False))


class TileLoops:
    """The loops over a block's tiles, and the epilogue of each."""

    chunk_unit = _UNROLL

    def __init__(
        self, code: Loops, phase: ContractPhase, rows: LoopRange, columns: LoopRange, panels: int
    ) -> None:
        self.code, self.phase = code, phase
        self.dtype = phase.partial.dtype
        self.height = code.target.tile_rows
        self.lanes = code.target.lanes(self.dtype)
        self.rows, self.columns, self.width = rows, columns, panels * phase.panel
        self.vectors = math.ceil(min(columns.most, self.width) / self.lanes)
        self.left_pitches, self.right_pitches = (
            [ar.split(x.address, axis)[0] for axis in phase.k] for x in (phase.left, phase.right)
        )
        self.run = product(axis.extent for axis in phase.k[1:])
        """The steps of k for each value of its first axis."""
        steps = code.target.chunk(self.dtype) * code.target.panel(self.dtype) // phase.panel
        self.chunk = call("max", call("div", steps, call("max", self.run, 1)), 1)
        self.chunked = self.has_chunks()
        self.transposes = rows.most > self.height and all(
            is_scattered(x.address, phase.n) and run_stride(x.address, phase.m) == 1
            for x in phase.body.stores
        )
        """Whether results lie in memory by columns, so that a panel's are finished together."""

    def has_chunks(self) -> bool:
        return self.rows.most > self.height and not ar.at_most(self.phase.k[0].extent, self.chunk)

    def emit(self) -> None:
        code, phase = self.code, self.phase
        for _ in code.nest([phase.batch]):
            for columns in code.pieces(self.columns, self.width):
                for depth in self._chunks():
                    self.prepare(ProductTile(self.rows, columns, depth))
                    for rows in code.pieces(self.rows, self.height):
                        self._look_ahead(rows, columns)
                        for _ in self._if_needed(rows, columns):
                            self._tile(ProductTile(rows, columns, depth))
                if self.transposes:
                    self._finish_transposed(columns)

    def prepare(self, chunk: ProductTile) -> None:
        """Does what serves every strip of rows in a chunk of a panel."""

    def _look_ahead(self, rows: LoopRange, columns: LoopRange) -> None:
        """Each tile prefetches its share of what later phases read."""
        if not self.phase.ahead:
            return
        strips = call("div", self.rows.count + self.height - 1, self.height)
        panels = call("div", self.columns.count + self.width - 1, self.width)
        panel = call("div", columns.start - self.columns.start, self.width)
        number = panel * strips + call("div", rows.start - self.rows.start, self.height)
        for matrix in self.phase.ahead:
            fetching.share_of(self.code, matrix, number, strips * panels)

    def _if_needed(self, rows: LoopRange, columns: LoopRange) -> Iterator[None]:
        """A body that runs unless these columns are past the end of all these rows."""
        code, limit = self.code, self.phase.limit
        if limit and limit.axis == self.phase.n:
            yield from code.when([end_of(code, limit, rows.start) - columns.start])
        else:
            yield

    def _chunks(self) -> Iterator[LoopRange]:
        """The parts of the first axis of k. An empty k has one, which finishes the tile."""
        whole, size = self.code.range(self.phase.k[0]), self.chunk
        if not self.chunked:
            yield whole
            return
        unit = self.chunk_unit if self.run == 1 else 1
        if isinstance(whole.count, int) and isinstance(size, int):
            size = unit * math.ceil(whole.count / (math.ceil(whole.count / size) * unit))
        else:
            # Even a multiple of the chunk may be empty.
            whole, size = replace(whole, unit=math.gcd(whole.unit, unit)), call("max", size, 2)
        trips = call("max", call("div", whole.count + size - 1, size), 1)
        for number in self.code.count(trips):
            yield whole.piece(number * size, size)

    def _is_last(self, tile: ProductTile) -> list[Size]:
        """Sizes that are positive when a tile's sums are complete."""
        end = tile.depth.start + tile.depth.count
        return [end + 1 - self.phase.k[0].extent] if self.chunked else []

    def _heights(self, rows: LoopRange) -> list[int]:
        """The heights that a tile can have, the tallest last."""
        extent, tallest = self.phase.m.extent, int(rows.most)
        if isinstance(extent, int):
            return sorted({extent % self.height or tallest, tallest})
        return list(range(rows.unit, tallest + 1, rows.unit))

    def _tile(self, tile: ProductTile) -> None:
        code, width = self.code, self.vectors * self.lanes
        heights = self._heights(tile.rows)
        ready = [tile.columns.count + 1 - width, *self._is_last(tile)] if self._is_light() else [0]
        fetching.around_tile(code, self.phase, tile.rows, tile.columns)
        for height in heights:
            tallest = height == heights[-1]
            for _ in code.when([tile.rows.count + 1 - height, height + 1 - tile.rows.count]):
                # Only the tallest tile runs often enough to repay unrolling.
                sums = self.sums(tile, height, unrolled=tallest and self.width == self.phase.panel)
                for _ in code.when(ready if tallest else [0]):
                    self._finish_in_registers(tile, sums)
                for _ in code.when(ready if tallest else [0], otherwise=True):
                    for pointer, value in zip(self.partials(tile, height), sums, strict=True):
                        store_at(code, pointer, self.dtype, value)
        if self.transposes:
            return
        for _ in code.when([tile.rows.count + 1 - heights[-1], *ready], otherwise=True):
            for _ in code.when(self._is_last(tile)):
                self._finish_from_cache(tile)

    def _is_light(self) -> bool:
        body, n = self.phase.body, self.phase.n
        scattered = any(is_scattered(x.address, n, self.lanes) for x in body.accesses)
        return not (scattered or self.transposes) and sum(map(cost, body.steps)) <= _LIGHT

    def _row(self, tile: ProductTile) -> Size:
        """Where in `partial` a tile's first row is. Most rows need not outlive their tile."""
        return tile.rows.start - self.rows.start if self.chunked or self.transposes else 0

    def partials(self, tile: ProductTile, height: int) -> Iterator[ScopedValue]:
        for row in range(height):
            for vector in range(self.vectors):
                address = (self._row(tile) + row) * self.width + vector * self.lanes
                yield self.code.pointer(self.phase.partial, address)

    def _first_row(self, tile: ProductTile) -> Size:
        """Where along k the right operand has a chunk's first row."""
        return tile.depth.start

    def sums(self, tile: ProductTile, height: int, unrolled: bool) -> list[ScopedValue]:
        """The tile's sums so far, row by row."""
        code, phase = self.code, self.phase
        code.at |= dict.fromkeys(phase.k, 0)
        code.at[phase.k[0]], lefts, rights = self._first_row(tile), [], []
        for column in range(0, self.width, phase.panel):
            code.at[phase.n] = tile.columns.start + column
            rights.append(code.pointer(phase.right.buffer, phase.right.address))
        code.at[phase.k[0]] = tile.depth.start
        for row in range(height):
            code.at[phase.m] = tile.rows.start + row
            lefts.append(code.pointer(phase.left.buffer, phase.left.address))
        if phase.limit and phase.limit.axis in phase.k:
            end = end_of(code, phase.limit, tile.rows.start)
            tile = replace(tile, depth=up_to(tile.depth, end))
        sums = self._k_loop(tile, lefts, rights, unrolled)
        for _ in code.when([tile.depth.start], sums):
            for position, pointer in enumerate(self.partials(tile, height)):
                earlier = load_at(code, pointer, self.dtype, self.lanes)
                sums[position] = apply(code, "Add", self.dtype, earlier, sums[position])
        return sums

    def _k_loop(
        self, tile: ProductTile, lefts: list[ScopedValue], rights: list[ScopedValue], unrolled: bool
    ) -> list[ScopedValue]:
        code, size = self.code, len(lefts) * self.vectors
        *outer, inner = tile.depth, *map(code.range, self.phase.k[1:])
        # A low tile keeps several sets of sums, which take turns along k.
        unroll = sets = min(math.ceil(_CHAINS / size), _UNROLL)
        if unrolled and size * _UNROLL <= _LONGEST_PASS:
            unroll = next((x for x in (_UNROLL, 3) if inner.unit % x == 0 and x >= sets), _UNROLL)
        zero = splat(code, constant(code, Scalar.of(0, self.dtype)), self.lanes)
        sums = [zero] * (size * sets)
        passes = call("div", inner.count, unroll)
        for place in self._counts([part.count for part in outer], sums):
            rows = self._moved(lefts, _distance(place, self.left_pitches))
            panels = self._moved(rights, _distance(place, self.right_pitches))
            if unrolled and outer and inner.most <= self.phase.panel:
                fetching.later_runs(code, rows, self.left_pitches, int(inner.most), self.dtype)
            for number in self._passes(tile, passes, unroll, sums):
                if len(rights) == 1:
                    self._prefetch(tile, rights[0], (*place, number * unroll), unroll)
                for step in range(unroll):
                    self._multiply(sums, step % sets * size, rows, panels, number * unroll + step)
            if inner.unit % unroll:
                for number in code.count(call("mod", inner.count, unroll), sums):
                    self._multiply(sums, 0, rows, panels, passes * unroll + number)
        add = partial(apply, code, "Add", self.dtype)
        return [reduce(add, sums[position::size]) for position in range(size)]

    def _passes(self, tile: ProductTile, count: Size, steps: int, sums: State) -> Iterator[Size]:
        """The innermost loop, each of whose passes takes so many steps of k."""
        return self.code.count(count, sums)

    def _moved(self, pointers: list[ScopedValue], distance: Size) -> list[ScopedValue]:
        """Pointers into an operand, at the start of a run.

        They are opaque, or LLVM spends most of its time seeking other ways to compute them.
        """
        code = self.code
        pointers = [code.opaque(pointer) for pointer in pointers]
        if distance == 0:
            return pointers
        distance = code.name(code.opaque(code.index(distance)))
        return [code.opaque(code.offset(x, distance, self.dtype)) for x in pointers]

    def _counts(self, trips: Sequence[Size], state: State) -> Iterator[Shape]:
        """Nested loops, whose counters this yields."""
        if not trips:
            yield ()
            return
        for number in self.code.count(trips[0], state):
            for rest in self._counts(trips[1:], state):
                yield (number, *rest)

    def _multiply(
        self,
        sums: list[ScopedValue],
        first: int,
        lefts: list[ScopedValue],
        rights: list[ScopedValue],
        k: Size,
    ) -> None:
        """Adds the products of one step along a run to `sums`, from position `first`."""
        code, dtype = self.code, self.dtype
        down, along = k * self.right_pitches[-1], k * self.left_pitches[-1]
        places = (divmod(vector * self.lanes, self.phase.panel) for vector in range(self.vectors))
        pointers = (code.offset(rights[number], down + column, dtype) for number, column in places)
        panel = [load_at(code, pointer, dtype, self.lanes) for pointer in pointers]
        for row, left in enumerate(lefts):
            element = load_at(code, code.offset(left, along, dtype), dtype, 1)
            for at, vector in enumerate(panel, first + row * self.vectors):
                sums[at] = dots.multiply_add(code, self.phase, element, vector, sums[at])

    def _prefetch(self, tile: ProductTile, right: ScopedValue, k: Shape, steps: int) -> None:
        """Spreads the fetching of a tensor's next chunk of panel over the strips of this one."""
        code, phase = self.code, self.phase
        step = flatten(k, tuple(axis.extent for axis in phase.k))
        in_order = _distance(k, self.right_pitches) == step * phase.panel
        if not isinstance(phase.right.buffer, Slot) or not in_order:
            return
        strips = call("max", call("div", self.rows.count + self.height - 1, self.height), 2)
        strip = call("div", tile.rows.start - self.rows.start, self.height)
        pace, depth = call("div", strips + phase.panel - 1, strips), tile.depth.count * self.run
        ahead = depth * phase.panel + (strip * depth + step) * pace
        fetches = math.ceil(steps * phase.panel * self.dtype.bytes / (2 * fetching.LINE))
        for fetch in range(fetches):
            part = call("div", pace * steps * fetch, fetches)
            prefetch(code, code.offset(right, ahead + part, self.dtype))

    def _finish_in_registers(self, tile: ProductTile, sums: list[ScopedValue]) -> None:
        code, phase = self.code, self.phase
        aligned = content(tile.columns.start) % self.lanes == 0
        lanes = Lanes(code, phase.n, self.lanes, self.lanes, aligned)
        # The branch keeps the epilogue's loads from being held in registers through the k loop.
        for _ in code.when([]):
            for position, value in enumerate(sums):
                row, vector = divmod(position, self.vectors)
                code.at[phase.m] = tile.rows.start + row
                code.at[phase.n] = tile.columns.start + vector * self.lanes
                run(lanes, phase.body, value)

    def _finish_transposed(self, columns: LoopRange) -> None:
        code, phase = self.code, self.phase
        release_vectors(code)
        address = (phase.m.expr - self.rows.start) * self.width + phase.n.expr - columns.start
        sums = Read(phase.partial.dtype, phase.partial, address)
        steps = tuple(sums if isinstance(step, Total) else step for step in phase.body.steps)
        with code.narrowed(phase.n, columns):
            for _ in code.when([]):
                emit_map(code, MapPhase((), (phase.n, phase.m), replace(phase.body, steps=steps)))

    def _finish_from_cache(self, tile: ProductTile) -> None:
        code, phase = self.code, self.phase
        release_vectors(code)
        row = self._row(tile) + phase.m.expr - tile.rows.start
        address = row * self.width + phase.n.expr - tile.columns.start
        for _ in code.each(phase.m, tile.rows):
            for lanes in sweep_body(code, phase.body, phase.n, tile.columns):
                run(lanes, phase.body, lanes.load(phase.partial, address))


class _Packing(TileLoops):
    """Tiles that pack each chunk before they use it, and meanwhile prefetch what the next packs."""

    chunk_unit = CHUNK_UNIT

    def __init__(self, code: Loops, phase: PackingPhase, columns: LoopRange) -> None:
        super().__init__(code, phase, code.range(phase.m), columns, 1)
        self.packing, self.sources = phase.packing, phase.sources
        self.chunk = code.target.chunk(self.dtype)
        self.chunked = not ar.at_most(phase.k[0].extent, self.chunk)

    def _first_row(self, tile: ProductTile) -> Size:
        return 0

    def prepare(self, chunk: ProductTile) -> None:
        code, n, (k,), panel = self.code, self.phase.n, self.phase.k, self.phase.panel
        (store,) = self.packing.stores
        address = (k.expr - chunk.depth.start) * panel + n.expr - chunk.columns.start
        body = replace(self.packing, stores=(replace(store, address=address),))
        columns, whole = chunk.columns, LoopRange.of(chunk.columns.start, panel)
        # Only a whole panel is known to be covered by the widest squares.
        may_be_ragged = columns.unit % _PACE and columns.most >= panel
        is_whole = [columns.count + 1 - panel if may_be_ragged else 0]
        for part, otherwise in ((whole, False), (columns, True)):
            with code.narrowed(n, part), code.narrowed(k, chunk.depth):
                for _ in code.when(is_whole, otherwise=otherwise):
                    emit_map(code, MapPhase((), (k, n), body))
        release_vectors(code)

    def _passes(self, tile: ProductTile, count: Size, steps: int, sums: State) -> Iterator[Size]:
        code, phase, each = self.code, self.phase, max(_PACE // steps, 1)
        n, (k,), depth = phase.n, phase.k, tile.depth
        ends = call("div", depth.start + depth.count, call("max", k.extent, 1))
        is_fixed = isinstance(k.extent, int)
        length = int(depth.most) if is_fixed else depth.count
        following = {
            k: LoopRange.of((depth.start + depth.count) * (1 - ends), length),
            n: LoopRange.of(tile.columns.start + ends * phase.panel, phase.panel),
        }
        strips = call("div", self.rows.count + self.height - 1, self.height)
        strip = call("div", tile.rows.start - self.rows.start, self.height)
        paces = call("div", count + each - 1, each)
        for pace in code.count(paces, sums):
            for matrix in self.sources:
                fetching.lines_of(code, matrix, following, strip * paces + pace, strips * paces)
            is_even = isinstance(count, int) and count % each == 0
            passes = each if is_even else call("min", each, count - pace * each)
            for number in code.count(passes, sums):
                yield pace * each + number


class _Centred(TileLoops):
    """Tiles that add two steps of bytes in 16 bits, and widen only their sum.

    Such a sum has a range under 2^16, whose centre depends on the weights alone. Less that centre
    it fits 16 bits, and the tile starts from the total of all the centres.
    """

    def prepare(self, chunk: ProductTile) -> None:
        code, phase = self.code, self.phase
        code.at |= dict.fromkeys(phase.k, 0)
        code.at[phase.k[0]], code.at[phase.n] = chunk.depth.start, chunk.columns.start
        right = code.pointer(phase.right.buffer, phase.right.address)
        totals = [splat(code, constant(code, Scalar.of(0, self.dtype)), self.lanes)] * self.vectors
        *outer, inner = chunk.depth, *map(code.range, phase.k[1:])
        for place in self._counts([part.count for part in outer], totals):
            (panel,) = self._moved([right], _distance(place, self.right_pitches))
            for pair in code.count(call("div", inner.count, 2), totals):
                for at, weights in enumerate(self._weights(panel, pair)):
                    centre, totals[at] = dots.centre(code, weights, totals[at])
                    store_at(code, self._centre(place, pair, at), self.dtype, centre)
        for at, value in enumerate(totals):
            store_at(code, self._held(0, at), self.dtype, value)

    def _held(self, row: Size, vector: int) -> ScopedValue:
        assert self.phase.centres is not None
        return self.code.pointer(self.phase.centres, row * self.phase.panel + vector * self.lanes)

    def _centre(self, place: Shape, pair: Size, vector: int) -> ScopedValue:
        *outer, inner = (axis.extent for axis in self.phase.k)
        return self._held(1 + flatten((*place, pair), (*outer, ar.floordiv(inner, 2))), vector)

    def _vectors(self, pointers: Iterable[ScopedValue]) -> list[ScopedValue]:
        return [load_at(self.code, pointer, self.dtype, self.lanes) for pointer in pointers]

    def _weights(self, panel: ScopedValue, pair: Size) -> list[list[ScopedValue]]:
        """For each vector of the panel, its words at a pair of steps."""
        steps = [(2 * pair + step) * self.right_pitches[-1] for step in range(2)]
        return [
            self._vectors(self.code.offset(panel, x + at * self.lanes, self.dtype) for x in steps)
            for at in range(self.vectors)
        ]

    def _k_loop(
        self, tile: ProductTile, lefts: list[ScopedValue], rights: list[ScopedValue], unrolled: bool
    ) -> list[ScopedValue]:
        """Two steps need so many registers that the rows go half a tile at a time."""
        half = self.height // 2
        parts = (lefts[first : first + half] for first in range(0, len(lefts), half))
        return [
            x for at, part in enumerate(parts) for x in self._rows(tile, part, rights[0], at == 0)
        ]

    def _rows(
        self, tile: ProductTile, lefts: list[ScopedValue], right: ScopedValue, fetches: bool
    ) -> list[ScopedValue]:
        code, dtype, vectors = self.code, self.dtype, range(self.vectors)
        sums = self._vectors(self._held(0, at) for at in vectors) * len(lefts)
        *outer, inner = tile.depth, *map(code.range, self.phase.k[1:])
        for place in self._counts([part.count for part in outer], sums):
            rows = self._moved(lefts, _distance(place, self.left_pitches))
            (panel,) = self._moved([right], _distance(place, self.right_pitches))
            for pair in code.count(call("div", inner.count, 2), sums):
                if fetches:
                    self._prefetch(tile, right, (*place, 2 * pair), 2)
                weights = self._weights(panel, pair)
                for row, left in enumerate(rows):
                    steps = ((2 * pair + step) * self.left_pitches[-1] for step in range(2))
                    words = [load_at(code, code.offset(left, x, dtype), dtype, 1) for x in steps]
                    for at, own in enumerate(weights):  # No register is left to hold a centre.
                        centre = load_at(code, self._centre(place, pair, at), dtype, self.lanes)
                        position = row * self.vectors + at
                        sums[position] = dots.add_centred(code, words, own, centre, sums[position])
            if inner.unit % 2:
                for _ in code.when([call("mod", inner.count, 2)], sums):
                    self._multiply(sums, 0, rows, [panel], inner.count - 1)
        return sums
