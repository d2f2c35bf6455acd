"""Shapes and indices whose very length may be unknown, and conditions on their numbers.

A number or a condition is Python's own where it is known, and otherwise a z3 term.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import z3


def plain(term: Any) -> Any:
    """The term simplified, as a Python value if it has come to one."""
    if not z3.is_expr(term):
        return term
    term = z3.simplify(term)
    if z3.is_int_value(term):
        return term.as_long()
    return True if z3.is_true(term) else False if z3.is_false(term) else term


def identity(term: Any) -> Hashable:
    """Equal only for the same term, as long as that is kept alive."""
    return ("z3", term.get_id()) if z3.is_expr(term) else term


def equals(a: Any, b: Any) -> Any:
    return True if identity(a) == identity(b) else a == b


def either(condition: Any, a: Any, b: Any) -> Any:
    if isinstance(condition, bool):
        return a if condition else b
    return a if identity(a) == identity(b) else z3.If(condition, a, b)


def negation(condition: Any) -> Any:
    return not condition if isinstance(condition, bool) else z3.Not(condition)


def _joined(conditions: Iterable[Any], decisive: bool, join: Callable[..., Any]) -> Any:
    rest = [x for x in conditions if x is not (not decisive)]
    if any(x is decisive for x in rest):
        return decisive
    return join(rest) if rest[1:] else rest[0] if rest else not decisive


def all_of(*conditions: Any) -> Any:
    return _joined(conditions, False, z3.And)


def any_of(*conditions: Any) -> Any:
    return _joined(conditions, True, z3.Or)


def implies(premise: Any, conclusion: Any) -> Any:
    return any_of(negation(premise), conclusion)


def below(number: Any, limit: Any) -> Any:
    """That a number is in `range(limit)`."""
    return all_of(number >= 0, number < limit)


def greater_of(a: Any, b: Any) -> Any:
    return either(a >= b, a, b)


def lesser_of(a: Any, b: Any) -> Any:
    return either(a <= b, a, b)


def quotient(a: Any, b: Any) -> Any:
    """Rounded down. By 0 it is any number."""
    if isinstance(b, int) and b in (-1, 0, 1):
        return a * b
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    return either(b > 0, a / b, -a / -b)


class Vector:
    """A number for each *place* in `range(length)`. Place 0 is a tensor's last axis.

    So the operands of a broadcast or a product line up whatever their ranks are.
    """

    def __init__(self, length: Any, at: Callable[[Any], Any]) -> None:
        self.length = length
        self._at = at
        self._known: dict[Hashable, tuple[Any, Any]] = {}

    @classmethod
    def of(cls, *numbers: Any) -> Vector:
        """The vector of these numbers, the last of which is at place 0."""

        def at(place: Any) -> Any:
            found = numbers[0] if numbers else 0
            for own, number in enumerate(numbers[:0:-1]):
                found = either(place == own, number, found)
            return found

        return cls(len(numbers), at)

    @classmethod
    def filled(cls, length: Any, number: Any) -> Vector:
        return cls(plain(length), lambda _: number)

    def __call__(self, place: Any) -> Any:
        if (key := identity(place)) not in self._known:
            self._known[key] = place, self._at(place)
        return self._known[key][1]

    @property
    def numbers(self) -> Sequence[Any] | None:
        """All of them, the outermost first, if the length is known."""
        if not isinstance(self.length, int):
            return None
        return [self(place) for place in reversed(range(self.length))]

    def mirror(self, number: Any) -> Any:
        """The place of an axis as rules count them, or the axis of a place."""
        return plain(self.length - 1 - number)

    def replaced(self, place: Any, number: Any) -> Vector:
        return Vector(self.length, lambda k: either(equals(k, place), number, self(k)))

    def masked(self, keeps: Callable[[Any], Any], other: Any) -> Vector:
        """With another number at each place that is not kept."""
        return Vector(self.length, lambda k: either(keeps(k), self(k), other))

    def part(self, first: Any, length: Any) -> Vector:
        """So many places from the first on."""
        return Vector(plain(length), lambda k: self(plain(k + first)))

    def before(self, inner: Vector) -> Vector:
        """These axes, and then those of another vector."""
        count = inner.length
        return Vector(
            plain(self.length + count),
            lambda k: either(k < count, inner(k), self(plain(k - count))),
        )
