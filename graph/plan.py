"""What extraction chose: which tensors are stored, and the kernel that computes each.

A kernel's body is a list of steps. A step is one element, written in the kernel's loop variables
and those of the reductions around it. `args` are positions of earlier steps.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from enum import StrEnum
from typing import Literal, TypeAlias

from saturant.graph.dtypes import DType, Scalar
from saturant.graph.graph import Graph
from saturant.graph.ops.row_steps import RowStep
from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Axis, Lookup, Place, Shape, Size, evaluate
from saturant.graph.target import Target


@dataclass(frozen=True)
class Load:
    """An element of a tensor in memory, at its logical index whatever its encoding."""

    dtype: DType
    tensor: int
    index: Shape
    args: tuple[()] = ()


@dataclass(frozen=True)
class Immediate:
    """A constant, or a size or index expression: an i64, or else the bits of another dtype."""

    dtype: DType
    value: Scalar | Size
    args: tuple[()] = ()


@dataclass(frozen=True)
class Apply:
    """An elementwise function, or "Cast" or "BitCast" to `dtype`."""

    dtype: DType
    function: str
    args: tuple[int, ...]
    rounds: bool = False
    """Whether it is a product that has to be rounded, and so cannot join a multiply-add."""


@dataclass(frozen=True)
class Locate:
    """Gives `lookup` its value: the integer `args[0]`, counted from the end if it is negative.

    It comes before every step whose index holds `lookup`. A value out of range is the fault of
    the node `gather`.
    """

    dtype: DType
    lookup: Lookup
    gather: int
    args: tuple[int]


@dataclass(frozen=True)
class Accumulate:
    """Folds `args[0]` over `axes`, which it binds. It varies only with the kernel's `rows`.

    `axes` may reuse variables of the kernel that are not in `rows`. A step then serves several
    loops, as the exponential of a softmax serves both its sum and its result.
    """

    dtype: DType
    function: str
    axes: tuple[Axis, ...]
    args: tuple[int]


@dataclass(frozen=True)
class Product:
    """The sum over `k` of `args[0] * args[1]`.

    The left operand varies at most with batch, m and k, and the right with batch, k and n. Axes
    of size 1 are left out, so any of the four may be empty. There are two kinds of kernel:

    - Tiles: `rows` is all of `axes`, which batch, m and n partition. This is the only `Product`,
      and there is no `Accumulate`, unless batch is a variable of the kernel's one `Accumulate`.
    - Rows, as in attention: batch and m partition the kernel's `rows` in every `Product`, and n
      holds variables of the kernel or of enclosing reductions. An operand that varies with all
      the rows may be computed from other products and accumulations.
    """

    dtype: DType
    batch: tuple[Axis, ...]
    m: tuple[Axis, ...]
    n: tuple[Axis, ...]
    k: tuple[Axis, ...]
    args: tuple[int, int]


@dataclass(frozen=True)
class MixSum:
    """The sum over `axes`, which it binds, of `args[0]` times an entry of `matrix` for each.

    Each of `rows` is a number, a loop variable or the remainder of one, and gives the row for one
    of `axes`. An entry that is 0 makes no term. Its kernel has no `Accumulate` and no `Product`.
    """

    dtype: DType
    matrix: tuple[tuple[float, ...], ...]
    rows: Shape
    axes: tuple[Axis, ...]
    args: tuple[int]


@dataclass(frozen=True)
class Bisect:
    """How many elements of the ascending vector `tensor` come before `args[0]`."""

    dtype: DType
    tensor: int
    right: bool
    args: tuple[int]


@dataclass(frozen=True)
class Running:
    """`args[0]` folded with its values earlier on `axis`. It is its kernel's result.

    With a `total` it is an `Offsets`: `axis` is its own, and the kernel's has one more value.
    """

    dtype: DType
    function: str
    axis: Axis
    total: Size | None
    node: int
    args: tuple[int]


@dataclass(frozen=True)
class Update:
    """`args[2]`, after each value of `along` has put `args[1]` at the `Locate` `args[0]` of `axis`.

    It is its kernel's result. `along` is its own, and either axis may have one value.
    """

    dtype: DType
    reduction: str
    axis: Axis
    along: Axis
    args: tuple[int, int, int]


@dataclass(frozen=True)
class Ordered:
    """Of the values of `args[0]` over `along`, the one that a sort puts at `axis`, or its position.

    It is its kernel's result, and has its axes as an `Update` does.
    """

    dtype: DType
    descends: bool
    gives_positions: bool
    axis: Axis
    along: Axis
    node: int
    args: tuple[int]


@dataclass(frozen=True)
class Move:
    """An element of a jagged operation, whose operands lie at `place` in the same row.

    `index` is the kernel's own axis or an outer step's place, or for a fold the row. With n the
    length of the operand's row, the `args` of each operation are:

    - Take: n, the parameter, x. `how` is its step.
    - Select: n, the flag, x.
    - SortRows: n, the key, x. `how` is its order.
    - Fit: n, x, the pad.
    - Pick: the `Locate` of the row, x.
    - Tally: n, the flag.
    - Pool: n, x. `how` is its function.
    - Positions: none, and it has no place.
    """

    dtype: DType
    operation: str
    how: RowStep | str | None
    index: Size
    place: Place | None
    longest: Size
    """No row of the operand is longer."""
    args: tuple[int, ...]
    node: int | None = None
    """The operation, if it looks elements up, and so can have a fault."""


@dataclass(frozen=True)
class Segments:
    """Cuts a kernel's one axis into the rows of the offsets `tensor`."""

    tensor: int
    row: Axis
    width: Size | None
    """The length of every row, where they have one."""


