"""Changes of loop variables that make addresses simpler."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import (
    Atom,
    Axis,
    Expr,
    Size,
    SizeCall,
    as_atom,
    atoms_of,
    axes_of,
    product,
)
from saturant.graph.sizes.maps import unflatten
from saturant.lowering.ir import expressions, transform

T = TypeVar("T")
Axes = tuple[Axis, ...]


class Variables:
    """Makes loop variables. They count down from -1, and so differ from a plan's."""

    def __init__(self) -> None:
        self._numbers = itertools.count(-1, -1)

    def new(self, extent: Size) -> Axis:
        return Axis(next(self._numbers), extent)

    def join(self, axes: Sequence[Axis]) -> tuple[Axis, dict[Atom, Size]]:
        """One axis for all of `axes`, and each of them in terms of it."""
        if len(axes) == 1:
            return axes[0], {}
        extents = tuple(axis.extent for axis in axes)
        joined = self.new(product(extents))
        return joined, dict(zip(axes, unflatten(joined.expr, extents), strict=True))

    def regroup(self, axes: Axes, value: T) -> tuple[Axes, T]:
        """Split the axes that `value` divides, then merge neighbours that it walks as one."""
        sizes: list[Size] = [*expressions(value)]
        changes = []
        while found := self._improve(axes, sizes):
            axes, change, sizes = found
            changes.append(change)
        for change in changes:
            value = substitute(value, change)
        return axes, value

    def _improve(
        self, axes: Axes, sizes: list[Size]
    ) -> tuple[Axes, dict[Atom, Size], list[Size]] | None:
        """A split that removes a division, or else a merge that adds none."""
        before = _calls(sizes)
        for new, change in itertools.chain(self._splits(axes, before), self._merges(axes)):
            changed = [_substitute(size, change) for size in sizes]
            if len(_calls(changed)) + (len(new) > len(axes)) <= len(before):
                return new, change, changed
        return None

    def _splits(self, axes: Axes, calls: list[SizeCall]) -> Iterator[tuple[Axes, dict[Atom, Size]]]:
        for call in calls:
            axis, divisor = as_atom(call.operands[0]), call.operands[1]
            if call.function in ("div", "mod") and isinstance(axis, Axis) and axis in axes:
                count = ar.exact_quotient(axis.extent, divisor)
                if count is not None and ar.at_most(0, divisor) and ar.at_most(0, count):
                    high, low, at = self.new(count), self.new(divisor), axes.index(axis)
                    new = (*axes[:at], high, low, *axes[at + 1 :])
                    yield new, {axis: high.expr * divisor + low.expr}

    def _merges(self, axes: Axes) -> Iterator[tuple[Axes, dict[Atom, Size]]]:
        for at in range(len(axes) - 1):
            joined, change = self.join(axes[at : at + 2])
            yield (*axes[:at], joined, *axes[at + 2 :]), change


def _calls(sizes: Iterable[Size]) -> list[SizeCall]:
    """The distinct calls that vary from element to element, outside lookups."""
    found: dict[SizeCall, None] = {}
    for size in sizes:
        for atom in size.atoms if isinstance(size, Expr) else ():
            if isinstance(atom, SizeCall) and atom.is_index:
                found |= dict.fromkeys([atom, *_calls(atom.operands)])
    return list(found)


def _substitute(size: Size, change: Mapping[Atom, Size]) -> Size:
    if axes_of(size).isdisjoint(change):
        return size
    # Tiles and block counts are arguments as they stand, and must not be simplified again.
    same = {atom: atom.expr for atom in atoms_of(size) if atom.axes.isdisjoint(change)}
    return ar.substitute(size, {**same, **change})


def substitute(value: T, change: Mapping[Atom, Size]) -> T:
    """A piece of IR with loop variables replaced."""
    return transform(value, lambda size: _substitute(size, change)) if change else value
