"""How a launch's work is dealt to workers. Back ends follow this at the sizes of each call.

The calls' blocks are laid end to end, each as long as it is expected to take, and the line is cut
into equal shares. A block belongs to the share that holds its middle. So a call gets shares in
proportion to its cost, and small calls are packed several to a share. Times are in picoseconds.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence
from typing import Any, NamedTuple

from saturant.graph.schedule import Launch, RoutineCall
from saturant.graph.sizes.valuation import Valuation

BLOCK_TIME = 20_000
"""What a block costs besides its work."""
SHARE_TIME = 1_000_000
"""Calls are packed until a share takes this long."""
WORKER_TIME = 1_500_000
"""The least work that repays each worker that takes part."""
SHARES_PER_WORKER = 32
"""Enough that a wrong estimate or a late worker delays the rest little."""
MAX_TIME = 1 << 44
"""Estimates stop growing here, so that their sums fit a word."""


class BlockRange(NamedTuple):
    """Some blocks of the call at a position in its launch."""

    call: int
    blocks: range


class Deal(NamedTuple):
    """A launch at some sizes."""

    workers: int
    """How many take part. Each starts on an equal run of the shares, then helps the others."""
    shares: list[list[BlockRange]]
    """What a worker claims at once. A block that spans several shares leaves some empty."""
    block_times: list[int]
    """For each call."""

    def time(self, share: list[BlockRange]) -> int:
        return sum(len(piece.blocks) * self.block_times[piece.call] for piece in share)


def block_time(call: RoutineCall, value: Valuation) -> int:
    """The expected time of each of a call's blocks."""
    time = call.picoseconds
    for size in call.units:
        time = min(time * max(value(size), 0), MAX_TIME)
    return time // max(value(call.blocks), 1) + BLOCK_TIME


def deal(launch: Launch, value: Valuation, threads: int) -> Deal:
    """The shares of a launch for at most `threads` workers."""
    counts = [max(value(call.blocks), 0) for call in launch.calls]
    times = [block_time(call, value) for call in launch.calls]
    total = sum(count * time for count, time in zip(counts, times, strict=True))
    workers = max(min(threads, sum(counts), total // WORKER_TIME), 1)
    if workers == 1:
        width = max(total, 1)
    elif len(launch.calls) == 1:
        width = times[0]
    else:
        width = max(-(-total // (workers * SHARES_PER_WORKER)), SHARE_TIME)
    shares: list[list[BlockRange]] = [[] for _ in range(-(-total // width))]
    start = 0
    for call, (count, time) in enumerate(zip(counts, times, strict=True)):
        block = 0
        while block < count:
            share = (start + block * time + time // 2) // width
            stop = min(-(-((share + 1) * width - start - time // 2) // time), count)
            shares[share].append(BlockRange(call, range(block, stop)))
            block = stop
        start += count * time
    return Deal(workers, shares, times)


def simulate(dealt: Deal) -> list[int]:
    """How long each worker is busy if every estimate holds."""
    seats = dealt.workers
    each, extra = divmod(len(dealt.shares), seats)
    starts = [seat * each + min(seat, extra) for seat in range(seats + 1)]
    homes = [iter(dealt.shares[starts[seat] : starts[seat + 1]]) for seat in range(seats)]
    busy = [0] * seats
    free = [(0, seat, 0) for seat in range(seats)]
    while free:
        now, seat, distance = heapq.heappop(free)
        share = next(homes[(seat + distance) % seats], None)
        if share is not None:
            busy[seat] += dealt.time(share)
            heapq.heappush(free, (busy[seat], seat, distance))
        elif distance + 1 < seats:
            heapq.heappush(free, (now, seat, distance + 1))
    return busy


def utilisation(busy: Sequence[float]) -> float:
    """The workers' busy time over what they would have if all were as busy as the slowest."""
    return sum(busy) / (max(busy) * len(busy)) if any(busy) else 1.0


def load_figures(launch: Launch, value: Valuation, threads: int) -> dict[str, Any]:
    """The fields of a launch's report that say how its work is dealt."""
    dealt = deal(launch, value, threads)
    blocks, evenness = sum(map(bool, dealt.shares)), round(utilisation(simulate(dealt)), 4)
    return {"blocks": blocks, "workers": dealt.workers, "utilisation": evenness}
