"""Rivals: the programs that differ from a solution's in one place, and what they really cost."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from saturant.engine.correction.windows import Cutter, KernelWindow, Prices
from saturant.engine.costs.logical import Guesses, NodeKind
from saturant.engine.extraction.moves import LocalMove, Moves
from saturant.engine.extraction.problem import Pick, Problem
from saturant.engine.logical.space import LogicalSpace
from saturant.engine.solution import Solution
from saturant.graph.ops import core


def is_light(kind: NodeKind) -> bool:
    """Whether a node is much the same work in any layout."""
    return kind.op.kind in ("map", "view", "encode", "copy")


def is_idle(kind: NodeKind) -> bool:
    """Whether it adds no step to a kernel that it joins."""
    return kind.is_folded or len(kind.types) == 1 or kind.op.kind in ("view", "encode")


class Lead(NamedTuple):
    """Equal nodes to take in or to do without, and what is guessed of such a move."""

    picks: tuple[Pick, ...]
    extra: float
    """What it is likely to add to the cost."""
    hope: float
    """The most that it could save: all that its kernels cost but their arithmetic and a launch."""
    launch: float
    """What that launch costs."""


class Rival(NamedTuple):
    move: LocalMove
    kernels: frozenset[int]
    """Those that its window would replace."""
    window: KernelWindow | None


class Rivals:
    """`problem` is the solution's kernel e-graph, priced by the model that made the `guesses`."""

    def __init__(
        self,
        logical: LogicalSpace,
        solution: Solution,
        problem: Problem,
        guesses: Guesses,
        prices: Prices,
        times: Callable[[int], float],
    ) -> None:
        self._times = times
        self._logical, self._solution, self._guesses = logical, solution, guesses
        self._problem, self.prices = problem, prices
        self.moves = Moves(solution.logical, solution.first.choice, logical.subsumed)
        self._slack = cache(self._slack_of)

    @cached_property
    def _cutter(self) -> Cutter:
        return Cutter(self._logical, self._solution, self._problem, self._times)

    @property
    def size(self) -> float:
        """How many nodes the whole model's kernels compute."""
        computed = frozenset[int]().union(*(kernel.computes for kernel in self._cutter.kernels))
        return math.fsum(map(self._times, computed))

    @property
    def omitted_cost(self) -> float:
        """That of the layers which the model was shortened by."""
        pairs = zip(self._cutter.kernels, self._cutter.copies, strict=True)
        return sum(kernel.cost * (copies - 1) for kernel, copies in pairs)

    def leads(self) -> Iterator[Lead]:
        guesses, kinds = self._guesses, self._logical.kinds
        for picks in self._alike():
            # Several users may have to change, for a node that they could share to repay itself.
            move = self.move(picks[0], adapts=self._is_shared(picks[0][0]))
            if move and self._is_notable(move):
                slack = sum(map(self._slack, sorted(self._cutter.changed(move))))
                sure = self._added(move, guesses.least) + self._added(move, guesses.unseen)
                launch = guesses.launch(kinds[picks[0][0]][picks[0][1]])
                yield Lead(picks, self._added(move, guesses.likely), slack - sure - launch, launch)

    def _alike(self) -> Iterator[tuple[Pick, ...]]:
        """A light node in an encoding is no lead: it only follows the heavy ones around it."""
        logical, choice = self._logical, self._solution.first.choice
        alike: dict[Hashable, list[Pick]] = defaultdict(list)
        own = ((c, choice[c]) for c in self._solution.logical.needed(choice) if self._is_shared(c))
        for pick in (*self.moves.others(), *own):
            kind = logical.kinds[pick[0]][pick[1]]
            is_follower = is_light(kind) and any(x.encoding for x in kind.types)
            if not (is_follower or logical.is_constant(pick[0])):
                top = self.moves.top(pick[0])
                alike[kind, logical.kinds[top][choice[top]]].append(pick)
        return map(tuple, alike.values())

    def _is_shared(self, eclass: int) -> bool:
        """Whether a rule made the class for several values to take parts of."""
        logical, parents = self._logical, self._solution.logical.parents[eclass]
        views = {user for user, at in parents if isinstance(logical.nodes[user][at].op, core.View)}
        return len(views) > 1 and not logical.is_written(eclass)

    def move(self, pick: Pick, adapts: bool = True) -> LocalMove | None:
        """To a node, or away from one that the program has."""
        return self.moves.away(pick[0]) if self.moves.has(pick) else self.moves.to(pick, adapts)

    def _is_notable(self, move: LocalMove) -> bool:
        """Whether it does more than reorder the same work, shift views, or compute a given."""

        def work(picks: dict[int, int]) -> Counter[Hashable]:
            return Counter(
                (x.op, x.types[0].shape, x.types[0].dtype) if is_light(x) else x
                for x in self._kinds(picks.items())
                if not is_idle(x)
            )

        is_leaf = all(len(x.types) == 1 for x in self._kinds(move.left.items()))
        return not is_leaf and work(move.left) != work(move.taken)

    def is_moot(self, rival: Rival, margin: float) -> bool:
        """Whether it is known to do the same work, in any layout, and within a margin of cost."""

        def work(picks: dict[int, int]) -> Counter[Hashable]:
            kinds = self._kinds(picks.items())
            return Counter((x.op.name, x.types[0].shape) for x in kinds if not is_idle(x))

        is_level = rival.window in self.prices.known and abs(self.extra(rival)) <= margin
        return is_level and work(rival.move.left) == work(rival.move.taken)

    def rival(self, move: LocalMove) -> Rival | None:
        """None if the move takes a subsumed node."""
        if not self._logical.subsumed.isdisjoint(move.taken.items() - move.left.items()):
            return None
        kernels = self._cutter.around(move)
        return Rival(move, kernels, self._cutter.window(move, kernels))

    def extra(self, rival: Rival) -> float:
        """What it adds to the cost. That is a guess, unless its window has a price."""
        if rival.window is None or rival.window not in self.prices.known:
            return self._added(rival.move, self._guesses.likely)
        now = sum(self._cutter.kernels[at].cost for at in sorted(rival.kernels))
        return self.prices.known[rival.window] - now + self._added(rival.move, self._guesses.unseen)

    def _slack_of(self, kernel: int) -> float:
        footing, choice = self._cutter.kernels[kernel], self._solution.first.choice
        kinds = self._kinds((c, choice[c]) for c in sorted(footing.computes))
        return footing.cost - sum(map(self._guesses.least, kinds))

    def _kinds(self, picks: Iterable[Pick]) -> Iterator[NodeKind]:
        return (self._logical.kinds[eclass][position] for eclass, position in picks)

    def _added(self, move: LocalMove, cost: Callable[[NodeKind], float]) -> float:
        left, taken = (sum(map(cost, self._kinds(x.items()))) for x in (move.left, move.taken))
        return taken - left
