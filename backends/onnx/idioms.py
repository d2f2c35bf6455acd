"""ONNX operators that stand for several nodes: padded windows, and what has a scale or a bias."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from saturant.backends.onnx.draft import ModelDraft, OnnxValue, Unwritable, ensure, takes
from saturant.graph.definitions.moves import Pad
from saturant.graph.definitions.transposed import ConvTranspose
from saturant.graph.definitions.windows import AveragePool, LpPool, MaxPool
from saturant.graph.dtypes import FLOATS, DType
from saturant.graph.graph import Graph, Node
from saturant.graph.ops import core, named
from saturant.graph.ops.windows import Conv, Window
from saturant.graph.sizes import arithmetic as ar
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


def _pads(before: Shape, after: Shape, limits: Sequence[int] = ()) -> list[int] | None:
    """Widths as ONNX's `pads`. A runtime refuses those of a pool that could fill a window."""
    pads = [n for n in before + after if isinstance(n, int) and n >= 0]
    fits = all(n < size for n, size in zip(pads, (*limits, *limits), strict=False))
    return pads if fits and len(pads) == len(before + after) else None


def _unpadded(writer: WrittenGraph, at: int, limits: Sequence[int] = ()) -> tuple[int, list[int]]:
    """What lies inside zeros around the spatial axes, and ONNX's `pads` for those."""
    node = writer.graph.nodes[at]
    if isinstance(op := node.op, Pad) and op.mode == "constant":
        value, pads = (
            writer.graph.nodes[node.inputs[1]].op,
            _pads(op.before[2:], op.after[2:], limits),
        )
        is_zero = isinstance(value, core.Splat) and value.value.value == 0
        if is_zero and pads and op.before[:2] == op.after[:2] == (0, 0):
            return node.inputs[0], pads
    return at, [0] * (2 * (node.type.rank - 2))


def convolution(writer: WrittenGraph, node: Node, *bias: str) -> str:
    op, (x, weights) = node.op, node.inputs
    assert isinstance(op, Conv | ConvTranspose)
    steps: dict[str, Any] = {"strides": op.strides, "dilations": op.dilations, "group": op.groups}
    if isinstance(op, Conv):
        x, steps["pads"] = _unpadded(writer, x)
    else:
        extras = tuple(ar.maximum(-n, 0) for n in op.after)
        steps["pads"] = _pads(op.before, tuple(ar.maximum(n, 0) for n in op.after))
        fits = steps["pads"] and _pads(extras, (), op.strides) and node.type.dtype is DType.f32
        ensure(bool(fits), "ONNX's padding is fixed, and adds less than a stride to an image")
        steps["output_padding"] = extras
    operands = writer.full(x), writer.full(weights), *bias
    return writer.draft.typed(op.name, node.type.dtype, *operands, **steps)


def pool(writer: WrittenGraph, node: Node, op: AveragePool | LpPool | MaxPool) -> str:
    x, pads, is_dilated = (
        node.inputs[0],
        _pads(op.before, op.after, op.sizes),
        max(op.dilations) > 1,
    )
    if pads is None or (is_dilated and any(pads)):
        raise Unwritable("a window could lie wholly in the padding")
    steps: dict[str, Any] = {"kernel_shape": op.sizes, "strides": op.strides}
    steps |= {"dilations": op.dilations} if is_dilated else {}
    if isinstance(op, LpPool):
        steps["p"] = op.p
    elif isinstance(op, AveragePool):
        steps |= {"count_include_pad": int(not any(pads)), "opset": 19 * is_dilated}
        x, pads = (x, pads) if any(pads) or is_dilated else _unpadded(writer, x, op.sizes)
    return writer.draft.add(op.name, writer.full(x), pads=pads, **steps)


def folded_windows(writer: WrittenGraph, node: Node) -> str | None:
    """A maximum or a sum over whole windows, as a pool."""
    op = node.op
    assert isinstance(op, core.Reduce)
    source, dtype, draft = writer.graph.nodes[node.inputs[0]], node.type.dtype, writer.draft
    if not isinstance(window := source.op, Window) or op.function not in ("Max", "Add"):
        return None
    rank, none = len(window.sizes) + 2, (0,) * len(window.sizes)
    if op.axes != tuple(range(rank, source.type.rank)) or dtype not in FLOATS:
        return None
    kind = MaxPool if op.function == "Max" else AveragePool
    pooled = pool(writer, source, kind(window.sizes, window.strides, window.dilations, none, none))
    if op.function == "Add":
        pooled = draft.add("Mul", pooled, draft.literal(math.prod(window.sizes), dtype))
    return draft.reshape(pooled, node.type.shape[:rank], node.type.shape)


def norm(writer: WrittenGraph, node: Node, *affine: str) -> str:
    """`affine` is a scale, and for a layer norm perhaps a shift."""
    op = node.op
    assert isinstance(op, named.LayerNorm | named.RmsNorm)
    draft, type = writer.draft, node.type
    first = type.rank - len(op.axes)
    # Its epsilon is an f32, and so by default is its arithmetic.
    if not op.axes or op.axes[0] != first or type.dtype is not DType.f32:
        raise Unwritable("ONNX normalises only the last axes of float32")
    one, shape = draft.literal(1, type.dtype), draft.sizes(type.shape[first:])
    ones = draft.add("Expand", one, shape, small=True)
    operands = writer.full(node.inputs[0]), *(affine or [ones])
    kind = "LayerNormalization" if isinstance(op, named.LayerNorm) else "RMSNormalization"
    return draft.add(kind, *operands, axis=first, epsilon=op.epsilon.value)


def absorbed(writer: WrittenGraph, at: int) -> str | None:
    """A product or a sum that is the scale or the bias of the operator before it."""
    if found := _split(writer, at, "Add"):
        inner, bias = found
        node = writer.graph.nodes[inner]
        if isinstance(node.op, Conv | ConvTranspose) and takes("Conv", node.type.dtype):
            along = (node.type.shape[1], *(1,) * (node.type.rank - 2))
            vector = _vector(writer, bias, along, along[:1])
            return vector and convolution(writer, node, vector)
        return _scaled_norm(writer, inner, bias)
    return _scaled_norm(writer, at)


def _scaled_norm(writer: WrittenGraph, at: int, *bias: int) -> str | None:
    found = _split(writer, at, "Mul")
    if not found:
        return None
    op = (node := writer.graph.nodes[found[0]]).op
    if not isinstance(op, named.LayerNorm | named.RmsNorm) or (bias and op.name != "LayerNorm"):
        return None
    shape = node.type.shape[node.type.rank - len(op.axes) :]
    affine = [_vector(writer, x, shape, shape) for x in (found[1], *bias)]
    return norm(writer, node, *filter(None, affine)) if all(affine) else None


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
