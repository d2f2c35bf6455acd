"""Finds types and attributes that meet a goal.

Patterns are filled in from the result downwards. After each, every helper whose arguments are
known is evaluated, and every equation with one unknown is solved. A contradiction tries the
pattern again, and then the one before it.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import numbers
from saturant.engine.language.helpers.tensors import scalar
from saturant.engine.language.model import ConstantTerm, Rule, RuleAtom, Term, Variable
from saturant.engine.language.stages import is_typed_action, step
from saturant.engine.tolerance.columns import STEPS
from saturant.engine.tolerance.definitions import operation, value_of
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, Scalar
from saturant.graph.errors import ModelError, RuleError
from saturant.graph.ops.base import infer
from saturant.graph.ops.core import Constant, Input, SetEncoding
from saturant.graph.ops.lists import ListType, Pack
from saturant.graph.ops.row_steps import RowStep
from saturant.graph.sizes.expr import evaluate
from saturant.graph.types import TensorType
from saturant.tools.check.instances.choices import Choices, Dial, Pins, Recipe
from saturant.tools.check.instances.elements import draw_elements
from saturant.tools.check.instances.goals import Goal
from saturant.tools.check.instances.palette import (
    MAX_RANK,
    SYMBOLS,
    Palette,
    PatternRequest,
    Theme,
    Typical,
)
from saturant.tools.check.instances.proposals import PROPOSALS, propose

Values: TypeAlias = dict[Term, Any]
"""What is known of each variable. Of a tensor, its type."""

#: Proposals for one pattern, how many of them are followed up, and proposals in all.
_TRIES, _DESCENTS, _FUEL_PER_PATTERN = 8, 2, 10

#: The same where pins are set in a recipe that has worked. They suit it soon or never.
_PINNED_FUEL = 3

_TYPICAL = Typical.fromkeys(SYMBOLS, 5)


def _other(solve: Callable[[Any, Any], Any], solve_second: Callable[[Any, Any], Any]) -> Any:
    def inverse(result: Any, a: Any, b: Any) -> Sequence[Any] | None:
        if a is None and b is None:
            return None
        return (solve(result, b), b) if a is None else (a, solve_second(result, a))

    return inverse


#: A helper's arguments from its result and those that are known, or None if it is too early.
_INVERSES: dict[str, Callable[..., Sequence[Any] | None]] = {
    **dict.fromkeys(("cast-dtype", "cast-to", "relettered"), lambda result, _: (result,)),
    **dict.fromkeys(("dims", "axes"), lambda result, *_: result),
    "+": _other(numbers.subtract, numbers.subtract),
    "-": _other(numbers.add, lambda result, a: numbers.subtract(a, result)),
    "*": _other(numbers.divide, numbers.divide),
}


def _resized(x: TensorType, size: Any, axis: Any) -> TensorType:
    if not isinstance(axis, int) or not -x.rank <= axis < x.rank or isinstance(size, float):
        return x
    return replace(x, shape=tuple(size if i == axis % x.rank else n for i, n in enumerate(x.shape)))


def _ranked(x: TensorType, rank: Any) -> TensorType:
    if not isinstance(rank, int) or not 0 <= rank <= MAX_RANK:
        return x
    padded = (2,) * rank + x.shape
    return replace(x, shape=padded[len(padded) - rank :])


#: A type changed so that a helper of it gives a result, with the helper's other arguments.
_CONFORMERS: dict[str, Callable[..., TensorType]] = {
    "rank": _ranked,
    "dim": _resized,
    "shape": lambda x, shape: replace(x, shape=shape),
    "dtype": lambda x, dtype: replace(x, dtype=dtype),
    "type": lambda x, whole: whole,
}


@dataclass(frozen=True, eq=False)
class Instance:
    """A well-typed left side that is expected to meet the rule's guards."""

    goal: Goal
    values: Values
    """Those of the actions too, as far as they are well typed."""
    recipe: Recipe
    order: Sequence[Term]
    """The tensors, as they are built."""
    elements: Mapping[Term, Array] = field(default_factory=dict, kw_only=True)
    """The elements of the constants at which the rule looks."""
    pins: Pins = field(default_factory=dict, kw_only=True)
    dials: Mapping[Dial, Any] = field(default_factory=dict, kw_only=True)

    @property
    def length(self) -> int:
        """How long its first symbolic size and its longest row get in some trials, or 0."""
        return int(self.pins.get("length", 0))

    @cached_property
    def types(self) -> dict[Term, TensorType]:
        """Those of the left side's tensors, lists aside."""
        return {term: x for term in self.goal.tensors if not (x := self.values[term]).is_list}

    @cached_property
    def largest(self) -> int:
        """The elements of its largest tensor."""
        return max((evaluate(x.elements, _TYPICAL) for x in self.types.values()), default=0)

    @property
    def is_static(self) -> bool:
        return all(x.is_static for x in self.types.values())

    @property
    def weight(self) -> int:
        """How many tensors the two sides have."""
        return len(self.goal.tensors) + sum(atom.is_constructor for atom in self.goal.actions)

    @property
    def key(self) -> object:
        elements = tuple(x.tobytes() for x in self.elements.values())
        return self.goal, frozenset(self.values.items()), tuple(self.order), elements, self.length

    @property
    def size(self) -> tuple[int, ...]:
        """What shrinking reduces."""
        types = [self.values[term] for term in self.goal.tensors]
        elements = sum(evaluate(x.elements, _TYPICAL) + x.rank + (not x.is_static) for x in types)
        taken = sum(number or 0 for numbers in self.recipe.values() for number in numbers)
        return len(types), elements + self.length, taken

    def add_to(self, builder: Builder) -> dict[Term, int]:
        """Build its tensors, on leaves of their own."""
        built: dict[Term, int] = {}

        def build(term: Term) -> int:
            if term not in built:
                atom = self.goal.nodes.get(term)
                if atom is None and isinstance(self.values[term], ListType):
                    built[term] = pack(term, self.values[term].items)
                elif atom is None or atom.symbol.name in ("Input", "Constant"):
                    built[term] = add_leaf(builder, self.values[term], term in self.goal.constants)
                else:
                    operands = map(build, atom.operands)
                    built[term] = builder.add(operation(atom, self.values), *operands)
            return built[term]

        def pack(term: Term, types: Sequence[TensorType]) -> int:
            rows = (a.args for a in self.goal.helpers if a.symbol is vocab.ITEM and not a.negated)
            named = {value_of(i, self.values): x for whole, i, x in rows if whole == term}
            items = (
                build(named[at]) if at in named else add_leaf(builder, x, False)
                for at, x in enumerate(types)
            )
            return builder.add(Pack(len(types)), *items)

        return {term: build(term) for term in self.order}


