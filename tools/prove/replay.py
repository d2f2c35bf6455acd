"""Runs a rule on given values, with the real guards and the NumPy meanings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers.tensors import number
from saturant.engine.language.model import Kind, RuleAtom, Sort, Term, Variable
from saturant.engine.language.stages import step
from saturant.graph.dtypes import Array, DType, Scalar, cast
from saturant.graph.errors import RuleError
from saturant.graph.types import TensorType
from saturant.tools.generate.arrays import special_values
from saturant.tools.prove.pattern import (
    Bindings,
    NoMatch,
    Pattern,
    attributes,
    is_constructor,
    operands,
)
from saturant.tools.prove.typings import Typing, Unknown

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
            problem = _Replay(pattern, values, None).problem()
            if not (problem and all(_Replay(pattern, values, z).problem() for z in (0.0, -0.0))):
                return None
        except (NoMatch, FloatingPointError):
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
    """`zero` is what each Max and Min on the left makes of two different zeros."""

    def __init__(self, pattern: Pattern, witness: Mapping[Term, Any], zero: float | None) -> None:
        self._pattern, self._zero = pattern, zero
        self._arrays: dict[Term, Array] = {leaf: witness[leaf] for leaf in pattern.leaves}
        types = {t: TensorType(DType.of(x.dtype), x.shape) for t, x in self._arrays.items()}
        self._values = Bindings({**witness, **types})

    def problem(self) -> str:
        """Raises `NoMatch` unless the rule surely fires, and promises something, here."""
        try:
            for atom in self._pattern.query:
                self._step(atom)
        except (RuleError, KeyError):
            raise NoMatch from None
        self._zero = None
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
        elif atom.symbol.kind is Kind.HELPER or atom.symbol is vocab.UNION or is_constructor(atom):
            if not step(self._pattern.rule, atom, self._values):
                raise NoMatch
            if is_constructor(atom):
                self._evaluate(atom)
        elif atom.symbol.name not in _ARRANGEABLE:
            raise NoMatch

    def _evaluate(self, atom: RuleAtom) -> None:
        assert atom.symbol.call is not None and atom.result is not None
        op = atom.symbol.call(*(self._values[term] for term in attributes(atom)))
        args = [self._arrays[term] for term in operands(atom)]
        dtype = self._values[atom.result].dtype.numpy
        exempt = self._pattern.rule.promise != "exact" and dtype.kind == "f"
        treatment: Any = "raise" if exempt else "ignore"
        with np.errstate(all="ignore", over=treatment, under=treatment):
            result = np.asarray(op.evaluate({}, *args), dtype)
        if op.name in ("Max", "Min", "Relu") and self._zero is not None and dtype.kind == "f":
            a, b = [*args, np.zeros(())][:2]
            tied = (a == b) & (np.signbit(a) != np.signbit(b))
            result = np.where(tied, dtype.type(self._zero), result)
        if self._arrays.setdefault(atom.result, result).tobytes() != result.tobytes():
            raise NoMatch

    def _difference(self, union: RuleAtom) -> str:
        left, right = (self._arrays[side] for side in union.args)
        wrong = np.argwhere(self._differ(left, right))
        if not len(wrong):
            return ""
        at = tuple(wrong[0].tolist())
        place = "" if self._pattern.is_elementwise else f"at {list(at)} "
        return f"{place}the left side is {left[at]!s} and the right side {right[at]!s}"

    def _differ(self, left: Array, right: Array) -> Any:
        promise = self._pattern.rule.promise
        floats = [x for x in self._arrays.values() if x.dtype.kind == "f"]
        if promise == "fast" and not all(np.isfinite(x).all() for x in floats):
            raise NoMatch
        if left.dtype.kind != "f":
            return left != right
        if promise == "exact":
            same = (left == right) & (np.signbit(left) == np.signbit(right))
            return ~(same | (np.isnan(left) & np.isnan(right)))
        # Rounding is relative to the largest intermediate, in the narrowest dtype.
        scale = max(float(np.abs(x[np.isfinite(x)]).max(initial=0)) for x in floats)
        slack = scale * max(float(np.finfo(x.dtype).eps) for x in floats) ** 0.5
        with np.errstate(all="ignore"):
            apart = np.isfinite(left) & (np.abs(left - right) > slack)
        return apart | (np.isfinite(left) != np.isfinite(right))
