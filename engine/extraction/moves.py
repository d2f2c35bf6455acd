"""Moves: the choices that differ from a given one in one place."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from saturant.engine.extraction.greedy import Improver
from saturant.engine.extraction.problem import Choice, Option, Pick, Problem
from saturant.graph.reachability import reachable

#: The classes that may adapt to one move.
_FOLLOWERS = 40
#: How far above a class its users may be asked to do without it.
_HEIGHT = 4
#: The ways up from an option that are tried, since some would close a cycle.
_PATHS = 6


class LocalMove(NamedTuple):
    """What changes among the needed classes. One that changes its option is on both sides."""

    left: dict[int, int]
    taken: dict[int, int]
    steps: tuple[Pick, ...]
    """The changes in an order in which none closes a cycle."""


class Moves:
    """Around one choice, which has no cycle even among the classes that it does not need."""

    def __init__(self, problem: Problem, choice: Choice, barred: Container[Pick] = ()) -> None:
        self._problem, self._choice, self._barred = problem, choice, barred
        self._state = Improver(problem, choice)
        self._is_needed = [users > 0 for users in self._state.users]
        self._history: list[tuple[int, int, int]] = []

    @cached_property
    def _above(self) -> dict[int, Pick | None]:
        """For each class, the option that uses it on the shortest way from a needed one."""
        queue = self._problem.needed(self._choice)
        above: dict[int, Pick | None] = dict.fromkeys(queue)
        for number in queue:
            for position, children in self._usable(number):
                for child in (child for child in children if child not in above):
                    above[child] = number, position
                    queue.append(child)
        return above

    def _usable(self, number: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        options = enumerate(self._problem.classes[number])
        return ((at, option.children) for at, option in options if self._is_usable(number, at))

    def _is_usable(self, number: int, position: int) -> bool:
        children = self._problem.classes[number][position].children
        is_built = all(child != number and self._choice[child] >= 0 for child in children)
        return is_built and (number, position) not in self._barred

    def others(self) -> Iterator[Pick]:
        """The options that the choice does without, and that some other could use."""
        for number in self._above:
            own = self._choice[number] if self._is_needed[number] else -1
            yield from ((number, at) for at, _ in self._usable(number) if at != own)

    def top(self, number: int) -> int:
        """The nearest needed class that could use a class."""
        while user := self._above[number]:
            number = user[0]
        return number

    def has(self, pick: Pick) -> bool:
        return self._is_needed[pick[0]] and self._choice[pick[0]] == pick[1]

    def extra(self, move: LocalMove) -> float:
        """What a move adds to the cost."""
        classes, sides = self._problem.classes, (move.left, move.taken)
        left, taken = (sum(classes[c][at].cost for c, at in side.items()) for side in sides)
        return taken - left

    def to(self, pick: Pick, adapts: bool = True) -> LocalMove | None:
        """A move that takes in an option. If it `adapts`, the classes near that choose again."""
        for path in islice(self._paths(pick), _PATHS):
            is_made = all(map(self._take, path))
            if is_made and adapts:
                self._adapt(path)
            move = self._move() if is_made and self._state.users[pick[0]] else None
            self._undo(0)
            if move:
                return move
        return None

    def _paths(self, pick: Pick) -> Iterator[list[Pick]]:
        """An option, and those that lead up from it to a needed class. The shortest come first."""
        queue, seen = [[pick]], {pick[0]}
        for path in queue:
            if self._is_needed[path[-1][0]]:
                yield path
                continue
            for user, position in self._problem.parents[path[-1][0]]:
                if user not in seen and user in self._above and self._is_usable(user, position):
                    seen.update([user] * (not self._is_needed[user]))
                    queue.append([*path, (user, position)])

    def away(self, number: int) -> LocalMove | None:
        """A move in which all the users of a needed class do without it."""
        move = self._move() if self._leave(number, [number]) else None
        self._undo(0)
        return move

    def _leave(self, number: int, shunned: list[int]) -> bool:
        """Each user takes its cheapest other way, or else its own users leave it."""
        state = self._state
        for user, own in self._problem.parents[number]:
            if state.users[user] and state.choice[user] == own:
                if ways := list(self._avoiding(user, set(shunned))):
                    self._take((user, min(ways)[1]))
                elif len(shunned) >= _HEIGHT or not self._leave(user, [*shunned, user]):
                    return False
        return not state.users[number]

    def _avoiding(self, number: int, shunned: set[int]) -> Iterator[tuple[float, int]]:
        """The options of a class that do without some others, each after what it would add."""
        state, classes = self._state, self._problem.classes

        def fresh(eclass: int) -> Option:
            return Option(0.0, ()) if state.users[eclass] else classes[eclass][state.choice[eclass]]

        for position, children in self._usable(number):
            below = reachable(children, lambda eclass: fresh(eclass).children)
            if shunned.isdisjoint(below) and state.allows(number, position):
                yield classes[number][position].cost + sum(fresh(x).cost for x in below), position

    def after(self, moves: Iterable[LocalMove]) -> Choice:
        """The choice that results from some moves, less any that the earlier ones rule out."""
        state = self._state
        for move in moves:
            kept = len(self._history)
            if not all(map(self._take, (*move.steps, *move.taken.items()))):
                self._undo(kept)
        for number in sorted(self._above, key=self._problem.component.__getitem__):
            if not state.users[number]:
                self._reconsider(number)
        choice = list(state.choice)
        self._undo(0)
        return choice

    def _take(self, pick: Pick) -> bool:
        state, (number, position) = self._state, pick
        if state.choice[number] != position:
            if not state.allows(number, position):
                return False
            self._history.append((number, state.choice[number], position))
            state.switch(number, position)
        return True

    def _reconsider(self, number: int) -> None:
        old = self._state.choice[number]
        if len(self._problem.classes[number]) > 1 and self._state.reconsider(number):
            self._history.append((number, old, self._state.choice[number]))

    def _undo(self, kept: int) -> None:
        while len(self._history) > kept:
            self._state.switch(*self._history.pop()[:2])

    def _adapt(self, path: list[Pick]) -> None:
        """Let the new classes, and those that could use them, take what is now cheapest."""
        state, pinned = self._state, dict(path)
        fresh = [number for number in self._move().taken if not self._is_needed[number]]
        near = dict.fromkeys([*pinned, *fresh])
        queue = sorted(near, key=lambda number: len(self._problem.parents[number]))
        for number in queue:
            for user, _ in self._problem.parents[number][:_FOLLOWERS]:
                if user in self._above and user not in near and len(near) < _FOLLOWERS:
                    near[user] = None
                    queue += [user] * (not self._is_needed[user])
        for number in sorted(near.keys() - pinned, key=self._problem.component.__getitem__) * 2:
            kept = len(self._history)
            self._reconsider(number)
            if not state.users[path[0][0]]:
                self._undo(kept)

    def _move(self) -> LocalMove:
        classes, old, new = self._problem.classes, self._choice, self._state.choice
        was, users = self._is_needed, self._state.users
        switched = dict.fromkeys(number for number, _, _ in self._history)
        changed = [c for c in switched if was[c] and users[c] and old[c] != new[c]]
        left = reachable(changed, lambda c: (x for x in classes[c][old[c]][1] if not users[x]))
        taken = reachable(changed, lambda c: (x for x in classes[c][new[c]][1] if not was[x]))
        steps = tuple((number, position) for number, _, position in self._history)
        return LocalMove({c: old[c] for c in left}, {c: new[c] for c in taken}, steps)
