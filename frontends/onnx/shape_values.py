"""Works out, while loading, the small tensors that depend only on constants and sizes.

Converters translate shape arithmetic like any other. An operator that needs a value, such as the
shape of a `Reshape`, asks here, and the nodes that computed it are left unused.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from saturant.graph.builder import Builder
from saturant.graph.definitions.base import Defined, definition
from saturant.graph.dtypes import Array, DType
from saturant.graph.errors import CallNeeded, InputError, ModelError
from saturant.graph.graph import Node
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops import core, named
from saturant.graph.ops.jagged import Scan
from saturant.graph.reachability import reachable
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Expr, Size, evaluate_shape, product, terms_of

#: Tensors with more elements are left to the compiled program.
MAX_ELEMENTS = 1024
#: So are sizes whose text is longer, since each step of a chain can double it.
MAX_SIZE_TEXT = 1000

#: The guess, for costs, at a size or a number of iterations that only running can tell.
GUESS = 16
#: The same at each term of a total that is a size, such as the frames that a phoneme lasts.
_TYPICAL_TERM = 3

_SIZE_DTYPES = (DType.i64, DType.i32, DType.bool)
_MOVES = (named.Reshape, named.Transpose, named.Slice, named.Broadcast, core.Concat)


def _less(a: Size, b: Size) -> Size:
    return layout.is_negative(a - b)


def _equal(a: Size, b: Size) -> Size:
    return 1 - _less(a, b) - _less(b, a)


def _divide(a: Size, b: Size) -> Size:
    """Division that truncates."""
    sign = 1 - 2 * layout.is_negative(b)
    above, below = (ar.floordiv(ar.maximum(x, 0), ar.maximum(b, -b)) for x in (a, -a))
    return (above - below) * sign


#: The elementwise functions on sizes. A bool is a size that is 0 or 1.
_FUNCTIONS: Mapping[str, Callable[..., Size]] = {
    "Neg": lambda a: -a,
    "Abs": lambda a: ar.maximum(a, -a),
    "Add": lambda a, b: a + b,
    "Sub": lambda a, b: a - b,
    "Mul": lambda a, b: a * b,
    "Div": _divide,
    "Mod": ar.mod,
    "Fmod": lambda a, b: a - _divide(a, b) * b,
    "Min": ar.minimum,
    "Max": ar.maximum,
    "Clip": lambda a, low, high: ar.minimum(ar.maximum(a, low), high),
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "LessOrEqual": lambda a, b: 1 - _less(b, a),
    "GreaterOrEqual": lambda a, b: 1 - _less(a, b),
    "Not": lambda a: 1 - a,
    "And": ar.minimum,
    "Or": ar.maximum,
    "Where": lambda condition, a, b: b + condition * (a - b),
}


def _each(function: Callable[..., Size], *operands: Array) -> Any:
    return np.frompyfunc(function, len(operands), 1)(*operands)


def _fold(op: core.Reduce, x: Array) -> Any:
    function = np.frompyfunc(_FUNCTIONS[op.function], 2, 1)
    return reduce(lambda y, axis: function.reduce(y, axis, keepdims=True), op.axes, x)


def _symbolic(node: Node, operands: Sequence[Array]) -> Any:
    """The sizes that an operation gives when some of its operands hold symbols, or None."""
    op = node.op
    if node.type.dtype not in _SIZE_DTYPES:
        return None
    if isinstance(op, core.Gather):
        return None if operands[1].dtype == object else op.evaluate({}, *operands)
    sizes = [x if x.dtype == object else x.astype(np.int64).astype(object) for x in operands]
    if isinstance(op, _MOVES):
        return op.evaluate({}, *sizes)
    if isinstance(op, core.Cast):
        return _each(lambda x: 1 - _equal(x, 0), *sizes) if op.dtype is DType.bool else sizes[0]
    if op.name in _FUNCTIONS:
        return _each(_FUNCTIONS[op.name], *sizes)
    return _fold(op, *sizes) if isinstance(op, core.Reduce) else None


def _settle(sizes: Array, dtype: DType) -> Array | None:
    """An array of sizes, as plain numbers if it has no symbol. None if a size grew too large."""
    limit = int(np.iinfo(np.int32 if dtype is DType.i32 else np.int64).max)
    for size in sizes.flat:
        if len(repr(size)) > MAX_SIZE_TEXT:
            return None
        if any(not ~limit <= c <= limit for _, c in terms_of(size)):
            return None
    return sizes if any(isinstance(x, Expr) for x in sizes.flat) else sizes.astype(dtype.numpy)


def inputs_behind(tensors: Sequence[Tensor]) -> list[core.Input]:
    """The inputs that some tensors are computed from."""
    nodes = tensors[0].builder.nodes if tensors else []
    reached = reachable((x.node for x in tensors), lambda at: nodes[at].inputs)
    return [op for at in reached if isinstance(op := nodes[at].op, core.Input)]


class DataNeeded(CallNeeded):
    """A tensor that decides the graph depends on data."""

    def __init__(self, message: str, tensors: Sequence[Tensor] = ()) -> None:
        super().__init__(message)
        self.tensors = tensors

    def inputs(self) -> list[int]:
        """The positions of the inputs that it depends on."""
        return sorted(op.position for op in inputs_behind(self.tensors))


class ShapeEvaluator:
    """The values of a builder's nodes: arrays of numbers, or object arrays of sizes."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.wanted: list[Tensor] = []
        """The tensors that were needed as sizes, but depend on data."""
        self._values: list[Array | None] = []

    def value(self, x: Tensor) -> Array | None:
        """The elements of `x`, or None if only running the program can tell."""
        for node in self.builder.nodes[len(self._values) :]:
            self._values.append(self._evaluate(node, self._values))
        return self._values[x.node]

    def tensor(self, sizes: Sequence[Size], dtype: DType = DType.i64) -> Tensor:
        """Sizes as a vector."""
        if all(isinstance(size, int) for size in sizes):
            return Tensor(self.builder, self.builder.constant(np.array(sizes, dtype.numpy)))
        return layout.stack([scalar(self.builder, size, dtype) for size in sizes], 0)

    def measure(self, x: Tensor, limit: Size) -> Size:
        """An i64 from data as a size, clamped to between `-limit` and `limit`."""
        self.wanted.append(x)
        shifted = x.apply("Max", -limit).apply("Min", limit) + limit
        return self.builder.count(shifted.node, limit + ar.ceildiv(limit, 2)) - limit

    def counted(self, x: Tensor) -> list[Size]:
        """A vector of integers as sizes. Each that only running can tell becomes a count."""
        length = product(x.shape)
        if not isinstance(length, int):
            raise DataNeeded(f"a list of {length} sizes is not supported", [x])
        if length > MAX_ELEMENTS:
            raise ModelError(f"a list of {length} sizes is not supported")
        return [self._element(x.cast(DType.i64), at) for at in range(length)]

    def _element(self, x: Tensor, at: int) -> Size:
        """By its row-major position. It is followed back to where it was computed."""
        while (value := self.value(x)) is None:
            node = self.builder.nodes[x.node]
            operands = [Tensor(self.builder, operand) for operand in node.inputs]
            types = [node.type, *map(self.builder.type, node.inputs)]
            is_small = all(t.is_static and ar.at_most(t.elements, MAX_ELEMENTS) for t in types)
            is_fixed = not (isinstance(node.op, named.Slice) and isinstance(node.op.start, Expr))
            if not (isinstance(node.op, _MOVES) and is_small and is_fixed):
                self.wanted.append(x)
                y = layout.pick(layout.flat(x), 0, at)
                return self.builder.count(y.node, self._guess(y))
            shapes = [evaluate_shape(y.shape, {}) for y in operands]
            numbers = (
                np.arange(math.prod(shape)).reshape(shape) * len(shapes) + side
                for side, shape in enumerate(shapes)
            )
            at, side = divmod(int(np.ravel(node.op.evaluate({}, *numbers))[at]), len(shapes))
            x = operands[side]
        size: Size = value.reshape(-1).tolist()[at]
        return size

    def _guess(self, x: Tensor) -> Size:
        """The likely value of a size from data. A total, as of durations, grows with its terms."""
        nodes = self.builder.nodes

        def terms(at: int) -> Size:
            match nodes[at].op:
                case core.Reduce("Add", axes):
                    return product(self.builder.shape(nodes[at].inputs[0])[i] for i in axes)
                case Scan("Add", axis):
                    return self.builder.shape(at)[axis]
            return 1

        def operands(at: int) -> Sequence[int]:
            is_small = product(nodes[at].type.shape[1:]) == 1
            return nodes[at].inputs if is_small and terms(at) == 1 else ()

        totals = [at for at in reachable([x.node], operands) if terms(at) != 1]
        if not totals:
            return GUESS
        summed = nodes[nodes[max(totals)].inputs[0]]
        while isinstance(summed.op, (*_MOVES, core.Cast)):
            summed = nodes[summed.inputs[0]]
        return terms(max(totals)) * (1 if summed.type.dtype is DType.bool else _TYPICAL_TERM)

    def whole(self, x: Tensor) -> Size | None:
        """A tensor's one element, if it is a whole number or a size, even one cast to a float."""
        if (value := self.value(x)) is not None:
            item: Any = value.item()
            return (int(item) if item.is_integer() else None) if isinstance(item, float) else item
        while isinstance((node := self.builder.nodes[x.node]).op, named.Reshape | core.Cast):
            if x.dtype.bytes < 4:
                break
            x = Tensor(self.builder, node.inputs[0])
            if (value := self.value(x)) is not None:
                return value.item() if value.dtype == object else None
        return None

    def resolved(self, x: Tensor) -> Tensor:
        """`x`, written as its sizes if it is a result of shape arithmetic."""
        value = self.value(x) if x.dtype is DType.i64 and x.rank <= 1 else None
        if value is None or value.dtype != object or not all(ar.at_most(0, n) for n in value.flat):
            return x
        if x.rank == 0:
            return scalar(self.builder, value.item(), x.dtype)
        return self.tensor(value.tolist())

    def _evaluate(self, node: Node, values: Sequence[Array | None]) -> Array | None:
        op = node.op
        if isinstance(op, core.Constant):
            return self.builder.constants[op.digest]
        if node.type.is_list:
            return None
        operands = [x for at in node.inputs if (x := values[at]) is not None]
        if (
            isinstance(op, core.Input)
            or len(operands) < len(node.inputs)
            or not node.type.is_static
        ):
            return None
        if math.prod(max(n, 1) for n in evaluate_shape(node.type.shape, {})) > MAX_ELEMENTS:
            return None
        try:
            return self._compute(node, operands)
        except InputError as error:
            raise ModelError(str(error)) from None

    def _compute(self, node: Node, operands: Sequence[Array]) -> Array | None:
        op = node.op
        if isinstance(op, core.Index) and not op.map.domain:
            return np.array(op.map.index[0], object)
        if isinstance(op, named.Slice) and isinstance(op.start, Expr):
            return None
        if any(x.dtype == object for x in operands):
            if isinstance(op, Defined):
                values: list[Array | None] = list(operands)
                types = map(self.builder.type, node.inputs)
                for step in definition(op, *types).nodes[len(operands) :]:
                    values.append(self._evaluate(step, values))
                return values[-1]
            sizes = _symbolic(node, operands)
            return None if sizes is None else _settle(np.asarray(sizes, object), node.type.dtype)
        with np.errstate(all="ignore"):
            return np.asarray(op.evaluate({}, *operands), node.type.dtype.numpy)
