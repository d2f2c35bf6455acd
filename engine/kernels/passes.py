"""Sorts the long folds of one kernel into passes along their axes.

A fold waits for the next pass if it needs an earlier fold's total, unless the rules found how to
correct it for each estimate through which it does.
"""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from saturant.engine import loops
from saturant.graph.graph import Graph
from saturant.graph.ops import core
from saturant.graph.plan import Carried, Correction
from saturant.graph.reachability import reachable
from saturant.graph.sizes.expr import Axis, Lookup, atoms_of
from saturant.graph.sizes.maps import IndexMap

Axes = tuple[Axis, ...]


class Way(Protocol):
    """What matters here of a node of the kernel e-graph."""

    @property
    def constructor(self) -> str: ...
    @property
    def children(self) -> tuple[int, ...]: ...
    @property
    def at(self) -> IndexMap | None: ...
    @property
    def tensor(self) -> int: ...


class Law(NamedTuple):
    """The numbers of a `Correction`."""

    power: float
    rate: float
    shift: float


Laws = Mapping[tuple[int, int], Law]
"""By the e-classes of a fold and of an estimate."""


class Cascade:
    """The elements that some `roots` need, where `way_of` gives the way to each.

    `is_long` says of a tensor whether its total may run.
    """

    def __init__(
        self,
        graph: Graph,
        way_of: Callable[[int], Way],
        roots: Sequence[int],
        rows: frozenset[Axis],
        is_long: Callable[[int], bool],
        laws: Laws,
    ) -> None:
        self._nodes, self._way_of, self._rows, self._laws = graph.nodes, way_of, rows, laws
        self._roots = roots
        self.elements = _operands_first(roots, self._operands)
        folds = {x: self._bound(x) for x in self.elements if self._folds(x, is_long)}
        self.variables = frozenset(axis for axes in folds.values() for axis in axes)
        self.carried = {x: axes for x, axes in folds.items() if self._is_outermost(x)}
        """The folds that run, with the axes that they bind. The others are done for each tile."""
        self.corrections: dict[int, dict[int, Law]] = {}
        """For each of those, by estimate."""
        self._ready: dict[int, int] = defaultdict(int)
        """How many passes must have ended for an element to have its final value."""
        self._running: dict[int, frozenset[Axes | None]] = defaultdict(frozenset)
        """The axes of the last such pass, and None unless it is elementwise in those totals."""
        for element in self.elements:
            (self._place if element in self.carried else self._follow)(element)

    def _operands(self, element: int) -> tuple[int, ...]:
        way = self._way_of(element)
        return way.children if way.constructor == "Compute" else ()

    def axes(self, element: int) -> frozenset[Axis]:
        at = self._way_of(element).at
        return at.axes if at else frozenset()

    def _folds(self, element: int, is_long: Callable[[int], bool]) -> bool:
        way = self._way_of(element)
        return way.constructor == "Compute" and is_long(way.tensor)

    def _bound(self, fold: int) -> Axes:
        way = self._way_of(fold)
        node = self._nodes[way.tensor]
        assert way.at is not None
        shape = self._nodes[node.inputs[0]].type.shape
        if isinstance(node.op, core.Contract):
            return tuple(loops.summed_axes(way.at, node.op.contraction, shape).values())
        assert isinstance(node.op, core.Reduce)
        return loops.enter_reduction(way.at, node.op.axes, shape)[0]

    def _is_outermost(self, fold: int) -> bool:
        at = self._way_of(fold).at
        assert at is not None
        is_gathered = any(isinstance(atom, Lookup) for atom in atoms_of(*at.index))
        return at.axes.isdisjoint(self.variables - self._rows) and not is_gathered

    def _is_per_row(self, element: int) -> bool:
        return self.axes(element) <= self._rows

    def _is_estimate(self, element: int) -> bool:
        operands = self._operands(element)
        return len(operands) == 1 and self._is_per_row(*operands) and not self._is_per_row(element)

    def _follow(self, element: int) -> None:
        operands = self._operands(element)
        self._ready[element] = ready = max((self._ready[x] for x in operands), default=0)
        latest = (self._running[x] for x in operands if self._ready[x] == ready)
        op = self._nodes[self._way_of(element).tensor].op
        is_pure = not isinstance(op, core.Reduce | core.Contract | core.Gather)
        self._running[element] = frozenset().union(*latest, () if is_pure or not ready else [None])

    def _place(self, fold: int) -> None:
        axes, stages = self.carried[fold], dict[int, int]()
        for source in filter(self._is_source, self.term(fold)):
            is_correctable = any(self._laws.get((fold, source), ())) and self._is_estimate(source)
            stages[source] = self._ready[source] - (
                is_correctable and self._running[source] == {axes}
            )
        stage = max(stages.values(), default=0)
        laws = {x: self._laws[fold, x] for x in stages if self._ready[x] > stage}
        shifts = (bool(law.shift) for law in laws.values())
        if len(set(shifts)) > 1:  # A factor and a shift would have to be undone in their order.
            stage, laws = stage + 1, {}
        self.corrections[fold] = laws
        self._ready[fold], self._running[fold] = stage + 1, frozenset([axes])

    def _is_source(self, element: int) -> bool:
        """Whether it is where a fold's term takes in earlier totals."""
        is_total = element in self.carried or self._is_per_row(element)
        return self._ready[element] > 0 and (is_total or self._is_estimate(element))

    def term(self, fold: int) -> list[int]:
        """The elements under a fold, down to those that come of earlier totals."""
        return self._beneath(self._operands(fold))

    def _beneath(self, elements: Iterable[int]) -> list[int]:
        return reachable(elements, lambda x: () if self._is_source(x) else self._operands(x))

    @property
    def passes(self) -> list[list[int]]:
        """The folds of each pass, in an order that can run."""
        found: dict[tuple[int, Axes], list[int]] = defaultdict(list)
        for fold, axes in self.carried.items():
            found[self._ready[fold], axes].append(fold)
        return [found[key] for key in sorted(found, key=lambda key: key[0])]

    @property
    def estimates(self) -> set[int]:
        return {x for laws in self.corrections.values() for x in laws}

    def planned(self, steps: Mapping[int, int]) -> tuple[tuple[Carried, ...], ...]:
        """The passes, given each element's step. Elements that are one step are carried once."""
        found: dict[int, tuple[int, Carried]] = {}
        for number, folds in enumerate(self.passes):
            for fold in folds:
                laws = self.corrections[fold].items()
                corrections = tuple(Correction(steps[x], *law) for x, law in laws)
                found.setdefault(steps[fold], (number, Carried(steps[fold], corrections)))
        groups = itertools.groupby(found.values(), key=lambda pair: pair[0])
        return tuple(tuple(carried for _, carried in group) for _, group in groups)

    def times(self) -> Counter[int]:
        """How many passes compute each element. The loops that store the results count as one."""
        last = reachable(self._roots, lambda x: () if x in self.carried else self._operands(x))
        terms = ({x for fold in folds for x in self.term(fold)} for folds in self.passes)
        return Counter(
            x for found in (last, *terms) for x in found if self.axes(x) & self.variables
        )

    def provisional(self) -> set[int]:
        """The elements that are computed from an estimate, which memory cannot stand in for."""
        found = self.estimates
        terms = {x for fold, laws in self.corrections.items() if laws for x in self.term(fold)}
        for element in self.elements:
            if element in terms and not self._is_source(element):
                found.update([element] if found.intersection(self._operands(element)) else ())
        return found


def _operands_first(roots: Sequence[int], operands: Callable[[int], Sequence[int]]) -> list[int]:
    """A rule that unites values may close a circle, which is then cut where it is met."""
    order: list[int] = []
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        element, is_finished = stack.pop()
        if is_finished:
            order.append(element)
        elif element not in seen:
            seen.add(element)
            stack += [(element, True), *((x, False) for x in reversed(operands(element)))]
    return order