@dataclass(frozen=True)
class Stripe:
    """For the block b of a chain, `count` positions from `b * step + start`, where they exist."""

    step: int
    start: Size
    count: int

    def of(self, block: int, extent: int) -> range:
        """Those of one block, if `start` is a number."""
        first = block * self.step + evaluate(self.start, {})
        return range(min(max(first, 0), extent), max(min(first + self.count, extent), 0))


@dataclass(frozen=True)
class Link:
    """A kernel in a chain. A block runs a stripe of its loop `axis`.

    With no axis it is taken to have a loop of one trip. A stripe starts at a multiple of `unit`.
    If the kernel folds that loop, each block stores its total at its own number on the first axis.
    """

    kernel: Kernel
    axis: Axis | None
    unit: int
    stripe: Stripe

    @property
    def extent(self) -> Size:
        return self.axis.extent if self.axis else 1


@dataclass(frozen=True)
class Slab:
    """A tensor inside a chain, of which a block holds only a stripe along one axis."""

    tensor: int
    axis: int
    stripe: Stripe


@dataclass(frozen=True)
class Chain:
    """Each block runs the links in order. It is its kernel's only step.

    That kernel's results are those that are no slabs, and `after` has all that it reads whole.
    """

    dtype: DType
    blocks: Size
    links: tuple[Link, ...]
    slabs: tuple[Slab, ...]
    args: tuple[()] = ()


Folding: TypeAlias = Accumulate | Product | MixSum | Running
Placing: TypeAlias = Update | Ordered
KernelOp: TypeAlias = Load | Immediate | Apply | Locate | Folding | Placing | Bisect | Move | Chain
Kind: TypeAlias = Literal[
    "map", "reduce", "contract", "scan", "gather", "scatter", "sort", "encode", "copy"
]


class Frame(StrEnum):
    """The form of a kernel's loops, named as its constructor in the kernel e-graph."""

    Flat = "Flat"
    Tiles = "Tiles"
    Rows = "Rows"
    Segments = "Segments"
    Folds = "Folds"
    Scans = "Scans"
    Lines = "Lines"

    @property
    def is_in_order(self) -> bool:
        """Whether its loops follow jagged rows, a total or lines, and so cannot be regrouped."""
        return self in (Frame.Segments, Frame.Folds, Frame.Scans, Frame.Lines)


@dataclass(frozen=True)
class KernelResult:
    """The step `value`, stored at `index` of `tensor` for each point of the axes in `index`.

    Those are all of its kernel's axes, or only the rows.
    """

    tensor: int
    index: Shape
    value: int


@dataclass(frozen=True)
class Correction:
    """How a fold's term varies with the step `estimate`, which copies a value u of each row.

    The term is proportional to `u ** power * exp(rate * u)`, or else is `shift * u` plus the rest.
    Or u is an extreme, and the term is the step `rest` wherever that is not attained.
    """

    estimate: int
    power: float = 0
    rate: float = 0
    shift: float = 0
    rest: int | None = None


@dataclass(frozen=True)
class Derivative:
    """A term of a sum's Taylor series: the sum `fold`, by `weight` and each estimate's move."""

    fold: int
    estimates: tuple[int, ...]
    weight: float


