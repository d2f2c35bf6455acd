"""Splits a problem at the classes that every solution needs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from saturant.engine.extraction.problem import Choice, Option, Problem
from saturant.graph.reachability import reachable
from saturant.graph.records import dataclass


@dataclass(frozen=True)
class Piece:
    """An independent part. Repeated layers of a model give equal `problem`s."""

    problem: Problem
    classes: tuple[int, ...]
    """The whole problem's number for each class."""
    options: tuple[tuple[int, ...], ...]
    """The whole problem's position for each option."""

    def take(self, whole: Choice) -> Choice:
        """Its part of a choice in the whole problem."""
        pairs = zip(self.classes, self.options, strict=True)
        return [positions.index(whole[n]) if positions else -1 for n, positions in pairs]

    def put(self, own: Choice, whole: Choice) -> None:
        """Write its choice into that of the whole problem."""
        for number, positions, local in zip(self.classes, self.options, own, strict=True):
            if positions:
                whole[number] = positions[local]


def usable_options(problem: Problem, choice: Choice) -> dict[int, dict[int, Option]]:
    """The options that can be built, of the classes that the roots can reach, in visiting order."""
    usable: dict[int, dict[int, Option]] = {}
    stack = list(reversed(problem.roots))
    while stack:
        number = stack.pop()
        if number not in usable:
            usable[number] = {
                position: option
                for position, option in enumerate(problem.classes[number])
                if number not in option.children
                if -1 not in map(choice.__getitem__, option.children)
            }
            stack += [c for o in reversed(usable[number].values()) for c in reversed(o.children)]
    return usable


def _forced(problem: Problem, usable: dict[int, dict[int, Option]], choice: Choice) -> set[int]:
    """Classes that every solution needs. They are among those that `choice` needs."""
    bit = {number: position for position, number in enumerate(problem.needed(choice))}
    waiting = Counter(problem.roots)
    waiting.update(c for options in usable.values() for o in options.values() for c in o.children)
    needs: dict[int, int] = {}
    for number in sorted(usable, key=problem.component.__getitem__):
        common = -1
        for option in usable[number].values():
            bits = 0
            for child in option.children:
                bits |= needs.get(child, 0)
                waiting[child] -= 1
                if not waiting[child]:
                    needs.pop(child, None)
            common &= bits
        needs[number] = common | (1 << bit[number] if number in bit else 0)
    bits = 0
    for root in problem.roots:
        bits |= needs[root]
    return {number for number, position in bit.items() if bits >> position & 1}


def split(problem: Problem, choice: Choice) -> Iterator[Piece]:
    """The pieces that leave anything to decide. `choice` is any valid answer."""
    usable = usable_options(problem, choice)
    # What costs nothing, such as a constant's memory, need not tie together all that use it.
    free = {number for number, options in usable.items() if (0, ()) in options.values()}
    forced = _forced(problem, usable, choice) | free

    component = problem.component
    # A forced child is paid for anyway, and matters only if it could close a cycle.
    inner = {
        number: [
            (cost, [c for c in children if c not in forced or component[c] == component[number]])
            for cost, children in options.values()
        ]
        for number, options in usable.items()
    }
    neighbours: dict[int, list[int]] = defaultdict(list)
    for number, options in inner.items():
        for child in {c for _, children in options for c in children}:
            neighbours[number].append(child)
            neighbours[child].append(number)
    piece_of: dict[int, int] = {}
    for number in (x for x in usable if x not in piece_of):
        piece_of.update(dict.fromkeys(reachable([number], neighbours.__getitem__), number))
    members: dict[int, list[int]] = defaultdict(list)
    for number in usable:
        members[piece_of[number]].append(number)
    for numbers in members.values():
        if any(len(usable[number]) > 1 for number in numbers):
            local = {number: position for position, number in enumerate(numbers)}
            classes = tuple(
                tuple([Option(cost, tuple(map(local.__getitem__, own))) for cost, own in inner[n]])
                for n in numbers
            )
            roots = tuple(local[number] for number in numbers if number in forced)
            positions = tuple(tuple(usable[number]) for number in numbers)
            yield Piece(Problem(classes, roots), tuple(numbers), positions)
