"""The loop variables that reductions, contractions and gathers bring into a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Lookup, Shape, Size, as_atom, atoms_of
from saturant.graph.sizes.maps import IndexMap, shape_axes
from saturant.graph.types import MAX_RANK, Contraction

#: No fold of so many terms or fewer follows a product through a stream.
_SHORT = 1024


def _bind(shape: Shape, positions: Sequence[int], at: IndexMap) -> dict[int, Axis]:
    """A variable for each of some axes that are longer than 1.

    It is the axis's own wherever that is free. A softmax's sum and its result then loop over the
    same variable, and share the exponential. A long axis that is no loop of the kernel has one
    variable wherever it stands, so that folds on both sides of a transpose can share a pass.
    """
    bound = {}
    for position in positions:
        axis = shape_axes(shape)[position]
        is_long = len(positions) == 1 and not ar.at_most(axis.extent, _SHORT)
        if is_long and axis not in shape_axes(at.domain):
            axis = Axis(0, axis.extent)
        while axis in at.axes:
            axis = Axis(axis.number + MAX_RANK, axis.extent)
        if axis.extent != 1:
            bound[position] = axis
    return bound


def enter_reduction(
    at: IndexMap, axes: Sequence[int], shape: Shape
) -> tuple[tuple[Axis, ...], IndexMap]:
    """The variables that a reduction binds, and the map to its operand of this shape."""
    bound = _bind(shape, axes, at)
    index = tuple(bound[p].expr if p in bound else i for p, i in enumerate(at.index))
    return tuple(bound.values()), IndexMap(at.domain, shape, index)


def summed_axes(at: IndexMap, contraction: Contraction, lhs: Shape) -> dict[str, Axis]:
    """The variable of each letter that a contraction sums over."""
    bound = _bind(lhs, [contraction.lhs.index(letter) for letter in contraction.k], at)
    return {contraction.lhs[position]: axis for position, axis in bound.items()}


def operand_map(
    at: IndexMap, contraction: Contraction, lhs: Shape, letters: str, shape: Shape
) -> IndexMap:
    """The map to the contraction's operand that has these letters and this shape."""
    index: dict[str, Size] = dict(zip(contraction.result, at.index, strict=True))
    index |= {letter: axis.expr for letter, axis in summed_axes(at, contraction, lhs).items()}
    return IndexMap(at.domain, shape, tuple(index.get(letter, 0) for letter in letters))


def result_groups(at: IndexMap, contraction: Contraction) -> list[tuple[Axis, ...]] | None:
    """The batch, m and n variables, if each axis of the result is a whole loop of its own.

    Elements that are looked up share no row or column, and so are a batch of single sums. A
    symbolic length may go by another name, as that of the keys does once a mask is added.
    """
    if is_gathered(at):
        return [tuple(sorted(at.axes)), (), ()]
    variables: dict[str, Axis] = {}
    for letter, index, extent in zip(contraction.result, at.index, at.source, strict=True):
        if extent != 1:
            axis = as_atom(index)
            if not isinstance(axis, Axis) or axis in variables.values():
                return None
            if axis.extent != extent and int in (type(axis.extent), type(extent)):
                return None
            variables[letter] = axis
    groups = (contraction.batch, contraction.m, contraction.n)
    return [tuple(variables[c] for c in group if c in variables) for group in groups]


def is_gathered(at: IndexMap) -> bool:
    return any(isinstance(atom, Lookup) for atom in atoms_of(*at.index))


def along_rows(product: Node, at: IndexMap, rows: frozenset[Axis]) -> Node:
    """A contraction, with its operands exchanged if that makes these variables its rows."""
    assert isinstance(product.op, core.Contract)
    batch, m, n = result_groups(at, product.op.contraction) or ((), (), ())
    if rows == {*batch, *m} or rows != {*batch, *n}:
        return product
    op = core.Contract(product.op.contraction.turned)
    return replace(product, op=op, inputs=product.inputs[::-1])


def half_map(at: IndexMap, axis: int, half: Shape) -> IndexMap | None:
    """The map to either half of a concatenation, unless they may be empty along its axis."""
    if not ar.at_most(1, half[axis]):
        return None
    index = (*at.index[:axis], ar.mod(at.index[axis], half[axis]), *at.index[axis + 1 :])
    return IndexMap(at.domain, half, index)


def lookup(at: IndexMap, axis: int, table: Shape, index_rank: int, gather: int) -> Lookup:
    """The position that the gather at a place in the graph reads from its indices."""
    return Lookup(gather, at.index[axis : axis + index_rank], table[axis])


def enter_line(at: IndexMap, axis: int, shape: Shape) -> tuple[Axis, IndexMap]:
    """The variable that goes along a line of an operand of this shape, and the map to that."""
    along = Axis(len(shape) - 1 - axis + MAX_RANK, shape[axis])
    index = (*at.index[:axis], 0 if along.extent == 1 else along.expr, *at.index[axis + 1 :])
    return along, IndexMap(at.domain, shape, index)
