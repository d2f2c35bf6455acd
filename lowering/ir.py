"""The kernel IR: what one block of a kernel does. A routine is made for one target.

A routine's grid cuts its parallel axes into blocks. A block runs the phases in order. Each phase
is a loop nest over the block's part of the parallel axes and over all of any other axis, and
phases hand values to one another through the block's scratch memory.

Tensors are slots, addresses are flat and counted in elements, and sizes that are known only at
run time are `Argument`s, so kernels that differ only in their tensors are equal.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, Protocol, TypeAlias, TypeVar, cast

from saturant.graph.dtypes import DType, Scalar
from saturant.graph.ops.elementwise import FUNCTIONS
from saturant.graph.ops.narrow import NarrowProduct
from saturant.graph.plan import Apply, Locate
from saturant.graph.records import dataclass
from saturant.graph.sizes.blocks import call
from saturant.graph.sizes.expr import (
    Atom,
    Axis,
    Expr,
    Lookup,
    Shape,
    Size,
    Symbol,
    as_atom,
    axes_of,
)

T = TypeVar("T")

#: The function of an `Apply` that computes `a * b + c`, with one rounding or two.
MULTIPLY_ADD = "MultiplyAdd"
#: The cost of reading or writing an element, in multiples of an addition.
ACCESS_COST = 2
_RANK_COST = 200


class Argument(Symbol):
    """The size at `position` among those that the routine is called with."""

    def __init__(self, position: int, nonnegative: bool) -> None:
        super().__init__(f"{'s' if nonnegative else 'z'}{position}")
        self.key = self.name  # Unquoted, unlike that of any symbol in a graph.
        self.position = position
        self.nonnegative = nonnegative


@dataclass(frozen=True)
class Slot:
    """The tensor at `position` among those that the routine is called with."""

    dtype: DType
    position: int

    def __str__(self) -> str:
        return f"arg{self.position}"


@dataclass(frozen=True)
class Scratch:
    """An array in the block's own memory, `offset` bytes from its start."""

    dtype: DType
    offset: Size

    def __str__(self) -> str:
        return f"scratch({self.offset})"


Buffer: TypeAlias = Slot | Scratch


@dataclass(frozen=True)
class Read:
    """An element in memory. `args` are the `Locate`s of the lookups in `address`."""

    dtype: DType
    buffer: Buffer
    address: Size
    args: tuple[int, ...] = ()

    def __str__(self) -> str:
        return f"{self.buffer}[{self.address}]"


@dataclass(frozen=True)
class BitField:
    """The word at an address, shifted right, masked, and shifted left to its `place`."""

    address: Size
    shift: Size
    mask: int
    place: int


@dataclass(frozen=True)
class CodeRead(Read):
    """A code, or four as the bytes of a word: the bits of all `parts` of some 32-bit words."""

    parts: tuple[BitField, ...] = ()

    @property
    def bits(self) -> int:
        return sum((part.mask & 0xFF).bit_count() for part in self.parts)

    def __str__(self) -> str:
        return " | ".join(
            f"({self.buffer}[{x.address}] >> {x.shift} & {x.mask:#x})"
            + f" << {x.place}" * bool(x.place)
            for x in self.parts
        )


@dataclass(frozen=True)
class Const:
    """A constant, or an index expression as an i64. `args` are as in `Read`."""

    dtype: DType
    value: Scalar | Size
    args: tuple[int, ...] = ()

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True)
class Total:
    """The finished sum or fold of the phase that it is in."""

    dtype: DType
    args: tuple[()] = ()

    def __str__(self) -> str:
        return "total"


@dataclass(frozen=True)
class Rank:
    """How many of a buffer's `count` ascending elements come before `args[0]`."""

    dtype: DType
    buffer: Slot
    count: Size
    right: bool
    args: tuple[int, ...]

    def __str__(self) -> str:
        return f"rank of v{self.args[0]} in {self.buffer}[:{self.count}]"


#: A `Locate`'s `gather` is a position among the routine's faults.
Instruction: TypeAlias = Read | Const | Total | Apply | Locate | Rank


