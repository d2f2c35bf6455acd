"""Operators that apply a body to each item or each entry of a batch, written as loops."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from onnx.helper import make_node

from saturant.frontends.onnx.call import Converter, OnnxCall
from saturant.frontends.onnx.context import place
from saturant.frontends.onnx.items import Items
from saturant.frontends.onnx.scope import inputs_of
from saturant.frontends.onnx.values import Value, tensors_only
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Size

_NUMBER, _GOES_ON, _TRIPS = "#number", "#goes on", "#trips"


def _names(stem: str, count: int) -> list[str]:
    return [f"#{stem}{at}" for at in range(count)]


def _graph(
    inputs: Sequence[str], nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
) -> onnx.GraphProto:
    ins, outs = ([onnx.ValueInfoProto(name=x) for x in side] for side in (inputs, outputs))
    return onnx.GraphProto(node=nodes, input=ins, output=outs)


def _looped(
    call: OnnxCall, trips: Size, body: onnx.GraphProto, starts: Sequence[Value], given: list[Value]
) -> list[Value]:
    """The results of a `Loop` with this body, which knows the `given` values as `#given0` on."""
    carried, outputs = _names("start", len(starts)), _names("result", len(body.output) - 1)
    loop = make_node("Loop", [_TRIPS, "", *carried], outputs, call.builder.source, body=body)
    graph = _graph([_TRIPS, *carried, *_names("given", len(given))], [loop], outputs)
    arguments = [scalar(call.builder, trips, DType.i64), *starts, *given]
    return call.scope.inner(graph, call.host).translate(arguments)


def _sequence_map(call: OnnxCall) -> Sequence[Value]:
    body, given = call["body"], [x for x in call.values if x is not None]
    names, results = ([str(x.name) for x in side] for side in (inputs_of(body), body.output))
    require(len(names) == len(given), f"its body has {len(names)} inputs, not {len(given)}")
    if not isinstance(call.first, Items):
        raise ModelError("its first input is not a sequence")
    sequences, length = [x for x in given if isinstance(x, Items)], call.first.length
    for x in sequences:
        call.builder.require_equal(length, x.length)
    if all(x.is_fixed for x in sequences):
        rows = []
        for at in range(len(call.first.parts)):
            items = [x.parts[at] if isinstance(x, Items) else x for x in given]
            with place("its body"):
                found = call.scope.inner(body, call.host).translate(items)  # type: ignore[arg-type]
                rows.append(tensors_only(results, found))
        return [Items(tuple(row[at] for row in rows)) for at in range(len(results))]
    olds, news = _names("old", len(results)), _names("new", len(results))
    takes = [
        make_node("SequenceAt", [outer, _NUMBER], [name])
        if isinstance(x, Items)
        else make_node("Identity", [outer], [name])
        for x, outer, name in zip(given, _names("given", len(given)), names, strict=True)
    ]
    puts = [
        make_node("SequenceInsert", x[:2], x[2:]) for x in zip(olds, results, news, strict=True)
    ]
    step = _graph([_NUMBER, _GOES_ON, *olds], [*takes, *body.node, *puts], [_GOES_ON, *news])
    step.initializer.extend(body.initializer)
    step.sparse_initializer.extend(body.sparse_initializer)
    return _looped(call, length, step, [Items(())] * len(results), given)


def for_each_entry(call: OnnxCall, batch: Size, outputs: int) -> list[Tensor]:
    """The results of a node that is run on a batch of one at a time, along each input's axis 0."""
    entries, results = _names("entry", len(call.inputs)), _names("part", outputs)
    node, supply = onnx.NodeProto(), iter(entries)
    node.CopyFrom(call.node)
    node.input[:] = [name and next(supply) for name in call.node.input]
    node.output[:] = results
    pairs = zip(_names("given", len(entries)), entries, strict=True)
    takes = [make_node("Gather", [whole, _NUMBER], [entry]) for whole, entry in pairs]
    # Before opset 11 a loop has to carry something.
    step = _graph([_NUMBER, _GOES_ON, "#idle"], [*takes, node], [_GOES_ON, "#idle", *results])
    idle = scalar(call.builder, 0, DType.i64)
    given: list[Value] = [layout.unsqueeze(x.resize(0, batch), [1]) for x in call.inputs]
    found = tensors_only(results, _looped(call, batch, step, [idle], given)[1:])
    return [layout.squeeze(x, [1]) for x in found]


CONVERTERS: dict[str, Converter] = {"SequenceMap": _sequence_map}
