"""All that a proof asks about dtypes, functions and the values of elements."""

from __future__ import annotations

import enum
import itertools
import math
import random
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import z3

from saturant.engine.language.model import Term
from saturant.graph.dtypes import FLOATS, DType, Scalar
from saturant.graph.ops.elementwise import neutral, reducers
from saturant.tools.prove.pattern import Hidden, Pattern
from saturant.tools.prove.scalars.bits import Bits
from saturant.tools.prove.scalars.guards import Scalars
from saturant.tools.prove.scalars.integers import DIVISIONS, Integers
from saturant.tools.prove.scalars.reals import Real, Reals
from saturant.tools.prove.scalars.typings import Typing
from saturant.tools.prove.solving import ELEMENT_EFFORT, INDEX_EFFORT, SmtSolver

#: Past this many Max and Min on the left, the rest may not choose their zero to suit the right.
_MAX_TIES = 4
#: The most conditions of `Where` whose cases are tried without the solver.
_MAX_CASES = 4
#: How many times a lemma is tried on each list of plain values, before it goes to the solver.
_GUESSES = 12
#: Counterexamples are sought among these: they read well, and survive rounding.
_PLAIN_VALUES = (
    (0.75, 2.0, -1.5, 3.0),
    (0.0, -0.0, 1.0, -1.0, 2.0, np.inf, -np.inf, np.nan, 1e30, -1e30, 1e-30, 0.1),
)


class Likeness(enum.Enum):
    """How alike two floats are. Other elements are always the same."""

    SAME = "same"
    """One may stand for the other anywhere."""
    LEVEL = "level"
    """So, but for the sign of a zero."""
    AGREE = "agree"
    """They are equal or neither is finite, which a sum or a product of them is too."""


@dataclass(frozen=True)
class AnyElement:
    """Any element that has the dtype of a tensor."""

    number: int
    tensor: Term
    is_entry: bool = False
    """Whether it is in that tensor."""


@dataclass(frozen=True)
class NoElements:
    """A reducer's neutral element."""

    function: Term
    tensor: Term


@dataclass(frozen=True)
class FunctionOf:
    function: Term
    args: tuple[Formula, ...]
    operand: Term = field(compare=False)
    """A tensor with the dtype of the last argument."""


#: A term stands for a scalar of the rule.
Formula: TypeAlias = AnyElement | NoElements | FunctionOf | Term


def is_plainly_same(pattern: Pattern, a: Formula, b: Formula) -> bool:
    """Whether two formulas are one, in each case of the conditions of their `Where`s."""
    folded = {x.result: x.args for x in pattern.atoms if x.symbol.name == "evaluate"}

    def reduced(x: Formula, cases: dict[Formula, int], tests: list[Formula]) -> Formula:
        if x in folded and not any(arg in folded for arg in folded[x]):
            function, *args = folded[x]
            return FunctionOf(function, tuple(args), function)
        if not isinstance(x, FunctionOf):
            return x
        if len(x.args) == 3 and x.args[0] in cases:
            return reduced(x.args[cases[x.args[0]]], cases, tests)
        tests += x.args[:1] * (len(x.args) == 3)
        return replace(x, args=tuple(reduced(arg, cases, tests) for arg in x.args))

    def holds(cases: dict[Formula, int]) -> bool:
        tests: list[Formula] = []
        if reduced(a, cases, tests) == reduced(b, cases, tests):
            return True
        may_split = bool(tests) and len(cases) < _MAX_CASES
        return may_split and all(holds({**cases, tests[0]: branch}) for branch in (1, 2))

    return holds({})


@cache
def _float(text: str, dtype: DType) -> Any:
    """By its text, which tells the two zeros apart."""
    return Bits().number(float(text), dtype)


def _parts(*formulas: Formula) -> Iterator[Formula]:
    for formula in formulas:
        yield from _parts(*formula.args) if isinstance(formula, FunctionOf) else ()
        yield formula


