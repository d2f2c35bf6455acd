"""A sequence as tensors. Items whose number only a call can tell lie together in one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from typing import TypeAlias

from saturant.frontends.common import fold
from saturant.frontends.onnx.shape_values import GUESS
from saturant.graph.builder import Builder
from saturant.graph.dtypes import DType
from saturant.graph.errors import ModelError
from saturant.graph.notation import layout
from saturant.graph.notation.tensor import Tensor, axis_in, iota, scalar
from saturant.graph.ops import core, named
from saturant.graph.records import dataclass
from saturant.graph.sizes import arithmetic as ar
from saturant.graph.sizes.expr import Size


@dataclass(frozen=True)
class ItemType:
    """What some items have in common. The size in which they may differ is None."""

    dtype: DType
    shape: tuple[Size | None, ...]

    def __post_init__(self) -> None:
        if self.shape.count(None) > 1:
            raise _unsupported(f"whose sizes may differ on more than one axis, as in {self}")

    def __str__(self) -> str:
        return f"{self.dtype.value}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"

    @property
    def axis(self) -> int | None:
        return self.shape.index(None) if None in self.shape else None

    def mapped(self, function: Callable[[Size], Size | None]) -> ItemType:
        return ItemType(self.dtype, tuple(None if n is None else function(n) for n in self.shape))

    def __or__(self, other: ItemType) -> ItemType:
        if self.dtype is not other.dtype or len(self.shape) != len(other.shape):
            raise _unsupported(f"as unlike as {self} and {other}")
        sizes = zip(self.shape, other.shape, strict=True)
        return ItemType(self.dtype, tuple(a if a == b else None for a, b in sizes))


def _unsupported(how: str) -> ModelError:
    return ModelError(f"a sequence whose length or positions vary cannot hold tensors {how}")


def common_type(types: Iterable[ItemType | None]) -> ItemType | None:
    """The type that holds all of these, if there are any."""
    found = [type for type in types if type is not None]
    return reduce(ItemType.__or__, found) if found else None


@dataclass(frozen=True)
class ItemRun:
    """Consecutive items, stacked along the first axis of `values`.

    Items that differ in their size on an `axis` instead have that axis first, and are joined along
    it. Then `offsets` has where each starts, and where the last ends.
    """

    values: Tensor
    offsets: Tensor | None = None
    axis: int | None = None

    @property
    def tensors(self) -> list[Tensor]:
        return [self.values] if self.offsets is None else [self.values, self.offsets]

    def of(self, tensors: Sequence[Tensor]) -> ItemRun:
        """A run of the same kind, in other tensors."""
        return ItemRun(tensors[0], None if self.offsets is None else tensors[1], self.axis)

    @property
    def length(self) -> Size:
        return self.values.shape[0] if self.offsets is None else self.offsets.shape[0] - 1

    @property
    def type(self) -> ItemType:
        shape: list[Size | None] = list(self.values.shape[1:])
        if self.axis is not None:
            shape.insert(self.axis, None)
        return ItemType(self.values.dtype, tuple(shape))

    def ragged(self, axis: int | None) -> ItemRun:
        """The same items, as if their sizes on this axis could differ."""
        if axis == self.axis or axis is None:
            return self
        values = layout.move_axes(self.values, [1 + axis], [1])
        offsets = iota(values.builder, values.shape[0] + 1) * values.shape[1]
        return ItemRun(layout.merge(values, 0, 2), offsets, axis)

    def between(self, start: Size, stop: Size) -> ItemRun:
        """The items at these positions, which must be in order and in range."""
        if self.offsets is None:
            return ItemRun(_rows(self.values, start, stop))
        low, high = self._offset(start), self._offset(stop)
        offsets = _rows(self.offsets, start, stop + 1) - low
        return ItemRun(_rows(self.values, low, high), offsets, self.axis)

    def item(self, position: Size) -> Tensor:
        values = self.between(position, position + 1).values
        if self.axis is None:
            return layout.squeeze(values, [0])
        return layout.move_axes(values, [0], [self.axis])

    def _offset(self, position: Size) -> Size:
        assert self.offsets is not None
        builder, total = self.values.builder, self.values.shape[0]
        if position in (0, self.length):
            return 0 if position == 0 else total
        found = self.offsets.then(core.Gather(0), scalar(builder, position, DType.i64))
        return builder.count(found.node, ar.minimum(total, (position + 1) * GUESS))

    def joined(self, axis: int, is_new: bool) -> Tensor:
        """All the items, concatenated along an axis or stacked along a new one."""
        axis = axis_in(len(self.type.shape) + is_new, axis)
        if not is_new and axis == self.axis:
            return layout.move_axes(self.values, [0], [axis])
        stacked = layout.move_axes(self._stacked(), [0], [axis])
        return stacked if is_new else layout.merge(stacked, axis, axis + 2)

    def _stacked(self) -> Tensor:
        """If the items may differ, a call is refused unless all are as large as the largest."""
        if self.offsets is None or self.axis is None:
            return self.values
        sizes = fold.differences(self.offsets, 0, 1)
        size = self.values.builder.count(
            fold.reduce("Max", sizes, (0,)).apply("Max", 0).node, GUESS
        )
        values = self.values.resize(0, self.length * size)
        values = values.reshape((self.length, size, *values.shape[1:]))
        return layout.move_axes(values, [1], [1 + self.axis])


def _rows(x: Tensor, start: Size, stop: Size) -> Tensor:
    x.builder.require_at_most(start, stop)
    x.builder.require_at_most(stop, x.shape[0])
    return x if (start, stop) == (0, x.shape[0]) else x.then(named.Slice(0, start, 1, stop - start))


Part: TypeAlias = Tensor | ItemRun


def tensors_of(part: Part) -> list[Tensor]:
    return [part] if isinstance(part, Tensor) else part.tensors


def _as_run(part: Part) -> ItemRun:
    return ItemRun(layout.unsqueeze(part, [0])) if isinstance(part, Tensor) else part


@dataclass(frozen=True)
class Items:
    """A sequence: single tensors and runs of them, in order."""

    parts: tuple[Part, ...]
    whole: ItemRun | None = None
    """The same items as one run, if that has been made."""

    @property
    def is_fixed(self) -> bool:
        """Whether each item is a tensor of its own."""
        return all(isinstance(part, Tensor) for part in self.parts)

    @property
    def starts(self) -> list[Size]:
        """The position of each part's first item, and then the length."""
        lengths = (1 if isinstance(part, Tensor) else part.length for part in self.parts)
        return list(accumulate(lengths, initial=0))

    @property
    def length(self) -> Size:
        return self.starts[-1]

    @property
    def type(self) -> ItemType | None:
        """None if there are no items to tell it."""
        parts = self.parts
        return common_type(
            ItemType(x.dtype, x.shape) if isinstance(x, Tensor) else x.type for x in parts
        )

    def mapped(self, function: Callable[[Tensor], Tensor]) -> Items:
        """With each tensor replaced by one of the same type."""

        def run(x: ItemRun) -> ItemRun:
            return x.of([*map(function, x.tensors)])

        parts = (function(x) if isinstance(x, Tensor) else run(x) for x in self.parts)
        return Items(tuple(parts), self.whole and run(self.whole))

    def with_whole(self) -> Items:
        """With one run ready if there can be one, so that no body has to make it."""
        with suppress(ModelError):
            return replace(self, whole=self.run())
        return self

    def run(self) -> ItemRun:
        """The items as one run."""
        if (type := self.type) is None:
            raise ModelError("the sequence is empty")
        return self.whole or self.run_as(type, tensors_of(self.parts[0])[0].builder)

    def run_as(self, type: ItemType, builder: Builder) -> ItemRun:
        """The items as one run of a type that holds them. The first part's tensors start it."""
        fixed = [size for size in type.shape if size is not None]
        runs = [_as_run(part).ragged(type.axis) for part in self.parts]
        parts = [x.values for x in runs] or [scalar(builder, 0, type.dtype).broadcast((0, *fixed))]
        offsets: list[Tensor] = []
        total: Size = 0
        for run in runs:
            if run.offsets is not None:
                offsets += [layout.crop(run.offsets, 0, 1, 0) + total if offsets else run.offsets]
                total += run.values.shape[0]
        if type.axis is None:
            return ItemRun(layout.concat(parts, 0))
        return ItemRun(
            layout.concat(parts, 0), layout.concat(offsets or [iota(builder, 1)], 0), type.axis
        )
