"""Checks a rule over lists as the rules that it stands for at several lengths."""

from __future__ import annotations

import math
from dataclasses import replace

from saturant.engine.language.lists.unrolling import SHORTEST, unrolled
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import RuleBook
from saturant.tools.check.instances.branches import numbers_of
from saturant.tools.check.logical.checker import CheckEffort, Credits, check_rule
from saturant.tools.check.logical.panels import check_decoding_rule, decodes_weights
from saturant.tools.check.verdict import Verdict, together

#: A pair, a tree whose halves differ, one in which both are trees, and one of four levels.
_LENGTHS = (SHORTEST, 3, 5, 9)
#: The longest list that a rule's own numbers can ask for.
_LONGEST = 72


def lengths_of(rule: Rule) -> list[int]:
    """Also those at and just above each number in it, if it counts its parts."""
    atoms, counters = (*rule.query[1:], *rule.actions), set(rule.query[0].args)
    counts = any(counters & {*atom.args} for atom in atoms if atom.symbol.name == "+")
    numbers = (n for n in numbers_of(atoms) if counts and isinstance(n, int))
    asked = (n + more for n in numbers for more in (0, 1, 2))
    return sorted({*_LENGTHS, *(n for n in asked if SHORTEST <= n <= _LONGEST)})


def check_any_length(
    rule: Rule, book: RuleBook, examples: int, seed: int, credits: Credits | None = None
) -> Verdict:
    """Test a logical rule. One over lists must fail at no length, and pass at some."""
    if rule.builtin and decodes_weights(rule):
        return check_decoding_rule(rule, book, examples, seed)
    if not rule.each:
        verdict = check_rule(rule, book.at_length(SHORTEST), examples, seed, credits)
        needs_programs = verdict.status == "untested" and decodes_weights(rule)
        return check_decoding_rule(rule, book, examples, seed) if needs_programs else verdict
    lengths, verdicts = lengths_of(rule), list[Verdict]()
    for length in lengths:
        lacking = examples - sum(verdict.examples for verdict in verdicts)
        share = CheckEffort.of(max(math.ceil(lacking / len(lengths[len(verdicts) :])), 1))
        if CheckEffort.of(examples).is_whole:  # Pairs get all the edges, longer lists the first.
            share = CheckEffort(
                share.examples, examples if length == SHORTEST else examples // 4, True
            )
        verdict = check_rule(unrolled(rule, length), book.at_length(length), share, seed)
        if verdict.status == "failed":
            return replace(verdict, rule=rule, detail=f"with {length} parts, {verdict.detail}")
        verdicts.append(verdict)
    if not (passed := [verdict for verdict in verdicts if verdict.status == "passed"]):
        return replace(verdicts[0], rule=rule)
    return together(rule, passed)
