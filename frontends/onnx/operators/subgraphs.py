"""A graph attribute of a node, translated as the body of a region."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from saturant.frontends.common.closures import Closure
from saturant.frontends.onnx.call import OnnxCall, single
from saturant.frontends.onnx.context import place
from saturant.frontends.onnx.items import Items, Part, tensors_of
from saturant.frontends.onnx.narrow import NarrowTensor
from saturant.frontends.onnx.shape_values import DataNeeded, ShapeEvaluator
from saturant.frontends.onnx.values import EmptyOptional, Value
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core
from saturant.graph.ops.base import require
from saturant.graph.reachability import reachable
from saturant.graph.sizes.expr import Size
from saturant.graph.tasks.control_flow import Body


def condition(x: Tensor) -> Tensor:
    """A flag with rank 0."""
    require(x.dtype is DType.bool, f"a condition must be bool, not {x.dtype.value}")
    return single(x)


class Subgraph:
    """One translation of it. Values that are known outside stay known inside."""

    def __init__(self, call: OnnxCall, name: str) -> None:
        self.name = name
        self.graph: onnx.GraphProto = call[name]
        self.closure = Closure(call.builder, call.scope.depth + 1)
        self.host = ShapeEvaluator(self.closure.builder)
        self._call, self._source = call, call.builder.source
        self._origins: dict[int, Tensor] = {}
        """The outer tensor behind each captured one."""

    def translate(self, arguments: Sequence[Value], iteration: Tensor | None = None) -> list[Value]:
        """Its outputs for these inputs."""
        with place(f"its {self.name}"):
            scope = self._call.scope.inner(self.graph, self.host, self.capture, iteration)
            try:
                values = scope.translate(arguments)
            except DataNeeded as error:  # A captured input's position is its outer node, inverted.
                error.tensors = [Tensor(self._call.builder, ~at) for at in error.inputs() if at < 0]
                raise
            for x in (x for x in values if isinstance(x, NarrowTensor)):
                raise ModelError(f"an output of dtype {x.format.name} is not supported")
            is_empty = any(isinstance(x, EmptyOptional) for x in values)
            require(not is_empty, "an empty optional as an output is not supported")
        self._call.builder.source = self._source
        return values

    def outside(self, size: Size) -> Size | None:
        return self.closure.outside(size)

    def captured_start(self, items: Items) -> tuple[Part, ...]:
        """As many of a sequence's first parts as come from outside, as they are there."""
        found: list[Part] = []
        for part in items.parts:
            outer = [self._origins[x.node] for x in tensors_of(part) if x.node in self._origins]
            if len(outer) < len(tensors_of(part)):
                break
            found.append(outer[0] if isinstance(part, Tensor) else part.of(outer))
        return tuple(found)

    def reads(self, outer: Sequence[Tensor], outputs: Sequence[Tensor]) -> bool:
        """Whether some outputs are computed from any of these outer tensors."""
        nodes, wanted = self.closure.builder.nodes, {x.node for x in outer}
        reached = reachable((x.node for x in outputs), lambda at: nodes[at].inputs)
        return any(x.node in wanted and at in reached for at, x in self._origins.items())

    def close(self, names: Sequence[str], outputs: Sequence[Tensor], operands: list[int]) -> Body:
        return self.closure.close(self.name, zip(names, outputs, strict=True), operands)

    def capture(self, x: Tensor) -> Tensor:
        """An outer tensor in the body."""
        inner = self._brought_in(x)
        self._origins[inner.node] = x
        return inner

    def _brought_in(self, x: Tensor) -> Tensor:
        value, builder = self._call.host.value(x), self.closure.builder
        if value is None or isinstance(x.builder.nodes[x.node].op, core.Constant):
            return self.closure.capture(x)
        if value.dtype != object:
            return Tensor(builder, builder.constant(value))
        sizes = list(map(self.closure.inside, value.reshape(-1).tolist()))
        return self.host.tensor(sizes).cast(x.dtype).reshape(x.shape)
