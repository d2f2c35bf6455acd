"""Lists of axes, contractions and encodings, for tensors of any rank."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import z3

from saturant.graph.types import Contraction
from saturant.tools.prove.pattern import Hidden
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.vectors import (
    Vector,
    all_of,
    any_of,
    below,
    either,
    equals,
    greater_of,
    implies,
    negation,
    plain,
)


@dataclass(eq=False)
class AxisList:
    """Axes or steps. A reduction asks only which they are, and other operations in what order."""

    has: Callable[[Any], Any]
    within: Callable[[Any], Any]
    """That they ascend, and are axes of a tensor of this rank."""
    ordered: Vector | None = None
    inverse: Vector | None = None
    """For an order, the place to which a transpose takes each place."""

    @classmethod
    def of(cls, logic: Logic, items: Vector, inverse: Vector | None = None) -> AxisList:
        """The list of these numbers."""
        if (axes := items.numbers) is None:
            return cls(
                lambda axis: negation(logic.every(items.length, lambda k: items(k) != axis)),
                lambda _: z3.FreshBool(),
                items,
                inverse,
            )
        ascend = all_of(*(a < b for a, b in itertools.pairwise(axes)))
        return cls(
            lambda axis: any_of(*(plain(axis == own) for own in axes)),
            lambda rank: all_of(ascend, *(below(own, rank) for own in axes)),
            items,
            inverse,
        )

    @classmethod
    def at_places(cls, logic: Logic, shape: Vector, chosen: Callable[[Any], Any]) -> AxisList:
        """The axes of a shape at some of its places, in ascending order."""
        rank = shape.length

        def within(other: Any) -> Any:
            if equals(other, rank) is True:
                return True
            return logic.every(rank, lambda k: implies(chosen(k), shape.mirror(k) < other))

        return cls(lambda axis: all_of(below(axis, rank), chosen(shape.mirror(axis))), within)

    @property
    def items(self) -> Vector:
        if self.ordered is None:
            raise Hidden
        return self.ordered

    def places(self, shape: Vector) -> Callable[[Any], Any]:
        """Whether the list has the axis at each place of a shape."""
        return Vector(shape.length, lambda k: plain(self.has(shape.mirror(k))))


#: The letter of an operand's axis of size 1 that takes no part.
UNIT = -1


def summed_letter(place: Any) -> Any:
    """The letter of a summed axis, or the other way round. That of a result's axis is its place."""
    return -2 - place


class Subscripts(NamedTuple):
    """The letters of one operand of a contraction."""

    letters: Vector
    place_of: Callable[[Any], Any]
    """Where a letter is, or -1."""


@dataclass(eq=False)
class SymbolicContraction:
    rank: Any
    summed: Any
    lhs: Subscripts
    rhs: Subscripts

    @classmethod
    def of(cls, c: Contraction) -> SymbolicContraction:
        numbers = {"1": UNIT} | {letter: k for k, letter in enumerate(reversed(c.result))}
        numbers |= {letter: summed_letter(k) for k, letter in enumerate(reversed(c.k))}

        def subscripts(text: str) -> Subscripts:
            def place_of(letter: Any) -> Any:
                found = -1
                for place, own in enumerate(reversed(text)):
                    found = either(letter == numbers[own], place, found)
                return found

            return Subscripts(Vector.of(*map(numbers.get, text)), place_of)

        return cls(len(c.result), len(c.k), subscripts(c.lhs), subscripts(c.rhs))

    @classmethod
    def arbitrary(cls, logic: Logic, lhs: Vector, rhs: Vector) -> SymbolicContraction:
        """Any contraction of operands with these ranks."""
        rank, summed = logic.rank(), logic.rank()

        def subscripts(shape: Vector) -> Subscripts:
            letters, kept, folded = logic.vector(shape.length), logic.by_place(), logic.by_place()

            def place_of(letter: Any) -> Any:
                return either(letter >= 0, kept(letter), folded(plain(summed_letter(letter))))

            def is_at(letter: Any, place: Any) -> Any:
                return all_of(below(place, shape.length), letters(place) == letter)

            def is_known(k: Any) -> Any:
                letter = letters(k)
                is_valid = all_of(letter < rank, letter > summed_letter(summed))
                return all_of(is_valid, any_of(letter == UNIT, place_of(letter) == k))

            logic.assume(
                logic.every(shape.length, is_known),
                logic.every(rank, lambda k: any_of(kept(k) == -1, is_at(k, kept(k)))),
                logic.every(summed, lambda k: is_at(summed_letter(k), folded(k))),
            )
            return Subscripts(letters, place_of)

        a, b = subscripts(lhs), subscripts(rhs)
        logic.assume(logic.every(rank, lambda k: any_of(a.place_of(k) >= 0, b.place_of(k) >= 0)))
        return cls(rank, summed, a, b)

    @classmethod
    def matmul(cls, lhs: Vector, rhs: Vector) -> SymbolicContraction:
        def subscripts(own: Vector, other: Vector, summed: int) -> Subscripts:
            def is_unit(k: Any) -> Any:
                return all_of(k >= 2, k < other.length, own(k) == 1, other(k) != 1)

            def place_of(letter: Any) -> Any:
                has = all_of(below(letter, own.length), letter != summed, negation(is_unit(letter)))
                return either(letter < UNIT, summed, either(has, letter, -1))

            def letter(k: Any) -> Any:
                return either(k == summed, summed_letter(0), either(is_unit(k), UNIT, k))

            return Subscripts(Vector(own.length, letter), place_of)

        rank = plain(greater_of(lhs.length, rhs.length))
        return cls(rank, 1, subscripts(lhs, rhs, 0), subscripts(rhs, lhs, 1))


#: An encoding is a number other than 0. These say which axes it groups, and what rank has them.
GROUPS = z3.Function("groups", z3.IntSort(), z3.IntSort(), z3.BoolSort())
LEAST_RANK = z3.Function("least-rank", z3.IntSort(), z3.IntSort())


def fits(logic: Logic, encoding: Any, shape: Vector) -> Any:
    """That each axis is in one of an encoding's groups, or has the size 1."""
    placed = logic.every(
        shape.length, lambda k: any_of(GROUPS(encoding, shape.mirror(k)), shape(k) == 1)
    )
    return all_of(LEAST_RANK(encoding) <= shape.length, placed)
