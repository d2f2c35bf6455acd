"""Helpers that make encodings, and carry them through index maps."""

from __future__ import annotations

from dataclasses import replace
from itertools import permutations

from saturant.engine.language.helpers.registry import Tensor, helper
from saturant.graph.sizes.expr import Shape, Size, axes_of, product, symbols_of
from saturant.graph.sizes.maps import IndexMap, flatten, shape_index
from saturant.graph.types import Contraction, Encoding

#: The most axes that one group is tried in every order for.
_MAX_GROUP = 4


@helper()
def lhs_of(contraction: Contraction, x: Tensor) -> Encoding:
    """The encoding of x as a contraction's left operand."""
    return Encoding.lhs(contraction).without_units(x.shape)


@helper()
def rhs_of(contraction: Contraction) -> Encoding:
    """The encoding of a contraction's right operand."""
    return Encoding.rhs(contraction)


@helper()
def result_of(contraction: Contraction, x: Tensor) -> Encoding:
    """The encoding of x as a contraction's result."""
    return Encoding.result(contraction).without_units(x.shape)


@helper()
def image_of(x: Tensor) -> Encoding | None:
    """The encoding of a convolution's operand or result of x's rank."""
    return Encoding.image(x.rank).without_units(x.shape) if x.rank > 2 else None


@helper()
def filters_of(weights: Tensor) -> Encoding:
    """The encoding of depthwise weights, whose filters lie side by side as channels do."""
    return Encoding("image", (), tuple(range(1, weights.rank)), (0,)).without_units(weights.shape)


@helper()
def encoding(x: Tensor) -> Encoding | None:
    """The encoding, if x has one."""
    return x.encoding


@helper()
def is_batched(contraction: Contraction) -> bool:
    """Both operands have a batch axis, as the products of attention do."""
    return bool(contraction.batch)


@helper()
def outgrows_rows(contraction: Contraction, a: Tensor, b: Tensor) -> bool:
    """b can be long in a call where a has one row, as a cache of keys is for one query."""
    extents = contraction.extents(a.shape, b.shape)
    rows, batch = (
        symbols_of(*(extents[x] for x in letters)) for letters in (contraction.m, contraction.batch)
    )
    own = symbols_of(*b.shape) - batch
    return bool(rows and own - rows and (contraction.batch or own & rows))


@helper()
def is_plain(x: Tensor) -> bool:
    """x has no encoding."""
    return x.encoding is None


@helper()
def is_rhs(encoding: Encoding) -> bool:
    """The encoding is that of a right operand."""
    return encoding.role == "rhs"


@helper()
def is_image(encoding: Encoding) -> bool:
    """The encoding is that of a convolution."""
    return encoding.role == "image"


@helper()
def is_row_axis(encoding: Encoding, axis: int) -> bool:
    """The axis is among the encoding's rows, such as an image's height and width."""
    return axis in encoding.rows


@helper()
def is_column_axis(encoding: Encoding, axis: int) -> bool:
    """The axis is among the encoding's columns, such as an image's channels."""
    return axis in encoding.columns


def _walk(index: Shape, shape: Shape, group: tuple[int, ...]) -> tuple[Size, Size]:
    """The position within a group of axes, and the group's size."""
    extents = tuple(shape[axis] for axis in group)
    return flatten(tuple(index[axis] for axis in group), extents), product(extents)


@helper(cached=True)
def encoding_before(map: IndexMap, encoding: Encoding) -> Encoding | None:
    """The encoding of x that lies in memory as this encoding of (View map x) does."""
    if not encoding.fits(map.domain):
        return None
    groups = []
    for group in encoding.groups:
        wanted = _walk(shape_index(map.domain), map.domain, group)
        axes = [axis for axis, i in enumerate(map.index) if axes_of(i) & axes_of(wanted[0])]
        orders = permutations(axes) if len(axes) <= _MAX_GROUP else [tuple(axes)]
        found = next((x for x in orders if _walk(map.index, map.source, x) == wanted), None)
        if found is None:
            return None
        groups.append(found)
    before = replace(encoding, batch=groups[0], rows=groups[1], columns=groups[2])
    return before if before.fits(map.source) else None


@helper(cached=True)
def keeps_layout(map: IndexMap, encoding: Encoding, x: Tensor) -> bool:
    """(EncodedView map encoding x) lies in memory exactly as x does."""
    own, before = x.encoding, encoding_before(map, encoding)
    if own is None and before and encoding.role == "image":  # An image has no tiles.
        order = [axis for group in before.groups for axis in group]
        return order == sorted(order)
    return own is not None and before == own.without_units(x.shape)
