"""Checks a rule over lists as the rules that it stands for at several lengths."""

from __future__ import annotations

import math
from dataclasses import replace

from saturant.engine.language.lists.unrolling import SHORTEST, unrolled
from saturant.engine.language.model import ConstantTerm, Rule
from saturant.engine.language.rulebook import RuleBook
from saturant.tools.check.logical.checker import check_rule
from saturant.tools.check.verdict import Verdict

#: A pair, a tree whose halves differ, and one in which both are trees.
_LENGTHS = (SHORTEST, 3, 5)
#: The longest list that a rule's own numbers can ask for.
_LONGEST = 16


def lengths_of(rule: Rule) -> list[int]:
    """Also those at and just above each number that its guards mention, if it counts its parts."""
    index, count = rule.query[0].args
    own = (atom for atom in rule.query[1:] if atom.symbol.name == "+")
    counts = any(atom.args[0] in (index, count) for atom in own)
    numbers = (x.value for a in rule.query for x in a.terms if isinstance(x, ConstantTerm))
    asked = [n + more for n in numbers if counts and type(n) is int for more in (0, 1)]
    return sorted({*_LENGTHS, *(n for n in asked if SHORTEST <= n <= _LONGEST)})


def check_any_length(rule: Rule, book: RuleBook, examples: int, seed: int) -> Verdict:
    """Test a logical rule. One over lists must fail at no length, and pass at some."""
    if not rule.each:
        return check_rule(rule, book.at_length(SHORTEST), examples, seed)
    lengths, verdicts = lengths_of(rule), list[Verdict]()
    for length in lengths:
        share = math.ceil(
            (examples - sum(x.examples for x in verdicts)) / len(lengths[len(verdicts) :])
        )
        verdict = check_rule(unrolled(rule, length), book.at_length(length), max(share, 1), seed)
        if verdict.status == "failed":
            return replace(verdict, rule=rule, detail=f"with {length} parts, {verdict.detail}")
        verdicts.append(verdict)
    if not (passed := [verdict for verdict in verdicts if verdict.status == "passed"]):
        return replace(verdicts[0], rule=rule)
    count, fired = (sum(getattr(x, name) for x in passed) for name in ("examples", "instances"))
    return Verdict(rule, "passed", count, instances=fired)
