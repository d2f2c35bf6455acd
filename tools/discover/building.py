"""A tree as typed nodes, for some values of its variables, and how much work those are."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.helpers import tensors
from saturant.engine.language.literals import literal_value
from saturant.engine.language.model import Declaration, Macro, Sort
from saturant.engine.language.scope import Scope
from saturant.engine.language.syntax import read_commands
from saturant.graph.dtypes import ALL, DType, Scalar
from saturant.graph.errors import ModelError
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.graph.ops.base import Op, infer, require
from saturant.graph.ops.elementwise import FUNCTIONS, neutral
from saturant.graph.types import TensorType
from saturant.tools.discover.terms import (
    CONSTANT,
    EXTREMES,
    Call,
    Tree,
    is_literal,
    of_syntax,
    substitute,
    variables,
)

Values: TypeAlias = Mapping[str, Any]
"""Of each variable. A tensor's is its type, or a `Constant` if it is known at compile time."""

#: What an addition on one element weighs, and a node besides. A constant weighs 1.
_ADDITION, NODE = 256, 16


class Assembler:
    """Builds trees into one list of nodes. It raises `ModelError` if one is ill-typed."""

    def __init__(self, scope: Scope, values: Values) -> None:
        self.nodes: list[Node] = []
        self.leaves: dict[str, int] = {}
        """The node of each tensor variable."""
        self._scope, self._values = scope, values
        self._positions: dict[tuple[Op, tuple[int, ...]], int] = {}

    def tensor(self, tree: Tree, like: TensorType | None = None) -> int:
        """A splat takes the type `like`."""
        if self._is_splat(tree):
            if like is None:
                raise ModelError(f"{tree} has no type to take")
            return self._add(core.Splat(self._scalar(tree, like), like.shape))
        if isinstance(tree, str):
            return self._leaf(tree)
        symbol = self._scope.get(tree.head)
        if isinstance(symbol, Macro):
            return self.tensor(expansion(symbol, tree), like)
        pairs = list(zip(tree.attributes + tree.operands, sorts_of(tree.head), strict=True))
        trees = [x for x, sort in pairs if sort is Sort.Tensor]
        typed = {x: self.tensor(x) for x in trees if not self._is_splat(x)}
        like = self.nodes[[*typed.values()][-1]].type if typed else None
        operands = [typed[x] if x in typed else self.tensor(x, like) for x in trees]
        attributes = [self.plain(x, sort, like) for x, sort in pairs if sort is not Sort.Tensor]
        return self._add(_operation(tree.head, *attributes), *operands)

    def sides(self, left: Tree, right: Tree) -> tuple[int, int]:
        first = self.tensor(left)
        second = self.tensor(right, self.nodes[first].type)
        require(self.nodes[first].type == self.nodes[second].type, "the sides differ in type")
        return first, second

    def plain(self, tree: Tree, sort: Sort | None = None, like: TensorType | None = None) -> Any:
        """An attribute, or a helper's argument. A tensor is then its type."""
        if sort is Sort.Tensor:
            return self.nodes[self.tensor(tree)].type
        if sort is Sort.Scalar and like and is_literal(tree):
            return self._scalar(tree, like)
        if isinstance(tree, str):
            return _literal(tree, sort) if is_literal(tree) else self._values[tree]
        symbol = self._scope[tree.head]
        if isinstance(symbol, Macro):
            return self.plain(expansion(symbol, tree), sort, like)
        args = tree.attributes + tree.operands
        sorts = symbol.sorts + symbol.sorts[-1:] * len(args)
        answer = symbol.call and symbol.call(*map(self.plain, args, sorts))
        require(answer is not None, "a helper has no answer")
        return answer

    def holds(self, guard: Tree) -> bool:
        assert isinstance(guard, Call)
        try:
            if guard.head == "not":
                return not self.holds(guard.operands[0])
            if guard.head == "=":
                first, second = guard.operands
                value = self.plain(first)
                sort = Sort.DType if isinstance(value, DType) else None
                return bool(value == self.plain(second, sort))
            return self.plain(guard) is not False
        except ModelError:
            return False

    def _is_splat(self, tree: Tree) -> bool:
        if isinstance(tree, Call):
            return tree.head in FUNCTIONS and all(map(self._is_splat, tree.operands))
        return is_literal(tree) or (tree == CONSTANT and isinstance(self._values[tree], Scalar))

    def _scalar(self, tree: Tree, like: TensorType) -> Scalar:
        if isinstance(tree, Call):
            value = tensors.evaluate(tree.head, *(self._scalar(x, like) for x in tree.operands))
        else:
            value = self._values[tree] if tree == CONSTANT else number_in(tree, like.dtype)
        if value is None or value.dtype is not like.dtype:
            raise ModelError(f"{tree} is no {like.dtype}")
        return value

    def _leaf(self, name: str) -> int:
        if name not in self.leaves:
            value = self._values[name]
            leaf = value if isinstance(value, Op) else core.Input(len(self.leaves), value)
            self.leaves[name] = self._add(leaf)
        return self.leaves[name]

    def _add(self, op: Op, *inputs: int) -> int:
        if (op, inputs) not in self._positions:
            self.nodes.append(Node(op, inputs, infer(op, [self.nodes[x].type for x in inputs])))
            self._positions[op, inputs] = len(self.nodes) - 1
        return self._positions[op, inputs]


