"""Turns a rule over lists into ordinary rules, whose work is linear in a list's length.

One rule for each length would join as many patterns as there are parts, and would match in every
combination of the ways in which each part does. Instead:

1. Each part is matched alone, and the first way that it does for given shared variables is kept.
2. Neighbouring runs of parts are paired, along a balanced tree, until one term of the sort `Parts`
   stands for a match of the whole list. Nothing is built for a list that does not get so far.
3. The rest of the rule runs in *phases*, whose rows are filed under that term. An even phase runs
   once. An odd one runs for each part, and folds what the next needs along the same tree.
4. Unions and facts come last, so a rule acts on all the parts or on none.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import HELPERS, numbers
from saturant.engine.language.helpers.lists import LENGTH
from saturant.engine.language.lists.ellipses import CONCAT, POSITIONS, OverParts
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

_ZERO, _ONE = ConstantTerm(0, Sort.Number), ConstantTerm(1, Sort.Number)


def _helper(call: Callable[..., Any], result: Sort | None) -> Declaration:
    return Declaration(call.__name__, Kind.HELPER, (), result, "", call)


def _is_split(start: int, middle: int, end: int, length: int) -> bool:
    """Whether the balanced tree over so many parts divides the run from start to end there."""
    low, high = 0, length
    while (low, high) != (start, end) and high - low > 1:
        half = (low + high) // 2
        low, high = (low, half) if start < half else (half, high)
    return (low, high) == (start, end) and middle == (low + high) // 2


def _is_inner_split(start: int, middle: int, end: int, length: int) -> bool:
    return end - start < length and _is_split(start, middle, end, length)


def _sum_before(values: Sequence[Any], index: int) -> Any:
    return _reduced(numbers.add, (0, *values[:index]))


def _reduced(call: Callable[..., Any], values: Sequence[Any]) -> Any:
    return reduce(lambda a, b: None if a is None else call(a, b), values)


_IS_SPLIT, _IS_INNER_SPLIT = _helper(_is_split, None), _helper(_is_inner_split, None)
_SUM_BEFORE = _helper(_sum_before, Sort.Number)
# Plain values are gathered in a tuple, which is held as a shape is.
_ALONE, _APPEND = _helper(lambda x: (x,), Sort.Shape), _helper(lambda a, b: a + b, Sort.Shape)


def phases_of(rule: Rule) -> list[Rule]:
    """The rules that together do what a rule over lists says. The last to act has its name."""
    return _Phases(rule).rules()


def _variables(atoms: Iterable[RuleAtom]) -> list[Variable]:
    return list(dict.fromkeys(variable for atom in atoms for variable in atom.variables()))


def _is_effect(atom: RuleAtom) -> bool:
    return atom.symbol.kind not in (Kind.HELPER, Kind.CONSTRUCTOR)


class _Phases:
    def __init__(self, rule: Rule) -> None:
        self._rule, self._each = rule, set(rule.each)
        self._numbers = itertools.count(max(variable.number for variable in rule.variables) + 1)
        self._index, self._length = next(a.args for a in rule.query if a.symbol is POSITIONS)
        self._made: list[Rule] = []
        self._joins: list[RuleAtom] = []
        """The outermost node of each concatenation that is matched."""
        self._listed: list[RuleAtom] = []
        """The facts by which other rules can match the concatenations that are built."""
        self._match: list[RuleAtom] = []
        self._guards: dict[int, list[RuleAtom]] = defaultdict(list)
        self._builds: dict[int, list[RuleAtom]] = defaultdict(list)
        self._known: dict[Term, int] = {}
        """The phase that gives each variable its value, unless the match does."""
        self._halves: dict[RuleAtom, list[Variable]] = {}
        """For a fold, its results for two neighbouring runs of parts."""
        self._last = 0
        self._schedule_query([x for atom in rule.query for x in self._lowered(atom, False)])
        floor = self._last
        for atom in [x for action in rule.actions for x in self._lowered(action, True)]:
            if not _is_effect(atom):
                self._place(atom, floor, self._builds)

    def rules(self) -> list[Rule]:
        effects = list(filter(_is_effect, self._rule.actions))
        for atom in effects + self._listed:
            self._builds[self._last + self._is_each(atom)].append(atom)
        match = self._fresh(Sort.Parts)
        found, shared, parts = self._find(match)
        whole = self._once(0, found, match, shared)
        acting = len(self._made) - 1
        for phase in range(1, self._last + 2, 2):
            if phase > self._last and not self._builds[phase]:
                break
            found, parts = self._for_each(phase, whole, parts)
            if phase < self._last:
                whole = self._once(phase + 1, found, match, whole.args[1:])
                acting = len(self._made) - 1
        if effects and all(map(self._is_each, effects)):
            acting = len(self._made) - 1
        self._made[acting] = replace(self._made[acting], name=self._rule.name)
        return self._made

    def _lowered(self, atom: RuleAtom, acting: bool) -> Iterator[RuleAtom]:
        """The same in ordinary atoms, and in folds of two operands that come last."""
        if atom.symbol is vocab.SUM_BEFORE:
            values = self._fresh(Sort.Shape)
            yield from self._gathered(atom.args[0], values)
            yield replace(atom, symbol=_SUM_BEFORE, args=(values, self._index))
        elif not isinstance(atom, OverParts):
            yield from [atom] * (atom.symbol is not POSITIONS)
        elif atom.symbol.kind is Kind.HELPER:
            values = self._fresh(Sort.Shape)
            yield from self._gathered(atom.args[atom.at], values)
            args = (*atom.args[: atom.at], values, *atom.args[atom.at + 1 :])
            yield RuleAtom(_of_tuple(atom), args, atom.result, atom.span)
        elif atom.symbol is CONCAT:
            yield from self._concatenation(atom, acting)
        else:
            yield atom

    def _concatenation(self, fold: OverParts, acting: bool) -> Iterator[RuleAtom]:
        (axis, part, whole), extents = fold.terms, self._fresh(Sort.Shape)
        row = RuleAtom(vocab.PART, (whole, axis, extents, self._index, part), None, fold.span)
        if acting:
            extent = self._fresh(Sort.Number, each=True)
            yield self._atom(HELPERS["dim"], [part, axis], extent)
            yield from (fold, *self._gathered(extent, extents))
            self._listed.append(row)
        else:
            yield from (row, self._atom(LENGTH[Sort.Shape], [extents], self._length))
            halves = self._fresh(Sort.Tensor), self._fresh(Sort.Tensor)
            self._joins.append(RuleAtom(CONCAT, (axis, *halves), whole, fold.span))

    def _gathered(self, value: Term, values: Variable) -> Iterator[RuleAtom]:
        alone = self._fresh(Sort.Shape, each=True)
        yield self._atom(_ALONE, [value], alone)
        yield OverParts(_APPEND, (alone,), values, self._rule.span)

    def _schedule_query(self, query: Sequence[RuleAtom]) -> None:
        """The match takes every pattern, and each guard that needs no fold."""
        tables = [a for a in query if a.symbol.kind not in (Kind.HELPER, Kind.PRIMITIVE)]
        matched: set[Term] = {self._index, self._length}
        matched.update(_variables(atom for atom in tables if not atom.negated))
        for atom in query:
            is_known = all(term in matched or term not in self._known for term in atom.args)
            if is_known and not isinstance(atom, OverParts):
                self._match.append(atom)
                matched.update(atom.terms)
            else:
                self._place(atom, 0, self._guards)
            self._known = {x: phase for x, phase in self._known.items() if x not in matched}

    def _place(self, atom: RuleAtom, floor: int, phases: dict[int, list[RuleAtom]]) -> None:
        """Put an atom in the first phase of its kind that has what it needs."""
        phase = max(floor, *(self._known.get(term, 0) for term in atom.terms))
        if isinstance(atom, OverParts):
            phase = (phase | 1) + 1
            self._halves[atom] = [self._fresh(atom.args[-1].sort) for _ in range(2)]
        elif self._is_each(atom):
            phase |= 1
            if isinstance(x := atom.result, Variable) and not (x in self._each or self._has(x)):
                raise atom.span.error(f"this differs from part to part, but they share {x.name!r}")
        else:
            phase += phase % 2
        phases[phase].append(atom)
        if isinstance(atom.result, Variable):
            self._known.setdefault(atom.result, phase)
        self._last = max(self._last, phase + phase % 2)

    def _has(self, variable: Variable) -> bool:
        return variable in self._known or variable in _variables(self._match)

    def _is_each(self, atom: RuleAtom) -> bool:
        return not self._each.isdisjoint(atom.terms)

    def _find(self, match: Variable) -> tuple[list[RuleAtom], list[Term], list[RuleAtom]]:
        """Steps 1 and 2. Returns the atoms for a whole match, what it shares, and for its parts."""
        variables = _variables(self._match)
        shared: list[Term] = [x for x in variables if x not in self._each]
        own = [x for x in variables if x in self._each]
        start, middle, end = (self._fresh(Sort.Number) for _ in range(3))
        node, left, right = (self._fresh(Sort.Parts) for _ in range(3))
        one = self._table(Kind.CONSTRUCTOR, [*shared, *own], node)
        pair = self._table(Kind.CONSTRUCTOR, [left, right], node)
        best = self._table(Kind.FUNCTION, [*shared, start, end], node)
        within = self._table(Kind.RELATION, [match, node])

        def run(start: Term, end: Term, node: Term) -> RuleAtom:
            return replace(best, args=(*shared, start, end), result=node)

        self._add(self._match, [self._next(end), one, run(self._index, end, node)])
        split = self._atom(_IS_SPLIT, [start, middle, end, self._length])
        self._add([run(start, middle, left), run(middle, end, right), split], [pair, best])
        found = [run(_ZERO, self._length, match), self._atom(HELPERS[">"], [self._length, _ONE])]
        if self._last or self._builds[1]:
            self._builds[0].append(replace(within, args=(match, match)))
            self._add([within, pair], [replace(within, args=(match, x)) for x in (left, right)])
        return found, shared, [within, one]

    def _once(
        self, phase: int, found: Sequence[RuleAtom], match: Variable, shared: Sequence[Term]
    ) -> RuleAtom:
        """An even phase. Returns the row that it leaves for the next."""
        guards, builds = self._guards[phase], self._builds[phase]
        guards, builds = ([self._combined(x) for x in side] for side in (guards, builds))
        new = (x.result for x in guards + builds if isinstance(x.result, Variable))
        row = self._table(Kind.RELATION, [*dict.fromkeys([match, *shared, *new])])
        patterns = [x for x in self._match if x.is_constructor and not self._is_each(x)]
        # To match its nodes again says what the rule's results came from.
        again = [*patterns, *self._joins] if phase == self._last else []
        self._add([*found, *again, *guards], [*builds, row])
        return row

    def _for_each(
        self, phase: int, whole: RuleAtom, parts: list[RuleAtom]
    ) -> tuple[list[RuleAtom], list[RuleAtom]]:
        """An odd phase. Returns the atoms that find all parts done, and the row of each."""
        guards, builds, match = self._guards[phase], self._builds[phase], whole.args[0]
        patterns = [x for x in self._match if x.is_constructor and self._is_each(x)]
        query = [whole, *parts, *patterns, *guards]
        if phase > self._last:
            self._add(query, builds)
            return [], []
        own = [x for x in _variables(query + builds) if x in self._each]
        row = self._table(Kind.RELATION, [match, *own])
        folds = [
            x for x in self._guards[phase + 1] + self._builds[phase + 1] if type(x) is OverParts
        ]
        start, middle, end = (self._fresh(Sort.Number) for _ in range(3))
        leaf = self._table(Kind.RELATION, [match, self._index, end, *(x.args[-1] for x in folds)])
        self._add(query, [*builds, row, self._next(end), leaf])

        def run(start: Term, end: Term, values: Iterable[Term]) -> RuleAtom:
            return replace(leaf, args=(match, start, end, *values))

        def halves(start: Term, end: Term, split: Declaration) -> list[RuleAtom]:
            left, right = ([self._halves[fold][side] for fold in folds] for side in range(2))
            runs = run(start, middle, left), run(middle, end, right)
            return [whole, *runs, self._atom(split, [start, middle, end, self._length])]

        joined = [replace(self._combined(x), result=self._fresh(x.terms[-1].sort)) for x in folds]
        result = run(start, end, (atom.terms[-1] for atom in joined))
        self._add(halves(start, end, _IS_INNER_SPLIT), [*joined, result])
        return halves(_ZERO, self._length, _IS_SPLIT), [row]

    def _combined(self, atom: RuleAtom) -> RuleAtom:
        """Of a fold, the call that joins the results for two runs of parts."""
        if not isinstance(atom, OverParts):
            return atom
        args = (*atom.args[:-1], *self._halves[atom])
        return RuleAtom(atom.symbol, args, atom.result, atom.span)

    def _next(self, end: Variable) -> RuleAtom:
        return self._atom(HELPERS["+"], [self._index, _ONE], end)

    def _fresh(self, sort: Sort, each: bool = False) -> Variable:
        variable = Variable(next(self._numbers), sort)
        self._each.update([variable] * each)
        return variable

    def _atom(
        self, symbol: Declaration, args: Sequence[Term], result: Term | None = None
    ) -> RuleAtom:
        return RuleAtom(symbol, tuple(args), result, self._rule.span)

    def _table(self, kind: Kind, args: Sequence[Term], result: Term | None = None) -> RuleAtom:
        """A row of a new table."""
        name = f"{self._rule.name} table {next(self._numbers)}"
        parameters = tuple(("", term.sort) for term in args)
        symbol = Declaration(
            name, kind, parameters, result.sort if result else None, "", merge="old"
        )
        return self._atom(symbol, args, result)

    def _add(self, query: Sequence[RuleAtom], actions: Sequence[RuleAtom]) -> None:
        rule, name = self._rule, f"{self._rule.name} (step {len(self._made) + 1})"
        made = replace(rule, name=name, each=frozenset(), origin=rule)
        self._made.append(replace(made, query=tuple(query), actions=tuple(actions)))


def _of_tuple(fold: OverParts) -> Declaration:
    """A helper that takes the arguments for all the parts as one tuple."""
    symbol, at = fold.symbol, fold.at

    def call(*args: Any) -> Any:
        assert symbol.call is not None
        if symbol.variadic:
            return symbol.call(*args[:at], *args[at], *args[at + 1 :])
        return _reduced(symbol.call, args[at])

    return replace(symbol, call=call, variadic=False)
