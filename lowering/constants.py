"""Evaluates and packs the tensors that are known at compile time."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from saturant.graph.dtypes import Array
from saturant.graph.errors import AllocationError
from saturant.graph.graph import Graph
from saturant.graph.interpreter import describe, walk
from saturant.graph.ops.core import Constant, Splat
from saturant.graph.plan import KernelPlan
from saturant.graph.schedule import Schedule
from saturant.graph.sizes.expr import evaluate_shape
from saturant.graph.target import Target
from saturant.graph.types import TensorType
from saturant.lowering.layouts import code_layout, pack, pack_into

#: The most bytes of a tensor that is computed at compile time, unless the weights are as large.
MAX_FOLDED_BYTES = 2**31
#: Bytes of 4-bit numbers grow this much when they are unpacked to f32.
_GROWTH = 8
#: The least that a job packs, the most jobs, and the size below which several may compute a value.
_JOB_BYTES, _MAX_JOBS, _HEAVY_BYTES = 1 << 21, 64, 1 << 16


def _bytes(type: TensorType) -> int:
    return math.prod(evaluate_shape(type.shape, {})) * type.dtype.bytes


def _refuse_huge(graph: Graph, wanted: set[int]) -> None:
    """A few nodes can describe a constant that no memory holds."""
    largest = max((array.nbytes for array in graph.constants.values()), default=0)
    limit = max(MAX_FOLDED_BYTES, _GROWTH * largest)
    for position in graph.needed(wanted):
        if (size := _bytes(graph.nodes[position].type)) > limit:
            raise AllocationError(
                f"the constant {describe(graph, position)} would take {size} bytes at compile "
                f"time; the limit is {limit}"
            )


def packed_constants(plan: KernelPlan, schedule: Schedule) -> Iterator[tuple[int, Array]]:
    """Each constant tensor with its bytes, one at a time so that few are held at once."""
    wanted = {constant.tensor for constant in schedule.constants}
    _refuse_huge(plan.graph, wanted)
    for tensor, value in walk(plan.graph, sorted(wanted), (), {}):
        if tensor in wanted:
            packed = pack(value, plan.graph.nodes[tensor].type, plan.target)
            yield tensor, packed.reshape(-1).view(np.uint8)


def packing_jobs(plan: KernelPlan, places: Mapping[int, Array]) -> list[Callable[[], None]]:
    """Jobs that fill the bytes of constant tensors, in any order or at once, the largest first.

    Each holds only the weights that it reads, so that those can be freed as the jobs end.
    """
    graph, sizes = plan.graph, {tensor: place.size for tensor, place in places.items()}
    _refuse_huge(graph, set(places))
    least = max(_JOB_BYTES, sum(sizes.values()) // _MAX_JOBS)
    batches, filled = list[list[int]](), least
    for group in sorted(_related(graph, places), key=lambda x: -sum(map(sizes.__getitem__, x))):
        if filled >= least:
            batches.append([])
            filled = 0
        batches[-1] += group
        filled += sum(map(sizes.__getitem__, group))
    jobs: list[Callable[[], None]] = []
    for batch in batches:
        ops = (graph.nodes[x].op for x in graph.needed(batch))
        own = {x.digest: graph.constants[x.digest] for x in ops if isinstance(x, Constant)}
        part = replace(graph, constants=own)
        jobs.append(partial(_fill, part, plan.target, {x: places[x] for x in batch}))
    return jobs


def _related(graph: Graph, wanted: Collection[int]) -> list[list[int]]:
    """Tensors in groups, such that no two groups need a value that takes long to compute."""
    leaders: dict[int, int] = {}

    def leader(node: int) -> int:
        while leaders[node] != node:
            leaders[node] = leaders[leaders[node]]
            node = leaders[node]
        return node

    for position in graph.needed(wanted):
        node = graph.nodes[position]
        heavy = [x for x in node.inputs if x in leaders]
        is_free = isinstance(node.op, Splat) or node.op.kind == "view"
        if heavy or (not is_free and _bytes(node.type) >= _HEAVY_BYTES):
            leaders[position] = position
            leaders.update({leader(x): position for x in heavy})
    groups: dict[int, list[int]] = {}
    for tensor in wanted:
        groups.setdefault(leader(tensor) if tensor in leaders else tensor, []).append(tensor)
    return list(groups.values())


def _fill(graph: Graph, target: Target, places: Mapping[int, Array]) -> None:
    try:
        for tensor, value in walk(graph, sorted(places), (), {}):
            if tensor in places:
                pack_into(places[tensor].view(value.dtype), value, graph.nodes[tensor].type, target)
    except MemoryError as error:
        raise AllocationError(f"cannot evaluate the constants: {error}") from None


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
