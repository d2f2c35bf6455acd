"""The choices behind an instance, recorded so that it can be varied and shrunk."""

from __future__ import annotations

import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

_T = TypeVar("_T")

Recipe: TypeAlias = Mapping[Hashable, tuple[int | None, ...]]
"""For each place in a rule, the options that were taken there. None is left open."""

Source: TypeAlias = Callable[[Hashable, int], int]
"""Takes one of so many options for a place."""


class Dial(NamedTuple):
    """A choice that can be given any value, such as the second size that is drawn at a place."""

    place: Hashable
    role: str
    number: int
    is_of_shape: bool = False
    """The sizes of a whole shape are counted apart, so that its rank moves no other dial."""


Pins: TypeAlias = Mapping[Any, Any]
"""Values for some dials, and for all the other dials of some roles."""


class Choices:
    """Follows a recipe as far as it goes, and asks a source for the rest."""

    def __init__(self, source: Source, recipe: Recipe, pins: Pins) -> None:
        self.pins, self.has_recipe = pins, bool(recipe)
        self.taken: dict[Hashable, tuple[int | None, ...]] = {}
        self._source, self._recipe = source, recipe
        self._place: Hashable = None
        self._planned: tuple[int | None, ...] = ()
        self._names = 0
        self._dials: dict[Hashable, dict[Dial, Any]] = {}

    @property
    def dials(self) -> dict[Dial, Any]:
        return {dial: x for own in self._dials.values() for dial, x in own.items()}

    def begin(self, place: Hashable, again: bool = False) -> None:
        """Start on a place. To try it `again` is to leave the recipe, which has failed there."""
        self._place = place
        self._planned = () if again else self._recipe.get(place, ())
        self.taken[place], self._dials[place] = (), {}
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

    def dial(self, role: str, drawn: Any, is_of_shape: bool = False) -> Any:
        """The value that is pinned for the next dial of a role, or else one that was drawn."""
        own = self._dials[self._place]
        number = sum(x.role == role and x.is_of_shape == is_of_shape for x in own)
        dial = Dial(self._place, role, number, is_of_shape)
        own[dial] = self.pins.get(dial, self.pins.get(role, drawn))
        return own[dial]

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


def varied(recipe: Recipe, rng: random.Random) -> Recipe:
    """The recipe with a few choices left open. What is near a rare instance is often one too."""
    share = rng.choice((0.1, 0.2, 0.4))
    return {
        place: tuple(None if rng.random() < share else number for number in numbers)
        for place, numbers in recipe.items()
    }


def simpler(recipe: Recipe, pins: Pins) -> Iterator[tuple[Recipe, Pins]]:
    """The same without a pin, with a lesser one, or with an earlier option somewhere."""
    for key, value in pins.items():
        yield recipe, {other: x for other, x in pins.items() if other != key}
        for shift in range(1, value.bit_length()) if type(value) is int else ():
            for less in {value >> shift, value - (value >> shift)}:
                yield recipe, {**pins, key: less}
    for place, numbers in recipe.items():
        for at, number in enumerate(numbers):
            for less in sorted({0, 1, 2, (number or 0) // 2}):
                if number and less < number:
                    yield {**recipe, place: (*numbers[:at], less, *numbers[at + 1 :])}, pins
