"""For each fact, the rules without which it would not hold.

Think of one run for each rule, which leaves that rule out. A fact's *runs* are a number with a bit
for each, set if that run derives it. One pass over the recorded matches then does for all of them.
This takes e-classes as they ended up, so it misses what is owed to a union: see `replay`.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from saturant.engine.components import components
from saturant.engine.language.model import Declaration, Kind, Rule
from saturant.engine.provenance import roles
from saturant.engine.provenance.fallbacks import Fallbacks
from saturant.engine.provenance.ledger import Fact, Firing, Ledger, RuleTrace

EVERY_RUN = -1


class _Form(NamedTuple):
    """A rule's matches, less what holds in every run."""

    runs: int
    needs: list[tuple[Fact, ...]]
    bars: list[tuple[Fact, ...]]


_Support = tuple[int, Sequence[Fact], Sequence[Fact]]
"""The runs that have some rule, what it needs to derive a fact, and what would stop it."""


class Necessity:
    """Works out only what is asked, and each fact once."""

    def __init__(
        self,
        ledger: Ledger,
        judged: Iterable[Rule],
        fallbacks: Fallbacks | None = None,
        assumed: Container[Declaration] = (),
    ) -> None:
        """`judged` are the rules to leave out, and `assumed` tables whose rows need no proof."""
        self._ledger, self._fallbacks, self._assumed = ledger, fallbacks, assumed
        fired = [trace.rule for trace in ledger.traces]
        wanted = {rule.written for rule in fired}.intersection(judged)
        self._bits = {rule: 1 << at for at, rule in enumerate(wanted)}
        self._open = fallbacks.tables if fallbacks else frozenset()
        others = fallbacks.rules if fallbacks else ()
        self._varying = roles.influenced(
            (x for x in fired if x.written in wanted), (*fired, *others)
        )
        self._forms: dict[tuple[RuleTrace, bool], _Form] = {}
        given = *ledger.given, *(fact for fact, _ in ledger.listed)
        self._runs: dict[Fact, int] = dict.fromkeys(given, EVERY_RUN)

    def behind(self, facts: Iterable[Fact], absent: Iterable[Fact] = ()) -> set[Rule]:
        """The rules without any one of which some of `facts` is lost, or one of `absent` holds."""
        lost = 0
        for runs in self._all(facts):
            lost |= ~runs if runs < 0 else 0
        for runs in self._all(absent):
            lost |= max(runs, 0)
        return {rule for rule, bit in self._bits.items() if lost & bit}

    def owed(self, rule: Rule, facts: Iterable[Fact]) -> list[bool]:
        """Whether each fact holds only thanks to a rule."""
        bit = self._bits.get(rule, 0)
        return [runs < 0 and bool(~runs & bit) for runs in self._all(facts)]

    def causes(self, rule: Rule, facts: Iterable[Fact], absent: Iterable[Fact]) -> list[Fact]:
        """What a rule itself wrote, that it takes for `facts` to hold and `absent` not to."""
        bit, waiting, found = self._bits.get(rule, 0), [*facts, *absent], []
        self._all(waiting)
        seen = set()
        for fact in waiting:
            runs = self._runs.get(fact, EVERY_RUN)
            if fact in seen or (runs < 0) == bool(runs & bit):
                continue
            seen.add(fact)
            if any(trace.rule.written is rule for trace, _ in self._makers(fact)):
                found.append(fact)
            else:
                waiting += (x for _, needs, bars in self._supports(fact) for x in (*needs, *bars))
        return found

    def _all(self, facts: Iterable[Fact]) -> list[int]:
        facts = list(facts)
        self._settle([fact for fact in dict.fromkeys(facts) if fact not in self._runs])
        return [self._runs[fact] for fact in facts]

    def _settle(self, facts: list[Fact]) -> None:
        """Find all that some facts rest on, and evaluate it from the bottom up."""
        known, numbers = self._runs, {fact: at for at, fact in enumerate(facts)}
        supports, successors = [], []
        for fact in facts:
            own, onward = self._supports(fact), []
            for _, needs, bars in own:
                for other in (*needs, *bars) if bars else needs:
                    if other not in known:
                        if other not in numbers:
                            numbers[other] = len(facts)
                            facts.append(other)
                        onward.append(numbers[other])
            supports.append(own)
            successors.append(onward)
        known.update(dict.fromkeys(facts, 0))
        component = components(successors).__getitem__
        for _, members in groupby(sorted(range(len(facts)), key=component), component):
            group, changed = list(members)[::-1], True
            if len(group) > 1:
                circle = {facts[at] for at in group}
                for at in group:
                    supports[at] = list(self._unbarred(supports[at], circle))
            while changed:
                changed = False
                for at in group:
                    total = before = known[facts[at]]
                    for runs, needs, bars in supports[at]:
                        for other in needs:
                            runs &= known[other]
                        for other in bars:
                            runs &= ~known[other]
                        total |= runs
                    if total != before:
                        known[facts[at]], changed = total, len(group) > 1

    def _unbarred(self, supports: Iterable[_Support], circle: set[Fact]) -> Iterator[_Support]:
        """A fact whose absence leads back to itself counts as it is in the run with every rule."""
        for runs, needs, bars in supports:
            if not any(x in circle and self._makers(x) for x in bars):
                yield runs, needs, [x for x in bars if x not in circle]

    def _makers(self, fact: Fact) -> Sequence[Firing]:
        return self._ledger.makers(fact[0]).get(fact, ())

    def _supports(self, fact: Fact) -> list[_Support]:
        table, makers = fact[0], self._makers(fact)
        if table not in self._varying:
            return [(EVERY_RUN, (), ())] * bool(makers)
        with_value = table.kind is Kind.FUNCTION and len(fact) > len(table.sorts) + 1
        found: list[_Support] = []
        for trace, number in makers:
            runs, needs, bars = self._forms.get((trace, with_value)) or self._form(
                trace, with_value
            )
            # An absence that a later row overrode held when the rule asked.
            stops = bars[number] and [x for x in bars[number] if not self._makers(x)]
            if runs == EVERY_RUN and not needs[number] and not stops:
                return [(EVERY_RUN, (), ())]
            found.append((runs, needs[number], stops))
        return [*found, *self._blocked(fact, bool(makers))] if table in self._open else found

    def _blocked(self, fact: Fact, holds: bool) -> Iterator[_Support]:
        assert self._fallbacks
        for rule, needs, bars in self._fallbacks.blocked(fact, holds):
            open_ = [fact for fact in needs if fact[0] not in self._assumed]
            yield ~self._bits.get(rule, 0), open_, bars

    def _form(self, trace: RuleTrace, with_value: bool) -> _Form:
        read = [x for x in trace.reads if x.symbol in self._varying]
        kept = (x for x in read if x.symbol not in self._assumed or (with_value and x.symbol.merge))
        needs = trace.rows(kept, with_value)
        negated = (x for x in trace.rule.query if x.negated and x.symbol in self._open)
        form = _Form(~self._bits.get(trace.rule.written, 0), needs, trace.rows(negated))
        return self._forms.setdefault((trace, with_value), form)
