"""How a loop's vectors meet a tensor in memory, and what that costs beside its bytes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable
from functools import lru_cache

from saturant.engine.costs.candidate import Operand
from saturant.graph.ops.lines import Scatter
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Axis, Lookup, Size, atoms_of, product, terms_of
from saturant.graph.sizes.maps import IndexMap, flatten
from saturant.graph.types import MAX_RANK, Encoding

#: What an element costs, where 1 is moving it alone, if its vector is picked from a few whole
#: ones, or is a row of a square that is transposed in registers.
INTERLEAVED, TRANSPOSED = 1 / 16, 1 / 3
#: The same if it is loaded alone, and if it is stored alone.
GATHERED, SCATTERED = 1.0, 1.5
#: The same to find its place among an activation's tiles: once for a vector, and for it alone.
TILED, DIVIDED = 1 / 32, 4.0
#: The side of such a square.
_SIDE = 8


@lru_cache(1 << 12)
def address(at: IndexMap, encoding: Encoding | None) -> Size:
    """An element's position, tiles aside: an encoded tensor's columns lie side by side in any."""
    if encoding is None:
        return at.address
    if not encoding.fits(at.source):
        return 0  # A rule made a map for another tensor. Validation says so, if it is chosen.
    order = [x for group in encoding.groups for x in group]
    return flatten(tuple(at.index[x] for x in order), tuple(at.source[x] for x in order))


@lru_cache(1 << 13)
def first_step(position: Size, axis: Axis) -> Size | None:
    """How far an address moves as a loop starts, or None if that depends on data."""
    users = [term for term in terms_of(position) if any(axis in atom.axes for atom in term[0])]
    if all(atoms == (axis,) for atoms, _ in users):
        return sum(stride for _, stride in users)
    if any(isinstance(atom, Lookup) and axis in atom.axes for atom in atoms_of(position)):
        return None
    return ar.substitute(position, {axis: 1}) - ar.substitute(position, {axis: 0})


def is_contiguous(position: Size, axis: Axis) -> bool:
    return first_step(position, axis) in (1, -1)


@lru_cache(1 << 12)
def run_of(position: Size, axes: frozenset[Axis]) -> frozenset[Axis]:
    """Those of some loops that together go through adjacent elements, as a single loop would."""
    steps = {first_step(position, axis): axis for axis in sorted(axes)}
    run: list[Axis] = []
    while axis := steps.pop(product(x.extent for x in run), None):
        run.append(axis)
    return frozenset(run)


def last_of(axes: Iterable[Axis]) -> Axis:
    """Of the loops over some axes of one tensor, that over the last."""
    return min(axes, key=lambda axis: (axis.number % MAX_RANK, axis))


def read_cost(position: Size, along: Axis, others: Collection[Axis] = ()) -> float:
    """What an element costs to load, with the vectors along one loop.

    `others` are the loops with which that one may be transposed.
    """
    step = first_step(position, along)
    if step in (0, 1, -1):
        return 0.0
    if step in (2, 3, 4):
        return INTERLEAVED
    sides = (along,), run_of(position, frozenset(others))
    is_square = not any(ar.at_most(product(x.extent for x in side), _SIDE - 1) for side in sides)
    return TRANSPOSED if is_square else GATHERED


def lone_updates(op: Scatter, updates: Operand) -> int:
    """How many places a scatter finds, if each is shared by a vector along the later axes."""
    return updates.elements // max(min(math.prod(updates.shape[op.axis + 1 :]), _SIDE), 1)
