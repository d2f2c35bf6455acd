"""Judges the firings of one rule for `check`, and counts its examples."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from saturant.engine.judging import ill_conditioned
from saturant.engine.judging.conclusions import Examiner
from saturant.engine.judging.filling import filled
from saturant.engine.judging.sides import Sides, Violation, is_pointwise
from saturant.engine.language.model import Rule
from saturant.engine.tolerance.estimates import Undefined
from saturant.engine.tolerance.promises import Assignment
from saturant.graph.dtypes import Array
from saturant.graph.sizes.expr import evaluate
from saturant.tools.check.instances import samples
from saturant.tools.check.instances.palette import Typical
from saturant.tools.check.logical.matching import Match
from saturant.tools.check.logical.trials import BINDINGS, Trials

#: Ill-conditioned values need no large tensors, and an unstable formula fails on most firings.
_LARGE, _UNSTABLE_FIRINGS = 20_000, 24


class Judge(Examiner):
    """Judges the firings of one rule by one promise."""

    def __init__(self, rule: Rule, promise: str, seed: int) -> None:
        super().__init__(rule, promise)
        self.examples = 0
        """The firings on which the promise had a say."""
        self.sets = 0
        """The sets of values on which it had a say. A firing is judged on several."""
        self._rng = np.random.default_rng(seed)
        self._values = Trials(promise, self._rng)
        self._settled: dict[object, bool] = {}
        self._decided = self._again = False
        self._sets = 0
        self._elements = {True: False, False: False}

    @property
    def is_vacuous(self) -> bool:
        """Whether there were elements to compare, and the promise had a say on none of them."""
        return self._elements[False] and not self._elements[True]

    def judge(self, match: Sides, again: bool = False) -> Violation | None:
        """Judge it on every kind of values or, `again`, on more random ones."""
        self._again, self._sets = again, 0
        self._decided = not self._conclusions
        if violation := self.violation(match):
            self.examples += 1
            return violation
        self.examples += self._decided
        self.sets += max(self._sets // max(len(self._conclusions), 1), self._decided)
        return None

    def _note(self, trial: Assignment | None, decided: Array) -> None:
        """Further sets for an elementwise rule are evaluated end to end, as one trial."""
        self._decided |= bool(decided.any()) or not decided.size
        if trial is None:
            return
        self._elements[bool(decided.any())] |= bool(decided.size)
        if self._again and trial.points and trial.leaves and decided.size == trial.points:
            self._sets += int(decided.reshape(-1, samples.SET_POINTS).any(1).sum())
        else:
            self._sets += int(decided.any())

    def _trials(self, match: Sides, *roots: int) -> Iterator[Assignment]:
        assert isinstance(match, Match)
        yield from self._values.of(match, *roots, again=self._again)
        elements = max(evaluate(node.type.elements, Typical(BINDINGS[0])) for node in match.nodes)
        is_due = elements <= _LARGE and self.examples < _UNSTABLE_FIRINGS
        if not self._again and (is_due or is_pointwise(match, *roots)):
            yield from ill_conditioned.trials(match, roots, self._promise, BINDINGS[0], self._rng)

    def _variations(self, match: Sides) -> Iterator[list[Assignment]]:
        bindings = BINDINGS[: 2 if self._again else 4]
        for fill in samples.MODERATE[self._again : 2]:
            with suppress(Undefined):
                yield [filled(match, fill, symbols, self._rng) for symbols in bindings]

    def _equal(self, match: Sides, left: int, right: int) -> Violation | None:
        same_type = match.nodes[left].type == match.nodes[right].type
        key = _signature(match, left, right) if same_type and not self._again else None
        if key in self._settled:
            self._decided |= self._settled[key]
            return None
        violation = super()._equal(match, left, right)
        if key is not None and violation is None:
            self._settled[key] = self._decided
        return violation


def _signature(match: Sides, *roots: int) -> object:
    """What an elementwise firing computes, whatever its shape. None for any other."""
    if match.elements or not is_pointwise(match, *roots):
        return None
    parts = [
        (n.op if n.inputs else getattr(n.op, "value", None), n.inputs, n.type.dtype)
        for n in match.nodes
    ]
    return roots, tuple(parts)