@dataclass(frozen=True)
class Store:
    """Writes the step `value` to memory."""

    buffer: Buffer
    address: Size
    value: int


@dataclass(frozen=True)
class LoopBody:
    """What happens at one point of a loop nest. Every `Locate` is checked, used or not."""

    steps: tuple[Instruction, ...]
    stores: tuple[Store, ...]

    @property
    def accesses(self) -> list[Read | Store]:
        return [*(step for step in self.steps if isinstance(step, Read)), *self.stores]

    @property
    def cost(self) -> int:
        return sum(map(cost, self.steps)) + ACCESS_COST * len(self.stores)

    def on(self, totals: Read) -> LoopBody:
        """The same body, which finds its `Total` in memory."""
        steps = (totals if isinstance(step, Total) else step for step in self.steps)
        return replace(self, steps=tuple(steps))

    def lines(self) -> Iterator[str]:
        for position, step in enumerate(self.steps):
            operands = ", ".join(f"v{arg}" for arg in step.args)
            if isinstance(step, Apply):
                yield f"  v{position}: {step.dtype} = {step.function}({operands})"
            elif isinstance(step, Locate):
                bound = f"{step.lookup.extent}, else fault {step.gather}"
                yield f"  {step.lookup} = {operands} below {bound}"
            else:
                yield f"  v{position}: {step.dtype} = {step}"
        for store in self.stores:
            yield f"  {store.buffer}[{store.address}] = v{store.value}"


@dataclass(frozen=True)
class Limit:
    """On a CPU, a phase does nothing from `end` on along `axis`. Each value of `row` has its end.

    The rows of each aligned `group` all run to the greatest of their ends.
    """

    axis: Axis
    end: Read
    row: Axis
    group: int = 1
    start: Size = 0
    """The place in the row of the axis's first value, where that goes along one tile."""

    def __str__(self) -> str:
        shared = f", for {self.group} rows at a time" * (self.group > 1)
        return f"  while {self.axis.expr + self.start} < {self.end}{shared}"


@dataclass(frozen=True)
class MapPhase:
    """Runs `body` at each point of `axes`. Memory is most nearly contiguous along the last.

    Like every phase, it is skipped unless all the sizes in `guard` are positive.
    """

    guard: Shape
    axes: tuple[Axis, ...]
    body: LoopBody
    limit: Limit | None = None
    """Of the last axis."""

    def lines(self) -> Iterator[str]:
        yield f"map {_show(self.axes)}"
        yield from _shown(self.limit)
        yield from self.body.lines()


@dataclass(frozen=True)
class ReducePhase:
    """At each point of `axes`, folds over `over` and then runs `body` on the `Total`.

    Each point of `over` runs `term` and contributes the product of its steps `factors`. Memory is
    contiguous along the last of `over`, unless there is a `partial`: then it is so along the last
    of `axes`, and `partial` has room for a running total at each point of that axis.
    """

    guard: Shape
    axes: tuple[Axis, ...]
    over: tuple[Axis, ...]
    dtype: DType
    function: str
    term: LoopBody
    factors: tuple[int, ...]
    partial: Scratch | None
    body: LoopBody
    limit: Limit | None = None
    """Of the one axis in `over`, where there is no `partial`."""

    def lines(self) -> Iterator[str]:
        yield f"reduce {_show(self.axes)} over {_show(self.over)}"
        yield from _shown(self.limit)
        yield from self.term.lines()
        yield f"  total = {self.function} of " + " * ".join(f"v{x}" for x in self.factors)
        yield from self.body.lines()


@dataclass(frozen=True)
class Matrix:
    """Elements in memory: a contiguous run `along` one axis for each value of another."""

    element: Read
    down: Axis
    along: Axis


