"""Tries a rule for every rank, then looks for a counterexample, then tries it for small ranks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

from saturant.engine.language.model import Rule, RuleAtom
from saturant.engine.language.rulebook import RuleBook
from saturant.graph.dtypes import FLOATS
from saturant.tools.prove.equality import Equality, Question
from saturant.tools.prove.invariants import invariants
from saturant.tools.prove.outcome import Exhausted, NotApplicable, Proof, Unencodable
from saturant.tools.prove.pattern import Explorer, NoMatch, Pattern, explore
from saturant.tools.prove.replay import can_replay, confirm
from saturant.tools.prove.rewording import Rewording
from saturant.tools.prove.scalars.lemmas import Lemmas, Likeness
from saturant.tools.prove.scalars.typings import Typing
from saturant.tools.prove.solving import SmtSolver
from saturant.tools.prove.tensors.elements import Spot
from saturant.tools.prove.tensors.geometry import Geometry, Misfit
from saturant.tools.prove.tensors.logic import Logic
from saturant.tools.prove.tensors.operations import MEANINGS
from saturant.tools.prove.verdicts import Progress, combined
from saturant.tools.prove.witnesses import filled, instances, small_model

#: The bounds on ranks under which instances are sought, and that of a proof for small ranks.
_INSTANCE_RANKS, _SMALL_RANKS, _SMALL_IMAGE_RANKS = (2, 4, 6), 3, 4
#: For a second try, in which the solver draws longer chains of conclusions about axes.
_MORE_ROUNDS = 7
#: On how many sets of values a rule that holds of the reals is run in floats.
_SPOT_CHECKS = 2

_DIFFER = "the two sides were not shown equal"
_UNDECIDED = "the solver gave up on their elements"
_ILL_TYPED = "the right side was not shown to be well-typed"
_EXHAUSTED = "the work that a rule is allowed ran out"


def attempt(rule: Rule, book: RuleBook, effort: int) -> Proof:
    """See `prove`."""
    solver = SmtSolver(effort)
    try:
        # What the facts that a rule reads were derived from may say more than the rule does.
        first = _Attempt(Pattern(rule, book), book, solver)
        if (proof := first.for_every_rank()).holds:
            return first.unless_unstable(proof)
        with suppress(NotApplicable):
            patterns = [Pattern(x, book) for x in Rewording(rule, book).derivations()]
            attempts = [_Attempt(x, book, solver, is_derived=True) for x in patterns]
            if attempts and (found := combined(x.verdict() for x in attempts)).holds:
                return found
        return first.otherwise(proof)
    except NotApplicable as reason:
        return Proof("not applicable", str(reason))
    except (Exhausted, RecursionError):
        return Proof("unknown", _EXHAUSTED)


@dataclass
class _Outcome:
    """How one union came out for a typing, and for all others that answer alike."""

    is_loose: bool
    answers: dict[Question, Any]
    holds: bool
    is_algebraic: bool

    def applies(self, lemmas: Lemmas) -> bool:
        """A proof does not rest on the lemmas that it tried in vain."""
        return self.is_loose is (lemmas.precision is not None) and all(
            question(lemmas, *args) == answer
            for (question, args), answer in self.answers.items()
            if answer or not self.holds or question not in (Lemmas.alike, Lemmas.is_finite)
        )


@dataclass
class _Attempt:
    pattern: Pattern
    book: RuleBook
    solver: SmtSolver
    is_derived: bool = False
    _failed: Lemmas | None = None
    """For the typing at which the proof stopped."""
    _doubts_indices: bool = False

    def __post_init__(self) -> None:
        if not self.pattern.unions:
            raise NotApplicable("it unites no tensors")
        if others := sorted(self.pattern.constructors.difference(MEANINGS)):
            raise NotApplicable(f"the prover has no meaning for {others[0]}")
        self._invariants = invariants(self.pattern, self.book)
        self._lemmas: dict[Any, Lemmas] = {}

    @cached_property
    def _typings(self) -> list[Typing]:
        typings = explore(partial(Typing, self.pattern), self.solver.tick)
        return sorted(typings, key=lambda typing: typing.effort)

    def verdict(self) -> Proof:
        proof = self.for_every_rank()
        return proof if proof.holds else self.otherwise(proof)

    def for_every_rank(self, **options: int) -> Proof:
        findings = Progress(self.pattern, self.is_derived or any(self._invariants.values()))
        logic = Logic(self.solver, **options)  # type: ignore[arg-type]
        self._decide(logic, findings)
        self._doubts_indices = bool(logic.doubts)
        return findings.proof(lambda: any(map(self._can_fire, _INSTANCE_RANKS)))

    def otherwise(self, proof: Proof) -> Proof:
        """The verdict, where the rule was not proved for every rank."""
        is_hard = self._failed is not None and self._failed.is_undecided
        with suppress(Exhausted):
            if values := next(self._counterexamples(), None):
                return Proof("refuted", values)
            if self._doubts_indices and not (self.pattern.is_elementwise or is_hard):
                deeper = self.for_every_rank(rounds=_MORE_ROUNDS)
                return deeper if deeper.holds else self._for_small_ranks() or proof
        return proof

    def unless_unstable(self, proof: Proof) -> Proof:
        """What is true of the reals may lose every digit in floats, which a few values show."""
        if not (proof.over_reals and can_replay(self.pattern)):
            return proof
        lemmas = self._asked(next(x for x in self._typings if x.effort[0]), None)
        with suppress(Exhausted, NoMatch, Unencodable):
            logic = Logic(self.solver, _SMALL_RANKS)
            geometry = Geometry(self.pattern, logic, self._invariants).act(True)
            for instance in islice(instances(self.pattern, geometry, self.solver, True), 1):
                for witness in islice(filled(self.pattern, lemmas, instance), _SPOT_CHECKS):
                    if values := confirm(self.pattern, witness):
                        return Proof("refuted", values)
        return proof

    def _for_small_ranks(self) -> Proof | None:
        slides = self.pattern.constructors & {"Conv", "Window", "MaxPool"}
        bound = max([_SMALL_IMAGE_RANKS if slides else _SMALL_RANKS, *self.pattern.ranks.values()])
        findings = Progress(self.pattern, self.is_derived or any(self._invariants.values()), bound)

        def run(choose: Explorer) -> None:
            self._decide(Logic(self.solver, bound, choose), findings)

        if any(findings.problem for _ in explore(run, self.solver.tick)):
            return None
        proof = findings.proof(partial(self._can_fire, bound))
        return proof if proof.holds else None

    def _can_fire(self, bound: int) -> bool:
        with suppress(NoMatch, Unencodable):
            logic = Logic(self.solver, bound)
            Geometry(self.pattern, logic, self._invariants).act(True)
            return small_model(logic, logic.facts, self.solver) is not None
        return False

    def _decide(self, logic: Logic, findings: Progress) -> None:
        try:
            geometry = Geometry(self.pattern, logic, self._invariants).act()
        except NoMatch:
            return
        except (Misfit, Unencodable) as reason:
            findings.stop(str(reason) or _ILL_TYPED)
            if can_replay(self.pattern) and self._typings:
                self._failed = self._asked(self._typings[0], None)
            return
        findings.trusted |= geometry.trusted
        outcomes: dict[RuleAtom, list[_Outcome]] = {x: [] for x in self.pattern.unions}
        for typing in self._typings:
            try:
                self._decide_typing(geometry, typing, outcomes, findings)
            except Exhausted:
                findings.stop(_EXHAUSTED, typing)
            except (NoMatch, Unencodable):
                findings.stop(_DIFFER)
            if findings.problem:
                break

    def _decide_typing(
        self,
        geometry: Geometry,
        typing: Typing,
        outcomes: dict[RuleAtom, list[_Outcome]],
        findings: Progress,
    ) -> None:
        if typing.gap:
            findings.stop(typing.gap, typing)
            return
        if not self._asked(typing, None).can_fire():
            return
        if typing.is_ill_typed:
            findings.stop(_ILL_TYPED, typing)
            self._failed = self._asked(typing, None)
            return
        over_reals = False
        for union in self.pattern.unions:
            readings = self._readings(typing, union)
            for lemmas in readings:
                outcome = next((x for x in outcomes[union] if x.applies(lemmas)), None)
                if outcome is None:
                    outcomes[union].append(outcome := self._compare(geometry, union, lemmas))
                if outcome.holds:
                    break
            else:
                findings.stop(_UNDECIDED if readings[0].is_undecided else _DIFFER, typing)
                self._failed = readings[0]
                return
            if lemmas.is_vacuous:
                return
            over_reals |= outcome.is_loose and outcome.is_algebraic
        findings.proved[typing] = findings.proved.get(typing, False) or over_reals

    def _readings(self, typing: Typing, union: RuleAtom) -> list[Lemmas]:
        """The ways to read floats that would each keep the promise. Integers never change."""
        dtype = typing.dtypes[union.args[0]]
        is_loose = self.pattern.rule.promise != "exact" and dtype in FLOATS
        return [self._asked(typing, x) for x in [*[dtype] * is_loose, None]]

    def _asked(self, typing: Typing, precision: Any) -> Lemmas:
        if (typing, precision) not in self._lemmas:
            self._lemmas[typing, precision] = Lemmas(self.pattern, typing, self.solver, precision)
        return self._lemmas[typing, precision]

    def _compare(self, geometry: Geometry, union: RuleAtom, lemmas: Lemmas) -> _Outcome:
        logic, is_loose = geometry.logic, lemmas.precision is not None
        left, right = (geometry.values[side] for side in self.pattern.sides(union))
        equality = Equality(logic, lemmas)
        with logic.assuming():
            at = Spot(logic.vector(left.shape.length))
            with logic.assuming(logic.inside(at.index, left.shape)):
                likeness = Likeness.AGREE if is_loose else Likeness.SAME
                holds = equality.equal(left.read(at), right.read(at), likeness)
                holds = holds or logic.holds(False, matters=False)
        return _Outcome(is_loose, equality.answers, holds, equality.is_algebraic)

    def _counterexamples(self) -> Iterator[str]:
        if not (self._failed and can_replay(self.pattern)):
            return
        floats = [x for x in self._typings if x.effort[0] and not x.gap][:1]
        suspects = dict.fromkeys([self._failed, *(self._asked(x, None) for x in floats)])
        for bound in _INSTANCE_RANKS[: None if self._doubts_indices else 1]:
            for geometry in explore(partial(self._doubted, self._failed, bound), self.solver.tick):
                is_first = bound == _INSTANCE_RANKS[0] or bool(self.pattern.ranks)
                for instance in instances(self.pattern, geometry, self.solver, is_first):
                    witnesses = (x for y in suspects for x in filled(self.pattern, y, instance))
                    yield from filter(None, (confirm(self.pattern, x) for x in witnesses))

    def _doubted(self, lemmas: Lemmas, bound: int, choose: Explorer) -> Geometry:
        """The proof again, under a bound, so that its failures have models."""
        try:
            geometry = Geometry(self.pattern, Logic(self.solver, bound), self._invariants, choose)
        except Unencodable:
            raise NoMatch from None
        with suppress(Misfit, Unencodable):
            geometry.act()
            if not (lemmas.typing.is_ill_typed or lemmas.typing.gap):
                for union in self.pattern.unions:
                    self._compare(geometry, union, lemmas)
        return geometry
