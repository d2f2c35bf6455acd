"""Sorts the long folds of one kernel into passes along their axes.

A fold waits for the next pass if it needs an earlier fold's total, unless the rules found how to
correct it for each estimate through which it does.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from saturant.engine import loops
from saturant.engine.kernels.derivatives import KernelSteps, Taylor
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core
from saturant.graph.ops.base import Op
from saturant.graph.plan import Carried, Correction
from saturant.graph.reachability import reachable
from saturant.graph.sizes.expr import Axis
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
    def node(self, graph: Graph) -> Node: ...


class Law(NamedTuple):
    """How a fold's terms vary with an estimate. The first three are a `Correction`'s."""

    power: float = 0
    rate: float = 0
    shift: float = 0
    degree: int = 0
    """That of the polynomial which the factor multiplies."""
    rest: int | None = None
    """The element from which the fold starts again."""


#: The most sums that are carried for one polynomial.
_MOST_SUMS = 16
#: Marks a value that needs a short fold of provisional terms. Estimates leave such a fold out.
_LATE: Axes = ()

Laws = Mapping[tuple[int, int], Law]
"""By the e-classes of a fold, or of a polynomial in its terms, and of an estimate."""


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
        self._graph, self._way_of, self._rows, self._laws = graph, way_of, rows, laws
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
        node = way.node(self._graph)
        assert way.at is not None
        shape = self._graph.nodes[node.inputs[0]].type.shape
        if isinstance(node.op, core.Contract):
            return tuple(loops.summed_axes(way.at, node.op.contraction, shape).values())
        assert isinstance(node.op, core.Reduce)
        return loops.enter_reduction(way.at, node.op.axes, shape)[0]

    def _is_outermost(self, fold: int) -> bool:
        at = self._way_of(fold).at
        assert at is not None
        return at.axes.isdisjoint(self.variables - self._rows) and not loops.is_gathered(at)

    def _is_per_row(self, element: int) -> bool:
        return self.axes(element) <= self._rows

    def _is_estimate(self, element: int) -> bool:
        operands = self._operands(element)
        return len(operands) == 1 and self._is_per_row(*operands) and not self._is_per_row(element)

    def _follow(self, element: int) -> None:
        operands = self._operands(element)
        self._ready[element] = ready = max((self._ready[x] for x in operands), default=0)
        latest = (self._running[x] for x in operands if self._ready[x] == ready)
        running = frozenset[Axes | None]().union(*latest)
        op = self._op(element)
        if ready and isinstance(op, core.Reduce):
            running = frozenset([_LATE])
        elif ready and isinstance(op, core.Contract | core.Gather):
            running |= {None}
        self._running[element] = running

    def _op(self, element: int) -> Op:
        return self._graph.nodes[self._way_of(element).tensor].op

    def _place(self, fold: int) -> None:
        axes, stages = self.carried[fold], dict[int, int]()
        for source in filter(self._is_source, self.term(fold)):
            is_running = self._running[source] - {_LATE} == {axes}
            stages[source] = self._ready[source] - (is_running and self._has_law(fold, source))
        stage = max(stages.values(), default=0)
        laws = {x: self._laws[fold, x] for x in stages if self._ready[x] > stage}
        if not _commute(list(laws.values())):
            stage, laws = stage + 1, {}
        self.corrections[fold] = laws
        self._ready[fold], self._running[fold] = stage + 1, frozenset([axes])

    def _has_law(self, fold: int, source: int) -> bool:
        law = self._laws.get((fold, source), Law())
        if law == Law() or not self._is_estimate(source):
            return False
        if law.rest is None:
            return True
        op = self._op(law.rest)
        is_uniform = isinstance(op, core.Splat) or (isinstance(op, core.Index) and not op.map.axes)
        return is_uniform and self._way_of(law.rest).constructor == "Compute"

    def sums(self, fold: int) -> int:
        """The most totals that are carried for a fold: its own, and those of its derivatives."""
        return _sums(self.corrections[fold].values())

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
    def estimates(self) -> dict[int, bool]:
        """For each, whether some sum is a polynomial in it."""
        laws = [pair for own in self.corrections.values() for pair in own.items()]
        return {x: False for x, _ in laws} | {x: True for x, law in laws if law.degree}

    def planned(
        self, body: KernelSteps, steps: Mapping[int, int]
    ) -> tuple[tuple[Carried, ...], ...]:
        """The passes, given each element's step. Elements that are one step are carried once."""
        found: dict[int, tuple[int, Iterable[Carried]]] = {}
        for number, folds in enumerate(self.passes):
            for fold in (x for x in folds if steps[x] not in found):
                found[steps[fold]] = number, [*self._carried(fold, body, steps)]
        groups = itertools.groupby(found.values(), key=lambda pair: pair[0])
        return tuple(tuple(x for _, own in group for x in own) for _, group in groups)

    def _carried(self, fold: int, body: KernelSteps, steps: Mapping[int, int]) -> Iterable[Carried]:
        laws = self.corrections[fold]
        corrections = tuple(
            Correction(steps[x], *law[:3], None if law.rest is None else steps[law.rest])
            for x, law in laws.items()
        )
        own = Carried(steps[fold], corrections)
        if not (variables := [x for x, law in laws.items() if law.degree]):
            return [own]
        degrees: dict[int, Counter[int]] = defaultdict(Counter)
        for element, x in itertools.product(self.term(fold), variables):
            if degree := self._laws.get((element, x), Law()).degree:
                degrees[steps[element]][steps[x]] = degree
        return Taylor(body, degrees).carried(own)

    def times(self) -> Counter[int]:
        """How many passes compute each element. The loops that store the results count as one."""
        last = reachable(self._roots, lambda x: () if x in self.carried else self._operands(x))
        terms = ({x for fold in folds for x in self.term(fold)} for folds in self.passes)
        return Counter(
            x for found in (last, *terms) for x in found if self.axes(x) & self.variables
        )

    def provisional(self) -> set[int]:
        """The elements that are computed from an estimate, which memory cannot stand in for."""
        found = set(self.estimates)
        terms = {x for fold, laws in self.corrections.items() if laws for x in self.term(fold)}
        for element in self.elements:
            if element in terms and not self._is_source(element):
                found.update([element] if found.intersection(self._operands(element)) else ())
        return found


def _sums(laws: Iterable[Law]) -> int:
    return math.prod(law.degree + 1 for law in laws)


def _commute(laws: Sequence[Law]) -> bool:
    """Whether a total can follow all these at once. A factor and a shift would need an order."""
    if any(law.rest is not None for law in laws):
        return len(laws) == 1
    return len({bool(law.shift) for law in laws}) <= 1 and _sums(laws) <= _MOST_SUMS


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
