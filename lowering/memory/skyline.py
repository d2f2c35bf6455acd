"""A bounded search for a pool layout that fits a capacity.

The pool is filled from the bottom. The skyline is the height reached in each section of time, and
a valley is a level stretch that is lower than both its sides. Either some item is the leftmost to
rest on a valley's floor, or the floor is wasted up to the lower side. A branch ends once a
section's height and its items still to be placed exceed the capacity.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_WORK = 6_000_000
"""The search's budget, in visits to a section, or to an item where sections are crowded."""
_STEP_WORK = 60
"""What a step costs besides its visits."""
_STEPS_PER_ITEM = 1.5
"""An attempt that takes more has made an early mistake, which a fresh start mends sooner."""
_AMBITIONS = 6
"""Attempts aim in turn at this many capacities, evenly spaced from the peak up to the best."""


class Interval(NamedTuple):
    """A buffer that is live in the sections `range(start, stop)`."""

    start: int
    stop: int
    size: int


def loads(items: Sequence[Interval]) -> list[int]:
    """The bytes that are live in each section."""
    changes = [0] * (max((item.stop for item in items), default=0) + 1)
    for start, stop, size in items:
        changes[start] += size
        changes[stop] -= size
    return list(itertools.accumulate(changes[:-1]))


def pool_size(items: Sequence[Interval], offsets: Sequence[int]) -> int:
    return max((at + item.size for item, at in zip(items, offsets, strict=True)), default=0)


def search(items: Sequence[Interval], best: list[int], effort: float = 1) -> list[int]:
    """The smallest layout found, starting from the layout `best`, with a share of the budget.

    Attempts run through time in either direction. Large and long items go first, with some noise,
    and so do those that earlier attempts were stuck on.
    """
    load = loads(items)
    peak, steps = max(load, default=0), int(_STEPS_PER_ITEM * len(items)) + 100
    mirrored = [Interval(len(load) - stop, len(load) - start, size) for start, stop, size in items]
    generator, blame = random.Random(0), [0] * len(items)
    visits = max(len(load), len(items) - _STEP_WORK * len(load))
    for attempt in range(int(effort * _WORK) // (steps * (visits + _STEP_WORK))):
        excess = pool_size(items, best) - peak
        if not excess:
            break
        capacity = peak + excess * (attempt % _AMBITIONS) // _AMBITIONS
        length_weight = 2.5 * generator.random()
        ranks = [
            generator.random() - math.log(size) - length_weight * math.log(stop - start) - 2 * count
            for (start, stop, size), count in zip(items, blame, strict=True)
        ]
        skyline = _Skyline(items if generator.random() < 0.5 else mirrored, ranks, capacity)
        if skyline.fill(steps):
            best = [skyline.offsets[number] for number in range(len(items))]
        for number in skyline.stuck():
            blame[number] += 1
    return best


class _Skyline:
    """One depth-first attempt. Items of lower rank are tried first."""

    def __init__(self, items: Sequence[Interval], ranks: Sequence[float], capacity: int) -> None:
        self.items, self.capacity = items, capacity
        self.waiting = loads(items)
        self.heights = [0] * len(self.waiting)
        self.offsets: dict[int, int] = {}
        self.starting: list[list[int]] = [[] for _ in self.waiting]
        for number in sorted(range(len(items)), key=ranks.__getitem__):
            self.starting[items[number].start].append(number)

    def fill(self, steps: int) -> bool:
        """Whether every item gets an offset within this many moves."""
        path = [self._moves()]
        for _ in range(steps):
            while not next(path[-1], False):
                path.pop()
                if not path:
                    return False
            if len(self.offsets) == len(self.items):
                return True
            path.append(self._moves())
        return False

    def stuck(self) -> list[int]:
        """The unplaced items of the section that has the least room to spare."""
        needs = [load and load + h for load, h in zip(self.waiting, self.heights, strict=True)]
        section = needs.index(max(needs))
        return [
            number
            for number, (start, stop, _) in enumerate(self.items)
            if start <= section < stop and number not in self.offsets
        ]

    def _moves(self) -> Iterator[bool]:
        """Makes each move in the lowest valley in turn, and takes it back when resumed."""
        heights, waiting, wall = self.heights, self.waiting, self.capacity
        floor = min(heights)
        low = high = heights.index(floor)
        while high < len(heights) and heights[high] == floor:
            high += 1
        left = heights[low - 1] if low else wall
        right = heights[high] if high < len(heights) else wall
        before = waiting[low:high]
        for number in self._candidates(low, high):
            start, stop, size = self.items[number]
            if self._waste(low, start, min(left, floor + size)):
                self.offsets[number] = floor
                rest = waiting[start:stop] = [load - size for load in waiting[start:stop]]
                heights[start:stop] = [floor + size if load else wall for load in rest]
                yield True
                del self.offsets[number]
                heights[low:high], waiting[low:high] = [floor] * (high - low), before
        if self._waste(low, high, min(left, right)):
            yield True
            heights[low:high] = [floor] * (high - low)

    def _candidates(self, low: int, high: int) -> Iterator[int]:
        """The unplaced items that fit in a valley, from the left, and one of each shape."""
        seen = set()
        for number in itertools.chain.from_iterable(self.starting[low:high]):
            item = self.items[number]
            if item.stop <= high and number not in self.offsets and item not in seen:
                seen.add(item)
                yield number

    def _waste(self, low: int, high: int, height: int) -> bool:
        """Raise sections to `height`, unless what waits there would no longer fit."""
        if low < high and height + max(self.waiting[low:high]) > self.capacity:
            return False
        self.heights[low:high] = [height] * (high - low)
        return True
