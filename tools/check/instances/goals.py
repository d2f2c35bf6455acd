"""What an instance must satisfy: a rule's query, with each fact replaced by a way to derive it."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeAlias

from saturant.engine.language import vocabulary as vocab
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
from saturant.engine.language.rulebook import LOGICAL, RuleBook
from saturant.graph.dtypes import ALL, BOOLS, FLOATS, INTEGERS, NUMBERS, SIGNED, UNSIGNED, DType
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.tools.check.instances.branches import RuleBranch, branches_of
from saturant.tools.check.instances.choices import Choices

#: The most facts that one instance derives on the way to those which the rule reads.
MAX_DERIVATIONS = 12

#: The dead ends that one draw may meet, and the paths that are explored in all.
_DEAD_ENDS, _MAX_PATHS = 10, 150

_Path: TypeAlias = tuple[int, ...]
"""Which supplier derives each fact in turn."""

#: The tables that say something of a tensor's type.
_TYPED = (vocab.TYPE, vocab.ITEM)

_I64 = frozenset({DType.i64})

#: The dtypes of a constructor's first tensors. The rest, with its result, share theirs.
_LEADING = {
    **dict.fromkeys(("Take", "Pick"), (_I64, _I64, _I64)),
    "Fit": (_I64, _I64),
    "Select": (_I64, _I64, BOOLS),
    "SortRows": (_I64, NUMBERS),
    "Tally": (_I64, BOOLS, _I64),
    "Pool": (_I64,),
    "Ternary": (BOOLS,),
    "At": (ALL,),
    "TakeAll": (ALL,) * 4,
    "SelectAll": (_I64, _I64, BOOLS, ALL),
}

_DTYPES = {
    **dict.fromkeys(("ReduceMean", "ReduceLogSumExp", "is-float"), FLOATS),
    **{name: cls.dtypes for name, cls in vocab.COMPOSITES.items()},
    **{name: cls.dtypes & ALL for name, cls in vocab.DEFINED.items()},
    **dict.fromkeys(("Contract", "TiledContract", "MatMul", "Conv"), NUMBERS),
    **dict.fromkeys(("Index", "Offsets", "Head", "Positions"), _I64),
    "is-integer": INTEGERS,
    "is-signed": SIGNED,
    "is-unsigned": UNSIGNED,
    "is-bool": BOOLS,
}


def is_fact(atom: RuleAtom) -> bool:
    """Whether it reads or writes a table that rules fill."""
    return atom.symbol.kind in (Kind.RELATION, Kind.FUNCTION) and atom.symbol not in vocab.READ_ONLY


def logical_rules(book: RuleBook) -> Sequence[Rule]:
    return _logical(book.rules)


@lru_cache(8)
def _logical(rules: tuple[Rule, ...]) -> Sequence[Rule]:
    return [rule for rule in rules if LOGICAL.holds(rule)]


def suppliers(symbol: Declaration, book: RuleBook) -> Sequence[tuple[Rule, RuleAtom]]:
    """Each action that asserts a fact, with its rule."""
    return _suppliers(book.rules).get(symbol, ())


@lru_cache(8)
def _suppliers(rules: tuple[Rule, ...]) -> dict[Declaration, list[tuple[Rule, RuleAtom]]]:
    found: dict[Declaration, list[tuple[Rule, RuleAtom]]] = {}
    for rule in _logical(rules):
        for atom in rule.actions:
            found.setdefault(atom.symbol, []).append((rule, atom))
    return found


@dataclass(frozen=True, eq=False)
class Goal:
    """Patterns and helpers, with no facts left among them."""

    nodes: dict[Term, RuleAtom]
    """The pattern that defines each tensor. The other tensors are leaves."""
    helpers: tuple[RuleAtom, ...]
    tensors: tuple[Term, ...]
    constants: frozenset[Term]
    outputs: frozenset[Term]
    actions: tuple[RuleAtom, ...]
    dtypes: dict[Term, frozenset[DType]]
    """For each tensor, a superset of the dtypes that it can have."""
    derived_by: frozenset[Rule]
    ordered: bool
    """Whether it matters in which order the program holds the tensors."""
    contents: tuple[RuleAtom, ...] = ()
    """The atoms that give a constant's elements to helpers."""

    @cached_property
    def branches(self) -> tuple[RuleBranch, ...]:
        return tuple(branches_of(self.nodes.values(), (*self.helpers, *self.actions)))

    @cached_property
    def draft_helpers(self) -> tuple[RuleAtom, ...]:
        """The helpers but for the guards among the branches."""
        guards = {id(branch.atom) for branch in self.branches if branch.is_guard}
        return tuple(atom for atom in self.helpers if id(atom) not in guards)


