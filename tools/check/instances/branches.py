"""The places where a rule's arithmetic takes one way or another, and the numbers that it names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from saturant.engine.language.model import ConstantTerm, Kind, RuleAtom, Sort, Term
from saturant.engine.tolerance.definitions import value_of

_ORDERS = {"<", "<=", ">", ">=", "!=", "min", "max", "abs", "below", "at-most-of", "at-least-of"}
_DIVISIONS = {"//", "%", "/", "is-multiple"}

#: Helpers whose results are too few to search among. The survey takes each in turn.
_SURVEYED = {"rank", "length", "bits"}

#: A size up to this is met by chance.
_COMMON = 4


def _computes(atom: RuleAtom) -> bool:
    return atom.symbol.kind is Kind.HELPER and atom.symbol.result is Sort.Number


def _call(atom: RuleAtom, args: Sequence[Any]) -> Any:
    assert atom.symbol.call is not None
    with suppress(ArithmeticError, LookupError, ValueError):
        return atom.symbol.call(*args)
    return None


def numbers_of(atoms: Iterable[RuleAtom]) -> list[float]:
    """The numbers that some atoms spell out, and those that they compute from these alone."""
    found: list[Any] = []
    folded: dict[Term, Any] = {}
    for atom in atoms:
        found += (
            x.value for x in atom.terms if isinstance(x, ConstantTerm) and x.sort is Sort.Number
        )
        args = [value_of(term, folded) for term in atom.args]
        if _computes(atom) and all(arg is not None for arg in args):
            found.append(folded.setdefault(atom.terms[-1], _call(atom, args)))
    return list(dict.fromkeys(x for x in found if isinstance(x, int | float)))


@dataclass(frozen=True, eq=False)
class RuleBranch:
    """A helper that compares or divides two numbers, of which a size or an attribute moves one.

    Its *gap* is the first number less the second. An equation compares a result with a constant.
    """

    atom: RuleAtom
    is_guard: bool
    """Whether it can keep the rule from firing, and gives nothing that the rule uses."""

    @property
    def _is_equation(self) -> bool:
        return self.atom.symbol.name not in _ORDERS | _DIVISIONS

    def sides(self, values: Mapping[Term, Any]) -> tuple[int, int] | None:
        """The two numbers, if both are known and whole."""
        args = [value_of(term, values) for term in self.atom.args]
        if any(arg is None for arg in args):
            return None
        if self._is_equation:
            args = [_call(self.atom, args), value_of(self.atom.terms[-1], values)]
        a, b = (*args, 0)[:2]
        return (a, b) if type(a) is int and type(b) is int else None

    def gap(self, values: Mapping[Term, Any]) -> int | None:
        sides = self.sides(values)
        return None if sides is None else sides[0] - sides[1]

    def fails(self, values: Mapping[Term, Any]) -> bool:
        args = [value_of(term, values) for term in self.atom.args]
        return self.is_guard and all(arg is not None for arg in args) and not self._holds(args)

    def _holds(self, args: Sequence[Any]) -> bool:
        result, wanted = _call(self.atom, args[: len(self.atom.args)]), self.atom.result
        if isinstance(wanted, ConstantTerm):
            return bool(result == wanted.value)
        return bool(result) != self.atom.negated

    def edges(self, values: Mapping[Term, Any]) -> list[int]:
        """The gaps at, beside and far from where it turns, as far as the rule fires there.

        Those that are nearest to the present gap come first.
        """
        if (sides := self.sides(values)) is None:
            return []
        (a, b), result = sides, value_of(self.atom.terms[-1], {})
        if self._is_equation:
            return [0]
        if self.atom.symbol.name in _DIVISIONS and b:
            rest = result if self.atom.result is not None and type(result) is int else 0
            above = a + (rest - a) % b
            firsts = [b - 1, b, b + 1, 2 * b, 3 * b - 1, above, above + 1]
            firsts += [rest * b, rest * b + b - 1] * (self.atom.symbol.name != "%" and rest != 0)
        else:
            far = 2 * max(abs(a), abs(b)) + 3
            firsts = [b + gap for gap in (1, 0, -1, far, -far)]
        kept = (x for x in dict.fromkeys(firsts) if not self.is_guard or self._holds((x, b)))
        # Another guard has often raised the number already, and would fail below it.
        return [x - b for x in sorted(kept, key=lambda x: (x < a and self._divides, abs(x - a)))]

    @property
    def _divides(self) -> bool:
        return self.atom.symbol.name in _DIVISIONS


def branches_of(patterns: Iterable[RuleAtom], helpers: Iterable[RuleAtom]) -> Iterator[RuleBranch]:
    """The branches among some helpers, which come in the order of their rule."""
    moving: set[Term] = {
        term
        for atom in patterns
        for term, (name, sort) in zip(atom.args, atom.symbol.parameters, strict=False)
        if sort is Sort.Number and name != "axis" and not isinstance(term, ConstantTerm)
    }
    for atom in helpers:
        name, sorts = atom.symbol.name, {term.sort for term in atom.args}
        if atom.symbol.kind is not Kind.HELPER or name in _SURVEYED or "axis" in name:
            continue
        measures = _computes(atom) and not sorts <= {Sort.Number} and Sort.Contents not in sorts
        if not measures and moving.isdisjoint(atom.args):
            continue
        is_fixed = isinstance(atom.result, ConstantTerm)
        if name in _ORDERS | _DIVISIONS and sorts == {Sort.Number}:
            yield RuleBranch(atom, is_fixed or atom.result is None)
        elif is_fixed and _computes(atom) and abs(value_of(atom.terms[-1], {})) > _COMMON:
            yield RuleBranch(atom, True)
        if _computes(atom) and not is_fixed:
            moving.add(atom.terms[-1])
