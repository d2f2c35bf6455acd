"""Splits a rule into cases, decides each, and words the verdict."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import z3

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule, RuleAtom, Sort, Term
from saturant.engine.language.rulebook import RuleBook
from saturant.graph.dtypes import FLOATS, DType
from saturant.tools.prove.bits import Bits
from saturant.tools.prove.claims import Claim, LooseClaim, Reading
from saturant.tools.prove.geometry import STEPS, Geometry, rank_bound
from saturant.tools.prove.outcome import NotApplicable, OutOfTime, Proof, Unencodable
from saturant.tools.prove.pattern import Pattern, explore
from saturant.tools.prove.reals import Reals
from saturant.tools.prove.replay import confirm, probes
from saturant.tools.prove.solving import SmtSolver
from saturant.tools.prove.typings import Typing

#: The seconds that a case gets before the others have had their turn.
_FIRST_TURN = 0.5
#: Counterexamples are sought among these first: they read well, and survive rounding.
_PLAIN_VALUES = (
    (0.75, 2.0, -1.5, 3.0),
    (0.0, -0.0, 1.0, -1.0, 2.0, np.inf, -np.inf, np.nan, 1e30, -1e30, 1e-30, 0.1),
)
_SMALL_EXTENT = 3
_MAX_LISTED = 12

_SAME_BITS = "the same bits up to NaN"
_OVER_THE_REALS = {
    "rounding": "equal over the reals, and finite alike for NaN, infinities and zeros",
    "fast": "equal over the reals wherever every value is finite",
}
_TIMED_OUT = "there was no answer in time"
_UNCONFIRMED = "the solver's counterexample does not hold in NumPy with the rule's own guards"


class _Refuted(Exception):
    pass


@dataclass(frozen=True)
class _Case:
    geometry: Geometry
    union: RuleAtom
    typing: Typing


def attempt(rule: Rule, book: RuleBook, seconds: float) -> Proof:
    """See `prove`."""
    try:
        return _Attempt(Pattern(rule, book), SmtSolver(seconds)).verdict()
    except NotApplicable as reason:
        return Proof("not applicable", str(reason))
    except _Refuted as values:
        return Proof("refuted", str(values))
    except Unencodable as reason:
        return Proof("unknown", str(reason))
    except OutOfTime:
        return Proof("unknown", f"its cases were not listed within {seconds:g} s")


class _Attempt:
    def __init__(self, pattern: Pattern, solver: SmtSolver) -> None:
        self._pattern, self._solver = pattern, solver
        typings = explore(partial(Typing, pattern), solver.tick)
        self._typings = sorted(typings, key=lambda typing: typing.effort)
        self._proved: dict[Typing, set[str]] = {}
        """What holds of each typing, in those of its cases that are decided and can occur."""
        self._open: dict[_Case, str] = {}

    def verdict(self) -> Proof:
        self._open = dict.fromkeys(self._cases(named_maps=False), _TIMED_OUT)
        try:
            for seconds in (_FIRST_TURN, np.inf):
                for case in [case for case, why in self._open.items() if why == _TIMED_OUT]:
                    self._open[case] = self._decide(case, seconds)
                    if not self._open[case]:
                        del self._open[case]
                if seconds == _FIRST_TURN and _UNCONFIRMED in self._open.values():
                    self._try_named_maps()
        except OutOfTime:
            pass
        return self._summary()

    def _try_named_maps(self) -> None:
        """A counterexample with an arbitrary map cannot be replayed, so look for a plainer one."""
        doubtful = {case.typing for case, why in self._open.items() if why == _UNCONFIRMED}
        if "View" in self._pattern.constructors:
            for case in self._cases(named_maps=True):
                if case.typing in doubtful:
                    self._decide(case, _FIRST_TURN)

    def _cases(self, named_maps: bool) -> Iterator[_Case]:
        """The cases that do not hold by their structure alone."""
        pattern, solve = self._pattern, self._solver.solve
        for geometry in explore(partial(Geometry, pattern, named_maps), self._solver.tick):
            occurs = solve(z3.And(geometry.assumptions), _FIRST_TURN)
            if occurs is False:
                continue
            for union in pattern.unions:
                is_plain = occurs is not None and self._holds_by_structure(geometry, union)
                for typing in self._typings:
                    if is_plain and not (typing.is_ill_typed or typing.gap):
                        self._proved.setdefault(typing, set()).add(_SAME_BITS)
                    else:
                        yield _Case(geometry, union, typing)

    def _holds_by_structure(self, geometry: Geometry, union: RuleAtom) -> bool:
        if self._solver.solve(_misfit(geometry), _FIRST_TURN) is not False:
            return False
        failure = Reading(self._pattern, geometry, union).failure()
        return self._solver.solve(failure, _FIRST_TURN) is False

    def _decide(self, case: _Case, seconds: float) -> str:
        """Why the case stays open, or nothing if it holds. Raises `_Refuted` if it does not."""
        if case.typing.gap:
            return case.typing.gap
        claim = self._claim(case, Bits())
        misfit = case.typing.is_ill_typed or _misfit(case.geometry)
        if why := self._settle(claim, z3.And(claim.guards(), misfit), seconds):
            return why
        if case.typing.is_ill_typed or case.geometry.is_ill_typed:
            return ""  # The guards never hold.
        reasons = []
        for meaning, statement in self._readings(case):
            claim = self._claim(case, meaning)
            failure = claim.failure()
            holds = self._holds_loosely(case, type(meaning)())
            reasons.append("" if holds else self._settle(claim, failure, seconds))
            if not reasons[-1]:
                if self._can_occur(claim, seconds):
                    self._proved.setdefault(case.typing, set()).add(statement)
                return ""
        return reasons[0]

    def _holds_loosely(self, case: _Case, meaning: Bits) -> bool:
        if self._pattern.is_elementwise:
            return False
        claim = LooseClaim(self._pattern, case.geometry, case.union, case.typing, meaning)
        return self._solver.solve(claim.failure(), _FIRST_TURN) is False

    def _can_occur(self, claim: Claim, seconds: float) -> bool:
        """A dtype for which the guards never hold is not listed as proved."""
        if claim.typing in self._proved:
            return True
        is_fast = self._pattern.rule.promise == "fast"
        if not (claim.scalars.assumptions or is_fast):
            return True
        return self._solver.solve(claim.premises(), min(seconds, _FIRST_TURN)) is not False

    def _readings(self, case: _Case) -> Iterator[tuple[Bits, str]]:
        """The claims that would each keep the rule's promise, the likeliest first."""
        promise, dtypes = self._pattern.rule.promise, case.typing.dtypes
        # Under `rounding`, a result that is no float must not change at all.
        concerned = {dtypes[case.union.args[0]]} if promise == "rounding" else set(dtypes.values())
        if promise != "exact" and concerned & FLOATS:
            yield Reals(), _OVER_THE_REALS[promise]
        yield Bits(), _SAME_BITS

    def _claim(self, case: _Case, meaning: Bits) -> Claim:
        return Claim(self._pattern, case.geometry, case.union, case.typing, meaning)

    def _settle(self, claim: Claim, failure: Any, seconds: float) -> str:
        """Nothing if `failure` cannot hold, and otherwise why that is not known."""
        solve = self._solver.solve
        model = solve(failure, seconds)
        if model is False:
            return ""
        small = z3.And(failure, *(n <= _SMALL_EXTENT for n in claim.geometry.extents))
        simpler = [*(z3.And(small, claim.among(values)) for values in _PLAIN_VALUES), small]
        for formula in dict.fromkeys(map(z3.simplify, simpler)):
            if model is not None or not self._pattern.is_elementwise:
                self._replay(claim, solve(formula, _FIRST_TURN))
        self._replay(claim, model)
        if self._pattern.is_elementwise:
            for witness in probes(self._pattern, claim.typing, claim.geometry.chosen):
                self._solver.tick()
                self._refute(witness)
        return _TIMED_OUT if model is None else _UNCONFIRMED

    def _replay(self, claim: Claim, model: Any) -> None:
        if model is not None and model is not False:
            self._refute(claim.witness(model))

    def _refute(self, witness: dict[Term, Any] | None) -> None:
        if witness is not None and (values := confirm(self._pattern, witness)):
            raise _Refuted(values)

    def _summary(self) -> Proof:
        doubts = {case.typing.label: why for case, why in self._open.items()}
        statements: dict[str, set[str]] = {}
        for typing, held in self._proved.items():
            if typing.label not in doubts:
                statements.setdefault(typing.label, set()).update(held)
        weakest = {
            label: next(iter(held - {_SAME_BITS}), _SAME_BITS) for label, held in statements.items()
        }
        proved = [f"{text}, for {dtypes}" for text, dtypes in _grouped(weakest)]
        if proved:
            proved.append(self._scope())
        if doubts:
            problems = [f"for {dtypes} {why}" for why, dtypes in _grouped(doubts)]
            partly = f"; proved: {'; '.join(proved)}" if proved else ""
            if any(atom.symbol is vocab.CONTENTS for atom in self._pattern.query):
                problems.append("the solver is not told of guards on a constant's elements")
            return Proof("unknown", "; ".join(problems) + partly)
        if not proved:
            return Proof("unknown", f"it never fires ({self._scope()})")
        return Proof("proved", "; ".join(proved))

    def _scope(self) -> str:
        """The shapes and attributes that the cases cover."""
        pattern = self._pattern
        if pattern.is_elementwise:
            return "any shape"
        scope = f"ranks up to {rank_bound(pattern)} with any extents and axes"
        slices = [atom for atom in pattern.query if atom.symbol.name == "Slice"]
        if any(atom.args[2] in pattern.rule.variables for atom in slices):
            scope += f", steps {', '.join(map(str, sorted(STEPS)))}"
        helpers = [a.symbol for a in pattern.atoms if a.symbol.result is Sort.Map]
        if helpers:
            scope += f", trusting {', '.join(sorted({symbol.name for symbol in helpers}))}"
        return scope


def _misfit(geometry: Geometry) -> Any:
    """Holds where the rule fires and the shapes of its right side do not fit."""
    return z3.And(*geometry.assumptions, z3.Not(z3.And(geometry.obligations)))


def _grouped(texts: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each text, with a list of the labels that have it."""
    order = [dtype.name for dtype in DType]
    for text in dict.fromkeys(texts.values()):
        labels = [label for label in texts if texts[label] == text]
        labels.sort(key=lambda label: (label.count("/"), [*map(order.index, label.split("/"))]))
        rest = len(labels) - _MAX_LISTED
        yield text, " ".join(labels[:_MAX_LISTED]) + (f" and {rest} more mixtures" * (rest > 0))
