"""Attempts at the instances of one rule, and the search for sizes that take a branch one way."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import TypeAlias

from saturant.engine.language.model import Rule
from saturant.tools.check.instances.branches import RuleBranch
from saturant.tools.check.instances.choices import Choices, Dial, Pins, Recipe, dealer
from saturant.tools.check.instances.goals import Goals
from saturant.tools.check.instances.palette import EVEN, MAX_ELEMENTS, Theme
from saturant.tools.check.instances.solver import Instance, InstanceSolver

Knob: TypeAlias = tuple[Dial, ...]
"""Dials that are turned together: one, or several sizes that a guard may need to be equal."""

#: For each role of a dial that can be turned, a value so far off that any branch on it has moved.
_FAR = {"size": 1 << 16, "step": 1 << 6, "scalar": 1 << 6}

#: The most guesses at one knob's value, and the most guards that are mended in one draft.
_GUESSES, _REPAIRS = 16, 6


def _sign(number: int) -> int:
    return (number > 0) - (number < 0)


def knobs(instance: Instance, roles: Collection[str] = _FAR) -> list[Knob]:
    """Those with some roles. Single dials come first, and of those the ones that are not pinned."""
    dials = sorted((x for x in instance.dials if x.role in roles), key=instance.pins.__contains__)
    equal: dict[object, list[Dial]] = defaultdict(list)
    for dial in (dial for dial in dials if dial.role == "size"):
        equal[instance.dials[dial]].append(dial)
    return [*((dial,) for dial in dials), *(tuple(x) for x in equal.values() if len(x) > 1)]


class InstanceSearch:
    """A *draft* is an instance that is well typed, but need not meet the guards on its sizes."""

    def __init__(self, rule: Rule, goals: Goals, theme: Theme) -> None:
        self._rule, self._goals, self.theme = rule, goals, theme
        self._probes: dict[tuple[Instance, Knob, int], Instance | None] = {}
        self.reseed(0)

    def reseed(self, seed: int) -> None:
        self.fuel = math.inf
        """How many more patterns it may fill in. After those, every attempt fails."""
        self.rng = random.Random(seed)
        self._source = dealer(self.rng)

    def attempt(self, recipe: Recipe, pins: Pins, is_draft: bool = False) -> Instance | None:
        choices = Choices(self._source, recipe, pins)
        if self.fuel <= 0 or (goal := self._goals.draw(choices)) is None:
            return None
        self.fuel -= len(goal.nodes) + 1
        return InstanceSolver(self._rule, goal, self.theme, choices, is_draft).solve()

    def probe(self, base: Instance, knob: Knob, value: int) -> Instance | None:
        """The draft that differs from another in one knob."""
        if (key := (base, knob, value)) not in self._probes:
            pins = {**EVEN, **base.pins, **dict.fromkeys(knob, value)}
            self._probes[key] = self.attempt(base.recipe, pins, is_draft=True)
        return self._probes[key]

    def repaired(self, draft: Instance | None, kept: Collection[object] = ()) -> Instance | None:
        """An instance like a draft, with any dials but those `kept` turned to meet the guards."""
        for _ in range(_REPAIRS):
            if draft is None:
                break
            branch = next((x for x in draft.goal.branches if x.fails(draft.values)), None)
            if branch is None:
                return self.attempt(draft.recipe, draft.pins)
            gaps = branch.edges(draft.values)
            draft = next(self.steered(draft, branch, gaps[0], kept), None) if gaps else None
        return None

    def steered(
        self, base: Instance, branch: RuleBranch, gap: int, kept: Collection[object] = ()
    ) -> Iterator[Instance]:
        """For each knob that can do it, a draft with this gap, or the nearest on the same side."""
        free = (knob for knob in knobs(base) if not any(dial in kept for dial in knob))
        return filter(None, (self.turned(base, knob, branch, gap) for knob in free))

    def turned(self, base: Instance, knob: Knob, branch: RuleBranch, gap: int) -> Instance | None:
        """By the secant method, which takes one step where the branch is linear in the knob."""
        misses: dict[int, int] = {}

        def measure(value: int) -> bool:
            draft = self.probe(base, knob, value) if value >= 0 else None
            if (
                draft
                and draft.goal is base.goal
                and (found := branch.gap(draft.values)) is not None
            ):
                misses[value] = found - gap
            return value in misses

        last = start if type(start := base.dials[knob[0]]) is int and start > 0 else 2
        further = (last + 2, last + _FAR[knob[0].role]) if measure(last) else ()
        value = next((x for x in further if measure(x) and misses[x] != misses[last]), None)
        if value is None:
            return None
        for _ in range(_GUESSES):
            if misses[value] in (0, misses[last]):
                break
            slope = (misses[value] - misses[last]) / (value - last)
            guess = min(max(value - round(misses[value] / slope), 0), MAX_ELEMENTS)
            if guess in misses or not measure(guess):
                break
            last, value = value, guess
        if misses[best := min(misses, key=lambda x: abs(misses[x]))]:
            measure(best - 1)
            measure(best + 1)
        fitting = [x for x, miss in misses.items() if _sign(miss + gap) == _sign(gap)]
        if not fitting or not min(misses.values()) <= 0 <= max(misses.values()):
            return None
        return self.probe(base, knob, min(fitting, key=lambda x: abs(misses[x])))
