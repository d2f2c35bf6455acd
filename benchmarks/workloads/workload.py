"""What a workload consists of, and how one is measured."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

import saturant as st
from benchmarks.compiles import cached_seconds, compile_seconds, fresh
from saturant.frontends.onnx import load
from saturant.graph.dtypes import Array
from saturant.tools.bench.contest import OURS, Result, contest, scaled_difference
from saturant.tools.bench.peers import Feeds, Runner, open_onnxruntime, open_peers
from saturant.tools.bench.timing import TOLERANCE, Method

#: The relative L2 error that an output must stay under.
MAX_ERROR = 1e-4


def relative_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The largest relative L2 error of an output. It is infinite for another shape or a NaN."""
    if [a.shape for a in actual] != [e.shape for e in expected]:
        return math.inf
    errors = [
        np.linalg.norm(np.subtract(a, e, dtype=float)) / np.linalg.norm(e.astype(float))
        for a, e in zip(actual, expected, strict=True)
    ]
    return float(max(errors)) if np.isfinite(errors).all() else math.inf


@dataclass(frozen=True)
class Case:
    """One set of inputs. Each is checked, and may be timed."""

    label: str
    feeds: Feeds
    timed: bool = True


@dataclass(frozen=True)
class Workload:
    """A program that is compiled once, for all its cases."""

    model: Path
    """The ONNX file that the peers run."""
    cases: tuple[Case, ...]
    function: Callable[..., Array] | None = None
    """The same program in NumPy. Where there is one, it is what saturant compiles."""
    math: str = "rounding"
    error: Callable[[Sequence[Array], Sequence[Array]], float] = relative_error
    """How far some outputs are from the expected ones."""
    max_error: float = MAX_ERROR


@dataclass(frozen=True)
class Outcome:
    """What was measured of a workload. `errors` and `results` are by the label of a case."""

    compile_seconds: float
    cached_seconds: float
    """Both are NaN in a quick run."""
    weight_bytes: int
    """The model's distinct weights, a tied one counted once."""
    plan: st.PlanReport
    absent: Mapping[str, str]
    max_error: float = MAX_ERROR
    errors: dict[str, float] = field(default_factory=dict)
    results: dict[str, Mapping[str, Result]] = field(default_factory=dict)


def measure(
    create: Callable[[Path], Workload], threads: int | None, method: Method, quick: bool = False
) -> Outcome:
    """Measure the workload that `create` makes, given a folder for its files.

    A `quick` run times no compile, uses the compile cache, and has onnxruntime as its only peer.
    """
    with tempfile.TemporaryDirectory() as folder:
        return _measure(create(Path(folder)), threads, method, quick)


def _measure(workload: Workload, threads: int | None, method: Method, quick: bool) -> Outcome:
    function, first = workload.function, workload.cases[0].feeds
    source = (function, first) if function else (workload.model, None)
    cold = cached = math.nan
    if not quick:
        cold = fresh(compile_seconds, *source, threads=threads, math=workload.math)
        cached = cached_seconds(*source, threads=threads, math=workload.math)
    weights = sum(array.nbytes for array in load(workload.model).constants.values())
    program = st.compile(*source, threads=threads, math=workload.math, cache=quick)
    names = ["onnxruntime"] if quick else []
    peers, absent = open_peers(workload.model, program.plan.threads, first, names)
    runners: dict[str, Runner] = {OURS: partial(program.run, None), **peers}
    if function:
        runners["NumPy"] = lambda feeds: [function(**feeds)]
    oracle = open_onnxruntime(workload.model, 1, optimise=False)
    outcome = Outcome(cold, cached, weights, program.plan, absent, workload.max_error)

    def error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
        """A peer is wrong above `TOLERANCE`, or above the workload's own bound if it has one."""
        if workload.max_error == MAX_ERROR:
            return scaled_difference(actual, expected)
        return workload.error(actual, expected) / workload.max_error * TOLERANCE

    for case in workload.cases:
        expected = oracle(case.feeds)
        outcome.errors[case.label] = workload.error(program.run(None, case.feeds), expected)
        if case.timed:
            outcome.results[case.label] = contest(runners, case.feeds, expected, method, error)
    return outcome
