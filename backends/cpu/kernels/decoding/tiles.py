"""Products that decode their weights in registers, as they read them from panels.

Where a product has blocks, the sums of each are scaled and added to the tile's running totals.
Those stay in registers if the tile is low, and otherwise in the first cache. Nothing is prefetched:
the panels are read in order, and the processor follows that faster by itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from llvmlite import ir

from saturant.backends.cpu.kernels import dots, fetching, tables
from saturant.backends.cpu.kernels.bodies import apply, constant, run
from saturant.backends.cpu.kernels.calls import argument_table, new_function
from saturant.backends.cpu.kernels.contractions import ProductTile, TileLoops, by_width
from saturant.backends.cpu.kernels.decoding.sums import (
    COLUMN,
    HEIGHT,
    SumsCall,
    TileSums,
    sums_call,
)
from saturant.backends.cpu.kernels.flow import ScopedValue
from saturant.backends.cpu.kernels.lanes import Lanes, load_at, splat, store_at
from saturant.backends.cpu.kernels.loops import LoopRange, Loops, call
from saturant.graph.dtypes import DType, Scalar
from saturant.graph.sizes.expr import Atom, Size
from saturant.graph.target import Target
from saturant.lowering.ir import MULTIPLY_ADD, CodeRead, DecodingPhase, LoopBody, Read
from saturant.lowering.kernels.axes import substitute

#: Steps of k in one pass of the inner loop: a run of codes as words, or a word of 4-bit ones.
_UNROLL = 8
#: Independent sums that keep the multiply-add units busy.
_CHAINS = 8
#: The registers that decoding needs.
_SPARE_REGISTERS = 8


def emit_decoding(code: Loops, phase: DecodingPhase) -> None:
    for part in by_width(code, phase, code.range(phase.n)):
        for _ in code.when([part.count]):
            if shared := sums_call(phase):
                _Calling(code, phase, part, shared).emit()
            else:
                _Decoding(code, phase, code.range(phase.m), part, 1).emit()


def emit_sums(module: ir.Module, sums: TileSums, target: Target) -> ir.Function:
    """Adds a function that leaves one tile's sums in its scratch, row by row."""
    function, phase = new_function(module, sums.name), sums.phase
    code = Loops(function, target, sums.tensors)
    rows = LoopRange(code.name(ScopedValue(function.args[1])), HEIGHT, 1, target.tile_rows)
    tile = ProductTile(rows, LoopRange.of(COLUMN, phase.panel), code.range(phase.k[0]))
    loops = _Decoding(code, phase, rows, tile.columns, 1)
    for height in range(1, target.tile_rows + 1):
        for _ in code.when([HEIGHT + 1 - height, height + 1 - HEIGHT]):
            values = loops.sums(tile, height, unrolled=True)
            for pointer, value in zip(loops.partials(tile, height), values, strict=True):
                store_at(code, pointer, loops.dtype, value)
    code.builder.ret_void()
    return function


class _Calling(TileLoops):
    """Tiles whose sums come from a function, which is added unless the module declares it."""

    def __init__(
        self, code: Loops, phase: DecodingPhase, columns: LoopRange, shared: SumsCall
    ) -> None:
        super().__init__(code, phase, code.range(phase.m), columns, 1)
        self._shared, module = shared, code.function.module
        if shared.sums.name not in module.globals:
            emit_sums(module, shared.sums, code.target).linkage = "internal"

    def has_chunks(self) -> bool:
        return False

    def _tile(self, tile: ProductTile) -> None:
        code, (sums, buffers, sizes) = self.code, self._shared
        fetching.around_tile(code, self.phase, tile.rows, tile.columns)
        table = argument_table(code, buffers, (tile.rows.count, tile.columns.start, *sizes))
        operands = table, code.index(tile.rows.start), next(self.partials(tile, 1))
        code.builder.call(code.function.module.globals[sums.name], [x.llvm for x in operands])
        if not self.transposes:
            for _ in code.when([]):
                self._finish_from_cache(tile)


