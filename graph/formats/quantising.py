"""The program that a file with quantised weights would hold, from one with wider weights.

That is another program and no equal one, so it is made before any rule runs. The rules then meet
one form of quantised weights, whatever made it.
"""

from __future__ import annotations

import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from saturant.graph.definitions.attention import RotaryEmbedding
from saturant.graph.dtypes import ANY_FLOATS, INTEGERS, DType
from saturant.graph.formats.format import Runner, WeightFormat
from saturant.graph.graph import Graph, Node
from saturant.graph.interpreter import interpret
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops import core, lists, named
from saturant.graph.reachability import reachable
from saturant.graph.sensitivity import with_sensitive_outputs
from saturant.graph.sizes.expr import evaluate, evaluate_shape
from saturant.graph.substitution import Substitution

#: Weights are quantised if they now take this many times the bytes. So none is rounded twice for
#: little gain, and a short sum is not padded to a whole block.
_LEAST_GAIN = 1.5
#: NumPy encodes so many weights in about the time that compiling the encoder takes.
_WORTH_COMPILING = 1 << 23


class _Operand(NamedTuple):
    """A constant, and the axes of it that blocks run along."""

    node: int
    along: tuple[int, ...]


def quantised(graph: Graph, format: WeightFormat, compile: Callable[[Graph], Runner]) -> Graph:
    """The graph with the weights of its products, and its embedding tables, in a format."""
    is_large = sum(x.size for x in graph.constants.values()) >= _WORTH_COMPILING
    quantisation = _Quantisation(graph, format, compile(format.trial) if is_large else None)
    result = replace(quantisation.graph(graph), aliases=graph.aliases)
    is_marked = any(graph.nodes[port.node].is_sensitive for port in graph.outputs)
    return with_sensitive_outputs(result) if is_marked else result


def without_coarse(graph: Graph) -> Graph:
    """The same program, in which no product may round its other operand."""
    if not any(isinstance(node.op, named.Coarse) for node in graph.nodes):
        return graph
    nodes = (
        replace(x, op=named.Reshape(x.type.shape)) if isinstance(x.op, named.Coarse) else x
        for x in graph.nodes
    )
    return replace(graph, nodes=tuple(nodes))


