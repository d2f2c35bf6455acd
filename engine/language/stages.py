"""Splits a rule into what egglog matches and what the engine computes.

egglog holds every plain value as an integer, and knows nothing of types or index maps. Each run
of helpers in a rule becomes a `Question`: egglog posts its inputs, the engine answers between
iterations, and the rest of the rule joins with the answers. The last question also types
everything that the actions build, so nothing ill-typed ever enters the e-graph.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import ConstantTerm, Kind, Rule, RuleAtom, Sort, Term, Variable
from saturant.graph.errors import ModelError, RuleError
from saturant.graph.ops.base import infer
from saturant.graph.records import dataclass


@dataclass(frozen=True, eq=False)
class Question:
    """Helper calls and type rules. A tensor variable stands for its type here."""

    rule: Rule
    guards: tuple[RuleAtom, ...]
    actions: tuple[RuleAtom, ...]
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]

    @cached_property
    def reads_contents(self) -> bool:
        return any(x.sort is Sort.Contents for x in self.inputs)

    def answer(self, inputs: Sequence[Any]) -> list[Any] | None:
        """The outputs, or None if the rule does not fire for these inputs."""
        values: dict[Term, Any] = dict(zip(self.inputs, inputs, strict=True))
        rule = self.rule.written
        for atom in self.guards + self.actions:
            try:
                if not step(rule, atom, values):
                    return None
            except (RuleError, MemoryError):
                raise
            except Exception as error:
                cause = f"{atom.symbol.name} fails: {str(error) or type(error).__name__}"
                raise atom.span.error(f"in rule {rule.name!r}, {cause}") from error
        return [values[variable] for variable in self.outputs]


@dataclass(frozen=True)
class Absences:
    """Negated relations. egglog marks a row as absent when asked, and a real row overrides it."""

    atoms: tuple[RuleAtom, ...]


Stage: TypeAlias = RuleAtom | Question | Absences
Reader: TypeAlias = Callable[[Question, Sequence[Any]], list[Any] | None]
"""Takes the place of `Question.answer`, for those about the elements of constants."""


def step(rule: Rule, atom: RuleAtom, values: dict[Term, Any]) -> bool:
    """Evaluate a helper, or type a built tensor or a union. False if the rule does not fire."""
    args = [term.value if isinstance(term, ConstantTerm) else values[term] for term in atom.args]
    if atom.symbol is vocab.UNION:
        if args[0] != args[1]:
            raise atom.span.error(f"rule {rule.name!r} unites {args[0]} with {args[1]}")
        return True
    assert atom.symbol.call is not None
    if atom.symbol.kind is Kind.CONSTRUCTOR:
        count = len(args) - atom.symbol.sorts.count(Sort.Tensor)
        try:
            op = atom.symbol.call(*args[:count])
            if not op.lists and any(x.is_list for x in args[count:]):
                return False  # A variable that matches any tensor does not mean a list.
            result = infer(op, args[count:])
        except ModelError as error:
            raise atom.span.error(f"rule {rule.name!r} builds an ill-typed {error}") from None
    else:
        try:
            result = atom.symbol.call(*args)
        except (ArithmeticError, LookupError, ValueError):
            result = None  # Arguments that do not fit each other have no answer.
    if atom.result is None:
        return bool(result) != atom.negated
    if result is None:
        return False
    if isinstance(atom.result, ConstantTerm):
        return bool(atom.result.value == result)
    return bool(values.setdefault(atom.result, result) == result)


def is_typed_action(atom: RuleAtom) -> bool:
    """Whether the engine has a part in an action."""
    if atom.symbol is vocab.UNION:
        return atom.args[0].sort is Sort.Tensor
    return atom.symbol.kind is Kind.HELPER or atom.symbol.name in vocab.TENSOR_CONSTRUCTORS


@lru_cache(1 << 12)
def stages_of(rule: Rule) -> tuple[Stage, ...]:
    """The rule's query, with each helper put off for as long as no table needs its result."""
    stages: list[Stage] = []
    bound: set[Term] = set()
    pending: list[RuleAtom] = []
    absent: list[RuleAtom] = []

    def ask(actions: tuple[RuleAtom, ...] = ()) -> None:
        variables = dict.fromkeys(v for atom in (*pending, *actions) for v in atom.variables())
        inputs = tuple(v for v in variables if v in bound)
        outputs = tuple(v for v in variables if v not in bound)
        if pending or actions:
            stages.append(Question(rule, tuple(pending), actions, inputs, outputs))
        bound.update(outputs)
        pending.clear()

    for atom in rule.query:
        if atom.symbol.kind is Kind.HELPER:
            pending.append(atom)
            continue
        if any(a.result not in bound and a.result in atom.terms for a in pending):
            ask()
        if atom.negated:
            absent.append(atom)
        else:
            stages.append(atom)
            bound.update(atom.variables())
    if absent:
        stages.append(Absences(tuple(absent)))
    ask(tuple(filter(is_typed_action, rule.actions)))
    return tuple(stages)


@lru_cache(1 << 12)
def replaced_terms(rule: Rule) -> tuple[Variable, ...]:
    """The tensors that a rule matches, and then unites with others."""
    matched = {variable for atom in rule.query for variable in atom.variables()}
    unions = (atom for atom in rule.actions if atom.symbol is vocab.UNION)
    united = dict.fromkeys(variable for atom in unions for variable in atom.variables())
    return tuple(x for x in united if x.sort is Sort.Tensor and x in matched)


def guarded_terms(rule: Rule) -> tuple[Variable, ...]:
    """The operations that must not be sensitive for a rule to fire: those that it rewrites.

    The built-in rules of `precision` lower it on request, or add a quantised model's bytes exactly.
    """
    is_free = rule.promise == "exact" or (rule.builtin and rule.family == "precision")
    operations = {atom.result for atom in rule.query if atom.symbol.kind is Kind.CONSTRUCTOR}
    replaced = () if is_free else replaced_terms(rule)
    return tuple(x for x in replaced if x in operations) or replaced
