"""Finds the rules behind a mismatch, by compiling with fewer of them."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from saturant.driver.choosing import placed
from saturant.driver.measure.comparison import Tolerance
from saturant.driver.measure.trials import Trial
from saturant.driver.pipeline import rule_book
from saturant.driver.stages import Loaded
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Kind, Rule
from saturant.engine.language.rulebook import KERNEL, is_required
from saturant.tools.verify.report import Fault
from saturant.tools.verify.rewrites import Rewrites
from saturant.tools.verify.variants import RuleSubset

#: A variant holds an e-graph, so only the latest few are kept.
_KEPT_VARIANTS = 4


class Blame:
    """Into one trial that a compiled program fails."""

    def __init__(self, loaded: Loaded, trial: Trial, tolerance: Tolerance) -> None:
        self._loaded, self._trial, self._tolerance = placed(loaded), trial, tolerance
        self._book = rule_book(loaded)
        self._built = lru_cache(_KEPT_VARIANTS)(self._build)

    def faults(self, cleared: Iterable[str | None] = ()) -> Iterator[Fault]:
        """Each cause in turn, until the program is right without them and the `cleared` rules."""
        known = set(cleared)
        rules = [r for r in self._book.written if not is_required(r) and r.name not in known]
        while (whole := self._variant(rules)).is_wrong:
            needed = self._fewest(rules, whole)
            variant = self._variant(needed)
            guilty = self._guilty(needed, variant)
            others = tuple(rule.name for rule in needed if rule not in guilty)
            fault = Fault(None, None, None, variant.first_difference(), others)
            if not guilty:
                yield fault
                return
            for rule in guilty:
                yield replace(fault, rule=rule.name, file=rule.span.file, line=rule.span.line)
            rules = [rule for rule in rules if rule not in guilty]

    def _variant(self, rules: Iterable[Rule]) -> RuleSubset:
        return self._built(frozenset(rules))

    def _build(self, rules: frozenset[Rule]) -> RuleSubset:
        self._loaded.progress(f"bisecting: {len(rules)} rules")
        kept = tuple(x for x in self._book.rules if x.written in rules or is_required(x))
        book = replace(self._book, rules=kept)
        return RuleSubset(self._loaded, book, self._trial, self._tolerance)

    def _fewest(self, rules: list[Rule], whole: RuleSubset) -> list[Rule]:
        """Rules that together give a mismatch, and do not without any one of them.

        The shortest prefix of the candidates that fails ends in such a rule. Users' rules come
        first, so they are the ones found wherever they are enough.
        """
        in_graph = whole.is_graph_wrong

        def fails(chosen: list[Rule]) -> bool:
            variant = self._variant(chosen)
            return variant.is_graph_wrong if in_graph else variant.is_wrong

        # Kernel rules cannot change a graph's values, but their costs decide which graph is chosen.
        matched = whole.space.run.matches
        fired = [r for r in rules if r.name in matched or KERNEL.holds(r) or not in_graph]
        candidates = sorted(fired, key=lambda rule: (rule.builtin, KERNEL.holds(rule)))
        needed: list[Rule] = []
        while candidates and not fails(needed):
            last = bisect.bisect_left(
                range(len(candidates) - 1), True, key=lambda n: fails(needed + candidates[: n + 1])
            )
            needed.append(candidates[last])
            del candidates[last:]
        return needed

    def _guilty(self, needed: list[Rule], variant: RuleSubset) -> list[Rule]:
        """Of rules that fail together, those that do more than make way for another."""
        outside = [rule for rule in needed if not rule.builtin]
        # A rule that only states facts, or arranges kernels, has no two sides to compare.
        opaque = [r for r in outside if all(a.symbol is not vocab.UNION for a in r.actions)]
        if not variant.is_graph_wrong:
            return [rule for rule in outside if KERNEL.holds(rule)] or opaque
        rewrites = Rewrites(variant.space.graph, variant.space.run.snapshot)
        for tolerance in dict.fromkeys((self._tolerance, Tolerance())):
            wrong = {
                rule.written
                for rule in self._book.rules
                if rule.written in needed and rewrites.changes_a_value(rule, self._trial, tolerance)
            }
            guilty = [rule for rule in needed if rule in wrong]
            if guilty:
                # A sound rule changes a value too, if it is told a false fact of the package's.
                read = {atom.symbol for rule in guilty for atom in rule.query}
                read &= {a.symbol for r in self._book.rules if r.builtin for a in r.actions}
                facts = {s for s in read if s.kind in (Kind.RELATION, Kind.FUNCTION)}
                return [r for r in opaque if any(a.symbol in facts for a in r.actions)] or guilty
        # No step is far off by itself, so a later operation magnifies what some of them round.
        return opaque or [rule for rule in needed if rule.promise != "exact"] or needed
