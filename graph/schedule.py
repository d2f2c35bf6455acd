"""What a back end runs: launches of blocks, and where each tensor lies. It knows no target."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from saturant.graph.records import dataclass
from saturant.graph.sizes.expr import Shape, Size
from saturant.graph.sizes.valuation import Valuation

ALIGNMENT = 64
"""Buffers, constants and scratch start at multiples of this many bytes."""
GUARD_BYTES = 512
"""What follows each tensor when memory is debugged."""

PLANNERS = ("offsets", "groups")
DEBUG_MODES = ("launches", "blocks", "memory")


def align(count: int, alignment: int = ALIGNMENT) -> int:
    """The least multiple of `alignment` that is at least `count`."""
    return -(-count // alignment) * alignment


@dataclass(frozen=True)
class Policy:
    """How a plan is to be laid out in memory and in time."""

    planner: str = "offsets"
    debug: tuple[str, ...] = ()
    """`launches`: one kernel in each. `blocks`: one at a time. `memory`: no reuse, and guards."""


@dataclass(frozen=True)
class RoutineCall:
    """A routine with its arguments. Its blocks may run in any order, or at once."""

    kernel: int
    """The position of the plan's kernel that it computes, alone or with later calls."""
    routine: int
    """The position of its code among the distinct routines."""
    tensors: tuple[int, ...]
    sizes: tuple[Size, ...]
    blocks: Size
    scratch_bytes: Size = 0
    """What each worker needs for itself while it runs a block."""
    faults: tuple[int, ...] = ()
    """The nodes whose indices or lengths it checks."""
    trips: Shape | None = None
    """Sizes whose product its time is proportional to. By default that is `blocks`."""
    picoseconds: int = 10_000_000
    """The time of one worker for each unit of that product."""

    @property
    def units(self) -> Shape:
        return (self.blocks,) if self.trips is None else self.trips


@dataclass(frozen=True)
class Launch:
    """What runs between two barriers: calls that do not depend on each other, or a task."""

    calls: tuple[RoutineCall, ...]
    """Those with the longest blocks come first."""
    counts: tuple[str, ...] = ()
    """The counts that are known once it has run. Those of no launch are known from the start."""
    host: int | None = None
    """The `Host` node that it runs. Only such launches follow it in its stage."""
    is_native: bool = False
    """Whether that is a branch or a loop that runs without Python."""


@dataclass(frozen=True)
class Buffer:
    """An intermediate tensor, live from the launch `first` to the launch `last`, both included.

    One that nothing writes has no range: its `last` is before its `first`. A `tensor` beyond the
    graph's nodes holds the totals that the first call of a long scan leaves for the second.
    """

    tensor: int
    bytes: Size
    first: int
    last: int
    below: tuple[int, ...] = ()
    """The positions of the earlier buffers of its pool that it rests on.

    Of two buffers that are ever live together one rests on the other, directly or through
    others. So they share no byte, whatever the sizes turn out to be.
    """
    pool: int = 0
    """The first stage in which its size is known."""
    overwrites: int | None = None
    """The one exception: the tensor whose place it takes, in its first launch."""
    group: int | None = None
    """Its group, if that planner placed it."""


@dataclass(frozen=True)
class PackedConstant:
    """A tensor that is evaluated and packed at compile time."""

    tensor: int
    bytes: int


@dataclass(frozen=True)
class Append:
    """The output at a position, which a call may keep in the memory of the input at a position.

    That memory goes on along `axis` for as many positions as the symbol `spare` says. Unless that
    is 0, the two are one array, and the call skips the `kernel` that copies the input.
    """

    input: int
    output: int
    axis: int
    spare: str
    kernel: int


class StagePool(NamedTuple):
    """The figures of one stage's pool, in which a buffer counts with its padding."""

    stage: int
    bytes: int
    live_peak_bytes: int
    """The most that is live in one launch. The pool cannot be smaller."""
    unpooled_bytes: int
    """What the buffers would take if none reused another's memory."""


@dataclass(frozen=True)
class Schedule:
    """Launches in order.

    A tensor is an input, an output, a constant, a task's result or a buffer in a pool.
    """

    launches: tuple[Launch, ...]
    buffers: tuple[Buffer, ...]
    constants: tuple[PackedConstant, ...]
    stages: tuple[int, ...] = (0,)
    """The first launch of each stage. Memory is allocated and tasks run only between stages."""
    policy: Policy = Policy()
    appends: tuple[Append, ...] = ()

    @property
    def calls(self) -> list[RoutineCall]:
        """The calls of every launch, in order."""
        return [call for launch in self.launches for call in launch.calls]

    @property
    def constant_bytes(self) -> int:
        return sum(constant.bytes for constant in self.constants)

    def unshared(self, symbols: Mapping[str, int]) -> dict[str, int]:
        """The symbols of a plain call, whose arrays have no spare positions."""
        return {**symbols, **{append.spare: 0 for append in self.appends}}

    def stage_launches(self) -> list[range]:
        """The launches of each stage."""
        return [range(*pair) for pair in itertools.pairwise((*self.stages, len(self.launches)))]

    def buffer_bytes(self, symbols: Mapping[str, int]) -> list[int]:
        """The bytes of each buffer."""
        value = Valuation(symbols)
        return [value(buffer.bytes) for buffer in self.buffers]

    def offsets(self, symbols: Mapping[str, int]) -> list[int]:
        """Where each buffer starts in its pool: at the highest end beneath it, aligned."""
        offsets: list[int] = []
        sizes = self.buffer_bytes(symbols)
        for buffer in self.buffers:
            offsets.append(align(max((offsets[i] + sizes[i] for i in buffer.below), default=0)))
        return offsets

    def pools(self, symbols: Mapping[str, int]) -> list[StagePool]:
        """The pools that have buffers."""
        members: dict[int, list[tuple[Buffer, int, int]]] = {}
        placed = zip(self.buffers, self.offsets(symbols), self.buffer_bytes(symbols), strict=True)
        for buffer, offset, size in placed:
            members.setdefault(buffer.pool, []).append((buffer, offset, align(size)))
        return [_pool(stage, members[stage]) for stage in sorted(members)]

    def pool_bytes(self, symbols: Mapping[str, int]) -> int:
        """The size of all the pools."""
        return sum(pool.bytes for pool in self.pools(symbols))

    def scratch_bytes(self, symbols: Mapping[str, int], workers: int) -> int:
        """What a CPU's workers have beside the pools. Each stage has room for its largest call."""
        value, seats = Valuation(symbols), 1 if "blocks" in self.policy.debug else workers
        stages = (
            [
                value(call.scratch_bytes)
                for number in numbers
                for call in self.launches[number].calls
            ]
            for numbers in self.stage_launches()
        )
        return seats * sum(align(max([0, *needs])) for needs in stages)

    def live_peak_bytes(self, symbols: Mapping[str, int]) -> int:
        return sum(pool.live_peak_bytes for pool in self.pools(symbols))

    def unpooled_bytes(self, symbols: Mapping[str, int]) -> int:
        return sum(pool.unpooled_bytes for pool in self.pools(symbols))


def _pool(stage: int, members: list[tuple[Buffer, int, int]]) -> StagePool:
    changes: dict[int, int] = {}
    for buffer, _, size in members:
        start = buffer.first + (buffer.overwrites is not None)
        changes[start] = changes.get(start, 0) + size
        changes[buffer.last + 1] = changes.get(buffer.last + 1, 0) - size
    peak = max(itertools.accumulate(changes[launch] for launch in sorted(changes)))
    top = max(offset + size for _, offset, size in members)
    return StagePool(stage, top, peak, sum(size for _, _, size in members))
