"""What each rule file in `examples/` gains on one thread, on a program that suits it."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import saturant as st
from saturant.graph.dtypes import Array
from saturant.runtime.reports.formatting import duration
from saturant.tools.bench.timing import difference

EXAMPLES = Path(__file__).parents[1] / "examples"
_MOST_DIFFERENCE = 1e-4
#: A lower precision also rounds the other operand.
_MOST_COARSE = 2e-2
_ROUNDS = 9

Case = tuple[Callable[..., Array], tuple[Any, ...]]


def _normal(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def embedding_layer() -> Case:
    tables = [_normal(100 + at, 16 + 16 * (at % 2)) for at in range(6)]
    weights = _normal(sum(table.shape[1] for table in tables), 64)

    def layer(*ids: Array) -> Array:
        rows = [np.take(table, own, axis=0) for table, own in zip(tables, ids, strict=True)]
        return np.concatenate(rows, axis=1) @ weights

    return layer, tuple(np.random.default_rng(0).integers(100, size=(len(tables), 2048)))


def constant_base() -> Case:
    bases = np.linspace(0.5, 0.99, 256, dtype=np.float32)
    return lambda x: bases**x, (abs(_normal(256, 256)),)


def strassen() -> Case:
    weights = _normal(2048, 2048)
    return lambda x: x @ weights, (_normal(8192, 2048),)


def nf4() -> Case:
    """One token through a layer of a language model, whose weights nf4 holds exactly."""
    encoding = st.encoding("nf4", EXAMPLES / "nf4.egg")
    weights = encoding.decode(encoding.encode(_normal(4096, 4096)))
    return lambda x: x @ weights.T, (_normal(1, 4096),)


def main() -> None:
    print("| rules | time with them | time without | constants with them | without |")
    print("| --- " * 5 + "|")
    for case, options in (
        (embedding_layer, {}),
        (constant_base, {}),
        (strassen, {"math": "fast"}),
        (nf4, {"precision": "nf4"}),
    ):
        (function, inputs), path = case(), EXAMPLES / f"{case.__name__}.egg"
        compile = partial(st.compile, function, inputs, threads=1)
        programs = [compile(rules=path, **options), compile(math=options.get("math", "rounding"))]
        own, plain = ([program(*inputs)] for program in programs)
        limit = _MOST_COARSE if "precision" in options else _MOST_DIFFERENCE
        assert difference(own, plain, scaled=True) < limit
        least = [np.inf, np.inf]
        for at in [0, 1] * _ROUNDS:
            start = time.thread_time()
            programs[at](*inputs)
            least[at] = min(least[at], time.thread_time() - start)
        gain = least[1] / least[0]
        times = f"{duration(least[0])} | {duration(least[1])} ({gain:.2f}x)"
        held = " | ".join(f"{x.plan.summary.constant_bytes:,} bytes" for x in programs)
        print(f"| `{path.name}` | {times} | {held} |")


if __name__ == "__main__":
    main()
