"""Labels the mutants of one family, and counts those that `check` catches."""

from __future__ import annotations

import argparse
import itertools
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator

from benchmarks.mutation.kernels import kernel_mutant_is_unsound
from benchmarks.mutation.mutants import Mutant, mutants
from benchmarks.mutation.oracle import IllTyped, logical_mutant_is_unsound
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import KERNEL, RuleBook, builtin_rules
from saturant.tools.check.kernels.checker import check_kernel_rules
from saturant.tools.check.logical.checker import check_rule
from saturant.tools.check.suite import EXAMPLES

#: Unsound mutants to find in a family. A kernel rule's take far longer to label and to check.
_QUOTAS = {"algebra": 100, "core": 30}
_QUOTA = 10


def _in_turn(rules: list[Rule], rng: random.Random) -> Iterator[Mutant]:
    """A mutant of every rule before a second of any."""
    each = [list(mutants(rule)) for rule in rng.sample(rules, len(rules))]
    shuffled = [rng.sample(found, len(found)) for found in each]
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*shuffled)))


def label(book: RuleBook, rule: Rule) -> str:
    """What the oracle makes of a mutant."""
    in_kernels = KERNEL.holds(rule)
    try:
        unsound = (kernel_mutant_is_unsound if in_kernels else logical_mutant_is_unsound)(
            book, rule
        )
    except IllTyped:
        return "ill-typed"
    return {None: "never fired", False: "sound", True: "unsound"}[unsound]


def is_caught(book: RuleBook, rule: Rule) -> bool:
    """Whether `saturant check` finds a counterexample. To be left untested is not to be caught."""
    if KERNEL.holds(rule):
        (verdict,) = check_kernel_rules([rule], book, EXAMPLES, 0, shrink=False)
    else:
        verdict = check_rule(rule, book, EXAMPLES, 0)
    return verdict.status == "failed"


def tally(options: argparse.Namespace, family: str) -> Counter[str]:
    """Label and check one family's mutants, and print the misses as they come."""
    book, counts = builtin_rules(), Counter[str]()
    rules = [rule for rule in book.rules if rule.family == family]
    quota, start = options.unsound or _QUOTAS.get(family, _QUOTA), time.monotonic()
    loading = ((m, m.load(book)) for m in _in_turn(rules, random.Random(options.seed)))
    usable = ((mutant, loaded) for mutant, loaded in loading if loaded)
    for mutant, loaded in itertools.islice(usable, options.mutants):
        counts[found := label(*loaded)] += 1
        if found == "unsound":
            counts["caught"] += (caught := is_caught(*loaded))
            found = "caught" if caught else "missed"
        if found == "missed" or options.verbose:
            print(f"{found}: {mutant}", flush=True)
        if counts["unsound"] >= quota:
            break
    print(
        f"{family}: {counts['caught']} caught in {time.monotonic() - start:.0f} s", file=sys.stderr
    )
    return counts
