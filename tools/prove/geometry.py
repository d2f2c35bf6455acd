"""One choice of ranks, axes and steps for a rule, with symbolic extents. Dtypes play no part."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import z3

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Kind, RuleAtom, Sort, Term
from saturant.tools.prove import indexing
from saturant.tools.prove.indexing import Numbers, SymbolicMap, equal
from saturant.tools.prove.outcome import Unencodable
from saturant.tools.prove.pattern import (
    VIEWS,
    Bindings,
    Explorer,
    Hidden,
    NoMatch,
    Partial,
    Pattern,
    call_helper,
)

STEPS = (1, -1, 2, -2)
_LEAST_RANK_BOUND = 3

#: What helpers mean on symbolic extents. A tensor argument is its shape.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "shape": lambda x: x,
    "dims": lambda *sizes: sizes,
    "dim": lambda x, axis: x[_plain(axis)] if -len(x) <= _plain(axis) < len(x) else None,
    "elements": math.prod,
    "with-dim": lambda x, axis, size: (
        indexing.replaced(x, axis, size) if 0 <= _plain(axis) < len(x) else None
    ),
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a / _positive(b),
    "%": lambda a, b: a % _positive(b),
    "min": lambda a, b: z3.If(a <= b, a, b),
    "max": lambda a, b: z3.If(a >= b, a, b),
    "domain": lambda map: map.domain,
    "compose": indexing.compose,
    "identity-map": indexing.identity,
    "reshape-map": indexing.reshape,
    "transpose-map": indexing.transpose,
    "broadcast-map": indexing.broadcast,
    "slice-map": lambda x, axis, start, step, extent: indexing.slice_(
        x, _plain(axis), start, _plain(step), extent
    ),
}
_GUARDS: dict[str, Callable[..., Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "!=": lambda a, b: z3.Not(z3.And(equal(a, b))) if isinstance(a, tuple) else a != b,
    "is-identity": lambda map: _obeys(
        map, z3.And(equal(map.domain, map.source)), lambda i, j: z3.And(equal(i, j))
    ),
    "is-reshape": lambda map: _obeys(
        map,
        math.prod(map.domain) == math.prod(map.source),
        lambda i, j: indexing.flatten(i, map.domain) == indexing.flatten(j, map.source),
    ),
}


def _plain(number: Any) -> int:
    if not isinstance(number, int):
        raise Hidden
    return number


def _positive(number: Any) -> int:
    return _plain(number if _plain(number) > 0 else None)


def _obeys(map: SymbolicMap, condition: Any, law: Callable[[Numbers, Numbers], Any]) -> Any:
    map.laws.append(law)
    return condition


def _is_symbolic(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_symbolic, value))
    return isinstance(value, SymbolicMap) or z3.is_expr(value)


def rank_bound(pattern: Pattern) -> int:
    """The greatest rank that is tried: enough for each list of axes or sizes that is written."""
    lengths = [len(atom.args) for atom in pattern.atoms if atom.symbol.name in ("axes", "dims")]
    ranks = (atom.result for atom in pattern.atoms if atom.symbol.name == "rank")
    written = [int(rank.value) for rank in ranks if isinstance(rank, ConstantTerm)]
    return max([_LEAST_RANK_BOUND, *lengths, *written])


class Geometry:
    """Raises `NoMatch` where ranks alone keep the rule from firing.

    In an elementwise rule a shape is one number, which stands for the whole of it. With
    `named_maps` a view's map is that of a named view and not arbitrary, so it can be replayed.
    """

    def __init__(self, pattern: Pattern, named_maps: bool, choose: Explorer) -> None:
        self.values = Bindings()
        """Attributes, and the shape of each tensor."""
        self.maps: dict[Term, SymbolicMap] = {}
        """The map through which each view reads."""
        self.chosen: list[Term] = []
        self.extents: list[Any] = []
        self.assumptions: list[Any] = []
        self.obligations: list[Any] = []
        """What must hold for the right side to be well-typed."""
        self.is_ill_typed = False
        self._pattern, self._named_maps, self._choose = pattern, named_maps, choose
        self._acting = False
        for atom in pattern.query:
            self._step(atom)
        self._acting = True
        for atom in pattern.actions:
            if not self.is_ill_typed:
                self._step(atom)

    def _assume(self, conditions: list[Any]) -> None:
        if any(condition is False for condition in conditions):
            raise NoMatch
        self.assumptions += [condition for condition in conditions if condition is not True]

    def _require(self, conditions: list[Any]) -> None:
        """Take the type rule of a pattern for granted, and leave that of a result to prove."""
        if not self._acting:
            return self._assume(conditions)
        self.is_ill_typed |= any(condition is False for condition in conditions)
        self.obligations += [condition for condition in conditions if condition is not True]
        return None

    def _bind(self, term: Term, value: Any) -> None:
        if not self.values.knows(term):
            self.values[term] = value
        elif isinstance(value, tuple):
            self._assume(equal(self.values[term], value))
        elif isinstance(value, SymbolicMap):
            held = self.values[term]
            self._assume(equal(held.domain, value.domain) + equal(held.source, value.source))
            if value.recipe:  # A composition may hold the very map that it is said to equal.
                held.laws.append(lambda i, j: _agrees(value, i, j))
        else:
            self._assume([self.values[term] == value])

    def _sizes(self, count: int) -> Numbers:
        sizes = indexing.fresh(count)
        self.extents += sizes
        self._assume([size >= 0 for size in sizes])
        return sizes

    def _shape(self) -> Numbers:
        if self._pattern.is_elementwise:
            return self._sizes(1)
        return self._sizes(self._choose(range(rank_bound(self._pattern) + 1)))

    def _free(self, parameter: str, term: Term, source: Numbers) -> Any:
        """Any value that a constructor's parameter can have, for an operand of shape `source`."""
        if parameter == "shape":
            return self._shape()
        if parameter == "order":
            return self._choose(list(itertools.permutations(range(len(source)))))
        if parameter in ("axis", "step"):
            return self._choose(STEPS if parameter == "step" else range(len(source)))
        if parameter == "start":
            return z3.FreshInt()
        if parameter == "extent":
            return self._sizes(1)[0]
        if not self._named_maps:
            return indexing.arbitrary(repr(term), source, self._shape())
        name = self._choose(list(indexing.NAMED))
        fields = vocab.TABLES[name].parameters[:-1]
        return indexing.NAMED[name](source, *(self._free(f, term, source) for f, _ in fields))

    def _step(self, atom: RuleAtom) -> None:
        for leaf in atom.operands:
            if leaf not in self.values and leaf in self._pattern.leaves:
                self.values[leaf] = self._shape()
        if atom.symbol is vocab.UNION:
            self._require(equal(*(self.values[side] for side in atom.args)))
        elif atom.is_constructor:
            assert atom.result is not None
            self._bind(atom.result, self._construct(atom))
        elif atom.symbol.kind is Kind.HELPER and self.values.knows(*atom.args):
            with suppress(Hidden):
                self._ask(atom)

    def _attributes(self, atom: RuleAtom, source: Numbers) -> list[Any]:
        found = []
        for (parameter, sort), term in zip(atom.symbol.parameters, atom.attributes, strict=False):
            if sort in (Sort.Function, Sort.Scalar):
                continue
            if not self.values.knows(term):
                if self._acting:
                    raise Unencodable(f"the {parameter} of {atom.symbol.name} cannot be encoded")
                self.values[term] = self._free(parameter, term, source)
                self.chosen.append(term)
            if parameter in ("axis", "step") and not isinstance(self.values[term], int):
                raise Unencodable(f"the {parameter} of {atom.symbol.name} depends on a size")
            found.append(self.values[term])
        return found

    def _construct(self, atom: RuleAtom) -> Numbers:
        name, shapes = atom.symbol.name, [self.values[x] for x in atom.operands]
        given = self._attributes(atom, shapes[0] if shapes else ())
        if name == "Splat":
            self._require([n >= 0 for n in given[0]])
            return tuple(given[0])
        if name in VIEWS:
            map = given[0] if name == "View" else indexing.NAMED[name](shapes[0], *given)
            self._require(map.conditions + equal(map.source, shapes[0]))
            self.maps.setdefault(atom.terms[-1], map)
            return tuple(map.domain)
        if name == "Concat":
            (a, b), (axis,) = shapes, given
            if not 0 <= axis < len(a) == len(b):
                self._require([False])
                return ()
            self._require(equal(a, indexing.replaced(b, axis, a[axis])))
            return indexing.replaced(a, axis, a[axis] + b[axis])
        self._require([c for other in shapes[1:] for c in equal(shapes[0], other)])
        return tuple(shapes[0])

    def _ask(self, atom: RuleAtom) -> None:
        """Apply a helper. One that cannot be encoded raises `Hidden`, and says nothing."""
        name, args = atom.symbol.name, [self.values[term] for term in atom.args]
        if self._pattern.is_elementwise and name != "shape":
            raise Hidden
        plain = [
            Partial(rank=len(value)) if term.sort is Sort.Tensor else value
            for term, value in zip(atom.args, args, strict=True)
        ]
        try:
            if any(map(_is_symbolic, plain)):
                raise Hidden
            result = call_helper(atom, plain)
        except Hidden:
            result = self._encode(atom, args)
        else:
            if atom.symbol.result is Sort.Map:
                raise Hidden
        if atom.result is not None:
            self._bind(atom.result, result)

    def _encode(self, atom: RuleAtom, args: list[Any]) -> Any:
        name = atom.symbol.name
        # A guard that fails on symbolic sizes is only unproven, so its negation says nothing.
        if atom.negated or any(isinstance(arg, float) for arg in args):
            raise Hidden
        if name in _GUARDS and not (name == "!=" and isinstance(args[0], SymbolicMap)):
            return self._assume([_GUARDS[name](*args)])
        if name not in _FUNCTIONS:
            raise Hidden
        result = _FUNCTIONS[name](*args)
        if result is None or (
            isinstance(result, SymbolicMap) and any(c is False for c in result.conditions)
        ):
            raise NoMatch
        if name == "compose":
            self._assume(result.conditions)
        return result


def _agrees(map: SymbolicMap, index: Numbers, found: Numbers) -> Any:
    """That `map` takes `index` to `found`."""
    notes: list[Any] = []
    return z3.And(*equal(map(index, notes.append), found), *notes)