class _Quantisation(Substitution):
    def __init__(self, graph: Graph, format: WeightFormat, compiled: Runner | None) -> None:
        super().__init__({})
        self._graph, self._format, self._compiled = graph, format, compiled
        self._positions = {id(node): at for at, node in enumerate(graph.nodes)}
        self._users: dict[int, list[int]] = defaultdict(list)
        self._given: set[int] = set()
        """What depends on the elements of an input."""
        self._constant: set[int] = set()
        self._stored: dict[_Operand, Tensor | None] = {}
        for at, node in enumerate(graph.nodes):
            for operand in node.inputs:
                self._users[operand].append(at)
            if isinstance(node.op, core.Input | lists.Host) or self._given & {*node.inputs}:
                self._given.add(at)
            elif not (node.op.symbols() or node.type.is_list) and self._constant >= {*node.inputs}:
                self._constant.add(at)

    def _node(self, node: Node, inputs: list[int]) -> int:
        operands, result = [Tensor(self.builder, x) for x in inputs], None
        if isinstance(node.op, named.MatMul | core.Contract) and node.type.dtype is DType.f32:
            result = self._product(node, operands)
        elif isinstance(node.op, core.Gather) and self._is_embedding(node):
            result = self._lookup(node, operands[1])
        return super()._node(node, inputs) if result is None else result.node

    def _product(self, node: Node, operands: list[Tensor]) -> Tensor | None:
        flags = [x in self._constant for x in node.inputs]
        if sum(flags) != 1:
            return None
        side, shapes = flags.index(True), (x.shape for x in operands)
        c = getattr(node.op, "contraction", None) or named.matmul_contraction(*shapes)
        own, other, shape = (c.lhs, c.rhs)[side], (c.rhs, c.lhs)[side], operands[side].shape
        long = [letter for letter, size in zip(own, shape, strict=True) if size != 1]
        summed = [letter for letter in long if letter in c.k]
        if not 0 < len(summed) < len(long) or any(letter in c.batch for letter in long):
            return None
        weights = self._blocked(_Operand(node.inputs[side], tuple(map(own.index, summed))))
        if weights is None:
            is_marked = isinstance(self._graph.nodes[node.inputs[side]].op, named.Coarse)
            if is_marked or not self._is_quantised(node.inputs[side]):
                return None
            weights = operands[side]
        x = operands[1 - side]
        for letter, padded in zip(own, weights.shape, strict=True):
            if letter in summed and (more := padded - x.shape[other.index(letter)]):
                x = layout.pad_constant(x, other.index(letter), (0, more), (0, 0))
        weights = weights.then(named.Coarse())
        return x.then(node.op, weights) if side else weights.then(node.op, x)

    def _lookup(self, node: Node, indices: Tensor) -> Tensor | None:
        if (table := self._blocked(_Operand(node.inputs[0], (1,)))) is None:
            return None
        rows = table.then(node.op, indices)
        return layout.slice_axis(rows, rows.rank - 1, 0, node.type.shape[-1]).cast(node.type.dtype)

    def _is_embedding(self, node: Node) -> bool:
        """Rows of angles or of scales multiply what the model computes, and need their digits.

        An embedding is a factor too, but of what is made from it, or of one number for each row.
        """
        nodes, (table, indices) = self._graph.nodes, node.inputs
        if node.op != core.Gather(0) or node.type.dtype not in ANY_FLOATS - {DType.f64}:
            return False
        if table not in self._constant or nodes[table].type.rank != 2 or indices not in self._given:
            return False
        own = self._positions[id(node)]

        def moves(at: int) -> list[int]:
            return [x for x in self._users[at] if _only_moves(nodes[x])]

        def is_data(at: int) -> bool:
            while isinstance(nodes[at].op, core.Cast):
                at = nodes[at].inputs[0]
            if isinstance(nodes[at].op, named.Broadcast):
                at = nodes[at].inputs[0]
            is_one_for_each_row = nodes[at].type.shape[-1:] in ((), (1,))
            return not is_one_for_each_row and at not in reachable([own], self._users.__getitem__)

        def is_factor(at: int, user: Node) -> bool:
            if isinstance(user.op, RotaryEmbedding):
                return at in user.inputs[1:]
            others = self._given.intersection(user.inputs) - {at}
            return user.op == core.Elementwise("Mul") and any(map(is_data, others))

        rows = reachable([own], moves)
        return not any(is_factor(at, nodes[user]) for at in rows for user in self._users[at])

    def _blocked(self, operand: _Operand) -> Tensor | None:
        """The constant as it is decoded, with an axis padded to whole blocks. None if it stays."""
        node = self._graph.nodes[operand.node]
        if isinstance(node.op, named.Transpose):  # A tied table is found beneath these.
            order = node.op.order
            inner = _Operand(node.inputs[0], tuple(sorted(order[x] for x in operand.along)))
            decoded = self._blocked(inner)
            return decoded and layout.transpose(decoded, order)
        is_widened = node.op == core.Cast(DType.f32)
        if is_widened or isinstance(node.op, named.Coarse):
            return self._blocked(operand._replace(node=node.inputs[0]))
        if operand not in self._stored:
            self._stored[operand] = self._encoded(operand)
        return self._stored[operand]

    def _encoded(self, operand: _Operand) -> Tensor | None:
        format, whole = self._format, evaluate_shape(self._graph.nodes[operand.node].type.shape, {})
        order = [*(x for x in range(len(whole)) if x not in operand.along), *operand.along]
        *shape, length = (whole[axis] for axis in order)
        is_whole = math.prod(whole[axis] for axis in operand.along) % format.block == 0
        shape.append(length + (0 if is_whole else -length % format.block))
        held = self._bits_per_weight(operand.node) * math.prod(whole)
        if not 0 < _LEAST_GAIN * format.bits_per_weight * math.prod(shape) <= held:
            return None
        weights = np.zeros(shape, np.float32)
        weights[..., :length] = interpret(self._graph, [operand.node])[0].transpose(order)
        fields, problem = format.encode(weights, self._compiled)
        if problem:
            user = f" of {self.builder.source!r}" if self.builder.source else ""
            message = f"the weights {list(whole)}{user} {problem}, so they stay as they are"
            warnings.warn(message, stacklevel=2)
            return None
        stored = [Tensor(self.builder, self.builder.constant(field)) for field in fields]
        decoded = format.decoded(stored).reshape(shape)
        return layout.transpose(decoded, [order.index(axis) for axis in range(len(order))])

    def _steps(self, at: int) -> list[Node]:
        """All that a constant is computed from."""
        nodes = self._graph.nodes
        return [nodes[x] for x in reachable([at], lambda x: nodes[x].inputs)]

    def _bits_per_weight(self, at: int) -> float:
        """What a constant takes as it is given. It may be a part of a larger one."""
        counts = [(x, evaluate(x.type.elements, {})) for x in self._steps(at)]
        held = sum(n * x.type.dtype.bytes for x, n in counts if isinstance(x.op, core.Constant))
        return 8 * held / max(1, *(n for _, n in counts))

    def _is_quantised(self, at: int) -> bool:
        leaves = (x for x in self._steps(at) if isinstance(x.op, core.Constant))
        return any(x.type.dtype in INTEGERS for x in leaves)


def _only_moves(node: Node) -> bool:
    return node.op.kind in ("view", "copy") or isinstance(node.op, core.Cast)
