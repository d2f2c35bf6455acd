"""The distinct instances of a rule: a survey that is the same for every seed, and then others."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import RuleBook
from saturant.tools.check.instances.choices import simpler, varied
from saturant.tools.check.instances.goals import Goals
from saturant.tools.check.instances.palette import Theme
from saturant.tools.check.instances.search import InstanceSearch
from saturant.tools.check.instances.solver import Instance
from saturant.tools.check.instances.survey import SMALL, EdgeSurvey

#: The most ordinary instances with which a survey starts.
_ORDINARY = 12

#: Attempts that may pass without a new instance: before the first, and after it.
_PATIENCE_AT_FIRST, _PATIENCE = 1500, 60

#: While there is no instance, one attempt in so many has its sizes turned to meet the guards.
_REPAIRED = 6


class Instances:
    """Instances of one rule. With `through`, only those whose facts that rule helps to derive."""

    def __init__(
        self, rule: Rule, book: RuleBook, ragged: bool, through: Rule | None = None
    ) -> None:
        rules = [rule, through] if through else [rule]
        theme = Theme.of([atom for x in rules for atom in x.query + x.actions], ragged)
        self._search = InstanceSearch(rule, Goals(rule, book, through), theme)
        self._seen: set[object] = set()
        self._found: list[Instance] = []
        self._models: list[Instance] = []
        """Those that are small enough to be varied."""
        self._luck = 1.0
        # A rule's fact need not suit every reader, so none of them is searched for long.
        self._patience = 2 * _PATIENCE if through else _PATIENCE_AT_FIRST

    def ordinary(self, count: int) -> list[Instance]:
        """The first instances, for a check that has so many in all."""
        wanted = min(_ORDINARY, count // 3 + 1)
        return list(itertools.islice(iter(self._find, None), wanted))

    def edges(self, fuel: int, allowance: int) -> Iterator[Instance]:
        """Those at the edges around the ordinary ones.

        The search may fill in so many patterns, and large instances may have so many elements.
        """
        self._search.fuel = fuel
        edges = EdgeSurvey(self._search, self._found, allowance).edges() if self._found else ()
        return (instance for instance in edges if instance and self._keep(instance))

    def others(self, seed: int) -> Iterator[Instance]:
        """Random ones, for as long as new ones are found. A third are like an earlier one."""
        if self._found:
            self._search.reseed(seed)
            yield from iter(lambda: self._find(2 / 3), None)

    def simpler(self, instance: Instance) -> Iterator[Instance]:
        """Smaller instances that are like it, the smallest first."""
        self._search.reseed(0)
        found = (self._search.attempt(*x) for x in simpler(instance.recipe, instance.pins))
        smaller = {other.key: other for other in found if other and other.size < instance.size}
        smaller.pop(instance.key, None)
        yield from sorted(smaller.values(), key=lambda other: other.size)

    def _find(self, freshness: float = 1.0) -> Instance | None:
        """The more often a fresh attempt fails, the more often an earlier instance is varied."""
        search, rng = self._search, self._search.rng
        for tried in range(1, 1 + (_PATIENCE if self._found else self._patience)):
            if self._found and rng.random() >= min(max(2 * self._luck, 0.2), freshness):
                model = rng.choice(self._models)
                instance = search.attempt(varied(model.recipe, rng), model.pins)
            elif tried % _REPAIRED or (self._found and not self._found[0].pins):
                instance = search.attempt({}, {})
                self._luck += ((instance is not None) - self._luck) / 8
            else:
                instance = search.repaired(search.attempt({}, {}, is_draft=True))
            if instance and self._keep(instance):
                return instance
        return None

    def _keep(self, instance: Instance) -> bool:
        """Note an instance, if it is new."""
        if (key := instance.key) in self._seen:
            return False
        self._seen.add(key)
        self._found.append(instance)
        if max(instance.largest, instance.length) <= max(SMALL, self._found[0].largest):
            self._models.append(instance)
        return True
