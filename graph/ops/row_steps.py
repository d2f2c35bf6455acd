"""Steps: what a jagged operation does to each row, as two expressions."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Atom, Axis, Size, SizeCall, Symbol, atoms_of, fold
from saturant.graph.sizes.maps import UFUNCS


class RowVariable(Symbol):
    """What a step's expressions are written in. It is no symbol of any program."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.key = name  # Unquoted, unlike that of any symbol in a graph.


_N, _P, _J = map(RowVariable, "npj")
LENGTH, PARAMETER, POSITION = _N.expr, _P.expr, _J.expr


@dataclass(frozen=True)
class RowStep:
    """A row of n elements becomes one of `length` elements, whose j-th is the old `index`-th.

    Both may use n and p, a number for each row that counts as 0 where it is negative. A step
    cannot leave its row: an empty row stays empty, and an index outside reads the nearest end.
    """

    length: Size
    index: Size = POSITION

    @property
    def is_valid(self) -> bool:
        """Whether it is written in n, p and j alone, with no j in its length."""
        length, index = ({*_leaves(x)} for x in (self.length, self.index))
        return length <= {_N, _P} and index <= {_N, _P, _J}

    @property
    def head(self) -> RowStep:
        """The step with the same lengths that reorders nothing."""
        return RowStep(self.length)

    @cached_property
    def kept(self) -> Size:
        """The length of the new row, as it is computed."""
        length = ar.maximum(self.length, 0)
        is_empty = ar.substitute(length, {_N: 0}) == 0
        return length if is_empty or self.shrinks else length * ar.minimum(LENGTH, 1)

    @cached_property
    def shrinks(self) -> bool:
        """Whether no row is proven to grow."""
        return ar.at_most(self.length, LENGTH)

    @cached_property
    def read(self) -> Size:
        """The position in the old row, as it is computed."""
        index = ar.substitute(self.index, {_J: Axis(0, self.length).expr})
        inside = self.index
        if not ar.at_most(0, index):
            inside = ar.maximum(inside, 0)
        if not ar.at_most(index + 1, LENGTH):
            inside = ar.minimum(inside, LENGTH - 1)
        return inside

    def __str__(self) -> str:
        return f"{self.index} for j < {self.length}"


def _leaves(size: Size) -> list[Atom]:
    return [atom for atom in atoms_of(size) if not isinstance(atom, SizeCall)]


def written(size: Size, n: Size, p: Size, j: Size = 0) -> Size:
    """One of a step's expressions, in other terms."""
    return ar.substitute(size, {_N: n, _P: p, _J: j})


def computed(size: Size, n: Array, p: Array, j: Array | int = 0) -> Array:
    """One of a step's expressions, for arrays of i64."""
    values: dict[Atom, Any] = {_N: np.maximum(n, 0), _P: np.maximum(p, 0), _J: j}

    def value_of(atom: Atom) -> Any:
        if isinstance(atom, SizeCall):
            return UFUNCS[atom.function](*(fold(x, value_of) for x in atom.operands))
        return values[atom]

    return np.broadcast_to(fold(size, value_of), n.shape).astype(np.int64)


_CUT = ar.minimum(LENGTH, PARAMETER)

#: By mode, the steps that keep at most p elements of a row.
FLIPS = {
    "none": RowStep(_CUT),
    "flip_before": RowStep(_CUT, LENGTH - 1 - POSITION),
    "flip_after": RowStep(_CUT, _CUT - 1 - POSITION),
    "flip_before_and_after": RowStep(_CUT, LENGTH - _CUT + POSITION),
}
#: A row without its first p elements.
DROP = RowStep(LENGTH - _CUT, _CUT + POSITION)
#: The element before each, and for the first that itself.
PREVIOUS = RowStep(LENGTH, POSITION - 1)
#: A row's first element, p times.
REPEAT = RowStep(PARAMETER, 0)