@dataclass(frozen=True)
class ContractPhase:
    """At each point of batch, m and n, sums `left * right` over k and runs `body` on the `Total`.

    Both operands are affine in each axis of k and free of lookups. From each multiple of `panel`
    along n, `right` has `panel` elements that are contiguous and may be read, even past the end
    of n. `partial` has room for a panel of running totals for each row of the block, and for no
    fewer than a register tile. A block's first row is a multiple of that tile's height.

    With `narrow`, each element of an operand is a word of narrow ones, and `*` their dot product.
    """

    guard: Shape
    batch: Axis
    m: Axis
    n: Axis
    k: tuple[Axis, ...]
    panel: int
    left: Read
    right: Read
    partial: Scratch
    body: LoopBody
    narrow: NarrowProduct | None = None
    limit: Limit | None = None
    """Of n or of the one axis in k, for each register tile. Along n, whole panels are computed."""
    ahead: tuple[Matrix, ...] = ()
    """What a later phase will read, and its tiles prefetch meanwhile. It may be out of bounds."""
    centres: Scratch | None = None
    """Room for a row of the panel and one more for each pair of steps along the last axis of k,
    if such pairs are to be summed in 16 bits."""

    def lines(self) -> Iterator[str]:
        yield f"contract {_show((self.batch, self.m, self.n))} over {_show(self.k)}"
        yield from _shown(self.limit)
        words = f", as words of {self.narrow.name}" if self.narrow else ""
        yield f"  total = Add of {self.left} * {self.right}{words}"
        yield from self.body.lines()


@dataclass(frozen=True)
class PackingPhase(ContractPhase):
    """A `ContractPhase` with one axis of k, whose tiles pack their right operand as they go.

    `packing` stores an element where `right` reads it, in scratch for one chunk of one panel. Both
    addresses count k from the start of that chunk.
    """

    packing: LoopBody = LoopBody((), ())
    sources: tuple[Matrix, ...] = ()
    """What `packing` reads. The tiles of each chunk prefetch that of the next."""

    def lines(self) -> Iterator[str]:
        head, *rest = super().lines()
        yield f"{head}, packing each chunk"
        yield from (*self.packing.lines(), *rest)


@dataclass(frozen=True)
class BlockTerms:
    """Each value of `axis` has sums of its own. `term` runs on that `Total`, and the product of its
    steps `factors` is added to the whole sum."""

    axis: Axis
    term: LoopBody
    factors: tuple[int, ...]


@dataclass(frozen=True)
class DecodingPhase(ContractPhase):
    """A `ContractPhase` with one axis of k, whose right operand is the last step of `weights`.

    Whatever that, or the term of a block, reads along n lies in panels. With `narrow`, it
    is a word of codes, or the bytes that those pick from a table.
    """

    weights: LoopBody = LoopBody((), ())
    blocks: BlockTerms | None = None

    def lines(self) -> Iterator[str]:
        over = (*([self.blocks.axis] if self.blocks else ()), *self.k)
        yield f"contract {_show((self.batch, self.m, self.n))} over {_show(over)}"
        yield from self.weights.lines()
        words = f", as words of {self.narrow.name}" if self.narrow else ""
        yield f"  total = Add of {self.left} * v{len(self.weights.steps) - 1}{words}"
        if self.blocks:
            yield from self.blocks.term.lines()
            factors = " * ".join(f"v{x}" for x in self.blocks.factors)
            yield f"  total = Add along {self.blocks.axis} of {factors}"
        yield from self.body.lines()


class Phase(Protocol):
    """One of the phases above, a scan, or a loop over tiles or over the rows of a column."""

    @property
    def guard(self) -> Shape: ...

    def lines(self) -> Iterator[str]: ...


@dataclass(frozen=True)
class BlockSpan:
    """A parallel axis. The block whose coordinate is `block` has up to `tile` of its values."""

    axis: Axis
    block: Axis
    tile: Size
    run: Size = 1
    """How many coordinates one block goes through in order, keeping its scratch. Only a grid's
    last span on a CPU has more than one."""

    @property
    def blocks(self) -> Size:
        if self.run == 1:
            return self.block.extent
        return call("div", self.block.extent + self.run - 1, self.run)

    @property
    def start(self) -> Size:
        return 0 if self.block.extent == 1 else self.block.expr * self.tile


