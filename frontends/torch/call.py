"""What a converter knows of the node that it translates, and PyTorch's rules for dtypes and axes.

A converter takes the `AtenCall`, then the operator's arguments, with the defaults filled in. Where
the schema asks for an int it gets a `Size`. Its results are cast to the dtypes of the trace.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, TypeAlias

import torch

from saturant.frontends.torch.scalars import Number, kind_of
from saturant.graph.builder import Builder
from saturant.graph.dtypes import FLOATS, HALVES, DType
from saturant.graph.notation.tensor import Tensor, scalar
from saturant.graph.ops import core
from saturant.graph.ops.base import require
from saturant.graph.sizes.expr import Size
from saturant.graph.tasks.pytorch import array_of
from saturant.graph.types import TensorType

Converter: TypeAlias = Callable[..., Any]

_NARROW = frozenset({DType.i8, DType.i16, DType.u8, DType.u16, DType.u32})


class Declined(Exception):
    """A converter does not cover this use of its operator, which PyTorch then runs."""


@cache
def dtype_of(dtype: Any) -> DType:
    """The element type of a `torch.dtype`."""
    return DType.of(dtype)


def widened(x: Any) -> Any:
    """With f32 for the floats of 16 bits. PyTorch too computes an operator so, and rounds once."""
    if isinstance(x, list | tuple):
        return [widened(part) for part in x]
    return x.cast(DType.f32) if isinstance(x, Tensor) and x.dtype in HALVES else x


def constant(builder: Builder, tensor: Any) -> Tensor:
    """A copy of one of PyTorch's tensors."""
    dtype_of(tensor.dtype)
    require(tensor.layout is torch.strided and not tensor.is_meta, "it is sparse, or has no data")
    return Tensor(builder, builder.constant(array_of(tensor)))


def new_input(builder: Builder, name: str, type: TensorType) -> Tensor:
    """The input of this name and type. Two programs that are built together share theirs."""
    if (new_input, name, type) not in builder.notes:
        builder.notes[new_input, name, type] = builder.input(name, type)
    node = builder.notes[new_input, name, type]
    builder.notes[input_name, node] = name
    return Tensor(builder, node)


def input_name(x: Tensor) -> str | None:
    """The name of the input that x is, if it is one."""
    return x.builder.notes.get((input_name, x.node))


@dataclass(frozen=True)
class AtenCall:
    builder: Builder
    node: Any
    live: Container[Any]
    """The nodes that the outputs need."""

    @property
    def traced_dtype(self) -> Any:
        """PyTorch's dtype of the result, or of the first one."""
        value = self.node.meta["val"]
        return (value[0] if isinstance(value, tuple | list) else value).dtype

    @property
    def dtype(self) -> DType:
        """The dtype in which that result is computed."""
        dtype = dtype_of(self.traced_dtype)
        return DType.f32 if dtype in HALVES else dtype

    def traced_shape(self) -> Sequence[Any]:
        """The first argument's shape as export saw it, in which a pinned size is still a symbol."""
        return tuple(self.node.args[0].meta["val"].shape)

    def uses(self, *positions: int) -> bool:
        """Whether anything needs one of these results."""
        return any(user in self.live and user.args[1] in positions for user in self.node.users)

    def tensor(self, x: Any, dtype: DType | None = None) -> Tensor:
        """A tensor, a number or a size as a tensor of this dtype, or else of the result's."""
        dtype = dtype or self.dtype
        if isinstance(x, complex):
            raise Declined
        if isinstance(x, Number):
            x = x.tensor
        if not isinstance(x, Tensor):
            return scalar(self.builder, x, dtype)
        # A float wraps as a narrow integer, where the graph's cast would saturate.
        return (x.cast(DType.i64) if x.dtype in FLOATS and dtype in _NARROW else x).cast(dtype)

    def rounded(self, x: Any, dtype: DType | None = None) -> Tensor:
        """As `tensor`. For a float of 16 bits, it is rounded to that and widened again."""
        dtype = dtype or dtype_of(self.traced_dtype)
        if isinstance(x, Tensor) and dtype in HALVES:
            node = self.builder.nodes[x.node]
            if isinstance(node.op, core.Cast) and self.builder.type(node.inputs[0]).dtype is dtype:
                return x.cast(DType.f32)
        result: Tensor = widened(self.tensor(x, dtype))
        return result

    def promote(self, *operands: Any) -> list[Tensor]:
        """The operands in the dtype in which PyTorch combines them."""
        traced = (node.meta.get("val") for node in self.node.all_input_nodes)
        given = [(dtype_of(x.dtype), x.ndim > 0) for x in traced if isinstance(x, torch.Tensor)]
        if not given or (dtype := _common_dtype((*given,))) not in HALVES:
            dtype = _common_dtype(tuple(dict.fromkeys(map(_standing, operands))))
        return [self.rounded(x, dtype) for x in operands]


def _standing(x: Any) -> tuple[DType, bool] | type:
    """All that promotion looks at."""
    return (x.dtype, x.rank > 0) if isinstance(x, Tensor) else kind_of(x)


@cache
def _common_dtype(standings: tuple[tuple[DType, bool] | type, ...]) -> DType:
    def joined(a: Any, b: Any) -> Any:
        rank = max(getattr(x, "ndim", 0) for x in (a, b))
        return torch.empty((0,) * rank, dtype=torch.result_type(a, b))

    samples = [
        torch.empty((0,) * x[1], dtype=getattr(torch, x[0].value)) if isinstance(x, tuple) else x()
        for x in standings
    ]
    return dtype_of(reduce(joined, samples, samples[0]).dtype)


def static(size: Size) -> int:
    """A size that the translation cannot leave symbolic."""
    if not isinstance(size, int):
        raise Declined
    return size


def dims_of(x: Tensor, dims: int | Sequence[int] | None) -> tuple[int, ...]:
    """The axes that a reduction folds: all for None or an empty list, and none for rank 0."""
    listed = [dims] if isinstance(dims, int) else dims
    return x.axes(listed or None) if x.rank else ()


def at_least_1d(x: Tensor) -> Tensor:
    """PyTorch lets a tensor of rank 0 stand for a vector wherever an axis is named."""
    return x.reshape(x.shape or (1,))


def identity(call: AtenCall, x: Tensor, *_: Any, **__: Any) -> Tensor:
    return x


def each(names: str, converter: Converter) -> dict[str, Converter]:
    """Rows of a table for operators that mean the same."""
    return dict.fromkeys(names.split(), converter)