@dataclass(frozen=True)
class Carried:
    """The step `fold`, an `Accumulate` or a `Product`, as a total that runs from tile to tile.

    It has a correction for each way in which its term needs earlier totals of the same pass.
    Where the term is a polynomial in those, its `derivatives` are added before any factor applies.
    """

    fold: int
    corrections: tuple[Correction, ...] = ()
    derivatives: tuple[Derivative, ...] = ()


@dataclass(frozen=True)
class Kernel:
    """For each point of `axes`, stores the step `result` at `index` of the tensor `writes`.

    Several kernels write one tensor only as the bands of a concatenation.
    """

    kind: Kind
    axes: tuple[Axis, ...]
    """Its loop variables, outermost first, without those of size 1."""
    rows: tuple[Axis, ...]
    """The axes outside its reductions: all of `axes` if it has none."""
    steps: tuple[KernelOp, ...]
    result: int
    writes: int
    index: Shape
    sources: tuple[str, ...] = ()
    flops: int = 0
    """Its arithmetic at the example sizes."""
    cost: float = 0.0
    frame: str = ""
    """Its `Frame`, if that `is_in_order`. A plan from a file has the equal plain string."""
    segments: Segments | None = None
    after: tuple[int, ...] = ()
    """What must be in memory besides the tensors that it loads: offsets, bounds and counts."""
    cause: str = ""
    """Why it copies an operand of a concatenation, which is otherwise computed in its band."""
    strips: int = 0
    """The most register tiles in the rows of a product's blocks, if time or memory chose that."""
    sparing: bool = False
    """Whether it saves scratch: it computes values again, and packs no operand it can read."""
    also: tuple[KernelResult, ...] = ()
    """What it stores besides. Each is the whole of a tensor that it does not read."""
    passes: tuple[tuple[Carried, ...], ...] = ()
    """The folds of each pass that it makes, in tiles, along the axes that those folds bind."""
    pieces: Size = 0
    """If not 0, the most pieces that its one pass or its scan is cut into, for two calls."""
    is_block: bool = False
    """Whether it is one block of a chain that runs in turn. The others start elsewhere."""
    is_resident: bool = False
    """Whether it copies an input to an output that aliases it, and so can be skipped."""

    @property
    def results(self) -> tuple[KernelResult, ...]:
        return KernelResult(self.writes, self.index, self.result), *self.also

    @property
    def written(self) -> tuple[int, ...]:
        return self.writes, *(result.tensor for result in self.also)

    @property
    def reads(self) -> tuple[int, ...]:
        loaded = (step.tensor for step in self.steps if isinstance(step, Load))
        return tuple(dict.fromkeys((*loaded, *self.after)))


@dataclass(frozen=True)
class RuleUse:
    """What an optimising rule did in one compile."""

    name: str
    family: str
    matches: int
    used: bool
    """Whether the plan holds something that only this rule made, or forced."""
    is_analysis: bool
    """Whether it is a built-in rule that only derives facts for other rules."""
    seconds: float = field(compare=False)
    pauses: int = 0
    """How often it matched so much that it had to wait for the other rules to finish."""
    is_stopped: bool = False
    """Whether it met a limit of its own, or was left out for rewriting a sensitive tensor."""


@dataclass(frozen=True)
class SearchStats:
    """How a plan was found."""

    cost_model: str = ""
    extractor: str = ""
    cost: float = 0.0
    rules: tuple[RuleUse, ...] = ()
    """The rules that matched, and every rule from outside the package."""
    seconds: Mapping[str, float] = field(default_factory=dict)
    """The time of each stage."""
    nodes: Mapping[str, int] = field(default_factory=dict)
    """The size of each e-graph."""
    limits: tuple[str, ...] = ()
    """The budgets that ran out, as sentences."""
    unit: str = ""
    lower_bound: float = 0.0
    timed_out: bool = False
    """Whether an extractor stopped at its time limit, so that another run may differ."""
    layers: tuple[tuple[int, int], ...] = ()
    """For a run of equal layers that was shortened, how many the search saw, and of how many."""


@dataclass(frozen=True, eq=False)
class KernelPlan:
    """Kernels in an order that can run, over the tensors of an optimised graph.

    A tensor that is read but never written is an input, or else is evaluated at compile time.
    Each output is a tensor of its own that kernels write.
    """

    graph: Graph
    kernels: tuple[Kernel, ...]
    target: Target
    sizes: Mapping[str, int]
    """The example value of each symbol."""
    search: SearchStats = field(default_factory=SearchStats)
    frugal: bool = False
    """Whether its kernels were chosen for the pool that they need in this order."""
