"""Runs a rule on given values, with the real guards and the NumPy meanings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers.contents import Contents
from saturant.engine.language.helpers.tensors import number
from saturant.engine.language.model import Kind, RuleAtom, Sort, Term, Variable
from saturant.engine.language.stages import step
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType, Scalar, cast
from saturant.graph.errors import RuleError
from saturant.graph.types import TensorType
from saturant.tools.generate.arrays import special_values
from saturant.tools.prove.pattern import Bindings, NoMatch, Pattern
from saturant.tools.prove.typings import Typing, Unknown
from saturant.tools.tolerance.definitions import operation
from saturant.tools.tolerance.estimates import Estimator, Undefined
from saturant.tools.tolerance.promises import Assignment, compare

#: The shapes in which an elementwise rule's one element is tried, for the sake of its guards.
_SHAPES = ((), (2,), (2, 2), (2, 2, 2), (1, 1), (64, 64))
_PROBES = 200
#: Facts that some program makes true, whatever the values are.
_ARRANGEABLE = ("is-constant", "is-output", "!=", "type")


def confirm(pattern: Pattern, witness: Mapping[Term, Any]) -> str | None:
    """A description of how the rule breaks its promise on these values, if it does."""
    for shape in _SHAPES if pattern.is_elementwise else [None]:
        values = dict(witness) if shape is None else _spread(witness, shape)
        try:
            if not (problem := _Replay(pattern, values).problem()):
                return None
        except (NoMatch, Undefined):
            continue
        named = {t.name: v for t, v in values.items() if isinstance(t, Variable)}
        shown = [f"{name} = {_show(v)}" for name, v in named.items() if name not in ("", "_")]
        return f"{', '.join(sorted(shown))}: {problem}".removeprefix(": ")
    return None


def probes(pattern: Pattern, typing: Typing, shapes: Sequence[Term]) -> Iterator[dict[Term, Any]]:
    """Values for an elementwise rule, on which it may fail where the solver is too slow."""
    random = np.random.default_rng(0)
    for _ in range(_PROBES):
        witness: dict[Term, Any] = dict.fromkeys(shapes, ())
        for term in typing.chosen:
            value = witness[term] = typing.values.get(term)
            if value is None or isinstance(value, Unknown):
                dtype = value.dtype if value else typing.dtypes[term]
                ordinary = cast(random.standard_normal(16) * 8, dtype)
                element = random.choice(np.concatenate([special_values(dtype), ordinary]))
                value = witness[term] = Scalar.of(element, dtype)
            if term.sort is Sort.Tensor:
                witness[term] = value.array
        yield witness


def _spread(witness: Mapping[Term, Any], shape: tuple[int, ...]) -> dict[Term, Any]:
    return {
        term: np.full(shape, value) if term.sort is Sort.Tensor else value
        for term, value in witness.items()
    } | {term: shape for term in witness if term.sort is Sort.Shape}


def _show(value: Any) -> str:
    if isinstance(value, np.ndarray):
        elements = " ".join(np.array2string(value, separator=", ", threshold=40).split())
        return f"{elements if value.ndim else str(value)}:{DType.of(value.dtype)}"
    return str(list(value) if isinstance(value, tuple) else value)


class _Replay:
    def __init__(self, pattern: Pattern, witness: Mapping[Term, Any]) -> None:
        self._pattern, self._builder = pattern, Builder()
        self._arrays: dict[Term, Array] = {leaf: witness[leaf] for leaf in pattern.leaves}
        types = {t: TensorType(DType.of(x.dtype), x.shape) for t, x in self._arrays.items()}
        self._values = Bindings({**witness, **types})
        self._nodes = {leaf: self._builder.input(repr(leaf), x) for leaf, x in types.items()}
        self._trial = Assignment({at: witness[leaf] for leaf, at in self._nodes.items()})

    def problem(self) -> str:
        """Raises `NoMatch` unless the rule surely fires, and promises something, here."""
        try:
            for atom in self._pattern.query:
                self._step(atom)
        except (RuleError, KeyError):
            raise NoMatch from None
        try:
            for atom in self._pattern.actions:
                self._step(atom)
        except RuleError as error:
            return str(error).splitlines()[0].partition(repr(self._pattern.rule.name))[2].strip()
        return next(filter(None, map(self._difference, self._pattern.unions)), "")

    def _step(self, atom: RuleAtom) -> None:
        if atom.symbol is self._pattern.splat_value:
            x = self._arrays[atom.args[0]]
            value = number(Scalar.of(x.flat[0], DType.of(x.dtype))) if x.size else None
            assert atom.result is not None
            if not self._values.knows(atom.result):
                self._values[atom.result] = value
            if value is None or self._values[atom.result] != value or (x != x.flat[0]).any():
                raise NoMatch
        elif atom.symbol is vocab.CONTENTS:
            self._values[atom.terms[-1]] = Contents(self._arrays[atom.args[0]].copy)
        elif atom.symbol.kind is Kind.HELPER or atom.symbol is vocab.UNION or atom.is_constructor:
            if not step(self._pattern.rule, atom, self._values):
                raise NoMatch
            if atom.is_constructor:
                self._evaluate(atom)
        elif atom.symbol.name not in _ARRANGEABLE:
            raise NoMatch

    def _evaluate(self, atom: RuleAtom) -> None:
        assert atom.result is not None
        op = operation(atom, self._values)
        at = self._builder.add(op, *(self._nodes[term] for term in atom.operands))
        self._nodes.setdefault(atom.result, at)
        result = Estimator(self._builder.nodes, {}, exact=True).run(at, self._trial.leaves).value
        if self._arrays.setdefault(atom.result, result).tobytes() != result.tobytes():
            raise NoMatch

    def _difference(self, union: RuleAtom) -> str:
        left, right = (self._nodes[side] for side in union.args)
        found = compare(self._builder.nodes, left, right, self._trial, self._pattern.rule.promise)
        if not found.wrong.any():
            return ""
        at = tuple(np.argwhere(found.wrong)[0].tolist())
        place = "" if self._pattern.is_elementwise else f"at {list(at)} "
        return f"{place}the left side is {found.left[at]!s} and the right side {found.right[at]!s}"
