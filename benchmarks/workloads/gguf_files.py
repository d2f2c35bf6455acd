"""Writes Llama and Qwen checkpoints as GGUF files, and has llama.cpp quantise them."""

from __future__ import annotations

import json
import logging
import math
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from benchmarks.compiles import fresh
from benchmarks.workloads.exports import Unavailable, cache_folder
from saturant.graph.dtypes import Array

#: A tensor's elements, or the bytes of its rows with their format.
Stored = Array | tuple[Array, gguf.GGMLQuantizationType]

_ARCHITECTURES = {x: gguf.MODEL_ARCH[x.upper()] for x in ("llama", "qwen2", "qwen3")}


def model_folder(name: str) -> Path:
    """Where the files that are made from a checkpoint lie."""
    return cache_folder() / name.strip("/").replace("/", "--")


def gguf_file(name: str, format: str) -> Path:
    """The checkpoint of this name in a format of llama.cpp's, such as "Q4_K_M"."""
    if format == "F32":
        return made_once(model_folder(name) / "F32.gguf", _convert, name)
    return made_once(
        model_folder(name) / f"{format}.gguf", quantise, gguf_file(name, "F32"), format
    )


def made_once(path: Path, make: Callable[..., None], *arguments: Any) -> Path:
    """A file or a folder. If it is not there, `make` is given the arguments and a place for it."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            fresh(make, *arguments, draft := Path(folder) / path.name)
            draft.replace(path)
    return path


def quantise(source: Path, format: str, path: Path) -> None:
    """Has llama.cpp write a file's weights in another format, which may be "F32"."""
    import llama_cpp

    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL)
    options = llama_cpp.llama_model_quantize_default_params()
    options.ftype = getattr(
        llama_cpp, f"LLAMA_FTYPE_{'ALL' if format == 'F32' else 'MOSTLY'}_{format}"
    )
    options.allow_requantize = True
    if llama_cpp.llama_model_quantize(bytes(source), bytes(path), options):
        raise Unavailable(f"llama.cpp could not write {format}")


def _convert(name: str, path: Path) -> None:
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    write(
        path, metadata_of(model.config) | vocabulary_of(tokenizer, model.config), tensors_of(model)
    )


def metadata_of(config: Any) -> dict[str, Any]:
    """The sizes and settings in a configuration of the `transformers` library."""
    if config.model_type not in _ARCHITECTURES:
        raise Unavailable(f"a {config.model_type} model is none of {', '.join(_ARCHITECTURES)}")
    rope = config.rope_parameters
    settings = {
        "vocab_size": config.vocab_size,
        "block_count": config.num_hidden_layers,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": _head_size(config),
        "attention.value_length": _head_size(config),
        "attention.layer_norm_rms_epsilon": config.rms_norm_eps,
        "rope.dimension_count": _head_size(config),
        "rope.freq_base": float(rope["rope_theta"]),
    }
    if rope["rope_type"] not in ("default", "llama3"):
        settings["rope.scaling.type"] = rope["rope_type"]
        settings["rope.scaling.factor"] = float(rope["factor"])
    if rope["rope_type"] == "yarn":
        settings["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
        optional = {
            "attention_factor": "attn_factor",
            "beta_fast": "beta_fast",
            "beta_slow": "beta_slow",
        }
        given = {key: rope[name] for name, key in optional.items() if name in rope}
        settings |= {f"rope.scaling.yarn_{key}": float(x) for key, x in given.items()}
    named = {f"{config.model_type}.{key}": value for key, value in settings.items()}
    return {"general.architecture": config.model_type, **named}


def _head_size(config: Any) -> int:
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def vocabulary_of(tokenizer: Any, config: Any) -> dict[str, Any]:
    """A tokenizer's metadata. One that is no byte-level BPE is left out."""
    described = json.loads(tokenizer.backend_tokenizer.to_str())
    if "ByteLevel" not in str(described["pre_tokenizer"]):
        return {"tokenizer.ggml.model": "none"}
    words = {number: word for word, number in tokenizer.get_vocab().items()}
    kinds = dict.fromkeys(words, gguf.TokenType.NORMAL)
    for number, token in tokenizer.added_tokens_decoder.items():
        kinds[number] = gguf.TokenType.CONTROL if token.special else gguf.TokenType.USER_DEFINED
    llama = "llama-bpe" if "Split" in str(described["pre_tokenizer"]) else "smollm"
    numbers = range(config.vocab_size)
    found = {
        "ggml.model": "gpt2",
        "ggml.pre": llama if config.model_type == "llama" else "qwen2",
        "ggml.tokens": [words.get(n, f"[PAD{n}]") for n in numbers],
        "ggml.token_type": [int(kinds.get(n, gguf.TokenType.UNUSED)) for n in numbers],
        "ggml.merges": [" ".join(pair) for pair in described["model"]["merges"]],
        "ggml.bos_token_id": tokenizer.bos_token_id,
        "ggml.eos_token_id": tokenizer.eos_token_id,
        "ggml.add_bos_token": bool(tokenizer("").input_ids),
        "chat_template": tokenizer.chat_template,
    }
    return {f"tokenizer.{key}": value for key, value in found.items() if value is not None}


def tensors_of(model: Any) -> dict[str, Array]:
    """A model's weights in f32, by their names in a GGUF file."""
    config, tensors = model.config, {}
    names = gguf.get_tensor_name_map(_ARCHITECTURES[config.model_type], config.num_hidden_layers)
    size = _head_size(config)
    for key, parameter in model.named_parameters():
        array = parameter.detach().float().numpy()
        if config.model_type == "llama" and key.split(".")[-2] in ("q_proj", "k_proj"):
            # The checkpoint rotates a head's two halves, and GGUF's Llama neighbouring pairs.
            halves = array.reshape(-1, 2, size // 2, math.prod(array.shape[1:]))
            array = halves.swapaxes(1, 2).reshape(array.shape)
        tensors[names.get_name(key, try_suffixes=(".weight", ".bias"))] = array
    if config.rope_parameters["rope_type"] == "llama3":
        plain = config.rope_parameters["rope_theta"] ** (-np.arange(0, size, 2) / size)
        scaled = model.model.rotary_emb.inv_freq.numpy()
        tensors["rope_freqs.weight"] = (plain / scaled).astype(np.float32)
    return tensors


def write(path: Path, metadata: Mapping[str, Any], tensors: Mapping[str, Stored]) -> Path:
    """A GGUF file. A whole number in its metadata is stored as a u32."""
    writer = gguf.GGUFWriter(path, metadata["general.architecture"])
    for key, value in metadata.items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif key != "general.architecture":
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, stored in tensors.items():
        array, format = stored if isinstance(stored, tuple) else (stored, None)
        writer.add_tensor(name, array, raw_dtype=format)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