class Goals:
    """The goals of one rule. They differ in how its facts are derived.

    With `through`, that rule takes part in each derivation.
    """

    def __init__(self, rule: Rule, book: RuleBook, through: Rule | None = None) -> None:
        self._rule, self._book, self._through = rule, book, through
        self._suppliers: dict[Declaration, list[tuple[Rule, RuleAtom, bool]]] = {}
        self._forks: dict[_Path, list[int] | Goal | None] = {}
        """After each path, the suppliers to choose from next, a goal, or a dead end."""

    def draw(self, choices: Choices) -> Goal | None:
        """A goal, or None if only dead ends were met. None of those is entered twice."""
        for attempt in range(_DEAD_ENDS):
            choices.begin("facts", again=attempt > 0)
            path: _Path = ()
            while True:
                if path not in self._forks:
                    self._forks[path] = (
                        self._follow(path) if len(self._forks) < _MAX_PATHS else None
                    )
                found = self._forks[path]
                if not isinstance(found, list) or not found:
                    break
                path += (choices.pick(found),)
            if isinstance(found, Goal):
                return found
            if not path:
                break
            options = self._forks[path[:-1]]
            assert isinstance(options, list)
            options[:] = (number for number in options if number != path[-1])
        return None

    def _ways(self, fact: RuleAtom) -> list[tuple[Rule, RuleAtom, bool]]:
        """Each supplier, and again where a pattern of the rule could stand for one of its own."""
        if fact.symbol not in self._suppliers:
            own = {atom.symbol for atom in self._rule.query if atom.is_constructor}
            self._suppliers[fact.symbol] = [
                (rule, action, shares)
                for rule, action in suppliers(fact.symbol, self._book)
                for shares in (False, True)
                if not shares or any(a.symbol in own for a in _users(rule.query, action))
            ]
        return self._suppliers[fact.symbol]

    def _follow(self, path: _Path) -> list[int] | Goal | None:
        derivation = _Derivation(self._rule)
        for number in path:
            fact = derivation.next_fact()
            assert fact is not None
            if not derivation.derive(fact, *self._ways(fact)[number]):
                return None
        goal, fact = derivation.goal(), derivation.next_fact()
        if goal is None:
            return None
        lacking = None if self._through in goal.derived_by else self._through
        if fact is None:
            return None if lacking else goal
        options = [rule for rule, _, _ in self._ways(fact)]
        weights = _weights(options, len(path) - sum(map(_is_derived, self._rule.query)), lacking)
        return [number for number, weight in enumerate(weights) for _ in range(weight)]


def _is_derived(atom: RuleAtom) -> bool:
    """A tensor is made constant by its leaves, and an absence is left to the e-graph."""
    return is_fact(atom) and not atom.negated and atom.symbol.name != "is-constant"


def _users(atoms: Iterable[RuleAtom], fact: RuleAtom) -> list[RuleAtom]:
    """The patterns that have a tensor of the fact as an operand."""
    return [a for a in atoms if a.is_constructor and not set(a.operands).isdisjoint(fact.args)]


def _weights(options: Sequence[Rule], depth: int, wanted: Rule | None) -> list[int]:
    """How often to derive a fact by each rule. Those that need no other fact end a derivation."""
    if depth >= MAX_DERIVATIONS:
        return []
    ending = [not any(map(_is_derived, rule.query)) for rule in options]
    further = 0 if depth >= 0 and any(ending) else 1
    weights = [1 + 4 * (len(options) - sum(ending)) if ends else further for ends in ending]
    return [
        4 * max(weights) + 1 if r is wanted else w for r, w in zip(options, weights, strict=True)
    ]


