"""A scale model of a firing whose own sizes would take too long to test."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from saturant.engine.judging.unfolding import RecordedSides
from saturant.engine.language import vocabulary as vocab
from saturant.engine.language.model import Sort
from saturant.graph.errors import Error
from saturant.graph.graph import Node
from saturant.graph.ops import core
from saturant.graph.ops.base import infer
from saturant.graph.types import TensorType

#: Lesser sizes stay, so that what is long is still longer than any byte can count.
LONG = 1024


def halved(sides: RecordedSides) -> RecordedSides | None:
    """With each long size and position halved, if they stay distinct and the sides well-typed."""
    numbers: dict[int, int] = {}

    def half(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(half, value))
        if isinstance(value, TensorType):
            return replace(value, shape=half(value.shape))
        if isinstance(value, int):
            return numbers.setdefault(value, value // 2 if value >= LONG else value)
        return value

    nodes: list[Node] = []
    for at, node in enumerate(sides.nodes):
        op = node.op
        if isinstance(op, core.Input | core.Constant):
            op = op if at in sides.elements else replace(op, type=half(op.type))
        elif op.name != "Pack":
            name, attributes = vocab.spelling(op)
            make, sorts = vocab.TABLES[name].call, vocab.TABLES[name].sorts
            assert make is not None
            pairs = zip(attributes, sorts, strict=False)
            op = make(*(half(x) if sort in (Sort.Number, Sort.Shape) else x for x, sort in pairs))
        try:
            nodes.append(Node(op, node.inputs, infer(op, [nodes[x].type for x in node.inputs])))
        except Error:
            return None
    is_faithful = len(set(numbers.values())) == len(numbers) and tuple(nodes) != sides.nodes
    return replace(sides, nodes=tuple(nodes)) if is_faithful else None
