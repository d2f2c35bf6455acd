"""Published PyTorch modules, each with calls at several sizes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.workloads import detection, minilm, models
from saturant.tools.bench.peers import Feeds

_SAMPLE_RATE = 16_000


def recordings(batch: int, seconds: float) -> Feeds:
    """Seeded sound with speech's falling spectrum, normalised as wav2vec2 takes it."""
    length = round(seconds * _SAMPLE_RATE)
    noise = np.fft.rfft(np.random.default_rng([batch, length]).standard_normal((batch, length)))
    wave = np.fft.irfft(noise / (np.fft.rfftfreq(length) + 0.02), length)
    return {"input_values": ((wave - wave.mean()) / wave.std()).astype(np.float32)}


@dataclass(frozen=True)
class Published:
    create: Callable[[], Any]
    feeds: Callable[..., Feeds]
    sizes: tuple[tuple[float, ...], ...]
    """The arguments of `feeds` for each call."""
    varying: Mapping[str, tuple[int, ...]] | None = None
    """The axes that differ between the calls, where `st.compile` would fix some of them."""
    outputs: tuple[str, ...] = ("last_hidden_state",)

    def calls(self) -> dict[str, dict[str, Any]]:
        """By size, the module's arguments."""
        import torch

        return {
            "x".join(map(str, size)): {k: torch.tensor(x) for k, x in self.feeds(*size).items()}
            for size in self.sizes
        }


MODULES = {
    "minilm": Published(
        partial(models.pretrained, "AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
        minilm.sentences,
        ((1, 128), (8, 24), (32, 64)),
    ),
    "resnet-50": Published(
        partial(models.pretrained, "AutoModel", "microsoft/resnet-50"), models.images, ((1,),)
    ),
    "wav2vec2": Published(
        partial(models.pretrained, "AutoModelForCTC", "facebook/wav2vec2-base-960h"),
        recordings,
        ((1, 1), (1, 2.5), (1, 5)),
        {"input_values": (1,)},
        ("logits",),
    ),
    "detr": Published(
        detection.create,
        detection.pictures,
        ((1, 240, 320), (1, 333, 250), (1, 480, 640)),
        {"pixel_values": (2, 3), "pixel_mask": (1, 2)},
        ("logits", "pred_boxes"),
    ),
}
