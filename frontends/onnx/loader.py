"""An ONNX model or file to a Graph."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

import onnx

from saturant.frontends.common.dimensions import pin
from saturant.frontends.onnx import narrow
from saturant.frontends.onnx.call import Converter
from saturant.frontends.onnx.context import Context, place
from saturant.frontends.onnx.files import data_files, read_model, type_named
from saturant.frontends.onnx.operators import (
    contrib,
    control,
    elementwise,
    indexing,
    linear,
    quantised,
    recurrent,
    reductions,
    resize,
    sampling,
    selecting,
    sequences,
    shapes,
    signals,
    windows,
)
from saturant.frontends.onnx.scope import GraphScope, inputs_of
from saturant.frontends.onnx.shape_values import DataNeeded, ShapeEvaluator
from saturant.frontends.onnx.values import tensors_only
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array
from saturant.graph.graph import Graph
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.types import TensorType

_FAMILIES = (
    *(contrib, control, elementwise, indexing, linear, quantised, recurrent, reductions),
    *(resize, sampling, selecting, sequences, shapes, signals, windows),
)
CONVERTERS: Mapping[str, Converter] = {
    name: converter for family in _FAMILIES for name, converter in family.CONVERTERS.items()
}


def load(
    source: str | os.PathLike[str] | onnx.ModelProto,
    pinned: Mapping[str, int] = MappingProxyType({}),
    notice: Callable[[list[str]], None] | None = None,
) -> Graph:
    """The Graph of a model or a file. `pinned` gives some symbolic dimensions a fixed size.

    `notice` is told a file's files of external data, before any of them is read.
    """
    if isinstance(source, onnx.ModelProto):
        return translate(source, None, pinned)
    path = Path(source)
    with place(str(path)):
        model = read_model(path, weights := list[Array]())
        if notice:
            notice(data_files(model))
        return translate(model, path, pinned, weights=weights)


def deciding_inputs(model: onnx.ModelProto) -> list[str]:
    """The inputs whose values decide the first shape that does not follow from other shapes."""
    try:
        translate(model, None, {}, measures=False)
    except DataNeeded as error:
        inputs = inputs_of(model.graph)
        return [inputs[position].name for position in error.inputs()]
    return []


def _dimensions(value: onnx.ValueInfoProto) -> list[int | str]:
    """An input's declared sizes. One that is dynamic has a name."""
    kind = (value.type.WhichOneof("value") or "untyped").removesuffix("_type")
    problem = f"the input {value.name!r} is not a tensor; {kind} inputs are not supported"
    require(kind == "tensor", problem)
    require(value.type.tensor_type.HasField("shape"), f"the input {value.name!r} has no rank")
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (str(dim.dim_param) if dim.dim_param not in ("", "?") else f"{value.name}.{axis}")
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
    ]


def translate(
    model: onnx.ModelProto,
    path: Path | None,
    pinned: Mapping[str, int],
    measures: bool = True,
    weights: Sequence[Array] = (),
) -> Graph:
    """The Graph of a model, whose external data lies where it would for a file at `path`."""
    require(model.HasField("graph"), "it is not an ONNX model: it holds no graph")
    graph, builder = model.graph, Builder()
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    context = Context(
        CONVERTERS, contrib.SCHEMAS, functions, path, measures, weights=weights
    ).importing(model.opset_import)
    scope = GraphScope(graph, ShapeEvaluator(builder), context)
    require(len(graph.output) > 0, "the model has no outputs")
    inputs, tensors = inputs_of(graph), []
    for value, shape in zip(inputs, pin(list(map(_dimensions, inputs)), pinned), strict=True):
        with place(f"input {value.name!r}"):
            builder.source = name = str(value.name)
            type = type_named(value.type.tensor_type.elem_type)
            node = builder.input(name, TensorType(narrow.carrier(type), shape))
            tensors.append(narrow.typed(Tensor(builder, node), type))
    names = [str(value.name) for value in graph.output]
    outputs = tensors_only(names, scope.translate(tensors))
    return builder.finish([(name, x.node) for name, x in zip(names, outputs, strict=True)])
