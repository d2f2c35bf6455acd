"""`python -m benchmarks.mutation`. Exits with 1 if too few unsound mutants are caught."""

from __future__ import annotations

import argparse
import multiprocessing
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks.mutation.mutants import EDGE_KINDS
from benchmarks.mutation.tally import CORPUS, tally
from saturant.engine.language.rulebook import builtin_rules
from saturant.runtime.reports.formatting import table

LEAST_UNSOUND, LEAST_CAUGHT = 100, 0.99

_COLUMNS = ("ill-typed", "never fired", "sound", "unsound", "caught")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mutation", description=__doc__)
    parser.add_argument("--family", action="append", help="mutate this family alone")
    kinds = (*EDGE_KINDS, CORPUS)
    parser.add_argument("--kind", action="append", choices=kinds, help="take this kind alone")
    parser.add_argument("--unsound", type=int, help="unsound mutants to find in each group")
    parser.add_argument("--mutants", type=int, help="the most mutants to label in each group")
    parser.add_argument("--seed", type=int, default=0, help="which mutants are taken")
    parser.add_argument("--jobs", type=int, default=1, help="groups to work on at once")
    parser.add_argument("--verbose", action="store_true", help="print every mutant's outcome")
    options = parser.parse_args()

    asked = [*(options.family or ()), *(options.kind or ())]
    groups = asked or [*sorted({rule.family for rule in builtin_rules().rules}), *kinds]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        tallies = (pool.map if options.jobs > 1 else map)(partial(tally, options), groups)
        counts = dict(zip(groups, tallies, strict=True))

    total = counts["all"] = sum(counts.values(), Counter())
    rows = [[group, *(str(count[c]) for c in _COLUMNS)] for group, count in counts.items()]
    print("\n".join(table([["group", *_COLUMNS], *rows], "<>>>>>")))
    share = total["caught"] / max(total["unsound"], 1)
    print(f"\ncaught {total['caught']} of {total['unsound']} unsound mutants ({share:.1%})")
    enough = total["unsound"] >= LEAST_UNSOUND or asked or options.unsound or options.mutants
    return int(share < LEAST_CAUGHT or not enough)


if __name__ == "__main__":
    sys.exit(main())
