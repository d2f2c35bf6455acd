"""A Graph, with its named operations, as an ONNX model."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import onnx

from saturant.backends.onnx import functions, idioms, operators, views
from saturant.backends.onnx.draft import OPSET, WIDELY_READ, OnnxValue, Unwritable, element_type
from saturant.backends.onnx.idioms import WrittenGraph
from saturant.backends.onnx.weights import decoding_steps
from saturant.graph.dtypes import Array, DType, Scalar
from saturant.graph.errors import ModelError
from saturant.graph.graph import Graph, Node, Port
from saturant.graph.interpreter import describe, interpret
from saturant.graph.ops import core, jagged, lines, named
from saturant.graph.ops.base import Op
from saturant.graph.ops.windows import Conv, Window
from saturant.graph.sizes.expr import Shape, evaluate_shape, product, symbol_name, symbols_of
from saturant.graph.sizes.maps import IndexMap, shape_index
from saturant.graph.types import TensorType

#: The operators that a runtime passes over, or merges with their users.
_FREE = ("Reshape", "Expand")
#: What one protocol buffer can hold, less room for the nodes.
_MAX_WEIGHT_BYTES = 2**31 - 2**25


class Writer(WrittenGraph):
    """Writes each node in turn. The `folded` ones become initialisers."""

    def write_nodes(self) -> None:
        for at, node in enumerate(self.graph.nodes):
            self.draft.label = next(iter(self.graph.sources[at]), node.op.name)
            try:
                value = self._value(at, node)
            except Unwritable as error:
                raise Unwritable(f"cannot write {describe(self.graph, at)}: {error}") from None
            shape = node.type.shape
            self.values.append(OnnxValue(value, shape) if isinstance(value, str) else value)

    def _value(self, at: int, node: Node) -> OnnxValue | str:
        draft, op, shape = self.draft, node.op, node.type.shape
        if node.type.is_list or node.type.encoding:
            raise Unwritable("it is a branch, a loop or a step that the host runs")
        if isinstance(op, core.Constant) or (at in self.folded and not _repeats(node)):
            return draft.lazy(lambda: interpret(self.graph, [at])[0])
        if written := operators.whole(self, node):
            return written
        match op:
            case core.Input(position):
                return self.graph.inputs[position].name
            case core.Splat(value):
                return OnnxValue(draft.literal(value.array, value.dtype), ())
            case core.Index(at_each):
                return views.indices(draft, at_each.index[0], shape)
            case named.Broadcast() | core.Copy():
                return self.values[node.inputs[0]]
            case core.Cast(dtype):
                x = self.values[node.inputs[0]]
                given = self.graph.nodes[node.inputs[0]].type.dtype
                return OnnxValue(functions.cast(draft, given, dtype, x.name), x.shape)
            case core.Elementwise() | named.Composite(kind="map"):
                return idioms.absorbed(self, at) or self._elementwise(node)
            case Conv():
                return idioms.convolution(self, node)
            case core.Concat(axis):
                return draft.add("Concat", *map(self.full, self._parts(at)), axis=axis)
        return self._whole(node)

    def _whole(self, node: Node) -> OnnxValue | str:
        """An operation that needs all of its operands' elements."""
        draft, op, dtype = self.draft, node.op, node.type.dtype
        types = [self.graph.nodes[x].type for x in node.inputs]
        names = list(map(self.full, node.inputs))
        match op:
            case core.View(at):
                return self._view(names[0], at)
            case Window():
                return self._view(names[0], _window_map(op, types[0].shape, node.type.shape))
            case named.Reshape(shape):
                return draft.reshape(names[0], types[0].shape, shape)
            case named.Transpose(order):
                return views.transpose(draft, names[0], order)
            case named.Slice(axis, start, step, extent):
                return views.take(draft, names[0], axis, start, step, extent)
            case named.MatMul():
                return draft.typed("MatMul", dtype, *names)
            case core.Contract(contraction):
                return views.contract(draft, contraction, names, types)
            case core.Reduce(function, axes):
                pooled = idioms.folded_windows(self, node)
                return pooled or functions.reduce(draft, function, dtype, names[0], axes)
            case named.ReduceMean(axes):
                return functions.reduce(draft, "ReduceMean", dtype, names[0], axes)
            case core.Gather(axis):
                return draft.add("Gather", names[0], self._indices(node), axis=axis)
            case lines.Scatter(reduction, axis) if reduction not in ("And", "Or"):
                operands, how = (names[0], self._indices(node), names[2]), reduction.lower()
                return draft.typed("ScatterElements", dtype, *operands, axis=axis, reduction=how)
            case jagged.Scan("Add", axis):
                return draft.typed("CumSum", dtype, names[0], draft.literal(axis))
        raise Unwritable("no standard operator does that")

    def _indices(self, node: Node) -> str:
        """The second operand, in a dtype that ONNX takes for indices."""
        name, dtype = self.full(node.inputs[1]), self.graph.nodes[node.inputs[1]].type.dtype
        return name if dtype in (DType.i32, DType.i64) else self.draft.cast(name, DType.i64)

    def _view(self, name: str, at: IndexMap) -> OnnxValue:
        """What a view makes of an initialiser, before any broadcast, is one too."""
        make, value = self.draft.arrays.get(name), views.view(self.draft, name, at)
        is_static = not symbols_of(*at.domain, *at.index, *at.source)
        if make is None or not is_static or value.name == name:
            return value
        if product(value.shape) > product(at.source) or 0 in at.domain:  # type: ignore[operator]
            return value
        kept = evaluate_shape((1,) * (len(at.domain) - len(value.shape)) + value.shape, {})

        def viewed() -> Array:
            places = (x[tuple(map(slice, kept))] for x in at.positions({}))
            return np.reshape(make()[tuple(places)], evaluate_shape(value.shape, {}))

        return OnnxValue(self.draft.lazy(viewed), value.shape)

    def _elementwise(self, node: Node) -> OnnxValue:
        operands = [self.values[x] for x in node.inputs]
        dtype = self.graph.nodes[node.inputs[-1]].type.dtype
        name = functions.apply(self.draft, node.op.name, dtype, *(x.name for x in operands))
        facing = itertools.zip_longest(*(reversed(x.shape) for x in operands), fillvalue=1)
        shape = [next((n for n in sizes if n != 1), 1) for sizes in facing]
        return OnnxValue(name, tuple(reversed(shape)))

    def _parts(self, at: int) -> Iterator[int]:
        """The operands of a concatenation, and of those inside it that nothing else uses."""
        nodes = self.graph.nodes
        stack = list(reversed(nodes[at].inputs))
        while stack:
            part = stack.pop()
            if nodes[part].op == nodes[at].op and self.users[part] == 1 and part not in self.folded:
                stack += reversed(nodes[part].inputs)
            else:
                yield part


