"""The choices behind an instance, recorded so that it can be varied and shrunk."""

from __future__ import annotations

import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import TypeAlias, TypeVar

_T = TypeVar("_T")

Recipe: TypeAlias = Mapping[Hashable, tuple[int | None, ...]]
"""For each place in a rule, the options that were taken there. None is left open."""

Source: TypeAlias = Callable[[Hashable, int], int]
"""Takes one of so many options for a place."""

_TAPE_BYTES = 192


class Choices:
    """Follows a recipe as far as it goes, and asks a source for the rest."""

    def __init__(self, source: Source, recipe: Recipe) -> None:
        self.taken: dict[Hashable, tuple[int | None, ...]] = {}
        self._source, self._recipe = source, recipe
        self._place: Hashable = None
        self._planned: tuple[int | None, ...] = ()
        self._names = 0

    def begin(self, place: Hashable, again: bool = False) -> None:
        """Start on a place. To try it `again` is to leave the recipe, which has failed there."""
        self._place = place
        self._planned = () if again else self._recipe.get(place, ())
        self.taken[place] = ()
        self._names = 0

    def name(self) -> str:
        """A new name, which every attempt at this place repeats."""
        self._names += 1
        return f"{self._place}_{self._names}"

    def pick(self, options: Sequence[_T]) -> _T:
        """One of the options, of which the first is the simplest."""
        taken = self.taken[self._place]
        number = self._planned[len(taken)] if len(taken) < len(self._planned) else None
        if number is None:
            number = self._source((self._place, len(taken)), len(options))
        number %= len(options)
        self.taken[self._place] = (*taken, number)
        return options[number]

    def chance(self, one_in: int) -> bool:
        return self.pick(range(one_in)) == one_in - 1

    def shuffled(self, items: Sequence[_T]) -> list[_T]:
        left = list(items)
        return [left.pop(self.pick(range(len(left)))) for _ in items]


def dealer(rng: random.Random) -> Source:
    """A source that gives every option of a place once before it repeats any."""
    decks: dict[tuple[Hashable, int], list[int]] = {}

    def deal(place: Hashable, count: int) -> int:
        deck = decks.setdefault((place, count), [])
        if not deck:
            deck += rng.sample(range(count), count)
        return deck.pop()

    return deal


def reader(tape: bytes, then: Source) -> Source:
    """A source that reads a tape to its end."""
    numbers = iter(tape)
    return lambda place, count: then(place, count) if (n := next(numbers, None)) is None else n


@lru_cache(4)
def tapes(count: int, seed: int) -> Sequence[bytes]:
    """Choices from Hypothesis, which favours runs, repeats and extremes."""
    import hypothesis

    found: list[bytes] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(hypothesis.strategies.binary(min_size=_TAPE_BYTES, max_size=_TAPE_BYTES))
    def collect(tape: bytes) -> None:
        found.append(tape)

    collect()
    return found


def varied(recipe: Recipe, rng: random.Random) -> Recipe:
    """The recipe with a few choices left open. What is near a rare instance is often one too."""
    share = rng.choice((0.1, 0.2, 0.4))
    return {
        place: tuple(None if rng.random() < share else number for number in numbers)
        for place, numbers in recipe.items()
    }


def simpler(recipe: Recipe) -> Iterator[Recipe]:
    """Recipes that take an earlier option somewhere."""
    for place, numbers in recipe.items():
        for at, number in enumerate(numbers):
            for less in sorted({0, 1, 2, (number or 0) // 2}):
                if number and less < number:
                    yield {**recipe, place: (*numbers[:at], less, *numbers[at + 1 :])}
