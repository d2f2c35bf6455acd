"""Checks the CUDA back end on this machine's GPU, times it beside PyTorch, and writes a report."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import saturant as st
from benchmarks.workloads.gpu_workloads import (
    COMPILED,
    COPY,
    EAGER,
    OURS,
    WORKLOADS,
    Call,
    Contest,
    Machine,
)
from saturant.backends import resolve_target
from saturant.tools.bench.timing import TOLERANCE, Method, difference, race

ROOT = Path(__file__).parents[1]
#: The tests that take their target from the environment. The sanitizer runs the first alone.
TESTS = [
    f"tests/backends/cuda/test_{name}.py"
    for name in ("kernels", "functions", "halves", "placement", "properties", "models")
]
TOOLS = ("memcheck", "racecheck", "synccheck")
PEERS = (EAGER, COMPILED, COPY)


def checks(machine: Machine) -> Iterator[tuple[str, str]]:
    """The name and the verdict of each check."""
    target = "cuda" if machine.is_real else "cuda-emulated"
    pytest = [sys.executable, "-m", "pytest", "-q"]

    def verdict(command: Sequence[str]) -> str:
        environment = {**os.environ, "SATURANT_TEST_TARGET": target}
        status = subprocess.run(command, cwd=ROOT, env=environment, stdout=sys.stderr).returncode
        return f"FAILED with status {status}" if status else "passed"

    yield "equivalence tests", verdict([*pytest, "-m", "not models", *TESTS])
    sanitizer = shutil.which("compute-sanitizer") if machine.is_real else None
    # CuPy raises the API's errors that matter, and probing a driver for its functions makes others.
    options = ["--error-exitcode", "1", "--report-api-errors", "no"]
    for tool in TOOLS:
        command = [str(sanitizer), "--tool", tool, *options, *pytest, TESTS[0]]
        missing = "NOT RUN: it needs a GPU, and the CUDA toolkit on the PATH"
        yield f"compute-sanitizer {tool}", verdict(command) if sanitizer else missing


def _on_host(result: Any) -> list[Any]:
    results = result if isinstance(result, tuple | list) else [result]
    return [np.asarray(x.cpu() if isinstance(x, torch.Tensor) else x.get()) for x in results]


def _finished(machine: Machine, call: Call) -> None:
    call()
    if machine.is_real:
        torch.cuda.synchronize()


def row(machine: Machine, contest: Contest, method: Method) -> str:
    """A line of the table: our time, and each peer's over ours. The results are compared first."""
    calls = contest.calls
    error = difference(_on_host(calls[OURS]()), _on_host(calls[EAGER]()), scaled=True)
    timings = race({name: partial(_finished, machine, x) for name, x in calls.items()}, method)
    ours = timings[OURS].median
    ratios = [f"{timings[x].median / ours:.2f}" if x in timings else "" for x in PEERS]
    figures = [f"{ours * 1e3:.3f}", *ratios] if machine.is_real else ["-"] * (1 + len(PEERS))
    grids = len(contest.plan.gpu.grids) if contest.plan.gpu else 0
    agreement = f"{error:.1e}" + " FAILED" * (not error <= TOLERANCE)
    return f"| {' | '.join([contest.name, agreement, str(grids), *figures])} |"


def report(machine: Machine, names: Sequence[str], skip_checks: bool) -> Iterator[str]:
    where = torch.cuda.get_device_name() if machine.is_real else "the emulator, so with no times"
    yield f"# saturant {st.__version__} on {where}\n"
    yield f"PyTorch {torch.__version__}, with TF32 off. Times are medians of whole calls."
    yield "A ratio is the peer's time over ours. For the copy, it is our share of bandwidth.\n"
    for name, verdict in () if skip_checks else checks(machine):
        yield f"- {name}: {verdict}"
    yield f"\n| workload | error | grids | ms | {' | '.join(PEERS)} |"
    yield "| --- " * (4 + len(PEERS)) + "|"
    method = Method() if machine.is_real else Method(1, 0.0, 1, 0.0)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    for name in names:
        try:
            with torch.no_grad():
                yield from (row(machine, x, method) for x in WORKLOADS[name](machine))
        except Exception as error:  # Time on a GPU is dear, so the other workloads still run.
            traceback.print_exc()
            yield f"| {name} | FAILED: {type(error).__name__} |"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(WORKLOADS)}; by default all")
    parser.add_argument("-o", "--output", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--skip-checks", action="store_true", help="only run the workloads")
    parser.add_argument(
        "--rehearse", action="store_true", help="use the emulator, and time nothing"
    )
    given = parser.parse_args(arguments)
    for name in set(given.names) - set(WORKLOADS):
        parser.error(f"there is no workload {name!r}; they are {', '.join(WORKLOADS)}")
    machine, failed = Machine(not given.rehearse), False
    try:
        if machine.is_real and resolve_target("cuda") and not torch.cuda.is_available():
            parser.error("this PyTorch is built without CUDA; install one that has it")
        file = given.output.open("w", encoding="utf-8")
    except (st.Error, OSError) as error:
        parser.error(str(error))
    with file:
        names = given.names or list(WORKLOADS)[: None if machine.is_real else 3]
        for line in report(machine, names, given.skip_checks):
            print(line, flush=True)
            print(line, file=file, flush=True)
            failed |= "FAILED" in line or (machine.is_real and "NOT RUN" in line)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
