"""A rule as a straight-line program: its atoms in an order that defines before it uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Kind, Rule, RuleAtom, Sort, Term, Variable
from saturant.engine.language.rulebook import RuleBook
from saturant.tools.prove.outcome import NotApplicable
from saturant.tools.prove.rewording import Rewording

T = TypeVar("T")

GENERIC = tuple(vocab.GENERIC.values())
_POINTWISE = (*GENERIC, "Splat")


class Pattern:
    """`query` and `actions` have each named operation followed by what it expands to."""

    def __init__(self, rule: Rule, book: RuleBook) -> None:
        rewording = Rewording(rule, book)
        self.rule = rule = rewording.plain()
        self.unions = [a for a in rule.actions if a.symbol is vocab.UNION and a.operands]
        results = {atom.result for atom in rule.query + rule.actions if atom.is_constructor}
        self.leaves = [v for v in rule.variables if v.sort is Sort.Tensor and v not in results]
        self.written = self._ordered(), [x for x in rule.actions if _is_computed(x, self.unions)]
        """The query and the actions, with no expansions."""
        self.query, self.actions = map(rewording.expanded, self.written)
        self.expansions = rewording.expansions
        """For a named operation, the tensor that its expansion gives."""
        self.atoms = self.query + self.actions
        built = [atom for atom in self.atoms if atom.is_constructor and atom not in self.expansions]
        self.constructors = {atom.symbol.name for atom in built}
        self.is_elementwise = self.constructors.issubset(_POINTWISE)
        sorts = {term.sort for atom in self.atoms for term in atom.terms}
        self.has_encodings = Sort.Encoding in sorts or "DecodedView" in self.constructors
        self.ranks = {
            atom.args[0]: atom.result.value
            for atom in self.query
            if atom.symbol.name == "rank" and isinstance(atom.result, ConstantTerm)
            if isinstance(atom.result.value, int) and atom.result.value >= 0
        }
        """The tensors whose rank a guard states."""

    def sides(self, union: RuleAtom) -> tuple[Term, Term]:
        """What a union replaces, and by what."""
        a, b = union.args
        matched = {x for atom in self.written[0] for x in atom.terms}
        return (b, a) if b in matched and a not in matched else (a, b)

    def _ordered(self) -> list[RuleAtom]:
        """Guards come as early as they can, and an attribute is free only if nothing gives it."""
        waiting, ordered = list(self.rule.query), []
        bound: set[Term] = set()

        def delay(atom: RuleAtom) -> tuple[int, int, int, bool]:
            free = [t for t in atom.args if isinstance(t, Variable) and t not in bound]
            coming = {other.result for other in waiting}
            blocked = [t for t in free if t not in self.leaves]
            if atom.symbol.kind is not Kind.HELPER:
                blocked = [t for t in blocked if t.sort is Sort.Tensor]
            else:
                given = coming.union(*(x.args for x in waiting if x.symbol.kind is not Kind.HELPER))
                blocked = [t for t in blocked if t in given]
            is_late = atom.is_constructor or atom.negated
            return len(blocked), len(coming.intersection(free)), len(free), is_late

        while waiting:
            atom = min(waiting, key=delay)
            if delay(atom)[0] and atom.is_constructor:
                raise NotApplicable("its pattern is a cycle")
            waiting.remove(atom)
            ordered.append(atom)
            # A relation gives no value to its axes, so guards on them wait for their operation.
            is_fact = not atom.is_constructor and atom.symbol.kind is not Kind.HELPER
            known = (t for t in atom.terms if not (is_fact and t.sort is Sort.Axes))
            bound.update(() if atom.negated else known)
        return ordered


def _is_computed(action: RuleAtom, unions: list[RuleAtom]) -> bool:
    return action.is_constructor or action.symbol.kind is Kind.HELPER or action in unions


class NoMatch(Exception):
    """With the choices made so far, the rule does not fire."""


class Explorer:
    """Gives the choices of one run. See `explore`."""

    def __init__(self, path: list[list[int]]) -> None:
        self._path = path
        self._depth = 0

    def __call__(self, options: Sequence[T]) -> T:
        if not options:
            raise NoMatch
        if self._depth == len(self._path):
            self._path.append([0, len(options)])
        self._depth += 1
        return options[self._path[self._depth - 1][0]]


def explore(run: Callable[[Explorer], T], tick: Callable[[], None]) -> Iterator[T]:
    """The result of `run` for each sequence of choices with which it does not raise `NoMatch`."""
    path: list[list[int]] = []
    while True:
        tick()
        try:
            result = run(Explorer(path))
        except NoMatch:
            pass
        else:
            yield result
        while path and path[-1][0] + 1 == path[-1][1]:
            path.pop()
        if not path:
            return
        path[-1][0] += 1


class Hidden(Exception):
    """A helper looked at something that the caller does not know."""


class Bindings(dict[Term, Any]):
    """Values by term. A literal stands for itself."""

    def __missing__(self, term: Term) -> Any:
        if isinstance(term, ConstantTerm):
            return term.value
        raise KeyError(term)

    def knows(self, *terms: Term) -> bool:
        return all(isinstance(term, ConstantTerm) or term in self for term in terms)


def call_helper(atom: RuleAtom, args: Sequence[Any]) -> Any:
    """The helper's own answer. Raises `NoMatch` if it stops the rule, and perhaps `Hidden`."""
    assert atom.symbol.call is not None
    try:
        result = atom.symbol.call(*args)
    except (ArithmeticError, LookupError, ValueError):
        result = None
    if bool(result) == atom.negated if atom.result is None else result is None:
        raise NoMatch
    return result
