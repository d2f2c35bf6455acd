"""Runs a rule on given values, with the real guards and the NumPy meanings."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers.contents import Contents
from saturant.engine.language.model import Kind, RuleAtom, Term, Variable
from saturant.engine.language.stages import step
from saturant.engine.tolerance.definitions import operation
from saturant.engine.tolerance.estimates import Estimator, Undefined
from saturant.engine.tolerance.promises import Assignment, compare
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import RuleError
from saturant.graph.types import TensorType
from saturant.tools.prove.pattern import Bindings, NoMatch, Pattern

#: Facts that some program makes true, whatever the values are.
_ARRANGEABLE = ("is-constant", "is-output", "!=", "type", "position")


def can_replay(pattern: Pattern) -> bool:
    """Whether the rule rests on no fact that only other rules can tell."""
    facts = (x for x in pattern.query if x.symbol.kind not in (Kind.HELPER, Kind.CONSTRUCTOR))
    return all(x.symbol is vocab.CONTENTS or x.symbol.name in _ARRANGEABLE for x in facts)


def confirm(pattern: Pattern, witness: Mapping[Term, Any]) -> str | None:
    """A description of how the rule breaks its promise on these values, if it does."""
    try:
        if not (problem := _Replay(pattern, witness).problem()):
            return None
    except (NoMatch, Undefined):
        return None
    named = {t.name: v for t, v in witness.items() if isinstance(t, Variable)}
    shown = [f"{name} = {_show(v)}" for name, v in named.items() if name not in ("", "_")]
    return f"{', '.join(sorted(shown))}: {problem}".removeprefix(": ")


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
            for atom in self._pattern.written[0]:
                self._step(atom)
        except (RuleError, KeyError):
            raise NoMatch from None
        try:
            for atom in self._pattern.written[1]:
                self._step(atom)
        except RuleError as error:
            return str(error).splitlines()[0].partition(repr(self._pattern.rule.name))[2].strip()
        except KeyError:
            raise NoMatch from None
        except Undefined as error:
            return f"the right side has no value: {error}"
        return next(filter(None, map(self._difference, self._pattern.unions)), "")

    def _step(self, atom: RuleAtom) -> None:
        if atom.symbol is vocab.CONTENTS:
            self._values[atom.terms[-1]] = Contents(self._arrays[atom.args[0]].copy)
        elif atom.symbol.kind is Kind.HELPER or atom.symbol is vocab.UNION or atom.is_constructor:
            if not step(self._pattern.rule, atom, self._values):
                raise NoMatch
            if atom.is_constructor:
                self._evaluate(atom)

    def _evaluate(self, atom: RuleAtom) -> None:
        assert atom.result is not None
        op = operation(atom, self._values)
        at = self._builder.add(op, *(self._nodes[term] for term in atom.operands))
        self._nodes.setdefault(atom.result, at)
        result = Estimator(self._builder.nodes, {}, exact=True).run(at, self._trial.leaves).value
        if self._arrays.setdefault(atom.result, result).tobytes() != result.tobytes():
            raise NoMatch

    def _difference(self, union: RuleAtom) -> str:
        left, right = (self._nodes[side] for side in self._pattern.sides(union))
        found = compare(self._builder.nodes, left, right, self._trial, self._pattern.rule.promise)
        if not found.wrong.any():
            return ""
        at = tuple(np.argwhere(found.wrong)[0].tolist())
        place = f"at {list(at)} " if at else ""
        return f"{place}the left side is {found.left[at]!s} and the right side {found.right[at]!s}"
