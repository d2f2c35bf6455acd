"""A rule as a straight-line program: its atoms in an order that defines before it uses."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Kind, Rule, RuleAtom, Sort, Term, Variable
from saturant.engine.language.rulebook import RuleBook
from saturant.engine.language.scope import built_in
from saturant.tools.prove.outcome import NotApplicable

T = TypeVar("T")

GENERIC = tuple(vocab.GENERIC.values())
ACTIVATIONS = tuple(name for name, cls in vocab.COMPOSITES.items() if cls.kind == "map")
VIEWS = ("Reshape", "Transpose", "Slice", "Broadcast", "View")
_COVERED = (*GENERIC, *ACTIVATIONS, *VIEWS, "Splat", "Concat")


class Pattern:
    """Raises `NotApplicable` unless the rule unites tensors, elementwise or through views."""

    def __init__(self, rule: Rule, book: RuleBook) -> None:
        self.rule = rule
        self.splat_value = built_in(book.scope, "splat-value")
        self.unions = [a for a in rule.actions if a.symbol is vocab.UNION and a.operands]
        if not self.unions:
            raise NotApplicable("it unites no tensors")
        built = [atom for atom in rule.query + rule.actions if atom.is_constructor]
        self.constructors = {atom.symbol.name for atom in built}
        if others := sorted(self.constructors.difference(_COVERED)):
            raise NotApplicable(f"{others[0]} is neither elementwise nor a view")
        if any(atom.symbol is vocab.ITEM for atom in rule.query):
            raise NotApplicable("a Pack is neither elementwise nor a view")
        self.is_elementwise = self.constructors.isdisjoint((*VIEWS, "Concat"))
        results = {atom.result for atom in built}
        self.leaves = [v for v in rule.variables if v.sort is Sort.Tensor and v not in results]
        self.query = self._ordered()
        self.actions = [
            atom
            for atom in rule.actions
            if atom.is_constructor or atom.symbol.kind is Kind.HELPER or atom in self.unions
        ]
        self.atoms = self.query + self.actions
        self.reshapes = any(a.symbol.name.endswith(("Reshape", "reshape")) for a in self.atoms)
        self.definitions: dict[Term | None, RuleAtom] = {}
        for atom in (a for a in self.atoms if a.is_constructor):
            self.definitions.setdefault(atom.result, atom)
        self.uniform = {
            atom.args[0]
            for atom in self.query
            if atom.symbol is self.splat_value and atom.args[0] in self.leaves
        }
        """The leaves that hold one value in every element."""

    def scalar_of(self, atom: RuleAtom) -> Term | None:
        """The scalar or uniform leaf whose value an atom gives as a number, if it does."""
        if atom.symbol.name == "number":
            return atom.args[0]
        if atom.symbol is not self.splat_value:
            return None
        source = self.definitions.get(atom.args[0])
        if source is None:
            return atom.args[0]
        return source.args[0] if source.symbol.name == "Splat" else None

    def is_power_of_two(self, scalar: Term) -> bool:
        """Whether the rule fires only where `log2` of the scalar has an answer."""
        numbers = {atom.result for atom in self.atoms if self.scalar_of(atom) == scalar}
        return any(atom.symbol.name == "log2" and atom.args[0] in numbers for atom in self.atoms)

    def _ordered(self) -> list[RuleAtom]:
        """Guards come as early as they can, and an attribute is free only if nothing gives it."""
        waiting, ordered = list(self.rule.query), []
        bound: set[Term] = set()

        def delay(atom: RuleAtom) -> tuple[int, int, int, bool]:
            free = [t for t in atom.args if isinstance(t, Variable) and t not in bound]
            coming = {other.result for other in waiting}
            blocked = [t for t in free if t not in self.leaves]
            if atom.is_constructor:
                blocked = [t for t in blocked if t.sort is Sort.Tensor]
            return len(blocked), len(coming.intersection(free)), len(free), atom.is_constructor

        while waiting:
            atom = min(waiting, key=delay)
            if delay(atom)[0] and atom.is_constructor:
                raise NotApplicable("its pattern is a cycle")
            waiting.remove(atom)
            ordered.append(atom)
            bound.update(atom.terms if atom.is_constructor else {*atom.operands, atom.result})  # type: ignore[arg-type]
        return ordered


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


class Partial:
    """A tensor's type of which a helper may see only some properties."""

    def __init__(self, **known: Any) -> None:
        vars(self).update(known)

    def __getattr__(self, name: str) -> Any:
        raise Hidden

    def __eq__(self, other: object) -> bool:
        raise Hidden

    __hash__ = object.__hash__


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
