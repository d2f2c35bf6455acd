"""Functions of many sizes that share parts, in time linear in the distinct atoms.

The offsets of n bands are `Sum`s nested n deep, so nothing here recurses or visits an atom twice.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping

from saturant.graph.sizes.expr import CALLS, Atom, Expr, Shape, Size, SizeCall, Sum, Symbol


def parts(atom: Atom) -> Shape:
    """The sizes that an atom is computed from."""
    return (atom.size,) if isinstance(atom, Sum) else atom.operands


def factors(*sizes: Size) -> list[Atom]:
    """The atoms of the sizes, without those nested in them."""
    return [atom for size in sizes if isinstance(size, Expr) for atom in size.atoms]


def inside_out(size: Size, done: Container[Atom]) -> Iterator[Atom]:
    """The atoms that are not `done`, each after its parts. The caller adds each to `done`."""
    pending = factors(size)
    while pending:
        if pending[-1] in done:
            pending.pop()
        elif missing := [atom for atom in factors(*parts(pending[-1])) if atom not in done]:
            pending += missing
        else:
            yield pending.pop()


class Valuation:
    """Evaluates sizes at one value of each symbol."""

    def __init__(self, symbols: Mapping[str, int]) -> None:
        self._symbols = symbols
        self._atoms: dict[Atom, int] = {}
        self._sizes: dict[Size, int] = {}

    def __call__(self, size: Size) -> int:
        if isinstance(size, int):
            return size
        if size not in self._sizes:
            atoms = self._atoms
            for atom in inside_out(size, atoms):
                atoms[atom] = self._atom(atom)
            terms = (math.prod(map(atoms.__getitem__, m), start=c) for m, c in size.terms)
            self._sizes[size] = sum(terms)
        return self._sizes[size]

    def _atom(self, atom: Atom) -> int:
        if isinstance(atom, SizeCall):
            return int(CALLS[atom.function](*map(self, atom.operands)))
        if isinstance(atom, Sum):
            return self(atom.size)
        assert isinstance(atom, Symbol), f"{atom} is not a size"
        return self._symbols[atom.name]


class Latest:
    """When sizes are known, given when each symbol is. Other symbols are known at `never`."""

    def __init__(self, times: Mapping[str, int], never: int) -> None:
        self._times, self._never = times, never
        self._atoms: dict[Atom, int] = {}

    def __call__(self, *sizes: Size) -> int:
        for size in sizes:
            for atom in inside_out(size, self._atoms):
                if isinstance(atom, Symbol):
                    self._atoms[atom] = self._times.get(atom.name, self._never)
                else:
                    self._atoms[atom] = self._of(*parts(atom))
        return self._of(*sizes)

    def _of(self, *sizes: Size) -> int:
        return max(map(self._atoms.__getitem__, factors(*sizes)), default=0)
