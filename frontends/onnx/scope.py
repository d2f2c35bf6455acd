"""Walks an ONNX graph, and hands each node to its converter or writes out its function."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache

import onnx

from saturant.frontends.common.draws import derived
from saturant.frontends.onnx import bodies, narrow
from saturant.frontends.onnx.call import OnnxCall
from saturant.frontends.onnx.context import MAX_DEPTH, MAX_ELEMENTS, Context, operator_of, place
from saturant.frontends.onnx.files import initialisers_of, read_tensor
from saturant.frontends.onnx.items import Items
from saturant.frontends.onnx.order import in_order, node_name
from saturant.frontends.onnx.shape_values import ShapeEvaluator
from saturant.frontends.onnx.values import Value, each
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.graph import SEED
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import format_shape
from saturant.graph.types import TensorType


def inputs_of(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """A graph's inputs, without those that are initialisers."""
    constant = initialisers_of(graph)
    return [value for value in graph.input if value.name not in constant]


def _within_limits(x: Tensor) -> Tensor:
    if math.prod(size for size in x.shape if isinstance(size, int) and size) > MAX_ELEMENTS:
        raise ModelError(f"the shape {format_shape(x.shape)} has over {MAX_ELEMENTS} elements")
    return x


class GraphScope:
    """The values of one graph by name. `capture` brings in those of the graph around it."""

    def __init__(
        self,
        graph: onnx.GraphProto,
        host: ShapeEvaluator,
        context: Context,
        depth: int = 0,
        outer: GraphScope | None = None,
        capture: Callable[[Tensor], Tensor] = lambda x: x,
        seed: Callable[[], Tensor] | None = None,
    ) -> None:
        self.host, self.context, self.depth = host, context, depth
        self._graph, self._outer, self._capture = graph, outer, capture
        self._seed = cache(seed or self._seed_input)
        self._values: dict[str, Value] = {}
        self._initialisers = initialisers_of(graph)
        require(depth <= MAX_DEPTH, f"subgraphs are nested more than {MAX_DEPTH} deep")
        context.refuse_unsupported(graph)

    def inner(
        self,
        graph: onnx.GraphProto,
        host: ShapeEvaluator,
        capture: Callable[[Tensor], Tensor] = lambda x: x,
        iteration: Tensor | None = None,
    ) -> GraphScope:
        """The scope of a subgraph, whose nodes go to this host's builder.

        A loop's body is given the number of its `iteration`, so that each draws afresh.
        """

        def seed() -> Tensor:
            outer = capture(self.seed())
            return outer if iteration is None else derived(outer, iteration.cast(DType.u64))

        return GraphScope(graph, host, self.context, self.depth + 1, self, capture, seed)

    def seed(self) -> Tensor:
        """The input `SEED`, as it is in this graph. A model has it once a node has asked."""
        return self._seed()

    def _seed_input(self) -> Tensor:
        builder = self.host.builder
        return Tensor(builder, builder.input(SEED, TensorType(DType.u64, (2,))))

    def translate(self, arguments: Sequence[Value]) -> list[Value]:
        """The graph's outputs for these inputs."""
        inputs = inputs_of(self._graph)
        require(len(inputs) == len(arguments), f"it has {len(inputs)} inputs, not {len(arguments)}")
        for value, argument in zip(inputs, arguments, strict=True):
            require(value.name not in self._values, f"input {value.name!r}: it is declared twice")
            with place(f"input {value.name!r}"):
                self._values[value.name] = each(_within_limits, argument)
        given = {*self._values, *self._initialisers}
        for node in in_order(self._graph.node, given, self._is_outside):
            self.context.count_node()
            with place(f"{node.op_type} node {node_name(node)!r}"):
                self._convert(node)
        return [self._value(output.name) for output in self._graph.output]

    def _is_outside(self, name: str) -> bool:
        if (outer := self._outer) is None:
            return False
        return name in outer._values or name in outer._initialisers or outer._is_outside(name)

    def _value(self, name: str) -> Value:
        """The value of this name. An initialiser is read at its first use."""
        if name in self._values:
            return self._values[name]
        builder = self.host.builder
        if name in self._initialisers:
            with place(f"initialiser {name!r}"):
                builder.source = str(name)
                array = read_tensor(
                    self._initialisers[name], self.context.path, self.context.weights
                )
                found: Value = narrow.constant(builder, array)
        elif self._outer is None:
            raise ModelError(f"the value {name!r} is undefined")
        else:
            outside, builder.source = self._outer._value(name), str(name)
            outside = outside.with_whole() if isinstance(outside, Items) else outside
            found = each(self._capture, outside)
        return self._values.setdefault(name, found)

    def _convert(self, node: onnx.NodeProto) -> None:
        context, source = self.context, node_name(node)
        source = f"{context.caller}/{source}" if context.caller else source
        inputs = [self._value(name) if name else None for name in node.input]
        self.host.builder.source = source
        results: Sequence[Value | None]
        if (function := context.function(node)) is not None:
            results = self._written_out(function, node, inputs, source)
        else:
            results = self._operator(node, inputs, source)
        for at, name in enumerate(node.output):
            if name:
                if at >= len(results) or (result := results[at]) is None:
                    raise ModelError(f"its output {name!r} is not supported")
                self._values[name] = each(self.host.resolved, each(_within_limits, result))

    def _operator(
        self, node: onnx.NodeProto, inputs: Sequence[Value | None], source: str
    ) -> list[Value | None]:
        context = self.context
        schema = context.schema(node)
        call = OnnxCall(node, schema, inputs, self)
        results: Sequence[Value | None]
        if converter := context.converters.get(operator_of(node)):
            result = converter(call)
            call.finish()
            results = [result] if isinstance(result, Tensor | Items) else result
        else:
            require(bodies.has_body(schema), f"it is not supported in opset {context.opset(node)}")
            function = bodies.standard_body(schema, node, call.positions, context.opset(node))
            results = self._written_out(function, node, call.positions, source)
            call.share_types()
        return [None if x is None else call.restored(at, x) for at, x in enumerate(results)]

    def _written_out(
        self,
        function: onnx.FunctionProto,
        node: onnx.NodeProto,
        inputs: Sequence[Value | None],
        source: str,
    ) -> list[Value | None]:
        context = self.context.calling(function, source)
        graph = bodies.instance(function, node)
        scope = GraphScope(graph, self.host, context, self.depth, seed=self.seed)
        outputs = iter(scope.translate([x for x in inputs if x is not None]))
        self.host.builder.source = source
        return [next(outputs) if name else None for name in node.output]
