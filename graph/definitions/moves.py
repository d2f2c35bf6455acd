"""Operations that only move elements, or put a value in their place."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from saturant.graph.definitions.base import Defined
from saturant.graph.dtypes import DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Operand, Tensor, where
from saturant.graph.ops.base import require
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Shape, Size


class _Move(Defined):
    kind, dtypes = "copy", frozenset(DType)


def padded(x: Tensor, before: Shape, after: Shape, value: Operand) -> Tensor:
    """With a value around its last axes, the innermost first. A negative width crops."""
    for axis, widths in enumerate(zip(before[::-1], after[::-1], strict=True), 1):
        x = layout.pad_or_crop(x, x.rank - axis, widths, value)
    return x


@dataclass(frozen=True)
class Pad(_Move):
    """x with so many elements before and after each axis; a negative width crops.

    The mode is "constant", "edge", "reflect", "symmetric" or "wrap", as in NumPy. Only the first
    uses the value, which has rank 0.
    """

    mode: str
    before: Shape
    after: Shape
    operands = ("x", "value")
    choices: ClassVar = {"mode": ("constant", *layout.PAD_MODES)}

    def define(self, x: Tensor, value: Tensor) -> Tensor:
        require(len(self.before) == len(self.after) == x.rank, "takes two widths for each axis")
        require((value.dtype, value.rank) == (x.dtype, 0), "the value is no scalar of x's dtype")
        if self.mode == "constant":
            return padded(x, self.before, self.after, value)
        for axis, widths in enumerate(zip(self.before, self.after, strict=True)):
            x = layout.crop(x, axis, *(ar.maximum(-n, 0) for n in widths))
            x = layout.pad_from_inside(x, axis, tuple(ar.maximum(n, 0) for n in widths), self.mode)
        return x


def pad(
    x: Tensor, before: Shape, after: Shape, value: Operand = 0, mode: str = "constant"
) -> Tensor:
    """The `Pad` of the last axes, unless there is nothing to add or to crop."""
    if not any(n != 0 for n in (*before, *after)):
        return x
    others = (0,) * (x.rank - len(before))
    return x.then(Pad(mode, (*others, *before), (*others, *after)), x.like(value))


@dataclass(frozen=True)
class Tile(_Move):
    """Each axis of x repeated whole, so many times."""

    repeats: Shape

    def define(self, x: Tensor) -> Tensor:
        require(len(self.repeats) == x.rank, "takes a count for each axis")
        for axis, times in enumerate(self.repeats):
            x = layout.repeat(x, axis, times, whole=True)
        return x


def tile(x: Tensor, repeats: Sequence[Size]) -> Tensor:
    """The `Tile` of the last axes. More repeats than axes add leading ones."""
    x = layout.at_least(x, len(repeats))
    is_same = all(times == 1 for times in repeats)
    return x if is_same else x.then(Tile((1,) * (x.rank - len(repeats)) + tuple(repeats)))


@dataclass(frozen=True)
class Trilu(_Move):
    """The "upper" or "lower" triangle of the last two axes, up to a diagonal. The rest is 0.

    The diagonal is an i64 of rank 0, and counts to the right from the main one.
    """

    side: str
    operands, kind = ("x", "diagonal"), "map"
    choices: ClassVar = {"side": ("upper", "lower")}

    def define(self, x: Tensor, diagonal: Tensor) -> Tensor:
        require((diagonal.dtype, diagonal.rank) == (DType.i64, 0), "the diagonal is no i64 scalar")
        require(x.rank >= 2, "a triangle needs rank 2 or more")
        offsets = layout.diagonal_offsets(x.builder, *x.shape[-2:])
        comparison = "GreaterOrEqual" if self.side == "upper" else "LessOrEqual"
        return where(offsets.apply(comparison, diagonal), x, 0)


@dataclass(frozen=True)
class _Shuffle(_Move):
    mode: str
    block: int
    choices: ClassVar = {"mode": ("CRD", "DCR")}

    def _order(self, x: Tensor) -> list[int]:
        """Where the axes [channels, height, block, width, block] are, among five for depth."""
        require(x.rank >= 3, "takes a channel axis and two spatial axes")
        require(self.block >= 1, "the size of a block must be at least 1")
        order = (0, 3, 1, 4, 2) if self.mode == "CRD" else (2, 3, 0, 4, 1)
        return [*range(x.rank - 3), *(x.rank - 3 + axis for axis in order)]


class DepthToSpace(_Shuffle):
    """[..., channels, height, width] with channels moved into square blocks of pixels.

    The mode "CRD" takes a block from adjacent channels, as a pixel shuffle does, and "DCR" from
    channels that lie as far apart as they can.
    """

    def define(self, x: Tensor) -> Tensor:
        order, block = self._order(x), self.block
        *batch, depth, height, width = x.shape
        kept = ar.floordiv(depth, block * block)
        cells = (kept, block, block) if self.mode == "CRD" else (block, block, kept)
        x = layout.transpose(x.reshape((*batch, *cells, height, width)), order)
        return x.reshape((*batch, kept, height * block, width * block))


class SpaceToDepth(_Shuffle):
    """The inverse of `DepthToSpace`."""

    def define(self, x: Tensor) -> Tensor:
        order, block = self._order(x), self.block
        *batch, depth = x.shape[:-2]
        height, width = (ar.floordiv(n, block) for n in x.shape[-2:])
        x = x.reshape((*batch, depth, height, block, width, block))
        x = layout.transpose(x, [order.index(axis) for axis in range(x.rank)])
        return x.reshape((*batch, depth * block * block, height, width))
