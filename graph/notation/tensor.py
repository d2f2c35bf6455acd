"""A handle on a builder's node, so that translations read as arithmetic."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.ops.base import Op
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Expr, Shape, Size


@dataclass(frozen=True, eq=False)
class Tensor:
    """Operators broadcast and never promote: a number or a size takes the tensor's dtype."""

    builder: Builder
    node: int

    @property
    def dtype(self) -> DType:
        return self.builder.type(self.node).dtype

    @property
    def shape(self) -> Shape:
        return self.builder.shape(self.node)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, axis: int) -> int:
        """An axis that may count from the back, counted from the front."""
        return axis_in(self.rank, axis)

    def axes(self, axes: Iterable[int] | None) -> tuple[int, ...]:
        """Distinct axes in ascending order. None stands for all."""
        return tuple(range(self.rank) if axes is None else sorted(axes_in(self.rank, axes)))

    def then(self, op: Op, *others: Tensor) -> Tensor:
        """The operation of this tensor and `others`."""
        return Tensor(self.builder, self.builder.add(op, self.node, *(x.node for x in others)))

    def like(self, value: Operand) -> Tensor:
        """A number or a size as a tensor of this dtype. A tensor stays as it is."""
        return value if isinstance(value, Tensor) else scalar(self.builder, value, self.dtype)

    def apply(self, function: str | Op, *others: Operand) -> Tensor:
        """The elementwise function or the activation of this tensor and `others`."""
        nodes = [self.like(x).node for x in others]
        return Tensor(self.builder, self.builder.apply(function, self.node, *nodes))

    def cast(self, dtype: DType) -> Tensor:
        return Tensor(self.builder, self.builder.cast(self.node, dtype))

    def reshape(self, shape: Iterable[Size]) -> Tensor:
        return Tensor(self.builder, self.builder.reshape(self.node, tuple(shape)))

    def broadcast(self, shape: Iterable[Size]) -> Tensor:
        return Tensor(self.builder, self.builder.broadcast(self.node, tuple(shape)))

    def resize(self, axis: int, size: Size) -> Tensor:
        """The same tensor, whose axis must have this size."""
        return Tensor(self.builder, self.builder.resize(self.node, axis, size))

    def __add__(self, other: Operand) -> Tensor:
        return self.apply("Add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return self.apply("Sub", other)

    def __rsub__(self, other: float) -> Tensor:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Tensor:
        return self.apply("Mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return self.apply("Div", other)

    def __rtruediv__(self, other: float) -> Tensor:
        return self.like(other) / self

    def __neg__(self) -> Tensor:
        return self.apply("Neg")

    def __abs__(self) -> Tensor:
        return self.apply("Abs")

    def __lt__(self, other: Operand) -> Tensor:
        return self.apply("Less", other)

    def __gt__(self, other: Operand) -> Tensor:
        return self.apply("Greater", other)

    def __and__(self, other: Tensor) -> Tensor:
        return self.apply("And", other)

    def __or__(self, other: Tensor) -> Tensor:
        return self.apply("Or", other)

    def __invert__(self) -> Tensor:
        return self.apply("Not")


Operand: TypeAlias = Tensor | Expr | float


def scalar(builder: Builder, value: Expr | float, dtype: DType) -> Tensor:
    """A number or a size as a tensor of rank 0."""
    if isinstance(value, Expr):
        return Tensor(builder, builder.size(value)).cast(dtype)
    return Tensor(builder, builder.splat(value, dtype))


def iota(builder: Builder, extent: Size, trailing: int = 0) -> Tensor:
    """The positions along an axis, shaped to broadcast with `trailing` axes after it."""
    return Tensor(builder, builder.iota(extent)).reshape((extent, *(1,) * trailing))


def where(condition: Tensor, a: Operand, b: Operand) -> Tensor:
    """`a` where the condition holds, otherwise `b`. At least one of them is a tensor."""
    model = a if isinstance(a, Tensor) else b
    assert isinstance(model, Tensor)
    return condition.apply("Where", model.like(a), model.like(b))


def axis_in(rank: int, axis: int) -> int:
    """An axis that may count from the back, counted from the front."""
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axes_in(rank: int, axes: Iterable[int]) -> list[int]:
    """Distinct axes counted from the front, in the order given."""
    found = [axis_in(rank, axis) for axis in axes]
    if len(set(found)) < len(found):
        raise ModelError(f"the axes {found} repeat")
    return found
