"""An ONNX model or file to a Graph."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import onnx

from saturant.frontends.common.dimensions import pin
from saturant.frontends.onnx import contrib, narrow, packed, training
from saturant.frontends.onnx.call import Converter
from saturant.frontends.onnx.context import Context, place
from saturant.frontends.onnx.files import data_files, read_model, type_named
from saturant.frontends.onnx.header import declared, header_of
from saturant.frontends.onnx.operators import (
    control,
    draws,
    elementwise,
    indexing,
    linear,
    mapping,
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
from saturant.frontends.onnx.shape_values import ShapeEvaluator
from saturant.frontends.onnx.values import tensors_only
from saturant.graph.builder import Builder
from saturant.graph.dtypes import Array
from saturant.graph.errors import CallNeeded, ModelError
from saturant.graph.formats import WeightFormat
from saturant.graph.graph import SEED, Graph
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.substitution import Substitution
from saturant.graph.types import TensorType

#: What exporters write for a dimension with no name. It is no promise that two are equal.
_PLACEHOLDERS = ("?", "*", "-1", "None")
_FAMILIES = (
    *(contrib, control, draws, elementwise, indexing, linear, quantised, recurrent, reductions),
    *(mapping, packed, resize, sampling, selecting, sequences, shapes, signals, training, windows),
)
CONVERTERS: Mapping[str, Converter] = {
    name: converter for family in _FAMILIES for name, converter in family.CONVERTERS.items()
}


def load(
    source: str | os.PathLike[str] | onnx.ModelProto,
    pinned: Mapping[str, int] = MappingProxyType({}),
    notice: Callable[[list[str]], None] | None = None,
    formats: Mapping[str, WeightFormat] = MappingProxyType({}),
) -> Graph:
    """The Graph of a model or a file. `pinned` gives some symbolic dimensions a fixed size.

    `notice` is told a file's files of external data, before any of them is read. `formats` are
    the encodings that packed weights may have.
    """
    if isinstance(source, onnx.ModelProto):
        return translate(source, None, pinned, formats)
    path = Path(source)
    with place(str(path)):
        model = read_model(path, weights := list[Array]())
        if notice:
            notice(data_files(model))
        return translate(model, path, pinned, formats, weights=weights)


def dimensions(value: onnx.ValueInfoProto) -> list[int | str]:
    """An input's declared sizes. One that is dynamic has a name."""
    kind = (value.type.WhichOneof("value") or "untyped").removesuffix("_type")
    problem = f"the input {value.name!r} is not a tensor; {kind} inputs are not supported"
    require(kind == "tensor", problem)
    if (shape := declared(value).shape) is None:
        raise CallNeeded(f"the input {value.name!r} has no rank")
    return [
        f"{value.name}.{axis}" if size is None or size in _PLACEHOLDERS else size
        for axis, size in enumerate(shape)
    ]


def translate(
    model: onnx.ModelProto,
    path: Path | None,
    pinned: Mapping[str, int],
    formats: Mapping[str, WeightFormat],
    measures: bool = True,
    weights: Sequence[Array] = (),
    assumes: bool = True,
) -> Graph:
    """The Graph of a model, whose external data lies where it would for a file at `path`.

    A graph that `assumes` may refuse unusual calls, if that makes it faster or more general.
    """
    require(model.HasField("graph"), "it is not an ONNX model: it holds no graph")
    graph, builder = model.graph, Builder()
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    context = Context(
        CONVERTERS,
        contrib.SCHEMAS,
        functions,
        path,
        formats,
        measures,
        weights=weights,
        assumes=assumes,
    ).importing(model.opset_import)
    context.refuse_large(graph)
    scope = GraphScope(graph, ShapeEvaluator(builder), context)
    require(len(graph.output) > 0, "the model has no outputs")
    inputs, tensors = inputs_of(graph), []
    for value, shape in zip(inputs, pin(list(map(dimensions, inputs)), pinned), strict=True):
        with place(f"input {value.name!r}"):
            builder.source = name = str(value.name)
            require(name != SEED, "that name is kept for the seed of random numbers")
            type = type_named(value.type.tensor_type.elem_type)
            node = builder.input(name, TensorType(narrow.carrier(type), shape))
            tensors.append(narrow.typed(Tensor(builder, node), type))
    names = [str(value.name) for value in graph.output]
    try:
        outputs = tensors_only(names, scope.translate(tensors))
    except ModelError as error:
        if isinstance(error, CallNeeded) or not context.claims:
            raise
        advice = "fix the sizes with `shapes` if that is wrong"
        raise CallNeeded(f"{error}. It was assumed that {context.claims[-1]}; {advice}") from None
    whole = builder.finish([(name, x.node) for name, x in zip(names, outputs, strict=True)])
    fixed = {name: size for name, size in context.fixed.items() if name in whole.symbols}
    whole = Substitution(fixed).graph(whole) if fixed else whole
    return replace(whole, header=header_of(model))
