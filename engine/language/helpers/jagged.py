"""Helpers for steps, and for the elements that a jagged operation needs inside a kernel."""

from __future__ import annotations

from saturant.engine import segments
from saturant.engine.language.helpers.registry import Tensor, helper
from saturant.graph.ops import row_steps
from saturant.graph.ops.row_steps import RowStep
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size
from saturant.graph.sizes.maps import IndexMap


@helper()
def step(length: Size, index: Size) -> RowStep | None:
    """The step whose new row has a length, and at each position the old row's element at index."""
    made = RowStep(length, index)
    return made if made.is_valid else None


@helper()
def row_length() -> Size:
    """In a step, the length n of the old row."""
    return row_steps.LENGTH


@helper()
def row_parameter() -> Size:
    """In a step, the row's parameter p."""
    return row_steps.PARAMETER


@helper()
def row_position() -> Size:
    """In a step's index, the position j in the new row."""
    return row_steps.POSITION


@helper()
def at_most_of(a: Size, b: Size) -> Size:
    """The lesser of two sizes, even where only running the program can tell which it is."""
    return ar.minimum(a, b)


@helper()
def at_least_of(a: Size, b: Size) -> Size:
    """The greater of two sizes, even where only running the program can tell which it is."""
    return ar.maximum(a, b)


@helper()
def step_length(step: RowStep) -> Size:
    """A step's length."""
    return step.length


@helper()
def step_index(step: RowStep) -> Size:
    """A step's index."""
    return step.index


@helper()
def segment_map(at: IndexMap, out: Tensor) -> IndexMap:
    """The row that an element of a column with the offsets out lies in."""
    return segments.row_map(at, out.shape[0] - 1)


@helper()
def folded_row_map(at: IndexMap) -> IndexMap:
    """The row that an element of a Tally or a Pool stands for."""
    return segments.folded_row_map(at)


@helper()
def moved_map(at: IndexMap, row: IndexMap, x: Tensor, node: int, rows: int) -> IndexMap:
    """The element of x that the step at the position node reads. Its offsets are at rows."""
    return segments.moved_map(at, row.index[0], x.shape, node, rows)


@helper()
def swept_map(at: IndexMap, row: IndexMap, x: Tensor, node: int, rows: int) -> IndexMap:
    """The elements of x in a row, over which the operation at the position node loops."""
    return segments.swept_map(at, row.index[0], x.shape, node, rows)


@helper()
def picked_map(row: IndexMap, lengths: Tensor, node: int) -> IndexMap:
    """The row that the Pick at the position node reads for one of its own."""
    shape: Shape = lengths.shape
    return IndexMap(row.domain, shape, (segments.picked_row(row.index[0], shape[0], node).expr,))


@helper()
def summed_map(at: IndexMap, lengths: Tensor) -> IndexMap:
    """The lengths that an Offsets adds up."""
    return segments.summed_map(at, lengths.shape)


@helper()
def place_rows(at: IndexMap) -> int | None:
    """The position of the offsets in whose rows a step reads this element, if one more may join."""
    place = segments.place_of(at)
    return place.rows if place and segments.depth(at) < segments.MAX_STEPS else None
