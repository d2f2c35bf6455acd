"""One assignment of dtypes and functions to a rule's variables. Shapes play no part."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import HELPERS
from saturant.engine.language.model import Kind, RuleAtom, Sort, Term
from saturant.graph.dtypes import COMPUTED, FLOATS, INTEGERS, DType, Scalar
from saturant.graph.errors import ModelError
from saturant.graph.ops.base import Op, infer
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.types import TensorType
from saturant.tools.prove.pattern import (
    ACTIVATIONS,
    GENERIC,
    Bindings,
    Explorer,
    Hidden,
    NoMatch,
    Partial,
    Pattern,
    call_helper,
)
from saturant.tools.tolerance.definitions import operation


@dataclass(frozen=True)
class Unknown:
    """A scalar of which only the dtype is settled."""

    dtype: DType


@cache
def _powers_of_two(dtype: DType) -> list[Scalar]:
    if dtype in FLOATS:
        real = np.finfo(dtype.numpy)
        return [Scalar.of(2.0**k, dtype) for k in range(real.minexp - real.nmant, real.maxexp)]
    count = int(np.iinfo(dtype.numpy).max).bit_length() if dtype in INTEGERS else 1
    return [Scalar(dtype, 1 << k) for k in range(count)]


@cache
def _result_dtype(op: Op, *dtypes: DType) -> DType | None:
    try:
        return infer(op, [TensorType(dtype, ()) for dtype in dtypes]).dtype
    except ModelError:
        return None


class Typing:
    """Raises `NoMatch` where the left side is ill-typed or a guard on dtypes fails."""

    def __init__(self, pattern: Pattern, choose: Explorer) -> None:
        self.dtypes: dict[Term, DType] = {}
        self.values = Bindings()
        """Functions, dtypes and scalars, and the numbers that follow from them."""
        self.chosen: list[Term] = []
        self.deferred: list[RuleAtom] = []
        """The helpers whose answers depend on more than this."""
        self.is_ill_typed = False
        """Whether the right side is."""
        self.gap = ""
        """What keeps the right side from being typed."""
        self._pattern, self._choose = pattern, choose
        for atom in pattern.query:
            self._step(atom, NoMatch)
        try:
            for atom in pattern.actions:
                self._step(atom, ModelError)
        except ModelError:
            self.is_ill_typed = True
        except Hidden:
            self.gap = "the right side needs a helper that cannot be encoded"

    @property
    def label(self) -> str:
        """The dtypes of the rule's operands. Bool, as of a condition, counts only by itself."""
        own = [self.dtypes.get(term) or self.values[term] for term in self.chosen]
        dtypes = [getattr(x, "dtype", x) for x in own if not isinstance(x, str)]
        return "/".join(dict.fromkeys(d.name for d in dtypes if d is not DType.bool)) or "bool"

    @property
    def effort(self) -> tuple[bool, int]:
        """Orders typings by how hard they are for the solver."""
        used = set(self.dtypes.values())
        return not used.isdisjoint(FLOATS), sum(dtype.bytes for dtype in used)

    def _step(self, atom: RuleAtom, misfit: type[Exception]) -> None:
        for leaf in atom.operands:
            if leaf not in self.dtypes and leaf in self._pattern.leaves:
                self.dtypes[leaf] = self._choose(list(COMPUTED))
                self.chosen.append(leaf)
                if leaf in self._pattern.uniform:
                    self.values[leaf] = self._scalar(leaf, self.dtypes[leaf])
        if atom.symbol is vocab.UNION:
            if self.dtypes[atom.args[0]] is not self.dtypes[atom.args[1]]:
                raise misfit
        elif atom.is_constructor:
            assert atom.result is not None
            dtype = self._result(atom, free=misfit is NoMatch)
            if dtype is None or self.dtypes.setdefault(atom.result, dtype) is not dtype:
                raise misfit
        elif atom.symbol.kind is Kind.HELPER or atom.symbol is self._pattern.splat_value:
            try:
                self._ask(atom)
            except Hidden:
                self.deferred.append(atom)
                self._type_scalar(atom)

    def _scalar(self, term: Term, dtype: DType) -> Scalar | Unknown:
        """Powers of two are few, so each is a case of its own, on which helpers simply run."""
        if self._pattern.is_power_of_two(term):
            return self._choose(_powers_of_two(dtype))
        return Unknown(dtype)

    def _result(self, atom: RuleAtom, free: bool) -> DType | None:
        name, dtypes = atom.symbol.name, [self.dtypes[x] for x in atom.operands]
        if name in (*GENERIC, "Splat") and not self.values.knows(first := atom.args[0]):
            if not free:
                raise Hidden
            self.chosen.append(first)
            if name == "Splat":
                self.values[first] = self._scalar(first, self._choose(list(COMPUTED)))
            else:
                functions: list[Any] = [n for n, f in FUNCTIONS.items() if f.arity == len(dtypes)]
                self.values[first] = self._choose(functions + list(COMPUTED) * (len(dtypes) == 1))
        if name == "Splat":
            return DType(self.values[atom.args[0]].dtype)
        if name not in (*GENERIC, *ACTIVATIONS):
            return dtypes[0] if len(set(dtypes)) == 1 else None
        return _result_dtype(operation(atom, self.values), *dtypes)

    def _argument(self, term: Term) -> Any:
        if term.sort is Sort.Tensor and term in self.dtypes:
            return Partial(dtype=self.dtypes[term])
        if not self.values.knows(term) or isinstance(self.values[term], Unknown):
            raise Hidden
        return self.values[term]

    def _ask(self, atom: RuleAtom) -> None:
        if atom.symbol is self._pattern.splat_value:
            scalar = self._pattern.scalar_of(atom)
            if scalar is None or not isinstance(value := self.values.get(scalar), Scalar):
                raise Hidden
            result = call_helper(RuleAtom(HELPERS["number"], (), atom.result, atom.span), [value])
        else:
            result = call_helper(atom, [self._argument(term) for term in atom.args])
        if atom.result is None:
            return
        if not self.values.knows(atom.result):
            self.values[atom.result] = result
        elif isinstance(self.values[atom.result], Unknown):
            raise Hidden
        elif self.values[atom.result] != result:
            raise NoMatch

    def _type_scalar(self, atom: RuleAtom) -> None:
        """Settle the dtype of a scalar whose value is unknown."""
        name = atom.symbol.name
        if name not in ("scalar", "evaluate") or atom.result is None:
            return
        with suppress(KeyError):
            if name == "scalar":
                dtype = self.dtypes[atom.args[1]]
            else:
                function, *scalars = (self.values[term] for term in atom.args)
                dtype = call_helper(atom, [function, *(Scalar(x.dtype, 0) for x in scalars)]).dtype
            if self.values.setdefault(atom.result, Unknown(dtype)).dtype is not dtype:
                raise NoMatch
