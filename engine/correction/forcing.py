"""The best solution that uses some rules: it holds something that only each of them made."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from saturant.engine.chains.space import Manner
from saturant.engine.correction.loop import Corrector
from saturant.engine.correction.rivals import is_idle, is_light
from saturant.engine.extraction.problem import Pick
from saturant.engine.extraction.ranking import Solver, above, holding
from saturant.engine.language.model import Rule
from saturant.engine.language.plain import CHAINS
from saturant.engine.language.rulebook import (
    KERNEL,
    PLACEMENT,
    REQUIRED,
    RuleBook,
    is_required,
)
from saturant.engine.provenance.ledger import Ledger
from saturant.engine.provenance.programs import ProgramHistory
from saturant.engine.solution import Solution
from saturant.graph.errors import OptionError, RuleError, suggest
from saturant.graph.records import dataclass

#: The names that ask for a chain.
CHAINING = (CHAINS, *(manner.value for manner in Manner))
#: The programs that are asked whether they use a rule, and those that are fused to find out.
_ASKED, _FUSED = 64, 8
#: The users above a forced way that the searches for memory and measured time leave as they are.
_PINNED = 4


class Demand(NamedTuple):
    """A rule, or a family of which any rule will do."""

    name: str
    rules: frozenset[Rule]

    def refusal(self, is_matched: bool, others: Sequence[str] = ()) -> OptionError:
        company = f" together with {', '.join(map(repr, others))}" * bool(others)
        cause = "it matches nothing here"
        if is_matched:
            cause = "it matches, but no plan was found that holds what it alone makes"
        hint = f"; `saturant plan --why-not {self.name}` says more" * (len(self.rules) == 1)
        return OptionError(f"force: no plan uses {self.name!r}{company}: {cause}{hint}")


def demands(book: RuleBook, names: Iterable[str]) -> list[Demand]:
    """Those of the two e-graphs, the logical one's first. Chains come later, and have none."""
    found = []
    for name in dict.fromkeys(names):
        rules = frozenset(rule for rule in book.written if name in (rule.name, rule.family))
        if name in REQUIRED or any(map(is_required, rules)):
            raise OptionError(f"force: {name!r} defines the language, and is always on")
        if name == PLACEMENT:
            raise OptionError(f"force: {name!r} is settled before there is a plan to choose")
        if rules:
            found.append(Demand(name, rules))
        elif name not in CHAINING or not book.left_out.isdisjoint((name, CHAINS)):
            known = [x for rule in book.written for x in (rule.name, rule.family)]
            raise OptionError(
                f"force: none of the rules and families that `rules`, `without`, `math` and the "
                f"other options let run is called {name!r}{suggest(name, [*known, *CHAINING])}"
            )
    return sorted(found, key=lambda demand: all(map(KERNEL.holds, demand.rules)))


def unchained(solution: Solution, names: Iterable[str]) -> list[str]:
    """The names that ask for a chain which a solution lacks."""
    used = {name for use in solution.chain_rules if use.used for name in (use.name, use.family)}
    return [name for name in names if name in CHAINING and name not in used]


