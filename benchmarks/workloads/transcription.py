"""whisper-tiny's decoder as two files: one for the first step, and one for each step after it."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads.exports import Recipe, exported
from benchmarks.workloads.models import pretrained
from benchmarks.workloads.workload import Case, Workload
from saturant.tools.bench.peers import Feeds

REPOSITORY = "openai/whisper-tiny"
LAYERS, HEADS, HEAD_WIDTH, FRAMES = 4, 6, 64, 1500
#: The tokens that ask for a transcript in English, with no times.
PROMPT = (50258, 50259, 50359, 50363)


def _cache(prefix: str, *sides: str) -> tuple[str, ...]:
    """The names that Optimum gives to the keys and values of the tokens, or of the frames."""
    kinds = [f"{side}.{kind}" for side in sides for kind in ("key", "value")]
    return tuple(f"{prefix}.{layer}.{kind}" for layer in range(LAYERS) for kind in kinds)


_PAST = _cache("past_key_values", "decoder", "encoder")
_PRESENT = _cache("present", "decoder", "encoder")


def prompt(batch: int) -> Feeds:
    frames = np.random.default_rng(batch).standard_normal((batch, FRAMES, HEADS * HEAD_WIDTH), "f")
    return {"input_ids": np.tile(PROMPT, (batch, 1)), "encoder_hidden_states": frames}


def step(batch: int, past: int) -> Feeds:
    """One token, after so many."""
    random = np.random.default_rng([batch, past])
    lengths = {name: past if "decoder" in name else FRAMES for name in _PAST}
    cache = {
        x: random.standard_normal((batch, HEADS, n, HEAD_WIDTH), "f") for x, n in lengths.items()
    }
    return {"input_ids": random.integers(PROMPT[0], size=(batch, 1)), **cache}


def _create() -> Any:
    import torch
    import transformers

    class Decoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.whisper = pretrained("WhisperForConditionalGeneration", REPOSITORY)

        def forward(self, input_ids: Any, encoder_hidden_states: Any = None, **past: Any) -> Any:
            parts = [past[name] for name in _PAST if past]
            own, crossed = (
                transformers.DynamicCache(zip(parts[at::4], parts[at + 1 :: 4], strict=True))
                for at in (0, 2)
            )
            hidden = self.whisper.model.decoder(
                input_ids,
                # With a past the frames are not read, but the model needs some to attend to them.
                encoder_hidden_states=parts[2] if past else encoder_hidden_states,
                past_key_values=transformers.EncoderDecoderCache(own, crossed),
            ).last_hidden_state
            layers = (x for pair in zip(own.layers, crossed.layers, strict=True) for x in pair)
            present = (x for layer in layers for x in (layer.keys, layer.values))
            logits = self.whisper.proj_out(hidden)
            return {"logits": logits, **dict(zip(_PRESENT, present, strict=True))}

    return Decoder()


FIRST = Recipe(
    "whisper-tiny-decoder",
    _create,
    partial(prompt, 2),
    {
        "input_ids": {0: "batch_size", 1: "length"},
        "encoder_hidden_states": {0: "batch_size", 1: "frames"},
    },
    ("logits", *_PRESENT),
)
LATER = Recipe(
    "whisper-tiny-decoder-with-past",
    _create,
    partial(step, 2, 5),
    {"input_ids": {0: "batch_size"}}
    | {x: {0: "batch_size", 2: "past" if "decoder" in x else "frames"} for x in _PAST},
    ("logits", *_cache("present", "decoder")),
)


def first_step(folder: Path) -> Workload:
    cases = (Case(f"{batch}x{len(PROMPT)}", prompt(batch), batch == 1) for batch in (1, 3))
    return Workload(exported(FIRST), tuple(cases))


def later_step(folder: Path) -> Workload:
    cases = (Case(f"{b}x1 after {n}", step(b, n)) for b, n in ((1, 4), (1, 100), (5, 20)))
    return Workload(exported(LATER), tuple(cases))
