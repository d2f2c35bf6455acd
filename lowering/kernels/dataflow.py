"""Facts about a nest's steps that decide which phase computes each."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable

from saturant.graph.plan import Apply
from saturant.graph.reachability import reachable
from saturant.graph.sizes.expr import Axis
from saturant.lowering.ir import cost, own_axes
from saturant.lowering.kernels.nest import Dot, Fold, LoopNest, Node

#: A step is kept for later phases if computing it again would cost more than this.
_WORTH_KEEPING = 8


def _bound(step: Node) -> tuple[Axis, ...]:
    """The loops that a step puts around its operands."""
    if isinstance(step, Dot):
        return step.n + step.k
    return step.over if isinstance(step, Fold) else ()


class Dataflow:
    """The live steps of a nest. An anchor is a `Fold` or a `Dot`: each ends a phase's loops."""

    def __init__(self, nest: LoopNest) -> None:
        self.nest = nest
        self.steps = nest.steps
        self.roots = (*(store.value for store in nest.stores), *nest.checks)
        self.within: dict[int, frozenset[Axis]] = dict.fromkeys(self.roots, frozenset())
        """The loops around every use of a step, the kernel's own aside. They may be empty."""
        self.users: dict[int, list[int]] = {root: [] for root in self.roots}
        self.varies: dict[int, frozenset[Axis]] = {}
        self.latest: dict[int, int] = {}
        """The last anchor that a step needs, or -1."""
        self._after: dict[int, list[int]] = {}
        self._trace_uses()
        self._trace_operands()
        self.anchors = [i for i in self.varies if isinstance(self.steps[i], Fold | Dot)]

    def _trace_uses(self) -> None:
        own = {*self.nest.rows, *self.nest.columns}
        for position in reversed(range(len(self.steps))):
            if position in self.within:
                step = self.steps[position]
                loops = self.within[position].union(_bound(step)) - own
                for arg in step.args:
                    self.within[arg] = self.within.get(arg, loops) & loops
                    self.users.setdefault(arg, []).append(position)

    def _trace_operands(self) -> None:
        latest = self.latest
        for position in sorted(self.within):
            step = self.steps[position]
            self.varies[position] = self._axes(step)
            anchor = max((latest[arg] for arg in step.args), default=-1)
            latest[position] = position if isinstance(step, Fold | Dot) else anchor
            self._after.setdefault(latest[position], []).append(position)

    def _axes(self, step: Node) -> frozenset[Axis]:
        if isinstance(step, Dot):
            return frozenset((*self.nest.rows, *step.n, *step.blocks))
        axes = frozenset[Axis]().union(*(self.varies[arg] for arg in step.args))
        return axes.difference(_bound(step)) | own_axes(step) - self.nest.fixed

    def closure(self, roots: Iterable[int], leaves: Container[int]) -> list[int]:
        """In order, the steps that `roots` need, without the operands of `leaves`."""

        def operands(position: int) -> Iterable[int]:
            step = self.steps[position]
            return () if position in leaves or isinstance(step, Fold | Dot) else step.args

        return sorted(reachable(roots, operands))

    def _escaping(self, group: Iterable[int], inside: set[int]) -> list[int]:
        """The steps of `group` that something outside `inside` uses."""
        return [i for i in group if i in self.roots or not inside.issuperset(self.users[i])]

    def epilogue(self, anchor: int) -> list[int]:
        """What an anchor's phase leaves for later ones: the last steps that it can compute."""
        group = [
            i
            for i in self._after[anchor]
            if (i == anchor or isinstance(self.steps[i], Apply))
            and (self.varies[i], self.within[i]) == (self.varies[anchor], self.within[anchor])
        ]
        return self._escaping(group, set(group))

    def finish(self, values: Collection[int]) -> None:
        """Notes that the nest's stores of these steps are done."""
        self.roots = tuple(x for x in self.roots if x not in values)

    def worth_keeping(self, anchor: int, stored: Container[int], done: Iterable[int]) -> list[int]:
        """The costly steps in a fold's loops that later phases use too.

        Those loops also compute the steps `done`.
        """
        fold = self.steps[anchor]
        loops = self.varies[anchor].union(_bound(fold))
        term = self.closure([*fold.args, *done], stored)
        costs: dict[int, int] = {}
        for i in term:
            step = self.steps[i]
            if i in stored or self.varies[i].isdisjoint(_bound(fold)):
                costs[i] = 0
            else:
                work = cost(step) + sum(costs[arg] for arg in step.args)
                costs[i] = min(work, _WORTH_KEEPING + 1)
        return [
            i
            for i in self._escaping(term, {*term, anchor})
            if costs[i] > _WORTH_KEEPING
            and isinstance(self.steps[i], Apply)
            and self.varies[i] == loops
            and self.within[anchor] <= self.within[i]
        ]

    def handed_on(self, now: list[int], later: list[int], stored: Container[int]) -> list[int]:
        """The last steps computed for the values `now` that the values `later` need too."""
        done = {i for i in self.closure(now, stored) if i not in stored} if later else set()
        needed = self.closure(later, done.union(i for i in self.varies if i in stored))
        return [i for i in needed if i in done and isinstance(self.steps[i], Apply)]

    def repeated_factors(self, anchor: int, stored: Container[int]) -> list[int]:
        """The costly factors that a fold would compute again for each of a row's many sums."""
        fold = self.steps[anchor]
        inner = self.varies[anchor].difference(self.nest.rows)
        return [
            arg
            for arg in dict.fromkeys(fold.args)
            if not (inner <= self.varies[arg] or self.varies[arg].isdisjoint(_bound(fold)))
            if self._work(arg, stored, _bound(fold)) > _WORTH_KEEPING
        ]

    def _work(self, root: int, stored: Container[int], loops: Iterable[Axis]) -> int:
        """The arithmetic of a step at each point of these loops."""
        steps = (i for i in self.closure([root], stored) if i not in stored)
        moving = (self.steps[i] for i in steps if not self.varies[i].isdisjoint(loops))
        return sum(cost(step) for step in moving if isinstance(step, Apply))

    def spent(
        self, anchor: int, roots: Iterable[int], kept: Iterable[int], stored: Collection[int]
    ) -> list[int]:
        """The stored steps that nothing reads once an anchor's operands `roots` are computed.

        The steps `kept` are stored meanwhile.
        """
        read = [i for i in self.closure(roots, stored) if i in stored]
        later = [*self.roots, *self.epilogue(anchor)]
        later += [arg for i in self.anchors if i > anchor for arg in self.steps[i].args]
        needed = set(self.closure(later, {*stored, *kept})) if read else set()
        return [i for i in read if i not in needed]
