"""What a model declares of its inputs, its outputs and itself."""

from __future__ import annotations

import onnx

from saturant.frontends.onnx.files import initialisers_of
from saturant.graph.graph import Declared, ModelHeader

_TYPE_NAMES = {code: name.lower() for name, code in onnx.TensorProto.DataType.items()}
#: Before this version of the format, every initialiser had to be listed as an input.
_OVERRIDES_SINCE = 4


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    return str(dim.dim_param) or None


def declared(value: onnx.ValueInfoProto) -> Declared:
    tensor = value.type.tensor_type
    shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Declared(str(value.name), _TYPE_NAMES.get(tensor.elem_type, "undefined"), shape)


def header_of(model: onnx.ModelProto) -> ModelHeader:
    graph, constants = model.graph, initialisers_of(model.graph)
    overridable = graph.input if model.ir_version >= _OVERRIDES_SINCE else ()
    return ModelHeader(
        inputs=tuple(declared(x) for x in graph.input if x.name not in constants),
        overridable=tuple(declared(x) for x in overridable if x.name in constants),
        outputs=tuple(map(declared, graph.output)),
        producer_name=str(model.producer_name),
        graph_name=str(graph.name),
        domain=str(model.domain),
        description=str(model.doc_string),
        graph_description=str(graph.doc_string),
        version=int(model.model_version),
        metadata=tuple((str(x.key), str(x.value)) for x in model.metadata_props),
    )
