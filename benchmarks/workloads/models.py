"""Published architectures as PyTorch exports them, and realistic inputs for each."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.workloads.exports import Recipe, exported
from benchmarks.workloads.workload import Case, Workload
from saturant.tools.bench.peers import Feeds

GPT2_VOCABULARY = 50257
_SMALL_VOCABULARY = 30000
CLIP_START, CLIP_END = 49406, 49407
_IMAGENET_MEAN, _IMAGENET_SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def images(batch: int, height: int = 224, width: int = 224) -> Feeds:
    """Seeded pictures with a photograph's 1/f spectrum, normalised as for ImageNet."""
    random = np.random.default_rng([batch, height])
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 1 / height
    noise = np.fft.rfft2(random.standard_normal((batch, 3, height, width)))
    field = np.fft.irfft2(noise / frequency, (height, width))
    pixels = np.clip(0.45 + 0.22 * field / field.std(), 0, 1)
    mean, spread = (np.reshape(x, (3, 1, 1)) for x in (_IMAGENET_MEAN, _IMAGENET_SPREAD))
    return {"pixel_values": ((pixels - mean) / spread).astype(np.float32)}


def _words(batch: int, length: int, vocabulary: int) -> Any:
    """Seeded token ids that follow Zipf's law."""
    random = np.random.default_rng([batch, length])
    return (vocabulary ** random.random((batch, length))).astype(np.int64) - 1


def prompts(batch: int, length: int) -> Feeds:
    """GPT-2's tokens. Each row after the first is padded further on the right."""
    mask = np.arange(length) < np.linspace(length, length / 2, batch)[:, None]
    ids = np.where(mask, _words(batch, length, GPT2_VOCABULARY), GPT2_VOCABULARY - 1)
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def captions(batch: int, length: int) -> Feeds:
    """CLIP's tokens: a start, words for a third of the length, and then the end repeated."""
    ids = _words(batch, length, CLIP_START)
    ids[:, length // 3 :] = CLIP_END
    ids[:, 0] = CLIP_START
    return {"input_ids": ids}


def _tokens(batch: int, length: int) -> Feeds:
    """Tokens that any vocabulary of English has, with a mask that hides none."""
    ids = _words(batch, length, _SMALL_VOCABULARY)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def _spectra(batch: int) -> Feeds:
    """Seeded log-mel frames of half a minute, in the range that Whisper's have."""
    frames = np.random.default_rng(batch).uniform(-1, 1, (batch, 80, 3000))
    return {"input_features": frames.astype(np.float32)}


def pretrained(kind: str, repository: str, **settings: Any) -> Any:
    import transformers

    return getattr(transformers, kind).from_pretrained(repository, **settings)


def _whisper_encoder() -> Any:
    return pretrained("AutoModel", "openai/whisper-tiny").encoder


def _clip_text() -> Any:
    """The default configuration, with random weights."""
    import transformers

    return transformers.CLIPTextModel(transformers.CLIPTextConfig())


def _mobilenet() -> Any:
    """The default configuration, with random weights that keep each layer's values near 1."""
    import torch
    import transformers

    config = transformers.MobileNetV2Config(num_labels=1000, tf_padding=False)
    model = transformers.MobileNetV2ForImageClassification(config)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.normal_(layer.bias, std=0.1)
    with torch.no_grad():  # The batch norms take their statistics from this call.
        model.train()(torch.from_numpy(images(4)["pixel_values"]))
    return model


@dataclass(frozen=True)
class Model:
    """A recipe, and the inputs on which it is measured."""

    recipe: Recipe
    feeds: Callable[[], Feeds]

    def file(self, exporter: str = "legacy", dynamic: bool = False) -> Path:
        return exported(self.recipe, None if dynamic else self.feeds(), exporter)

    def workload(self, folder: Path, math: str = "rounding") -> Workload:
        feeds = self.feeds()
        label = "x".join(map(str, next(iter(feeds.values())).shape))
        return Workload(self.file(), (Case(label, feeds),), math=math)


def _vision(name: str, create: Callable[[], Any], output: str) -> Model:
    recipe = Recipe(
        name, create, partial(images, 2), {"pixel_values": {0: "batch_size"}}, (output,)
    )
    return Model(recipe, partial(images, 1))


def _text(
    name: str, create: Callable[[], Any], output: str, inputs: Callable[..., Feeds], length: int
) -> Model:
    axes = {x: {0: "batch_size", 1: "sequence_length"} for x in inputs(1, length)}
    recipe = Recipe(name, create, partial(inputs, 2, 9), axes, (output,))
    return Model(recipe, partial(inputs, 1, length))


_DINOV2 = partial(pretrained, "AutoModel", "facebook/dinov2-small")
_RESNET = partial(pretrained, "AutoModelForImageClassification", "microsoft/resnet-50")
_GPT2 = partial(pretrained, "AutoModelForCausalLM", "distilbert/distilgpt2", use_cache=False)

MODELS: Mapping[str, Model] = {
    model.recipe.name: model
    for model in (
        _vision("dinov2-small", _DINOV2, "last_hidden_state"),
        _vision("resnet-50", _RESNET, "logits"),
        _text("distilgpt2", _GPT2, "logits", prompts, 128),
        _text("clip-text", _clip_text, "last_hidden_state", captions, 77),
    )
}

#: The longest text that distilgpt2 takes, where causal attention is a large part of the work.
LONG_GPT2 = _text("distilgpt2-long", _GPT2, "logits", prompts, 1024)

#: Depthwise convolutions, which do little arithmetic for each byte that they move.
MOBILENET = _vision("mobilenet-v2", _mobilenet, "logits")

_DISTILBERT = partial(pretrained, "AutoModel", "distilbert/distilbert-base-uncased")
_T5 = partial(pretrained, "T5EncoderModel", "google-t5/t5-small")
WHISPER_ENCODER = Recipe(
    "whisper-tiny-encoder",
    _whisper_encoder,
    partial(_spectra, 2),
    {"input_features": {0: "batch_size"}},
    ("last_hidden_state",),
)

HELD_OUT: Mapping[str, Model] = {
    model.recipe.name: model
    for model in (
        _text("distilbert", _DISTILBERT, "last_hidden_state", _tokens, 128),
        _text("t5-small-encoder", _T5, "last_hidden_state", _tokens, 128),
        Model(WHISPER_ENCODER, partial(_spectra, 1)),
    )
}
"""Models that nothing is tuned on, which show whether the gains are general."""