class _Derivation:
    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._atoms = list(rule.query)
        self._same: dict[Term, Term] = {}
        self._used: set[Rule] = set()
        self._count = max((variable.number for variable in rule.variables), default=0)

    def next_fact(self) -> RuleAtom | None:
        return next(filter(_is_derived, self._atoms), None)

    def derive(self, fact: RuleAtom, rule: Rule, action: RuleAtom, shares: bool) -> bool:
        """Replace a fact by a copy of a rule that asserts it.

        If it `shares`, its users of the fact's tensors are those that are there already.
        """
        present = _users(self._atoms, fact) if shares else []
        names: dict[Term, Term] = {
            variable: Variable(self._count + number, variable.sort)
            for number, variable in enumerate(rule.variables, 1)
        }
        self._count += len(names)
        self._used.add(rule)
        self._atoms.remove(fact)
        built = (
            atom for atom in rule.actions if atom.symbol.kind is Kind.HELPER or atom.is_constructor
        )
        self._atoms += [_renamed(atom, names) for atom in (*rule.query, *built)]
        pairs = [(fact, action)] + [
            (old, new)
            for new in _users(rule.query, action)
            for old in [atom for atom in present if atom.symbol is new.symbol][:1]
        ]
        return all(self._unify(old.terms, _renamed(new, names).terms) for old, new in pairs)

    def _find(self, term: Term) -> Term:
        while term in self._same:
            term = self._same[term]
        return term

    def _unify(self, first: Sequence[Term], second: Sequence[Term]) -> bool:
        for pair in zip(first, second, strict=True):
            kept, other = sorted(map(self._find, pair), key=lambda term: isinstance(term, Variable))
            if kept != other:
                if isinstance(other, ConstantTerm):
                    return False
                self._same[other] = kept
        return True

    def _resolved(self, atoms: Iterable[RuleAtom]) -> list[RuleAtom]:
        names = {term: self._find(term) for term in self._same}
        return [_renamed(atom, names) for atom in atoms]

    def _merge_twins(self) -> bool:
        """A tensor has one pattern for each constructor, and a position has one tensor."""
        while True:
            self._atoms = self._resolved(self._atoms)
            seen: dict[object, RuleAtom] = {}
            for atom in (a for a in self._atoms if a.is_constructor or a.symbol is vocab.POSITION):
                twin = seen.setdefault((atom.symbol, atom.result), atom)
                if twin.args != atom.args:
                    if not self._unify(twin.args, atom.args):
                        return False
                    break
            else:
                return True

    def goal(self) -> Goal | None:
        if not self._merge_twins():
            return None
        atoms = self._atoms
        nodes = _definitions([atom for atom in atoms if atom.is_constructor])
        if nodes is None:
            return None

        def stated(name: str) -> list[Term]:
            return [a.args[0] for a in atoms if a.symbol.name == name and not a.negated]

        helpers = [a for a in atoms if a.symbol.kind is Kind.HELPER or a.symbol in _TYPED]
        hidden = {t for a in atoms if a.is_constructor for t in a.operands} - _beneath(nodes, nodes)
        mentioned = (t for atom in atoms for t in atom.terms if t.sort is Sort.Tensor)
        tensors = tuple(term for term in dict.fromkeys(mentioned) if term not in hidden)
        weights = [term for term, atom in nodes.items() if atom.symbol.name == "Constant"]
        return Goal(
            nodes=nodes,
            helpers=tuple(helpers),
            tensors=tensors,
            constants=frozenset(
                _beneath([*stated("is-constant"), *stated("contents"), *weights], nodes)
            ),
            outputs=frozenset(stated("is-output")),
            actions=tuple(self._resolved(self._rule.actions)),
            dtypes=_possible_dtypes([*nodes.values(), *helpers], tensors),
            derived_by=frozenset(self._used),
            ordered=any(atom.symbol is vocab.POSITION for atom in atoms),
            contents=tuple(atom for atom in atoms if atom.symbol is vocab.CONTENTS),
        )


def _renamed(atom: RuleAtom, names: dict[Term, Term]) -> RuleAtom:
    result = None if atom.result is None else names.get(atom.result, atom.result)
    args = tuple([names.get(term, term) for term in atom.args])
    if result is atom.result and all(map(operator.is_, args, atom.args)):
        return atom
    return RuleAtom(atom.symbol, args, result, atom.span, atom.negated)


