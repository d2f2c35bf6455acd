"""Shows that two formulas with folds are equal, for all extents.

Each side is brought to a normal form: a list of *summands*, each a sum over some variables, within
a domain, of a weight times a product of factors. A summand *embeds* in another if a one-to-one map
takes its domain into the other's, and keeps the factors. The map is guessed from the indices that
the two read, and z3 confirms it. The sides are equal if at each point of each summand, the weights
of those that embed in it add up alike. A fold by another function is the same, without products.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import z3

from saturant.engine.language.model import Term
from saturant.tools.prove.scalars.lemmas import Lemmas, Likeness
from saturant.tools.prove.summands import Addend, Comparer, Expansion, Summand, TooLarge
from saturant.tools.prove.tensors.elements import (
    Applied,
    Element,
    Entry,
    Folded,
    Neutral,
    entries,
    has_fold,
    outside_folds,
    resemble,
)
from saturant.tools.prove.tensors.operations import ADD
from saturant.tools.prove.tensors.vectors import (
    Vector,
    all_of,
    any_of,
    either,
    greater_of,
    identity,
    implies,
)

_IDEMPOTENT = ("Max", "Min", "And", "Or")
#: The most maps that are tried between two summands.
_MAX_GUESSES = 4

#: From a point of one summand, a point of another.
_Guess = Callable[[Addend], Addend]
#: At a point of a summand, whether another has a term there, and that term.
_Embedding = Callable[[Addend], tuple[Any, Addend]]


class Sums:
    def __init__(self, equality: Comparer) -> None:
        self._equality, self._logic, self._ask = equality, equality.logic, equality.ask

    def equal(self, left: Element, right: Element, likeness: Likeness) -> bool:
        folds = [x for side in (left, right) for x in outside_folds(side) if isinstance(x, Folded)]
        try:
            if isinstance(left, Folded) and self._reordered(left, right, likeness):
                return True
            names = {self._ask(Lemmas.function, x.function): x.function for x in folds}
            return any(self._by_laws(f, left, right, likeness) for f in names.values())
        except TooLarge:
            return False

    def _summands(self, element: Element, function: Term, how: Expansion, is_left: bool) -> Any:
        return Summand.all_of(self._equality, element, function, how, is_left)

    def _reordered(self, left: Folded, right: Element, likeness: Likeness) -> bool:
        """Whether the right side folds the same terms, in one of the orders that the left may."""
        f = left.function
        lefts = self._summands(left, f, Expansion.ONE_FOLD, True)
        inner, tried = self._equality.passes(f, likeness), None
        for how in (Expansion.ONE_FOLD, Expansion.FOLDS):
            rights = self._summands(right, f, how, False)
            layout = [len(x.sample.variables) for x in rights]
            if all(layout) and layout != tried and self._balance(lefts, rights, inner) is not None:
                return True
            tried = layout
        return False

    def _by_laws(self, f: Term, left: Element, right: Element, likeness: Likeness) -> bool:
        name, is_float = self._ask(Lemmas.function, f), self._ask(Lemmas.is_float, left.tensor)
        if name in _IDEMPOTENT:
            left, right = self._sunk(left, right, likeness, True), self._sunk(right, left, likeness)
        elif is_float and likeness is not Likeness.AGREE:
            return False
        how = Expansion.PRODUCTS if name == "Add" else Expansion.OPERANDS
        lefts, rights = self._summands(left, f, how, True), self._summands(right, f, how, False)
        if [x.is_whole for x in lefts + rights] == [True, True]:
            return False
        if name in _IDEMPOTENT:
            inner = self._equality.passes(f, likeness)
            pairs = (lefts, rights), (rights, lefts)
            return all(self._is_among(x, others, inner) for side, others in pairs for x in side)
        unmatched = self._balance(lefts, rights, likeness)
        if unmatched is None or (is_float and not self._finite_alike(left, right, f, unmatched)):
            return False
        self._equality.is_algebraic |= is_float
        return True

    def _sunk(
        self, x: Element, other: Element, likeness: Likeness, is_left: bool = False
    ) -> Element:
        """g(fold x) as a fold of g(x), if the other side is one and g carries the one to it."""
        if not (isinstance(x, Applied) and isinstance(other, Folded)):
            return x
        folds = [at for at, arg in enumerate(x.args) if isinstance(arg, Folded)]
        if len(folds) != 1 or not isinstance(fold := x.args[folds[0]], Folded):
            return x

        def g(arg: Element) -> Element:
            return replace(x, args=(*x.args[: folds[0]], arg, *x.args[folds[0] + 1 :]))

        def keeps(own: Element, sunk: Element) -> bool:
            strict = Likeness.LEVEL if likeness is Likeness.AGREE else likeness
            return self._equality.by_lemma(*((own, sunk) if is_left else (sunk, own)), strict)

        a, b = Element(fold.tensor), Element(fold.tensor)
        pair = g(Applied(fold.tensor, fold.function, (a, b)))
        if not keeps(pair, Applied(x.tensor, other.function, (g(a), g(b)))):
            return x
        if self._logic.holds(self._logic.has_elements(fold.extents)) or keeps(
            g(Neutral(fold.tensor, fold.function)), Neutral(x.tensor, other.function)
        ):
            return Folded(x.tensor, other.function, fold.extents, lambda j: g(fold.body(j)))
        return x

    def _balance(
        self, lefts: list[Summand], rights: list[Summand], likeness: Likeness
    ) -> set[bool] | None:
        """None unless the sums are equal. Otherwise the sides, by `is_left`, that have a term that
        the other lacks, since it cancels or has the weight 0.
        """
        lefts, rights = ([x for x in side if not x.is_empty()] for side in (lefts, rights))
        orders = [lefts + rights, rights + lefts][:: 1 if len(lefts) <= len(rights) else -1]
        for summands in orders if lefts and rights else orders[:1]:
            hosts: dict[Summand, list[tuple[Summand, _Embedding]]] = {}
            for x in summands:
                found = ((host, self._embedding(x, host, likeness)) for host in hosts)
                host, embedding = next((y for y in found if y[1]), (x, lambda at: (True, at)))
                hosts.setdefault(host, []).append((x, embedding))  # type: ignore[arg-type]
            unmatched: set[bool] = set()
            if all(self._add_up(*group, unmatched) for group in hosts.items()):
                return unmatched
        return None

    def _add_up(
        self, host: Summand, members: list[tuple[Summand, _Embedding]], unmatched: set[bool]
    ) -> bool:
        with host.anywhere() as point:
            terms = [(x.is_left, *embedding(point)) for x, embedding in members]
            weights = [
                either(is_there, term.signed_weight(is_left), z3.RealVal(0))
                for is_left, is_there, term in terms
            ]
            total = z3.simplify(z3.Sum(weights) == 0)
            if not (z3.is_true(total) or self._logic.holds(total)):
                return False
            for side in (True, False) if point.factors else ():
                own = (
                    x for left, x, term in terms if left is side and not (left and term.is_padding)
                )
                others = (x for left, x, _ in terms if left is not side)
                if not self._logic.holds(implies(any_of(*own), any_of(*others)), matters=False):
                    unmatched.add(side)
        return True

    def _embedding(self, x: Summand, host: Summand, likeness: Likeness) -> _Embedding | None:
        logic = self._logic
        if not _may_match(x.sample.factors, host.sample.factors):
            return None
        with x.anywhere() as point:
            for there, back in _guesses(x, host):
                with logic.assuming():
                    image = there(point)
                    if not logic.holds(all_of(*image.domain)):
                        continue
                    if not self._same_factors(x, point, host, image, likeness):
                        continue
                    if logic.holds(self._same_point(back(image), point)):
                        return lambda at: self._preimage(at, there, back)
                    if not image.variables and len(point.domain) == len(point.extents):
                        return self._copies(x)
        return None

    def _preimage(self, at: Addend, there: _Guess, back: _Guess) -> tuple[Any, Addend]:
        found = back(at)
        return all_of(*found.domain, self._same_point(there(found), at)), found

    def _copies(self, x: Summand) -> _Embedding | None:
        """A sum of one term, many times over, is that term with their number for a weight."""
        first = x.at(lambda extents: Vector.filled(extents.length, 0))
        if len(first.variables) != 1 or first.sizes:
            return None
        count = self._logic.count(first.extents[0], False)
        return lambda _: (all_of(*first.domain), replace(first, sizes=[count]))

    def _same_point(self, a: Addend, b: Addend) -> Any:
        return all_of(*map(self._logic.equal, a.variables, b.variables))

    def _same_factors(
        self, x: Summand, own: Addend, other: Summand, facing: Addend, likeness: Likeness
    ) -> bool:
        if x.is_left is other.is_left:
            likeness = Likeness.SAME
        lefts, rights = (own.factors, facing.factors)[:: 1 if x.is_left else -1]
        waiting = [*rights]
        for a in lefts:
            likely = [b for b in waiting if resemble(a, b)]
            if (
                b := next((b for b in likely if self._equality.equal(a, b, likeness)), None)
            ) is None:
                return False
            waiting.remove(b)
        return not waiting

    def _is_among(
        self, x: Summand, others: Sequence[Summand], likeness: Likeness, unless: Any = None
    ) -> bool:
        """Whether each term of a summand is one of the others', however often."""
        logic = self._logic
        with x.anywhere() as point:
            found = [unless(point) if unless else False]
            if logic.holds(found[0], matters=False):
                return True
            for other in (y for y in others if _may_match(y.sample.factors, point.factors)):
                for there, _ in _guesses(x, other):
                    image = there(point)
                    with logic.assuming(*image.domain):
                        if not self._same_factors(x, point, other, image, likeness):
                            continue
                    found.append(all_of(*image.domain))
                    if logic.holds(any_of(*found)):
                        return True
            return bool(unless) and all(map(self._equality.is_finite, point.factors))

    def _finite_alike(self, left: Element, right: Element, f: Term, unmatched: set[bool]) -> bool:
        """Sums and products are finite just where all that goes into them is.

        So the right side must use nothing that the left does not. Under `rounding` it must also
        keep all of the left's, but for what was multiplied by padding or by a sum of no terms.
        """
        if True in unmatched and self._ask(Lemmas.promise) != "fast":
            return False
        if self._ask(Lemmas.function, f) != "Add":
            return not unmatched

        def is_matched(point: Addend) -> Any:
            """That a factor is in some term, and so is one of the left side's."""
            terms = (self._summands(x, ADD, Expansion.PRODUCTS, False) for x in point.partners)
            exist = (any_of(*(all_of(*x.first().domain) for x in side)) for side in terms)
            return not point.factors or (False not in unmatched and all_of(*exist))

        lefts = self._summands(left, ADD, Expansion.FACTORS, True)
        rights = self._summands(right, ADD, Expansion.FACTORS, False)
        return all(self._is_among(x, lefts, Likeness.AGREE, is_matched) for x in rights)


