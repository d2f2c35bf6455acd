"""Lists of tensors, and the operations that take or give one. A list's value is a tuple."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

from saturant.graph.dtypes import Array, DType
from saturant.graph.ops import jagged
from saturant.graph.ops.base import Op, Symbols, Unchanging, infer, require
from saturant.graph.ops.row_steps import RowStep
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Shape, Size
from saturant.graph.types import TensorType


@dataclass(frozen=True, eq=False)
class ListType(TensorType):
    """The types of a list's items. It has no elements of its own."""

    items: tuple[TensorType, ...] = ()
    is_list: ClassVar[bool] = True

    @classmethod
    def of(cls, items: Sequence[TensorType]) -> ListType:
        return cls(DType.bool, (0,), None, tuple(items))

    @cached_property
    def _hash(self) -> int:
        return hash(self.items)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, ListType) and self.items == other.items)

    def __str__(self) -> str:
        shown = [*map(str, self.items[:4]), *["..."] * (len(self.items) > 4)]
        return f"list[{', '.join(shown)}]"


def _items(x: TensorType) -> tuple[TensorType, ...]:
    require(isinstance(x, ListType), "takes a list")
    assert isinstance(x, ListType)
    return x.items


@dataclass(frozen=True)
class Pack(Op):
    """A list of tensors. Rules see its items through the relation `item`."""

    length: int
    operands = ()

    def arity(self) -> int:
        return self.length

    def infer(self, *operands: TensorType) -> TensorType:
        return ListType.of(operands)

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        return operands


@dataclass(frozen=True)
class At(Op):
    """The item of a list at a position."""

    position: int
    operands = ("list",)
    lists: ClassVar[bool] = True
    kind = "view"

    def infer(self, *operands: TensorType) -> TensorType:
        items = _items(operands[0])
        require(0 <= self.position < len(items), f"there is no item {self.position}")
        return items[self.position]

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        return operands[0][self.position]


@dataclass(frozen=True)
class Stored(Unchanging):
    """x, which is then in memory, as the items of a list that is not decomposed are."""

    kind = "view"


@dataclass(frozen=True)
class TakeAll(Op):
    """The list whose item i is the `Take` of the i-th of each attribute and operand."""

    steps: tuple[RowStep, ...]
    counts: Shape
    operands = ("rows", "outs", "parameters", "xs")
    core: ClassVar[bool] = False
    lists: ClassVar[bool] = True

    def _each(self) -> list[Op]:
        return [jagged.Take(*pair) for pair in zip(self.steps, self.counts, strict=True)]

    def infer(self, *operands: TensorType) -> TensorType:
        lists = [_items(x) for x in operands]
        require({*map(len, (*lists, self.steps))} == {len(self.counts)}, "the lists differ")
        return ListType.of([infer(op, xs) for op, *xs in zip(self._each(), *lists, strict=True)])

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        columns = zip(self._each(), *operands, strict=True)
        return tuple(op.evaluate(symbols, *xs) for op, *xs in columns)


@dataclass(frozen=True)
class SelectAll(Op):
    """The list of the `Select`s of several columns that share their rows and one mask."""

    count: Size
    operands = ("rows", "out", "mask", "xs")
    core: ClassVar[bool] = False
    lists: ClassVar[bool] = True

    def infer(self, *operands: TensorType) -> TensorType:
        *shared, xs = operands
        return ListType.of([infer(jagged.Select(self.count), [*shared, x]) for x in _items(xs)])

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        return tuple(x[operands[2]] for x in operands[3])


class Task:
    """Work that a library does between two stages. A subclass is a frozen dataclass."""

    is_continuous: ClassVar[bool] = False
    """Whether its results move only a little when its float operands do."""
    device: ClassVar[str] = "numpy"
    """What runs it, as plans show."""

    @property
    def name(self) -> str:
        """How plans and errors call it."""
        return type(self).__name__

    def run(self, *operands: Any, **_: Any) -> Sequence[Array]:
        """The results. It writes no operand, keeps none, and may raise `InputError`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Host(Op):
    """The results of a task on the items of a list."""

    task: Task
    results: TensorType
    operands = ("list",)
    lists: ClassVar[bool] = True

    def infer(self, *operands: TensorType) -> TensorType:
        _items(operands[0])
        return ListType.of(_items(self.results))

    def evaluate(self, symbols: Symbols, *operands: Array) -> Any:
        return tuple(self.task.run(*operands[0]))
