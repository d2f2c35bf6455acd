"""The places and loop variables that jagged operations and scans bring into a kernel."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property

from saturant.graph.graph import Graph
from saturant.graph.ops import core, jagged
from saturant.graph.sizes.expr import Axis, Expr, Lookup, Place, Shape, Size, as_atom
from saturant.graph.sizes.maps import IndexMap

#: The number of the variable for a row of a `Segments` kernel. Those of loops in a row follow it.
ROW = 100
#: The most steps that compose into one gather. A longer chain is cut by a stored column.
MAX_STEPS = 8

#: The operations that give a column, and those that give an element for each row.
COLUMNS = (jagged.Take, jagged.Fit, jagged.Select, jagged.Pick, jagged.SortRows, jagged.Positions)
FOLDS = (jagged.Tally, jagged.Pool)
#: Those that go through a whole row for any element of their result.
SWEEPS = (jagged.Select, jagged.SortRows, *FOLDS)


def place_of(at: IndexMap) -> Place | None:
    """The place in a row that an element is at, if it is exactly at one."""
    atom = as_atom(at.index[0]) if at.index else None
    return atom if isinstance(atom, Place) else None


def depth(at: IndexMap) -> int:
    """How many steps lie between an element and its kernel's own loop."""
    steps, atom = 0, as_atom(at.index[0])
    while isinstance(atom, Place):
        steps, atom = steps + 1, as_atom(atom.operands[1])
    return steps


def row_map(at: IndexMap, rows: Size) -> IndexMap:
    """The row of a column's element, which is at a place or else at the kernel's own axis."""
    place = place_of(at)
    return IndexMap(at.domain, (rows,), (place.operands[0] if place else Axis(ROW, rows).expr,))


def folded_row_map(at: IndexMap) -> IndexMap:
    """The row that an element of a fold's result stands for."""
    return IndexMap(at.domain, at.source[:1], at.index[:1])


def moved_map(at: IndexMap, row: Size, x: Shape, node: int, rows: int) -> IndexMap:
    """The one element of x that a step reads for each of its own."""
    return IndexMap(at.domain, x, (Place(node, (row, at.index[0]), x[0], rows).expr,))


def swept_map(at: IndexMap, row: Size, x: Shape, node: int, rows: int) -> IndexMap:
    """The elements of x that a loop over a whole row reads."""
    sweep = Axis(ROW + 1 + depth(at), x[0]).expr
    place = Place(node, (row, at.index[0], sweep), x[0], rows)
    return IndexMap(at.domain, x, (place.expr, *at.index[1:]))


def picked_row(row: Size, rows: Size, node: int) -> Lookup:
    """The row that a `Pick` reads."""
    return Lookup(node, (row,), rows)


def summed_map(at: IndexMap, lengths: Shape) -> IndexMap:
    """The lengths that an `Offsets` adds up."""
    return IndexMap(at.domain, lengths, (Axis(ROW, lengths[0]).expr,))


def flat_places(*sizes: Size) -> Iterator[Place]:
    """The places whose positions in their whole column some expressions need."""
    for size in sizes:
        for atom in size.atoms if isinstance(size, Expr) else ():
            if isinstance(atom, Place):
                yield atom
            elif not isinstance(atom, Lookup):
                yield from flat_places(*atom.operands)


class Columns:
    """What the jagged operations of one graph need."""

    def __init__(self, graph: Graph) -> None:
        self._nodes = graph.nodes

    def out(self, tensor: int) -> int:
        """The offsets of the column that an operation gives."""
        node = self._nodes[tensor]
        return node.inputs[0 if isinstance(node.op, jagged.Positions | jagged.SortRows) else 1]

    def operands(self, tensor: int, at: IndexMap) -> list[tuple[IndexMap, int]] | None:
        """The elements that an element needs, in the order of a `Compute`'s children."""
        nodes = self._nodes
        op, inputs = nodes[tensor].op, nodes[tensor].inputs
        rows, x = inputs[0], inputs[-1]
        shape = nodes[x].type.shape
        if isinstance(op, jagged.Offsets):
            return [(summed_map(at, shape), x)]
        if not isinstance(nodes[rows].op, jagged.Offsets):
            return None
        if isinstance(op, jagged.Positions):
            return []
        (lengths,) = nodes[rows].inputs
        if isinstance(op, FOLDS):
            row = folded_row_map(at)
        else:
            row = row_map(at, nodes[self.out(tensor)].type.shape[0] - 1)
        if isinstance(op, jagged.Pick):
            picked = picked_row(row.index[0], nodes[lengths].type.shape[0], tensor).expr
            return [(row, inputs[2]), (moved_map(at, picked, shape, tensor, rows), x)]
        inner = swept_map if isinstance(op, SWEEPS) else moved_map
        place = inner(at, row.index[0], shape, tensor, rows)
        if isinstance(op, jagged.Take | jagged.Select | jagged.SortRows):
            middle = row if isinstance(op, jagged.Take) else place
            return [(row, lengths), (middle, inputs[-2]), (place, x)]
        return [(row, lengths), (place, x)]

    @cached_property
    def _offsets(self) -> Mapping[int, int]:
        """By their lengths, the offsets that have a total to check."""
        return {
            node.inputs[0]: at
            for at, node in enumerate(self._nodes)
            if isinstance(node.op, jagged.Offsets) and node.op.total != jagged.ANY_TOTAL
        }

    def longest(self, tensor: int) -> tuple[Size, int]:
        """A bound on the rows that an operation reads, and the offsets whose check proves it."""
        nodes = self._nodes
        rows = nodes[tensor].inputs[0]
        if isinstance(own := nodes[tensor].op, jagged.SortRows):
            return own.longest, rows
        lengths = nodes[rows].inputs[0]
        while lengths not in self._offsets:
            op, inputs = nodes[lengths].op, nodes[lengths].inputs
            if isinstance(op, jagged.Tally):
                lengths = nodes[inputs[0]].inputs[0]
            elif (isinstance(op, jagged.Head) and op.step.shrinks) or op == core.Elementwise("Min"):
                lengths = inputs[0]
            else:
                return nodes[nodes[tensor].inputs[-1]].type.shape[0], rows
        checked = nodes[self._offsets[lengths]].op
        assert isinstance(checked, jagged.Offsets)
        return checked.total, self._offsets[lengths]

    def width(self, offsets: int) -> Size | None:
        """The length of every row, where it is one number or one size."""
        node = self._nodes[self._nodes[offsets].inputs[0]]
        if isinstance(node.op, core.View):
            node = self._nodes[node.inputs[0]]
        if isinstance(node.op, core.Splat):
            return int(node.op.value.value)
        is_size = isinstance(node.op, core.Index) and not node.op.map.axes
        return node.op.map.index[0] if is_size and isinstance(node.op, core.Index) else None
