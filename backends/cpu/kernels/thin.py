"""The thin phase: a few rows by a right operand that is read where it lies."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from saturant.backends.cpu.kernels import fetching
from saturant.backends.cpu.kernels.bodies import apply, constant, run
from saturant.backends.cpu.kernels.flow import ScopedValue
from saturant.backends.cpu.kernels.lanes import (
    Lanes,
    load_at,
    prefetch,
    release_vectors,
    shuffle,
    splat,
    store_at,
)
from saturant.backends.cpu.kernels.limits import end_of, up_to
from saturant.backends.cpu.kernels.loops import LoopRange, Loops, call
from saturant.backends.cpu.kernels.sweeps import Widths, choose_widths, sweep
from saturant.graph.dtypes import Scalar
from saturant.graph.sizes.expr import Size, evaluate
from saturant.lowering.ir import MULTIPLY_ADD
from saturant.lowering.kernels.thin import ABREAST, PassingPhase, ThinPhase

#: The steps of k between two rounds of prefetches.
_PACE = 8
#: The most vectors of k that are written out in place of a loop.
_UNROLL = 4


def emit_thin(code: Loops, phase: ThinPhase) -> None:
    thin = _Thin(code, phase)
    for _ in code.nest([phase.batch]):
        (thin.along_columns if phase.along == phase.n else thin.along_terms)()


def emit_passing(code: Loops, phase: PassingPhase) -> None:
    passing = _Passing(code, phase)
    for _ in code.nest([phase.batch]):
        (passing.along_columns if phase.along == phase.n else passing.along_terms)()


class _Thin:
    def __init__(self, code: Loops, phase: ThinPhase) -> None:
        self.code, self.phase, self.dtype = code, phase, phase.left.dtype
        self.vectors = evaluate(phase.along.extent, {}) // phase.lanes
        self.zero = splat(code, constant(code, Scalar.of(0, self.dtype)), phase.lanes)

    def _abreast(self, rights: int) -> int:
        """The most sums in each row of a tile, beside its lefts and so many rights."""
        return min((self.code.target.registers - rights) // self.phase.height - 1, ABREAST)

    def _tiles(self) -> Iterator[LoopRange]:
        return self.code.pieces(self.code.range(self.phase.m), self.phase.height)

    def _lefts(self, rows: LoopRange, lanes: int) -> list[ScopedValue]:
        """The left operand in each row of a tile. Rows past the last repeat it."""
        code, left, found = self.code, self.phase.left, []
        for row in range(self.phase.height):
            is_real = row == 0 or rows.unit % self.phase.height == 0
            code.at[self.phase.m] = rows.start + (
                row if is_real else call("min", row, rows.count - 1)
            )
            value = load_at(code, code.pointer(left.buffer, left.address), self.dtype, lanes)
            found.append(splat(code, value, self.phase.lanes))
        return found

    def _multiply(self, sums: list[ScopedValue], at: int, lefts: Sequence[ScopedValue]) -> None:
        """Adds a vector of the right operand, times each row's left, to the sums at a position."""
        code, phase = self.code, self.phase
        lanes = Lanes(code, phase.along, phase.lanes, phase.lanes, aligned=True)
        right = lanes.spread(run(lanes, phase.right)[-1])
        for place, left in zip(range(at, len(sums), len(sums) // len(lefts)), lefts, strict=True):
            sums[place] = apply(code, MULTIPLY_ADD, self.dtype, left, right, sums[place])

    def _store(self, row: Size, column: Size, value: ScopedValue) -> None:
        code, sums = self.code, self.phase.sums
        code.at[self.phase.m], code.at[self.phase.n] = row, column
        store_at(code, code.pointer(sums.buffer, sums.address), self.dtype, value)

    def _settled(self, size: Size) -> Size:
        """The same number, which LLVM then does not compute again in an inner loop."""
        return self.code.name(self.code.opaque(self.code.index(size)))

    def _look_ahead(self, number: Size, shares: Size) -> None:
        """Memory is kept busy with what is read next, at the pace at which this is read."""
        for matrix in self.phase.ahead:
            fetching.share_of(self.code, matrix, number, shares)

    def _fetch(self, rows: LoopRange, columns: LoopRange, terms: LoopRange) -> None:
        """A tile's share of the prefetching of the next columns, where those are far away."""

    def along_columns(self) -> None:
        """Each step of k adds a row of the right operand to the sums."""
        code, phase, lanes = self.code, self.phase, self.phase.lanes
        # LLVM loads a vector ahead, and would spill a sum to do so.
        width = max(x for x in range(1, self._abreast(2) + 1) if self.vectors % x == 0)
        for rows in self._tiles():
            depth = code.range(phase.k)
            if phase.limit:
                depth = up_to(depth, end_of(code, phase.limit, rows.start))
            paces, strips = call("div", depth.count + _PACE - 1, _PACE), self.vectors // width
            for strip in code.count(strips):
                release_vectors(code)
                sums = [self.zero] * (phase.height * width)
                columns = [(strip * width + at) * lanes for at in range(width)]
                for pace in code.count(paces, sums):
                    self._look_ahead(strip * paces + pace, strips * paces)
                    steps = self._settled(call("min", depth.count - pace * _PACE, _PACE))
                    for _ in code.each(phase.k, LoopRange(pace * _PACE, steps), sums):
                        lefts = self._lefts(rows, 1)
                        for at, code.at[phase.n] in enumerate(columns):
                            self._multiply(sums, at, lefts)
                for place, value in enumerate(sums):
                    self._store(rows.start + place // width, columns[place % width], value)

    def along_terms(self) -> None:
        """Each sum is a vector, whose lanes are added up for several columns at once."""
        code, phase, lanes = self.code, self.phase, self.phase.lanes
        width = min(1 << self._abreast(1).bit_length() - 1, lanes)
        unroll = max(x for x in range(1, _UNROLL + 1) if self.vectors % x == 0)
        whole = code.range(phase.n)
        groups = call("div", whole.count + width - 1, width)
        release_vectors(code)
        for group in code.count(groups):
            self._look_ahead(group, groups)
            first = whole.start + group * width
            for rows in self._tiles():
                sums = [self.zero] * (phase.height * width)
                # Columns past the last repeat it.
                places = (call("min", first + at, phase.n.extent - 1) for at in range(width))
                columns = [self._settled(place) for place in places]
                for trip in code.count(self.vectors // unroll, sums):
                    terms = LoopRange.of(trip * unroll * lanes, unroll * lanes)
                    self._fetch(rows, LoopRange.of(first + width, width), terms)
                    for step in range(unroll):
                        code.at[phase.k] = (trip * unroll + step) * lanes
                        lefts = self._lefts(rows, lanes)
                        for at, code.at[phase.n] in enumerate(columns):
                            self._multiply(sums, at, lefts)
                for row in range(phase.height):
                    totals = self._totals(sums[row * width : (row + 1) * width])
                    self._store(rows.start + row, first, totals)

    def _totals(self, vectors: Sequence[ScopedValue]) -> ScopedValue:
        """A vector with the sum of each one's lanes.

        Each round interleaves two vectors and adds the halves, within groups of four lanes while
        it can, which processors do fastest.
        """
        lanes, step = self.phase.lanes, 1
        while len(vectors) > 1:
            unit = max(2 * step, 4)
            halves = [
                [
                    side * lanes + run + lane
                    for start in range(half * unit // 2, lanes, unit)
                    for run in range(start, start + unit // 2, step)
                    for side in (0, 1)
                    for lane in range(step)
                ]
                for half in (0, 1)
            ]
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [self._added(halves, a, b) for a, b in pairs]
            step *= 2
        (total,) = vectors
        while (count := total.lanes) > step:
            total = self._added([range(count // 2), range(count // 2, count)], total, total)
        return total

    def _added(self, picks: Sequence[Sequence[int]], a: ScopedValue, b: ScopedValue) -> ScopedValue:
        return apply(self.code, "Add", self.dtype, *(shuffle(self.code, x, a, b) for x in picks))


class _Passing(_Thin):
    """Memory is read in a few long runs at a time, and the next ones are prefetched meanwhile."""

    def __init__(self, code: Loops, phase: PassingPhase) -> None:
        super().__init__(code, phase)
        self.sources = phase.sources

    def _fetch(self, rows: LoopRange, columns: LoopRange, terms: LoopRange) -> None:
        code, phase, whole = self.code, self.phase, self.code.range(self.phase.m)
        tiles = call("div", whole.count + phase.height - 1, phase.height)
        each = call("div", columns.count + tiles - 1, call("max", tiles, 1))
        first = columns.start + call("div", rows.start - whole.start, phase.height) * each
        for _ in code.each(phase.n, LoopRange.of(first, each)):
            self._fetch_run(terms)

    def _fetch_run(self, run: LoopRange) -> None:
        code = self.code
        for matrix in self.sources:
            read = matrix.element
            for step in range(0, int(run.most), fetching.LINE // read.dtype.bytes):
                code.at[matrix.along] = run.start + step
                prefetch(code, code.pointer(read.buffer, read.address), level=1)

    def along_columns(self) -> None:
        """A few rows of the matrix wait in registers, while each row of the sums takes them in."""
        code, phase, sums = self.code, self.phase, self.phase.sums
        columns, rows, depth = map(code.range, (phase.n, phase.m, phase.k))
        steps = code.target.registers // 4
        masks = choose_widths(code, phase.right, phase.n, columns, folds=True).masks
        widths = Widths((2 * phase.lanes, phase.lanes), masks)
        for _ in code.each(phase.m, rows):
            for lanes in sweep(code, phase.n, columns, widths):
                lanes.store(sums.buffer, sums.address, constant(code, Scalar.of(0, self.dtype)))
        whole, rest = divmod(evaluate(depth.count, {}), steps)
        for start, trips, count in ((0, whole, steps), (whole * steps, rest, 1)):
            for trip in code.count(trips):
                # The branch keeps the loads of the sums inside the loop that stores them.
                for _ in code.when([]):
                    for lanes in sweep(code, phase.n, columns, widths):
                        self._add_rows(lanes, start + trip * count, count)

    def _add_rows(self, lanes: Lanes, first: Size, count: int) -> None:
        code, phase, sums, rights = self.code, self.phase, self.phase.sums, []
        column = code.at[phase.n]
        for step in range(count):
            code.at[phase.k] = first + step
            rights.append(lanes.spread(run(lanes, phase.right)[-1]))
        for step in range(count if count > 1 else 0):
            code.at[phase.k] = first + count + step
            self._fetch_run(LoopRange.of(column, lanes.count))
        code.at[phase.n] = column
        for _ in code.nest([phase.m]):
            total = lanes.load(sums.buffer, sums.address)
            for step, right in enumerate(rights):
                code.at[phase.k] = first + step
                left = load_at(
                    code, code.pointer(phase.left.buffer, phase.left.address), self.dtype, 1
                )
                total = apply(code, MULTIPLY_ADD, self.dtype, left, right, total)
            lanes.store(sums.buffer, sums.address, total)
