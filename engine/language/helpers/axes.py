"""Helpers that follow axes through transposes, broadcasts, reshapes and matrix products."""

from __future__ import annotations

import math

from saturant.engine.language.helpers.registry import Axes, Tensor, helper
from saturant.graph.ops.named import matmul_contraction
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Expr, Shape, Size, product
from saturant.graph.types import LETTERS, Contraction


@helper()
def has_axis(axes: Axes, axis: int) -> bool:
    """The axis is in the list."""
    return axis in axes


@helper()
def joined_axes(first: Axes, second: Axes) -> Axes:
    """The axes of both lists, in ascending order."""
    return tuple(sorted({*first, *second}))


@helper()
def other_axes(axes: Axes, axis: int) -> Axes:
    """The list without one axis."""
    return tuple(x for x in axes if x != axis)


@helper()
def longest_axis(x: Tensor, axes: Axes) -> int | None:
    """The longest of some axes of x, or the last symbolic one, if several are longer than 1."""
    sizes = {axis: x.shape[axis] for axis in axes if 0 <= axis < x.rank and x.shape[axis] != 1}
    lengths = ((n if isinstance(n, int) else math.inf, axis) for axis, n in sizes.items())
    return max(lengths)[1] if len(sizes) > 1 else None


@helper()
def axes_before_transpose(axes: Axes, order: Axes) -> Axes:
    """Where these axes of a Transpose's result were in its operand, in ascending order."""
    return tuple(sorted(order[axis] for axis in axes))


@helper()
def axes_before_reshape(axes: Axes, x: Tensor, shape: Shape) -> Axes | None:
    """Where these axes of a Reshape's result were in x, if it only adds or drops axes of size 1."""
    before = [axis for axis, size in enumerate(x.shape) if size != 1]
    after = [axis for axis, size in enumerate(shape) if size != 1]
    if [x.shape[axis] for axis in before] != [shape[axis] for axis in after]:
        return None
    return tuple(old for old, new in zip(before, after, strict=True) if new in axes)


@helper()
def axis_before_reshape(axis: int, x: Tensor, shape: Shape) -> int | None:
    """Where an axis of a Reshape's result was in x, unless it was split or merged."""
    if not 0 <= axis < len(shape):
        return None
    wanted = product(shape[:axis]), shape[axis], product(shape[axis + 1 :])
    places = ((product(x.shape[:i]), n, product(x.shape[i + 1 :])) for i, n in enumerate(x.shape))
    return next((own for own, place in enumerate(places) if place == wanted), None)


@helper()
def is_regrouped(axis: int, x: Tensor, shape: Shape) -> bool:
    """An axis of a Reshape's result was split from one of x, or merged from several."""
    return axis_before_reshape(axis, x, shape) is None


@helper()
def rows_like(like: Tensor, x: Tensor) -> Shape | None:
    """The shape that has the last axis of x, and the other axes of another tensor."""
    return (*like.shape[:-1], x.shape[-1]) if like.rank and x.rank else None


@helper()
def axis_before_broadcast(axis: int, x: Tensor, shape: Shape) -> int | None:
    """Where an axis of a Broadcast's result was in x, unless x is repeated along it."""
    own = axis - len(shape) + x.rank
    return own if own >= 0 and x.shape[own] == shape[axis] != 1 else None


@helper()
def is_repeated_along(axes: Axes, x: Tensor, shape: Shape) -> bool:
    """A Broadcast of x to the shape does not vary along these axes."""
    return all(axis_before_broadcast(axis, x, shape) is None for axis in axes)


@helper()
def matrix_transpose(x: Tensor) -> Axes | None:
    """The order that swaps the last two axes."""
    return (*range(x.rank - 2), x.rank - 1, x.rank - 2) if x.rank >= 2 else None


@helper()
def with_dim(x: Tensor, axis: int, size: Size) -> Shape | None:
    """The shape of x with another size for one axis."""
    return (*x.shape[:axis], size, *x.shape[axis + 1 :]) if 0 <= axis < x.rank else None


@helper()
def below(limit: int, count: int) -> int | None:
    """The count, as long as it is below a limit."""
    return count if count < limit else None


@helper()
def is_small_part(extent: Size, size: Size) -> bool:
    """The extent is at most half of the size, or a symbolic size makes the whole larger."""
    if isinstance(extent, int) and not isinstance(size, int):
        return True
    return ar.at_most(2 * extent, size) or isinstance(ar.exact_quotient(size, extent), Expr)


@helper()
def is_matmul(contraction: Contraction, lhs: Tensor, rhs: Tensor) -> bool:
    """The contraction is a MatMul's, with whatever letters."""
    if min(lhs.rank, rhs.rank) < 2:
        return False
    return relettered(contraction) == relettered(matmul_contraction(lhs.shape, rhs.shape))


@helper()
def relettered(contraction: Contraction) -> Contraction:
    """The same contraction, whose letters first appear in the order of the alphabet."""
    fields = contraction.lhs, contraction.rhs, contraction.result
    letters = "".join(dict.fromkeys(filter(str.isalpha, "".join(fields))))
    table = str.maketrans(letters, LETTERS[: len(letters)])
    return Contraction(*(field.translate(table) for field in fields))
