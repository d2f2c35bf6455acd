"""What part a rule can play in a plan, from the tables that it reads and writes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Declaration, Kind, Rule, RuleAtom, Sort
from saturant.engine.language.rulebook import LOGICAL, is_required
from saturant.graph.reachability import reachable

#: The facts about a kernel's values that the engine itself reads.
ABOUT_VALUES = tuple(
    x for x in vocab.TABLES.values() if x.kind is Kind.RELATION and x.sorts[:1] == (Sort.Element,)
)


@lru_cache(1 << 12)
def effects(rule: Rule) -> tuple[RuleAtom, ...]:
    """The actions that change the e-graph."""
    return tuple(atom for atom in rule.actions if atom.symbol.kind is not Kind.HELPER)


def is_fact(atom: RuleAtom) -> bool:
    return atom.symbol.kind in (Kind.RELATION, Kind.FUNCTION)


@lru_cache(16)
def deciders(rules: tuple[Rule, ...]) -> frozenset[Rule]:
    """The optimising rules, less the built-in ones that only derive facts for others."""
    decisive = {vocab.FOLDED, *ABOUT_VALUES}
    decisive.update(atom.symbol for rule in rules if is_required(rule) for atom in rule.query)
    return frozenset(
        rule.written
        for rule in rules
        if not is_required(rule)
        if not rule.builtin or any(not is_fact(x) or x.symbol in decisive for x in effects(rule))
    )


@lru_cache(16)
def restrainers(rules: tuple[Rule, ...]) -> frozenset[Rule]:
    """The optimising rules without which there might be more to choose from.

    Such a rule withdraws a node, or derives what leads to a negated fact or to a least or a
    greatest value.
    """
    causes: dict[Declaration, set[Declaration]] = defaultdict(set)
    limiting = {vocab.SUBSUME, vocab.LONG_FOLD}
    for rule in rules:
        read = [atom for atom in rule.query if is_fact(atom)]
        limiting.update(x.symbol for x in read if x.negated or x.symbol.merge in ("min", "max"))
        for atom in effects(rule):
            causes[atom.symbol].update(x.symbol for x in read if is_fact(atom))
    tables = set(reachable(limiting, causes.__getitem__))
    optional = (rule for rule in rules if not is_required(rule))
    return frozenset(x.written for x in optional if any(y.symbol in tables for y in effects(x)))


@lru_cache(16)
def stages(rules: tuple[Rule, ...]) -> tuple[frozenset[Rule], ...]:
    """The rules, as written, that run in each logical stage. Kernel rules all run together."""
    own = LOGICAL.stages_of([rule for rule in rules if LOGICAL.holds(rule)])
    return tuple(frozenset(rule.written for rule in stage) for stage in own)


def influenced(sources: Iterable[Rule], rules: Iterable[Rule]) -> set[Declaration]:
    """The tables that some rules write, and those that `rules` derive from them."""
    onward: dict[Declaration, set[Declaration]] = defaultdict(set)
    for rule in rules:
        written = [atom.symbol for atom in effects(rule)]
        for atom in rule.query:
            onward[atom.symbol].update(written)
    return set(reachable((x.symbol for rule in sources for x in effects(rule)), onward.__getitem__))
