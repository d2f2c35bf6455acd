"""The scalars of a rule as solver terms, and what its guards say of them.

A guard that cannot be encoded is left out. The claim is then stronger than the rule's own, so a
proof stands, and a counterexample is checked against the real guards when it is replayed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import z3

from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.model import RuleAtom, Term
from saturant.engine.language.vocabulary import CONTENTS
from saturant.graph.dtypes import FLOATS, DType, Scalar
from saturant.tools.generate.arrays import special_values
from saturant.tools.prove.pattern import Hidden, Pattern
from saturant.tools.prove.scalars.bits import Bits
from saturant.tools.prove.scalars.integers import Integers
from saturant.tools.prove.scalars.reals import Reals
from saturant.tools.prove.scalars.typings import Typing, Unknown

#: Whether a comparison holds, given whether a <= b and whether a >= b.
_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "<=": lambda below, above: below,
    ">=": lambda below, above: above,
    "<": lambda below, above: z3.Not(above),
    ">": lambda below, above: z3.Not(below),
    "=": z3.And,
    "!=": lambda below, above: z3.Not(z3.And(below, above)),
}
#: The guards of a function and a scalar that hold only of 0, 1, -1 or an end of the dtype.
_OF_SPECIAL_VALUES = ("is-neutral", "is-absorbing")
_EXTREMES = ("least-element", "greatest-element", "greatest-magnitude")


class _Number(NamedTuple):
    """A number that is the value of an element, which is not NaN."""

    element: Any
    dtype: DType


class Scalars:
    """`assumptions` hold wherever the rule fires."""

    def __init__(
        self, pattern: Pattern, typing: Typing, meaning: Bits, reads: Mapping[Term, Sequence[Any]]
    ) -> None:
        """`reads` has some elements of the rule's variables, of which guards may tell."""
        self.assumptions: list[Any] = []
        self.free: dict[Term, Any] = {}
        self._pattern, self._typing, self._meaning = pattern, typing, meaning
        self._elements: dict[Term, Any] = {}
        self._numbers: dict[Term, _Number] = {}
        self._products: dict[Term | None, Any] = {}
        self._contents = {
            atom.result: [_Number(x, typing.dtypes[atom.args[0]]) for x in reads[atom.args[0]]]
            for atom in pattern.query
            if atom.symbol is CONTENTS and reads.get(atom.args[0])
        }
        computed = {atom.result for atom in pattern.atoms if atom.symbol.name == "evaluate"}
        # Over the reals, a float that the rule computes is not rounded either.
        self._unrounded = {
            term
            for term, value in typing.values.items()
            if term in computed and isinstance(meaning, Reals) and value.dtype in FLOATS
        }
        for atom in pattern.atoms:
            if atom in typing.deferred or atom.result in self._unrounded:
                with suppress(Hidden):
                    self._encode(atom)

    def element(self, term: Term) -> Any:
        """A scalar of the rule."""
        if term not in self._elements:
            value = self._scalar(term)
            if isinstance(value, Scalar):
                return self._meaning.constant(value)
            self._elements[term] = self.free[term] = self._meaning.variable(repr(term), value.dtype)
        return self._elements[term]

    def _scalar(self, term: Term) -> Scalar | Unknown:
        value = self._typing.values.get(term)
        if not isinstance(value, Scalar | Unknown):
            raise Hidden
        return value

    def _number(self, term: Term) -> Any:
        if term in self._numbers:
            return self._numbers[term]
        values = self._typing.values
        if not values.knows(term) or not isinstance(values[term], int | float):
            raise Hidden
        return values[term]

    def _encode(self, atom: RuleAtom) -> None:
        name, apply = atom.symbol.name, self._meaning.apply
        if atom.args and atom.args[0] in self._contents and not atom.negated:
            self._bound_elements(name, self._contents[atom.args[0]], atom.result)
        elif atom.result is None:
            if atom.negated and self._unrounded.intersection(atom.args):
                raise Hidden
            holds = self._guard(name, atom.args)
            self.assumptions.append(z3.Not(holds) if atom.negated else holds)
        elif name == "number":
            if (scalar := atom.args[0]) in self._unrounded:
                raise Hidden  # The guard is about the rounded constant.
            element, dtype = self.element(scalar), self._scalar(scalar).dtype
            self.assumptions.append(apply("Equal", dtype, element, element))
            wide = DType.u8 if dtype is DType.bool else dtype
            self._bind_number(atom.result, _Number(apply(wide, dtype, element), wide))
        elif name == "abs" and self._symbolic(atom.args[0]).dtype in FLOATS:
            element, dtype = self._symbolic(atom.args[0])
            self._bind_number(atom.result, _Number(apply("Abs", dtype, element), dtype))
        elif name == "evaluate" and self._typing.values.knows(atom.args[0]):
            function, dtype = self._typing.values[atom.args[0]], self._scalar(atom.args[-1]).dtype
            self._bind_scalar(
                atom.result, apply(function, dtype, *map(self.element, atom.args[1:]))
            )
        elif name == "*" and isinstance(self._meaning, Integers):
            self._products[atom.result] = math.prod(self._symbolic(x).element for x in atom.args)
        elif name == "scalar" and atom.args[0] in self._products:
            element = self.element(atom.result)  # It is in range, or else there is no answer.
            self.assumptions.append(element == self._products[atom.args[0]])
        elif name == "scalar":
            element, dtype = self._symbolic(atom.args[0])
            if dtype is self._scalar(atom.result).dtype:
                zero = self._meaning.number(0, dtype)
                unsigned = self._meaning.select(apply("Equal", dtype, element, zero), zero, element)
                self._bind_scalar(atom.result, unsigned)

    def _bound_elements(self, name: str, elements: list[_Number], result: Term | None) -> None:
        """What a helper's answer says of some elements of a constant."""
        dtype = elements[0].dtype
        if dtype is DType.bool or (name == "greatest-magnitude" and dtype not in FLOATS):
            return
        if name == "is-positive":
            self.assumptions += [
                self._meaning.apply("Greater", dtype, x.element, self._meaning.number(0, dtype))
                for x in elements
            ]
        elif name in _EXTREMES and result is not None:
            end = _Number(self._meaning.variable(repr((name, result)), dtype), dtype)
            for x in elements:
                if name == "greatest-magnitude":
                    x = _Number(self._meaning.apply("Abs", dtype, x.element), dtype)
                pair = (end, x) if name == "least-element" else (x, end)
                self.assumptions.append(self._at_most(*pair))
            self._bind_number(result, end)

    def _symbolic(self, term: Term) -> _Number:
        if term not in self._numbers:
            raise Hidden
        return self._numbers[term]

    def _bind_scalar(self, term: Term, element: Any) -> None:
        if term in self._elements or term in self._typing.chosen:
            self.assumptions.append(self._meaning.same(self.element(term), element))
        else:
            self._elements[term] = element

    def _bind_number(self, term: Term, number: _Number) -> None:
        if term in self._numbers or self._typing.values.knows(term):
            self.assumptions.append(self._compare("=", number, self._number(term)))
        else:
            self._numbers[term] = number

    def _guard(self, name: str, args: tuple[Term, ...]) -> Any:
        if name in _COMPARISONS:
            return self._compare(name, *map(self._number, args))
        if name == "is-finite":
            number = self._symbolic(args[0])
            return z3.And(
                self._compare("<", number, math.inf), self._compare(">", number, -math.inf)
            )
        if name in _OF_SPECIAL_VALUES and self._typing.values.knows(args[0]):
            if args[1] in self._unrounded:
                raise Hidden
            return self._among_special_values(name, *args)
        if name not in ("is-normal", "is-moderate"):
            raise Hidden
        dtype = self._scalar(args[0]).dtype
        if dtype not in FLOATS:
            return z3.BoolVal(name == "is-moderate")
        size = _Number(self._meaning.apply("Abs", dtype, self.element(args[0])), dtype)
        if args[0] in self._unrounded:
            return z3.And(self._compare(">", size, 0), self._compare("<", size, math.inf))
        limits = np.finfo(dtype.numpy)
        low, high = (limits.tiny, limits.max) if name == "is-normal" else (2.0**-24, 2.0**24)
        return z3.And(self._at_most(float(low), size), self._at_most(size, float(high)))

    def _among_special_values(self, name: str, function: Term, scalar: Term) -> Any:
        guard, dtype = HELPERS[name].call, self._scalar(scalar).dtype
        assert guard is not None
        candidates = [Scalar.of(x, dtype) for x in (1, *special_values(dtype))]
        holding = [x for x in candidates if guard(self._typing.values[function], x)]
        element, meaning = self.element(scalar), self._meaning
        return z3.Or([meaning.same(element, meaning.constant(x)) for x in holding])

    def _compare(self, name: str, a: Any, b: Any) -> Any:
        return _COMPARISONS[name](self._at_most(a, b), self._at_most(b, a))

    def _at_most(self, a: Any, b: Any) -> Any:
        """Of two numbers one may be plain. It is rounded into the other's dtype, away from it."""
        dtypes = {x.dtype for x in (a, b) if isinstance(x, _Number)}
        if len(dtypes) != 1:
            raise Hidden
        (dtype,), elements = dtypes, []
        for x, toward in ((a, math.inf), (b, -math.inf)):
            if isinstance(x, _Number):
                elements.append(x.element)
            elif (bound := _rounded(x, dtype, toward)) is None:
                return z3.BoolVal(False)
            else:
                elements.append(self._meaning.constant(bound))
        return self._meaning.apply("LessOrEqual", dtype, *elements)


def _rounded(number: float, dtype: DType, toward: float) -> Scalar | None:
    """The first value of the dtype from `number` on, going toward an infinity."""
    if dtype in FLOATS:
        nearest = Scalar.of(float(number), dtype)
        if nearest.value == number or (nearest.value > number) == (toward > 0):
            return nearest
        with np.errstate(all="ignore"):
            return Scalar.of(np.nextafter(nearest.array, dtype.numpy.type(toward)), dtype)
    limits = np.iinfo(dtype.numpy)
    if number > limits.max if toward > 0 else number < limits.min:
        return None
    held = min(max(number, limits.min), limits.max)
    return Scalar.of(np.array((math.ceil if toward > 0 else math.floor)(held), dtype.numpy), dtype)
