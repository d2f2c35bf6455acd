"""Finds what holds of the numbers in every row of a relation, such as that one is an axis.

It starts from all such laws, and drops those that some rule might break, until none does.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from saturant.engine.language.model import Declaration, Rule, RuleAtom, Sort
from saturant.engine.language.rulebook import RuleBook
from saturant.tools.prove.outcome import NotApplicable, Unencodable
from saturant.tools.prove.pattern import Hidden, NoMatch, Pattern
from saturant.tools.prove.rewording import derivers
from saturant.tools.prove.solving import EFFORT, SmtSolver
from saturant.tools.prove.tensors.geometry import Geometry, Invariants, Misfit
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.vectors import below

_Law = Callable[[Sequence[Any]], Any]


def invariants(pattern: Pattern, book: RuleBook) -> Invariants:
    """For the relations that the rule reads, where those hold only tensors and numbers."""
    relations = {atom.symbol for atom in pattern.query if not atom.negated}
    return {
        relation: _inductive(relation, book)
        for relation in relations
        if set(relation.sorts) == {Sort.Tensor, Sort.Number}
    }


def _is_axis(tensor: int, axis: int, row: Sequence[Any]) -> Any:
    return below(row[axis], row[tensor].shape.length)


def _is_cut(tensor: int, axis: int, cut: int, row: Sequence[Any]) -> Any:
    shape = row[tensor].shape
    return below(row[cut], shape(shape.mirror(row[axis])) + 1)


def _candidates(relation: Declaration) -> Iterator[_Law]:
    tensors, numbers = (
        [at for at, sort in enumerate(relation.sorts) if sort is wanted]
        for wanted in (Sort.Tensor, Sort.Number)
    )
    for tensor in tensors:
        yield from (partial(_is_axis, tensor, axis) for axis in numbers)
        yield from (partial(_is_cut, tensor, *pair) for pair in itertools.permutations(numbers, 2))


def _inductive(relation: Declaration, book: RuleBook) -> list[_Law]:
    sources = derivers(relation, book)
    solver, laws, held = SmtSolver(EFFORT), [*_candidates(relation)] if sources else [], None
    while laws and laws != held:
        held = laws
        for rule, action in sources or ():
            laws = _kept(rule, action, laws, book, solver)
    return laws


def _kept(
    rule: Rule, action: RuleAtom, laws: list[_Law], book: RuleBook, solver: SmtSolver
) -> list[_Law]:
    """The laws that hold of the row that an action adds, if all hold of the rows that it reads."""
    try:
        logic = Logic(solver)
        geometry = Geometry(Pattern(rule, book), logic, {action.symbol: laws}).act()
        row = [geometry.value(term) for term in action.args]
    except (Hidden, Misfit, NoMatch, NotApplicable, Unencodable):
        return []
    return [law for law in laws if logic.holds(law(row))]
