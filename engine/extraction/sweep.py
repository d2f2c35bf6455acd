"""Exact extraction by dynamic programming, for a piece that is long but narrow.

Classes are decided in turn, each after all that could use it. What is left to pay then depends
only on which of the undecided classes are needed, so of the drafts that need the same ones only the
cheapest goes on. A chain of kernels has few such sets at any point, however long it is. Its linear
relaxation is weak, since two halves of a kernel pay for only half of the buffer that both load.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from saturant.engine.extraction.greedy import TOLERANCE
from saturant.engine.extraction.problem import Answer, Choice, Problem

#: The most drafts that are extended, for each option of the problem.
_STEPS_PER_OPTION = 200
#: The most drafts that wait for one class.
_WIDTH = 2048


def sweep(problem: Problem, start: Choice) -> Answer | None:
    """The best answer to a problem with no cycle, or None if it is too wide. `start` wins a tie."""
    order, classes = _users_first(problem), problem.classes
    place = {number: at for at, number in enumerate(order)}

    def bits(numbers: Iterable[int], lowest: int) -> int:
        """They count from a place, which keeps the numbers short."""
        return sum({1 << place[number] - lowest for number in numbers})

    # By the first class that they need, and then by all of them: a cost and a chain of picks.
    waiting: dict[int, dict[int, tuple[float, Any]]] = defaultdict(dict)
    first = min(map(place.__getitem__, problem.roots), default=-1)
    waiting[first][bits(problem.roots, first)] = 0.0, None
    steps = _STEPS_PER_OPTION * sum(map(len, classes))
    for at, number in enumerate(order):
        drafts = waiting.pop(at, {})
        steps -= len(drafts) * len(classes[number])
        if steps < 0 or len(drafts) > _WIDTH:
            return None
        for position, (price, children) in enumerate(classes[number] if drafts else ()):
            wanted = bits(children, at)
            for needed, (cost, picks) in drafts.items():
                left, total = needed ^ 1 | wanted, cost + price
                gap = (left & -left).bit_length() - 1
                rivals, left = (waiting[at + gap], left >> gap) if left else (waiting[-1], 0)
                if (rival := rivals.get(left)) is None or total < rival[0]:
                    rivals[left] = total, (number, position, picks)
    cost, picks = waiting[-1][0]
    choice = list(start)
    if cost < problem.cost(start) * (1 - TOLERANCE):
        while picks:
            number, choice[number], picks = picks
    return Answer(choice, problem.cost(choice), is_searched=True)


def _users_first(problem: Problem) -> list[int]:
    """An order that keeps few classes open: the least shared of those that are ready is next."""
    users = [len({user for user, _ in parents}) for parents in problem.parents]
    left, order = list(users), []
    ready = [(len(users), n, n) for n, count in enumerate(users) if not count]
    while ready:
        order.append(number := heapq.heappop(ready)[2])
        for child in {child for option in problem.classes[number] for child in option.children}:
            left[child] -= 1
            if not left[child]:
                heapq.heappush(ready, (users[child], -len(order), child))
    return order
