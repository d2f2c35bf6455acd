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

    def kernel(self, kernel: p.Kernel) -> p.Kernel:
        after, sources = tuple(map(self._position, kernel.after)), self._names(kernel.sources)
        return replace(kernel, after=after, sources=sources, **self._changes(kernel))

    def _part(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple([self._part(x) for x in value])
        if isinstance(value, Expr):
            if "[" not in value.key:  # Only a lookup names a node.
                return value
            return from_terms((tuple(sorted(map(self._atom, x))), n) for x, n in value.terms)
        if isinstance(value, Atom):
            return self._atom(value)
        if isinstance(value, p.Kernel):
            return self.kernel(value)
        return replace(value, **self._changes(value)) if type(value) in _FIELDS else value

    def _changes(self, value: object) -> dict[str, Any]:
        nodes, parts = _FIELDS[type(value)]
        new = {x: self._position(at) for x in nodes if (at := getattr(value, x)) is not None}
        return new | {x: self._part(getattr(value, x)) for x in parts}

    def _atom(self, atom: Atom) -> Atom:
        if isinstance(atom, SizeCall):
            a, b = self._part(atom.operands)
            return SizeCall(atom.function, a, b, atom.nonnegative)
        if not isinstance(atom, Lookup):
            return atom
        own = self._position(atom.tensor), self._part(atom.operands), atom.extent
        return Place(*own, self._position(atom.rows)) if isinstance(atom, Place) else Lookup(*own)
