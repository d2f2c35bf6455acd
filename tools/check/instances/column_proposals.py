"""Proposals for the constructors of jagged columns and of lists.

The number of values in a column is mostly a symbol of its own. `filling` gives it the value that
the column's offsets call for.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from saturant.engine.tolerance.columns import STEPS
from saturant.graph.dtypes import NUMBERS, DType
from saturant.graph.ops import jagged
from saturant.graph.ops.base import require
from saturant.graph.ops.elementwise import reducers
from saturant.graph.ops.lines import ORDERS
from saturant.graph.ops.lists import ListType
from saturant.graph.sizes.expr import Size
from saturant.graph.types import TensorType
from saturant.tools.check.instances.palette import Arguments, Palette, PatternRequest, is_count


def _numbers(count: Size) -> TensorType:
    return TensorType(DType.i64, (count,))


def _extent(x: TensorType) -> Size:
    require(x.rank > 0 and not x.is_list, "it has no axis")
    return x.shape[0]


def _row_count(draw: Palette, wanted: PatternRequest, *offsets: int) -> Size:
    """The rows of the first known offsets among the arguments at some positions, or else any."""
    known = [wanted.known[at] for at in offsets if wanted.known[at] is not None]
    return _extent(known[0]) - 1 if known else draw.rows()


def _total(draw: Palette, wanted: PatternRequest, *columns: int) -> Size:
    """The elements of the column that is read."""
    known = [wanted.known[at] for at in columns if wanted.known[at] is not None]
    return _extent(known[0]) if known else draw.size() if draw.chance(5) else draw.count()


def _count(draw: Palette, wanted: PatternRequest, *, computed: bool = True) -> Size:
    """The elements of the result. One that a head computes is not known before the run."""
    if wanted.free:
        return draw.count() if computed or draw.chance(2) else draw.size()
    require(wanted.result.rank == 1, "a column is a vector")
    require(not computed or is_count(wanted.result.shape[0]), "the count is fixed")
    return wanted.result.shape[0]


def _per_row(draw: Palette, wanted: PatternRequest) -> Size:
    """The rows for each of which the result has an element."""
    return draw.rows() if wanted.free else _extent(wanted.result)


def _reducer(draw: Palette, wanted: PatternRequest) -> str:
    return str(draw.function(reducers(wanted.result.dtype)))


def _scan(draw: Palette, wanted: PatternRequest) -> Arguments:
    require(wanted.result.rank > 0, "there is no axis")
    return _reducer(draw, wanted), draw.axis(range(wanted.result.rank)), wanted.result


def _offsets(draw: Palette, wanted: PatternRequest) -> Arguments:
    rows = draw.rows() if wanted.free else _extent(wanted.result) - 1
    return jagged.ANY_TOTAL, _numbers(rows)


def _head(draw: Palette, wanted: PatternRequest) -> Arguments:
    lengths = wanted.known[1] or wanted.known[2] or _numbers(_per_row(draw, wanted))
    return draw.pick(STEPS), lengths, lengths


def _take(draw: Palette, wanted: PatternRequest) -> Arguments:
    parameter = wanted.known[4]
    rows = _extent(parameter) if parameter else _row_count(draw, wanted, 2, 3)
    offsets, x = _numbers(rows + 1), wanted.shaped([_total(draw, wanted, 5)])
    return draw.pick(STEPS), _count(draw, wanted), offsets, offsets, _numbers(rows), x


def _fit(draw: Palette, wanted: PatternRequest) -> Arguments:
    offsets, x = _numbers(_row_count(draw, wanted, 2, 3) + 1), _total(draw, wanted, 4)
    count = _count(draw, wanted, computed=False)
    return draw.scalar(wanted.result.dtype), count, offsets, offsets, wanted.shaped([x])


def _select(draw: Palette, wanted: PatternRequest) -> Arguments:
    offsets = _numbers(_row_count(draw, wanted, 1, 2) + 1)
    x = wanted.shaped([_total(draw, wanted, 3, 4)])
    return _count(draw, wanted), offsets, offsets, replace(x, dtype=DType.bool), x


def _pick(draw: Palette, wanted: PatternRequest) -> Arguments:
    rows, picks = _row_count(draw, wanted, 1), wanted.known[3]
    picked = _extent(picks) if picks else _row_count(draw, wanted, 2)
    x = wanted.shaped([_total(draw, wanted, 4)])
    return _count(draw, wanted), _numbers(rows + 1), _numbers(picked + 1), _numbers(picked), x


def _sort_rows(draw: Palette, wanted: PatternRequest) -> Arguments:
    total, offsets = _count(draw, wanted, computed=False), _numbers(_row_count(draw, wanted, 2) + 1)
    keys = wanted.known[3] or TensorType(draw.dtype(NUMBERS & wanted.dtypes[1]), (total,))
    return draw.pick(ORDERS), total, offsets, keys, wanted.shaped([total])


def _positions(draw: Palette, wanted: PatternRequest) -> Arguments:
    return _count(draw, wanted, computed=False), _numbers(draw.rows() + 1)


def _tally(draw: Palette, wanted: PatternRequest) -> Arguments:
    mask = TensorType(DType.bool, (_total(draw, wanted),))
    return _numbers(_per_row(draw, wanted) + 1), mask


def _pool(draw: Palette, wanted: PatternRequest) -> Arguments:
    x = wanted.shaped([_total(draw, wanted), *wanted.result.shape[1:2]])
    return _reducer(draw, wanted), _numbers(_per_row(draw, wanted) + 1), x


def _search(draw: Palette, wanted: PatternRequest) -> Arguments:
    known = wanted.known[1] or wanted.known[2]
    dtype = known.dtype if known else draw.dtype(NUMBERS & wanted.dtypes[1])
    bounds = TensorType(dtype, (draw.size(),))
    return draw.pick((0, 1)), bounds, replace(wanted.result, dtype=dtype)


def _at(draw: Palette, wanted: PatternRequest) -> Arguments:
    """An item among others, which are often of its very type."""
    item = wanted.result
    if wanted.free and not draw.chance(4):
        item = wanted.shaped([draw.count()])
    position = wanted.given(0, lambda: draw.pick(range(3)))
    shared = not is_count(item.elements) or draw.chance(2)
    require(isinstance(position, int) and 0 <= position < 16, "there is no such item")
    items = [
        item
        if at == position
        else TensorType(
            draw.dtype(NUMBERS) if draw.chance(3) else item.dtype,
            item.shape if shared else (draw.count(),),
        )
        for at in range(position + draw.pick((2, 1, 3)))
    ]
    return position, ListType.of(items)


def _items(draw: Palette, wanted: PatternRequest) -> tuple[TensorType, ...]:
    if isinstance(wanted.result, ListType):
        require(all(x.rank == 1 for x in wanted.result.items), "a column is a vector")
        return wanted.result.items
    require(wanted.free, "it gives a list")
    return tuple(wanted.shaped([draw.count()]) for _ in range(draw.pick((2, 1, 3, 5))))


def _take_all(draw: Palette, wanted: PatternRequest) -> Arguments:
    items, rows = _items(draw, wanted), draw.rows()
    counts = tuple(x.elements for x in items)
    require(all(map(is_count, counts)) and len({*counts}) == len(items), "a count is fixed")
    offsets, parameters = (ListType.of([_numbers(n)] * len(items)) for n in (rows + 1, rows))
    xs = ListType.of([replace(x, shape=(draw.count(),)) for x in items])
    return tuple(draw.pick(STEPS) for _ in items), counts, offsets, offsets, parameters, xs


def _select_all(draw: Palette, wanted: PatternRequest) -> Arguments:
    items, offsets, total = _items(draw, wanted), _numbers(draw.rows() + 1), draw.count()
    require(is_count(items[0].elements), "the count is fixed")
    xs = ListType.of([replace(x, shape=(total,)) for x in items])
    return items[0].elements, offsets, offsets, TensorType(DType.bool, (total,)), xs


PROPOSALS: dict[str, Callable[[Palette, PatternRequest], Arguments]] = {
    "Scan": _scan,
    "Offsets": _offsets,
    "Head": _head,
    "Take": _take,
    "Fit": _fit,
    "Select": _select,
    "Pick": _pick,
    "SortRows": _sort_rows,
    "Positions": _positions,
    "Tally": _tally,
    "Pool": _pool,
    "Search": _search,
    "At": _at,
    "Stored": lambda draw, wanted: (wanted.result,),
    "TakeAll": _take_all,
    "SelectAll": _select_all,
}