def _may_match(own: Sequence[Element], others: Sequence[Element]) -> bool:
    """False for factors that are plainly arranged in another way."""

    def is_like(a: Element, b: Element) -> bool:
        if isinstance(a, Applied) and isinstance(b, Applied) and has_fold(a):
            return a.function != b.function or _may_match(a.args, b.args)
        return resemble(a, b)

    return len(own) == len(others) and all(any(is_like(a, b) for b in others) for a in own)


def _reads(point: Addend) -> list[Entry]:
    return [entry for factor in point.factors for entry in entries(factor)]


def _guesses(x: Summand, other: Summand) -> Iterator[tuple[_Guess, _Guess]]:
    """Maps between two summands, there and back. Each pairs some entries of the two."""
    own, facing = ([entry.tensor for entry in _reads(y.sample)] for y in (x, other))
    places = [[k for k, tensor in enumerate(facing) if tensor == t] for t in own]
    if (own or facing) and not any(places):
        return
    in_turn = [(i, ks[own[:i].count(own[i]) % len(ks)]) for i, ks in enumerate(places) if ks]
    reversed_ = [(i, places[i][::-1][places[i].index(k)]) for i, k in in_turn]
    pairings = [tuple(in_turn), tuple(reversed_), *(((i, k),) for i, k in in_turn)]
    for at, pairs in enumerate([*dict.fromkeys(pairings)][:_MAX_GUESSES]):
        yield _reading(other, [pair[::-1] for pair in pairs]), _reading(x, pairs)
        if not (x.sample.variables or other.sample.variables):
            return
        if not at and len(x.sample.variables) == len(other.sample.variables):
            yield _alike(other), _alike(x)


def _alike(target: Summand) -> _Guess:
    def guess(point: Addend) -> Addend:
        given = iter(point.variables)
        return target.at(lambda extents: Vector(extents.length, next(given)))

    return guess


def _reading(target: Summand, pairs: Sequence[tuple[int, int]]) -> _Guess:
    """To the point at which some entries of the target have the indices of a given point's."""
    own = _reads(target.sample)

    def guess(point: Addend) -> Addend:
        given = _reads(point)
        found = [own[i].at.back(given[k].at.index) for i, k in pairs]
        variables = iter(target.sample.variables)

        def value(extents: Vector) -> Vector:
            variable = next(variables)
            hints = [x[variable] for x in found if variable in x]
            return Vector(extents.length, lambda k: _greatest([hint(k) for hint in hints]))

        return target.at(value)

    return guess


def _greatest(numbers: list[Any]) -> Any:
    """Each is right or else 0, and the right one is not negative."""
    distinct = {identity(x): x for x in numbers if identity(x) != 0}
    return reduce(greater_of, distinct.values()) if distinct else 0
