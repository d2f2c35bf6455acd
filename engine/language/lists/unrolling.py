"""A rule over lists, written out for one length. That is what such a rule means."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.helpers.lists import LENGTH
from saturant.engine.language.lists.ellipses import CONCAT, POSITIONS, OverParts
from saturant.engine.language.model import ConstantTerm, Rule, RuleAtom, Sort, Term, Variable

#: A list has at least so many parts.
SHORTEST = 2
_ZERO = ConstantTerm(0, Sort.Number)


@lru_cache(256)
def unrolled(rule: Rule, length: int, any_tree: bool = False) -> Rule:
    """An ordinary rule for lists of this length, in which x stands for `x[0]`, `x[1]` and so on.

    It matches a concatenation as a balanced tree or, with `any_tree`, by its rows of `part`.
    """
    unrolling = _Unrolling(rule, length)
    query, actions = unrolling.atoms(rule.query, any_tree), unrolling.atoms(rule.actions)
    return replace(rule, query=tuple(query), actions=tuple(actions), each=frozenset())


def copies(rule: Rule, length: int) -> list[dict[Term, Term]]:
    """For each part, what stands in `unrolled` for the variables that differ from part to part."""
    return _Unrolling(rule, length).copies


class _Unrolling:
    def __init__(self, rule: Rule, length: int) -> None:
        self._each, self._parts = rule.each, range(length)
        self._numbers = itertools.count(max(variable.number for variable in rule.variables) + 1)
        index, count = next(atom.args for atom in rule.query if atom.symbol is POSITIONS)
        self.copies: list[dict[Term, Term]] = [
            {x: self._fresh(x.sort, x.name, at) for x in rule.variables if x in rule.each}
            | {index: ConstantTerm(at, Sort.Number), count: ConstantTerm(length, Sort.Number)}
            for at in self._parts
        ]

    def atoms(self, atoms: Sequence[RuleAtom], any_tree: bool = False) -> Iterator[RuleAtom]:
        for atom in atoms:
            if isinstance(atom, OverParts) and atom.symbol is CONCAT and any_tree:
                yield from self._rows(atom)
            elif isinstance(atom, OverParts):
                yield from self._fold(atom)
            elif atom.symbol is vocab.SUM_BEFORE:
                yield from self._running_sum(atom)
            elif atom.symbol is not POSITIONS:
                count = 1 if self._each.isdisjoint(atom.terms) else None
                yield from (self._copy(atom, at) for at in self._parts[:count])

    def _fresh(self, sort: Sort, name: str = "", at: int = 0) -> Variable:
        return Variable(next(self._numbers), sort, name if name in ("", "_") else f"{name}[{at}]")

    def _term(self, term: Term, at: int) -> Term:
        return self.copies[at].get(term, term)

    def _copy(self, atom: RuleAtom, at: int) -> RuleAtom:
        args = tuple(self._term(term, at) for term in atom.args)
        result = atom.result and self._term(atom.result, at)
        return RuleAtom(atom.symbol, args, result, atom.span, atom.negated)

    def _fold(self, fold: OverParts) -> Iterator[RuleAtom]:
        atom = self._copy(fold, 0)
        before, after = atom.args[: fold.at], atom.args[fold.at + 1 :]
        parts = [self._term(fold.args[fold.at], at) for at in self._parts]

        def tree(parts: Sequence[Term], result: Term | None) -> Iterator[RuleAtom]:
            halves = parts[: len(parts) // 2], parts[len(parts) // 2 :]
            operands = [self._fresh(half[0].sort) if half[1:] else half[0] for half in halves]
            for half, operand in zip(halves, operands, strict=True):
                yield from tree(half, operand) if half[1:] else ()
            yield replace(atom, args=(*before, *operands), result=result)

        if atom.symbol.variadic:
            yield replace(atom, args=(*before, *parts, *after))
        else:
            yield from tree(parts, atom.result)

    def _rows(self, atom: RuleAtom) -> Iterator[RuleAtom]:
        extents, count = self._fresh(Sort.Shape), ConstantTerm(len(self._parts), Sort.Number)
        for at in self._parts:
            axis, part, whole = self._copy(atom, at).terms
            row = whole, axis, extents, ConstantTerm(at, Sort.Number), part
            yield RuleAtom(vocab.PART, row, None, atom.span)
            if not at:
                yield RuleAtom(LENGTH[Sort.Shape], (extents,), count, atom.span)

    def _running_sum(self, atom: RuleAtom) -> Iterator[RuleAtom]:
        addends: tuple[Term, ...] = (_ZERO, _ZERO)
        for at in self._parts:
            copy = self._copy(atom, at)
            yield replace(copy, symbol=HELPERS["+"], args=addends)
            addends = copy.terms