def _beneath(roots: Iterable[Term], nodes: dict[Term, RuleAtom]) -> set[Term]:
    """The roots, and every tensor in their patterns."""
    found, waiting = set(), list(roots)
    while waiting:
        term = waiting.pop()
        if term not in found:
            found.add(term)
            waiting += nodes[term].operands if term in nodes else ()
    return found


def _may_expand(first: RuleAtom, second: RuleAtom) -> bool:
    """Whether the first can be a name for the second. The views expand to a View, and only they."""
    is_view = first.symbol.name in ("Reshape", "Transpose", "Slice", "Broadcast", "Window")
    return first.symbol.name in vocab.NAMED and is_view == (second.symbol.name == "View")


def _definitions(patterns: Sequence[RuleAtom]) -> dict[Term, RuleAtom] | None:
    """One pattern for each tensor, or None if they conflict or a tensor would contain itself.

    Of several a named operation is taken, since its expansion may match the others.
    """
    chosen: dict[Term, RuleAtom] = {}
    for atom in patterns:
        assert atom.result is not None
        if atom.result not in chosen or atom.symbol.name in vocab.NAMED:
            chosen[atom.result] = atom
    for atom in patterns:
        kept = chosen[atom.terms[-1]]
        if atom.symbol is not kept.symbol and not _may_expand(kept, atom):
            return None
    if any(term in _beneath(atom.operands, chosen) for term, atom in chosen.items()):
        return None
    inner = {term for atom in patterns for term in atom.operands}
    reached = _beneath(chosen.keys() - inner, chosen)
    return {term: atom for term, atom in chosen.items() if term in reached}


def _dtype_limits(atom: RuleAtom) -> Iterator[tuple[Sequence[Term], frozenset[DType]]]:
    """Groups of tensors that share a dtype, each with the dtypes that it may be."""
    name, group = atom.symbol.name, [t for t in atom.terms if t.sort is Sort.Tensor]
    function = atom.args[0] if atom.args else None
    if not atom.is_constructor:
        if name == "dtype" and isinstance(atom.result, ConstantTerm):
            yield group, frozenset({atom.result.value})
        elif name in _DTYPES:
            yield group, ALL - _DTYPES[name] if atom.negated else _DTYPES[name]
    elif name in ("Gather", "Scatter"):
        yield [group.pop(1)], INTEGERS
        yield group, ALL
    elif name in ("ArgMax", "ArgMin", "ArgSort", "Trilu"):
        yield [group.pop(1)], _I64
        yield group, ALL
    elif name == "BitCast":
        yield from (([tensor], ALL - BOOLS) for tensor in group)
    elif name == "GridSample":
        yield [group.pop(1)], FLOATS
        yield group, ALL
    elif name in ("QuantizeLinear", "DequantizeLinear"):
        x, scale, zero, result = group
        real, whole = (x, result) if name == "QuantizeLinear" else (result, x)
        yield [real, scale], FLOATS
        yield [whole, zero], INTEGERS
    elif name == "Search":
        yield [group.pop()], _I64
        yield group, NUMBERS
    elif name in _LEADING:
        yield from (([group.pop(0)], allowed) for allowed in _LEADING[name])
        yield group, ALL
    elif isinstance(function, ConstantTerm) and function.sort is Sort.Function:
        if FUNCTIONS[function.value].predicate:
            yield [group.pop()], BOOLS
        yield group, FUNCTIONS[function.value].dtypes
    elif name not in vocab.GENERIC.values():
        yield group, _DTYPES.get(name, ALL)


def _possible_dtypes(
    atoms: Sequence[RuleAtom], tensors: Sequence[Term]
) -> dict[Term, frozenset[DType]]:
    halves = (x.args[0] for x in atoms if x.symbol.name == "is-half" and not x.negated)
    possible = dict.fromkeys(tensors, ALL) | dict.fromkeys(halves, frozenset({DType.f16}))
    limits = [limit for atom in atoms for limit in _dtype_limits(atom)]
    while True:
        before = dict(possible)
        for group, allowed in limits:
            shared = allowed.intersection(*(possible.get(term, ALL) for term in group))
            possible |= dict.fromkeys(group, shared)
        if possible == before:
            return possible
