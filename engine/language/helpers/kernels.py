"""Helpers that say which elements of its operands an element needs, inside a kernel."""

from __future__ import annotations

from saturant.engine import loops as nest
from saturant.engine.language.helpers.registry import Axes, Loops, Tensor, helper
from saturant.graph.sizes.expr import axes_of
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import Contraction


@helper()
def loops(at: IndexMap) -> Loops:
    """The loop variables that an element depends on."""
    return at.axes


@helper()
def stays_within(at: IndexMap, variables: Loops) -> bool:
    """An element depends on no loop variable but these."""
    return at.axes <= variables


@helper()
def regroups(map: IndexMap) -> bool:
    """The two shapes of a map differ by more than axes of size 1."""
    return [n for n in map.domain if n != 1] != [n for n in map.source if n != 1]


@helper(cached=True)
def reduced_map(at: IndexMap, axes: Axes, x: Tensor) -> IndexMap:
    """The elements of x that a reduction over axes folds."""
    return nest.enter_reduction(at, axes, x.shape)[1]


@helper(cached=True)
def folded_map(at: IndexMap, axes: Axes, t: Tensor) -> IndexMap | None:
    """The element of the reduction t that its operand's goes to, if axes have their own loops."""
    index = tuple(0 if axis in axes else i for axis, i in enumerate(at.index))
    is_apart = axes_of(*index).isdisjoint(axes_of(*(at.index[axis] for axis in axes)))
    return IndexMap(at.domain, t.shape, index) if is_apart and 0 not in at.domain else None


@helper(cached=True)
def lhs_map(at: IndexMap, contraction: Contraction, lhs: Tensor) -> IndexMap:
    """The elements of its left operand that a contraction needs."""
    return nest.operand_map(at, contraction, lhs.shape, contraction.lhs, lhs.shape)


@helper(cached=True)
def rhs_map(at: IndexMap, contraction: Contraction, lhs: Tensor, rhs: Tensor) -> IndexMap:
    """The elements of its right operand that a contraction needs."""
    return nest.operand_map(at, contraction, lhs.shape, contraction.rhs, rhs.shape)


@helper(cached=True)
def contraction_rows(at: IndexMap, contraction: Contraction) -> Loops | None:
    """The batch and row variables of a contraction whose axes are each one loop variable."""
    groups = nest.result_groups(at, contraction)
    return None if groups is None else frozenset(groups[0] + groups[1])


@helper()
def turned_contraction(contraction: Contraction) -> Contraction:
    """The contraction that gives the same result from the operands in the other order."""
    return contraction.turned


@helper(cached=True)
def half_map(at: IndexMap, axis: int, half: Tensor) -> IndexMap | None:
    """The element of each half that a concatenation of two equal ones chooses between."""
    return nest.half_map(at, axis, half.shape)


@helper()
def indices_map(at: IndexMap, axis: int, indices: Tensor) -> IndexMap:
    """The element of its indices that a gather needs."""
    return IndexMap(at.domain, indices.shape, at.index[axis : axis + indices.rank])


@helper()
def table_map(at: IndexMap, axis: int, table: Tensor, indices: Tensor, gather: int) -> IndexMap:
    """The element of its table that the gather at a position needs."""
    found = nest.lookup(at, axis, table.shape, indices.rank, gather).expr
    index = (*at.index[:axis], found, *at.index[axis + indices.rank :])
    return IndexMap(at.domain, table.shape, index)


@helper(cached=True)
def line_map(at: IndexMap, axis: int, x: Tensor) -> IndexMap | None:
    """The line of its operand x that a scatter or a sort needs, in loops over its own elements."""
    fits = at.is_identity and 0 <= axis < x.rank == len(at.index)
    return nest.enter_line(at, axis, x.shape)[1] if fits else None


@helper()
def line_loops(t: Tensor, axis: int) -> Loops:
    """The loop variables of t's other axes."""
    return axes_of(*(i for own, i in enumerate(shape_index(t.shape)) if own != axis))
