"""Rivals: the programs that differ from a solution's in one place, and what they really cost."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from saturant.engine.correction.windows import Cutter, Prices, Window
from saturant.engine.costs.logical import Guesses, NodeKind
from saturant.engine.extraction.moves import Move, Moves
from saturant.engine.extraction.problem import Pick, Problem
from saturant.engine.logical.space import LogicalSpace
from saturant.engine.solution import Solution

#: The kinds of operation that are much the same work in any layout.
_LIGHT = ("map", "view", "encode", "copy")


class Lead(NamedTuple):
    """Equal nodes that the program does without, and what is guessed of a move to one of them."""

    picks: tuple[Pick, ...]
    extra: float
    """What it is likely to add to the cost."""
    hope: float
    """The most that it could save: all that its kernels cost but their arithmetic and a launch."""
    launch: float
    """What that launch costs."""


class Rival(NamedTuple):
    move: Move
    kernels: frozenset[int]
    """Those that its window would replace."""
    window: Window


class Rivals:
    """`problem` is the solution's kernel e-graph, priced by the model that made the `guesses`."""

    def __init__(
        self,
        logical: LogicalSpace,
        solution: Solution,
        problem: Problem,
        guesses: Guesses,
        prices: Prices,
    ) -> None:
        self._logical, self._solution, self._guesses = logical, solution, guesses
        self._problem, self.prices = problem, prices
        self.moves = Moves(solution.logical, solution.first.choice, logical.subsumed)
        self._slack = cache(self._slack_of)

    @cached_property
    def _cutter(self) -> Cutter:
        return Cutter(self._logical, self._solution, self._problem)

    @property
    def size(self) -> int:
        """How many nodes the solution's kernels compute."""
        return len(frozenset[int]().union(*(kernel.computes for kernel in self._cutter.kernels)))

    def leads(self) -> Iterator[Lead]:
        """A light node in an encoding is no lead: it only follows the heavy ones around it."""
        logical, choice = self._logical, self._solution.first.choice
        alike: dict[Hashable, list[Pick]] = defaultdict(list)
        for pick in self.moves.others():
            kind = logical.kinds[pick[0]][pick[1]]
            is_follower = kind.op.kind in _LIGHT and any(x.encoding for x in kind.types)
            if not (is_follower or logical.is_constant(pick[0])):
                top = self.moves.path(pick)[-1][0]
                alike[kind, logical.kinds[top][choice[top]]].append(pick)
        for picks in alike.values():
            if (move := self.moves.to(picks[0], adapts=False)) and self._is_notable(move):
                guesses, kind = self._guesses, logical.kinds[picks[0][0]][picks[0][1]]
                slack = sum(map(self._slack, sorted(self._cutter.changed(move))))
                sure = self._added(move, guesses.least) + self._added(move, guesses.unseen)
                extra, launch = self._added(move, guesses.likely), guesses.launch(kind)
                yield Lead(tuple(picks), extra, slack - sure - launch, launch)

    def _is_notable(self, move: Move) -> bool:
        """Whether it does more than reorder the same work, or shift views that will be fused."""

        def work(picks: dict[int, int]) -> Counter[Hashable]:
            return Counter(
                (x.op, x.types[0].shape, x.types[0].dtype) if x.op.kind in _LIGHT else x
                for x in self._kinds(picks.items())
                if len(x.types) > 1 and not x.is_folded and x.op.kind not in ("view", "encode")
            )

        return work(move.left) != work(move.taken)

    def rival(self, pick: Pick) -> Rival | None:
        move = self.moves.to(pick)
        return move and self.rival_by(move)

    def rival_by(self, move: Move) -> Rival | None:
        if not self._logical.subsumed.isdisjoint(move.taken.items() - move.left.items()):
            return None
        kernels = self._cutter.around(move)
        window = self._cutter.window(move, kernels)
        return window and Rival(move, kernels, window)

    def extra(self, rival: Rival) -> float:
        """What it adds to the cost, once its window has a price."""
        now = sum(self._cutter.kernels[at].cost for at in sorted(rival.kernels))
        unseen = self._added(rival.move, self._guesses.unseen)
        return self.prices.known[rival.window] - now + unseen

    def _slack_of(self, kernel: int) -> float:
        footing, choice = self._cutter.kernels[kernel], self._solution.first.choice
        kinds = self._kinds((c, choice[c]) for c in sorted(footing.computes))
        return footing.cost - sum(map(self._guesses.least, kinds))

    def _kinds(self, picks: Iterable[Pick]) -> Iterator[NodeKind]:
        return (self._logical.kinds[eclass][position] for eclass, position in picks)

    def _added(self, move: Move, cost: Callable[[NodeKind], float]) -> float:
        left, taken = (sum(map(cost, self._kinds(x.items()))) for x in (move.left, move.taken))
        return taken - left