class _Decoding(TileLoops):
    phase: DecodingPhase

    def has_chunks(self) -> bool:
        return False

    def sums(self, tile: ProductTile, height: int, unrolled: bool) -> list[ScopedValue]:
        code, phase = self.code, self.phase
        panel = code.name(code.index(call("div", tile.columns.start, phase.panel)))
        self._corner = tile.rows.start, panel * phase.panel
        if phase.blocks is None:
            return self._along_k(height)
        zeros = self._zeros(self.dtype, height * self.vectors)
        if 2 * len(zeros) + _SPARE_REGISTERS <= code.target.registers:
            for _ in code.each(phase.blocks.axis, code.range(phase.blocks.axis), zeros):
                for at, value in enumerate(self._along_k(height)):
                    zeros[at] = self._with_term(at, value, zeros[at])
            return zeros
        places = list(self.partials(tile, height))
        for pointer, zero in zip(places, zeros, strict=True):
            store_at(code, pointer, self.dtype, zero)
        for _ in code.each(phase.blocks.axis, code.range(phase.blocks.axis)):
            for at, value in enumerate(self._along_k(height)):
                total = load_at(code, places[at], self.dtype, self.lanes)
                store_at(code, places[at], self.dtype, self._with_term(at, value, total))
        return [load_at(code, pointer, self.dtype, self.lanes) for pointer in places]

    def _zeros(self, dtype: DType, count: int) -> list[ScopedValue]:
        return [splat(self.code, constant(self.code, Scalar.of(0, dtype)), self.lanes)] * count

    def _stand(self, row: int, vector: int) -> Lanes:
        code, phase, (top, left) = self.code, self.phase, self._corner
        code.at[phase.m], code.at[phase.n] = top + row, left + vector * self.lanes
        return Lanes(code, phase.n, self.lanes, self.lanes, aligned=True)

    def _with_term(self, at: int, sums: ScopedValue, total: ScopedValue) -> ScopedValue:
        """A running total, plus what one register of a block's sums adds to it."""
        blocks = self.phase.blocks
        assert blocks is not None
        row, vector = divmod(at, self.vectors)
        values = run(self._stand(row, vector), blocks.term, sums)
        function = MULTIPLY_ADD if len(blocks.factors) == 2 else "Add"
        return apply(self.code, function, self.dtype, *(values[x] for x in blocks.factors), total)

    def _along_k(self, height: int) -> list[ScopedValue]:
        """The sums of one block, or the whole sums, row by row."""
        code, (k,), size = self.code, self.phase.k, height * self.vectors
        dtype = self.phase.left.dtype
        assert isinstance(k.extent, int)
        # A low tile keeps several sets of sums, which take turns. Blocks overlap by themselves.
        sets = 1 if self.phase.blocks else -(-_CHAINS // size)
        sums, (passes, rest) = self._zeros(dtype, size * sets), divmod(k.extent, _UNROLL)
        for number in code.count(passes, sums):
            self._add_steps(sums, size, number * _UNROLL, _UNROLL)
        self._add_steps(sums, size, passes * _UNROLL, rest)
        return [
            reduce(lambda a, b: apply(code, "Add", dtype, a, b), sums[at::size])
            for at in range(size)
        ]

    def _add_steps(self, sums: list[ScopedValue], size: int, first: Size, steps: int) -> None:
        """Adds the products of some steps along k."""
        code, phase = self.code, self.phase
        if phase.narrow:
            weights = phase.weights.steps[-1]
            bits = weights.bits if isinstance(weights, CodeRead) else 8
            dots.add_codes(code, sums, self._operands(size, first, steps), bits)
            return
        for step, products in enumerate(self._operands(size, first, steps)):
            for at, (left, right) in enumerate(products, step * size % len(sums)):
                sums[at] = apply(code, MULTIPLY_ADD, self.dtype, left, right, sums[at])

    def _operands(self, size: int, first: Size, steps: int) -> Iterator[dots.Operands]:
        """For each step, the left element and the right vector of each register of the tile."""
        phase = self.phase
        for step in range(steps):
            place: dict[Atom, Size] = {phase.k[0]: first + step}
            weights, left = substitute((phase.weights, phase.left), place)
            if 2 * size > self.code.target.registers:  # No register is left to hold a word.
                self.code.forget_loads()
            rights = [self._decoded(self._stand(0, at), weights) for at in range(self.vectors)]
            yield self._pairs(left, rights, size // self.vectors)

    def _decoded(self, lanes: Lanes, weights: LoopBody) -> ScopedValue:
        if not self.phase.narrow or len(weights.steps) == 1:
            return run(lanes, weights)[-1]
        codes, _, table = weights.steps
        assert isinstance(codes, CodeRead)
        assert isinstance(table, Read)
        (words,) = run(lanes, LoopBody((codes,), ()))
        return tables.look_up_bytes(self.code, table.buffer, 1 << codes.bits, words)

    def _pairs(self, left: Read, rights: list[ScopedValue], height: int) -> dots.Operands:
        code = self.code
        for row in range(height):
            self._stand(row, 0)
            element = load_at(code, code.pointer(left.buffer, left.address), left.dtype, 1)
            yield from ((element, right) for right in rights)
