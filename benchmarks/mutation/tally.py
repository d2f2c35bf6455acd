"""Labels the mutants of one family or of one kind, and counts those that `check` catches."""

from __future__ import annotations

import argparse
import itertools
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator

from benchmarks.mutation.corpus import MISTAKES
from benchmarks.mutation.kernels import kernel_mutant_is_unsound
from benchmarks.mutation.mutants import EDGE_KINDS, Mutant, mutants
from benchmarks.mutation.oracle import IllTyped, is_refuted_by, logical_mutant_is_unsound
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import KERNEL, RuleBook, builtin_rules
from saturant.tools.check.kernels.checker import check_kernel_rules
from saturant.tools.check.logical.checker import EXAMPLES
from saturant.tools.check.logical.lengths import check_any_length

#: Unsound mutants to find in a family. A kernel rule's take far longer to label and to check.
_QUOTAS = {"algebra": 100, "core": 30, **dict.fromkeys(EDGE_KINDS, 20)}
_QUOTA = 10

#: The group of the wrong rules in `corpus.py`.
CORPUS = "corpus"


def _in_turn(rules: list[Rule], group: str, rng: random.Random) -> Iterator[Mutant]:
    """A mutant of every rule before a second of any."""
    kinds = {group} if group in EDGE_KINDS else None
    each = [
        [x for x in mutants(rule) if (x.kind in kinds if kinds else x.kind not in EDGE_KINDS)]
        for rule in rng.sample(rules, len(rules))
    ]
    shuffled = [rng.sample(found, len(found)) for found in each]
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*shuffled)))


def label(book: RuleBook, rule: Rule, kind: str = "") -> str:
    """What the oracle makes of a mutant."""
    try:
        if KERNEL.holds(rule):
            unsound = kernel_mutant_is_unsound(book, rule)
        else:
            unsound = logical_mutant_is_unsound(book, rule, kind)
    except IllTyped:
        return "ill-typed"
    return {None: "never fired", False: "sound", True: "unsound"}[unsound]


def is_caught(book: RuleBook, rule: Rule) -> bool:
    """Whether `saturant check` finds a counterexample. To be left untested is not to be caught."""
    if KERNEL.holds(rule):
        (verdict,) = check_kernel_rules([rule], book, EXAMPLES, 0, shrink=False)
    else:
        verdict = check_any_length(rule, book, EXAMPLES, 0)
    return verdict.status == "failed"


def _labelled(group: str, seed: int) -> Iterator[tuple[object, str, tuple[RuleBook, Rule]]]:
    """Each mutant of a group that loads, with the oracle's label, and its book and rule."""
    if group == CORPUS:
        for mistake in random.Random(seed).sample(MISTAKES, len(MISTAKES)):
            is_refuted = is_refuted_by(mistake.witness, *(loaded := mistake.load()))
            yield mistake, "unsound" if is_refuted else "sound", loaded
        return
    book = builtin_rules()
    rules = [rule for rule in book.rules if group in (rule.family, *EDGE_KINDS)]
    for mutant in _in_turn(rules, group, random.Random(seed)):
        if found := mutant.load(book):
            yield mutant, label(*found, mutant.kind), found


def tally(options: argparse.Namespace, group: str) -> Counter[str]:
    """Label and check a family's mutants, or a kind's, or the corpus, and print the misses."""
    counts, start = Counter[str](), time.monotonic()
    quota = options.unsound or (len(MISTAKES) if group == CORPUS else _QUOTAS.get(group, _QUOTA))
    for mutant, found, loaded in itertools.islice(_labelled(group, options.seed), options.mutants):
        counts[found] += 1
        outcome = found
        if found == "unsound":
            counts["caught"] += (caught := is_caught(*loaded))
            outcome = "caught" if caught else "missed"
        if outcome == "missed" or options.verbose:
            print(f"{outcome}: {mutant}", flush=True)
        if counts["unsound"] >= quota:
            break
    seconds = time.monotonic() - start
    print(f"{group}: {counts['caught']} caught in {seconds:.0f} s", file=sys.stderr)
    return counts
