"""Finds the firings on which some rules' word was taken, and tests each of them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from saturant.engine.egraph.egraph import Snapshot
from saturant.engine.judging.conclusions import conclusions
from saturant.engine.judging.firings import FactRow, Firings, Occasion, Reason
from saturant.engine.judging.inspection import counterexample
from saturant.engine.judging.unfolding import Forms, Unfolding
from saturant.engine.language.model import Rule
from saturant.engine.tolerance.definitions import value_of
from saturant.graph.graph import Graph
from saturant.graph.ops.base import Symbols

Remember = Callable[[object, Callable[[], str]], str]
"""Gives the counterexample that is known for a subject, or else finds it and keeps it."""

#: For one firing, the most ways of deriving its facts that are tried.
_DERIVATIONS = 16
#: For one rule, the most firings that are tested though the plan does not rest on them.
_SPARE = 200


class Refutation(NamedTuple):
    """A firing whose conclusion is false."""

    rule: Rule
    informants: Sequence[Rule]
    """The suspects that asserted facts which it read."""
    counterexample: str


class Audit:
    """Of one saturated logical e-graph."""

    def __init__(
        self,
        rules: Sequence[Rule],
        snapshot: Snapshot,
        graph: Graph,
        sizes: Symbols,
        remember: Remember,
    ) -> None:
        self._firings, self._forms = Firings(rules, snapshot), Forms(graph, snapshot)
        self._sizes, self._remember = sizes, remember
        self._known: dict[object, str] = {}
        self._counts = frozenset(count.name for count in graph.counts)

    def refutations(
        self, suspects: Collection[Rule], needed: Container[int] | None = None
    ) -> Iterator[Refutation]:
        """Among the firings of some rules, and of any others that read the facts of those.

        If only some e-classes are `needed`, a limited number of the firings on others are tested.
        """
        doubtful = self._firings.relying_on(suspects)
        readers = [rule for rule in self._firings.rules if rule in doubtful and conclusions(rule)]
        reasons = self._firings.reasons(readers)
        for rule in sorted(readers, key=lambda rule: rule not in suspects):
            for occasion in self._sample(rule, needed):
                for choices, unfolding in self._derivations(occasion, reasons, doubtful):
                    is_told = any(x in suspects for x in unfolding.informants)
                    if rule not in suspects and unfolding.is_whole and not is_told:
                        continue
                    if self._test(occasion, unfolding):
                        whole = Unfolding(occasion, self._forms, reasons, choices, is_thorough=True)
                        told = [x for x in whole.informants if x in suspects]
                        is_conclusive = whole.is_whole and (rule in suspects or told)
                        if is_conclusive and (found := self._test(occasion, whole)):
                            yield Refutation(rule, told, found)

    def _sample(self, rule: Rule, needed: Container[int] | None) -> Iterator[Occasion]:
        spare = iter(range(_SPARE))
        for occasion in self._firings.of(rule):
            about = (occasion.values.get(atom.args[0]) for atom in conclusions(occasion.rule))
            is_needed = needed is None or any(x is None or x in needed for x in about)
            if is_needed or next(spare, None) is not None:
                yield occasion

    def _derivations(
        self,
        occasion: Occasion,
        reasons: Mapping[FactRow, Sequence[Reason]],
        doubtful: Collection[Rule],
    ) -> Iterator[tuple[Mapping[FactRow, Reason], Unfolding]]:
        """A false union can give a false fact a true reason too, so each reason is tried."""
        ways, seen = [dict[FactRow, Reason]()], set[FactRow]()
        for choices in itertools.islice(ways, _DERIVATIONS):
            unfolding = Unfolding(occasion, self._forms, reasons, choices)
            for row in (x for x in unfolding.facts if x not in seen):
                seen.add(row)
                others = reasons[row][1:]
                if not unfolding.has_conditions:
                    others = [x for x in others if x[0].written in doubtful]
                ways += ({**choices, row: reason} for reason in others)
            yield choices, unfolding

    def _test(self, occasion: Occasion, unfolding: Unfolding) -> str:
        if (case := unfolding.case()) is None:
            return ""
        rule = occasion.rule
        sizes = {name: self._sizes[name] for name in sorted(case.symbols)}
        counts = self._counts.intersection(sizes)
        claims = tuple(value_of(x, case.values) for atom in conclusions(rule) for x in atom.terms)
        program = case.nodes, case.matched, case.equal, claims
        subject = rule.span.text, rule.promise, program, tuple(sizes.items()), tuple(sorted(counts))
        if subject not in self._known:
            test = partial(counterexample, rule, case, sizes, counts)
            self._known[subject] = self._remember(subject, test)
        return self._known[subject]