def add_leaf(builder: Builder, wanted: TensorType, constant: bool) -> int:
    """A new input or constant, whose elements are chosen later."""
    plain, number = replace(wanted, encoding=None), len(builder.nodes)
    leaf = builder.add(Constant(str(number), plain) if constant else Input(number, plain))
    return builder.add(SetEncoding(wanted.encoding), leaf) if wanted.encoding else leaf


def unsupported(rule: Rule) -> list[str]:
    """The constructors in a rule's patterns for which no instance can be proposed."""
    return sorted(
        {atom.symbol.name for atom in rule.query if atom.is_constructor} - PROPOSALS.keys()
    )


class InstanceSolver:
    """One attempt at an instance, or at a draft, for which no guard on sizes need hold."""

    def __init__(
        self, rule: Rule, goal: Goal, theme: Theme, choices: Choices, is_draft: bool = False
    ) -> None:
        self._rule, self._goal, self._theme, self._choices = rule, goal, theme, choices
        self._draw, self._is_draft = Palette(choices, theme), is_draft
        is_replay = choices.pins and choices.has_recipe
        self._fuel = (_PINNED_FUEL if is_replay else _FUEL_PER_PATTERN) * (len(goal.nodes) + 1)
        self._most = math.inf if is_draft else theme.max_elements(choices.pins)
        self._atoms = goal.draft_helpers if is_draft else goal.helpers
        self._helpers: dict[Term, list[RuleAtom]] = defaultdict(list)
        """Those that have a result, by their first argument."""
        for atom in self._atoms:
            if atom.result is not None and atom.args:
                self._helpers[atom.args[0]].append(atom)

    def solve(self) -> Instance | None:
        goal, choices = self._goal, self._choices
        values: Values = {}
        waiting = self._propagate(values, [*self._atoms, *goal.nodes.values()])
        found = None if waiting is None else self._search(values, waiting)
        if found is None:
            return None
        choices.begin("elements")
        numbers = self._theme.numbers
        elements = (
            {} if self._is_draft else draw_elements(self._rule, goal, found, numbers, choices)
        )
        if elements is None:
            return None
        choices.begin("order")
        order = choices.shuffled(goal.tensors) if goal.ordered else goal.tensors
        return Instance(
            goal,
            found,
            choices.taken,
            order,
            elements=elements,
            pins=choices.pins,
            dials=choices.dials,
        )

    def _search(self, values: Values, waiting: list[RuleAtom]) -> Values | None:
        term = self._next(values, waiting)
        if term is None:
            return values if self._acts(values) or self._is_draft else None
        descents = 0
        for attempt in range(_TRIES):
            self._fuel -= 1
            if self._fuel < 0 or descents == _DESCENTS:
                break
            self._choices.begin(term.number, again=attempt > 0)
            trial = dict(values)
            try:
                rest = self._propagate(trial, waiting) if self._fill(term, trial) else None
            except ModelError:
                continue
            if rest is not None:
                descents += 1
                if (found := self._search(trial, rest)) is not None:
                    return found
        return None

    def _next(self, values: Values, waiting: list[RuleAtom]) -> Variable | None:
        """The most constrained pattern whose type is wanted, or else a root or a lone tensor."""
        nodes = [atom for atom in waiting if atom.is_constructor]
        candidates = [atom for atom in nodes if atom.result in values]
        if not candidates:
            inner = {term for atom in nodes for term in atom.args}
            candidates = [atom for atom in nodes if atom.result not in inner]
        if candidates:
            term = max(candidates, key=lambda a: sum(t in values for t in a.args)).result
        else:
            term = next((term for term in self._goal.tensors if term not in values), None)
        assert not isinstance(term, ConstantTerm)
        return term

    def _fill(self, term: Variable, values: Values) -> bool:
        """Give values to the open arguments of a tensor's pattern, or a type to a lone tensor."""
        atom = self._goal.nodes.get(term)
        operands = atom.operands if atom else ()
        result = values.get(term) or self._suggestion(term, operands, values)
        if atom is None:
            values[term] = result
            return self._fits(term, result)
        known = [value_of(argument, values) for argument in atom.args]
        if atom.symbol.name == "Splat" and known[0] is None:
            known[0] = self._demanded_scalar(atom.args[0], result, values)
        if atom.symbol.name in ("Head", "Take") and known[0] is None:
            known[0] = self._demanded_step(atom.args[0], values)
        dtypes = [self._goal.dtypes[operand] for operand in operands]
        request = PatternRequest(result, known, term not in values, dtypes)
        proposed = propose(atom.symbol.name, self._draw, request)
        if proposed is None:
            return False
        for argument, have, value in zip(atom.args, known, proposed, strict=True):
            if isinstance(argument, Variable) and argument not in values:
                value = value if have is None else have
                if argument in operands:
                    value = self._conformed(argument, value, values)
                    if not self._fits(argument, value):
                        return False
                values[argument] = value
        return True

    def _suggestion(self, term: Term, operands: Sequence[Term], values: Values) -> TensorType:
        """A type for a tensor that nothing uses. It often takes after one that has a type."""
        draw, dtypes = self._draw, self._goal.dtypes[term]
        others, likes = (
            [values[x] for x in terms if x in values and not values[x].is_list]
            for terms in (self._goal.tensors, operands)
        )
        like = likes[-1] if likes else draw.pick(others) if others and draw.chance(2) else None
        dtype = like.dtype if like and like.dtype in dtypes else draw.dtype(dtypes)
        shape = list(like.shape if like else draw.shape())
        if like and shape and draw.chance(2):
            shape[draw.pick(range(len(shape)))] = draw.size()
        return self._conformed(term, TensorType(dtype, tuple(shape)), values)

    def _demands(self, term: Term, values: Values) -> list[RuleAtom]:
        """The helpers of an open variable whose results are known already."""
        return [a for a in self._helpers[term] if value_of(a.terms[-1], values) is not None]

    def _conformed(self, term: Term, x: TensorType, values: Values) -> TensorType:
        demands = self._demands(term, values)
        for name, conform in _CONFORMERS.items() if demands else ():
            for atom in demands:
                if atom.symbol.name == name:
                    x = conform(x, *(value_of(t, values) for t in (atom.terms[-1], *atom.args[1:])))
        return x

    def _demanded_scalar(self, term: Term, like: TensorType, values: Values) -> Scalar | None:
        for atom in self._demands(term, values):
            if atom.symbol.name == "number":
                number = value_of(atom.terms[-1], values)
                return scalar(self._draw.pick((0.0, -0.0)) if number == 0 else number, like)
        return None

    def _demanded_step(self, term: Term, values: Values) -> RowStep | None:
        parts = {
            atom.symbol.name.removeprefix("step-"): value_of(atom.terms[-1], values)
            for atom in self._demands(term, values)
            if atom.symbol.name in ("step-length", "step-index")
        }
        return replace(self._draw.pick(STEPS), **parts) if parts else None

    def _fits(self, term: Term, x: TensorType) -> bool:
        if x.dtype not in self._goal.dtypes[term] or x.rank > MAX_RANK:
            return False
        if term in self._goal.constants and not x.is_static:
            return False
        sizes = [evaluate(size, _TYPICAL) for size in x.shape]
        count = math.prod(size or 1 for size in sizes)
        return min(sizes, default=0) >= 0 and count <= self._most

    def _propagate(self, values: Values, atoms: list[RuleAtom]) -> list[RuleAtom] | None:
        """Settle what can be settled. Returns the rest, or None at a contradiction."""
        while True:
            rest, count = [], len(values)
            for atom in atoms:
                if atom.is_constructor and value_of(atom.args[-1], values) is None:
                    rest.append(atom)  # Most patterns of a long rule wait, so this is a shortcut.
                    continue
                args = [value_of(term, values) for term in atom.args]
                if atom.symbol is vocab.ITEM and args[0] is not None and args[1] is not None:
                    if not _has_item(atom, args, values):
                        return None
                    continue
                if not any(arg is None for arg in args):
                    if not self._holds(atom, args, values):
                        return None
                    continue
                rest.append(atom)
                if atom.symbol.name in _INVERSES and not _invert(atom, args, values):
                    return None
            if len(values) == count:
                return rest
            atoms = rest

    def _holds(self, atom: RuleAtom, args: list[Any], values: Values) -> bool:
        if atom.symbol is vocab.TYPE:
            return bool(values.setdefault(atom.terms[-1], args[0]) == args[0])
        if not atom.is_constructor:
            return step(self._rule, atom, values)
        try:
            result = infer(operation(atom, values), args[len(atom.attributes) :])
        except ModelError:
            return False
        term = atom.terms[-1]
        if term in values:
            return bool(values[term] == result)
        values[term] = result
        return self._fits(term, result)

    def _acts(self, values: Values) -> bool:
        """Whether the helpers among the actions have answers. An ill-typed result is wanted."""
        if self._is_draft and all(branch.is_guard for branch in self._goal.branches):
            return True
        try:
            actions = filter(is_typed_action, self._goal.actions)
            return all(step(self._rule, atom, values) for atom in actions)
        except (RuleError, KeyError):
            return True  # KeyError: a variable that only the e-graph can bind.


def _has_item(atom: RuleAtom, args: list[Any], values: Values) -> bool:
    """Give an item the type that its list says. An absence is left to the e-graph."""
    whole, at = args[:2]
    if atom.negated:
        return True
    if not (whole.is_list and isinstance(at, int) and 0 <= at < len(whole.items)):
        return False
    return bool(values.setdefault(atom.args[2], whole.items[at]) == whole.items[at])


def _invert(atom: RuleAtom, args: list[Any], values: Values) -> bool:
    """Solve a helper for its arguments, if its result is known. False if it has no solution."""
    result = value_of(atom.terms[-1], values)
    solved = None if result is None else _INVERSES[atom.symbol.name](result, *args)
    if solved is None:
        return True
    if len(solved) != len(args):
        return False
    for term, value in zip(atom.args, solved, strict=True):
        if isinstance(term, Variable) and value is not None:
            values.setdefault(term, value)
    return True
