"""What chains and streams gain on tensors beyond the caches, over the same program without them."""

from __future__ import annotations

from functools import partial

import numpy as np

import saturant as st
from saturant.graph.dtypes import Array
from saturant.runtime.reports.formatting import duration, memory
from saturant.tools.bench.timing import Method, difference, race

_MOST_DIFFERENCE = 1e-4


def _normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def neighbours(x: Array) -> Array:
    hidden = np.pad(np.maximum(x @ _normal(32, 256), 0), ((1, 1), (0, 0)))
    return (hidden[2:] + hidden[:-2]) @ _normal(256, 32)


def attention(q: Array, k: Array, v: Array) -> Array:
    scores = q @ k.T / 8
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights @ v / weights.sum(-1, keepdims=True)


CASES = (
    ("two layers over 65,536 rows, with a halo", "chains", neighbours, [(65536, 32)]),
    ("64 queries over 200,000 keys", "streams", attention, [(64, 64), *[(200_000, 64)] * 2]),
)


def main() -> None:
    print("| program | family | memory | time | memory without it | time without it |")
    print("| --- " * 6 + "|")
    for name, family, function, shapes in CASES:
        inputs = tuple(_normal(*shape) for shape in shapes)
        programs = {x: st.compile(function, inputs, without=x.split()) for x in ("", family)}
        runs = {label: partial(program, *inputs) for label, program in programs.items()}
        assert difference([runs[""]()], [runs[family]()], scaled=True) < _MOST_DIFFERENCE
        cells = [name, f"`{family}`"]
        times = race(runs, Method(pause_seconds=0.02))
        for label, program in programs.items():
            cells += memory(program.plan.summary.memory_bytes), duration(times[label].minimum)
        print("|", " | ".join(cells), f"({times[family].minimum / times[''].minimum:.2f}x) |")


if __name__ == "__main__":
    main()
