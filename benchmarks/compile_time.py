"""Measures how long compiles take, and prints Markdown tables.

By default it times first compiles, each in a fresh process and with saturant's imports. `--study`
measures what symbolic shapes, wide vectors, rank or depth cost instead, or what equal layers save.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import saturant as st
from benchmarks.compiles import compile_seconds, fresh, generate, seconds
from benchmarks.report import processor, table
from benchmarks.waiting import ROWS, Checkout, Figure
from benchmarks.workloads import minilm
from benchmarks.workloads.models import MODELS
from saturant.graph.dtypes import Array
from saturant.tools.bench.peers import Feeds
from saturant.tools.bench.timing import Method, race

Rows = Iterator[Sequence[str]]

NAMES = ("minilm", *MODELS)
LAYERS, WIDTH, HEADS, TOKENS = 4, 128, 4, 64
REPEATS = 3


def _symbolic(name: str) -> tuple[Path, Feeds]:
    if name == "minilm":
        return minilm.download(), minilm.sentences(1, 128)
    return MODELS[name].file(dynamic=True), MODELS[name].feeds()


def _measured(checkout: Checkout, names: Sequence[str], rows: Sequence[str]) -> Iterator[Figure]:
    if "function" in rows:
        yield from checkout.functions()
    for name in names if {*rows} - {"function"} else ():
        if name == "minilm":
            yield from checkout.model(name, minilm.download(), minilm.sentences(1, 128), rows)
        elif {*rows} - {"function", "edit"}:
            yield from checkout.model(name, MODELS[name].file(), MODELS[name].feeds(), rows)


def waits(names: Sequence[str], rows: Sequence[str], other: Path | None, repeats: int) -> Rows:
    """The least of some fresh processes, timed from before `import saturant`. NumPy is loaded."""
    yield "compile", "goal", "this checkout", *([str(other), "ratio"] if other else [])
    roots = [Path(__file__).parent.parent, *([other] if other else [])]
    found: dict[str, list[Figure]] = {}
    with tempfile.TemporaryDirectory() as folder:
        checkouts = [Checkout(root, Path(folder)) for root in roots]
        for _ in range(repeats):
            for figures in zip(*(_measured(x, names, rows) for x in checkouts), strict=True):
                earlier = found.get(figures[0].row, figures)
                found[figures[0].row] = list(map(min, figures, earlier))
    for row, (ours, *others) in found.items():
        digits = 2 if ours.unit == "s" else 0
        values = ours.goal, ours.value, *(x.value for x in others)
        ratios = (f"{ours.value / x.value:.2f}" for x in others)
        yield row, *(f"{value:.{digits}f} {ours.unit}" for value in values), *ratios


def shapes(names: Sequence[str]) -> Rows:
    """One file compiled for any shapes, and pinned to those that it is timed at."""
    yield "model", "kernels, symbolic", "kernels, pinned", "time, symbolic / pinned"
    for name in names:
        path, feeds = _symbolic(name)
        symbolic = st.compile(path, feeds, cache=False)
        pinned = st.compile(path, shapes=symbolic.plan.sizes, cache=False)
        programs = {"symbolic": symbolic, "pinned": pinned}
        times = race({key: partial(p.run, None, feeds) for key, p in programs.items()}, Method())
        ratio = times["symbolic"].minimum / times["pinned"].minimum
        yield name, *(str(p.plan.summary.kernels) for p in programs.values()), f"{ratio:.3f}"


def targets(names: Sequence[str]) -> Rows:
    """Cold compiles up to object code. Constants are not packed, and nothing is run."""
    yield "model", "cpu:avx2", "cpu:avx512", "ratio"
    for name in names:
        path = minilm.download() if name == "minilm" else MODELS[name].file()
        narrow, wide = (
            fresh(seconds, generate, path, target=t) for t in ("cpu:avx2", "cpu:avx512")
        )
        yield name, f"{narrow:.2f} s", f"{wide:.2f} s", f"{wide / narrow:.2f}"


def _best(function: Callable[..., Array], *inputs: Array) -> float:
    """The least time of a few uncached compiles, so without the loading of the compiler."""
    return min(compile_seconds(function, inputs) for _ in range(REPEATS))


def _transposed(x: Array, y: Array) -> Array:
    return np.tanh(x.transpose() * y + 1)


def rank(names: Sequence[str]) -> Rows:
    """An elementwise kernel that reads one operand with its axes reversed."""
    yield "rank", "compile"
    for count in (2, 5):
        x = np.zeros((19, 17, 13, 11, 7)[:count], np.float32)
        yield str(count), f"{_best(_transposed, x, x.T.copy()):.3f} s"


def _normalised(x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def _transformer(weights: Array, x: Array) -> Array:
    for query, key, value, output, up, down in weights:
        h = _normalised(x)
        q, k, v = ((h @ w).reshape(TOKENS, HEADS, -1).swapaxes(0, 1) for w in (query, key, value))
        scores = q @ k.mT
        attention = np.exp(scores - scores.max(-1, keepdims=True))
        attended = attention / attention.sum(-1, keepdims=True) @ v
        x = x + attended.swapaxes(0, 1).reshape(TOKENS, WIDTH) @ output
        x = x + np.maximum(_normalised(x) @ up, 0) @ down
    return x


def depth(names: Sequence[str]) -> Rows:
    """A transformer, and one with ten times its layers."""
    yield "layers", "compile", "ratio"
    random, x = np.random.default_rng(0), np.zeros((TOKENS, WIDTH), np.float32)
    times = {}
    for layers in (LAYERS, 10 * LAYERS):
        weights = random.standard_normal((layers, 6, WIDTH, WIDTH), np.float32)
        times[layers] = _best(partial(_transformer, weights), x)
        yield str(layers), f"{times[layers]:.2f} s", f"{times[layers] / times[LAYERS]:.1f}"


def _search(path: Path, is_whole: bool) -> tuple[float, float, str]:
    """The seconds of a search, its plan's cost, and the layers that it saw."""
    from saturant.driver import pipeline
    from saturant.driver.options import Options

    loaded, start = pipeline.load(path, None, Options()), time.perf_counter()
    search = (pipeline.choose if is_whole else pipeline.choose_quickly)(loaded).plan.search
    seen = ", ".join(f"{kept} of {count}" for kept, count in search.layers)
    return time.perf_counter() - start, search.cost, seen or "all"