def type_of(value: TensorType | core.Constant) -> TensorType:
    return value.type if isinstance(value, core.Constant) else value


def expansion(macro: Macro, call: Call) -> Tree:
    arguments = zip(macro.parameters, call.attributes + call.operands, strict=True)
    return substitute(of_syntax(macro.body), dict(arguments))


def sorts_of(head: str) -> tuple[Sort, ...]:
    """Those of a function's or a constructor's arguments."""
    if head in FUNCTIONS:
        return (Sort.Tensor,) * FUNCTIONS[head].arity
    return (Sort.DType, Sort.Tensor) if head == "Cast" else _constructor(head).sorts


def _constructor(head: str) -> Declaration:
    require(head in vocab.TENSOR_CONSTRUCTORS, f"{head} makes no tensor")
    return vocab.TENSOR_CONSTRUCTORS[head]


def _operation(head: str, *attributes: Any) -> Op:
    if head in FUNCTIONS or head == "Cast":
        return vocab.elementwise_op(attributes[0] if attributes else head)
    make = _constructor(head).call
    assert make is not None
    op: Op = make(*attributes)
    return op


@lru_cache(1 << 12)
def _literal(word: str, sort: Sort | None) -> Any:
    literal: Any = read_commands(f"(literal {word})", "a term")[0].form.items[1]
    return literal_value(literal, sort).value


@lru_cache(1 << 12)
def number_in(word: str, dtype: DType) -> Scalar | None:
    """None if the dtype lacks that number."""
    if dtype not in ALL:
        return None
    if word in EXTREMES:
        return None if dtype is DType.bool else neutral(EXTREMES[word], dtype)
    return tensors.scalar(_literal(word, Sort.Number), TensorType(dtype, ()))


def is_pointwise(op: Op) -> bool:
    """Whether each element of its result comes from the same place in each operand."""
    if isinstance(op, core.Elementwise | core.Cast | core.Splat | core.Input | core.Constant):
        return True
    return op.kind == "map" and not dataclasses.fields(op)  # type: ignore[arg-type]


@lru_cache(1 << 14)
def weight(op: Op, result: TensorType, *operands: TensorType) -> int:
    """A node's arithmetic and copying, on static sizes. No rule that is found adds to it."""
    if isinstance(op, core.Input):
        return 0
    moved = result.elements * (op.kind in ("copy", "gather"))
    return int(op.flops(result, *operands) + moved) * _ADDITION + NODE  # type: ignore[arg-type]


def weigh(nodes: Sequence[Node], root: int) -> int:
    """A term's nodes, each once. What is computed from constants weighs as one of them."""
    is_known: list[bool] = []
    for node in nodes[: root + 1]:
        is_known.append(
            not isinstance(node.op, core.Input) and all(is_known[x] for x in node.inputs)
        )
    total, wanted = 0, {root}
    for at in range(root, -1, -1):
        if at in wanted and is_known[at]:
            total += 1
        elif at in wanted:
            wanted.update(nodes[at].inputs)
            total += weight(nodes[at].op, *(nodes[x].type for x in (at, *nodes[at].inputs)))
    return total


def is_splat(tree: Tree) -> bool:
    """Whether it is made of numbers and `CONSTANT` alone."""
    return not variables(tree)
