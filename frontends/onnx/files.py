"""Reads ONNX files and the tensors in them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from saturant.frontends.common.external_data import data_path
from saturant.frontends.onnx.narrow import FORMATS, Format
from saturant.frontends.onnx.weights import bytes_of, without_weights
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import ModelError
from saturant.graph.ops.base import require

Stored: TypeAlias = onnx.TensorProto | onnx.SparseTensorProto

#: The most elements of a sparse tensor, which is held dense.
MAX_SPARSE_ELEMENTS = 2**28

_TYPES: dict[int, DType | Format] = {
    **{onnx.helper.np_dtype_to_tensor_dtype(dtype.numpy): dtype for dtype in DType},
    **FORMATS,
}
_CODES = {type: code for code, type in _TYPES.items()}


def read_model(path: Path, weights: list[Array] | None = None) -> onnx.ModelProto:
    """The model in a file, without its external data. Large initialisers go to any `weights`."""
    require(not path.is_dir(), "it is a folder, not an ONNX file")
    require(path.is_file(), "there is no such file")
    try:
        with path.open("rb") as file:
            is_theirs = file.peek(8)[4:8] == b"ORTM"
            require(not is_theirs, "it is in onnxruntime's own format; give the .onnx file")
            data = file.read() if weights is None else without_weights(file, weights)
        require(len(data) > 0, "the file is empty")
        return onnx.load_model_from_string(data)
    except OSError as error:
        raise ModelError(f"the file cannot be read: {error.strerror}") from None
    except (DecodeError, UnicodeDecodeError):
        raise ModelError("the file is truncated or is not an ONNX model") from None


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """The graphs that are attributes of a node."""
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nested_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """A graph and all those inside it."""
    graphs = [graph]
    for found in graphs:
        graphs += [inner for node in found.node for inner in subgraphs(node)]
    return graphs


def initialisers_of(graph: onnx.GraphProto) -> dict[str, Stored]:
    """A graph's constants by name."""
    sparse = {tensor.values.name: tensor for tensor in graph.sparse_initializer}
    return {**sparse, **{tensor.name: tensor for tensor in graph.initializer}}


def constants_of(model: onnx.ModelProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """The dense initialisers of every graph and the tensors of its `Constant` nodes, by name."""
    for graph in nested_graphs(model.graph):
        yield from ((tensor.name, tensor) for tensor in graph.initializer)
        for node in (node for node in graph.node if node.op_type == "Constant" and node.output):
            yield from ((node.output[0], x.t) for x in node.attribute if x.HasField("t"))


def held_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Every tensor that is stored anywhere in a model."""
    graphs = nested_graphs(model.graph)
    attributes = [x for function in model.functions for x in function.attribute_proto]
    attributes += [x for f in model.functions for node in f.node for x in node.attribute]
    graphs += [inner for x in attributes if x.HasField("g") for inner in nested_graphs(x.g)]
    attributes += [x for graph in graphs for node in graph.node for x in node.attribute]
    sparse = [x.sparse_tensor for x in attributes if x.HasField("sparse_tensor")]
    sparse += [tensor for graph in graphs for tensor in graph.sparse_initializer]
    held = [x.t for x in attributes if x.HasField("t")]
    held += [tensor for graph in graphs for tensor in graph.initializer]
    held += [part for tensor in sparse for part in (tensor.values, tensor.indices)]
    return held


def data_files(model: onnx.ModelProto) -> list[str]:
    """The files that hold a model's external data, as it names them."""
    entries = (entry for tensor in held_tensors(model) for entry in tensor.external_data)
    return sorted({str(entry.value) for entry in entries if entry.key == "location"})


def _unsupported(code: int) -> ModelError:
    names = {number: name.lower() for name, number in onnx.TensorProto.DataType.items()}
    if code == onnx.TensorProto.STRING:
        return ModelError("dtype string is not supported; strings are out of scope")
    known = ", ".join(dtype.value for dtype in DType)
    return ModelError(f"dtype {names.get(code, code)} is not supported; the dtypes are {known}")


def type_named(code: int) -> DType | Format:
    """The element type that ONNX gives this number."""
    if code not in _TYPES:
        raise _unsupported(code)
    return _TYPES[code]


def dtype_of(code: int) -> DType:
    """`type_named`, where a narrow type will not do."""
    if not isinstance(type := type_named(code), DType):
        raise _unsupported(code)
    return type


def code_of(type: DType | Format) -> int:
    return _CODES[type]


def stored_bytes(tensor: onnx.TensorProto) -> int:
    type, count = type_named(tensor.data_type), math.prod(tensor.dims)
    return count * type.bytes if isinstance(type, DType) else -(-count * type.bits // 8)


def read_tensor(tensor: Stored, model: Path | None, weights: Sequence[Array] = ()) -> Array:
    """A tensor's elements. `model` is the path of its model, which external data needs."""
    require(all(size >= 0 for size in tensor.dims), "a size is negative")
    try:
        if isinstance(tensor, onnx.SparseTensorProto):
            return _read_sparse(tensor, model)
        type = type_named(tensor.data_type)
        data = bytes_of(tensor, weights)
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = np.frombuffer(_read_external(tensor, stored_bytes(tensor), model), np.uint8)
        if data is None:
            return onnx.numpy_helper.to_array(tensor)
        if isinstance(type, DType):
            return data.view(type.numpy).reshape(tensor.dims)
        packed = onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type)
        packed.raw_data = data.tobytes()
        return onnx.numpy_helper.to_array(packed)
    except (ValueError, OSError, IndexError, OverflowError) as error:
        raise ModelError(f"its data cannot be read: {error}") from None


def _read_sparse(tensor: onnx.SparseTensorProto, model: Path | None) -> Array:
    large = f"a sparse tensor of over {MAX_SPARSE_ELEMENTS} elements is not supported"
    require(math.prod(tensor.dims) <= MAX_SPARSE_ELEMENTS, large)
    values, indices = (read_tensor(part, model) for part in (tensor.values, tensor.indices))
    require(indices.dtype == np.int64 and bool((indices >= 0).all()), "its indices are not valid")
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    flat = np.ravel_multi_index(tuple(indices.T), dense.shape) if indices.ndim == 2 else indices
    dense.reshape(-1)[flat] = values
    return dense


def _read_external(tensor: onnx.TensorProto, length: int, model: Path | None) -> bytes:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = str(fields.get("location", ""))
    if model is None:
        raise ModelError(f"its data is in the file {location!r}; pass the model's path instead")
    if (path := data_path(model, location)) is None:
        raise ModelError(f"its data file {location!r} is outside the model's folder")
    require(path.is_file(), f"its data file {location!r} is missing")
    offset = int(fields.get("offset", 0))
    require(int(fields.get("length", length)) == length, "its data does not fit its shape")
    require(0 <= offset <= path.stat().st_size - length, f"its data file {location!r} is truncated")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)
