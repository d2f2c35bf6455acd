"""Times compiles of programs that grow tenfold in depth, width or fan-out, and prints a table."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

import saturant as st
from benchmarks.report import processor, table
from benchmarks.workloads import jagged_columns
from saturant.graph.dtypes import Array

#: A function and its arguments.
Traced = tuple[Callable[..., Any], tuple[Any, ...]]

ROWS, WIDTH = 16, 32


def _drawn(count: int, *shape: int) -> list[Array]:
    return list(np.random.default_rng(0).standard_normal((count, *shape), np.float32))


def _input(width: int = WIDTH) -> tuple[Array]:
    return (_drawn(1, ROWS, width)[0],)


def _softmax(x: Any) -> Any:
    grown = np.exp(x - x.max(-1, keepdims=True))
    return grown / grown.sum(-1, keepdims=True)


def layers(n: int) -> Traced:
    weights = _drawn(n, WIDTH, WIDTH)
    return lambda x: reduce(lambda y, w: y + np.tanh(y @ w), weights, x), _input()


def linear_layers(n: int) -> Traced:
    pairs = list(zip(_drawn(n, WIDTH, WIDTH), _drawn(n, WIDTH), strict=True))
    return lambda x: reduce(lambda y, pair: y @ pair[0] + pair[1], pairs, x), _input()


def elementwise_steps(n: int) -> Traced:
    factors = _drawn(n, WIDTH)
    return lambda x: reduce(lambda y, c: np.sin(y * c + x), factors, x), _input()


def scales_and_shifts(n: int) -> Traced:
    factors = _drawn(n, WIDTH)
    return lambda x: reduce(lambda y, c: y * c + c, factors, x), _input()


def views(n: int) -> Traced:
    return lambda x: reduce(lambda y, _: np.sin(y.T[::-1]), range(n), x), _input()


def products(n: int) -> Traced:
    weights = _drawn(n, WIDTH, WIDTH)
    return lambda x: [x @ w for w in weights], _input()


def summed_products(n: int) -> Traced:
    weights = _drawn(n, WIDTH, WIDTH)
    return lambda x: sum(np.tanh(x @ w) for w in weights), _input()


def shared_weights(n: int) -> Traced:
    (w,) = _drawn(1, WIDTH, WIDTH)
    return lambda *xs: [x @ w for x in xs], tuple(_drawn(n, ROWS, WIDTH))


def results(n: int) -> Traced:
    factors = _drawn(n, WIDTH)
    return lambda x: [np.exp(x) * c for c in factors], _input()


def reductions(n: int) -> Traced:
    factors = _drawn(n, WIDTH)
    return lambda x: [(np.exp(x) * c).sum(-1) for c in factors], _input()


def summands(n: int) -> Traced:
    return lambda *xs: sum(xs), tuple(_drawn(n, ROWS, WIDTH))


def slices(n: int) -> Traced:
    return lambda x: [np.exp(x)[:, 4 * i : 4 * i + 4] * 2 for i in range(n)], _input(4 * n)


def heads(n: int) -> Traced:
    def attend(x: Any) -> Any:
        parts = np.split(x, n, axis=1)
        return np.concatenate([_softmax(y @ y.T) @ y for y in parts], axis=1)

    return attend, _input(8 * n)


def tables(n: int) -> Traced:
    weights, (dense,) = _drawn(n, 100, 8), _drawn(1, 8 * n, WIDTH)

    def embed(ids: Any) -> Any:
        rows = [np.take(w, ids[:, i], axis=0) for i, w in enumerate(weights)]
        return np.concatenate(rows, axis=1) @ dense

    return embed, (np.zeros((ROWS, n), np.int64),)


def columns(n: int) -> Traced:
    return jagged_columns.preprocess, jagged_columns.batch(ROWS, n)


#: What makes each program, and what there are more of.
PROGRAMS: dict[Callable[[int], Traced], str] = {
    layers: "residual layers",
    linear_layers: "layers with no activation",
    elementwise_steps: "elementwise steps that each read the input",
    scales_and_shifts: "scales and shifts in a row",
    views: "transposes between functions",
    products: "products of one input",
    summed_products: "summed branches of one input",
    shared_weights: "products with one matrix",
    results: "multiples of one value",
    reductions: "sums over one value",
    summands: "inputs of one sum",
    slices: "slices of one value",
    heads: "attention heads, written out",
    tables: "embedding tables",
    columns: "jagged columns",
}


def _seconds(traced: Traced) -> float:
    start = time.perf_counter()
    st.compile(*traced, cache=False)
    return time.perf_counter() - start


def growth(names: Sequence[str], size: int) -> Iterator[Sequence[str]]:
    """A small compile comes first, so that the smaller time holds no import."""
    for make, what in PROGRAMS.items():
        if make.__name__ in names:
            _, small, large = (_seconds(make(n)) for n in (3, size, 10 * size))
            yield what, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"


def main(arguments: Sequence[str] | None = None) -> None:
    known = [make.__name__ for make in PROGRAMS]
    parser = argparse.ArgumentParser("python -m benchmarks.growth", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(known)}; by default all")
    parser.add_argument("--size", type=int, default=30, help="of the smaller programs")
    given = parser.parse_args(arguments)
    if unknown := set(given.names) - set(known):
        parser.error(f"no program is called {min(unknown)!r}")
    header = "", f"seconds for {given.size}", f"for {10 * given.size}", "ratio"
    print(processor(), table(header, growth(given.names or known, given.size)), sep="\n\n")


if __name__ == "__main__":
    main()
