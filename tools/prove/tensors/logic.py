"""What is known of the shapes and indices of one rule, and what follows from it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import z3

from saturant.tools.prove.outcome import Unencodable
from saturant.tools.prove.pattern import Explorer, NoMatch
from saturant.tools.prove.solving import INDEX_EFFORT, SmtSolver
from saturant.tools.prove.tensors.vectors import (
    Vector,
    all_of,
    below,
    either,
    equals,
    identity,
    implies,
    negation,
)

_INTEGER = z3.IntSort()
#: Holds of each place at which some vector is read. Facts about every place are applied to those.
_IS_READ = z3.Function("is-read", _INTEGER, z3.BoolSort())
_ANY_PLACE = z3.Int("place")
#: What it is charged to say that a function of two equal vectors is equal.
_PAIR = 30_000


class _Keyed(NamedTuple):
    family: Hashable
    vectors: tuple[Vector, ...]
    signature: Hashable
    number: Any


class Logic:
    """A stack of facts. Ranks are unknown numbers, and a fact about every axis is a quantifier.

    Under a `bound`, no rank exceeds it, and such a fact is spelled out, so that a model is a real
    instance. With `choose` too, each rank is one of its choices.
    """

    def __init__(
        self,
        solver: SmtSolver,
        bound: int | None = None,
        choose: Explorer | None = None,
        rounds: int = 4,
    ) -> None:
        self.bound, self.facts = bound, list[Any]()
        self.doubts: list[list[Any]] = []
        """For each claim that was not shown, conditions under which it is false."""
        self.extents: list[Vector] = []
        """The vectors that are free, and are best kept small in a counterexample."""
        self.solver, self._choose = solver, choose
        self._z3 = solver.incremental(rounds)
        self._told = 0
        self._names = itertools.count()
        self._keyed: list[_Keyed] = []
        self._depth = 0
        if bound is None:
            self.assume(_IS_READ(0), _IS_READ(1))

    def number(self) -> Any:
        return z3.Int(f"n{next(self._names)}")

    def function(self, arity: int = 1, result: Any = _INTEGER) -> Any:
        return z3.Function(f"f{next(self._names)}", *[_INTEGER] * arity, result)

    def rank(self) -> Any:
        if self._choose is not None and self.bound is not None:
            return self._choose(range(self.bound + 1))
        rank = self.number()
        self.assume(rank >= 0, self.bound is None or rank <= self.bound)
        return rank

    def place(self, rank: Any) -> Any:
        """Any place of a tensor of this rank."""
        if self._choose is not None and isinstance(rank, int):
            return self._choose(range(rank))
        place = self.number()
        self.assume(below(place, rank))
        return place

    def by_place(self, result: Any = _INTEGER, arity: int = 1) -> Any:
        """An unknown function whose last argument is a place."""
        function = self.function(arity, result)
        if self.bound is None:
            args = [*(z3.Int(f"other{k}") for k in range(arity - 1)), _ANY_PLACE]
            self.assume(z3.ForAll(args, _IS_READ(_ANY_PLACE), patterns=[function(*args)]))
        return function

    def vector(self, length: Any) -> Vector:
        if isinstance(length, int) and self.bound is not None:
            return Vector.of(*(self.number() for _ in range(length)))
        return Vector(length, self.by_place())

    def shape(self, rank: Any = None) -> Vector:
        shape = self.vector(self.rank() if rank is None else rank)
        self.extents.append(shape)
        self.assume(self.is_shape(shape))
        return shape

    def every(self, count: Any, law: Callable[[Any], Any]) -> Any:
        """That a law holds at each place in `range(count)`."""
        if isinstance(count, int):
            return all_of(*map(law, range(count)))
        if self.bound is not None:
            return all_of(*(implies(k < count, law(k)) for k in self._places(count)))
        place = z3.Int(f"place{self._depth}")
        self._depth += 1
        try:
            body = implies(below(place, count), law(place))
        finally:
            self._depth -= 1
        return body if body is True else z3.ForAll(place, body, patterns=[_IS_READ(place)])

    def equal(self, a: Vector, b: Vector) -> Any:
        if a is b or (lengths := equals(a.length, b.length)) is False:
            return a is b
        count = b.length if isinstance(b.length, int) else a.length
        return all_of(lengths, self.every(count, lambda k: equals(a(k), b(k))))

    def inside(self, index: Vector, shape: Vector) -> Any:
        return self.every(shape.length, lambda k: below(index(k), shape(k)))

    def is_shape(self, shape: Vector) -> Any:
        return self.every(shape.length, lambda k: shape(k) >= 0)

    def has_elements(self, shape: Vector) -> Any:
        return self.every(shape.length, lambda k: shape(k) >= 1)

    def assume(self, *facts: Any) -> None:
        """Raises `NoMatch` for one that is plainly false."""
        if any(fact is False for fact in facts):
            raise NoMatch
        self.facts += [fact for fact in facts if fact is not True]

    @contextmanager
    def assuming(self, *facts: Any) -> Iterator[None]:
        """Forget these facts afterwards, and all that were assumed meanwhile."""
        self._tell()
        held, keyed = len(self.facts), len(self._keyed)
        self._z3.push()
        try:
            self.assume(*(z3.BoolVal(False) if fact is False else fact for fact in facts))
            yield
        finally:
            self._z3.pop()
            del self.facts[held:], self._keyed[keyed:]
            self._told = held

    def holds(self, claim: Any, matters: bool = True) -> bool:
        """Whether the facts are shown to imply a claim. If not, and it matters, it is a doubt."""
        if claim is True:
            return True
        with self.assuming(negation(claim)):
            self._tell()
            if self.solver.check(self._z3, INDEX_EFFORT) is False:
                return True
            if matters:
                self.doubts.append([*self.facts])
        return False

    def key(self, family: Hashable, *vectors: Vector) -> Any:
        """An unknown function of vectors: within a family, equal ones have equal numbers."""
        return self._key(family, vectors, lambda _: None)

    def count(self, shape: Vector, in_rows: bool = True) -> Any:
        """The number of elements. At an unknown rank, it is known by a few laws."""
        if shape.numbers is not None:
            return math.prod(shape.numbers)
        if self.bound is not None:
            places = self._places(shape.length)
            return math.prod(either(k < shape.length, shape(k), 1) for k in places)

        def describe(count: Any) -> None:
            laws = all_of(
                count >= 0,
                (count >= 1) == self.has_elements(shape),
                (count == 1) == self.every(shape.length, lambda k: equals(shape(k), 1)),
                implies(self._is_column(shape), count == shape(shape.length - 1)),
            )
            self.assume(implies(self.is_shape(shape), laws))
            if in_rows:
                rows = self.count(shape.part(1, shape.length - 1), False)
                self.assume(implies(shape.length >= 1, count == rows * shape(0)))

        return self._key("count", (shape,), describe)

    def position(self, index: Vector, shape: Vector) -> Any:
        """Where an element is in row-major order. Outside the shape it means nothing."""
        if shape.numbers is not None or self.bound is not None:
            position = 0
            for k in reversed(self._places(shape.length)):
                position = either(k < shape.length, position * shape(k) + index(k), 0)
            return position

        def describe(position: Any) -> None:
            self.assume(implies(self._is_column(shape), position == index(shape.length - 1)))
            for other in [x for x in self._keyed[:-1] if x.family == "position"]:
                at, within = other.vectors
                both = self.equal(shape, within), self.inside(index, shape), self.inside(at, shape)
                self.assume(implies(all_of(*both, position == other.number), self.equal(index, at)))

        return self._key("position", (Vector(shape.length, index), shape), describe)

    def _places(self, length: Any) -> range:
        """Under a bound, all that a vector may have."""
        if isinstance(length, int):
            return range(length)
        if self._choose is not None or self.bound is None:
            raise Unencodable("a rank depends on a size")
        self.assume(length <= self.bound)
        return range(self.bound)

    def _is_column(self, shape: Vector) -> Any:
        ones = self.every(shape.length - 1, lambda k: equals(shape(k), 1))
        return all_of(shape.length >= 1, ones)

    def _key(
        self, family: Hashable, vectors: tuple[Vector, ...], describe: Callable[[Any], None]
    ) -> Any:
        signature = tuple((identity(x.length), identity(x(_ANY_PLACE))) for x in vectors)
        others = [x for x in self._keyed if x.family == family]
        for other in others:
            if other.signature == signature:
                return other.number
        number = self.number()
        for other in others:
            self.solver.tick(_PAIR)
            same = all_of(*map(self.equal, vectors, other.vectors))
            self.assume(implies(same, number == other.number))
        self._keyed.append(_Keyed(family, vectors, signature, number))
        describe(number)
        return number

    def _tell(self) -> None:
        if self.facts[self._told :]:
            self.solver.add(self._z3, z3.And(self.facts[self._told :]))
            self._told = len(self.facts)
