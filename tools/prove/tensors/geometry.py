"""Runs a rule on tensors of unknown shapes. Dtypes and the values of scalars play no part."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import z3

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Declaration, Kind, RuleAtom, Sort, Term
from saturant.tools.prove.outcome import Unencodable
from saturant.tools.prove.pattern import GENERIC, Explorer, Hidden, Pattern, call_helper
from saturant.tools.prove.tensors import maps
from saturant.tools.prove.tensors.attributes import AxisList, SymbolicContraction, fits
from saturant.tools.prove.tensors.elements import Entry, SymbolicTensor, Uniform
from saturant.tools.prove.tensors.helpers import DECISIVE, SPECIFICATIONS
from saturant.tools.prove.tensors.jagged import SymbolicStep
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.maps import SymbolicMap
from saturant.tools.prove.tensors.operations import MEANINGS, Building
from saturant.tools.prove.tensors.vectors import (
    Vector,
    all_of,
    any_of,
    equals,
    identity,
    negation,
    plain,
)

#: By relation, what holds of the arguments of each of its rows.
Invariants: TypeAlias = Mapping[Declaration, Sequence[Callable[[Sequence[Any]], Any]]]

#: The views that stand in for an arbitrary map in a counterexample.
_REPLAYABLE = ("Transpose", "Broadcast", "Slice", "Reshape")
_OF_VECTORS = ("Head", "Take", "Fit", "Select", "Positions")


class Misfit(Exception):
    """The shapes or the encodings of the right side are not shown to fit."""


class Geometry:
    """The rule's tensors and attributes. What its pattern and guards say of them is in `logic`.

    Raises `NoMatch` where they plainly cannot hold. With `choose`, a view's map is that of a
    named view and not arbitrary, so that it can be replayed.
    """

    def __init__(
        self, pattern: Pattern, logic: Logic, invariants: Invariants, choose: Explorer | None = None
    ) -> None:
        self.logic = logic
        self.values: dict[Term, Any] = {}
        self.chosen: list[Term] = []
        """The attributes that nothing gives."""
        self.trusted: set[str] = set()
        """The helpers whose specifications were used."""
        self._pattern, self._invariants, self._choose = pattern, invariants, choose
        self._is_matching = self._takes_for_granted = True
        self._answers: dict[Hashable, tuple[Any, Any]] = {}
        self._matched: list[tuple[Any, ...]] = []
        for atom in pattern.query:
            self._step(atom)

    def act(self, takes_for_granted: bool = False) -> Geometry:
        """Build the right side. Raises `Misfit` unless it is well-typed, or that is granted."""
        self._is_matching, self._takes_for_granted = False, takes_for_granted
        for atom in self._pattern.actions:
            self._step(atom)
        return self

    def value(self, term: Term) -> Any:
        """Raises `Hidden` for one that is not known, or is a number that need not be whole."""
        if term.sort is Sort.Function:
            return term
        if term.sort is Sort.Scalar:
            return Uniform(term, term, self.values.get(term))
        value = term.value if isinstance(term, ConstantTerm) else self.values.get(term)
        if value is None or isinstance(value, float):
            raise Hidden
        is_literal = isinstance(term, ConstantTerm) and term.sort is Sort.Contraction
        return SymbolicContraction.of(value) if is_literal else value

    def _require(self, *conditions: Any) -> None:
        if not (self._takes_for_granted or self.logic.holds(all_of(*conditions))):
            raise Misfit
        if self._takes_for_granted or all_of(*conditions) is False:
            self.logic.assume(*conditions)

    def _step(self, atom: RuleAtom) -> None:
        for leaf in atom.operands:
            if leaf not in self.values and leaf in self._pattern.leaves:
                self.values[leaf] = self._leaf(leaf, atom)
        if atom.symbol is vocab.UNION:
            a, b = (self.values[side] for side in atom.args)
            self._require(self.logic.equal(a.shape, b.shape), equals(a.encoding, b.encoding))
        elif atom.is_constructor:
            assert atom.result is not None
            self._bind(atom.result, self._construct(atom))
        elif atom.symbol.kind is Kind.HELPER:
            with suppress(Hidden):
                self._ask(atom)
        elif self._is_matching and not atom.negated and self._invariants.get(atom.symbol):
            for term in atom.args:
                if term.sort is Sort.Number and not isinstance(term, ConstantTerm):
                    self._bind(term, self.logic.number())
            with suppress(Hidden):
                args = [self.value(term) for term in atom.args]
                self.logic.assume(*(law(args) for law in self._invariants[atom.symbol]))

    def _leaf(self, leaf: Term, user: RuleAtom) -> SymbolicTensor:
        """A variable. Where an operation says that it is like another, it shares its unknowns."""
        logic, name = self.logic, user.symbol.name
        others = [self.values[x] for x in user.operands if x in self.values]
        rank = 1 if name in _OF_VECTORS else self._pattern.ranks.get(leaf)
        if others and name in GENERIC:
            shape, encoding = others[0].shape, others[0].encoding
        else:
            is_alike = others and name in ("Concat", "Conv") and rank is None
            shape, encoding = logic.shape(others[0].shape.length if is_alike else rank), 0
            if self._pattern.has_encodings:
                encoding = logic.number()
                logic.assume(any_of(encoding == 0, fits(logic, encoding, shape)))
        return SymbolicTensor(leaf, shape, lambda at: Entry(leaf, at), encoding)

    def _construct(self, atom: RuleAtom) -> SymbolicTensor:
        assert atom.result is not None
        name, operands = atom.symbol.name, [self.values[x] for x in atom.operands]
        given: list[Any] = []
        source = operands[0].shape if operands else Vector.of(self.logic.number())
        for (parameter, _), term in [*zip(atom.symbol.parameters, atom.attributes, strict=False)][
            ::-1
        ]:
            try:
                given.insert(0, self.value(term))
            except Hidden:
                if not self._is_matching or isinstance(term, ConstantTerm):
                    raise Unencodable(f"the {parameter} of {name} cannot be encoded") from None
                self.values[term] = self._free(name, parameter, term.sort, source, operands)
                self.chosen.append(term)
                given.insert(0, self.values[term])
            if isinstance(given[0], SymbolicMap):  # A map before it reads through this one.
                source = given[0].domain
        building = Building(
            self.logic, atom.result, self._is_matching, self._require, self._matched
        )
        if name in MEANINGS:
            with suppress(Hidden):
                return MEANINGS[name](building, *given, *operands)
        if atom not in self._pattern.expansions:
            raise Unencodable(f"this {name} cannot be encoded")
        # What it expands to comes next. Only its own type rule is kept here.
        building.require_plain(*operands)
        self._require(*(self.logic.equal(operands[0].shape, x.shape) for x in operands[1:]))
        shape, expansion = operands[0].shape, self._pattern.expansions[atom]
        for axes in (x for x in given if isinstance(x, AxisList)):
            self._require(axes.within(shape.length))
            if name.startswith("Reduce"):
                folds = axes.places(shape)
                shape = shape.masked(lambda k, folds=folds: negation(folds(k)), 1)
        return building.tensor(shape, lambda at: self.values[expansion].read(at))

    def _free(
        self, name: str, parameter: str, sort: Sort, source: Vector, operands: list[SymbolicTensor]
    ) -> Any:
        """Any value that a constructor's parameter can have."""
        logic = self.logic
        spatial = plain(source.length - 2)
        if sort is Sort.Number:
            return logic.place(source.length) if parameter == "axis" else logic.number()
        if sort is Sort.Shape:
            if parameter == "shape":
                return logic.shape()
            logic.extents.append(logic.vector(spatial if "Pool" in name else source.length))
            return logic.extents[-1]
        if sort is Sort.Axes:
            if parameter == "axes":
                return AxisList.at_places(logic, source, logic.by_place(z3.BoolSort()))
            if parameter != "order":
                logic.extents.append(logic.vector(spatial))
                return AxisList.of(logic, logic.extents[-1])
            places = logic.vector(source.length)
            return AxisList.of(logic, Vector(source.length, lambda k: source.mirror(places(k))))
        if sort is Sort.Encoding:
            logic.assume((encoding := logic.number()) != 0)
            return encoding
        if sort is Sort.Contraction:
            return SymbolicContraction.arbitrary(logic, source, operands[1].shape)
        if sort is Sort.Step:
            return SymbolicStep.arbitrary(logic)
        if sort is not Sort.Map:
            raise Unencodable(f"the {parameter} of {name} cannot be encoded")
        if not operands:  # The index of an `Index` may be any number.
            family = object()
            return SymbolicMap(
                logic, logic.shape(), source, lambda index: Vector.of(logic.key(family, index))
            )
        if self._choose is None:
            return maps.arbitrary(logic, source, logic.shape())
        view = self._choose(_REPLAYABLE)
        fields = vocab.TABLES[view].parameters[:-1]
        return maps.NAMED[view](
            logic, source, *(self._free(view, *x, source, operands) for x in fields)
        )

    def _bind(self, term: Term, value: Any) -> None:
        """A second value for a term is equal to the first. That may be left unsaid."""
        logic = self.logic
        if term not in self.values and not isinstance(term, ConstantTerm):
            self.values[term] = value
            return
        held = term.value if isinstance(term, ConstantTerm) else self.values[term]
        if isinstance(value, SymbolicTensor):
            logic.assume(
                logic.equal(held.shape, value.shape), equals(held.encoding, value.encoding)
            )
        elif isinstance(value, Vector):
            logic.assume(logic.equal(held, value))
        elif isinstance(value, AxisList) and held.ordered and value.ordered:
            logic.assume(logic.equal(held.ordered, value.ordered))
        elif isinstance(value, AxisList):
            for shape in [x.shape for x in self.values.values() if isinstance(x, SymbolicTensor)]:
                places = (Vector(shape.length, x.places(shape)) for x in (held, value))
                logic.assume(logic.equal(*places))
        elif isinstance(value, SymbolicMap):
            logic.assume(logic.equal(held.domain, value.domain))
            logic.assume(logic.equal(held.source, value.source))
            if value.recipe:  # A composition may hold the very map that it is said to equal.
                held.laws.append(lambda index, found: logic.equal(found, value(index)))
        elif all(isinstance(x, int | z3.ArithRef) for x in (held, value)):
            logic.assume(equals(held, value))

    def _ask(self, atom: RuleAtom) -> None:
        """Apply a helper. One that cannot be encoded raises `Hidden`, and says nothing."""
        name = atom.symbol.name
        if name == "scalar" and atom.result is not None:
            self.values.setdefault(atom.result, self.value(atom.args[0]))
            return
        if name == "nth" and atom.result is not None and atom.result.sort is Sort.Step:
            step = self._answers.setdefault(atom.args, ((), SymbolicStep.arbitrary(self.logic)))
            self._bind(atom.result, step[1])
            return
        args = [self.value(term) for term in atom.args]
        if name not in SPECIFICATIONS or (atom.negated and name not in DECISIVE):
            if not all(isinstance(x, int) for x in args) or Sort.Encoding in atom.symbol.sorts:
                raise Hidden
            if not isinstance(result := call_helper(atom, args), int) or atom.result is None:
                raise Hidden
        elif any(isinstance(x, Uniform | Term | str) for x in args):
            raise Hidden
        else:
            key = name, *map(identity, args)
            if key not in self._answers:
                self._answers[key] = args, plain(SPECIFICATIONS[name](self.logic, *args))
            result = self._answers[key][1]
            self.trusted.add(name)
        if atom.result is not None:
            self._bind(atom.result, result)
        else:
            self.logic.assume(negation(result) if atom.negated else result)
