"""The published ONNX files of all-MiniLM-L6-v2, with their symbolic batch and length."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache

from benchmarks.workloads.workload import Case, Workload
from saturant.graph.dtypes import Array

REPOSITORY, FILE = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
QUANTISED_FILE = "onnx/model_quantized.onnx"
#: One byte that rounds the other way changes many in the next layer, and so on. onnxruntime's own
#: levels of optimisation then differ by up to 0.11, and the file from its f32 original by 0.2.
MAX_QUANTISED_ERROR = 0.2
VOCABULARY = 30522
SIZES = ((1, 1), (1, 16), (3, 37), (1, 128), (8, 128))
TIMED_SIZES = ((1, 16), (1, 128), (8, 128))


def download(repository: str = REPOSITORY, file: str = FILE) -> Path:
    """A published file, which is fetched only if it is not in the Hugging Face cache."""
    cached = try_to_load_from_cache(repository, file)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))


def sentences(batch: int, length: int) -> dict[str, Array]:
    """Seeded token ids, each row padded from somewhere in its second half."""
    random = np.random.default_rng([batch, length])
    used = random.integers((length + 1) // 2, max(length, 2), (batch, 1))
    mask = (np.arange(length) < used).astype(np.int64)
    return {
        "input_ids": random.integers(VOCABULARY, size=mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(2, size=mask.shape) * mask,
    }


def _cases() -> tuple[Case, ...]:
    return tuple(Case(f"{b}x{n}", sentences(b, n), (b, n) in TIMED_SIZES) for b, n in SIZES)


def minilm(folder: Path) -> Workload:
    return Workload(download(), _cases())


def minilm_quantised(folder: Path) -> Workload:
    return Workload(download(file=QUANTISED_FILE), _cases(), max_error=MAX_QUANTISED_ERROR)