class Lemmas:
    """Answers for one typing. With a `precision`, floats are real numbers.

    A proof depends on its typing through these answers alone, so it holds for any other typing
    that gives the same ones.
    """

    def __init__(
        self, pattern: Pattern, typing: Typing, solver: SmtSolver, precision: DType | None
    ) -> None:
        self.typing, self.precision = typing, precision
        self.is_undecided = False
        """Whether the solver gave up on a lemma."""
        self.is_vacuous = False
        """Whether a lemma held only because its premises never do."""
        self.pattern, self._solver = pattern, solver
        self._is_fast = precision is not None and pattern.rule.promise == "fast"
        self._failures: list[tuple[_Lemma, Any, Any]] = []
        self._answers: dict[Any, bool] = {}

    def function(self, term: Term) -> str | DType:
        return self.typing.values[term]  # type: ignore[no-any-return]

    def same_function(self, a: Term, b: Term) -> bool:
        return self.function(a) == self.function(b)

    def is_float(self, tensor: Term) -> bool:
        return self.typing.dtypes[tensor] in FLOATS

    def same_dtype(self, a: Term, b: Term) -> bool:
        return self.typing.dtypes[a] is self.typing.dtypes[b]

    def promise(self) -> str:
        return "exact" if self.precision is None else self.pattern.rule.promise

    def changes_nothing(self, function: Term, operand: Term) -> bool:
        """Whether a function is a cast to the same dtype, or over the reals to a wide float."""
        to, source = self.function(function), self.typing.dtypes[operand]
        if self.precision is None or not {to, source} <= FLOATS:
            return to is source
        return DType(to).bytes >= min(source.bytes, self.precision.bytes)

    def number(self, scalar: Term) -> Fraction | None:
        """A scalar's value, if it is known and finite."""
        value = self.typing.values.get(scalar)
        is_known = isinstance(value, Scalar) and math.isfinite(value.value)
        return Fraction(value.value) if is_known else None  # type: ignore[union-attr]

    def is_neutral(self, function: Term, scalar: Term) -> bool:
        name, value = self.function(function), self.typing.values.get(scalar)
        if not isinstance(value, Scalar) or name not in reducers(value.dtype):
            return False
        return value == neutral(str(name), value.dtype)

    def alike(self, left: Formula, right: Formula, likeness: Likeness) -> bool:
        """Whether the right may replace the left, whatever their elements are."""
        return self._shown((left, right), likeness)

    def is_finite(self, formula: Formula) -> bool:
        """Whether guards make it so, or under `fast` the promise's own terms."""
        return self._shown((formula,), Likeness.AGREE)

    def can_fire(self) -> bool:
        """False if the guards on scalars never hold."""
        if not self.typing.deferred:
            return True
        lemma = _Lemma(self.pattern, self.typing, Bits(), (), False)
        return not lemma.premises or self._can_hold(lemma)

    def counterexamples(self) -> Iterator[dict[Term, list[Scalar]]]:
        """For the last lemmas that did not hold, values of the scalars and of some elements."""
        yield from (x.values(model) for x, _, model in self._failures[-2:] if model is not None)

    def plain_counterexamples(self) -> Iterator[dict[Term, list[Scalar]]]:
        """The same among a few numbers, on which the reals and floats are likelier to agree."""
        for (lemma, failure, _), numbers in itertools.product(self._failures[:1], _PLAIN_VALUES):
            model = self._solver.solve(z3.And(failure, lemma.among(numbers)), ELEMENT_EFFORT // 24)
            if model is not None and model is not False:
                yield lemma.values(model)

    def _can_hold(self, lemma: _Lemma) -> bool:
        return self._solver.solve(lemma.given(), INDEX_EFFORT) is not False

    def _shown(self, sides: tuple[Formula, ...], likeness: Likeness) -> bool:
        if (sides, likeness) not in self._answers:
            self._answers[sides, likeness] = self._decide(sides, likeness)
        return self._answers[sides, likeness]

    def _decide(self, sides: tuple[Formula, ...], likeness: Likeness) -> bool:
        calls = (x for x in _parts(*sides) if isinstance(x, FunctionOf))
        divides = any(self.function(x.function) in DIVISIONS for x in calls)
        last = Reals(self.precision) if self.precision else Bits()
        is_spare = self.pattern.rule.promise != "exact" and self.typing.effort[0]
        for meaning in [*[Integers()] * divides, last]:
            with suppress(Hidden):
                is_fast = self._is_fast and likeness is Likeness.AGREE
                lemma = _Lemma(self.pattern, self.typing, meaning, sides, is_fast)
                failure = lemma.failure(likeness)
                is_bitwise = type(meaning) is Bits and not is_spare
                if (answer := lemma.guessed(failure)) is None:
                    answer = self._solver.solve(failure, ELEMENT_EFFORT // (1 if is_bitwise else 8))
                if answer is False:
                    self.is_vacuous |= lemma.is_fast and not self._can_hold(lemma)
                    return True
                if answer is not None or meaning is last:
                    self.is_undecided |= answer is None
                    self._failures.append((lemma, failure, answer))
                    break
        return False


class _Lemma:
    """One or two formulas, in one meaning of the elements."""

    def __init__(
        self,
        pattern: Pattern,
        typing: Typing,
        meaning: Bits,
        sides: tuple[Formula, ...],
        is_fast: bool,
    ) -> None:
        self._typing, self._meaning, self.is_fast = typing, meaning, is_fast
        self._terms: dict[Formula, Any] = {}
        self._reads = defaultdict[Term, list[Any]](list)
        for x in dict.fromkeys(x for x in _parts(*sides) if isinstance(x, AnyElement)):
            self._terms[x] = meaning.variable(f"x{x.number}", typing.dtypes[x.tensor])
            self._reads[x.tensor] += [self._terms[x]] * x.is_entry
        self._scalars = Scalars(pattern, typing, meaning, self._reads)
        meaning.ties.clear()
        self._values = [self._term(x) for x in sides[:1]]
        self._ties = list(meaning.ties.values())[:_MAX_TIES]
        self._values += [self._term(x) for x in sides[1:]]
        self.premises = [*self._scalars.assumptions]
        if is_fast:
            finite = [
                *map(self._term, _parts(*sides[:-1])),
                *itertools.chain(*self._reads.values()),
            ]
            self.premises += [x.finite for x in finite if isinstance(x, Real)]

    def given(self) -> Any:
        return z3.And(*self.premises, *self._meaning.facts)

    def failure(self, likeness: Likeness) -> Any:
        """Holds where the right side differs, whichever zero each Max and Min on the left gives."""
        if len(self._values) == 1:
            return z3.And(self.given(), z3.Not(self._values[0].finite))
        alike = getattr(self._meaning, likeness.value)(*self._values)
        differ = z3.And(self.given(), z3.Not(alike))
        if isinstance(self._meaning, Reals) and self._meaning.facts:
            return differ  # Its facts name fresh variables, which hold for one choice only.
        choices = itertools.product(map(z3.BoolVal, (False, True)), repeat=len(self._ties))
        return z3.And([z3.substitute(differ, *zip(self._ties, c, strict=True)) for c in choices])

    def guessed(self, failure: Any) -> Any:
        """A model among plain floats, if a few tries find one. The solver would take far longer."""
        floats = [(x, dtype) for _, x, dtype in self._unknowns() if z3.is_fp(x)]
        if not floats or z3.is_false(z3.simplify(failure)):
            return None
        choose = random.Random(0).choice
        for numbers in _PLAIN_VALUES * _GUESSES:
            model = z3.Model()
            for x, dtype in floats:
                model.update_value(x, _float(repr(choose(numbers)), dtype))
            if z3.is_true(model.eval(failure, True)):
                return model
        return None

    def among(self, numbers: tuple[float, ...]) -> Any:
        """That each float is one of these numbers."""
        same, number = self._meaning.same, self._meaning.number
        floats = [(x, dtype) for _, x, dtype in self._unknowns() if dtype in FLOATS]
        return z3.And([z3.Or([same(x, number(n, dtype)) for n in numbers]) for x, dtype in floats])

    def values(self, model: Any) -> dict[Term, list[Scalar]]:
        found = defaultdict[Term, list[Scalar]](list)
        for term, x, dtype in self._unknowns():
            found[term].append(self._meaning.decode(model, x, dtype))
        return found

    def _unknowns(self) -> Iterator[tuple[Term, Any, DType]]:
        for term, x in self._scalars.free.items():
            yield term, x, self._typing.values[term].dtype
        for term, elements in self._reads.items():
            yield from ((term, x, self._typing.dtypes[term]) for x in elements)

    def _term(self, x: Formula) -> Any:
        if x not in self._terms:
            values, dtypes = self._typing.values, self._typing.dtypes
            if isinstance(x, FunctionOf):
                args = map(self._term, x.args)
                self._terms[x] = self._meaning.apply(values[x.function], dtypes[x.operand], *args)
            elif isinstance(x, NoElements):
                value = neutral(values[x.function], dtypes[x.tensor])
                self._terms[x] = self._meaning.constant(value)
            elif not isinstance(x, AnyElement):
                self._terms[x] = self._scalars.element(x)
        return self._terms[x]
