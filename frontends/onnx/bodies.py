"""A call of a function as a graph: a model's own function, or the standard's for an operator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import onnx

from saturant.frontends.onnx import narrow
from saturant.frontends.onnx.files import code_of, nested_graphs
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require

#: The stubs of `OpSchema` lack what concerns functions.
Schema: TypeAlias = Any


def has_body(schema: Schema) -> bool:
    """Whether the standard defines this operator by others."""
    return bool(schema.has_function or schema.has_context_dependent_function)


def standard_body(
    schema: Schema, node: onnx.NodeProto, inputs: Sequence[Tensor | None], opset: int
) -> onnx.FunctionProto:
    """The standard's function for a node, which may depend on its attributes and input types."""
    plain, special = (
        schema.function_opset_versions,
        schema.context_dependent_function_opset_versions,
    )
    versions = [*plain, *special]
    version = max((v for v in versions if v <= opset), default=min(versions))
    try:
        if version in special:
            types = [_declared(x).SerializeToString() for x in inputs]
            data = schema.get_context_dependent_function_with_opset_version(
                version, node.SerializeToString(), types
            )
        else:
            data = schema.get_function_with_opset_version(version)
    except Exception as error:  # The library raises several kinds, from C++.
        raise ModelError(f"its inputs or attributes are not valid: {error}") from None
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(data)
    require(len(function.node) > 0, "its inputs or attributes are not valid")
    for name, declared in schema.attributes.items():
        if declared.default_value.type == onnx.AttributeProto.UNDEFINED:
            function.attribute.append(name)
        else:
            function.attribute_proto.append(declared.default_value)
            function.attribute_proto[-1].name = name
    return function


def _declared(x: Tensor | None) -> onnx.TypeProto:
    if x is None:
        return onnx.TypeProto()
    sizes = [size if isinstance(size, int) else str(size) for size in x.shape]
    return onnx.helper.make_tensor_type_proto(code_of(narrow.type_of(x)), sizes)


def instance(function: onnx.FunctionProto, node: onnx.NodeProto) -> onnx.GraphProto:
    """The function with a node's attributes, and with only those inputs and outputs that it has."""
    for side in ("input", "output"):
        given, most = len(getattr(node, side)), len(getattr(function, side))
        extra = any(getattr(node, side)[most:])
        require(not extra, f"it has {given} {side}s, but its function has {most}")
    attributes = {attribute.name: attribute for attribute in function.attribute_proto}
    for attribute in node.attribute:
        known = attribute.name in attributes or attribute.name in function.attribute
        require(known, f"the attribute {attribute.name!r} is not supported")
        attributes[attribute.name] = attribute
    inputs = [name for name, given in zip(function.input, node.input, strict=False) if given]
    outputs = [name for name, given in zip(function.output, node.output, strict=False) if given]
    require(all(isinstance(x, str) for x in (*inputs, *outputs)), "a name is not valid UTF-8")
    graph = onnx.GraphProto(node=function.node)
    graph.input.extend(onnx.ValueInfoProto(name=name) for name in inputs)
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    omitted = set(function.input) - set(inputs)
    for inner in [inner for nested in nested_graphs(graph) for inner in nested.node]:
        _bind(inner, attributes, omitted)
    return graph


def _bind(
    node: onnx.NodeProto, attributes: Mapping[str, onnx.AttributeProto], omitted: set[str]
) -> None:
    for at, name in enumerate(node.input):
        if name in omitted:
            node.input[at] = ""
    for at in reversed(range(len(node.attribute))):
        attribute = node.attribute[at]
        name, reference = attribute.name, attribute.ref_attr_name
        if reference and reference in attributes and isinstance(name, str):
            attribute.CopyFrom(attributes[reference])
            attribute.name = name
        elif reference:
            del node.attribute[at]
