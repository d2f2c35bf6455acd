"""Translations that sort, search and scatter. What has no kernel is a task between stages."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from saturant.frontends.common import fold, functions
from saturant.graph.dtypes import INTEGERS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, iota, scalar
from saturant.graph.ops import core, jagged
from saturant.graph.ops.base import require
from saturant.graph.ops.lists import Task
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, product
from saturant.graph.tasks import library
from saturant.graph.types import TensorType

#: Up to this many candidates, comparing with each is faster than searching among them.
_FEW = 16


def run(
    task: Task,
    operands: Sequence[Tensor],
    results: Callable[[Callable[[Size], Size]], Sequence[TensorType]],
) -> list[Tensor]:
    """`Builder.host`, on at least one tensor."""
    builder = operands[0].builder
    return [Tensor(builder, x) for x in builder.host(task, [x.node for x in operands], results)]


def result(task: Task, operands: Sequence[Tensor], dtype: DType, shape: Shape) -> Tensor:
    """`run`, for one result whose type is known."""
    return run(task, operands, lambda _: [TensorType(dtype, shape)])[0]


def sort(x: Tensor, axis: int, *, descending: bool = False) -> Tensor:
    """In order along an axis, with NaN as the greatest."""
    return result(library.SortAlong(x.axis(axis), descending), [x], x.dtype, x.shape)


def argsort(x: Tensor, axis: int, *, descending: bool = False) -> list[Tensor]:
    """The sorted elements, and their positions in x. Equal ones keep their order."""
    types = [TensorType(dtype, x.shape) for dtype in (x.dtype, DType.i64)]
    return run(library.ArgSort(x.axis(axis), descending), [x], lambda _: types)


def topk(x: Tensor, k: Size, axis: int, *, largest: bool = True) -> list[Tensor]:
    """The k greatest or least elements in order, and their positions: the first among equals."""
    axis = x.axis(axis)
    shape = layout.checked_shape(x.builder, layout.with_size(x.shape, axis, k))
    x.builder.require_at_most(k, x.shape[axis])
    types = [TensorType(dtype, shape) for dtype in (x.dtype, DType.i64)]
    return run(library.TopK(axis, largest), [x, scalar(x.builder, k, DType.i64)], lambda _: types)


class Distinct(NamedTuple):
    values: Tensor
    first: Tensor
    """Where each value first occurs."""
    inverse: Tensor
    """For each element or slice, the position of its value. It has one axis."""
    counts: Tensor


def _unique(x: Tensor, axis: int | None, task: library.Unique) -> list[Tensor]:
    rows = layout.flat(x) if axis is None else layout.move_axes(x, [axis], [0])

    def results(unknown: Callable[[Size], Size]) -> list[TensorType]:
        count = unknown(ar.ceildiv(rows.shape[0], 2))
        places = [TensorType(DType.i64, (size,)) for size in (count, rows.shape[0], count)]
        return [TensorType(x.dtype, (count, *rows.shape[1:])), *places * task.places]

    values, *places = run(task, [rows], results)
    return [values if axis is None else layout.move_axes(values, [0], [axis]), *places]


def unique(
    x: Tensor, axis: int | None = None, *, consecutive: bool = False, equal_nan: bool = True
) -> Tensor:
    """The distinct elements, or slices along an axis, in order; or else one of each run."""
    return _unique(x, axis, library.Unique(consecutive, equal_nan, places=False))[0]


def unique_all(
    x: Tensor, axis: int | None = None, *, consecutive: bool = False, equal_nan: bool = True
) -> Distinct:
    """`unique`, with where the values are."""
    return Distinct(*_unique(x, axis, library.Unique(consecutive, equal_nan, places=True)))


def scatter(
    x: Tensor,
    axis: int,
    indices: Sequence[Tensor],
    updates: Tensor,
    function: str | None = None,
    *,
    counts_back: bool = True,
) -> Tensor:
    """x with what `gathers.gather` would read replaced by updates, or combined by a reducer."""
    stop = axis + len(indices)
    require(stop <= x.rank, f"{len(indices)} indices are too many for rank {x.rank}")
    require(all(index.dtype in INTEGERS for index in indices), "the indices are not integers")
    require(updates.dtype is x.dtype, f"cannot update {x.dtype.value} with {updates.dtype.value}")
    points = x.builder.common_shape([index.shape for index in indices])
    shape = (*x.shape[:axis], *points, *x.shape[stop:])
    updates.broadcast(shape)  # For its checks. The task broadcasts without a copy.
    task = library.Scatter(axis, function and functions.on(x.dtype, function), counts_back)
    return result(task, [x, updates, *indices], x.dtype, x.shape)


def scatter_along_axis(
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    axis: int,
    function: str | None = None,
    *,
    counts_back: bool = True,
) -> Tensor:
    """`scatter` where each index gives the position on one axis, and keeps its own on the rest."""
    require(x.rank == indices.rank, f"the indices have rank {indices.rank}, not {x.rank}")
    positions = [iota(x.builder, size, x.rank - 1 - at) for at, size in enumerate(indices.shape)]
    positions[x.axis(axis)] = indices
    return scatter(x, 0, positions, updates, function, counts_back=counts_back)


def bincount(x: Tensor, weights: Tensor | None = None, least: Size = 0) -> Tensor:
    """For each of 0, 1, ... max(x), its count as an i64, or the sum of its weights."""
    require(x.dtype in INTEGERS and x.rank == 1, "bincount takes a vector of integers")
    require(weights is None or weights.rank == 1, "the weights are not a vector")
    x.builder.require_at_most(0, least)
    operands = [x, scalar(x.builder, least, DType.i64)]
    operands += [] if weights is None else [weights.resize(0, x.shape[0])]
    dtype = DType.i64 if weights is None else weights.dtype
    guess = ar.maximum(least, x.shape[0])
    return run(library.Bincount(), operands, lambda new: [TensorType(dtype, (new(guess),))])[0]


def isin(x: Tensor, candidates: Tensor) -> Tensor:
    """Whether each element equals any of the candidates, which have x's dtype."""
    builder, count = x.builder, product(candidates.shape)
    flat = candidates.reshape((count,))
    if x.dtype is DType.bool or ar.at_most(count, _FEW):
        equal = layout.unsqueeze(x, [-1]).apply("Equal", flat)
        return fold.collapse("Or", equal, (x.rank,))
    op = builder.nodes[candidates.node].op
    if isinstance(op, core.Constant):
        ordered = Tensor(builder, builder.constant(np.sort(builder.constants[op.digest], None)))
    else:
        ordered = sort(flat, 0)
    at = ordered.then(jagged.Search(0), x)
    table = ordered if isinstance(count, int) else layout.pad_constant(ordered, 0, (0, 1), (0, 0))
    nearest = table.then(core.Gather(0), at.apply("Min", table.shape[0] - 1))
    return nearest.apply("Equal", x) & (at < count)
