"""Rules after checking: a flat query of atoms, and a list of actions."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import field
from functools import cached_property
from typing import Any, TypeAlias

from saturant.engine.language.families import Family
from saturant.engine.language.syntax import SourceSpan, Syntax
from saturant.graph.records import dataclass

PROMISES = ("exact", "rounding", "fast")
"""From the strongest to the weakest."""


class Sort(enum.Enum):
    """What a term stands for. The value says so in words."""

    Tensor = "a tensor"
    Memory = "a tensor in memory"
    Kernel = "a kernel"
    Frame = "a kernel's loop structure"
    Element = "an element computed or loaded in a kernel"
    Number = "a number or a symbolic size"
    Shape = "a shape"
    Axes = "a list of axes"
    DType = "a dtype"
    Function = "an elementwise function"
    Scalar = "a value with its dtype"
    Map = "an index map"
    Loops = "a set of loop variables"
    Contraction = "a contraction's letters"
    Encoding = "an encoding"
    Sampling = "the finer points of a Resize"
    Step = "what a jagged operation does to a row"
    Steps = "a list of steps"
    Task = "work for a library"
    Type = "a tensor's type"
    Contents = "a constant's elements"
    Text = "a string"
    Parts = "the parts of a list, as a rule matched them"

    __hash__ = object.__hash__  # An enum's own is written in Python.

    @cached_property
    def is_class(self) -> bool:
        """Whether its terms are e-classes. Terms of the other sorts are plain values."""
        return self.name in ("Tensor", "Memory", "Kernel", "Frame", "Element", "Parts")

    @cached_property
    def is_of_kernels(self) -> bool:
        """Whether only the kernel e-graph has it."""
        return self.is_class and self not in (Sort.Tensor, Sort.Parts)


class Kind(enum.Enum):
    CONSTRUCTOR = "constructor"
    RELATION = "relation"
    FUNCTION = "function"
    HELPER = "helper"
    """Computed by the engine from plain values. It sees a tensor's type and nothing else of it."""
    PRIMITIVE = "primitive"


@dataclass(frozen=True, eq=False)
class Declaration:
    """A name that rules can call."""

    name: str
    kind: Kind
    parameters: tuple[tuple[str, Sort], ...]
    result: Sort | None
    doc: str
    call: Callable[..., Any] | None = None
    """A helper's meaning: None or False is no answer. A tensor constructor's makes its `Op`."""
    variadic: bool = False
    merge: str = ""
    span: SourceSpan | None = None

    @cached_property
    def sorts(self) -> tuple[Sort, ...]:
        return tuple(sort for _, sort in self.parameters)

    @cached_property
    def columns(self) -> tuple[Sort, ...]:
        return (*self.sorts, self.result) if self.result else self.sorts


@dataclass(frozen=True, eq=False)
class Macro:
    """A name that stands for its body, in patterns and results alike."""

    name: str
    parameters: tuple[str, ...]
    body: Syntax
    doc: str
    span: SourceSpan


@dataclass(frozen=True)
class Variable:
    number: int
    sort: Sort
    name: str = field(default="", compare=False)

    def __hash__(self) -> int:
        return self.number


@dataclass(frozen=True)
class ConstantTerm:
    value: Any
    sort: Sort


Term: TypeAlias = Variable | ConstantTerm


@dataclass(frozen=True)
class RuleAtom:
    """One call whose arguments are terms: a fact in a query, or a step of the actions."""

    symbol: Declaration
    args: tuple[Term, ...]
    result: Term | None
    span: SourceSpan
    negated: bool = False

    @property
    def terms(self) -> tuple[Term, ...]:
        return self.args if self.result is None else (*self.args, self.result)

    @cached_property
    def is_constructor(self) -> bool:
        return self.symbol.kind is Kind.CONSTRUCTOR

    @cached_property
    def operands(self) -> tuple[Term, ...]:
        return tuple(term for term in self.args if term.sort is Sort.Tensor)

    @cached_property
    def attributes(self) -> tuple[Term, ...]:
        return tuple(term for term in self.args if term.sort is not Sort.Tensor)

    def variables(self) -> Iterator[Variable]:
        return (term for term in self.terms if isinstance(term, Variable))


@dataclass(frozen=True, eq=False)
class Rule:
    """Wherever all of `query` holds, do `actions`.

    In `query`, a helper's arguments are bound by earlier atoms. Among `actions`, a constructor
    or helper defines its result, a relation or function records a fact, and the primitives are
    `union` and `subsume`.
    """

    name: str
    family: str
    promise: str
    comment: str
    query: tuple[RuleAtom, ...]
    actions: tuple[RuleAtom, ...]
    span: SourceSpan
    builtin: bool = False
    declared: Family | None = field(default=None, kw_only=True)
    """Its family, if a file declared that."""
    each: frozenset[Variable] = frozenset()
    """In a rule over lists, as it was written, the variables that have a value for each part."""
    origin: Rule | None = None
    """The rule over lists that this one was made from."""

    @property
    def written(self) -> Rule:
        """The rule as its author knows it."""
        return self.origin or self

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        atoms = self.query + self.actions
        return tuple(dict.fromkeys(variable for atom in atoms for variable in atom.variables()))
