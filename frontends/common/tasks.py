"""Adds a task to a graph: work that runs between two stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.lists import Task
from saturant.graph.sizes.expr import Size
from saturant.graph.types import TensorType


def run(
    task: Task,
    operands: Sequence[Tensor],
    results: Callable[[Callable[[Size], Size]], Sequence[TensorType]],
) -> list[Tensor]:
    """`Builder.host`, on at least one tensor."""
    builder = operands[0].builder
    return [Tensor(builder, x) for x in builder.host(task, [x.node for x in operands], results)]
