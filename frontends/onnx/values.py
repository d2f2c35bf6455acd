"""What a name in an ONNX graph stands for, and how operators take the types that are special."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeAlias

from saturant.frontends.onnx import narrow
from saturant.frontends.onnx.items import Items
from saturant.graph.errors import ModelError
from saturant.graph.notation.tensor import Tensor

Value: TypeAlias = Tensor | Items


class EmptyOptional(Items):
    """An optional with no value. One that has a value is that value."""

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Items:
        return self

    def with_whole(self) -> Items:
        return self


def each(function: Callable[[Tensor], Tensor], value: Value) -> Value:
    """The value with each tensor replaced by one of the same type."""
    if isinstance(value, Items):
        return value.mapped(partial(_keeping, function))
    return _keeping(function, value)


def _keeping(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return narrow.typed(function(x), narrow.type_of(x))


def tensors_only(names: Iterable[str], values: Iterable[Value]) -> list[Tensor]:
    """A graph's outputs, none of which may be a sequence."""
    tensors = []
    for name, value in zip(names, values, strict=True):
        if isinstance(value, Items):
            kind = "an empty optional" if isinstance(value, EmptyOptional) else "a sequence"
            raise ModelError(f"the output {name!r} is {kind}, which is not supported")
        tensors.append(value)
    return tensors


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


#: The operators that take sequences anywhere among their inputs.
AMONG_SEQUENCES = _names("Loop SequenceMap")
#: Those that take an optional.
ON_OPTIONALS = _names("Identity Optional OptionalGetElement OptionalHasElement")
#: Those that take a sequence as their first.
ON_SEQUENCES = ON_OPTIONALS | _names(
    "ConcatFromSequence SequenceAt SequenceErase SequenceInsert SequenceLength"
)
#: Those that only move the elements of their first input, whatever its type.
MOVES = _names("""
    Compress Concat DepthToSpace Expand Flatten Gather GatherElements GatherND Identity Reshape
    ReverseSequence Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze
""")
#: Those whose converters look at the exact types of their inputs, or at none.
TYPED = _names("Cast CastLike DequantizeLinear GatherBlockQuantized QuantizeLinear Shape Size")
#: Those that get 16-bit floats as they are. Any other computes in float32, and rounds once.
ON_HALVES = (
    MOVES
    | TYPED
    | ON_OPTIONALS
    | _names("""
    BitCast EyeLike GroupQueryAttention If Loop Pad Scan
    SequenceConstruct SequenceInsert SequenceMap SplitToSequence TensorScatter Trilu Where
""")
)
