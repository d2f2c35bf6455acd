"""Local search past the optima of `greedy`, where sharing pays only if several classes change."""

from __future__ import annotations

import time

from saturant.engine.extraction.greedy import TOLERANCE, Improver
from saturant.engine.extraction.problem import Choice, Problem
from saturant.graph.reachability import reachable

#: A count of options tried bounds the search, so that answers repeat.
_TRIALS = 120_000
#: The classes that may follow one forced change.
_FOLLOWERS = 48


def explore(problem: Problem, start: Choice, deadline: float) -> tuple[Choice, bool]:
    """A choice that is no worse than `start`, and whether the time ran out.

    It forces a class to take a dearer option, lets others share what that brings in, and keeps
    the result if the whole is cheaper. The least dear changes come first.
    """
    state = Improver(problem, start)
    is_better = True
    while is_better:
        is_better = False
        for _, number, position in sorted(_changes(problem, state)):
            if state.trials > _TRIALS or time.monotonic() > deadline:
                return state.choice, state.trials <= _TRIALS
            is_better |= _attempt(problem, state, number, position)
    return state.choice, False


def _changes(problem: Problem, state: Improver) -> list[tuple[float, int, int]]:
    """Each other option of each class in use, with what it would add to the cost."""
    changes = []
    for number in problem.needed(state.choice):
        for position in range(len(problem.classes[number])):
            if state.allows(number, position):
                old, before = state.choice[number], state.cost
                state.switch(number, position)
                changes.append((state.cost - before, number, position))
                state.switch(number, old)
    return changes


def _attempt(problem: Problem, state: Improver, number: int, position: int) -> bool:
    if not state.users[number] or not state.allows(number, position):
        return False
    before, history = state.cost, [(number, state.choice[number])]
    fresh = _unused_beneath(problem, state, problem.classes[number][position].children)
    state.switch(number, position)
    for follower in [*_followers(problem, state, fresh, number), number]:
        old = state.choice[follower]
        if state.reconsider(follower):
            history.append((follower, old))
    if state.cost < before * (1 - 1000 * TOLERANCE):
        return True
    for changed, old in reversed(history):
        state.switch(changed, old)
    state.cost = before
    return False


def _unused_beneath(problem: Problem, state: Improver, classes: tuple[int, ...]) -> list[int]:
    def unused(numbers: tuple[int, ...]) -> list[int]:
        return [number for number in numbers if not state.users[number]]

    options, choice = problem.classes, state.choice
    return reachable(unused(classes), lambda c: unused(options[c][choice[c]].children))


def _followers(problem: Problem, state: Improver, fresh: list[int], forced: int) -> list[int]:
    """The classes that could use the fresh ones, directly or through unused ones, nearest first."""
    seen, found = {forced, *fresh}, list[int]()
    queue = sorted(fresh, key=lambda number: len(problem.parents[number]))
    for number in queue:
        stack = [number]
        while stack and len(found) < _FOLLOWERS:
            for user, _ in problem.parents[stack.pop(0)][:_FOLLOWERS]:
                if user not in seen:
                    seen.add(user)
                    found.append(user)
                    stack += [user] * (not state.users[user])
    return [number for number in found if len(problem.classes[number]) > 1]
