"""How fast a runtime reads and writes, and how far its predictions are from the exact ones."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import numpy as np

from benchmarks.compiles import seconds
from benchmarks.decoding.runtimes import BATCH, Decoder
from saturant.graph.dtypes import Array
from saturant.tools.bench.timing import Method

K = TypeVar("K")

SHORT, READ, LONG, WRITTEN = 32, BATCH, 2048, 64
#: The most tokens that a runtime holds.
CONTEXT = LONG + 2 * WRITTEN


def _best(
    decoders: Mapping[K, Decoder], turn: Callable[[Decoder], float], rounds: int
) -> dict[K, float]:
    """Runtimes take turns, after a pause in which the last one's spinning workers go to sleep."""
    rates = dict.fromkeys(decoders, 0.0)
    for _ in range(rounds):
        for key, decoder in decoders.items():
            time.sleep(Method.pause_seconds)
            rates[key] = max(rates[key], turn(decoder))
    return rates


def reading(decoders: Mapping[K, Decoder], text: Array, rounds: int, every: bool) -> dict[K, float]:
    """Tokens a second, for a prompt on an empty cache."""

    def turn(decoder: Decoder) -> float:
        decoder.rewind(0)
        return READ / seconds(decoder.feed, text[:READ], every)

    return _best(decoders, turn, rounds)


def writing(decoders: Mapping[K, Decoder], text: Array, rounds: int, prompt: int) -> dict[K, float]:
    """Tokens a second, in greedy decoding after a prompt."""

    def turn(decoder: Decoder) -> float:
        decoder.rewind(prompt)
        return WRITTEN / seconds(decoder.write, decoder.feed(text[prompt : prompt + 1]), WRITTEN)

    for decoder in decoders.values():
        decoder.rewind(0)
        for start in range(0, prompt, BATCH):
            decoder.feed(text[start : min(start + BATCH, prompt)])
    return _best(decoders, turn, rounds)


def divergence(decoder: Decoder, text: Array, exact: Array) -> float:
    """The mean KL divergence from exact logits, in nats, for each token after a short prompt."""
    time.sleep(Method.pause_seconds)
    decoder.rewind(0)
    decoder.feed(text[:SHORT])
    found = np.stack(
        [decoder.feed(text[at : at + 1])[-1].copy() for at in range(SHORT, len(exact))]
    )
    pairs = zip(map(_log_softmax, exact[SHORT:]), map(_log_softmax, found), strict=True)
    return float(np.mean([(np.exp(p) * (p - q)).sum() for p, q in pairs]))


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max()
    return shifted - np.log(np.exp(shifted).sum())
