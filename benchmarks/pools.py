"""Measures the pool planners on the MiniMalloc problems, random buffers and the five models."""

from __future__ import annotations

import argparse
import csv
import itertools
import os
import random
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import saturant as st
from saturant.graph.schedule import Policy
from saturant.lowering.memory.pools import Lifetime, plan_groups
from saturant.tools.bench.peers import Feeds

FOLDER = Path(os.environ.get("SATURANT_SHARED", Path(__file__).parents[2] / "shared"), "minimalloc")
COUNT = 10_000
#: How many launches there are, and the most that one buffer lives for.
SPANS = ((4, 4), (6, 2), (6, 6), (30, 10), (COUNT, 20), (COUNT, 500), (COUNT, COUNT))
HEADER = "problem", "buffers", "valid", "offsets", "seconds", "groups"
MODEL_HEADER = "model", "kernels", "launches", "bytes", "offsets", "groups", "unshared", "unpooled"


def minimalloc(folder: Path) -> Iterator[tuple[str, list[Lifetime], int]]:
    """Each problem's name, buffers and capacity. The files' lifetimes are half-open."""
    for path in sorted(folder.glob("*.*.csv")):
        name, capacity = path.stem.split(".")
        rows = csv.DictReader(path.read_text().splitlines())
        buffers = [(int(row["lower"]), int(row["upper"]) - 1, int(row["size"])) for row in rows]
        yield name, buffers, int(capacity)


def random_buffers(count: int, launches: int, longest: int) -> list[Lifetime]:
    """Buffers of 64 bytes to 256 KiB, evenly spread over the logarithm of their size."""
    generator, buffers = random.Random(0), []
    for _ in range(count):
        first = generator.randrange(launches)
        last = min(launches - 1, first + generator.randrange(longest))
        buffers.append((first, last, 64 * int(2 ** generator.uniform(0, 12))))
    return buffers


def is_valid(buffers: Sequence[Lifetime], offsets: Sequence[int]) -> bool:
    """Whether no two buffers share both a launch and a byte."""
    firsts, lasts, sizes = np.array(buffers).T
    order = np.argsort(offsets, kind="stable")
    firsts, lasts, sizes, bottoms = (x[order] for x in (firsts, lasts, sizes, np.array(offsets)))
    for at, end in enumerate(bottoms.searchsorted(bottoms + sizes)):
        inside = slice(at + 1, end)
        together = (firsts[inside] <= lasts[at]) & (lasts[inside] >= firsts[at])
        if (together & (sizes[inside] > 0)).any():
            return False
    return min(offsets) >= 0


def height(buffers: Sequence[Lifetime], offsets: Sequence[int]) -> int:
    return max(offset + size for (_, _, size), offset in zip(buffers, offsets, strict=True))


def live_peak(buffers: Sequence[Lifetime]) -> int:
    events = [event for a, b, size in buffers for event in ((a, size), (b + 1, -size))]
    return max(itertools.accumulate(change for _, change in sorted(events)))


def _measure(name: str, buffers: Sequence[Lifetime], bound: int) -> Sequence[str]:
    start = time.perf_counter()
    offsets = st.plan_memory(buffers)
    seconds = time.perf_counter() - start
    grouped = plan_groups(buffers).offsets
    valid = "yes" if is_valid(buffers, offsets) and is_valid(buffers, grouped) else "NO"
    ours, theirs = (f"{height(buffers, found) / bound:.3f}" for found in (offsets, grouped))
    return name, str(len(buffers)), valid, ours, f"{seconds:.2f}", theirs


def _models() -> Iterator[tuple[str, Path, Feeds]]:
    from benchmarks.workloads import minilm
    from benchmarks.workloads.exports import Unavailable
    from benchmarks.workloads.models import MODELS

    yield "minilm", minilm.download(), minilm.sentences(1, 128)
    for name, model in MODELS.items():
        try:
            yield name, model.file(), model.feeds()
        except Unavailable as error:
            print(f"skipped {name}: {error}", file=sys.stderr)


def _measure_model(name: str, path: Path, feeds: Feeds) -> Sequence[str]:
    from saturant import saturate
    from saturant.lowering.schedule import lower

    scheduled = saturate(path, feeds).extract().scheduled
    total = scheduled.report.summary
    others = (
        lower(scheduled.plan, scheduled.loaded.threads, policy).schedule.pool_bytes(
            scheduled.plan.sizes
        )
        for policy in (Policy("groups"), Policy(debug=("launches",)))
    )
    sizes = total.pool_bytes, *others, total.unpooled_bytes
    ratios = (f"{size / total.live_peak_bytes:.3f}" for size in sizes)
    return name, str(total.kernels), str(total.launches), f"{total.pool_bytes:,}", *ratios


def main() -> None:
    from benchmarks.report import processor, table

    parser = argparse.ArgumentParser(prog="python -m benchmarks.pools", description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=FOLDER, help="MiniMalloc's files")
    parser.add_argument("--models", action="store_true", help="plan the five models instead")
    arguments = parser.parse_args()
    print(processor())
    if arguments.models:
        rows = [_measure_model(*model) for model in _models()]
        print(f"\nPool over live peak.\n\n{table(MODEL_HEADER, rows)}")
        return
    rows = [_measure(*problem) for problem in minimalloc(arguments.folder)]
    if rows:
        mean = statistics.mean(float(row[HEADER.index("offsets")]) for row in rows)
        print(f"\nPool over capacity, {mean:.3f} on average.\n\n{table(HEADER, rows)}")
    rows = []
    for launches, longest in SPANS:
        buffers = random_buffers(COUNT, launches, longest)
        name = f"{launches:,} launches, lives of up to {longest:,}"
        rows.append(_measure(name, buffers, live_peak(buffers)))
    print(f"\nPool over live peak.\n\n{table(HEADER, rows)}")


if __name__ == "__main__":
    main()
