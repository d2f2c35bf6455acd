"""Evaluates and packs the tensors that are known at compile time."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError
from saturant.graph.graph import Graph
from saturant.graph.interpreter import describe, walk
from saturant.graph.plan import KernelPlan
from saturant.graph.schedule import Schedule
from saturant.graph.sizes.expr import evaluate_shape
from saturant.graph.target import Target
from saturant.graph.types import TensorType
from saturant.lowering.layouts import arranged, code_layout, pack

#: The most bytes of a tensor that is computed at compile time, unless the weights are as large.
MAX_FOLDED_BYTES = 2**31
#: Bytes of 4-bit numbers grow this much when they are unpacked to f32.
_GROWTH = 8


def _refuse_huge(graph: Graph, wanted: set[int]) -> None:
    """A few nodes can describe a constant that no memory holds."""
    largest = max((array.nbytes for array in graph.constants.values()), default=0)
    limit = max(MAX_FOLDED_BYTES, _GROWTH * largest)
    for position in graph.needed(wanted):
        type = graph.nodes[position].type
        if (size := math.prod(evaluate_shape(type.shape, {})) * type.dtype.bytes) > limit:
            raise AllocationError(
                f"the constant {describe(graph, position)} would take {size} bytes at compile "
                f"time; the limit is {limit}"
            )


def packed_constants(plan: KernelPlan, schedule: Schedule) -> Iterator[tuple[int, Array]]:
    """Each constant tensor with its bytes, one at a time so that few are held at once."""
    for tensor, elements in arranged_constants(plan, schedule):
        yield tensor, np.ascontiguousarray(elements).reshape(-1).view(np.uint8)


def arranged_constants(plan: KernelPlan, schedule: Schedule) -> Iterator[tuple[int, Array]]:
    """The same as arrays that need not be contiguous, for a caller that copies them anyway."""
    wanted = {constant.tensor for constant in schedule.constants}
    _refuse_huge(plan.graph, wanted)
    for tensor, value in walk(plan.graph, sorted(wanted), (), {}):
        if tensor in wanted:
            yield tensor, np.asarray(arranged(value, plan.graph.nodes[tensor].type, plan.target))


def unpack(data: Array, type: TensorType, target: Target) -> Array:
    """The array that was packed to these bytes, which it may share."""
    shape, elements = evaluate_shape(type.shape, {}), data.view(type.dtype.numpy)
    if type.encoding is None:
        return elements.reshape(shape)
    if codes := code_layout(type, target):
        return codes.unpack(data)
    # Packing the elements' own numbers tells where each went. Padding gets the spare number 0.
    count = math.prod(shape)
    numbers = np.arange(1, count + 1, dtype=np.min_scalar_type(count)).reshape(shape)
    array = np.empty(count + 1, elements.dtype)
    array[pack(numbers, type, target).reshape(-1)] = elements
    return array[1:].reshape(shape)