@dataclass(frozen=True)
class Routine:
    """A kernel as a function of its arguments and a block's number, row-major in the grid."""

    tensors: int
    """How many tensors it takes."""
    grid: tuple[BlockSpan, ...]
    phases: tuple[Phase, ...]

    def __str__(self) -> str:
        lines = [
            f"block {s.block} has {s.tile} of {_show((s.axis,))}"
            + f", in runs of {s.run}" * (s.run != 1)
            for s in self.grid
        ]
        return "\n".join([*lines, *(line for phase in self.phases for line in shown(phase))])


@dataclass(frozen=True)
class CallPhase:
    """Runs each block of another routine, whose own scratch starts at `scratch`."""

    guard: Shape
    fields: tuple[tuple[Lookup, Size], ...]
    """Names for numbers that are not negative, which the sizes below may use."""
    routine: Routine
    tensors: tuple[Buffer, ...]
    sizes: Shape
    blocks: Size
    scratch: Size

    def lines(self) -> Iterator[str]:
        yield f"call on ({', '.join(map(str, self.tensors))})"
        yield from (f"  let {field} = {size}" for field, size in self.fields)
        yield from (f"  {line}" for line in str(self.routine).splitlines())


def shown(phase: Phase) -> list[str]:
    """A phase's lines, with its guard."""
    head, *rest = phase.lines()
    needs = " and ".join(f"{size} > 0" for size in phase.guard)
    return [f"{head} if {needs}" if needs else head, *rest]


def _show(axes: tuple[Axis, ...]) -> str:
    return f"({', '.join(f'{axis} < {axis.extent}' for axis in axes)})"


def _shown(limit: Limit | None) -> list[str]:
    return [str(limit)] if limit else []


def own_axes(step: object) -> frozenset[Axis]:
    """The axes that a step varies with, its operands aside."""
    if isinstance(step, CodeRead):
        return axes_of(*(size for x in step.parts for size in (x.address, x.shift)))
    if isinstance(step, Const) and not isinstance(step.value, Scalar):
        return axes_of(step.value)
    return axes_of(step.address) if isinstance(step, Read) else frozenset()


def cost(step: object) -> int:
    """The work of one step on one element, in multiples of an addition."""
    if isinstance(step, Apply):
        return FUNCTIONS[step.function].flops if step.function in FUNCTIONS else 1
    if isinstance(step, CodeRead):
        return len(step.parts) * (ACCESS_COST + 2)
    if isinstance(step, Rank):
        return _RANK_COST
    return ACCESS_COST if isinstance(step, Read | Locate) else 0


def running_dtype(function: str, dtype: DType) -> DType:
    """The dtype in which a fold adds up its partial results."""
    return DType.f64 if (function, dtype) == ("Add", DType.f32) else dtype


def transform(
    value: T, change: Callable[[Expr], Size], move: Callable[[Buffer], Buffer] | None = None
) -> T:
    """A piece of IR with each expression changed. A bare axis or lookup must stay an atom.

    `move` gives another buffer for each.
    """
    changed = cache(change)

    def visit(x: Any) -> Any:
        if isinstance(x, Expr):
            return changed(x)
        if isinstance(x, Atom):
            return as_atom(changed(x.expr))
        if isinstance(x, tuple):
            return tuple(map(visit, x))
        if move and isinstance(x, Slot | Scratch):
            return move(x)
        if names := _parts(x.__class__):
            return x.__class__(**{name: visit(getattr(x, name)) for name in names})
        return x

    return cast(T, visit(value))


def expressions(value: object) -> list[Expr]:
    """The distinct expressions in a piece of IR."""
    found: dict[Expr, None] = {}

    def visit(x: Any) -> None:
        if isinstance(x, Expr | Atom):
            found[x if isinstance(x, Expr) else x.expr] = None
        for part in x if isinstance(x, tuple) else [getattr(x, y) for y in _parts(x.__class__)]:
            visit(part)

    visit(value)
    return list(found)


@cache
def _parts(kind: type) -> tuple[str, ...]:
    """The fields of a class of the IR that may hold expressions."""
    is_record = is_dataclass(kind) and kind is not Scalar
    return tuple(field.name for field in fields(kind)) if is_record else ()
