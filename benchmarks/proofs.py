"""Counts the built-in logical rewrites that the prover proves: `python -m benchmarks.proofs`.

A logical rewrite is any rule of the logical e-graph that unites two tensors, whatever it names.
"""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Rule
from saturant.engine.language.rulebook import KERNEL, builtin_rules
from saturant.runtime.reports.formatting import table
from saturant.tools.prove import Proof, prove

#: The share that must be proved for every rank.
GOAL = 0.8
COLUMNS = ("rewrites", "bit for bit", "over the reals", "bounded", "not proved")


def rewrites() -> list[Rule]:
    rules = (rule for rule in builtin_rules().written if not KERNEL.holds(rule))
    return [x for x in rules if any(action.symbol is vocab.UNION for action in x.actions)]


def _attempt(name: str) -> tuple[Proof, float]:
    start = time.process_time()
    proof = prove(next(rule for rule in rewrites() if rule.name == name), builtin_rules())
    return proof, time.process_time() - start


def _column(proof: Proof) -> str:
    if proof.status == "proved":
        return "over the reals" if proof.over_reals else "bit for bit"
    return "bounded" if proof.holds else "not proved"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", action="append", help="count only this one; may be repeated")
    parser.add_argument("--jobs", type=int, default=1, help="processes to use")
    options = parser.parse_args()
    rules = [x for x in rewrites() if not options.family or x.family in options.family]
    if not rules:
        parser.error("no such family has a logical rewrite")
    counts, seconds, is_refuted = Counter[tuple[str, str]](), 0.0, False
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        attempts = pool.map(_attempt, [rule.name for rule in rules])
        for rule, (proof, spent) in zip(rules, attempts, strict=True):
            counts.update(
                (x, y) for x in (rule.family, "all") for y in (COLUMNS[0], _column(proof))
            )
            seconds, is_refuted = seconds + spent, is_refuted or proof.status == "refuted"
            if proof.status != "proved":
                print(f"{rule.name} ({spent:.1f} s): {proof.label}: {proof.detail}", flush=True)
    families = [*sorted({rule.family for rule in rules}), "all"]
    rows = [[family, *(str(counts[family, x]) for x in COLUMNS)] for family in families]
    proved = sum(counts["all", x] for x in COLUMNS[1:3])
    print("", *table([["family", *COLUMNS], *rows], "<>>>>>"), "", sep="\n")
    print(
        f"{proved} of {len(rules)} ({proved / len(rules):.1%}) are proved for every rank,", end=" "
    )
    print(f"in {seconds:.0f} s of processor time")
    return int(is_refuted or (not options.family and proved < GOAL * len(rules)))


if __name__ == "__main__":
    sys.exit(main())
