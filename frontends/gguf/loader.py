"""A GGUF file to a Graph."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from saturant.frontends.gguf.files import read_header
from saturant.frontends.gguf.llama import LlamaNetwork, require_tensors
from saturant.frontends.gguf.metadata import hyperparameters
from saturant.frontends.gguf.weights import Weights
from saturant.graph.builder import Builder
from saturant.graph.errors import ModelError
from saturant.graph.formats import WeightFormat
from saturant.graph.graph import Graph
from saturant.graph.ops.base import require


def load(path: Path, pinned: Mapping[str, int], formats: Mapping[str, WeightFormat]) -> Graph:
    """The Graph of a file. `pinned` gives "batch", "length" or "past" a fixed size."""
    try:
        return _translate(path, pinned, formats)
    except OSError as error:
        raise ModelError(f"{path}: the file cannot be read: {error.strerror}") from None
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None


def _translate(path: Path, pinned: Mapping[str, int], formats: Mapping[str, WeightFormat]) -> Graph:
    require(not path.is_dir(), "it is a folder, not a GGUF file")
    require(path.is_file(), "there is no such file")
    with path.open("rb") as file:
        require(file.read(4) == b"GGUF", "it is not a GGUF file: it does not start with 'GGUF'")
        header, builder = read_header(path), Builder()
        model = hyperparameters(header.metadata)
        require_tensors(model, header.tensors)
        weights = Weights(file, header.tensors, builder, formats)
        return LlamaNetwork(model, weights, builder, pinned).graph()