def repeats(names: Sequence[str]) -> Rows:
    """A search of a few equal layers, beside one of them all. Each is in a fresh process."""
    yield "model", "layers", "search", "of the whole", "cost of the plan / the whole's"
    for name in names:
        path = minilm.download() if name == "minilm" else MODELS[name].file()
        (few, cost, seen), (whole, least, _) = (fresh(_search, path, x) for x in (False, True))
        yield name, seen, f"{few:.2f} s", f"{whole:.2f} s", f"{cost / least:.4f}"


STUDIES: Mapping[str, Callable[[Sequence[str]], Rows]] = {
    study.__name__: study for study in (shapes, targets, rank, depth, repeats)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compile_time", description=__doc__)
    parser.add_argument("--model", action="append", choices=NAMES, help="by default all")
    parser.add_argument("--row", action="append", choices=ROWS, help="by default all")
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="also time that source")
    parser.add_argument("--repeats", type=int, default=REPEATS, help="processes for each figure")
    parser.add_argument("--study", action="append", choices=STUDIES, default=[])
    arguments = parser.parse_args()
    names, rows = arguments.model or NAMES, arguments.row or ROWS
    tables = [(STUDIES[x].__doc__, STUDIES[x](names)) for x in arguments.study]
    usual = waits.__doc__, waits(names, rows, arguments.beside, arguments.repeats)
    print(processor())
    for caption, (header, *body) in tables or [usual]:
        print(f"\n{caption}\n\n{table(header, body)}", flush=True)


if __name__ == "__main__":
    main()
