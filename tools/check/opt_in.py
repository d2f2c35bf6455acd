"""Rules that only an option switches on. They hide other choices, so others are checked without."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from saturant.engine.language.model import PROMISES, Rule
from saturant.engine.language.rulebook import RuleBook, builtin_rules


@cache
def _names() -> frozenset[str]:
    usual = builtin_rules().select(math=PROMISES[-1]).rules
    return frozenset(rule.name for rule in set(builtin_rules().rules).difference(usual))


def is_on_request(rule: Rule) -> bool:
    return rule.builtin and rule.name in _names()


def usual(book: RuleBook) -> RuleBook:
    """The book less its rules on request."""
    return replace(book, rules=tuple(rule for rule in book.rules if not is_on_request(rule)))
