"""bf16 beside OpenVINO's, and int8 beside onnxruntime's dynamic quantisation."""

from __future__ import annotations

import argparse
import logging
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import saturant as st
from benchmarks.report import processor, table
from benchmarks.workloads import minilm
from benchmarks.workloads.models import MODELS
from benchmarks.workloads.workload import relative_error
from saturant.backends.cpu.host import default_threads
from saturant.graph.dtypes import Array
from saturant.tools.bench.peers import Feeds, Runner, open_onnxruntime, open_openvino
from saturant.tools.bench.timing import Method, race

MINILM = "minilm"
HEADER = ("model", "input", "precision", "runtime", "ms", "speed", "error", "cosine")

#: By precision and then by runtime, the peer last.
Contests = dict[str, dict[str, Runner]]


def _ours(model: Path, feeds: Feeds, precision: str, threads: int, kept: Path) -> Runner:
    if not kept.exists():
        st.compile(model, feeds, precision=precision, threads=threads).save(kept)
    return partial(st.load(kept, threads=threads, mmap=False).run, None)


def _quantised(model: Path, kept: Path) -> Path:
    from onnxruntime.quantization import quantize_dynamic

    if not kept.exists():
        logging.disable(logging.WARNING)
        quantize_dynamic(model, kept)
    return kept


def _contests(name: str, model: Path, feeds: Feeds, threads: int, folder: Path) -> Contests:
    def ours(source: Path, precision: str) -> Runner:
        return _ours(source, feeds, precision, threads, folder / f"{name}-{precision}.saturant")

    found = {
        "bf16": {"saturant": ours(model, "bf16"), "openvino": open_openvino(model, threads, "bf16")}
    }
    if name == MINILM:
        quantised = _quantised(model, folder / f"{name}-quantised.onnx")
        found["int8"] = {
            "saturant": ours(model, "int8"),
            "saturant, on onnxruntime's file": ours(quantised, "f32"),
            "onnxruntime": open_onnxruntime(quantised, threads),
        }
    return found


def least_cosine(actual: Array, expected: Array, mask: Array) -> float:
    """Between sentence embeddings, each of which is the mean of its real tokens."""
    a, b = ((x * mask[..., None]).sum(1, dtype=float) for x in (actual, expected))
    return float(((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)).min())


def _rows(name: str, threads: int, folder: Path, method: Method) -> Iterator[Sequence[str]]:
    if name == MINILM:
        model, cases = minilm.download(), [minilm.sentences(*x) for x in minilm.TIMED_SIZES]
    else:
        model, cases = MODELS[name].file(), [MODELS[name].feeds()]
    contests = _contests(name, model, cases[len(cases) // 2], threads, folder)
    oracle = open_onnxruntime(model, threads, optimise=False)
    for feeds in cases:
        label, expected = "x".join(map(str, next(iter(feeds.values())).shape)), oracle(feeds)
        for precision, runners in contests.items():
            times = race({key: partial(run, feeds) for key, run in runners.items()}, method)
            peer = [*times.values()][-1].minimum
            for runtime, run in runners.items():
                actual, seconds, cosine = run(feeds), times[runtime].minimum, "-"
                if name == MINILM:
                    cosine = f"{least_cosine(actual[0], expected[0], feeds['attention_mask']):.5f}"
                speed = f"{seconds * 1e3:.2f}", f"{peer / seconds:.2f}x"
                error = f"{relative_error(actual, expected):.1e}"
                yield name, label, precision, runtime, *speed, error, cosine


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.precision", description=__doc__)
    names = [MINILM, *MODELS]
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {', '.join(names)}")
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=Method.rounds)
    parser.add_argument("--keep", type=Path, help="a folder that keeps programs for the next run")
    given = parser.parse_args()
    if unknown := set(given.models).difference(names):
        parser.error(f"no model is called {min(unknown)!r}")
    with tempfile.TemporaryDirectory() as temporary:
        folder, method = given.keep or Path(temporary), Method(given.rounds)
        folder.mkdir(parents=True, exist_ok=True)
        chosen = given.models or names
        rows = [row for name in chosen for row in _rows(name, given.threads, folder, method)]
    print(f"{processor()}, {given.threads} threads\n\n{table(HEADER, rows)}\n")
    print("Times are minima, and speed is the peer's over each. Errors are relative L2 errors, and")
    print("cosines the least between sentence embeddings, both against f32.")


if __name__ == "__main__":
    main()
