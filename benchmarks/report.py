"""The outcomes as Markdown, with the machine that gave them."""

from __future__ import annotations

import math
import platform
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from benchmarks.workloads.workload import Outcome
from saturant.runtime.reports.formatting import counted, memory
from saturant.tools.bench.contest import OURS, Result
from saturant.tools.bench.timing import TOLERANCE


def processor() -> str:
    """The processor's name, as the system gives it."""
    if sys.platform == "darwin":
        query = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(query, capture_output=True, text=True, check=True).stdout.strip()
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _of_kind(kinds: Sequence[str], kind: str) -> str:
    """How many kernels are of a kind, and how many of those lie between two contractions."""
    layers = [at for at, found in enumerate(kinds) if found == "contract"] or [0]
    inside = kinds[layers[0] : layers[-1]].count(kind)
    return f"{kinds.count(kind)} ({inside} inside)" if kind in kinds else "0"


def _ratio(a: int, b: int) -> str:
    return f"{a / b:.3f}" if b else "-"


def _seconds(seconds: float) -> str:
    return "-" if math.isnan(seconds) else f"{seconds:.2f} s"


def _compile_figures(outcome: Outcome) -> dict[str, str]:
    total = outcome.plan.summary
    kinds = [kernel.kind for launch in outcome.plan.launches for kernel in launch.kernels]
    return {
        "cold compile": _seconds(outcome.compile_seconds),
        "from the cache": _seconds(outcome.cached_seconds),
        "kernels": f"{total.kernels} ({total.distinct_kernels} distinct)",
        "encode": _of_kind(kinds, "encode"),
        "copy": _of_kind(kinds, "copy"),
        "constants / weights": _ratio(total.constant_bytes, outcome.weight_bytes),
        "pool": memory(total.pool_bytes),
        "pool / live peak": _ratio(total.pool_bytes, total.live_peak_bytes),
    }


def _compiles(outcomes: Mapping[str, Outcome]) -> str:
    rows = [{"workload": name, **_compile_figures(o)} for name, o in outcomes.items()]
    return table(list(rows[0]), (list(row.values()) for row in rows))


def _cell(runtime: str, result: Result | None) -> str:
    if result is None:
        return "-"
    times = f"{result.timing.minimum * 1e3:.2f} / {result.timing.median * 1e3:.2f}"
    ratio = "" if runtime == OURS else f" ({result.ratio:.2f}x)"
    return times + ratio + (" WRONG" if result.error > TOLERANCE else "")


def _cases(outcomes: Mapping[str, Outcome], runtimes: Sequence[str]) -> Iterator[Sequence[str]]:
    for name, outcome in outcomes.items():
        for label, error in outcome.errors.items():
            results = outcome.results.get(label, {})
            yield name, label, f"{error:.1e}", *(_cell(r, results.get(r)) for r in runtimes)


def markdown(outcomes: Mapping[str, Outcome]) -> str:
    """The machine, a table of compiles and a table of runs."""
    timed = [results for outcome in outcomes.values() for results in outcome.results.values()]
    runtimes = list(dict.fromkeys(runtime for results in timed for runtime in results))
    plan = next(iter(outcomes.values())).plan
    versions = ", ".join(f"{runtime} {version(runtime)}" for runtime in runtimes)
    absent = {f"{peer}: {why}." for o in outcomes.values() for peer, why in o.absent.items()}
    paragraphs = [
        f"{processor()} ({plan.target}), {counted(plan.threads, 'thread')}, "
        f"{platform.system()}, Python {platform.python_version()}; {versions}.",
        _compiles(outcomes),
        "Each compile is timed in a fresh interpreter, with the compiler's imports. A kernel is "
        "inside if it runs between the first contraction and the last.",
        table(("workload", "input", "error", *runtimes), _cases(outcomes, runtimes)),
        "Times are minimum / median in ms, and in brackets that minimum over saturant's. The error "
        "is saturant's relative L2 error against onnxruntime with its optimisations off. For "
        "Kokoro it is the mean difference of the spectra, in decibels.",
        *sorted(absent),
    ]
    return "\n\n".join(paragraphs)
