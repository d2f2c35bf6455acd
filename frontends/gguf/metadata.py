"""What a file's metadata says of its model. A key that is not understood is refused."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import ModelError
from saturant.graph.ops.base import require
from saturant.graph.records import dataclass

ARCHITECTURES = ("llama", "qwen2", "qwen3")

_LARGEST = float(np.finfo(np.float32).max)
#: Keys that converters write, and that say nothing about the result.
_IDLE = ("rope.scaling.finetuned", "tensor_data_layout", "use_parallel_residual")
#: Keys for what is not supported, each with the value that turns it off.
_OFF: Mapping[str, Any] = {
    "expert_count": 0,
    "expert_used_count": 0,
    "pooling_type": 0,
    "attention.causal": True,
    "attention.clamp_kqv": 0,
    "attention.max_alibi_bias": 0,
    "rope.scaling.yarn_ext_factor": 1,
    "rope.scaling.yarn_log_multiplier": 0,
    "rope.scaling.yarn_truncate": True,
}


class _Keys:
    """The keys that start with the architecture's name, each of which is taken once."""

    def __init__(self, metadata: Mapping[str, Any], architecture: str) -> None:
        self._prefix = f"{architecture}."
        self._left = {key: x for key, x in metadata.items() if key.startswith(self._prefix)}

    def take(self, key: str, default: Any = None) -> Any:
        value = self._left.pop(self._prefix + key, default)
        require(value is not None, f"its metadata lacks {self._prefix + key!r}")
        return value

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self.take(key, default)
        if type(value) is not int or not least <= value < 1 << 32:
            raise self.refusal(key, value, f"it must be a whole number, {least} or more")
        return value

    def number(self, key: str, default: float | None = None, above: float = -math.inf) -> float:
        """It is never negative."""
        value = self.take(key, default)
        if type(value) not in (int, float) or not 0 <= value <= _LARGEST or value <= above:
            bound = "0 or more" if above < 0 else f"above {above}"
            raise self.refusal(key, value, f"it must be a finite number, {bound}")
        return float(value)

    def word(self, key: str, default: str, choices: Collection[str]) -> str:
        if (value := self.take(key, default)) not in choices:
            raise self.refusal(key, value, f"only {', '.join(choices)} are supported")
        return str(value)

    def refusal(self, key: str, value: Any, reason: str = "that is not supported") -> ModelError:
        return ModelError(f"{self._prefix + key!r} is {_shown(value)}; {reason}")

    def require_no_others(self) -> None:
        for name, value in self._left.items():
            key = name.removeprefix(self._prefix)
            if key not in _IDLE and value != _OFF.get(key):
                raise self.refusal(key, value)


def _shown(value: Any) -> str:
    return f"a list of {value.stop}" if isinstance(value, range) else f"{value!r:.80}"


@dataclass(frozen=True)
class Rotation:
    """How far each pair of a head's elements turns from one position to the next."""

    base: float
    stretch: float
    """By how much the context was lengthened, which slows the pairs."""
    ramp: tuple[int, int] | None
    """For YaRN, the last pair that is not slowed and the first that is slowed in full."""
    magnitude: float
    """The factor of the sines and cosines."""

    def frequencies(self, pairs: int) -> Array:
        pair = np.arange(pairs)
        low, high = self.ramp or (-2, -1)
        slowed = np.clip((pair - low) / max(high - low, 1e-3), 0, 1)
        found: Array = self.base ** (-pair / pairs) * (1 - slowed + slowed / self.stretch)
        return found


@dataclass(frozen=True)
class Hyperparameters:
    architecture: str
    layers: int
    context: int
    vocabulary: int
    """0 if only the tensors tell it."""
    width: int
    hidden: int
    heads: int
    groups: int
    """The heads of keys and values."""
    key_size: int
    value_size: int
    epsilon: float
    scale: float
    """The factor of attention's scores."""
    rotation: Rotation


def hyperparameters(metadata: Mapping[str, Any]) -> Hyperparameters:
    """The model's sizes and settings, which agree with each other."""
    architecture = _architecture(metadata)
    keys = _Keys(metadata, architecture)
    width, heads = keys.count("embedding_length"), keys.count("attention.head_count")
    context, groups = keys.count("context_length"), keys.count("attention.head_count_kv", heads)
    if heads % groups:
        raise keys.refusal("attention.head_count_kv", groups, f"it must divide {heads} heads")
    size = keys.count("attention.key_length", width // heads)
    if (turned := keys.count("rope.dimension_count", size)) != size or size % 2:
        raise keys.refusal("rope.dimension_count", turned, f"it must be even, and a head's {size}")
    if 0 < (window := keys.count("attention.sliding_window", 0, least=0)) < context:
        raise keys.refusal("attention.sliding_window", window)
    found = Hyperparameters(
        architecture=architecture,
        layers=keys.count("block_count"),
        context=context,
        vocabulary=keys.count("vocab_size", 0, least=0),
        width=width,
        hidden=keys.count("feed_forward_length"),
        heads=heads,
        groups=groups,
        key_size=size,
        value_size=keys.count("attention.value_length", width // heads),
        epsilon=keys.number("attention.layer_norm_rms_epsilon"),
        scale=keys.number("attention.scale", 0) or size**-0.5,
        rotation=_rotation(keys, size, context),
    )
    keys.require_no_others()
    return found


def _architecture(metadata: Mapping[str, Any]) -> str:
    parts, kind = metadata.get("split.count", 1), metadata.get("general.type", "model")
    merge = "merge them with `llama-gguf-split --merge`"
    require(parts in (0, 1), f"it is one of {_shown(parts)} parts of a split model; {merge}")
    require(kind == "model", f"its 'general.type' is {_shown(kind)}, and not a model")
    require("general.architecture" in metadata, "its metadata lacks 'general.architecture'")
    name, known = metadata["general.architecture"], ", ".join(ARCHITECTURES)
    problem = f"the architecture {_shown(name)} is not supported; the architectures are {known}"
    require(name in ARCHITECTURES, problem)
    is_rotated = "prism.hadamard.version" in metadata
    require(
        not is_rotated, "weights under a Hadamard transform ('prism.hadamard') are not supported"
    )
    return str(name)


def _rotation(keys: _Keys, size: int, context: int) -> Rotation:
    base = keys.number("rope.freq_base", 10000, above=1)
    kind = keys.word("rope.scaling.type", "linear", ("none", "linear", "yarn"))
    stretch = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0)) or 1
    trained = keys.count("rope.scaling.original_context_length", 0, least=0) or context
    magnitude = keys.number("rope.scaling.attn_factor", 1, above=0)
    if kind != "yarn":
        return Rotation(base, 1 if kind == "none" else stretch, None, magnitude)

    def pair(key: str, default: float) -> float:
        """The one that turns so many times over the context that the model was trained on."""
        turns = keys.number(f"rope.scaling.yarn_beta_{key}", default, above=0)
        return size / 2 * math.log(trained / (turns * math.tau), base)

    ramp = max(math.floor(pair("fast", 32)), 0), min(math.ceil(pair("slow", 1)), size - 1)
    usual = 1 + 0.1 * math.log(max(stretch, 1))
    magnitude *= keys.number("rope.scaling.yarn_attn_factor", usual, above=0)
    return Rotation(base, stretch, ramp, magnitude)
