"""The extraction problem: choose one node for each needed class, with no cycle, at least cost."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from saturant.engine.components import components
from saturant.graph.records import dataclass

#: Sums of costs must stay finite.
MAX_COST = 1e300


class Option(NamedTuple):
    """A node: its own cost, and the distinct classes that it needs."""

    cost: float
    children: tuple[int, ...]


Choice: TypeAlias = list[int]
"""For each class the position of its chosen option, or -1 if none of them can be built."""
Pick: TypeAlias = tuple[int, int]
"""A class, and the position of one of its options."""


class Answer(NamedTuple):
    """A choice, and a cost that no other choice is below."""

    choice: Choice
    bound: float
    timed_out: bool = False
    is_searched: bool = False
    """Whether an exact search took part: the sweep, or HiGHS."""


@dataclass(frozen=True)
class Problem:
    """Classes are numbered from 0. Between equal costs, the earlier option wins."""

    classes: Sequence[Sequence[Option]]
    roots: tuple[int, ...]

    @cached_property
    def component(self) -> list[int]:
        """Each class's strongly connected component. Children never have a higher one."""
        return components([[c for o in options for c in o.children] for options in self.classes])

    @cached_property
    def members(self) -> list[list[int]]:
        """The classes of each component."""
        members: list[list[int]] = [[] for _ in range(max(self.component, default=-1) + 1)]
        for number, own in enumerate(self.component):
            members[own].append(number)
        return members

    @property
    def is_acyclic(self) -> bool:
        """Whether no class can lead back to itself through others."""
        return len(self.members) == len(self.classes)

    @cached_property
    def parents(self) -> list[list[tuple[int, int]]]:
        """For each class, the class and position of each option that needs it."""
        parents: list[list[tuple[int, int]]] = [[] for _ in self.classes]
        for number, options in enumerate(self.classes):
            for position, option in enumerate(options):
                for child in option.children:
                    parents[child].append((number, position))
        return parents

    @property
    def is_solvable(self) -> bool:
        """Whether some choice builds every root."""
        missing = [[len(option.children) for option in options] for options in self.classes]
        built = [number for number, counts in enumerate(missing) if 0 in counts]
        known = set(built)
        for number in built:
            for parent, position in self.parents[number]:
                missing[parent][position] -= 1
                if not missing[parent][position] and parent not in known:
                    known.add(parent)
                    built.append(parent)
        return known.issuperset(self.roots)

    def without(self, barred: Iterable[Pick]) -> Problem:
        """An option that needs its own class is never chosen, and the others keep their places."""
        classes = list(self.classes)
        for number, position in barred:
            own = classes[number]
            classes[number] = (*own[:position], Option(0.0, (number,)), *own[position + 1 :])
        return Problem(classes, self.roots)

    def pinned(self, picks: Iterable[Pick]) -> Problem:
        """The problem in which these are the only options of their classes."""
        classes = self.classes
        return self.without((c, p) for c, own in picks for p in range(len(classes[c])) if p != own)

    def needed(self, choice: Choice, roots: Iterable[int] | None = None) -> list[int]:
        """The classes that a choice uses, each after its children."""
        order: list[int] = []
        seen: set[int] = set()
        stack = [(root, False) for root in reversed(list(self.roots if roots is None else roots))]
        while stack:
            current, finished = stack.pop()
            if finished:
                order.append(current)
            elif current not in seen:
                seen.add(current)
                children = self.classes[current][choice[current]].children
                stack += [(current, True), *((child, False) for child in reversed(children))]
        return order

    def is_valid(self, choice: Choice) -> bool:
        """Whether a choice builds every root, with no cycle."""
        built: set[int] = set()
        for number in self.needed(choice):
            if not built.issuperset(self.classes[number][choice[number]].children):
                return False
            built.add(number)
        return True

    def cost(self, choice: Choice) -> float:
        """The cost of a choice, in which a class that several others need is paid once."""
        return sum(self.classes[c][choice[c]].cost for c in self.needed(choice))
