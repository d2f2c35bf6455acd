"""Says a rule in fewer words: named operations, lists and facts give way to what they mean."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.helpers.lists import OVERLOADS
from saturant.engine.language.helpers.numbers import normal
from saturant.engine.language.model import (
    ConstantTerm,
    Declaration,
    Kind,
    Rule,
    RuleAtom,
    Sort,
    Term,
    Variable,
)
from saturant.engine.language.rulebook import RuleBook, builtin_rules, is_required
from saturant.engine.language.scope import built_in, is_built_in
from saturant.graph.definitions.base import definition
from saturant.graph.dtypes import DType
from saturant.graph.ops import core
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.types import TensorType
from saturant.tools.prove.outcome import NotApplicable

#: The named operations that mean what a rule expands them to.
_EXPANDED = (*vocab.COMPOSITES, "ReduceMean", "ReduceLogSumExp")
#: The defined operations that are one formula of an element, whatever the shape.
_FORMULAS = {
    name: cls
    for name, cls in vocab.DEFINED.items()
    if cls.kind == "map" and not dataclasses.fields(cls)
}
_UFUNCS: dict[Any, str] = {f.meaning: name for name, f in FUNCTIONS.items() if name != "Before"}
_UFUNCS[np.divide] = "Div"
#: A rule is split into at most so many, by the rules that derive the facts that it reads.
_MAX_DERIVATIONS = 8
_SYMBOLS = vocab.TABLES | HELPERS


@cache
def _expansion(name: str) -> tuple[Rule, RuleAtom]:
    """The built-in rule that expands a named operation, and its pattern."""
    for rule in filter(is_required, builtin_rules().rules):
        matched = [x for x in rule.query if not x.negated]
        if [x.symbol.name for x in matched] == [name] and rule.actions[-1].symbol is vocab.UNION:
            return rule, matched[0]
    raise NotApplicable(f"{name} has no one expansion")


def derivers(relation: Declaration, book: RuleBook) -> list[tuple[Rule, RuleAtom]] | None:
    """The rules that add rows to a relation, with those actions, if nothing else can add any."""
    found = [(rule, x) for rule in book.written for x in rule.actions if x.symbol is relation]
    is_declared = relation.kind is Kind.RELATION and relation.span is not None
    return found if is_declared and not any(rule.each for rule, _ in found) else None


class Rewording:
    def __init__(self, rule: Rule, book: RuleBook) -> None:
        self.expansions: dict[RuleAtom, Term] = {}
        self._rule, self._book = rule, book
        self._numbers = itertools.count(1 + max((x.number for x in rule.variables), default=0))
        self._atoms: list[RuleAtom] = []

    def plain(self) -> Rule:
        """The rule with no lists, no leaves of a special kind, and splats for `splat-value`."""
        for symbol in (atom.symbol for atom in self._rule.query):
            is_own = symbol.span is not None and not is_built_in(symbol.span.file)
            if is_own and symbol.name in (*_SYMBOLS, "is-constant"):
                raise NotApplicable(f"its {symbol.name} hides one that the prover knows by name")
        query, splat_value = self._rule.query, built_in(self._book.scope, "splat-value")
        splats = {x.result: x.args[0] for x in query if x.symbol.name == "Splat"}
        letters = {x.args[0]: x.result for x in query if x.symbol.name == "relettered"}
        letters = {x: known for x, known in letters.items() if isinstance(known, ConstantTerm)}
        self._atoms = []
        for atom in query:
            name = atom.symbol.name
            if atom.symbol is splat_value and not atom.negated:
                if (tensor := atom.args[0]) not in splats:
                    value = self._fresh(Sort.Scalar, getattr(tensor, "name", ""))
                    splats[tensor] = value
                    self.add("Splat", value, self._fresh(Sort.Shape), result=tensor)
                self.add("number", splats[tensor], result=atom.result)
            elif atom.is_constructor and name == "At":
                self._item(atom.args[0], atom.args[1], atom.result)
            elif not (
                atom.is_constructor and name in ("Constant", "Input", "TakeAll", "SelectAll")
            ):
                self._atoms += [] if atom.symbol is vocab.ITEM else [atom]
        query, actions = (_renamed(x, letters) for x in (self._atoms, self._rule.actions))
        return replace(self._rule, query=query, actions=actions)

    def derivations(self) -> Iterator[Rule]:
        """The rule for each way in which the facts that it reads can have been derived.

        Each has the patterns and guards of the deriving rules among its own. A fact that too many
        rules derive is left as it is. With nothing to unfold there are none.
        """
        ways: list[list[tuple[RuleAtom, ...]]] = []
        for fact in sorted(self._rule.query, key=lambda atom: -len(atom.args)):
            sources = None if fact.negated else derivers(fact.symbol, self._book)
            if sources and len(sources) * np.prod([*map(len, ways)]) <= _MAX_DERIVATIONS:
                ways.append([self._premises(fact, *source) for source in sources])
        for premises in itertools.product(*ways) if ways else ():
            yield replace(self._rule, query=sum(premises, self._rule.query))

    def expanded(self, atoms: Sequence[RuleAtom]) -> list[RuleAtom]:
        """The atoms, each named operation followed by its expansion."""
        found = []
        for atom in atoms:
            found.append(atom)
            if atom.is_constructor and atom.symbol.name in (*_EXPANDED, *_FORMULAS):
                self._atoms = []
                self.expansions[atom] = self._expand(atom)
                found += self.expanded(self._atoms)
        return found

    def add(self, name: str | Declaration, *args: Term, result: Term | None = None) -> Term:
        symbol = _SYMBOLS[name] if isinstance(name, str) else name
        assert symbol.result is not None
        result = result or self._fresh(symbol.result)
        self._atoms.append(RuleAtom(symbol, args, result, self._rule.span))
        return result

    def apply(self, function: str, like: Term, *operands: Term | float) -> Term:
        """An elementwise function. A number is a splat like another tensor."""
        terms = [x if isinstance(x, Term) else self._splat(x, like) for x in operands]
        return self.add(vocab.GENERIC[len(terms)], ConstantTerm(function, Sort.Function), *terms)

    def _splat(self, number: float, like: Term) -> Term:
        literal = ConstantTerm(number if repr(number) == "-0.0" else normal(number), Sort.Number)
        return self.add("Splat", self.add("scalar", literal, like), self.add("shape", like))

    def _fresh(self, sort: Sort, name: str = "") -> Variable:
        return Variable(next(self._numbers), sort, name)

    def _copied(self, atoms: Sequence[RuleAtom], given: dict[Term, Term]) -> tuple[RuleAtom, ...]:
        """Another rule's atoms, with new variables for all that are not given."""
        for variable in (x for atom in atoms for x in atom.variables() if x not in given):
            given[variable] = self._fresh(variable.sort)
        return _renamed(atoms, given)

    def _premises(self, fact: RuleAtom, rule: Rule, action: RuleAtom) -> tuple[RuleAtom, ...]:
        """What held when a rule made a row. Where an argument repeats, that is left unsaid."""
        pairs = zip(action.args, fact.args, strict=True)
        given = {own: x for own, x in pairs if isinstance(own, Variable)}
        built = [x for x in rule.actions if x.is_constructor or x.symbol.kind is Kind.HELPER]
        return self._copied([*rule.query, *built], given)  # type: ignore[arg-type]

    def _item(self, position: Term, items: Term, result: Term | None = None) -> Term:
        """The item of a list, where the pattern says what that is."""
        query = self._rule.query
        for atom in query:
            if atom.symbol is vocab.ITEM and atom.args[:2] == (items, position):
                return self.add("Stored", atom.args[2], result=result) if result else atom.args[2]
        for atom in (x for x in query if x.result == items):
            if atom.symbol.name == "SelectAll":
                column = self._item(position, atom.args[-1])
                return self.add("Select", *atom.args[:-1], column, result=result)
            if atom.symbol.name == "TakeAll":
                step = self.add(OVERLOADS[HELPERS["nth"]][Sort.Steps], atom.args[0], position)
                columns = [self._item(position, x) for x in atom.operands]
                return self.add("Take", step, self._fresh(Sort.Number), *columns, result=result)
        raise NotApplicable("it does not say what is in a list")

    def _expand(self, atom: RuleAtom) -> Term:
        name, like = atom.symbol.name, atom.operands[0]
        if name in _FORMULAS:
            return self._formula(name, *atom.operands)
        rule, pattern = _expansion(name)
        if (rule.name, True) != (self._rule.name, self._rule.builtin):
            given = dict(zip(pattern.terms, atom.terms, strict=True))
            *atoms, union = self._copied(rule.actions, given)
            self._atoms += atoms
            return union.args[1]
        # The expansion itself is held against the operation's NumPy meaning.
        try:
            op = vocab.COMPOSITES[name](*atom.attributes)
            return op.meaning(*(_Traced(self, x, like) for x in atom.operands)).term  # type: ignore[no-any-return]
        except (KeyError, TypeError, AttributeError):
            raise NotApplicable(f"it is all that the prover knows of {name}") from None

    def _formula(self, name: str, *operands: Term) -> Term:
        values: list[Any] = [*operands]
        graph = definition(_FORMULAS[name](), *[TensorType(DType.f64, ())] * len(operands))
        for node in graph.nodes[len(operands) :]:
            if isinstance(node.op, core.Splat) and node.op.value.dtype is DType.f64:
                values.append(node.op.value.value)
            elif isinstance(node.op, core.Elementwise):
                args = (values[at] for at in node.inputs)
                values.append(self.apply(node.op.function, operands[0], *args))
            else:
                raise NotApplicable(f"the prover has no meaning for {name}")
        return values[-1]  # type: ignore[no-any-return]


