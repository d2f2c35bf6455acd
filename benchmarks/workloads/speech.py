"""The published files of two text-to-speech models: Piper's voices, and Kokoro."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.workloads.minilm import download
from benchmarks.workloads.workload import Case, Workload
from saturant.graph.dtypes import Array

PIPER, KOKORO = "rhasspy/piper-voices", "onnx-community/Kokoro-82M-v1.0-ONNX"
VOICES = {
    "piper": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "piper-high": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
KOKORO_FILES = {"kokoro": "onnx/model.onnx", "kokoro-quantised": "onnx/model_quantized.onnx"}

#: "The train leaves at noon." and "If the rain has stopped by then, we can walk along the river to
#: the old bridge, and be home before dark."
TEXTS = {
    "short": "ðə tɹˈeɪn lˈiːvz æt nˈuːn.",  # noqa: RUF001
    "long": "ɪf ðə ɹˈeɪn hæz stˈɑːpt baɪ ðˈɛn, wiː kæn wˈɔːk əlˈɔŋ ðə ɹˈɪvɚ "  # noqa: RUF001
    "tə ðɪ ˈoʊld bɹˈɪdʒ, ænd biː hˈoʊm bᵻfˌɔːɹ dˈɑːɹk.",  # noqa: RUF001
}

#: Samples in a frame of a spectrum, which are 43 ms of Kokoro's.
FRAME = 1024
BANDS = 32
#: The power in a bin of noise that is 80 dB below full scale.
SILENCE = 4e-6
#: The share by which two runs of the quantised model may differ in length.
MAX_STRETCH = 0.08
#: In decibels. Kokoro takes the phases of a spectrum's rounding errors, so onnxruntime with its
#: optimisations on is 0.8 and 1.4 from itself with them off. Another voice's timbre is 4.0 away.
MAX_SPECTRAL_ERRORS = {"kokoro": 2.5, "kokoro-quantised": 3.5}


def piper_feeds(voice: str, phonemes: str, noise: Sequence[float] = (0, 0)) -> dict[str, Array]:
    """As Piper's client makes them: a start, a pad after each phoneme, and an end."""
    ids = json.loads(download(PIPER, f"{voice}.json").read_text("utf-8"))["phoneme_id_map"]
    tokens = [n for phoneme in f"^{'_'.join(['', *phonemes, '$'])}" for n in ids[phoneme]]
    return {
        "input": np.array([tokens], np.int64),
        "input_lengths": np.array([len(tokens)], np.int64),
        "scales": np.array([noise[0], 1, noise[1]], np.float32),
    }


def piper(voice: str, folder: Path) -> Workload:
    """With its noise scaled to 0, so that the outputs can be compared. It is still drawn."""
    cases = (Case(label, piper_feeds(voice, text)) for label, text in TEXTS.items())
    return Workload(download(PIPER, voice), tuple(cases), max_error=1e-3)


def kokoro_feeds(phonemes: str) -> dict[str, Array]:
    """The voice is a random one. Of the first 20 seeds, this one's sound has the lowest peak."""
    ids = json.loads(download(KOKORO, "tokenizer.json").read_text("utf-8"))["model"]["vocab"]
    return {
        "input_ids": np.array([[0, *(ids[phoneme] for phoneme in phonemes), 0]], np.int64),
        "style": np.random.default_rng(17).normal(0, 0.15, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def levels(sound: Array) -> Array:
    """The decibels in each band of each frame."""
    frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), FRAME)[:: FRAME // 4]
    power = np.abs(np.fft.rfft(frames * np.hanning(FRAME))[:, 1:]) ** 2
    return 10 * np.log10(power.reshape(len(frames), BANDS, -1).mean(-1) + SILENCE)


def spectral_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The mean difference of `levels`. It is infinite for another length or a NaN."""
    (a,), (e,) = actual, expected
    if a.shape != e.shape or not np.isfinite(a).all():
        return math.inf
    return float(np.abs(levels(a) - levels(e)).mean())


def warped_error(actual: Sequence[Array], expected: Sequence[Array]) -> float:
    """The same once time is warped, for a model in which a duration may round the other way.

    Each expected frame takes the actual one that suits it best, at most two after the last.
    """
    (a,), (e,) = actual, expected
    if abs(a.size - e.size) > MAX_STRETCH * e.size or not np.isfinite(a).all():
        return math.inf
    own, (first, *rest) = levels(a), levels(e)
    totals = np.full(len(own), np.inf)
    totals[0] = np.abs(own[0] - first).mean()
    for frame in rest:
        before = np.pad(totals, (2, 0), constant_values=np.inf)
        totals = np.min([totals, before[1:-1], before[:-2]], 0) + np.abs(own - frame).mean(1)
    return float(totals[-1] / (1 + len(rest)))


def kokoro(name: str, folder: Path) -> Workload:
    cases = tuple(Case(label, kokoro_feeds(text)) for label, text in TEXTS.items())
    path = download(KOKORO, KOKORO_FILES[name])
    error = warped_error if name == "kokoro-quantised" else spectral_error
    return Workload(path, cases, error=error, max_error=MAX_SPECTRAL_ERRORS[name])
