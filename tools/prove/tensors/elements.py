"""A tensor's element at an index, as a formula in the elements of the rule's variables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import z3

from saturant.engine.language.model import ConstantTerm, Sort, Term
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.vectors import Vector, either, identity

Undo = Callable[[Vector], Vector]


@dataclass(frozen=True, eq=False)
class Spot:
    """An index, and a way back from it to the variables of the folds around it."""

    index: Vector
    back: Callable[[Vector], dict[Vector, Vector]] = lambda _: {}
    """The values that they would need to give another index, and 0 where it does not tell.

    This is a guess. No proof rests on it until the solver has confirmed it.
    """

    def moved(self, index: Vector, undo: Undo | None = None) -> Spot:
        """At an operand's index. `undo` leads from such an index to the result's."""
        return Spot(index, lambda other: self.back(undo(other)) if undo else {})

    def binding(self, variable: Vector, find: Undo) -> Spot:
        """The same, within a fold whose variable is found so from an index."""
        return Spot(self.index, lambda other: {**self.back(other), variable: find(other)})


@dataclass(frozen=True, eq=False)
class Element:
    """By itself, it stands for any element at all."""

    tensor: Term
    """A tensor of the rule that has its dtype."""


@dataclass(frozen=True, eq=False)
class Entry(Element):
    """An element of `tensor`, which is one of the rule's variables."""

    at: Spot


@dataclass(frozen=True, eq=False)
class Uniform(Element):
    """A scalar of the rule."""

    scalar: Term
    number: Any = None
    """The whole number that it was made from, if it was."""


@dataclass(frozen=True, eq=False)
class Neutral(Element):
    """What a fold of nothing gives."""

    function: Term


@dataclass(frozen=True, eq=False)
class Whole(Element):
    """An i64 that is a size or a position."""

    number: Any


@dataclass(frozen=True, eq=False)
class Applied(Element):
    """An elementwise function."""

    function: Term
    args: tuple[Element, ...]


@dataclass(frozen=True, eq=False)
class Either(Element):
    """One of two, by a condition on indices."""

    condition: Any
    args: tuple[Element, Element]


@dataclass(frozen=True, eq=False)
class Folded(Element):
    """A fold, in any order, of `body` at each index inside `extents`."""

    function: Term
    extents: Vector
    body: Callable[[Vector], Element]


@dataclass(eq=False)
class SymbolicTensor:
    term: Term
    shape: Vector
    read: Callable[[Spot], Element]
    encoding: Any = 0
    """A number that stands for its encoding. That of a plain tensor is 0."""


def function_named(name: str) -> Term:
    return ConstantTerm(name, Sort.Function)


def outside_folds(element: Element) -> Iterator[Element]:
    """The element and its parts, of which a fold has none."""
    yield element
    if isinstance(element, Applied | Either):
        for arg in element.args:
            yield from outside_folds(arg)


def has_fold(element: Element) -> bool:
    return any(isinstance(part, Folded) for part in outside_folds(element))


def entries(element: Element) -> Iterator[Entry]:
    """What it reads, in an order that no index changes. A fold is read at its first term."""
    for part in outside_folds(element):
        if isinstance(part, Entry):
            yield part
        elif isinstance(part, Folded):
            yield from entries(part.body(Vector.filled(part.extents.length, 0)))


def resemble(a: Element, b: Element) -> bool:
    """False where two parts of formulas are so unlike that it is not worth comparing them."""
    if any(isinstance(x, Entry) and has_fold(y) for x, y in ((a, b), (b, a))):
        return any(isinstance(x, Either) for x in (a, b))
    own, other = ({entry.tensor for entry in entries(x)} for x in (a, b))
    return own <= other or other <= own


def settled(element: Element, condition: Any, holds: bool) -> Element:
    """The element where a condition is known to hold, or known not to."""
    if isinstance(element, Either) and identity(element.condition) == identity(condition):
        return settled(element.args[not holds], condition, holds)
    if isinstance(element, Applied | Either):
        return replace(element, args=tuple(settled(x, condition, holds) for x in element.args))  # type: ignore[arg-type]
    return element


def as_number(logic: Logic, element: Element) -> Any:
    """An integer element's value. Of arithmetic it is known only that it is a function."""
    if isinstance(element, Whole | Uniform) and element.number is not None:
        return element.number
    if isinstance(element, Entry):
        return logic.key(element.tensor, element.at.index)
    if isinstance(element, Uniform):
        return z3.Int(repr(element.scalar))
    if not isinstance(element, Applied | Either):
        return logic.number()
    args = [as_number(logic, x) for x in element.args]
    if isinstance(element, Either):
        return either(element.condition, *args)
    name = repr((element.function, element.args[-1].tensor))
    return z3.Function(name, *[z3.IntSort()] * (len(args) + 1))(*args)
