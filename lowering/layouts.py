"""Materialises encodings: where each element of a tensor lies in memory on a target.

A plain tensor is row-major. An encoded one is `[batch][rows / h][columns / w][h][w]`, for the tile
`h x w` that `tile_of` chooses. Kernels loop over a tensor's logical shape, so padding is never
computed with. It is zero in a constant, and holds anything in a tensor that a kernel writes.

A right operand for dot products is `[batch][columns / w][rows / g][w][g]`, for its group g. One
that is decoded in registers has the panels of 32-bit sums, and `lowering.codes` places its codes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from saturant.graph.dtypes import Array, DType
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size, evaluate_shape, product
from saturant.graph.sizes.maps import flatten
from saturant.graph.target import Target
from saturant.graph.types import TensorType
from saturant.lowering.codes import CodeLayout
from saturant.lowering.ir import Read, Slot

Tile = tuple[int | None, int | None]


def grouped(type: TensorType, index: Shape) -> tuple[Shape, Shape]:
    """The index of an element of an encoded tensor as (batch, row, column), and their extents."""
    assert type.encoding is not None, f"{type} is not encoded"
    shapes = [tuple(type.shape[p] for p in group) for group in type.encoding.groups]
    indices = [tuple(index[p] for p in group) for group in type.encoding.groups]
    return tuple(map(flatten, indices, shapes)), tuple(map(product, shapes))


def tile_of(type: TensorType, target: Target) -> Tile:
    """The rows and columns of an encoded tensor's tile. None stands for all of them."""
    assert type.encoding is not None, f"{type} is not encoded"
    if target.gpu:  # Its products stage their own tiles, so each role is a row-major matrix.
        return None, None
    _, (_, rows, columns) = grouped(type, (0,) * type.rank)
    if type.encoding.role == "rhs":
        if type.encoding.bits:
            return None, target.panel(DType.f32)
        if columns == type.encoding.group == 1:  # A vector is summed along its length.
            return None, 1
        return None, target.panel(type.dtype) // type.encoding.group
    if type.encoding.role == "image":
        # A window's row is then one long run, which gains more than narrow blocks do in stores.
        return None, None
    few = isinstance(rows, int) and rows < target.tile_rows
    return None if few else target.tile_rows, target.panel(type.dtype)


def code_layout(type: TensorType, target: Target) -> CodeLayout | None:
    """Where a tensor's codes lie, if it has codes."""
    if type.encoding is None or not type.encoding.has_codes:
        return None
    rows, columns = evaluate_shape(type.shape, {})
    return CodeLayout(rows, columns, type.encoding.bits, tile_of(type, target)[1] or columns)


def _stored(type: TensorType, index: Shape, tiles: Tile) -> tuple[Shape, Shape]:
    """An element's index in the five axes that are stored, and their extents."""
    (batch, *place), (batches, *extents) = grouped(type, index)
    if type.encoding and type.encoding.group > 1 and (width := tiles[1]):
        (row, column), (rows, columns), group = place, extents, type.encoding.group
        words = (batch, ar.floordiv(column, width), ar.floordiv(row, group))
        counts = (batches, ar.ceildiv(columns, width), ar.ceildiv(rows, group))
        return (*words, ar.mod(column, width), ar.mod(row, group)), (*counts, width, group)
    outer, inner = [(batch, batches)], []
    for position, extent, tile in zip(place, extents, tiles, strict=True):
        outer.append((ar.floordiv(position, tile), ar.ceildiv(extent, tile)) if tile else (0, 1))
        inner.append((ar.mod(position, tile), tile) if tile else (position, extent))
    stored, shape = zip(*outer, *inner, strict=True)
    return stored, shape


def storage_elements(type: TensorType, target: Target) -> Size:
    """How many elements a tensor takes, padding included."""
    if type.encoding is None:
        return type.elements
    if codes := code_layout(type, target):
        return codes.bytes
    return product(_stored(type, (0,) * type.rank, tile_of(type, target))[1])


def address(type: TensorType, index: Shape, target: Target) -> Size:
    """The position in memory, counted in elements, of the element at a logical index."""
    if type.encoding is None:
        return flatten(index, type.shape)
    assert not type.encoding.has_codes, "codes are constants, and have no address of their own"
    return flatten(*_stored(type, index, tile_of(type, target)))


def element(type: TensorType, index: Shape, target: Target, slot: int) -> Read:
    """The element at a logical index of the tensor in a slot."""
    if codes := code_layout(type, target):
        return codes.read(slot, *index)
    return Read(type.dtype, Slot(type.dtype, slot), address(type, index, target))


def pack(array: Array, type: TensorType, target: Target) -> Array:
    """A contiguous array that holds `array`'s elements as a tensor of this type lies in memory."""
    if type.encoding is None:
        return np.asarray(array, order="C")
    codes = code_layout(type, target)
    size = codes.bytes if codes else math.prod(_tiled(array.shape, type, target))
    packed = np.empty(size, array.dtype)
    pack_into(packed, array, type, target)
    return packed


def pack_into(memory: Array, array: Array, type: TensorType, target: Target) -> None:
    """`pack`, to a flat array of the right length."""
    if type.encoding is None:
        memory.reshape(array.shape)[...] = array
        return
    if codes := code_layout(type, target):
        codes.pack_into(memory, array)
        return
    order = [position for group in type.encoding.groups for position in group]
    order += [position for position in range(array.ndim) if position not in order]
    actual, origin = TensorType(type.dtype, array.shape, type.encoding), (0,) * array.ndim
    source = array.transpose(order).reshape(evaluate_shape(grouped(actual, origin)[1], {}))
    if type.encoding.group > 1 and not target.gpu:
        source = source.swapaxes(1, 2)  # Its tiles are those of the transpose.
    tiles = memory.reshape(_tiled(array.shape, type, target)).swapaxes(2, 3)
    for down, rows, height in _runs(source.shape[1], tiles.shape[2]) if memory.size else ():
        for across, columns, width in _runs(source.shape[2], tiles.shape[4]):
            part = tiles[:, down, :, across]
            part[:, :, height:] = part[..., width:] = 0
            part = part[:, :, :height, :, :width]
            part[...] = source[:, rows, columns].reshape(part.shape)


def _tiled(shape: Shape, type: TensorType, target: Target) -> tuple[int, ...]:
    """The stored extents of a tensor whose type may have symbols for these sizes."""
    actual = TensorType(type.dtype, shape, type.encoding)
    return evaluate_shape(_stored(actual, (0,) * len(shape), tile_of(type, target))[1], {})


def _runs(extent: int, tile: int) -> Iterator[tuple[slice, slice, int]]:
    """An axis's whole tiles and its last partial one, with their elements and how many each has."""
    count, rest = divmod(extent, tile)
    if count:
        yield slice(count), slice(count * tile), tile
    if rest:
        yield slice(count, None), slice(count * tile, None), rest