@dataclass(frozen=True)
class Forcer:
    corrector: Corrector
    history: ProgramHistory
    used: Callable[[Solution], set[Rule]]
    """The rules that a solution's report would call used."""
    solve: Solver

    def forced(self, solution: Solution, wanted: Sequence[Demand]) -> Solution:
        """Each demand is met in turn, by the cheapest change that keeps the earlier ones."""
        for count, demand in enumerate(wanted):
            if not self._meets(solution, [demand]):
                found = self._meeting(solution, wanted[: count + 1])
                if found is None:
                    fired = _fired(self.history.ledger) | _fired(solution.fusions.history.ledger)
                    others = [x.name for x in wanted[:count]]
                    raise demand.refusal(not fired.isdisjoint(demand.rules), others)
                solution = found
        return solution

    def _meets(self, solution: Solution, wanted: Sequence[Demand]) -> bool:
        try:
            solution.plan  # noqa: B018
        except RuleError:  # A user's rule offered a kernel that validation refuses.
            return False
        used = self.used(solution)
        return all(not used.isdisjoint(demand.rules) for demand in wanted)

    def _meeting(self, solution: Solution, wanted: Sequence[Demand]) -> Solution | None:
        rules = sorted(wanted[-1].rules, key=lambda rule: rule.name)
        early = [rule for rule in rules if not KERNEL.holds(rule)]

        def first(solutions: Iterable[Solution]) -> Solution | None:
            return next((x for x in solutions if self._meets(x, wanted)), None)

        found = [first(self._programs(solution, early))] if early else []
        if len(early) < len(rules):
            found.append(first(self._kernels(solution, wanted)))
            if not any(found):
                others = self._matching(solution, rules)
                found.append(first(x for own in others for x in (own, *self._kernels(own, wanted))))
        return min(filter(None, found), key=self.corrector.cost, default=None)

    def _programs(self, solution: Solution, rules: list[Rule]) -> Iterator[Solution]:
        """Other programs that use one of some logical rules, the cheapest first."""
        corrector, logical = self.corrector, self.corrector.logical
        rivals, fused = corrector.rivals(solution), 0
        owed = {pick for rule in rules for pick in self.history.only_by(rule, logical.nodes)}

        def tier(pick: Pick) -> int:
            """An author wants to time a rule's product, and not a copy that would lead up to it."""
            kind = logical.kinds[pick[0]][pick[1]]
            return 2 if is_idle(kind) else int(is_light(kind))

        if _fired(self.history.ledger).isdisjoint(rules):
            return
        # A rule that only unites or folds has no node of its own, and any may bring it in.
        others = (pick for pick in rivals.moves.others() if pick in owed or not owed)
        for _, picks in groupby(sorted(others, key=tier), tier):
            for move in corrector.by_price(solution, list(picks))[:_ASKED]:
                choice = rivals.moves.after([move])
                if not self.history.used(logical.chosen(solution.logical, choice)).isdisjoint(
                    rules
                ):
                    other = corrector.moved(solution, choice)
                    kept = owed.intersection(move.taken.items()) or set(move.taken.items())
                    yield corrector.corrected(other, kept)
                    yield other
                    if (fused := fused + 1) == _FUSED:
                        return

    def _kernels(self, solution: Solution, wanted: Sequence[Demand]) -> Iterator[Solution]:
        """Other kernels for the same program, with what the last demand's rules made."""
        history, problem = solution.fusions.history, self.corrector.guided(solution)
        owed = [
            {pick for rule in demand.rules if KERNEL.holds(rule) for pick in history.only_by(rule)}
            for demand in wanted
        ]
        held = {(eclass, solution.choice[eclass]) for eclass in solution.ways}
        kept = [pick for own in owed[:-1] for pick in sorted(own & held)[:1]]
        for choice in holding(problem, solution.choice, owed[-1], kept, self.solve):
            own = [(c, choice[c]) for c in problem.needed(choice) if (c, choice[c]) in owed[-1]]
            pins = *solution.pins, own[0], *above(problem, choice, own[0][0])[:_PINNED]
            yield replace(solution, choice=choice, pins=pins)

    def _matching(self, solution: Solution, rules: list[Rule]) -> Iterator[Solution]:
        """Other programs, the cheapest first, if some kernel rules match in their windows."""
        corrector = self.corrector
        rivals = corrector.rivals(solution)
        priced = sorted(corrector.priced(solution), key=rivals.extra)
        if any(rule.name in corrector.prices.matched for rule in rules):
            for rival in priced[:_FUSED]:
                yield corrector.moved(solution, rivals.moves.after([rival.move]))


def _fired(ledger: Ledger) -> set[Rule]:
    return {trace.rule.written for trace in ledger.traces}
