"""How far a limited loop runs for the rows that are being worked on."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from saturant.backends.cpu.kernels.bodies import apply
from saturant.backends.cpu.kernels.lanes import Lanes
from saturant.backends.cpu.kernels.loops import LoopRange, Loops, call
from saturant.graph.dtypes import DType
from saturant.graph.sizes.expr import Size
from saturant.lowering.ir import Limit
from saturant.lowering.kernels.streams.loop import Horizon


def end_of(code: Loops, limit: Limit, row: Size) -> Size:
    """The greatest end among the rows of a row's group, as a value of the limit's axis."""
    first = row - call("mod", row, limit.group) if limit.group > 1 else row
    before, ends = dict(code.at), [code.integer(0)]
    for other in range(limit.group):
        code.at[limit.row] = call("min", first + other, limit.row.extent - 1) if other else first
        ends.append(Lanes(code).load(limit.end.buffer, limit.end.address))
    code.at = before
    return code.name(reduce(partial(apply, code, "Max", DType.i64), ends)) - limit.start


def before_horizon(code: Loops, tiles: LoopRange, horizon: Horizon) -> LoopRange:
    """The tiles that start before the end of any of the block's rows."""
    end = [code.integer(0)]
    for _ in code.nest(horizon.rows, end):
        own = Lanes(code).load(horizon.end.buffer, horizon.end.address)
        end[0] = apply(code, "Max", DType.i64, end[0], own)
    return up_to(tiles, call("div", code.name(end[0]) + horizon.length - 1, horizon.length))


def up_to(part: LoopRange, end: Size) -> LoopRange:
    """What a range has below an end. It may be empty."""
    count = call("max", call("min", part.count, end - part.start), 0)
    return replace(part, count=count, unit=1)


def limited(code: Loops, whole: LoopRange, limit: Limit | None) -> LoopRange:
    """The part of a limit's axis that the current row needs."""
    if limit is None:
        return whole
    return up_to(whole, end_of(code, limit, code.at.get(limit.row, 0)))
