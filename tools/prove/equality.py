"""Shows that two elements are equal.

Conditions on indices split the claim into cases. Folds are compared by `sums`, and entries by their
indices. What is left is a formula in a few unknown elements, which is a lemma for the solver.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from saturant.engine.language.model import Term
from saturant.tools.prove.scalars.lemmas import (
    AnyElement,
    Formula,
    FunctionOf,
    Lemmas,
    Likeness,
    NoElements,
    is_plainly_same,
)
from saturant.tools.prove.sums import Sums
from saturant.tools.prove.tensors.elements import (
    Applied,
    Either,
    Element,
    Entry,
    Folded,
    Neutral,
    Uniform,
    Whole,
    as_number,
    has_fold,
    outside_folds,
    resemble,
    settled,
)
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.vectors import equals, negation, plain

_COMMUTATIVE = ("Add", "Mul", "Max", "Min", "And", "Or", "Equal")
#: The functions whose results agree where their operands do.
_ARITHMETIC = ("Add", "Sub", "Mul", "Neg")

Question = tuple[Callable[..., Any], tuple[Any, ...]]


class Equality:
    def __init__(self, logic: Logic, lemmas: Lemmas) -> None:
        self.logic, self._lemmas = logic, lemmas
        self.answers: dict[Question, Any] = {}
        """All that it has learnt of the typing."""
        self.is_algebraic = False
        """Whether it has used laws that hold of the reals, and not of floats."""
        self._sums = Sums(self)

    def ask(self, question: Callable[..., Any], *args: Any) -> Any:
        """Call a method of `Lemmas`."""
        if (question, args) not in self.answers:
            self.answers[question, args] = question(self._lemmas, *args)
        return self.answers[question, args]

    def equal(self, left: Element, right: Element, likeness: Likeness) -> bool:
        """Whether it is shown that an element of the right side may replace one of the left."""
        choices = (x for side in (left, right) for x in outside_folds(side))
        if choice := next((x for x in choices if isinstance(x, Either)), None):
            cases = (True, False)
            return all(self._given(choice.condition, x, left, right, likeness) for x in cases)
        left, right = self.uncast(left), self.uncast(right)
        if not self._are_comparable(left.tensor, right.tensor):
            return False
        if isinstance(left, Entry) and isinstance(right, Entry):
            same_place = self.logic.equal(left.at.index, right.at.index)
            return left.tensor == right.tensor and self.logic.holds(same_place)
        if isinstance(left, Whole) or isinstance(right, Whole):
            return self.logic.holds(equals(*(as_number(self.logic, x) for x in (left, right))))
        if has_fold(left) or has_fold(right):
            if self._by_operands(left, right, likeness) or self._sums.equal(left, right, likeness):
                return True
            if not any(isinstance(x, Applied) for x in (left, right)):
                return False
        return self.by_lemma(left, right, likeness)

    def uncast(self, element: Element) -> Element:
        """Without the casts around it that change nothing."""
        while isinstance(element, Applied) and len(element.args) == 1:
            operand = element.args[0]
            if not self.ask(Lemmas.changes_nothing, element.function, operand.tensor):
                break
            self.is_algebraic |= not self.ask(Lemmas.same_dtype, element.tensor, operand.tensor)
            element = operand
        return element

    def same_function(self, a: Term, b: Term) -> bool:
        return a == b or bool(self.ask(Lemmas.same_function, a, b))

    def passes(self, function: Term, likeness: Likeness) -> Likeness:
        """How alike the operands of a function or a fold must be, for its results to be so."""
        if likeness is Likeness.SAME:
            return likeness
        name = self.ask(Lemmas.function, function)
        is_fast = self.ask(Lemmas.promise) == "fast" and name != "Atan2"
        return likeness if is_fast or name in _ARITHMETIC else Likeness.SAME

    def by_lemma(self, left: Element, right: Element, likeness: Likeness) -> bool:
        unknowns: list[Element] = []
        a, known = self._formula(left, unknowns), len(unknowns)
        b = self._formula(right, unknowns)
        if is_plainly_same(self._lemmas.pattern, a, b):
            return True
        if unknowns[known:] and not self._lemmas.pattern.is_elementwise:
            return False  # The right side would have to cancel what the left does not read.
        shown = self.ask(Lemmas.alike, a, b, likeness)
        self.is_algebraic |= shown
        return bool(shown)

    def is_finite(self, element: Element) -> bool:
        return bool(self.ask(Lemmas.is_finite, self._formula(element, [])))

    def _given(
        self, condition: Any, holds: bool, left: Element, right: Element, likeness: Likeness
    ) -> bool:
        case = plain(condition if holds else negation(condition))
        if case is False or (case is not True and self.logic.holds(negation(case), matters=False)):
            return True
        with self.logic.assuming(case):
            return self.equal(
                settled(left, condition, holds), settled(right, condition, holds), likeness
            )

    def _are_comparable(self, a: Term, b: Term) -> bool:
        if a == b or self.ask(Lemmas.same_dtype, a, b):
            return True
        are_floats = all(self.ask(Lemmas.is_float, x) for x in (a, b))
        return are_floats and self.ask(Lemmas.promise) != "exact"

    def _by_operands(self, left: Element, right: Element, likeness: Likeness) -> bool:
        if not (isinstance(left, Applied) and isinstance(right, Applied)):
            return False
        if not self.same_function(left.function, right.function):
            return False
        inner = self.passes(left.function, likeness)

        def match(operands: Sequence[Element]) -> bool:
            pairs = [*zip(left.args, operands, strict=True)]
            return all(resemble(*x) for x in pairs) and all(self.equal(*x, inner) for x in pairs)

        if match(right.args):
            return True
        return self.ask(Lemmas.function, left.function) in _COMMUTATIVE and match(right.args[::-1])

    def _are_one(self, a: Element, b: Element) -> bool:
        if type(a) is not type(b) or not isinstance(a, Entry | Whole | Folded):
            return False
        return self.equal(a, b, Likeness.SAME) and self.ask(Lemmas.same_dtype, a.tensor, b.tensor)

    def _formula(self, element: Element, unknowns: list[Element]) -> Formula:
        """With one unknown for all the entries or folds that are shown to be the same."""
        if isinstance(element, Applied):
            args = tuple(self._formula(x, unknowns) for x in element.args)
            return FunctionOf(element.function, args, element.args[-1].tensor)
        if isinstance(element, Uniform):
            return element.scalar
        if isinstance(element, Neutral):
            return NoElements(element.function, element.tensor)
        if isinstance(element, Folded) and self.logic.holds(
            negation(self.logic.has_elements(element.extents)), matters=False
        ):
            return NoElements(element.function, element.tensor)
        alike = (at for at, x in enumerate(unknowns) if x is element or self._are_one(x, element))
        if (at := next(alike, len(unknowns))) == len(unknowns):
            unknowns.append(element)
        return AnyElement(at, unknowns[at].tensor, isinstance(element, Entry))
