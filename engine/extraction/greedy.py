"""A fast extraction: bottom-up estimates, then exact local improvement."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Sequence

from saturant.engine.extraction.problem import Choice, Problem

Score = Callable[[float, Iterable[float]], float]
"""An option's score, from its own cost and the scores of its children."""

_PASSES = 6
TOLERANCE = 1e-12


def bottom_up(
    problem: Problem, score: Score, share: Sequence[int] | None = None
) -> tuple[Choice, list[float]]:
    """Each class takes its option of least score, and hands its parents a share of that.

    A class chooses only among options whose children have already chosen, so there is no cycle.
    """
    classes = problem.classes
    scores = [0.0] * len(classes)
    choice = [-1] * len(classes)

    def settle(value: float, position: int, number: int) -> None:
        choice[number] = position
        scores[number] = value / max(share[number], 1) if share else value

    def entries(number: int) -> list[tuple[float, int, int]]:
        return [
            (score(cost, map(scores.__getitem__, children)), position, number)
            for position, (cost, children) in enumerate(classes[number])
            if -1 not in map(choice.__getitem__, children)
        ]

    for members in problem.members:
        if len(members) == 1:
            if ready := entries(members[0]):
                settle(*min(ready))
            continue
        heapq.heapify(ready := [entry for number in members for entry in entries(number)])
        while ready:
            value, position, number = heapq.heappop(ready)
            if choice[number] < 0:
                settle(value, position, number)
                for parent, place in problem.parents[number]:
                    cost, children = classes[parent][place]
                    is_due = choice[parent] < 0 and -1 not in map(choice.__getitem__, children)
                    if is_due and problem.component[parent] == problem.component[number]:
                        value = score(cost, map(scores.__getitem__, children))
                        heapq.heappush(ready, (value, place, parent))
    return choice, scores


def _dearest_path(cost: float, below: Iterable[float]) -> float:
    return cost + max(below, default=0.0)


def _whole_tree(cost: float, below: Iterable[float]) -> float:
    return cost + sum(below)


def estimate(problem: Problem) -> Choice:
    """Choose by the dearest path beneath each option.

    What lies far upstream then counts alike for all of a class's options, however it is shared,
    so a choice that runs along a whole network, such as a layout, is made as one.
    """
    return bottom_up(problem, _dearest_path)[0]


def _spread(problem: Problem, users: Sequence[int]) -> Choice:
    """Choose by the whole cost beneath each option, of which each user bears an equal share."""
    return bottom_up(problem, _whole_tree, users)[0]


def _possible_users(problem: Problem) -> list[int]:
    return [len({number for number, _ in parents}) for parents in problem.parents]


def lower_bound(problem: Problem) -> float:
    """A cost that no choice is below, found in one pass.

    Without cycles, each class is shared out among all that could use it. With them, each root
    takes its cheapest option, and the dearest path is paid on top.
    """
    roots = set(problem.roots)
    if problem.is_acyclic:
        shares = [users + (n in roots) for n, users in enumerate(_possible_users(problem))]
        scores = bottom_up(problem, _whole_tree, shares)[1]
        return sum(scores[root] for root in roots)
    least = {root: min(option.cost for option in problem.classes[root]) for root in roots}
    rest = [
        [option._replace(cost=option.cost - least.get(number, 0.0)) for option in options]
        for number, options in enumerate(problem.classes)
    ]
    paths = bottom_up(Problem(rest, problem.roots), _dearest_path)[1]
    return sum(least.values()) + max(paths[root] for root in roots)


class Improver:
    """Counts each class's users, so that the true cost of changing one choice is cheap to find."""

    def __init__(self, problem: Problem, choice: Choice) -> None:
        self.choice = list(choice)
        self.users = [0] * len(choice)
        self._problem = problem
        self.cost = self._use(problem.roots, 1)
        self.trials = 0
        """How many options have been tried."""

    def _use(self, classes: Iterable[int], change: int) -> float:
        """Add or drop a user of each class. Returns the cost of those that start or stop."""
        cost, stack, turning = 0.0, list(classes), change > 0
        users, options, choice = self.users, self._problem.classes, self.choice
        while stack:
            current = stack.pop()
            users[current] = count = users[current] + change
            if count == turning:
                own, children = options[current][choice[current]]
                cost += own
                stack += children
        return cost

    def _reaches(self, children: Iterable[int], goal: int) -> bool:
        component, seen, stack = self._problem.component, set(), list(children)
        if len(self._problem.members[component[goal]]) == 1:
            return goal in stack
        while stack:
            current = stack.pop()
            if current == goal:
                return True
            if current not in seen and component[current] == component[goal]:
                seen.add(current)
                stack += self._problem.classes[current][self.choice[current]].children
        return False

    def allows(self, number: int, position: int) -> bool:
        """Whether an option is another one than the class has, and closes no cycle."""
        self.trials += 1
        children = self._problem.classes[number][position].children
        if position == self.choice[number] or -1 in map(self.choice.__getitem__, children):
            return False
        return not self._reaches(children, number)

    def switch(self, number: int, position: int) -> None:
        """Change a choice, whatever that costs."""
        old, new = (self._problem.classes[number][p] for p in (self.choice[number], position))
        self.choice[number] = position
        if self.users[number]:
            added = new.cost + self._use(new.children, 1)
            self.cost += added - old.cost - self._use(old.children, -1)

    def reconsider(self, number: int) -> bool:
        """Give a class its cheapest option, given the rest. An unused one is tried as if used."""
        options, changed = self._problem.classes[number], False
        is_used = self.users[number] > 0
        self._use([number], 1)
        for position, new in enumerate(options):
            if not self.allows(number, position):
                continue
            old = options[self.choice[number]]
            added = new.cost + self._use(new.children, 1)
            saved = old.cost + self._use(old.children, -1)
            if added < saved * (1 - TOLERANCE):
                self.choice[number], changed = position, True
                self.cost += (added - saved) * is_used
            else:
                self._use(old.children, 1)
                self._use(new.children, -1)
        self._use([number], -1)
        return changed


def improve(problem: Problem, choice: Choice) -> Choice:
    """Change one choice at a time for as long as that lowers the cost."""
    improver = Improver(problem, choice)
    open_classes = [n for n, o in enumerate(problem.classes) if len(o) > 1 and choice[n] >= 0]
    open_classes.sort(key=problem.component.__getitem__)
    for _ in range(_PASSES):
        if not sum(map(improver.reconsider, open_classes)):
            break
    return improver.choice


def greedy(problem: Problem, first: Choice | None = None) -> Choice:
    """The best of three estimates, once each is improved. `first` may give that of `estimate`."""
    first = first or improve(problem, estimate(problem))
    shares = Improver(problem, first).users, _possible_users(problem)
    starts = dict.fromkeys(tuple(_spread(problem, users)) for users in shares)
    return min(first, *(improve(problem, list(start)) for start in starts), key=problem.cost)