def _renamed(atoms: Sequence[RuleAtom], names: Mapping[Any, Any]) -> tuple[RuleAtom, ...]:
    return tuple(
        replace(
            x, args=tuple(names.get(t, t) for t in x.args), result=names.get(x.result, x.result)
        )
        for x in atoms
    )


class _Traced(NDArrayOperatorsMixin):
    """Stands for an array in a NumPy meaning. A fold of it is broadcast to its shape again."""

    def __init__(self, rewording: Rewording, term: Term, like: Term) -> None:
        self._rewording, self.term, self._like = rewording, term, like

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any) -> _Traced:
        terms = (x.term if isinstance(x, _Traced) else x for x in args)
        term = self._rewording.apply(_UFUNCS[ufunc], self._like, *terms)
        return _Traced(self._rewording, term, self._like)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> _Traced:
        return self.__array_ufunc__(function, "__call__", *args, **kwargs)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError

    def sum(self, axes: Term, keepdims: bool) -> _Traced:
        return self._fold("Add", axes)

    def max(self, axes: Term, keepdims: bool, initial: float) -> _Traced:
        return self._fold("Max", axes)

    def _fold(self, function: str, axes: Term) -> _Traced:
        add = self._rewording.add
        folded = add("Reduce", ConstantTerm(function, Sort.Function), axes, self.term)
        return _Traced(
            self._rewording, add("Broadcast", add("shape", self.term), folded), self._like
        )
