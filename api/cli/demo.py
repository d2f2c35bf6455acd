"""`saturant demo`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from saturant.cli.terminal import CheckFailed, progress_display, say
from saturant.driver.options import REFERENCE, Options
from saturant.driver.pipeline import compile_source
from saturant.graph.dtypes import Array
from saturant.tools.bench.contest import OURS, contest, results_table
from saturant.tools.bench.peers import Runner
from saturant.tools.bench.timing import TOLERANCE, Method

TOKENS, WIDTH, HEADS, HIDDEN = 128, 256, 4, 1024


def _gelu(x: Array) -> Array:
    result: Array = 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return result


def transformer_block(random: np.random.Generator) -> Callable[[Array], Array]:
    """A transformer encoder block in plain NumPy, with random weights."""

    def weights(*shape: int) -> Array:
        return random.standard_normal(shape, np.float32) / math.sqrt(shape[0])

    def dense(rows: int, columns: int) -> Callable[[Array], Array]:
        matrix, bias = weights(rows, columns), weights(columns)
        return lambda x: x @ matrix + bias

    def layer_norm() -> Callable[[Array], Array]:
        scale, shift = 1 + weights(WIDTH), weights(WIDTH)

        def normalise(x: Array) -> Array:
            centred = x - x.mean(-1, keepdims=True)
            variance = (centred * centred).mean(-1, keepdims=True)
            result: Array = centred / np.sqrt(variance + 1e-5) * scale + shift
            return result

        return normalise

    query, key, value, mix = (dense(WIDTH, WIDTH) for _ in range(4))
    widen, narrow = dense(WIDTH, HIDDEN), dense(HIDDEN, WIDTH)
    first_norm, second_norm = layer_norm(), layer_norm()

    def block(x: Array) -> Array:
        q, k, v = (
            project(x).reshape(-1, HEADS, WIDTH // HEADS).transpose(1, 0, 2)
            for project in (query, key, value)
        )
        scores = q @ k.transpose(0, 2, 1) / math.sqrt(WIDTH // HEADS)
        attention = np.exp(scores - scores.max(-1, keepdims=True))
        context = attention / attention.sum(-1, keepdims=True) @ v
        x = first_norm(x + mix(context.transpose(1, 0, 2).reshape(-1, WIDTH)))
        return second_norm(x + narrow(_gelu(widen(x))))

    return block


def demo(options: Options) -> None:
    """Compile and run an embedded transformer block. Nothing is downloaded."""
    random = np.random.default_rng(0)
    block = transformer_block(random)
    feeds = {"x": random.standard_normal((TOKENS, WIDTH), np.float32)}
    with progress_display("compiling a transformer block") as progress:
        program = compile_source(block, ((), feeds), options, progress)
    say(f"A transformer block in NumPy: {TOKENS} tokens of width {WIDTH}, {HEADS} heads.", "")
    say(str(program.plan), "")
    reference = compile_source(block, ((), feeds), Options(target=REFERENCE))
    runners: dict[str, Runner] = {
        OURS: partial(program.run, None),
        "NumPy": lambda feeds: [block(feeds["x"])],
    }
    results = contest(runners, feeds, reference.run(None, feeds), Method(rounds=3))
    say(*results_table(results, "the reference"))
    if results[OURS].error > TOLERANCE:
        raise CheckFailed(f"the output differs from the reference by {results[OURS].error:.3g}")
