"""Proposals for scatters and sorts."""

from __future__ import annotations

from collections.abc import Callable

from saturant.graph.dtypes import BOOLS, INTEGERS, NUMBERS, DType
from saturant.graph.notation.layout import with_size
from saturant.graph.ops.base import require
from saturant.graph.ops.elementwise import reducers
from saturant.graph.ops.lines import ORDERS, REPLACE
from saturant.graph.types import TensorType
from saturant.tools.check.instances.palette import Arguments, Palette, PatternRequest


def _axis(draw: Palette, wanted: PatternRequest) -> int:
    require(wanted.result.rank > 0, "there is no axis")
    axis: int = wanted.given(1, lambda: draw.axis(range(wanted.result.rank)))
    require(axis in range(wanted.result.rank), "there is no such axis")
    return axis


def _scatter(draw: Palette, wanted: PatternRequest) -> Arguments:
    x, axis = wanted.result, _axis(draw, wanted)
    shape = with_size(x.shape, axis, draw.size() if draw.chance(2) else draw.pick((1, 2)))
    require(x.shape[axis] != 0 or 0 in shape, "no index is in range")
    reduction = wanted.given(0, lambda: draw.pick((REPLACE, *reducers(x.dtype))))
    index = draw.dtype(wanted.dtypes[1] & {DType.i32, DType.i64} or INTEGERS)
    return reduction, axis, x, TensorType(index, shape), wanted.shaped(shape)


def _sort(draw: Palette, wanted: PatternRequest, dtype: DType) -> Arguments:
    shape, axis = wanted.result.shape, _axis(draw, wanted)
    count = wanted.given(2, lambda: shape[axis])
    whole = with_size(shape, axis, count + (draw.size() if draw.chance(2) else draw.margin()))
    return wanted.given(0, lambda: draw.pick(ORDERS)), axis, count, TensorType(dtype, whole)


PROPOSALS: dict[str, Callable[[Palette, PatternRequest], Arguments]] = {
    "Scatter": _scatter,
    "Sorted": lambda draw, wanted: _sort(draw, wanted, wanted.result.dtype),
    "ArgSort": lambda draw, wanted: _sort(
        draw, wanted, draw.dtype(wanted.dtypes[0] & (NUMBERS | BOOLS))
    ),
}
