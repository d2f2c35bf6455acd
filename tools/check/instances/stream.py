"""A stream of distinct instances of a rule: first a fixed survey, then a seeded search."""

from __future__ import annotations

import random
from collections.abc import Iterator

from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import RuleBook
from saturant.tools.check.instances.choices import (
    Choices,
    Recipe,
    Source,
    dealer,
    reader,
    simpler,
    tapes,
    varied,
)
from saturant.tools.check.instances.goals import Goals
from saturant.tools.check.instances.palette import Theme
from saturant.tools.check.instances.solver import Instance, InstanceSolver

#: The most instances in the survey, which is the same for every seed.
_SURVEY = 100

#: Attempts that may pass without a new instance: before the first, and after it.
_PATIENCE_AT_FIRST, _PATIENCE = 1500, 60


class Instances:
    """Instances of one rule. With `through`, only those whose facts that rule helps to derive."""

    def __init__(
        self, rule: Rule, book: RuleBook, ragged: bool, through: Rule | None = None
    ) -> None:
        self._rule = rule
        self._goals = Goals(rule, book, through)
        self._theme = Theme.of(rule.query + (through.query if through else ()), ragged)
        self._seen: set[object] = set()
        self._recipes: list[Recipe] = []
        self._luck = 1.0
        # A rule's fact need not suit every reader, so none of them is searched for long.
        self._patience = 2 * _PATIENCE if through else _PATIENCE_AT_FIRST

    def generate(self, count: int, seed: int) -> Iterator[Instance]:
        """Instances for as long as new ones are found, planned so that `count` are enough."""
        fixed = min(_SURVEY, count - count // 4)
        rng = random.Random(0)
        source = dealer(rng)
        for _ in range(fixed):
            if (instance := self._find(source, rng)) is None:
                break
            yield instance
        rng = random.Random(seed)
        source = dealer(rng)
        if not self._recipes:
            return
        drawn = iter(tapes(count - fixed, seed) if count > fixed else ())
        while instance := self._find(reader(next(drawn, b""), source), rng):
            yield instance

    def simpler(self, instance: Instance) -> Iterator[Instance]:
        """Smaller instances that are like it, the smallest first."""
        source = dealer(random.Random(0))
        found = filter(None, (self._attempt(source, recipe) for recipe in simpler(instance.recipe)))
        smaller = {other.key: other for other in found if other.size < instance.size}
        smaller.pop(instance.key, None)
        yield from sorted(smaller.values(), key=lambda other: other.size)

    def _find(self, source: Source, rng: random.Random) -> Instance | None:
        """The more often a fresh attempt fails, the more often an earlier instance is varied."""
        for _ in range(_PATIENCE if self._recipes else self._patience):
            fresh = not self._recipes or rng.random() < max(2 * self._luck, 0.2)
            instance = self._attempt(
                source, {} if fresh else varied(rng.choice(self._recipes), rng)
            )
            if fresh:
                self._luck += ((instance is not None) - self._luck) / 8
            if instance is not None and instance.key not in self._seen:
                self._seen.add(instance.key)
                self._recipes.append(instance.recipe)
                return instance
        return None

    def _attempt(self, source: Source, recipe: Recipe) -> Instance | None:
        choices = Choices(source, recipe)
        goal = self._goals.draw(choices)
        if goal is None:
            return None
        return InstanceSolver(self._rule, goal, self._theme, choices).solve()
