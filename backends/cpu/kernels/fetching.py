"""Prefetches of short runs, which are no stream to the processor.

A contraction leaves the memory system idle, so its tiles ask for what will be needed after them.
That often lies in another core's cache.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from saturant.backends.cpu.kernels.flow import ScopedValue
from saturant.backends.cpu.kernels.lanes import prefetch
from saturant.backends.cpu.kernels.loops import LoopRange, Loops, call
from saturant.graph.dtypes import DType
from saturant.graph.sizes.expr import Axis, Lookup, Size, atoms_of, axes_of
from saturant.graph.sizes.strides import run_stride
from saturant.lowering.ir import ContractPhase, Matrix, Read, Slot, Store

#: Bytes in a cache line.
LINE = 64
#: The bytes of the longest run that counts as short.
_SHORT_RUN = 512
#: Steps of k between asking for the left operand and using it.
_LEAD = 32
#: The part of the second cache that a later phase's operand may fill.
_CACHE_SHARE = 4


def later_runs(
    code: Loops, lefts: Sequence[ScopedValue], pitches: Sequence[Size], length: int, dtype: DType
) -> None:
    """Asks for a later run of k in each row of a left operand."""
    between, within = pitches[-2:]
    for step in range(0, length, LINE // dtype.bytes):
        along = between * math.ceil(_LEAD / length) + within * step
        for left in lefts:
            prefetch(code, code.offset(left, along, dtype), level=1)


def around_tile(code: Loops, phase: ContractPhase, rows: LoopRange, columns: LoopRange) -> None:
    """Asks for what a tile's epilogue will touch, and for short rows of the strip below it."""
    height, lanes = int(rows.most), code.target.lanes(phase.left.dtype)
    for access in phase.body.accesses:
        if _has_runs(access, phase.m, phase.n, lanes):
            _runs(code, access, phase.m, LoopRange.of(rows.start, height), phase.n, columns)
    left, k = phase.left, phase.k[0]
    others = axes_of(left.address).union(phase.k) - {phase.batch, phase.m, k}
    is_short = isinstance(k.extent, int) and k.extent * left.dtype.bytes <= _SHORT_RUN
    if height == code.target.tile_rows and is_short and not others and _has_runs(left, phase.m, k):
        # Later panels find the left operand in cache.
        for _ in code.when([code.range(phase.n).start + 1 - columns.start]):
            _runs(code, left, phase.m, LoopRange.of(rows.start + height, height), k, code.range(k))


def share_of(code: Loops, matrix: Matrix, number: Size, shares: Size) -> None:
    """Asks for one of so many shares of a matrix's rows, as far as the second cache has room."""
    read, line = matrix.element, LINE // matrix.element.dtype.bytes
    lines = call("div", matrix.along.extent + line - 1, line)
    room = call("div", code.target.caches[1] // (_CACHE_SHARE * LINE), call("max", lines, 1))
    rows = call("min", matrix.down.extent, room)
    each = call("div", rows + shares - 1, call("max", shares, 1))
    for row in code.count(call("min", each, rows - number * each)):
        code.at[matrix.down] = number * each + row
        is_short = isinstance(lines, int) and lines * LINE <= _SHORT_RUN
        for column in range(lines) if isinstance(lines, int) and is_short else code.count(lines):
            code.at[matrix.along] = column * line
            prefetch(code, code.pointer(read.buffer, read.address))


def lines_of(
    code: Loops, matrix: Matrix, part: Mapping[Axis, LoopRange], number: Size, shares: Size
) -> None:
    """Asks for one of so many shares of the lines in a part of a matrix."""
    read, line = matrix.element, LINE // matrix.element.dtype.bytes
    rows, run, before = part[matrix.down], part[matrix.along], dict(code.at)
    lines = call("div", run.count + line - 1, line)
    count = rows.count * lines
    each = call("div", count + shares - 1, call("max", shares, 1))
    first = code.name(code.index(number * each))
    for step in code.count(call("min", each, count - first)):
        row = code.name(code.index(call("div", first + step, call("max", lines, 1))))
        code.at[matrix.down] = rows.start + row
        # A run that starts within a line shares that line with the one before it.
        code.at[matrix.along] = run.start + (first + step - row * lines) * line + line - 1
        prefetch(code, code.pointer(read.buffer, read.address))
    code.at = before


def _has_runs(access: Read | Store, down: Axis, along: Axis, run: int = 1) -> bool:
    """Whether it is of a tensor that has a run along one axis for each value of another."""
    looks_up = any(isinstance(atom, Lookup) for atom in atoms_of(access.address))
    by_row = isinstance(access.buffer, Slot) and down in axes_of(access.address)
    return by_row and not looks_up and run_stride(access.address, along, run) == 1


def _runs(
    code: Loops, access: Read | Store, down: Axis, rows: LoopRange, along: Axis, run: LoopRange
) -> None:
    dtype, length = access.buffer.dtype, int(run.most)
    line = LINE // dtype.bytes
    for row in range(int(rows.most)):
        code.at[down], code.at[along] = rows.start + row, run.start
        first = code.pointer(access.buffer, access.address)
        # A run that starts within a line shares that line with the one before it.
        for column in range(0, length, line):
            last = code.offset(first, min(column + line, length) - 1, dtype)
            prefetch(code, last, writes=isinstance(access, Store))
