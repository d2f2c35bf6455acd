"""ONNX operators that stand for several nodes: padded windows, and what has a scale or a bias."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection
from typing import Any

from saturant.backends.onnx.draft import ModelDraft, OnnxValue, Unwritable, takes
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core, named
from saturant.graph.ops.elementwise import neutral
from saturant.graph.ops.windows import Conv, Window
from saturant.graph.sizes.expr import Shape, Symbol, as_atom, evaluate_shape, product


class WrittenGraph:
    """A graph, with the value in the draft of each node that has been written."""

    def __init__(self, graph: Graph, folded: Collection[int]) -> None:
        self.graph, self.folded = graph, folded
        self.draft = ModelDraft(port.name for port in (*graph.inputs, *graph.outputs))
        self.users = Counter(x for node in graph.nodes for x in node.inputs)
        self.users.update(port.node for port in graph.outputs)
        self.values: list[OnnxValue] = []
        for port in reversed(graph.inputs):
            for axis, size in enumerate(graph.nodes[port.node].type.shape):
                if isinstance(atom := as_atom(size), Symbol):
                    self.draft.origins[atom.name] = port.name, axis

    def full(self, at: int) -> str:
        """A node's name, at its whole shape."""
        return self.draft.expand(self.values[at], self.graph.nodes[at].type.shape)

    def reshaped(self, value: OnnxValue, shape: Shape) -> str:
        """An initialiser takes the new shape itself."""
        make = self.draft.arrays.get(value.name)
        if make is None or value.shape == shape:
            return self.draft.reshape(value.name, value.shape, shape)
        return self.draft.lazy(lambda: make().reshape(evaluate_shape(shape, {})))


def _unpadded(writer: WrittenGraph, at: int, value: float) -> tuple[int, list[int]]:
    """What lies inside constant padding of the spatial axes, and ONNX's `pads` for that."""
    nodes = writer.graph.nodes
    spatial = nodes[at].type.rank - 2
    pads = [0] * (2 * spatial)
    while isinstance(op := nodes[at].op, core.Concat) and op.axis >= 2:
        for side, part in enumerate(nodes[at].inputs):
            filling, width = nodes[part].op, nodes[part].type.shape[op.axis]
            is_padding = isinstance(filling, core.Splat) and filling.value.value == value
            if is_padding and isinstance(width, int):
                pads[side * spatial + op.axis - 2] += width
                at = nodes[at].inputs[1 - side]
                break
        else:
            break
    return at, pads


def convolution(writer: WrittenGraph, node: Node, *bias: str) -> str:
    op = node.op
    assert isinstance(op, Conv)
    x, pads = _unpadded(writer, node.inputs[0], 0)
    operands = writer.full(x), writer.full(node.inputs[1]), *bias
    steps = {"strides": op.strides, "dilations": op.dilations, "group": op.groups, "pads": pads}
    return writer.draft.typed("Conv", node.type.dtype, *operands, **steps)


def pool(writer: WrittenGraph, node: Node) -> str | None:
    """A maximum or a sum over whole windows."""
    op = node.op
    assert isinstance(op, core.Reduce)
    source, dtype, draft = writer.graph.nodes[node.inputs[0]], node.type.dtype, writer.draft
    if not isinstance(window := source.op, Window) or op.function not in ("Max", "Add"):
        return None
    rank = len(window.sizes) + 2
    is_plain = op.function == "Max" or max(window.dilations) == 1
    if op.axes != tuple(range(rank, source.type.rank)) or dtype not in FLOATS or not is_plain:
        return None
    x, pads = _unpadded(writer, source.inputs[0], neutral(op.function, dtype).value)
    # A runtime refuses padding that could fill a window, and may not give a neutral value for it.
    could_fill = any(p >= n for p, n in zip(pads, window.sizes * 2, strict=True))
    if could_fill or max(window.dilations) > 1:
        x, pads = source.inputs[0], [0] * len(pads)
    steps: dict[str, Any] = {"kernel_shape": window.sizes, "strides": window.strides, "pads": pads}
    if op.function == "Max":
        pooled = draft.add("MaxPool", writer.full(x), dilations=window.dilations, **steps)
    else:
        mean = draft.add("AveragePool", writer.full(x), count_include_pad=1, **steps)
        pooled = draft.add("Mul", mean, draft.literal(math.prod(window.sizes), dtype))
    return draft.reshape(pooled, node.type.shape[:rank], node.type.shape)


def layer_norm(writer: WrittenGraph, node: Node, *affine: str) -> str:
    """`affine` is a scale, and perhaps a shift."""
    op = node.op
    assert isinstance(op, named.LayerNorm)
    draft, type = writer.draft, node.type
    first = type.rank - len(op.axes)
    # Its epsilon is an f32, and so by default is its arithmetic.
    if not op.axes or op.axes[0] != first or type.dtype is not DType.f32:
        raise Unwritable("ONNX normalises only the last axes of float32")
    one, shape = draft.literal(1, type.dtype), draft.sizes(type.shape[first:])
    ones = draft.add("Expand", one, shape, small=True)
    operands = writer.full(node.inputs[0]), *(affine or [ones])
    return draft.add("LayerNormalization", *operands, axis=first, epsilon=op.epsilon.value)


def absorbed(writer: WrittenGraph, at: int) -> str | None:
    """A product or a sum that is the scale or the bias of the operator before it."""
    if found := _split(writer, at, "Add"):
        inner, bias = found
        node = writer.graph.nodes[inner]
        if isinstance(node.op, Conv) and takes("Conv", node.type.dtype):
            along = (node.type.shape[1], *(1,) * (node.type.rank - 2))
            vector = _vector(writer, bias, along, along[:1])
            return vector and convolution(writer, node, vector)
        return _scaled_norm(writer, inner, bias)
    return _scaled_norm(writer, at)


def _scaled_norm(writer: WrittenGraph, at: int, *bias: int) -> str | None:
    found = _split(writer, at, "Mul")
    if not found or not isinstance(
        op := (node := writer.graph.nodes[found[0]]).op, named.LayerNorm
    ):
        return None
    shape = node.type.shape[node.type.rank - len(op.axes) :]
    affine = [_vector(writer, x, shape, shape) for x in (found[1], *bias)]
    return layer_norm(writer, node, *filter(None, affine)) if all(affine) else None


def _split(writer: WrittenGraph, at: int, function: str) -> tuple[int, int] | None:
    """The operands of a function: one that nothing else uses, and one that is broadcast."""
    node = writer.graph.nodes[at]
    if node.op == core.Elementwise(function):
        for whole, other in (node.inputs, node.inputs[::-1]):
            is_own = writer.users[whole] == 1 and whole not in writer.folded
            if is_own and writer.values[other].shape != node.type.shape:
                return whole, other
    return None


def _vector(writer: WrittenGraph, at: int, along: Shape, shape: Shape) -> str | None:
    """A node's elements in `shape`, if they vary just as a tensor of the shape `along` does."""
    value = writer.values[at]
    if value.shape[-len(along) :] != along or product(value.shape) != product(along):
        return None
    return writer.reshaped(value, shape)
