"""A kernel over other tensors."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from saturant.graph import plan as p
from saturant.graph.sizes.expr import Atom, Expr, Lookup, Place, SizeCall, from_terms

#: The fields that hold the position of a node, and those that may hold it deeper down.
_FIELDS: dict[type, tuple[tuple[str, ...], tuple[str, ...]]] = {
    p.Load: (("tensor",), ("index",)),
    p.Immediate: ((), ("value",)),
    p.Locate: (("gather",), ("lookup",)),
    p.MixSum: ((), ("rows",)),
    p.Bisect: (("tensor",), ()),
    p.Running: (("node",), ()),
    p.Ordered: (("node",), ()),
    p.Move: (("node",), ("index", "place")),
    p.Chain: ((), ("links", "slabs")),
    p.Link: ((), ("kernel",)),
    p.Slab: (("tensor",), ()),
    p.Segments: (("tensor",), ()),
    p.KernelResult: (("tensor",), ("index",)),
    p.Kernel: (("writes",), ("steps", "index", "segments", "also")),
}


class Renumbering:
    def __init__(
        self, position: Callable[[int], int], names: Callable[[tuple[str, ...]], tuple[str, ...]]
    ) -> None:
        self._position, self._names = position, names

    def of(self, value: Any) -> Any:
        """A kernel, or any part of one."""
        if type(value) is tuple:
            return tuple([self.of(x) for x in value])
        if isinstance(value, Expr):
            if "[" not in value.key:  # Only a lookup names a node.
                return value
            return from_terms((tuple(sorted(map(self._atom, x))), n) for x, n in value.terms)
        if isinstance(value, Atom):
            return self._atom(value)
        if type(value) not in _FIELDS:
            return value
        nodes, parts = _FIELDS[type(value)]
        new = {x: self._position(at) for x in nodes if (at := getattr(value, x)) is not None}
        more: dict[str, Any] = {x: self.of(getattr(value, x)) for x in parts}
        if isinstance(value, p.Kernel):
            more |= {"after": tuple(map(self._position, value.after))}
            more |= {"sources": self._names(value.sources)}
        return replace(value, **new, **more)

    def _atom(self, atom: Atom) -> Atom:
        if isinstance(atom, SizeCall):
            a, b = self.of(atom.operands)
            return SizeCall(atom.function, a, b, atom.nonnegative)
        if not isinstance(atom, Lookup):
            return atom
        own = self._position(atom.tensor), self.of(atom.operands), atom.extent
        return Place(*own, self._position(atom.rows)) if isinstance(atom, Place) else Lookup(*own)