def _repeats(node: Node) -> bool:
    is_view = isinstance(node.op, core.View) and node.op.map.is_broadcast
    return is_view or isinstance(node.op, named.Broadcast | core.Splat | Window)


def _window_map(window: Window, source: Shape, shape: Shape) -> IndexMap:
    index, rank = shape_index(shape), len(source)
    steps = zip(index[2:rank], window.strides, index[rank:], window.dilations, strict=True)
    return IndexMap(shape, source, (*index[:2], *(i * s + j * d for i, s, j, d in steps)))


def passes(
    op: Op, type: TensorType, operands: Sequence[TensorType], opset: int | None = None
) -> int | None:
    """How many operators pass over the data to compute one node, or None if ONNX cannot.

    The `opset` is that of the file that the program came from.
    """
    if isinstance(op, core.Input | core.Constant | Window):  # A window is part of its pooling.
        return 0
    nodes = [Node(core.Input(n, x), (), x) for n, x in enumerate(operands)]
    ports = tuple(Port(f"x{n}", n) for n in range(len(nodes)))
    if isinstance(op, named.Composite):  # Its parameters are numbers as a rule.
        nodes[1:] = (Node(core.Splat(Scalar.of(1, x.dtype), x.shape), (), x) for x in operands[1:])
    nodes.append(Node(op, tuple(range(len(nodes))), type))
    writer = Writer(Graph(tuple(nodes), ports, (), (), {}, ((),) * len(nodes)), ())
    writer.draft.origins |= dict.fromkeys(op.symbols() | symbols_of(*type.shape), ("x", 0))
    try:
        writer.write_nodes()
    except Unwritable:
        return None
    written, _ = writer.draft.needed([writer.values[-1].name])
    if opset and any(x.opset > max(opset, WIDELY_READ) for x in written):
        return None
    return sum(not x.is_small and x.kind not in _FREE for x in written)


def write(graph: Graph, folded: Collection[int], version: str) -> onnx.ModelProto:
    """The model, with the graph's inputs and outputs under their own names."""
    steps = (at for at in decoding_steps(graph, folded) if _is_writable(graph, at))
    writer = Writer(graph, set(folded).difference(steps))
    writer.write_nodes()
    draft, helper = writer.draft, onnx.helper
    results = {port.name: writer.full(port.node) for port in graph.outputs}
    written, constants = draft.needed(results.values())
    computed = {operator.output for operator in written}
    renamed = {value: name for name, value in reversed(results.items()) if value in computed}
    nodes = [
        helper.make_node(
            x.kind,
            [renamed.get(name, name) for name in x.inputs],
            [renamed.get(x.output, x.output)],
            x.output,
            **x.attributes,
        )
        for x in written
    ]
    for name, value in results.items():
        if renamed.get(value, value) != name:
            nodes.append(helper.make_node("Identity", [renamed.get(value, value)], [name]))
    sides = [[_info(graph, port) for port in side] for side in (graph.inputs, graph.outputs)]
    opsets = [helper.make_opsetid("", max([OPSET, *(x.opset for x in written)]))]
    model = helper.make_model(
        helper.make_graph(nodes, "optimised", sides[0], sides[1]),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="saturant",
        producer_version=version,
    )
    room = _MAX_WEIGHT_BYTES
    for name in constants:
        array = np.asarray(draft.arrays[name]())
        if (room := room - array.nbytes) < 0:
            raise ModelError("the weights take over 2 GB, which one ONNX file cannot hold")
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def _is_writable(graph: Graph, at: int) -> bool:
    node = graph.nodes[at]
    return passes(node.op, node.type, [graph.nodes[x].type for x in node.inputs]) is not None


def _info(graph: Graph, port: Port) -> onnx.ValueInfoProto:
    type = graph.nodes[port.node].type
    shape = [size if isinstance(size, int) else symbol_name(size) for size in type.shape]
    return onnx.helper.make_tensor_value_info(port.name, element_type(type.dtype), shape)
