"""Estimates how long a kernel takes, in a form that follows the sizes of each call."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from saturant.graph.chains import members
from saturant.graph.plan import (
    Accumulate,
    Apply,
    Immediate,
    Kernel,
    KernelPlan,
    Load,
    MixSum,
    Move,
    Ordered,
    Product,
    Update,
)
from saturant.graph.sizes.blocks import maximum
from saturant.graph.sizes.expr import Axis, Shape, is_index, product
from saturant.graph.sizes.valuation import Valuation
from saturant.lowering.ir import ACCESS_COST, cost

#: The time in which a core adds two vectors.
_VECTOR_PICOSECONDS = 170
#: The time of a step that goes element by element: a lookup, a search or a running total.
_SERIAL_PICOSECONDS = 500
#: The time to sort an element.
_SORTING_PICOSECONDS = 1500
#: The time to bring a byte from a shared cache.
_BYTE_PICOSECONDS = 20
#: The same from a core's own second cache.
_NEAR_BYTE_PICOSECONDS = 6
#: The time to find where a jagged operation's row lies.
_ROW_PICOSECONDS = 2000
#: The trips of a loop whose extent comes from data, as that over a jagged row does.
_UNKNOWN_TRIPS = 32


def estimate(
    kernel: Kernel, plan: KernelPlan, value: Valuation, merges: bool = False
) -> tuple[Shape, int]:
    """The extents of the kernel's costliest loop nest, and its picoseconds for each trip.

    The call that `merges` a kernel's pieces goes only over its results.
    """
    nests = [(_trips(axes), time) for x in members(kernel) for axes, time in _nests(x, plan)]
    nests = [(_trips(kernel.axes), nests[-1][1])] if merges else nests
    counts = [math.prod(max(value(size), 1) for size in trips) for trips, _ in nests]
    times = [count * time for count, (_, time) in zip(counts, nests, strict=True)]
    heaviest = times.index(max(times))
    return nests[heaviest][0], math.ceil(sum(times) / counts[heaviest])


def _trips(axes: Iterable[Axis]) -> Shape:
    sizes = [_UNKNOWN_TRIPS if is_index(axis.extent) else axis.extent for axis in axes]
    fixed = math.prod(size for size in sizes if isinstance(size, int))
    return (*[fixed] * (fixed != 1), *(size for size in sizes if not isinstance(size, int)))


def _rows(step: Product, plan: KernelPlan) -> tuple[Axis, ...]:
    """A call with few rows waits for the right operand, and so takes a tile's time."""
    rows = product(axis.extent for axis in step.m)
    return step.m if isinstance(rows, int) else (Axis(0, maximum(rows, plan.target.tile_rows)),)


def _waiting(step: Product, kernel: Kernel) -> float:
    """With a fixed few rows, each multiply-add's share of the wait for the right operand."""
    rows, right = product(axis.extent for axis in step.m), kernel.steps[step.args[1]]
    return right.dtype.bytes * _NEAR_BYTE_PICOSECONDS / max(rows, 1) if isinstance(rows, int) else 0


def _nests(kernel: Kernel, plan: KernelPlan) -> Iterator[tuple[tuple[Axis, ...], float]]:
    """Loop nests, with the time of a trip. Each step is charged once, to the widest."""
    width = max(step.dtype.bytes for step in kernel.steps)
    addition = _VECTOR_PICOSECONDS * width / plan.target.vector_bytes
    stored = (kernel.steps[result.value].dtype.bytes for result in kernel.results)
    body = sum(ACCESS_COST * addition + size * _BYTE_PICOSECONDS for size in stored)
    loops = kernel.axes
    for step in kernel.steps:
        if isinstance(step, Product):
            time = max(addition, _waiting(step, kernel))
            yield (*step.batch, *_rows(step, plan), *step.n, *step.k), time
        elif isinstance(step, Accumulate):
            loops = kernel.axes if kernel.axes != kernel.rows else (*kernel.rows, *step.axes)
            body += addition
        elif isinstance(step, Update | Ordered):
            each = _SERIAL_PICOSECONDS if isinstance(step, Update) else _SORTING_PICOSECONDS
            yield (*(axis for axis in kernel.axes if axis != step.axis), step.along), each
        elif isinstance(step, MixSum):
            body += len(step.axes) * len(step.matrix[0]) * addition
        elif isinstance(step, Load):
            body += ACCESS_COST * addition + step.dtype.bytes * _BYTE_PICOSECONDS
        elif isinstance(step, Apply | Immediate):
            body += cost(step) * addition
        elif not isinstance(step, Move):
            body += _SERIAL_PICOSECONDS
        elif step.operation == "SortRows":
            body += _SORTING_PICOSECONDS
    if moves := sum(isinstance(step, Move) for step in kernel.steps):
        # The rows of a fold are taken to be short, since their lengths come from data.
        body = body if kernel.segments else body * _UNKNOWN_TRIPS
        yield (kernel.segments.row,) if kernel.segments else loops, moves * _ROW_PICOSECONDS
    yield loops, body
