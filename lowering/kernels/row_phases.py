"""The phases that go through the rows of jagged columns.

What differs from row to row is named by a field: a `Lookup` with no operands. A loop in a row may
run on past its end to finish a vector, as far as its `room` says that memory is there: each size
in it is a number of spare steps. A `room` of None allows none.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import ClassVar

from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Axis, Lookup, Shape, Size
from saturant.lowering.ir import LoopBody, Phase, Read, Scratch, Slot

#: The most steps that a loop runs past its end. Scratch for rows has this much on each side.
OVERRUN = 64
#: A selection finds the part of a long row that it needs by counting this many flags at a time.
STRETCH = 256


@dataclass(frozen=True)
class Cut:
    """A block's part of a column: a range of `span`, which counts each row and each element once.

    So a block is as long whether its elements are in one row or among thousands of empty ones.
    In each row that has any of them, the fields give where the row starts in the column, its
    length, and the block's part of it. `end` is where the block's part of the column ends.
    """

    offsets: Slot
    span: Axis
    start: Lookup
    length: Lookup
    first: Lookup
    stop: Lookup
    end: Lookup


@dataclass(frozen=True)
class Each:
    """Runs phases for each of the block's rows: those of its `cut`, or else its part of `row`."""

    row: Axis
    cut: Cut | None
    phases: tuple[Phase, ...]
    guard: ClassVar[Shape] = ()

    def lines(self) -> Iterator[str]:
        cut = self.cut
        part = f" of {cut.offsets}, from {cut.first} to {cut.stop} at {cut.start}" if cut else ""
        yield f"each row {self.row} < {self.row.extent}{part}"
        for phase in self.phases:
            yield from (f"  {line}" for line in phase.lines())


@dataclass(frozen=True)
class Let:
    """Runs a body once, and names one of its steps."""

    field: Lookup
    body: LoopBody
    value: int
    guard: ClassVar[Shape] = ()

    def lines(self) -> Iterator[str]:
        yield f"let {self.field} = v{self.value}"
        yield from self.body.lines()


@dataclass(frozen=True)
class RunPhase:
    """Runs a body for `count` values of an axis."""

    axis: Axis
    first: Size
    count: Size
    room: Shape | None
    body: LoopBody

    @property
    def guard(self) -> Shape:
        return (self.count,)

    def lines(self) -> Iterator[str]:
        yield f"run {self.axis} from {self.first} for {self.count}"
        yield from self.body.lines()


@dataclass(frozen=True)
class CountPhase:
    """Names the number of values of an axis, below `count`, at which a step is true."""

    field: Lookup
    axis: Axis
    count: Size
    room: Shape | None
    body: LoopBody
    flag: int
    guard: ClassVar[Shape] = ()

    def lines(self) -> Iterator[str]:
        yield f"count {self.field} = how often v{self.flag} for {self.axis} < {self.count}"
        yield from self.body.lines()


@dataclass(frozen=True)
class Compress:
    """Packs the step `value`, wherever the flag is true, into scratch from the position `OVERRUN`.

    Only the survivors from `first` to `stop` are needed, and `unread` of them are not. Where that
    is any, it may leave out stretches of a long row, and `flags.field` names how many survivors
    it left out at the start.
    """

    flags: CountPhase
    body: LoopBody
    flag: int
    value: int
    into: Scratch
    first: Size
    stop: Size
    unread: Size
    guard: ClassVar[Shape] = ()

    def lines(self) -> Iterator[str]:
        loop = f"{self.flags.axis} < {self.flags.count}"
        yield f"compress v{self.value} where v{self.flag} for {loop} into {self.into}"
        yield from self.body.lines()


@dataclass(frozen=True)
class FetchPhase:
    """Prefetches the vectors that `count` values of an axis will look up. A CPU alone has it.

    At each, the step `index` gives `lookup` its value, unchecked. The vector starts at `read`.
    """

    axis: Axis
    first: Size
    count: Size
    body: LoopBody
    index: int
    lookup: Lookup
    read: Read
    width: int

    @property
    def guard(self) -> Shape:
        return (self.count,)

    def lines(self) -> Iterator[str]:
        yield f"fetch {self.axis} from {self.first} for {self.count}"
        yield from self.body.lines()
        vector = f"{self.width} from {self.read.buffer}[{self.read.address}]"
        yield f"  {vector}, where {self.lookup} = v{self.index}"
