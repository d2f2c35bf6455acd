"""The normal form of a formula with folds: a list of sums of products."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from typing import Any, Protocol

import z3

from saturant.engine.language.model import Term
from saturant.tools.prove.pattern import NoMatch, explore
from saturant.tools.prove.scalars.lemmas import Lemmas, Likeness
from saturant.tools.prove.tensors.elements import (
    Applied,
    Either,
    Element,
    Folded,
    Neutral,
    Uniform,
)
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.operations import MUL
from saturant.tools.prove.tensors.vectors import Vector, all_of, negation

_MAX_SUMMANDS = 32


class Comparer(Protocol):
    """What sums need of `Equality`."""

    logic: Logic
    is_algebraic: bool

    def ask(self, question: Callable[..., Any], *args: Any) -> Any: ...
    def equal(self, left: Element, right: Element, likeness: Likeness) -> bool: ...
    def by_lemma(self, left: Element, right: Element, likeness: Likeness) -> bool: ...
    def is_finite(self, element: Element) -> bool: ...
    def uncast(self, element: Element) -> Element: ...
    def same_function(self, a: Term, b: Term) -> bool: ...
    def passes(self, function: Term, likeness: Likeness) -> Likeness: ...


class TooLarge(Exception):
    """A product of sums has too many summands."""


class Expansion(enum.IntEnum):
    """How far a formula is taken apart, for a given function."""

    ONE_FOLD = enum.auto()
    """Into the terms of its outermost fold."""
    FOLDS = enum.auto()
    """Into those of folds, of folds of folds, and of the function of folds."""
    OPERANDS = enum.auto()
    """Wherever the function is applied, and into the cases of conditions on indices."""
    PRODUCTS = enum.auto()
    """For sums: differences and products are multiplied out too."""
    FACTORS = enum.auto()
    """The same, but each factor is taken alone, wherever it is computed at all."""


@dataclass
class Addend:
    """A summand at one point."""

    variables: list[Vector] = field(default_factory=list)
    extents: list[Vector] = field(default_factory=list)
    domain: list[Any] = field(default_factory=list)
    """The conditions under which the sum has this term."""
    factors: list[Element] = field(default_factory=list)
    weight: Fraction = Fraction(1)
    sizes: list[Any] = field(default_factory=list)
    """Whole numbers by which the weight is multiplied."""
    partners: list[Element] = field(default_factory=list)
    """What a factor that is taken alone was multiplied by."""
    is_padding: bool = False
    """Whether its weight is a zero that a condition on indices put there."""

    def signed_weight(self, is_positive: bool) -> Any:
        weight = z3.RealVal(self.weight if is_positive else -self.weight)
        return math.prod((z3.ToReal(z3.IntSort().cast(x)) for x in self.sizes), start=weight)


def _origin(extents: Vector) -> Vector:
    return Vector.filled(extents.length, 0)


@dataclass(eq=False)
class Summand:
    """One path through a formula, which takes one operand of each sum and both of each product."""

    comparer: Comparer
    element: Element
    function: Term
    how: Expansion
    is_left: bool
    path: Sequence[int] = ()

    @classmethod
    def all_of(
        cls, comparer: Comparer, element: Element, function: Term, how: Expansion, is_left: bool
    ) -> list[Summand]:
        def follow(choose: Callable[[Sequence[int]], int]) -> Summand:
            path: list[int] = []

            def turn() -> int:
                path.append(choose((0, 1)))
                return path[-1]

            summand = cls(comparer, element, function, how, is_left, path)
            _Descent(summand, turn, _origin).visit(element)
            return summand

        found = []
        with comparer.logic.assuming():
            for summand in explore(follow, lambda: None):
                found.append(summand)
                if len(found) > _MAX_SUMMANDS:
                    raise TooLarge
        return found

    def at(self, value: Callable[[Vector], Vector]) -> Addend:
        """Where each variable, from the outermost on, has the value that its extents are given."""
        walk = _Descent(self, iter(self.path).__next__, value)
        walk.visit(self.element)
        return walk.found

    def first(self) -> Addend:
        return self.at(_origin)

    @cached_property
    def sample(self) -> Addend:
        """A fixed point, by which maps are guessed."""
        with self.comparer.logic.assuming():
            return self.first()

    @property
    def is_whole(self) -> bool:
        """Whether nothing was taken apart."""
        return self.sample.factors == [self.element]

    @contextmanager
    def anywhere(self) -> Iterator[Addend]:
        """Any point of its domain."""
        logic = self.comparer.logic
        with logic.assuming():
            point = self.at(lambda extents: logic.vector(extents.length))
            with logic.assuming(*point.domain):
                yield point

    def is_empty(self) -> bool:
        with self.anywhere() as point:
            return all_of(*point.domain) is not True and self.comparer.logic.holds(False, False)


class _Descent:
    """Follows a path. Raises `NoMatch` where it ends at a neutral element."""

    def __init__(
        self, summand: Summand, turn: Callable[[], int], value: Callable[[Vector], Vector]
    ) -> None:
        self.found = Addend()
        self._comparer, self._ask = summand.comparer, summand.comparer.ask
        self._function, self._how = summand.function, summand.how
        self._turn, self._value = turn, value

    def visit(self, element: Element, is_branch: bool = False) -> None:
        x, found, how = self._comparer.uncast(element), self.found, self._how
        is_open = how >= Expansion.OPERANDS or not found.variables
        if isinstance(x, Either) and how >= Expansion.OPERANDS:
            turn = self._turn()
            found.domain.append(negation(x.condition) if turn else x.condition)
            self.visit(x.args[turn], True)
        elif isinstance(x, Folded) and (is_open or how is Expansion.FOLDS) and self._is_own(x):
            found.variables.append(variable := self._value(x.extents))
            found.extents.append(x.extents)
            found.domain.append(self._comparer.logic.inside(variable, x.extents))
            self.visit(x.body(variable))
        elif how >= Expansion.PRODUCTS:
            self._multiply_out(x, is_branch)
        elif not is_open or how is Expansion.ONE_FOLD:
            found.factors.append(x)
        elif isinstance(x, Applied) and self._is_own(x):
            self.visit(x.args[self._turn()])
        elif (isinstance(x, Neutral) and self._is_own(x)) or (
            isinstance(x, Uniform) and self._ask(Lemmas.is_neutral, self._function, x.scalar)
        ):
            raise NoMatch
        else:
            found.factors.append(x)

    def _is_own(self, x: Applied | Folded | Neutral) -> bool:
        return self._comparer.same_function(x.function, self._function)

    def _multiply_out(self, x: Element, is_branch: bool) -> None:
        found = self.found
        name = self._ask(Lemmas.function, x.function) if isinstance(x, Applied) else None
        args = x.args if isinstance(x, Applied) else ()
        if isinstance(x, Uniform) and (number := self._ask(Lemmas.number, x.scalar)) is not None:
            found.weight *= number
            found.is_padding |= is_branch and not number
        elif isinstance(x, Uniform) and z3.is_expr(x.number):
            found.sizes.append(x.number)
        elif name in ("Add", "Sub", "Neg"):
            turn = 0 if name == "Neg" else self._turn()
            found.weight *= -1 if name == "Neg" or (name == "Sub" and turn) else 1
            self.visit(args[turn])
        elif name == "Mul":
            self._product(*args)
        elif name == "Div" and self._ask(Lemmas.is_float, x.tensor):
            assert isinstance(x, Applied)
            divisor = isinstance(args[1], Uniform) and self._ask(Lemmas.number, args[1].scalar)
            if divisor:
                found.weight /= divisor
                self.visit(args[0])
            elif isinstance(args[0], Neutral):
                found.factors.append(x)
            else:
                one = Neutral(x.tensor, MUL)
                self._product(args[0], Applied(x.tensor, x.function, (one, args[1])))
        else:
            found.factors.append(x)

    def _product(self, *operands: Element) -> None:
        if self._how is Expansion.FACTORS:
            turn = self._turn()
            self.found.partners.append(operands[1 - turn])
            operands = (operands[turn],)
        for x in operands:
            self.visit(x)
