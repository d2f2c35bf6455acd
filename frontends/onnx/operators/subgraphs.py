"""A graph attribute of a node, translated as the body of a region."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from saturant.frontends.common.closures import Closure
from saturant.frontends.onnx.call import OnnxCall, single
from saturant.frontends.onnx.context import place
from saturant.frontends.onnx.narrow import NarrowTensor
from saturant.frontends.onnx.shape_values import DataNeeded, ShapeEvaluator
from saturant.frontends.onnx.values import tensors_only
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core
from saturant.graph.ops.base import require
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

    def translate(
        self, arguments: Sequence[Tensor], iteration: Tensor | None = None
    ) -> list[Tensor]:
        """Its outputs for these inputs."""
        with place(f"its {self.name}"):
            scope = self._call.scope.inner(self.graph, self.host, self._capture, iteration)
            try:
                values = scope.translate(arguments)
            except DataNeeded as error:  # A captured input's position is its outer node, inverted.
                error.tensors = [Tensor(self._call.builder, ~at) for at in error.inputs() if at < 0]
                raise
            outputs = tensors_only((value.name for value in self.graph.output), values)
            for x in (x for x in outputs if isinstance(x, NarrowTensor)):
                raise ModelError(f"an output of dtype {x.format.name} is not supported")
        self._call.builder.source = self._source
        return outputs

    def outside(self, size: Size) -> Size | None:
        return self.closure.outside(size)

    def close(self, outputs: Sequence[Tensor], operands: list[int], skipped: int = 0) -> Body:
        """The body with these outputs. The first `skipped` that it declares go last, if at all."""
        names = [str(value.name) for value in self.graph.output]
        named = zip(names[skipped:] + names[:skipped], outputs, strict=False)
        return self.closure.close(self.name, named, operands)

    def _capture(self, x: Tensor) -> Tensor:
        value, builder = self._call.host.value(x), self.closure.builder
        if value is None or isinstance(x.builder.nodes[x.node].op, core.Constant):
            return self.closure.capture(x)
        if value.dtype != object:
            return Tensor(builder, builder.constant(value))
        sizes = list(map(self.closure.inside, value.reshape(-1).tolist()))
        return self.host.tensor(sizes).cast(x.dtype).reshape(x.shape)
