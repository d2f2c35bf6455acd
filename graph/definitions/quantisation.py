"""Linear quantisation: floats as whole steps of a scale, counted from a zero point."""

from __future__ import annotations

from typing import ClassVar

from saturant.graph.definitions.base import Defined
from saturant.graph.dtypes import ALL, FLOATS, INTEGERS, DType
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor
from saturant.graph.ops.base import require
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size, product


def along(parameter: Tensor, rank: int, axis: int) -> Tensor:
    """A scale or a zero point, of which a vector lies along this axis of some rank."""
    if product(parameter.shape) == 1:
        return parameter.reshape(())
    return layout.trailed(parameter, rank - 1 - axis) if parameter.rank == 1 else parameter


def spread(parameter: Tensor, x: Tensor, axis: int, block: int) -> Tensor:
    """A scale or a zero point for the whole of x, for each slice or for each block."""
    require(block >= 0, "its 'block_size' is negative")
    if product(parameter.shape) == 1:
        return parameter.reshape(())
    require(0 <= axis < x.rank, f"axis {axis} is out of range for rank {x.rank}")
    require(parameter.rank == (x.rank if block else 1), "its scale does not fit its input")
    if block:
        blocks = parameter.resize(axis, ar.ceildiv(x.shape[axis], block))
        whole = layout.repeat(blocks, axis, block, whole=False)
        parameter = layout.crop(whole, axis, 0, whole.shape[axis] - x.shape[axis])
    return along(parameter, x.rank, axis).broadcast(x.shape)


def whole_steps(x: Tensor, zero: Tensor | None) -> Tensor:
    """Scaled floats, rounded and counted from a zero point."""
    return x.apply("Round") if zero is None else x.apply("Round") + zero.cast(x.dtype)


@dataclass(frozen=True)
class _Linear(Defined):
    form: str
    axis: int
    block: int
    operands = ("x", "scale", "zero")
    choices: ClassVar = {"form": ("shifted", "unshifted")}

    def _spread(self, parameter: Tensor, x: Tensor) -> Tensor:
        return spread(parameter, x, self.axis, self.block)


class QuantizeLinear(_Linear):
    """round(x / scale) + zero, saturated to the dtype of zero, which is an integer.

    A scale or a zero point is one number, or a vector along the axis. With a block above 0, it has
    x's rank, and each entry serves so many along the axis. The form is "shifted", or "unshifted"
    for an operator without a zero point, where zero gives only the dtype.
    """

    def define(self, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        require(zero.dtype in INTEGERS, "its output is not of a quantised type")
        y = x / self._spread(scale, x)
        shift = self._spread(zero.cast(x.dtype), x) if self.form == "shifted" else None
        return whole_steps(y, shift).cast(zero.dtype)


class DequantizeLinear(_Linear):
    """(x - zero) * scale, in the dtype of the scale. The rest is as for `QuantizeLinear`."""

    dtypes = ALL

    def define(self, x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        require(scale.dtype in FLOATS, "its scale is no float")
        y = x.cast(scale.dtype)
        if self.form == "shifted":
            y -= self._spread(zero.cast(y.dtype), x)
        return y * self._spread(scale, x)


@dataclass(frozen=True)
class UnpackBits(Defined):
    """The first `count` numbers of so many bits that each row of bytes holds, low bits first."""

    bits: int
    count: Size
    dtypes = frozenset({DType.u8})

    def define(self, x: Tensor) -> Tensor:
        require(x.rank >= 1 and self.bits in (1, 2, 4, 8), "takes rows, and 1, 2, 4 or 8 bits")
        last = x.rank - 1
        if self.bits < 8:
            shifts = layout.steps(x.builder, 0, 8, self.bits).cast(x.dtype)
            x = layout.trailed(x, 1).apply("ShiftRight", shifts)
            x = layout.merge(x.apply("BitwiseAnd", 2**self.bits - 1), last, last + 2)
        return layout.crop(x, last, 0, x.shape[last] - self.count)
