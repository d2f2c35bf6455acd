"""One firing of a rule as a program of its own, and a conclusion of it that is false."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import field
from functools import cached_property
from typing import Any

from saturant.engine.language.model import Term
from saturant.engine.tolerance.estimates import needed
from saturant.engine.tolerance.promises import Assignment
from saturant.graph.dtypes import Array
from saturant.graph.graph import Node
from saturant.graph.ops import core, named
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import symbols_of

#: A counterexample shows a tensor whole up to so many elements.
SHOWN = 64


@dataclass(frozen=True, eq=False)
class Sides:
    """A program that holds both sides of a firing."""

    nodes: tuple[Node, ...]
    values: dict[Term, Any]
    """Each variable's value. A tensor's is its position among the nodes."""
    matched: tuple[int, ...]
    """The tensors that the query found, as against those that the actions built."""
    elements: Mapping[int, Array] = field(default_factory=dict)
    """The constants at which the rule looked. It says nothing of other values for these."""

    @cached_property
    def leaves(self) -> list[int]:
        """The inputs and constants, whose elements are free unless `elements` has them."""
        return [
            at for at, n in enumerate(self.nodes) if isinstance(n.op, core.Input | core.Constant)
        ]

    @cached_property
    def symbols(self) -> set[str]:
        """The symbolic sizes in its types and attributes."""
        sizes = [size for node in self.nodes for size in node.type.shape]
        return symbols_of(*sizes).union(*(node.op.symbols() for node in self.nodes))

    @cached_property
    def numbers(self) -> list[float]:
        """Those of its splats."""
        return [node.op.value.value for node in self.nodes if isinstance(node.op, core.Splat)]


def is_pointwise(match: Sides, *roots: int) -> bool:
    """Whether the tensors are elementwise functions of their leaves, and have elements."""
    nodes = [match.nodes[at] for at in needed(match.nodes, *roots)]
    kinds = (core.Elementwise, core.Cast, core.Splat, core.Input, core.Constant)
    nodes += (match.nodes[at] for at in match.elements)
    return all(
        x.op.kind == "map" if isinstance(x.op, named.Composite) else isinstance(x.op, kinds)
        for x in nodes
    ) and all(node.type.elements != 0 for node in nodes)


@dataclass(frozen=True)
class Violation:
    """A conclusion that is false."""

    match: Sides
    problem: str
    trial: Assignment | None = None
    results: tuple[tuple[str, Array], ...] = ()
    """What to show, such as each side's value."""
    retry: Callable[[Assignment], Violation | None] | None = None
    """The same test on other values, for shrinking."""
