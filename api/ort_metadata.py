"""A model's inputs, outputs and metadata, as onnxruntime reports them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from saturant.graph.graph import Declared, ModelHeader
from saturant.runtime.calling import TensorInfo

_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or output, with a type such as `tensor(float)`. A size with no name is None."""

    name: str
    type: str
    shape: list[int | str | None]

    @classmethod
    def of(cls, declared: Declared) -> NodeArg:
        return cls(declared.name, f"tensor({declared.type})", list(declared.shape or ()))


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

    @classmethod
    def of(cls, x: ModelHeader) -> ModelMetadata:
        texts = x.producer_name, x.graph_name, x.domain, x.description, x.graph_description
        return cls(*texts, x.version, dict(x.metadata))


def as_declared(info: TensorInfo) -> Declared:
    """What a source with no header would have declared."""
    return Declared(info.name, _TYPE_NAMES.get(info.dtype.name, info.dtype.name), info.shape)


def inferred(output: Declared, info: TensorInfo, inputs: Sequence[Declared]) -> Declared:
    """An output's declaration, with the fixed sizes and the inputs' names that the program has."""
    names, found = {size for x in inputs for size in x.shape or ()}, as_declared(info)
    stated = output.shape if len(output.shape or ()) == len(info.shape) else None
    shape = tuple(
        size if isinstance(size, int) or (own is None and size in names) else own
        for size, own in zip_longest(info.shape, stated or ())
    )
    return Declared(info.name, found.type if output.type == "undefined" else output.type, shape)
