"""A checkpoint as each runtime's own tools quantise it, and what its weights give in f32."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import onnx

from benchmarks.compiles import fresh
from benchmarks.decoding.runtimes import LlamaCpp
from benchmarks.workloads.exports import Unavailable
from benchmarks.workloads.gguf_files import gguf_file, made_once, model_folder, quantise
from saturant.frontends.gguf.files import read_header
from saturant.frontends.onnx.files import data_files, read_model, stored_bytes
from saturant.graph.dtypes import Array
from saturant.tools.bench.peers import open_onnxruntime

#: The format that onnxruntime's model builder writes, and the same with only the last logits.
ONNX, PRUNED = "onnx", "onnx-pruned"


def model_file(name: str, format: str) -> Path:
    if format not in (ONNX, PRUNED):
        return gguf_file(name, format)
    return made_once(model_folder(name) / format, _build, name, format == PRUNED) / "model.onnx"


def _build(name: str, is_pruned: bool, folder: Path) -> None:
    command = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-p", "int4", "-e", "cpu"]
    command += ["-i" if Path(name).is_dir() else "-m", name, "-o", str(folder)]
    command += ["-c", str(folder.with_name("downloads")), "--extra_options", "hf_token=false"]
    command += ["prune_lm_head=true"] * is_pruned
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise Unavailable(f"onnxruntime's model builder failed:\n{done.stderr[-2000:]}")


def prose(name: str, count: int) -> Array:
    """The first tokens of some chapters of Python's language reference."""
    return fresh(_tokens, name)[:count]


def _tokens(name: str) -> Array:
    import transformers

    transformers.logging.set_verbosity_error()
    paragraphs = "\n\n".join(topics[x] for x in ("objects", "execmodel", "types")).split("\n\n")
    text = "\n\n".join(" ".join(paragraph.split()) for paragraph in paragraphs)
    return np.array(transformers.AutoTokenizer.from_pretrained(name)(text).input_ids, np.int64)


def file_bytes(file: Path) -> int:
    """With its external data."""
    others = data_files(read_model(file)) if file.suffix == ".onnx" else []
    return sum((file.parent / name).stat().st_size for name in (file.name, *others))


def streamed_bytes(file: Path) -> int:
    """The weights that each token has to read, which a table that is only looked up in is not."""
    if file.suffix == ".onnx":
        graph = read_model(file).graph
        used = {name for node in graph.node if "MatMul" in node.op_type for name in node.input}
        return sum(stored_bytes(tensor) for tensor in graph.initializer if tensor.name in used)
    sizes = {name: tensor.size for name, tensor in read_header(file).tensors.items()}
    return sum(sizes.values()) - sizes["token_embd.weight"] * ("output.weight" in sizes)


def exact_logits(file: Path, tokens: Array, threads: int) -> Array:
    """After each token, from a file's own weights with all else in f32. A peer computes them."""
    if file.suffix == ".onnx":
        return _exact_onnx(file, tokens, threads)
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        quantise(file, "F32", expanded := Path(folder) / file.name)
        peer = LlamaCpp(expanded, threads, len(tokens), flash_attention=False, f32_cache=True)
        return peer.feed(tokens, every=True).copy()


def _exact_onnx(file: Path, tokens: Array, threads: int) -> Array:
    model = read_model(file)
    for attribute in (x for node in model.graph.node for x in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    feeds = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    feeds = {
        name: x[None] for name, x in (feeds | {"position_ids": np.arange(len(tokens))}).items()
    }
    decoder = json.loads(file.with_name("genai_config.json").read_text())["model"]["decoder"]
    empty = np.zeros((1, decoder["num_key_value_heads"], 0, decoder["head_size"]), np.float32)
    with tempfile.NamedTemporaryFile(suffix=".onnx", dir=file.parent) as edited:
        onnx.save(model, edited.name)
        run = open_onnxruntime(edited.name, threads, optimise=False)
        return run({x.name: feeds.get(x.name, empty) for x in model.graph.input})[0][0]
