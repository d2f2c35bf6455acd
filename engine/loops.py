"""The loop variables that reductions, contractions and gathers bring into a kernel."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Lookup, Shape, Size, as_atom
from saturant.graph.sizes.maps import IndexMap, shape_axes
from saturant.graph.types import MAX_RANK, Contraction


def _bind(shape: Shape, positions: Sequence[int], taken: Collection[Axis]) -> dict[int, Axis]:
    """A variable for each of some axes that are longer than 1.

    It is the axis's own wherever that is free. A softmax's sum and its result then loop over the
    same variable, and share the exponential.
    """
    bound = {}
    for position in positions:
        axis = shape_axes(shape)[position]
        while axis in taken:
            axis = Axis(axis.number + MAX_RANK, axis.extent)
        if axis.extent != 1:
            bound[position] = axis
    return bound


def enter_reduction(
    at: IndexMap, axes: Sequence[int], shape: Shape
) -> tuple[tuple[Axis, ...], IndexMap]:
    """The variables that a reduction binds, and the map to its operand of this shape."""
    bound = _bind(shape, axes, at.axes)
    index = tuple(bound[p].expr if p in bound else i for p, i in enumerate(at.index))
    return tuple(bound.values()), IndexMap(at.domain, shape, index)


def summed_axes(at: IndexMap, contraction: Contraction, lhs: Shape) -> dict[str, Axis]:
    """The variable of each letter that a contraction sums over."""
    bound = _bind(lhs, [contraction.lhs.index(letter) for letter in contraction.k], at.axes)
    return {contraction.lhs[position]: axis for position, axis in bound.items()}


def operand_map(
    at: IndexMap, contraction: Contraction, lhs: Shape, letters: str, shape: Shape
) -> IndexMap:
    """The map to the contraction's operand that has these letters and this shape."""
    index: dict[str, Size] = dict(zip(contraction.result, at.index, strict=True))
    index |= {letter: axis.expr for letter, axis in summed_axes(at, contraction, lhs).items()}
    return IndexMap(at.domain, shape, tuple(index.get(letter, 0) for letter in letters))


def result_groups(at: IndexMap, contraction: Contraction) -> list[tuple[Axis, ...]] | None:
    """The batch, m and n variables, if each axis of the result is a whole loop of its own."""
    variables: dict[str, Axis] = {}
    for letter, index, extent in zip(contraction.result, at.index, at.source, strict=True):
        if extent != 1:
            axis = as_atom(index)
            if not isinstance(axis, Axis) or axis.extent != extent or axis in variables.values():
                return None
            variables[letter] = axis
    groups = (contraction.batch, contraction.m, contraction.n)
    return [tuple(variables[c] for c in group if c in variables) for group in groups]


def half_map(at: IndexMap, axis: int, half: Shape) -> IndexMap | None:
    """The map to either half of a concatenation, unless they may be empty along its axis."""
    if not ar.at_most(1, half[axis]):
        return None
    index = (*at.index[:axis], ar.mod(at.index[axis], half[axis]), *at.index[axis + 1 :])
    return IndexMap(at.domain, half, index)


def lookup(at: IndexMap, axis: int, table: Shape, index_rank: int, gather: int) -> Lookup:
    """The position that the gather at a place in the graph reads from its indices."""
    return Lookup(gather, at.index[axis : axis + index_rank], table[axis])
